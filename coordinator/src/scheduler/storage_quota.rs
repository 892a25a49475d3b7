//! Enforcing a tenant's storage quota on what its jobs write to its home.
//!
//! Workers write straight to a home that is in a store, and keep named outputs on their own disks until a task ends.
//! So only the scheduler, which hears from all of them, can add up what is on its way. It counts that against what the
//! home had left when it was last measured: at a submission, after a removal or a restart, or when the quota changed.

use shufflebox_protocol::api::JobState;
use shufflebox_protocol::failure::FailureKind;
use shufflebox_protocol::ids::{JobId, TenantName};
use shufflebox_protocol::spec::Limit;
use shufflebox_protocol::units::Size;

use super::lifecycle::Lifecycle;
use super::{Job, Scheduler, Time};

/// What is left of a tenant's quota for the jobs that have not finished.
#[derive(Clone, Copy)]
pub(super) struct QuotaLeft {
    bytes: u64,
    measured_at: Time,
}

impl Scheduler {
    /// Sets the tenant's remaining quota to what was measured at this job's submission, unless the job has finished or
    /// there is a later measurement.
    pub(super) fn note_quota(&mut self, id: JobId) {
        let job = &self.jobs[&id];
        let tenant = self.tenants.get_mut(job.tenant()).expect("a job's tenant is known");
        // A finished job's measurement lacks that job's own output, which may have been charged since.
        if job.finished_at.is_none()
            && let Some(Size(bytes)) = job.submission.findings.quota_left
            && tenant.quota_left.is_none_or(|left| left.measured_at <= job.submitted_at)
        {
            tenant.quota_left = Some(QuotaLeft { bytes, measured_at: job.submitted_at });
        }
    }

    /// Sets what is left of a tenant's quota from a new measurement. None means that it no longer has a quota.
    pub fn set_quota_left(&mut self, now: Time, tenant: &TenantName, left: Option<Size>) {
        if let Some(tenant) = self.tenants.get_mut(tenant) {
            tenant.quota_left = left.map(|Size(bytes)| QuotaLeft { bytes, measured_at: now });
        }
    }

    /// Charges what a finished job has stored to its tenant's quota, and credits the output that it replaced.
    pub(super) fn charge_quota(&mut self, id: JobId) {
        let job = &self.jobs[&id];
        let replaced = job.submission.findings.replaced_bytes;
        let (freed, taken) = match job.state() {
            JobState::Succeeded if job.keeps_results() => (replaced, job.sum_of_reuse(|it| it.all_bytes)),
            JobState::Succeeded => (replaced, job.counters.output_bytes),
            _ if job.keeps_results() => (0, job.sum_of_reuse(|it| it.new_bytes)),
            _ => (0, 0),
        };
        let tenant = self.tenants.get_mut(job.tenant()).expect("a job's tenant is known");
        if let Some(left) =
            tenant.quota_left.as_mut().filter(|_| job.writes_home() && !job.submission.spec.plan_only)
        {
            left.bytes = left.bytes.saturating_add(freed).saturating_sub(taken);
        }
    }

    /// Called when a job has written more. If its tenant's jobs are now over the quota, the largest of them fails.
    pub(super) fn enforce_quota(&mut self, id: JobId) {
        let job = &self.jobs[&id];
        let Some(left) = self.tenants[job.tenant()].quota_left.filter(|_| job.writes_home()) else { return };
        let jobs = self.jobs.values().filter(|other| other.tenant() == job.tenant() && other.writes_home());
        let written: Vec<_> = jobs.map(|other| (self.bytes_written(other), other)).collect();
        if written.iter().map(|(bytes, _)| bytes).sum::<u64>() <= left.bytes {
            return;
        }
        let can_fail = written.into_iter().filter(|(_, job)| job.lifecycle() == Lifecycle::Running);
        if let Some((bytes, largest)) = can_fail.map(|(bytes, job)| (Size(bytes), job.id)).max() {
            let failure = FailureKind::Limit { limit: Limit::OutputBytes }.because(format_args!(
                "the job has written {bytes}, counting data between stages, and the tenant's quota leaves {} for \
                 all its jobs; remove files or components, or have the admin raise max_stored_bytes",
                Size(left.bytes)
            ));
            self.fail(largest, None, failure);
        }
    }

    /// What the job has staged or is writing, or keeps for replay.
    fn bytes_written(&self, job: &Job) -> u64 {
        let is_incremental = job.submission.spec.incremental;
        match job.lifecycle() {
            Lifecycle::Running | Lifecycle::Publishing => {
                let finished = match is_incremental {
                    true => job.sum_of_reuse(|it| it.new_bytes),
                    false => job.stage_output_bytes() + job.counters.output_bytes,
                };
                job.running_bytes + finished
            }
            _ if job.keeps_stage_output_for().is_some() && !is_incremental => job.stage_output_bytes(),
            Lifecycle::Aborting | Lifecycle::CleaningUp | Lifecycle::Done => 0,
        }
    }
}

impl Job {
    /// Whether the job's output lies in its tenant's home, and so counts towards any quota.
    fn writes_home(&self) -> bool {
        self.submission.findings.writes_home
    }
}
