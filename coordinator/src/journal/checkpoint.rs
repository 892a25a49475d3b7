//! The number of the last acknowledged write, kept in a file outside the database.
//!
//! sled cannot tell damage in its log from the torn end that a crash leaves, and in both cases drops all that follows.
//! The checkpoint tells them apart: a torn write was never acknowledged, so a database that is behind the checkpoint is
//! damaged.
//!
//! It is written after the database is synced and before the write is acknowledged, so it is never
//! ahead of a sound database, and is exact when the process dies. A second sync for each write would
//! halve their rate, so it is synced ten times a second, and can be that far behind after a loss of power.
//!
//! ```text
//! | sequence (8 bytes) | its XXH3 (8) | the same again, so that one flipped bit here costs nothing |
//! ```

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;

use twox_hash::XxHash3_64;

use super::JournalError;
use super::database::sync;
use crate::error::unless_missing;

pub const FILE: &str = "checkpoint";

/// The checkpoint file, open for writing.
pub struct Checkpoint {
    file: File,
    is_synced: bool,
}

impl Checkpoint {
    /// The sequence number that is recorded in a journal's folder, if it has a checkpoint.
    pub fn read(folder: &Path) -> Result<Option<u64>, JournalError> {
        let Some(bytes) = unless_missing(fs::read(folder.join(FILE)))? else { return Ok(None) };
        let (words, _) = bytes.as_chunks::<8>();
        let (copies, _) = words.as_chunks::<2>();
        let sound =
            copies.iter().find(|[sequence, hash]| XxHash3_64::oneshot(sequence).to_le_bytes() == *hash);
        let [sequence, _] =
            sound.ok_or_else(|| JournalError::Damaged("its checkpoint cannot be read".into()))?;
        Ok(Some(u64::from_le_bytes(*sequence)))
    }

    /// Opens the checkpoint. If it is missing, it is created atomically with sequence number 0.
    pub fn open(folder: &Path) -> io::Result<Self> {
        let path = folder.join(FILE);
        if !path.try_exists()? {
            let draft = path.with_extension("draft");
            fs::write(&draft, encode(0))?;
            sync(&draft)?;
            fs::rename(draft, &path)?;
            sync(folder)?;
        }
        Ok(Self { file: File::options().write(true).open(path)?, is_synced: true })
    }

    /// Overwrites the record in place. It lies within one sector, which a disk writes atomically.
    pub fn record(&mut self, sequence: u64) -> io::Result<()> {
        self.is_synced = false;
        self.file.write_all_at(&encode(sequence), 0)
    }

    pub fn sync(&mut self) -> io::Result<()> {
        if !self.is_synced {
            self.file.sync_data()?;
            self.is_synced = true;
        }
        Ok(())
    }
}

fn encode(sequence: u64) -> Vec<u8> {
    let sequence = sequence.to_le_bytes();
    [sequence, XxHash3_64::oneshot(&sequence).to_le_bytes()].concat().repeat(2)
}
