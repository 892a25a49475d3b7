//! Runs one attempt of a task: fetches the job's plan, does the work on a thread of its own, and makes the report for the
//! coordinator.

mod work;

use std::convert::Infallible;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use shufflebox_protocol::client::Client;
use shufflebox_protocol::failure::Result;
use shufflebox_protocol::graph::Sizes;
use shufflebox_protocol::ids::{TenantName, WorkerId};
use shufflebox_protocol::plan::TaskContext;
use shufflebox_protocol::spec::JobSpec;
use shufflebox_protocol::store::StagedFile;
use shufflebox_protocol::units::Span;
use shufflebox_protocol::work::{Assignment, Confinement, Done, Report, Work};
use shufflebox_runner::Profile;
use shufflebox_storage::Stores;
use shufflebox_storage::listing::UserPath;
use shufflebox_storage::output::JobOutput;

use self::work::Attempt;
pub use self::work::SideFiles;
use crate::compiler::Compiler;
use crate::disk::{Disk, JobAccount};
use crate::job_cache::{JobCache, JobCaches, StageCache};
use crate::runners::Runners;
use crate::server::Metrics;
use crate::shuffle::{MapOutput, MapOutputs};
use crate::watchdog::{AttemptHandle, Watchdog};

/// The worker's settings and services, which all its attempts share.
pub struct WorkerContext {
    pub id: WorkerId,
    pub coordinator: Client,
    pub runners: Arc<Runners>,
    pub confinement: Confinement,
    pub compiler: Compiler,
    pub disk: Arc<Disk>,
    pub scratch_folder: PathBuf,
    pub map_output_folder: PathBuf,
    pub profile: Option<Profile>,
    pub jobs: JobCaches,
    pub outputs: Arc<MapOutputs>,
    pub metrics: Metrics,
}

/// An attempt's report, and the output that is kept if it wins.
pub struct EndedAttempt {
    pub report: Report,
    pub map_output: Option<MapOutput>,
    pub staged: Option<StagedOutput>,
}

/// The files that an attempt wrote to the output's store, which are not published yet.
pub struct StagedOutput {
    output: JobOutput,
    files: Vec<StagedFile>,
}

impl StagedOutput {
    /// Deletes the files of an attempt that lost. The worker must do this itself, since the coordinator may have
    /// cleaned up the job already.
    pub async fn remove(self) {
        if let Err(failure) = self.output.remove(&self.files).await {
            tracing::debug!("cannot remove a losing attempt's files: {failure}");
        }
    }
}

/// Runs an attempt to its end. A failure is part of the report.
pub async fn run(
    worker: Arc<WorkerContext>,
    assignment: Assignment,
    handle: Arc<AttemptHandle>,
) -> EndedAttempt {
    let (id, job) = (assignment.attempt, worker.jobs.get(assignment.job));
    let client = worker.coordinator.with_token(assignment.token.clone());
    let report = |outcome, cpu, log| Report { attempt: id, outcome, cpu_time: Span(cpu), log };
    // An inspect task's findings change the plan, so the plan that it fetches must not be cached for other tasks.
    let stage = match assignment.work {
        Work::Inspect(_) => Arc::default(),
        _ => job.stage(assignment.task.stage),
    };
    let context = JobContext::fetch(&assignment.work, &job, &stage, &client);
    let context = match handle.unless_stopped(context).await {
        Ok(context) => context,
        Err(failure) => {
            let report = report(Err(failure), Duration::ZERO, String::new());
            return EndedAttempt { report, map_output: None, staged: None };
        }
    };
    let watchdog = Watchdog::new(handle, context.spec().limits);
    let (disk, account) = (worker.disk.clone(), worker.disk.account(assignment.job));
    let attempt = Attempt {
        worker,
        account: account.clone(),
        job,
        stage,
        client,
        assignment,
        watchdog: watchdog.clone(),
    };
    let on_thread = context.clone();
    let (outcome, cpu) = tokio::select! {
        ended = watchdog.run(move || attempt.run(&on_thread)) => ended,
        never = stop_when_evicted(&account, &watchdog) => match never {},
    };
    let staged = outcome.as_ref().ok().and_then(|(done, _)| context.staged(done));
    let eviction = account.check_not_evicted();
    if eviction.is_err() {
        // The job's side files were pinned until now.
        tokio::task::spawn_blocking(move || disk.side_files.remove_unused());
    }
    let (outcome, map_output) = eviction
        .and(outcome)
        .map_or_else(|failure| (Err(failure), None), |(done, output)| (Ok(done), output));
    EndedAttempt { report: report(outcome, cpu, watchdog.handle.take_log()), map_output, staged }
}

/// Stops the attempt if its job is evicted from the disk. It never completes, so the attempt is still waited for.
async fn stop_when_evicted(account: &JobAccount, watchdog: &Watchdog) -> Infallible {
    account.evicted().await;
    watchdog.handle.stop.cancel();
    std::future::pending().await
}

/// What an attempt knows of its job: only the spec while the job is being described, and afterwards the plan.
#[derive(Clone)]
pub enum JobContext {
    Unplanned(TenantName, Arc<JobSpec>, Arc<Sizes>),
    Planned(Arc<TaskContext>, Stores),
}

impl JobContext {
    async fn fetch(work: &Work, job: &JobCache, stage: &StageCache, client: &Client) -> Result<Self> {
        if let Work::Describe { tenant, spec, sizes } = work {
            return Ok(Self::Unplanned(tenant.clone(), spec.clone(), sizes.clone()));
        }
        let plan = stage.plan(client).await?;
        let stores = job.stores(&plan, client).await?;
        Ok(Self::Planned(plan, stores))
    }

    fn spec(&self) -> &JobSpec {
        match self {
            Self::Unplanned(_, spec, _) => spec,
            Self::Planned(plan, _) => &plan.spec,
        }
    }

    fn staged(&self, done: &Done) -> Option<StagedOutput> {
        let (Self::Planned(plan, stores), Done::Ran(result)) = (self, done) else { return None };
        let files: Vec<_> = result.all_files().cloned().collect();
        let folder = UserPath { location: plan.output.folder.clone(), shown: plan.spec.output.clone() };
        let output = JobOutput::new(stores, folder, plan.job).ok()?;
        (!files.is_empty()).then_some(StagedOutput { output, files })
    }
}
