//! One block of a `pairs` file: a sequence of pairs with checksums, laid out as the columns that a guest reads.
//!
//! ```text
//! header:   | first pair's number (8) | pairs (4) | content's length (4) | stored length (4) |
//!           | stored content's checksum (4) | compression (1) | checksum of those 25 bytes (4) |
//! content:  | where each key ends (4 each) | where each value ends (4 each) | the keys | the values |
//! ```
//!
//! The header has a checksum of its own, so that a damaged length is never used to allocate.

use std::io::{self, Read, Write};

use shufflebox_protocol::format::Compression;

use super::{array, damaged};
use crate::batch::{BinaryColumn, BinaryColumnRef};

const HEADER_BYTES: usize = 29;
/// A block stores its compression as an index into this.
const CODECS: [Compression; 3] = [Compression::None, Compression::Gzip, Compression::Zstd];

/// The pairs of the block that is being written, or of the one that was last read.
#[derive(Default)]
pub struct Block {
    /// The number of its first pair within the file.
    pub first: u64,
    pub keys: BinaryColumn,
    pub values: BinaryColumn,
    /// The content, as it is before compression.
    plain: Vec<u8>,
}

impl Block {
    #[inline]
    pub fn push(&mut self, key: &[u8], value: &[u8]) {
        self.keys.push(key);
        self.values.push(value);
    }

    /// The size of its content before compression.
    #[inline]
    pub fn bytes(&self) -> usize {
        8 * self.keys.len() + self.keys.data.len() + self.values.data.len()
    }

    /// Empties it, to hold the pairs that follow.
    pub fn start_next(&mut self) {
        self.first += self.keys.len() as u64;
        self.keys.clear();
        self.values.clear();
    }

    /// Writes the block, compressed only if that makes it smaller, and returns the number of bytes written.
    pub fn write(&mut self, compression: Compression, out: &mut impl Write) -> io::Result<u64> {
        self.plain.clear();
        for column in [&self.keys, &self.values] {
            self.plain.extend(column.ends.iter().flat_map(|end| end.to_le_bytes()));
        }
        self.plain.extend(&self.keys.data);
        self.plain.extend(&self.values.data);
        let packed = compress(compression, &self.plain)?.filter(|packed| packed.len() < self.plain.len());
        let (codec, stored) =
            packed.as_ref().map_or((Compression::None, &self.plain), |packed| (compression, packed));

        let mut header = self.first.to_le_bytes().to_vec();
        header.extend(
            [self.keys.len(), self.plain.len(), stored.len()]
                .into_iter()
                .flat_map(|it| (it as u32).to_le_bytes()),
        );
        header.extend(crc32fast::hash(stored).to_le_bytes());
        header.extend(CODECS.iter().position(|known| *known == codec).map(|index| index as u8));
        header.extend(crc32fast::hash(&header).to_le_bytes());
        out.write_all(&header)?;
        out.write_all(stored)?;
        Ok((header.len() + stored.len()) as u64)
    }

    /// Reads the next block. One of more than `max_bytes` is refused unread, as `FileTooLarge`.
    pub fn read(&mut self, from: &mut impl Read, max_bytes: usize) -> io::Result<()> {
        let header = array::<HEADER_BYTES>(from)?;
        let mut fields = &header[..];
        self.first = u64::from_le_bytes(array(&mut fields)?);
        let mut number = || array(&mut fields).map(|bytes| u32::from_le_bytes(bytes) as usize);
        let (count, plain_bytes, stored_bytes, checksum) = (number()?, number()?, number()?, number()?);
        let [codec] = array(&mut fields)?;
        if fields != crc32fast::hash(&header[..HEADER_BYTES - 4]).to_le_bytes() || stored_bytes > plain_bytes
        {
            return Err(damaged());
        }
        if plain_bytes > max_bytes {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        self.plain.resize(stored_bytes, 0);
        from.read_exact(&mut self.plain)?;
        if crc32fast::hash(&self.plain) as usize != checksum {
            return Err(damaged());
        }
        decompress(*CODECS.get(usize::from(codec)).ok_or_else(damaged)?, &mut self.plain, plain_bytes)?;
        self.unpack(count).ok_or_else(damaged)
    }

    /// Fills the columns from the content. None if that is not `count` pairs.
    fn unpack(&mut self, count: usize) -> Option<()> {
        let (mut ends, mut data) = self.plain.split_at_checked(count.checked_mul(8)?)?;
        for column in [&mut self.keys, &mut self.values] {
            column.clear();
            column.ends.extend(
                ends.split_off(..4 * count)?.as_chunks().0.iter().map(|end| u32::from_le_bytes(*end)),
            );
            column.data.extend(data.split_off(..column.ends.last().map_or(0, |&end| end as usize))?);
            BinaryColumnRef::new(&column.data, &column.ends)?;
        }
        data.is_empty().then_some(())
    }
}

fn compress(compression: Compression, plain: &[u8]) -> io::Result<Option<Vec<u8>>> {
    match compression {
        Compression::None => Ok(None),
        Compression::Gzip => {
            let mut packed = Vec::new();
            flate2::bufread::GzEncoder::new(plain, flate2::Compression::default())
                .read_to_end(&mut packed)?;
            Ok(Some(packed))
        }
        Compression::Zstd => zstd::bulk::compress(plain, zstd::DEFAULT_COMPRESSION_LEVEL).map(Some),
    }
}

fn decompress(compression: Compression, content: &mut Vec<u8>, plain_bytes: usize) -> io::Result<()> {
    match compression {
        Compression::None => {}
        Compression::Gzip => {
            let packed = std::mem::take(content);
            flate2::bufread::GzDecoder::new(&packed[..]).take(plain_bytes as u64).read_to_end(content)?;
        }
        Compression::Zstd => *content = zstd::bulk::decompress(content, plain_bytes)?,
    }
    Ok(())
}
