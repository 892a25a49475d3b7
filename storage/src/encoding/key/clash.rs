//! Finds the keys that a stage with `strict_keys` refuses.
//!
//! Two keys **clash** if the first element in which they differ is a number in both, or a string in both, but of two
//! types. Their types would then decide their order, and would keep them apart even if their values are equal. So `1`
//! clashes with `1.0` and with `2.5`, but `("age", 31)` does not clash with `("height", 1.8)`.
//!
//! Keys that agree up to some element sort by its type, in this order or, in a descending element, the reverse:
//!
//! ```text
//! null | bytes  text | tuple | int  float  bool | descending  timestamp  date | decimal
//!        └ strings ┘           └── numbers ───┘   └──────── the gap ────────┘   number
//! ```
//!
//! So if a sorted sequence of keys has a clash, it has one between two neighbouring keys, or between the last number
//! before a gap and the first number after it.

use shufflebox_protocol::failure::{Failure, FailureKind};

use super::literal::literal;
use super::{
    BYTES, DATE, DECIMAL, DESCENDING, Element, FALSE, FLOAT, LONG_NEGATIVE, LONG_POSITIVE, TEXT, TRUE, walk,
};
use crate::small_bytes::{append, prefix};

/// How many bytes are kept of a key that is saved for later comparison. This is enough because a range boundary of a
/// total order is shorter, and keys on opposite sides of a boundary cannot share a prefix longer than it.
const KEPT_BYTES: usize = 8 << 10;
/// The most gaps that are tracked in one key. This bounds the memory that a job can make the host use.
const MAX_GAPS: usize = 64;

/// Two keys that clash, in their order.
#[derive(Debug, PartialEq, Eq)]
pub struct Clash {
    /// The keys. A long key may be truncated.
    pub keys: [Vec<u8>; 2],
    /// The types of the first element in which they differ.
    types: [Type; 2],
}

impl Clash {
    /// The first clash among keys that are in order.
    pub fn among(keys: impl IntoIterator<Item: AsRef<[u8]>>) -> Option<Self> {
        let mut finder = ClashFinder::default();
        keys.into_iter().find_map(|key| finder.push(key.as_ref()))
    }

    /// The job's failure for this clash. If the clashing keys are order keys of a secondary sort, `order_keys_of` is
    /// the key that they belong to.
    pub fn failure(&self, order_keys_of: Option<&[u8]>) -> Box<Failure> {
        let [first, second] = self.keys.each_ref().map(|key| literal(key));
        let [first_type, second_type] = self.types.map(Type::name);
        let (keys, treated) = match order_keys_of.map(literal) {
            None => (format!("keys {first} and {second}"), "grouped and sorted"),
            Some(key) => (format!("order keys {first} and {second} of the key {key}"), "sorted"),
        };
        FailureKind::Guest.because(format_args!(
            "the {keys} mix {first_type} and {second_type}, so they would be {treated} by type and not by \
             value; convert them to one type"
        ))
    }
}

/// Takes keys in order, and says when one clashes with an earlier one.
#[derive(Default)]
pub struct ClashFinder {
    first: Vec<u8>,
    last: Vec<u8>,
    /// How many leading bytes all the keys so far have in common. None before the first.
    common_bytes: Option<usize>,
    /// For each element of `last` that is in a gap, the number before that gap, if there was one. Ordered by `at`.
    before_gaps: Vec<NumberBeforeGap>,
    /// For each element of `first` that is in a gap, the key with the first number after that gap.
    after_gaps: Vec<Vec<u8>>,
}

/// The last key with a number at some offset, saved when the next key has one of the gap's types at that offset.
struct NumberBeforeGap {
    key: Vec<u8>,
    /// The offset of the number's type code.
    at: usize,
    number_type: Type,
}

impl ClashFinder {
    /// Adds the next key, which may equal the previous one, and returns any clash with an earlier key.
    #[inline]
    pub fn push(&mut self, key: &[u8]) -> Option<Clash> {
        if let Some(common_bytes) = self.common_bytes {
            let at = common_prefix_length(&self.last, key);
            self.common_bytes = Some(common_bytes.min(at));
            while self.before_gaps.pop_if(|number| number.at > at).is_some() {}
            // Keys are parsed only if the first bytes that differ could be the codes of two types that matter.
            if let (Some(&old), Some(&new)) = (self.last.get(at), key.get(at))
                && could_change_type(old, new)
                && let Some(clash) = self.compare_types(key, at)
            {
                return Some(clash);
            }
        } else {
            self.common_bytes = Some(key.len());
            append(kept(key), &mut self.first);
        }
        self.last.clear();
        append(key, &mut self.last);
        None
    }

    /// Compares `key` with the last key, from which it first differs in the byte `at`.
    #[inline(never)]
    fn compare_types(&mut self, key: &[u8], at: usize) -> Option<Clash> {
        let mask = mask_of_type_code(key, at)?;
        let (old, new) = (Type::of(self.last[at] ^ mask)?, Type::of(key[at] ^ mask)?);
        let clash = |other: &[u8], old| Some(Clash { keys: [other.into(), key.into()], types: [old, new] });
        match (old.family(), new.family()) {
            (Family::Number, Family::Number) | (Family::String, Family::String) if old != new => {
                return clash(&self.last, old);
            }
            (Family::Number, Family::Gap) if self.before_gaps.len() < MAX_GAPS => {
                self.before_gaps.push(NumberBeforeGap { key: kept(&self.last).into(), at, number_type: old });
            }
            (Family::Gap, Family::Number) => {
                if let Some(number) = self.before_gaps.last().filter(|number| number.at == at) {
                    return clash(&number.key, number.number_type);
                } else if self.common_bytes == Some(at) && self.after_gaps.len() < MAX_GAPS {
                    self.after_gaps.push(kept(key).into());
                }
            }
            _ => {}
        }
        None
    }

    /// Forgets all keys, and keeps the memory.
    pub fn clear(&mut self) {
        self.common_bytes = None;
        self.first.clear();
        self.before_gaps.clear();
        self.after_gaps.clear();
    }

    /// A few sorted keys that represent all those seen. If a key from another range of a total order clashes with any
    /// key in this range, it clashes with one of these.
    pub fn edge_keys(&self) -> Vec<Vec<u8>> {
        if self.common_bytes.is_none() {
            return Vec::new();
        }
        let mut keys = vec![self.first.clone(), kept(&self.last).into()];
        keys.extend(self.after_gaps.iter().cloned());
        keys.extend(self.before_gaps.iter().map(|number| number.key.clone()));
        keys.sort();
        keys.dedup();
        keys
    }
}

/// The type of an element, if it can take part in a clash or sort between two that do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Type {
    Bytes,
    Text,
    Int,
    Float,
    Bool,
    Decimal,
    Gap,
}

#[derive(Clone, Copy)]
enum Family {
    String,
    Number,
    Gap,
}

impl Type {
    const fn of(code: u8) -> Option<Self> {
        Some(match code {
            BYTES => Self::Bytes,
            TEXT => Self::Text,
            LONG_NEGATIVE..=LONG_POSITIVE => Self::Int,
            FLOAT => Self::Float,
            FALSE | TRUE => Self::Bool,
            DESCENDING..=DATE => Self::Gap,
            DECIMAL => Self::Decimal,
            _ => return None,
        })
    }

    fn family(self) -> Family {
        match self {
            Self::Bytes | Self::Text => Family::String,
            Self::Int | Self::Float | Self::Bool | Self::Decimal => Family::Number,
            Self::Gap => Family::Gap,
        }
    }

    /// The type's name in Python, whose SDK is the one that asks for strict keys.
    fn name(self) -> &'static str {
        match self {
            Self::Bytes => "bytes",
            Self::Text => "str",
            Self::Int => "int",
            Self::Float => "float",
            Self::Bool => "bool",
            Self::Decimal => "Decimal",
            Self::Gap => unreachable!("only numbers and strings clash"),
        }
    }
}

/// Whether two bytes would be different [`Type`]s if they were type codes, as they are or inverted.
#[inline(always)]
fn could_change_type(old: u8, new: u8) -> bool {
    // Every type code is under 0x80, so inverted codes fill the table's upper half without overlap.
    const TYPES: [Option<Type>; 256] = {
        let (mut types, mut code) = ([None; 256], 0);
        while code < 0x80 {
            (types[code], types[255 - code]) = (Type::of(code as u8), Type::of(code as u8));
            code += 1;
        }
        types
    };
    let (old, new) = (TYPES[usize::from(old)], TYPES[usize::from(new)]);
    old.is_some() & new.is_some() & (old != new)
}

/// The XOR mask of the byte at offset `at`, or None if that byte is not an element's type code. The key may be
/// truncated after that byte.
fn mask_of_type_code(key: &[u8], at: usize) -> Option<u8> {
    let mut found = None;
    let _ = walk(&key[..=at], &mut |element, _| match element {
        Element::TypeCode { at: place, mask } if place == at => found = Some(mask),
        _ => {}
    });
    found
}

#[inline(always)]
fn common_prefix_length(a: &[u8], b: &[u8]) -> usize {
    let (length, mut at) = (a.len().min(b.len()), 0);
    while at < length {
        match prefix(&a[at..]) ^ prefix(&b[at..]) {
            0 => at += size_of::<u128>(),
            difference => return length.min(at + difference.leading_zeros() as usize / 8),
        }
    }
    length
}

fn kept(key: &[u8]) -> &[u8] {
    &key[..key.len().min(KEPT_BYTES)]
}
