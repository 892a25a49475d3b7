//! The routes under `/v1/jobs`.

use bytes::Bytes;
use reqwest::multipart::{Form, Part};
use reqwest::{Method, StatusCode};

use super::{Client, ClientError};
use crate::api::{self, AttemptLog, AttemptStatus, JobState, JobStatus, Pack, SplitStatus};
use crate::ids::{JobId, TaskId, TenantName};
use crate::message::Message;
use crate::spec::JobSpec;
use crate::units::Span;

/// A job to submit, with the components that its spec does not name by digest.
#[derive(Clone, Debug, Default)]
pub struct SubmitRequest {
    /// What to run, on which input, and where the output goes.
    pub spec: JobSpec,
    /// The job's `.wasm` file.
    pub component: Option<Bytes>,
    /// In streaming mode, the mapper's `.wasm` file.
    pub mapper: Option<Bytes>,
    /// In streaming mode, the combiner's.
    pub combiner: Option<Bytes>,
    /// In streaming mode, the reducer's.
    pub reducer: Option<Bytes>,
    /// The file name that the uploads are sent under. Unless it is empty, it names a job that has no other name.
    pub file_name: String,
    /// Makes it safe to submit again: a repeat attaches to the job that the first one made.
    pub idempotency_key: Option<String>,
}

impl SubmitRequest {
    /// The components that it carries, each with the name of its part.
    pub fn uploads(&self) -> impl Iterator<Item = (&'static str, &Bytes)> {
        let Self { component, mapper, combiner, reducer, .. } = self;
        let parts =
            [("component", component), ("mapper", mapper), ("combiner", combiner), ("reducer", reducer)];
        parts.into_iter().filter_map(|(part, wasm)| Some((part, wasm.as_ref()?)))
    }
}

/// The coordinator's answer to a submission.
#[derive(Clone, Debug)]
pub struct Submitted {
    /// The job's current status. An earlier job that the idempotency key found may have finished already.
    pub status: JobStatus,
    /// Whether the idempotency key found an earlier job, so that no new one was made.
    pub attached: bool,
}

impl Client {
    /// Submits a job, and returns once the coordinator has made it durable.
    pub async fn submit(&self, submission: &SubmitRequest) -> Result<Submitted, ClientError> {
        let SubmitRequest { spec, file_name, idempotency_key, .. } = submission;
        let spec = String::from_utf8(spec.encode()).expect("JSON is UTF-8");
        // The file name goes in a multipart header, which cannot hold control characters.
        let file_name = file_name.replace(char::is_control, " ");
        let mut form = Form::new().text("spec", spec);
        for (name, wasm) in submission.uploads() {
            let part = Part::stream_with_length(wasm.clone(), wasm.len() as u64);
            form = form.part(name, part.file_name(file_name.clone()));
        }
        let mut request = self.v1(Method::POST, &["jobs"]).multipart(form);
        if let Some(key) = idempotency_key {
            request = request.header(api::IDEMPOTENCY_KEY, key);
        }
        // Listing a large input can take minutes.
        let response = self.send_slow(request).await?;
        let attached = response.status() == StatusCode::OK;
        Ok(Submitted { status: self.decode(response).await?, attached })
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
        self.fetch_pages(request, most).await
    }

    /// A job's state and progress.
    pub async fn status(&self, job: JobId) -> Result<JobStatus, ClientError> {
        self.fetch(self.job(Method::GET, job, &[])).await
    }

    /// A job's status, as soon as it has finished, or else after `at_most`, which is capped at 55 s.
    pub async fn wait(&self, job: JobId, at_most: Span) -> Result<JobStatus, ClientError> {
        self.fetch(self.job(Method::GET, job, &[]).query(&[("wait", at_most)])).await
    }

    /// Cancels a job, which may still be cleaning up when this returns.
    pub async fn cancel(&self, job: JobId) -> Result<JobStatus, ClientError> {
        self.fetch(self.job(Method::POST, job, &["cancel"])).await
    }

    /// A job's attempts: those that have ended, in that order, and then those that run.
    pub async fn attempts(&self, job: JobId) -> Result<Vec<AttemptStatus>, ClientError> {
        self.fetch_pages(|| self.job(Method::GET, job, &["attempts"]), usize::MAX).await
    }

    /// The logs that are not empty, of one task or of all.
    pub async fn logs(&self, job: JobId, task: Option<TaskId>) -> Result<Vec<AttemptLog>, ClientError> {
        self.fetch_pages(|| self.job(Method::GET, job, &["logs"]).query(&[("task", task)]), usize::MAX).await
    }

    /// What each map task reads, for the stages that are planned.
    pub async fn splits(&self, job: JobId) -> Result<Vec<SplitStatus>, ClientError> {
        self.fetch_pages(|| self.job(Method::GET, job, &["splits"]), usize::MAX).await
    }

    /// Waits until a worker has packed the task for replay, and gives the pack's path in the home.
    pub async fn pack(&self, job: JobId, task: TaskId) -> Result<String, ClientError> {
        let request = self.job(Method::POST, job, &["tasks", &task.to_string(), "pack"]);
        self.decode(self.send_slow(request).await?).await.map(|pack: Pack| pack.path)
    }

    fn job(&self, method: Method, job: JobId, segments: &[&str]) -> reqwest::RequestBuilder {
        self.v1(method, &[&["jobs", &job.to_string()], segments].concat())
    }
}
