//! `_SUCCESS`, which says that a job's output is whole and lists it.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use shufflebox_protocol::counters::Counters;
use shufflebox_protocol::failure::Fallible;
use shufflebox_protocol::ids::JobId;
use shufflebox_protocol::store::StagedFile;

use super::names;
use crate::{Store, path};

pub const NAME: &str = "_SUCCESS";
const VERSION: u32 = 1;
/// Enough for two million files.
const MAX_BYTES: u64 = 256 << 20;

#[derive(Debug, Serialize, Deserialize)]
pub struct Manifest {
    version: u32,
    pub job: JobId,
    pub files: Vec<File>,
    counters: Counters,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct File {
    /// Relative to the output folder.
    pub name: String,
    size: u64,
    records: u64,
    /// XXH3-64, in hex.
    xxh3: String,
}

impl Manifest {
    pub fn new(job: JobId, files: &[&StagedFile], counters: &Counters) -> Self {
        let files = files.iter().map(|file| File {
            name: file.name.clone(),
            size: file.size,
            records: file.records,
            xxh3: format!("{:016x}", file.checksum),
        });
        Self { version: VERSION, job, files: files.collect(), counters: counters.clone() }
    }

    /// None if the file is missing or is another program's, as Hadoop's empty one is.
    pub async fn read(store: &Store, path: &str) -> Fallible<Option<Self>> {
        let json = store.read_small(path, MAX_BYTES).await?;
        Ok(json.and_then(|json| serde_json::from_slice::<Self>(&json).ok()).filter(Self::is_sound))
    }

    /// Anyone who can write to the folder can write a manifest.
    fn is_sound(&self) -> bool {
        self.version == VERSION
            && self.files.iter().all(|it| !it.name.is_empty() && path::check(&it.name).is_ok())
    }

    pub fn to_json(&self) -> Vec<u8> {
        let mut json = serde_json::to_vec_pretty(self).expect("a manifest has only plain data");
        json.push(b'\n');
        json
    }

    pub fn named_outputs(&self) -> BTreeSet<&str> {
        self.files.iter().filter_map(|file| names::output_of(&file.name)).collect()
    }
}
