//! Staging a file in a remote store as it is written, with no copy on the worker's disk.

use std::hash::Hasher;

use bytes::Bytes;
use futures::future::BoxFuture;
use futures::stream::{self, BoxStream};
use futures::{FutureExt, StreamExt, TryStreamExt};
use shufflebox_protocol::failure::Result;
use shufflebox_protocol::store::Staging;
use tokio::runtime::Handle;
use tokio::sync::mpsc;
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;
use twox_hash::XxHash3_64;

use super::parts::{Parts, stopped};
use super::staging::StagingPlace;
use super::{Store, task_failure};
use crate::buffer_pool::{Buffer, BufferPool};

/// The size of the chunks for S3 and HDFS.
const CHUNK_BYTES: usize = 128 << 10;
/// The chunks that an upload has not read yet: one is being filled, and one waits in the channel.
pub(super) const UNREAD_CHUNKS: usize = 2;

/// The next piece of a [`StreamedFile`].
pub(super) struct Chunk {
    pub bytes: Bytes,
    /// The checksum of the file up to this chunk's end.
    pub checksum: u64,
}

/// The content of a [`StreamedFile`], as its upload gets it.
pub(super) type Chunks = BoxStream<'static, Result<Chunk>>;

/// A file that an upload stages while it is being written. Dropping it calls the upload off, and waits until that has
/// ended.
///
/// It blocks, so it needs a thread of its own that has entered a tokio runtime.
pub(crate) struct StreamedFile {
    /// The upload and the channel that feeds it, until the file has ended.
    upload: Option<(JoinHandle<Result<Staging>>, mpsc::Sender<Chunk>)>,
    stop: CancellationToken,
    chunk_bytes: usize,
    buffers: BufferPool,
    /// The chunk that is being filled, from its first byte on.
    unsent: Option<Buffer>,
    hasher: XxHash3_64,
}

impl Store {
    /// Starts a file on S3 or HDFS that holds about `buffer_bytes` in memory, and fails soon after `stop` is cancelled.
    /// An upload that fails removes what it had sent.
    pub(crate) fn stream_file(
        &self,
        place: StagingPlace,
        buffer_bytes: usize,
        stop: &CancellationToken,
    ) -> StreamedFile {
        // The upload may read one chunk past its budget.
        let budget = buffer_bytes.saturating_sub((UNREAD_CHUNKS + 1) * CHUNK_BYTES).max(CHUNK_BYTES);
        let store = self.clone();
        StreamedFile::start(CHUNK_BYTES, stop, |chunks, stop| {
            let content = chunks.map_ok(|chunk| chunk.bytes).boxed();
            async move { store.stage(&place, Parts::within(content, budget, stop), budget).await }.boxed()
        })
    }
}

impl StreamedFile {
    /// Spawns `upload`, with the file's content and a token that is cancelled when the file is called off.
    pub(super) fn start(
        chunk_bytes: usize,
        stop: &CancellationToken,
        upload: impl FnOnce(Chunks, CancellationToken) -> BoxFuture<'static, Result<Staging>>,
    ) -> Self {
        let ((sender, receiver), stop) = (mpsc::channel(1), stop.child_token());
        let content = stream::try_unfold((receiver, stop.clone()), |(mut receiver, stop)| async move {
            let chunk = stop.run_until_cancelled(receiver.recv()).await.flatten();
            // A file that was called off must not pass for one that has ended.
            if stop.is_cancelled() { Err(stopped()) } else { Ok(chunk.map(|it| (it, (receiver, stop)))) }
        });
        let task = tokio::spawn(upload(content.boxed(), stop.clone()));
        Self {
            upload: Some((task, sender)),
            stop,
            chunk_bytes,
            buffers: BufferPool::default(),
            unsent: None,
            hasher: XxHash3_64::new(),
        }
    }

    /// Appends to the file. It waits while the upload holds all that it may.
    pub fn write(&mut self, mut bytes: &[u8]) -> Result<()> {
        while !bytes.is_empty() {
            let unsent = self.unsent.get_or_insert_with(|| self.buffers.take_empty(self.chunk_bytes));
            let (first, rest) = bytes.split_at(bytes.len().min(self.chunk_bytes - unsent.len()));
            unsent.extend_from_slice(first);
            self.hasher.write(&unsent[unsent.len() - first.len()..]);
            if unsent.len() == self.chunk_bytes {
                self.send()?;
            }
            bytes = rest;
        }
        Ok(())
    }

    /// Ends the file. When all of it is durable in the store, returns where it is staged, and its checksum.
    pub fn finish(mut self) -> Result<(Staging, u64)> {
        self.send()?;
        Ok((self.await_upload()?, self.hasher.finish()))
    }

    fn send(&mut self) -> Result<()> {
        let bytes = self.unsent.take().map(Bytes::from).unwrap_or_default();
        let chunk = Chunk { bytes, checksum: self.hasher.finish() };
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
        Handle::current().block_on(task).map_err(task_failure)?
    }
}

impl Drop for StreamedFile {
    fn drop(&mut self) {
        self.stop.cancel();
        // It can only say that it was stopped.
        let _ = self.await_upload();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_chunk_has_the_checksum_of_the_file_up_to_its_end() {
        let runtime = tokio::runtime::Runtime::new().unwrap();
        let _entered = runtime.enter();
        let (uploaded, received) = std::sync::mpsc::channel();
        let mut file = StreamedFile::start(3, &CancellationToken::new(), |chunks, _| {
            async move {
                uploaded
                    .send(chunks.map_ok(|it| (it.bytes, it.checksum)).try_collect::<Vec<_>>().await?)
                    .unwrap();
                Ok(Staging::File { path: String::new() })
            }
            .boxed()
        });
        [b"a".as_slice(), b"bcdefg", b"h"].into_iter().for_each(|bytes| file.write(bytes).unwrap());
        let checksum_of = |length| XxHash3_64::oneshot(&b"abcdefgh"[..length]);
        assert_eq!(file.finish().unwrap().1, checksum_of(8));
        let expected = [("abc", 3), ("def", 6), ("gh", 8)].map(|(text, end)| (text.into(), checksum_of(end)));
        assert_eq!(received.recv().unwrap(), expected);
    }
}
