//! The part of an attempt that runs on its own thread, where it may block: it gathers what the task reads, and has the
//! tenant's runner carry it out.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use bytes::Bytes;
use parking_lot::Mutex;
use shufflebox_protocol::client::Client;
use shufflebox_protocol::description::Partitioner;
use shufflebox_protocol::failure::{FailureKind, Result};
use shufflebox_protocol::graph::Sizes;
use shufflebox_protocol::ids::{Digest, Phase, StageId, TenantName};
use shufflebox_protocol::plan::{Boundaries, Split, TaskContext};
use shufflebox_protocol::spec::JobSpec;
use shufflebox_protocol::store::{InputFile, Location, StoreConfig};
use shufflebox_protocol::work::{Assignment, Done, InspectedInput, Shuffle, ShuffleSource, Work};
use shufflebox_runner::message::{Order, Outcome, TaskInput, TaskOrder};
use shufflebox_runner::{block, largest_pair};
use shufflebox_storage::Stores;
use shufflebox_storage::output::{AttemptStaging, upload};
use shufflebox_storage::scratch::{DiskFile, ReadAt, ScratchFolder};

use super::{JobContext, WorkerContext};
use crate::compiler::Uploads;
use crate::disk::JobAccount;
use crate::job_cache::{JobCache, StageCache, retry_until_answered};
use crate::replay::write_pack;
use crate::results::{self, MapFile};
use crate::session::{HeldFile, Session, wrong_outcome};
use crate::shuffle::{DiskRun, Fetch, Fetched, MapOutput};
use crate::watchdog::Watchdog;
use crate::{reuse, side_file_cache};

/// When a stage's output is estimated from one map's, a smaller split counts as this many bytes.
const MIN_SPLIT_BYTES_FOR_ESTIMATE: u64 = 16 << 20;

/// What a successful attempt reports, with its map output if it has any.
pub type Finished = (Done, Option<MapOutput>);

/// A task's side files and broadcasts by name, each with its size.
pub type SideFiles = BTreeMap<String, (HeldFile, u64)>;

/// An attempt, with all that it has got from the coordinator.
pub struct Attempt {
    pub worker: Arc<WorkerContext>,
    pub job: Arc<JobCache>,
    pub stage: Arc<StageCache>,
    pub account: Arc<JobAccount>,
    /// The coordinator's client, with the attempt's token.
    pub client: Client,
    pub assignment: Assignment,
    pub watchdog: Arc<Watchdog>,
}

/// An attempt of a job that has a plan.
struct Planned<'a> {
    attempt: &'a Attempt,
    plan: &'a Arc<TaskContext>,
    stores: &'a Stores,
    scratch: ScratchFolder,
    /// What a reducer has got from other workers.
    fetched: Mutex<Fetched>,
}

impl Attempt {
    pub fn run(&self, context: &JobContext) -> Result<Finished> {
        let (plan, stores) = match context {
            JobContext::Unplanned(tenant, spec, sizes) => {
                return Ok((self.describe(tenant, spec, sizes)?, None));
            }
            JobContext::Planned(plan, stores) => (plan, stores),
        };
        let scratch = ScratchFolder::new(self.worker.scratch_folder.clone(), plan.spec.limits.scratch_bytes);
        let scratch = scratch.metered(self.account.clone());
        let planned = Planned { attempt: self, plan, stores, scratch, fetched: Mutex::default() };
        match &self.assignment.work {
            Work::Inspect(inputs) => Ok((planned.inspect(inputs)?, None)),
            Work::Map(_) if let Some(restored) = planned.restore_map() => Ok(restored),
            Work::Pack { work, store, path } => {
                planned.pack(work, store, path).map(|()| (Done::Packed, None))
            }
            work @ Work::Reduce(_) => planned.reduce(work),
            work @ Work::Map(split) => planned.run_task(work).inspect(|(_, output)| {
                output.iter().for_each(|output| planned.uncache_input(split, output));
            }),
            work => planned.run_task(work),
        }
    }

    fn describe(&self, tenant: &TenantName, spec: &Arc<JobSpec>, sizes: &Arc<Sizes>) -> Result<Done> {
        let order = Order::Describe { job: self.assignment.job, spec: spec.clone(), sizes: sizes.clone() };
        self.session(tenant, spec).run(&order, |outcome, _| match outcome {
            Outcome::Described(description) => results::metadata(Done::Described(description)),
            _ => Err(wrong_outcome()),
        })
    }

    /// A session that may load the job's code, and nothing else yet.
    fn session<'a>(&'a self, tenant: &'a TenantName, spec: &JobSpec) -> Session<'a> {
        let mut session = Session::new(&self.worker.runners, tenant, &self.watchdog, spec.memory);
        session.is_suspect = Some(&self.job.is_suspect);
        session.uploads = Some(Uploads {
            compiler: &self.worker.compiler,
            digests: spec.components().unwrap_or_default(),
            fetch: Box::new(|digest| self.component(digest)),
            scratch: self.worker.scratch_folder.clone(),
        });
        session
    }

    fn component(&self, digest: Digest) -> Result<Bytes> {
        self.watchdog.block_on_long_work(retry_until_answered(|| self.client.job_component(digest)))
    }

    fn stage_id(&self) -> StageId {
        StageId { job: self.assignment.job, stage: self.assignment.task.stage }
    }
}

impl Planned<'_> {
    fn session(&self) -> Session<'_> {
        let mut session = self.attempt.session(&self.plan.tenant, &self.plan.spec);
        session.scratch = Some(self.scratch.clone());
        session
    }

    fn map_output_folder(&self) -> ScratchFolder {
        self.scratch.with_path(self.attempt.worker.map_output_folder.clone())
    }

    /// The plan as a runner may see it.
    fn plan_without_secrets(&self) -> Arc<TaskContext> {
        self.attempt.stage.plan_without_secrets(self.plan)
    }

    fn inspect(&self, inputs: &Arc<Vec<InspectedInput>>) -> Result<Done> {
        let mut session = self.session();
        session.allow_inputs(self.stores, inputs.iter().flat_map(|input| &input.files));
        let order = Order::Inspect { plan: self.plan_without_secrets(), inputs: inputs.clone() };
        session.run(&order, |outcome, _| match outcome {
            Outcome::Inspected(inspection) => results::metadata(Done::Inspected(inspection.into())),
            _ => Err(wrong_outcome()),
        })
    }

    /// Restores a map's result and output from an earlier incremental run. None if they are missing or damaged, and
    /// then the map must run.
    fn restore_map(&self) -> Option<Finished> {
        let Assignment { kept, task, .. } = &self.attempt.assignment;
        let (kept, folder) = (kept.first()?, self.map_output_folder());
        let reducers = self.plan.stages[task.stage as usize].reducers;
        let sorted =
            reuse::restore_map_output(self.session(), kept, reducers, self.plan, self.stores, &folder);
        let sorted = sorted.inspect_err(|failure| tracing::debug!("cannot reuse a map: {failure}")).ok()?;
        Some((Done::Ran(kept.clone().into()), Some(self.map_output(sorted))))
    }

    fn map_output(&self, sorted: MapFile) -> MapOutput {
        let Assignment { task, attempt, .. } = self.attempt.assignment;
        let (stage, shuffle_token) = (self.attempt.stage_id(), self.plan.shuffle_token.clone());
        let (account, expected_stage_bytes) =
            (self.attempt.account.clone(), self.expected_stage_bytes(&sorted));
        MapOutput { stage, map: task.index, attempt, shuffle_token, account, sorted, expected_stage_bytes }
    }

    /// Estimates the stage's map output, by scaling this map's output from its split to all the stage's input.
    fn expected_stage_bytes(&self, sorted: &MapFile) -> u64 {
        let Assignment { task, work: Work::Map(split), .. } = &self.attempt.assignment else { return 0 };
        let inputs = &self.plan.stages[task.stage as usize].inputs;
        let input_bytes: u64 = inputs.iter().filter_map(|name| self.plan.sizes.inputs.get(name)).sum();
        // A small split would overestimate, since a combiner finds few repeated keys in it.
        let splits = input_bytes / split.bytes().max(MIN_SPLIT_BYTES_FOR_ESTIMATE);
        sorted.file.size().saturating_mul(splits)
    }

    /// Drops a finished map's input from the page cache, if the stage's output needs the room. Otherwise the kernel
    /// would evict that output first, since it has not been read yet.
    fn uncache_input(&self, split: &Split, output: &MapOutput) {
        let outputs = &self.attempt.worker.outputs;
        if outputs
            .tuning
            .crowds_page_cache(output.expected_stage_bytes.max(outputs.expected_bytes(output.stage)))
        {
            for piece in &split.pieces {
                if let Ok(Some(file)) = self.stores.open_local(&piece.file) {
                    file.uncache(piece.start..piece.end);
                }
            }
        }
    }

    /// Runs a reducer, starting from the segments that its earlier attempts here fetched. If it fails and the segments
    /// are still usable, they are kept for the next attempt.
    fn reduce(&self, work: &Work) -> Result<Finished> {
        let Attempt { worker, assignment, account, .. } = self.attempt;
        let (partition, token) = ((self.attempt.stage_id(), assignment.task.index), &self.plan.shuffle_token);
        *self.fetched.lock() = worker.outputs.take_fetched(partition, token);
        self.run_task(work).inspect_err(|failure| {
            if Fetched::survives(&failure.kind) && account.check_not_evicted().is_ok() {
                worker.outputs.keep_fetched(partition, token, std::mem::take(&mut self.fetched.lock()));
            }
        })
    }

    /// Runs a sample, map or reduce task. A reducer is spared the work if an earlier run has reduced the same partition.
    fn run_task(&self, work: &Work) -> Result<Finished> {
        let Attempt { worker, assignment, watchdog, account, .. } = self.attempt;
        let (id, plan) = (assignment.task, self.plan);
        let _side_files = account.hold_side_files(side_file_cache::total_bytes(plan));
        let (side_files, runs) = (self.side_files()?, self.fetch(work)?);
        let incremental = match work {
            Work::Reduce(shuffle) if plan.spec.incremental => {
                Some((reuse::partition_digest(&runs)?, shuffle.digest))
            }
            _ => None,
        };
        let kept = incremental.and_then(|(partition, _)| {
            assignment.kept.iter().find(|kept| kept.observed.partition == Some(partition))
        });
        let label = if let Work::Map(split) = work { split.label.clone() } else { None };
        let staging = || {
            AttemptStaging::new(
                self.stores,
                plan.clone(),
                (id, label.clone()),
                assignment.attempt,
                watchdog.handle.stop.clone(),
            )
        };
        let (mut done, sorted) = match kept {
            Some(kept) => (Done::Ran(kept.clone().into()), None),
            None => {
                let mut session = self.session();
                (session.map_output, session.profile) =
                    (Some(self.map_output_folder()), worker.profile.as_ref());
                session.output = if id.phase == Phase::Sample { None } else { Some(&staging) };
                let order = Order::Run(self.order(&mut session, work, runs, &side_files)?);
                session.run(&order, |outcome, broker| results::task((plan, id), outcome, broker, watchdog))?
            }
        };
        if let (Done::Ran(result), Some((partition, shuffle))) = (&mut done, incremental) {
            (result.observed.partition, result.observed.shuffle) = (Some(partition), Some(shuffle));
        }
        Ok((done, sorted.map(|sorted| self.map_output(sorted))))
    }

    /// Builds the task's order, and lets the session read every file that the order names.
    fn order(
        &self,
        session: &mut Session,
        work: &Work,
        runs: Vec<DiskRun>,
        side_files: &SideFiles,
    ) -> Result<Box<TaskOrder>> {
        let input = match work {
            Work::Sample(split) | Work::Map(split) => {
                session.allow_inputs(self.stores, split.pieces.iter().map(|piece| &piece.file));
                TaskInput::Split(split.clone())
            }
            Work::Reduce(_) => {
                // Many runs lie in the same file.
                let mut handed = BTreeMap::new();
                let mut hand = |file: Arc<DiskFile>| {
                    *handed
                        .entry(Arc::as_ptr(&file))
                        .or_insert_with(|| session.hand(file.clone(), file.size()))
                };
                let runs = runs.into_iter().filter(|run| run.bytes() > 0);
                TaskInput::Runs(runs.map(|run| run.with_file(&mut hand)).collect())
            }
            _ => return Err(FailureKind::Spec.because("only sample, map and reduce tasks can be replayed")),
        };
        let side_files =
            side_files.iter().map(|(name, (file, size))| (name.clone(), session.hand(file.clone(), *size)));
        Ok(Box::new(TaskOrder {
            plan: self.plan_without_secrets(),
            id: self.attempt.assignment.task,
            input,
            side_files: side_files.collect(),
            boundaries: self.boundaries()?,
            compress_map_output: self.attempt.worker.outputs.should_compress(self.attempt.stage_id()),
            is_profiled: self.attempt.worker.profile.is_some(),
        }))
    }

    fn boundaries(&self) -> Result<Arc<Boundaries>> {
        let Attempt { assignment, watchdog, stage: cache, client, .. } = self.attempt;
        let stage = &self.plan.stages[assignment.task.stage as usize];
        if assignment.task.phase == Phase::Map
            && stage.partitioner == Partitioner::Range
            && stage.reducers > 1
        {
            watchdog.block_on_long_work(cache.boundaries(client))
        } else {
            Ok(Arc::default())
        }
    }

    fn side_files(&self) -> Result<SideFiles> {
        let Attempt { worker, client, stage, watchdog, .. } = self.attempt;
        let cache = &worker.disk.side_files;
        let given =
            side_file_cache::pin_all(cache, client.url(), self.plan, self.stores, &self.scratch, watchdog)?;
        let broadcasts = stage.broadcasts.get_all(self.plan, watchdog, |parts| self.concatenate(parts))?;
        let given = given.into_iter().map(|(name, file)| (name, file.size, Arc::new(file) as HeldFile));
        let broadcasts = broadcasts.into_iter().map(|(name, file)| (name, file.size(), file as HeldFile));
        Ok(given.chain(broadcasts).map(|(name, size, file)| (name, (file, size))).collect())
    }

    fn concatenate(&self, parts: &[InputFile]) -> Result<Arc<DiskFile>> {
        let mut session = self.session();
        session.allow_inputs(self.stores, parts);
        session.run(
            &Order::Concatenate { plan: self.plan_without_secrets(), parts: parts.into() },
            results::file,
        )
    }

    /// Fetches a reducer's runs, one from each map. Other work has none.
    fn fetch(&self, work: &Work) -> Result<Vec<DiskRun>> {
        let (Attempt { worker, watchdog, stage, client, .. }, Work::Reduce(shuffle)) = (self.attempt, work)
        else {
            return Ok(Vec::new());
        };
        let started = Instant::now();
        let sources = watchdog.block_on_long_work(stage.sources(shuffle, client))?;
        let runs = watchdog.block_on(self.fetcher(shuffle, sources.workers()).all());
        watchdog.handle.fetching.store(false, Relaxed);
        worker.profile.iter().for_each(|profile| profile.add_fetch(started.elapsed()));
        runs
    }

    fn fetcher<'a>(&'a self, shuffle: &'a Shuffle, sources: &'a [ShuffleSource]) -> Fetch<'a> {
        let Attempt { worker, client, assignment, watchdog, .. } = self.attempt;
        Fetch {
            http: client.http(),
            local: (worker.id, &worker.outputs),
            fetched: &self.fetched,
            scratch: &self.scratch,
            watchdog,
            shuffle,
            sources,
            stage: self.attempt.stage_id(),
            partition: assignment.task.index,
            token: &self.plan.shuffle_token,
            max_block_bytes: block::max_bytes(largest_pair(&self.plan.spec)),
        }
    }

    /// Writes all that `work` would read to one file in a home, from which the task can be replayed.
    fn pack(&self, work: &Work, store: &StoreConfig, path: &str) -> Result<()> {
        let Attempt { client, watchdog, .. } = self.attempt;
        let (side_files, mut session) = (self.side_files()?, self.session());
        let order = Order::Record(self.order(&mut session, work, self.fetch(work)?, &side_files)?);
        let input = session.run(&order, results::file)?;
        drop(session);
        let components = self.plan.spec.components().into_iter().flatten();
        let components = components.map(|digest| self.attempt.component(digest)).collect::<Result<_>>()?;
        let Order::Record(task) = order else { unreachable!("it was made above") };
        let pack = watchdog
            .during_long_work(|| write_pack(*task, components, &side_files, &input, &self.scratch))?;

        let home = Stores::open(&[("home".into(), store.clone())].into())?.with_client(client.clone());
        let location = Location { store: "home".into(), path: path.into() };
        watchdog.block_on_long_work(upload(&home, &location, (*pack).as_ref()))
    }
}
