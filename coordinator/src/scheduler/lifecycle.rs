//! A job's way from submission to the last clean-up.
//!
//! Whatever touches a store, or takes long, is a [`Chore`] for the caller. The next one follows from
//! the job's records alone, and each can be done twice, so a restart simply asks again.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use shufflebox_protocol::api::{AttemptState, JobState};
use shufflebox_protocol::counters::Counters;
use shufflebox_protocol::description::Description;
use shufflebox_protocol::failure::{Failure, FailureKind, Fallible};
use shufflebox_protocol::ids::{JobId, Phase, TaskId, TenantName};
use shufflebox_protocol::store::{Location, StagedFile};
use shufflebox_protocol::work::Sample;
use shufflebox_storage::path::overlap;

use super::job::{Errand, Job, StoreTrouble};
use super::{Command, Decision, Entry, Outline, Record, Scheduler, Submission, Time};

/// How long a finished job's details stay in memory after the last question about them.
const DETAILS_CACHE_TIME: Duration = Duration::from_secs(60);
const STORE_RETRY_PAUSES: [Duration; 2] = [Duration::from_millis(200), Duration::from_secs(10)];

/// Each names the record that says it is done.
#[derive(Debug)]
pub enum Chore {
    /// `Outlined`: check the description against the spec, and prepare the output folder.
    Outline(Arc<Description>),
    /// `Split`: plan a stage's tasks. Nothing will read the `spent` handovers again.
    Split { outline: Arc<Outline>, stage: usize, handovers: Vec<StagedFile>, spent: Vec<StagedFile> },
    /// `Bounded`.
    Bound { samples: Vec<Sample>, reducers: u32 },
    /// `Finished`.
    Publish { files: Vec<StagedFile>, counters: Counters },
    /// `Finished`: remove all that is staged.
    Discard,
    /// `Finished`: remove these, and keep the handovers for replay.
    DiscardOnly(Vec<StagedFile>),
    /// `Swept`: remove what was kept, and what stopped attempts have written since.
    Sweep,
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Refusal {
    #[error("the output folder {0:?} is in use by a job that has not finished")]
    OutputClaimed(String),
    #[error("the tenant has {0} jobs queued already; the admin can raise max_queued_jobs")]
    QueueFull(u32),
    #[error("the job is publishing its output, and can no longer be cancelled")]
    Committing,
    #[error("the job has ended already")]
    Ended,
}

impl Scheduler {
    pub fn submit(&mut self, now: Time, id: JobId, submission: Submission) -> Result<(), Refusal> {
        self.now = now;
        if self.claimant(&submission.output).is_some() {
            return Err(Refusal::OutputClaimed(submission.spec.output.clone()));
        }
        let policy = self.tenants.entry(submission.tenant.clone()).or_default().policy;
        let (running, queued) = self.count_jobs(&submission.tenant);
        if running >= policy.max_running_jobs && queued >= policy.max_queued_jobs {
            return Err(Refusal::QueueFull(queued));
        }
        let submission = Arc::new(submission);
        self.jobs.insert(id, Job::new(id, submission.clone(), now));
        self.record(id, Record::Submitted(submission));
        self.admit_jobs();
        self.place_tasks();
        Ok(())
    }

    pub fn cancel(&mut self, now: Time, id: JobId) -> Result<(), Refusal> {
        self.now = now;
        let job = self.jobs.get(&id).ok_or(Refusal::Ended)?;
        match &job.decision {
            None => self.decide(id, Decision::Cancel),
            Some((Decision::Cancel, _)) => {}
            Some((Decision::Commit, _)) if job.finished_at.is_none() => return Err(Refusal::Committing),
            Some(_) => return Err(Refusal::Ended),
        }
        self.place_tasks();
        Ok(())
    }

    /// Takes up a job that [`Job::replay`] has read from the journal, unless it is here already.
    pub fn restore(&mut self, now: Time, jobs: impl IntoIterator<Item = Job>) {
        self.now = now;
        for job in jobs {
            let id = job.id;
            if !self.jobs.contains_key(&id) {
                let won = job.ended.iter().filter(|attempt| attempt.state == AttemptState::Won && !job.swept);
                self.winners.extend(won.map(|attempt| attempt.id));
                self.tenants.entry(job.tenant().clone()).or_default();
                self.jobs.insert(id, Job { last_asked_about: now, ..job });
                self.advance(id);
            }
        }
        self.admit_jobs();
    }

    /// Keeps a finished job in memory for a while longer, and says whether it is there.
    pub fn ask_about(&mut self, now: Time, id: JobId) -> bool {
        self.jobs.get_mut(&id).map(|job| job.last_asked_about = now).is_some()
    }

    /// Drops a tenant, unless one of its jobs still keeps something.
    pub fn forget_tenant(&mut self, name: &TenantName) {
        self.jobs.retain(|_, job| job.tenant() != name || !job.is_history());
        if self.jobs.values().all(|job| job.tenant() != name) {
            self.tenants.remove(name);
        }
    }

    /// The unfinished job whose output holds this path, or lies under it.
    pub fn claimant(&self, at: &Location) -> Option<JobId> {
        let overlaps = |output: &Location| output.store == at.store && overlap(&at.path, &output.path);
        let mut writers = self.unfinished_jobs().filter(|job| !job.submission.spec.plan_only);
        writers.find(|job| overlaps(&job.submission.output)).map(|job| job.id)
    }

    pub fn chore_done(&mut self, now: Time, id: JobId, outcome: Fallible<Record>) {
        self.now = now;
        let job = self.job_mut(id);
        let was_planning = job.chore.take() == Some(Errand::Planning);
        match outcome {
            // A plan is of no use to a job that was cancelled meanwhile.
            _ if was_planning && job.decision.is_some() => {}
            Ok(Record::Finished) => self.finish(id),
            Ok(Record::Swept) => self.sweep(id),
            Ok(record) => {
                job.store_trouble = None;
                self.record(id, record);
            }
            Err(failure) => self.chore_failed(id, failure),
        }
        self.advance(id);
        self.place_tasks();
    }

    fn chore_failed(&mut self, id: JobId, failure: Box<Failure>) {
        tracing::warn!(job = %id, "{:?}", failure.message);
        let (now, job) = (self.now, &self.jobs[&id]);
        let since = job.store_trouble.as_ref().map_or(now, |trouble| trouble.since);
        // A full disk is worth waiting out only for a job that has no way back.
        let may_pass = failure.kind == FailureKind::StoreUnavailable
            || (failure.kind == FailureKind::Disk && job.decision.is_some());
        let give_up = !may_pass || self.since(since) >= self.settings.store_timeout.0;
        match &job.decision {
            _ if job.finished_at.is_some() && give_up => self.sweep(id),
            // The sweep will try again.
            Some((Decision::Fail(_) | Decision::Cancel, _)) if job.finished_at.is_none() => self.finish(id),
            Some((Decision::Commit, _)) if !may_pass => self.decide(id, Decision::Fail(failure)),
            None if give_up => self.decide(id, Decision::Fail(failure)),
            _ => {
                let [shortest, longest] = STORE_RETRY_PAUSES;
                let retry_at = now + self.since(since).clamp(shortest, longest);
                self.job_mut(id).store_trouble = Some(StoreTrouble { since, retry_at, failure });
            }
        }
    }

    /// Fails the job, unless its end is decided already.
    pub(super) fn fail(&mut self, id: JobId, task: Option<TaskId>, mut failure: Box<Failure>) {
        if self.jobs[&id].decision.is_none() {
            failure.task = task;
            self.decide(id, Decision::Fail(failure));
        }
    }

    fn decide(&mut self, id: JobId, decision: Decision) {
        self.stop_attempts(id, |_| true);
        self.job_mut(id).store_trouble = None;
        self.record(id, Record::Decided(decision));
        self.wake_sources(id);
        self.advance(id);
    }

    fn finish(&mut self, id: JobId) {
        self.job_mut(id).store_trouble = None;
        self.record(id, Record::Finished);
        match self.jobs[&id].state() {
            JobState::Succeeded => self.totals.jobs_succeeded += 1,
            JobState::Cancelled => self.totals.jobs_cancelled += 1,
            _ => self.totals.jobs_failed += 1,
        }
        self.admit_jobs();
    }

    fn sweep(&mut self, id: JobId) {
        self.record(id, Record::Swept);
        self.wake_sources(id);
        for attempt in &self.jobs[&id].ended {
            self.winners.remove(&attempt.id);
        }
    }

    /// They may have map output to release.
    pub(super) fn wake_sources(&mut self, id: JobId) {
        let sources = self.jobs[&id].stages.last().into_iter().flat_map(|stage| stage.sources.keys());
        self.commands.extend(sources.copied().map(Command::Wake));
    }

    /// Takes the job's next step, if it has one that is not a task.
    pub(super) fn advance(&mut self, id: JobId) {
        let job = &self.jobs[&id];
        if job.chore.is_some()
            || job.store_trouble.as_ref().is_some_and(|trouble| self.now < trouble.retry_at)
        {
            return;
        }
        let chore = match &job.decision {
            None if job.is_complete() => return self.decide(id, Decision::Commit),
            None => job.planning_chore(),
            Some((decision, at)) => self.closing_chore(job, decision, *at),
        };
        if let Some(chore) = chore {
            let job = self.job_mut(id);
            job.chore = Some(if job.decision.is_none() { Errand::Planning } else { Errand::Closing });
            let submission = job.submission.clone();
            self.commands.push(Command::Chore { job: id, submission, chore });
        }
    }

    fn closing_chore(&self, job: &Job, decision: &Decision, decided_at: Time) -> Option<Chore> {
        let keep_for =
            job.phase_kept_for_replay().map_or(Duration::ZERO, |_| self.settings.keep_failed_data_for.0);
        let is_quiet = job.stopping.is_empty() || self.since(decided_at) > self.settings.worker_timeout.0;
        if let Some(finished_at) = job.finished_at {
            let is_packing = !job.running.is_empty() || !job.pending_packs.is_empty();
            let is_due = !job.swept && is_quiet && !is_packing && self.since(finished_at) >= keep_for;
            is_due.then_some(Chore::Sweep)
        } else if *decision == Decision::Commit {
            Some(Chore::Publish { files: job.files.clone(), counters: job.counters.clone() })
        } else if !keep_for.is_zero() && job.phase_kept_for_replay() != Some(Phase::Reduce) {
            is_quiet.then(|| Chore::DiscardOnly(job.files.clone()))
        } else {
            is_quiet.then_some(Chore::Discard)
        }
    }

    pub(super) fn check_on_job(&mut self, id: JobId) {
        let job = &self.jobs[&id];
        if job.is_history() && self.since(job.last_asked_about) > DETAILS_CACHE_TIME {
            self.jobs.remove(&id);
            return;
        }
        let lack = self.lack_of_capacity(job);
        let since = lack.as_ref().map(|_| job.unplaceable_since.unwrap_or(self.now));
        self.job_mut(id).unplaceable_since = since;
        let timeout = self.settings.no_capacity_timeout;
        if let Some(lack) = lack.filter(|_| since.is_some_and(|since| self.since(since) >= timeout.0)) {
            let failure = FailureKind::NoCapacity.because(format_args!("waited {timeout} for {lack}"));
            self.fail_pending_packs(id, &failure);
            self.fail(id, None, failure);
        }
        self.advance(id);
    }

    pub(super) fn admit_jobs(&mut self) {
        let mut running = BTreeMap::<TenantName, u32>::new();
        let mut unfinished: Vec<_> = self.jobs.values_mut().filter(|job| job.finished_at.is_none()).collect();
        // Those that have started go first, so that a restart admits the same ones again.
        unfinished.sort_by_key(|job| {
            (!job.admitted, job.started_at.is_none(), Reverse(job.submission.spec.priority), job.submitted_at)
        });
        for job in unfinished {
            let running = running.entry(job.tenant().clone()).or_default();
            job.admitted |= *running < self.tenants[job.tenant()].policy.max_running_jobs;
            *running += u32::from(job.admitted);
        }
    }

    /// The tenant's running and queued jobs.
    pub(super) fn count_jobs(&self, tenant: &TenantName) -> (u32, u32) {
        let jobs = self.unfinished_jobs().filter(|job| job.tenant() == tenant);
        jobs.fold((0, 0), |(running, queued), job| {
            (running + u32::from(job.admitted), queued + u32::from(!job.admitted))
        })
    }
}

impl Job {
    /// The job that these records tell of, unless they are not a job's.
    pub fn replay(id: JobId, entries: &[Entry]) -> Option<Self> {
        let Entry { at, record: Record::Submitted(submission) } = entries.first()? else { return None };
        let mut job = Self::new(id, submission.clone(), *at);
        entries.iter().for_each(|entry| job.apply(entry));
        Some(job)
    }

    /// Nothing more will happen to it, unless someone asks.
    fn is_history(&self) -> bool {
        self.swept && self.running.is_empty() && self.pending_packs.is_empty()
    }

    fn is_complete(&self) -> bool {
        let (Some(outline), Some(stage)) = (&self.outline, self.stages.last()) else { return false };
        self.submission.spec.plan_only || (self.stages.len() == outline.stages.len() && stage.is_complete())
    }

    fn planning_chore(&self) -> Option<Chore> {
        let Some(outline) = self.outline.clone() else { return self.description.clone().map(Chore::Outline) };
        match self.stages.last() {
            Some(stage) if stage.boundaries.is_none() => stage.samplers.all_won().then(|| Chore::Bound {
                samples: stage.samples.values().cloned().collect(),
                reducers: stage.reducers.count(),
            }),
            Some(stage) if !stage.is_complete() => None,
            _ => {
                let mut earlier = self.stages.iter().rev().map(|it| it.handovers.values().cloned().collect());
                let (handovers, spent) =
                    (earlier.next().unwrap_or_default(), earlier.next().unwrap_or_default());
                Some(Chore::Split { outline, stage: self.stages.len(), handovers, spent })
            }
        }
    }
}
