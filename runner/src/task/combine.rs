//! Applies a job's combiner to sorted pairs, so that each key is left with one value.
//!
//! It runs twice. A map task combines its sorted output, on the instance that mapped it. A reduce task then combines
//! the runs of all the maps before its reducer starts, on an instance of its own.

use std::sync::Arc;

use shufflebox_protocol::counters::Counters;
use shufflebox_protocol::failure::{FailureKind, Result};
use shufflebox_storage::input::{Read, Records};

use super::find_bad_record::run_guest;
use super::groups::Groups;
use super::guest::{Guest, JobProgram};
use super::io::{Feed, TaskIo};
use super::records::{Origin, RecordFeed, RecordSource, Rerun};
use super::sink::{Sink, check_pair_size};
use super::wire::{self, broken_contract};
use super::{Task, largest_pair};
use crate::sandbox::{HostWork, explain};
use crate::sort::{Cursor, Merge, Pair, Run, RunWriter};

/// Merges a reduce task's runs into one that has a single value for each key. Also returns what combining counted.
///
/// The result goes to disk, and the combining instance is gone before the reducer's starts. So each has the whole of
/// the guest's share of memory.
pub fn combine_runs(task: &Arc<Task>, program: &JobProgram, runs: Vec<Run>) -> Result<(Vec<Run>, Counters)> {
    let Some(mut guest) = start_combining_instance(task, program)? else {
        return Ok((runs, Counters::default()));
    };
    let _work = HostWork::Merge.start();
    let mut out = RunWriter::new(&task.scratch, false)?;
    Combiner::new(&mut guest, largest_pair(&task.plan.spec)).copy(&mut Merge::new(runs)?, &mut out)?;
    out.end_run()?;
    Ok((vec![out.finish()?.run(0)], guest.into_io().counters))
}

/// Makes an instance that is ready for `combine`, which the contract allows only after `map` has returned.
///
/// So `map` is called with no records, and whatever it emits, counts or logs is dropped. The context's `combine_only`
/// tells an SDK to leave the job's mapper out. A component that does not know that key runs its mapper, which may
/// fail on an empty input. The result is then None: such a component was written to get one value from each map.
fn start_combining_instance(task: &Arc<Task>, program: &JobProgram) -> Result<Option<Guest>> {
    let feed =
        Feed::Records { feed: RecordFeed::new(Box::new(NoRecords), Rerun::default()), skipping: false };
    let io = TaskIo::new(task, feed, 0, Sink::Discard)?;
    let mut guest = Guest::new(program, task.guest_config(), &task.log, Some(io));
    let outcome = run_guest(task, &mut guest);
    task.log.clear();
    match outcome.map_err(|failed| failed.failure) {
        Ok(()) => {
            (guest.io().sink, guest.io().counters) = (Sink::Closed, Counters::default());
            Ok(Some(guest))
        }
        Err(failure) if failure.kind == FailureKind::Guest => {
            let note =
                "the reducer gets one value from each map, because the component's `map` fails on no records";
            task.log.write(format!("{note}; build it again with a current SDK: {failure}\n").as_bytes());
            Ok(None)
        }
        Err(failure) => Err(failure),
    }
}

/// The input of an instance that only combines.
struct NoRecords;

impl RecordSource for NoRecords {
    fn next(&mut self, _: &mut Records) -> Result<Read> {
        Ok(Read::End)
    }

    fn origin(&self) -> &Origin {
        unreachable!("only a record has an origin")
    }

    fn bytes_read(&self) -> u64 {
        0
    }
}

/// Feeds batches of sorted pairs to a guest's `combine` export.
pub struct Combiner<'a> {
    guest: &'a mut Guest,
    largest_pair: usize,
    batch: Groups,
    /// The batch's keys that have several values. Only these are handed to the guest.
    repeated: Groups,
}

impl<'a> Combiner<'a> {
    pub fn new(guest: &'a mut Guest, largest_pair: usize) -> Self {
        Self { guest, largest_pair, batch: Groups::default(), repeated: Groups::default() }
    }

    /// Writes each key of `pairs` once, with its values merged. A key that spans batches carries its merged value on
    /// as the first value of the next batch.
    pub fn copy(&mut self, pairs: &mut impl Cursor, out: &mut RunWriter) -> Result<()> {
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

    /// Returns one merged value for each key of the batch that has several.
    fn merge_repeated(&mut self) -> Result<wire::Column> {
        let Self { guest, batch, repeated, .. } = self;
        repeated.clear();
        for (key, values) in batch.iter().filter(|(_, values)| values.len() > 1) {
            repeated.push_group(key, &batch.values, values);
        }
        if repeated.keys.is_empty() {
            return Ok(wire::Column::default());
        }
        let merged = guest.combine(repeated.to_wire()).map_err(|error| {
            let mut failure = explain(&error);
            repeated.locate(guest.host().failed_item, &mut failure);
            failure
        })?;
        if merged.view()?.len() != repeated.keys.len() {
            return Err(broken_contract("`combine` must return one value for each key"));
        }
        let io = guest.io();
        io.counters.combine_input_records += repeated.values.len() as u64;
        io.counters.combine_output_records += repeated.keys.len() as u64;
        io.task.link.watchdog.note_progress().map(|()| merged)
    }
}
