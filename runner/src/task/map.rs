//! Runs a map task, or a sample task: a mapper whose keys are only sampled, to choose the ranges of a total order.

use std::sync::Arc;

use shufflebox_protocol::counters::Counters;
use shufflebox_protocol::failure::{FailureKind, Result};
use shufflebox_protocol::format::InputFormat;
use shufflebox_protocol::plan::{PREVIOUS_STAGE, Split};
use shufflebox_protocol::work::Sample;

use super::combine::Combiner;
use super::find_bad_record::{TaskInput, run_guest, run_to_completion};
use super::guest::Guest;
use super::io::{Feed, TaskIo};
use super::records::{RecordFeed, RecordSource, Rerun};
use super::reservoir::Reservoir;
use super::sink::{ShuffleSink, Sink};
use super::{Programs, Task, largest_pair, sort_budget, streaming};
use crate::link::{WorkerFile, WorkerScratch};
use crate::message::{Outcome, ScratchUse, TaskReport};
use crate::sandbox::HostWork;
use crate::sort::{PartitionedFile, RunWriter};
use shufflebox_storage::scratch::Scratch;

/// A function that reads the split from its start, each time that it is called.
pub type OpenSplit<'a> = &'a dyn Fn() -> Box<dyn RecordSource>;

impl Task {
    /// Maps one split.
    pub fn map(self: &Arc<Self>, split: &Split, open: OpenSplit) -> Result<TaskReport> {
        let input = TaskInput { open: &|rerun| Ok(self.feed(split, open, rerun)), bytes: split.bytes() };
        let sink = || match self.stage().reducers {
            0 => Ok(Sink::Output),
            reducers => ShuffleSink::sink(self, reducers, sort_budget(&self.plan.spec)),
        };
        let kept: Scratch = Arc::new(WorkerScratch(self.link.clone(), ScratchUse::MapOutput));
        let compress = self.compress_map_output;
        let (io, sorted) = match &*self.programs {
            Programs::Job(program) => {
                let mut guest = run_to_completion(self, program, &input, sink)?;
                let sink = std::mem::replace(&mut guest.io().sink, Sink::Closed);
                let combiner =
                    self.stage().combine.then(|| Combiner::new(&mut guest, largest_pair(&self.plan.spec)));
                let sorted = sort(sink, combiner, &kept, compress)?;
                (guest.into_io(), sorted)
            }
            Programs::Streaming(commands) => {
                let mut io = streaming::map(self, commands, &input, sink)?;
                let sorted = sort(std::mem::replace(&mut io.sink, Sink::Closed), None, &kept, compress)?;
                (io, sorted)
            }
        };
        let mut report = io.finish()?;
        count_intermediate_bytes(split, &mut report.counters);
        if let Some((sorted, spills)) = sorted {
            report.counters.add(&spills);
            report.map_output = Some(sorted.with_file(|file| WorkerFile::leave_to_worker(&file)));
        }
        Ok(report)
    }

    /// Maps a sample of the input, and returns a sample of the keys that the mapper emits.
    pub fn sample(self: &Arc<Self>, split: &Split, open: OpenSplit) -> Result<Outcome> {
        let Sample { keys, emitted, .. } = self.draw_keys(split, open)?;
        Ok(Outcome::Sampled { keys, emitted, asked: self.asked_so_far() })
    }

    fn draw_keys(self: &Arc<Self>, split: &Split, open: OpenSplit) -> Result<Sample> {
        let Programs::Job(program) = &*self.programs else { return Ok(Sample::default()) };
        let sink = Sink::Sample(Reservoir::new(self.stage().reducers, self.seed()));
        let io = TaskIo::new(self, self.feed(split, open, Rerun::default()), split.bytes(), sink)?;
        let mut guest = Guest::new(program, self.guest_config(), &self.log, Some(io));
        // A bad record is left for the map task to name or skip. The keys before it still make a sample.
        if let Err(failed) = run_guest(self, &mut guest)
            && failed.failure.kind != FailureKind::Guest
            && failed.failure.place.is_none()
        {
            return Err(failed.failure);
        }
        match guest.into_io().sink {
            Sink::Sample(reservoir) => Ok(reservoir.finish()),
            _ => Ok(Sample::default()),
        }
    }

    fn feed(&self, split: &Split, open: OpenSplit, rerun: Rerun) -> Feed {
        let has_records = |input: &String| {
            input != PREVIOUS_STAGE
                && self.plan.inputs.get(input).is_some_and(|plan| plan.format != InputFormat::Raw)
        };
        let skipping =
            self.plan.spec.skip_bad_records > 0 && split.pieces.iter().all(|piece| has_records(&piece.input));
        Feed::Records { feed: RecordFeed::new(open(), rerun), skipping }
    }
}

/// Moves the bytes that a map read from earlier stages from `input_bytes` to `intermediate_bytes`. Those pieces come
/// first in a split.
fn count_intermediate_bytes(split: &Split, counters: &mut Counters) {
    let pieces = split.pieces.iter().filter(|piece| piece.input == PREVIOUS_STAGE);
    let bytes: u64 = pieces.map(|piece| piece.end - piece.start).sum();
    counters.intermediate_bytes = bytes.min(counters.input_bytes);
    counters.input_bytes -= counters.intermediate_bytes;
}

/// Writes what a shuffle's sink has collected to one file, and returns it with the counters of the spills. Any other
/// sink gives None.
pub fn sort(
    sink: Sink,
    mut combiner: Option<Combiner>,
    scratch: &Scratch,
    compress: bool,
) -> Result<Option<(PartitionedFile, Counters)>> {
    let Sink::Shuffle(partitioned) = sink else { return Ok(None) };
    let _work = HostWork::Sort.start();
    let mut out = RunWriter::new(scratch, compress)?;
    let spills = partitioned.collector.finish(|pairs| {
        match &mut combiner {
            Some(combiner) => combiner.copy(pairs, &mut out)?,
            None => out.copy(pairs)?,
        }
        out.end_run()
    })?;
    Ok(Some((out.finish()?, spills)))
}
