//! A job's way from submission to the last clean-up.
//!
//! ```text
//!                Decided(Commit)                Finished               CleanedUp
//!  Submitted ─▶ Running ───────────▶ Publishing ─────────▶ CleaningUp ──────────▶ Done
//!                  │                     │ Decided(Fail):      ▲
//!                  │                     ▼ the store refuses   │ Finished
//!                  └──────────────────▶ Aborting ──────────────┘
//!                Decided(Fail or Cancel)
//! ```
//!
//! Whatever touches a store, or takes long, is an [`Operation`] for the caller. The next one follows from the job's
//! records alone, and each is idempotent, so a restart simply asks again.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use shufflebox_protocol::api::JobState;
use shufflebox_protocol::counters::Counters;
use shufflebox_protocol::description::Description;
use shufflebox_protocol::failure::{Failure, FailureKind, Result};
use shufflebox_protocol::graph::Sizes;
use shufflebox_protocol::ids::{JobId, TaskId};
use shufflebox_protocol::plan::Boundaries;
use shufflebox_protocol::store::StagedFile;
use shufflebox_protocol::units::Span;
use shufflebox_protocol::work::{Done, Sample};
use shufflebox_storage::output::TaskKey;

use super::job::{Job, OperationKind, OperationRetry};
use super::retry_policy::check_totals;
use super::{CompactList, Decision, Effect, Plan, Record, Rejection, Scheduler, StoredSplit, Time};

/// How long a finished job's details stay in memory after they were last requested.
const DETAILS_CACHE_TIME: Duration = Duration::from_secs(60);
const SHORTEST_RETRY_PAUSE: Duration = Duration::from_millis(200);
const LONGEST_RETRY_PAUSE: Duration = Duration::from_secs(10);

/// A job's lifecycle state. It follows from the job's records.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Lifecycle {
    /// Its end is not decided. It may be queued, planning or running tasks.
    Running,
    /// It is past its commit point, and its output is being published.
    Publishing,
    /// It has failed or was cancelled, and its staged output is being removed.
    Aborting,
    /// Users see it as finished. It may still keep data for replay, or have attempts that are stopping.
    CleaningUp,
    /// Its clean-up has finished, or has been given up.
    Done,
}

impl Lifecycle {
    /// Whether a job in this state may make the record. These are the arrows of the picture above.
    pub(super) fn allows(self, record: &Record) -> bool {
        match record {
            Record::Decided(Decision::Fail(_)) => matches!(self, Self::Running | Self::Publishing),
            Record::Finished => matches!(self, Self::Publishing | Self::Aborting),
            Record::CleanedUp => self == Self::CleaningUp,
            _ => self == Self::Running,
        }
    }
}

/// Work that the scheduler leaves to its caller, who answers with the record that is named here.
#[derive(Debug)]
pub enum Operation {
    /// Check the description against the spec, and claim the output folder. Answer with [`Record::Planned`].
    Plan {
        /// The component's description of its stages.
        description: Arc<Description>,
        /// The sizes that the component was given when it was described.
        sizes: Sizes,
        /// The plan whose provisional stages are to be replaced, if this is not the first round.
        earlier: Option<Arc<Plan>>,
    },
    /// Cut a stage's input into splits. Answer with [`Record::StageStarted`].
    StartStage {
        /// The job's plan.
        plan: Arc<Plan>,
        /// The index of the stage.
        stage: u32,
        /// The output of each earlier stage that this one reads or gets as a side file.
        dependencies: BTreeMap<u32, Vec<StagedFile>>,
    },
    /// Delete what stages wrote for later ones. Answer with [`Record::StageOutputRemoved`].
    RemoveStageOutput {
        /// The stages whose output nothing will read again.
        stages: Vec<u32>,
        /// Those stages' files.
        files: Vec<StagedFile>,
    },
    /// Cut the sampled keys into ranges. Answer with [`Record::BoundariesChosen`].
    ChooseBoundaries {
        /// One from each sample task.
        samples: Vec<Sample>,
        /// How many ranges to make.
        reducers: u32,
    },
    /// Find results of earlier runs for a stage to reuse: for its samples if those are still to run, and otherwise for
    /// its maps and reducers. Answer with [`Record::LookedUp`].
    LookUp {
        /// The job's plan.
        plan: Arc<Plan>,
        /// The index of the stage.
        stage: u32,
        /// What the samples or the maps read.
        splits: CompactList<StoredSplit>,
        /// The stage's key ranges. None if its samples are still to run.
        boundaries: Option<Arc<Boundaries>>,
        /// The output of the stages that it depends on.
        earlier: Vec<StagedFile>,
        /// The job's start time, as its guests see it.
        start_time: Time,
    },
    /// Commit the output. Answer with [`Record::Finished`].
    Publish {
        /// The job's plan, whose formats go into the manifest.
        plan: Arc<Plan>,
        /// The winners' files.
        files: Vec<StagedFile>,
        /// The job's counters, which go into the manifest too.
        counters: Box<Counters>,
        /// An incremental job's tasks, whose results are kept for the next run.
        tasks: Vec<(TaskKey, Option<Done>)>,
    },
    /// Keep what an incremental job has finished, and remove all else that is staged. Answer with [`Record::Finished`].
    KeepAndDiscard {
        /// The job's plan.
        plan: Arc<Plan>,
        /// The tasks that were looked up, each with its result if that is to be kept.
        tasks: Vec<(TaskKey, Option<Done>)>,
    },
    /// Remove all that is staged. Answer with [`Record::Finished`].
    Discard,
    /// Remove these files, and keep the stages' output for replay. Answer with [`Record::Finished`].
    DiscardOutput(Vec<StagedFile>),
    /// Remove what was kept, and what stopped attempts have written since. Answer with [`Record::CleanedUp`].
    CleanUp,
}

impl Scheduler {
    /// Cancels a job at a user's request.
    pub fn cancel(&mut self, now: Time, id: JobId) -> Result<(), Rejection> {
        self.now = now;
        let job = self.jobs.get(&id).ok_or(Rejection::Ended)?;
        match job.lifecycle() {
            Lifecycle::Running => self.decide(id, Decision::Cancel),
            Lifecycle::Publishing => return Err(Rejection::Committing),
            _ if matches!(job.decision, Some((Decision::Cancel, _))) => {}
            _ => return Err(Rejection::Ended),
        }
        self.place_tasks();
        Ok(())
    }

    /// Fails a job for a cause outside its tasks, unless its end is decided already. Its replay packs fail too.
    pub fn abort(&mut self, now: Time, id: JobId, failure: Box<Failure>) {
        self.now = now;
        if self.jobs.contains_key(&id) {
            self.fail_packs(id, &failure);
            self.fail(id, None, failure);
            self.place_tasks();
        }
    }

    /// Handles the outcome of the job's [`Effect::Operation`].
    pub fn operation_done(&mut self, now: Time, id: JobId, outcome: Result<Record>) {
        self.now = now;
        let job = self.job_mut(id);
        let kind = job.operation.take().expect("only an operation that was asked for is answered");
        match outcome {
            // The answer is of no use if the job has failed or been cancelled meanwhile.
            _ if kind == OperationKind::Planning && job.lifecycle() != Lifecycle::Running => {}
            Ok(Record::Finished) => self.finish(id),
            Ok(Record::CleanedUp) => self.mark_cleaned_up(id),
            Ok(record) => {
                job.retry = None;
                self.record(id, record);
                // Reused results count towards the job's limits too.
                if let Err(failure) = check_totals(&self.jobs[&id]) {
                    self.fail(id, None, failure);
                }
            }
            Err(failure) => self.operation_failed(id, failure),
        }
        self.advance(id);
        self.place_tasks();
    }

    /// The policy for a failing store: how long each state keeps trying, and what it does then.
    fn operation_failed(&mut self, id: JobId, failure: Box<Failure>) {
        tracing::warn!(job = %id, "{:?}", failure.message);
        let job = &self.jobs[&id];
        let failing_since = job.retry.as_ref().map_or(self.now, |retry| retry.failing_since);
        let failing_for = self.since(failing_since);
        let is_within = |timeout: Span| failing_for < timeout.0;
        let is_outage = failure.kind == FailureKind::StoreUnavailable;
        // A full disk is worth waiting out only for a job whose work is done.
        let is_transient = is_outage || failure.kind == FailureKind::Disk;

        match job.lifecycle() {
            Lifecycle::Running if is_outage && is_within(self.settings.store_timeout) => {}
            Lifecycle::Publishing if is_transient && self.settings.publish_timeout.is_none_or(is_within) => {}
            Lifecycle::Running | Lifecycle::Publishing => return self.decide(id, Decision::Fail(failure)),
            // The user should not wait for a failing discard. The clean-up will try again.
            Lifecycle::Aborting => return self.finish(id),
            Lifecycle::CleaningUp if is_transient && is_within(self.settings.store_timeout) => {}
            Lifecycle::CleaningUp => return self.mark_cleaned_up(id),
            Lifecycle::Done => unreachable!("a job that is done has no operation"),
        }
        let retry_at = self.now + failing_for.clamp(SHORTEST_RETRY_PAUSE, LONGEST_RETRY_PAUSE);
        self.job_mut(id).retry = Some(OperationRetry { failing_since, retry_at, failure });
    }

    /// Fails the job, unless its end is decided already.
    pub(super) fn fail(&mut self, id: JobId, task: Option<TaskId>, mut failure: Box<Failure>) {
        if self.jobs[&id].lifecycle() == Lifecycle::Running {
            failure.task = task;
            self.decide(id, Decision::Fail(failure));
        }
    }

    /// Settles how the job ends, and stops its attempts.
    fn decide(&mut self, id: JobId, decision: Decision) {
        self.stop_attempts(id, |_| true);
        self.job_mut(id).retry = None;
        self.record(id, Record::Decided(decision));
        self.wake_all_sources(id);
        self.advance(id);
    }

    /// Records that the output is published or discarded, which lets a queued job run.
    fn finish(&mut self, id: JobId) {
        self.job_mut(id).retry = None;
        self.record(id, Record::Finished);
        match self.jobs[&id].state() {
            JobState::Succeeded => self.totals.jobs_succeeded += 1,
            JobState::Cancelled => self.totals.jobs_cancelled += 1,
            _ => self.totals.jobs_failed += 1,
        }
        self.charge_quota(id);
        self.admit_jobs();
    }

    fn mark_cleaned_up(&mut self, id: JobId) {
        self.record(id, Record::CleanedUp);
        self.wake_all_sources(id);
        for attempt in &self.jobs[&id].ended_attempts {
            self.winners.remove(&attempt.id);
        }
    }

    /// Wakes the workers that have the stage's map output or have fetched some, since they may now release it.
    pub(super) fn wake_sources(&mut self, id: JobId, stage: u32) {
        self.effects.extend(self.jobs[&id].stages[&stage].holders().map(Effect::Wake));
    }

    fn wake_all_sources(&mut self, id: JobId) {
        for stage in self.jobs[&id].incomplete_stages.clone() {
            self.wake_sources(id, stage);
        }
    }

    /// Takes the job's next step, if it has one that is not a task. A job has one operation at a time.
    pub(super) fn advance(&mut self, id: JobId) {
        let job = &self.jobs[&id];
        if job.operation.is_some() || job.retry.as_ref().is_some_and(|retry| self.now < retry.retry_at) {
            return;
        }
        let (kind, operation) = match job.lifecycle() {
            Lifecycle::Running if let Err(failure) = job.check_columns().and_then(|()| job.check_keys()) => {
                return self.fail(id, None, failure);
            }
            Lifecycle::Running if job.is_complete() => return self.decide(id, Decision::Commit),
            Lifecycle::Running => (OperationKind::Planning, job.next_planning()),
            Lifecycle::Publishing => (OperationKind::Closing, Some(job.publishing())),
            Lifecycle::Aborting => (OperationKind::Closing, self.discarding(job)),
            Lifecycle::CleaningUp => {
                (OperationKind::Closing, self.is_due_for_clean_up(job).then_some(Operation::CleanUp))
            }
            Lifecycle::Done => return,
        };
        if let Some(operation) = operation {
            self.effects.push(Effect::Operation { job: id, submission: job.submission.clone(), operation });
            self.job_mut(id).operation = Some(kind);
        }
    }

    /// The operation that removes a failed or cancelled job's staged files. None while stopped attempts may still be
    /// writing.
    fn discarding(&self, job: &Job) -> Option<Operation> {
        let needs_stage_output = !self.replay_time(job).is_zero() && job.keeps_stage_output_for().is_some();
        self.has_stopped_writing(job).then(|| match job.plan.clone() {
            Some(plan) if job.submission.spec.incremental => {
                Operation::KeepAndDiscard { plan, tasks: job.tasks_to_keep() }
            }
            _ if needs_stage_output => Operation::DiscardOutput(job.files.clone()),
            _ => Operation::Discard,
        })
    }

    fn is_due_for_clean_up(&self, job: &Job) -> bool {
        self.has_stopped_writing(job)
            && !job.is_packing()
            && job.finished_at.is_some_and(|at| self.since(at) >= self.replay_time(job))
    }

    /// How long after its end the job keeps the input of the phase in which it failed.
    fn replay_time(&self, job: &Job) -> Duration {
        if job.keeps_data_for_replay() { self.settings.keep_failed_data_for.0 } else { Duration::ZERO }
    }

    /// Whether the job's stopped attempts have gone, or `worker_timeout` has passed since its end was decided.
    fn has_stopped_writing(&self, job: &Job) -> bool {
        let is_overdue =
            |(_, decided_at): &(_, Time)| self.since(*decided_at) > self.settings.worker_timeout.0;
        job.stopping.is_empty() || job.decision.as_ref().is_some_and(is_overdue)
    }

    /// What a tick does for one job: forgets it, fails it for lack of workers, or starts an operation that is due.
    pub(super) fn tick_job(&mut self, id: JobId) {
        let job = &self.jobs[&id];
        if job.is_retired() && self.since(job.last_accessed_at) > DETAILS_CACHE_TIME {
            self.jobs.remove(&id);
            return;
        }
        let lack = self.lack_of_capacity(job);
        let since = lack.as_ref().map(|_| job.unplaceable_since.unwrap_or(self.now));
        self.job_mut(id).unplaceable_since = since;
        let timeout = self.settings.no_capacity_timeout;
        if let Some(lack) = lack.filter(|_| since.is_some_and(|since| self.since(since) >= timeout.0)) {
            let failure = FailureKind::NoCapacity.because(format_args!("waited {timeout} for {lack}"));
            self.fail_packs(id, &failure);
            self.fail(id, None, failure);
        }
        self.advance(id);
    }
}

impl Job {
    /// The job's lifecycle state, derived from its records.
    pub(super) fn lifecycle(&self) -> Lifecycle {
        match &self.decision {
            _ if self.cleaned_up => Lifecycle::Done,
            _ if self.finished_at.is_some() => Lifecycle::CleaningUp,
            Some((Decision::Commit, _)) => Lifecycle::Publishing,
            Some((Decision::Fail(_) | Decision::Cancel, _)) => Lifecycle::Aborting,
            None => Lifecycle::Running,
        }
    }

    /// Whether it is past its commit point, and its output is being published.
    pub fn is_publishing(&self) -> bool {
        self.lifecycle() == Lifecycle::Publishing
    }

    /// Whether nothing more will happen to the job, unless someone asks for a replay pack.
    pub(super) fn is_retired(&self) -> bool {
        self.lifecycle() == Lifecycle::Done && !self.is_packing()
    }

    /// Whether a finished job has replay packs running or pending. Any running attempt counts, since a finished job has
    /// no other kind.
    pub(super) fn is_packing(&self) -> bool {
        !self.running.is_empty() || !self.pending_packs.is_empty()
    }

    /// Fails once every map of a stage has reported, if a declared column was in none of their files. With `--first`,
    /// not every file is read, so a missing column only gives a warning.
    fn check_columns(&self) -> Result<()> {
        let reads_all = self.submission.spec.first.is_none();
        let mut mapped = self.stages.values().filter(|stage| reads_all && stage.maps.all_won());
        mapped.try_for_each(|stage| stage.tables.check_complete())
    }

    /// Fails if a complete stage has two keys, in different reducers, that `strict_keys` does not allow together.
    fn check_keys(&self) -> Result<()> {
        let clash = self.stages.values().find_map(|stage| stage.clash.as_ref());
        clash.map_or(Ok(()), |clash| Err(clash.failure(None)))
    }

    fn publishing(&self) -> Operation {
        let plan = self.plan.clone().expect("a job commits only once it is planned");
        let (files, counters) = (self.files.clone(), self.counters.clone().into());
        Operation::Publish { plan, files, counters, tasks: self.tasks_to_keep() }
    }
}
