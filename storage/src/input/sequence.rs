//! Hadoop's SequenceFile, version 6, read as pairs.
//!
//! ```text
//! file:    header, then records or blocks
//! header:  | "SEQ" 6 | key class | value class | compressed? | in blocks? | codec class, if so | metadata | sync (16) |
//! mark:    | ff ff ff ff | sync (16) |
//! record:  | mark, now and then | length (4) | key's length (4) | key | value, which may be compressed |
//! block:   | mark | count | keys' lengths | keys | values' lengths | values |      each of the four is compressed
//! ```
//!
//! The sync bytes are random, so a mark can be found from anywhere. A piece owns what follows each mark that starts
//! within it, up to the next mark. The first piece also owns what follows the header.

mod writable;

use shufflebox_protocol::failure::{Failure, Result};

use self::writable::{Fields, Writable};
use super::compression::{Codec, decompress_block};
use super::table::EmptyFile;
use super::window::Window;
use super::{Parser, PieceContext, Read, Records, signature};
use crate::encoding::excerpt;

const VERSION: u8 = 6;
/// Stands where a record's length would, at the start of a mark.
const ESCAPE: [u8; 4] = [0xff; 4];
const MARK_BYTES: usize = 20;
/// How many bytes are expected to hold the header. A longer header takes further reads.
const HEADER_BYTES: u64 = 4 << 10;
const MAX_NAME_BYTES: usize = 1024;

/// The parser of `sequence`.
pub fn open(context: &PieceContext) -> Result<Box<dyn Parser>> {
    let piece = &context.piece;
    // Hive and Hadoop leave an empty file for a task that had no records.
    if piece.file.size == 0 {
        return Ok(Box::new(EmptyFile));
    }
    let mut window = Window::on_file(context, 0..if piece.start == 0 { piece.end } else { HEADER_BYTES });
    let header = Header::read(&mut window)?;
    let mut owns_any = true;
    if piece.start > 0 {
        let start = piece.start.max(window.offset());
        window = Window::on_file(context, start..piece.end.max(start));
        owns_any = window.skip_to(&header.mark, piece.end)?;
    }
    Ok(Box::new(SequenceFile { window, header, is_done: !owns_any, block: Block::default() }))
}

/// The file header's settings, which apply to every record.
struct Header {
    key: Writable,
    value: Writable,
    compression: CompressionType,
    mark: Vec<u8>,
}

/// What is compressed. Hadoop calls these NONE, RECORD and BLOCK.
#[derive(Clone, Copy)]
enum CompressionType {
    Plain,
    CompressedValues(Codec),
    CompressedBlocks(Codec),
}

impl Header {
    fn read(window: &mut Window) -> Result<Self> {
        let context = window.context.clone();
        match *window.peek(4)? {
            [b'S', b'E', b'Q', VERSION] => window.take(4),
            [b'S', b'E', b'Q', version @ 4..VERSION] => {
                let fault =
                    format_args!("it is a SequenceFile of version {version}, and only {VERSION} is read");
                return Err(context.failure(fault));
            }
            _ => return Err(signature::not_a(&context, "a Hadoop SequenceFile")),
        };
        let (key, value) =
            (Writable::of_class(&class_name(window)?), Writable::of_class(&class_name(window)?));
        let compression = match window.take_array()? {
            [0, 0] => CompressionType::Plain,
            [1, 0] => CompressionType::CompressedValues(codec(window)?),
            [1, 1] => CompressionType::CompressedBlocks(codec(window)?),
            _ => return Err(damaged(window)),
        };
        // The metadata: names and values, all of them Text.
        for _ in 0..2 * u64::from(u32::from_be_bytes(window.take_array()?)) {
            let length = length(window)?;
            window.skip(length as u64)?;
        }
        Ok(Self { key, value, compression, mark: [&ESCAPE[..], &window.take_array::<16>()?].concat() })
    }
}

fn class_name(window: &mut Window) -> Result<String> {
    match length(window)? {
        length @ ..=MAX_NAME_BYTES => Ok(String::from_utf8_lossy(window.take_exact(length)?).into()),
        _ => Err(damaged(window)),
    }
}

fn codec(window: &mut Window) -> Result<Codec> {
    let class = class_name(window)?;
    Ok(match class.strip_prefix("org.apache.hadoop.io.compress.") {
        Some("DefaultCodec" | "DeflateCodec") => Codec::Zlib,
        Some("GzipCodec") => Codec::Gzip,
        Some("BZip2Codec") => Codec::Bzip2,
        Some("SnappyCodec") => Codec::HadoopSnappy,
        Some("Lz4Codec") => Codec::HadoopLz4,
        Some("ZStandardCodec") => Codec::Zstd,
        _ => {
            let known = "deflate, gzip, bzip2, Snappy, LZ4 and zstd";
            return Err(window
                .context
                .failure(format_args!("its codec is {class:.200}, and only {known} are read")));
        }
    })
}

/// A length in Hadoop's variable-length encoding.
fn length(window: &mut Window) -> Result<usize> {
    let head = window.peek(writable::MAX_VINT_BYTES)?;
    let mut fields = Fields(head);
    match (fields.length(), head.len() - fields.0.len()) {
        (Some(length), used) => {
            window.take(used);
            Ok(length)
        }
        (None, _) if head.len() < writable::MAX_VINT_BYTES => Err(window.context.cut_short()),
        (None, _) => Err(damaged(window)),
    }
}

fn damaged(window: &Window) -> Box<Failure> {
    window.context.failure(format_args!("it is damaged near byte {}", window.offset()))
}

/// The reader of one piece.
struct SequenceFile {
    window: Window,
    header: Header,
    /// Whether it has met a mark that is the next piece's.
    is_done: bool,
    block: Block,
}

/// The block that records are being taken from, decompressed.
#[derive(Default)]
struct Block {
    offset: u64,
    /// How many records have not been handed out.
    left: usize,
    key_lengths: Buffer,
    keys: Buffer,
    value_lengths: Buffer,
    values: Buffer,
}

/// One of a block's four parts, which is consumed from the front.
#[derive(Default)]
struct Buffer {
    bytes: Vec<u8>,
    taken: usize,
}

impl Buffer {
    fn is_used_up(&self) -> bool {
        self.taken == self.bytes.len()
    }

    /// The next item, whose length is the next number in `lengths`.
    fn take_item(&mut self, lengths: &mut Self) -> Option<&[u8]> {
        let mut fields = Fields(&lengths.bytes[lengths.taken..]);
        let item = self.bytes[self.taken..].get(..fields.length()?)?;
        lengths.taken = lengths.bytes.len() - fields.0.len();
        self.taken += item.len();
        Some(item)
    }
}

impl Parser for SequenceFile {
    fn fill(&mut self, records: &mut Records) -> Result<Read> {
        while !records.is_full() {
            if self.block.left == 0 && !self.has_more()? {
                return Ok(Read::End);
            }
            let stop = match self.header.compression {
                CompressionType::Plain => self.read_record(None, records)?,
                CompressionType::CompressedValues(codec) => self.read_record(Some(codec), records)?,
                CompressionType::CompressedBlocks(codec) if self.block.left == 0 => self.read_block(codec)?,
                CompressionType::CompressedBlocks(_) => self.read_from_block(records)?,
            };
            if stop != Read::Records {
                return Ok(stop);
            }
        }
        Ok(Read::Records)
    }
}

impl SequenceFile {
    /// Passes over any marks, and says whether this piece owns what comes next.
    fn has_more(&mut self) -> Result<bool> {
        while !self.is_done && self.window.peek(ESCAPE.len())? == ESCAPE {
            self.is_done = self.window.offset() >= self.window.context.piece.end;
            // The mark is checked even if the next piece owns it. That piece would miss a damaged mark, and silently
            // skip its records.
            if self.window.take_exact(MARK_BYTES)? != self.header.mark {
                return Err(damaged(&self.window));
            }
        }
        Ok(!self.is_done && !self.window.bytes().is_empty())
    }

    fn read_record(&mut self, codec: Option<Codec>, records: &mut Records) -> Result<Read> {
        let (offset, window) = (self.window.offset(), &mut self.window);
        let length = u32::from_be_bytes(window.take_array()?) as usize;
        let key_length = u32::from_be_bytes(window.take_array()?) as usize;
        if key_length > length {
            return Err(damaged(window));
        }
        if window.offset() + length as u64 > window.context.piece.file.size {
            return Err(window.context.cut_short());
        }
        if length > window.context.limits.record_bytes {
            return Err(window.context.too_large(offset));
        }
        window.want(length)?;
        let (key, mut value) = window.bytes()[..length].split_at(key_length);
        if let Some(codec) = codec {
            decompress_block(&window.context, codec, value, &mut self.block.values.bytes)?;
            value = &self.block.values.bytes;
        }
        let stop = self.header.push(&window.context, offset, key, value, records);
        window.take(length);
        stop
    }

    fn read_block(&mut self, codec: Codec) -> Result<Read> {
        let Self { window, block, .. } = self;
        let context = window.context.clone();
        (block.offset, block.left) = (window.offset(), length(window)?);
        let mut held = 0;
        for buffer in [&mut block.key_lengths, &mut block.keys, &mut block.value_lengths, &mut block.values] {
            let stored = length(window)?;
            decompress_block(&context, codec, window.take_block(stored as u64)?, &mut buffer.bytes)?;
            buffer.taken = 0;
            held += buffer.bytes.len() as u64;
            context.reserve(held, "one of its blocks")?;
        }
        if !matches!(window.peek(ESCAPE.len())?, [] | [0xff, 0xff, 0xff, 0xff]) {
            return Err(damaged(window));
        }
        self.check_block_end().map(|()| Read::Records)
    }

    fn read_from_block(&mut self, records: &mut Records) -> Result<Read> {
        let block = &mut self.block;
        let (key, value) =
            (block.keys.take_item(&mut block.key_lengths), block.values.take_item(&mut block.value_lengths));
        let (key, value) = key.zip(value).ok_or_else(|| damaged(&self.window))?;
        let stop = self.header.push(&self.window.context, block.offset, key, value, records)?;
        block.left -= 1;
        self.check_block_end().map(|()| stop)
    }

    /// A block's count is outside its checksums, so it is checked against what the block holds.
    fn check_block_end(&self) -> Result<()> {
        let Block { left, key_lengths, keys, value_lengths, values, .. } = &self.block;
        if *left > 0 || [key_lengths, keys, value_lengths, values].iter().all(|buffer| buffer.is_used_up()) {
            Ok(())
        } else {
            Err(damaged(&self.window))
        }
    }
}

impl Header {
    /// Adds a pair to `records`, or returns a bad record if its bytes are not valid for the header's Writable classes.
    fn push(
        &self,
        context: &PieceContext,
        offset: u64,
        key: &[u8],
        value: &[u8],
        records: &mut Records,
    ) -> Result<Read> {
        let (keys, values) = (&mut records.keys, &mut records.values);
        if key.len() + value.len() > context.limits.record_bytes {
            return Err(context.too_large(offset));
        }
        let (part, class, bytes) = if self.key.write_key(key, &mut keys.data).is_none() {
            ("key", self.key, key)
        } else if self.value.write_value(value, &mut values.data).is_none() {
            ("value", self.value, value)
        } else {
            keys.end_item();
            values.end_item();
            records.offsets.push(offset);
            return Ok(Read::Records);
        };
        keys.truncate(records.offsets.len());
        values.truncate(records.offsets.len());
        let message =
            format!("its {part} is not a {class:?} Writable that can be read: {:?}", excerpt(bytes, 60));
        Ok(Read::bad(offset, message, bytes))
    }
}
