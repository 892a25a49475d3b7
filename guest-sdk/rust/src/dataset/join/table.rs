//! The hash table of a broadcast join. Its records stay encoded, so its memory is known before it is loaded.
//!
//! ```text
//! filter    | a Bloom filter of the keys |          small enough to stay in the cache, as the slots may not
//! slots     | tag, first entry | empty | ... |       linear probing, at most two thirds full
//! entries   | key end, value end, next entry with this key | ...
//! data      | key | value | key | value | ...
//! ```

use std::hint::black_box;

use super::bloom::Bloom;
use super::{hash, place};
use crate::bytes;
use crate::dataset::planner::{StageRef, StageSize};
use crate::dataset::read::each_broadcast_batch;

const NONE: u32 = u32::MAX;
/// How many keys have their slots fetched from memory together, while the table is filled.
const KEYS_AT_ONCE: usize = 64;

/// All the pairs of one stage, by key.
pub struct HashTable {
    filter: Bloom,
    slots: Vec<Slot>,
    entries: Vec<Entry>,
    data: Vec<u8>,
}

#[derive(Clone, Copy)]
struct Slot {
    /// The part of the key's hash that did not pick the slot, so that few probes compare keys.
    tag: u32,
    entry: u32,
}

struct Entry {
    key_end: u32,
    value_end: u32,
    next: u32,
}

impl HashTable {
    /// The most memory that the table of a stage takes.
    pub fn bytes_for(stage: StageSize) -> u64 {
        stage.bytes
            + stage.records * (size_of::<Entry>() + 3 * size_of::<Slot>() / 2 + Bloom::BYTES_PER_KEY) as u64
    }

    pub fn load(stage: StageRef, size: StageSize) -> Self {
        let mut data = Vec::with_capacity(size.bytes as usize);
        let mut entries = Vec::with_capacity(size.records as usize);
        each_broadcast_batch(stage, |pairs| {
            for (key, value) in pairs.keys.iter().zip(pairs.values.iter()) {
                bytes::append(&mut data, key);
                let key_end = data.len() as u32;
                bytes::append(&mut data, value);
                entries.push(Entry { key_end, value_end: data.len() as u32, next: NONE });
            }
        });
        let slots = vec![Slot { tag: 0, entry: NONE }; entries.len() * 3 / 2 + 1];
        let mut table = Self { filter: Bloom::with_capacity(entries.len()), slots, entries, data };
        table.index_entries();
        table
    }

    /// Puts each entry at the front of its key's list, the last first, so that the lists are in the stage's order.
    fn index_entries(&mut self) {
        let mut hashes = Vec::with_capacity(KEYS_AT_ONCE);
        for start in (0..self.entries.len()).step_by(KEYS_AT_ONCE).rev() {
            let batch = start as u32..self.entries.len().min(start + KEYS_AT_ONCE) as u32;
            hashes.clear();
            hashes.extend(batch.clone().map(|entry| hash(self.key(entry))));
            // WebAssembly has no prefetch instruction. This loop is so short that its cache misses overlap.
            black_box(hashes.iter().fold(0, |tags, &hash| tags ^ self.slots[self.home(hash)].tag));
            for (entry, &hash) in batch.zip(&hashes).rev() {
                self.filter.insert(hash);
                let (at, slot) = (self.find(self.key(entry), hash), Slot { tag: hash as u32, entry });
                self.entries[entry as usize].next = std::mem::replace(&mut self.slots[at], slot).entry;
            }
        }
    }

    /// The encoded values that have this encoded key.
    #[inline(always)]
    pub fn values_of(&self, key: &[u8]) -> impl Iterator<Item = &[u8]> + use<'_> {
        let hash = hash(key);
        let mut next =
            if self.filter.may_contain(hash) { self.slots[self.find(key, hash)].entry } else { NONE };
        std::iter::from_fn(move || {
            let entry = self.entries.get(next as usize)?;
            next = entry.next;
            Some(&self.data[entry.key_end as usize..entry.value_end as usize])
        })
    }

    /// The slot at which probing for a key starts.
    #[inline(always)]
    fn home(&self, hash: u64) -> usize {
        place(hash, self.slots.len())
    }

    /// The slot that has the key, or else the empty one where it belongs.
    #[inline(always)]
    fn find(&self, key: &[u8], hash: u64) -> usize {
        let mut at = self.home(hash);
        loop {
            let slot = self.slots[at];
            if slot.entry == NONE || (slot.tag == hash as u32 && self.key(slot.entry) == key) {
                return at;
            }
            at = if at + 1 == self.slots.len() { 0 } else { at + 1 };
        }
    }

    #[inline(always)]
    fn key(&self, entry: u32) -> &[u8] {
        let start = entry.checked_sub(1).map_or(0, |before| self.entries[before as usize].value_end);
        &self.data[start as usize..self.entries[entry as usize].key_end as usize]
    }
}
