//! What a job's attempts on this worker share, so that each thing is fetched and linked once.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use shufflebox_protocol::client::{Client, ClientError};
use shufflebox_protocol::failure::{FailureKind, Fallible};
use shufflebox_protocol::ids::JobId;
use shufflebox_protocol::plan::{Boundaries, JobPlan};
use shufflebox_storage::Stores;
use tokio::sync::OnceCell;

use crate::sort::SortMemory;
use crate::task::Programs;

const IDLE_TIME: Duration = Duration::from_secs(30);
const SORT_MEMORY_IDLE_TIME: Duration = Duration::from_secs(3);
const MAX_IDLE_JOBS: usize = 16;

#[derive(Default)]
pub struct Jobs {
    last_used: Mutex<HashMap<JobId, (Instant, Arc<Job>)>>,
}

impl Jobs {
    pub fn get(&self, job: JobId) -> Arc<Job> {
        let mut jobs = self.last_used.lock();
        let (last_used, job) = jobs.entry(job).or_insert_with(|| (Instant::now(), Arc::default()));
        *last_used = Instant::now();
        job.clone()
    }

    pub fn forget_idle(&self) {
        let mut jobs = self.last_used.lock();
        let crowded = jobs.len() > MAX_IDLE_JOBS;
        jobs.retain(|_, (last_used, job)| {
            let is_in_use = Arc::strong_count(job) > 1;
            if is_in_use {
                *last_used = Instant::now();
            } else if last_used.elapsed() > SORT_MEMORY_IDLE_TIME {
                job.sort_memory.release();
            }
            is_in_use || (!crowded && last_used.elapsed() < IDLE_TIME)
        });
    }
}

#[derive(Default)]
pub struct Job {
    pub sort_memory: SortMemory,
    plan: OnceCell<(Arc<JobPlan>, Stores)>,
    programs: OnceLock<Arc<Programs>>,
    /// Of the latest stage that needed them.
    boundaries: Mutex<Option<(u32, Arc<Boundaries>)>>,
}

impl Job {
    /// The stores come with the attempt's token.
    pub async fn plan(&self, client: &Client) -> Fallible<(Arc<JobPlan>, Stores)> {
        let fetch = async || {
            let plan = ask(|| client.plan()).await?;
            Stores::open(&plan.stores).map(|stores| (Arc::new(plan), stores))
        };
        let (plan, stores) = self.plan.get_or_try_init(fetch).await?;
        Ok((plan.clone(), stores.clone().with_client(client.clone())))
    }

    pub fn programs(&self, load: impl FnOnce() -> Fallible<Programs>) -> Fallible<Arc<Programs>> {
        if let Some(programs) = self.programs.get() {
            return Ok(programs.clone());
        }
        let loaded = Arc::new(load()?);
        Ok(self.programs.get_or_init(|| loaded).clone())
    }

    pub async fn boundaries(&self, client: &Client, stage: u32) -> Fallible<Arc<Boundaries>> {
        if let Some((_, known)) = self.boundaries.lock().as_ref().filter(|(of_stage, _)| *of_stage == stage) {
            return Ok(known.clone());
        }
        let fetched = Arc::new(ask(|| client.boundaries()).await?);
        *self.boundaries.lock() = Some((stage, fetched.clone()));
        Ok(fetched)
    }
}

/// Rides out a coordinator that is away. When it is back, it stops the attempts that it no longer wants.
pub async fn ask<T, F: Future<Output = Result<T, ClientError>>>(request: impl Fn() -> F) -> Fallible<T> {
    loop {
        match tokio::time::timeout(Duration::from_secs(120), request()).await {
            Ok(Ok(answer)) => return Ok(answer),
            Ok(Err(ClientError::Refused(problem))) if problem.status == 401 => {
                return Err(FailureKind::Stopped.because("the coordinator has ended the attempt"));
            }
            Ok(Err(error)) if !error.is_passing() => return Err(FailureKind::Internal.because(error)),
            _ => tokio::time::sleep(Duration::from_millis(200)).await,
        }
    }
}
