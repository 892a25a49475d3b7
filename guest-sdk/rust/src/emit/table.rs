//! The combining table: open addressing, with short keys in the slots themselves.
//!
//! A large table misses the cache on most lookups, and WebAssembly has no prefetch. So pairs come in runs: one
//! loop hashes them, one touches their slots, where the misses overlap, and only the last one probes.
//! What it does depends only on the pairs and the task's memory, so every attempt emits the same.

use std::hint::black_box;
use std::num::NonZeroU64;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::sink::Sink;
use crate::bytes::little_endian;
use crate::codec::{Encoding, Values};
use crate::failure::{self, OrFail};
use crate::host::{self, Column, Groups};

pub const PAIRS_AT_ONCE: usize = 256;
const FIRST_SLOTS: usize = 1 << 10;
/// A smaller table fits the cache, and is worth its cost whatever the keys.
const CHEAP_SLOTS: usize = 1 << 16;
/// After a trial that failed, so many times its pairs go around the table.
const REST_FACTOR: u64 = 32;

/// A table, without the type of its combiner.
pub trait Combine<V> {
    /// Takes all these pairs. If it has to make room, others go to the sink, which it leaves empty.
    fn absorb(&mut self, keys: &mut Column, values: &mut Vec<V>, sink: &mut Sink);
    /// Whether pairs should go around it for now.
    fn is_resting(&self) -> bool;
    /// Says that so many did.
    fn rest(&mut self, pairs: usize);
    fn finish(self: Box<Self>, sink: &mut Sink) -> Box<dyn Merge>;
}

/// The combiner, as the host uses it on spills.
pub trait Merge {
    fn merge(&mut self, groups: &Groups) -> Column;
}

/// Up to 15 bytes and their number plus one, in the top byte. Or else the hash of a longer key, and
/// [`LONG`] with its index in `long_keys`.
#[derive(Clone, Copy, PartialEq)]
struct Key {
    low: u64,
    high: NonZeroU64,
}

const LONG: NonZeroU64 = NonZeroU64::new(1 << 63).unwrap();

impl Key {
    /// `padded` starts with the key, and has at least 16 bytes.
    #[inline(always)]
    fn new(padded: &[u8], length: usize) -> Self {
        /// By length: masks for the two halves, and the length's mark.
        static SHAPES: [(u64, u64, NonZeroU64); 16] = {
            let (mut shapes, mut length) = ([(0, 0, LONG); 16], 0);
            while length < 16 {
                let mask = (1u128 << (8 * length)) - 1;
                shapes[length] =
                    (mask as u64, (mask >> 64) as u64, NonZeroU64::new((length as u64 + 1) << 56).unwrap());
                length += 1;
            }
            shapes
        };
        let Some(&(low, high, mark)) = SHAPES.get(length) else {
            return Self { low: hash_long(&padded[..length]), high: LONG };
        };
        let bytes = u128::from_le_bytes(*padded.first_chunk().expect("the keys are padded"));
        Self { low: bytes as u64 & low, high: mark | (bytes >> 64) as u64 & high }
    }

    #[inline(always)]
    fn long_index(self) -> Option<usize> {
        self.high.get().checked_sub(LONG.get()).map(|index| index as usize)
    }

    /// Its top bits are good, and pick the slot.
    #[inline(always)]
    fn hash(self) -> u64 {
        mix(mix(0, self.low), self.high.min(LONG).get())
    }
}

#[inline(always)]
fn mix(hash: u64, word: u64) -> u64 {
    (hash.rotate_left(32) ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15)
}

fn hash_long(key: &[u8]) -> u64 {
    let (words, rest) = key.as_chunks();
    mix(words.iter().fold(0, |hash, &word| mix(hash, u64::from_le_bytes(word))), little_endian(rest))
}

pub struct Table<V, F> {
    combine: F,
    /// A power of two of them, at most five eighths in use.
    slots: Vec<Option<(Key, V)>>,
    long_keys: Column,
    keys: usize,
    /// The pairs taken since it was empty.
    pairs: u64,
    /// `keys` and `pairs` when it last grew.
    at_growth: (usize, u64),
    pairs_to_rest: u64,
    /// It grows only while the guest's memory stays under this.
    memory_goal: u64,
    /// The guest's memory when the table was last empty.
    memory_when_empty: u64,
    run: Vec<(Key, usize)>,
}

impl<V: Serialize, F: FnMut(&mut V, V)> Table<V, F> {
    pub fn new(combine: F, memory: u64) -> Self {
        Self {
            combine,
            slots: empty_slots(FIRST_SLOTS),
            long_keys: Column::EMPTY,
            keys: 0,
            pairs: 0,
            at_growth: (0, 0),
            pairs_to_rest: 0,
            memory_goal: memory / 2,
            memory_when_empty: 0,
            run: Vec::new(),
        }
    }

    #[inline(always)]
    fn home(slots: usize, key: Key) -> usize {
        (key.hash() >> (64 - slots.trailing_zeros())) as usize
    }

    /// `data` is padded, and the first key starts at `start`.
    fn absorb_run(&mut self, data: &[u8], start: usize, ends: &[u32], values: impl Iterator<Item = V>) {
        let (slots, mut at) = (&mut self.slots[..], start);
        let last = slots.len() - 1;
        self.run.clear();
        self.run.extend(ends.iter().map(|&end| {
            let start = std::mem::replace(&mut at, end as usize);
            let key = Key::new(&data[start..], end as usize - start);
            (key, Self::home(last + 1, key))
        }));
        black_box(self.run.iter().filter(|&&(_, home)| slots[home & last].is_some()).count());
        for (index, (&(key, mut at), value)) in self.run.iter().zip(values).enumerate() {
            let bytes = || {
                &data
                    [index.checked_sub(1).map_or(start, |before| ends[before] as usize)..ends[index] as usize]
            };
            loop {
                match &mut slots[at & last] {
                    Some((other, total))
                        if other.low == key.low
                            && match other.long_index() {
                                None => other.high == key.high,
                                Some(long) => self.long_keys.get(long) == bytes(),
                            } =>
                    {
                        break (self.combine)(total, value);
                    }
                    Some(_) => at += 1,
                    empty => {
                        let mut key = key;
                        if key.high == LONG {
                            key.high |= self.long_keys.len() as u64;
                            self.long_keys.push(bytes());
                        }
                        self.keys += 1;
                        break *empty = Some((key, value));
                    }
                }
            }
        }
        self.pairs += ends.len() as u64;
    }

    /// Makes sure that a run fits.
    fn make_room(&mut self, sink: &mut Sink) {
        // Values may own memory that can't be measured, except by the guest's as a whole.
        let used = host::memory_used();
        let swollen = used > self.memory_goal.max(self.memory_when_empty)
            || self.long_keys.size() as u64 > self.memory_goal / 4;
        if !swollen && self.keys + PAIRS_AT_ONCE <= self.slots.len() / 8 * 5 {
            return;
        }
        let slots = self.slots.len() * if self.slots.len() < 1 << 20 { 4 } else { 2 };
        if self.slots.len() >= CHEAP_SLOTS && !self.is_worthwhile() {
            self.pairs_to_rest = self.pairs * REST_FACTOR;
            self.drain(sink);
        } else if swollen || used + slots as u64 * Self::SLOT_BYTES > self.memory_goal {
            self.drain(sink);
        } else {
            self.grow(slots);
        }
    }

    const SLOT_BYTES: u64 = size_of::<Option<(Key, V)>>() as u64;

    /// Whether keys repeat, or are few enough that they will once the table has met them all.
    fn is_worthwhile(&self) -> bool {
        let (keys, pairs) = ((self.keys - self.at_growth.0) as u64, self.pairs - self.at_growth.1);
        let repeats = pairs - keys;
        // If a table of n keys knows one pair in x, there are about n * x keys in all.
        let all_keys = (self.keys + self.at_growth.0) as u64 / 2 * pairs / repeats.max(1);
        repeats * 4 >= pairs || all_keys * 4 * Self::SLOT_BYTES <= self.memory_goal
    }

    fn grow(&mut self, slots: usize) {
        for (key, value) in std::mem::replace(&mut self.slots, empty_slots(slots)).into_iter().flatten() {
            let mut at = Self::home(slots, key);
            while self.slots[at].is_some() {
                at = (at + 1) & (slots - 1);
            }
            self.slots[at] = Some((key, value));
        }
        self.at_growth = (self.keys, self.pairs);
    }

    fn drain(&mut self, sink: &mut Sink) {
        for (key, value) in self.slots.iter_mut().filter_map(Option::take) {
            let short = (u128::from(key.high.get()) << 64 | u128::from(key.low)).to_le_bytes();
            sink.keys.push(match key.long_index() {
                Some(long) => self.long_keys.get(long),
                None => &short[..usize::from(short[15]) - 1],
            });
            sink.values.encode::<Values>(&value);
            if sink.is_full() {
                sink.flush();
            }
        }
        sink.flush();
        host::combined(self.pairs, self.keys as u64);
        self.long_keys.clear();
        (self.keys, self.pairs, self.at_growth) = (0, 0, (0, 0));
        self.memory_when_empty = host::memory_used();
    }
}

fn empty_slots<T>(count: usize) -> Vec<Option<T>> {
    std::iter::repeat_with(|| None).take(count).collect()
}

impl<V: Serialize + DeserializeOwned + 'static, F: FnMut(&mut V, V) + 'static> Combine<V> for Table<V, F> {
    fn absorb(&mut self, keys: &mut Column, values: &mut Vec<V>, sink: &mut Sink) {
        keys.data.extend([0; 16]);
        let (mut values, mut start) = (values.drain(..), 0);
        for ends in keys.ends.chunks(PAIRS_AT_ONCE) {
            self.make_room(sink);
            self.absorb_run(&keys.data, start, ends, &mut values);
            start = ends[ends.len() - 1] as usize;
        }
        keys.clear();
    }

    fn is_resting(&self) -> bool {
        self.pairs_to_rest > 0
    }

    fn rest(&mut self, pairs: usize) {
        self.pairs_to_rest = self.pairs_to_rest.saturating_sub(pairs as u64);
    }

    fn finish(mut self: Box<Self>, sink: &mut Sink) -> Box<dyn Merge> {
        self.drain(sink);
        (self.slots, self.long_keys) = (Vec::new(), Column::EMPTY);
        self
    }
}

impl<V: Serialize + DeserializeOwned, F: FnMut(&mut V, V)> Merge for Table<V, F> {
    fn merge(&mut self, groups: &Groups) -> Column {
        let (mut merged, mut start) = (Column::EMPTY, 0);
        let value = |index| Values::read::<V>(groups.values.get(index)).or_fail();
        for (group, &end) in groups.ends.iter().enumerate() {
            failure::blame(group);
            let mut total = value(start);
            (start + 1..end as usize).for_each(|index| (self.combine)(&mut total, value(index)));
            merged.encode::<Values>(&total);
            start = end as usize;
        }
        merged
    }
}
