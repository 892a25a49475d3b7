//! `submit` and `wait`

use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result};
use shufflebox_protocol::api::JobStatus;
use shufflebox_protocol::client::{Client, ClientError};
use shufflebox_protocol::ids::JobId;
use shufflebox_protocol::secret::Secret;
use shufflebox_protocol::units::Span;

use crate::follow::{Follower, answered};
use crate::job_args::{JobArgs, conclude};
use crate::process::Signals;
use crate::report;
use crate::terminal::{Out, say};

#[derive(clap::Args)]
pub struct Args {
    /// Print the job's id, and don't wait
    #[arg(long, short, conflicts_with = "plan")]
    detach: bool,
    /// Attach to the running or succeeded job with this key, if there is one. A failed one is run again
    #[arg(long, value_name = "KEY", value_parser = header_text)]
    idempotency_key: Option<String>,
    #[command(flatten)]
    patience: Patience,
    #[command(flatten)]
    job: JobArgs,
}

#[derive(clap::Args)]
struct Patience {
    /// How long to keep trying if the coordinator goes away
    #[arg(long, value_name = "TIME", default_value = "10m")]
    reconnect_for: Span,
}

impl Args {
    pub async fn run(self, client: &Client, out: Out) -> Result<ExitCode> {
        let (quiet, patience) = (self.job.quiet, self.patience.reconnect_for.0);
        let mut submission = self.job.submission()?;
        // With a key, it is safe to submit again when the answer was lost.
        submission.idempotency_key =
            Some(self.idempotency_key.unwrap_or_else(|| Secret::random().expose().into()));
        // A wrong address or token is reported at once, and before a large upload.
        answered(client, client.jobs(None, None, 1)).await?;
        let mut signals = Signals::catch()?;
        let lost = |error: &ClientError| matches!(error, ClientError::Unreachable { .. });
        let follower = Follower::new(client, patience, quiet);
        let status = signals.unless_stopped(follower.persist(lost, || client.submit(&submission))).await;
        let status =
            status.context("interrupted: `shufflebox jobs` shows whether the job was accepted")??;
        if self.detach {
            return out.show(&status, |status| status.id).map(|()| ExitCode::SUCCESS);
        }
        if !quiet && !submission.spec.plan_only {
            say(format_args!("Submitted {}", status.id));
        }
        let status = follow(follower, status, &mut signals).await?;
        conclude(client, &submission.spec, status, out, quiet).await
    }
}

#[derive(clap::Args)]
pub struct Wait {
    id: JobId,
    /// Show no progress and no summary
    #[arg(long, short)]
    quiet: bool,
    #[command(flatten)]
    patience: Patience,
}

impl Wait {
    pub async fn run(self, client: &Client, out: Out) -> Result<ExitCode> {
        /// Enough for a restart that is under way, and little for a wrong address.
        const FIRST_CONTACT: Duration = Duration::from_secs(5);
        let patience = self.patience.reconnect_for.0;
        let first = || answered(client, client.status(self.id));
        let status = Follower::new(client, patience.min(FIRST_CONTACT), true)
            .persist(ClientError::is_passing, first)
            .await?;
        let status =
            follow(Follower::new(client, patience, self.quiet), status, &mut Signals::catch()?).await?;
        report::finish(&status, out, self.quiet)
    }
}

async fn follow(follower: Follower<'_>, status: JobStatus, signals: &mut Signals) -> Result<JobStatus> {
    let id = status.id;
    let finished = signals.unless_stopped(follower.until_finished(status)).await.with_context(|| {
        format!("interrupted, but the job goes on\n  reattach: shufflebox wait {id}\n  cancel:   shufflebox cancel {id}")
    })?;
    finished.with_context(|| format!("lost sight of the job (to reattach: shufflebox wait {id})"))
}

fn header_text(text: &str) -> Result<String, &'static str> {
    let printable = !text.is_empty() && text.bytes().all(|byte| (b' '..=b'~').contains(&byte));
    printable.then(|| text.into()).ok_or("expected printable ASCII")
}
