//! Appends to a file with `O_DIRECT`, past the page cache.
//!
//! That saves the kernel a copy, and finding a page for every 4 KiB, which is most of what a write costs. But a direct
//! write waits for the disk, and its address, offset and length must be multiples of the disk's sector size.

use std::fs::File;
use std::io::{self, ErrorKind, Write};
use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::thread::{self, JoinHandle};

use rustix::fs::{OFlags, fcntl_getfl, fcntl_setfl, fstatfs};
use shufflebox_protocol::api::MAX_CHUNK;

use crate::buffer_pool::{ALIGNMENT, Buffer, BufferPool};

/// Enough for one write at a time to keep a disk busy.
const BUFFER_BYTES: usize = 2 << 20;
/// The size of an upload's full chunks. A smaller chunk is not worth a wait for the disk.
pub const CHUNK_BYTES: usize = MAX_CHUNK.bytes();
/// How much of a file stays in the page cache in any case, so that a small one needs no thread and no buffers.
pub const CACHED_BYTES: usize = 1024 * ALIGNMENT;
/// ext4 and XFS, as `statfs` names them. On others, such as NFS, a direct write can be far slower than a cached one.
const FILE_SYSTEMS: [u32; 2] = [0xef53, 0x5846_5342];

/// How much of a new file goes through the page cache, before the rest bypasses it so as not to displace more useful
/// data. None if all of it does, because it will be read again soon or its file system is not suited.
pub fn cached_bytes(file: &File, is_read_soon: bool) -> Option<usize> {
    let is_suited = || fstatfs(file).is_ok_and(|stats| FILE_SYSTEMS.contains(&(stats.f_type as u32)));
    (!is_read_soon && is_suited()).then_some(CACHED_BYTES)
}

/// Appends a large chunk without copying it, and waits for the disk. Returns false, having written nothing, if the
/// chunk is not suited or the file refuses `O_DIRECT`.
pub fn try_append(file: &File, chunk: &[u8]) -> io::Result<bool> {
    let is_aligned = (chunk.as_ptr().addr() | chunk.len()).is_multiple_of(ALIGNMENT);
    if !is_aligned || chunk.len() < CHUNK_BYTES || set_direct(file, true).is_err() {
        return Ok(false);
    }
    write_aligned(file, chunk).and(set_direct(file, false)).map(|()| true)
}

/// Writes the rest of a file, for a caller that has other work to do. A thread writes one buffer while the caller fills
/// the other.
pub struct DirectWriter {
    file: Arc<File>,
    buffers: BufferPool,
    filling: Buffer,
    full: Sender<Buffer>,
    /// One message each time that the thread is free, with the outcome of its last write.
    written: Receiver<io::Result<()>>,
    thread: JoinHandle<()>,
}

impl DirectWriter {
    /// Takes over a file whose length is a multiple of [`ALIGNMENT`]. None if it refuses `O_DIRECT`.
    pub fn start(file: &Arc<File>) -> io::Result<Option<Self>> {
        if set_direct(file, true).is_err() {
            return Ok(None);
        }
        let ((full, to_write), (outcomes, written)) = (channel::<Buffer>(), channel());
        let its_file = file.clone();
        let thread = thread::Builder::new().name("direct writer".into()).spawn(move || {
            let _ = outcomes.send(Ok(()));
            for outcome in to_write.into_iter().map(|buffer| write_aligned(&its_file, &buffer)) {
                let _ = outcomes.send(outcome);
            }
        })?;
        let buffers = BufferPool::default();
        let filling = buffers.take_empty(BUFFER_BYTES);
        Ok(Some(Self { file: file.clone(), buffers, filling, full, written, thread }))
    }

    /// Adds bytes at the end. An error may come from an earlier write, and makes the file unusable.
    pub fn append(&mut self, mut bytes: &[u8]) -> io::Result<()> {
        while !bytes.is_empty() {
            if self.filling.len() == BUFFER_BYTES {
                self.await_write()?;
                let full = std::mem::replace(&mut self.filling, self.buffers.take_empty(BUFFER_BYTES));
                self.full.send(full).map_err(|_| earlier_failure())?;
            }
            let (first, rest) = bytes.split_at(bytes.len().min(BUFFER_BYTES - self.filling.len()));
            self.filling.extend_from_slice(first);
            bytes = rest;
        }
        Ok(())
    }

    /// Writes what is left through the page cache, since it can have any length. The file is not synced.
    pub fn finish(mut self) -> io::Result<()> {
        self.await_write()?;
        drop(self.full);
        self.thread.join().expect("a write does not panic");
        set_direct(&self.file, false)?;
        (&*self.file).write_all(&self.filling)
    }

    fn await_write(&mut self) -> io::Result<()> {
        let outcome = self.written.recv().map_err(|_| earlier_failure()).flatten();
        if outcome.is_err() {
            // No further message will come, so later calls must fail and not wait.
            self.written = channel().1;
        }
        outcome
    }
}

/// Writes a buffer with `O_DIRECT`. If the disk refuses it, as one with larger sectors does, or if a short write breaks
/// the alignment, `O_DIRECT` is turned off and the rest goes through the page cache.
fn write_aligned(mut file: &File, bytes: &[u8]) -> io::Result<()> {
    let written = match file.write(bytes) {
        Ok(length) if length == bytes.len() => return Ok(()),
        Ok(length) => length,
        Err(error) if matches!(error.kind(), ErrorKind::InvalidInput | ErrorKind::Interrupted) => 0,
        Err(error) => return Err(error),
    };
    set_direct(file, false)?;
    file.write_all(&bytes[written..])
}

fn set_direct(file: &File, is_direct: bool) -> io::Result<()> {
    let mut flags = fcntl_getfl(file)?;
    flags.set(OFlags::DIRECT, is_direct);
    Ok(fcntl_setfl(file, flags)?)
}

fn earlier_failure() -> io::Error {
    io::Error::other("an earlier write to the file failed")
}
