//! Keeping a coordinator that no longer leads from changing a store.

use std::fmt::Debug;
use std::sync::{Arc, LazyLock};

use shufflebox_protocol::failure::{FailureKind, Result};

use super::s3::EXPIRED_AFTER;
use super::{EntryKind, Store};
use crate::path;

/// Tells this process from all others, since two clusters may use one folder and count the same epochs.
static PROCESS_TAG: LazyLock<u32> = LazyLock::new(|| fastrand::u32(..));

/// A coordinator's lease on the leadership, as its stores see it.
pub trait Fence: Debug + Send + Sync {
    /// The number of this term of leadership. A successor's is higher.
    fn epoch(&self) -> u64;

    /// Whether the lease still holds. The call is cheap, and once it returns false it always will. A successor starts
    /// only after that.
    fn is_held(&self) -> bool;
}

/// A store's fence, if it has one.
#[derive(Clone, Debug, Default)]
pub(crate) struct Guard(pub(super) Option<Arc<dyn Fence>>);

impl Guard {
    /// For a request that removes only what its own operation has made, which nobody else uses.
    pub const NONE: &Self = &Self(None);

    /// Fails once the lease is lost. It is called just before each request that changes a store.
    pub fn check(&self) -> Result<()> {
        if self.0.as_ref().is_none_or(|fence| fence.is_held()) {
            return Ok(());
        }
        Err(FailureKind::StoreUnavailable.because("this coordinator no longer leads, so it changes no store"))
    }
}

impl Store {
    pub(crate) fn is_fenced(&self) -> bool {
        self.guard.0.is_some()
    }

    /// A name for this process in its present term of leadership, which no other process or term has.
    pub(crate) fn term(&self) -> String {
        format!("{}-{:08x}", self.guard.0.as_ref().map_or(0, |fence| fence.epoch()), *PROCESS_TAG)
    }

    /// Removes a file if it is there, by a request that a successor can call off: it does nothing once the successor has
    /// [waited](Self::wait_out_retirements) and removed the folder `bin`. Returns false if `bin` was gone.
    ///
    /// A store that renames moves the file into `bin`. S3 deletes it by a request that expires.
    pub(crate) async fn retire(&self, file: &str, bin: &str) -> Result<bool> {
        if let Some(uploads) = self.backend_for(file)?.multipart() {
            return uploads.remove_unless_late(file, &self.guard).await.map(|()| true);
        }
        match self.stat(file).await?.map(|entry| entry.kind) {
            None => Ok(true),
            // Renaming a folder would remove everything that somebody has put in it.
            Some(EntryKind::Folder) => {
                Err(FailureKind::Output.because(format_args!("cannot remove {file}: it is a folder")))
            }
            Some(EntryKind::File | EntryKind::Other) => {
                let to = path::join(bin, &format!("{:016x}", fastrand::u64(..)));
                let is_moved =
                    self.backend_to_change(&to)?.rename_into_existing(file, &to, &self.guard).await?;
                Ok(is_moved || self.stat(file).await?.is_none())
            }
        }
    }

    /// On S3, waits until every request of [`Self::retire`] that any process has begun by now has expired.
    pub(crate) async fn wait_out_retirements(&self) {
        if self.backend.multipart().is_some() {
            tokio::time::sleep(EXPIRED_AFTER).await;
        }
    }
}
