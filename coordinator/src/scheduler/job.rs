//! One job's state: what its records add up to, and what it is doing at the moment.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use shufflebox_protocol::api::AttemptStatus;
use shufflebox_protocol::counters::Counters;
use shufflebox_protocol::description::Description;
use shufflebox_protocol::failure::Failure;
use shufflebox_protocol::ids::{AttemptId, JobId, Phase, TaskId, TenantName, WorkerId};
use shufflebox_protocol::plan::{Boundaries, Split};
use shufflebox_protocol::store::{InputFile, StagedFile};
use shufflebox_protocol::work::{Done, InspectedInput, Resources, Shuffle, TaskResult, Work};

use super::record::{Decision, JournalEntry, Plan, Record, StageStart, Submission};
use super::stage::Stage;
use super::tasks::{FirstWin, Tasks};
use super::{CompactList, Time, between};

/// A job as the scheduler knows it.
pub struct Job {
    // These follow from the records.
    /// The id that it was given at submission.
    pub id: JobId,
    /// What was submitted, with the files that it reads.
    pub submission: Arc<Submission>,
    /// When it was accepted.
    pub submitted_at: Time,
    /// Its stages and formats, once it is planned.
    pub plan: Option<Arc<Plan>>,
    /// When its output was published or discarded.
    pub finished_at: Option<Time>,
    /// The number of journal records so far, which is also the next record's number.
    pub record_count: u64,
    /// When its first attempt started.
    pub(super) started_at: Option<Time>,
    /// The tasks that ask the component for its stages: one for each round, keyed by the round's first stage.
    pub(super) describe_tasks: BTreeMap<u32, Tasks>,
    /// The latest describe task's result, until a plan is made from it.
    pub(super) description: Option<Arc<Description>>,
    /// The one task that looks into the inputs' files, if the plan asks for that.
    pub(super) inspect_task: Tasks,
    /// The stages that have started, by index.
    pub(super) stages: BTreeMap<u32, Stage>,
    /// The indexes of the started stages that are not complete.
    pub(super) incomplete_stages: BTreeSet<u32>,
    /// How it ends, and when that was decided.
    pub(super) decision: Option<(Decision, Time)>,
    pub(super) cleaned_up: bool,
    /// The winners' files for the output folder.
    pub(super) files: Vec<StagedFile>,
    /// How many of the files lie in named outputs or `name=value` folders.
    pub(super) files_in_folders: usize,
    /// The sum of the counters of each task's first winner.
    pub(super) counters: Counters,
    /// The attempts that have ended, in that order.
    pub(super) ended_attempts: Vec<AttemptStatus>,
    /// The total time for which the ended attempts held their containers.
    pub(super) container_time: Duration,
    pub(super) cpu_time: Duration,

    // A restart forgets these.
    /// Whether it is within its tenant's `max_running_jobs`, and so may start tasks.
    pub(super) admitted: bool,
    /// Whether it starts no task for now, because workers that have yet to rejoin may be running some.
    pub(super) awaits_workers: bool,
    pub(super) running: BTreeSet<AttemptId>,
    /// The bytes that the running attempts have written for the output folder. Only one attempt of a task is kept, so
    /// speculative ones do not count.
    pub(super) running_bytes: u64,
    /// Attempts that were told to stop, and may still be writing.
    pub(super) stopping: BTreeSet<AttemptId>,
    /// The serial number of its latest attempt. Of two jobs that are otherwise equal, the lower goes first.
    pub(super) last_served: u64,
    /// The operation that the caller has yet to answer.
    pub(super) operation: Option<OperationKind>,
    /// Set while its operation keeps failing.
    pub(super) retry: Option<OperationRetry>,
    /// Since when it has had tasks that no worker is large enough for.
    pub(super) unplaceable_since: Option<Time>,
    /// The replay packs that wait for a container.
    pub(super) pending_packs: BTreeMap<TaskId, Work>,
    /// When somebody last asked for its details. That keeps a finished job in memory.
    pub(super) last_accessed_at: Time,
}

/// What the operation that is under way is for.
#[derive(PartialEq, Eq)]
pub enum OperationKind {
    /// It prepares the job's next tasks, so its answer is dropped if the job's end is decided meanwhile.
    Planning,
    /// It publishes, discards or cleans up.
    Closing,
}

/// An operation that has failed, and will be tried again.
pub struct OperationRetry {
    /// When it first failed. Its time-out counts from then.
    pub failing_since: Time,
    /// The earliest time for the next try.
    pub retry_at: Time,
    /// Why the latest try failed, for the job's status.
    pub failure: Box<Failure>,
}

impl Job {
    pub(super) fn new(id: JobId, submission: Arc<Submission>, submitted_at: Time) -> Self {
        Self {
            id,
            submission,
            submitted_at,
            plan: None,
            finished_at: None,
            record_count: 0,
            started_at: None,
            describe_tasks: [(0, Tasks::new(1))].into(),
            description: None,
            inspect_task: Tasks::new(0),
            stages: BTreeMap::new(),
            incomplete_stages: BTreeSet::new(),
            decision: None,
            cleaned_up: false,
            files: Vec::new(),
            files_in_folders: 0,
            counters: Counters::default(),
            ended_attempts: Vec::new(),
            container_time: Duration::ZERO,
            cpu_time: Duration::ZERO,
            admitted: false,
            awaits_workers: false,
            running: BTreeSet::new(),
            running_bytes: 0,
            stopping: BTreeSet::new(),
            last_served: 0,
            operation: None,
            retry: None,
            unplaceable_since: None,
            pending_packs: BTreeMap::new(),
            last_accessed_at: submitted_at,
        }
    }

    /// Starts rebuilding a job from its first record; pass the later ones to [`Self::apply`]. None if the record is not
    /// a submission.
    pub fn from_first_record(id: JobId, entry: &JournalEntry) -> Option<Self> {
        let Record::Submitted(submission) = &entry.record else { return None };
        Some(Self { record_count: 1, ..Self::new(id, submission.clone(), entry.at) })
    }

    /// Applies one record. Live jobs and journal replay both use this, so they cannot differ.
    pub fn apply(&mut self, entry: &JournalEntry) {
        self.record_count += 1;
        match &entry.record {
            Record::Submitted(_) => {}
            Record::AttemptEnded { status, cpu_time, result, is_local } => {
                self.note_start(status.started_at);
                self.container_time += between(status.started_at, entry.at);
                self.cpu_time += *cpu_time;
                self.ended_attempts.push(status.clone());
                if let Some(result) = result {
                    self.apply_win(status, result, *is_local, entry.at);
                }
            }
            Record::Planned(plan) => self.apply_plan(plan),
            Record::StageStarted(start) => self.apply_start(start),
            Record::BoundariesChosen(boundaries) => {
                let stage = self.stages.values_mut().find(|stage| stage.boundaries.is_none());
                let stage = stage.expect("a stage starts before its boundaries are chosen");
                stage.samples.clear();
                stage.boundaries = Some(boundaries.clone());
            }
            Record::LookedUp(lookup) => self.apply_lookup(lookup),
            Record::StageOutputRemoved(stages) => {
                stages.iter().for_each(|&stage| self.stage_mut(stage).stage_output.clear());
            }
            Record::Decided(decision) => self.decision = Some((decision.clone(), entry.at)),
            Record::Finished => self.finished_at = Some(entry.at),
            Record::CleanedUp => self.cleaned_up = true,
        }
    }

    /// Lowers the job's start time to `at`, if that is earlier. Attempts do not end or get adopted in start order.
    pub(super) fn note_start(&mut self, at: Time) {
        self.started_at = Some(self.started_at.map_or(at, |first| first.min(at)));
    }

    fn apply_plan(&mut self, plan: &Arc<Plan>) {
        if self.plan.replace(plan.clone()).is_none() {
            self.inspect_task = Tasks::new(usize::from(!plan.inspected_inputs.is_empty()));
        }
        self.description = None;
        if plan.provisional > 0 {
            self.describe_tasks.insert(plan.settled(), Tasks::new(1));
        }
    }

    fn apply_start(&mut self, start: &StageStart) {
        let index = start.stage.unwrap_or(self.stages.len() as u32);
        let plan = self.plan.as_mut().expect("a job is planned before a stage starts");
        if let Some(reducers) = start.reducers {
            let planned = &mut Arc::make_mut(plan).stages[index as usize];
            (planned.reducers, planned.reducers_follow_size) = (reducers, false);
        }
        let stage = Stage::new(&plan.stages[index as usize], start, self.submission.spec.incremental);
        self.counters.add(&stage.counters);
        self.incomplete_stages.extend((!stage.is_complete()).then_some(index));
        self.stages.insert(index, stage);
    }

    fn apply_win(&mut self, status: &AttemptStatus, done: &Done, is_local: bool, at: Time) {
        let task = status.task;
        let tasks = self.tasks_mut(task);
        // Restoring a result says nothing of how long it takes to compute one.
        if done.task_result().is_none_or(|result| !result.is_reused) {
            tasks.note_duration(between(status.started_at, at));
        }
        let (has_winner, is_first) =
            tasks.update(task.index, |task| (task.winner.is_some(), task.first_win.is_none()));
        if is_local && is_first {
            self.stage_mut(task.stage).locality.local_maps += 1;
        }
        if has_winner {
            // This happens only when replaying the journal, which does not record the loss of a map's output.
            self.stage_mut(task.stage).lose_output(&[task.index].into());
        }
        self.tasks_mut(task).update(task.index, |task| task.winner = Some(status.id));
        if task.phase == Phase::Map && self.stages[&task.stage].shuffles() {
            self.stage_mut(task.stage).add_output(task.index, status.worker, status.id);
        }
        self.take_result(task, done, status.input_bytes);
    }

    /// Stores the result of a task that has won, by an attempt or by reuse.
    pub(super) fn take_result(&mut self, task: TaskId, done: &Done, input_bytes: u64) {
        let first_win = FirstWin { digest: done.task_result().map_or(0, |it| it.digest), input_bytes };
        let is_first = self.tasks_mut(task).update(task.index, |task| {
            let is_first = task.first_win.is_none();
            task.first_win.get_or_insert(first_win);
            is_first
        });
        if is_first
            && done.observed().is_some()
            && let Some(reuse) = &mut self.stage_mut(task.stage).reuse
        {
            reuse.add(task, done);
        }
        match done {
            Done::Described(description) => self.description = Some(Arc::new((**description).clone())),
            Done::Inspected(inspection) => {
                let plan = self.plan.as_mut().expect("a job is planned before it is inspected");
                Arc::make_mut(plan).add_inspection(inspection);
            }
            Done::Sampled(sample) => {
                self.stage_mut(task.stage).samples.insert(task.index, sample.clone());
            }
            Done::Ran(result) => {
                if self.has_completed(task.stage) {
                    self.incomplete_stages.remove(&task.stage);
                }
                if is_first {
                    self.add_result(task, result);
                }
            }
            Done::Packed => {}
        }
    }

    /// Adds a task's first result to the totals. A map that runs again gives the same result, and must not count twice.
    fn add_result(&mut self, task: TaskId, result: &TaskResult) {
        let stage = self.stage_mut(task.stage);
        if task.phase == Phase::Map {
            stage.digest = stage.digest.wrapping_add(Shuffle::digest_term(task.index, result.digest));
        } else {
            stage.add_edge_keys(task.index, &result.edge_keys);
        }
        if let Some(file) = &result.stage_output {
            stage.output_size.bytes += file.size;
            stage.output_size.records += file.records;
            stage.stage_output.insert(task.index, file.clone());
        }
        stage.counters.add(&result.counters);
        stage.tables.add(&result.tables);
        self.counters.add(&result.counters);
        self.files.extend_from_slice(&result.files);
        self.files_in_folders += result.files.iter().filter(|file| file.name.contains('/')).count();
    }

    /// The tenant that submitted it.
    pub fn tenant(&self) -> &TenantName {
        &self.submission.tenant
    }

    /// What its guests' clock reads.
    pub fn start_time(&self) -> Time {
        self.submission.spec.start_time.unwrap_or(self.submitted_at)
    }

    /// Whether the task exists. The tasks of a stage that has not started do not.
    pub fn has_task(&self, task: TaskId) -> bool {
        self.tasks(task.stage, task.phase).is_some_and(|tasks| task.index < tasks.count())
    }

    /// The stage's key ranges, once they are known. They are empty unless it has total order.
    pub fn boundaries(&self, stage: u32) -> Option<Arc<Boundaries>> {
        self.stages.get(&stage)?.boundaries.clone()
    }

    /// The files that are broadcast to the stage, by side file name.
    pub fn broadcasts(&self, stage: u32) -> BTreeMap<String, CompactList<InputFile>> {
        self.stages.get(&stage).map(|stage| stage.broadcasts.clone()).unwrap_or_default()
    }

    /// A stage that has started.
    pub(super) fn stage_mut(&mut self, index: u32) -> &mut Stage {
        self.stages.get_mut(&index).expect("the stage has started")
    }

    /// What a sample or map task reads.
    pub(super) fn split(&self, task: TaskId) -> Split {
        let stage = &self.stages[&task.stage];
        let splits = if task.phase == Phase::Sample { &stage.sample_splits } else { &stage.map_splits };
        self.submission.resolve(splits.get(task.index as usize))
    }

    /// What the inspect task reads.
    pub(super) fn inspected_inputs(&self) -> Vec<InspectedInput> {
        let inspected = self.plan.iter().flat_map(|plan| &plan.inspected_inputs).map(|name| {
            let all = &self.submission.inputs[name];
            let files =
                InspectedInput::spread(all.len(), InspectedInput::MAX_FILES).map(|index| all.get(index));
            InspectedInput { name: name.clone(), files: files.collect(), file_count: all.len() }
        });
        inspected.collect()
    }

    /// The cores and memory that each of its attempts is given.
    pub(super) fn container(&self) -> Resources {
        Resources { cores: 1, memory: self.submission.spec.memory }
    }

    /// Whether the stage has excluded the worker after a fetch failure.
    pub(super) fn excludes(&self, stage: u32, worker: WorkerId) -> bool {
        self.stages.get(&stage).is_some_and(|stage| stage.excluded.contains(&worker))
    }

    /// The tasks of one phase, if its stage has started.
    pub(super) fn tasks(&self, stage: u32, phase: Phase) -> Option<&Tasks> {
        let begun = self.stages.get(&stage);
        match phase {
            Phase::Describe => self.describe_tasks.get(&stage),
            Phase::Inspect => (stage == 0).then_some(&self.inspect_task),
            Phase::Sample => Some(&begun?.sample_tasks),
            Phase::Map => Some(&begun?.maps),
            Phase::Reduce => Some(&begun?.reducers),
        }
    }

    /// The tasks of the phase that `of` belongs to.
    pub(super) fn tasks_mut(&mut self, of: TaskId) -> &mut Tasks {
        match of.phase {
            Phase::Describe => self.describe_tasks.get_mut(&of.stage).expect("the round has begun"),
            Phase::Inspect => &mut self.inspect_task,
            Phase::Sample => &mut self.stage_mut(of.stage).sample_tasks,
            Phase::Map => &mut self.stage_mut(of.stage).maps,
            Phase::Reduce => &mut self.stage_mut(of.stage).reducers,
        }
    }

    /// How many containers it could use at once, beyond those that it has.
    pub(super) fn pending_containers(&self) -> usize {
        self.pending_packs.len() + self.open_phases().map(|open| open.tasks.pending().len()).sum::<usize>()
    }

    /// Why it fails, once that is decided.
    pub(super) fn failure(&self) -> Option<&Failure> {
        match &self.decision {
            Some((Decision::Fail(failure), _)) => Some(failure),
            _ => None,
        }
    }

    /// Whether the job has failed in a reducer of this stage, and keeps the stage's map output for replay.
    pub(super) fn keeps_map_output(&self, stage: u32) -> bool {
        self.failed_task().is_some_and(|task| task.stage == stage && task.phase == Phase::Reduce)
    }

    /// The stage in which the job has failed, if it keeps earlier stages' output for replay. The job's own input files
    /// need no keeping.
    pub(super) fn keeps_stage_output_for(&self) -> Option<u32> {
        let (TaskId { stage, phase, .. }, plan) = (self.failed_task()?, self.plan.as_ref()?);
        let needs_it = match phase {
            Phase::Describe | Phase::Inspect => false,
            Phase::Sample | Phase::Map => plan.graph().dependencies(stage).next().is_some(),
            Phase::Reduce => !plan.stages[stage as usize].broadcasts.is_empty(),
        };
        needs_it.then_some(stage)
    }

    /// Whether the job has failed, and keeps the input of the phase in which it did.
    pub(super) fn keeps_data_for_replay(&self) -> bool {
        self.keeps_stage_output_for().is_some()
            || self.failed_task().is_some_and(|it| it.phase == Phase::Reduce)
    }

    /// The task that the job has failed in, until it is cleaned up.
    fn failed_task(&self) -> Option<TaskId> {
        self.failure().filter(|_| !self.cleaned_up)?.task
    }
}
