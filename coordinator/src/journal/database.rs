//! The journal's entries in sled. Nothing else knows that it is sled, or what its files are called.
//!
//! ```text
//! full key, 0x00, chunk number (4 bytes)  ->  up to 4 KiB of the entry's value
//! 0xFF, which starts no UTF-8 key         ->  the seal
//! ```

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use twox_hash::XxHash3_64;

use super::{Batch, JournalError, decode};

/// sled's log, which holds all the data.
const LOG: &str = "db";
/// A whole log that is to take the place of [`LOG`].
const NEXT_LOG: &str = "db.next";
const BLOBS: &str = "blobs";

/// sled moves a page of more than 128 KiB to a file in [`BLOBS`] that it never syncs. A page has up to
/// 16 entries, so values are stored in chunks that keep it well below that.
const CHUNK_BYTES: usize = 4096;
const CHUNK_SUFFIX_BYTES: usize = 5;
const SEAL_KEY: &[u8] = &[0xff];
const CACHE_BYTES: u64 = 32 << 20;

/// A summary of the database, which every write stores along with its changes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Seal {
    /// The number of the latest write. The first is 1.
    pub sequence: u64,
    pub contents: Contents,
}

/// The size and checksum of all chunks. Both are sums, so a write updates them without a scan.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Contents {
    pub bytes: u64,
    checksum: u64,
}

impl Contents {
    fn add(&mut self, key: &[u8], chunk: &[u8]) {
        self.bytes = self.bytes.wrapping_add((key.len() + chunk.len()) as u64);
        self.checksum =
            self.checksum.wrapping_add(XxHash3_64::oneshot_with_seed(XxHash3_64::oneshot(key), chunk));
    }

    fn subtract(&mut self, key: &[u8], chunk: &[u8]) {
        self.bytes = self.bytes.wrapping_sub((key.len() + chunk.len()) as u64);
        self.checksum =
            self.checksum.wrapping_sub(XxHash3_64::oneshot_with_seed(XxHash3_64::oneshot(key), chunk));
    }
}

/// An open sled database.
pub struct Database {
    db: sled::Db,
    log: File,
    folder: PathBuf,
}

impl Database {
    /// Opens or makes it. sled takes damage in its log for a torn end, so the caller checks the seal.
    pub fn open(folder: &Path) -> Result<Self, JournalError> {
        fs::create_dir_all(folder)?;
        finish_replacing_log(folder)?;
        // A kill while sled opens can leave a `.generating` file, which would keep it from ever opening again.
        remove_files(folder, |name| name.ends_with(".generating"))?;
        let db = sled::Config::new().path(folder).cache_capacity(CACHE_BYTES).flush_every_ms(None).open()?;
        sync(&folder.join("conf"))?;
        sync(folder)?;
        Ok(Self { db, log: File::options().write(true).open(folder.join(LOG))?, folder: folder.into() })
    }

    /// Returns once sled's own threads have let go of the log, which they keep locked until then.
    pub fn close(self) -> io::Result<()> {
        drop(self.db);
        self.log.lock()
    }

    /// Closes this database and moves its log to `folder`. The log replaces that of the database there at its next
    /// open.
    pub fn close_to_replace(self, folder: &Path) -> io::Result<()> {
        let own_folder = self.folder.clone();
        self.close()?;
        if fs::read_dir(own_folder.join(BLOBS))?.next().is_some() {
            return Err(io::Error::other("sled has put a page outside its log"));
        }
        sync(&own_folder.join(LOG))?;
        fs::rename(own_folder.join(LOG), folder.join(NEXT_LOG))?;
        sync(folder)
    }

    pub fn file_bytes(&self) -> io::Result<u64> {
        Ok(self.log.metadata()?.len())
    }

    /// The seal of the latest write. A new journal has none, and neither has one of version 1.
    pub fn seal(&self) -> Result<Option<Seal>, JournalError> {
        self.db.get(SEAL_KEY)?.map(|seal| decode("seal", &seal)).transpose()
    }

    /// Reads every chunk.
    pub fn scan_contents(&self) -> Result<Contents, JournalError> {
        let mut contents = Contents::default();
        for chunk in self.db.range(..SEAL_KEY) {
            let (key, chunk) = chunk?;
            contents.add(&key, &chunk);
        }
        Ok(contents)
    }

    /// Stores a batch atomically with `seal`, whose contents it brings up to date, and syncs.
    pub fn write(&self, batch: &Batch, seal: &mut Seal) -> Result<(), JournalError> {
        let mut changes = sled::Batch::default();
        for (key, value) in &batch.0 {
            let prefix = [key.as_bytes(), &[0]].concat();
            for old in self.db.scan_prefix(&prefix) {
                let (chunk_key, chunk) = old?;
                seal.contents.subtract(&chunk_key, &chunk);
                changes.remove(chunk_key);
            }
            for (number, chunk) in (0u32..).zip(value.iter().flat_map(|value| value.chunks(CHUNK_BYTES))) {
                let chunk_key = [&prefix[..], &number.to_be_bytes()].concat();
                seal.contents.add(&chunk_key, chunk);
                changes.insert(chunk_key, chunk);
            }
        }
        changes.insert(SEAL_KEY, rmp_serde::to_vec_named(seal).expect("a seal is plain data"));
        self.db.apply_batch(changes)?;
        self.db.flush()?;
        // sled's own flush does not wait for the disk's cache.
        Ok(self.log.sync_data()?)
    }

    pub fn get(&self, full_key: &str) -> Result<Option<Vec<u8>>, JournalError> {
        let first = self.entries_from(full_key).next().transpose()?;
        Ok(first.filter(|(key, _)| key == full_key).map(|(_, value)| value))
    }

    /// The entries from the full key `first` on, each with its chunks joined.
    pub fn entries_from(
        &self,
        first: &str,
    ) -> impl Iterator<Item = Result<(String, Vec<u8>), JournalError>> + use<> {
        let mut chunks = self.db.range(first.as_bytes()..SEAL_KEY).peekable();
        std::iter::from_fn(move || {
            let entry = chunks.next()?.and_then(|(first_key, chunk)| {
                let (key, mut value) = (entry_key(&first_key), chunk.to_vec());
                while let Some(next) =
                    chunks.next_if(|next| !next.as_ref().is_ok_and(|(next, _)| entry_key(next) != key))
                {
                    value.extend_from_slice(&next?.1);
                }
                Ok((String::from_utf8_lossy(key).into(), value))
            });
            Some(entry.map_err(Into::into))
        })
    }
}

fn entry_key(chunk_key: &[u8]) -> &[u8] {
    &chunk_key[..chunk_key.len().saturating_sub(CHUNK_SUFFIX_BYTES)]
}

/// Puts a committed next log in place. It is renamed last, so after a crash the next open repeats all the steps.
fn finish_replacing_log(folder: &Path) -> io::Result<()> {
    if !folder.join(NEXT_LOG).try_exists()? {
        return Ok(());
    }
    // sled's snapshots are indexes of the old log.
    remove_files(folder, |name| name.starts_with("snap."))?;
    remove_files(&folder.join(BLOBS), |_| true)?;
    sync(folder)?;
    fs::rename(folder.join(NEXT_LOG), folder.join(LOG))?;
    sync(folder)
}

fn remove_files(folder: &Path, is_unwanted: fn(&str) -> bool) -> io::Result<()> {
    for entry in crate::error::unless_missing(fs::read_dir(folder))?.into_iter().flatten() {
        let entry = entry?;
        if entry.file_name().to_str().is_some_and(is_unwanted) {
            fs::remove_file(entry.path())?;
        }
    }
    Ok(())
}

/// Syncs a file or a folder.
pub fn sync(path: &Path) -> io::Result<()> {
    File::open(path)?.sync_all()
}

impl From<sled::Error> for JournalError {
    fn from(error: sled::Error) -> Self {
        match error {
            sled::Error::Io(error)
                if !matches!(error.kind(), ErrorKind::UnexpectedEof | ErrorKind::InvalidData) =>
            {
                error.into()
            }
            _ => Self::Damaged(format!("it cannot be read ({error})")),
        }
    }
}
