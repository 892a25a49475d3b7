//! HDFS, spoken natively. Settings that a store does not give come from `HADOOP_CONF_DIR`.

use std::collections::BTreeMap;
use std::ops::Range;

use chrono::DateTime;
use futures::{FutureExt, StreamExt, TryStreamExt};
use hdfs_native::client::FileStatus;
use hdfs_native::{Client, ClientBuilder, HdfsError, WriteOptions};
use shufflebox_protocol::failure::{Failure, FailureKind, Fallible};
use shufflebox_protocol::store::InputFile;

use super::transfer::PATIENCE;
use super::{ByteStream, Entry, EntryKind, changed, vanished};
use crate::path;

#[derive(Clone, Debug)]
pub struct Hdfs {
    client: Client,
    url: String,
}

impl Hdfs {
    pub fn open(url: &str, settings: &BTreeMap<String, String>) -> Fallible<Self> {
        let mut settings = settings.clone();
        // A URL with a port names one NameNode. With none to fail over to, minutes of trying would only hide the cause.
        if url::Url::parse(url).is_ok_and(|url| url.port().is_some()) {
            settings.entry("dfs.client.failover.max.attempts".into()).or_insert_with(|| "1".into());
        }
        let builder = ClientBuilder::new().with_config(settings);
        // With no host, the URL means `fs.defaultFS`.
        let builder = if url == "hdfs://" { builder } else { builder.with_url(url) };
        let client = builder
            .build()
            .map_err(|it| FailureKind::Spec.because(format_args!("cannot use {url}: {it}")))?;
        Ok(Self { client, url: url.trim_end_matches('/').into() })
    }

    pub async fn stat(&self, path: &str) -> Fallible<Option<Entry>> {
        let status = self.ask("read", path, self.client.get_file_info(&absolute(path))).await?;
        Ok(status.map(|status| entry(path.into(), &status)))
    }

    pub async fn children(&self, folder: &str) -> Fallible<Vec<Entry>> {
        let (pages, mut entries) = (self.client.list_status_iter(&absolute(folder), false), Vec::new());
        while let Some(Some(status)) =
            self.ask("list", folder, async { pages.next().await.transpose() }).await?
        {
            entries.push(entry(path::join(folder, path::name(&status.path)), &status));
        }
        Ok(entries)
    }

    pub async fn read(&self, file: &InputFile, range: Range<u64>) -> Fallible<ByteStream> {
        // The reader holds the file's blocks, so a version that is right after this is the version that is read.
        let path = file.location.path.clone();
        let reader = self.ask("read", &path, self.client.read(&absolute(&path))).await?;
        let (reader, entry) = reader.zip(self.stat(&path).await?).ok_or_else(|| vanished(&file.shown))?;
        if entry.version != file.version || (reader.file_length() as u64) < range.end {
            return Err(changed(&file.shown));
        }
        let hdfs = self.clone();
        let chunks = reader.read_range_stream(range.start as usize, (range.end - range.start) as usize);
        Ok(chunks.map_err(move |error| hdfs.failure("read", &path, &error)).boxed())
    }

    pub async fn write(&self, path: &str, content: ByteStream) -> Fallible<u64> {
        let draft = path::draft_of(path);
        let write = async {
            let size = self.create(&draft, content).await?;
            self.insist(path, self.client.rename(&absolute(&draft), &absolute(path), true))
                .await
                .map(|()| size)
        };
        let result = write.await;
        if result.is_err() {
            self.remove(&draft, false).await.unwrap_or_else(|failure| tracing::debug!("{failure}"));
        }
        result
    }

    async fn create(&self, path: &str, mut content: ByteStream) -> Fallible<u64> {
        let mut writer =
            self.insist(path, self.client.create(&absolute(path), WriteOptions::default())).await?;
        let mut size = 0;
        while let Some(chunk) = content.try_next().await? {
            size += self.insist(path, writer.write_bytes(chunk)).await? as u64;
        }
        if size > 0 {
            self.insist(path, writer.hsync()).await?;
        }
        self.insist(path, writer.close()).await.map(|()| size)
    }

    /// Returns whether `from` was there.
    pub async fn rename(&self, from: &str, to: &str) -> Fallible<bool> {
        self.insist(to, self.client.mkdirs(&absolute(path::parent(to)), 0o755, true)).await?;
        Ok(self.ask("write", to, self.client.rename(&absolute(from), &absolute(to), true)).await?.is_some())
    }

    /// Unless `recursive`, a folder that is not empty stays.
    pub async fn remove(&self, path: &str, recursive: bool) -> Fallible<()> {
        let delete = async {
            match self.client.delete(&absolute(path), recursive).await {
                Err(error) if is(&error, "PathIsNotEmptyDirectoryException") => Ok(false),
                result => result,
            }
        };
        self.ask("remove", path, delete).await.map(drop)
    }

    /// None if the path is missing. The client's futures are boxed, since a few of them together overflow a stack.
    fn ask<T>(
        &self,
        doing: &str,
        path: &str,
        request: impl Future<Output = hdfs_native::Result<T>>,
    ) -> impl Future<Output = Fallible<Option<T>>> {
        tokio::time::timeout(PATIENCE, Box::pin(request)).map(move |answer| {
            match answer.unwrap_or_else(|elapsed| Err(HdfsError::IOError(elapsed.into()))) {
                Ok(value) => Ok(Some(value)),
                Err(HdfsError::FileNotFound(_)) => Ok(None),
                Err(error) if is(&error, "FileNotFoundException") => Ok(None),
                Err(error) => Err(self.failure(doing, path, &error)),
            }
        })
    }

    fn insist<T>(
        &self,
        path: &str,
        request: impl Future<Output = hdfs_native::Result<T>>,
    ) -> impl Future<Output = Fallible<T>> {
        let missing = || self.failure("write", path, &HdfsError::FileNotFound(absolute(path)));
        self.ask("write", path, request).map(move |answer| answer?.ok_or_else(missing))
    }

    fn failure(&self, doing: &str, path: &str, error: &HdfsError) -> Box<Failure> {
        let kind = match error {
            HdfsError::AlreadyExists(_) | HdfsError::FileNotFound(_) => FailureKind::Output,
            HdfsError::InvalidPath(_) | HdfsError::InvalidArgument(_) => FailureKind::Spec,
            HdfsError::SASLError(_) | HdfsError::GSSAPIError(..) | HdfsError::NoSASLMechanism => {
                FailureKind::StoreRefused
            }
            _ if is(error, "ParentNotDirectoryException") => FailureKind::Output,
            _ if is(error, "AccessControlException") || is(error, "QuotaExceededException") => {
                FailureKind::StoreRefused
            }
            _ => FailureKind::StoreUnavailable,
        };
        // The rest is the server's stack.
        let text = error.to_string();
        let cause = text.lines().next().unwrap_or_default();
        kind.because(format_args!("cannot {doing} {}/{path}: {cause}", self.url))
    }
}

fn is(error: &HdfsError, exception: &str) -> bool {
    matches!(error, HdfsError::RPCError(class, _) | HdfsError::FatalRPCError(class, _) if class.ends_with(exception))
}

fn absolute(path: &str) -> String {
    format!("/{path}")
}

fn entry(path: String, status: &FileStatus) -> Entry {
    Entry {
        path,
        kind: if status.isdir { EntryKind::Folder } else { EntryKind::File },
        size: status.length as u64,
        modified: DateTime::from_timestamp_millis(status.modification_time as i64).unwrap_or_default(),
        version: format!("{:x}-{:x}", status.length, status.modification_time),
        block_size: status.blocksize.filter(|&size| size > 0),
    }
}
