//! A task's temporary files: sorted runs, and pairs that wait for their folders.
//!
//! Code that needs one asks a [`ScratchSpace`], and never learns a path. On a worker that is a [`ScratchFolder`]. In a
//! runner, which can open no file, it is a proxy for the worker's.

mod folder;

use std::any::Any;
use std::io;
use std::ops::{Deref, Range};
use std::sync::Arc;

use shufflebox_protocol::failure::{Failure, FailureKind, Result};

pub use self::folder::{DiskClaim, DiskFile, DiskMeter, DiskWriter, ScratchFolder};

/// A shared handle on a [`ScratchSpace`].
pub type Scratch = Arc<dyn ScratchSpace>;

/// Makes temporary files.
pub trait ScratchSpace: Send + Sync {
    /// Starts an empty file.
    fn create(&self) -> Result<Box<dyn ScratchWriter>>;
}

/// Appends to a new temporary file.
pub trait ScratchWriter: Send {
    /// Adds bytes at the end. It fails if they would pass a limit, or fill the disk.
    fn write(&mut self, bytes: &[u8]) -> Result<()>;

    /// Makes all that was written readable.
    fn flush(&mut self) -> Result<()>;

    /// The file that is being written. Its size includes what has not been flushed.
    fn file(&self) -> &dyn ReadAt;

    /// Flushes and ends the file, which is deleted when the last handle on it is dropped.
    fn finish(self: Box<Self>) -> Result<Arc<dyn ReadAt>>;
}

/// A file that can be read at any offset, by any number of threads.
pub trait ReadAt: Any + Send + Sync {
    /// Its length in bytes.
    fn size(&self) -> u64;

    /// Fills `into` with the bytes from `offset` on.
    fn read_at(&self, offset: u64, into: &mut [u8]) -> io::Result<()>;

    /// Asks the system to start reading a range. Errors are left for the read that follows to report.
    fn read_ahead(&self, _range: Range<u64>) {}
}

/// Reads a [`ReadAt`] from some offset to its end.
pub struct FileReader<F> {
    /// The file that is read.
    pub file: F,
    /// Where the next read starts.
    pub offset: u64,
}

impl<F: Deref<Target: ReadAt>> io::Read for FileReader<F> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.file.size().saturating_sub(self.offset).min(buffer.len() as u64) as usize;
        self.file.read_at(self.offset, &mut buffer[..length])?;
        self.offset += length as u64;
        Ok(length)
    }
}

/// A failure of the worker's own disk, after which the task is tried on another worker.
pub fn disk_failure(error: io::Error) -> Box<Failure> {
    let failure = |error| FailureKind::Disk.because(format_args!("the worker's disk failed: {error}"));
    error.downcast::<Failure>().map_or_else(failure, Box::new)
}
