//! The interface between the parsers and the stores that hold their input.
//!
//! Parsers run in a runner, which has no store and can open no file. So they get their bytes from a [`FileSource`]. In
//! the runner that is a proxy to the worker, and in the worker it is the job's [`Stores`].

use std::ops::Range;

use bytes::{Buf, Bytes};
use futures::StreamExt;
use shufflebox_protocol::failure::{FailureKind, Result};
use shufflebox_protocol::store::InputFile;
use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;

use crate::Stores;
use crate::store::{CHUNK_BYTES, PinnedFile};

/// Gives the bytes of input files, to a thread that may block.
pub trait FileSource: Send + Sync {
    /// Finds out how a file is to be read.
    fn open_input(&self, file: &InputFile) -> Result<OpenedFile>;

    /// Starts to fetch a range, and keeps up to about `buffer_bytes` ahead of its reader.
    fn fetch(&self, file: &InputFile, range: Range<u64>, buffer_bytes: usize) -> Result<Box<dyn Fetch>>;
}

/// Where the bytes of an input file come from.
pub enum OpenedFile {
    /// It lies on this machine, whose kernel reads ahead.
    Local(PinnedFile),
    /// It is [small](super::SmallFiles), and this is all of it.
    Whole(Vec<u8>),
    /// Its ranges must be fetched.
    Remote,
}

/// A range of a file that is being fetched.
pub trait Fetch: Send {
    /// Waits for the next bytes, and returns how many it put in `buffer`. Do not call it after the range's last byte.
    fn read(&mut self, buffer: &mut [u8]) -> Result<usize>;
}

impl Stores {
    /// Opens a file, if it lies on this machine.
    pub fn open_local(&self, file: &InputFile) -> Result<Option<PinnedFile>> {
        self.get(&file.location.store)?.as_local().map(|local| local.pin(file)).transpose()
    }
}

/// A thread that calls `fetch` must have entered a tokio runtime.
impl FileSource for Stores {
    fn open_input(&self, file: &InputFile) -> Result<OpenedFile> {
        Ok(self.open_local(file)?.map_or(OpenedFile::Remote, OpenedFile::Local))
    }

    fn fetch(&self, file: &InputFile, range: Range<u64>, buffer_bytes: usize) -> Result<Box<dyn Fetch>> {
        let (sender, chunks) = mpsc::channel((buffer_bytes / CHUNK_BYTES).clamp(1, 8));
        let mut content = self.get(&file.location.store)?.read(file, range);
        let task = tokio::spawn(async move {
            while let Some(chunk) = content.next().await
                && sender.send(chunk).await.is_ok()
            {}
        });
        Ok(Box::new(ReadAhead { chunks, chunk: Bytes::new(), _task: AbortOnDropHandle::new(task) }))
    }
}

/// A range that the runtime fetches while the guest computes.
struct ReadAhead {
    chunks: mpsc::Receiver<Result<Bytes>>,
    chunk: Bytes,
    _task: AbortOnDropHandle<()>,
}

impl Fetch for ReadAhead {
    fn read(&mut self, buffer: &mut [u8]) -> Result<usize> {
        while self.chunk.is_empty() {
            let chunk = self.chunks.blocking_recv();
            self.chunk =
                chunk.ok_or_else(|| FailureKind::Stopped.because("the worker is shutting down"))??;
        }
        let length = buffer.len().min(self.chunk.len());
        self.chunk.copy_to_slice(&mut buffer[..length]);
        Ok(length)
    }
}
