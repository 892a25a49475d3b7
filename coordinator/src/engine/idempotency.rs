//! Deciding whether a submission with an idempotency key is a repeat of an earlier job.

use serde_json::Value;
use shufflebox_protocol::api::{JobState, JobStatus};
use shufflebox_protocol::failure::{self, FailureKind};
use shufflebox_protocol::ids::JobId;
use shufflebox_protocol::spec::JobSpec;
use shufflebox_storage::listing::{self, UserPath};

use super::{Engine, EngineError, Result};
use crate::scheduler::Submission;

/// The spec's settings that cannot change a job's output, so a repeat may differ in them.
const IMMATERIAL: [&str; 7] =
    ["name", "labels", "priority", "speculation", "limits", "overwrite", "allow_empty_overwrite"];

impl Engine {
    /// Whether a submission of `spec` attaches to the `earlier` job with its key. If not, it starts a new job.
    pub(super) async fn attaches_to(&self, earlier: JobId, spec: &JobSpec) -> Result<bool> {
        let JobStatus { state, counters, .. } = self.status(earlier).await?;
        if matches!(state, JobState::Failed | JobState::Cancelled) {
            return Ok(false);
        }
        let submission = self.details(earlier, |_, job| job.submission.clone()).await?;
        let differences = differences(&submission.spec, spec);
        if !differences.is_empty() {
            return Err(EngineError::Conflict(format!(
                "the idempotency key belongs to {earlier}, whose output is {:?}, and whose spec differs in {}",
                submission.spec.output,
                differences.join(", ")
            )));
        }
        Ok(state != JobState::Succeeded
            || self.still_has_output(earlier, &submission, counters.output_records).await?)
    }

    /// Whether the output folder is whole, and has all the `records` that this job wrote.
    async fn still_has_output(
        &self,
        job: JobId,
        submission: &Submission,
        records: u64,
    ) -> failure::Result<bool> {
        self.check_grants(submission)?;
        let stores = self.stores([submission.output.store.clone()])?;
        let folder = UserPath { location: submission.output.clone(), shown: submission.spec.output.clone() };
        match listing::check_whole(stores.get(&folder.location.store)?, &folder).await {
            Err(failure) if failure.kind == FailureKind::Input => return Ok(false),
            whole => whole?,
        }
        let manifest = self.job_output(&stores, folder, job, &submission.spec)?.manifest().await?;
        Ok(manifest.is_some_and(|manifest| {
            manifest.job == job || (manifest.has_commit_of(job) && manifest.records_of(job) == records)
        }))
    }
}

/// The names of the settings in which two specs differ.
fn differences(one: &JobSpec, other: &JobSpec) -> Vec<String> {
    let [one, other] =
        [one, other].map(|spec| serde_json::to_value(spec).expect("a spec has only plain data"));
    let Value::Object(one) = one else { unreachable!("a spec is a struct") };
    let differing =
        one.into_iter().filter(|(name, value)| other[name] != *value && !IMMATERIAL.contains(&&**name));
    differing.map(|(name, _)| name).collect()
}
