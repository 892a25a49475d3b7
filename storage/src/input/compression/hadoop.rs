//! Hadoop's block framing, in which it and Spark write `.snappy` and `.lz4` files.
//!
//! ```text
//! file:   block*
//! block:  | plain length (4) | chunk* |     chunks follow until they have given that many bytes
//! chunk:  | stored length (4) | raw Snappy or LZ4 |
//! ```
//!
//! Lengths are big-endian. There is no signature, checksum or end mark.

use std::io::{self, Read};

use super::Member;
use crate::input::PieceContext;
use crate::input::window::{Window, as_io_error};

/// The highest compression ratio that Snappy or LZ4 can reach.
const MAX_RATIO: usize = 255;

/// Decompresses a chunk into a buffer that is large enough, and returns its plain length.
type Algorithm = fn(stored: &[u8], plain: &mut [u8]) -> io::Result<usize>;

pub fn snappy(stored: &[u8], plain: &mut [u8]) -> io::Result<usize> {
    Ok(snap::raw::Decoder::new().decompress(stored, plain)?)
}

pub fn lz4(stored: &[u8], plain: &mut [u8]) -> io::Result<usize> {
    lz4_flex::block::decompress_into(stored, plain).map_err(io::Error::other)
}

/// The content of a file in this framing, decompressed one chunk at a time.
pub struct BlockReader {
    source: Window,
    algorithm: Algorithm,
    /// How many plain bytes the current block's remaining chunks must give.
    left_in_block: usize,
    /// `buffer[delivered..filled]` is what is left of the latest chunk.
    buffer: Vec<u8>,
    delivered: usize,
    filled: usize,
}

impl BlockReader {
    pub fn new(source: Window, algorithm: Algorithm) -> Self {
        Self { source, algorithm, left_in_block: 0, buffer: Vec::new(), delivered: 0, filled: 0 }
    }

    fn length(&mut self) -> io::Result<usize> {
        Ok(u32::from_be_bytes(self.source.take_array().map_err(as_io_error)?) as usize)
    }

    fn read_chunk(&mut self) -> io::Result<()> {
        let stored_bytes = self.length()?;
        let PieceContext { piece, limits, .. } = &self.source.context;
        if stored_bytes as u64 > piece.file.size {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        // One large write makes a block of any size, but its chunks are no larger than the writer's buffer.
        let room = self.left_in_block.min(stored_bytes * MAX_RATIO).min(limits.decompressor_bytes / 2);
        self.source
            .context
            .reserve((stored_bytes + room) as u64, "one of its blocks")
            .map_err(as_io_error)?;
        if self.buffer.len() < room {
            self.buffer = vec![0; room];
        }
        let stored = self.source.take_exact(stored_bytes).map_err(as_io_error)?;
        (self.delivered, self.filled) = (0, (self.algorithm)(stored, &mut self.buffer[..room])?);
        self.left_in_block -= self.filled;
        Ok(())
    }
}

impl Read for BlockReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.delivered == self.filled {
            if self.left_in_block > 0 {
                self.read_chunk()?;
            } else if self.source.peek(1).map_err(as_io_error)?.is_empty() {
                return Ok(0);
            } else {
                self.left_in_block = self.length()?;
            }
        }
        let length = (&self.buffer[self.delivered..self.filled]).read(buffer)?;
        self.delivered += length;
        Ok(length)
    }
}

impl Member for BlockReader {
    fn into_source(self: Box<Self>) -> Window {
        self.source
    }
}
