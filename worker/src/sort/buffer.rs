//! The sort buffer: pairs fill it from the front, and an entry for each from the back.

use memmap2::MmapMut;
use shufflebox_protocol::failure::Fallible;
use shufflebox_storage::short::prefix;

use super::entry::{Entry, Ties, WINDOW, entry, look_ahead, number, offset};
use super::memory::SortMemory;
use super::pair::{Cursor, Layout, Pair};

/// Offsets must fit in 32 bits.
const MAX_BYTES: usize = u32::MAX as usize / size_of::<Entry>() * size_of::<Entry>();

pub struct Buffer {
    pub memory: MmapMut,
    /// It is full at this many bytes, though one pair alone may take more.
    budget: usize,
    pairs_end: usize,
    entries_start: usize,
    counts: Vec<u32>,
    partition_bytes: usize,
}

impl Buffer {
    pub fn new(memory: &SortMemory, budget: usize, largest_pair: usize, partitions: u32) -> Fallible<Self> {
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
        let shift = 8 * self.partition_bytes as u32;
        let window = u128::from(partition).unbounded_shl(128 - shift) | prefix(pair.key) >> shift;
        let entry = entry(window, WINDOW - self.partition_bytes, pair.key.len(), self.pairs_end);
        self.pairs_end = pair.store(&mut self.memory, self.pairs_end);
        self.entries_start -= size_of::<Entry>();
        self.memory[self.entries_start..][..size_of::<Entry>()].copy_from_slice(&entry);
        self.counts[partition as usize] += 1;
    }

    pub fn clear(&mut self) {
        (self.pairs_end, self.entries_start) = (0, self.memory.len());
        self.counts.fill(0);
    }

    /// Sorts, and returns each partition's pairs.
    pub fn sorted(&mut self, has_order_keys: bool) -> impl Iterator<Item = BufferCursor<'_>> {
        let (pairs, entries) = self.memory.split_at_mut(self.entries_start);
        let (pairs, mut rest) = (&*pairs, entries.as_chunks_mut().0);
        rest.sort_unstable_by_key(number);
        let first_width = WINDOW - self.partition_bytes;
        self.counts.iter().map(move |&count| {
            let entries = rest.split_off_mut(..count as usize).expect("the counts add up to the entries");
            let ties = Ties::new(pairs, first_width, has_order_keys);
            let mut cursor = BufferCursor { pairs, entries, settled: 0, ties, current: None };
            cursor.arrive();
            cursor
        })
    }
}

/// It settles ties as it comes to them, so a pair is fetched from memory once, for that and to be copied out.
pub struct BufferCursor<'a> {
    pairs: &'a [u8],
    entries: &'a mut [Entry],
    /// How many of the first entries are in their final order.
    settled: usize,
    ties: Ties<'a>,
    current: Option<Layout>,
}

impl BufferCursor<'_> {
    #[inline(always)]
    fn arrive(&mut self) {
        if self.settled == 0 {
            self.settled = self.ties.settle_first(self.entries);
        }
        self.current = self.entries.first().and_then(|entry| Layout::read(self.pairs, offset(entry)));
    }
}

impl Cursor for BufferCursor<'_> {
    #[inline(always)]
    fn place(&self) -> Option<(Layout, &[u8])> {
        self.current.map(|layout| (layout, self.pairs))
    }

    #[inline(always)]
    fn advance(&mut self) -> Fallible<()> {
        look_ahead(self.pairs, self.entries);
        self.entries.split_off_first_mut();
        self.settled -= 1;
        self.arrive();
        Ok(())
    }
}
