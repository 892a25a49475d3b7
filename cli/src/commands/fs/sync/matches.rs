//! A cache of the versions at which local and remote files were found to have the same bytes.
//!
//! It only saves reading them again, so a cache that is missing, damaged or cannot be written is no error.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::fs::{self, Metadata};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use chrono::Utc;
use shufflebox_protocol::api::FileEntry;
use shufflebox_protocol::client::Client;
use shufflebox_protocol::ids::Digest;

use crate::user_cache::cache_dir;

/// A file that changed more recently could change again within one tick of its file system's clock.
const SETTLED_SECONDS: i64 = 2;

/// The cache for one pair of folders. Both maps hold [`versions`], by the file's name.
pub struct Matches {
    file: Option<PathBuf>,
    earlier: BTreeMap<String, String>,
    current: RefCell<BTreeMap<String, String>>,
}

/// A string that changes when either file does. None if the remote file has no version, or the local file changed too
/// recently for its times to be trusted.
///
/// A program can set a file's mtime, but not its ctime.
pub fn versions(local: &Metadata, remote: &FileEntry) -> Option<String> {
    let version =
        remote.version.as_ref().filter(|_| local.ctime() < Utc::now().timestamp() - SETTLED_SECONDS)?;
    let times = [local.mtime(), local.mtime_nsec(), local.ctime(), local.ctime_nsec()];
    Some(format!("{} {} {times:?} {version}", local.ino(), local.len()))
}

impl Matches {
    pub fn load(client: &Client, local: &Path, remote: &str) -> Self {
        let key = Digest::of(format!("{:?}", (client.url().as_str(), fs::canonicalize(local).ok(), remote)));
        let file = cache_dir().ok().map(|cache| cache.join(format!("sync/{key}.json")));
        let earlier = file.as_ref().and_then(|file| serde_json::from_slice(&fs::read(file).ok()?).ok());
        Self { file, earlier: earlier.unwrap_or_default(), current: RefCell::default() }
    }

    /// Whether an earlier sync found the files the same at these versions.
    pub fn has(&self, name: &str, versions: &str) -> bool {
        self.earlier.get(name).is_some_and(|known| known == versions)
    }

    pub fn add(&self, name: &str, versions: String) {
        self.current.borrow_mut().insert(name.into(), versions);
    }

    /// Replaces the cache on disk with the entries that this sync added.
    pub fn save(self) {
        let current = self.current.into_inner();
        if let Some(file) = self.file.filter(|_| current != self.earlier) {
            let json = serde_json::to_vec(&current).expect("the cache has only text");
            let _ = fs::create_dir_all(file.with_file_name("")).and_then(|()| fs::write(&file, json));
        }
    }
}
