//! Copies the live entries to a new database, because sled's file does not shrink when entries are removed.
//!
//! | Step | Writes meanwhile | After a crash |
//! |---|---|---|
//! | 1. A thread copies every entry to `compacting/` | go on, and their keys are noted | The copy is removed |
//! | 2. The noted keys are copied again, and the two seals are compared | wait | The copy is removed |
//! | 3. The copy's log is renamed into the journal's folder: the commit point | wait | Step 4 is done |
//! | 4. The database is opened again, which puts that log in place | wait | Step 4 is done |

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};
use std::{fs, io};

use tokio_util::sync::CancellationToken;

use super::database::{Database, Seal};
use super::disk::SharedDatabase;
use super::reserve::available_bytes;
use super::{Batch, JournalError};
use crate::error::unless_missing;

pub const FOLDER: &str = "compacting";

/// Less waste than this is not worth a copy.
const SLACK_BYTES: u64 = 8 << 20;
/// How much a copy writes and syncs at a time.
const BATCH_BYTES: usize = 1 << 20;
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(60);

/// The state of a journal's compaction: when the next one is due, and the one that is under way.
pub struct Compactor {
    journal_folder: PathBuf,
    /// The bytes of file that a compact database takes for each live byte, as last measured.
    overhead: f64,
    not_before: Instant,
    running: Option<RunningCopy>,
}

/// Step 1, while it runs.
struct RunningCopy {
    thread: JoinHandle<Result<BulkLoad, JournalError>>,
    stop: CancellationToken,
    changed_keys: BTreeSet<String>,
}

impl Compactor {
    /// Also removes any copy that a crash left.
    pub fn new(journal_folder: &Path) -> io::Result<Self> {
        unless_missing(fs::remove_dir_all(journal_folder.join(FOLDER)))?;
        Ok(Self {
            journal_folder: journal_folder.into(),
            overhead: 1.5,
            not_before: Instant::now(),
            running: None,
        })
    }

    /// Must be told of every batch that is written to the database.
    pub fn note(&mut self, batch: &Batch) {
        if let Some(running) = &mut self.running {
            running.changed_keys.extend(batch.0.keys().cloned());
        }
    }

    /// Takes steps 1 and 2 as they fall due. Gives the copy once it has exactly what `seal` describes.
    /// A copy that fails is dropped, and harms nothing.
    pub fn poll(&mut self, source: &SharedDatabase, seal: Seal) -> Option<Database> {
        let outcome = match self.running.take_if(|running| running.thread.is_finished()) {
            Some(finished) => self.catch_up(finished, source, seal).map(Some),
            None => self.start_if_due(source, seal).map(|()| None),
        };
        outcome.unwrap_or_else(|error| {
            tracing::warn!("cannot compact the journal: {error}");
            self.not_before = Instant::now() + PAUSE_AFTER_FAILURE;
            self.remove_copy();
            None
        })
    }

    /// Starts a copy if it would halve the file, and there is room for it twice over.
    fn start_if_due(&mut self, source: &SharedDatabase, seal: Seal) -> Result<(), JournalError> {
        let worthwhile = 2 * (seal.contents.bytes as f64 * self.overhead) as u64 + SLACK_BYTES;
        if self.running.is_some()
            || Instant::now() < self.not_before
            || source.read()?.file_bytes()? < worthwhile
            || available_bytes(&self.journal_folder)? < worthwhile - SLACK_BYTES / 2
        {
            return Ok(());
        }
        let (source, folder, stop) =
            (source.clone(), self.journal_folder.join(FOLDER), CancellationToken::new());
        let stopped = stop.clone();
        let thread = std::thread::Builder::new().spawn(move || {
            let mut copy = BulkLoad::new(Database::open(&folder)?);
            for entry in source.read()?.entries_from("") {
                if stopped.is_cancelled() {
                    return Err(JournalError::Closed);
                }
                let (key, value) = entry?;
                copy.set(key, Some(value))?;
            }
            Ok(copy)
        })?;
        self.running = Some(RunningCopy { thread, stop, changed_keys: BTreeSet::new() });
        Ok(())
    }

    fn catch_up(
        &mut self,
        finished: RunningCopy,
        source: &SharedDatabase,
        seal: Seal,
    ) -> Result<Database, JournalError> {
        let mut copy = finished.thread.join().map_err(|_| JournalError::Panicked)??;
        for key in finished.changed_keys {
            let value = source.read()?.get(&key)?;
            copy.set(key, value)?;
        }
        let loaded_bytes = copy.loaded_bytes;
        let (copy, copy_seal) = copy.finish(seal.sequence)?;
        if copy_seal != seal {
            return Err(JournalError::Damaged("its entries do not match their checksum".into()));
        }
        // Measure the overhead, so that the next copy is not due at once even if this one gained little. Entries that
        // were copied and then removed do not count as overhead, since another copy would free their space.
        self.overhead = (copy.file_bytes()? as f64 / loaded_bytes.max(SLACK_BYTES / 4) as f64).max(1.0);
        Ok(copy)
    }

    /// Stops the copy that is under way, if any, and removes what is in its folder.
    pub fn remove_copy(&mut self) {
        if let Some(running) = self.running.take() {
            running.stop.cancel();
            let _ = running.thread.join();
        }
        // If this fails, the next start tries again.
        let _ = fs::remove_dir_all(self.journal_folder.join(FOLDER));
    }
}

/// An empty database that is being filled with many entries, a bounded batch at a time.
pub struct BulkLoad {
    database: Database,
    /// Its sequence number stays 0 until the load is finished.
    seal: Seal,
    batch: Batch,
    batch_bytes: usize,
    /// The size of all that has been put, whether or not it is still there.
    loaded_bytes: u64,
}

impl BulkLoad {
    pub fn new(database: Database) -> Self {
        Self { database, seal: Seal::default(), batch: Batch::default(), batch_bytes: 0, loaded_bytes: 0 }
    }

    /// Puts an entry, or with no value removes it.
    pub fn set(&mut self, full_key: String, value: Option<Vec<u8>>) -> Result<(), JournalError> {
        let bytes = full_key.len() + value.as_ref().map_or(0, Vec::len);
        self.batch_bytes += bytes;
        self.loaded_bytes += bytes as u64;
        self.batch.0.insert(full_key, value);
        if self.batch_bytes >= BATCH_BYTES {
            self.database.write(&std::mem::take(&mut self.batch), &mut self.seal)?;
            self.batch_bytes = 0;
        }
        Ok(())
    }

    /// Writes the rest, and seals the database with this sequence number.
    pub fn finish(mut self, sequence: u64) -> Result<(Database, Seal), JournalError> {
        self.seal.sequence = sequence;
        self.database.write(&self.batch, &mut self.seal)?;
        Ok((self.database, self.seal))
    }
}
