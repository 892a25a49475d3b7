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
    heads: Vec<SortPrefix>,
    /// The run that lost at each inner node. The winner is at 0.
    tree: Vec<usize>,
}

/// The start of a run's current key and order key, as numbers that decide most comparisons.
#[derive(Clone, Copy, PartialEq, Eq)]
struct SortPrefix {
    /// 15 bytes, and then the length.
    key: u128,
    /// 7 bytes, and then the length.
    order: u64,
    /// Whether it holds the whole key and the whole order key.
    is_whole: bool,
}

impl SortPrefix {
    /// The prefix of a run that has ended, which sorts after every key.
    const ENDED: Self = Self { key: u128::MAX, order: 0, is_whole: true };

    #[inline(always)]
    fn of(reader: &RunReader) -> Self {
        let Some(Pair { key, order, .. }) = reader.current() else { return Self::ENDED };
        Self {
            key: prefix(key) >> 8 << 8 | key.len().min(16) as u128,
            order: ((prefix(order) >> 72) as u64) << 8 | order.len().min(8) as u64,
            is_whole: key.len() < 16 && order.len() < 8,
        }
    }
}

impl Merge {
    pub fn new(runs: impl IntoIterator<Item = Run>) -> Result<Self> {
        let runs: Vec<_> = runs.into_iter().filter(|run| run.bytes() > 0).collect();
        runs.iter().for_each(|run| run.read_ahead(0));
        let readers = runs.into_iter().map(RunReader::open).collect::<Result<Vec<_>>>()?;
        let count = readers.len();
        let mut merge = Self {
            heads: readers.iter().map(SortPrefix::of).collect(),
            readers,
            tree: vec![0; count.max(1)],
        };
        // Leaves follow the inner nodes, as in a heap.
        let mut winners: Vec<usize> = (0..count).chain(0..count).collect();
        for node in (1..count).rev() {
            let (a, b) = (winners[2 * node], winners[2 * node + 1]);
            (winners[node], merge.tree[node]) = if merge.precedes(a, b) { (a, b) } else { (b, a) };
        }
        merge.tree[0] = winners.get(1).copied().unwrap_or(0);
        Ok(merge)
    }

    pub fn bytes_read(&self) -> u64 {
        self.readers.iter().map(RunReader::bytes_read).sum()
    }

    /// Whether the current pair of run `a` comes before that of run `b`. It does not branch on the answer, which would
    /// be mispredicted half the time.
    #[inline(always)]
    fn precedes(&self, a: usize, b: usize) -> bool {
        let (first, second) = (&self.heads[a], &self.heads[b]);
        if !(first.is_whole & second.is_whole) && first.key == second.key {
            return self.precedes_in_full(a, b);
        }
        let rest = |head: &SortPrefix, run: usize| u128::from(head.order) << 64 | run as u128;
        // The sum overflows only for a run that has ended, which still precedes no other.
        first.key < second.key.saturating_add((rest(first, a) < rest(second, b)).into())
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
        self.readers.get(self.tree[0])?.position()
    }

    #[inline(always)]
    fn advance(&mut self) -> Result<()> {
        let mut winner = self.tree[0];
        self.readers[winner].advance()?;
        let head = SortPrefix::of(&self.readers[winner]);
        // A pair that ties with the one before it would win the same matches.
        if std::mem::replace(&mut self.heads[winner], head) == head && head.is_whole {
            return Ok(());
        }
        let mut node = (winner + self.readers.len()) / 2;
        while node > 0 {
            let rival = self.tree[node];
            let rival_wins = self.precedes(rival, winner);
            (winner, self.tree[node]) = select_unpredictable(rival_wins, (rival, winner), (winner, rival));
            node /= 2;
        }
        self.tree[0] = winner;
        debug_assert!(
            (0..self.readers.len()).all(|run| !self.precedes(run, winner)),
            "the wrong run has won"
        );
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
