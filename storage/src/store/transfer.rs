//! Moving a file's bytes into and out of a store.

use std::future::ready;
use std::ops::Range;
use std::path::Path;

use bytes::Bytes;
use futures::future::BoxFuture;
use futures::{StreamExt, TryStreamExt, stream};
use shufflebox_protocol::failure::{Failure, FailureKind, Result};
use shufflebox_protocol::store::InputFile;
use tokio_util::io::ReaderStream;

use super::retry::{STORE_TIMEOUT, retry};
use super::{ByteStream, EntryKind, Store};

/// About the most that a store delivers at once.
pub(crate) const CHUNK_BYTES: usize = 512 << 10;
const TRIES_OF_CHANGING_FILE: u32 = 5;

impl Store {
    /// Streams a range of a file, resuming after a broken connection. Fails if the file is no longer the version
    /// that was listed.
    pub fn read(&self, file: &InputFile, range: Range<u64>) -> ByteStream {
        let remaining = range.start..range.end.min(file.size);
        let reader = RangeReader { store: self.clone(), file: file.clone(), remaining };
        let chunks = stream::try_unfold((reader, None), |(mut reader, mut reply)| async move {
            if reader.remaining.is_empty() {
                return Ok(None);
            }
            let (chunk, reply) = retry(|| reader.next_chunk(reply.take())).await?;
            reader.remaining.start += chunk.len() as u64;
            Ok(Some((chunk, (reader, Some(reply)))))
        });
        chunks.boxed()
    }

    /// The whole of a file, or `None` if it is missing or larger than `max_bytes`.
    pub(crate) async fn read_small(&self, path: &str, max_bytes: u64) -> Result<Option<Vec<u8>>> {
        let content = self.read_start(path, max_bytes + 1).await?;
        Ok(content.filter(|content| content.len() as u64 <= max_bytes))
    }

    /// Up to `max_bytes` of a file, or `None` if it is missing. It starts again if another job replaces or removes
    /// the file meanwhile.
    pub(crate) async fn read_start(&self, path: &str, max_bytes: u64) -> Result<Option<Vec<u8>>> {
        let mut tries_left = TRIES_OF_CHANGING_FILE;
        loop {
            let entry = self.stat(path).await?.filter(|entry| entry.kind == EntryKind::File);
            let Some(entry) = entry else { return Ok(None) };
            tries_left -= 1;
            match self.read(&entry.to_input("", path), 0..max_bytes).try_collect::<Vec<_>>().await {
                Err(failure) if failure.kind == FailureKind::Input && tries_left > 0 => {}
                chunks => return Ok(Some(chunks?.concat())),
            }
        }
    }

    /// Makes or replaces a file, durably, and returns its size. Nothing is changed if `content` fails.
    pub async fn write(&self, path: &str, content: ByteStream) -> Result<u64> {
        if path.is_empty() {
            return Err(FailureKind::Output.because("a file needs a name"));
        }
        self.backend_to_change(path)?.write(path, content, &self.guard).await
    }

    /// Copies a file from this machine's disk. Unlike [`Self::write`], it can start again after a transient failure.
    pub(crate) fn upload<'a>(&'a self, path: &'a str, from: &'a Path) -> BoxFuture<'a, Result<()>> {
        Box::pin(retry(move || async move {
            let content = open_scratch_file(from).await?;
            match self.backend_for(path)?.as_served() {
                Some(served) => served.write(path, content).await,
                None => self.write(path, content).await.map(drop),
            }
        }))
    }
}

/// Content that is already in memory, as a stream of one chunk.
pub(crate) fn once(content: impl Into<Bytes>) -> ByteStream {
    stream::once(ready(Ok(content.into()))).boxed()
}

/// The content of a file on this machine's disk.
async fn open_scratch_file(path: &Path) -> Result<ByteStream> {
    let failure = |error| FailureKind::Disk.because(format_args!("cannot read a scratch file: {error}"));
    let file = tokio::fs::File::open(path).await.map_err(failure)?;
    Ok(ReaderStream::with_capacity(file, 2 * CHUNK_BYTES).map_err(failure).boxed())
}

/// The progress of one [`Store::read`].
struct RangeReader {
    store: Store,
    file: InputFile,
    /// The part of the range that has not been delivered.
    remaining: Range<u64>,
}

impl RangeReader {
    /// Takes the next chunk from `reply`, or with none from a new request for all that remains. Returns the chunk and
    /// the rest of the reply.
    async fn next_chunk(&self, reply: Option<ByteStream>) -> Result<(Bytes, ByteStream)> {
        let receive = async {
            let mut reply = match reply {
                Some(reply) => reply,
                None => {
                    let backend = self.store.backend_for(&self.file.location.path)?;
                    backend.read(&self.file, self.remaining.clone()).await?
                }
            };
            let mut chunk =
                reply.try_next().await?.ok_or_else(|| self.unavailable("the store's answer ended early"))?;
            chunk.truncate(usize::try_from(self.remaining.end - self.remaining.start).unwrap_or(usize::MAX));
            Ok((chunk, reply))
        };
        let outcome = tokio::time::timeout(STORE_TIMEOUT, receive).await;
        outcome.unwrap_or_else(|_| Err(self.unavailable("the store stopped answering")))
    }

    fn unavailable(&self, cause: &str) -> Box<Failure> {
        FailureKind::StoreUnavailable.because(format_args!("cannot read {}: {cause}", self.file.shown))
    }
}
