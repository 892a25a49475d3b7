//! The combining table: a hash table with linear probing, which holds short keys in the slots themselves.
//!
//! Pairs come in batches, whose slots are prefetched together. When the table is full it grows, or hands its pairs to
//! the host and starts empty. Where keys turn out not to repeat, pairs bypass it for a while. All of this depends only
//! on the pairs and the task's memory, so every attempt emits the same.

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::pending::{Entry, Key, PAIRS_AT_ONCE, PendingPairs};
use super::sink::Sink;
use super::slot_prefetch::{HomeSlots, in_fours};
use crate::codec::{Encoding, Values};
use crate::failure::{self, OrFail};
use crate::host::{self, Column, Groups};

const FIRST_SLOTS: usize = 1 << 10;
/// A table with fewer slots than this fits the cache, so it is never bypassed, even if keys do not repeat.
const CHEAP_SLOTS: usize = 1 << 16;
/// If the table has not paid off after n pairs, the next `n * BYPASS_FACTOR` pairs bypass it.
const BYPASS_FACTOR: u64 = 32;

/// A [`Table`], with the type of its combiner erased.
pub trait CombiningTable<V> {
    /// Inserts all pending pairs. If the table must make room, it drains into `sink` and flushes that.
    fn absorb(&mut self, pending: &mut PendingPairs<V>, sink: &mut Sink);
    /// Whether pairs should go straight to the host for now.
    fn is_bypassed(&self) -> bool;
    /// Notes that this many pairs bypassed the table.
    fn count_bypassed(&mut self, pairs: usize);
    fn finish(self: Box<Self>, sink: &mut Sink) -> Box<dyn GroupCombiner>;
}

/// The combiner as the `combine` export uses it: on sorted groups from the host, with no table.
pub trait GroupCombiner {
    fn merge(&mut self, groups: &Groups) -> Column;
}

/// The combining table for values `V`, which the function `F` merges.
pub struct Table<V, F> {
    combine: F,
    /// The number of slots is a power of two, and at most five eighths of them are in use.
    slots: Vec<Option<Entry<V>>>,
    long_keys: Column,
    keys: usize,
    /// How many pairs the table has taken since it was last empty.
    pairs: u64,
    /// The values of `keys` and `pairs` when the table last grew.
    at_growth: (usize, u64),
    pairs_to_bypass: u64,
    /// The table grows only while the guest's memory stays under this many bytes.
    memory_goal: u64,
    /// The guest's memory when the table was last empty.
    memory_when_empty: u64,
}

impl<V: Serialize, F: FnMut(&mut V, V)> Table<V, F> {
    const SLOT_BYTES: u64 = size_of::<Option<Entry<V>>>() as u64;

    pub fn new(combine: F, memory: u64) -> Self {
        Self {
            combine,
            slots: empty_slots(FIRST_SLOTS),
            long_keys: Column::EMPTY,
            keys: 0,
            pairs: 0,
            at_growth: (0, 0),
            pairs_to_bypass: 0,
            memory_goal: memory / 2,
            memory_when_empty: 0,
        }
    }

    /// Takes the pairs from `start` on, which are at most `PAIRS_AT_ONCE`.
    #[inline(never)]
    fn absorb_batch(&mut self, PendingPairs { pairs, long_keys }: &mut PendingPairs<V>, start: usize) {
        let (homes, count) = (HomeSlots::find(&self.slots, &pairs[start..]), pairs.len() - start);
        self.pairs += count as u64;
        // SAFETY: the length only shrinks. The removed pairs are moved out below, for half the cost of `drain`.
        unsafe { pairs.set_len(start) };
        in_fours(
            &pairs.spare_capacity_mut()[..count],
            homes.as_slice(),
            #[inline(always)]
            |pair, home| {
                // SAFETY: each pair is visited once. `home` is for these slots, which grow only between batches.
                let (Entry { key, value }, slot) =
                    unsafe { (pair.assume_init_read(), home.slot(&mut self.slots)) };
                match slot {
                    Some(other) if key.equals_short_key(other.key) => (self.combine)(&mut other.value, value),
                    _ => self.probe(key, value, long_keys),
                }
            },
        );
    }

    #[inline(never)]
    fn probe(&mut self, key: Key, value: V, long_keys: &Column) {
        let (mut at, last) = (key.home(self.slots.len()), self.slots.len() - 1);
        loop {
            match &mut self.slots[at] {
                Some(other) if key.equals(long_keys, other.key, &self.long_keys) => {
                    return (self.combine)(&mut other.value, value);
                }
                Some(_) => at = (at + 1) & last,
                empty => {
                    self.keys += 1;
                    return *empty = Some(Entry { key: key.moved(long_keys, &mut self.long_keys), value });
                }
            }
        }
    }

    /// Makes sure that one more batch of pairs fits.
    fn make_room(&mut self, sink: &mut Sink) {
        // Values may own heap memory that the table cannot measure, so it goes by the guest's total memory.
        let used = host::memory_used();
        let over_budget = used > self.memory_goal.max(self.memory_when_empty)
            || self.long_keys.size() as u64 > self.memory_goal / 4;
        if !over_budget && self.keys + PAIRS_AT_ONCE <= self.slots.len() / 8 * 5 {
            return;
        }
        let slots = self.slots.len() * if self.slots.len() < 1 << 20 { 4 } else { 2 };
        if self.slots.len() >= CHEAP_SLOTS && !self.is_worthwhile() {
            self.pairs_to_bypass = self.pairs * BYPASS_FACTOR;
            self.drain(sink);
        } else if over_budget || used + slots as u64 * Self::SLOT_BYTES > self.memory_goal {
            self.drain(sink);
        } else {
            self.grow(slots);
        }
    }

    /// Whether keys repeat, or are few enough that they will once the table has met them all.
    fn is_worthwhile(&self) -> bool {
        let (keys, pairs) = ((self.keys - self.at_growth.0) as u64, self.pairs - self.at_growth.1);
        let repeats = pairs - keys;
        // If one pair in x finds its key in a table of n keys, there are about n * x distinct keys in all.
        let all_keys = (self.keys + self.at_growth.0) as u64 / 2 * pairs / repeats.max(1);
        repeats * 4 >= pairs || all_keys * 4 * Self::SLOT_BYTES <= self.memory_goal
    }

    fn grow(&mut self, slots: usize) {
        for entry in std::mem::replace(&mut self.slots, empty_slots(slots)).into_iter().flatten() {
            let mut at = entry.key.home(slots);
            while self.slots[at].is_some() {
                at = (at + 1) & (slots - 1);
            }
            self.slots[at] = Some(entry);
        }
        self.at_growth = (self.keys, self.pairs);
    }

    fn drain(&mut self, sink: &mut Sink) {
        for Entry { key, value } in self.slots.iter_mut().filter_map(Option::take) {
            key.write(&self.long_keys, &mut sink.keys);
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

impl<V: Serialize + DeserializeOwned + 'static, F: FnMut(&mut V, V) + 'static> CombiningTable<V>
    for Table<V, F>
{
    fn absorb(&mut self, pending: &mut PendingPairs<V>, sink: &mut Sink) {
        // More than one batch is pending only after a large record's transaction.
        while !pending.pairs.is_empty() {
            self.make_room(sink);
            self.absorb_batch(pending, pending.pairs.len().saturating_sub(PAIRS_AT_ONCE));
        }
        pending.long_keys.clear();
    }

    fn is_bypassed(&self) -> bool {
        self.pairs_to_bypass > 0
    }

    fn count_bypassed(&mut self, pairs: usize) {
        self.pairs_to_bypass = self.pairs_to_bypass.saturating_sub(pairs as u64);
    }

    fn finish(mut self: Box<Self>, sink: &mut Sink) -> Box<dyn GroupCombiner> {
        self.drain(sink);
        (self.slots, self.long_keys) = (Vec::new(), Column::EMPTY);
        self
    }
}

impl<V: Serialize + DeserializeOwned, F: FnMut(&mut V, V)> GroupCombiner for Table<V, F> {
    fn merge(&mut self, groups: &Groups) -> Column {
        let (mut merged, mut start) = (Column::EMPTY, 0);
        let value = |index| Values::read::<V>(groups.values.get(index)).or_fail();
        for (group, &end) in groups.ends.iter().enumerate() {
            failure::set_current_item(group);
            let mut total = value(start);
            (start + 1..end as usize).for_each(|index| (self.combine)(&mut total, value(index)));
            merged.encode::<Values>(&total);
            start = end as usize;
        }
        merged
    }
}
