//! The routes under `/v1/jobs`.

use bytes::Bytes;
use reqwest::Method;
use reqwest::multipart::{Form, Part};

use super::{Client, ClientError};
use crate::api::{self, AttemptLog, AttemptStatus, JobState, JobStatus, Pack, SplitStatus};
use crate::ids::{JobId, TaskId, TenantName};
use crate::spec::JobSpec;
use crate::units::Span;

/// A job to submit, with the components that its spec does not name by digest.
#[derive(Clone, Debug, Default)]
pub struct Submission {
    pub spec: JobSpec,
    pub component: Option<Bytes>,
    pub mapper: Option<Bytes>,
    pub combiner: Option<Bytes>,
    pub reducer: Option<Bytes>,
    /// What the uploads are sent as. Unless it is empty, it names a job that has no other name.
    pub file_name: String,
    /// Makes it safe to submit again.
    pub idempotency_key: Option<String>,
}

impl Client {
    pub async fn submit(&self, submission: &Submission) -> Result<JobStatus, ClientError> {
        let Submission { spec, component, mapper, combiner, reducer, file_name, idempotency_key } =
            submission;
        let spec = serde_json::to_string(spec).expect("a spec has only plain data");
        // It travels in a header.
        let file_name = file_name.replace(char::is_control, " ");
        let mut form = Form::new().text("spec", spec);
        let parts =
            [("component", component), ("mapper", mapper), ("combiner", combiner), ("reducer", reducer)];
        for (name, bytes) in parts {
            if let Some(bytes) = bytes {
                let part = Part::stream_with_length(bytes.clone(), bytes.len() as u64);
                form = form.part(name, part.file_name(file_name.clone()));
            }
        }
        let mut request = self.v1(Method::POST, &["jobs"]).multipart(form);
        if let Some(key) = idempotency_key {
            request = request.header(api::IDEMPOTENCY_KEY, key);
        }
        self.json(request).await
    }

    /// Up to `most` jobs, the newest first. Only the admin sees other tenants'.
    pub async fn jobs(
        &self,
        state: Option<JobState>,
        tenant: Option<&TenantName>,
        most: usize,
    ) -> Result<Vec<JobStatus>, ClientError> {
        let request =
            || self.v1(Method::GET, &["jobs"]).query(&[("state", state)]).query(&[("tenant", tenant)]);
        self.pages(request, most).await
    }

    pub async fn status(&self, job: JobId) -> Result<JobStatus, ClientError> {
        self.json(self.job(Method::GET, job, &[])).await
    }

    /// Answers the moment that the job has finished, or else after `at_most`, which is capped at a minute.
    pub async fn wait(&self, job: JobId, at_most: Span) -> Result<JobStatus, ClientError> {
        self.json(self.job(Method::GET, job, &[]).query(&[("wait", at_most)])).await
    }

    /// The job may still be cleaning up when this returns.
    pub async fn cancel(&self, job: JobId) -> Result<JobStatus, ClientError> {
        self.json(self.job(Method::POST, job, &["cancel"])).await
    }

    pub async fn attempts(&self, job: JobId) -> Result<Vec<AttemptStatus>, ClientError> {
        self.pages(|| self.job(Method::GET, job, &["attempts"]), usize::MAX).await
    }

    /// The logs that are not empty, of one task or of all.
    pub async fn logs(&self, job: JobId, task: Option<TaskId>) -> Result<Vec<AttemptLog>, ClientError> {
        self.pages(|| self.job(Method::GET, job, &["logs"]).query(&[("task", task)]), usize::MAX).await
    }

    /// What each map task reads, for the stages that are planned.
    pub async fn splits(&self, job: JobId) -> Result<Vec<SplitStatus>, ClientError> {
        self.pages(|| self.job(Method::GET, job, &["splits"]), usize::MAX).await
    }

    /// Waits until a worker has packed the task for replay, and gives the pack's path in the home.
    pub async fn pack(&self, job: JobId, task: TaskId) -> Result<String, ClientError> {
        let request = self.job(Method::POST, job, &["tasks", &task.to_string(), "pack"]);
        self.json(request).await.map(|pack: Pack| pack.path)
    }

    fn job(&self, method: Method, job: JobId, segments: &[&str]) -> reqwest::RequestBuilder {
        self.v1(method, &[&["jobs", &job.to_string()], segments].concat())
    }
}
