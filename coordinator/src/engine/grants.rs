//! Keeping jobs to the grants that their tenants have now, and not to those that they had at submission.

use std::sync::Arc;

use shufflebox_protocol::api::Access;
use shufflebox_protocol::failure::Result;
use shufflebox_protocol::ids::{JobId, TenantName};

use super::Engine;
use crate::scheduler::Submission;

impl Engine {
    /// Fails those of a tenant's jobs and replay packs that use a location which the tenant may no longer access.
    pub fn enforce_grants(&self, tenant: &TenantName) {
        let jobs: Vec<(JobId, Arc<Submission>)> = {
            let scheduler = &self.0.state.lock().scheduler;
            let jobs = scheduler.active_jobs().filter(|job| job.tenant() == tenant);
            jobs.map(|job| (job.id, job.submission.clone())).collect()
        };
        for (job, submission) in jobs {
            if let Err(failure) = self.check_grants(&submission) {
                self.fail(job, failure);
            }
        }
    }

    /// Refuses a job whose tenant may no longer read its inputs or write its output.
    pub(super) fn check_grants(&self, submission: &Submission) -> Result<()> {
        self.check_may_read(submission)?;
        let output = submission.output_folder().cloned();
        self.0.places.check_access(&submission.tenant, output.as_slice(), Access::Write)
    }

    /// Refuses a job whose tenant may no longer read its inputs, or what its stages have made of them.
    pub(super) fn check_may_read(&self, submission: &Submission) -> Result<()> {
        let mut places = submission.places_read();
        places.extend(submission.output_folder().cloned());
        self.0.places.check_access(&submission.tenant, &places, Access::Read)
    }
}
