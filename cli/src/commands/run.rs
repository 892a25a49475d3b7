//! `run`: a coordinator and its workers inside this process, for one job.

mod print;

use std::net::SocketAddr;
use std::num::NonZeroU32;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures::future::{join_all, select_all, try_join_all};
use shufflebox_coordinator::LocalCoordinator;
use shufflebox_protocol::api::{JobState, JobStatus};
use shufflebox_protocol::client::{Client, SubmitRequest};
use shufflebox_protocol::server::Listener;
use shufflebox_protocol::spec::JobSpec;
use shufflebox_protocol::tls::Listen;
use shufflebox_protocol::units::Size;
use shufflebox_protocol::work::Resources;
use shufflebox_runner::Profile;
use shufflebox_worker::{Runners, Worker, WorkerSettings};
use tokio_util::task::AbortOnDropHandle;

pub use self::print::STDOUT;
use super::worker::CompilingArgs;
use crate::follow::Follower;
use crate::job_args::{JobArgs, conclude};
use crate::parser::InRunners;
use crate::process::{self, LogFormat, Signals, socket_address};
use crate::scratch::Scratch;
use crate::terminal::{Out, say};
use crate::{WrongUsage, local_compiler};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    job: JobArgs,
    #[command(flatten)]
    machine: Machine,
}

// The flags that say how `run` uses this machine.
#[derive(clap::Args)]
#[command(next_help_heading = "This machine")]
struct Machine {
    /// How many workers share the cores
    #[arg(long, value_name = "N", default_value = "1", value_parser = clap::value_parser!(u32).range(1..=256))]
    workers: u32,
    /// How many tasks run at a time, and at least one per worker [default: the machine's cores]
    #[arg(long, value_name = "N")]
    cores: Option<NonZeroU32>,
    /// Where spills and map output go [default: the temporary folder]
    #[arg(long, value_name = "DIR")]
    scratch_dir: Option<PathBuf>,
    /// Print what the tasks logged
    #[arg(long)]
    logs: bool,
    /// Write a profile of the job's functions and the host's work, as folded stacks
    #[arg(long, value_name = "FILE")]
    profile: Option<PathBuf>,
    /// Serve the web interface, and stay until Ctrl-C
    #[arg(long)]
    ui: bool,
    /// The web interface's address, on loopback [default: a free port]
    #[arg(long, value_name = "ADDR", requires = "ui", value_parser = socket_address)]
    listen: Option<SocketAddr>,
    #[command(flatten)]
    compiling: CompilingArgs,
}

impl Args {
    pub async fn run(self, out: Out) -> Result<ExitCode> {
        let Self { job, machine } = self;
        let quiet = job.quiet;
        local_compiler::use_flags(&machine.compiling);
        // Logging is off by default, since the job's report already shows every failure.
        process::prepare(LogFormat::Text, "off");
        let runners = machine.compiling.confinement.runners();
        runners.start_ahead();
        let mut submission = job.submission()?;
        let prints = submission.spec.output == STDOUT && !submission.spec.plan_only;
        ensure!(
            !(prints && out.json),
            WrongUsage("--json and --output - both print to stdout: give only one")
        );
        let mut signals = Signals::catch()?;
        let scratch = Scratch::new(&machine.scratch_dir.clone().unwrap_or_else(std::env::temp_dir))?;
        if submission.spec.output == STDOUT {
            submission.spec.output = scratch.path().join("output").to_string_lossy().into();
        }
        let spec = submission.spec.clone();
        let (mut cluster, submitting) =
            LocalCluster::start(&machine, runners, scratch.path(), submission).await?;
        cluster.prints = prints;
        if let Some(url) = cluster.coordinator.sign_in_url() {
            say(format_args!("The web interface is at {url}"));
        }
        let result = tokio::select! {
            result = cluster.run_to_completion(&spec, submitting, &machine, &mut signals, out, quiet) => result,
            error = cluster.broken() => Err(error),
        };
        cluster.stop(scratch).await;
        result
    }
}

impl Machine {
    async fn web_listener(&self) -> Result<Option<Listener>> {
        let mut listen = Listen::loopback();
        listen.address = self.listen.unwrap_or(listen.address);
        ensure!(listen.address.ip().is_loopback(), WrongUsage("--listen takes an address on loopback"));
        Ok(if self.ui { Some(Listener::bind(&listen).await?) } else { None })
    }

    /// The cores and memory of the worker with this index.
    fn capacity(&self, index: u32, container: Size) -> Resources {
        let whole = shufflebox_worker::machine_resources();
        let cores = self.cores.map_or(whole.cores, NonZeroU32::get);
        let memory = Size(whole.memory.0 / u64::from(self.workers));
        Resources {
            cores: (cores / self.workers + u32::from(index < cores % self.workers)).max(1),
            memory: memory.max(container.min(whole.memory)),
        }
    }
}

/// A coordinator and its workers, running in this process.
struct LocalCluster {
    coordinator: LocalCoordinator,
    workers: Vec<Worker>,
    runners: Arc<Runners>,
    client: Client,
    profile: Option<Profile>,
    /// Whether the job's output is printed, and not kept.
    prints: bool,
}

/// A submission that is under way.
type Submitting = AbortOnDropHandle<Result<JobStatus>>;

impl LocalCluster {
    /// Starts the cluster, and submits the job while the workers wait for their first runner.
    async fn start(
        machine: &Machine,
        runners: Arc<Runners>,
        scratch: &Path,
        submission: SubmitRequest,
    ) -> Result<(Self, Submitting)> {
        let (web, parser) = (machine.web_listener().await?, Arc::new(InRunners(runners.clone())));
        let coordinator = LocalCoordinator::start(&scratch.join("coordinator"), web, parser).await?;
        let (client, container) = (coordinator.client().clone(), submission.spec.memory);
        let submitting = AbortOnDropHandle::new(tokio::spawn(coordinator.submit(submission)));
        let profile = machine.profile.is_some().then(Profile::default);
        let cache = machine.compiling.user_cache(scratch);
        let workers = (0..machine.workers).map(|index| {
            let coordinator = coordinator.worker_client();
            let (data_dir, capacity) =
                (scratch.join(format!("worker-{index}")), machine.capacity(index, container));
            let settings =
                machine.compiling.settings((coordinator, runners.clone()), data_dir, &cache, capacity);
            Worker::start(WorkerSettings { profile: profile.clone(), keeps_disk_reserve: false, ..settings })
        });
        let workers = try_join_all(workers).await?;
        Ok((Self { coordinator, workers, runners, client, profile, prints: false }, submitting))
    }

    async fn run_to_completion(
        &self,
        spec: &JobSpec,
        submitting: Submitting,
        machine: &Machine,
        signals: &mut Signals,
        out: Out,
        quiet: bool,
    ) -> Result<ExitCode> {
        let submitted = signals.unless_stopped(submitting).await.context("interrupted")???;
        let finished = signals.unless_stopped(self.follow(submitted.clone(), quiet)).await;
        let Some(mut status) = finished.transpose()? else {
            let cancelled = signals.unless_stopped(self.cancel(submitted)).await;
            let status = cancelled.context("interrupted again, so staged output may be left")??;
            return conclude(&self.client, spec, status, out, quiet).await;
        };
        let logs = self.client.logs(status.id, None).await?;
        // What the failing task logged is often the best clue.
        let failed = status.failure.as_ref().and_then(|failure| failure.task);
        let (shown, unseen): (Vec<_>, Vec<_>) =
            logs.into_iter().partition(|log| machine.logs || Some(log.task) == failed);
        shown.iter().map(super::jobs::log_text).for_each(say);
        if self.prints && status.state == JobState::Succeeded {
            let folder = std::mem::replace(&mut status.output, "stdout".into());
            signals.unless_stopped(print::output(&self.client, &folder)).await.context("interrupted")??;
        }
        let code = conclude(&self.client, spec, status, out, quiet).await?;
        if !unseen.is_empty() && !quiet {
            say("The job logged something: --logs shows it.");
        }
        if let Some((profile, path)) = self.profile.as_ref().zip(machine.profile.as_ref()) {
            save_profile(profile, path)?;
        }
        if machine.ui {
            say("Press Ctrl-C to close the web interface.");
            signals.next().await;
        }
        Ok(code)
    }

    async fn follow(&self, status: JobStatus, quiet: bool) -> Result<JobStatus> {
        // The coordinator is silent only after this whole process was stopped for a while, as by Ctrl-Z.
        Ok(Follower::new(&self.client, Duration::from_secs(60), quiet).until_finished(status).await?)
    }

    async fn cancel(&self, status: JobStatus) -> Result<JobStatus> {
        // Cancelling is refused if the job is committing, and then the job will soon have succeeded.
        let _ = self.client.cancel(status.id).await;
        self.follow(status, true).await
    }

    /// Resolves only if the coordinator or a worker fails.
    async fn broken(&self) -> anyhow::Error {
        let workers = select_all(self.workers.iter().map(|worker| Box::pin(worker.ended())));
        tokio::select! {
            error = self.coordinator.ended() => error,
            (Err(error), ..) = workers => error,
        }
    }

    /// Stops the cluster and removes its files, while the runners exit in parallel.
    async fn stop(self, scratch: Scratch) {
        let cluster = async {
            join_all(self.workers.into_iter().map(Worker::stop)).await;
            self.coordinator.stop().await;
            drop(scratch);
        };
        let runners = async { tokio::task::spawn_blocking(move || self.runners.end_all()).await };
        // The workers are told to stop first, so that no attempt mistakes its runner's exit for a crash.
        let _ = tokio::join!(biased; cluster, runners);
    }
}

pub fn save_profile(profile: &Profile, path: &Path) -> Result<()> {
    if profile.is_empty() {
        say("warning: the profile is empty: the job ran too briefly to be sampled, so give it more input");
    }
    profile.save(path).with_context(|| format!("cannot write {}", path.display()))
}
