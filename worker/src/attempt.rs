//! Runs one attempt of a task: fetches the job's plan, code and side files, runs the task on a thread of its own, and
//! makes the report for the coordinator.

use std::cell::Cell;
use std::convert::Infallible;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use bytes::Bytes;
use shufflebox_protocol::client::Client;
use shufflebox_protocol::description::Partitioner;
use shufflebox_protocol::failure::{FailureKind, Result};
use shufflebox_protocol::graph::Sizes;
use shufflebox_protocol::ids::{Digest, Phase, StageId, TenantName, WorkerId};
use shufflebox_protocol::plan::{Split, TaskContext};
use shufflebox_protocol::spec::JobSpec;
use shufflebox_protocol::store::{Location, StagedFile, StoreConfig};
use shufflebox_protocol::units::Span;
use shufflebox_protocol::work::{Assignment, Done, Report, Shuffle, TaskResult, Work};
use shufflebox_storage::Stores;
use shufflebox_storage::listing::UserPath;
use shufflebox_storage::output::{JobOutput, upload};
use shufflebox_storage::scratch_folder::ScratchFolder;

use crate::disk::{Disk, JobAccount};
use crate::job_cache::{JobCache, JobCaches, StageCache, retry_until_answered};
use crate::replay::PackWriter;
use crate::sandbox::{Compiler, HostWork, Log, Profile};
use crate::scratch::Scratch;
use crate::server::Metrics;
use crate::shuffle::{Fetch, MapOutput, MapOutputs};
use crate::sort::{PartitionedFile, Run, block};
use crate::task::{self, Asked, Programs, RecordSource, SplitSource, Task};
use crate::watchdog::{AttemptHandle, Watchdog};
use crate::{inspect, reuse, side_file_cache};

/// The worker's settings and services, which all its attempts share.
pub struct WorkerContext {
    pub id: WorkerId,
    pub coordinator: Client,
    pub compiler: Compiler,
    pub disk: Arc<Disk>,
    pub scratch_folder: PathBuf,
    pub map_output_folder: PathBuf,
    pub compress_map_output: bool,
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
    /// Deletes the files of an attempt that lost. The coordinator cannot be left to: it may have cleaned up the job
    /// already.
    pub async fn remove(self) {
        if let Err(failure) = self.output.remove(&self.files).await {
            tracing::debug!("cannot remove a losing attempt's files: {failure}");
        }
    }
}

/// What a successful attempt reports, with its map output if it has any.
type Outcome = (Done, Option<MapOutput>);

/// Runs an attempt to its end. A failure is part of the report.
pub async fn run(
    worker: Arc<WorkerContext>,
    assignment: Assignment,
    handle: Arc<AttemptHandle>,
) -> EndedAttempt {
    let (id, job) = (assignment.attempt, worker.jobs.get(assignment.job));
    let client = worker.coordinator.with_token(assignment.token.clone());
    handle.fetching.store(matches!(assignment.work, Work::Reduce(_)), Relaxed);
    let report = |outcome, cpu, log| Report { attempt: id, outcome, cpu_time: Span(cpu), log };
    // What an inspect task finds changes the plan, so the one that it gets must not be shared.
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
    let limits = context.spec().limits;
    let (watchdog, log) = (Watchdog::new(handle, limits), Log::new(limits.log_bytes));
    let (disk, account) = (worker.disk.clone(), worker.disk.account(assignment.job));
    let attempt = AttemptRunner {
        worker,
        account: account.clone(),
        job,
        stage,
        client,
        assignment,
        context: context.clone(),
        watchdog: watchdog.clone(),
        log: log.clone(),
    };
    let (outcome, cpu) = tokio::select! {
        ended = watchdog.run(move || attempt.run()) => ended,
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
    EndedAttempt { report: report(outcome, cpu, log.text()), map_output, staged }
}

/// Stops the attempt if its job is evicted from the disk. It never completes, so the attempt is still waited for.
async fn stop_when_evicted(account: &JobAccount, watchdog: &Watchdog) -> Infallible {
    account.evicted().await;
    watchdog.handle.stop.cancel();
    std::future::pending().await
}

/// What an attempt knows of its job: only the spec while the job is being described, and afterwards the plan.
#[derive(Clone)]
enum JobContext {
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

/// The part of an attempt that runs on its own thread, where it may block.
struct AttemptRunner {
    worker: Arc<WorkerContext>,
    job: Arc<JobCache>,
    stage: Arc<StageCache>,
    account: Arc<JobAccount>,
    /// The coordinator's client, with the attempt's token.
    client: Client,
    assignment: Assignment,
    context: JobContext,
    watchdog: Arc<Watchdog>,
    log: Log,
}

impl AttemptRunner {
    fn run(&self) -> Result<Outcome> {
        let task = match &self.context {
            JobContext::Planned(plan, stores) if let Work::Inspect(inputs) = &self.assignment.work => {
                let inspection = inspect::run(plan, stores, inputs, &self.watchdog)?;
                return Ok((Done::Inspected(inspection.into()), None));
            }
            JobContext::Planned(plan, stores) if let Some(restored) = self.restore_map(plan, stores) => {
                return Ok(restored);
            }
            JobContext::Planned(plan, stores) => self.task(plan, stores)?,
            JobContext::Unplanned(tenant, spec, sizes) => {
                let programs = self.programs(tenant, spec)?;
                let description = task::describe(&programs, spec, sizes, &self.watchdog, &self.log)?;
                return Ok((Done::Described(description.into()), None));
            }
        };
        let _side_files = self.account.hold_side_files(side_file_cache::total_bytes(&task.plan));
        Profile::record(self.worker.profile.as_ref(), || self.run_task(task))
    }

    fn run_task(&self, task: Arc<Task>) -> Result<Outcome> {
        match &self.assignment.work {
            Work::Sample(split) => Ok((Done::Sampled(task.sample(split, &|| Ok(open(&task, split)))?), None)),
            Work::Map(split) => {
                let (result, sorted) = task.map(split, &|| Ok(open(&task, split)))?;
                Ok((Done::Ran(result.into()), sorted.map(|sorted| self.map_output(&task.plan, sorted))))
            }
            Work::Reduce(shuffle) => Ok((Done::Ran(self.reduce(&task, shuffle)?.into()), None)),
            Work::Pack { work, store, path } => {
                self.pack(&task, work, store, path).map(|()| (Done::Packed, None))
            }
            Work::Describe { .. } | Work::Inspect(_) => unreachable!("these have no task to run"),
        }
    }

    /// Takes a map's result and output from an earlier run. None if there are none that are whole, and the map must run.
    fn restore_map(&self, plan: &TaskContext, stores: &Stores) -> Option<Outcome> {
        let kept = self.assignment.kept.first().filter(|_| matches!(self.assignment.work, Work::Map(_)))?;
        let reducers = plan.stages[self.assignment.task.stage as usize].reducers;
        let scratch = self.scratch(plan).in_folder(self.worker.map_output_folder.clone());
        let sorted = reuse::restore_map_output(kept, reducers, plan, stores, &scratch);
        let sorted = sorted.inspect_err(|failure| tracing::debug!("cannot reuse a map: {failure}")).ok()?;
        Some((Done::Ran(kept.clone().into()), Some(self.map_output(plan, sorted))))
    }

    fn map_output(&self, plan: &TaskContext, sorted: PartitionedFile) -> MapOutput {
        let Assignment { task, attempt, .. } = self.assignment;
        let (stage, shuffle_token) = (self.stage_id(), plan.shuffle_token.clone());
        MapOutput { stage, map: task.index, attempt, shuffle_token, sorted }
    }

    fn stage_id(&self) -> StageId {
        StageId { job: self.assignment.job, stage: self.assignment.task.stage }
    }

    /// Fetches the task's partition, and reduces it unless an earlier run has reduced the same.
    fn reduce(&self, task: &Arc<Task>, shuffle: &Shuffle) -> Result<TaskResult> {
        task.sort_memory.release();
        let runs = self.fetch(task, shuffle)?;
        if !task.plan.spec.incremental {
            return task.reduce(runs);
        }
        let partition = Some(reuse::partition_digest(&runs)?);
        let mut result = match self.assignment.kept.iter().find(|kept| kept.observed.partition == partition) {
            Some(kept) => kept.clone(),
            None => task.reduce(runs)?,
        };
        (result.observed.partition, result.observed.shuffle) = (partition, Some(shuffle.digest));
        Ok(result)
    }

    fn scratch(&self, plan: &TaskContext) -> Scratch {
        let folder = ScratchFolder::metered(self.worker.scratch_folder.clone(), self.account.clone());
        Scratch::new(folder, plan.spec.limits.scratch_bytes, self.watchdog.clone())
    }

    fn task(&self, plan: &Arc<TaskContext>, stores: &Stores) -> Result<Arc<Task>> {
        let (worker, id) = (&self.worker, self.assignment.task);
        let needs_boundaries = id.phase == Phase::Map && {
            let stage = &plan.stages[id.stage as usize];
            stage.partitioner == Partitioner::Range && stage.reducers > 1
        };
        let boundaries =
            needs_boundaries.then(|| self.watchdog.block_on_long_work(self.stage.boundaries(&self.client)));
        let scratch = self.scratch(plan);
        let mut side_files =
            side_file_cache::pin_all(&worker.disk.side_files, self.client.url(), plan, stores, &scratch)?;
        side_files.append(&mut self.stage.broadcasts.open_all(plan, stores, &scratch)?);
        Ok(Arc::new(Task {
            plan: plan.clone(),
            id,
            label: if let Work::Map(split) = &self.assignment.work { split.label.clone() } else { None },
            attempt: self.assignment.attempt,
            programs: self.programs(&plan.tenant, &plan.spec)?,
            stores: stores.clone(),
            side_files,
            boundaries: boundaries.transpose()?.unwrap_or_default(),
            scratch,
            sort_memory: self.job.sort_memory.clone(),
            map_output_folder: worker.map_output_folder.clone(),
            compress_map_output: worker.compress_map_output,
            log: self.log.clone(),
            asked: Asked::default(),
        }))
    }

    fn programs(&self, tenant: &TenantName, spec: &JobSpec) -> Result<Arc<Programs>> {
        let compiled = |digest, role| {
            self.worker.compiler.load(tenant, digest, role, &self.watchdog, || self.component(digest))
        };
        self.job.programs(|| Programs::load(spec, compiled))
    }

    fn component(&self, digest: Digest) -> Result<Bytes> {
        self.watchdog.block_on_long_work(retry_until_answered(|| self.client.job_component(digest)))
    }

    fn fetch(&self, task: &Task, shuffle: &Shuffle) -> Result<Vec<Run>> {
        let _work = HostWork::Fetch.start();
        let fetch = Fetch {
            http: self.client.http(),
            local: (self.worker.id, &self.worker.outputs),
            scratch: &task.scratch,
            shuffle,
            stage: self.stage_id(),
            partition: task.id.index,
            token: &task.plan.shuffle_token,
            max_block_bytes: block::max_bytes(task::largest_pair(&task.plan.spec)),
            memory_left: Cell::new(task::sort_budget(&task.plan.spec) as u64 / 2),
        };
        let runs = self.watchdog.block_on(fetch.all());
        self.watchdog.handle.fetching.store(false, Relaxed);
        runs
    }

    /// Writes all that `work` would read to one file in a home, from which the task can be replayed.
    fn pack(&self, task: &Task, work: &Work, store: &StoreConfig, path: &str) -> Result<()> {
        let components =
            task.plan.spec.components().into_iter().flatten().map(|digest| self.component(digest));
        let writer = PackWriter { task, components: components.collect::<Result<_>>()? };
        let pack = match work {
            Work::Sample(split) | Work::Map(split) => writer.with_records(split, open(task, split))?,
            Work::Reduce(shuffle) => writer.with_runs(self.fetch(task, shuffle)?)?,
            _ => return Err(FailureKind::Spec.because("only sample, map and reduce tasks can be replayed")),
        };
        let home = Stores::open(&[("home".into(), store.clone())].into())?.with_client(self.client.clone());
        let location = Location { store: "home".into(), path: path.into() };
        self.watchdog.block_on_long_work(upload(&home, &location, pack.path()))
    }
}

fn open(task: &Task, split: &Arc<Split>) -> Box<dyn RecordSource> {
    Box::new(SplitSource::of_task(task, split.clone()))
}
