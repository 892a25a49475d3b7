//! HDFS, through its own RPC protocol and with no Java.

mod locations;
mod namenodes;
mod rpc;
mod settings;
mod write;

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use async_trait::async_trait;
use chrono::DateTime;
use futures::future::BoxFuture;
use futures::{FutureExt, StreamExt, TryStreamExt};
use hdfs_native::{Client, HdfsError};
use shufflebox_protocol::failure::{Failure, FailureKind, Result};
use shufflebox_protocol::store::InputFile;

pub use self::locations::BlockLocations;
use self::namenodes::{NameNodes, with_timeout};
use self::rpc::{FileStatus, ListingRequest, Request, StatusRequest};
use self::settings::Settings;
use self::write::CLIENT_QUEUE_BYTES;
use super::backend::Backend;
use super::{ByteStream, Entry, EntryKind, Guard, changed, vanished};
use crate::path;

/// The mode of new folders, before a umask or a default ACL narrows it.
const FOLDER_MODE: u32 = 0o777;

/// One HDFS file system as a store.
#[derive(Clone)]
pub(super) struct Hdfs {
    namenodes: Arc<NameNodes>,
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
            Ok(Self { namenodes: NameNodes::new(url, settings)?.into(), url: shown.into() })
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
