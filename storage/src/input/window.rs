//! A buffer that slides over a stream, and grows only to hold one record.

use std::io::{self, BufRead, Read};
use std::ops::Range;

use memchr::memmem::Finder;
use shufflebox_protocol::failure::{Failure, Result};

use super::PieceContext;

/// A window's usual size, which is small enough to stay in a core's cache between the read and the scan.
const WINDOW_BYTES: usize = 128 << 10;

/// A buffered stream that a parser can look ahead in. The stream is a file, or a decoder that reads another window.
///
/// ```text
/// buffer:  |    taken    |    bytes()    |    free    |
///          0           start            end
/// ```
pub struct Window {
    pub context: PieceContext,
    /// Whether the stream is decoded from the whole file, so that its offsets cannot be compared with a piece's range.
    pub is_whole_file: bool,
    stream: Box<dyn Read + Send>,
    buffer: Vec<u8>,
    start: usize,
    end: usize,
    /// The offset of `buffer[start]` in the stream.
    offset: u64,
    is_last: bool,
}

impl Window {
    /// A window on the file as it is stored, from the start of `expected`. It can be read past the end of that.
    pub fn on_file(context: &PieceContext, expected: Range<u64>) -> Self {
        let stream = Box::new(context.bytes(expected.clone()));
        let mut window = Self::new(context, stream, expected.end - expected.start);
        window.offset = expected.start;
        window
    }

    /// A window on what `decoder` makes of the whole file, or of one of its blocks.
    pub fn on_decoder(context: &PieceContext, decoder: impl Read + Send + 'static) -> Self {
        let expected_bytes = context.piece.file.size.saturating_mul(8);
        Self { is_whole_file: true, ..Self::new(context, Box::new(decoder), expected_bytes) }
    }

    /// A window on bytes that are in memory already.
    pub fn on_bytes(context: &PieceContext, buffer: Vec<u8>) -> Self {
        let (context, stream, end) = (context.clone(), Box::new(io::empty()), buffer.len());
        Self { context, is_whole_file: false, stream, buffer, start: 0, end, offset: 0, is_last: true }
    }

    /// `expected_bytes` spares a small file a large buffer.
    fn new(context: &PieceContext, stream: Box<dyn Read + Send>, expected_bytes: u64) -> Self {
        let largest = context.limits.buffer_bytes.clamp(1, WINDOW_BYTES);
        let buffer = vec![0; expected_bytes.saturating_add(4096).min(largest as u64) as usize];
        Self { stream, end: 0, is_last: false, ..Self::on_bytes(context, buffer) }
    }

    /// What has been read and not yet taken.
    #[inline]
    pub fn bytes(&self) -> &[u8] {
        &self.buffer[self.start..self.end]
    }

    /// Where [`Self::bytes`] starts in the stream.
    #[inline]
    pub fn offset(&self) -> u64 {
        self.offset
    }

    /// Whether the stream ends where [`Self::bytes`] does.
    #[inline]
    pub fn is_last(&self) -> bool {
        self.is_last
    }

    /// Moves past the first `length` of [`Self::bytes`], and returns them.
    #[inline]
    pub fn take(&mut self, length: usize) -> &[u8] {
        self.start += length;
        self.offset += length as u64;
        &self.buffer[self.start - length..self.start]
    }

    /// Reads until it holds `length` bytes or the stream ends.
    #[inline]
    pub fn want(&mut self, length: usize) -> Result<()> {
        while self.end - self.start < length && !self.is_last {
            self.slide()?;
        }
        Ok(())
    }

    /// The next `length` bytes, or all that are left, without taking them.
    pub fn peek(&mut self, length: usize) -> Result<&[u8]> {
        self.want(length)?;
        Ok(&self.bytes()[..length.min(self.end - self.start)])
    }

    /// Takes `length` bytes, which the file must have. The caller has checked that they fit in memory.
    #[inline]
    pub fn take_exact(&mut self, length: usize) -> Result<&[u8]> {
        self.want(length)?;
        if self.bytes().len() < length { Err(self.context.cut_short()) } else { Ok(self.take(length)) }
    }

    /// Takes a block of a container file, whose stated `length` may be damaged, or too much for the task's memory.
    pub fn take_block(&mut self, length: u64) -> Result<&[u8]> {
        if self.offset.saturating_add(length) > self.context.piece.file.size {
            return Err(self.context.cut_short());
        }
        self.context.reserve(length, "one of its blocks")?;
        self.take_exact(length as usize)
    }

    /// Takes `N` bytes, which the file must have.
    #[inline]
    pub fn take_array<const N: usize>(&mut self) -> Result<[u8; N]> {
        Ok(self.take_exact(N)?.try_into().expect("that many bytes were taken"))
    }

    /// Passes over `length` bytes, which the file must have, without holding them.
    pub fn skip(&mut self, mut length: u64) -> Result<()> {
        while length > 0 {
            let step = length.min(self.bytes().len().max(1) as u64);
            self.take_exact(step as usize)?;
            length -= step;
        }
        Ok(())
    }

    /// Moves to the next `marker`, and says whether there is one that starts before the offset `end`.
    pub fn skip_to(&mut self, marker: &[u8], end: u64) -> Result<bool> {
        let finder = Finder::new(marker);
        while self.offset < end && self.peek(marker.len())?.len() == marker.len() {
            if let Some(at) = finder.find(self.bytes()) {
                self.take(at);
                return Ok(self.offset < end);
            }
            // The bytes that stay may be the start of a marker.
            self.take(self.bytes().len() + 1 - marker.len());
        }
        Ok(false)
    }

    /// Reads more. A full buffer doubles, so a long record is scanned only a few times.
    pub fn slide(&mut self) -> Result<()> {
        self.buffer.copy_within(self.start..self.end, 0);
        (self.start, self.end) = (0, self.end - self.start);
        if self.end == self.buffer.len() {
            // Growth pauses just above the record limit, which is where a search for a terminator gives up.
            let limit = self.context.limits.record_bytes.saturating_add(4096);
            let size = if self.end < limit { (2 * self.end).min(limit) } else { self.end + self.end / 8 };
            self.buffer.reserve_exact(size - self.end);
            self.buffer.resize(size, 0);
        }
        while self.end < self.buffer.len() && !self.is_last {
            let length =
                self.stream.read(&mut self.buffer[self.end..]).map_err(|it| self.context.io_failure(it))?;
            self.end += length;
            self.is_last = length == 0;
        }
        Ok(())
    }
}

/// Adapts a window to `Read`, for a library's decoder. `Window` does not implement `Read` itself, because that trait's
/// `take` and `bytes` would hide the window's own.
pub struct WindowReader(pub Window);

impl Read for WindowReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.fill_buf()?.read(buffer)?;
        self.consume(length);
        Ok(length)
    }
}

impl BufRead for WindowReader {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        self.0.want(1).map_err(as_io_error)?;
        Ok(self.0.bytes())
    }

    fn consume(&mut self, length: usize) {
        self.0.take(length);
    }
}

/// Wraps a failure so that it passes through a decoder. [`PieceContext::io_failure`] unwraps it.
#[expect(clippy::boxed_local, reason = "failures are always boxed")]
pub fn as_io_error(failure: Box<Failure>) -> io::Error {
    io::Error::other(*failure)
}
