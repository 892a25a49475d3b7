//! A file that keeps some room on the journal's disk, so that a coordinator can start when the disk is full.
//!
//! Opening the journal writes to it, and so does everything that lets users free space. So each start removes the file,
//! and it is made again as soon as the disk has room to spare.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use rustix::fs::{FallocateFlags, fallocate, statvfs};

use crate::error::unless_missing;

pub const FILE: &str = "reserve";
const BYTES: u64 = 8 << 20;

/// A reserve that has been given up, and is to be made again.
pub struct ReleasedReserve {
    folder: PathBuf,
}

impl ReleasedReserve {
    pub fn release(folder: &Path) -> io::Result<Self> {
        unless_missing(fs::remove_file(folder.join(FILE)))?;
        Ok(Self { folder: folder.into() })
    }

    /// Makes the file if twice its size stays free. Returns false if it is worth trying again later.
    pub fn try_to_retake(&self) -> bool {
        if !available_bytes(&self.folder).is_ok_and(|available| available >= 3 * BYTES) {
            return false;
        }
        let file = File::create(self.folder.join(FILE));
        if let Err(error) = file.and_then(|file| Ok(fallocate(file, FallocateFlags::empty(), 0, BYTES)?)) {
            tracing::warn!("cannot reserve room for the journal: {error}");
        }
        true
    }
}

/// The room that is left on the disk that holds `folder`.
pub fn available_bytes(folder: &Path) -> io::Result<u64> {
    let disk = statvfs(folder)?;
    Ok(disk.f_bavail.saturating_mul(disk.f_frsize))
}
