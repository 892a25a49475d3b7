//! Keeps the [reserve](shufflebox_storage::disk_reserve) of the coordinator's disks free of jobs' output and uploads.
//!
//! Each running job that writes to a home here, and each upload under way, is a *consumer* of its disk. Before a
//! chunk is written, the disk is measured. If the chunk would reach into the reserve, the largest consumer is
//! *evicted*: it fails with the cause, and its data is removed. Every other writer waits for that room, and goes on.
//! So the writer that happens to meet the reserve is not blamed for it.

use std::fmt::Display;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures::{Stream, TryStreamExt, stream};
use parking_lot::Mutex;
use shufflebox_protocol::api::JobState;
use shufflebox_protocol::failure::{Failure, FailureKind, Result};
use shufflebox_protocol::ids::JobId;
use shufflebox_protocol::units::Size;
use shufflebox_storage::disk_reserve::{DiskSpace, has_spare_inodes};
use shufflebox_storage::{Store, fs, path};
use tokio::sync::SetOnce;

use crate::app::wait_briefly;
use crate::engine::Engine;
use crate::{App, places};

/// How often a waiting writer measures the disk again.
const RECHECK_INTERVAL: Duration = Duration::from_millis(20);
/// The pause between the removal of an evicted consumer's data and the next eviction. Some file systems free blocks
/// late.
const SETTLE_TIME: Duration = Duration::from_secs(2);
/// How long a writer waits for an evicted consumer's data to go, before it fails itself.
const MAX_WAIT: Duration = Duration::from_secs(60);

/// The consumers of the coordinator's disks. Clones share them.
#[derive(Clone, Default)]
pub struct DiskGuard(Arc<Shared>);

/// The state that the clones of a [`DiskGuard`] share.
#[derive(Default)]
struct Shared {
    consumers: Mutex<Vec<Weak<Consumer>>>,
    /// Held while a consumer is chosen, so that one shortage evicts only one.
    choosing: tokio::sync::Mutex<()>,
}

/// A job or an upload that takes disk space, and whose data is removed if it fails.
struct Consumer {
    /// The file system that it writes to. Homes may be mounted apart from the rest of the data folder.
    device: u64,
    /// None for an upload.
    job: Option<StagingJob>,
    /// The bytes written so far. A job may have removed some of its files, so it is recounted before an eviction.
    bytes: AtomicU64,
    /// The failure that it was evicted with, once it has been.
    eviction: SetOnce<Box<Failure>>,
}

/// A running job that stages files in a home on the coordinator's disk.
pub struct StagingJob {
    pub id: JobId,
    pub engine: Engine,
    /// The home.
    pub store: Store,
    pub staging_folder: String,
}

/// One writer's use of a disk, on behalf of a consumer. The consumer lasts as long as its claims.
pub struct CoordinatorDiskClaim {
    guard: DiskGuard,
    folder: PathBuf,
    consumer: Arc<Consumer>,
}

impl DiskGuard {
    /// Registers an upload into `folder`, once there is room to start it. It is refused at once if its declared
    /// `length` cannot fit.
    pub async fn claim_for_upload(&self, folder: PathBuf, length: u64) -> Result<CoordinatorDiskClaim> {
        let consumer = register(&mut self.0.consumers.lock(), device_of(&folder)?, None);
        let claim = CoordinatorDiskClaim { guard: self.clone(), folder, consumer };
        let space = claim.measure()?;
        if length > 0 && !could_make_room(space, &claim.rivals(), length) {
            return Err(no_room(space, format_args!("the upload has {}", Size(length))));
        }
        claim.admit_file().await
    }

    /// Registers a file that a job's attempt writes into `folder`, once there is room to start it.
    pub async fn claim_for_job(&self, folder: PathBuf, job: StagingJob) -> Result<CoordinatorDiskClaim> {
        self.register_job(folder, job)?.admit_file().await
    }

    /// Returns a claim on the job's consumer, which the first call creates. All of a job's writes share it.
    fn register_job(&self, folder: PathBuf, job: StagingJob) -> Result<CoordinatorDiskClaim> {
        let device = device_of(&folder)?;
        let claim = |consumer| CoordinatorDiskClaim { guard: self.clone(), folder: folder.clone(), consumer };
        let (id, engine) = (job.id, job.engine.clone());
        let mut consumers = self.0.consumers.lock();
        let mut known = consumers.iter().filter_map(Weak::upgrade);
        if let Some(consumer) = known.find(|it| it.job.as_ref().is_some_and(|job| job.id == id)) {
            return Ok(claim(consumer));
        }
        let consumer = register(&mut consumers, device, Some(job));
        // The job's files stay between its writes, until it has published or discarded them.
        let until_finished = claim(consumer.clone());
        tokio::spawn(async move {
            let _ = engine.finished(id).await;
            drop(until_finished);
        });
        Ok(claim(consumer))
    }
}

impl App {
    /// Makes consumers of the jobs that were running before a restart, since they may not write again for long.
    pub async fn register_running_jobs(&self) -> anyhow::Result<()> {
        let mut recounts = Vec::new();
        for status in self.engine.jobs(None, Some(JobState::Running), None, usize::MAX).await?.items {
            // A job whose output is in a store has no staging folder here, and so counts for nothing.
            let Ok(output) = path::clean(&status.output) else { continue };
            let job = StagingJob {
                id: status.id,
                engine: self.engine.clone(),
                store: self.open_store(&places::served_home(&status.tenant))?,
                staging_folder: path::staging_folder(&output, status.id),
            };
            let claim = self.disk_guard.register_job(self.registry.home_folder(&status.tenant), job)?;
            recounts.push(tokio::spawn(async move { claim.consumer.recount().await }));
        }
        wait_briefly(recounts).await;
        Ok(())
    }
}

fn register(consumers: &mut Vec<Weak<Consumer>>, device: u64, job: Option<StagingJob>) -> Arc<Consumer> {
    let consumer = Arc::new(Consumer { device, job, bytes: 0.into(), eviction: SetOnce::new() });
    consumers.retain(|consumer| consumer.strong_count() > 0);
    consumers.push(Arc::downgrade(&consumer));
    consumer
}

impl CoordinatorDiskClaim {
    /// Waits for room before anything is made: even an empty file takes an inode, and its folders take space.
    async fn admit_file(self) -> Result<Self> {
        if !has_spare_inodes(&self.folder).map_err(unmeasurable)? {
            return Err(FailureKind::Disk.because(
                "the coordinator's disk has too many files, and keeps its last inodes in reserve: some must be removed",
            ));
        }
        self.unless_evicted(self.take(0)).await?;
        Ok(self)
    }

    async fn unless_evicted<T, E: From<Box<Failure>>>(
        &self,
        work: impl Future<Output = Result<T, E>>,
    ) -> Result<T, E> {
        tokio::select! {
            biased;
            failure = self.consumer.eviction.wait() => Err(failure.clone().into()),
            outcome = work => outcome,
        }
    }

    /// Passes each chunk on once the disk has room for it, and ends in an error if the consumer is evicted.
    pub fn meter<E: From<Box<Failure>>>(
        self,
        content: impl Stream<Item = Result<Bytes, E>> + Unpin,
    ) -> impl Stream<Item = Result<Bytes, E>> {
        stream::try_unfold((self, content), |(claim, mut content)| async move {
            let next = async {
                let Some(chunk) = content.try_next().await? else { return Ok(None) };
                claim.take(chunk.len() as u64).await?;
                Ok::<_, E>(Some(chunk))
            };
            let chunk = claim.unless_evicted(next).await?;
            Ok(chunk.map(|chunk| (chunk, (claim, content))))
        })
    }

    /// Waits until `bytes` fit. If this claim's own consumer is evicted instead, the caller must end the wait.
    async fn take(&self, bytes: u64) -> Result<()> {
        let started = Instant::now();
        while !self.measure()?.has_room_for(bytes) {
            self.evict_for(bytes, started.elapsed() > MAX_WAIT).await?;
            tokio::time::sleep(RECHECK_INTERVAL).await;
        }
        self.consumer.bytes.fetch_add(bytes, Relaxed);
        Ok(())
    }

    /// Evicts the consumer that is at fault for the lack of room, unless an earlier eviction is still freeing some.
    async fn evict_for(&self, bytes: u64, is_overdue: bool) -> Result<()> {
        let _choosing = self.guard.0.choosing.lock().await;
        let rivals = self.rivals();
        if !is_overdue && rivals.iter().any(|rival| rival.is_being_freed()) {
            return Ok(());
        }
        for rival in &rivals {
            rival.recount().await;
        }
        let space = self.measure()?;
        if space.has_room_for(bytes) {
            return Ok(());
        }
        match rivals.iter().max_by_key(|rival| rival.bytes()) {
            Some(largest) if !is_overdue && could_make_room(space, &rivals, bytes) => {
                let (kind, size) = (largest.kind(), Size(largest.bytes()));
                largest.evict(no_room(space, format_args!("this {kind} takes the most, with {size}")));
            }
            // Finished files fill the disk, and failing others would not help.
            _ => self.consumer.evict(no_room(space, "files must be removed from it")),
        }
        Ok(())
    }

    /// All the consumers of this claim's disk, its own included.
    fn rivals(&self) -> Vec<Arc<Consumer>> {
        let consumers = self.guard.0.consumers.lock();
        consumers.iter().filter_map(Weak::upgrade).filter(|it| it.device == self.consumer.device).collect()
    }

    fn measure(&self) -> Result<DiskSpace> {
        DiskSpace::measure(&self.folder).map_err(unmeasurable)
    }
}

impl Drop for CoordinatorDiskClaim {
    /// Keeps an evicted consumer registered for [`SETTLE_TIME`] longer.
    fn drop(&mut self) {
        if self.consumer.is_being_freed()
            && let Ok(runtime) = tokio::runtime::Handle::try_current()
        {
            let consumer = self.consumer.clone();
            runtime.spawn(async move {
                tokio::time::sleep(SETTLE_TIME).await;
                drop(consumer);
            });
        }
    }
}

impl Consumer {
    fn bytes(&self) -> u64 {
        self.bytes.load(Relaxed)
    }

    fn kind(&self) -> &'static str {
        if self.job.is_some() { "job" } else { "upload" }
    }

    /// Whether it has been evicted, and the room that this makes is still worth waiting for.
    fn is_being_freed(&self) -> bool {
        self.eviction.initialized() && self.bytes() > 0
    }

    /// Measures what a job has on the disk. If that fails, the running count is kept.
    async fn recount(&self) {
        if let Some(job) = &self.job
            && let Ok(bytes) = fs::usage(&job.store, &job.staging_folder).await
        {
            self.bytes.store(bytes, Relaxed);
        }
    }

    fn evict(&self, failure: Box<Failure>) {
        tracing::warn!(job = self.job.as_ref().map(|job| job.id.to_string()), "{failure}");
        // The job fails first, so that its cause is this one and not a failed write that follows from it.
        if let Some(job) = &self.job {
            job.engine.fail(job.id, failure.clone());
        }
        let _ = self.eviction.set(failure);
    }
}

/// Whether `bytes` would fit if all these consumers were evicted.
fn could_make_room(space: DiskSpace, consumers: &[Arc<Consumer>], bytes: u64) -> bool {
    let held: u64 = consumers.iter().map(|consumer| consumer.bytes()).sum();
    DiskSpace { available: Size(space.available.0.saturating_add(held)), ..space }.has_room_for(bytes)
}

fn device_of(folder: &Path) -> Result<u64> {
    std::fs::metadata(folder).map(|metadata| metadata.dev()).map_err(unmeasurable)
}

fn no_room(space: DiskSpace, cause: impl Display) -> Box<Failure> {
    FailureKind::Disk.because(format_args!("the coordinator's disk is too full ({space}): {cause}"))
}

fn unmeasurable(error: io::Error) -> Box<Failure> {
    FailureKind::Disk.because(format_args!("cannot measure the coordinator's disk: {error}"))
}
