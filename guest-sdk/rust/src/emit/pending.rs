//! Pairs on their way to the combining table, which takes many at a time, and the form that keys have there.

use std::num::NonZeroU64;

use serde::Serialize;

use super::BATCH_BYTES;
use crate::bytes::little_endian;
use crate::codec::{Keys, Packed};
use crate::failure;
use crate::host::Column;

pub const PAIRS_AT_ONCE: usize = 256;
const LONG: NonZeroU64 = NonZeroU64::new(1 << 63).unwrap();
/// Marks a pending long key, so that it never looks like the key at the same index of the table's own column.
const PENDING: u64 = 1 << 62;

/// A key in two words. A short key is packed into them. For a long key, `low` is its hash, and `high` is [`LONG`] plus
/// its index in a column of long keys.
#[derive(Clone, Copy)]
pub struct Key(Packed);

impl Key {
    /// Makes a pending long key that refers to the last item of `column`.
    #[inline(never)]
    fn long(column: &Column) -> Self {
        let (words, rest) = column.get(column.len() - 1).as_chunks();
        let hash = words.iter().fold(0, |hash, &word| mix(hash, u64::from_le_bytes(word)));
        Self(Packed { high: LONG | PENDING | (column.len() - 1) as u64, low: mix(hash, little_endian(rest)) })
    }

    #[inline(always)]
    fn long_index(self) -> Option<usize> {
        (self.0.high >= LONG).then_some(self.0.high.get() as u32 as usize)
    }

    /// The index of the slot at which probing starts. `slots` must be a power of two.
    #[inline(always)]
    pub fn home(self, slots: usize) -> usize {
        let hash = mix(mix(0, self.0.low), self.0.high.get().min(LONG.get()));
        (hash >> (64 - slots.trailing_zeros())) as usize
    }

    /// For a pending key and one in the table: whether both are short, and equal.
    #[inline(always)]
    pub fn equals_short_key(self, other: Self) -> bool {
        (self.0.low ^ other.0.low) | (self.0.high.get() ^ other.0.high.get()) == 0
    }

    /// Whether two keys, each with its column, are the same.
    #[inline(always)]
    pub fn equals(self, column: &Column, other: Self, others: &Column) -> bool {
        self.0.low == other.0.low
            && match self.long_index() {
                None => self.0.high == other.0.high,
                Some(index) => other.long_index().is_some_and(|other| same(column, index, others, other)),
            }
    }

    /// Copies a long key's bytes to `to`, and returns a key that refers to the copy. A short key is returned unchanged.
    #[inline(always)]
    pub fn moved(self, from: &Column, to: &mut Column) -> Self {
        if self.long_index().is_none() {
            return self;
        }
        self.write(from, to);
        Self(Packed { high: LONG | (to.len() - 1) as u64, ..self.0 })
    }

    #[inline(never)]
    pub fn write(self, column: &Column, to: &mut Column) {
        if let Some(index) = self.long_index() {
            return to.push(column.get(index));
        }
        self.0.unpack(&mut to.data);
        to.end_item();
    }
}

#[cold]
fn same(column: &Column, index: usize, others: &Column, other: usize) -> bool {
    // In WebAssembly, `==` on bytes takes them one at a time.
    let ((words, rest), (other_words, other_rest)) =
        (column.get(index).as_chunks(), others.get(other).as_chunks());
    let numbers = |words: &[u8; 8]| u64::from_le_bytes(*words);
    (rest.len(), little_endian(rest)) == (other_rest.len(), little_endian(other_rest))
        && words.iter().map(numbers).eq(other_words.iter().map(numbers))
}

#[inline(always)]
fn mix(hash: u64, word: u64) -> u64 {
    (hash.rotate_left(32) ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15)
}

/// A key and its value, pending or in a slot of the table.
#[repr(C)]
pub struct Entry<V> {
    pub key: Key,
    pub value: V,
}

/// The emitted pairs that the table has not taken yet.
pub struct PendingPairs<V> {
    pub pairs: Vec<Entry<V>>,
    pub long_keys: Column,
}

impl<V> PendingPairs<V> {
    pub fn new() -> Self {
        Self { pairs: Vec::new(), long_keys: Column::EMPTY }
    }

    /// Adds a pair, and returns whether the batch is now full.
    #[inline(always)]
    pub fn push(&mut self, key: &impl Serialize, value: V) -> bool {
        let (key, most_pairs) = match Packed::pack(key) {
            Ok(Some(short)) => (Key(short), PAIRS_AT_ONCE),
            Ok(None) => {
                self.long_keys.encode::<Keys>(key);
                (Key::long(&self.long_keys), if self.is_full() { 0 } else { PAIRS_AT_ONCE })
            }
            Err(error) => failure::fail_task(&error),
        };
        self.pairs.push(Entry { key, value });
        self.pairs.len() >= most_pairs
    }

    #[inline(always)]
    pub fn is_full(&self) -> bool {
        self.pairs.len() >= PAIRS_AT_ONCE || self.long_keys.data.len() >= BATCH_BYTES
    }
}
