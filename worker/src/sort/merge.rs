//! Merging runs, with a tree of losers. Pairs that tie come out in the order of their runs.

use std::hint::select_unpredictable;

use shufflebox_protocol::failure::Fallible;
use shufflebox_storage::short::prefix;

use super::pair::{Cursor, Layout, Pair};
use super::run::{Run, RunReader, RunWriter, Sorted};
use crate::scratch::Scratch;

pub struct Merge {
    readers: Vec<RunReader>,
    heads: Vec<Head>,
    /// The run that lost at each inner node. The winner is at 0.
    tree: Vec<usize>,
}

/// The start of a run's current pair, as numbers that settle most matches.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Head {
    /// 15 bytes, and then the length.
    key: u128,
    /// 7 bytes, and then the length.
    order: u64,
    /// Whether it holds all of both.
    is_whole: bool,
}

impl Head {
    /// No key's head is as large.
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
    pub fn new(runs: impl IntoIterator<Item = Run>) -> Fallible<Self> {
        let runs: Vec<_> = runs.into_iter().filter(|run| run.bytes() > 0).collect();
        runs.iter().for_each(|run| run.read_ahead(0));
        let readers = runs.into_iter().map(RunReader::open).collect::<Fallible<Vec<_>>>()?;
        let count = readers.len();
        let mut merge =
            Self { heads: readers.iter().map(Head::of).collect(), readers, tree: vec![0; count.max(1)] };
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

    /// It has no branch on which one wins: that is a coin toss, and would be mispredicted half the time.
    #[inline(always)]
    fn precedes(&self, a: usize, b: usize) -> bool {
        let (first, second) = (&self.heads[a], &self.heads[b]);
        if !(first.is_whole & second.is_whole) && first.key == second.key {
            return self.precedes_in_full(a, b);
        }
        let rest = |head: &Head, run: usize| u128::from(head.order) << 64 | run as u128;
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
    fn place(&self) -> Option<(Layout, &[u8])> {
        self.readers.get(self.tree[0])?.place()
    }

    #[inline(always)]
    fn advance(&mut self) -> Fallible<()> {
        let mut winner = self.tree[0];
        self.readers[winner].advance()?;
        let head = Head::of(&self.readers[winner]);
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
        Ok(())
    }
}

pub fn merge_into_one(runs: Vec<Run>, scratch: &Scratch) -> Fallible<Sorted> {
    let mut out = RunWriter::new(scratch, false)?;
    out.copy(&mut Merge::new(runs)?)?;
    out.end_run()?;
    out.finish()
}

/// Merges neighbours until what is left can be read at once within `budget` bytes.
pub fn narrow(mut runs: Vec<Run>, budget: usize, scratch: &Scratch) -> Fallible<Vec<Run>> {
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
