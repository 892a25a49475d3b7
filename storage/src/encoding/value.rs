//! The encoding of values: MessagePack with the contract's extensions, read and written a token at a time.

use rmp::encode;
use shufflebox_protocol::column::MAX_NESTING;

use super::{Checked, nested};
use crate::small_bytes;

/// The byte that encodes null.
pub const NIL: u8 = 0xc0;
// The type numbers of the extensions.
const TIMESTAMP: i8 = -1;
const DATE: i8 = 1;
const DECIMAL: i8 = 2;
const BIG_INT: i8 = 3;
pub const NANOS_PER_SECOND: u32 = 1_000_000_000;

/// One scalar of a value, or the header of an array or a map. A header is followed by the tokens of its items.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Token<'a> {
    /// No value. It is also the unit value of a pair that has only a key.
    Null,
    /// True or false.
    Bool(bool),
    /// An integer. Beyond 64 bits it is stored as a [`Self::BigInt`].
    Int(i128),
    /// An integer of any size, as digits and perhaps a sign.
    BigInt(&'a str),
    /// A float. One of 32 bits is widened as it is read.
    Float(f64),
    /// An exact number, as digits and perhaps a sign and a point.
    Decimal(&'a str),
    /// A string. It should be UTF-8, but only the formats that need it to be check that.
    Text(&'a [u8]),
    /// A string of any bytes.
    Bytes(&'a [u8]),
    /// An instant.
    Timestamp {
        /// Whole seconds since 1970 in UTC, rounded down.
        seconds: i64,
        /// The nanoseconds after those, under a billion.
        nanos: u32,
    },
    /// A date, in days since 1970.
    Date(i32),
    /// The start of an array of this many items.
    Array(u32),
    /// The start of a map of this many entries, each a key and then a value.
    Map(u32),
}

/// A reader of tokens. It holds the bytes that have not been read.
#[derive(Clone, Copy, Debug)]
pub struct Tokens<'a>(pub &'a [u8]);

impl<'a> Tokens<'a> {
    /// Takes the next token.
    #[inline(always)]
    pub fn next(&mut self) -> Checked<Token<'a>> {
        self.decode().ok_or_else(|| "it is not valid MessagePack".into())
    }

    /// If the next token is text or bytes of under 256 bytes, which is the commonest case, consumes it and returns its
    /// content.
    #[inline(always)]
    pub fn short_string(&mut self) -> Option<&'a [u8]> {
        let (length, rest) = match *self.0 {
            [0xc4 | 0xd9, length, ref rest @ ..] => (length, rest),
            [marker @ 0xa0..=0xbf, ref rest @ ..] => (marker & 0x1f, rest),
            _ => return None,
        };
        let content;
        (content, self.0) = rest.split_at_checked(length.into())?;
        Some(content)
    }

    /// The next token, without taking it.
    pub fn peek(mut self) -> Checked<Token<'a>> {
        self.next()
    }

    /// Takes one whole item, with all that is nested in it, and returns a reader of just that.
    pub fn item(&mut self) -> Checked<Self> {
        let start = self.0;
        self.skip(MAX_NESTING)?;
        Ok(Self(&start[..start.len() - self.0.len()]))
    }

    /// Fails unless everything has been read.
    #[inline]
    pub fn finish(self) -> Checked<()> {
        if self.0.is_empty() { Ok(()) } else { Err("it has bytes after its end".into()) }
    }

    fn skip(&mut self, depth_left: usize) -> Checked<()> {
        let items = match self.next()? {
            Token::Array(length) => u64::from(length),
            Token::Map(length) => 2 * u64::from(length),
            _ => return Ok(()),
        };
        let depth_left = nested(depth_left)?;
        (0..items).try_for_each(|_| self.skip(depth_left))
    }

    #[inline(always)]
    fn decode(&mut self) -> Option<Token<'a>> {
        let [marker] = self.array()?;
        Some(match marker {
            0x00..=0x7f | 0xe0..=0xff => Token::Int((marker as i8).into()),
            0x80..=0x8f => Token::Map((marker & 0x0f).into()),
            0x90..=0x9f => Token::Array((marker & 0x0f).into()),
            0xa0..=0xbf => Token::Text(self.take((marker & 0x1f).into())?),
            NIL => Token::Null,
            0xc1 => return None,
            0xc2 | 0xc3 => Token::Bool(marker == 0xc3),
            0xc4..=0xc6 => Token::Bytes(self.sized(marker - 0xc4)?),
            0xc7..=0xc9 => self.unsigned(marker - 0xc7).and_then(|length| self.extension(length))?,
            0xca => Token::Float(f32::from_be_bytes(self.array()?).into()),
            0xcb => Token::Float(f64::from_be_bytes(self.array()?)),
            0xcc..=0xcf => Token::Int(self.unsigned(marker - 0xcc)?.into()),
            0xd0..=0xd3 => {
                let unused = 64 - (8 << (marker - 0xd0));
                Token::Int((((self.unsigned(marker - 0xd0)? << unused) as i64) >> unused).into())
            }
            0xd4..=0xd8 => self.extension(1 << (marker - 0xd4))?,
            0xd9..=0xdb => Token::Text(self.sized(marker - 0xd9)?),
            0xdc | 0xdd => Token::Array(self.unsigned(marker - 0xdb)? as u32),
            0xde | 0xdf => Token::Map(self.unsigned(marker - 0xdd)? as u32),
        })
    }

    fn extension(&mut self, length: u64) -> Option<Token<'a>> {
        let [kind] = self.array()?;
        let mut content = Self(self.take(length)?);
        let (seconds, nanos) = match (kind as i8, length) {
            (DATE, 4) => return Some(Token::Date(i32::from_be_bytes(content.array()?))),
            (DECIMAL, _) => return number(content.0, 2).map(Token::Decimal),
            (BIG_INT, _) => return number(content.0, 1).map(Token::BigInt),
            (TIMESTAMP, 4) => (content.unsigned(2)?, 0),
            (TIMESTAMP, 8) => content.unsigned(3).map(|both| (both & ((1 << 34) - 1), both >> 34))?,
            (TIMESTAMP, 12) => content.unsigned(2).and_then(|nanos| Some((content.unsigned(3)?, nanos)))?,
            _ => return None,
        };
        (nanos < NANOS_PER_SECOND.into())
            .then_some(Token::Timestamp { seconds: seconds as i64, nanos: nanos as u32 })
    }

    /// Takes a big-endian number of `2^log_width` bytes.
    #[inline(always)]
    fn unsigned(&mut self, log_width: u8) -> Option<u64> {
        match log_width {
            0 => self.array().map(u8::from_be_bytes).map(Into::into),
            1 => self.array().map(u16::from_be_bytes).map(Into::into),
            2 => self.array().map(u32::from_be_bytes).map(Into::into),
            _ => self.array().map(u64::from_be_bytes),
        }
    }

    /// Takes a length of `2^log_width` bytes, and then that many bytes.
    #[inline]
    fn sized(&mut self, log_width: u8) -> Option<&'a [u8]> {
        self.unsigned(log_width).and_then(|length| self.take(length))
    }

    #[inline]
    fn take(&mut self, length: u64) -> Option<&'a [u8]> {
        self.0.split_off(..usize::try_from(length).ok()?)
    }

    #[inline]
    fn array<const N: usize>(&mut self) -> Option<[u8; N]> {
        self.take(N as u64)?.try_into().ok()
    }
}

/// The bytes as text, if they are an optional minus and then up to `runs` groups of digits, separated by points.
fn number(bytes: &[u8], runs: usize) -> Option<&str> {
    let mut digits = bytes.strip_prefix(b"-").unwrap_or(bytes).splitn(runs, |&byte| byte == b'.');
    digits
        .all(|run| !run.is_empty() && run.iter().all(u8::is_ascii_digit))
        .then(|| str::from_utf8(bytes).ok())?
}

impl Token<'_> {
    /// Appends the token in its shortest form.
    #[inline]
    pub fn write(self, out: &mut Vec<u8>) {
        let written = match self {
            Self::Null => encode::write_nil(out).is_ok(),
            Self::Bool(value) => encode::write_bool(out, value).is_ok(),
            Self::Int(value) => match (i64::try_from(value), u64::try_from(value)) {
                (Ok(value), _) => encode::write_sint(out, value).is_ok(),
                (_, Ok(value)) => encode::write_uint(out, value).is_ok(),
                _ => extension(BIG_INT, itoa::Buffer::new().format(value).as_bytes(), out),
            },
            Self::BigInt(digits) => extension(BIG_INT, digits.as_bytes(), out),
            Self::Float(value) => {
                encode::write_f64(out, if value.is_nan() { f64::NAN } else { value }).is_ok()
            }
            Self::Decimal(digits) => extension(DECIMAL, digits.as_bytes(), out),
            Self::Text(text) => {
                encode::write_str_len(out, text.len() as u32).map(|_| out.extend(text)).is_ok()
            }
            Self::Bytes(bytes) => encode::write_bin(out, bytes).is_ok(),
            Self::Timestamp { seconds, nanos } => timestamp(seconds, nanos, out),
            Self::Date(days) => extension(DATE, &days.to_be_bytes(), out),
            Self::Array(length) => encode::write_array_len(out, length).is_ok(),
            Self::Map(length) => encode::write_map_len(out, length).is_ok(),
        };
        debug_assert!(written, "a Vec takes whatever is written to it");
    }
}

/// Appends the decimal `unscaled / 10^scale`, with exactly `scale` digits after its point.
pub fn write_decimal(unscaled: i128, scale: u8, out: &mut Vec<u8>) {
    print_decimal_after(unscaled, scale, out, |length, out| {
        let written = encode::write_ext_meta(out, length as u32, DECIMAL).is_ok();
        debug_assert!(written, "a Vec takes whatever is written to it");
    });
}

/// Like [`write_decimal`], but appends only the text.
pub fn print_decimal(unscaled: i128, scale: u8, out: &mut Vec<u8>) {
    print_decimal_after(unscaled, scale, out, |_, _| {});
}

/// Calls `header` with the length of a decimal's text, and then appends that text.
#[inline(always)]
fn print_decimal_after(
    unscaled: i128,
    scale: u8,
    out: &mut Vec<u8>,
    header: impl FnOnce(usize, &mut Vec<u8>),
) {
    let (mut buffer, scale) = (itoa::Buffer::new(), usize::from(scale));
    let digits = match u64::try_from(unscaled.unsigned_abs()) {
        Ok(magnitude) => buffer.format(magnitude),
        Err(_) => buffer.format(unscaled.unsigned_abs()),
    };
    let (whole, fraction) = digits.as_bytes().split_at(digits.len().saturating_sub(scale));
    let whole = if whole.is_empty() { b"0" } else { whole };
    header(usize::from(unscaled < 0) + whole.len() + usize::from(scale > 0) + scale, out);
    out.extend((unscaled < 0).then_some(b'-'));
    small_bytes::append(whole, out);
    out.extend((scale > 0).then_some(b'.'));
    out.resize(out.len() + scale - fraction.len(), b'0');
    small_bytes::append(fraction, out);
}

/// An array or a map that is being written, and whose length is known only at its end.
pub struct Container {
    /// Where its header goes.
    start: usize,
    /// How many items or entries have been written. The writer counts them.
    pub length: u32,
}

impl Container {
    /// Leaves one byte for the header, which is enough for a length up to 15.
    pub fn start(out: &mut Vec<u8>) -> Self {
        out.push(NIL);
        Self { start: out.len() - 1, length: 0 }
    }

    /// Puts the header in place. `header` is `Token::Array` or `Token::Map`.
    pub fn end(self, header: impl FnOnce(u32) -> Token<'static>, out: &mut Vec<u8>) {
        let content_end = out.len();
        header(self.length).write(out);
        let extra_bytes = out.len() - content_end - 1;
        out[self.start] = out.remove(content_end);
        out[self.start + 1..].rotate_right(extra_bytes);
    }
}

/// Appends the shortest of MessagePack's three forms of a timestamp that fits.
fn timestamp(seconds: i64, nanos: u32, out: &mut Vec<u8>) -> bool {
    match u32::try_from(seconds) {
        Ok(seconds) if nanos == 0 => extension(TIMESTAMP, &seconds.to_be_bytes(), out),
        _ if seconds >> 34 == 0 => {
            extension(TIMESTAMP, &(i64::from(nanos) << 34 | seconds).to_be_bytes(), out)
        }
        _ => extension(TIMESTAMP, &[&nanos.to_be_bytes()[..], &seconds.to_be_bytes()].concat(), out),
    }
}

fn extension(kind: i8, content: &[u8], out: &mut Vec<u8>) -> bool {
    encode::write_ext_meta(out, content.len() as u32, kind).map(|_| out.extend(content)).is_ok()
}
