//! A file that is synced while it is written, so that the disk works while its writer computes.

use std::fs::File;
use std::io::{self, Write};
use std::sync::Arc;
use std::thread::{self, JoinHandle};

/// How much is written between background syncs.
const SYNC_BYTES: usize = 8 << 20;

/// A file being written, which is all on the disk once `flush` returns.
pub struct DurableFile {
    file: Arc<File>,
    unsynced_bytes: usize,
    /// The thread of the latest background sync.
    syncing: Option<JoinHandle<io::Result<()>>>,
}

impl DurableFile {
    pub fn new(file: File) -> Self {
        Self { file: file.into(), unsynced_bytes: 0, syncing: None }
    }

    /// The system reports a failed write-back only once, so no sync's result may be dropped.
    fn await_sync(&mut self) -> io::Result<()> {
        self.syncing.take().map_or(Ok(()), |thread| thread.join().expect("a sync does not panic"))
    }
}

impl Write for DurableFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.unsynced_bytes >= SYNC_BYTES && self.syncing.as_ref().is_none_or(JoinHandle::is_finished) {
            self.await_sync()?;
            let file = self.file.clone();
            self.syncing = Some(thread::Builder::new().spawn(move || file.sync_data())?);
            self.unsynced_bytes = 0;
        }
        (&*self.file).write(bytes).inspect(|length| self.unsynced_bytes += length)
    }

    /// Returns when all of the file is on the disk.
    fn flush(&mut self) -> io::Result<()> {
        self.await_sync().and_then(|()| self.file.sync_data())
    }
}
