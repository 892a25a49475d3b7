//! Runs a guest's `map` or `reduce`, and finds the record or key that made it fail.
//!
//! A guest that calls `fail` names the item itself. A trap says only which batch the guest had, and so does a mapper
//! that works on whole columns. But nothing varies between runs, so the same input brings the same trap, and the item can be found in steps:
//!
//! 1. **Run** the task. Usually it succeeds, and that is all.
//! 2. **Isolate.** If it failed on a batch of several items, run it again with its output discarded, and feed that
//!    batch one item at a time. The item that it then traps on, or names, is the bad one.
//! 3. **Skip or fail.** If bad records may be skipped, go back to step 1 without that record. Otherwise fail, and name
//!    it.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use serde::Serialize;
use shufflebox_protocol::description::CONTRACT_VERSION;
use shufflebox_protocol::failure::{Failure, FailureKind, Result};
use shufflebox_protocol::ids::Phase;
use shufflebox_protocol::units::Size;

use super::Task;
use super::guest::{Guest, JobProgram};
use super::io::{Feed, TaskIo};
use super::records::Rerun;
use super::sink::Sink;
use crate::sandbox::{Log, explain, is_trap};

/// A task's input, which can be read any number of times.
pub struct TaskInput<'a> {
    pub open: &'a dyn Fn(Rerun) -> Result<Feed>,
    pub bytes: u64,
}

/// The contract's `context` map, which a task is given as it starts.
#[derive(Serialize)]
struct Context<'a> {
    version: u32,
    params: &'a BTreeMap<String, String>,
    stage: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    task: Option<u32>,
    reducers: u32,
    skipping: bool,
    combine_only: bool,
    memory: Size,
    seed: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    start_time: Option<i64>,
}

/// Why one execution of a guest failed, and what is known about the item at fault.
pub struct RunFailure {
    pub failure: Box<Failure>,
    /// The number of the record at fault, if it is known and may be skipped.
    culprit: Option<u64>,
    /// The numbers of the items in the batch that the guest failed on, if it is not known which was at fault.
    suspects: Range<u64>,
}

/// Repeats the steps in the module comment until the task succeeds or fails for good. Returns the successful guest,
/// which may still be asked to combine.
pub fn run_to_completion(
    task: &Arc<Task>,
    program: &JobProgram,
    input: &TaskInput,
    sink: impl Fn() -> Result<Sink>,
) -> Result<Guest> {
    let start = |rerun, sink, log: &Log| {
        let io = TaskIo::new(task, (input.open)(rerun)?, input.bytes, sink)?;
        Result::<_>::Ok(Guest::new(program, task.guest_config(), log, Some(io)))
    };
    let mut rerun = Rerun::default();
    loop {
        // 1. Run.
        let mut guest = start(rerun.clone(), sink()?, &task.log)?;
        let Err(mut failed) = run_guest(task, &mut guest) else { return Ok(guest) };
        drop(guest);
        // 2. Isolate. If that does not find the item, the first failure stands.
        if !failed.suspects.is_empty() {
            let one_at_a_time = Rerun { one_at_a_time: failed.suspects.clone(), ..rerun.clone() };
            let isolated =
                run_guest(task, &mut start(one_at_a_time, Sink::Discard, &Log::new(Size(0)))?).err();
            failed = isolated.filter(|isolated| isolated.failure.place.is_some()).unwrap_or(failed);
        }
        // 3. Skip or fail.
        match failed.culprit {
            Some(culprit) => rerun.skipped.insert(culprit, failed.failure),
            None => return Err(failed.failure),
        };
        task.log.clear();
    }
}

/// Calls `map` or `reduce` once, whichever suits the input of the guest.
pub fn run_guest(task: &Task, guest: &mut Guest) -> Result<(), RunFailure> {
    let (export, skipping) = match guest.io().feed {
        Feed::Records { skipping, .. } => ("map", skipping),
        Feed::Groups(_) => ("reduce", false),
    };
    let is_whole = !task.stage().short_context;
    let context = Context {
        version: CONTRACT_VERSION,
        params: &task.plan.spec.params,
        stage: task.id.stage,
        task: is_whole.then(|| task.ask_index()),
        reducers: task.stage().reducers,
        skipping,
        combine_only: export == "map" && task.id.phase == Phase::Reduce,
        memory: task.plan.spec.memory_shares().guest,
        seed: task.seed(),
        start_time: is_whole.then(|| task.ask_start_time()),
    };
    let Err(error) = guest.run(export, &context) else { return Ok(()) };
    let (mut failure, trapped, failed_item) = (explain(&error), is_trap(&error), guest.host().failed_item);
    let (current_items, culprit) = match &guest.io().feed {
        Feed::Records { feed, .. } => {
            let current_items = feed.current_items();
            let item = failed_item.or((trapped && current_items.end - current_items.start == 1).then_some(0));
            (current_items, item.and_then(|item| feed.locate(item, &mut failure)))
        }
        Feed::Groups(feed) => {
            // An exceeded limit names the current key too, since that key usually has too many values.
            if trapped || failed_item.is_some() || matches!(failure.kind, FailureKind::Limit { .. }) {
                feed.batch.locate(failed_item, &mut failure);
            }
            (feed.current_items(), None)
        }
    };
    let had_columns = matches!(&guest.io().feed, Feed::Records { feed, .. } if feed.gave_columns);
    let may_be_an_item = trapped || (had_columns && failure.kind == FailureKind::Guest);
    let suspects = if may_be_an_item && failure.place.is_none() { current_items } else { 0..0 };
    Err(RunFailure { failure, culprit: culprit.filter(|_| skipping), suspects })
}
