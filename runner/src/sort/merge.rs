//! A k-way merge of runs, with a tree of losers. Pairs that tie come out in the order of their runs.
//!
//! Each run is a leaf. Each inner node keeps the run that lost the comparison there, and node 0 the overall winner.
//! When the winner advances, it is compared only with the losers on its path to the root.
//!
//! ```text
//!           tree[0]: the winner
//!                tree[1]
//!         tree[2]       tree[3]
//!      run 0  run 1  run 2  run 3
//! ```

use std::hint::select_unpredictable;

use shufflebox_protocol::failure::Result;
use shufflebox_storage::small_bytes::prefix;

use super::pair::{Cursor, Pair, PairPosition};
use super::run::{PartitionedFile, Run, RunReader, RunWriter};
use crate::sandbox::HostWork;
use shufflebox_storage::scratch::Scratch;

/// A cursor over the pairs of several runs, in order.
pub struct Merge {
    readers: Vec<RunReader>,
    /// The run that lost at each inner node. The winner is at 0.
    tree: Vec<SortPrefix>,
}

/// A run, with the start of its current key and order key, as two numbers that decide most comparisons.
///
/// ```text
/// key:   | the key's first 15 bytes                                  | its length, up to 16 |
/// rest:  | the order key's first 7 | its length, up to 8 | the run's index, in 63 bits | 1 if either key is cut off |
/// ```
#[derive(Clone, Copy, Default, PartialEq, Eq)]
struct SortPrefix {
    key: u128,
    rest: u128,
}

impl SortPrefix {
    #[inline(always)]
    fn of(run: usize, reader: &RunReader) -> Self {
        let run = (run as u128) << 1;
        // A run that has ended sorts after every key. Like a key, it leaves room for `precedes` to add 1.
        let Some(Pair { key, order, .. }) = reader.current() else {
            return Self { key: u128::MAX - 1, rest: run };
        };
        let is_partial = key.len() >= 16 || order.len() >= 8;
        Self {
            key: prefix(key) >> 8 << 8 | key.len().min(16) as u128,
            rest: (prefix(order) >> 72 << 8 | order.len().min(8) as u128) << 64
                | run
                | u128::from(is_partial),
        }
    }

    #[inline(always)]
    fn run(self) -> usize {
        self.rest as usize >> 1
    }

    #[inline(always)]
    fn is_partial(self) -> bool {
        self.rest & 1 == 1
    }

    /// `a` if `is_a`, and else `b`, with no branch.
    #[inline(always)]
    fn select(is_a: bool, a: Self, b: Self) -> Self {
        Self {
            key: select_unpredictable(is_a, a.key, b.key),
            rest: select_unpredictable(is_a, a.rest, b.rest),
        }
    }
}

impl Merge {
    pub fn new(runs: impl IntoIterator<Item = Run>) -> Result<Self> {
        let runs: Vec<_> = runs.into_iter().filter(|run| run.bytes() > 0).collect();
        runs.iter().for_each(|run| run.read_ahead(0));
        let readers = runs.into_iter().map(RunReader::open).collect::<Result<Vec<_>>>()?;
        let count = readers.len();
        let mut merge = Self { readers, tree: vec![SortPrefix::default(); count.max(1)] };
        // Leaves follow the inner nodes, as in a heap.
        let mut winners = vec![SortPrefix::default(); count];
        winners.extend(merge.readers.iter().enumerate().map(|(run, reader)| SortPrefix::of(run, reader)));
        for node in (1..count).rev() {
            let (a, b) = (winners[2 * node], winners[2 * node + 1]);
            (winners[node], merge.tree[node]) = if merge.precedes(a, b) { (a, b) } else { (b, a) };
        }
        merge.tree[0] = winners.get(1).copied().unwrap_or_default();
        Ok(merge)
    }

    pub fn bytes_read(&self) -> u64 {
        self.readers.iter().map(RunReader::bytes_read).sum()
    }

    /// Whether the current pair of run `a` comes before that of run `b`, given their prefixes. It does not branch on
    /// the answer, which would be mispredicted half the time.
    #[inline(always)]
    fn precedes(&self, a: SortPrefix, b: SortPrefix) -> bool {
        if (a.is_partial() || b.is_partial()) && a.key == b.key {
            return self.precedes_in_full(a.run(), b.run());
        }
        // This compares `(key, rest)`.
        a.key < b.key + u128::from(a.rest < b.rest)
    }

    #[inline(never)]
    fn precedes_in_full(&self, a: usize, b: usize) -> bool {
        let sorted_by = |run: usize| (self.readers[run].current().map(|pair| (pair.key, pair.order)), run);
        sorted_by(a) < sorted_by(b)
    }
}

impl Cursor for Merge {
    #[inline(always)]
    fn position(&self) -> Option<(PairPosition, &[u8])> {
        self.readers.get(self.tree[0].run())?.position()
    }

    #[inline(always)]
    fn advance(&mut self) -> Result<()> {
        let (previous, run) = (self.tree[0], self.tree[0].run());
        self.readers[run].advance()?;
        let mut winner = SortPrefix::of(run, &self.readers[run]);
        // A pair that ties with the one before it would win the same matches.
        if winner == previous && !winner.is_partial() {
            return Ok(());
        }
        let mut node = (run + self.readers.len()) / 2;
        while node > 0 {
            let rival = self.tree[node];
            let rival_wins = self.precedes(rival, winner);
            self.tree[node] = SortPrefix::select(rival_wins, winner, rival);
            winner = SortPrefix::select(rival_wins, rival, winner);
            node /= 2;
        }
        self.tree[0] = winner;
        debug_assert!(self.tree.iter().all(|&rival| !self.precedes(rival, winner)), "the wrong run has won");
        Ok(())
    }
}

/// Merges runs into a scratch file with a single partition.
pub fn merge_into_one(runs: Vec<Run>, scratch: &Scratch) -> Result<PartitionedFile> {
    let mut out = RunWriter::new(scratch, false)?;
    out.copy(&mut Merge::new(runs)?)?;
    out.end_run()?;
    out.finish()
}

/// Merges neighbouring runs on disk, until one merge can read all that are left within `budget` bytes.
pub fn reduce_fan_in(mut runs: Vec<Run>, budget: usize, scratch: &Scratch) -> Result<Vec<Run>> {
    let _work = HostWork::Merge.start();
    runs.retain(|run| run.bytes() > 0);
    let mut cost: usize = runs.iter().map(Run::reading_cost).sum();
    while cost > budget && runs.len() > 2 {
        let mut waiting = std::mem::take(&mut runs).into_iter().peekable();
        while cost > budget && waiting.len() > 1 {
            let mut group: Vec<Run> = waiting.by_ref().take(2).collect();
            let mut group_cost: usize = group.iter().map(Run::reading_cost).sum();
            while let Some(run) = waiting.next_if(|run| group_cost + run.reading_cost() <= budget) {
                group_cost += run.reading_cost();
                group.push(run);
            }
            let merged = merge_into_one(group, scratch)?.run(0);
            cost = cost - group_cost + merged.reading_cost();
            runs.push(merged);
        }
        runs.extend(waiting);
    }
    Ok(runs)
}
