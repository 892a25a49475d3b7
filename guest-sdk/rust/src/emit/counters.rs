//! The job's own counters, summed here so that counting is not a call to the host.

use std::collections::BTreeMap;

use crate::host;

/// So many names are handed to the host, which has the limit on them, before the task ends.
const MOST_NAMES: usize = 256;

#[derive(Default)]
pub struct Counters {
    places: BTreeMap<Box<str>, usize>,
    /// None while only discarded records have counted.
    totals: Vec<Option<i64>>,
    /// What the record in hand has added, by place.
    held: Vec<(usize, i64)>,
}

impl Counters {
    pub fn add(&mut self, name: &str, amount: i64, holding: bool) {
        let place = self.places.get(name).copied().unwrap_or_else(|| {
            self.places.insert(name.into(), self.totals.len());
            self.totals.push(None);
            self.totals.len() - 1
        });
        self.held.push((place, amount));
        if !holding {
            self.keep();
        }
    }

    pub fn keep(&mut self) {
        for (place, amount) in self.held.drain(..) {
            self.totals[place] = Some(self.totals[place].unwrap_or(0).saturating_add(amount));
        }
        if self.totals.len() >= MOST_NAMES {
            self.flush();
        }
    }

    pub fn discard(&mut self) {
        self.held.clear();
    }

    pub fn flush(&mut self) {
        let Self { places, totals, .. } = std::mem::take(self);
        for (name, place) in places {
            totals[place].inspect(|&total| host::count(&name, total));
        }
    }
}
