//! A journal's folder, open for writing: the database, and the files that keep it safe and small.

use std::fs::{File, TryLockError};
use std::panic::catch_unwind;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::{MappedRwLockReadGuard, RwLock, RwLockReadGuard};
use shufflebox_storage::data_folder;

use super::checkpoint::Checkpoint;
use super::compaction::{self, BulkLoad, Compactor};
use super::database::{Database, Seal, sync};
use super::reserve::ReleasedReserve;
use super::snapshot::WriteLock;
use super::writer::{History, Storage};
use super::{Batch, FORMAT, JournalError, VERSION, VERSION_KEY, decode};

/// The journal's folder in the data folder.
pub const FOLDER: &str = "journal";
/// Files that show that a data folder has a journal. The lock is made first, but a copy may lack it.
pub const MARKS: [&str; 2] = ["journal/lock", "journal/db"];
pub const LOCK: &str = "lock";

/// The database as readers share it. Only compaction and closing keep them waiting.
#[derive(Clone)]
pub struct SharedDatabase(Arc<RwLock<Option<Database>>>);

impl SharedDatabase {
    pub fn read(&self) -> Result<MappedRwLockReadGuard<'_, Database>, JournalError> {
        RwLockReadGuard::try_map(self.0.read(), Option::as_ref).map_err(|_| JournalError::Closed)
    }
}

/// The writing side of a journal on disk.
///
/// Between writes, `seal` is the database's, and the checkpoint is not ahead of it.
pub struct Disk {
    folder: PathBuf,
    database: SharedDatabase,
    seal: Seal,
    checkpoint: Checkpoint,
    write_lock: WriteLock,
    compactor: Compactor,
    released_reserve: Option<ReleasedReserve>,
    /// False for a backup's copy, which is not worth compacting or reserving room for.
    has_upkeep: bool,
    _lock: File,
}

impl Disk {
    /// Opens or makes the journal in a data folder. Refuses one that has lost an acknowledged write.
    pub fn open(data_dir: &Path) -> Result<Self, JournalError> {
        Self::open_folder(data_dir).map_err(|error| match error {
            JournalError::Disk(cause) => {
                JournalError::Disk(format!("{}: {cause}", data_dir.join(FOLDER).display()))
            }
            other => other,
        })
    }

    fn open_folder(data_dir: &Path) -> Result<Self, JournalError> {
        let folder = data_dir.join(FOLDER);
        let _lock = lock_folder(data_dir)?;
        let released_reserve = Some(ReleasedReserve::release(&folder)?);
        let compactor = Compactor::new(&folder)?;
        let acknowledged = Checkpoint::read(&folder)?;
        // sled writes while it opens, so a backup must not be copying.
        let write_lock = WriteLock::open(&folder)?;
        let (database, seal) = write_lock.hold(|| {
            catch_unwind(|| open_and_verify(&folder, acknowledged))
                .unwrap_or_else(|_| Err(JournalError::Damaged("reading it caused a panic".into())))
        })?;
        let (database, checkpoint) =
            (SharedDatabase(Arc::new(Some(database).into())), Checkpoint::open(&folder)?);
        let has_upkeep = false;
        Ok(Self {
            folder,
            database,
            seal,
            checkpoint,
            write_lock,
            compactor,
            released_reserve,
            has_upkeep,
            _lock,
        })
    }

    /// Turns on compaction and the reserve.
    pub fn with_upkeep(mut self) -> Self {
        self.has_upkeep = true;
        self.released_reserve.take_if(|reserve| reserve.try_to_retake());
        self
    }

    pub fn database(&self) -> SharedDatabase {
        self.database.clone()
    }

    /// Stores a batch, which may be acknowledged once this returns. After an error, nothing more may be written.
    pub fn write(&mut self, batch: &Batch) -> Result<(), JournalError> {
        self.compactor.note(batch);
        self.seal.sequence += 1;
        self.write_lock.hold(|| {
            self.database.read()?.write(batch, &mut self.seal)?;
            Ok(self.checkpoint.record(self.seal.sequence)?)
        })
    }

    /// Stores a batch as [`Self::write`] does, but into a [compacted](compaction) copy, which replaces the database.
    pub fn rewrite(&mut self, batch: Batch) -> Result<(), JournalError> {
        self.compactor.remove_copy();
        let mut copy = BulkLoad::new(Database::open(&self.folder.join(compaction::FOLDER))?);
        for entry in self.database.read()?.entries_from("") {
            let (key, value) = entry?;
            if !batch.0.contains_key(&key) {
                copy.set(key, Some(value))?;
            }
        }
        batch.0.into_iter().try_for_each(|(key, value)| copy.set(key, value))?;
        let (copy, seal) = copy.finish(self.seal.sequence + 1)?;
        self.seal = seal;
        self.switch_to(copy)?;
        self.compactor.remove_copy();
        self.write_lock.hold(|| Ok(self.checkpoint.record(seal.sequence)?))
    }

    /// Steps 3 and 4 of [compaction](super::compaction).
    fn switch_to(&self, copy: Database) -> Result<(), JournalError> {
        self.write_lock.hold(|| {
            copy.close_to_replace(&self.folder)?;
            let mut shared = self.database.0.write();
            shared.take().map_or(Ok(()), Database::close)?;
            let reopened = shared.insert(Database::open(&self.folder)?);
            if reopened.seal()? != Some(self.seal) {
                return Err(JournalError::Damaged("its compacted copy did not read back whole".into()));
            }
            Ok(())
        })
    }
}

impl Storage for Disk {
    fn store(&mut self, batch: Batch, history: History) -> Result<(), JournalError> {
        match history {
            History::MayStay => self.write(&batch),
            History::Erase => self.rewrite(batch),
        }
    }

    /// Syncs the checkpoint, retakes the reserve, and compacts.
    fn upkeep(&mut self) -> Result<(), JournalError> {
        self.checkpoint.sync()?;
        if self.has_upkeep {
            self.released_reserve.take_if(|reserve| reserve.try_to_retake());
            if let Some(copy) = self.compactor.poll(&self.database, self.seal) {
                self.switch_to(copy)?;
                self.compactor.remove_copy();
            }
        }
        Ok(())
    }

    fn finish(&mut self) -> Result<(), JournalError> {
        Ok(self.checkpoint.sync()?)
    }
}

impl Drop for Disk {
    fn drop(&mut self) {
        self.compactor.remove_copy();
        // Readers may outlive this, and must not keep the database open once the folder is unlocked.
        let _ = self.database.0.write().take().map(Database::close);
    }
}

/// Makes the journal's folder if it is missing, and takes the lock that keeps other coordinators out.
pub fn lock_folder(data_dir: &Path) -> Result<File, JournalError> {
    let folder = data_dir.join(FOLDER);
    // It holds tenants' jobs, and the data folder may have been made for all to read.
    data_folder::create(&folder)?;
    sync(data_dir)?;
    try_lock(File::create(folder.join(LOCK))?, data_dir)
}

pub fn try_lock(lock: File, data_dir: &Path) -> Result<File, JournalError> {
    match lock.try_lock() {
        Ok(()) => Ok(lock),
        Err(TryLockError::WouldBlock) => Err(JournalError::InUse(data_dir.display().to_string())),
        Err(TryLockError::Error(error)) => Err(error.into()),
    }
}

fn open_and_verify(folder: &Path, acknowledged: Option<u64>) -> Result<(Database, Seal), JournalError> {
    let database = Database::open(folder)?;
    match verify(&database, acknowledged) {
        Ok(seal) => Ok((database, seal)),
        Err(error) => {
            database.close()?;
            Err(error)
        }
    }
}

/// Checks a database against its checkpoint and its own seal, and gives the seal that the next write builds on.
fn verify(database: &Database, acknowledged: Option<u64>) -> Result<Seal, JournalError> {
    let version_key = FORMAT.full_key(VERSION_KEY);
    let version = database.get(&version_key)?.map(|value| decode(&version_key, &value)).transpose()?;
    if let Some(later) = version.filter(|version| *version > VERSION) {
        return Err(JournalError::Version(later));
    }
    let contents = database.scan_contents()?;
    let seal = database.seal()?.unwrap_or(Seal { sequence: 0, contents });
    let damage = match acknowledged {
        // The checkpoint is made before the first write.
        None if seal.sequence > 0 => "its checkpoint is missing".into(),
        Some(acknowledged) if seal.sequence < acknowledged => {
            format!("{acknowledged} writes were acknowledged, and only {} can be read", seal.sequence)
        }
        _ if seal.contents != contents => "its entries do not match their checksum".into(),
        _ => return Ok(seal),
    };
    Err(JournalError::Damaged(damage))
}
