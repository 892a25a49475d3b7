//! `submit` and `wait`

use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use shufflebox_protocol::api::JobStatus;
use shufflebox_protocol::client::{Client, ClientError, Submitted};
use shufflebox_protocol::ids::JobId;
use shufflebox_protocol::secret::Secret;
use shufflebox_protocol::units::Span;

use super::run::STDOUT;
use crate::WrongUsage;
use crate::connection::emit_cause;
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
    reconnect: Reconnect,
    #[command(flatten)]
    job: JobArgs,
}

#[derive(clap::Args)]
struct Reconnect {
    /// How long to keep trying if the coordinator goes away [default: 10m]
    #[arg(long, value_name = "TIME")]
    reconnect_for: Option<Span>,
}

impl Reconnect {
    fn patience(&self) -> Duration {
        self.reconnect_for.unwrap_or(Span::seconds(600)).0
    }

    /// How long to retry a coordinator that has never answered. The default covers a restart that is under way, but
    /// still reports a wrong address soon.
    fn patience_at_first(&self) -> Duration {
        self.reconnect_for.unwrap_or(Span::seconds(5)).0
    }
}

impl Args {
    pub async fn run(self, client: &Client, out: Out) -> Result<ExitCode> {
        self.submit(client, out).await.inspect_err(emit_cause)
    }

    async fn submit(self, client: &Client, out: Out) -> Result<ExitCode> {
        let (quiet, patience) = (self.job.quiet, self.reconnect.patience());
        let mut submission = self.job.submission()?;
        let to_stdout = "only `run` can print its result: give a folder, and then `fs cat` or `fs head` it";
        ensure!(submission.spec.output != STDOUT, WrongUsage(to_stdout));
        let has_users_key = self.idempotency_key.is_some();
        // With a key, it is safe to submit again when the answer was lost.
        submission.idempotency_key =
            Some(self.idempotency_key.unwrap_or_else(|| Secret::random().expose().into()));
        let follower = Follower::new(client, patience, quiet);
        // A wrong address or token is reported at once, and before a large upload.
        follower.persist(is_intercepted, || answered(client, client.jobs(None, None, 1))).await?;
        let mut signals = Signals::catch()?;
        let submit = follower.persist(ClientError::is_outage, || client.submit(&submission));
        let Submitted { status, attached } = (signals.unless_stopped(submit).await)
            .context("interrupted: `shufflebox jobs` shows whether the job was accepted")??;
        // With a generated key, `attached` only means that the first answer to this same submission was lost.
        if attached && has_users_key && !quiet {
            say(format_args!("Found {} by its idempotency key, and attached to it", status.id));
        } else if !self.detach && !quiet && !submission.spec.plan_only {
            say(format_args!("Submitted {}", status.id));
        }
        if self.detach {
            return out.show(&status, |status| status.id).map(|()| ExitCode::SUCCESS);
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
    reconnect: Reconnect,
}

impl Wait {
    pub async fn run(self, client: &Client, out: Out) -> Result<ExitCode> {
        self.wait(client, out).await.inspect_err(emit_cause)
    }

    async fn wait(self, client: &Client, out: Out) -> Result<ExitCode> {
        let first = || answered(client, client.status(self.id));
        let (at_first, follower) = (
            Follower::new(client, self.reconnect.patience_at_first(), self.quiet),
            Follower::new(client, self.reconnect.patience(), self.quiet),
        );
        let is_transient = |error: &ClientError| error.is_transient() && !is_intercepted(error);
        let status = follower.persist(is_intercepted, || at_first.persist(is_transient, first)).await?;
        drop(at_first);
        let status = follow(follower, status, &mut Signals::catch()?).await?;
        report::finish(&status, out, self.quiet)
    }
}

/// Whether a proxy answered in the coordinator's place. That suggests an outage, and not a wrong address.
fn is_intercepted(error: &ClientError) -> bool {
    matches!(error, ClientError::Intercepted { .. })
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
