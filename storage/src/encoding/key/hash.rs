//! The hashes that pick a key's reducer.

use std::cell::RefCell;

use twox_hash::XxHash3_64;

use super::{DECIMAL, DECIMAL_UNIT, Element, Token, ZERO, as_plain_string, walk, write_integer};

/// The hash that picks a key's reducer. Text and bytes of equal content hash alike.
#[inline]
pub fn partition_hash(key: &[u8]) -> u64 {
    hash::<false>(key)
}

/// The hash of a stage with strict keys, in which equal numbers of different types hash alike too. It is
/// [`partition_hash`] for a key with no float, boolean or decimal.
#[inline]
pub fn strict_partition_hash(key: &[u8]) -> u64 {
    hash::<true>(key)
}

#[inline(always)]
fn hash<const STRICT: bool>(key: &[u8]) -> u64 {
    match *key {
        _ if as_plain_string(key).is_some() => XxHash3_64::oneshot(&key[1..]),
        [code @ 0x0c..=0x1c, ..] if key.len() == 1 + usize::from(code.abs_diff(ZERO)) => {
            XxHash3_64::oneshot(key)
        }
        _ => hash_compound::<STRICT>(key),
    }
}

/// Hashes a key without its strings' type codes. If `STRICT`, each number is first rewritten as an equal integer if
/// there is one, or else as an equal decimal if there is one.
fn hash_compound<const STRICT: bool>(key: &[u8]) -> u64 {
    thread_local!(static REWRITTEN: RefCell<Vec<u8>> = const { RefCell::new(Vec::new()) });
    REWRITTEN.with_borrow_mut(|rewritten| {
        rewritten.clear();
        let (mut copied, mut start, mut mask) = (0, 0, 0);
        // A malformed key still has a hash. It is refused where it is written out.
        let _ = walk(key, &mut |element, end| match element {
            Element::TypeCode { at, mask: own_mask } => (start, mask) = (at, own_mask),
            Element::String { .. } => {
                rewritten.extend_from_slice(&key[copied..start]);
                copied = start + 1;
            }
            _ if STRICT => {
                let Some(number) = ExactNumber::to_rewrite(&element) else { return };
                rewritten.extend_from_slice(&key[copied..start]);
                let number_start = rewritten.len();
                number.write(rewritten);
                rewritten[number_start..].iter_mut().for_each(|byte| *byte ^= mask);
                copied = end;
            }
            _ => {}
        });
        rewritten.extend_from_slice(&key[copied..]);
        XxHash3_64::oneshot(rewritten)
    })
}

/// A number that a key's integer or decimal can hold exactly: `floor + remainder / DECIMAL_UNIT`.
struct ExactNumber {
    negative: bool,
    floor_magnitude: u128,
    remainder: u128,
}

impl ExactNumber {
    /// The value of a number that must be rewritten before it is hashed. None if the element is hashed as it is.
    fn to_rewrite(element: &Element) -> Option<Self> {
        let whole = |negative, floor_magnitude| Some(Self { negative, floor_magnitude, remainder: 0 });
        match *element {
            Element::Scalar(Token::Bool(value)) => whole(false, value.into()),
            Element::Decimal { floor, remainder: 0 } => whole(floor < 0, floor.unsigned_abs()),
            Element::Scalar(Token::Float(value)) => Self::of_float(value),
            _ => None,
        }
    }

    /// Converts a float if that is exact. A decimal has 38 places, and 10^38 is 2^38 × 5^38, so the floats that it can
    /// hold are the multiples of 2^-38.
    fn of_float(value: f64) -> Option<Self> {
        const STEPS: u128 = 1 << 38;
        const BEYOND_INTEGERS: f64 = 2.0 * (1u128 << 127) as f64;
        let floor = value.floor();
        (value.abs() < BEYOND_INTEGERS && (value * STEPS as f64).fract() == 0.0).then(|| Self {
            negative: floor < 0.0,
            floor_magnitude: floor.abs() as u128,
            remainder: ((value - floor) * STEPS as f64) as u128 * (DECIMAL_UNIT / STEPS),
        })
    }

    fn write(&self, out: &mut Vec<u8>) {
        if self.remainder == 0 {
            write_integer(self.negative, self.floor_magnitude, out);
        } else {
            out.push(DECIMAL);
            write_integer(self.negative, self.floor_magnitude, out);
            write_integer(false, self.remainder, out);
        }
    }
}
