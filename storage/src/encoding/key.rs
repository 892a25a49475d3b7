//! The encoding of keys: FoundationDB's tuples, whose bytes sort as their values do, with a few types added.
//!
//! A key is its elements end to end, and each starts with a type code:
//!
//! ```text
//! ("a\0b", 300)  =  02 61 00 ff 62 00   16 01 2c
//!                   │     └─┬─┘    │    └ ZERO + 2: a positive integer of two bytes
//!                   TEXT  a zero   END
//! ```
//!
//! A descending element is `DESCENDING` and then the element and an `END`, with every bit of both inverted.

mod clash;
mod hash;
mod literal;
#[cfg(test)]
mod tests;

use memchr::memchr;
use shufflebox_protocol::column::MAX_NESTING;

pub use self::clash::{Clash, ClashFinder};
pub use self::hash::{partition_hash, strict_partition_hash};
use super::value::{NANOS_PER_SECOND, Token};
use super::{Checked, nested};
use crate::small_bytes;

/// Ends a string or a tuple. As a type code, it is null.
const END: u8 = 0x00;
const BYTES: u8 = 0x01;
const TEXT: u8 = 0x02;
const TUPLE: u8 = 0x05;
/// The integer 0. Another integer's code is this plus its length in bytes, or minus it if it is negative.
const ZERO: u8 = 0x14;
/// The codes of integers of over 8 bytes. A length byte follows the code.
const LONG_NEGATIVE: u8 = 0x0b;
const LONG_POSITIVE: u8 = 0x1d;
const FLOAT: u8 = 0x21;
const FALSE: u8 = 0x26;
const TRUE: u8 = 0x27;
const DESCENDING: u8 = 0x40;
const TIMESTAMP: u8 = 0x41;
const DATE: u8 = 0x42;
const DECIMAL: u8 = 0x43;
/// In its shuffle, a JavaScript job puts a float's integer floor and then this byte before the float, so that floats
/// sort among the integers.
const FRACTION: u8 = 0x44;
/// Follows a zero byte that is content, to tell it from an `END`.
const ESCAPE: u8 = 0xff;
/// A decimal's fractional part is stored as an integer: the fraction times this.
const DECIMAL_UNIT: u128 = 10u128.pow(38);

/// Appends a key that is one text, or one string of bytes.
#[inline]
pub fn write_string_key(content: &[u8], is_text: bool, out: &mut Vec<u8>) {
    out.push(if is_text { TEXT } else { BYTES });
    for part in content.split_inclusive(|&byte| byte == END) {
        out.extend(part);
        out.extend(part.ends_with(&[END]).then_some(ESCAPE));
    }
    out.push(END);
}

/// Appends a key that is one boolean.
pub fn write_bool_key(value: bool, out: &mut Vec<u8>) {
    out.push(if value { TRUE } else { FALSE });
}

/// Appends a key that is one integer.
pub fn write_int_key(value: i64, out: &mut Vec<u8>) {
    write_integer(value < 0, value.unsigned_abs().into(), out);
}

/// Appends an integer of up to 128 bits.
#[inline]
fn write_integer(negative: bool, magnitude: u128, out: &mut Vec<u8>) {
    let length = (u128::BITS - magnitude.leading_zeros()).div_ceil(8) as u8;
    match (negative, length) {
        (false, ..=8) => out.push(ZERO + length),
        (true, ..=8) => out.push(ZERO - length),
        (false, _) => out.extend([LONG_POSITIVE, length]),
        (true, _) => out.extend([LONG_NEGATIVE, !length]),
    }
    let bits = if negative { !magnitude } else { magnitude };
    out.extend(&bits.to_be_bytes()[usize::from(16 - length)..]);
}

/// Appends a key that is one float. Both zeros are one key, and so are all NaNs.
pub fn write_float_key(value: f64, out: &mut Vec<u8>) {
    let bits = if value.is_nan() { 0x7ff8 << 48 } else { (value + 0.0).to_bits() };
    out.push(FLOAT);
    out.extend(if bits >> 63 == 1 { !bits } else { bits | 1 << 63 }.to_be_bytes());
}

/// The content of the commonest key: one string, with nothing escaped.
#[inline(always)]
pub fn as_plain_string(key: &[u8]) -> Option<&[u8]> {
    split_plain_string(key).and_then(|(content, rest)| rest.is_empty().then_some(content))
}

/// If the first element is a string with nothing escaped, returns its content and the rest of the key.
#[inline(always)]
pub fn split_plain_string(key: &[u8]) -> Option<(&[u8], &[u8])> {
    let [BYTES | TEXT, string @ ..] = key else { return None };
    match string.split_at(small_bytes::find_zero(string)?) {
        (_, [_, ESCAPE, ..]) => None,
        (content, rest) => Some((content, &rest[1..])),
    }
}

/// Fails if a key is malformed.
pub fn check(key: &[u8]) -> Checked<()> {
    if as_plain_string(key).is_some() { Ok(()) } else { walk(key, &mut |_, _| ()) }
}

/// Removes the integer floors that a JavaScript job's shuffle puts before floats, so that a message shows the key as
/// the reducer would write it. At most `MAX_NESTING` floors are removed.
pub fn without_floors(key: &[u8]) -> Vec<u8> {
    let mut key = key.to_vec();
    for _ in 0..MAX_NESTING {
        let (mut start, mut mask, mut floor) = (0, 0, None);
        // Each walk finds one floor and then fails, since `FRACTION` is not a valid type code in a stored key.
        let _ = walk(&key, &mut |element, end| match element {
            Element::TypeCode { at, mask: own_mask } => (start, mask) = (at, own_mask),
            Element::Scalar(Token::Int(_)) | Element::WideInt { .. }
                if key.get(end) == Some(&(FRACTION ^ mask)) =>
            {
                floor = Some(start..=end);
            }
            _ => {}
        });
        let Some(floor) = floor else { break };
        key.drain(floor);
    }
    key
}

/// A converter from keys to values, so that the formats need to know of only one encoding.
#[derive(Default)]
pub struct KeyReader {
    values: Vec<u8>,
    unescaped: Vec<u8>,
    /// For each open tuple, the offset of its length field in `values`, and its number of elements so far.
    open: Vec<(usize, u32)>,
}

impl KeyReader {
    /// The key's elements as values, end to end.
    pub fn read(&mut self, key: &[u8]) -> Checked<&[u8]> {
        self.values.clear();
        self.open.clear();
        walk(key, &mut |element, _| self.add(element))?;
        Ok(&self.values)
    }

    fn add(&mut self, element: Element) {
        let out = &mut self.values;
        match element {
            Element::TypeCode { .. } | Element::DescendingStart | Element::DescendingEnd => return,
            Element::Scalar(token) => token.write(out),
            Element::WideInt { negative, magnitude } => {
                Token::BigInt(&format!("{}{magnitude}", sign(negative))).write(out)
            }
            Element::Decimal { floor, remainder } => Token::Decimal(&decimal(floor, remainder)).write(out),
            Element::String { is_text, content, mask } => {
                unescape(content, mask, &mut self.unescaped);
                if is_text { Token::Text(&self.unescaped) } else { Token::Bytes(&self.unescaped) }.write(out);
            }
            Element::TupleStart => {
                Token::Array(u32::MAX).write(out);
                return self.open.push((out.len() - 4, 0));
            }
            Element::TupleEnd => {
                let (at, length) = self.open.pop().expect("a walk closes only what it opened");
                out[at..at + 4].copy_from_slice(&length.to_be_bytes());
            }
        }
        if let Some((_, length)) = self.open.last_mut() {
            *length += 1;
        }
    }
}

/// Replaces `out` with a string's content, unmasked and unescaped.
fn unescape(content: &[u8], mask: u8, out: &mut Vec<u8>) {
    out.clear();
    for (index, run) in content.split(|&byte| byte ^ mask == END).enumerate() {
        let start = out.len();
        out.extend(run.iter().map(|byte| byte ^ mask));
        if index > 0 {
            // This part starts with the `ESCAPE` after the zero that it was split at. Put that zero in its place.
            out[start] = 0;
        }
    }
}

fn sign(negative: bool) -> &'static str {
    if negative { "-" } else { "" }
}

/// The text of `floor + remainder / DECIMAL_UNIT`, with no trailing zeros.
fn decimal(floor: i128, remainder: u128) -> String {
    let (whole, fraction) = match remainder {
        0 => return floor.to_string(),
        _ if floor < 0 => (floor.unsigned_abs() - 1, DECIMAL_UNIT - remainder),
        _ => (floor.unsigned_abs(), remainder),
    };
    format!("{}{whole}.{fraction:038}", sign(floor < 0)).trim_end_matches('0').into()
}

/// One step of a walk through a key.
enum Element<'a> {
    /// An element starts at `at`, and its bytes are XORed with `mask`. This step comes before the element is parsed.
    TypeCode {
        at: usize,
        mask: u8,
    },
    Scalar(Token<'static>),
    /// An integer that does not fit an `i128`.
    WideInt {
        negative: bool,
        magnitude: u128,
    },
    Decimal {
        floor: i128,
        remainder: u128,
    },
    /// A string whose `content` is still escaped and masked.
    String {
        is_text: bool,
        content: &'a [u8],
        mask: u8,
    },
    TupleStart,
    TupleEnd,
    DescendingStart,
    DescendingEnd,
}

/// Calls `visit` for each step through a key, with the number of bytes that have been read.
fn walk<'a>(key: &'a [u8], visit: &mut impl FnMut(Element<'a>, usize)) -> Checked<()> {
    let mut parser = KeyParser { key, at: 0, mask: 0 };
    while parser.at < key.len() {
        parser.element(MAX_NESTING, visit)?;
    }
    Ok(())
}

/// A position in a key.
struct KeyParser<'a> {
    key: &'a [u8],
    at: usize,
    /// What each byte is XORed with: all ones within a descending element, and otherwise zero.
    mask: u8,
}

impl<'a> KeyParser<'a> {
    fn element(&mut self, depth_left: usize, visit: &mut impl FnMut(Element<'a>, usize)) -> Checked<()> {
        let malformed = || "it is not a valid tuple".to_owned();
        visit(Element::TypeCode { at: self.at, mask: self.mask }, self.at);
        match self.byte().ok_or_else(malformed)? {
            TUPLE => {
                let depth_left = nested(depth_left)?;
                visit(Element::TupleStart, self.at);
                loop {
                    match self.take_if(END) {
                        false => self.element(depth_left, visit)?,
                        true if self.take_if(ESCAPE) => visit(Element::Scalar(Token::Null), self.at),
                        true => break visit(Element::TupleEnd, self.at),
                    }
                }
            }
            DESCENDING => {
                visit(Element::DescendingStart, self.at);
                self.mask = !self.mask;
                self.element(nested(depth_left)?, visit)?;
                self.take_if(END).then_some(()).ok_or_else(malformed)?;
                self.mask = !self.mask;
                visit(Element::DescendingEnd, self.at);
            }
            code => visit(self.scalar(code).ok_or_else(malformed)?, self.at),
        }
        Ok(())
    }

    fn scalar(&mut self, code: u8) -> Option<Element<'a>> {
        Some(Element::Scalar(match code {
            END => Token::Null,
            BYTES | TEXT => return self.string(code == TEXT),
            FLOAT => {
                let bits = self.big_endian(8, 0)? as u64;
                Token::Float(f64::from_bits(if bits >> 63 == 1 { bits ^ (1 << 63) } else { !bits }))
            }
            FALSE | TRUE => Token::Bool(code == TRUE),
            TIMESTAMP => {
                let seconds = self.integer()?;
                Token::Timestamp { seconds, nanos: self.integer().filter(|&nanos| nanos < NANOS_PER_SECOND)? }
            }
            DATE => Token::Date(self.integer()?),
            DECIMAL => {
                let floor = self.integer()?;
                return Some(Element::Decimal {
                    floor,
                    remainder: self.integer().filter(|&it| it < DECIMAL_UNIT)?,
                });
            }
            _ => {
                let (negative, magnitude) = (code < ZERO, self.magnitude(code)?);
                match signed(negative, magnitude) {
                    Some(value) => Token::Int(value),
                    None => return Some(Element::WideInt { negative, magnitude }),
                }
            }
        }))
    }

    fn string(&mut self, is_text: bool) -> Option<Element<'a>> {
        let start = self.at;
        loop {
            self.at += memchr(END ^ self.mask, &self.key[self.at..])? + 1;
            if !self.take_if(ESCAPE) {
                let content = &self.key[start..self.at - 1];
                return Some(Element::String { is_text, content, mask: self.mask });
            }
        }
    }

    fn integer<T: TryFrom<i128>>(&mut self) -> Option<T> {
        let code = self.byte()?;
        signed(code < ZERO, self.magnitude(code)?)?.try_into().ok()
    }

    /// Reads the absolute value of an integer whose type code has been read. A negative integer is stored inverted.
    fn magnitude(&mut self, code: u8) -> Option<u128> {
        let inversion = if code < ZERO { 0xff } else { 0 };
        let length = match code {
            0x0c..=0x1c => code.abs_diff(ZERO),
            LONG_NEGATIVE | LONG_POSITIVE => {
                self.byte().map(|length| length ^ inversion).filter(|length| *length <= 16)?
            }
            _ => return None,
        };
        self.big_endian(length, inversion)
    }

    fn big_endian(&mut self, length: u8, inversion: u8) -> Option<u128> {
        (0..length).try_fold(0, |number, _| Some(number << 8 | u128::from(self.byte()? ^ inversion)))
    }

    fn byte(&mut self) -> Option<u8> {
        let byte = self.key.get(self.at)? ^ self.mask;
        self.at += 1;
        Some(byte)
    }

    /// Takes the next byte if it is this one.
    fn take_if(&mut self, byte: u8) -> bool {
        let found = self.key.get(self.at) == Some(&(byte ^ self.mask));
        self.at += usize::from(found);
        found
    }
}

fn signed(negative: bool, magnitude: u128) -> Option<i128> {
    if negative { 0i128.checked_sub_unsigned(magnitude) } else { magnitude.try_into().ok() }
}
