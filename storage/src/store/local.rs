//! Folders that this process can see.
//!
//! A confined store opens a path one name at a time and follows no link, not even one that stays inside it: that could
//! lead from one tenant's grant into another's. Nothing is checked first and used later, so no swap can outrun it.

mod durable;
mod pinned;

use std::ffi::CStr;
use std::fs::File;
use std::io::{self, ErrorKind, Seek, SeekFrom, Write};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use chrono::DateTime;
use futures::TryStreamExt;
use rustix::fs::{self, AtFlags, Dir, FileType, Mode, OFlags, Stat};
use rustix::io::Errno;
use shufflebox_protocol::failure::{Failure, FailureKind, Fallible};
use tokio::task::spawn_blocking;

pub use self::durable::DurableFile;
pub use self::pinned::PinnedFile;
use super::{ByteStream, Entry, EntryKind};
use crate::path;

const FOLDER: OFlags = OFlags::DIRECTORY.union(OFlags::CLOEXEC);

#[derive(Clone, Debug)]
pub enum Local {
    /// The whole file system, as the user's shell sees it.
    Caller,
    Confined(Arc<Path>),
}

/// A name, and the open folder that it is relative to.
struct Spot {
    folder: Option<OwnedFd>,
    name: PathBuf,
}

impl Spot {
    fn folder(&self) -> BorrowedFd<'_> {
        self.folder.as_ref().map_or(fs::CWD, AsFd::as_fd)
    }
}

impl Local {
    /// Runs one of the blocking operations off the runtime's threads.
    pub(super) async fn spawn<T: Send + 'static>(
        &self,
        path: &str,
        operation: impl FnOnce(&Self, &str) -> Fallible<T> + Send + 'static,
    ) -> Fallible<T> {
        let (local, path) = (self.clone(), path.to_owned());
        let task = spawn_blocking(move || operation(&local, &path));
        task.await.map_err(|error| FailureKind::Internal.because(error))?
    }

    pub fn stat(&self, path: &str) -> Fallible<Option<Entry>> {
        let entry = self.spot(path).and_then(|spot| self.entry(spot.folder(), &spot.name, path.into()));
        if_present(entry).map_err(|error| self.failure("read", path, error))
    }

    pub(super) fn children(&self, path: &str) -> Fallible<Vec<Entry>> {
        let list = || {
            let folder = self.open(path, FOLDER)?;
            let mut entries = Vec::new();
            for name in names(&folder)? {
                let child = path::join(path, &name.to_string_lossy());
                entries.extend(match name.to_str() {
                    Ok(name) => if_present(self.entry(folder.as_fd(), name.as_ref(), child))?,
                    Err(_) => Some(Entry::without_content(child, EntryKind::Other)),
                });
            }
            Ok(entries)
        };
        if_present(list()).map(Option::unwrap_or_default).map_err(|error| self.failure("read", path, error))
    }

    /// Makes one folder, and never the folders above it.
    pub fn make_folder(&self, path: &str) -> Fallible<()> {
        let made = self.spot(path).and_then(|spot| make_folder(spot.folder(), &spot.name));
        made.map_err(|error| self.failure("write", path, error))
    }

    /// Makes a file in a folder that exists.
    pub fn create(&self, path: &str) -> Fallible<DurableFile> {
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        let file = self.open(path, flags).map_err(|error| self.failure("write", path, error))?;
        Ok(DurableFile::new(file.into()))
    }

    pub(super) async fn write(&self, path: &str, content: ByteStream) -> Fallible<u64> {
        let draft = Draft(self.clone(), path::draft_of(path));
        let file =
            self.spawn(&draft.1, |local, draft| local.make_parents(draft).and_then(|()| local.create(draft)));
        let size = fill(file.await?, content, |error| self.failure("write", path, error)).await?;
        self.spawn(path, move |local, path| match local.rename(&draft.1, path)? {
            true => local.sync_folder(path::parent(path)).map(|()| size),
            false => Err(local.failure("write", path, ErrorKind::NotFound.into())),
        })
        .await
    }

    pub(super) async fn write_slice(&self, path: &str, offset: u64, content: ByteStream) -> Fallible<()> {
        let file = self.spawn(path, move |local, path| {
            let mut flags = OFlags::WRONLY | OFlags::CLOEXEC;
            if offset == 0 {
                local.make_parents(path)?;
                flags |= OFlags::CREATE;
            }
            let file = local.open(path, flags).map(File::from);
            file.and_then(|mut file| file.seek(SeekFrom::Start(offset)).map(|_| DurableFile::new(file)))
                .map_err(|error| local.failure("write", path, error))
        });
        fill(file.await?, content, |error| self.failure("write", path, error)).await?;
        if offset == 0 { self.spawn(path::parent(path), Self::sync_folder).await } else { Ok(()) }
    }

    /// Returns whether `from` was there.
    pub(super) fn rename(&self, from: &str, to: &str) -> Fallible<bool> {
        self.make_parents(to)?;
        let rename = || {
            let (from, to) = (self.spot(from)?, self.spot(to)?);
            Ok(fs::renameat(from.folder(), &from.name, to.folder(), &to.name)?)
        };
        if_present(rename()).map(|done| done.is_some()).map_err(|error| self.failure("write", to, error))
    }

    pub(super) fn remove(&self, path: &str) -> Fallible<()> {
        self.unlink(path, |spot| Ok(fs::unlinkat(spot.folder(), &spot.name, AtFlags::empty())?))
    }

    pub fn remove_all(&self, path: &str) -> Fallible<()> {
        self.unlink(path, |spot| remove_tree(spot.folder(), &spot.name))
    }

    pub(super) fn remove_if_empty(&self, path: &str) -> Fallible<()> {
        self.unlink(path, |spot| match fs::unlinkat(spot.folder(), &spot.name, AtFlags::REMOVEDIR) {
            Err(Errno::NOTEMPTY | Errno::EXIST) => Ok(()),
            result => Ok(result?),
        })
    }

    pub fn sync_folder(&self, path: &str) -> Fallible<()> {
        let synced = self.open(path, FOLDER).and_then(|folder| Ok(fs::fsync(folder)?));
        synced.map_err(|error| self.failure("write", path, error))
    }

    fn unlink(&self, path: &str, unlink: impl FnOnce(Spot) -> io::Result<()>) -> Fallible<()> {
        if_present(self.spot(path).and_then(unlink))
            .map(drop)
            .map_err(|error| self.failure("remove", path, error))
    }

    fn make_parents(&self, path: &str) -> Fallible<()> {
        let made = match self {
            Self::Caller => std::fs::create_dir_all(Path::new("/").join(path::parent(path))),
            Self::Confined(root) => descend(root, path, true).map(drop),
        };
        made.map_err(|error| self.failure("write", path, error))
    }

    fn spot(&self, path: &str) -> io::Result<Spot> {
        path::check(path).map_err(|failure| io::Error::new(ErrorKind::InvalidFilename, failure.message))?;
        Ok(match self {
            Self::Caller => Spot { folder: None, name: Path::new("/").join(path) },
            Self::Confined(root) => {
                let name = if path.is_empty() { "." } else { path::name(path) };
                Spot { folder: Some(descend(root, path, false)?), name: name.into() }
            }
        })
    }

    fn open(&self, path: &str, flags: OFlags) -> io::Result<OwnedFd> {
        let spot = self.spot(path)?;
        let links = if spot.folder.is_some() { OFlags::NOFOLLOW } else { OFlags::empty() };
        Ok(fs::openat(spot.folder(), &spot.name, flags | links, Mode::from(0o666))?)
    }

    fn entry(&self, folder: BorrowedFd, name: &Path, path: String) -> io::Result<Entry> {
        let mut stat = fs::statat(folder, name, AtFlags::SYMLINK_NOFOLLOW)?;
        if matches!((self, FileType::from_raw_mode(stat.st_mode)), (Self::Caller, FileType::Symlink)) {
            let target = fs::statat(folder, name, AtFlags::empty()).ok();
            stat = target.filter(|target| !is_above(target, &path)).unwrap_or(stat);
        }
        Ok(entry_of(&stat, path))
    }

    fn failure(&self, doing: &str, path: &str, error: io::Error) -> Box<Failure> {
        let root = if matches!(self, Self::Caller) { "/" } else { "" };
        file_failure(&format!("{doing} {root}{path}"), error)
    }
}

/// Sorts a file system's error by whether another attempt could fare better.
pub fn file_failure(doing: &str, error: io::Error) -> Box<Failure> {
    let kind = match error.kind() {
        ErrorKind::AlreadyExists | ErrorKind::IsADirectory | ErrorKind::NotADirectory => FailureKind::Output,
        ErrorKind::NotFound | ErrorKind::InvalidFilename => FailureKind::Output,
        ErrorKind::PermissionDenied | ErrorKind::ReadOnlyFilesystem => FailureKind::StoreRefused,
        _ => FailureKind::Disk,
    };
    kind.because(format_args!("cannot {doing}: {error}"))
}

/// A file that is removed unless it has been renamed, even if its writer is cancelled.
struct Draft(Local, String);

impl Drop for Draft {
    fn drop(&mut self) {
        if let Err(failure) = self.0.remove(&self.1) {
            tracing::warn!("{failure}");
        }
    }
}

async fn fill(
    mut file: DurableFile,
    mut content: ByteStream,
    failure: impl Fn(io::Error) -> Box<Failure>,
) -> Fallible<u64> {
    let mut size = 0;
    while let Some(chunk) = content.try_next().await? {
        size += chunk.len() as u64;
        let written = spawn_blocking(move || file.write_all(&chunk).map(|()| file));
        file = written.await.map_err(io::Error::from).flatten().map_err(&failure)?;
    }
    spawn_blocking(move || file.flush()).await.map_err(io::Error::from).flatten().map_err(&failure)?;
    Ok(size)
}

/// Opens the folder that holds `path`.
fn descend(root: &Path, path: &str, make: bool) -> io::Result<OwnedFd> {
    path::segments(path::parent(path)).try_fold(open_root(root)?, |folder, name| {
        if make {
            make_folder(folder.as_fd(), name.as_ref())?;
        }
        Ok(fs::openat(folder, name, FOLDER | OFlags::NOFOLLOW, Mode::empty())?)
    })
}

/// A missing root must not pass for a missing file: it is this machine's fault, and another may fare better.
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

/// Whether a link at `path` to `target` would make a walk go round in circles.
fn is_above(target: &Stat, path: &str) -> bool {
    let is_target = |stat: Stat| (stat.st_dev, stat.st_ino) == (target.st_dev, target.st_ino);
    FileType::from_raw_mode(target.st_mode).is_dir()
        && Path::new("/").join(path).ancestors().skip(1).any(|above| fs::stat(above).is_ok_and(is_target))
}

fn entry_of(stat: &Stat, path: String) -> Entry {
    let modified = DateTime::from_timestamp(stat.st_mtime, stat.st_mtime_nsec as u32).unwrap_or_default();
    let entry = match FileType::from_raw_mode(stat.st_mode) {
        FileType::RegularFile => {
            let (size, version) = (stat.st_size as u64, version_of(stat));
            Entry { size, version, ..Entry::without_content(path, EntryKind::File) }
        }
        FileType::Directory => Entry::without_content(path, EntryKind::Folder),
        _ => Entry::without_content(path, EntryKind::Other),
    };
    Entry { modified, ..entry }
}

fn version_of(stat: &Stat) -> String {
    format!("{:x}-{:x}-{:x}", stat.st_size, stat.st_mtime, stat.st_mtime_nsec)
}

/// A path that runs through a file, or through a link that is not followed, leads to nothing.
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
