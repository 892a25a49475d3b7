//! Shares the worker's disk between jobs, and keeps its reserve free.
//!
//! Every write to the data folder first claims its bytes from the job's [`JobAccount`]. A claim that would cut into
//! the reserve makes room in these steps:
//!
//! 1. Delete what only saves time: the cached side files that no task is using, and whatever is [`Reclaimable`].
//! 2. If a job was evicted a moment ago, wait for its files to go.
//! 3. If other data than jobs' has filled the disk, fail the attempt as the worker's fault. Its task runs elsewhere.
//! 4. Otherwise evict the job that holds the most, which need not be the one that asks. Its attempts here stop, its
//!    files are deleted, and the next poll has the coordinator fail it.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, OnceLock, Weak};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use shufflebox_protocol::failure::{Failure, FailureKind, Result};
use shufflebox_protocol::ids::JobId;
use shufflebox_protocol::spec::Limit;
use shufflebox_protocol::units::Size;
use shufflebox_protocol::work::Eviction;
use shufflebox_storage::disk_reserve::DiskSpace;
use shufflebox_storage::scratch::{DiskMeter, disk_failure};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio_util::sync::CancellationToken;

use crate::cache::Cache;

/// The free space is measured again after claims of at most the reserve divided by this number.
const MEASUREMENTS_PER_RESERVE: u64 = 16;
/// Jobs are blamed for a full disk only if their room was at least its size divided by this, or [`AMPLE_ROOM`].
const LEAST_SHARE_FOR_JOBS: u64 = 10;
const AMPLE_ROOM: Size = Size::gib(4);
/// How long claims wait for an evicted job's space to come free, before the next job is considered.
const EVICTION_WAIT: Duration = Duration::from_secs(10);
/// How long a claim waits for another process on the same disk, such as a second worker, to evict a job of its own.
const NEIGHBOUR_WAIT: Duration = Duration::from_secs(3);
/// An optional file, such as a regrouped one, is started only if the disk has room for this many times its size.
const SPARE_ROOM_FACTOR: u64 = 4;
const RETRY_PAUSE: Duration = Duration::from_millis(10);

/// The disk that holds a worker's data folder, with an account for each job that uses it.
pub struct Disk {
    /// Copies of jobs' side files, which stay for later jobs while there is room.
    pub side_files: Cache,
    folder: PathBuf,
    state: Mutex<State>,
    evictions: UnboundedSender<Eviction>,
    /// The holder of files that may be deleted for room. It is weak to break a cycle: files hold their accounts, which
    /// hold the disk.
    reclaimable: Weak<dyn Reclaimable>,
}

/// Holds files that no job needs, and that must never be why one fails.
pub trait Reclaimable: Send + Sync {
    /// Deletes those files, or starts to. Returns whether there were any.
    fn reclaim(&self) -> bool;
}

/// The accounts, and what is known of the disk's free space.
#[derive(Default)]
struct State {
    accounts: BTreeMap<JobId, Weak<JobAccount>>,
    /// The bytes that may be claimed before the disk is measured again.
    credit: u64,
    /// When a job was last evicted, until its space has come free.
    evicted_at: Option<Instant>,
}

impl Disk {
    /// Also returns a channel of evictions. The caller must report each one, and delete that job's map output.
    pub fn new(
        folder: PathBuf,
        side_files: Cache,
        reclaimable: Weak<dyn Reclaimable>,
        keeps_reserve: bool,
    ) -> (Arc<Self>, UnboundedReceiver<Eviction>) {
        let (evictions, receiver) = unbounded_channel();
        // With no reserve to keep, the disk need never be measured.
        let state =
            Mutex::new(State { credit: if keeps_reserve { 0 } else { u64::MAX }, ..State::default() });
        (Arc::new(Self { side_files, folder, state, evictions, reclaimable }), receiver)
    }

    /// The job's account, which lasts as long as the job has an attempt or a file here.
    pub fn account(self: &Arc<Self>, job: JobId) -> Arc<JobAccount> {
        let accounts = &mut self.state.lock().accounts;
        accounts.get(&job).and_then(Weak::upgrade).unwrap_or_else(|| {
            let (written, side_file_bytes, eviction, evicted) = Default::default();
            let account =
                Arc::new(JobAccount { job, disk: self.clone(), written, side_file_bytes, eviction, evicted });
            accounts.retain(|_, account| account.strong_count() > 0);
            accounts.insert(job, Arc::downgrade(&account));
            account
        })
    }

    /// Grants the claim and returns true, or takes the next step towards making room and returns false.
    fn try_claim(&self, claimant: &JobAccount, bytes: u64, waited: Duration) -> Result<bool> {
        let mut state = self.state.lock();
        claimant.check_not_evicted()?;
        let Some(space) = self.claim_or_measure(&mut state, bytes)? else { return Ok(true) };
        if self.side_files.remove_unused() > 0
            || (waited < EVICTION_WAIT && self.reclaimable.upgrade().is_some_and(|it| it.reclaim()))
            || state.evicted_at.is_some_and(|at| at.elapsed() < EVICTION_WAIT)
        {
            return Ok(false);
        }
        let accounts = state.accounts.values().filter_map(Weak::upgrade);
        let active: Vec<_> = accounts.filter(|account| !account.evicted.is_cancelled()).collect();
        let held_by_jobs = active.iter().map(|account| account.bytes()).sum();
        match cause_of_shortage(space, held_by_jobs) {
            Shortage::OtherData { is_transient: true } if waited < NEIGHBOUR_WAIT => return Ok(false),
            Shortage::OtherData { .. } => return Err(filled_by_other_data(space, held_by_jobs)),
            Shortage::Jobs => {}
        }
        let wanted =
            |account: &JobAccount| account.bytes() + if account.job == claimant.job { bytes } else { 0 };
        let largest =
            active.iter().map(Arc::as_ref).max_by_key(|account| wanted(account)).unwrap_or(claimant);
        self.evict(largest, space);
        state.evicted_at = Some(Instant::now());
        Ok(false)
    }

    /// Grants the claim and returns None if there is room for it. Otherwise returns the measured free space.
    fn claim_or_measure(&self, state: &mut State, bytes: u64) -> Result<Option<DiskSpace>> {
        if let Some(credit) = state.credit.checked_sub(bytes) {
            state.credit = credit;
            return Ok(None);
        }
        let space = DiskSpace::measure(&self.folder).map_err(disk_failure)?;
        if !space.has_room_for(bytes) {
            return Ok(Some(space));
        }
        let spare = space.available.0.saturating_sub(space.reserve.0 + bytes);
        state.credit = spare.min(space.reserve.0 / MEASUREMENTS_PER_RESERVE);
        let mut accounts = state.accounts.values().filter_map(Weak::upgrade);
        state.evicted_at.take_if(|_| accounts.all(|it| !it.evicted.is_cancelled() || it.bytes() == 0));
        Ok(None)
    }

    fn evict(&self, account: &JobAccount, space: DiskSpace) {
        let (job, held) = (account.job, Size(account.bytes()));
        tracing::warn!(%job, %held, "evicting the job that takes the most of this worker's full disk");
        let failure = FailureKind::Limit { limit: Limit::ScratchBytes }.because(format_args!(
            "the job filled a worker's disk: it holds {held} there, the most of any job, and {space}. \
             Emit less, add a combiner, or give the job more workers or larger disks"
        ));
        // The agent hears first, so that no attempt's report can reach the coordinator before the eviction does.
        let _ = self.evictions.send(Eviction { job, failure: failure.clone() });
        let _ = account.eviction.set(failure);
        account.evicted.cancel();
    }
}

/// Why a disk has no room for a claim.
#[derive(Debug, PartialEq)]
enum Shortage {
    /// This worker's jobs have taken the room that there was.
    Jobs,
    /// Other data has taken it. `is_transient` if that data stopped near the reserve, as another worker's job would.
    OtherData { is_transient: bool },
}

fn cause_of_shortage(space: DiskSpace, held_by_jobs: u64) -> Shortage {
    // Jobs stop at the reserve, so whatever ate far into it was not a job.
    if space.available.0 < space.reserve.0 / 2 {
        return Shortage::OtherData { is_transient: false };
    }
    let room_for_jobs = (space.available.0 + held_by_jobs).saturating_sub(space.reserve.0);
    if room_for_jobs < (space.capacity.0 / LEAST_SHARE_FOR_JOBS).min(AMPLE_ROOM.0) {
        Shortage::OtherData { is_transient: true }
    } else {
        Shortage::Jobs
    }
}

fn filled_by_other_data(space: DiskSpace, held_by_jobs: u64) -> Box<Failure> {
    FailureKind::Disk.because(format_args!(
        "No space left on device: other data has filled the worker's disk. Jobs hold {} of its {}; {space}",
        Size(held_by_jobs),
        space.capacity
    ))
}

/// What one job holds on a worker's disk: its scratch files, its map output, and the side files that it is using.
pub struct JobAccount {
    job: JobId,
    disk: Arc<Disk>,
    written: AtomicU64,
    /// The size of its side files, for as long as any of its attempts holds them.
    side_file_bytes: Mutex<Weak<u64>>,
    /// Why it was evicted, if it was.
    eviction: OnceLock<Box<Failure>>,
    evicted: CancellationToken,
}

impl JobAccount {
    /// Counts the job's cached side files against it until the result is dropped. All its attempts share one copy.
    pub fn hold_side_files(&self, bytes: u64) -> Arc<u64> {
        let mut shared = self.side_file_bytes.lock();
        let held = shared.upgrade().unwrap_or_else(|| Arc::new(bytes));
        *shared = Arc::downgrade(&held);
        held
    }

    /// Completes once the job has been evicted.
    pub async fn evicted(&self) {
        self.evicted.cancelled().await;
    }

    /// Fails with the cause if the job has been evicted.
    pub fn check_not_evicted(&self) -> Result<()> {
        self.eviction.get().cloned().map_or(Ok(()), Err)
    }

    fn bytes(&self) -> u64 {
        self.written.load(Relaxed) + self.side_file_bytes.lock().upgrade().map_or(0, |bytes| *bytes)
    }
}

impl DiskMeter for JobAccount {
    fn claim(&self, bytes: u64) -> Result<()> {
        let mut waiting_since = None;
        while !self.disk.try_claim(
            self,
            bytes,
            waiting_since.as_ref().map_or(Duration::ZERO, Instant::elapsed),
        )? {
            waiting_since.get_or_insert_with(Instant::now);
            std::thread::sleep(RETRY_PAUSE);
        }
        self.written.fetch_add(bytes, Relaxed);
        Ok(())
    }

    fn release(&self, bytes: u64) {
        self.written.fetch_sub(bytes, Relaxed);
    }
}

/// Room on a job's account for an optional file. If there is no room, a claim fails and never waits or evicts.
pub struct SpareRoom {
    account: Arc<JobAccount>,
    is_withdrawn: AtomicBool,
}

impl SpareRoom {
    pub fn new(account: &Arc<JobAccount>) -> Arc<Self> {
        Arc::new(Self { account: account.clone(), is_withdrawn: false.into() })
    }

    /// Fails unless a file of this size would leave most of the free space to others.
    pub fn check_is_ample(&self, bytes: u64) -> Result<()> {
        let space = DiskSpace::measure(&self.account.disk.folder).map_err(disk_failure)?;
        if space.has_room_for(bytes.saturating_mul(SPARE_ROOM_FACTOR)) {
            Ok(())
        } else {
            Err(no_spare_room())
        }
    }

    /// Makes every later claim fail, which stops the writer.
    pub fn withdraw(&self) {
        self.is_withdrawn.store(true, Relaxed);
    }

    pub fn is_withdrawn(&self) -> bool {
        self.is_withdrawn.load(Relaxed)
    }
}

impl DiskMeter for SpareRoom {
    fn claim(&self, bytes: u64) -> Result<()> {
        let disk = &self.account.disk;
        if self.is_withdrawn() || disk.claim_or_measure(&mut disk.state.lock(), bytes)?.is_some() {
            return Err(no_spare_room());
        }
        self.account.written.fetch_add(bytes, Relaxed);
        Ok(())
    }

    fn release(&self, bytes: u64) {
        self.account.release(bytes);
    }
}

fn no_spare_room() -> Box<Failure> {
    FailureKind::Disk.because("the worker's disk has no room to spare")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::shuffle::MapOutputs;

    #[test]
    fn spare_room_is_on_the_jobs_account_and_is_refused_without_evicting_it() {
        let folder = tempfile::tempdir().unwrap();
        let (side_files, nothing) = (Cache::new(folder.path().into(), Size(0)), Weak::<MapOutputs>::new());
        let account = Disk::new(folder.path().into(), side_files, nothing, true).0.account(JobId(1));
        let room = SpareRoom::new(&account);
        room.check_is_ample(1000).and(room.claim(1000)).unwrap();
        assert!(room.check_is_ample(1 << 60).is_err() && room.claim(1 << 60).is_err());
        room.withdraw();
        assert!(room.claim(1).is_err() && account.check_not_evicted().is_ok());
        assert_eq!(account.bytes(), 1000);
    }

    #[test]
    fn jobs_are_at_fault_only_if_they_had_a_fair_part_of_the_disk() {
        let cause = |available_mib, held_gib| {
            let (capacity, available, reserve) = (Size::gib(1000), Size::mib(available_mib), Size::gib(1));
            cause_of_shortage(DiskSpace { capacity, available, reserve }, Size::gib(held_gib).0)
        };
        assert_eq!(cause(1024, 4), Shortage::Jobs);
        assert_eq!(cause(1024, 3), Shortage::OtherData { is_transient: true });
        assert_eq!(cause(100, 500), Shortage::OtherData { is_transient: false });
    }
}
