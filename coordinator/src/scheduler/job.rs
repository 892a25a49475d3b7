//! One job: what its records add up to, and what it is doing at the moment.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use shufflebox_protocol::api::AttemptStatus;
use shufflebox_protocol::counters::Counters;
use shufflebox_protocol::description::Description;
use shufflebox_protocol::failure::Failure;
use shufflebox_protocol::ids::{AttemptId, JobId, Phase, TaskId, TenantName, WorkerId};
use shufflebox_protocol::plan::Boundaries;
use shufflebox_protocol::store::StagedFile;
use shufflebox_protocol::work::{Done, Resources, Shuffle, TaskResult, Work};

use super::record::{Decision, Entry, Outline, Record, Submission};
use super::stage::Stage;
use super::tasks::{FirstWin, Tasks};
use super::{Time, between};

pub struct Job {
    // These follow from the records.
    pub id: JobId,
    pub submission: Arc<Submission>,
    pub submitted_at: Time,
    pub outline: Option<Arc<Outline>>,
    pub finished_at: Option<Time>,
    /// How many there are.
    pub records: u64,
    pub(super) started_at: Option<Time>,
    pub(super) describer: Tasks,
    pub(super) description: Option<Arc<Description>>,
    /// Those that have begun.
    pub(super) stages: Vec<Stage>,
    pub(super) decision: Option<(Decision, Time)>,
    pub(super) swept: bool,
    pub(super) files: Vec<StagedFile>,
    pub(super) counters: Counters,
    pub(super) ended: Vec<AttemptStatus>,
    pub(super) container_time: Duration,
    pub(super) cpu_time: Duration,

    // A restart forgets these.
    /// It is within its tenant's number of running jobs.
    pub(super) admitted: bool,
    pub(super) running: BTreeSet<AttemptId>,
    /// Attempts that were told to stop, and may still be writing.
    pub(super) stopping: BTreeSet<AttemptId>,
    /// The serial of its latest attempt.
    pub(super) last_served: u64,
    pub(super) chore: Option<Errand>,
    pub(super) store_trouble: Option<StoreTrouble>,
    pub(super) unplaceable_since: Option<Time>,
    pub(super) pending_packs: BTreeMap<TaskId, Work>,
    pub(super) last_asked_about: Time,
}

/// What the chore that is under way is for.
#[derive(PartialEq, Eq)]
pub enum Errand {
    Planning,
    Closing,
}

pub struct StoreTrouble {
    pub since: Time,
    pub retry_at: Time,
    pub failure: Box<Failure>,
}

impl Job {
    pub(super) fn new(id: JobId, submission: Arc<Submission>, submitted_at: Time) -> Self {
        Self {
            id,
            submission,
            submitted_at,
            outline: None,
            finished_at: None,
            records: 0,
            started_at: None,
            describer: Tasks::new(1),
            description: None,
            stages: Vec::new(),
            decision: None,
            swept: false,
            files: Vec::new(),
            counters: Counters::default(),
            ended: Vec::new(),
            container_time: Duration::ZERO,
            cpu_time: Duration::ZERO,
            admitted: false,
            running: BTreeSet::new(),
            stopping: BTreeSet::new(),
            last_served: 0,
            chore: None,
            store_trouble: None,
            unplaceable_since: None,
            pending_packs: BTreeMap::new(),
            last_asked_about: submitted_at,
        }
    }

    pub(super) fn apply(&mut self, entry: &Entry) {
        self.records += 1;
        match &entry.record {
            Record::Submitted(_) => {}
            Record::Attempted { status, cpu_time, result } => {
                self.started_at.get_or_insert(status.started_at);
                self.container_time += between(status.started_at, entry.at);
                self.cpu_time += *cpu_time;
                self.ended.push(status.clone());
                if let Some(result) = result {
                    self.apply_win(status, result, entry.at);
                }
            }
            Record::Outlined(outline) => self.outline = Some(outline.clone()),
            Record::Split { samples, maps } => {
                let outline = self.outline.as_ref().expect("a job is outlined before it is split");
                self.stages.push(Stage::new(
                    &outline.stages[self.stages.len()],
                    samples.clone(),
                    maps.clone(),
                ));
            }
            Record::Bounded(boundaries) => {
                let stage = self.stages.last_mut().expect("a stage is split before it is bounded");
                stage.samples.clear();
                stage.boundaries = Some(boundaries.clone());
            }
            Record::Decided(decision) => self.decision = Some((decision.clone(), entry.at)),
            Record::Finished => self.finished_at = Some(entry.at),
            Record::Swept => self.swept = true,
        }
    }

    fn apply_win(&mut self, status: &AttemptStatus, done: &Done, at: Time) {
        let task = status.task;
        let digest = if let Done::Ran(result) = done { result.digest } else { 0 };
        let tasks = self.tasks_mut(task);
        tasks.note_duration(between(status.started_at, at));
        let (replaces, is_first) = tasks.update(task.index, |task| {
            let is_first = task.first_win.is_none();
            task.first_win.get_or_insert(FirstWin { digest, input_bytes: status.input_bytes });
            (task.winner.is_some(), is_first)
        });
        if replaces {
            // Only in a replay, since the loss of a map's output is not journalled.
            self.stages[task.stage as usize].lose_output(&[task.index].into());
        }
        self.tasks_mut(task).update(task.index, |task| task.winner = Some(status.id));
        match done {
            Done::Described(description) => self.description = Some(Arc::new((**description).clone())),
            Done::Sampled(sample) => {
                self.stages[task.stage as usize].samples.insert(task.index, sample.clone());
            }
            Done::Ran(result) => {
                let stage = &mut self.stages[task.stage as usize];
                if task.phase == Phase::Map && stage.shuffles() {
                    stage.add_output(task.index, status.worker, status.id);
                }
                if is_first {
                    self.add_result(task, result);
                }
            }
            Done::Packed => {}
        }
    }

    fn add_result(&mut self, task: TaskId, result: &TaskResult) {
        let stage = &mut self.stages[task.stage as usize];
        if task.phase == Phase::Map {
            stage.digest = stage.digest.wrapping_add(Shuffle::digest_term(task.index, result.digest));
        }
        stage.handovers.extend(result.handover.clone().map(|file| (task.index, file)));
        stage.counters.add(&result.counters);
        self.counters.add(&result.counters);
        self.files.extend_from_slice(&result.files);
    }

    pub fn tenant(&self) -> &TenantName {
        &self.submission.tenant
    }

    /// False too while the task's stage has not begun.
    pub fn has_task(&self, task: TaskId) -> bool {
        self.tasks(task.stage, task.phase).is_some_and(|tasks| task.index < tasks.count())
    }

    pub fn boundaries(&self, stage: u32) -> Option<Arc<Boundaries>> {
        self.stages.get(stage as usize)?.boundaries.clone()
    }

    pub(super) fn container(&self) -> Resources {
        Resources { cores: 1, memory: self.submission.spec.memory }
    }

    pub(super) fn stage_index(&self) -> u32 {
        self.stages.len().saturating_sub(1) as u32
    }

    pub(super) fn shuns(&self, worker: WorkerId) -> bool {
        self.stages.last().is_some_and(|stage| stage.shunned.contains(&worker))
    }

    pub(super) fn tasks(&self, stage: u32, phase: Phase) -> Option<&Tasks> {
        let begun = self.stages.get(stage as usize);
        match phase {
            Phase::Describe => (stage == 0).then_some(&self.describer),
            Phase::Sample => Some(&begun?.samplers),
            Phase::Map => Some(&begun?.maps),
            Phase::Reduce => Some(&begun?.reducers),
        }
    }

    pub(super) fn tasks_mut(&mut self, of: TaskId) -> &mut Tasks {
        match of.phase {
            Phase::Describe => &mut self.describer,
            Phase::Sample => &mut self.stages[of.stage as usize].samplers,
            Phase::Map => &mut self.stages[of.stage as usize].maps,
            Phase::Reduce => &mut self.stages[of.stage as usize].reducers,
        }
    }

    /// The phase of the latest stage whose tasks can start now, and those tasks.
    pub(super) fn open_phase(&self) -> Option<(Phase, &Tasks)> {
        if !self.admitted || self.decision.is_some() {
            return None;
        }
        let phase = self.stages.last().map_or(Some(Phase::Describe), Stage::open_phase)?;
        Some((phase, self.tasks(self.stage_index(), phase)?))
    }

    pub(super) fn pending_containers(&self) -> usize {
        self.pending_packs.len() + self.open_phase().map_or(0, |(_, tasks)| tasks.pending().len())
    }

    pub(super) fn failure(&self) -> Option<&Failure> {
        match &self.decision {
            Some((Decision::Fail(failure), _)) => Some(failure),
            _ => None,
        }
    }

    /// The stage whose map output reducers still need.
    pub(super) fn live_shuffle(&self) -> Option<&Stage> {
        self.stages.last().filter(|stage| self.decision.is_none() && !stage.is_complete())
    }

    /// The phase that a replay would need the job's passing data for: map output or handovers.
    pub(super) fn phase_kept_for_replay(&self) -> Option<Phase> {
        let task = self.failure().filter(|_| !self.swept)?.task?;
        (task.phase == Phase::Reduce || task.stage > 0).then_some(task.phase)
    }
}
