//! A piece's file, as a stream of bytes for a thread that blocks.

use std::io;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use bytes::{Buf, Bytes};
use futures::StreamExt;
use shufflebox_protocol::failure::{Failure, FailureKind, Fallible, Place};
use shufflebox_protocol::plan::Piece;
use shufflebox_protocol::spec::Limit;
use shufflebox_protocol::units::Size;
use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;

use super::ReadLimits;
use crate::Store;
use crate::store::{CHUNK_BYTES, PinnedFile};

/// The least that is fetched past a range's end, where its last record usually ends.
const OVERRUN: u64 = 16 << 10;

/// One piece, and what it takes to read it.
#[derive(Clone)]
pub struct Reading {
    store: Store,
    pub piece: Arc<Piece>,
    pub limits: ReadLimits,
    fetched: Arc<AtomicU64>,
}

impl Reading {
    pub fn new(store: &Store, piece: &Piece, limits: ReadLimits) -> Self {
        Self { store: store.clone(), piece: piece.clone().into(), limits, fetched: Arc::default() }
    }

    pub fn length(&self) -> u64 {
        self.piece.end - self.piece.start
    }

    pub fn progress(&self) -> u64 {
        self.fetched.load(Ordering::Relaxed).min(self.length())
    }

    /// The file from the start of `expected`. It can be read past the end, but is not fetched far ahead there.
    pub fn bytes(&self, expected: Range<u64>) -> Fallible<FileBytes> {
        let source = match self.store.as_local() {
            Some(local) => Source::Local(local.pin(&self.piece.file)?),
            None => Source::Remote(None),
        };
        Ok(FileBytes { reading: self.clone(), source, position: expected.start, expected_end: expected.end })
    }

    pub fn failure(&self, fault: impl std::fmt::Display) -> Box<Failure> {
        FailureKind::Input.because(format_args!("cannot read {}: {fault}", self.piece.file.shown))
    }

    /// A store's failure comes through decoders unchanged. Any other error is a decoder's own.
    pub fn io_failure(&self, error: io::Error) -> Box<Failure> {
        match error.downcast::<Failure>() {
            Ok(failure) => failure.into(),
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => self.failure("it is cut short"),
            Err(error) => self.failure(error),
        }
    }

    pub fn too_large(&self, offset: u64) -> Box<Failure> {
        let limit = Size(self.limits.record_bytes as u64);
        self.at(offset, Limit::RecordBytes.exceeded(format_args!("the record is larger than {limit}")))
    }

    pub fn at(&self, offset: u64, mut failure: Box<Failure>) -> Box<Failure> {
        failure.place = Some(Place::Record { file: self.piece.file.shown.clone(), offset });
        failure
    }
}

pub struct FileBytes {
    reading: Reading,
    source: Source,
    position: u64,
    expected_end: u64,
}

enum Source {
    /// The kernel reads ahead.
    Local(PinnedFile),
    Remote(Option<ReadAhead>),
}

impl FileBytes {
    /// Past the expected end, each step is as long as all those before it.
    fn step_end(&self) -> u64 {
        let overrun = self.position.saturating_sub(self.expected_end).max(OVERRUN);
        self.position.max(self.expected_end).saturating_add(overrun).min(self.reading.piece.file.size)
    }

    fn fetch(&mut self, buffer: &mut [u8]) -> Fallible<usize> {
        let step = self.position..self.step_end();
        let length = buffer.len().min(step.end.saturating_sub(step.start).try_into().unwrap_or(usize::MAX));
        match &mut self.source {
            _ if length == 0 => Ok(0),
            Source::Local(file) => file.read_exact_at(&mut buffer[..length], step.start).map(|()| length),
            Source::Remote(ahead) => {
                ahead.take_if(|ahead| ahead.end == step.start);
                ahead.get_or_insert_with(|| ReadAhead::start(&self.reading, step)).read(buffer)
            }
        }
    }
}

impl io::Read for FileBytes {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.fetch(buffer).map_err(|failure| io::Error::other(*failure))?;
        self.position += length as u64;
        self.reading.fetched.fetch_add(length as u64, Ordering::Relaxed);
        Ok(length)
    }
}

/// A range that the runtime fetches while the guest computes.
struct ReadAhead {
    chunks: mpsc::Receiver<Fallible<Bytes>>,
    chunk: Bytes,
    end: u64,
    _task: AbortOnDropHandle<()>,
}

impl ReadAhead {
    fn start(reading: &Reading, range: Range<u64>) -> Self {
        let (sender, chunks) = mpsc::channel((reading.limits.buffer_bytes / CHUNK_BYTES).clamp(1, 8));
        let (end, mut content) = (range.end, reading.store.read(&reading.piece.file, range));
        let task = tokio::spawn(async move {
            while let Some(chunk) = content.next().await
                && sender.send(chunk).await.is_ok()
            {}
        });
        Self { chunks, chunk: Bytes::new(), end, _task: AbortOnDropHandle::new(task) }
    }

    fn read(&mut self, buffer: &mut [u8]) -> Fallible<usize> {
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
