//! Merging runs, with a tree of losers. Pairs that tie come out in the order of their runs.

use shufflebox_protocol::failure::Fallible;

use super::pair::{Cursor, Pair, prefix};
use super::run::{Run, RunReader, RunWriter, Sorted};
use crate::scratch::Scratch;

/// The head of a run that has ended. No key's head is as large.
const ENDED: u128 = u128::MAX;

pub struct Merge {
    readers: Vec<RunReader>,
    /// For each run, 15 bytes of its current key and then the key's length, which settle most matches.
    heads: Vec<u128>,
    /// The run that lost at each inner node. The winner is at 0.
    tree: Vec<usize>,
}

impl Merge {
    pub fn new(runs: impl IntoIterator<Item = Run>) -> Fallible<Self> {
        let runs = runs.into_iter().filter(|run| run.bytes() > 0);
        let readers = runs.map(RunReader::open).collect::<Fallible<Vec<_>>>()?;
        let count = readers.len();
        let mut merge =
            Self { heads: readers.iter().map(head).collect(), readers, tree: vec![0; count.max(1)] };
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

    #[inline]
    fn precedes(&self, a: usize, b: usize) -> bool {
        if self.heads[a] != self.heads[b] {
            return self.heads[a] < self.heads[b];
        }
        let (Some(first), Some(second)) = (self.readers[a].current(), self.readers[b].current()) else {
            return a < b;
        };
        if first.key.len() < 16 && first.order.is_empty() && second.order.is_empty() {
            return a < b;
        }
        (first.key, first.order, a) < (second.key, second.order, b)
    }
}

#[inline]
fn head(reader: &RunReader) -> u128 {
    reader.current().map_or(ENDED, |pair| prefix(pair.key) >> 8 << 8 | pair.key.len().min(16) as u128)
}

impl Cursor for Merge {
    #[inline]
    fn current(&self) -> Option<Pair<'_>> {
        self.readers.get(self.tree[0])?.current()
    }

    #[inline]
    fn advance(&mut self) -> Fallible<()> {
        let mut winner = self.tree[0];
        self.readers[winner].advance()?;
        self.heads[winner] = head(&self.readers[winner]);
        let mut node = (winner + self.readers.len()) / 2;
        while node > 0 {
            let rival = self.tree[node];
            // Which one wins is a coin toss, so a branch would be mispredicted half the time.
            (winner, self.tree[node]) = std::hint::select_unpredictable(
                self.precedes(rival, winner),
                (rival, winner),
                (winner, rival),
            );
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
