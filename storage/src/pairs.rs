//! The `pairs` format: encoded keys and values, kept exactly. It is a stored format, which `docs/files.md` promises.
//!
//! ```text
//! file:     | header | block | block | ... | index | trailer |
//! header:   | "SBXPAIRS" | version (4) | length (4) | the declared columns, as JSON |
//! index:    | each block's offset (8 each) |
//! trailer:  | the index's offset (8) | the index's checksum (4) | "SBXPAIRS" |
//! ```
//!
//! The reader of a byte range finds its blocks through the index. Avro and SequenceFiles use sync markers for that, but
//! those must be random, and every attempt of a task has to write the same bytes.

pub mod block;

use std::io::{self, BufReader, Read as _, Write};
use std::ops::Range;

use shufflebox_protocol::column::Column;
use shufflebox_protocol::failure::Result;
use shufflebox_protocol::format::Compression;

use self::block::Block;
use crate::input::{FileBytes, Parser, PieceContext, Read, Records, SplitReader, not_a};

const MAGIC: [u8; 8] = *b"SBXPAIRS";
const VERSION: u32 = 1;
/// The magic, the version, and the length of the columns that follow.
const HEADER_BYTES: u64 = 16;
/// The index's offset, its checksum, and the magic.
const TRAILER_BYTES: u64 = 20;
const BLOCK_BYTES: usize = 64 << 10;

/// Writes pairs as one file, in blocks of about [`BLOCK_BYTES`].
pub struct Writer<W> {
    out: W,
    compression: Compression,
    block: Block,
    index: Vec<u8>,
    /// Where the next block starts.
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

    /// Writes the last block, the index and the trailer.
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

/// Writes all the pairs that `from` reads as one file.
pub fn concatenate_pairs(mut from: SplitReader, mut write: impl FnMut(&[u8]) -> Result<()>) -> Result<()> {
    const IN_MEMORY: &str = "writing to memory does not fail";
    let mut writer = Writer::new(Vec::new(), &[], Compression::None).expect(IN_MEMORY);
    let mut records = Records::default();
    while let Read::Records = from.next(&mut records)? {
        for (key, value) in records.keys.iter().zip(records.values.iter()) {
            writer.push(key, value).expect(IN_MEMORY);
        }
        write(&writer.out)?;
        writer.out.clear();
    }
    write(&writer.finish().expect(IN_MEMORY))
}

/// Reads the blocks that start within a piece.
pub struct Reader {
    context: PieceContext,
    blocks: io::Take<FileBytes>,
    block: Block,
}

impl Reader {
    pub fn open(context: &PieceContext) -> Result<Self> {
        let (start, end) = owned_blocks(context).map_err(|error| context.io_failure(error))?;
        Ok(Self {
            context: context.clone(),
            blocks: context.bytes(start..end).take(end - start),
            block: Block::default(),
        })
    }
}

impl Parser for Reader {
    fn fill(&mut self, records: &mut Records) -> Result<Read> {
        if self.blocks.limit() == 0 {
            return Ok(Read::End);
        }
        let most = self.context.limits.record_bytes.saturating_add(2 * BLOCK_BYTES);
        match self.block.read(&mut self.blocks, most) {
            Ok(()) => {}
            Err(error) if error.kind() == io::ErrorKind::FileTooLarge => {
                return Err(self.context.too_large(self.block.first));
            }
            Err(error) => return Err(self.context.io_failure(error)),
        }
        records
            .offsets
            .extend((0..self.block.keys.len() as u64).map(|index| self.block.first.wrapping_add(index)));
        std::mem::swap(&mut records.keys, &mut self.block.keys);
        std::mem::swap(&mut records.values, &mut self.block.values);
        Ok(Read::Records)
    }
}

/// The byte range of the blocks that start within the piece: both of its ends, rounded up to a block boundary.
fn owned_blocks(context: &PieceContext) -> io::Result<(u64, u64)> {
    check_header(context)?;
    let (index, checksum) = read_trailer(context)?;
    let (mut entries, mut hasher) = (BufReader::new(context.bytes(index.clone())), crc32fast::Hasher::new());
    // The blocks end where the index starts.
    let (mut start, mut end) = (index.start, index.start);
    for _ in index.step_by(8) {
        let entry = array(&mut entries)?;
        hasher.update(&entry);
        let offset = u64::from_le_bytes(entry);
        if offset >= context.piece.start {
            start = start.min(offset);
        }
        if offset >= context.piece.end {
            end = end.min(offset);
        }
    }
    if hasher.finalize() == checksum { Ok((start, end)) } else { Err(damaged()) }
}

fn check_header(context: &PieceContext) -> io::Result<()> {
    let mut header = BufReader::new(context.bytes(0..HEADER_BYTES));
    if context.piece.file.size < HEADER_BYTES + TRAILER_BYTES || array(&mut header)? != MAGIC {
        return Err(io::Error::other(*not_a(context, "a pairs file")));
    }
    match u32::from_le_bytes(array(&mut header)?) {
        VERSION => Ok(()),
        version => Err(io::Error::other(format!(
            "it is in version {version} of pairs, and this release reads {VERSION}"
        ))),
    }
}

/// Where the index is, and its checksum.
fn read_trailer(context: &PieceContext) -> io::Result<(Range<u64>, u32)> {
    let index_end = context.piece.file.size - TRAILER_BYTES;
    let mut trailer = BufReader::new(context.bytes(index_end..context.piece.file.size));
    let index_start = u64::from_le_bytes(array(&mut trailer)?);
    let checksum = u32::from_le_bytes(array(&mut trailer)?);
    if array(&mut trailer)? != MAGIC {
        return Err(io::ErrorKind::UnexpectedEof.into());
    }
    index_end.checked_sub(index_start).filter(|bytes| bytes % 8 == 0).ok_or_else(damaged)?;
    Ok((index_start..index_end, checksum))
}

fn array<const N: usize>(from: &mut impl io::Read) -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    from.read_exact(&mut bytes).map(|()| bytes)
}

fn damaged() -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, "it is damaged")
}
