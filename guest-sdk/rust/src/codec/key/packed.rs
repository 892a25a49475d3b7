//! Short keys in two words, which is how the combining table holds them. They are built in registers.
//!
//! ```text
//!                    high                                        low
//! a lone string      | 0 0 1 1 length | 0 0 code | piece 2 |    | piece 1 | piece 0 |
//! any other key      | 0 0 1 0 length |  the encoded key, which ends at the lowest byte  |
//! ```
//!
//! A key that is one string of up to 12 bytes is stored as three pieces, which overlap as needed. That takes no
//! escaping and hardly a branch. Any other key fits if it encodes to at most 15 bytes and its strings have no zero
//! byte.

use std::num::NonZeroU64;

use serde::Serialize;

use super::{END, KeyBuffer, KeyWriter, Level};
use crate::bytes::{append, little_endian};
use crate::codec::Result;
use crate::codec::ser::Serializer;

const SHORT: NonZeroU64 = NonZeroU64::new(1 << 61).unwrap();
const LONE_STRING: u64 = 1 << 60;
const LENGTH_SHIFT: u32 = 56;
const MAX_LENGTH: usize = 15;

/// A short key. The top two bits of `high` are never set.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Packed {
    pub high: NonZeroU64,
    pub low: u64,
}

/// Where a lone string's pieces start. Each piece is four bytes, or one byte if the string is shorter than four.
#[inline(always)]
fn pieces(length: usize) -> [usize; 3] {
    let last = if length >= 4 { length - 4 } else { length.saturating_sub(1) };
    [0, last / 2, last]
}

impl Packed {
    /// Packs a key, if it is short.
    #[inline(always)]
    pub fn pack(key: &impl Serialize) -> Result<Option<Self>> {
        let mut packer = Packer { high: 0, low: 0, length: 0 };
        key.serialize(&mut Serializer::new(KeyWriter { to: &mut packer, level: Level::Whole }))?;
        let Packer { high, low, length } = packer;
        Ok((length <= MAX_LENGTH)
            .then_some(Self { high: SHORT | (length as u64) << LENGTH_SHIFT | high, low }))
    }

    /// Appends the encoded key.
    pub fn unpack(self, to: &mut Vec<u8>) {
        let (high, low) = (self.high.get(), self.low);
        let length = (high >> LENGTH_SHIFT) as usize & MAX_LENGTH;
        if high & LONE_STRING == 0 {
            return append(to, &[high.to_be_bytes(), low.to_be_bytes()].as_flattened()[16 - length..]);
        }
        let mut content = [0; 12];
        // One-byte pieces are written in order, so each one's zero padding is overwritten or lies past the end.
        for (at, word) in pieces(length).into_iter().zip([low, low >> 32, high]) {
            content[at..at + 4].copy_from_slice(&(word as u32).to_le_bytes());
        }
        to.push_string((high >> 32) as u8, &content[..length], Level::Whole);
    }
}

/// The words of a [`Packed`] while its key is written. A length above [`MAX_LENGTH`] says that the key does not fit.
#[derive(Clone, Copy)]
struct Packer {
    high: u64,
    low: u64,
    length: usize,
}

impl Packer {
    const TOO_LONG: Self = Self { high: 0, low: 0, length: MAX_LENGTH + 1 };

    /// Appends a number of `length` bytes, which is from 1 to 7.
    #[inline(always)]
    fn shift_in(&mut self, number: u64, length: usize) {
        let bits = 8 * length;
        self.high = self.high << bits | self.low >> (64 - bits);
        self.low = self.low << bits | number;
        self.length += length;
    }

    #[inline(always)]
    fn lone_string(code: u8, content: &[u8]) -> Self {
        let length = content.len();
        let [a, b, c] = match length {
            4..=12 => pieces(length).map(|at| {
                // SAFETY: no piece starts after `length - 4`, and arrays of bytes need no alignment.
                u32::from_le_bytes(unsafe { content.as_ptr().add(at).cast::<[u8; 4]>().read() })
            }),
            1..4 => pieces(length).map(|at| content[at].into()),
            0 => [0; 3],
            _ => return Self::TOO_LONG,
        };
        let high = LONE_STRING | u64::from(code) << 32 | u64::from(c);
        Self { high, low: u64::from(b) << 32 | u64::from(a), length }
    }

    /// Appends a string. It is out of line and takes `self` by value, so that the caller's words stay in registers.
    #[inline(never)]
    fn with_string(mut self, code: u8, content: &[u8]) -> Self {
        const ONES: u64 = u64::from_le_bytes([1; 8]);
        if self.length + content.len() + 2 > MAX_LENGTH {
            return Self::TOO_LONG;
        }
        self.push(code);
        for part in content.chunks(7) {
            let word = little_endian(part) | u64::MAX << (8 * part.len());
            if word.wrapping_sub(ONES) & !word & (ONES << 7) != 0 {
                return Self::TOO_LONG;
            }
            self.shift_in(word.swap_bytes() >> (64 - 8 * part.len()), part.len());
        }
        self.push(END);
        self
    }
}

impl KeyBuffer for Packer {
    fn len(&self) -> usize {
        self.length
    }

    #[inline(always)]
    fn push(&mut self, byte: u8) {
        self.shift_in(byte.into(), 1);
    }

    #[inline(always)]
    fn push_number(&mut self, code: u8, number: u64, length: u8) {
        if length < 7 {
            let bits = 8 * length;
            self.shift_in(u64::from(code) << bits | number & !(u64::MAX << bits), usize::from(length) + 1);
        } else {
            let (top, length) = (number << (64 - 8 * length), usize::from(length));
            self.shift_in(u64::from(code) << 32 | top >> 32, 5);
            self.shift_in(top << 32 >> (96 - 8 * length), length - 4);
        }
    }

    #[inline(always)]
    fn push_string(&mut self, code: u8, content: &[u8], level: Level) {
        let (length, byte) = (content.len(), |at: usize| u32::from(content[at]));
        if level == Level::Whole {
            *self = Self::lone_string(code, content);
        } else if let 1..4 = length
            && let [a @ 1..=255, b @ 1..=255, c @ 1..=255] = [0, length / 2, length - 1].map(byte)
        {
            let bytes = (u32::from(code) << 24 | a << 16 | b << 8 | c) >> (24 - 8 * length);
            self.shift_in(u64::from(bytes) << 8, length + 2);
        } else {
            *self = self.with_string(code, content);
        }
    }

    fn invert_from(&mut self, start: usize) {
        if self.length <= MAX_LENGTH {
            let mask = (1u128 << (8 * (self.length - start))) - 1;
            (self.high, self.low) = (self.high ^ (mask >> 64) as u64, self.low ^ mask as u64);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::codec::{Encoding, Keys};
    use crate::{Date, Decimal, Descending, Text};

    /// Also returns whether the key is short.
    fn unpacks_as_it_encodes(key: impl Serialize) -> bool {
        let (mut encoded, mut unpacked) = (vec![9], vec![9]);
        Keys::write(&key, &mut encoded).unwrap();
        let Some(packed) = Packed::pack(&key).unwrap() else { return false };
        packed.unpack(&mut unpacked);
        assert_eq!(unpacked, encoded);
        assert_eq!(packed.high.get() >> 62, 0);
        true
    }

    #[test]
    fn strings_of_every_length_unpack_as_they_encode() {
        for length in 0..17 {
            let (plain, with_zero) = (&"abcdefghijklmnop"[..length], &"\0bcdefgh\0jklmnop"[..length]);
            assert_eq!(unpacks_as_it_encodes(with_zero), length <= 12);
            assert_eq!(unpacks_as_it_encodes(Text::new(plain)), length <= 12);
            assert_eq!(unpacks_as_it_encodes((plain, 1)), length <= 11);
            assert_eq!(unpacks_as_it_encodes((true, plain, plain)), length <= 5);
            assert_eq!(unpacks_as_it_encodes((7, Descending(plain))), length <= 9);
            assert_eq!(unpacks_as_it_encodes((with_zero, 1)), length == 0);
            assert!(!unpacks_as_it_encodes((&"abcdefghij\0"[length.min(10)..],)));
        }
    }

    #[test]
    fn numbers_of_every_length_unpack_as_they_encode() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let [a, b] = [(); 2].map(|()| random.i64(..) >> random.u32(..64));
            let date = Date::from_epoch_days(a as i32 >> 8).unwrap();
            assert!(unpacks_as_it_encodes(a) && unpacks_as_it_encodes(a.cast_unsigned()));
            assert!(unpacks_as_it_encodes((date, a as f64)) && unpacks_as_it_encodes(Descending(Some(a))));
            unpacks_as_it_encodes((a, b));
            unpacks_as_it_encodes((Descending((a, None::<u8>)), Descending(b)));
            unpacks_as_it_encodes(i128::from(a) * i128::from(b));
            unpacks_as_it_encodes(Decimal::<0>::from_units(a.into()));
        }
        assert!(unpacks_as_it_encodes(()));
    }
}
