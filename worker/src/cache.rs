//! Files that are costly to make, kept by tenant and key. The least recently used go first.
//!
//! Several processes may share a folder. A file in use is pinned by a shared lock, and one that is
//! being made has a lock file, so it is made once however many tasks want it.

use std::fs::{self, File, TryLockError};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use shufflebox_protocol::failure::Fallible;
use shufflebox_protocol::ids::{Digest, TenantName};
use shufflebox_protocol::units::Size;
use shufflebox_storage::data_folder;
use tempfile::NamedTempFile;

use crate::scratch::disk_failure;
use crate::watch::Watch;

pub struct Cache {
    folder: PathBuf,
    limit: Size,
}

/// A file that stays in the cache for as long as this is held.
pub struct Pinned {
    pub path: PathBuf,
    pub file: File,
}

impl Cache {
    pub fn new(folder: PathBuf, limit: Size) -> Self {
        Self { folder, limit }
    }

    /// If the file is missing, `make` writes it to the path that it is given.
    pub fn get(
        &self,
        tenant: &TenantName,
        key: Digest,
        watch: &Watch,
        make: impl FnOnce(&Path) -> Fallible<()>,
    ) -> Fallible<Pinned> {
        let folder = self.folder.join(tenant.as_str());
        let path = folder.join(key.to_string());
        if let Some(pinned) = Pinned::open(&path).map_err(disk_failure)? {
            return Ok(pinned);
        }
        data_folder::create(&folder).map_err(disk_failure)?;
        let _turn = Turn::take(path.with_extension("lock"), watch)?;
        if let Some(pinned) = Pinned::open(&path).map_err(disk_failure)? {
            return Ok(pinned);
        }
        let draft = NamedTempFile::new_in(&folder).map_err(disk_failure)?;
        draft.as_file().lock_shared().map_err(disk_failure)?;
        make(draft.path())?;
        draft.as_file().sync_data().map_err(disk_failure)?;
        let file = draft.persist(&path).map_err(|failed| disk_failure(failed.error))?;
        self.trim();
        Ok(Pinned { path, file })
    }

    /// Drafts and lock files that a crash left behind age out like the rest.
    fn trim(&self) {
        let entries = walkdir::WalkDir::new(&self.folder).into_iter().flatten();
        let mut files: Vec<_> = entries
            .filter_map(|entry| {
                let metadata = entry.metadata().ok().filter(fs::Metadata::is_file)?;
                Some((metadata.modified().ok()?, metadata.len(), entry.into_path()))
            })
            .collect();
        files.sort();
        let mut total: u64 = files.iter().map(|(_, size, _)| size).sum();
        for (_, size, path) in files {
            if total <= self.limit.0 {
                break;
            }
            if File::open(&path).is_ok_and(|file| file.try_lock().is_ok() && fs::remove_file(&path).is_ok()) {
                total -= size;
            }
        }
    }
}

impl Pinned {
    pub fn open(path: &Path) -> io::Result<Option<Self>> {
        let file = match File::open(path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            opened => opened?,
        };
        file.lock_shared()?;
        file.set_modified(SystemTime::now())?;
        // It may have been evicted between opening and locking.
        Ok(path.exists().then(|| Self { path: path.into(), file }))
    }
}

/// The right to make one file.
struct Turn {
    path: PathBuf,
    _lock: File,
}

impl Turn {
    fn take(path: PathBuf, watch: &Watch) -> Fallible<Self> {
        let lock = File::create(&path).map_err(disk_failure)?;
        // Waiting on the lock itself could not be stopped.
        while let Err(error) = lock.try_lock() {
            if let TryLockError::Error(error) = error {
                return Err(disk_failure(error));
            }
            watch.advance()?;
            std::thread::sleep(Duration::from_millis(2));
        }
        Ok(Self { path, _lock: lock })
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.path);
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;
    use std::sync::atomic::{AtomicU32, Ordering};

    use super::*;

    fn get(cache: &Cache, tenant: &str, key: &str, made: &AtomicU32) -> Pinned {
        let make = |path: &Path| {
            made.fetch_add(1, Ordering::Relaxed);
            fs::write(path, [0; 100]).map_err(disk_failure)
        };
        let watch = Watch::new(Arc::default(), Default::default());
        cache.get(&tenant.parse().unwrap(), Digest::of(key), &watch, make).unwrap()
    }

    #[test]
    fn a_file_is_made_once_for_each_tenant() {
        let folder = tempfile::tempdir().unwrap();
        let (cache, made) = (Cache::new(folder.path().into(), Size::mib(1)), AtomicU32::new(0));
        std::thread::scope(|threads| {
            for tenant in ["a", "b"].repeat(8) {
                threads.spawn(|| get(&cache, tenant, "same", &made));
            }
        });
        assert_eq!(made.into_inner(), 2);
    }

    #[test]
    fn only_files_that_nobody_holds_are_evicted() {
        let folder = tempfile::tempdir().unwrap();
        let (cache, made) = (Cache::new(folder.path().into(), Size(250)), AtomicU32::new(0));
        let held = get(&cache, "a", "oldest", &made);
        let dropped = get(&cache, "a", "older", &made).path;
        let newest = get(&cache, "a", "newest", &made);
        assert_eq!([held.path.exists(), dropped.exists(), newest.path.exists()], [true, false, true]);
    }
}
