//! Running `map` or `reduce`, and running it again to find the record at fault or to leave it out.
//!
//! That works because nothing varies between runs: the same input brings the same trap.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use serde::Serialize;
use shufflebox_protocol::description::CONTRACT_VERSION;
use shufflebox_protocol::failure::{Failure, FailureKind, Fallible};
use shufflebox_protocol::units::Size;

use super::Task;
use super::guest::{Guest, JobProgram};
use super::ports::{Feed, Ports};
use super::records::Rerun;
use super::sink::Sink;
use crate::sandbox::{Log, explain, is_trap};

/// A task's input, which can be read any number of times.
pub struct Input<'a> {
    pub open: &'a dyn Fn(Rerun) -> Fallible<Feed>,
    pub bytes: u64,
}

#[derive(Serialize)]
struct Context<'a> {
    version: u32,
    params: &'a BTreeMap<String, String>,
    stage: u32,
    task: u32,
    reducers: u32,
    skipping: bool,
    memory: Size,
    seed: u64,
    start_time: i64,
}

/// Why a run ended early.
pub struct Halt {
    pub failure: Box<Failure>,
    /// The record at fault, if it may be left out.
    culprit: Option<u64>,
    /// What the guest had in hand when it trapped, if that was more than one item.
    suspects: Range<u64>,
}

/// Returns the guest once it has got through, since it may still be asked to combine.
pub fn run_through(
    task: &Arc<Task>,
    program: &JobProgram,
    input: &Input,
    sink: impl Fn() -> Fallible<Sink>,
) -> Fallible<Guest> {
    let start = |rerun, sink, log: &Log| {
        let ports = Ports::new(task, (input.open)(rerun)?, input.bytes, sink)?;
        Fallible::Ok(Guest::new(program, task.conditions(), log, Some(ports)))
    };
    let mut rerun = Rerun::default();
    loop {
        task.log.clear();
        let mut guest = start(rerun.clone(), sink()?, &task.log)?;
        let Err(mut halt) = run_once(task, &mut guest) else { return Ok(guest) };
        drop(guest);
        if !halt.suspects.is_empty() {
            let singly = Rerun { singly: halt.suspects.clone(), ..rerun.clone() };
            let closer = run_once(task, &mut start(singly, Sink::Discard, &Log::new(Size(0)))?).err();
            halt = closer.filter(|closer| closer.failure.place.is_some()).unwrap_or(halt);
        }
        match halt.culprit {
            Some(culprit) => rerun.left_out.insert(culprit, halt.failure),
            None => return Err(halt.failure),
        };
    }
}

pub fn run_once(task: &Task, guest: &mut Guest) -> Result<(), Halt> {
    let (export, skipping) = match guest.ports().feed {
        Feed::Records { skipping, .. } => ("map", skipping),
        Feed::Groups(_) => ("reduce", false),
    };
    let context = Context {
        version: CONTRACT_VERSION,
        params: &task.plan.spec.params,
        stage: task.id.stage,
        task: task.id.index,
        reducers: task.stage().reducers,
        skipping,
        memory: task.plan.spec.memory_shares().guest,
        seed: task.seed(),
        start_time: task.plan.start_time.timestamp_nanos_opt().unwrap_or_default(),
    };
    let Err(error) = guest.run(export, &context) else { return Ok(()) };
    let (mut failure, trapped, blamed) = (explain(&error), is_trap(&error), guest.host().blamed);
    let (in_hand, culprit) = match &guest.ports().feed {
        Feed::Records { feed, .. } => {
            let in_hand = feed.in_hand();
            let item = blamed.or((trapped && in_hand.end - in_hand.start == 1).then_some(0));
            (in_hand, item.and_then(|item| feed.blame(item, &mut failure)))
        }
        Feed::Groups(feed) => {
            // The key in hand also explains a limit: usually it is the one with too many values.
            if trapped || blamed.is_some() || matches!(failure.kind, FailureKind::Limit { .. }) {
                feed.batch.blame(blamed, &mut failure);
            }
            (feed.in_hand(), None)
        }
    };
    let suspects = if trapped && failure.place.is_none() { in_hand } else { 0..0 };
    Err(Halt { failure, culprit: culprit.filter(|_| skipping), suspects })
}
