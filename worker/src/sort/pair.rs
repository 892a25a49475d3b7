//! A pair, and how it is stored: three lengths as LEB128, then its key, order key and value.

use shufflebox_protocol::failure::Fallible;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Pair<'a> {
    pub key: &'a [u8],
    pub order: &'a [u8],
    pub value: &'a [u8],
}

/// A walk through sorted pairs.
pub trait Cursor {
    /// None at the end.
    fn current(&self) -> Option<Pair<'_>>;
    fn advance(&mut self) -> Fallible<()>;
}

/// Where a stored pair's parts start and where it ends, in the bytes that hold it.
#[derive(Clone, Copy, Default)]
pub struct Layout {
    key: usize,
    order: usize,
    value: usize,
    pub end: usize,
}

impl Layout {
    /// Of the pair that starts at `at`, if `bytes` holds all of it.
    #[inline]
    pub fn read(bytes: &[u8], mut at: usize) -> Option<Self> {
        let key_length = read_length(bytes, &mut at)?;
        let order_length = read_length(bytes, &mut at)?;
        let value_length = read_length(bytes, &mut at)?;
        let (order, value) = (at + key_length, at + key_length + order_length);
        let end = value + value_length;
        (end <= bytes.len()).then_some(Self { key: at, order, value, end })
    }

    #[inline]
    pub fn pair(self, bytes: &[u8]) -> Pair<'_> {
        Pair {
            key: &bytes[self.key..self.order],
            order: &bytes[self.order..self.value],
            value: &bytes[self.value..self.end],
        }
    }
}

impl Pair<'_> {
    /// The most that the lengths add.
    pub const MAX_OVERHEAD: usize = 15;

    #[inline]
    pub fn size(self) -> usize {
        self.key.len() + self.order.len() + self.value.len()
    }

    /// Returns where the pair ends. There must be room for it and `MAX_OVERHEAD`.
    #[inline]
    pub fn store(self, into: &mut [u8], mut at: usize) -> usize {
        let parts = [self.key, self.order, self.value];
        for mut length in parts.map(<[u8]>::len) {
            while length >= 0x80 {
                into[at] = length as u8 | 0x80;
                (at, length) = (at + 1, length >> 7);
            }
            into[at] = length as u8;
            at += 1;
        }
        for part in parts {
            if !part.is_empty() {
                into[at..at + part.len()].copy_from_slice(part);
                at += part.len();
            }
        }
        at
    }
}

#[inline]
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

/// The first 16 bytes as a big-endian number, padded with zeros. Loads overlap, to avoid a copy.
#[inline]
pub fn prefix(bytes: &[u8]) -> u128 {
    let padding = 8 * (16 - bytes.len().min(16));
    if let Some(all) = bytes.first_chunk() {
        u128::from_be_bytes(*all)
    } else if let (Some(head), Some(tail)) = (bytes.first_chunk(), bytes.last_chunk()) {
        u128::from(u64::from_be_bytes(*head)) << 64 | u128::from(u64::from_be_bytes(*tail)) << padding
    } else if let (Some(head), Some(tail)) = (bytes.first_chunk(), bytes.last_chunk()) {
        u128::from(u32::from_be_bytes(*head)) << 96 | u128::from(u32::from_be_bytes(*tail)) << padding
    } else {
        bytes.iter().zip([120, 112, 104]).map(|(&byte, shift)| u128::from(byte) << shift).sum()
    }
}
