//! Blocks: the unit of checksums and compression, on disk and between workers.
//!
//! ```text
//! 0               4            8            16
//! | stored length | raw length |  checksum  | stored bytes ...
//! ```
//!
//! The numbers are little-endian. The checksum is an XXH3-64 of the stored bytes, seeded with both lengths. The stored
//! bytes are LZ4 if the lengths differ.

use twox_hash::XxHash3_64;

use super::Pair;

/// A block holds whole pairs, and ends with the first pair that brings it to this size or more.
pub const TARGET_BYTES: usize = 64 << 10;

/// The size of a [`Header`].
pub const HEADER_BYTES: usize = 16;

/// The most raw bytes in a block, if no pair has more than `largest_pair` bytes.
pub fn max_bytes(largest_pair: usize) -> usize {
    TARGET_BYTES + largest_pair + Pair::MAX_OVERHEAD
}

/// The 16 bytes before a block's content.
#[derive(Clone, Copy)]
pub struct Header {
    /// The length of the content that follows.
    pub stored_bytes: usize,
    /// Its length once it is decompressed.
    pub raw_bytes: usize,
    checksum: u64,
}

impl Header {
    /// The header for this content.
    pub fn of(stored: &[u8], raw_bytes: usize) -> Self {
        let mut header = Self { stored_bytes: stored.len(), raw_bytes, checksum: 0 };
        header.checksum = XxHash3_64::oneshot_with_seed(header.lengths(), stored);
        header
    }

    /// Reads a header. None if it claims more than `max_bytes`, so that damage cannot cause a large allocation.
    pub fn parse(bytes: [u8; HEADER_BYTES], max_bytes: usize) -> Option<Self> {
        let number = u128::from_le_bytes(bytes);
        let (stored_bytes, raw_bytes) = (number as u32 as usize, (number >> 32) as u32 as usize);
        let header = Self { stored_bytes, raw_bytes, checksum: (number >> 64) as u64 };
        (0 < stored_bytes && stored_bytes <= raw_bytes && raw_bytes <= max_bytes).then_some(header)
    }

    /// The header as it is stored.
    pub fn to_bytes(self) -> [u8; HEADER_BYTES] {
        (u128::from(self.checksum) << 64 | u128::from(self.lengths())).to_le_bytes()
    }

    /// Whether `stored` matches the header's checksum.
    pub fn matches(self, stored: &[u8]) -> bool {
        Self::of(stored, self.raw_bytes).checksum == self.checksum
    }

    pub(super) fn is_compressed(self) -> bool {
        self.stored_bytes != self.raw_bytes
    }

    fn lengths(self) -> u64 {
        (self.raw_bytes as u64) << 32 | self.stored_bytes as u64
    }
}

/// Compresses blocks with LZ4. After a block that does not shrink by a quarter, it skips the next 32.
#[derive(Default)]
pub(super) struct Compressor {
    packed: Vec<u8>,
    blocks_to_skip: u32,
}

impl Compressor {
    pub fn compress(&mut self, raw: &[u8]) -> Option<&[u8]> {
        if self.blocks_to_skip > 0 {
            self.blocks_to_skip -= 1;
            return None;
        }
        // An outsize block has a huge pair, and compressing it would double the memory that the pair takes.
        if !(512..=2 * TARGET_BYTES).contains(&raw.len()) {
            return None;
        }
        self.packed.resize(lz4_flex::block::get_maximum_output_size(raw.len()), 0);
        let length = lz4_flex::block::compress_into(raw, &mut self.packed).ok()?;
        if length > raw.len() / 4 * 3 {
            self.blocks_to_skip = 32;
            return None;
        }
        Some(&self.packed[..length])
    }
}
