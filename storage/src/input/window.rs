//! A buffer that slides over a stream, and grows only to hold one record.

use std::io::Read;

use shufflebox_protocol::failure::Fallible;

use super::Reading;

/// Small enough to stay in a core's cache between the read and the scan.
const WINDOW_BYTES: usize = 128 << 10;

pub struct Window {
    pub reading: Reading,
    stream: Box<dyn Read + Send>,
    buffer: Vec<u8>,
    /// `buffer[start..end]` is what has been read and not taken.
    start: usize,
    end: usize,
    /// Of `buffer[start]`, in the stream.
    offset: u64,
    is_last: bool,
}

impl Window {
    /// `expected_bytes` spares a small file a large buffer.
    pub fn new(reading: &Reading, stream: Box<dyn Read + Send>, offset: u64, expected_bytes: u64) -> Self {
        let size = expected_bytes
            .saturating_add(4096)
            .min(reading.limits.buffer_bytes.clamp(1, WINDOW_BYTES) as u64);
        let buffer = vec![0; size as usize];
        Self { reading: reading.clone(), stream, buffer, start: 0, end: 0, offset, is_last: false }
    }

    #[inline]
    pub fn bytes(&self) -> &[u8] {
        &self.buffer[self.start..self.end]
    }

    #[inline]
    pub fn offset(&self) -> u64 {
        self.offset
    }

    /// Whether the stream ends where [`Self::bytes`] does.
    #[inline]
    pub fn is_last(&self) -> bool {
        self.is_last
    }

    #[inline]
    pub fn take(&mut self, length: usize) -> &[u8] {
        self.start += length;
        self.offset += length as u64;
        &self.buffer[self.start - length..self.start]
    }

    /// Reads until it holds `length` bytes or the stream ends.
    #[inline]
    pub fn want(&mut self, length: usize) -> Fallible<()> {
        while self.end - self.start < length && !self.is_last {
            self.slide()?;
        }
        Ok(())
    }

    /// It fills the buffer and grows it by doubling, so a long record is scanned only a few times.
    pub fn slide(&mut self) -> Fallible<()> {
        self.buffer.copy_within(self.start..self.end, 0);
        (self.start, self.end) = (0, self.end - self.start);
        if self.end == self.buffer.len() {
            let most = self.reading.limits.record_bytes.max(self.end).saturating_add(4096);
            self.buffer.resize((2 * self.end).min(most), 0);
        }
        while self.end < self.buffer.len() && !self.is_last {
            let length =
                self.stream.read(&mut self.buffer[self.end..]).map_err(|it| self.reading.io_failure(it))?;
            self.end += length;
            self.is_last = length == 0;
        }
        Ok(())
    }
}
