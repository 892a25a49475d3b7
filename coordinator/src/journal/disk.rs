//! The journal's store. Nothing else knows that it is sled.

use std::fs::{self, File, TryLockError};
use std::path::Path;

use shufflebox_storage::data_folder;

use super::{Batch, JournalError};

pub const FOLDER: &str = "journal";
/// Either shows that a data folder has a journal. The lock is made first, but a copy may lack it.
pub const MARKS: [&str; 2] = ["journal/lock", "journal/db"];

/// sled moves a page of more than 128 KiB to a file that it never syncs. A page has up to 16
/// entries, so values are stored in chunks that keep it well below that.
const CHUNK_BYTES: usize = 4096;
const CACHE_BYTES: u64 = 32 << 20;
/// A zero byte and the chunk's number follow the key.
const SUFFIX_BYTES: usize = 5;

pub struct Disk {
    db: sled::Db,
    /// sled's own flush does not wait for the disk's cache.
    file: File,
    _lock: File,
}

impl Disk {
    pub fn open(data_dir: &Path) -> Result<Self, JournalError> {
        let folder = data_dir.join(FOLDER);
        let failed = |error: std::io::Error| JournalError::Disk(format!("{}: {error}", folder.display()));
        // It holds the stores' credentials, and the data folder may have been made for all to read.
        data_folder::create(&folder).map_err(failed)?;
        let lock = File::create(folder.join("lock")).map_err(failed)?;
        lock.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => JournalError::InUse(data_dir.display().to_string()),
            TryLockError::Error(error) => failed(error),
        })?;
        remove_unfinished_snapshots(&folder).map_err(failed)?;
        let db = sled::Config::new().path(&folder).cache_capacity(CACHE_BYTES).flush_every_ms(None).open()?;
        for made in [&folder.join("conf"), &folder, data_dir] {
            File::open(made).and_then(|made| made.sync_all()).map_err(failed)?;
        }
        Ok(Self { db, file: File::open(folder.join("db")).map_err(failed)?, _lock: lock })
    }

    pub fn write(&self, batch: &Batch) -> Result<(), JournalError> {
        let mut changes = sled::Batch::default();
        for (key, value) in &batch.0 {
            let prefix = [key.as_bytes(), &[0]].concat();
            for old_chunk in self.db.scan_prefix(&prefix).keys() {
                changes.remove(old_chunk?);
            }
            for (number, chunk) in (0u32..).zip(value.iter().flat_map(|value| value.chunks(CHUNK_BYTES))) {
                changes.insert([&prefix[..], &number.to_be_bytes()].concat(), chunk);
            }
        }
        self.db.apply_batch(changes)?;
        self.db.flush()?;
        self.file.sync_data().map_err(|error| JournalError::Disk(error.to_string()))
    }

    pub fn entries_from(&self, first: &str) -> impl Iterator<Item = Result<(String, Vec<u8>), JournalError>> {
        let mut chunks = self.db.range(first..).peekable();
        let owner =
            |key: &[u8]| String::from_utf8_lossy(&key[..key.len().saturating_sub(SUFFIX_BYTES)]).into();
        std::iter::from_fn(move || {
            let (key, mut value): (String, _) = match chunks.next()? {
                Ok((key, chunk)) => (owner(&key), chunk.to_vec()),
                Err(error) => return Some(Err(error.into())),
            };
            while let Some(next) =
                chunks.next_if(|next| !next.as_ref().is_ok_and(|(next, _)| owner(next) != key))
            {
                match next {
                    Ok((_, chunk)) => value.extend_from_slice(&chunk),
                    Err(error) => return Some(Err(error.into())),
                }
            }
            Some(Ok((key, value)))
        })
    }
}

/// A kill while sled opens can leave one, and then it would never open again.
fn remove_unfinished_snapshots(folder: &Path) -> std::io::Result<()> {
    for entry in fs::read_dir(folder)? {
        let path = entry?.path();
        if path.extension().is_some_and(|extension| extension == "generating") {
            fs::remove_file(path)?;
        }
    }
    Ok(())
}

impl From<sled::Error> for JournalError {
    fn from(error: sled::Error) -> Self {
        Self::Disk(error.to_string())
    }
}
