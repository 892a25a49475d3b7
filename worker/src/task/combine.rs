//! Applying a job's combiner to sorted pairs, on their way into a map's output.

use shufflebox_protocol::failure::Fallible;

use super::groups::Groups;
use super::guest::Guest;
use super::sink::check_pair_size;
use super::wire::{self, broken_contract};
use crate::sandbox::explain;
use crate::sort::{Cursor, Pair, RunWriter};

pub struct Combiner<'a> {
    guest: &'a mut Guest,
    largest_pair: usize,
    batch: Groups,
    /// The batch's keys that have several values. Only these visit the guest.
    repeated: Groups,
}

impl<'a> Combiner<'a> {
    pub fn new(guest: &'a mut Guest, largest_pair: usize) -> Self {
        Self { guest, largest_pair, batch: Groups::default(), repeated: Groups::default() }
    }

    pub fn copy(&mut self, pairs: &mut impl Cursor, out: &mut RunWriter) -> Fallible<()> {
        while pairs.current().is_some() {
            self.batch.fill(pairs, false, usize::MAX)?;
            let merged = self.merge_repeated()?;
            let mut merged = merged.view()?.iter();
            let mut carried = None;
            for (key, values) in self.batch.iter() {
                let combined = if values.len() > 1 { merged.next() } else { None };
                let pair =
                    Pair { key, order: &[], value: combined.unwrap_or(self.batch.values.get(values.start)) };
                check_pair_size(pair.size(), self.largest_pair)?;
                if self.batch.unfinished && values.end == self.batch.values.len() {
                    carried = Some((key.to_vec(), pair.value.to_vec()));
                } else {
                    out.push(pair)?;
                }
            }
            self.batch.clear();
            if let Some((key, value)) = carried {
                self.batch.start_key(&key);
                self.batch.push_value(&value);
            }
        }
        Ok(())
    }

    fn merge_repeated(&mut self) -> Fallible<wire::Column> {
        let Self { guest, batch, repeated, .. } = self;
        repeated.clear();
        for (key, values) in batch.iter().filter(|(_, values)| values.len() > 1) {
            repeated.start_key(key);
            values.for_each(|index| repeated.push_value(batch.values.get(index)));
        }
        if repeated.keys.is_empty() {
            return Ok(wire::Column::default());
        }
        let merged = guest.combine(repeated.to_wire()).map_err(|error| {
            let mut failure = explain(&error);
            repeated.blame(guest.host().blamed, &mut failure);
            failure
        })?;
        if merged.view()?.len() != repeated.keys.len() {
            return Err(broken_contract("`combine` must return one value for each key"));
        }
        let ports = guest.ports();
        ports.counters.combine_input_records += repeated.values.len() as u64;
        ports.counters.combine_output_records += repeated.keys.len() as u64;
        ports.task.scratch.watch.advance().map(|()| merged)
    }
}
