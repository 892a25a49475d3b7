//! The scheduler's part in an incremental job: taking over what earlier runs have kept, and collecting what this one
//! keeps.
//!
//! A stage's samples, and later its maps, start only after a [`Lookup`] has matched them with kept results:
//!
//! | A task with a kept result that is | Then |
//! |---|---|
//! | A sample, or a map of a map-only stage | It wins with no attempt |
//! | In a stage whose maps and reducers all have one | It wins with no attempt |
//! | Any other map | Its attempt restores the output on a worker, from where the shuffle goes on as always |
//! | Any other reducer | Its attempt fetches its partition, and takes the result if that is the partition it was made from |

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use shufflebox_protocol::api::ReuseStatus;
use shufflebox_protocol::counters::Counters;
use shufflebox_protocol::failure::FailureKind;
use shufflebox_protocol::ids::{Digest, Phase, TaskId};
use shufflebox_protocol::spec::Limit;
use shufflebox_protocol::work::{Done, TaskResult};
use shufflebox_storage::output::TaskKey;

use super::stage::Stage;
use super::{CompactList, Job, Operation};

/// The reason for running a task whose kept result cannot be trusted.
pub const DAMAGED: &str = "kept data is missing or damaged";

/// What earlier runs have kept for one stage's samples, or for its maps and reducers.
#[derive(Debug, Serialize, Deserialize)]
pub struct Lookup {
    /// The stage's index.
    pub stage: u32,
    /// The tasks of those phases, by index.
    pub tasks: BTreeMap<Phase, CompactList<KeyedTask>>,
    /// Whether a task that has a kept result wins at once, with no attempt.
    pub needs_no_attempts: bool,
    /// Why some tasks have no kept result.
    pub reasons: Vec<String>,
}

/// One task in a [`Lookup`].
#[derive(Debug, Serialize, Deserialize)]
pub struct KeyedTask {
    /// A hash of everything that the task is given. Its result is kept under this key.
    pub key: Digest,
    /// The kept results that may stand for it. Only a reducer can have more than one.
    pub kept: Vec<Done>,
}

/// One stage of an incremental job: its lookups, and its tasks' results.
#[derive(Default)]
pub struct StageReuse {
    tasks: BTreeMap<Phase, CompactList<KeyedTask>>,
    results: BTreeMap<(Phase, u32), Done>,
    /// How many of its maps have a kept result.
    kept_maps: u32,
    status: ReuseStatus,
    /// The sum of the reused tasks' counters.
    pub reused_counters: Counters,
    /// The size of the files of all its results.
    pub all_bytes: u64,
    /// The size of the result files that this run has written.
    pub new_bytes: u64,
}

impl StageReuse {
    /// Stores the result of a task's first winner, and adds it to the totals.
    pub fn add(&mut self, task: TaskId, done: &Done) {
        if let Done::Ran(result) = done {
            let bytes: u64 = result.all_files().map(|file| file.size).sum();
            self.all_bytes += bytes;
            if result.is_reused {
                self.reused_counters.add(&result.counters);
                match task.phase {
                    Phase::Map => self.status.maps += 1,
                    _ => self.status.reducers += 1,
                }
            } else {
                self.new_bytes += bytes;
            }
        }
        self.results.insert((task.phase, task.index), done.clone());
    }
}

impl Stage {
    /// The phase that cannot start until its tasks have been looked up.
    pub(super) fn lookup_due(&self) -> Option<Phase> {
        let phase = if self.boundaries.is_some() { Phase::Map } else { Phase::Sample };
        let has_tasks = phase == Phase::Map || self.sample_tasks.count() > 0;
        (has_tasks && !self.reuse.as_ref()?.tasks.contains_key(&phase)).then_some(phase)
    }

    /// What it has reused so far. For a job that is only planned, what it would reuse.
    pub(super) fn reuse_status(&self, is_plan: bool) -> Option<ReuseStatus> {
        let StageReuse { status, kept_maps, .. } = self.reuse.as_ref()?;
        let mut status = status.clone();
        if is_plan {
            status.maps = *kept_maps;
        } else if self.maps.all_won()
            && status.maps < *kept_maps
            && !status.reasons.iter().any(|it| it == DAMAGED)
        {
            status.reasons.push(DAMAGED.into());
        }
        Some(status)
    }
}

impl Job {
    /// The lookup that one of the running stages waits for.
    pub(super) fn next_lookup(&self) -> Option<Operation> {
        let plan = self.plan.clone()?;
        let (index, stage, phase) =
            self.running_stages().find_map(|(index, stage)| Some((index, stage, stage.lookup_due()?)))?;
        let earlier = plan.graph().dependencies(index).flat_map(|it| self.stages[&it].stage_output.values());
        Some(Operation::LookUp {
            stage: index,
            splits: if phase == Phase::Sample {
                stage.sample_splits.clone()
            } else {
                stage.map_splits.clone()
            },
            boundaries: stage.boundaries.clone(),
            earlier: earlier.cloned().collect(),
            start_time: self.start_time(),
            plan,
        })
    }

    pub(super) fn apply_lookup(&mut self, lookup: &Lookup) {
        let reuse = self.stage_mut(lookup.stage).reuse.as_mut().expect("only an incremental job has lookups");
        reuse.tasks.extend(lookup.tasks.clone());
        reuse.status.reasons.clone_from(&lookup.reasons);
        let maps = lookup.tasks.get(&Phase::Map).into_iter().flat_map(CompactList::iter);
        reuse.kept_maps = maps.filter(|task| !task.kept.is_empty()).count() as u32;

        for (&phase, tasks) in lookup.tasks.iter().filter(|_| lookup.needs_no_attempts) {
            for (index, keyed) in (0..).zip(tasks.iter()) {
                if let Some(done) = keyed.kept.first() {
                    let task = TaskId { stage: lookup.stage, phase, index };
                    self.tasks_mut(task).update(index, |task| task.is_reused = true);
                    self.take_result(
                        task,
                        done,
                        done.task_result().map_or(0, |it| it.counters.shuffle_bytes),
                    );
                }
            }
        }
    }

    /// The kept results that an attempt of the task is offered.
    pub(super) fn kept_results(&self, task: TaskId) -> Vec<TaskResult> {
        let tasks =
            self.stages.get(&task.stage).and_then(|stage| stage.reuse.as_ref()?.tasks.get(&task.phase));
        let kept = tasks.map(|tasks| tasks.get(task.index as usize).kept).unwrap_or_default();
        kept.iter().filter_map(Done::task_result).cloned().collect()
    }

    /// The tasks that have been looked up, each with its result if that is to be kept.
    pub(super) fn tasks_to_keep(&self) -> Vec<(TaskKey, Option<Done>)> {
        let mut kept = Vec::new();
        for (&stage, reuse) in
            self.stages.iter().filter_map(|(index, stage)| Some((index, stage.reuse.as_ref()?)))
        {
            for (&phase, tasks) in &reuse.tasks {
                kept.extend((0..).zip(tasks.iter()).map(|(index, task)| {
                    let result = reuse.results.get(&(phase, index)).filter(|_| self.keeps_results());
                    (TaskKey { stage, phase, digest: task.key }, result.cloned())
                }));
            }
        }
        kept
    }

    /// Whether the job leaves its results for the next run. One that has failed for lack of room does not.
    pub(super) fn keeps_results(&self) -> bool {
        let lacks_room = |kind: &FailureKind| {
            matches!(
                kind,
                FailureKind::Disk | FailureKind::Limit { limit: Limit::OutputBytes | Limit::ScratchBytes }
            )
        };
        self.submission.spec.incremental && !self.failure().is_some_and(|failure| lacks_room(&failure.kind))
    }

    /// The sum of a figure over the stages of an incremental job.
    pub(super) fn sum_of_reuse(&self, figure: impl Fn(&StageReuse) -> u64) -> u64 {
        self.stages.values().filter_map(|stage| stage.reuse.as_ref()).map(figure).fold(0, u64::saturating_add)
    }
}
