//! A Parquet file's bytes. The decoder asks for a page at a time from each column in turn, so each has a window.

use std::collections::VecDeque;
use std::io::{self, Read};
use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;
use parquet::arrow::ProjectionMask;
use parquet::file::metadata::RowGroupMetaData;
use parquet::file::reader::{ChunkReader, Length};
use shufflebox_protocol::failure::{Failure, Fallible};
use shufflebox_protocol::spec::Limit;

use crate::input::Reading;

const MAX_WINDOW_BYTES: usize = 4 << 20;

#[derive(Clone)]
pub struct Pages {
    reading: Reading,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    /// Where each wanted column chunk ends, in order. No window reaches past one.
    chunk_ends: Vec<u64>,
    columns: usize,
    /// Each with its offset. The one that was used last is at the back.
    windows: VecDeque<(u64, Bytes)>,
    failure: Option<Box<Failure>>,
}

impl Pages {
    pub fn new(reading: &Reading) -> Self {
        Self { reading: reading.clone(), state: Arc::default() }
    }

    pub fn reading(&self) -> &Reading {
        &self.reading
    }

    pub fn expect(&self, groups: &[RowGroupMetaData], wanted: &ProjectionMask) {
        let mut state = self.state.lock();
        for (_, chunk) in groups
            .iter()
            .flat_map(|it| it.columns().iter().enumerate())
            .filter(|it| wanted.leaf_included(it.0))
        {
            let (start, length) = chunk.byte_range();
            state.chunk_ends.push(start.saturating_add(length));
        }
        state.chunk_ends.sort_unstable();
        state.columns = state.chunk_ends.len() / groups.len().max(1);
    }

    pub fn take_failure(&self) -> Option<Box<Failure>> {
        self.state.lock().failure.take()
    }

    /// At least `length` bytes from `start`.
    fn at(&self, start: u64, length: usize) -> io::Result<Bytes> {
        let end = start
            .checked_add(length as u64)
            .filter(|&end| end <= self.len())
            .ok_or(io::ErrorKind::UnexpectedEof)?;
        let mut state = self.state.lock();
        let touched = state
            .windows
            .iter()
            .position(|(from, bytes)| (*from..=from + bytes.len() as u64).contains(&start));
        let (from, bytes) = match touched.and_then(|index| state.windows.remove(index)) {
            Some((from, bytes)) if end <= from + bytes.len() as u64 => (from, bytes),
            _ => {
                let share = (self.reading.limits.buffer_bytes / state.columns.max(1)).min(MAX_WINDOW_BYTES);
                let chunk_end = state.chunk_ends.get(state.chunk_ends.partition_point(|&it| it < end));
                let window_end = chunk_end.map_or(end, |&it| it.min(end + share as u64).min(self.len()));
                (start, self.fetch(start, length, window_end).map_err(|failure| state.fail(failure))?)
            }
        };
        if state.windows.len() > state.columns {
            state.windows.pop_front();
        }
        state.windows.push_back((from, bytes.clone()));
        Ok(bytes.slice((start - from) as usize..))
    }

    fn fetch(&self, start: u64, needed: usize, end: u64) -> Fallible<Bytes> {
        self.check_size(needed as u64)?;
        let mut bytes = vec![0; (end - start) as usize];
        self.reading
            .bytes(start..end)?
            .read_exact(&mut bytes)
            .map_err(|error| self.reading.io_failure(error))?;
        Ok(bytes.into())
    }

    fn check_size(&self, bytes: u64) -> Fallible<()> {
        if bytes / 8 <= self.reading.limits.record_bytes as u64 {
            return Ok(());
        }
        let file = &self.reading.piece.file.shown;
        Err(Limit::Memory.exceeded(format_args!("{file} has a page of {bytes} bytes, which is too large")))
    }

    /// The decoder would allocate whatever a page's header says that the page unpacks to.
    fn check_header(&self, start: u64) -> io::Result<()> {
        let header = self.at(start, self.len().saturating_sub(start).min(8) as usize)?;
        // In Thrift's compact form, the page's type and then that size, which is a zigzag varint.
        let [0x15, 0..0x80, 0x15, size @ ..] = &header[..] else {
            return Err(io::Error::other("a page has no header"));
        };
        let length = size.iter().take_while(|byte| **byte >= 0x80).count() + 1;
        let zigzag = size
            .iter()
            .take(length)
            .rev()
            .fold(0u64, |sum, byte| sum.saturating_mul(128).saturating_add((byte & 0x7f).into()));
        self.check_size(zigzag / 2).map_err(|failure| self.state.lock().fail(failure))
    }
}

impl State {
    fn fail(&mut self, failure: Box<Failure>) -> io::Error {
        self.failure = Some(failure);
        io::ErrorKind::Other.into()
    }
}

impl Length for Pages {
    fn len(&self) -> u64 {
        self.reading.piece.file.size
    }
}

impl ChunkReader for Pages {
    type T = Cursor;

    fn get_read(&self, start: u64) -> parquet::errors::Result<Cursor> {
        // Once the footer has been read, the decoder streams nothing but page headers.
        Ok(Cursor { pages: self.clone(), position: start, is_at_header: self.state.lock().columns > 0 })
    }

    fn get_bytes(&self, start: u64, length: usize) -> parquet::errors::Result<Bytes> {
        Ok(self.at(start, length)?.slice(..length))
    }
}

pub struct Cursor {
    pages: Pages,
    position: u64,
    is_at_header: bool,
}

impl Read for Cursor {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if std::mem::take(&mut self.is_at_header) {
            self.pages.check_header(self.position)?;
        }
        let length = (buffer.len() as u64).min(self.pages.len().saturating_sub(self.position)) as usize;
        buffer[..length].copy_from_slice(&self.pages.at(self.position, length)?[..length]);
        self.position += length as u64;
        Ok(length)
    }
}
