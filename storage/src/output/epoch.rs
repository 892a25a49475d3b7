//! Making a deposed leader's last requests harmless.
//!
//! A [fenced](Store::fenced) store checks the lease before each request. But a leader can freeze just after the check,
//! and the network can delay a request, so one may arrive when a successor and later jobs have used the folder. Those
//! that could then do harm go by way of an *epoch folder*, `OUTPUT/_staging-JOB/epochs/TERM.RANDOM/`. The leader makes
//! it before it checks the lease, and whoever takes the job's work over first *revokes* it, by removing it.
//!
//! | Change                                   | How it is made                          | If it arrives late            |
//! |------------------------------------------|-----------------------------------------|-------------------------------|
//! | Write a claim, intent, manifest or index | Rename, on S3 copy, a draft from there  | The draft is gone             |
//! | Remove a visible or kept file            | Rename it to there, making no folder    | That folder is gone           |
//! | The same on S3                           | A DELETE that expires, see [`Store::retire`] | Revoking waited for that |
//!
//! The other changes need no such care:
//!
//! | Change                                    | If it arrives late                                                    |
//! |-------------------------------------------|-----------------------------------------------------------------------|
//! | Publish or keep a staged file             | Its source is gone, or the successor has the same step still to take  |
//! | Abort an upload, or remove a staged file  | It names what only this job had, and the journal says is not needed   |
//! | Remove a claim or a whole staging folder  | That job has ended, for the successor too                             |
//! | Remove an empty folder                    | A folder with files stays                                             |
//! | Make an epoch folder, or a draft in one   | The lease is checked next, so only that hidden folder is left         |
//!
//! A store with no fence has no successor, and its changes are made directly.

use shufflebox_protocol::failure::{Failure, FailureKind, Result};
use tokio::sync::OnceCell;

use crate::store::{concurrently, once};
use crate::{Store, path};

const EPOCHS_FOLDER: &str = "epochs";
/// An empty file, without which S3 would have no folder.
const MARKER_FILE: &str = "open";

/// One operation's epoch folder in a job's staging folder. It is made when it is first needed.
pub(super) struct EpochFolder {
    store: Store,
    staging: String,
    /// Unique to this operation, so no other operation can recreate the folder after it has been revoked.
    path: String,
    opened: OnceCell<()>,
}

/// Revokes the epoch folders that other processes and terms have in a staging folder. When it returns, their late
/// requests can change nothing.
pub(super) async fn revoke_others(store: &Store, staging: &str) -> Result<()> {
    let mut others = store.children(&path::join(staging, EPOCHS_FOLDER)).await?;
    let own_prefix = format!("{}.", store.term());
    others.retain(|folder| !path::name(&folder.path).starts_with(&own_prefix));
    if !others.is_empty() {
        // Wait before removing the folders, so that if we die meanwhile, our successor sees them and waits too.
        store.wait_out_retirements().await;
    }
    concurrently(others.iter().map(|folder| store.remove_all(&folder.path)).collect()).await.map(drop)
}

impl EpochFolder {
    pub fn new(store: &Store, staging: &str) -> Self {
        let path = format!("{staging}/{EPOCHS_FOLDER}/{}.{:016x}", store.term(), fastrand::u64(..));
        Self { store: store.clone(), staging: staging.into(), path, opened: OnceCell::new() }
    }

    /// Makes or replaces a file.
    pub async fn write(&self, target: &str, content: Vec<u8>) -> Result<()> {
        if self.try_write(target, content).await? { Ok(()) } else { Err(taken_over(target)) }
    }

    /// As [`Self::write`], but returns false if another process has removed the draft.
    pub async fn try_write(&self, target: &str, content: Vec<u8>) -> Result<bool> {
        if self.store.is_fenced() {
            self.store.write_via_draft(&self.path, target, content).await
        } else if path::is_within(target, &self.staging) {
            self.store.write(target, once(content)).await.map(|_| true)
        } else {
            self.store.write_via_draft(&self.staging, target, content).await
        }
    }

    /// Removes a file if it is there.
    pub async fn remove(&self, file: &str) -> Result<()> {
        if !self.store.is_fenced() {
            return self.store.remove(file).await;
        }
        let marker = path::join(&self.path, MARKER_FILE);
        self.opened.get_or_try_init(|| async { self.store.write(&marker, once("")).await.map(drop) }).await?;
        if self.store.retire(file, &self.path).await? { Ok(()) } else { Err(taken_over(file)) }
    }

    /// Removes those of the files that are there.
    pub async fn remove_many(&self, files: &[String]) -> Result<()> {
        if !self.store.is_fenced() {
            return self.store.remove_many(files).await;
        }
        concurrently(files.iter().map(|file| self.remove(file)).collect()).await.map(drop)
    }

    /// Removes a folder's files at any depth, and then the folder. A fenced store leaves epoch folders and empty
    /// subfolders, and in that case the folder too.
    pub async fn remove_all(&self, folder: &str) -> Result<()> {
        if !self.store.is_fenced() {
            return self.store.remove_all(folder).await;
        }
        let files = self.store.walk(folder, |name| name != EPOCHS_FOLDER).await?;
        self.remove_many(&Vec::from_iter(files.into_iter().map(|file| file.path))).await?;
        self.store.remove_if_empty(folder).await
    }

    /// Removes the epoch folder of an operation that leaves the staging folder in place. That spares a successor the wait.
    pub async fn close(self) -> Result<()> {
        if self.store.is_fenced() { self.store.remove_all(&self.path).await } else { Ok(()) }
    }
}

/// The failure when another process has revoked our epoch folder. It is transient, since the next try either finds that
/// process's work done or takes the job's output back.
pub(super) fn taken_over(path: &str) -> Box<Failure> {
    FailureKind::StoreUnavailable
        .because(format_args!("cannot change {path}: another process has taken over the job's output"))
}
