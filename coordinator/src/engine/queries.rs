//! Questions about jobs and the cluster. A job's status never shows what a crash could undo.

use std::sync::Arc;

use shufflebox_protocol::api::{
    AttemptLog, AttemptStatus, JobState, JobStatus, PieceStatus, SplitStatus, TenantShare, UsageRecord,
    WorkerStatus,
};
use shufflebox_protocol::ids::{Digest, JobId, TaskId, TenantName};
use shufflebox_protocol::plan::Piece;
use shufflebox_protocol::spec::JobSpec;
use shufflebox_protocol::store::Location;

use super::archive::{self, Summary};
use super::{Engine, EngineError, Result, State, Totals, blocking, no_such_job};
use crate::scheduler::{Job, Scheduler};

#[derive(Debug)]
pub struct Page<T> {
    pub items: Vec<T>,
    /// The cursor for the rest, if there is more.
    pub next: Option<u64>,
}

impl<T> Page<T> {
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
}

impl Engine {
    pub fn owner(&self, job: JobId) -> Option<TenantName> {
        self.0.state.lock().archive.get(job)?.tenant.clone()
    }

    pub async fn status(&self, job: JobId) -> Result<JobStatus> {
        let status = self.step(|state, _| state.status(state.archive.get(job)?));
        self.0.journal.synced().await?;
        status.ok_or_else(|| no_such_job(job))
    }

    /// Waits for the job's end.
    pub async fn finished(&self, job: JobId) -> Result<JobStatus> {
        let end = self.step(|state, _| {
            let is_unfinished = state.archive.get(job).is_some_and(|summary| summary.status.is_none());
            is_unfinished.then(|| state.awaited_ends.entry(job).or_default().clone())
        });
        if let Some(end) = end {
            self.unless_stopping(end.cancelled()).await?;
        }
        self.status(job).await
    }

    /// Newest first.
    pub async fn jobs(
        &self,
        tenant: Option<&TenantName>,
        in_state: Option<JobState>,
        cursor: Option<u64>,
        limit: usize,
    ) -> Result<Page<JobStatus>> {
        let page = self.step(|state, _| {
            let state_of = |summary: &Summary| match &summary.status {
                Some(status) => Some(status.state),
                None => state.scheduler.job(summary.id).map(Job::state),
            };
            let jobs = (state.archive.newest_first(cursor.unwrap_or(u64::MAX)))
                .filter(|(_, summary)| tenant.is_none() || summary.tenant.as_ref() == tenant)
                .filter(|(_, summary)| in_state.is_none() || state_of(summary) == in_state);
            Page::of(jobs.filter_map(|(position, summary)| Some((position, state.status(summary)?))), limit)
        });
        self.0.journal.synced().await?;
        Ok(page)
    }

    pub async fn spec(&self, job: JobId) -> Result<Arc<JobSpec>> {
        self.details(job, |_, job| job.submission.spec.clone()).await
    }

    /// Those that have ended, in that order, and then those that run.
    pub async fn attempts(
        &self,
        job: JobId,
        cursor: Option<u64>,
        limit: usize,
    ) -> Result<Page<AttemptStatus>> {
        let from = cursor.unwrap_or(0);
        let numbers = from..u64::MAX;
        self.details(job, |scheduler, job| {
            Page::of(numbers.zip(scheduler.attempts(job, from as usize, 1)), limit)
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

    pub async fn partition_bytes(&self, job: JobId, stage: u32) -> Result<Vec<u64>> {
        self.details(job, |_, job| job.partition_bytes(stage)).await
    }

    /// Of every stage that has begun.
    pub async fn splits(&self, job: JobId, cursor: Option<u64>, limit: usize) -> Result<Page<SplitStatus>> {
        let piece = |it: &Piece| PieceStatus {
            file: it.file.shown.clone(),
            start: it.start,
            length: it.end - it.start,
        };
        self.details(job, |_, job| {
            let rest = (0..).zip(job.splits()).skip(cursor.unwrap_or(0) as usize);
            let statuses = rest.map(|(number, (task, split))| {
                (number, SplitStatus { task, pieces: split.pieces.iter().map(piece).collect() })
            });
            Page::of(statuses, limit)
        })
        .await
    }

    /// Of the attempts that logged something.
    pub async fn logs(
        &self,
        job: JobId,
        task: Option<TaskId>,
        cursor: Option<u64>,
        limit: usize,
    ) -> Result<Page<AttemptLog>> {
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

    /// Oldest first.
    pub async fn usage(
        &self,
        tenant: Option<&TenantName>,
        cursor: Option<u64>,
        limit: usize,
    ) -> Result<Page<UsageRecord>> {
        self.0.journal.synced().await?;
        let (journal, tenant) = (self.0.journal.clone(), tenant.cloned());
        blocking(move || archive::usage(&journal, tenant.as_ref(), cursor.unwrap_or(0), limit)).await
    }

    pub fn workers(&self) -> Vec<WorkerStatus> {
        self.0.state.lock().scheduler.workers()
    }

    pub fn shares(&self) -> Vec<TenantShare> {
        self.0.state.lock().scheduler.shares()
    }

    pub fn totals(&self) -> Totals {
        self.0.state.lock().scheduler.totals()
    }

    /// The unfinished job whose output holds this path, or lies under it.
    pub fn claimant(&self, location: &Location) -> Option<JobId> {
        self.0.state.lock().scheduler.claimant(location)
    }

    /// Whether an unfinished job of the tenant's does.
    pub fn uses_component(&self, tenant: &TenantName, digest: Digest) -> bool {
        let state = self.0.state.lock();
        let mut jobs = state.scheduler.unfinished_jobs().filter(|job| job.tenant() == tenant);
        jobs.any(|job| job.submission.spec.components().is_some_and(|digests| digests.contains(&digest)))
    }

    pub(super) async fn details<T>(&self, id: JobId, read: impl FnOnce(&Scheduler, &Job) -> T) -> Result<T> {
        self.load(id).await?;
        let scheduler = &self.0.state.lock().scheduler;
        Ok(read(scheduler, scheduler.job(id).ok_or_else(|| no_such_job(id))?))
    }

    /// Brings a finished job back from the journal, if the scheduler has let go of it.
    pub(super) async fn load(&self, id: JobId) -> Result<()> {
        self.owner(id).ok_or_else(|| no_such_job(id))?;
        if !self.step(|state, now| state.scheduler.ask_about(now, id)) {
            self.0.journal.synced().await?;
            let journal = self.0.journal.clone();
            let job = blocking(move || archive::replay(&journal, id)).await?;
            self.step(|state, now| state.scheduler.restore(now, [job]));
        }
        Ok(())
    }
}
