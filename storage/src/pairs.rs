//! The `pairs` format: encoded keys and values, kept exactly. `docs/formats.md` gives the layout.
//!
//! A file is a header, blocks, an index of the blocks' offsets, and a trailer. An index lets a file be split, where sync
//! marks would have to be random, or else could turn up in the data.

pub mod block;

use std::io::{self, BufReader, Read as _, Write};

use shufflebox_protocol::column::Column;
use shufflebox_protocol::failure::Fallible;
use shufflebox_protocol::format::Compression;

use self::block::Block;
use crate::input::{FileBytes, Parser, Read, Reading, Records};

const MAGIC: [u8; 8] = *b"SBXPAIRS";
const VERSION: u32 = 1;
/// The magic, the version, and the length of the columns that follow.
const HEADER_BYTES: u64 = 16;
/// The index's offset, its checksum, and the magic.
const TRAILER_BYTES: u64 = 20;
const BLOCK_BYTES: usize = 64 << 10;

pub struct Writer<W> {
    out: W,
    compression: Compression,
    block: Block,
    index: Vec<u8>,
    offset: u64,
}

impl<W: Write> Writer<W> {
    pub fn new(mut out: W, columns: &[Column], compression: Compression) -> io::Result<Self> {
        let columns = serde_json::to_vec(columns)?;
        out.write_all(
            &[&MAGIC[..], &VERSION.to_le_bytes(), &(columns.len() as u32).to_le_bytes(), &columns].concat(),
        )?;
        let offset = HEADER_BYTES + columns.len() as u64;
        Ok(Self { out, compression, block: Block::default(), index: Vec::new(), offset })
    }

    #[inline]
    pub fn push(&mut self, key: &[u8], value: &[u8]) -> io::Result<()> {
        self.block.push(key, value);
        if self.block.bytes() >= BLOCK_BYTES { self.end_block() } else { Ok(()) }
    }

    pub fn finish(mut self) -> io::Result<W> {
        if !self.block.keys.is_empty() {
            self.end_block()?;
        }
        let checksum = crc32fast::hash(&self.index);
        self.index.extend([&self.offset.to_le_bytes()[..], &checksum.to_le_bytes(), &MAGIC].concat());
        self.out.write_all(&self.index)?;
        Ok(self.out)
    }

    fn end_block(&mut self) -> io::Result<()> {
        self.index.extend(self.offset.to_le_bytes());
        self.offset += self.block.write(self.compression, &mut self.out)?;
        self.block.start_next();
        Ok(())
    }
}

/// Reads the blocks that start within a piece.
pub struct Reader {
    reading: Reading,
    blocks: io::Take<FileBytes>,
    block: Block,
}

impl Reader {
    pub fn open(reading: &Reading) -> Fallible<Self> {
        let (start, end) = owned_blocks(reading).map_err(|error| reading.io_failure(error))?;
        Ok(Self {
            reading: reading.clone(),
            blocks: reading.bytes(start..end)?.take(end - start),
            block: Block::default(),
        })
    }
}

impl Parser for Reader {
    fn fill(&mut self, records: &mut Records) -> Fallible<Read> {
        if self.blocks.limit() == 0 {
            return Ok(Read::End);
        }
        let most = self.reading.limits.record_bytes.saturating_add(2 * BLOCK_BYTES);
        match self.block.read(&mut self.blocks, most) {
            Ok(()) => {}
            Err(error) if error.kind() == io::ErrorKind::FileTooLarge => {
                return Err(self.reading.too_large(self.block.first));
            }
            Err(error) => return Err(self.reading.io_failure(error)),
        }
        records
            .offsets
            .extend((0..self.block.keys.len() as u64).map(|index| self.block.first.wrapping_add(index)));
        std::mem::swap(&mut records.keys, &mut self.block.keys);
        std::mem::swap(&mut records.values, &mut self.block.values);
        Ok(Read::Records)
    }
}

/// Where the piece's first block starts, and where its last ends.
fn owned_blocks(reading: &Reading) -> io::Result<(u64, u64)> {
    let open = |range| reading.bytes(range).map(BufReader::new).map_err(|failure| io::Error::other(*failure));
    let (piece, mut header) = (&reading.piece, open(0..HEADER_BYTES)?);
    if piece.file.size < HEADER_BYTES + TRAILER_BYTES || array(&mut header)? != MAGIC {
        return Err(io::Error::other("it is not a pairs file"));
    }
    let version = u32::from_le_bytes(array(&mut header)?);
    if version != VERSION {
        return Err(io::Error::other(format!(
            "it is in version {version} of pairs, and this release reads {VERSION}"
        )));
    }
    let index_end = piece.file.size - TRAILER_BYTES;
    let mut trailer = open(index_end..piece.file.size)?;
    let (index_start, checksum) =
        (u64::from_le_bytes(array(&mut trailer)?), u32::from_le_bytes(array(&mut trailer)?));
    if array(&mut trailer)? != MAGIC {
        return Err(io::ErrorKind::UnexpectedEof.into());
    }
    let blocks = index_end.checked_sub(index_start).filter(|bytes| bytes % 8 == 0).ok_or_else(damaged)? / 8;
    let (mut index, mut hasher) = (open(index_start..index_end)?, crc32fast::Hasher::new());
    let mut owned = [index_start; 2];
    for _ in 0..blocks {
        let entry = array(&mut index)?;
        hasher.update(&entry);
        let offset = u64::from_le_bytes(entry);
        for (first_after, edge) in owned.iter_mut().zip([piece.start, piece.end]) {
            *first_after = if offset >= edge { offset.min(*first_after) } else { *first_after };
        }
    }
    if hasher.finalize() == checksum { Ok(owned.into()) } else { Err(damaged()) }
}

fn array<const N: usize>(from: &mut impl io::Read) -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    from.read_exact(&mut bytes).map(|()| bytes)
}

fn damaged() -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, "it is damaged")
}
