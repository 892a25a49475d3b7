//! A file in a local store whose content arrives as a stream of chunks, as an upload's does.

use std::fs::File;
use std::io;

use futures::TryStreamExt;
use shufflebox_protocol::failure::{Failure, Result};
use tokio::task::spawn_blocking;

use super::direct;
use super::syncing::SyncingFile;
use crate::store::{ByteStream, Guard};

/// A file that is written a chunk at a time. Unlike a [`DurableFile`](super::DurableFile), it keeps nothing in this
/// process's memory: to bypass the page cache, it writes the chunk itself and waits for the disk.
pub struct ChunkedFile {
    cached: SyncingFile,
    /// How many more bytes are written before chunks may bypass the page cache. None if the file stays cached.
    bytes_until_direct: Option<usize>,
}

impl ChunkedFile {
    /// Takes an empty file. Unless `is_read_soon`, most of it bypasses the page cache.
    pub fn new(file: File, is_read_soon: bool) -> Self {
        Self { bytes_until_direct: direct::cached_bytes(&file, is_read_soon), cached: SyncingFile::new(file) }
    }

    /// Adds one chunk at the end. It blocks.
    pub fn append(&mut self, chunk: &[u8]) -> io::Result<()> {
        if self.bytes_until_direct == Some(0) && direct::try_append(self.cached.file(), chunk)? {
            return Ok(());
        }
        self.bytes_until_direct = self.bytes_until_direct.map(|left| left.saturating_sub(chunk.len()));
        self.cached.append(chunk)
    }

    /// Appends all of `content` for as long as `guard` allows, and syncs the file. Returns the content's size.
    pub async fn finish_with(
        mut self,
        mut content: ByteStream,
        guard: &Guard,
        failure: impl Fn(io::Error) -> Box<Failure>,
    ) -> Result<u64> {
        let mut size = 0;
        while let Some(chunk) = content.try_next().await? {
            guard.check()?;
            size += chunk.len() as u64;
            let appended = spawn_blocking(move || self.append(&chunk).map(|()| self));
            self = appended.await.map_err(io::Error::from).flatten().map_err(&failure)?;
        }
        let synced = spawn_blocking(move || self.cached.finish());
        synced.await.map_err(io::Error::from).flatten().map(|()| size).map_err(failure)
    }
}

#[cfg(test)]
mod tests {
    use super::direct::{CACHED_BYTES, CHUNK_BYTES as CHUNK};
    use super::*;
    use crate::buffer_pool::BufferPool;

    #[test]
    fn chunks_are_appended_whole_whether_or_not_they_are_aligned() {
        let (named, buffers) = (tempfile::NamedTempFile::new().unwrap(), BufferPool::default());
        let (mut file, mut content) = (ChunkedFile::new(named.reopen().unwrap(), false), Vec::new());
        // Cached, direct, at an odd address, with an odd length, twice at an odd offset, and direct again.
        let ranges =
            [0..CACHED_BYTES, 0..CHUNK, 1..CHUNK + 1, 0..CHUNK + 1, 0..CHUNK, 0..CHUNK - 1, 0..CHUNK];
        for (seed, range) in ranges.into_iter().enumerate() {
            let mut buffer = buffers.take(range.end);
            fastrand::Rng::with_seed(seed as u64).fill(&mut buffer);
            file.append(&buffer[range.clone()]).unwrap();
            content.extend_from_slice(&buffer[range]);
            assert!(std::fs::read(&named).unwrap() == content, "after chunk {seed}");
        }
    }
}
