//! The sort buffer: one allocation, which pairs fill from the front, and their entries from the back.
//!
//! ```text
//! 0                       pairs_end        entries_start             capacity
//! | pair 0 | pair 1 | ... |      free      | ... | entry 1 | entry 0 |
//! ```
//!
//! Only the entries are sorted. A pair stays where it was written until it is copied out.

use memmap2::MmapMut;
use shufflebox_protocol::failure::Result;
use shufflebox_storage::small_bytes::prefix;

use super::entry::{Entry, Pairs, TieBreaker, WINDOW, entry, number, offset};
use super::memory::SortMemory;
use super::pair::{Cursor, Pair, PairPosition};

/// Offsets must fit in 32 bits.
const MAX_BYTES: usize = u32::MAX as usize / size_of::<Entry>() * size_of::<Entry>();

/// Pairs that have not been spilled, with a sort entry for each.
pub struct SortBuffer {
    pub memory: MmapMut,
    /// The buffer is full at this many bytes, though an empty buffer accepts one larger pair.
    budget: usize,
    pairs_end: usize,
    entries_start: usize,
    /// The number of pairs in each partition.
    counts: Vec<u32>,
    /// How many bytes of an entry's window the partition takes.
    partition_bytes: usize,
}

impl SortBuffer {
    pub fn new(memory: &SortMemory, budget: usize, largest_pair: usize, partitions: u32) -> Result<Self> {
        let needed = largest_pair + Pair::MAX_OVERHEAD + size_of::<Entry>();
        let capacity = budget.max(needed).next_multiple_of(size_of::<Entry>()).min(MAX_BYTES);
        Ok(Self {
            memory: memory.take(capacity)?,
            budget: budget.min(capacity),
            pairs_end: 0,
            entries_start: capacity,
            counts: vec![0; partitions as usize],
            partition_bytes: (u32::BITS - (partitions - 1).leading_zeros()).div_ceil(8) as usize,
        })
    }

    pub fn len(&self) -> usize {
        (self.memory.len() - self.entries_start) / size_of::<Entry>()
    }

    #[inline]
    pub fn has_room_for(&self, pair: Pair) -> bool {
        let used = self.pairs_end + self.memory.len() - self.entries_start;
        used == 0 || used + pair.size() + Pair::MAX_OVERHEAD + size_of::<Entry>() <= self.budget
    }

    #[inline]
    pub fn push(&mut self, partition: u32, pair: Pair) {
        let unused_bits = 32 - 8 * self.partition_bytes.min(4);
        let window = (u128::from(partition) << 96 | prefix(pair.key) >> 32) << unused_bits;
        let entry = entry(window, WINDOW - self.partition_bytes, pair.key.len(), self.pairs_end);
        self.pairs_end = pair.store(&mut self.memory, self.pairs_end);
        self.entries_start -= size_of::<Entry>();
        debug_assert!(self.pairs_end <= self.entries_start, "the pairs have run into the entries");
        self.memory[self.entries_start..][..size_of::<Entry>()].copy_from_slice(&entry);
        self.counts[partition as usize] += 1;
    }

    pub fn clear(&mut self) {
        (self.pairs_end, self.entries_start) = (0, self.memory.len());
        self.counts.fill(0);
    }

    /// Sorts, and returns each partition's pairs.
    pub fn sorted(&mut self, has_order_keys: bool) -> impl Iterator<Item = BufferCursor<'_>> {
        assert_eq!(self.counts.iter().map(|&count| count as usize).sum::<usize>(), self.len());
        let mean_length = self.pairs_end / self.len().max(1);
        let (bytes, entries) = self.memory.split_at_mut(self.entries_start);
        let (pairs, mut rest) = (Pairs { bytes, mean_length }, entries.as_chunks_mut().0);
        rest.sort_unstable_by_key(number);
        let first_width = WINDOW - self.partition_bytes;
        self.counts.iter().map(move |&count| {
            let entries = rest.split_off_mut(..count as usize).expect("the counts add up to the entries");
            let ties = TieBreaker::new(pairs, first_width, has_order_keys);
            let mut cursor = BufferCursor { pairs, entries, settled: 0, ties, current: None };
            cursor.arrive();
            cursor
        })
    }
}

/// Walks one partition of a sorted buffer.
///
/// It breaks ties only as it comes to them. So a pair is loaded into the cache once, both to break its tie and to be
/// copied out.
pub struct BufferCursor<'a> {
    pairs: Pairs<'a>,
    entries: &'a mut [Entry],
    /// How many of the first entries are in their final order.
    settled: usize,
    ties: TieBreaker<'a>,
    current: Option<PairPosition>,
}

impl BufferCursor<'_> {
    fn sort_key(&self, position: PairPosition) -> (&[u8], &[u8], usize) {
        let pair = position.pair(self.pairs.bytes);
        (pair.key, pair.order, position.start)
    }

    /// Makes the first entry the current one, after putting any that tie with it in order.
    #[inline(always)]
    fn arrive(&mut self) {
        if self.settled == 0 {
            self.settled = self.ties.settle_first(self.entries);
        }
        self.current =
            self.entries.first().and_then(|entry| PairPosition::read(self.pairs.bytes, offset(entry)));
    }
}

impl Cursor for BufferCursor<'_> {
    #[inline(always)]
    fn position(&self) -> Option<(PairPosition, &[u8])> {
        self.current.map(|position| (position, self.pairs.bytes))
    }

    #[inline(always)]
    fn advance(&mut self) -> Result<()> {
        self.pairs.look_ahead(self.entries);
        self.entries.split_off_first_mut();
        self.settled -= 1;
        let previous = self.current;
        self.arrive();
        debug_assert!(
            previous.zip(self.current).is_none_or(|(a, b)| self.sort_key(a) < self.sort_key(b)),
            "a buffer's pairs are out of order"
        );
        Ok(())
    }
}
