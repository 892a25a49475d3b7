//! A file that is synced while it is written, so that the disk works while its writer computes.

use std::fs::File;
use std::io;
use std::sync::Arc;
use std::thread::{self, JoinHandle};

use crate::page_cache;

/// How much is written between background syncs.
const SYNC_BYTES: usize = 8 << 20;

/// A file that is appended to through the page cache, and synced in the background.
pub struct SyncingFile {
    file: Arc<File>,
    unsynced_bytes: usize,
    /// The thread of the latest background sync.
    syncing: Option<JoinHandle<io::Result<()>>>,
}

impl SyncingFile {
    pub fn new(file: File) -> Self {
        Self { file: file.into(), unsynced_bytes: 0, syncing: None }
    }

    /// The open file, for writes that bypass the page cache.
    pub fn file(&self) -> &Arc<File> {
        &self.file
    }

    pub fn append(&mut self, bytes: &[u8]) -> io::Result<()> {
        if self.unsynced_bytes >= SYNC_BYTES && self.syncing.as_ref().is_none_or(JoinHandle::is_finished) {
            self.await_background_sync()?;
            let file = self.file.clone();
            self.syncing = Some(thread::Builder::new().spawn(move || file.sync_data())?);
            self.unsynced_bytes = 0;
        }
        self.unsynced_bytes += bytes.len();
        page_cache::write_all(&*self.file, bytes)
    }

    /// Returns when all of the file is on the disk.
    pub fn finish(mut self) -> io::Result<()> {
        self.await_background_sync().and_then(|()| self.file.sync_data())
    }

    /// The system reports a failed write-back only once, so no sync's result may be dropped.
    fn await_background_sync(&mut self) -> io::Result<()> {
        self.syncing.take().map_or(Ok(()), |thread| thread.join().expect("a sync does not panic"))
    }
}
