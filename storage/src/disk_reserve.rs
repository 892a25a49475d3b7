//! The free space that a server keeps on its disk, whatever jobs and uploads ask for.
//!
//! The reserve lets the journal, logs and small jobs go on while the job that took the rest is stopped and its data
//! removed. The coordinator and workers share this definition; each decides for itself which job is at fault.

use std::fmt;
use std::fs::File;
use std::io;
use std::path::Path;

use rustix::fs::StatVfs;
use shufflebox_protocol::units::Size;

/// The reserve is one part in this many of the disk, up to [`MAX_RESERVE`].
const RESERVE_DIVISOR: u64 = 10;
/// A large disk is often nearly full of other things, and a tenth of it would refuse work that fits.
const MAX_RESERVE: Size = Size::gib(1);

/// The same fraction of the disk's inodes is reserved, up to this many.
const MAX_RESERVED_INODES: u64 = 100_000;

/// Whether the file system that holds `path` has more free inodes than its reserve. Empty files take no space, but use
/// up inodes. A file system that allocates inodes on demand reports a total of 0, and always passes.
pub fn has_spare_inodes(path: &Path) -> io::Result<bool> {
    let stats = rustix::fs::statvfs(path)?;
    Ok(stats.f_files == 0 || stats.f_favail > (stats.f_files / RESERVE_DIVISOR).min(MAX_RESERVED_INODES))
}

/// One measurement of a file system's free space. It prints as a clause for a failure's message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DiskSpace {
    /// The size of the whole file system.
    pub capacity: Size,
    /// The bytes that a user other than root can still write, the reserve included.
    pub available: Size,
    /// The part of `available` that is not for jobs or uploads.
    pub reserve: Size,
}

impl DiskSpace {
    /// Measures the file system that holds `path`, with one system call.
    pub fn measure(path: &Path) -> io::Result<Self> {
        Ok(Self::from_stats(&rustix::fs::statvfs(path)?))
    }

    /// Measures the file system that holds an open file.
    pub fn measure_at(file: &File) -> io::Result<Self> {
        Ok(Self::from_stats(&rustix::fs::fstatvfs(file)?))
    }

    fn from_stats(stats: &StatVfs) -> Self {
        let size = |blocks: u64| Size(blocks.saturating_mul(stats.f_frsize));
        Self::new(size(stats.f_blocks), size(stats.f_bavail))
    }

    fn new(capacity: Size, available: Size) -> Self {
        Self { capacity, available, reserve: Size(capacity.0 / RESERVE_DIVISOR).min(MAX_RESERVE) }
    }

    /// Whether `bytes` more can be written without touching the reserve.
    ///
    /// A file system that reports no size, as some FUSE mounts do, has no reserve and is never short of room.
    pub fn has_room_for(self, bytes: u64) -> bool {
        self.reserve.0 == 0 || self.available.0 >= self.reserve.0.saturating_add(bytes)
    }
}

impl fmt::Display for DiskSpace {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} is free, and {} is kept in reserve", self.available, self.reserve)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_reserve_is_a_tenth_of_the_disk_up_to_a_gibibyte() {
        let small = DiskSpace::new(Size::mib(100), Size::mib(30));
        assert!(small.has_room_for(20 << 20) && !small.has_room_for((20 << 20) + 1));
        let large = DiskSpace::new(Size::gib(1000), Size::gib(3));
        assert!(large.has_room_for(2 << 30) && !large.has_room_for((2 << 30) + 1));
        assert!(!DiskSpace::new(Size::mib(100), Size(0)).has_room_for(0));
    }

    #[test]
    fn a_file_system_that_reports_no_size_has_room() {
        assert!(DiskSpace::new(Size(0), Size(0)).has_room_for(1 << 30));
    }
}
