//! The coordinator's durable state: tables of MessagePack values, written in order.
//!
//! A write is queued and returns at once. One thread takes everything that is queued, stores it
//! atomically and syncs once, so the rate of writes is not bound by the rate of syncs.
//!
//! After a crash the journal holds a prefix of the batches, which includes every batch that [`Journal::synced`]
//! acknowledged. A journal that has lost an acknowledged batch refuses to open.
//!
//! The entries lie in [PostgreSQL](postgres) if coordinators share them, and otherwise in the data folder:
//!
//! ```text
//! journal/lock                held by the coordinator for as long as it runs
//!         db, conf, snap.*    sled's files                                   database.rs
//!         checkpoint          the number of the last acknowledged write      checkpoint.rs
//!         write.lock          held during each write, or by a backup         snapshot.rs
//!         compacting/         a smaller copy of `db` that is being made      compaction.rs
//!         reserve             room for the next start on a full disk         reserve.rs
//! ```

mod checkpoint;
mod compaction;
mod database;
mod disk;
mod halt;
pub(crate) mod postgres;
mod reserve;
mod snapshot;
mod writer;

use std::collections::BTreeMap;
use std::marker::PhantomData;
use std::ops::ControlFlow;
use std::path::Path;
use std::sync::Arc;

use parking_lot::RwLock;
use serde::Serialize;
use serde::de::DeserializeOwned;
use shufflebox_storage::Fence;
use tokio_util::sync::CancellationToken;

use self::disk::{Disk, SharedDatabase};
pub(crate) use self::disk::{FOLDER, MARKS};
pub(crate) use self::halt::HaltingMutex;
use self::postgres::{Lease, Session};
pub(crate) use self::snapshot::{DiskImport, Import};
use self::writer::{History, Writer};

/// The version of the layout of keys and values. A field with a default can be added without raising it.
///
/// Version 2 added the seal and the checkpoint, which the first write makes. Version 3 added named tokens and encrypted
/// credentials, which the registry migrates to. That first write stores this number, so older releases refuse the
/// journal.
const VERSION: u32 = 3;
const FORMAT: Table<u32> = Table::new("format");
const VERSION_KEY: &str = "version";

/// Why the journal cannot be opened, read or written.
#[derive(Clone, Debug, thiserror::Error)]
pub enum JournalError {
    /// Another process holds the lock on this data folder.
    #[error("another coordinator is using {0}")]
    InUse(String),
    /// A later release wrote the journal, in this version of the format.
    #[error("the journal has version {0}, and this program reads up to version {VERSION}: use a newer one")]
    Version(u32),
    /// What is on disk is not what was written.
    #[error(
        "the journal is damaged: {0}. Restore the latest backup into a new folder, with \
         `shufflebox coordinator restore --data-dir NEW FILE`, taking store.key and homes/ along, and start there. \
         With --journal, restore into a new database too"
    )]
    Damaged(String),
    /// The file system gave an error, for instance because it is full.
    #[error("the journal's disk failed: {0}")]
    Disk(String),
    /// PostgreSQL cannot be reached, or has refused a statement.
    #[error("the journal's database failed: {0}")]
    Database(String),
    /// The lease has lapsed, or another coordinator has taken it.
    #[error("this coordinator no longer leads")]
    Deposed,
    /// [`Journal::close`] has been called.
    #[error("the coordinator is stopping")]
    Closed,
    /// A panic has halted the journal.
    #[error("the coordinator panicked, and cannot go on: see its log, and start it again")]
    Panicked,
}

impl From<std::io::Error> for JournalError {
    fn from(error: std::io::Error) -> Self {
        Self::Disk(error.to_string())
    }
}

/// A named set of entries, with text keys and values of type `T`.
pub struct Table<T> {
    name: &'static str,
    values: PhantomData<fn() -> T>,
}

impl<T> Table<T> {
    /// The name is stored in front of each key, so it is part of the format.
    pub const fn new(name: &'static str) -> Self {
        Self { name, values: PhantomData }
    }

    fn full_key(&self, key: &str) -> String {
        format!("{}/{key}", self.name)
    }

    /// The key and value of an entry as [`Journal::scan_encoded`] gives it. None if it is another table's.
    pub(crate) fn decode_entry<'a>(
        &self,
        full_key: &'a str,
        value: &[u8],
    ) -> Result<Option<(&'a str, T)>, JournalError>
    where
        T: DeserializeOwned,
    {
        let key = full_key.strip_prefix(self.name).and_then(|rest| rest.strip_prefix('/'));
        key.map(|key| Ok((key, decode(full_key, value)?))).transpose()
    }
}

/// A set of writes that survive a crash together or not at all.
#[derive(Default)]
pub struct Batch(BTreeMap<String, Option<Vec<u8>>>);

impl Batch {
    /// Adds an entry, or replaces the one with this key.
    pub fn put<T: Serialize>(&mut self, table: Table<T>, key: &str, value: &T) -> &mut Self {
        let value = rmp_serde::to_vec_named(value).expect("a journal's values are plain data");
        self.0.insert(table.full_key(key), Some(value));
        self
    }

    /// Removes the entry with this key, if there is one.
    pub fn remove<T>(&mut self, table: Table<T>, key: &str) -> &mut Self {
        self.0.insert(table.full_key(key), None);
        self
    }
}

/// A handle to the journal. Its clones share one queue of writes.
#[derive(Clone)]
pub struct Journal {
    backend: Arc<Backend>,
    halted: CancellationToken,
}

/// Where a journal's entries are kept.
enum Backend {
    Memory(RwLock<BTreeMap<String, Vec<u8>>>),
    Disk { database: SharedDatabase, writer: Writer },
    Postgres { reader: Box<Session>, writer: Writer },
}

impl Backend {
    fn writer(&self) -> Option<&Writer> {
        match self {
            Self::Memory(_) => None,
            Self::Disk { writer, .. } | Self::Postgres { writer, .. } => Some(writer),
        }
    }
}

impl Journal {
    /// Opens or makes the journal in a coordinator's data folder, checks that it is whole, and locks it.
    pub fn open(data_dir: &Path) -> Result<Self, JournalError> {
        let journal = Self::on_disk(Disk::open(data_dir)?.with_upkeep());
        journal.put(FORMAT, VERSION_KEY, &VERSION);
        Ok(journal)
    }

    /// Checks that the journal in PostgreSQL is whole, and opens it for as long as the lease is held.
    pub(crate) fn under_lease(lease: &Arc<Lease>) -> Result<Self, JournalError> {
        let (reader, halted) = (Box::new(Session::new(lease)), CancellationToken::new());
        reader.verify()?;
        let writer = Writer::start(Session::new(lease), halted.clone());
        let journal = Self { backend: Arc::new(Backend::Postgres { reader, writer }), halted };
        if let Some(later) = journal.get(FORMAT, VERSION_KEY)?.filter(|version| *version > VERSION) {
            return Err(JournalError::Version(later));
        }
        journal.put(FORMAT, VERSION_KEY, &VERSION);
        Ok(journal)
    }

    /// The lease that fences writes to stores. None unless another coordinator can take this journal over.
    pub(crate) fn fence(&self) -> Option<Arc<dyn Fence>> {
        if let Backend::Postgres { reader, .. } = &*self.backend {
            Some(reader.lease().clone())
        } else {
            None
        }
    }

    /// Fails once another coordinator may have taken over. Call it before removing any file that is not in a fenced
    /// store.
    pub(crate) fn check_leads(&self) -> Result<(), JournalError> {
        if self.fence().is_none_or(|lease| lease.is_held()) { Ok(()) } else { Err(JournalError::Deposed) }
    }

    /// Makes a journal for a coordinator that will never restart.
    pub fn in_memory() -> Self {
        Self { backend: Arc::new(Backend::Memory(RwLock::default())), halted: CancellationToken::new() }
    }

    fn on_disk(disk: Disk) -> Self {
        let (database, halted) = (disk.database(), CancellationToken::new());
        let writer = Writer::start(disk, halted.clone());
        Self { backend: Arc::new(Backend::Disk { database, writer }), halted }
    }

    /// Queues a batch that puts one entry.
    pub fn put<T: Serialize>(&self, table: Table<T>, key: &str, value: &T) {
        self.write(std::mem::take(Batch::default().put(table, key, value)));
    }

    /// Queues a batch that removes one entry.
    pub fn remove<T>(&self, table: Table<T>, key: &str) {
        self.write(std::mem::take(Batch::default().remove(table, key)));
    }

    /// Queues a batch. [`Self::synced`] tells whether it was stored.
    pub fn write(&self, batch: Batch) {
        self.queue(batch, History::MayStay);
    }

    /// Queues a batch, after which no file in the data folder holds any value that was ever replaced or removed.
    ///
    /// It copies the whole journal, and other writes wait for that.
    pub fn write_and_erase_history(&self, batch: Batch) {
        self.queue(batch, History::Erase);
    }

    fn queue(&self, batch: Batch, history: History) {
        match &*self.backend {
            _ if batch.0.is_empty() || self.halted.is_cancelled() => {}
            Backend::Memory(entries) => {
                let mut entries = entries.write();
                for (key, value) in batch.0 {
                    match value {
                        Some(value) => entries.insert(key, value),
                        None => entries.remove(&key),
                    };
                }
            }
            Backend::Disk { writer, .. } | Backend::Postgres { writer, .. } => writer.queue(batch, history),
        }
    }

    /// Waits until every write so far is on disk, and can be read.
    pub async fn synced(&self) -> Result<(), JournalError> {
        match self.backend.writer() {
            _ if self.halted.is_cancelled() => Err(JournalError::Panicked),
            None => Ok(()),
            Some(writer) => writer.synced().await,
        }
    }

    /// Waits for a panic to halt the journal, for a write to fail, or for the lease to end. No write succeeds after that.
    pub async fn failed(&self) -> JournalError {
        let failure = async {
            match self.backend.writer() {
                None => std::future::pending().await,
                Some(writer) => writer.failed().await,
            }
        };
        self.halted.run_until_cancelled(failure).await.unwrap_or(JournalError::Panicked)
    }

    /// Finishes the queued writes and unlocks the folder.
    pub async fn close(&self) {
        if let Some(writer) = self.backend.writer() {
            writer.close().await;
        }
    }

    /// Reads one entry. Like all reads, it may not see writes that are still queued.
    pub fn get<T: DeserializeOwned>(&self, table: Table<T>, key: &str) -> Result<Option<T>, JournalError> {
        let mut found = None;
        self.scan(table, key, |first, value| {
            found = (first == key).then_some(value);
            ControlFlow::Break(())
        })?;
        Ok(found)
    }

    /// Reads a whole table, in the order of its keys.
    pub fn load<T: DeserializeOwned>(&self, table: Table<T>) -> Result<Vec<(String, T)>, JournalError> {
        let mut entries = Vec::new();
        self.scan(table, "", |key, value| {
            entries.push((key.to_owned(), value));
            ControlFlow::Continue(())
        })?;
        Ok(entries)
    }

    /// Visits a table's entries in the order of their keys, from `first` on.
    pub fn scan<T: DeserializeOwned>(
        &self,
        table: Table<T>,
        first: &str,
        mut visit: impl FnMut(&str, T) -> ControlFlow<()>,
    ) -> Result<(), JournalError> {
        self.scan_encoded(&table.full_key(first), &mut |full_key, value| {
            Ok(table
                .decode_entry(full_key, value)?
                .map_or(ControlFlow::Break(()), |(key, value)| visit(key, value)))
        })
    }

    /// Visits the entries of all tables as they are stored, from the full key `first` on.
    pub(crate) fn scan_encoded<E: From<JournalError>>(
        &self,
        first: &str,
        visit: &mut EncodedVisitor<E>,
    ) -> Result<(), E> {
        match &*self.backend {
            Backend::Memory(entries) => {
                for (key, value) in entries.read().range(first.to_owned()..) {
                    if visit(key, value)?.is_break() {
                        break;
                    }
                }
            }
            Backend::Disk { database, .. } => {
                for entry in database.read()?.entries_from(first) {
                    let (key, value) = entry?;
                    if visit(&key, &value)?.is_break() {
                        break;
                    }
                }
            }
            Backend::Postgres { reader, .. } => reader.scan(first, visit)?,
        }
        Ok(())
    }
}

/// A function of an entry's full key and encoded value, which says whether a scan goes on.
type EncodedVisitor<'a, E> = dyn FnMut(&str, &[u8]) -> Result<ControlFlow<()>, E> + 'a;

fn decode<T: DeserializeOwned>(full_key: &str, value: &[u8]) -> Result<T, JournalError> {
    rmp_serde::from_slice(value)
        .map_err(|cause| JournalError::Damaged(format!("its entry {full_key} cannot be read ({cause})")))
}

#[cfg(test)]
mod tests;
