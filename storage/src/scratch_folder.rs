//! A folder for temporary files on a worker's disk, and the accounting of what is written there.
//!
//! The worker decides who may use its disk. Code that writes temporary files only says how much it is about to write,
//! through a [`DiskClaim`], and may be refused.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use shufflebox_protocol::failure::Result;

/// Grants one job space on a disk, and keeps count of what the job holds.
pub trait DiskMeter: Send + Sync {
    /// Asks for room for `bytes` more. It may block while room is made.
    fn claim(&self, bytes: u64) -> Result<()>;
    /// Gives back bytes that were claimed, after their file has been deleted.
    fn release(&self, bytes: u64);
}

/// Where a task puts its temporary files, and who counts them.
#[derive(Clone)]
pub struct ScratchFolder {
    path: PathBuf,
    meter: Option<Arc<dyn DiskMeter>>,
}

impl ScratchFolder {
    /// A folder whose files count against `meter`.
    pub fn metered(path: PathBuf, meter: Arc<dyn DiskMeter>) -> Self {
        Self { path, meter: Some(meter) }
    }

    /// The folder itself, which need not exist yet.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Another folder on the same disk, under the same meter.
    pub fn with_path(&self, path: PathBuf) -> Self {
        Self { path, meter: self.meter.clone() }
    }

    /// An empty claim, for a file that is about to be made here.
    pub fn new_claim(&self) -> DiskClaim {
        DiskClaim { meter: self.meter.clone(), bytes: AtomicU64::new(0) }
    }
}

/// A folder that nobody meters, as when a task runs outside a worker.
impl From<PathBuf> for ScratchFolder {
    fn from(path: PathBuf) -> Self {
        Self { path, meter: None }
    }
}

/// The disk space of one temporary file. Dropping it gives the space back, so drop it after the file.
pub struct DiskClaim {
    meter: Option<Arc<dyn DiskMeter>>,
    bytes: AtomicU64,
}

impl DiskClaim {
    /// Claims room for `bytes` more. Call it before writing them.
    pub fn grow(&self, bytes: u64) -> Result<()> {
        if let Some(meter) = &self.meter {
            meter.claim(bytes)?;
            self.bytes.fetch_add(bytes, Relaxed);
        }
        Ok(())
    }
}

impl Drop for DiskClaim {
    fn drop(&mut self) {
        if let Some(meter) = &self.meter {
            meter.release(*self.bytes.get_mut());
        }
    }
}
