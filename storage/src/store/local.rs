//! A store on this machine's file system. Its operations block; [`asynchronous`] offers them as a [`Store`](super::Store).
//!
//! A confined store follows no symbolic link, not even one that stays inside it, since that could lead from one tenant's
//! grant into another's. It opens a path one name at a time, each with `openat` and `O_NOFOLLOW` in the folder before
//! it. No path is checked first and opened later, so swapping a folder for a link in between gains nothing.

mod asynchronous;
mod chunked;
mod direct;
mod durable;
mod pinned;
mod resumable;
mod syncing;

use std::ffi::CStr;
use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use chrono::DateTime;
use rustix::fs::{self, AtFlags, Dir, FileType, Mode, OFlags, Stat};
use rustix::io::Errno;
use shufflebox_protocol::failure::{Failure, FailureKind, Result};
use tokio::task::spawn_blocking;

use self::chunked::ChunkedFile;
pub use self::durable::DurableFile;
pub use self::pinned::PinnedFile;
use super::{ByteStream, Entry, EntryKind, Guard};
use crate::{local_version, path};

/// The flags that open a folder.
const FOLDER: OFlags = OFlags::DIRECTORY.union(OFlags::CLOEXEC);

/// A local folder as a store.
#[derive(Clone, Debug)]
pub enum Local {
    /// The whole file system, as the user's shell sees it.
    Caller,
    /// The tree under this root, in which no link is followed.
    Confined(Arc<Path>),
}

/// A path as the `*at` system calls take it: an open folder, and a name in it.
struct DirEntryRef {
    /// `None` in the caller's store, where `name` is an absolute path.
    folder: Option<OwnedFd>,
    name: PathBuf,
}

impl DirEntryRef {
    fn folder(&self) -> BorrowedFd<'_> {
        self.folder.as_ref().map_or(fs::CWD, AsFd::as_fd)
    }
}

impl Local {
    /// Runs one of the blocking operations off the runtime's threads.
    pub(super) async fn spawn<T: Send + 'static>(
        &self,
        path: &str,
        operation: impl FnOnce(&Self, &str) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (local, path) = (self.clone(), path.to_owned());
        let task = spawn_blocking(move || operation(&local, &path));
        task.await.map_err(|error| FailureKind::Internal.because(error))?
    }

    /// The entry at a path, or `None` if nothing is there.
    pub fn stat(&self, path: &str) -> Result<Option<Entry>> {
        let entry =
            self.resolve(path).and_then(|entry| self.stat_at(entry.folder(), &entry.name, path.into()));
        if_present(entry).map_err(|error| self.failure("read", path, error))
    }

    pub(super) fn children(&self, path: &str) -> Result<Vec<Entry>> {
        let list = || {
            let folder = self.open(path, FOLDER)?;
            let mut entries = Vec::new();
            for name in names(&folder)? {
                let child = path::join(path, &name.to_string_lossy());
                entries.extend(match name.to_str() {
                    Ok(name) => if_present(self.stat_at(folder.as_fd(), name.as_ref(), child))?,
                    Err(_) => Some(Entry::without_content(child, EntryKind::Other)),
                });
            }
            Ok(entries)
        };
        if_present(list()).map(Option::unwrap_or_default).map_err(|error| self.failure("read", path, error))
    }

    /// Makes one folder, and never the folders above it.
    pub fn make_folder(&self, path: &str) -> Result<()> {
        let made = self.resolve(path).and_then(|entry| make_folder(entry.folder(), &entry.name));
        made.map_err(|error| self.failure("write", path, error))
    }

    /// Makes a file in a folder that exists.
    pub fn create(&self, path: &str) -> Result<File> {
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        self.open(path, flags).map(File::from).map_err(|error| self.failure("write", path, error))
    }

    /// Writes a temporary file beside `path`, and renames that into place.
    pub(super) async fn write(&self, path: &str, content: ByteStream, guard: &Guard) -> Result<u64> {
        let draft = Draft { store: self.clone(), path: path::draft_of(path) };
        let file = self
            .spawn(&draft.path, |local, draft| local.make_parents(draft).and_then(|()| local.create(draft)));
        let file = ChunkedFile::new(file.await?, true);
        let size = file.finish_with(content, guard, |error| self.failure("write", path, error)).await?;
        guard.check()?;
        self.spawn(path, move |local, path| match local.rename(&draft.path, path)? {
            true => local.sync_folder(path::parent(path)).map(|()| size),
            false => Err(local.failure("write", path, ErrorKind::NotFound.into())),
        })
        .await
    }

    /// Moves a file over any at `to`, making its folders. Returns whether `from` was there.
    pub(super) fn rename(&self, from: &str, to: &str) -> Result<bool> {
        self.make_parents(to).and_then(|()| self.rename_into_existing(from, to))
    }

    /// The same, but makes no folder. Returns false if `from` or the folder of `to` is missing.
    pub(super) fn rename_into_existing(&self, from: &str, to: &str) -> Result<bool> {
        let rename = || {
            let (from, to) = (self.resolve(from)?, self.resolve(to)?);
            Ok(fs::renameat(from.folder(), &from.name, to.folder(), &to.name)?)
        };
        if_present(rename()).map(|done| done.is_some()).map_err(|error| self.failure("write", to, error))
    }

    pub(super) fn remove(&self, path: &str) -> Result<()> {
        self.unlink(path, |entry| Ok(fs::unlinkat(entry.folder(), &entry.name, AtFlags::empty())?))
    }

    /// Removes a folder and all that is in it, if it is there. Links are removed, and not followed.
    pub fn remove_all(&self, path: &str) -> Result<()> {
        self.unlink(path, |entry| remove_tree(entry.folder(), &entry.name))
    }

    pub(super) fn remove_if_empty(&self, path: &str) -> Result<()> {
        self.unlink(path, |entry| match fs::unlinkat(entry.folder(), &entry.name, AtFlags::REMOVEDIR) {
            Err(Errno::NOTEMPTY | Errno::EXIST) => Ok(()),
            result => Ok(result?),
        })
    }

    /// Makes the changes to a folder's names durable.
    pub fn sync_folder(&self, path: &str) -> Result<()> {
        let synced = self.open(path, FOLDER).and_then(|folder| Ok(fs::fsync(folder)?));
        synced.map_err(|error| self.failure("write", path, error))
    }

    fn unlink(&self, path: &str, unlink: impl FnOnce(DirEntryRef) -> io::Result<()>) -> Result<()> {
        if_present(self.resolve(path).and_then(unlink))
            .map(drop)
            .map_err(|error| self.failure("remove", path, error))
    }

    fn make_parents(&self, path: &str) -> Result<()> {
        let made = match self {
            Self::Caller => std::fs::create_dir_all(Path::new("/").join(path::parent(path))),
            Self::Confined(root) => open_parent(root, path, true).map(drop),
        };
        made.map_err(|error| self.failure("write", path, error))
    }

    /// Finds the folder that holds `path`. What `path` itself names need not exist.
    fn resolve(&self, path: &str) -> io::Result<DirEntryRef> {
        path::check(path).map_err(|failure| io::Error::new(ErrorKind::InvalidFilename, failure.message))?;
        Ok(match self {
            Self::Caller => DirEntryRef { folder: None, name: Path::new("/").join(path) },
            Self::Confined(root) => {
                let name = if path.is_empty() { "." } else { path::name(path) };
                DirEntryRef { folder: Some(open_parent(root, path, false)?), name: name.into() }
            }
        })
    }

    fn open(&self, path: &str, flags: OFlags) -> io::Result<OwnedFd> {
        let entry = self.resolve(path)?;
        let links = if entry.folder.is_some() { OFlags::NOFOLLOW } else { OFlags::empty() };
        Ok(fs::openat(entry.folder(), &entry.name, flags | links, Mode::from(0o666))?)
    }

    /// The entry of `name` in `folder`. The caller's store follows a link, unless the link is broken or leads to a
    /// folder above itself.
    fn stat_at(&self, folder: BorrowedFd, name: &Path, path: String) -> io::Result<Entry> {
        let mut stat = fs::statat(folder, name, AtFlags::SYMLINK_NOFOLLOW)?;
        if matches!((self, FileType::from_raw_mode(stat.st_mode)), (Self::Caller, FileType::Symlink)) {
            let target = fs::statat(folder, name, AtFlags::empty()).ok();
            stat = target.filter(|target| !is_ancestor(target, &path)).unwrap_or(stat);
        }
        Ok(entry_of(&stat, path))
    }

    fn failure(&self, verb: &str, path: &str, error: io::Error) -> Box<Failure> {
        let root = if matches!(self, Self::Caller) { "/" } else { "" };
        file_failure(&format!("{verb} {root}{path}"), error)
    }
}

/// Classifies a file system's error by whether another attempt could succeed.
pub fn file_failure(doing: &str, error: io::Error) -> Box<Failure> {
    let kind = match error.kind() {
        ErrorKind::AlreadyExists | ErrorKind::IsADirectory | ErrorKind::NotADirectory => FailureKind::Output,
        ErrorKind::NotFound | ErrorKind::InvalidFilename => FailureKind::Output,
        ErrorKind::PermissionDenied | ErrorKind::ReadOnlyFilesystem => FailureKind::StoreRefused,
        _ => FailureKind::Disk,
    };
    kind.because(format_args!("cannot {doing}: {error}"))
}

/// A temporary file that is removed unless it has been renamed, even if its writer is cancelled.
struct Draft {
    store: Local,
    path: String,
}

impl Drop for Draft {
    fn drop(&mut self) {
        if let Err(failure) = self.store.remove(&self.path) {
            tracing::warn!("{failure}");
        }
    }
}

/// Opens the folder that holds `path`, following no link. With `make`, missing folders are made on the way.
fn open_parent(root: &Path, path: &str, make: bool) -> io::Result<OwnedFd> {
    path::segments(path::parent(path)).try_fold(open_root(root)?, |folder, name| {
        if make {
            make_folder(folder.as_fd(), name.as_ref())?;
        }
        Ok(fs::openat(folder, name, FOLDER | OFlags::NOFOLLOW, Mode::empty())?)
    })
}

/// A missing root is an error, and not a missing file: the mount is absent on this machine, and another may have it.
fn open_root(root: &Path) -> io::Result<OwnedFd> {
    if_present(fs::open(root, FOLDER, Mode::empty()).map_err(Into::into))?.ok_or_else(|| {
        io::Error::other(format!("the store's folder {} is missing: is it mounted?", root.display()))
    })
}

fn make_folder(parent: BorrowedFd, name: &Path) -> io::Result<()> {
    match fs::mkdirat(parent, name, Mode::from(0o777)) {
        Err(Errno::EXIST) => Ok(()),
        result => Ok(result?),
    }
}

fn names(folder: &OwnedFd) -> io::Result<Vec<Box<CStr>>> {
    let names = Dir::read_from(folder)?.map(|entry| Ok(Box::<CStr>::from(entry?.file_name())));
    names.filter(|name| !name.as_ref().is_ok_and(|name| matches!(name.to_bytes(), b"." | b".."))).collect()
}

fn remove_tree<P: rustix::path::Arg + Copy>(parent: BorrowedFd, name: P) -> io::Result<()> {
    let flags = match fs::openat(parent, name, FOLDER | OFlags::NOFOLLOW, Mode::empty()) {
        Ok(folder) => {
            for child in names(&folder)? {
                if_present(remove_tree::<&CStr>(folder.as_fd(), &child))?;
            }
            AtFlags::REMOVEDIR
        }
        Err(Errno::NOTDIR | Errno::LOOP) => AtFlags::empty(),
        Err(error) => return Err(error.into()),
    };
    Ok(fs::unlinkat(parent, name, flags)?)
}

/// Whether `target` is a folder above `path`, so that a walk would follow a link to it for ever.
fn is_ancestor(target: &Stat, path: &str) -> bool {
    let is_target = |stat: Stat| (stat.st_dev, stat.st_ino) == (target.st_dev, target.st_ino);
    FileType::from_raw_mode(target.st_mode).is_dir()
        && Path::new("/").join(path).ancestors().skip(1).any(|above| fs::stat(above).is_ok_and(is_target))
}

fn entry_of(stat: &Stat, path: String) -> Entry {
    let modified = DateTime::from_timestamp(stat.st_mtime, stat.st_mtime_nsec as u32).unwrap_or_default();
    let entry = match FileType::from_raw_mode(stat.st_mode) {
        FileType::RegularFile => {
            let (size, version) = (stat.st_size as u64, local_version::of(stat));
            Entry { size, version, ..Entry::without_content(path, EntryKind::File) }
        }
        FileType::Directory => Entry::without_content(path, EntryKind::Folder),
        _ => Entry::without_content(path, EntryKind::Other),
    };
    Entry { modified, ..entry }
}

/// Turns a missing path into `None`. One that runs through a file, or through a link that is not followed, is missing.
fn if_present<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error)
            if matches!(Errno::from_io_error(&error), Some(Errno::NOENT | Errno::NOTDIR | Errno::LOOP)) =>
        {
            Ok(None)
        }
        result => result.map(Some),
    }
}
