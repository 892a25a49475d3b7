//! A pair, and how it is stored in a buffer or a block. The lengths are LEB128.
//!
//! ```text
//! | key length | order length | value length | key | order key | value |
//! ```

use shufflebox_protocol::failure::Result;
use shufflebox_storage::small_bytes;

/// An encoded key and value, with the order key that a secondary sort adds. Otherwise the order key is empty.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Pair<'a> {
    pub key: &'a [u8],
    pub order: &'a [u8],
    pub value: &'a [u8],
}

/// A walk through sorted pairs.
pub trait Cursor {
    /// Where the current pair is, and in which bytes. None at the end.
    fn position(&self) -> Option<(PairPosition, &[u8])>;
    fn advance(&mut self) -> Result<()>;

    #[inline(always)]
    fn current(&self) -> Option<Pair<'_>> {
        self.position().map(|(position, bytes)| position.pair(bytes))
    }
}

/// Where a stored pair and its parts start, and where it ends, in the bytes that hold it.
#[derive(Clone, Copy, Default)]
pub struct PairPosition {
    pub start: usize,
    key: usize,
    order: usize,
    value: usize,
    pub end: usize,
}

impl PairPosition {
    /// The position of the pair that begins at `start`, if `bytes` holds all of it.
    #[inline(always)]
    pub fn read(bytes: &[u8], start: usize) -> Option<Self> {
        let ([key_length, order_length, value_length], at) = match *bytes.get(start..)? {
            [key, order, value, ..] if key | order | value < 0x80 => {
                ([key.into(), order.into(), value.into()], start + 3)
            }
            _ => read_lengths(bytes, start)?,
        };
        let (order, value) = (at + key_length, at + key_length + order_length);
        let end = value + value_length;
        (end <= bytes.len()).then_some(Self { start, key: at, order, value, end })
    }

    #[inline(always)]
    pub fn pair(self, bytes: &[u8]) -> Pair<'_> {
        Pair {
            key: &bytes[self.key..self.order],
            order: &bytes[self.order..self.value],
            value: &bytes[self.value..self.end],
        }
    }
}

impl Pair<'_> {
    /// The most bytes that the three lengths add to a stored pair.
    pub const MAX_OVERHEAD: usize = 15;

    #[inline]
    pub fn size(self) -> usize {
        self.key.len() + self.order.len() + self.value.len()
    }

    /// A copy of it, as it is stored.
    pub fn to_stored(self) -> Vec<u8> {
        let mut stored = vec![0; self.size() + Self::MAX_OVERHEAD];
        let end = self.store(&mut stored, 0);
        stored.truncate(end);
        stored
    }

    /// Writes the pair at `start`, and returns where it ends. There must be room for it and `MAX_OVERHEAD`.
    #[inline(always)]
    pub fn store(self, into: &mut [u8], start: usize) -> usize {
        let Self { key, order, value } = self;
        let at = if key.len() | order.len() | value.len() < 0x80 {
            into[start..start + 3].copy_from_slice(&[key.len() as u8, order.len() as u8, value.len() as u8]);
            start + 3
        } else {
            write_lengths([key.len(), order.len(), value.len()], into, start)
        };
        small_bytes::copy(key, &mut into[at..]);
        small_bytes::copy(order, &mut into[at + key.len()..]);
        small_bytes::copy(value, &mut into[at + key.len() + order.len()..]);
        at + self.size()
    }
}

fn write_lengths(lengths: [usize; 3], into: &mut [u8], mut at: usize) -> usize {
    for mut length in lengths {
        while length >= 0x80 {
            into[at] = length as u8 | 0x80;
            (at, length) = (at + 1, length >> 7);
        }
        into[at] = length as u8;
        at += 1;
    }
    at
}

fn read_lengths(bytes: &[u8], mut at: usize) -> Option<([usize; 3], usize)> {
    let mut next = || read_length(bytes, &mut at);
    Some(([next()?, next()?, next()?], at))
}

fn read_length(bytes: &[u8], at: &mut usize) -> Option<usize> {
    let mut length = 0;
    for shift in [0, 7, 14, 21, 28] {
        let byte = *bytes.get(*at)?;
        *at += 1;
        length |= usize::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Some(length);
        }
    }
    None
}
