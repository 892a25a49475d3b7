//! Caches in memory what a job's attempts on this worker share, so that each stage's plan is fetched only once.

use std::collections::HashMap;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use shufflebox_protocol::client::{Client, ClientError};
use shufflebox_protocol::failure::{FailureKind, Result};
use shufflebox_protocol::ids::JobId;
use shufflebox_protocol::plan::{Boundaries, TaskContext};
use shufflebox_protocol::sources::SourceList;
use shufflebox_protocol::work::Shuffle;
use shufflebox_storage::Stores;
use tokio::sync::OnceCell;

use crate::broadcast::Broadcasts;

const IDLE_TIME: Duration = Duration::from_secs(30);
/// After this long, an idle job gives up its broadcasts.
const STAGES_IDLE_TIME: Duration = Duration::from_secs(3);
const MAX_IDLE_JOBS: usize = 16;
const MAX_IDLE_STAGES: usize = 4;

/// The caches of the jobs that have run here lately.
#[derive(Default)]
pub struct JobCaches {
    last_used: Mutex<HashMap<JobId, (Instant, Arc<JobCache>)>>,
}

impl JobCaches {
    pub fn get(&self, job: JobId) -> Arc<JobCache> {
        let mut jobs = self.last_used.lock();
        let (last_used, job) = jobs.entry(job).or_insert_with(|| (Instant::now(), Arc::default()));
        *last_used = Instant::now();
        job.clone()
    }

    /// Drops every cache. After a restore from a backup, a job with the same id may have another plan.
    pub fn clear(&self) {
        self.last_used.lock().clear();
    }

    /// Drops the caches that no attempt has used for a while, or all unused ones if there are too many jobs. An idle
    /// job's stages are dropped sooner than the rest of its cache.
    pub fn forget_idle(&self) {
        let mut jobs = self.last_used.lock();
        let crowded = jobs.len() > MAX_IDLE_JOBS;
        jobs.retain(|_, (last_used, job)| {
            let is_in_use = Arc::strong_count(job) > 1;
            if is_in_use {
                *last_used = Instant::now();
            } else if last_used.elapsed() > STAGES_IDLE_TIME {
                job.stages.lock().clear();
            }
            is_in_use || (!crowded && last_used.elapsed() < IDLE_TIME)
        });
    }
}

/// One job's stores and stages.
#[derive(Default)]
pub struct JobCache {
    /// Whether one of its attempts has killed a runner that it had to itself.
    pub is_suspect: AtomicBool,
    stores: OnceCell<Stores>,
    /// The stages that have run here lately, each with its index. The latest is first.
    stages: Mutex<Vec<(u32, Arc<StageCache>)>>,
}

/// One stage's plan, range boundaries, sources and broadcasts.
#[derive(Default)]
pub struct StageCache {
    pub broadcasts: Broadcasts,
    plan: OnceCell<Arc<TaskContext>>,
    plan_without_secrets: OnceLock<Arc<TaskContext>>,
    boundaries: OnceCell<Arc<Boundaries>>,
    /// The latest list of workers with map output. It is locked during a fetch, so concurrent reducers share one fetch.
    sources: tokio::sync::Mutex<Option<Arc<SourceList>>>,
}

impl JobCache {
    pub fn stage(&self, index: u32) -> Arc<StageCache> {
        let mut stages = self.stages.lock();
        let known = stages.extract_if(.., |(other, _)| *other == index).next();
        let stage = known.map_or_else(Arc::default, |(_, stage)| stage);
        let mut idle = 0;
        stages.retain(|(_, other)| {
            let is_in_use = Arc::strong_count(other) > 1;
            idle += usize::from(!is_in_use);
            is_in_use || idle <= MAX_IDLE_STAGES
        });
        stages.insert(0, (index, stage.clone()));
        stage
    }

    /// The job's stores, set up to use the token of `client`.
    pub async fn stores(&self, plan: &TaskContext, client: &Client) -> Result<Stores> {
        let stores = self.stores.get_or_try_init(async || Stores::open(&plan.stores)).await?;
        Ok(stores.clone().with_client(client.clone()))
    }
}

impl StageCache {
    /// The stage's plan, fetched once. Here and in `boundaries`, `client` must have the token of one of its attempts.
    pub async fn plan(&self, client: &Client) -> Result<Arc<TaskContext>> {
        let fetch = async || retry_until_answered(|| client.plan()).await.map(Arc::new);
        self.plan.get_or_try_init(fetch).await.cloned()
    }

    /// The stage's `plan` with no stores and no token, as a runner or a tenant may see it.
    pub fn plan_without_secrets(&self, plan: &TaskContext) -> Arc<TaskContext> {
        let strip =
            || TaskContext { stores: Default::default(), shuffle_token: "".into(), ..plan.clone() }.into();
        self.plan_without_secrets.get_or_init(strip).clone()
    }

    pub async fn boundaries(&self, client: &Client) -> Result<Arc<Boundaries>> {
        let fetch = async || retry_until_answered(|| client.boundaries()).await.map(Arc::new);
        self.boundaries.get_or_try_init(fetch).await.cloned()
    }

    /// The workers that have the stage's map output, in the version that `shuffle` names or a later one.
    pub async fn sources(&self, shuffle: &Shuffle, client: &Client) -> Result<Arc<SourceList>> {
        let mut known = self.sources.lock().await;
        match &*known {
            Some(list) if list.version() == shuffle.sources_version => Ok(list.clone()),
            _ => Ok(known.insert(retry_until_answered(|| client.sources()).await?.into()).clone()),
        }
    }
}

/// Repeats a request for as long as the coordinator is away. No deadline is needed, because a coordinator that comes
/// back stops the attempts that it does not want.
pub async fn retry_until_answered<T, F: Future<Output = Result<T, ClientError>>>(
    request: impl Fn() -> F,
) -> Result<T> {
    loop {
        match tokio::time::timeout(Duration::from_secs(120), request()).await {
            Ok(Ok(answer)) => return Ok(answer),
            Ok(Err(ClientError::Refused(problem))) if problem.status == 401 => {
                return Err(FailureKind::Stopped.because("the coordinator has ended the attempt"));
            }
            Ok(Err(error)) if !error.is_transient() => return Err(FailureKind::Internal.because(error)),
            _ => tokio::time::sleep(Duration::from_millis(200)).await,
        }
    }
}
