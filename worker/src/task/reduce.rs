//! Reduce tasks.

use std::sync::Arc;

use shufflebox_protocol::failure::Fallible;
use shufflebox_protocol::work::TaskResult;

use super::blame::{Input, run_through};
use super::groups::GroupFeed;
use super::ports::{Feed, Ports};
use super::records::Rerun;
use super::sink::Sink;
use super::{Programs, Task, sort_budget, streaming};
use crate::sort::{Merge, Run, narrow};

impl Task {
    /// `runs` has one from each map, in their order. Those in memory may take half of the sort budget.
    pub fn reduce(self: &Arc<Self>, runs: Vec<Run>) -> Fallible<TaskResult> {
        let shuffle_bytes = runs.iter().map(Run::bytes).sum();
        let runs = narrow(runs, sort_budget(&self.plan.spec) / 2, &self.scratch)?;
        let open = |rerun: Rerun| {
            let pairs = Merge::new(runs.iter().cloned())?;
            Ok(Feed::Groups(GroupFeed::new(pairs, self.stage().secondary_sort, rerun.singly)))
        };
        let input = Input { open: &open, bytes: runs.iter().map(Run::bytes).sum() };
        let mut ports = match &*self.programs {
            Programs::Job(program) => run_through(self, program, &input, || Ok(Sink::Output))?.into_ports(),
            Programs::Streaming(commands) => {
                let ports = Ports::new(self, open(Rerun::default())?, input.bytes, Sink::Output)?;
                streaming::reduce(commands.reducer.as_ref(), ports)?
            }
        };
        ports.counters.shuffle_bytes = shuffle_bytes;
        ports.finish()
    }
}
