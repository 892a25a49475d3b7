//! One attempt on a cluster: gathering what its task needs, running it, and reporting.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use bytes::Bytes;
use shufflebox_protocol::client::Client;
use shufflebox_protocol::description::Partitioner;
use shufflebox_protocol::failure::{FailureKind, Fallible};
use shufflebox_protocol::ids::{Digest, Phase, StageId, TenantName, WorkerId};
use shufflebox_protocol::plan::{JobPlan, Split};
use shufflebox_protocol::spec::{JobSpec, Limit};
use shufflebox_protocol::store::{Location, StagedFile, StoreConfig};
use shufflebox_protocol::units::Span;
use shufflebox_protocol::work::{Assignment, Done, Report, Shuffle, Work};
use shufflebox_storage::listing::Given;
use shufflebox_storage::output::{JobOutput, upload};
use shufflebox_storage::{Stores, input};

use crate::cache::{Cache, Pinned};
use crate::jobs::{Job, Jobs, ask};
use crate::replay::PackWriter;
use crate::sandbox::{Compiler, Log, Profile};
use crate::scratch::Scratch;
use crate::server::Metrics;
use crate::shuffle::{Fetch, MapOutput, Outputs};
use crate::sort::{Run, block};
use crate::task::{self, Programs, RecordSource, SplitSource, Task};
use crate::watch::{Status, Watch};

/// What all attempts on a worker share.
pub struct Site {
    pub id: WorkerId,
    pub coordinator: Client,
    pub compiler: Compiler,
    pub side_files: Cache,
    pub scratch_folder: PathBuf,
    pub map_output_folder: PathBuf,
    pub compress_map_output: bool,
    pub profile: Option<Profile>,
    pub jobs: Jobs,
    pub outputs: Arc<Outputs>,
    pub metrics: Metrics,
}

pub struct Ended {
    pub report: Report,
    pub map_output: Option<MapOutput>,
    pub staged: Option<Staged>,
}

/// What an attempt wrote to the output's store.
pub struct Staged {
    output: JobOutput,
    files: Vec<StagedFile>,
}

impl Staged {
    /// For an attempt that lost. It may have ended after the job did, and after the coordinator cleaned up.
    pub async fn remove(self) {
        if let Err(failure) = self.output.remove(&self.files).await {
            tracing::debug!("cannot remove a losing attempt's files: {failure}");
        }
    }
}

type Outcome = (Done, Option<MapOutput>);

pub async fn run(site: Arc<Site>, assignment: Assignment, status: Arc<Status>) -> Ended {
    let (id, job) = (assignment.attempt, site.jobs.get(assignment.job));
    let client = site.coordinator.with_token(assignment.token.clone());
    status.fetching.store(matches!(assignment.work, Work::Reduce(_)), Relaxed);
    let report = |outcome, cpu, log| Report { attempt: id, outcome, cpu_time: Span(cpu), log };
    let subject = match &assignment.work {
        Work::Describe { tenant, spec } => Subject::Unplanned(tenant.clone(), spec.clone()),
        _ => match status.unless_stopped(job.plan(&client)).await {
            Ok((plan, stores)) => Subject::Planned(plan, stores),
            Err(failure) => {
                let report = report(Err(failure), Duration::ZERO, String::new());
                return Ended { report, map_output: None, staged: None };
            }
        },
    };
    let limits = subject.spec().limits;
    let (watch, log) = (Watch::new(status, limits), Log::new(limits.log_bytes));
    let attempt = Attempt {
        site,
        job,
        client,
        assignment,
        subject: subject.clone(),
        watch: watch.clone(),
        log: log.clone(),
    };
    let (outcome, cpu) = watch.run(move || attempt.run()).await;
    let (outcome, map_output) =
        outcome.map_or_else(|failure| (Err(failure), None), |(done, output)| (Ok(done), output));
    let staged = outcome.as_ref().ok().and_then(|done| subject.staged(done));
    Ended { report: report(outcome, cpu, log.text()), map_output, staged }
}

/// The job, as far as it is known.
#[derive(Clone)]
enum Subject {
    Unplanned(TenantName, Arc<JobSpec>),
    Planned(Arc<JobPlan>, Stores),
}

impl Subject {
    fn spec(&self) -> &JobSpec {
        match self {
            Self::Unplanned(_, spec) => spec,
            Self::Planned(plan, _) => &plan.spec,
        }
    }

    fn staged(&self, done: &Done) -> Option<Staged> {
        let (Self::Planned(plan, stores), Done::Ran(result)) = (self, done) else { return None };
        let files: Vec<_> = result.files.iter().chain(&result.handover).cloned().collect();
        let folder = Given { location: plan.output.folder.clone(), shown: plan.spec.output.clone() };
        let output = JobOutput::new(stores, folder, plan.job).ok()?;
        (!files.is_empty()).then_some(Staged { output, files })
    }
}

/// Its methods block, on the attempt's own thread.
struct Attempt {
    site: Arc<Site>,
    job: Arc<Job>,
    /// With the attempt's token.
    client: Client,
    assignment: Assignment,
    subject: Subject,
    watch: Arc<Watch>,
    log: Log,
}

impl Attempt {
    fn run(&self) -> Fallible<Outcome> {
        let task = match &self.subject {
            Subject::Planned(plan, stores) => self.task(plan, stores)?,
            Subject::Unplanned(tenant, spec) => {
                let description =
                    task::describe(&*self.programs(tenant, spec)?, spec, &self.watch, &self.log)?;
                return Ok((Done::Described(description.into()), None));
            }
        };
        match &self.assignment.work {
            Work::Sample(split) => Ok((Done::Sampled(task.sample(split, &|| Ok(open(&task, split)))?), None)),
            Work::Map(split) => {
                let (result, sorted) = task.map(split, &|| Ok(open(&task, split)))?;
                let (stage, shuffle_token) = (stage_of(&task), task.plan.shuffle_token.clone());
                let output = sorted.map(|sorted| MapOutput {
                    stage,
                    map: task.id.index,
                    attempt: task.attempt,
                    shuffle_token,
                    sorted,
                });
                Ok((Done::Ran(result.into()), output))
            }
            Work::Reduce(shuffle) => {
                task.sort_memory.release();
                Ok((Done::Ran(task.reduce(self.fetch(&task, shuffle)?)?.into()), None))
            }
            Work::Pack { work, store, path } => {
                self.pack(&task, work, store, path).map(|()| (Done::Packed, None))
            }
            Work::Describe { .. } => unreachable!("a job that is being described has no plan"),
        }
    }

    fn task(&self, plan: &Arc<JobPlan>, stores: &Stores) -> Fallible<Arc<Task>> {
        let (site, id) = (&self.site, self.assignment.task);
        let needs_boundaries = id.phase == Phase::Map && {
            let stage = &plan.stages[id.stage as usize];
            stage.partitioner == Partitioner::Range && stage.reducers > 1
        };
        let boundaries =
            needs_boundaries.then(|| self.watch.wait_patiently(self.job.boundaries(&self.client, id.stage)));
        Ok(Arc::new(Task {
            plan: plan.clone(),
            id,
            attempt: self.assignment.attempt,
            programs: self.programs(&plan.tenant, &plan.spec)?,
            stores: stores.clone(),
            side_files: self.side_files(plan, stores)?,
            boundaries: boundaries.transpose()?.unwrap_or_default(),
            scratch: Scratch::new(
                site.scratch_folder.clone(),
                plan.spec.limits.scratch_bytes,
                self.watch.clone(),
            ),
            sort_memory: self.job.sort_memory.clone(),
            map_output_folder: site.map_output_folder.clone(),
            compress_map_output: site.compress_map_output,
            log: self.log.clone(),
            profile: site.profile.clone(),
        }))
    }

    fn programs(&self, tenant: &TenantName, spec: &JobSpec) -> Fallible<Arc<Programs>> {
        let compiled = |digest, role| {
            self.site.compiler.load(tenant, digest, role, &self.watch, || self.component(digest))
        };
        self.job.programs(|| Programs::load(spec, compiled))
    }

    fn component(&self, digest: Digest) -> Fallible<Bytes> {
        self.watch.wait_patiently(ask(|| self.client.job_component(digest)))
    }

    fn side_files(&self, plan: &JobPlan, stores: &Stores) -> Fallible<BTreeMap<String, Pinned>> {
        let limit = plan.spec.limits.scratch_bytes;
        if plan.side_files.values().map(|file| file.size).sum::<u64>() > limit.0 {
            return Err(Limit::ScratchBytes.exceeded(format_args!("the side files take more than {limit}")));
        }
        let pinned = plan.side_files.iter().map(|(name, file)| {
            let (store, Location { path, .. }) = (plan.stores.get(&file.location.store), &file.location);
            let key = Digest::of(format!("{:?}", (self.client.url(), store, path, file.size, &file.version)));
            let download = |to: &_| self.watch.wait_patiently(input::download(stores, file, to));
            Ok((name.clone(), self.site.side_files.get(&plan.tenant, key, &self.watch, download)?))
        });
        pinned.collect()
    }

    fn fetch(&self, task: &Task, shuffle: &Shuffle) -> Fallible<Vec<Run>> {
        let fetch = Fetch {
            http: self.client.http(),
            local: (self.site.id, &self.site.outputs),
            scratch: &task.scratch,
            shuffle,
            stage: stage_of(task),
            partition: task.id.index,
            token: &task.plan.shuffle_token,
            max_block_bytes: block::max_bytes(task::largest_pair(&task.plan.spec)),
            memory_left: Cell::new(task::sort_budget(&task.plan.spec) as u64 / 2),
        };
        let runs = self.watch.wait_for(fetch.all());
        self.watch.status.fetching.store(false, Relaxed);
        runs
    }

    fn pack(&self, task: &Task, work: &Work, store: &StoreConfig, path: &str) -> Fallible<()> {
        let components =
            task.plan.spec.components().into_iter().flatten().map(|digest| self.component(digest));
        let writer = PackWriter { task, components: components.collect::<Fallible<_>>()? };
        let pack = match work {
            Work::Sample(split) | Work::Map(split) => writer.with_records(split, open(task, split))?,
            Work::Reduce(shuffle) => writer.with_runs(self.fetch(task, shuffle)?)?,
            _ => return Err(FailureKind::Spec.because("only sample, map and reduce tasks can be replayed")),
        };
        let home = Stores::open(&[("home".into(), store.clone())].into())?.with_client(self.client.clone());
        let location = Location { store: "home".into(), path: path.into() };
        self.watch.wait_patiently(upload(&home, &location, pack.path()))
    }
}

fn open(task: &Task, split: &Arc<Split>) -> Box<dyn RecordSource> {
    Box::new(SplitSource::new(task.stores.clone(), &task.plan.inputs, split.clone(), &task.plan.spec))
}

fn stage_of(task: &Task) -> StageId {
    StageId { job: task.plan.job, stage: task.id.stage }
}
