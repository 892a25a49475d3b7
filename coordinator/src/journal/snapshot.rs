//! The journal's side of backups: a consistent copy of one that may be in use, and a new one from such a copy.

use std::fs::{self, File};
use std::io;
use std::path::Path;

use walkdir::WalkDir;

use super::checkpoint::Checkpoint;
use super::compaction::{self, BulkLoad};
use super::database::Database;
use super::disk::{self, Disk, FOLDER};
use super::postgres::{self, PostgresAddress};
use super::{Batch, FORMAT, Journal, JournalError, VERSION, VERSION_KEY, reserve};
use crate::error::unless_missing;

const TURNSTILE: &str = "turnstile.lock";
const WRITE_LOCK: &str = "write.lock";

/// A lock between processes, held by whoever changes or copies the database's files.
///
/// File locks are not fair, so a busy writer could keep a backup waiting for ever. Each side therefore
/// holds a turnstile while it waits for the lock, which keeps the other from taking it twice in a row.
pub(super) struct WriteLock {
    turnstile: File,
    lock: File,
}

impl WriteLock {
    /// Opens the lock's files, and makes them if they are missing.
    pub(super) fn open(folder: &Path) -> io::Result<Self> {
        Ok(Self {
            turnstile: File::create(folder.join(TURNSTILE))?,
            lock: File::create(folder.join(WRITE_LOCK))?,
        })
    }

    /// Opens the lock's files without creating them, so that a backup leaves behind no files owned by its own user.
    fn open_existing(folder: &Path) -> io::Result<Option<Self>> {
        let (turnstile, lock) = (open_lock(folder, TURNSTILE)?, open_lock(folder, WRITE_LOCK)?);
        Ok(turnstile.zip(lock).map(|(turnstile, lock)| Self { turnstile, lock }))
    }

    pub(super) fn hold<T>(&self, work: impl FnOnce() -> Result<T, JournalError>) -> Result<T, JournalError> {
        self.turnstile.lock()?;
        self.lock.lock()?;
        self.turnstile.unlock()?;
        let result = work();
        self.lock.unlock()?;
        result
    }
}

fn open_lock(folder: &Path, name: &str) -> io::Result<Option<File>> {
    unless_missing(File::options().write(true).open(folder.join(name)))
}

impl Journal {
    /// Copies the journal in `data_dir` to the empty folder `scratch`, and opens and verifies the copy.
    ///
    /// A coordinator may be running there: its writes wait while the files are copied. The copy has every
    /// write that was acknowledged before this call, and the original is not changed.
    pub(crate) fn snapshot(data_dir: &Path, scratch: &Path) -> Result<Self, JournalError> {
        let folder = data_dir.join(FOLDER);
        let copy = || Ok(copy_files(&folder, &scratch.join(FOLDER))?);
        match WriteLock::open_existing(&folder)? {
            Some(write_lock) => write_lock.hold(copy)?,
            // Release 0.1.0 has no write lock, so its coordinator must be stopped.
            None => {
                let _lock =
                    open_lock(&folder, disk::LOCK)?.map(|it| disk::try_lock(it, data_dir)).transpose()?;
                copy()?;
            }
        }
        Ok(Self::on_disk(Disk::open(scratch)?))
    }

    /// Like [`Self::snapshot`], for a journal in PostgreSQL. Also gives the id of its cluster.
    pub(crate) fn snapshot_of_postgres(
        address: &PostgresAddress,
        scratch: &Path,
    ) -> Result<(Self, String), JournalError> {
        let mut copy = Box::new(DiskImport::start(scratch)?);
        let cluster = postgres::export(address, |key, value| copy.add(key, value.into()))?;
        copy.commit()?;
        Ok((Self::on_disk(Disk::open(scratch)?), cluster))
    }
}

fn copy_files(from: &Path, to: &Path) -> io::Result<()> {
    let left_out = [compaction::FOLDER, reserve::FILE, shufflebox_storage::data_folder::LOST_AND_FOUND];
    let entries = WalkDir::new(from).into_iter();
    for entry in entries.filter_entry(|entry| !left_out.iter().any(|name| entry.file_name() == *name)) {
        let entry = entry?;
        let copy = to.join(entry.path().strip_prefix(from).expect("a walk stays under its root"));
        if entry.path().is_dir() {
            fs::create_dir(copy)?;
        } else {
            fs::copy(entry.path(), copy)?;
        }
    }
    Ok(())
}

/// A new journal that is being filled from a backup. Until it is finished, no coordinator can start on it.
pub(crate) trait Import {
    /// Puts an entry, or with no value removes it.
    fn set(&mut self, full_key: String, value: Option<Vec<u8>>) -> Result<(), JournalError>;

    /// Makes the journal whole.
    fn commit(self: Box<Self>) -> Result<(), JournalError>;

    /// Adds an entry as [`Journal::scan_encoded`] gave it.
    fn add(&mut self, full_key: String, value: Vec<u8>) -> Result<(), JournalError> {
        let is_version = full_key == FORMAT.full_key(VERSION_KEY);
        match is_version.then(|| super::decode(&full_key, &value)).transpose()? {
            Some(later) if later > VERSION => Err(JournalError::Version(later)),
            _ => self.set(full_key, Some(value)),
        }
    }

    /// Adds `last`, and commits.
    fn finish(mut self: Box<Self>, mut last: Batch) -> Result<(), JournalError> {
        last.put(FORMAT, VERSION_KEY, &VERSION);
        for (key, value) in last.0 {
            self.set(key, value)?;
        }
        self.commit()
    }
}

/// An import into a data folder. Until it is finished, the journal there counts as damaged.
pub(crate) struct DiskImport {
    load: BulkLoad,
    _lock: File,
}

impl DiskImport {
    /// The checkpoint gets this sequence number at the start, and the database only at `commit`, so an unfinished
    /// import counts as damaged.
    const SEQUENCE: u64 = 1;

    pub(crate) fn start(data_dir: &Path) -> Result<Self, JournalError> {
        let (_lock, folder) = (disk::lock_folder(data_dir)?, data_dir.join(FOLDER));
        let mut checkpoint = Checkpoint::open(&folder)?;
        checkpoint.record(Self::SEQUENCE)?;
        checkpoint.sync()?;
        Ok(Self { load: BulkLoad::new(Database::open(&folder)?), _lock })
    }
}

impl Import for DiskImport {
    fn set(&mut self, full_key: String, value: Option<Vec<u8>>) -> Result<(), JournalError> {
        self.load.set(full_key, value)
    }

    fn commit(self: Box<Self>) -> Result<(), JournalError> {
        Ok(self.load.finish(Self::SEQUENCE)?.0.close()?)
    }
}
