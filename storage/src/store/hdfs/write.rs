//! Writing a file to HDFS: into a hidden draft, which is synced and then renamed.

use futures::{FutureExt, TryStreamExt};
use hdfs_native::file::FileWriter;
use hdfs_native::{HdfsError, WriteOptions};
use shufflebox_protocol::failure::{Failure, FailureKind, Result};
use tokio_util::sync::CancellationToken;

use super::namenodes::with_timeout;
use super::{Hdfs, absolute, failure};
use crate::path;
use crate::store::backend::Backend;
use crate::store::retry::STORE_TIMEOUT;
use crate::store::{ByteStream, Guard, task_failure};

/// The mode of new files, before a umask or a default ACL narrows it.
const FILE_MODE: u32 = 0o666;
/// The most bytes of a file that the client queues: 100 packets to be sent, and 100 to be acknowledged.
pub const CLIENT_QUEUE_BYTES: usize = 200 * (64 << 10);

/// The write of one file.
struct Write {
    hdfs: Hdfs,
    path: String,
    draft: String,
    /// About the most that the client may queue.
    buffer_bytes: usize,
    guard: Guard,
    /// Cancelled when the caller no longer waits.
    abandoned: CancellationToken,
}

impl Hdfs {
    /// Writes a file, and returns its size.
    ///
    /// The work is a task of its own, so that it closes and removes its draft even if this future is dropped. A writer
    /// that was only dropped would keep its DataNode's connection alive for ever, with heartbeats.
    pub(super) async fn write_file(
        &self,
        path: &str,
        content: ByteStream,
        buffer_bytes: usize,
        guard: &Guard,
    ) -> Result<u64> {
        let (hdfs, guard, abandoned) = (self.clone(), guard.clone(), CancellationToken::new());
        let _abandon_on_drop = abandoned.clone().drop_guard();
        let (path, draft) = (path.into(), path::draft_of(path));
        let write = Write { hdfs, path, draft, buffer_bytes, guard, abandoned };
        tokio::spawn(write.run(content)).await.map_err(task_failure)?
    }
}

impl Write {
    async fn run(self, content: ByteStream) -> Result<u64> {
        let mut writer = None;
        let write = async { self.publish(writer.insert(self.create_draft().await?), content).await };
        let outcome = write.await;
        if outcome.is_err() {
            let removed = self.hdfs.remove(&self.draft, Guard::NONE).await;
            removed.unwrap_or_else(|failure| tracing::debug!("{failure}"));
            // The caller does not wait for this, since a stalled DataNode may be why the write failed.
            if let Some(mut writer) = writer {
                tokio::spawn(async move { with_timeout(STORE_TIMEOUT, writer.close().boxed()).await });
            }
        }
        outcome
    }

    /// Fills the draft, closes it, and renames it into place.
    async fn publish(&self, writer: &mut FileWriter, content: ByteStream) -> Result<u64> {
        let size = self.fill(writer, content).await?;
        with_timeout(STORE_TIMEOUT, writer.close().boxed()).await.map_err(|error| self.failure(error))?;
        let rename = self.hdfs.rename_into_existing(&self.draft, &self.path, &self.guard);
        if self.unless_abandoned(rename).await? { Ok(size) } else { Err(self.interrupted()) }
    }

    async fn create_draft(&self) -> Result<FileWriter> {
        let Self { hdfs, draft, guard, .. } = self;
        self.unless_abandoned(hdfs.make_folder(path::parent(draft), guard)).await?;
        // It overwrites, because a request that timed out may have made the file. It makes no folders, because the
        // NameNode would give them their parent's mode, whatever the umask.
        let options = WriteOptions::default().permission(FILE_MODE).overwrite(true).create_parent(false);
        let hdfs_path = absolute(draft);
        let writer = hdfs.change("write", draft, guard, |client| client.create(&hdfs_path, &options).boxed());
        writer.await?.ok_or_else(|| self.interrupted())
    }

    /// Writes and syncs all of `content`, and returns its size.
    async fn fill(&self, writer: &mut FileWriter, mut content: ByteStream) -> Result<u64> {
        let (mut size, mut unsynced_bytes) = (0, 0);
        while let Some(chunk) = self.unless_abandoned(content.try_next()).await? {
            // A sync is the only way to wait for the client's queues to empty.
            if self.buffer_bytes < CLIENT_QUEUE_BYTES && unsynced_bytes >= self.buffer_bytes {
                self.sync(writer).await?;
                unsynced_bytes = 0;
            }
            let queued = with_timeout(STORE_TIMEOUT, writer.write_bytes(chunk).boxed()).await;
            let length = queued.map_err(|error| self.failure(error))?;
            size += length as u64;
            unsynced_bytes += length;
        }
        if size > 0 {
            self.sync(writer).await?;
        }
        Ok(size)
    }

    /// Waits until what has been written is on the DataNodes' disks. HDFS cannot do that for an erasure-coded file.
    async fn sync(&self, writer: &mut FileWriter) -> Result<()> {
        match with_timeout(STORE_TIMEOUT, writer.hsync().boxed()).await {
            Err(HdfsError::OperationFailed(cause)) if cause.contains("erasure-coded") => Ok(()),
            outcome => outcome.map_err(|error| self.failure(error)),
        }
    }

    async fn unless_abandoned<T>(&self, step: impl Future<Output = Result<T>>) -> Result<T> {
        let outcome = self.abandoned.run_until_cancelled(step).await;
        outcome.unwrap_or_else(|| Err(FailureKind::Stopped.because("the write was abandoned")))
    }

    fn failure(&self, error: HdfsError) -> Box<Failure> {
        match error {
            HdfsError::FileNotFound(_) => self.interrupted(),
            error => failure("write", &self.hdfs.url, &self.path, &error),
        }
    }

    /// The failure of a write whose folder or draft is gone. Starting again makes both.
    fn interrupted(&self) -> Box<Failure> {
        FailureKind::StoreUnavailable.because(format_args!(
            "cannot write {}/{}: it was removed while it was being written",
            self.hdfs.url, self.path
        ))
    }
}
