//! Keeps what a job's tasks in this runner share, so that its code is linked only once.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use shufflebox_protocol::failure::Result;
use shufflebox_protocol::ids::JobId;
use shufflebox_storage::input::FooterCache;

use crate::sort::SortMemory;
use crate::task::Programs;

const IDLE_TIME: Duration = Duration::from_secs(30);
/// A cached Parquet footer is dropped soon, because between tasks its memory counts against no container.
const FOOTER_IDLE_TIME: Duration = Duration::from_secs(1);
const MAX_IDLE_JOBS: usize = 8;

/// The caches of the jobs that have run here lately, each with when it was last in use.
static JOBS: Mutex<BTreeMap<JobId, (Instant, Arc<JobCache>)>> = Mutex::new(BTreeMap::new());

/// One job's linked code, spare sort buffers and latest Parquet footer.
#[derive(Default)]
pub struct JobCache {
    pub sort_memory: SortMemory,
    pub footers: FooterCache,
    programs: OnceLock<Arc<Programs>>,
}

impl JobCache {
    pub fn programs(&self, load: impl FnOnce() -> Result<Programs>) -> Result<Arc<Programs>> {
        if let Some(programs) = self.programs.get() {
            return Ok(programs.clone());
        }
        let loaded = Arc::new(load()?);
        Ok(self.programs.get_or_init(|| loaded).clone())
    }
}

pub fn get(job: JobId) -> Arc<JobCache> {
    let mut jobs = JOBS.lock();
    let (last_used, job) = jobs.entry(job).or_insert_with(|| (Instant::now(), Arc::default()));
    *last_used = Instant::now();
    job.clone()
}

/// Drops the caches that no task has used for a while, and every job's idle sort buffers and footer.
pub fn forget_idle() {
    let mut jobs = JOBS.lock();
    let crowded = jobs.len() > MAX_IDLE_JOBS;
    jobs.retain(|_, (last_used, job)| {
        let is_in_use = Arc::strong_count(job) > 1;
        if is_in_use {
            *last_used = Instant::now();
        } else if last_used.elapsed() >= FOOTER_IDLE_TIME {
            job.footers.clear();
        }
        job.sort_memory.release_idle();
        is_in_use || (!crowded && last_used.elapsed() < IDLE_TIME)
    });
}
