//! `jobs`, `status`, `logs` and `cancel`

use std::time::Duration;

use anyhow::Result;
use shufflebox_protocol::api::{AttemptLog, JobState};
use shufflebox_protocol::client::Client;
use shufflebox_protocol::ids::{JobId, TaskId, TenantName};

use crate::connection::Request;
use crate::follow::{Follower, answered};
use crate::report::{self, time, took, word};
use crate::terminal::{Out, indented};

// The arguments of `jobs`.
#[derive(clap::Args)]
pub struct List {
    /// Only those that are queued, running, succeeded, failed or cancelled
    #[arg(long, value_parser = |text: &str| serde_json::from_value::<JobState>(text.into()))]
    state: Option<JobState>,
    /// Only this tenant's (admin)
    #[arg(long, value_name = "NAME")]
    tenant: Option<TenantName>,
    /// How many to list at most
    #[arg(long, value_name = "N", default_value_t = 100)]
    limit: usize,
}

impl Request for List {
    async fn run(self, client: &Client, out: Out) -> Result<()> {
        let jobs = client.jobs(self.state, self.tenant.as_ref(), self.limit).await?;
        out.list(&jobs, ["ID", "STATE", "TENANT", "SUBMITTED", "TOOK", "NAME", "OUTPUT"], |job| {
            let (id, tenant, name) = (job.id.to_string(), job.tenant.to_string(), job.name.clone());
            [
                id,
                word(job.state),
                tenant,
                time(job.submitted_at),
                took(job),
                name.unwrap_or_default(),
                job.output.clone(),
            ]
        })
    }
}

#[derive(clap::Args)]
pub struct Status {
    id: JobId,
    /// List every attempt at every task instead
    #[arg(long)]
    attempts: bool,
}

impl Request for Status {
    async fn run(self, client: &Client, out: Out) -> Result<()> {
        if !self.attempts {
            return out.show(&answered(client, client.status(self.id)).await?, report::details);
        }
        let header = ["TASK", "ATTEMPT", "STATE", "WORKER", "STARTED", "RECORDS", "FAILURE"];
        out.list(&client.attempts(self.id).await?, header, |attempt| {
            [
                attempt.task.to_string(),
                attempt.id.to_string(),
                word(attempt.state),
                attempt.worker.to_string(),
                time(attempt.started_at),
                attempt.input_records.to_string(),
                attempt.failure_message.clone().unwrap_or_default(),
            ]
        })
    }
}

#[derive(clap::Args)]
pub struct Logs {
    id: JobId,
    /// Only this task's, such as s0-map-12
    task: Option<TaskId>,
}

impl Request for Logs {
    async fn run(self, client: &Client, out: Out) -> Result<()> {
        let logs = client.logs(self.id, self.task).await?;
        out.show(&logs, |logs| logs.iter().map(log_text).collect::<Vec<_>>().join("\n"))
    }
}

/// An attempt's log under a heading. The guest's lines are indented, so that it cannot fake another task's heading.
pub fn log_text(log: &AttemptLog) -> String {
    format!("{}, attempt {}:\n{}", log.task, log.attempt, indented(&log.text))
}

#[derive(clap::Args)]
pub struct Cancel {
    id: JobId,
}

impl Request for Cancel {
    /// Returns once the job has cleaned up, so that its output folder can be used again.
    async fn run(self, client: &Client, out: Out) -> Result<()> {
        let status = answered(client, client.cancel(self.id)).await?;
        let status = Follower::new(client, Duration::from_secs(60), true).until_finished(status).await?;
        out.show(&status, report::headline)
    }
}
