//! Runs a reduce task: merges the maps' runs, combines them if the stage has a combiner, and feeds the reducer.

use std::sync::{Arc, OnceLock};

use shufflebox_protocol::counters::Counters;
use shufflebox_protocol::failure::Result;

use super::combine::combine_runs;
use super::find_bad_record::{TaskInput, run_to_completion};
use super::groups::{GroupFeed, KeyCheck};
use super::guest::JobProgram;
use super::io::{Feed, TaskIo};
use super::records::Rerun;
use super::sink::Sink;
use super::{Programs, Task, sort_budget, streaming};
use crate::message::TaskReport;
use crate::sort::{Merge, Run, reduce_fan_in};

impl Task {
    /// Reduces one partition. `runs` has at most one run from each map, in the order of the maps.
    pub fn reduce(self: &Arc<Self>, runs: Vec<Run>) -> Result<TaskReport> {
        // Each map has combined its own output, so a key can repeat only across runs.
        let keys_may_repeat = runs.iter().filter(|run| run.bytes() > 0).count() > 1;
        self.reduce_runs(runs, keys_may_repeat)
    }

    /// Reduces one partition whose runs were merged into one beforehand, as they are for replay.
    pub fn reduce_merged(self: &Arc<Self>, run: Run) -> Result<TaskReport> {
        self.reduce_runs(vec![run], true)
    }

    fn reduce_runs(self: &Arc<Self>, runs: Vec<Run>, keys_may_repeat: bool) -> Result<TaskReport> {
        self.sort_memory.release();
        let shuffle_bytes = runs.iter().map(Run::bytes).sum();
        let mut io = match &*self.programs {
            Programs::Job(program) => {
                self.run_reducer(program, runs, self.stage().combine && keys_may_repeat)?
            }
            Programs::Streaming(commands) => streaming::reduce(self, commands, runs)?,
        };
        io.counters.shuffle_bytes = shuffle_bytes;
        io.finish()
    }

    fn run_reducer(self: &Arc<Self>, program: &JobProgram, runs: Vec<Run>, combine: bool) -> Result<TaskIo> {
        let runs = reduce_fan_in(runs, sort_budget(&self.plan.spec), &self.scratch)?;
        let (runs, combined) =
            if combine { combine_runs(self, program, runs)? } else { (runs, Counters::default()) };
        let (stage, clash) = (self.stage(), Arc::new(OnceLock::new()));
        let open = |rerun: Rerun| {
            let pairs = Merge::new(runs.iter().cloned())?;
            let mut feed = GroupFeed::new(pairs, stage.secondary_sort, rerun.one_at_a_time);
            feed.key_check = stage.strict_keys.then(|| KeyCheck::new(stage, clash.clone()).into());
            Ok(Feed::Groups(feed))
        };
        let input = TaskInput { open: &open, bytes: runs.iter().map(Run::bytes).sum() };
        let outcome = run_to_completion(self, program, &input, || Ok(Sink::Output));
        // Report a key clash with a new failure. The reducer's stack would mislead, since it was only asking for its
        // next batch.
        if let Some(clash) = clash.get() {
            return Err(clash.failure(&runs, &self.link.watchdog));
        }
        let mut io = outcome?.into_io();
        io.counters.add(&combined);
        Ok(io)
    }
}
