//! One output file on its way to a disk.

use std::fs::File;
use std::io::{self, Write};

use shufflebox_protocol::failure::{Failure, Fallible};
use shufflebox_protocol::spec::Limit;
use shufflebox_protocol::units::Size;
use xxhash_rust::xxh3::Xxh3;

use crate::store::write_failure;

const WRITEBACK_BYTES: u64 = 8 << 20;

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

    pub fn spend(&mut self, bytes: u64) -> Fallible<()> {
        let exceeded =
            || self.limit.exceeded(format_args!("the task's output is larger than {}", self.total));
        self.left = self.left.checked_sub(bytes).ok_or_else(exceeded)?;
        Ok(())
    }
}

pub struct Sink {
    file: File,
    /// It is in the store itself, and not a scratch file to be uploaded.
    is_final: bool,
    pub allowance: Allowance,
    pub size: u64,
    written_back: u64,
    hasher: Box<Xxh3>,
}

impl Sink {
    pub fn new(file: File, is_final: bool, allowance: Allowance) -> Self {
        Self { file, is_final, allowance, size: 0, written_back: 0, hasher: Box::default() }
    }

    /// Makes a final file durable, and returns the checksum.
    pub fn close(self) -> Fallible<u64> {
        if self.is_final {
            self.file.sync_data().map_err(failure)?;
        }
        Ok(self.hasher.digest())
    }

    /// Lets the disk work while the task computes, so that little is left for the final sync.
    fn start_writeback(&mut self) {
        // Linux answers this advice by writing dirty pages out without waiting, and keeps them. It may be ignored.
        #[cfg(target_os = "linux")]
        let _ = rustix::fs::fadvise(&self.file, self.written_back, None, rustix::fs::Advice::DontNeed);
        self.written_back = self.size;
    }
}

impl Write for Sink {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.allowance.spend(bytes.len() as u64).map_err(|failure| io::Error::other(*failure))?;
        self.file.write_all(bytes)?;
        self.hasher.update(bytes);
        self.size += bytes.len() as u64;
        if self.is_final && self.size - self.written_back >= WRITEBACK_BYTES {
            self.start_writeback();
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// A limit's failure comes through encoders unchanged. Any other error is the disk's.
pub fn failure(error: io::Error) -> Box<Failure> {
    error.downcast::<Failure>().map_or_else(|error| write_failure("write the task's output", error), Box::new)
}
