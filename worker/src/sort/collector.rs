//! Takes a mapper's pairs in any order, and gives them back sorted, in bounded memory.

use shufflebox_protocol::counters::Counters;
use shufflebox_protocol::failure::Fallible;

use super::buffer::{Buffer, BufferCursor};
use super::memory::SortMemory;
use super::merge::{Merge, narrow};
use super::pair::{Cursor, Layout, Pair};
use super::run::{RunWriter, Sorted};
use crate::scratch::Scratch;

/// This many spills of one size are merged into one, which bounds the memory that their indexes take.
const SPILLS_PER_LEVEL: usize = 64;

pub struct Collector {
    buffer: Buffer,
    memory: SortMemory,
    spills: Spills,
    largest_pair: usize,
    has_order_keys: bool,
}

struct Spills {
    scratch: Scratch,
    budget: usize,
    partitions: u32,
    /// Oldest first, each with the number of times that it was merged.
    files: Vec<(u32, Sorted)>,
    count: u64,
    pairs: u64,
}

/// One partition's pairs.
pub enum Collected<'a> {
    Buffered(BufferCursor<'a>),
    Spilled(Merge),
}

impl Collector {
    pub fn new(
        scratch: Scratch,
        memory: SortMemory,
        budget: usize,
        largest_pair: usize,
        partitions: u32,
        has_order_keys: bool,
    ) -> Fallible<Self> {
        Ok(Self {
            buffer: Buffer::new(&memory, budget, largest_pair, partitions)?,
            memory,
            spills: Spills { scratch, budget, partitions, files: Vec::new(), count: 0, pairs: 0 },
            largest_pair,
            has_order_keys,
        })
    }

    /// The partition must exist, and the pair be within the size that `new` was given.
    #[inline]
    pub fn push(&mut self, partition: u32, pair: Pair) -> Fallible<()> {
        if !self.buffer.has_room_for(pair) {
            self.spill()?;
        }
        self.buffer.push(partition, pair);
        Ok(())
    }

    /// Hands over each partition in turn, and returns what spilling it took.
    pub fn finish(mut self, mut each: impl FnMut(&mut Collected) -> Fallible<()>) -> Fallible<Counters> {
        if self.spills.files.is_empty() {
            for pairs in self.buffer.sorted(self.has_order_keys) {
                each(&mut Collected::Buffered(pairs))?;
            }
            self.memory.hand_on(self.buffer.memory);
            return Ok(Counters::default());
        }
        self.spill()?;
        let Self { buffer, spills, .. } = self;
        drop(buffer);
        for partition in 0..spills.partitions {
            each(&mut Collected::Spilled(spills.merge(0, partition)?))?;
        }
        Ok(Counters { spills: spills.count, spilled_records: spills.pairs, ..Counters::default() })
    }

    #[cold]
    fn spill(&mut self) -> Fallible<()> {
        let Self { buffer, spills, .. } = self;
        spills.count += 1;
        spills.pairs += buffer.len() as u64;
        let mut out = RunWriter::new(&spills.scratch, false)?;
        for mut pairs in buffer.sorted(self.has_order_keys) {
            out.copy(&mut pairs)?;
            out.end_run()?;
        }
        spills.files.push((0, out.finish()?));
        buffer.clear();
        while let Some(first) = spills.full_level() {
            // A new buffer takes no memory until it is filled, which leaves the budget to the merge.
            *buffer =
                Buffer::new(&SortMemory::default(), spills.budget, self.largest_pair, spills.partitions)?;
            spills.merge_from(first)?;
        }
        Ok(())
    }
}

impl Spills {
    /// Where the newest spills start, if they fill a level.
    fn full_level(&self) -> Option<usize> {
        let first = self.files.len().checked_sub(SPILLS_PER_LEVEL)?;
        (self.files[first].0 == self.files.last()?.0).then_some(first)
    }

    fn merge_from(&mut self, first: usize) -> Fallible<()> {
        let mut out = RunWriter::new(&self.scratch, false)?;
        for partition in 0..self.partitions {
            out.copy(&mut self.merge(first, partition)?)?;
            out.end_run()?;
        }
        let level = self.files[first].0 + 1;
        self.files.truncate(first);
        self.files.push((level, out.finish()?));
        Ok(())
    }

    fn merge(&self, first: usize, partition: u32) -> Fallible<Merge> {
        let runs = self.files[first..].iter().map(|(_, spill)| spill.run(partition as usize)).collect();
        Merge::new(narrow(runs, self.budget, &self.scratch)?)
    }
}

impl Cursor for Collected<'_> {
    #[inline(always)]
    fn place(&self) -> Option<(Layout, &[u8])> {
        match self {
            Self::Buffered(pairs) => pairs.place(),
            Self::Spilled(pairs) => pairs.place(),
        }
    }

    #[inline(always)]
    fn advance(&mut self) -> Fallible<()> {
        match self {
            Self::Buffered(pairs) => pairs.advance(),
            Self::Spilled(pairs) => pairs.advance(),
        }
    }
}
