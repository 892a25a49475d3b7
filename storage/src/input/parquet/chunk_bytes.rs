//! Fetching a column chunk's stored bytes. The decoder takes a page from each column in turn, so each has its own window.

use std::io::{self, Read};
use std::ops::Range;
use std::sync::Arc;

use bytes::{Buf, Bytes};
use parking_lot::Mutex;
use parquet::errors::{ParquetError, Result};
use parquet::file::reader::{ChunkReader, Length};
use shufflebox_protocol::failure;

use super::budget::Budget;
use crate::input::PieceContext;

/// The least that is fetched for a page's header. It covers the sizes at its start.
const HEADER_BYTES: u64 = 64;

/// Reads a range of the file whole.
pub fn fetch(context: &PieceContext, range: Range<u64>) -> failure::Result<Bytes> {
    let mut bytes = vec![0; (range.end - range.start) as usize];
    context.bytes(range).read_exact(&mut bytes).map_err(|error| context.io_failure(error))?;
    Ok(bytes.into())
}

/// The stored bytes of one column chunk.
pub struct ChunkBytes {
    window: Arc<Window>,
    /// Whether the decoder knows where the pages lie, and so fetches each together with its header.
    is_indexed: bool,
}

impl ChunkBytes {
    /// The chunk ends at the offset `end`, and is fetched `read_ahead` bytes at a time.
    pub fn new(budget: &Arc<Budget>, end: u64, read_ahead: u64, is_indexed: bool) -> Self {
        let end = end.min(budget.context.piece.file.size);
        Self {
            window: Arc::new(Window { budget: budget.clone(), end, read_ahead, held: Mutex::default() }),
            is_indexed,
        }
    }
}

/// The part of a chunk that has been fetched ahead.
struct Window {
    budget: Arc<Budget>,
    /// Where the chunk ends in the file.
    end: u64,
    read_ahead: u64,
    /// The file offset of the fetched bytes, and the bytes.
    held: Mutex<(u64, Bytes)>,
}

impl Window {
    /// At least `length` bytes from `start`.
    fn at(&self, start: u64, length: u64) -> Result<Bytes> {
        let end = start.checked_add(length).filter(|&end| end <= self.end);
        let end =
            end.ok_or_else(|| ParquetError::General("a page goes past the end of its column".into()))?;
        let (offset, bytes) = &mut *self.held.lock();
        if *offset <= start && end <= *offset + bytes.len() as u64 {
            return Ok(bytes.slice((start - *offset) as usize..));
        }
        let range = start..end.max(start + self.read_ahead).min(self.end);
        let fetched =
            self.budget.check_one(length, "a page").and_then(|()| fetch(&self.budget.context, range));
        let fetched = fetched.map_err(|failure| self.budget.fail(failure))?;
        // A page that is larger than the window is not kept once it has been unpacked.
        (*offset, *bytes) =
            (start, if length > self.read_ahead.max(HEADER_BYTES) { Bytes::new() } else { fetched.clone() });
        Ok(fetched)
    }

    /// The bytes from `start` that are already fetched. If they are fewer than `HEADER_BYTES`, it fetches more.
    fn some(&self, start: u64) -> Result<Bytes> {
        self.at(start, self.end.saturating_sub(start).clamp(1, HEADER_BYTES))
    }

    /// Checks the size that a page's header says it unpacks to, which the decoder would allocate unchecked.
    fn check_header(&self, header: &[u8]) -> Result<()> {
        // In Thrift's compact form, the page's type comes first and then that size, which is a zigzag varint.
        let [0x15, 0..0x80, 0x15, size @ ..] = header else {
            return Err(ParquetError::General("a page has no header".into()));
        };
        let length = size.iter().take_while(|byte| **byte >= 0x80).count() + 1;
        let digits = size.iter().take(length).rev();
        let zigzag =
            digits.fold(0u64, |sum, byte| sum.saturating_mul(128).saturating_add((byte & 0x7f).into()));
        self.budget.check_next_page(zigzag / 2).map_err(|failure| self.budget.fail(failure))
    }
}

impl Length for ChunkBytes {
    fn len(&self) -> u64 {
        self.window.end
    }
}

impl ChunkReader for ChunkBytes {
    type T = HeaderReader;

    fn get_read(&self, start: u64) -> Result<HeaderReader> {
        Ok(HeaderReader { window: self.window.clone(), start, position: start, at_hand: Bytes::new() })
    }

    fn get_bytes(&self, start: u64, length: usize) -> Result<Bytes> {
        let bytes = self.window.at(start, length as u64)?.slice(..length);
        if self.is_indexed {
            self.window.check_header(&bytes)?;
        }
        Ok(bytes)
    }
}

/// A stream of one page's header, which is all that the decoder reads as a stream.
pub struct HeaderReader {
    window: Arc<Window>,
    start: u64,
    position: u64,
    /// The bytes from `position` on that have been fetched.
    at_hand: Bytes,
}

impl Read for HeaderReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.at_hand.is_empty() {
            self.at_hand = self.window.some(self.position)?;
        }
        if self.position == self.start {
            self.window.check_header(&self.at_hand)?;
        }
        let length = buffer.len().min(self.at_hand.len());
        self.at_hand.copy_to_slice(&mut buffer[..length]);
        self.position += length as u64;
        Ok(length)
    }
}
