//! A file that is being written to HDFS.

use bytes::Bytes;
use futures::FutureExt;
use hdfs_native::file::FileWriter;
use hdfs_native::{HdfsError, Result};
use tokio::runtime::Handle;

use super::namenodes::with_timeout;
use crate::store::retry::STORE_TIMEOUT;

/// The client's writer, with a timeout on each call. It is closed however the write ends: one that was only dropped
/// would keep its DataNode's connection alive for ever, with heartbeats.
pub(super) struct Writer(Option<FileWriter>);

impl Writer {
    pub fn new(writer: FileWriter) -> Self {
        Self(Some(writer))
    }

    /// Queues a chunk, and returns its length.
    pub async fn write(&mut self, chunk: Bytes) -> Result<usize> {
        with_timeout(STORE_TIMEOUT, self.inner().write_bytes(chunk).boxed()).await
    }

    /// Waits until what has been written is on the DataNodes' disks. HDFS cannot do that for an erasure-coded file.
    pub async fn sync(&mut self) -> Result<()> {
        match with_timeout(STORE_TIMEOUT, self.inner().hsync().boxed()).await {
            Err(HdfsError::OperationFailed(cause)) if cause.contains("erasure-coded") => Ok(()),
            outcome => outcome,
        }
    }

    pub async fn close(mut self) -> Result<()> {
        let closed = with_timeout(STORE_TIMEOUT, self.inner().close().boxed()).await;
        self.0 = None;
        closed
    }

    fn inner(&mut self) -> &mut FileWriter {
        self.0.as_mut().expect("it is taken only at the end")
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        if let (Some(mut writer), Ok(runtime)) = (self.0.take(), Handle::try_current()) {
            runtime.spawn(async move { with_timeout(STORE_TIMEOUT, writer.close().boxed()).await });
        }
    }
}
