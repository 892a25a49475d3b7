//! Takes a mapper's pairs in any order, and gives them back sorted, in bounded memory.

use shufflebox_protocol::counters::Counters;
use shufflebox_protocol::failure::Result;

use super::buffer::{BufferCursor, SortBuffer};
use super::memory::SortMemory;
use super::merge::{Merge, reduce_fan_in};
use super::pair::{Cursor, Pair, PairPosition};
use super::run::{PartitionedFile, RunWriter};
use shufflebox_storage::scratch::Scratch;

/// A spill's level is the number of merges that it has been through. This many spills of one level are merged into one,
/// which bounds the memory for their indexes.
const SPILLS_PER_LEVEL: usize = 64;

/// A map task's sort: a buffer, and the files that it has been spilled to.
pub struct Collector {
    buffer: SortBuffer,
    memory: SortMemory,
    spills: Spills,
    largest_pair: usize,
    has_order_keys: bool,
}

/// A collector's spill files, and what they add to the counters.
struct Spills {
    scratch: Scratch,
    budget: usize,
    partitions: u32,
    /// Oldest first, each with the number of times that it was merged.
    files: Vec<(u32, PartitionedFile)>,
    count: u64,
    pairs: u64,
}

/// One partition's sorted pairs: straight from the buffer if nothing was spilled, and else from a merge.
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
    ) -> Result<Self> {
        Ok(Self {
            buffer: SortBuffer::new(&memory, budget, largest_pair, partitions)?,
            memory,
            spills: Spills { scratch, budget, partitions, files: Vec::new(), count: 0, pairs: 0 },
            largest_pair,
            has_order_keys,
        })
    }

    /// Adds a pair. The partition must exist, and the pair be within the size that `new` was given.
    #[inline]
    pub fn push(&mut self, partition: u32, pair: Pair) -> Result<()> {
        if !self.buffer.has_room_for(pair) {
            self.spill()?;
        }
        self.buffer.push(partition, pair);
        Ok(())
    }

    /// Gives back all memory above `budget`, for the rest of the task.
    pub fn lower_budget(&mut self, budget: usize) -> Result<()> {
        if budget < self.spills.budget {
            if self.buffer.len() > 0 {
                self.spill()?;
            }
            self.spills.budget = budget;
            self.buffer =
                SortBuffer::new(&SortMemory::default(), budget, self.largest_pair, self.spills.partitions)?;
        }
        Ok(())
    }

    /// Calls `each` with every partition in turn, and returns the counters of the spills.
    pub fn finish(mut self, mut each: impl FnMut(&mut Collected) -> Result<()>) -> Result<Counters> {
        if self.spills.files.is_empty() {
            for pairs in self.buffer.sorted(self.has_order_keys) {
                each(&mut Collected::Buffered(pairs))?;
            }
            self.memory.recycle(self.buffer.memory);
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
    fn spill(&mut self) -> Result<()> {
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
                SortBuffer::new(&SortMemory::default(), spills.budget, self.largest_pair, spills.partitions)?;
            spills.merge_from(first)?;
        }
        Ok(())
    }
}

impl Spills {
    /// The index of the first of the newest `SPILLS_PER_LEVEL` spills, if they are all of one level.
    fn full_level(&self) -> Option<usize> {
        let first = self.files.len().checked_sub(SPILLS_PER_LEVEL)?;
        (self.files[first].0 == self.files.last()?.0).then_some(first)
    }

    fn merge_from(&mut self, first: usize) -> Result<()> {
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

    fn merge(&self, first: usize, partition: u32) -> Result<Merge> {
        assert!(self.files.is_sorted_by(|(older, _), (newer, _)| older >= newer));
        assert!(self.files.iter().all(|(_, spill)| spill.partitions() == self.partitions as usize));
        let runs = self.files[first..].iter().map(|(_, spill)| spill.run(partition as usize)).collect();
        Merge::new(reduce_fan_in(runs, self.budget, &self.scratch)?)
    }
}

impl Cursor for Collected<'_> {
    #[inline(always)]
    fn position(&self) -> Option<(PairPosition, &[u8])> {
        match self {
            Self::Buffered(pairs) => pairs.position(),
            Self::Spilled(pairs) => pairs.position(),
        }
    }

    #[inline(always)]
    fn advance(&mut self) -> Result<()> {
        match self {
            Self::Buffered(pairs) => pairs.advance(),
            Self::Spilled(pairs) => pairs.advance(),
        }
    }
}
