//! The job's own counters, summed here so that counting is not a call to the host.

use std::collections::BTreeMap;

use crate::host;

/// With this many names, the totals go to the host early, so that it can enforce its limit on counters.
const MAX_NAMES: usize = 256;

/// A task's counters that the host has not been told of yet.
#[derive(Default)]
pub struct Counters {
    indexes: BTreeMap<Box<str>, usize>,
    /// Each counter's committed total, or None if no committed record has added to it.
    totals: Vec<Option<i64>>,
    /// What the current record has added, by index into `totals`.
    uncommitted: Vec<(usize, i64)>,
}

impl Counters {
    pub fn add(&mut self, name: &str, amount: i64, in_transaction: bool) {
        let index = self.indexes.get(name).copied().unwrap_or_else(|| {
            self.indexes.insert(name.into(), self.totals.len());
            self.totals.push(None);
            self.totals.len() - 1
        });
        self.uncommitted.push((index, amount));
        if !in_transaction {
            self.commit();
        }
    }

    pub fn commit(&mut self) {
        for (index, amount) in self.uncommitted.drain(..) {
            self.totals[index] = Some(self.totals[index].unwrap_or(0).saturating_add(amount));
        }
        if self.totals.len() >= MAX_NAMES {
            self.flush();
        }
    }

    pub fn roll_back(&mut self) {
        self.uncommitted.clear();
    }

    pub fn flush(&mut self) {
        let Self { indexes, totals, .. } = std::mem::take(self);
        for (name, index) in indexes {
            totals[index].inspect(|&total| host::count(&name, total));
        }
    }
}
