//! Temporary files in a folder on a worker's disk, and the accounting of what is written there.
//!
//! Each file counts against its attempt's limit, and against its job's account with the worker, which decides who may
//! use the disk. A writer only says how much it is about to write, through a [`DiskClaim`], and may be refused.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::num::NonZero;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use shufflebox_protocol::failure::Result;
use shufflebox_protocol::spec::Limit;
use shufflebox_protocol::units::Size;
use tempfile::{NamedTempFile, TempPath};

use super::{ReadAt, ScratchSpace, ScratchWriter, disk_failure};
use crate::page_cache;

/// What a file is taken to cost beyond its content, since file systems give out whole blocks.
const FILE_OVERHEAD_BYTES: u64 = 4 << 10;
/// The size of each read-ahead call. The kernel caps a call at the disk's largest request, which is seldom less.
const READ_AHEAD_STEP_BYTES: u64 = 256 << 10;

/// Grants one job space on a disk, and keeps count of what the job holds.
pub trait DiskMeter: Send + Sync {
    /// Asks for room for `bytes` more. It may block while room is made.
    fn claim(&self, bytes: u64) -> Result<()>;
    /// Gives back bytes that were claimed, after their file has been deleted.
    fn release(&self, bytes: u64);
}

/// Where an attempt puts its temporary files, and who counts them. Clones share the count.
#[derive(Clone)]
pub struct ScratchFolder {
    path: PathBuf,
    meter: Option<Arc<dyn DiskMeter>>,
    limit: Size,
    used: Arc<AtomicU64>,
}

impl ScratchFolder {
    /// A folder in which the files may take `limit` together, which is a job's `scratch_bytes`.
    pub fn new(path: PathBuf, limit: Size) -> Self {
        Self { path, meter: None, limit, used: Arc::default() }
    }

    /// A folder with no limit but its disk.
    pub fn unlimited(path: impl Into<PathBuf>) -> Self {
        Self::new(path.into(), Size(u64::MAX))
    }

    /// The same folder, with its files counted against `meter` too.
    pub fn metered(self, meter: Arc<dyn DiskMeter>) -> Self {
        Self { meter: Some(meter), ..self }
    }

    /// Another folder on the same disk, under the same limit and meter.
    pub fn with_path(&self, path: PathBuf) -> Self {
        Self { path, ..self.clone() }
    }

    /// The folder itself.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// An empty claim, for a file that is about to be made on this disk.
    pub fn new_claim(&self) -> DiskClaim {
        DiskClaim { meter: self.meter.clone(), bytes: AtomicU64::new(0) }
    }

    /// Starts an empty file.
    pub fn create_file(&self) -> Result<DiskWriter> {
        let claim = self.new_claim();
        claim.grow(FILE_OVERHEAD_BYTES)?;
        let (file, path) = NamedTempFile::new_in(&self.path).map_err(disk_failure)?.into_parts();
        Ok(DiskWriter {
            out: BufWriter::with_capacity(page_cache::WRITE_BYTES, file),
            file: Arc::new(DiskFile { path, claim, size: 0.into(), used: self.used.clone() }),
            limit: self.limit,
        })
    }
}

impl ScratchSpace for ScratchFolder {
    fn create(&self) -> Result<Box<dyn ScratchWriter>> {
        Ok(Box::new(self.create_file()?))
    }
}

/// A temporary file, which is deleted when it is dropped. It holds no descriptor, so a worker may have thousands under a
/// low `ulimit -n`.
pub struct DiskFile {
    path: TempPath,
    claim: DiskClaim,
    size: AtomicU64,
    used: Arc<AtomicU64>,
}

impl DiskFile {
    /// Opens the file, for a caller that makes many reads. [`ReadAt`] reopens it for each read.
    pub fn open(&self) -> io::Result<File> {
        File::open(&self.path)
    }
}

impl AsRef<Path> for DiskFile {
    fn as_ref(&self) -> &Path {
        &self.path
    }
}

impl ReadAt for DiskFile {
    fn size(&self) -> u64 {
        self.size.load(Relaxed)
    }

    fn read_at(&self, offset: u64, into: &mut [u8]) -> io::Result<()> {
        self.open()?.read_exact_at(into, offset)
    }

    fn read_ahead(&self, range: Range<u64>) {
        let Ok(file) = self.open() else { return };
        for start in range.clone().step_by(READ_AHEAD_STEP_BYTES as usize) {
            let length = NonZero::new(READ_AHEAD_STEP_BYTES.min(range.end - start));
            let _ = rustix::fs::fadvise(&file, start, length, rustix::fs::Advice::WillNeed);
        }
    }
}

impl Drop for DiskFile {
    fn drop(&mut self) {
        // Truncate the file, since deleting it frees no space while a runner still has it open.
        let _ = File::options().write(true).truncate(true).open(&self.path);
        self.used.fetch_sub(self.size(), Relaxed);
    }
}

/// Appends to a new [`DiskFile`].
pub struct DiskWriter {
    out: BufWriter<File>,
    file: Arc<DiskFile>,
    limit: Size,
}

impl DiskWriter {
    /// The file that is being written. It can be read as far as the writer has flushed.
    pub fn disk_file(&self) -> &Arc<DiskFile> {
        &self.file
    }

    /// Flushes and ends the file.
    pub fn close(mut self) -> Result<Arc<DiskFile>> {
        self.flush().map(|()| self.file)
    }
}

impl ScratchWriter for DiskWriter {
    fn write(&mut self, bytes: &[u8]) -> Result<()> {
        let (length, limit) = (bytes.len() as u64, self.limit);
        self.file.size.fetch_add(length, Relaxed);
        if self.file.used.fetch_add(length, Relaxed) + length > limit.0 {
            return Err(Limit::ScratchBytes
                .exceeded(format_args!("the task put more than {limit} on its worker's disk")));
        }
        self.file.claim.grow(length)?;
        page_cache::write_all(&mut self.out, bytes).map_err(disk_failure)
    }

    fn flush(&mut self) -> Result<()> {
        self.out.flush().map_err(disk_failure)
    }

    fn file(&self) -> &dyn ReadAt {
        &*self.file
    }

    fn finish(self: Box<Self>) -> Result<Arc<dyn ReadAt>> {
        Ok(self.close()?)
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
