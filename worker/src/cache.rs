//! A cache on disk of files that are costly to make, such as compiled code, by tenant and key. The least recently used
//! are evicted first.
//!
//! Several processes may share a folder. A file in use is pinned by a shared lock, and one that is being made has a
//! lock file, so it is made once however many tasks want it.

use std::fs::{self, File, TryLockError};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use shufflebox_protocol::failure::Result;
use shufflebox_protocol::ids::{Digest, TenantName};
use shufflebox_protocol::units::Size;
use shufflebox_storage::data_folder;
use shufflebox_storage::scratch::disk_failure;
use tempfile::NamedTempFile;

use crate::watchdog::Watchdog;

/// One cache folder, and the size that it is trimmed to.
pub struct Cache {
    folder: PathBuf,
    limit: Size,
}

/// A file that stays in the cache for as long as this is held.
pub struct CachedFile {
    path: PathBuf,
    _lock: File,
    pub size: u64,
}

impl AsRef<Path> for CachedFile {
    fn as_ref(&self) -> &Path {
        &self.path
    }
}

impl Cache {
    pub fn new(folder: PathBuf, limit: Size) -> Self {
        Self { folder, limit }
    }

    /// Pins a file. If it is missing, `make` first writes it.
    pub fn get(
        &self,
        tenant: &TenantName,
        key: Digest,
        watchdog: &Watchdog,
        make: impl FnOnce(&mut File) -> Result<()>,
    ) -> Result<CachedFile> {
        let folder = self.folder.join(tenant.as_str());
        let path = folder.join(key.to_string());
        if let Some(pinned) = CachedFile::open(&path).map_err(disk_failure)? {
            return Ok(pinned);
        }
        data_folder::create(&folder).map_err(disk_failure)?;
        let _lock = BuildLock::take(path.with_extension("lock"), watchdog)?;
        if let Some(pinned) = CachedFile::open(&path).map_err(disk_failure)? {
            return Ok(pinned);
        }
        let mut draft = NamedTempFile::new_in(&folder).map_err(disk_failure)?;
        draft.as_file().lock_shared().map_err(disk_failure)?;
        make(draft.as_file_mut())?;
        draft.as_file().sync_data().map_err(disk_failure)?;
        let file = draft.persist(&path).map_err(|failed| disk_failure(failed.error))?;
        self.trim_to(self.limit);
        Ok(CachedFile { size: file.metadata().map_err(disk_failure)?.len(), path, _lock: file })
    }

    /// Deletes every file that is not pinned, and returns how many bytes that freed.
    pub fn remove_unused(&self) -> u64 {
        self.trim_to(Size(0))
    }

    /// Deletes unpinned files, the oldest first, until the rest fit `limit`. Returns how many bytes that freed.
    /// Drafts and lock files that a crash left behind age out like the rest.
    fn trim_to(&self, limit: Size) -> u64 {
        let entries = walkdir::WalkDir::new(&self.folder).into_iter().flatten();
        let mut files: Vec<_> = entries
            .filter_map(|entry| {
                let metadata = entry.metadata().ok().filter(fs::Metadata::is_file)?;
                Some((metadata.modified().ok()?, metadata.len(), entry.into_path()))
            })
            .collect();
        files.sort();
        let (total, mut freed) = (files.iter().map(|(_, size, _)| size).sum::<u64>(), 0);
        for (_, size, path) in files {
            if total - freed <= limit.0 {
                break;
            }
            if File::open(&path).is_ok_and(|file| file.try_lock().is_ok() && fs::remove_file(&path).is_ok()) {
                freed += size;
            }
        }
        freed
    }
}

impl CachedFile {
    /// Pins the file and marks it as just used. None if it does not exist.
    fn open(path: &Path) -> io::Result<Option<Self>> {
        let file = match File::open(path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            opened => opened?,
        };
        file.lock_shared()?;
        file.set_modified(SystemTime::now())?;
        // The file may have been evicted between opening and locking, so its path is checked again.
        let size = file.metadata()?.len();
        Ok(path.exists().then(|| Self { path: path.into(), _lock: file, size }))
    }
}

/// The exclusive right to make one file of the cache, across threads and processes.
struct BuildLock {
    path: PathBuf,
    _lock: File,
}

impl BuildLock {
    fn take(path: PathBuf, watchdog: &Watchdog) -> Result<Self> {
        let lock = File::create(&path).map_err(disk_failure)?;
        // It polls, because a thread that blocks on the lock could not be stopped with its attempt.
        while let Err(error) = lock.try_lock() {
            if let TryLockError::Error(error) = error {
                return Err(disk_failure(error));
            }
            watchdog.note_progress()?;
            std::thread::sleep(Duration::from_millis(2));
        }
        Ok(Self { path, _lock: lock })
    }
}

impl Drop for BuildLock {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.path);
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;
    use std::sync::atomic::{AtomicU32, Ordering};

    use super::*;

    fn get(cache: &Cache, tenant: &str, key: &str, made: &AtomicU32) -> CachedFile {
        let make = |file: &mut File| {
            made.fetch_add(1, Ordering::Relaxed);
            io::Write::write_all(file, &[0; 100]).map_err(disk_failure)
        };
        let watchdog = Watchdog::new(Arc::default(), Default::default());
        cache.get(&tenant.parse().unwrap(), Digest::of(key), &watchdog, make).unwrap()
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
