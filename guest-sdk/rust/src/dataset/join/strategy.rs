//! Choosing how a join runs, by the real sizes of its sides.
//!
//! A side's real size is known only once a stage has written it, which is called *measuring* it here. That is free for a
//! side that comes out of reducers. For any other it costs a stage, so the side that reads less is tried first.

use super::bloom::Bloom;
use super::side::Side;
use super::table::HashTable;
use super::{Kind, Which};
use crate::dataset::planner::Planner;

/// Every mapper loads a broadcast anew, so beyond this a shuffle is cheaper however much memory there is.
const LARGEST_BROADCAST: u64 = 256 << 20;
/// A side that reads over this many times the budget, and drops nothing, has too many keys for a useful Bloom filter.
const TOO_LARGE_TO_MEASURE: u64 = 64;
/// About half of the host's limit on a stage's broadcasts, which leaves room for filters and for a join's other side.
const MOST_BROADCASTS: usize = 30;

/// How a join runs.
pub enum Strategy {
    /// This side is broadcast.
    Broadcast(Which),
    /// Both are shuffled, and each key's values from this side come first.
    Shuffle { first: Which },
}

/// Chooses a strategy, and adds any stages that are needed to measure the sides or build a Bloom filter.
pub fn choose(kind: Kind, left: &mut dyn Side, right: &mut dyn Side, planner: &mut Planner) -> Strategy {
    let smaller = if left.bytes(planner) < right.bytes(planner) { Which::Left } else { Which::Right };
    let (larger, budget) = (smaller.other(), (planner.memory() / 4).min(LARGEST_BROADCAST));
    let shuffle = Strategy::Shuffle { first: if kind.is_existence_join() { Which::Right } else { smaller } };
    if kind == Kind::Full {
        return shuffle;
    }
    let mut sides = Sides { kind, left, right, planner, budget };

    // 1. A side that is measured already costs nothing to try.
    if let Some(side) = [smaller, larger].into_iter().find(|&side| sides.fits(side)) {
        return Strategy::Broadcast(side);
    }
    // 2. If only the larger side can be broadcast, try it first, provided that its input already fits the budget.
    if !kind.can_broadcast(smaller) && sides.bytes(larger) <= budget && sides.measure(larger) {
        return Strategy::Broadcast(larger);
    }
    // 3. Measure the smaller side. If it cannot be broadcast, its keys can still filter the larger.
    if sides.get(smaller).may_shrink() || sides.bytes(smaller) <= TOO_LARGE_TO_MEASURE * budget {
        if sides.measure(smaller) {
            return Strategy::Broadcast(smaller);
        }
        sides.filter(larger);
    }
    // 4. The larger side may drop most of its records, and so still be small enough to broadcast.
    if kind.can_broadcast(larger) && sides.get(larger).may_shrink() && sides.measure(larger) {
        return Strategy::Broadcast(larger);
    }
    shuffle
}

/// A join whose strategy is being chosen.
struct Sides<'a, 's> {
    kind: Kind,
    left: &'a mut (dyn Side + 's),
    right: &'a mut (dyn Side + 's),
    planner: &'a mut Planner,
    /// The memory that all the hash tables of one mapper may take together.
    budget: u64,
}

impl<'s> Sides<'_, 's> {
    fn with_planner(&mut self, side: Which) -> (&mut (dyn Side + 's), &mut Planner) {
        (if side == Which::Left { self.left } else { self.right }, self.planner)
    }

    fn get(&mut self, side: Which) -> &mut (dyn Side + 's) {
        self.with_planner(side).0
    }

    fn bytes(&mut self, side: Which) -> u64 {
        let (side, planner) = self.with_planner(side);
        side.bytes(planner)
    }

    /// Whether the side is measured and can be broadcast, beside what the other side's mappers hold already.
    fn fits(&mut self, side: Which) -> bool {
        let Some(stage) = self.get(side).stage().filter(|_| self.kind.can_broadcast(side)) else {
            return false;
        };
        let (held, tables) = self.get(side.other()).broadcasts();
        tables < MOST_BROADCASTS && held + HashTable::bytes_for(self.planner.size_of(stage)) <= self.budget
    }

    /// Measures the side, and says whether it fits.
    fn measure(&mut self, side: Which) -> bool {
        let (measured, planner) = self.with_planner(side);
        measured.measure(planner);
        self.fits(side)
    }

    /// Filters `side` by a Bloom filter of the other side's keys, unless the join keeps `side`'s unmatched records.
    fn filter(&mut self, side: Which) {
        let keys = self.get(side.other()).stage().filter(|_| !self.kind.keeps_unmatched(side));
        if let Some(filter) = keys.and_then(|keys| Bloom::plan(keys, self.planner)) {
            self.get(side).set_filter(filter);
        }
    }
}
