//! Questions about jobs and the cluster. A job's status never shows what a crash could undo.

use std::sync::Arc;

use shufflebox_protocol::api::{
    AttemptLog, AttemptStatus, DepartedWorker, JobState, JobStatus, PieceStatus, SplitStatus, TenantShare,
    UsageRecord, WorkerStatus,
};
use shufflebox_protocol::ids::{Digest, JobId, TaskId, TenantName};
use shufflebox_protocol::plan::Piece;
use shufflebox_protocol::spec::JobSpec;
use shufflebox_protocol::store::Location;

use super::job_index::{self, Summary};
use super::{Engine, EngineError, Result, State, Totals, blocking, no_such_job};
use crate::scheduler::{Job, Scheduler};

/// One page of a list, with a numeric cursor. The routes turn it into the API's page.
#[derive(Debug)]
pub struct CursorPage<T> {
    /// At most as many as were asked for.
    pub items: Vec<T>,
    /// The cursor for the rest, if there is more.
    pub next: Option<u64>,
}

impl<T> CursorPage<T> {
    /// The first `limit` items, each of which comes with its cursor.
    pub(super) fn of(items: impl IntoIterator<Item = (u64, T)>, limit: usize) -> Self {
        let mut items = items.into_iter();
        let page = items.by_ref().take(limit).map(|(_, item)| item).collect();
        Self { items: page, next: items.next().map(|(cursor, _)| cursor) }
    }
}

impl State {
    fn status(&self, summary: &Summary) -> Option<JobStatus> {
        summary.status.clone().or_else(|| Some(self.scheduler.status(self.scheduler.job(summary.id)?)))
    }

    /// Whether the job's name, id or output folder holds `text`, which is in lower case.
    fn mentions(&self, summary: &Summary, text: &str) -> bool {
        let name = match &summary.status {
            Some(status) => status.name.clone(),
            None => self.scheduler.job(summary.id).and_then(Job::name),
        };
        let fields = [&name.unwrap_or_default(), &summary.id.to_string(), &summary.output];
        fields.iter().any(|field| field.to_lowercase().contains(text))
    }
}

impl Engine {
    /// The job's tenant. None if there is no such job.
    pub fn owner(&self, job: JobId) -> Option<TenantName> {
        self.0.state.lock().job_index.get(job)?.tenant.clone()
    }

    /// The job's status, once all that it shows is on disk.
    pub async fn status(&self, job: JobId) -> Result<JobStatus> {
        let status = self.step(|state, _| state.status(state.job_index.get(job)?));
        self.0.journal.synced().await?;
        status.ok_or_else(|| no_such_job(job))
    }

    /// Waits for the job's end, and gives its final status.
    pub async fn finished(&self, job: JobId) -> Result<JobStatus> {
        let end = self.step(|state, _| {
            let is_unfinished = state.job_index.get(job).is_some_and(|summary| summary.status.is_none());
            is_unfinished.then(|| state.awaited_ends.entry(job).or_default().clone())
        });
        if let Some(end) = end {
            self.unless_stopping(end.cancelled()).await?;
        }
        self.status(job).await
    }

    /// A page of jobs, the newest first, of one tenant or of all.
    pub async fn jobs(
        &self,
        tenant: Option<&TenantName>,
        in_state: Option<JobState>,
        cursor: Option<u64>,
        limit: usize,
    ) -> Result<CursorPage<JobStatus>> {
        self.search_jobs(tenant, in_state, "", cursor, limit).await
    }

    /// Like [`Self::jobs`], but only those with `text` in their name, id or output folder, ignoring case.
    pub async fn search_jobs(
        &self,
        tenant: Option<&TenantName>,
        in_state: Option<JobState>,
        text: &str,
        cursor: Option<u64>,
        limit: usize,
    ) -> Result<CursorPage<JobStatus>> {
        let text = text.to_lowercase();
        let page = self.step(|state, _| {
            let state_of = |summary: &Summary| match &summary.status {
                Some(status) => Some(status.state),
                None => state.scheduler.job(summary.id).map(Job::state),
            };
            let jobs = (state.job_index.newest_first(cursor.unwrap_or(u64::MAX)))
                .filter(|(_, summary)| tenant.is_none() || summary.tenant.as_ref() == tenant)
                .filter(|(_, summary)| in_state.is_none() || state_of(summary) == in_state)
                .filter(|(_, summary)| text.is_empty() || state.mentions(summary, &text));
            CursorPage::of(
                jobs.filter_map(|(position, summary)| Some((position, state.status(summary)?))),
                limit,
            )
        });
        self.0.journal.synced().await?;
        Ok(page)
    }

    /// The job's spec, as it was accepted.
    pub async fn spec(&self, job: JobId) -> Result<Arc<JobSpec>> {
        self.details(job, |_, job| job.submission.spec.clone()).await
    }

    /// A page of the job's attempts: those that have ended, in that order, and then those that run.
    pub async fn attempts(
        &self,
        job: JobId,
        cursor: Option<u64>,
        limit: usize,
    ) -> Result<CursorPage<AttemptStatus>> {
        let from = cursor.unwrap_or(0);
        let numbers = from..u64::MAX;
        self.details(job, |scheduler, job| {
            CursorPage::of(numbers.zip(scheduler.attempts(job, from as usize, 1)), limit)
        })
        .await
    }

    /// At most `limit` attempts, spread evenly over all of them.
    pub async fn timeline(&self, job: JobId, limit: usize) -> Result<Vec<AttemptStatus>> {
        self.details(job, |scheduler, job| {
            let step = job.attempt_count().div_ceil(limit.max(1)).max(1);
            scheduler.attempts(job, 0, step).take(limit).collect()
        })
        .await
    }

    /// How much each of the stage's reducers has read, once it has finished.
    pub async fn partition_bytes(&self, job: JobId, stage: u32) -> Result<Vec<Option<u64>>> {
        self.details(job, |_, job| job.partition_bytes(stage)).await
    }

    /// A page of what the map tasks read, over every stage that has started.
    pub async fn splits(
        &self,
        job: JobId,
        cursor: Option<u64>,
        limit: usize,
    ) -> Result<CursorPage<SplitStatus>> {
        let piece = |it: &Piece| PieceStatus {
            file: it.file.shown.clone(),
            start: it.start,
            length: it.end - it.start,
        };
        self.details(job, |_, job| {
            let first = cursor.unwrap_or(0);
            let statuses =
                (first..u64::MAX).zip(job.splits(first as usize)).map(|(number, (task, split))| {
                    (number, SplitStatus { task, pieces: split.pieces.iter().map(piece).collect() })
                });
            CursorPage::of(statuses, limit)
        })
        .await
    }

    /// A page of the logs of the job, or of one of its tasks. An attempt that logged nothing is left out.
    pub async fn logs(
        &self,
        job: JobId,
        task: Option<TaskId>,
        cursor: Option<u64>,
        limit: usize,
    ) -> Result<CursorPage<AttemptLog>> {
        self.owner(job).ok_or_else(|| no_such_job(job))?;
        if let Some(task) = task
            && !self.details(job, |_, job| job.has_task(task)).await?
        {
            return Err(EngineError::NotFound(format!("{job} has not come to a task {task}")));
        }
        let logs = self.0.logs.clone();
        let page = blocking(move || logs.read(job, task, cursor.unwrap_or(0), limit)).await;
        page.map_err(|error| EngineError::Unavailable(format!("cannot read the logs of {job}: {error}")))
    }

    /// A page of usage records, the oldest first, of one tenant or of all.
    pub async fn usage(
        &self,
        tenant: Option<&TenantName>,
        cursor: Option<u64>,
        limit: usize,
    ) -> Result<CursorPage<UsageRecord>> {
        self.0.journal.synced().await?;
        let (journal, tenant) = (self.0.journal.clone(), tenant.cloned());
        blocking(move || job_index::usage(&journal, tenant.as_ref(), cursor.unwrap_or(0), limit)).await
    }

    /// Every registered worker.
    pub fn workers(&self) -> Vec<WorkerStatus> {
        self.0.state.lock().scheduler.workers()
    }

    /// The last workers that left or were lost since the coordinator started.
    pub fn departed_workers(&self) -> Vec<DepartedWorker> {
        self.0.state.lock().scheduler.departed_workers()
    }

    /// What each tenant uses and waits for.
    pub fn shares(&self) -> Vec<TenantShare> {
        self.0.state.lock().scheduler.shares()
    }

    /// Counts of events since the coordinator started.
    pub fn totals(&self) -> Totals {
        self.0.state.lock().scheduler.totals()
    }

    /// The unfinished job whose output holds this path, or lies under it.
    pub fn claimant(&self, location: &Location) -> Option<JobId> {
        self.0.state.lock().scheduler.claimant(location)
    }

    /// Whether an unfinished job of the tenant's runs the component.
    pub fn uses_component(&self, tenant: &TenantName, digest: Digest) -> bool {
        let state = self.0.state.lock();
        let mut jobs = state.scheduler.unfinished_jobs().filter(|job| job.tenant() == tenant);
        jobs.any(|job| job.submission.spec.components().is_some_and(|digests| digests.contains(&digest)))
    }

    /// Reads from a job's full state, which is loaded from the journal if need be.
    pub(super) async fn details<T>(&self, id: JobId, read: impl FnOnce(&Scheduler, &Job) -> T) -> Result<T> {
        self.load(id).await?;
        let scheduler = &self.0.state.lock().scheduler;
        Ok(read(scheduler, scheduler.job(id).ok_or_else(|| no_such_job(id))?))
    }

    /// Brings a finished job back from the journal, if the scheduler no longer has it in memory.
    pub(super) async fn load(&self, id: JobId) -> Result<()> {
        self.owner(id).ok_or_else(|| no_such_job(id))?;
        if !self.step(|state, now| state.scheduler.keep_in_memory(now, id)) {
            self.0.journal.synced().await?;
            let journal = self.0.journal.clone();
            let job = blocking(move || job_index::replay(&journal, id)).await?;
            self.step(|state, now| state.scheduler.restore(now, [job]));
        }
        Ok(())
    }
}
