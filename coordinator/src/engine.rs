//! Gives the [`Scheduler`] a clock, a journal, stores and workers to talk to.
//!
//! Every event is one short call under one lock. The effects that come out are queued for the
//! journal in that order, and orders and operations wait until they are on disk.

mod boundaries;
mod grants;
mod idempotency;
mod job_index;
mod logs;
mod lookup;
mod operations;
mod output;
pub mod parts;
mod planning;
mod queries;
pub mod restore;
mod skipped_folders;
mod stage_start;
mod submission;
mod succession;
mod work;

use std::collections::{BTreeMap, HashMap};
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use chrono::Utc;
use shufflebox_protocol::api::{Access, Policy};
use shufflebox_protocol::failure::{self, Failure};
use shufflebox_protocol::ids::{JobId, TaskId, TenantName, WorkerId};
use shufflebox_protocol::secret::Secret;
use shufflebox_protocol::store::{Location, StoreConfig};
use tokio::sync::{Semaphore, oneshot};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use self::job_index::JobIndex;
use self::logs::Logs;
pub use self::queries::CursorPage;
pub use self::submission::JobRequest;
use self::submission::ListingQueues;
use self::succession::{Succession, WORKERS};
pub use self::work::AttemptGrant;
use crate::journal::{Batch, HaltingMutex, Journal, JournalError};
use crate::parser::FileParser;
use crate::scheduler::{Effect, Record, Rejection, Scheduler, Time};
pub use crate::scheduler::{SchedulerConfig, Totals};

/// How often the scheduler is told that time has passed.
const TICK: Duration = Duration::from_millis(100);
/// How often finished jobs are checked against `keep_jobs` and `keep_jobs_for`.
const RETENTION_CHECK: Duration = Duration::from_secs(1);

/// Resolves the paths that tenants give to locations in stores, and checks their right to use them.
pub trait PathResolver: Send + Sync + 'static {
    /// Finds where a path leads. Refuses one that the tenant may not use in this way.
    fn locate(&self, tenant: &TenantName, path: &str, access: Access) -> failure::Result<Location>;

    /// Checks that the tenant still has this access to locations that were resolved earlier.
    fn check_access(&self, tenant: &TenantName, places: &[Location], access: Access) -> failure::Result<()>;

    /// How to reach the store that a [`Location::store`] names. That name means the same files for every tenant.
    fn store(&self, name: &str) -> failure::Result<StoreViews>;
}

/// One store, as each side reaches it.
#[derive(Clone, Debug)]
pub struct StoreViews {
    /// How the coordinator reaches it.
    pub coordinator: StoreConfig,
    /// How workers reach it. For a home on the coordinator's disk, that is through the coordinator.
    pub workers: StoreConfig,
}

/// Why the engine turned a request down. Each kind has its own HTTP status.
#[derive(Debug, thiserror::Error)]
pub enum EngineError {
    /// There is no such job, task or plan.
    #[error("{0}")]
    NotFound(String),
    /// The request is at fault, or a store failed it.
    #[error(transparent)]
    Refused(#[from] Box<Failure>),
    /// The request does not fit the state of a job.
    #[error("{0}")]
    Conflict(String),
    /// The tenant has as many jobs queued as it may.
    #[error("{0}")]
    QueueFull(String),
    /// The journal or the logs cannot be used, or the coordinator is stopping.
    #[error("{0}")]
    Unavailable(String),
}

impl From<JournalError> for EngineError {
    fn from(error: JournalError) -> Self {
        Self::Unavailable(error.to_string())
    }
}

impl From<Rejection> for EngineError {
    fn from(rejection: Rejection) -> Self {
        match rejection {
            Rejection::QueueFull(_) => Self::QueueFull(rejection.to_string()),
            _ => Self::Conflict(rejection.to_string()),
        }
    }
}

type Result<T> = std::result::Result<T, EngineError>;

fn no_such_job(job: JobId) -> EngineError {
    EngineError::NotFound(format!("there is no job {job}"))
}

/// A handle on the running scheduler, through which the HTTP routes submit, poll and ask. Clones share it.
#[derive(Clone)]
pub struct Engine(Arc<Shared>);

/// What the clones of an [`Engine`] share.
struct Shared {
    settings: SchedulerConfig,
    journal: Journal,
    places: Arc<dyn PathResolver>,
    parser: Arc<dyn FileParser>,
    logs: Logs,
    /// The wall clock and the monotonic clock at startup. The current time is derived from them, so setting the
    /// system's clock changes nothing.
    origin: (Time, Instant),
    state: HaltingMutex<State>,
    listing_queues: ListingQueues,
    /// Cutting splits holds a stage's file list uncompressed in memory, so only a few jobs do it at once.
    splitting: Semaphore,
    /// The timers, and the operations that are under way.
    tasks: TaskTracker,
    /// Cancelled when the coordinator stops, which ends those tasks and every wait.
    stopping: CancellationToken,
}

/// What the engine's one lock guards.
struct State {
    scheduler: Scheduler,
    job_index: JobIndex,
    /// The polls that wait for news. Dropping a sender wakes its poll.
    held_polls: HashMap<WorkerId, oneshot::Sender<()>>,
    /// For each job that somebody waits for, a token that is cancelled when it finishes.
    awaited_ends: HashMap<JobId, CancellationToken>,
    /// The requests that wait for each replay pack.
    awaited_packs: HashMap<(JobId, TaskId), Vec<oneshot::Sender<failure::Result<()>>>>,
}

impl Engine {
    /// Restores the jobs in the journal that have work left, and starts the timers.
    pub async fn start(
        settings: SchedulerConfig,
        journal: Journal,
        data_dir: &Path,
        places: Arc<dyn PathResolver>,
        parser: Arc<dyn FileParser>,
        policies: BTreeMap<TenantName, Policy>,
        join_token: &Secret,
    ) -> anyhow::Result<Self> {
        settings.check().map_err(anyhow::Error::msg)?;
        let (job_index, boot) = JobIndex::open(&journal)?;
        let Succession { epoch, token_key, workers } = Succession::open(&journal, boot, join_token)?;
        let open_jobs = job_index.not_cleaned_up().map(|job| job_index::replay(&journal, job));
        let open_jobs = open_jobs.collect::<Result<Vec<_>>>()?;
        let logs = Logs::open(data_dir, |job| job_index.get(job).is_some())?;
        journal.synced().await?;

        let origin = (Utc::now(), Instant::now());
        let state = State {
            scheduler: Scheduler::new(settings.clone(), epoch, token_key, origin.0),
            job_index,
            held_polls: HashMap::new(),
            awaited_ends: HashMap::new(),
            awaited_packs: HashMap::new(),
        };
        let state = HaltingMutex::new(&journal, state);
        let (tasks, stopping) = (TaskTracker::new(), CancellationToken::new());
        let (listing_queues, splitting) = (ListingQueues::default(), Semaphore::new(2));
        let engine = Self(Arc::new(Shared {
            listing_queues,
            splitting,
            settings,
            journal,
            places,
            parser,
            logs,
            origin,
            state,
            tasks,
            stopping,
        }));
        let tenants: Vec<_> = policies.keys().cloned().collect();
        engine.step(|state, now| {
            for (tenant, policy) in policies {
                state.scheduler.set_policy(now, tenant, policy);
            }
            state.scheduler.restore(now, open_jobs);
            state.scheduler.expect_workers(workers);
        });
        // A crash may have come between the loss of a grant and the failure of the jobs that used it.
        tenants.iter().for_each(|tenant| engine.enforce_grants(tenant));
        engine.repeat(TICK, |engine| async move { engine.step(|state, now| state.scheduler.tick(now)) });
        engine.repeat(RETENTION_CHECK, |engine| async move { engine.drop_old_jobs().await });
        Ok(engine)
    }

    /// Ends the timers and operations, and answers everyone who waits. A restart goes on with unfinished jobs.
    pub async fn stop(&self) {
        self.0.stopping.cancel();
        self.0.tasks.close();
        self.0.tasks.wait().await;
    }

    /// Whether [`Self::stop`] has been called, or is about to be because the lease has ended.
    pub fn is_stopping(&self) -> bool {
        self.0.stopping.is_cancelled() || self.0.journal.check_leads().is_err()
    }

    /// Sets a tenant's weight, guarantee and limits. They apply at once.
    pub fn set_policy(&self, tenant: &TenantName, policy: Policy) {
        self.step(|state, now| state.scheduler.set_policy(now, tenant.clone(), policy));
    }

    /// Cancels a job, and returns once it is sure not to commit. It shows as cancelled when its staged output has gone.
    pub async fn cancel(&self, job: JobId) -> Result<()> {
        self.load(job).await?;
        let outcome = self.step(|state, now| state.scheduler.cancel(now, job));
        self.0.journal.synced().await?;
        Ok(outcome?)
    }

    /// Drops the tenant's finished jobs and their logs. Its usage records stay.
    pub async fn forget_tenant(&self, tenant: &TenantName) -> Result<()> {
        self.step(|state, _| {
            if let Some(job) = state.scheduler.unfinished_jobs().find(|job| job.tenant() == tenant) {
                let job = job.id;
                return Err(EngineError::Conflict(format!(
                    "{tenant} has a job that has not finished: {job}"
                )));
            }
            state.scheduler.forget_tenant(tenant);
            self.0.journal.write(state.job_index.disown(tenant));
            Ok(())
        })?;
        self.drop_old_jobs().await;
        Ok(self.0.journal.synced().await?)
    }

    async fn drop_old_jobs(&self) {
        let dropped = self.step(|state, now| {
            let (jobs, batch) = state.job_index.drop_old(now, &self.0.settings);
            self.0.journal.write(batch);
            jobs
        });
        for job in dropped {
            self.0.logs.remove(job).await;
        }
    }

    /// Applies an event under the lock, and carries out the scheduler's effects.
    fn step<T>(&self, event: impl FnOnce(&mut State, Time) -> T) -> T {
        let state = &mut *self.0.state.lock();
        let (wall, instant) = self.0.origin;
        let result = event(state, wall + instant.elapsed());
        let (mut batch, mut operations) = (Batch::default(), Vec::new());
        for effect in state.scheduler.take_effects() {
            match effect {
                Effect::Record { job, number, entry } => {
                    state.job_index.add(&state.scheduler, job, number, &entry, &mut batch);
                    if let Record::Finished = entry.record
                        && let Some(end) = state.awaited_ends.remove(&job)
                    {
                        end.cancel();
                    }
                }
                Effect::WorkerJoined(worker, url) => _ = batch.put(WORKERS, &worker.to_string(), &url),
                Effect::WorkerLeft(worker) => _ = batch.remove(WORKERS, &worker.to_string()),
                Effect::Wake(worker) => drop(state.held_polls.remove(&worker)),
                Effect::Operation { job, submission, operation } => {
                    operations.push((job, submission, operation))
                }
                Effect::Packed { job, task, outcome } => {
                    for asker in state.awaited_packs.remove(&(job, task)).unwrap_or_default() {
                        let _ = asker.send(outcome.clone());
                    }
                }
            }
        }
        self.0.journal.write(batch);
        for (job, submission, operation) in operations {
            self.spawn(self.clone().run_operation(job, submission, operation));
        }
        result
    }

    /// Runs a task until the coordinator stops. A panic in it ends the process.
    fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        let task = self.0.journal.halt_on_panic(task);
        self.0.tasks.spawn(self.0.stopping.clone().run_until_cancelled_owned(task));
    }

    /// Runs a task over and over, with a pause before each run.
    fn repeat<F: Future<Output = ()> + Send>(
        &self,
        pause: Duration,
        task: impl Fn(Self) -> F + Send + 'static,
    ) {
        let engine = self.clone();
        self.spawn(async move {
            loop {
                tokio::time::sleep(pause).await;
                task(engine.clone()).await;
            }
        });
    }

    async fn unless_stopping<T>(&self, wait: impl Future<Output = T>) -> Result<T> {
        Ok(self.0.stopping.run_until_cancelled(wait).await.ok_or(JournalError::Closed)?)
    }
}

/// Runs long or blocking work away from the runtime's threads.
async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    match tokio::task::spawn_blocking(work).await.map_err(|error| error.try_into_panic()) {
        Ok(result) => result,
        Err(Ok(panic)) => std::panic::resume_unwind(panic),
        // The runtime is shutting down, and will drop the caller too.
        Err(Err(_)) => std::future::pending().await,
    }
}

#[cfg(test)]
pub mod tests;
