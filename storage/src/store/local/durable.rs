//! A file that is synced while it is written, so that the disk works while its writer computes.

use std::fs::File;
use std::io::{self, Write};
use std::sync::Arc;
use std::thread::{self, JoinHandle};

use super::direct::{self, DirectWriter};
use crate::buffer_pool::ALIGNMENT;

/// How much of a file stays in the page cache in any case, so that a small one needs no thread and no buffers.
const CACHED_BYTES: usize = 1024 * ALIGNMENT;
/// How much is written between background syncs.
const SYNC_BYTES: usize = 8 << 20;
/// The most of a chunk that goes into the page cache in one write. A larger write allocates larger pages, which a
/// virtual machine must often first get back from its hypervisor.
const WRITE_BYTES: usize = 32 << 10;

/// A file being written, which is all on the disk once `flush` returns.
pub struct DurableFile {
    file: Arc<File>,
    unsynced_bytes: usize,
    /// The thread of the latest background sync.
    syncing: Option<JoinHandle<io::Result<()>>>,
    /// How many more bytes are written before the rest bypasses the page cache. None if the file stays cached, or once
    /// `direct` has been started.
    bytes_until_direct: Option<usize>,
    direct: Option<DirectWriter>,
}

impl DurableFile {
    pub fn new(file: File) -> Self {
        Self { file: file.into(), unsynced_bytes: 0, syncing: None, bytes_until_direct: None, direct: None }
    }

    /// Sets whether the file will be read again soon. Call it before writing. If not, most of the file bypasses the
    /// page cache, where it would displace more useful data.
    pub fn read_soon(self, is_read_soon: bool) -> Self {
        Self { bytes_until_direct: (!is_read_soon).then_some(CACHED_BYTES), ..self }
    }

    /// Appends a chunk, and keeps none of it in this process's memory. Where `write` would copy it to a buffer for a
    /// direct write, this writes the chunk itself, and waits for the disk. Do not mix the two on one file: a chunk would
    /// overtake what `write` has buffered.
    pub fn append_chunk(&mut self, chunk: &[u8]) -> io::Result<()> {
        if self.bytes_until_direct == Some(0) && direct::try_append(&self.file, chunk)? {
            return Ok(());
        }
        chunk.chunks(WRITE_BYTES).try_for_each(|piece| self.write_cached(piece))
    }

    fn write_cached(&mut self, bytes: &[u8]) -> io::Result<()> {
        if self.unsynced_bytes >= SYNC_BYTES && self.syncing.as_ref().is_none_or(JoinHandle::is_finished) {
            self.await_sync()?;
            let file = self.file.clone();
            self.syncing = Some(thread::Builder::new().spawn(move || file.sync_data())?);
            self.unsynced_bytes = 0;
        }
        self.unsynced_bytes += bytes.len();
        self.bytes_until_direct = self.bytes_until_direct.map(|left| left.saturating_sub(bytes.len()));
        (&*self.file).write_all(bytes)
    }

    /// The system reports a failed write-back only once, so no sync's result may be dropped.
    fn await_sync(&mut self) -> io::Result<()> {
        self.syncing.take().map_or(Ok(()), |thread| thread.join().expect("a sync does not panic"))
    }
}

impl Write for DurableFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.bytes_until_direct.take_if(|left| *left == 0).is_some() {
            self.direct = DirectWriter::start(&self.file)?;
        }
        if let Some(direct) = &mut self.direct {
            return direct.write(bytes);
        }
        let length = bytes.len().min(self.bytes_until_direct.unwrap_or(usize::MAX));
        self.write_cached(&bytes[..length]).map(|()| length)
    }

    /// Returns when all of the file is on the disk.
    fn flush(&mut self) -> io::Result<()> {
        self.direct.take().map_or(Ok(()), DirectWriter::finish)?;
        self.await_sync().and_then(|()| self.file.sync_data())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::buffer_pool::BufferPool;

    #[test]
    fn chunks_are_appended_whole_whether_or_not_they_are_aligned() {
        const MIB: usize = 1 << 20;
        let (named, buffers) = (tempfile::NamedTempFile::new().unwrap(), BufferPool::default());
        let (mut file, mut content) =
            (DurableFile::new(named.reopen().unwrap()).read_soon(false), Vec::new());
        // Cached, direct, at an odd address, with an odd length, twice at an odd offset, and direct again.
        let ranges = [0..CACHED_BYTES, 0..MIB, 1..MIB + 1, 0..MIB + 1, 0..MIB, 0..MIB - 1, 0..MIB];
        for (seed, range) in ranges.into_iter().enumerate() {
            let mut buffer = buffers.take(range.end);
            fastrand::Rng::with_seed(seed as u64).fill(&mut buffer);
            file.append_chunk(&buffer[range.clone()]).unwrap();
            content.extend_from_slice(&buffer[range]);
            assert!(std::fs::read(&named).unwrap() == content, "after chunk {seed}");
        }
    }

    #[test]
    fn a_file_has_the_same_bytes_whether_or_not_it_bypasses_the_page_cache() {
        let random = &mut fastrand::Rng::with_seed(1);
        let pattern: Vec<u8> = (0..100_003).map(|_| random.u8(..)).collect();
        let content = pattern.repeat(120);
        for length in [0, CACHED_BYTES, CACHED_BYTES + 1, 2 * CACHED_BYTES, content.len()] {
            for is_read_soon in [true, false] {
                let named = tempfile::NamedTempFile::new().unwrap();
                let mut file = DurableFile::new(named.reopen().unwrap()).read_soon(is_read_soon);
                content[..length]
                    .chunks(random.usize(1000..3 << 20))
                    .for_each(|it| file.write_all(it).unwrap());
                file.flush().unwrap();
                assert!(std::fs::read(&named).unwrap() == content[..length], "{length} bytes");
            }
        }
    }
}
