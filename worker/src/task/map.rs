//! Map and sample tasks.

use std::sync::Arc;

use shufflebox_protocol::counters::Counters;
use shufflebox_protocol::failure::{FailureKind, Fallible};
use shufflebox_protocol::format::InputFormat;
use shufflebox_protocol::plan::{PREVIOUS_STAGE, Split};
use shufflebox_protocol::work::{Sample, TaskResult};

use super::blame::{Input, run_once, run_through};
use super::combine::Combiner;
use super::guest::Guest;
use super::ports::{Feed, Ports};
use super::records::{RecordFeed, RecordSource, Rerun};
use super::reservoir::Reservoir;
use super::sink::{Partitioned, Sink};
use super::{Programs, Task, largest_pair, streaming};
use crate::scratch::Scratch;
use crate::sort::{RunWriter, Sorted};

/// Reads the split from its start, each time that it is called.
pub type OpenSplit<'a> = &'a dyn Fn() -> Fallible<Box<dyn RecordSource>>;

impl Task {
    /// Also returns the pairs for the shuffle, unless the stage is map-only.
    pub fn map(self: &Arc<Self>, split: &Split, open: OpenSplit) -> Fallible<(TaskResult, Option<Sorted>)> {
        let input = Input { open: &|rerun| self.feed(split, open, rerun), bytes: split.bytes() };
        let sink = || match self.stage().reducers {
            0 => Ok(Sink::Output),
            reducers => Partitioned::sink(self, reducers),
        };
        let (kept, compress) =
            (self.scratch.in_folder(self.map_output_folder.clone()), self.compress_map_output);
        let (ports, sorted) = match &*self.programs {
            Programs::Job(program) => {
                let mut guest = run_through(self, program, &input, sink)?;
                let sink = std::mem::replace(&mut guest.ports().sink, Sink::Closed);
                let combiner =
                    self.stage().combine.then(|| Combiner::new(&mut guest, largest_pair(&self.plan.spec)));
                let sorted = sort(sink, combiner, &kept, compress)?;
                (guest.into_ports(), sorted)
            }
            Programs::Streaming(commands) => {
                let mut ports = streaming::map(self, commands, &input, sink)?;
                let sorted = sort(std::mem::replace(&mut ports.sink, Sink::Closed), None, &kept, compress)?;
                (ports, sorted)
            }
        };
        let mut result = ports.finish()?;
        let sorted = sorted.map(|(sorted, spills)| {
            result.digest = sorted.digest;
            result.counters.add(&spills);
            sorted
        });
        Ok((result, sorted))
    }

    pub fn sample(self: &Arc<Self>, split: &Split, open: OpenSplit) -> Fallible<Sample> {
        let Programs::Job(program) = &*self.programs else { return Ok(Sample::default()) };
        let sink = Sink::Sample(Reservoir::new(self.stage().reducers, self.seed()));
        let ports = Ports::new(self, self.feed(split, open, Rerun::default())?, split.bytes(), sink)?;
        let mut guest = Guest::new(program, self.conditions(), &self.log, Some(ports));
        // The map that meets the same record will name it or skip it. The keys so far are a sample still.
        if let Err(halt) = run_once(self, &mut guest)
            && halt.failure.kind != FailureKind::Guest
            && halt.failure.place.is_none()
        {
            return Err(halt.failure);
        }
        match guest.into_ports().sink {
            Sink::Sample(reservoir) => Ok(reservoir.finish()),
            _ => Ok(Sample::default()),
        }
    }

    fn feed(&self, split: &Split, open: OpenSplit, rerun: Rerun) -> Fallible<Feed> {
        let has_records = |input: &String| {
            input != PREVIOUS_STAGE
                && self.plan.inputs.get(input).is_some_and(|plan| plan.format != InputFormat::Raw)
        };
        let skipping =
            self.plan.spec.skip_bad_records > 0 && split.pieces.iter().all(|piece| has_records(&piece.input));
        Ok(Feed::Records { feed: RecordFeed::new(open()?, rerun), skipping })
    }
}

/// Writes out what a shuffle's sink has collected, and says what spilling it took.
pub fn sort(
    sink: Sink,
    mut combiner: Option<Combiner>,
    scratch: &Scratch,
    compress: bool,
) -> Fallible<Option<(Sorted, Counters)>> {
    let Sink::Shuffle(partitioned) = sink else { return Ok(None) };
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
