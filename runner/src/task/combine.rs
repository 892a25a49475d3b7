//! Applies a job's combiner to sorted pairs, so that each key is left with one value.
//!
//! It runs twice. A map task combines its sorted output, on the instance that mapped it. A reduce task then combines
//! the runs of all the maps before its reducer starts, on an instance of its own.

use std::sync::Arc;

use shufflebox_protocol::counters::Counters;
use shufflebox_protocol::failure::{FailureKind, Result};
use shufflebox_storage::batch::BinaryColumnRef;
use shufflebox_storage::input::{Read, Records};
use shufflebox_storage::scratch::Scratch;
use shufflebox_storage::small_bytes;

use super::find_bad_record::run_guest;
use super::groups::{BATCH_BYTES, Groups, LastKey};
use super::guest::{Guest, JobProgram};
use super::io::{Feed, TaskIo};
use super::records::{Origin, RecordFeed, RecordSource, Rerun};
use super::sink::{Sink, check_pair_size};
use super::wire::{self, broken_contract};
use super::{Task, largest_pair};
use crate::sandbox::{HostWork, explain};
use crate::sort::{Cursor, Merge, Pair, PairPosition, Run, RunWriter, SmallFilesInMemory};

/// Merges a reduce task's runs into one that has a single value for each key. Also returns what combining counted.
///
/// The result is stored, and the combining instance is dropped before the reducer's instance starts. So each has the
/// whole of the guest's share of memory.
pub fn combine_runs(task: &Arc<Task>, program: &JobProgram, runs: Vec<Run>) -> Result<(Vec<Run>, Counters)> {
    let Some(mut guest) = start_combining_instance(task, program)? else {
        return Ok((runs, Counters::default()));
    };
    let _work = HostWork::Merge.start();
    let scratch: Scratch = Arc::new(SmallFilesInMemory(task.scratch.clone()));
    let mut out = RunWriter::new(&scratch, false)?;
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

/// Feeds batches of sorted pairs to a guest's `combine` export. Only the keys that have several values go to the guest.
pub struct Combiner<'a> {
    guest: &'a mut Guest,
    largest_pair: usize,
    /// The first pair of each key in the batch, as it is stored.
    firsts: Vec<u8>,
    /// Where the last pair in `firsts` starts.
    last_start: usize,
    /// The batch's keys that have several values.
    repeated: Groups,
    /// Where the first pair of each repeated key starts in `firsts`.
    repeated_starts: Vec<usize>,
}

impl<'a> Combiner<'a> {
    pub fn new(guest: &'a mut Guest, largest_pair: usize) -> Self {
        let (firsts, repeated, repeated_starts) = Default::default();
        Self { guest, largest_pair, firsts, last_start: 0, repeated, repeated_starts }
    }

    /// Writes each key of `pairs` once, with its values merged. A batch's last key may have more values, so it is held
    /// back, with its merged value, as the first pair of the next batch.
    pub fn copy(&mut self, pairs: &mut impl Cursor, out: &mut RunWriter) -> Result<()> {
        while pairs.position().is_some() {
            self.gather(pairs)?;
            let merged = self.merge_repeated()?;
            let held = self.write(merged.view()?, pairs.position().is_some(), out)?;
            self.firsts.clear();
            self.firsts.extend(held);
        }
        Ok(())
    }

    /// Takes at least one pair, and then more until the batch is full.
    fn gather(&mut self, pairs: &mut impl Cursor) -> Result<()> {
        let Self { firsts, repeated, repeated_starts, .. } = self;
        repeated.clear();
        repeated_starts.clear();
        let mut last_key =
            PairPosition::read(firsts, 0).map_or(LastKey::NONE, |held| LastKey::of(held.pair(firsts).key));
        let (mut last_start, mut bytes_taken) = (0, 0);
        while bytes_taken < BATCH_BYTES
            && let Some((position, bytes)) = pairs.position()
        {
            let Pair { key, value, .. } = position.pair(bytes);
            let first = || PairPosition::read(firsts, last_start).expect("a pair starts there").pair(firsts);
            if !last_key.is_repeated_by(key, || first().key) {
                last_start = firsts.len();
                small_bytes::append(&bytes[position.start..position.end], firsts);
                bytes_taken += key.len();
            } else {
                if repeated_starts.last() != Some(&last_start) {
                    repeated_starts.push(last_start);
                    repeated.start_key(key);
                    repeated.push_value(first().value);
                }
                repeated.push_value(value);
            }
            bytes_taken += value.len() + 8;
            pairs.advance()?;
        }
        self.last_start = last_start;
        Ok(())
    }

    /// Writes the batch's pairs, with a `merged` value for each repeated key. Returns the held-back pair, if any.
    fn write(&self, merged: BinaryColumnRef, holds_last: bool, out: &mut RunWriter) -> Result<Vec<u8>> {
        let firsts = &self.firsts[..];
        let held_start = if holds_last { self.last_start } else { firsts.len() };
        let mut written = 0;
        for (&start, value) in self.repeated_starts.iter().zip(merged.iter()) {
            out.push_stored(&firsts[written..start])?;
            let first = PairPosition::read(firsts, start).expect("a pair starts there");
            let pair = Pair { value, ..first.pair(firsts) };
            check_pair_size(pair.size(), self.largest_pair)?;
            if start == held_start {
                return Ok(pair.to_stored());
            }
            out.push(pair)?;
            written = first.end;
        }
        out.push_stored(&firsts[written..held_start])?;
        Ok(firsts[held_start..].into())
    }

    /// Returns one merged value for each repeated key.
    fn merge_repeated(&mut self) -> Result<wire::Column> {
        let Self { guest, repeated, .. } = self;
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
