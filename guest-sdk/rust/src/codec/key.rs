//! Keys: FoundationDB tuples, whose bytes sort as the values do.

mod packed;
mod read;

pub use self::packed::Packed;
use self::read::KeyReader;
use super::{Collection, Encoding, Error, NANOS_PER_SECOND, Result, Special, Writer};
use crate::bytes::{append_between, append_big_endian};
use crate::decimal::Exact;

const NULL: u8 = 0x00;
const BYTES: u8 = 0x01;
const TEXT: u8 = 0x02;
const NESTED: u8 = 0x05;
const WIDE_NEGATIVE: u8 = 0x0b;
const ZERO: u8 = 0x14;
const WIDE_POSITIVE: u8 = 0x1d;
const FLOAT: u8 = 0x21;
const FALSE: u8 = 0x26;
const TRUE: u8 = 0x27;
const DESCENDING: u8 = 0x40;
const TIMESTAMP: u8 = 0x41;
const DATE: u8 = 0x42;
const DECIMAL: u8 = 0x43;
/// Follows a zero byte that is content, to tell it from a terminator.
const ESCAPE: u8 = 0xff;
const END: u8 = 0x00;
const SIGN: u64 = 1 << 63;

/// The encoding of keys.
pub struct Keys;

impl Encoding for Keys {
    type Writer<'a> = KeyWriter<'a, Vec<u8>>;
    type Reader<'a> = KeyReader<'a>;

    #[inline(always)]
    fn writer(to: &mut Vec<u8>) -> Self::Writer<'_> {
        KeyWriter { to, level: Level::Whole }
    }

    #[inline]
    fn reader(bytes: &[u8]) -> KeyReader<'_> {
        KeyReader::new(bytes)
    }
}

/// Where the next item lies: it is the whole key, an element of the outermost tuple, or an element of a nested tuple.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Level {
    Whole,
    Element,
    NestedElement,
}

/// Where an encoded key is written: at the end of a vector, or into the two words of a [`Packed`].
pub trait KeyBuffer {
    fn len(&self) -> usize;
    fn push(&mut self, byte: u8);
    /// Appends `code`, and the low `length` bytes of `number` from the most significant.
    fn push_number(&mut self, code: u8, number: u64, length: u8);
    /// Appends `code`, the escaped content, and [`END`]. `level` says whether the string is the whole key, which a
    /// [`Packed`] holds in a form of its own.
    fn push_string(&mut self, code: u8, content: &[u8], level: Level);
    /// Inverts the bytes from `start` on.
    fn invert_from(&mut self, start: usize);
}

impl KeyBuffer for Vec<u8> {
    fn len(&self) -> usize {
        self.len()
    }

    #[inline(always)]
    fn push(&mut self, byte: u8) {
        self.push(byte);
    }

    #[inline(always)]
    fn push_number(&mut self, code: u8, number: u64, length: u8) {
        append_big_endian(self, code, number, length);
    }

    #[inline(always)]
    fn push_string(&mut self, code: u8, content: &[u8], _: Level) {
        let start = self.len();
        if append_between(self, code, content, END).has_zero {
            escape(self, start + 1, content);
        }
    }

    fn invert_from(&mut self, start: usize) {
        self[start..].iter_mut().for_each(|byte| *byte = !*byte);
    }
}

/// Appends an encoded key to a buffer.
pub struct KeyWriter<'a, B> {
    to: &'a mut B,
    level: Level,
}

impl<B: KeyBuffer> KeyWriter<'_, B> {
    #[inline(always)]
    fn integer(&mut self, negative: bool, magnitude: u64) {
        let length = 8 - (magnitude.leading_zeros() / 8) as u8;
        let (code, bits) = if negative { (ZERO - length, !magnitude) } else { (ZERO + length, magnitude) };
        self.to.push_number(code, bits, length);
    }

    fn whole_and_part(&mut self, code: u8, (whole, part): (i128, i128)) {
        self.to.push(code);
        [whole, part].into_iter().for_each(|number| self.wide(number < 0, number.unsigned_abs()));
    }
}

#[cold]
fn escape(to: &mut Vec<u8>, start: usize, content: &[u8]) {
    to.truncate(start);
    for &byte in content {
        to.push(byte);
        if byte == 0 {
            to.push(ESCAPE);
        }
    }
    to.push(END);
}

impl<B: KeyBuffer> Writer for KeyWriter<'_, B> {
    type Open = (Level, usize);

    #[inline]
    fn unit(&mut self) {
        if self.level != Level::Whole {
            self.null();
        }
    }

    fn null(&mut self) {
        self.to.push(NULL);
        if self.level == Level::NestedElement {
            self.to.push(ESCAPE);
        }
    }

    fn some(&mut self) {
        if self.level == Level::Whole {
            self.level = Level::Element;
        }
    }

    #[inline]
    fn bool(&mut self, value: bool) {
        self.to.push(if value { TRUE } else { FALSE });
    }

    #[inline(always)]
    fn unsigned(&mut self, value: u64) {
        self.integer(false, value);
    }

    #[inline(always)]
    fn signed(&mut self, value: i64) {
        self.integer(value < 0, value.unsigned_abs());
    }

    fn wide(&mut self, negative: bool, magnitude: u128) {
        if let Ok(magnitude) = magnitude.try_into() {
            return self.integer(negative, magnitude);
        }
        let unused = (magnitude.leading_zeros() / 8) as u8;
        let (code, flip) = if negative { (WIDE_NEGATIVE, 0xff) } else { (WIDE_POSITIVE, 0) };
        let bytes = magnitude.to_be_bytes().into_iter().skip(unused.into());
        self.to.push(code);
        [16 - unused].into_iter().chain(bytes).for_each(|byte| self.to.push(byte ^ flip));
    }

    fn float(&mut self, value: f64) {
        // All NaNs are one key, and so are both zeros: adding 0.0 turns -0.0 into 0.0, and changes nothing else.
        let bits = if value.is_nan() { 0x7ff8 << 48 } else { (value + 0.0).to_bits() };
        self.to.push_number(FLOAT, if bits & SIGN == 0 { bits ^ SIGN } else { !bits }, 8);
    }

    #[inline(always)]
    fn bytes(&mut self, value: &[u8]) {
        self.to.push_string(BYTES, value, self.level);
    }

    #[inline(always)]
    fn text(&mut self, value: &str) {
        self.to.push_string(TEXT, value.as_bytes(), self.level);
    }

    #[inline(always)]
    fn special(&mut self, kind: Special, number: i128) -> Result<()> {
        match kind {
            Special::Date => {
                self.to.push(DATE);
                self.signed(number.try_into().map_err(Error::new)?);
            }
            Special::Timestamp => self.whole_and_part(
                TIMESTAMP,
                (number.div_euclid(NANOS_PER_SECOND), number.rem_euclid(NANOS_PER_SECOND)),
            ),
            Special::Decimal(scale) => self.whole_and_part(DECIMAL, Exact { units: number, scale }.split()),
        }
        Ok(())
    }

    /// Writes the variant's index, so that variants sort in the order of their declaration.
    #[inline]
    fn variant(&mut self, index: u32, _: &str) {
        self.unsigned(index.into());
    }

    #[inline(always)]
    fn open(&mut self, kind: Collection, _: Option<usize>) -> Result<Self::Open> {
        if kind == Collection::Map {
            return Err(Error::new("a key can't hold a map, or a variant with content"));
        }
        let outer = self.level;
        if outer == Level::Whole {
            self.level = Level::Element;
        } else {
            self.to.push(NESTED);
            self.level = Level::NestedElement;
        }
        Ok((outer, 0))
    }

    #[inline(always)]
    fn close(&mut self, (outer, _): Self::Open, _: usize) {
        if outer != Level::Whole {
            self.to.push(END);
        }
        self.level = outer;
    }

    fn open_descending(&mut self) -> Result<Self::Open> {
        self.to.push(DESCENDING);
        Ok((std::mem::replace(&mut self.level, Level::Element), self.to.len()))
    }

    fn close_descending(&mut self, (outer, start): Self::Open) {
        self.to.push(END);
        self.to.invert_from(start);
        self.level = outer;
    }
}
