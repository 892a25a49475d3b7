//! Writing a file to a served home as it is made, with no copy on the worker's disk.

use std::io::{self, Write};

use bytes::Bytes;
use futures::{StreamExt, stream};
use shufflebox_protocol::api::MAX_CHUNK;
use shufflebox_protocol::client::CHUNKS_IN_FLIGHT;
use shufflebox_protocol::failure::{FailureKind, Result};
use tokio::runtime::Handle;
use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;

use super::Served;

/// Besides those in flight, one chunk is being filled and one waits in the channel.
const CHUNKS_HELD: usize = CHUNKS_IN_FLIGHT + 2;

/// A file in a served home, written through one upload that runs beside the writer. Dropping it cancels the upload.
///
/// `flush` ends the file, so it must be called once and last.
/// It blocks, so it needs a thread of its own that has entered a tokio runtime.
pub struct ServedFile {
    /// The upload and the channel that feeds it, until the file has ended.
    upload: Option<(AbortOnDropHandle<Result<()>>, mpsc::Sender<Bytes>)>,
    chunk_bytes: usize,
    unsent: Vec<u8>,
}

impl ServedFile {
    /// Starts the file at `path`. It holds at most `buffer_bytes` in memory.
    pub fn new(home: Served, path: String, buffer_bytes: usize) -> Self {
        let chunk_bytes = (buffer_bytes / CHUNKS_HELD).clamp(1, MAX_CHUNK.bytes());
        let (sender, mut receiver) = mpsc::channel(1);
        let content = stream::poll_fn(move |context| receiver.poll_recv(context)).map(Ok).boxed();
        let task = tokio::spawn(async move { home.write_in_chunks(&path, content, chunk_bytes).await });
        Self { upload: Some((AbortOnDropHandle::new(task), sender)), chunk_bytes, unsent: Vec::new() }
    }

    fn send(&mut self) -> io::Result<()> {
        let chunk = Bytes::from(std::mem::take(&mut self.unsent));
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

impl Write for ServedFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.unsent.len() == self.chunk_bytes {
            self.send()?;
        }
        let room = self.chunk_bytes - self.unsent.len();
        self.unsent.reserve_exact(room);
        self.unsent.write(&bytes[..bytes.len().min(room)])
    }

    /// Ends the file, and returns when all of it is on the coordinator's disk.
    fn flush(&mut self) -> io::Result<()> {
        self.send().and_then(|()| self.finish())
    }
}
