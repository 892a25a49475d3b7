//! A file that is synced while it is written, so that the disk works while its writer computes.

use std::fs::File;
use std::io::{self, Write};
use std::sync::Arc;
use std::thread::{self, JoinHandle};

use super::direct::{ALIGNMENT, DirectWriter};

/// How much of a file stays in the page cache in any case, so that a small one needs no thread and no buffers.
const CACHED_BYTES: usize = 1024 * ALIGNMENT;
/// How much is written between background syncs.
const SYNC_BYTES: usize = 8 << 20;

/// A file being written, which is all on the disk once `flush` returns.
pub struct DurableFile {
    file: Arc<File>,
    unsynced_bytes: usize,
    /// The thread of the latest background sync.
    syncing: Option<JoinHandle<io::Result<()>>>,
    /// How many more bytes are written before the rest bypasses the page cache. None if the file stays cached, or if
    /// that point has passed.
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
        if self.unsynced_bytes >= SYNC_BYTES && self.syncing.as_ref().is_none_or(JoinHandle::is_finished) {
            self.await_sync()?;
            let file = self.file.clone();
            self.syncing = Some(thread::Builder::new().spawn(move || file.sync_data())?);
            self.unsynced_bytes = 0;
        }
        let most = self.bytes_until_direct.unwrap_or(usize::MAX);
        let length = (&*self.file).write(&bytes[..bytes.len().min(most)])?;
        self.unsynced_bytes += length;
        self.bytes_until_direct = self.bytes_until_direct.map(|left| left - length);
        Ok(length)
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
