//! Staging a file on S3 or HDFS as it is written, with no copy on the worker's disk.

use bytes::Bytes;
use futures::{StreamExt, stream};
use shufflebox_protocol::failure::{FailureKind, Result};
use shufflebox_protocol::store::Staging;
use tokio::runtime::Handle;
use tokio::sync::mpsc;
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

use super::Store;
use super::parts::{Parts, stopped};
use super::staging::StagingPlace;

const CHUNK_BYTES: usize = 128 << 10;
/// Beyond the upload's budget, one chunk is being filled, one waits in the channel, and one may have been read past it.
const CHUNKS_BESIDE_UPLOAD: usize = 3;

/// A file that an upload stages while it is being written. Dropping it calls the upload off, and waits until that has
/// removed what it had sent.
///
/// It blocks, so it needs a thread of its own that has entered a tokio runtime.
pub(crate) struct StreamedFile {
    /// The upload and the channel that feeds it, until the file has ended.
    upload: Option<(JoinHandle<Result<Staging>>, mpsc::Sender<Bytes>)>,
    stop: CancellationToken,
    unsent: Vec<u8>,
}

impl StreamedFile {
    /// Starts a file that holds about `buffer_bytes` in memory, and fails soon after `stop` is cancelled.
    pub fn new(store: Store, place: StagingPlace, buffer_bytes: usize, stop: &CancellationToken) -> Self {
        let ((sender, receiver), stop) = (mpsc::channel(1), stop.child_token());
        let content = stream::try_unfold((receiver, stop.clone()), |(mut receiver, stop)| async move {
            let chunk = stop.run_until_cancelled(receiver.recv()).await.flatten();
            // A file that was called off must not pass for one that has ended.
            if stop.is_cancelled() { Err(stopped()) } else { Ok(chunk.map(|it| (it, (receiver, stop)))) }
        });
        let budget = buffer_bytes.saturating_sub(CHUNKS_BESIDE_UPLOAD * CHUNK_BYTES).max(CHUNK_BYTES);
        let parts = Parts::within(content.boxed(), budget, stop.clone());
        let task = tokio::spawn(async move { store.stage(&place, parts, budget).await });
        Self { upload: Some((task, sender)), stop, unsent: Vec::new() }
    }

    /// Appends to the file. It waits while the upload holds all that it may.
    pub fn write(&mut self, mut bytes: &[u8]) -> Result<()> {
        while !bytes.is_empty() {
            let room = CHUNK_BYTES - self.unsent.len();
            let (first, rest) = bytes.split_at(bytes.len().min(room));
            self.unsent.reserve_exact(room);
            self.unsent.extend_from_slice(first);
            if self.unsent.len() == CHUNK_BYTES {
                self.send()?;
            }
            bytes = rest;
        }
        Ok(())
    }

    /// Ends the file, and returns when all of it is in the store.
    pub fn finish(mut self) -> Result<Staging> {
        self.send().and_then(|()| self.await_upload())
    }

    fn send(&mut self) -> Result<()> {
        let chunk = Bytes::from(std::mem::take(&mut self.unsent));
        match &self.upload {
            Some((_, sender)) if Handle::current().block_on(sender.send(chunk)).is_ok() => Ok(()),
            // The upload stops reading only when it has failed, and its failure is the one to report.
            _ => self.await_upload().and_then(|_| Err(stopped())),
        }
    }

    /// Ends the content, and waits for the upload's outcome.
    fn await_upload(&mut self) -> Result<Staging> {
        let (task, sender) = self.upload.take().ok_or_else(stopped)?;
        drop(sender);
        match Handle::current().block_on(task) {
            Ok(outcome) => outcome,
            Err(error) if error.is_panic() => Err(FailureKind::Internal.because(error)),
            Err(_) => Err(FailureKind::Stopped.because("the worker is shutting down")),
        }
    }
}

impl Drop for StreamedFile {
    fn drop(&mut self) {
        self.stop.cancel();
        // It can only say that it was stopped.
        let _ = self.await_upload();
    }
}
