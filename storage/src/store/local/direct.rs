//! Appends to a file with `O_DIRECT`, past the page cache.
//!
//! That saves the kernel a copy, and finding a page for every 4 KiB, which is most of what a write costs. A direct write
//! waits for the disk, so a thread makes it from one buffer while the caller fills the other.

use std::fs::File;
use std::io::{self, ErrorKind, Write};
use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::thread::{self, JoinHandle};

use rustix::fs::{OFlags, fcntl_getfl, fcntl_setfl, fstatfs};

/// The address, the offset and the length of a direct write must be multiples of the disk's sector size.
pub const ALIGNMENT: usize = 4 << 10;
/// Enough for one write at a time to keep a disk busy.
const BUFFER_BYTES: usize = 2 << 20;
/// ext4 and XFS, as `statfs` names them. On others, such as NFS, a direct write can be far slower than a cached one.
const FILE_SYSTEMS: [u32; 2] = [0xef53, 0x5846_5342];

/// Writes the rest of a file with `O_DIRECT`.
pub struct DirectWriter {
    file: Arc<File>,
    filling: Buffer,
    full: Sender<Buffer>,
    /// The other buffer comes back here once it has been written.
    emptied: Receiver<io::Result<Buffer>>,
    thread: JoinHandle<()>,
}

/// [`BUFFER_BYTES`] at an aligned address.
struct Buffer {
    memory: Vec<u8>,
    start: usize,
}

impl Buffer {
    fn new() -> Self {
        let mut memory = Vec::<u8>::with_capacity(BUFFER_BYTES + ALIGNMENT);
        let start = memory.as_ptr().addr().wrapping_neg() % ALIGNMENT;
        memory.resize(start, 0);
        Self { memory, start }
    }

    fn content(&self) -> &[u8] {
        &self.memory[self.start..]
    }
}

impl DirectWriter {
    /// Takes over a file whose length is a multiple of [`ALIGNMENT`]. None if its file system is not suited.
    pub fn start(file: &Arc<File>) -> io::Result<Option<Self>> {
        let is_suited = fstatfs(file).is_ok_and(|stats| FILE_SYSTEMS.contains(&(stats.f_type as u32)));
        if !is_suited || set_direct(file, true).is_err() {
            return Ok(None);
        }
        let ((full, to_write), (written, emptied)) = (channel::<Buffer>(), channel());
        let its_file = file.clone();
        let thread = thread::Builder::new().name("direct writer".into()).spawn(move || {
            let _ = written.send(Ok(Buffer::new()));
            for mut buffer in to_write {
                let outcome = write_aligned(&its_file, buffer.content());
                buffer.memory.truncate(buffer.start);
                let _ = written.send(outcome.map(|()| buffer));
            }
        })?;
        Ok(Some(Self { file: file.clone(), filling: Buffer::new(), full, emptied, thread }))
    }

    /// Buffers as much of `bytes` as fits, and returns how much. An error may come from an earlier write, and makes the
    /// file unusable.
    pub fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.filling.content().len() == BUFFER_BYTES {
            let empty = self.await_write()?;
            self.full.send(std::mem::replace(&mut self.filling, empty)).map_err(|_| earlier_failure())?;
        }
        let length = bytes.len().min(BUFFER_BYTES - self.filling.content().len());
        self.filling.memory.extend_from_slice(&bytes[..length]);
        Ok(length)
    }

    /// Writes what is left through the page cache, since it can have any length. The file is not synced.
    pub fn finish(mut self) -> io::Result<()> {
        self.await_write()?;
        drop(self.full);
        self.thread.join().expect("a write does not panic");
        set_direct(&self.file, false)?;
        (&*self.file).write_all(self.filling.content())
    }

    fn await_write(&mut self) -> io::Result<Buffer> {
        let outcome = self.emptied.recv().map_err(|_| earlier_failure()).flatten();
        if outcome.is_err() {
            // No buffer will come back, so later calls must fail and not wait.
            self.emptied = channel().1;
        }
        outcome
    }
}

/// Writes a buffer with `O_DIRECT`. If the disk refuses it, as one with larger sectors does, or if a short write breaks
/// the alignment, the rest of the file goes through the page cache.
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
