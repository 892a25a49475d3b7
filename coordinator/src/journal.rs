//! What the coordinator must not forget: tables of MessagePack values, written in order.
//!
//! A write is queued and returns at once. One thread takes everything that is queued, stores it
//! atomically and syncs once, so the rate of writes is not bound by the rate of syncs. After a crash
//! the journal holds a prefix of the batches, which includes all that [`Journal::synced`] vouched for.

mod backup;
mod disk;

use std::collections::BTreeMap;
use std::marker::PhantomData;
use std::ops::ControlFlow;
use std::path::Path;
use std::sync::{Arc, mpsc};

use parking_lot::{Mutex, RwLock};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::sync::watch;

pub use self::backup::{backup, restore};
use self::disk::Disk;
pub(crate) use self::disk::MARKS;

/// Of the layout of keys and of every value. A field with a default can be added without raising it.
const VERSION: u32 = 1;
const FORMAT: Table<u32> = Table::new("format");

#[derive(Clone, Debug, thiserror::Error)]
pub enum JournalError {
    #[error("another coordinator is using {0}")]
    InUse(String),
    #[error("the journal has version {0}, and this program reads version {VERSION}: use a newer one")]
    Version(u32),
    #[error("the journal's entry {key} cannot be read: {cause}")]
    Damaged { key: String, cause: String },
    #[error("the journal's disk failed: {0}")]
    Disk(String),
    #[error("the coordinator is stopping")]
    Closed,
}

pub struct Table<T> {
    name: &'static str,
    values: PhantomData<fn() -> T>,
}

impl<T> Table<T> {
    pub const fn new(name: &'static str) -> Self {
        Self { name, values: PhantomData }
    }

    fn key(&self, key: &str) -> String {
        format!("{}/{key}", self.name)
    }
}

/// Writes that survive a crash together or not at all.
#[derive(Default)]
pub struct Batch(BTreeMap<String, Option<Vec<u8>>>);

impl Batch {
    pub fn put<T: Serialize>(&mut self, table: Table<T>, key: &str, value: &T) -> &mut Self {
        let value = rmp_serde::to_vec_named(value).expect("a journal's values are plain data");
        self.0.insert(table.key(key), Some(value));
        self
    }

    pub fn remove<T>(&mut self, table: Table<T>, key: &str) -> &mut Self {
        self.0.insert(table.key(key), None);
        self
    }
}

#[derive(Clone)]
pub struct Journal(Arc<Backend>);

enum Backend {
    Memory(RwLock<BTreeMap<String, Vec<u8>>>),
    Disk { disk: Arc<RwLock<Option<Disk>>>, queue: Mutex<Queue>, synced: watch::Receiver<Synced> },
}

struct Queue {
    sender: Option<mpsc::Sender<Batch>>,
    batches: u64,
}

/// How many batches are on disk.
type Synced = Result<u64, JournalError>;

impl Journal {
    /// Opens or makes the journal in a coordinator's data folder, and locks it.
    pub fn open(data_dir: &Path) -> Result<Self, JournalError> {
        let disk = Arc::new(RwLock::new(Some(Disk::open(data_dir)?)));
        let (sender, batches) = mpsc::channel();
        let (progress, synced) = watch::channel(Ok(0));
        let writer = disk.clone();
        std::thread::spawn(move || write_batches(&writer, &batches, &progress));
        let queue = Mutex::new(Queue { sender: Some(sender), batches: 0 });
        let journal = Self(Arc::new(Backend::Disk { disk, queue, synced }));
        match journal.get(FORMAT, "version")? {
            Some(VERSION) => {}
            Some(other) => return Err(JournalError::Version(other)),
            None => journal.put(FORMAT, "version", &VERSION),
        }
        Ok(journal)
    }

    /// For a coordinator that will never restart.
    pub fn in_memory() -> Self {
        Self(Arc::new(Backend::Memory(RwLock::default())))
    }

    pub fn put<T: Serialize>(&self, table: Table<T>, key: &str, value: &T) {
        self.write(std::mem::take(Batch::default().put(table, key, value)));
    }

    pub fn remove<T>(&self, table: Table<T>, key: &str) {
        self.write(std::mem::take(Batch::default().remove(table, key)));
    }

    pub fn write(&self, batch: Batch) {
        match &*self.0 {
            _ if batch.0.is_empty() => {}
            Backend::Memory(entries) => {
                let mut entries = entries.write();
                for (key, value) in batch.0 {
                    match value {
                        Some(value) => entries.insert(key, value),
                        None => entries.remove(&key),
                    };
                }
            }
            Backend::Disk { queue, .. } => {
                let mut queue = queue.lock();
                queue.batches += 1;
                // If the writer has gone, `synced` says so.
                let _ = queue.sender.as_ref().map(|sender| sender.send(batch));
            }
        }
    }

    /// Waits until every write so far is on disk, and can be read.
    pub async fn synced(&self) -> Result<(), JournalError> {
        let Backend::Disk { queue, synced, .. } = &*self.0 else { return Ok(()) };
        let queued = queue.lock().batches;
        let mut synced = synced.clone();
        let settled = synced.wait_for(|synced| !synced.as_ref().is_ok_and(|count| *count < queued)).await;
        settled.map_err(|_| JournalError::Closed)?.clone().map(drop)
    }

    /// Waits for a write to fail. None succeeds after that, because the disk's state is unknown.
    pub async fn failed(&self) -> JournalError {
        if let Backend::Disk { synced, .. } = &*self.0
            && let Ok(Err(error)) = synced.clone().wait_for(Result::is_err).await.as_deref()
        {
            return error.clone();
        }
        std::future::pending().await
    }

    /// Finishes the queued writes and frees the folder.
    pub async fn close(&self) {
        if let Backend::Disk { queue, synced, .. } = &*self.0 {
            queue.lock().sender = None;
            let _ = synced.clone().wait_for(|_| false).await;
        }
    }

    pub fn get<T: DeserializeOwned>(&self, table: Table<T>, key: &str) -> Result<Option<T>, JournalError> {
        let mut found = None;
        self.scan(table, key, |first, value| {
            found = (first == key).then_some(value);
            ControlFlow::Break(())
        })?;
        Ok(found)
    }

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
        let (prefix, first) = (table.key(""), table.key(first));
        let mut visit = |key: &str, value: &[u8]| {
            let Some(own_key) = key.strip_prefix(&prefix) else { return Ok(ControlFlow::Break(())) };
            match rmp_serde::from_slice(value) {
                Ok(value) => Ok(visit(own_key, value)),
                Err(cause) => Err(JournalError::Damaged { key: key.into(), cause: cause.to_string() }),
            }
        };
        match &*self.0 {
            Backend::Memory(entries) => {
                for (key, value) in entries.read().range(first..) {
                    if visit(key, value)?.is_break() {
                        break;
                    }
                }
            }
            Backend::Disk { disk, .. } => {
                for entry in disk.read().as_ref().ok_or(JournalError::Closed)?.entries_from(&first) {
                    let (key, value) = entry?;
                    if visit(&key, &value)?.is_break() {
                        break;
                    }
                }
            }
        }
        Ok(())
    }
}

fn write_batches(
    disk: &RwLock<Option<Disk>>,
    batches: &mpsc::Receiver<Batch>,
    synced: &watch::Sender<Synced>,
) {
    let mut count = 0;
    while let Ok(mut group) = batches.recv() {
        count += 1;
        for batch in batches.try_iter() {
            group.0.extend(batch.0);
            count += 1;
        }
        let written = disk.read().as_ref().map_or(Err(JournalError::Closed), |disk| disk.write(&group));
        let failed = written.is_err();
        synced.send_modify(|synced| *synced = written.map(|()| count));
        if failed {
            break;
        }
    }
    disk.write().take();
}

#[cfg(test)]
mod tests;
