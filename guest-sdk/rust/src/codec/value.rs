//! Values: MessagePack, with everything in its shortest form but floats, which take 64 bits.

mod read;

use std::io::Write;

pub use self::read::ValueReader;
use super::{Collection, Encoding, Error, NANOS_PER_SECOND, Result, Special, Writer};
use crate::bytes::{append, append_after, append_big_endian};
use crate::decimal::Exact;

const FIX_MAP: u8 = 0x80;
const FIX_ARRAY: u8 = 0x90;
const FIX_STR: u8 = 0xa0;
const NIL: u8 = 0xc0;
const FALSE: u8 = 0xc2;
const TRUE: u8 = 0xc3;
const BIN_8: u8 = 0xc4;
const EXT_8: u8 = 0xc7;
const FLOAT_32: u8 = 0xca;
const FLOAT_64: u8 = 0xcb;
const UINT_8: u8 = 0xcc;
const INT_8: u8 = 0xd0;
const FIX_EXT_1: u8 = 0xd4;
const FIX_EXT_4: u8 = 0xd6;
const STR_8: u8 = 0xd9;
const ARRAY_16: u8 = 0xdc;
const MAP_16: u8 = 0xde;

const TIMESTAMP: u8 = 0xff;
const DATE: u8 = 1;
const DECIMAL: u8 = 2;
const WIDE_INTEGER: u8 = 3;
/// How many bits hold the seconds in MessagePack's 64-bit timestamp.
const SECONDS_BITS: u32 = 34;
/// Up to this scale, a decimal of 64 bits has at most 19 digits, and takes at most 24 bytes.
const MAX_SHORT_SCALE: u8 = 18;

/// The encoding of values. Structs are written as maps if `NAMED`, and otherwise as arrays. Reading accepts both.
pub struct MessagePack<const NAMED: bool>;
/// The encoding of a pair's value.
pub type Values = MessagePack<false>;
/// The encoding of rows, and of the contract's maps.
pub type Maps = MessagePack<true>;

impl<const NAMED: bool> Encoding for MessagePack<NAMED> {
    type Writer<'a> = ValueWriter<'a, NAMED>;
    type Reader<'a> = ValueReader<'a>;

    #[inline(always)]
    fn writer(to: &mut Vec<u8>) -> Self::Writer<'_> {
        ValueWriter { to }
    }

    #[inline(always)]
    fn reader(bytes: &[u8]) -> ValueReader<'_> {
        ValueReader::new(bytes)
    }
}

/// Appends MessagePack to a buffer.
pub struct ValueWriter<'a, const NAMED: bool> {
    to: &'a mut Vec<u8>,
}

/// Writes `number` in 1, 2, 4 or 8 bytes, after the marker for that width. Markers count up from `first`.
#[inline(always)]
fn sized(to: &mut Vec<u8>, first: u8, number: u64) {
    let step = u8::from(number > 0xff) + u8::from(number > 0xffff) + u8::from(number > 0xffff_ffff);
    append_big_endian(to, first + step, number, 1 << step);
}

#[inline(never)]
fn long_string(to: &mut Vec<u8>, first: u8, content: &[u8]) {
    sized(to, first, content.len() as u64);
    append(to, content);
}

#[inline(always)]
fn header(to: &mut Vec<u8>, map: bool, length: usize) {
    let (fixed, long) = if map { (FIX_MAP, MAP_16) } else { (FIX_ARRAY, ARRAY_16) };
    match length {
        0..16 => to.push(fixed + length as u8),
        16..0x1_0000 => append_big_endian(to, long, length as u64, 2),
        _ => append_big_endian(to, long + 1, length as u64, 4),
    }
}

/// The digits of a number under 10^8, one in each byte, with the most significant in the lowest byte. Each step divides
/// all lanes of the word at once (SWAR).
#[inline(always)]
fn eight_digits(number: u32) -> u64 {
    let fours = u64::from(number / 10_000) | u64::from(number % 10_000) << 32;
    let hundreds = ((fours * 10_486) >> 20) & 0x0000_007f_0000_007f;
    let twos = hundreds | (fours - 100 * hundreds) << 16;
    let tens = ((twos * 103) >> 10) & 0x000f_000f_000f_000f;
    tens | (twos - 10 * tens) << 8
}

impl<const NAMED: bool> ValueWriter<'_, NAMED> {
    fn extension(&mut self, kind: u8, content: &[u8]) {
        match content.len() {
            length @ (1 | 2 | 4 | 8 | 16) => self.to.push(FIX_EXT_1 + length.ilog2() as u8),
            length => sized(self.to, EXT_8, length as u64),
        }
        self.to.push(kind);
        append(self.to, content);
    }

    fn ascii_extension(&mut self, kind: u8, number: std::fmt::Arguments<'_>) {
        let mut text = std::io::Cursor::new([0; 48]);
        text.write_fmt(number).expect("128 bits take 39 digits");
        self.extension(kind, &text.get_ref()[..text.position() as usize]);
    }

    /// Appends a decimal's header and sign. `print` gets room for the digits and the point, and may write past them.
    #[inline(always)]
    fn decimal(&mut self, is_negative: bool, digits: usize, scale: usize, print: impl FnOnce(&mut [u8])) {
        let length = usize::from(is_negative) + digits + usize::from(scale > 0);
        let (header, header_length) = match length.is_power_of_two() {
            true => ([FIX_EXT_1 + length.trailing_zeros() as u8, DECIMAL, b'-', 0], 2),
            false => ([EXT_8, length as u8, DECIMAL, b'-'], 3),
        };
        // Growing by a fixed size needs no `memset` call. If there is no sign, the first digit overwrites the `-`.
        let start = self.to.len();
        self.to.extend_from_slice(&[0; 24]);
        let room = &mut self.to[start..][..24];
        room[..4].copy_from_slice(&header);
        print(&mut room[header_length + usize::from(is_negative)..]);
        self.to.truncate(start + header_length + length);
    }

    /// Prints up to 8 digits at once, so that no branch depends on how many there are. `scale` must be under 8.
    #[inline(never)]
    fn tiny_decimal(&mut self, units: i32, scale: usize) {
        let values = eight_digits(units.unsigned_abs());
        let zeros_in_front = (values.trailing_zeros() as usize / 8).min(7 - scale);
        let (text, whole) = (values | u64::from_le_bytes([b'0'; 8]), 8 - scale - zeros_in_front);
        self.decimal(units < 0, whole + scale, scale, |room| {
            room[..8].copy_from_slice(&(text >> (8 * zeros_in_front)).to_le_bytes());
            room[whole] = b'.';
            room[whole + 1..][..8].copy_from_slice(&text.rotate_left(8 * scale as u32).to_le_bytes());
        });
    }

    /// Prints the digits straight into their place, from the last. Formatting would take ten times as long.
    #[inline(never)]
    fn short_decimal(&mut self, units: i64, scale: usize) {
        let mut magnitude = units.unsigned_abs();
        let whole = (magnitude.checked_ilog10().unwrap_or(0) as usize).saturating_sub(scale) + 1;
        let mut print = |places: &mut [u8]| {
            for place in places.iter_mut().rev() {
                (*place, magnitude) = (b'0' + (magnitude % 10) as u8, magnitude / 10);
            }
        };
        self.decimal(units < 0, whole + scale, scale, |room| {
            room[whole] = b'.';
            print(&mut room[whole + 1..][..scale]);
            print(&mut room[..whole]);
        });
    }

    #[inline(never)]
    fn long_decimal(&mut self, units: i128, scale: u8) {
        self.ascii_extension(DECIMAL, format_args!("{}", Exact { units, scale }));
    }

    fn timestamp(&mut self, seconds: i64, nanos: u32) {
        if seconds >> SECONDS_BITS != 0 {
            let bits = u128::from(nanos) << 64 | u128::from(seconds as u64);
            return self.extension(TIMESTAMP, &bits.to_be_bytes()[4..]);
        }
        let bits = u64::from(nanos) << SECONDS_BITS | seconds as u64;
        self.extension(TIMESTAMP, &bits.to_be_bytes()[if bits >> 32 == 0 { 4 } else { 0 }..]);
    }
}

impl<const NAMED: bool> Writer for ValueWriter<'_, NAMED> {
    /// If the length was unknown at `open`: the offset at which to insert the header, and whether it is a map's.
    type Open = Option<(usize, bool)>;

    #[inline]
    fn unit(&mut self) {
        self.null();
    }

    #[inline]
    fn null(&mut self) {
        self.to.push(NIL);
    }

    #[inline]
    fn bool(&mut self, value: bool) {
        self.to.push(if value { TRUE } else { FALSE });
    }

    #[inline(always)]
    fn unsigned(&mut self, value: u64) {
        if value < 0x80 { self.to.push(value as u8) } else { sized(self.to, UINT_8, value) }
    }

    #[inline]
    fn signed(&mut self, value: i64) {
        match value {
            0.. => self.unsigned(value as u64),
            -32.. => self.to.push(value as u8),
            _ => {
                let step =
                    u8::from(value < -0x80) + u8::from(value < -0x8000) + u8::from(value < -0x8000_0000);
                append_big_endian(self.to, INT_8 + step, value as u64, 1 << step);
            }
        }
    }

    fn wide(&mut self, negative: bool, magnitude: u128) {
        match u64::try_from(magnitude) {
            Ok(magnitude) if !negative => self.unsigned(magnitude),
            Ok(magnitude) if magnitude <= 1 << 63 => self.signed(magnitude.wrapping_neg() as i64),
            _ => {
                let sign = if negative { "-" } else { "" };
                self.ascii_extension(WIDE_INTEGER, format_args!("{sign}{magnitude}"));
            }
        }
    }

    #[inline]
    fn float(&mut self, value: f64) {
        append_big_endian(self.to, FLOAT_64, value.to_bits(), 8);
    }

    #[inline(always)]
    fn bytes(&mut self, value: &[u8]) {
        match u8::try_from(value.len()) {
            Ok(length) => append_after(self.to, [BIN_8, length], value),
            Err(_) => long_string(self.to, BIN_8, value),
        }
    }

    #[inline]
    fn text(&mut self, value: &str) {
        match value.len() {
            length @ 0..32 => append_after(self.to, [FIX_STR + length as u8], value.as_bytes()),
            length @ 32..256 => append_after(self.to, [STR_8, length as u8], value.as_bytes()),
            _ => long_string(self.to, STR_8, value.as_bytes()),
        }
    }

    #[inline(always)]
    fn special(&mut self, kind: Special, number: i128) -> Result<()> {
        match kind {
            Special::Timestamp => {
                let seconds = number.div_euclid(NANOS_PER_SECOND).try_into().map_err(Error::new)?;
                self.timestamp(seconds, number.rem_euclid(NANOS_PER_SECOND) as u32);
            }
            Special::Date => {
                let [a, b, c, d] = i32::try_from(number).map_err(Error::new)?.to_be_bytes();
                self.to.extend_from_slice(&[FIX_EXT_4, DATE, a, b, c, d]);
            }
            Special::Decimal(scale) => match i64::try_from(number) {
                Ok(units @ -99_999_999..=99_999_999) if scale < 8 => {
                    self.tiny_decimal(units as i32, scale.into())
                }
                Ok(units) if scale <= MAX_SHORT_SCALE => self.short_decimal(units, scale.into()),
                _ => self.long_decimal(number, scale),
            },
        }
        Ok(())
    }

    #[inline]
    fn variant(&mut self, _: u32, name: &str) {
        self.text(name);
    }

    #[inline(always)]
    fn field(&mut self, name: &str) {
        if NAMED {
            self.text(name);
        }
    }

    #[inline(always)]
    fn open(&mut self, kind: Collection, length: Option<usize>) -> Result<Self::Open> {
        let map = kind == Collection::Map || NAMED && kind == Collection::Struct;
        let Some(length) = length else { return Ok(Some((self.to.len(), map))) };
        header(self.to, map, length);
        Ok(None)
    }

    #[inline(always)]
    fn close(&mut self, open: Self::Open, length: usize) {
        if let Some((start, map)) = open {
            let end = self.to.len();
            header(self.to, map, length);
            self.to[start..].rotate_left(end - start);
        }
    }

    fn open_descending(&mut self) -> Result<Self::Open> {
        Ok(None)
    }

    fn close_descending(&mut self, _: Self::Open) {}
}
