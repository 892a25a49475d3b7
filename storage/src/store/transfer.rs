//! Moving a file's bytes into and out of a store.

use std::future::ready;
use std::ops::Range;
use std::path::Path;
use std::time::Duration;

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use reqwest::Body;
use shufflebox_protocol::failure::{Failure, FailureKind, Fallible};
use shufflebox_protocol::store::{InputFile, StagedFile, Staging};
use tokio_util::io::ReaderStream;

use super::{Backend, ByteStream, EntryKind, Store, served};
use crate::path;

/// About the most that a store delivers at once.
pub(crate) const CHUNK_BYTES: usize = 512 << 10;
/// How long a store may stay silent.
pub(super) const PATIENCE: Duration = Duration::from_secs(30);

impl Store {
    /// Fails if the file is no longer the one that was listed. Resumes after a broken connection.
    pub fn read(&self, file: &InputFile, range: Range<u64>) -> ByteStream {
        let range = range.start..range.end.min(file.size);
        let reading = Reading { store: self.clone(), file: file.clone(), range, connection: None };
        stream::try_unfold(reading, |mut reading| async {
            Ok(reading.next().await?.map(|chunk| (chunk, reading)))
        })
        .boxed()
    }

    /// The whole of a small file, if it is there.
    pub(crate) async fn read_small(&self, path: &str, max_bytes: u64) -> Fallible<Option<Vec<u8>>> {
        match self.stat(path).await? {
            Some(entry) if entry.kind == EntryKind::File && entry.size <= max_bytes => {
                let chunks: Vec<_> =
                    self.read(&entry.to_input("", path), 0..entry.size).try_collect().await?;
                Ok(Some(chunks.concat()))
            }
            _ => Ok(None),
        }
    }

    /// Makes or replaces a file, durably, and returns its size. Nothing is changed if `content` fails.
    pub async fn write(&self, path: &str, content: ByteStream) -> Fallible<u64> {
        match self.at(path)? {
            _ if path.is_empty() => Err(FailureKind::Output.because("a file needs a name")),
            Backend::Local(local) => local.write(path, content).await,
            Backend::Served(_) => Err(served::unsupported()),
            Backend::S3(s3) => s3.write(path, content).await,
            Backend::Hdfs(hdfs) => hdfs.write(path, content).await,
        }
    }

    /// Writes part of a local file, durably. Only the slice at 0 makes the file, so one that was removed on the way
    /// does not come back with holes.
    pub async fn write_slice(&self, path: &str, offset: u64, content: ByteStream) -> Fallible<()> {
        match self.at(path)? {
            Backend::Local(local) => local.write_slice(path, offset, content).await,
            _ => Err(FailureKind::Internal.because("only a local file is written in slices")),
        }
    }

    /// Like [`Self::write`], but able to start again.
    pub(crate) async fn upload(&self, path: &str, from: &Path) -> Fallible<()> {
        let mut patience = Backoff::default();
        loop {
            let (size, content) = open(from).await?;
            let result = match self.at(path)? {
                Backend::Served(served) => served.write(path, None, size, Body::wrap_stream(content)).await,
                _ => self.write(path, content).await.map(drop),
            };
            match result {
                Ok(()) => return Ok(()),
                Err(failure) => patience.wait_after(failure).await?,
            }
        }
    }

    /// Puts a file where nobody sees it, such that publishing it as `target` will copy no data.
    pub(crate) async fn stage(&self, from: &Path, path: String, target: Option<&str>) -> Fallible<Staging> {
        match (self.at(target.unwrap_or(&path))?, target) {
            (Backend::S3(s3), Some(target)) => s3.stage(target, open(from).await?.1).await,
            _ => self.upload(&path, from).await.map(|()| Staging::File { path }),
        }
    }

    /// Gives a staged file its name, unless that was done before a crash.
    pub(crate) async fn publish(&self, file: &StagedFile, target: &str) -> Fallible<()> {
        let was_staged = match (self.at(target)?, &file.staging) {
            (Backend::S3(s3), Staging::Upload { id, parts }) => s3.complete(target, id, parts).await?,
            (Backend::Local(local), Staging::File { path }) => {
                let (path, target) = (path.clone(), target.to_owned());
                local.spawn(&path, move |local, path| local.rename(path, &target)).await?
            }
            (Backend::Hdfs(hdfs), Staging::File { path }) => hdfs.rename(path, target).await?,
            _ => false,
        };
        if was_staged || self.stat(target).await?.is_some_and(|entry| entry.size == file.size) {
            return Ok(());
        }
        Err(FailureKind::Output
            .because(format_args!("{} was removed before it could be published", file.name)))
    }

    /// Drops a staged file, if it is still there.
    pub(crate) async fn unstage(&self, staging: &Staging, target: &str) -> Fallible<()> {
        match (self.at(target)?, staging) {
            (Backend::S3(s3), Staging::Upload { id, .. }) => s3.abort(target, id).await,
            (_, Staging::File { path }) => self.remove(path).await,
            (_, Staging::Upload { .. }) => Ok(()),
        }
    }

    /// The path and id of each part file that is staged for a folder but not within it, reported or not.
    pub(crate) async fn open_uploads(&self, folder: &str) -> Fallible<Vec<(String, String)>> {
        let Backend::S3(s3) = self.at(folder)? else { return Ok(Vec::new()) };
        let uploads =
            s3.uploads_under(folder).await?.into_iter().map(|upload| (upload.key, upload.upload_id));
        Ok(uploads.filter(|(path, _)| path::name(path).starts_with(path::PART_PREFIX)).collect())
    }

    pub(crate) async fn abort_uploads(&self, folder: &str) -> Fallible<()> {
        for (path, id) in self.open_uploads(folder).await? {
            self.unstage(&Staging::Upload { id, parts: Vec::new() }, &path).await?;
        }
        Ok(())
    }
}

pub(crate) fn once(content: impl Into<Bytes>) -> ByteStream {
    stream::once(ready(Ok(content.into()))).boxed()
}

async fn open(path: &Path) -> Fallible<(u64, ByteStream)> {
    let failure = |error| FailureKind::Disk.because(format_args!("cannot read a scratch file: {error}"));
    let file = tokio::fs::File::open(path).await.map_err(failure)?;
    let size = file.metadata().await.map_err(failure)?.len();
    Ok((size, ReaderStream::with_capacity(file, 2 * CHUNK_BYTES).map_err(failure).boxed()))
}

struct Reading {
    store: Store,
    file: InputFile,
    /// What has not been delivered.
    range: Range<u64>,
    connection: Option<ByteStream>,
}

impl Reading {
    async fn next(&mut self) -> Fallible<Option<Bytes>> {
        let mut backoff = Backoff::default();
        while !self.range.is_empty() {
            let outcome = tokio::time::timeout(PATIENCE, self.receive()).await;
            match outcome.unwrap_or_else(|_| Err(self.broken("the store stopped answering"))) {
                Ok(mut chunk) => {
                    chunk.truncate(usize::try_from(self.range.end - self.range.start).unwrap_or(usize::MAX));
                    self.range.start += chunk.len() as u64;
                    return Ok(Some(chunk));
                }
                Err(failure) => {
                    self.connection = None;
                    backoff.wait_after(failure).await?;
                }
            }
        }
        Ok(None)
    }

    async fn receive(&mut self) -> Fallible<Bytes> {
        let (file, range) = (&self.file, self.range.clone());
        let connection = match &mut self.connection {
            Some(connection) => connection,
            none => none.insert(match self.store.at(&file.location.path)? {
                Backend::Local(local) => local.read(file, range).await?,
                Backend::Served(served) => served.read(file, range).await?,
                Backend::S3(s3) => s3.read(file, range).await?,
                Backend::Hdfs(hdfs) => hdfs.read(file, range).await?,
            }),
        };
        connection.next().await.unwrap_or_else(|| Err(self.broken("the store's answer ended early")))
    }

    fn broken(&self, cause: &str) -> Box<Failure> {
        FailureKind::StoreUnavailable.because(format_args!("cannot read {}: {cause}", self.file.shown))
    }
}

/// Rides out a short outage. A longer one is for the scheduler to handle.
#[derive(Default)]
pub(super) struct Backoff {
    failures: u32,
}

impl Backoff {
    pub async fn wait_after(&mut self, failure: Box<Failure>) -> Fallible<()> {
        if failure.kind != FailureKind::StoreUnavailable || self.failures == 3 {
            return Err(failure);
        }
        tracing::debug!("trying again after: {failure}");
        tokio::time::sleep(Duration::from_millis(100) * 4u32.pow(self.failures)).await;
        self.failures += 1;
        Ok(())
    }
}
