//! Writing a file to a served home as it is made, with no copy on the worker's disk.

use std::io::{self, Write};
use std::time::Duration;

use bytes::Bytes;
use reqwest::Body;
use shufflebox_protocol::api::MAX_CHUNK;
use shufflebox_protocol::client::CHUNKS_IN_FLIGHT;
use shufflebox_protocol::draft::{DIRECT_BACKLOG, Draft};
use shufflebox_protocol::failure::{FailureKind, Result};
use tokio::runtime::Handle;
use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;

use super::backlog::Backlog;
use super::{Served, failure};
use crate::buffer_pool::{Buffer, BufferPool};

/// The chunks that a coordinator may not have written when it dies: those in flight, one that waits, and one in hand.
const UNWRITTEN_CHUNKS: usize = CHUNKS_IN_FLIGHT + 2;
/// Besides those, one chunk is being filled and one waits in the channel.
const CHUNKS_HELD: usize = UNWRITTEN_CHUNKS + 2;
/// How often in a row an upload may break off at the same place.
const MAX_TRIES: u32 = 4;
const RETRY_PAUSE: Duration = Duration::from_millis(500);

/// A file in a served home, written through an upload that runs beside the writer, and goes on after a restart of the
/// coordinator. Dropping it cancels the upload.
///
/// `flush` ends the file, so it must be called once and last.
/// It blocks, so it needs a thread of its own that has entered a tokio runtime.
pub struct ServedFile {
    /// The upload and the channel that feeds it, until the file has ended.
    upload: Option<(AbortOnDropHandle<Result<()>>, mpsc::Sender<Bytes>)>,
    chunk_bytes: usize,
    buffers: BufferPool,
    /// The chunk that is being filled, from its first byte on.
    unsent: Option<Buffer>,
}

impl ServedFile {
    /// Starts the file at `path`, with at most `buffer_bytes` in memory. Unless `is_read_soon`, the file bypasses the
    /// coordinator's page cache, provided that `buffer_bytes` covers the longer backlog that this needs.
    pub fn new(home: Served, path: String, buffer_bytes: usize, is_read_soon: bool) -> Self {
        let chunk_bytes = (buffer_bytes / CHUNKS_HELD).clamp(1, MAX_CHUNK.bytes());
        let direct_chunks = DIRECT_BACKLOG.bytes().div_ceil(chunk_bytes);
        let direct = !is_read_soon && (CHUNKS_HELD + direct_chunks) * chunk_bytes <= buffer_bytes;
        let backlog_chunks = UNWRITTEN_CHUNKS + if direct { direct_chunks } else { 0 };
        let (sender, receiver) = mpsc::channel(1);
        let draft = Draft { id: fastrand::u64(..), direct, ..Draft::default() };
        let task =
            tokio::spawn(upload(home, path, Backlog::new(receiver, backlog_chunks, draft), chunk_bytes));
        let upload = Some((AbortOnDropHandle::new(task), sender));
        Self { upload, chunk_bytes, buffers: BufferPool::default(), unsent: None }
    }

    fn send(&mut self) -> io::Result<()> {
        let chunk = self.unsent.take().map(Bytes::from).unwrap_or_default();
        match &self.upload {
            Some((_, sender)) if Handle::current().block_on(sender.send(chunk)).is_ok() => Ok(()),
            // The upload stops reading only when it has failed, and its failure is the one to report.
            _ => self.finish().and(Err(io::ErrorKind::BrokenPipe.into())),
        }
    }

    /// Ends the content, and waits for the upload's outcome.
    fn finish(&mut self) -> io::Result<()> {
        let (task, sender) = self.upload.take().ok_or(io::ErrorKind::BrokenPipe)?;
        drop(sender);
        let stopped = |_| Err(FailureKind::Stopped.because("the worker is shutting down"));
        Handle::current().block_on(task).unwrap_or_else(stopped).map_err(|failure| io::Error::other(*failure))
    }
}

/// Sends a file, and starts again from its backlog whenever the upload is lost.
async fn upload(home: Served, path: String, backlog: Backlog, chunk_bytes: usize) -> Result<()> {
    let (mut offset, mut tries) = (0, 0);
    loop {
        let (draft, content) = backlog.replay();
        tries = if draft.offset == offset { tries + 1 } else { 1 };
        offset = draft.offset;
        match home.client()?.write_home(&path, draft, Body::wrap_stream(content), chunk_bytes).await {
            Err(error) if error.is_transient() && tries < MAX_TRIES => {
                tracing::debug!("going on with a file after: {error}");
                tokio::time::sleep(RETRY_PAUSE).await;
            }
            outcome => return outcome.map_err(|error| failure("write output", error)),
        }
    }
}

impl Write for ServedFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.unsent.as_ref().is_some_and(|unsent| unsent.len() == self.chunk_bytes) {
            self.send()?;
        }
        let unsent = self.unsent.get_or_insert_with(|| self.buffers.take_empty(self.chunk_bytes));
        let room = self.chunk_bytes - unsent.len();
        unsent.write(&bytes[..bytes.len().min(room)])
    }

    /// Ends the file, and returns when all of it is on the coordinator's disk.
    fn flush(&mut self) -> io::Result<()> {
        self.send().and_then(|()| self.finish())
    }
}
