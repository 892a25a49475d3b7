//! HDFS, through its own RPC protocol and with no Java.

mod locations;
mod namenodes;
mod rpc;
mod settings;
mod writer;

use std::collections::BTreeMap;
use std::ops::Range;

use async_trait::async_trait;
use chrono::DateTime;
use futures::future::BoxFuture;
use futures::{FutureExt, StreamExt, TryStreamExt};
use hdfs_native::{Client, HdfsError, WriteOptions};
use shufflebox_protocol::failure::{Failure, FailureKind, Result};
use shufflebox_protocol::store::InputFile;

pub use self::locations::BlockLocations;
use self::namenodes::{NameNodes, with_timeout};
use self::rpc::{FileStatus, ListingRequest, Request, StatusRequest};
use self::settings::Settings;
use self::writer::Writer;
use super::backend::Backend;
use super::{ByteStream, Entry, EntryKind, Guard, changed, vanished};
use crate::path;

/// The modes of new files and folders, before a umask or a default ACL narrows them.
const FILE_MODE: u32 = 0o666;
const FOLDER_MODE: u32 = 0o777;
/// The most bytes of a file that the client queues: 100 packets to be sent, and 100 to be acknowledged.
const CLIENT_QUEUE_BYTES: usize = 200 * (64 << 10);

/// One HDFS file system as a store.
pub(super) struct Hdfs {
    namenodes: NameNodes,
    /// The URL as the user gave it, for messages.
    url: String,
}

/// The client's own `Debug` would show every setting, and some are passwords.
impl std::fmt::Debug for Hdfs {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.url)
    }
}

impl Hdfs {
    /// `overrides` are the store's own settings, which win over those in Hadoop's configuration files.
    pub fn open(url: &str, overrides: &BTreeMap<String, String>) -> Result<Self> {
        let open = || {
            let settings = Settings::load(overrides)?;
            let shown = url.strip_suffix('/').filter(|rest| !rest.ends_with('/')).unwrap_or(url);
            Ok(Self { namenodes: NameNodes::new(url, settings)?, url: shown.into() })
        };
        open().map_err(|cause: String| FailureKind::Spec.because(format_args!("cannot use {url}: {cause}")))
    }

    /// Makes one of our own calls to the active NameNode. Returns `None` if it says that the path is missing.
    async fn ask<R: Request>(&self, verb: &str, path: &str, request: &R) -> Result<Option<R::Response>> {
        if_present(self.namenodes.call(request).await).map_err(|error| failure(verb, &self.url, path, &error))
    }

    /// As [`Self::ask`], for a request that the `hdfs-native` client makes.
    async fn call<'a, T>(
        &'a self,
        verb: &str,
        path: &str,
        request: impl Fn(&'a Client) -> BoxFuture<'a, hdfs_native::Result<T>>,
    ) -> Result<Option<T>> {
        self.change(verb, path, Guard::NONE, request).await
    }

    /// As [`Self::call`], for a request that changes the file system.
    async fn change<'a, T>(
        &'a self,
        verb: &str,
        path: &str,
        guard: &Guard,
        request: impl Fn(&'a Client) -> BoxFuture<'a, hdfs_native::Result<T>>,
    ) -> Result<Option<T>> {
        let timeout = self.namenodes.rpc_timeout();
        let outcome = self.namenodes.with_failover(|client| {
            let request = guard.check().map(|()| with_timeout(timeout, request(client)));
            async {
                match request {
                    Ok(request) => request.await.map(Ok),
                    Err(fenced) => Ok(Err(fenced)),
                }
            }
        });
        if_present(outcome.await).map_err(|error| failure(verb, &self.url, path, &error))?.transpose()
    }

    /// Makes a folder and those above it, if they are missing.
    async fn make_folder(&self, folder: &str, guard: &Guard) -> Result<()> {
        let hdfs_path = absolute(folder);
        self.change("write", folder, guard, |client| client.mkdirs(&hdfs_path, FOLDER_MODE, true).boxed())
            .await
            .map(drop)
    }

    /// Writes a draft beside `path`, and renames that into place.
    async fn write_file(
        &self,
        path: &str,
        content: ByteStream,
        buffer_bytes: usize,
        guard: &Guard,
    ) -> Result<u64> {
        let draft = path::draft_of(path);
        let write = async {
            let size = self.create(&draft, content, buffer_bytes, guard).await?;
            if self.rename_into_existing(&draft, path, guard).await? {
                Ok(size)
            } else {
                Err(self.interrupted(path))
            }
        };
        let result = write.await;
        if result.is_err() {
            self.remove(&draft, Guard::NONE).await.unwrap_or_else(|failure| tracing::debug!("{failure}"));
        }
        result
    }

    /// Writes and syncs a file in place, and returns its size. The client queues about `buffer_bytes` of it at most.
    async fn create(
        &self,
        path: &str,
        mut content: ByteStream,
        buffer_bytes: usize,
        guard: &Guard,
    ) -> Result<u64> {
        self.make_folder(path::parent(path), guard).await?;
        let hdfs_path = absolute(path);
        // It overwrites, because a request that timed out may have made the file. It makes no folders, because the
        // NameNode would give them their parent's mode, whatever the umask.
        let options = WriteOptions::default().permission(FILE_MODE).overwrite(true).create_parent(false);
        let writer =
            self.change("write", path, guard, |client| client.create(&hdfs_path, &options).boxed()).await?;
        let mut writer = Writer::new(writer.ok_or_else(|| self.interrupted(path))?);

        let failure = |error| match error {
            HdfsError::FileNotFound(_) => self.interrupted(path),
            error => failure("write", &self.url, path, &error),
        };
        let (mut size, mut unsynced_bytes) = (0, 0);
        while let Some(chunk) = content.try_next().await? {
            // A sync is the only way to wait for the client's queues to empty.
            if buffer_bytes < CLIENT_QUEUE_BYTES && unsynced_bytes >= buffer_bytes {
                writer.sync().await.map_err(failure)?;
                unsynced_bytes = 0;
            }
            let length = writer.write(chunk).await.map_err(failure)?;
            size += length as u64;
            unsynced_bytes += length;
        }
        if size > 0 {
            writer.sync().await.map_err(failure)?;
        }
        writer.close().await.map_err(failure)?;
        Ok(size)
    }

    /// Unless `recursive`, a folder that is not empty stays.
    async fn delete(&self, path: &str, recursive: bool, guard: &Guard) -> Result<()> {
        let hdfs_path = absolute(path);
        let unless_occupied = |outcome| match outcome {
            Err(error) if is_exception(&error, "PathIsNotEmptyDirectoryException") => Ok(false),
            outcome => outcome,
        };
        self.change("remove", path, guard, |client| {
            client.delete(&hdfs_path, recursive).map(unless_occupied).boxed()
        })
        .await
        .map(drop)
    }

    /// The failure of a write whose folder or temporary file is gone. Starting again makes both.
    fn interrupted(&self, path: &str) -> Box<Failure> {
        FailureKind::StoreUnavailable.because(format_args!(
            "cannot write {}/{path}: it was removed while it was being written",
            self.url
        ))
    }
}

#[async_trait]
impl Backend for Hdfs {
    async fn stat(&self, path: &str) -> Result<Option<Entry>> {
        let response = self.ask("read", path, &StatusRequest { path: absolute(path) }).await?;
        Ok(response.and_then(|it| it.status).map(|status| entry(path.into(), &status)))
    }

    async fn children(&self, folder: &str) -> Result<Vec<Entry>> {
        let (mut request, mut entries) =
            (ListingRequest { path: absolute(folder), ..Default::default() }, Vec::new());
        while let Some(page) = self.ask("list", folder, &request).await?.and_then(|it| it.page) {
            // A file's listing is the file itself, with no name.
            let named = page.entries.iter().filter(|status| !status.name.is_empty());
            entries.extend(named.map(|status| entry(path::join(folder, &status.name), status)));
            match page.entries.last() {
                Some(last) if page.remaining > 0 => request.start_after = last.name.clone(),
                _ => return Ok(entries),
            }
        }
        Ok(Vec::new())
    }

    async fn read(&self, file: &InputFile, range: Range<u64>) -> Result<ByteStream> {
        // Opening the reader fixes the block list. If the version still matches afterwards, those are its blocks.
        let (path, hdfs_path) = (file.location.path.clone(), absolute(&file.location.path));
        let reader = self.call("read", &path, |client| client.read(&hdfs_path).boxed()).await?;
        let (reader, entry) = reader.zip(self.stat(&path).await?).ok_or_else(|| vanished(&file.shown))?;
        if !is_unchanged(&file.version, &entry.version) || (reader.file_length() as u64) < range.end {
            return Err(changed(&file.shown));
        }
        let url = self.url.clone();
        let chunks = reader.read_range_stream(range.start as usize, (range.end - range.start) as usize);
        Ok(chunks.map_err(move |error| failure("read", &url, &path, &error)).boxed())
    }

    async fn write(&self, path: &str, content: ByteStream, guard: &Guard) -> Result<u64> {
        self.write_file(path, content, CLIENT_QUEUE_BYTES, guard).await
    }

    async fn write_within(&self, path: &str, content: ByteStream, buffer_bytes: usize) -> Result<u64> {
        self.write_file(path, content, buffer_bytes, Guard::NONE).await
    }

    async fn rename(&self, from: &str, to: &str, guard: &Guard) -> Result<bool> {
        self.make_folder(path::parent(to), guard).await?;
        self.rename_into_existing(from, to, guard).await
    }

    async fn rename_into_existing(&self, from: &str, to: &str, guard: &Guard) -> Result<bool> {
        let (source, target) = (absolute(from), absolute(to));
        let renamed = self.change("write", to, guard, |client| client.rename(&source, &target, true).boxed());
        Ok(renamed.await?.is_some())
    }

    async fn remove(&self, path: &str, guard: &Guard) -> Result<()> {
        self.delete(path, false, guard).await
    }

    async fn remove_all(&self, folder: &str, guard: &Guard) -> Result<()> {
        self.delete(folder, true, guard).await
    }

    async fn remove_if_empty(&self, folder: &str, guard: &Guard) -> Result<()> {
        self.delete(folder, false, guard).await
    }
}

fn if_present<T>(outcome: hdfs_native::Result<T>) -> hdfs_native::Result<Option<T>> {
    match outcome {
        Err(HdfsError::FileNotFound(_)) => Ok(None),
        Err(error) if is_exception(&error, "FileNotFoundException") => Ok(None),
        outcome => outcome.map(Some),
    }
}

/// Classifies an error by whether another attempt could succeed.
fn failure(verb: &str, url: &str, path: &str, error: &HdfsError) -> Box<Failure> {
    let kind = match error {
        HdfsError::AlreadyExists(_) | HdfsError::FileNotFound(_) => FailureKind::Output,
        HdfsError::InvalidPath(_) | HdfsError::InvalidArgument(_) => FailureKind::Spec,
        HdfsError::PermissionDenied(_)
        | HdfsError::SASLError(_)
        | HdfsError::GSSAPIError(..)
        | HdfsError::NoSASLMechanism => FailureKind::StoreRefused,
        _ if is_exception(error, "ParentNotDirectoryException") => FailureKind::Output,
        _ if is_exception(error, "AccessControlException")
            || is_exception(error, "QuotaExceededException") =>
        {
            FailureKind::StoreRefused
        }
        _ => FailureKind::StoreUnavailable,
    };
    // The lines after the first are the server's stack trace.
    let text = error.to_string();
    let cause = text.lines().next().unwrap_or_default();
    kind.because(format_args!("cannot {verb} {url}/{path}: {cause}"))
}

/// Whether the NameNode threw a Java exception whose class name ends in `name`.
fn is_exception(error: &HdfsError, name: &str) -> bool {
    matches!(error, HdfsError::RPCError(class, _) | HdfsError::FatalRPCError(class, _) if class.ends_with(name))
}

fn absolute(path: &str) -> String {
    format!("/{path}")
}

/// A program can set a file's mtime, as `hdfs dfs -put -p` does, so the version has the inode number too.
fn entry(path: String, status: &FileStatus) -> Entry {
    let FileStatus { length, modified, inode, block_size, .. } = *status;
    Entry {
        path,
        kind: if status.is_folder() { EntryKind::Folder } else { EntryKind::File },
        size: length,
        modified: DateTime::from_timestamp_millis(modified as i64).unwrap_or_default(),
        version: format!("{length:x}-{modified:x}-{inode:x}"),
        block_size: (block_size > 0).then_some(block_size),
    }
}

/// Whether two versions match. In jobs that release 0.1.0 accepted, `listed` has no inode number.
fn is_unchanged(listed: &str, current: &str) -> bool {
    listed == current || current.rsplit_once('-').is_some_and(|(start, _)| start == listed)
}
