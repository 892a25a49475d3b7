//! One output file on its way to a disk.

use std::io::{self, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use shufflebox_protocol::failure::{Failure, FailureKind, Result};
use shufflebox_protocol::spec::Limit;
use shufflebox_protocol::units::Size;
use xxhash_rust::xxh3::Xxh3;

use crate::store::file_failure;

/// How much more an attempt may write, and the limit that says so.
#[derive(Clone, Copy, Debug)]
pub struct Allowance {
    pub left: u64,
    limit: Limit,
    total: Size,
}

impl Allowance {
    pub fn new(limit: Limit, total: Size) -> Self {
        Self { left: total.0, limit, total }
    }

    pub fn spent(&self) -> u64 {
        self.total.0 - self.left
    }

    pub fn spend(&mut self, bytes: u64) -> Result<()> {
        let exceeded =
            || self.limit.exceeded(format_args!("the task's output is larger than {}", self.total));
        self.left = self.left.checked_sub(bytes).ok_or_else(exceeded)?;
        Ok(())
    }
}

/// The bytes of one output file, counted against a limit and hashed as they are written.
pub struct FileSink {
    /// In the store itself, or a scratch file to be uploaded.
    file: Box<dyn Write + Send>,
    pub allowance: Allowance,
    pub size: u64,
    hasher: Box<Xxh3>,
    /// Follows `size`, for those who have handed the sink to an encoder.
    pub shared_size: Arc<AtomicU64>,
}

impl FileSink {
    pub fn new(file: impl Write + Send + 'static, allowance: Allowance) -> Self {
        Self { file: Box::new(file), allowance, size: 0, hasher: Box::default(), shared_size: Arc::default() }
    }

    /// Makes a file in the store durable, and returns the checksum.
    pub fn close(mut self) -> Result<u64> {
        self.file.flush().map(|()| self.hasher.digest()).map_err(failure)
    }
}

impl Write for FileSink {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.allowance.spend(bytes.len() as u64).map_err(|failure| io::Error::other(*failure))?;
        self.file.write_all(bytes)?;
        self.hasher.update(bytes);
        self.size += bytes.len() as u64;
        self.shared_size.store(self.size, Ordering::Relaxed);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// A limit's or a store's failure comes through encoders unchanged.
pub fn failure(error: io::Error) -> Box<Failure> {
    error.downcast::<Failure>().map_or_else(|error| file_failure("write the task's output", error), Box::new)
}

/// Whatever is wrong with this worker's own disk, another worker may fare better.
pub fn scratch_failure(error: io::Error) -> Box<Failure> {
    FailureKind::Disk.because(format_args!("cannot use a scratch file: {error}"))
}
