//! The engine's side of the conversation with workers.

use std::sync::Arc;
use std::time::Duration;

use shufflebox_protocol::api::Access;
use shufflebox_protocol::failure::{self, Failure};
use shufflebox_protocol::ids::{AttemptId, JobId, StageId, TaskId, TenantName};
use shufflebox_protocol::plan::{Boundaries, TaskContext};
use shufflebox_protocol::sources::SourceList;
use shufflebox_protocol::spec::JobSpec;
use shufflebox_protocol::store::Location;
use shufflebox_protocol::work::{Orders, Poll, Work};
use tokio::sync::oneshot;
use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::{Engine, EngineError, Result, no_such_job};

/// How long orders wait for the journal. After that the worker gets none and polls again, so that it is not taken for
/// lost while the journal is away.
const JOURNAL_WAIT: Duration = Duration::from_secs(1);
/// How long a request is held for its attempt to be adopted, and how often that is checked.
const ADOPTION_WAIT: Duration = Duration::from_secs(2);
const ADOPTION_CHECK: Duration = Duration::from_millis(20);

/// What a running attempt's token gives access to.
#[derive(Clone, Debug)]
pub struct AttemptGrant {
    /// The attempt that the token was made for.
    pub attempt: AttemptId,
    /// The job whose plan it may read.
    pub job: JobId,
    /// The task that it runs.
    pub task: TaskId,
    /// The tenant in whose home it may read and write.
    pub tenant: TenantName,
    /// The job's spec, which names the components that it may fetch.
    pub spec: Arc<JobSpec>,
    /// The output folder, in which it stages its files.
    pub output: Location,
    /// The one file that it writes, if it packs a task for replay.
    pub pack: Option<Location>,
}

impl Engine {
    /// Takes in a worker's poll, and answers when there are orders or a heartbeat is due.
    pub async fn poll(&self, mut poll: Poll) -> Result<Orders> {
        let (worker, sequence) = (poll.worker, poll.sequence);
        // Logs are written first, so that a job's logs are whole by the time it is seen to have finished.
        for report in poll.finished.iter_mut().filter(|report| !report.log.is_empty()) {
            let owner = {
                let scheduler = &self.0.state.lock().scheduler;
                let claim = poll.claims.iter().find(|claim| claim.attempt == report.attempt);
                let claim = claim.filter(|it| scheduler.job(it.job).is_some_and(|job| job.has_task(it.task)));
                scheduler.owner_of(worker, report.attempt).or(claim.map(|claim| (claim.job, claim.task)))
            };
            if let Some((job, task)) = owner {
                self.0.logs.write(job, task, report.attempt, std::mem::take(&mut report.log)).await;
            }
        }
        let heartbeat = self.step(|state, now| {
            state.scheduler.poll(now, poll);
            state.scheduler.heartbeat(worker)
        });
        let deadline = Instant::now() + heartbeat;
        loop {
            let (wake, woken) = oneshot::channel();
            let orders = self.step(|state, _| {
                let orders = state.scheduler.orders(worker, sequence, Instant::now() >= deadline);
                if orders.is_none() {
                    state.held_polls.insert(worker, wake);
                }
                orders
            });
            if let Some(orders) = orders {
                return self.once_synced(orders).await;
            }
            let _ = self.unless_stopping(timeout_at(deadline, woken)).await?;
        }
    }

    /// Holds orders back until the journal has synced the records behind them. On a timeout it returns no orders, and a
    /// later poll gets them again.
    async fn once_synced(&self, orders: Orders) -> Result<Orders> {
        if orders.is_empty() {
            return Ok(orders);
        }
        match timeout(JOURNAL_WAIT.min(self.0.settings.worker_timeout.0 / 2), self.0.journal.synced()).await {
            Ok(synced) => Ok(synced.map(|()| orders)?),
            Err(_) => Ok(Orders::none(orders.epoch)),
        }
    }

    /// Waits briefly if the token's attempt is from before a restart, and its worker has yet to claim it. It fails if
    /// that is still so afterwards.
    pub async fn await_adoption(&self, token: &str) -> Result<()> {
        let deadline = Instant::now() + ADOPTION_WAIT;
        while self.0.state.lock().scheduler.may_adopt_token(token) {
            if Instant::now() >= deadline {
                return Err(EngineError::Unavailable("the attempt's worker has yet to rejoin".into()));
            }
            self.unless_stopping(sleep(ADOPTION_CHECK)).await?;
        }
        Ok(())
    }

    /// What the token gives access to. None unless its attempt is running.
    pub fn attempt(&self, token: &str) -> Option<AttemptGrant> {
        let (mut grant, is_pack) = {
            let scheduler = &self.0.state.lock().scheduler;
            let attempt = scheduler.attempt_with_token(token)?;
            let submission = &scheduler.job(attempt.job)?.submission;
            let grant = AttemptGrant {
                attempt: attempt.id,
                job: attempt.job,
                task: attempt.task,
                tenant: submission.tenant.clone(),
                spec: submission.spec.clone(),
                output: submission.output.clone(),
                pack: None,
            };
            (grant, matches!(attempt.work, Work::Pack { .. }))
        };
        if is_pack {
            let path = pack_path(grant.job, grant.task);
            grant.pack = self.0.places.locate(&grant.tenant, &path, Access::Write).ok();
        }
        Some(grant)
    }

    /// Fails a job for a cause outside its tasks, unless its end is decided already. It keeps no data for replay.
    pub fn fail(&self, job: JobId, failure: Box<Failure>) {
        self.step(|state, now| state.scheduler.abort(now, job, failure));
    }

    /// What a worker needs to run any of a stage's tasks, with the stores as they are defined now.
    pub fn plan(&self, id: JobId, stage: u32) -> Result<TaskContext> {
        let (submission, plan, broadcasts, start_time) = {
            let scheduler = &self.0.state.lock().scheduler;
            let job = scheduler.job(id).ok_or_else(|| no_such_job(id))?;
            (job.submission.clone(), job.plan.clone(), job.broadcasts(stage), job.start_time())
        };
        let plan = plan.ok_or_else(|| EngineError::NotFound(format!("{id} has no plan yet")))?;
        let store = |name: String| Ok((name.clone(), self.0.places.store(&name)?.workers));
        Ok(TaskContext {
            job: id,
            tenant: submission.tenant.clone(),
            spec: (*submission.spec).clone(),
            start_time,
            shuffle_token: submission.shuffle_token.clone(),
            stores: submission.store_names().into_iter().map(store).collect::<failure::Result<_>>()?,
            side_files: submission.side_files.clone(),
            inputs: plan.inputs.clone(),
            output: plan.output.clone(),
            stages: plan.stages.clone(),
            broadcasts: broadcasts.into_iter().map(|(name, files)| (name, files.iter().collect())).collect(),
            sizes: plan.sizes.clone(),
        })
    }

    /// A stage's key ranges, which its maps need for total order.
    pub fn boundaries(&self, job: JobId, stage: u32) -> Result<Arc<Boundaries>> {
        let boundaries = self.0.state.lock().scheduler.job(job).and_then(|job| job.boundaries(stage));
        boundaries
            .ok_or_else(|| EngineError::NotFound(format!("stage {stage} of {job} has no boundaries yet")))
    }

    /// The workers that have a stage's map output. After a restart there is no list until they have rejoined.
    pub fn sources(&self, job: JobId, stage: u32) -> Result<Arc<SourceList>> {
        let sources = self.0.state.lock().scheduler.sources(StageId { job, stage });
        sources.ok_or_else(|| {
            EngineError::Unavailable(format!(
                "some map output of stage {stage} of {job} is on no known worker"
            ))
        })
    }

    /// Has a worker write a finished job's task and its input to the tenant's home, and gives the path.
    pub async fn pack(&self, job: JobId, task: TaskId) -> Result<String> {
        let submission = self.details(job, |_, job| job.submission.clone()).await?;
        self.check_may_read(&submission)?;
        let path = pack_path(job, task);
        let location = self.0.places.locate(&submission.tenant, &path, Access::Write)?;
        let store = self.0.places.store(&location.store)?.workers;
        let (answer, answered) = oneshot::channel();
        self.step(|state, now| {
            let asked = state.scheduler.pack(now, job, task, store, location.path);
            asked.map(|()| state.awaited_packs.entry((job, task)).or_default().push(answer))
        })?;
        self.unless_stopping(answered).await?.map_err(|_| no_such_job(job))??;
        Ok(path)
    }
}

fn pack_path(job: JobId, task: TaskId) -> String {
    format!("replays/{job}-{task}.pack")
}
