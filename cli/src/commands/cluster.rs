//! `workers`, `shares`, `usage` and `audit`

use anyhow::Result;
use chrono::{DateTime, Utc};
use shufflebox_protocol::api::AuditRecord;
use shufflebox_protocol::client::Client;
use shufflebox_protocol::ids::TenantName;
use shufflebox_protocol::units::Size;

use crate::connection::Request;
use crate::job_args::moment;
use crate::report::{time, word};
use crate::terminal::Out;

// The arguments of `workers`.
#[derive(clap::Args)]
pub struct Workers {}

impl Request for Workers {
    async fn run(self, client: &Client, out: Out) -> Result<()> {
        out.list(
            &client.workers().await?,
            ["ID", "STATE", "CORES", "MEMORY", "CONFINEMENT", "URL"],
            |worker| {
                let cores = format!("{} of {}", worker.used.cores, worker.capacity.cores);
                let memory = format!("{} of {}", worker.used.memory, worker.capacity.memory);
                [
                    worker.id.to_string(),
                    word(worker.state),
                    cores,
                    memory,
                    worker.confinement.to_string(),
                    worker.url.clone(),
                ]
            },
        )
    }
}

// The arguments of `shares`.
#[derive(clap::Args)]
pub struct Shares {}

impl Request for Shares {
    async fn run(self, client: &Client, out: Out) -> Result<()> {
        let header = [
            "TENANT",
            "SHARE",
            "WEIGHT",
            "CORES",
            "MEMORY",
            "RUNNING JOBS",
            "QUEUED JOBS",
            "PENDING CONTAINERS",
        ];
        out.list(&client.shares().await?, header, |tenant| {
            [
                tenant.tenant.to_string(),
                percent(tenant.share),
                tenant.policy.weight.to_string(),
                tenant.used.cores.to_string(),
                tenant.used.memory.to_string(),
                tenant.running_jobs.to_string(),
                tenant.queued_jobs.to_string(),
                tenant.pending_containers.to_string(),
            ]
        })
    }
}

pub fn percent(share: f64) -> String {
    format!("{:.0}%", 100.0 * share)
}

// The arguments of `usage`.
#[derive(clap::Args)]
pub struct Usage {
    /// Only this tenant's (admin)
    #[arg(long, value_name = "NAME")]
    tenant: Option<TenantName>,
    /// Only jobs that finished since then, such as 2026-01-01 (UTC) or 2026-01-01T08:00:00Z
    #[arg(long, value_name = "TIME", value_parser = moment)]
    since: Option<DateTime<Utc>>,
}

impl Request for Usage {
    async fn run(self, client: &Client, out: Out) -> Result<()> {
        let header =
            ["JOB", "TENANT", "STATE", "FINISHED", "CORE-S", "GIB-S", "READ", "SHUFFLED", "WROTE", "LABELS"];
        out.list(&client.usage(self.tenant.as_ref(), self.since).await?, header, |used| {
            let labels: Vec<_> = used.labels.iter().map(|(name, value)| format!("{name}={value}")).collect();
            [
                used.job.to_string(),
                used.tenant.to_string(),
                word(used.state),
                time(used.finished_at),
                format!("{:.1}", used.core_seconds),
                format!("{:.1}", used.memory_gib_seconds),
                Size(used.input_bytes).to_string(),
                Size(used.shuffle_bytes).to_string(),
                Size(used.output_bytes).to_string(),
                labels.join(" "),
            ]
        })
    }
}

// The arguments of `audit`.
#[derive(clap::Args)]
pub struct Audit {
    /// Only changes to this tenant, its tokens and its grants
    #[arg(long, value_name = "NAME")]
    tenant: Option<TenantName>,
    /// Only changes since then, such as 2026-01-01 (UTC) or 2026-01-01T08:00:00Z
    #[arg(long, value_name = "TIME", value_parser = moment)]
    since: Option<DateTime<Utc>>,
}

impl Request for Audit {
    async fn run(self, client: &Client, out: Out) -> Result<()> {
        let header = ["TIME", "BY", "FROM", "ACTION", "OF", "DETAIL"];
        out.list(&client.audit(self.tenant.as_ref(), self.since).await?, header, |record| {
            let AuditRecord { at, actor, action, tenant, store, detail, .. } = record.clone();
            let from = match actor.forwarded_for {
                Some(client) => format!("{} for {client}", actor.address),
                None => actor.address,
            };
            let subject = tenant.map(|name| name.to_string()).or(store).unwrap_or_default();
            [time(at), actor.token, from, word(action), subject, detail]
        })
    }
}
