//! The lock by which jobs that share a table take turns to commit.
//!
//! Not every store can create a file only if it is missing, so the lock uses writes and listings alone. A job raises a
//! flag, `OUTPUT/_staging-lock-JOB.TERM/claim`, and then lists the flags. Of two jobs that do so at once, at least one
//! sees the other. A job that sees another's flag lowers its own, and tries again after a random pause.
//!
//! | Whose flag it is                                     | When it is taken away                                |
//! |------------------------------------------------------|------------------------------------------------------|
//! | A dead process on this machine                       | At once                                              |
//! | The same job's, before a restart or a failover       | At once                                              |
//! | Another live process on this machine, with no fence  | Never                                                |
//! | Any other process, or this one                       | When it has not been renewed for [`TAKE_OVER_AFTER`] |
//!
//! A holder that cannot renew its flag stops well before that. Each side measures time by its own clock.

use std::collections::HashMap;
use std::pin::pin;
use std::time::Duration;

use futures::future::{Either, select};
use shufflebox_protocol::failure::{Failure, FailureKind, Result};
use shufflebox_protocol::ids::JobId;
use tokio::time::{Instant, sleep, timeout_at};

use super::claim::{CLAIM_FILE, Claim};
use super::epoch;
use crate::listing::UserPath;
use crate::store::once;
use crate::{EntryKind, Store, path};

/// Starts the name of a flag's folder. It is a staged name, so users and readers do not see it.
const FLAG_PREFIX: &str = "_staging-lock-";
const RENEW_EVERY: Duration = Duration::from_secs(5);
const GIVE_UP_AFTER: Duration = Duration::from_secs(30);
const TAKE_OVER_AFTER: Duration = Duration::from_secs(60);
const SHORTEST_PAUSE: Duration = Duration::from_millis(20);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);

/// One job's handle on the lock of an output folder.
pub(super) struct TableLock<'a> {
    store: &'a Store,
    folder: &'a UserPath,
    job: JobId,
    /// The folder of this job's flag. Each term has its own, so a deposed leader cannot lower its successor's.
    flag: String,
}

/// For each flag of another job, its latest renewal and when we first saw that.
type Sightings = HashMap<String, (u64, Instant)>;

/// Whether this name in an output folder is that of a flag's folder.
pub(super) fn is_flag(name: &str) -> bool {
    name.starts_with(FLAG_PREFIX)
}

/// The job that a flag's folder is for. In earlier releases, the name had no `.TERM` after the job's id.
fn job_of(flag: &str) -> Option<JobId> {
    path::name(flag).strip_prefix(FLAG_PREFIX)?.split('.').next()?.parse().ok()
}

impl<'a> TableLock<'a> {
    pub fn new(store: &'a Store, folder: &'a UserPath, job: JobId) -> Self {
        let flag = path::join(&folder.location.path, &format!("{FLAG_PREFIX}{job}.{}", store.term()));
        Self { store, folder, job, flag }
    }

    /// Waits for the lock, and holds it during `work`. If the lock is lost, `work` is dropped where it stands.
    pub async fn hold<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let outcome = match self.acquire().await {
            // The renewal is polled first, so that a process which was frozen takes no further step.
            Ok(raised_at) => match select(pin!(self.renew_until_lost(raised_at)), pin!(work)).await {
                Either::Left((failure, _)) => Err(failure),
                Either::Right((outcome, _)) => outcome,
            },
            Err(failure) => Err(failure),
        };
        // If the release fails, the flag is no longer renewed, so another job will take it away in time.
        self.release().await.unwrap_or_else(|failure| tracing::debug!("{failure}"));
        outcome
    }

    /// Lowers the job's flags, whichever process raised them.
    pub async fn clear(&self) -> Result<()> {
        self.take_away_earlier_flags().await?;
        self.release().await
    }

    async fn release(&self) -> Result<()> {
        self.store.remove_all(&self.flag).await
    }

    /// Removes this job's other flags. One process drives a job at a time, so their holders are dead or deposed.
    async fn take_away_earlier_flags(&self) -> Result<()> {
        for flag in self.other_flags().await?.iter().filter(|flag| job_of(flag) == Some(self.job)) {
            self.take_away(flag).await?;
        }
        Ok(())
    }

    /// Removes another holder's flag. The holder is revoked first, or an intent that it wrote under the lock could
    /// still arrive.
    async fn take_away(&self, flag: &str) -> Result<()> {
        if let Some(job) = job_of(flag) {
            epoch::revoke_others(self.store, &path::staging_folder(&self.folder.location.path, job)).await?;
        }
        self.store.remove_all(flag).await
    }

    async fn other_flags(&self) -> Result<Vec<String>> {
        let mut entries = self.store.children(&self.folder.location.path).await?;
        entries.retain(|it| {
            it.kind == EntryKind::Folder && is_flag(path::name(&it.path)) && it.path != self.flag
        });
        Ok(entries.into_iter().map(|entry| entry.path).collect())
    }

    /// Waits for the lock, and returns the time at which our flag was raised.
    async fn acquire(&self) -> Result<Instant> {
        let (mut sightings, mut pause) = (Sightings::new(), SHORTEST_PAUSE);
        self.take_away_earlier_flags().await?;
        loop {
            if self.dead_flags_if_free(&mut sightings).await?.is_some() {
                let raised_at = Instant::now();
                self.raise().await?;
                if let Some(dead) = self.dead_flags_if_free(&mut sightings).await? {
                    for flag in &dead {
                        self.take_away(flag).await?;
                    }
                    // Another job may have mistaken our flag for a dead one from an earlier try, and removed it.
                    if self.is_raised().await? {
                        return Ok(raised_at);
                    }
                }
                self.release().await?;
            }
            sleep(pause.mul_f64(0.5 + fastrand::f64())).await;
            pause = LONGEST_PAUSE.min(2 * pause);
        }
    }

    /// The other jobs' flags if all of them are dead, and none if one is live.
    async fn dead_flags_if_free(&self, sightings: &mut Sightings) -> Result<Option<Vec<String>>> {
        let (mut dead, mut is_free) = (Vec::new(), true);
        for flag in self.other_flags().await? {
            let Some(claim) = Claim::read(self.store, &flag).await? else { continue };
            let sighting = sightings.entry(flag.clone()).or_insert((claim.renewal, Instant::now()));
            if sighting.0 != claim.renewal {
                *sighting = (claim.renewal, Instant::now());
            }
            let is_overdue = sighting.1.elapsed() > TAKE_OVER_AFTER;
            if is_overdue && !claim.fenced && claim.is_alive_elsewhere() {
                return Err(
                    self.unavailable(&format!("is locked by process {}, which stands still", claim.process))
                );
            } else if is_overdue || claim.is_abandoned() {
                dead.push(flag);
            } else {
                is_free = false;
            }
        }
        Ok(is_free.then_some(dead))
    }

    async fn renew_until_lost(&self, mut renewed_at: Instant) -> Box<Failure> {
        loop {
            match timeout_at(renewed_at + GIVE_UP_AFTER, self.renew()).await {
                Ok(Ok(Some(at))) => renewed_at = at,
                Ok(Err(failure)) => tracing::debug!("{failure}"),
                Ok(Ok(None)) | Err(_) => return self.unavailable("could not be kept locked"),
            }
        }
    }

    /// Raises the flag again after a pause, and returns the time of that. Returns None if the flag has been taken away.
    async fn renew(&self) -> Result<Option<Instant>> {
        sleep(RENEW_EVERY).await;
        let now = Instant::now();
        if self.is_raised().await? { self.raise().await.map(|()| Some(now)) } else { Ok(None) }
    }

    async fn raise(&self) -> Result<()> {
        match self.write_flag().await {
            // A job that has failed may have removed the empty output folder in the middle of the write.
            Err(failure) if failure.kind == FailureKind::Output => self.write_flag().await,
            written => written,
        }
    }

    async fn write_flag(&self) -> Result<()> {
        let (file, is_fenced) = (path::join(&self.flag, CLAIM_FILE), self.store.is_fenced());
        let json = Claim::for_lock(is_fenced).to_json();
        if !is_fenced {
            return self.store.write(&file, once(json)).await.map(drop);
        }
        // The draft goes with the flag's folder, so a late request cannot raise a flag that has been taken away.
        if self.store.write_via_draft(&self.flag, &file, json).await? {
            Ok(())
        } else {
            Err(epoch::taken_over(&file))
        }
    }

    async fn is_raised(&self) -> Result<bool> {
        Ok(Claim::read(self.store, &self.flag).await?.is_some())
    }

    fn unavailable(&self, fault: &str) -> Box<Failure> {
        FailureKind::StoreUnavailable.because(format_args!("the output folder {} {fault}", self.folder.shown))
    }
}
