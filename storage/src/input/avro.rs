//! Avro's object container files, read as rows.
//!
//! ```text
//! file:    header, then blocks
//! header:  | "Obj" 1 | metadata, with the schema and the codec | sync (16) |
//! block:   | number of rows | length | the rows, compressed | sync (16) |
//! ```
//!
//! The sync marker is random, so a block can be found from any offset. A piece owns the block after each sync marker
//! that starts within the piece.
//!
//! Rows are decoded here and not by `arrow-avro`, which has no bound on a block's memory, and no recursive types.

mod datum;
mod schema;
mod stored_types;

use std::collections::BTreeMap;

use shufflebox_protocol::column::ColumnType;
use shufflebox_protocol::failure::{Failure, Result};
use shufflebox_protocol::plan::InputPlan;

use self::datum::{Cursor, Decoder, Error};
use self::schema::{Schema, TypeId};
use super::compression::{Codec, decompress_block};
use super::table::{self, Calendar, Table, TableReader};
use super::window::Window;
use super::{Parser, PieceContext, signature};
use crate::batch;

const MAGIC: &[u8] = b"Obj\x01";
const SYNC_BYTES: usize = 16;
/// How many bytes are expected to hold the header. A longer header takes further reads.
const HEADER_BYTES: u64 = 16 << 10;
/// The limit on a header's size, since parsing a schema takes tens of times its size in memory.
const MAX_HEADER_BYTES: u64 = 2 << 20;
/// A block can have more rows than bytes only if its rows are empty. Above this many, its row count is taken as
/// damaged.
const MAX_EMPTY_ROWS: u64 = 1 << 16;

/// The parser of `avro`.
pub fn open(context: &PieceContext, plan: &InputPlan) -> Result<Box<dyn Parser>> {
    let piece = &context.piece;
    // Hive and Hadoop leave an empty file for a task that had no records.
    if piece.file.size == 0 {
        return Ok(Box::new(table::EmptyFile));
    }
    let mut window = Window::on_file(context, 0..if piece.start == 0 { piece.end } else { HEADER_BYTES });
    let header = Header::read(&mut window)?;
    let mut is_at_sync = true;
    if piece.start > window.offset() {
        window = Window::on_file(context, piece.start..piece.end);
        is_at_sync = window.skip_to(&header.sync, piece.end)?;
    }
    let (names, fields): (Vec<_>, Vec<_>) = header.schema.columns().into_iter().unzip();
    let schema = table::Schema::bind(context, plan, &names, ColumnType::Any)?;
    let schema = schema.with_stored_types(stored_types::of(&header.schema, &fields));
    let is_wanted = schema.wanted(names.len());
    let (block, row) = (Block::default(), batch::BinaryColumn::default());
    Ok(table::parser(context, schema, Avro { window, is_at_sync, header, fields, is_wanted, block, row }))
}

/// The file header's settings, which apply to every block.
struct Header {
    schema: Schema,
    codec: BlockCodec,
    sync: Vec<u8>,
}

/// How each block is compressed.
#[derive(Clone, Copy)]
enum BlockCodec {
    None,
    /// Raw Snappy, and then a checksum of the plain bytes.
    Snappy,
    Stream(Codec),
}

impl Header {
    /// Reads the header, and leaves the window at the start of its sync marker.
    fn read(window: &mut Window) -> Result<Self> {
        let context = window.context.clone();
        if window.peek(MAGIC.len())? != MAGIC {
            return Err(signature::not_a(&context, "Avro"));
        }
        window.take(MAGIC.len());
        let metadata = read_metadata(window)?;
        let text_of = |key: &str| metadata.get(key.as_bytes()).and_then(|value| str::from_utf8(value).ok());
        let schema =
            Schema::parse(text_of("avro.schema").unwrap_or_default(), Calendar::from_metadata(text_of))
                .map_err(|fault| {
                    context.failure(format_args!("its Avro schema cannot be read: {fault:.300}"))
                })?;
        let codec = match text_of("avro.codec").unwrap_or("null") {
            "null" => BlockCodec::None,
            "snappy" => BlockCodec::Snappy,
            "deflate" => BlockCodec::Stream(Codec::RawDeflate),
            "bzip2" => BlockCodec::Stream(Codec::Bzip2),
            "xz" => BlockCodec::Stream(Codec::Xz),
            "zstandard" => BlockCodec::Stream(Codec::Zstd),
            other => {
                let known = "deflate, snappy, zstandard, bzip2 and xz";
                return Err(
                    context.failure(format_args!("its codec is {other:.60}, and only {known} are read"))
                );
            }
        };
        let sync = window.peek(SYNC_BYTES)?.to_vec();
        if sync.len() < SYNC_BYTES { Err(context.cut_short()) } else { Ok(Self { schema, codec, sync }) }
    }
}

fn read_metadata(window: &mut Window) -> Result<BTreeMap<Vec<u8>, Vec<u8>>> {
    let item = |window: &mut Window| match length(window)? {
        length if window.offset().saturating_add(length) > MAX_HEADER_BYTES => {
            Err(window.context.failure("its Avro header is damaged, or over the limit of 2 MiB"))
        }
        length => window.take_block(length).map(<[u8]>::to_vec),
    };
    let mut metadata = BTreeMap::new();
    while let count @ (..=-1 | 1..) = long(window)? {
        if count < 0 {
            // The size of these entries in bytes.
            long(window)?;
        }
        for _ in 0..count.unsigned_abs() {
            metadata.insert(item(window)?, item(window)?);
        }
    }
    Ok(metadata)
}

fn long(window: &mut Window) -> Result<i64> {
    let head = window.peek(datum::MAX_LONG_BYTES)?;
    let mut cursor = Cursor(head);
    match (cursor.long(), head.len() - cursor.0.len()) {
        (Ok(number), used) => {
            window.take(used);
            Ok(number)
        }
        (Err(_), _) if head.len() < datum::MAX_LONG_BYTES => Err(window.context.cut_short()),
        (Err(_), _) => Err(damaged(&window.context, window.offset())),
    }
}

fn length(window: &mut Window) -> Result<u64> {
    long(window)?.try_into().map_err(|_| damaged(&window.context, window.offset()))
}

fn damaged(context: &PieceContext, offset: u64) -> Box<Failure> {
    context.failure(format_args!("it is damaged near byte {offset}"))
}

/// The reader of one piece. Between blocks, its window is at a sync.
struct Avro {
    window: Window,
    /// False if the piece has no sync in it.
    is_at_sync: bool,
    header: Header,
    /// The type of each of a row's fields.
    fields: Vec<TypeId>,
    /// Whether the job wants each field.
    is_wanted: Vec<bool>,
    block: Block,
    /// The latest row's fields, as encoded values.
    row: batch::BinaryColumn,
}

/// The block that rows are being taken from.
#[derive(Default)]
struct Block {
    offset: u64,
    rows: u64,
    rows_taken: u64,
    plain: Vec<u8>,
    bytes_taken: usize,
}

impl TableReader for Avro {
    fn fill(&mut self, table: &mut Table) -> Result<bool> {
        while !table.is_full() {
            while self.block.rows_taken == self.block.rows {
                if !self.next_block()? {
                    return Ok(false);
                }
            }
            let (offset, number) = (self.block.offset, self.block.rows_taken);
            let fault = self.decode_row()?.or_else(|| table.push_packed_row(offset, &self.row).err());
            if let Some(fault) = fault {
                table.reject(offset, fault, format!("row {number} of its block").as_bytes());
                break;
            }
        }
        Ok(true)
    }
}

impl Avro {
    /// Reads the next block. Returns false if the piece owns no more.
    fn next_block(&mut self) -> Result<bool> {
        let (window, block) = (&mut self.window, &mut self.block);
        let context = window.context.clone();
        if block.bytes_taken < block.plain.len() {
            return Err(damaged(&context, block.offset));
        }
        if !self.is_at_sync
            || window.offset() >= context.piece.end
            || window.peek(SYNC_BYTES + 1)?.len() == SYNC_BYTES
        {
            return Ok(false);
        }
        window.take(SYNC_BYTES);
        (block.offset, block.rows) = (window.offset(), length(window)?);
        (block.rows_taken, block.bytes_taken) = (0, 0);
        let stored_bytes = length(window)?;
        let stored = window.take_block(stored_bytes)?;
        match self.header.codec {
            BlockCodec::None => stored.clone_into(&mut block.plain),
            BlockCodec::Snappy => decompress_snappy(&context, stored, block)?,
            BlockCodec::Stream(codec) => decompress_block(&context, codec, stored, &mut block.plain)?,
        }
        if block.rows > MAX_EMPTY_ROWS.max(block.plain.len() as u64) {
            return Err(damaged(&context, block.offset));
        }
        // The marker is checked even if the next piece owns it. That piece would miss a damaged marker, and silently
        // skip its block.
        match window.peek(SYNC_BYTES)? {
            sync if sync == self.header.sync => Ok(true),
            sync if sync.len() < SYNC_BYTES => Err(context.cut_short()),
            _ => Err(damaged(&context, window.offset())),
        }
    }

    /// Decodes the wanted fields of the next row. Returns what is wrong with a value, if that makes it a bad record.
    fn decode_row(&mut self) -> Result<Option<String>> {
        let (context, block) = (&self.window.context, &mut self.block);
        let unread = &block.plain[block.bytes_taken..];
        let mut decoder = Decoder::new(&self.header.schema, unread, context.limits.record_bytes);
        self.row.clear();
        for (index, &field) in self.fields.iter().enumerate() {
            let decoded = match self.is_wanted[index] {
                true => decoder.decode(field, &mut self.row.data),
                false => decoder.skip(field),
            };
            decoded.map_err(|error| match error {
                Error::Malformed => damaged(context, block.offset),
                Error::TooLarge => context.too_large(block.offset),
                Error::TooDeep => context.at(block.offset, context.failure(datum::too_deep())),
            })?;
            self.row.end_item();
        }
        block.bytes_taken = block.plain.len() - decoder.cursor.0.len();
        block.rows_taken += 1;
        Ok(decoder.fault)
    }
}

fn decompress_snappy(context: &PieceContext, stored: &[u8], block: &mut Block) -> Result<()> {
    let Block { offset, plain, .. } = block;
    let (stored, checksum) = stored.split_last_chunk().ok_or_else(|| damaged(context, *offset))?;
    let length = snap::raw::decompress_len(stored).map_err(|_| damaged(context, *offset))?;
    context.reserve((stored.len() + length) as u64, "one of its blocks")?;
    plain.resize(length, 0);
    let is_sound = snap::raw::Decoder::new().decompress(stored, plain).is_ok()
        && crc32fast::hash(plain) == u32::from_be_bytes(*checksum);
    if is_sound { Ok(()) } else { Err(damaged(context, *offset)) }
}
