//! A piece's file, as a blocking stream of bytes.

use std::io;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use shufflebox_protocol::failure::{Failure, FailureKind, Place, Result};
use shufflebox_protocol::plan::Piece;
use shufflebox_protocol::spec::Limit;
use shufflebox_protocol::units::Size;

use super::source::{Fetch, FileSource, OpenedFile};
use super::window::as_io_error;
use super::{FooterCache, ReadLimits};

/// The least that is fetched past a range's end, where its last record usually ends.
const OVERRUN: u64 = 16 << 10;

/// What every parser is given: the piece to read, where its bytes come from, and the limits. Clones share the same progress.
#[derive(Clone)]
pub struct PieceContext {
    source: Arc<dyn FileSource>,
    file: Arc<OpenedFile>,
    pub piece: Arc<Piece>,
    pub limits: ReadLimits,
    /// See [`super::SplitReader::set_sampling`].
    pub is_sample: bool,
    pub footers: FooterCache,
    /// Bytes read from the file so far, including any outside the piece.
    fetched: Arc<AtomicU64>,
    borrows_sort_memory: Arc<AtomicBool>,
}

impl PieceContext {
    pub fn open(source: &Arc<dyn FileSource>, piece: &Piece, limits: ReadLimits) -> Result<Self> {
        Ok(Self {
            source: source.clone(),
            file: source.open_input(&piece.file)?.into(),
            piece: piece.clone().into(),
            limits,
            is_sample: false,
            footers: FooterCache::default(),
            fetched: Arc::default(),
            borrows_sort_memory: Arc::default(),
        })
    }

    /// Whether [`Self::reserve`] has granted more than the I/O share of memory.
    pub fn borrows_sort_memory(&self) -> bool {
        self.borrows_sort_memory.load(Ordering::Relaxed)
    }

    /// The piece's size in the file.
    pub fn length(&self) -> u64 {
        self.piece.end - self.piece.start
    }

    /// About how much of [`Self::length`] has been read.
    pub fn progress(&self) -> u64 {
        self.fetched.load(Ordering::Relaxed).min(self.length())
    }

    /// A stream of the file from the start of `expected`. It can be read past that range's end, with less read-ahead.
    pub fn bytes(&self, expected: Range<u64>) -> FileBytes {
        FileBytes {
            context: self.clone(),
            request: None,
            position: expected.start,
            expected_end: expected.end,
        }
    }

    /// A failure of the whole file, which skipping bad records cannot avoid.
    pub fn failure(&self, fault: impl std::fmt::Display) -> Box<Failure> {
        FailureKind::Input.because(format_args!("cannot read {}: {fault}", self.piece.file.shown))
    }

    pub fn cut_short(&self) -> Box<Failure> {
        self.failure("it is cut short")
    }

    /// Accounts for a decompressor's window or block, named by `what`, or refuses it if the container is too small.
    pub fn reserve(&self, bytes: u64, what: &str) -> Result<()> {
        if bytes > self.limits.decompressor_bytes as u64 {
            return Err(self.too_little_memory(what));
        }
        if bytes > self.limits.buffer_bytes as u64 {
            self.borrows_sort_memory.store(true, Ordering::Relaxed);
        }
        Ok(())
    }

    pub fn too_little_memory(&self, what: &str) -> Box<Failure> {
        let (file, limit) = (&self.piece.file.shown, Size(self.limits.decompressor_bytes as u64));
        Limit::Memory.exceeded(format_args!(
            "cannot read {file}: {what} is larger than {limit}, which is a quarter of the task's memory"
        ))
    }

    /// Turns an I/O error into a failure. A wrapped failure of the store is unwrapped, and any other error is a
    /// decoder's.
    pub fn io_failure(&self, error: io::Error) -> Box<Failure> {
        match error.downcast::<Failure>() {
            Ok(failure) => failure.into(),
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => self.cut_short(),
            Err(error) => self.failure(error),
        }
    }

    /// The failure for a record at `offset` that is over the limit.
    pub fn too_large(&self, offset: u64) -> Box<Failure> {
        let limit = Size(self.limits.record_bytes as u64);
        self.at(offset, Limit::RecordBytes.exceeded(format_args!("the record is larger than {limit}")))
    }

    /// Adds the place of a record to a failure.
    pub fn at(&self, offset: u64, mut failure: Box<Failure>) -> Box<Failure> {
        failure.place = Some(Place::Record { file: self.piece.file.shown.clone(), offset });
        failure
    }
}

/// A file as it is stored, read forwards from some offset.
pub struct FileBytes {
    context: PieceContext,
    /// The request to the store that is in progress, and where it ends.
    request: Option<(Box<dyn Fetch>, u64)>,
    position: u64,
    expected_end: u64,
}

impl FileBytes {
    /// Where the next request to the store ends. Past the expected end the requests double in length, so that finishing
    /// a short record fetches little, and a long one takes few requests.
    fn request_end(&self) -> u64 {
        let overrun = self.position.saturating_sub(self.expected_end).max(OVERRUN);
        self.position.max(self.expected_end).saturating_add(overrun).min(self.context.piece.file.size)
    }

    fn fetch(&mut self, buffer: &mut [u8]) -> Result<usize> {
        let step = self.position..self.request_end();
        let length = buffer.len().min(step.end.saturating_sub(step.start).try_into().unwrap_or(usize::MAX));
        let PieceContext { source, file, piece, limits, .. } = &self.context;
        match &**file {
            _ if length == 0 => Ok(0),
            OpenedFile::Local(file) => file.read_exact_at(&mut buffer[..length], step.start).map(|()| length),
            OpenedFile::Whole(content) => {
                buffer[..length].copy_from_slice(&content[step.start as usize..][..length]);
                Ok(length)
            }
            OpenedFile::Remote => {
                self.request.take_if(|(_, end)| *end == step.start);
                let (fetch, _) = match &mut self.request {
                    Some(request) => request,
                    none => {
                        none.insert((source.fetch(&piece.file, step.clone(), limits.buffer_bytes)?, step.end))
                    }
                };
                fetch.read(buffer)
            }
        }
    }
}

impl io::Read for FileBytes {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.fetch(buffer).map_err(as_io_error)?;
        self.position += length as u64;
        self.context.fetched.fetch_add(length as u64, Ordering::Relaxed);
        Ok(length)
    }
}
