//! Admission: accepting submitted and restored jobs, and enforcing each tenant's limit on running jobs.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

use shufflebox_protocol::api::AttemptState;
use shufflebox_protocol::ids::{JobId, TenantName};
use shufflebox_protocol::spec::JobSpec;
use shufflebox_protocol::store::Location;
use shufflebox_storage::path::overlap;

use super::{Job, Record, Scheduler, Submission, Time};

/// Why the scheduler turns down a submission or a cancellation.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Rejection {
    /// Another job writes to this output folder, or to one that overlaps it.
    #[error("the output folder {0:?} is in use by a job that has not finished")]
    OutputClaimed(String),
    /// The tenant has this many jobs queued, which is its limit.
    #[error("the tenant has {0} jobs queued already; the admin can raise max_queued_jobs")]
    QueueFull(u32),
    /// The job is past its commit point.
    #[error("the job is publishing its output, and can no longer be cancelled")]
    Committing,
    /// The job has succeeded or failed.
    #[error("the job has ended already")]
    Ended,
}

impl Scheduler {
    /// Accepts a new job. It is queued if its tenant is at `max_running_jobs`.
    pub fn submit(&mut self, now: Time, id: JobId, submission: Submission) -> Result<(), Rejection> {
        self.now = now;
        if self.is_claimed(&submission.output, &submission.spec) {
            return Err(Rejection::OutputClaimed(submission.spec.output.clone()));
        }
        let policy = self.tenants.entry(submission.tenant.clone()).or_default().policy;
        let (running, queued) = self.count_jobs(&submission.tenant);
        if running >= policy.max_running_jobs && queued >= policy.max_queued_jobs {
            return Err(Rejection::QueueFull(queued));
        }
        let submission = Arc::new(submission);
        self.jobs.insert(id, Job::new(id, submission.clone(), now));
        self.record(id, Record::Submitted(submission));
        self.note_quota(id);
        self.admit_jobs();
        self.place_tasks();
        Ok(())
    }

    /// Adds jobs that were rebuilt from the journal, skipping any that are already in memory.
    pub fn restore(&mut self, now: Time, jobs: impl IntoIterator<Item = Job>) {
        self.now = now;
        for job in jobs {
            let id = job.id;
            if !self.jobs.contains_key(&id) {
                let won = job
                    .ended_attempts
                    .iter()
                    .filter(|attempt| attempt.state == AttemptState::Won && !job.cleaned_up);
                self.winners.extend(won.map(|attempt| attempt.id));
                self.tenants.entry(job.tenant().clone()).or_default();
                self.jobs.insert(id, Job { last_accessed_at: now, ..job });
                self.note_quota(id);
                self.advance(id);
            }
        }
        self.admit_jobs();
    }

    /// Keeps a finished job in memory for a while longer, and says whether it is there.
    pub fn keep_in_memory(&mut self, now: Time, id: JobId) -> bool {
        self.jobs.get_mut(&id).map(|job| job.last_accessed_at = now).is_some()
    }

    /// Drops a tenant's retired jobs from memory, and then the tenant itself if it has no jobs left.
    pub fn forget_tenant(&mut self, name: &TenantName) {
        self.jobs.retain(|_, job| job.tenant() != name || !job.is_retired());
        if self.jobs.values().all(|job| job.tenant() != name) {
            self.tenants.remove(name);
        }
    }

    /// The unfinished jobs that write output: all except `plan_only` jobs.
    pub fn writers(&self) -> impl Iterator<Item = &Job> {
        self.unfinished_jobs().filter(|job| !job.submission.spec.plan_only)
    }

    /// The unfinished job whose output folder contains this path, or lies under it.
    pub fn claimant(&self, at: &Location) -> Option<JobId> {
        self.writers().find(|job| overlaps(at, &job.submission.output)).map(|job| job.id)
    }

    /// Whether `output` overlaps an unfinished job's output folder. Two jobs may share the same folder if both have
    /// `overwrite_partitions`.
    pub fn is_claimed(&self, output: &Location, spec: &JobSpec) -> bool {
        self.writers().map(|job| &job.submission).any(|other| {
            let is_shared =
                spec.overwrite_partitions && other.spec.overwrite_partitions && other.output == *output;
            overlaps(output, &other.output) && !is_shared
        })
    }

    /// Lets queued jobs run, by priority and then by age, as far as each tenant's `max_running_jobs` allows.
    pub(super) fn admit_jobs(&mut self) {
        let mut running = BTreeMap::<TenantName, u32>::new();
        let mut unfinished: Vec<_> = self.jobs.values_mut().filter(|job| job.finished_at.is_none()).collect();
        // Jobs that have started go first, so that a restart admits the same ones again.
        unfinished.sort_by_key(|job| {
            (!job.admitted, job.started_at.is_none(), Reverse(job.submission.spec.priority), job.submitted_at)
        });
        for job in unfinished {
            let running = running.entry(job.tenant().clone()).or_default();
            job.admitted |= *running < self.tenants[job.tenant()].policy.max_running_jobs;
            *running += u32::from(job.admitted);
        }
    }

    /// How many of the tenant's unfinished jobs are admitted, and how many are not.
    fn count_jobs(&self, tenant: &TenantName) -> (u32, u32) {
        let jobs = self.unfinished_jobs().filter(|job| job.tenant() == tenant);
        jobs.fold((0, 0), |(running, queued), job| {
            (running + u32::from(job.admitted), queued + u32::from(!job.admitted))
        })
    }
}

fn overlaps(one: &Location, other: &Location) -> bool {
    one.store == other.store && overlap(&one.path, &other.path)
}
