//! Gives the [`Scheduler`] a clock, a journal, stores and workers to talk to.
//!
//! Every event is one short call under one lock. The commands that come out are queued for the
//! journal in that order, and verdicts and chores wait until they are on disk.

mod archive;
mod boundaries;
mod chores;
mod logs;
mod outline;
mod queries;
mod submission;
mod work;

use std::collections::{BTreeMap, HashMap};
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use chrono::Utc;
use parking_lot::Mutex;
use shufflebox_protocol::api::{Access, Policy};
use shufflebox_protocol::failure::{Failure, Fallible};
use shufflebox_protocol::ids::{JobId, TaskId, TenantName, WorkerId};
use shufflebox_protocol::secret::Secret;
use shufflebox_protocol::store::{Location, StoreConfig};
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use self::archive::Archive;
use self::logs::Logs;
pub use self::queries::Page;
pub use self::work::AttemptGrant;
use crate::journal::{Batch, Journal, JournalError};
use crate::scheduler::{Command, Record, Refusal, Scheduler, Time};
pub use crate::scheduler::{Settings, Totals};

const TICK: Duration = Duration::from_millis(100);
const RETENTION_CHECK: Duration = Duration::from_secs(1);

/// Where tenants' paths lead.
pub trait Places: Send + Sync + 'static {
    /// Refuses a path that the tenant may not use in this way.
    fn locate(&self, tenant: &TenantName, path: &str, access: Access) -> Fallible<Location>;

    /// Takes a [`Location::store`], which means the same files for every tenant.
    fn store(&self, name: &str) -> Fallible<StoreViews>;
}

/// One store, as each side reaches it.
#[derive(Clone, Debug)]
pub struct StoreViews {
    pub coordinator: StoreConfig,
    pub workers: StoreConfig,
}

#[derive(Debug, thiserror::Error)]
pub enum EngineError {
    #[error("{0}")]
    NotFound(String),
    #[error(transparent)]
    Refused(#[from] Box<Failure>),
    #[error("{0}")]
    Conflict(String),
    #[error("{0}")]
    QueueFull(String),
    #[error("{0}")]
    Unavailable(String),
}

impl From<JournalError> for EngineError {
    fn from(error: JournalError) -> Self {
        Self::Unavailable(error.to_string())
    }
}

impl From<Refusal> for EngineError {
    fn from(refusal: Refusal) -> Self {
        match refusal {
            Refusal::QueueFull(_) => Self::QueueFull(refusal.to_string()),
            _ => Self::Conflict(refusal.to_string()),
        }
    }
}

type Result<T> = std::result::Result<T, EngineError>;

fn no_such_job(job: JobId) -> EngineError {
    EngineError::NotFound(format!("there is no job {job}"))
}

#[derive(Clone)]
pub struct Engine(Arc<Shared>);

struct Shared {
    settings: Settings,
    journal: Journal,
    places: Arc<dyn Places>,
    logs: Logs,
    /// The wall's time at one instant. From there on, setting the system's clock changes nothing.
    origin: (Time, Instant),
    state: Mutex<State>,
    tasks: TaskTracker,
    stopping: CancellationToken,
}

struct State {
    scheduler: Scheduler,
    archive: Archive,
    /// Each is used once, to wake the poll that is held for the worker.
    held_polls: HashMap<WorkerId, oneshot::Sender<()>>,
    awaited_ends: HashMap<JobId, CancellationToken>,
    awaited_packs: HashMap<(JobId, TaskId), Vec<oneshot::Sender<Fallible<()>>>>,
}

impl Engine {
    /// Takes up the jobs in the journal.
    pub async fn start(
        settings: Settings,
        journal: Journal,
        data_dir: &Path,
        places: Arc<dyn Places>,
        policies: BTreeMap<TenantName, Policy>,
    ) -> anyhow::Result<Self> {
        settings.check().map_err(anyhow::Error::msg)?;
        let (archive, boot) = Archive::open(&journal)?;
        let open_jobs = archive.unswept().map(|job| archive::replay(&journal, job));
        let open_jobs = open_jobs.collect::<Result<Vec<_>>>()?;
        let logs = Logs::open(data_dir, |job| archive.get(job).is_some())?;
        journal.synced().await?;

        let origin = (Utc::now(), Instant::now());
        let state = Mutex::new(State {
            scheduler: Scheduler::new(settings.clone(), boot, Secret::random(), origin.0),
            archive,
            held_polls: HashMap::new(),
            awaited_ends: HashMap::new(),
            awaited_packs: HashMap::new(),
        });
        let (tasks, stopping) = (TaskTracker::new(), CancellationToken::new());
        let engine =
            Self(Arc::new(Shared { settings, journal, places, logs, origin, state, tasks, stopping }));
        engine.step(|state, now| {
            for (tenant, policy) in policies {
                state.scheduler.set_policy(now, tenant, policy);
            }
            state.scheduler.restore(now, open_jobs);
        });
        engine.repeat(TICK, |engine| async move { engine.step(|state, now| state.scheduler.tick(now)) });
        engine.repeat(RETENTION_CHECK, |engine| async move { engine.drop_old_jobs().await });
        Ok(engine)
    }

    /// Ends its tasks, and answers everyone who waits. A restart goes on with unfinished jobs.
    pub async fn stop(&self) {
        self.0.stopping.cancel();
        self.0.tasks.close();
        self.0.tasks.wait().await;
    }

    pub fn set_policy(&self, tenant: &TenantName, policy: Policy) {
        self.step(|state, now| state.scheduler.set_policy(now, tenant.clone(), policy));
    }

    /// Returns once the job is sure not to commit. Its state changes when it has cleaned up.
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
            self.0.journal.write(state.archive.disown(tenant));
            Ok(())
        })?;
        self.drop_old_jobs().await;
        Ok(self.0.journal.synced().await?)
    }

    async fn drop_old_jobs(&self) {
        let dropped = self.step(|state, now| {
            let (jobs, batch) = state.archive.drop_old(now, &self.0.settings);
            self.0.journal.write(batch);
            jobs
        });
        for job in dropped {
            self.0.logs.remove(job).await;
        }
    }

    /// Applies an event, and carries out what the scheduler makes of it.
    fn step<T>(&self, event: impl FnOnce(&mut State, Time) -> T) -> T {
        let state = &mut *self.0.state.lock();
        let (wall, instant) = self.0.origin;
        let result = event(state, wall + instant.elapsed());
        let (mut batch, mut chores) = (Batch::default(), Vec::new());
        for command in state.scheduler.take_commands() {
            match command {
                Command::Record { job, number, entry } => {
                    state.archive.add(&state.scheduler, job, number, &entry, &mut batch);
                    if let Record::Finished = entry.record
                        && let Some(end) = state.awaited_ends.remove(&job)
                    {
                        end.cancel();
                    }
                }
                Command::Wake(worker) => drop(state.held_polls.remove(&worker)),
                Command::Chore { job, submission, chore } => chores.push((job, submission, chore)),
                Command::Packed { job, task, outcome } => {
                    for asker in state.awaited_packs.remove(&(job, task)).unwrap_or_default() {
                        let _ = asker.send(outcome.clone());
                    }
                }
            }
        }
        self.0.journal.write(batch);
        for (job, submission, chore) in chores {
            self.spawn(self.clone().do_chore(job, submission, chore));
        }
        result
    }

    fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.0.tasks.spawn(self.0.stopping.clone().run_until_cancelled_owned(task));
    }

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
