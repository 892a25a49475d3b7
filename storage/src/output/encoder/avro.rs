//! Avro output: an object container file, laid out as `input/avro.rs` shows. Any value may be null, so each is a union.

use std::io::{self, Write};

use serde_json::{Value, json};
use shufflebox_protocol::column::{Column, ColumnType, MAX_NESTING};
use shufflebox_protocol::failure::Result;
use shufflebox_protocol::format::Compression;
use twox_hash::XxHash3_128;

use super::Layout;
use crate::batch::Cell;
use crate::encoding::conform::in_column;
use crate::encoding::value::{Token, Tokens};
use crate::encoding::{Checked, json, scalar};
use crate::output::sink::{self, FileSink};
use crate::output::table::{Rows, TableWriter};

/// The size that Avro's own writers use.
const BLOCK_BYTES: usize = 64_000;

/// Refuses columns that an Avro file cannot have.
pub fn check(columns: &[Column]) -> Checked<()> {
    match columns {
        [] => Err("Avro needs the job to declare its output's columns".into()),
        _ => check_names(columns),
    }
}

/// Refuses column names that are not valid in Avro, since Avro's own libraries would not read the file.
fn check_names(columns: &[Column]) -> Checked<()> {
    columns.iter().try_for_each(|Column { name, kind }| {
        let is_valid = name.starts_with(|c: char| !c.is_ascii_digit())
            && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
        if !is_valid {
            return Err(format!(
                "Avro cannot name a column {name:?}: use letters, _ and, after the first, digits"
            ));
        }
        let mut kind = kind;
        while let ColumnType::List(inner) | ColumnType::Map(inner) = kind {
            kind = inner;
        }
        if let ColumnType::Struct(fields) = kind { check_names(fields) } else { Ok(()) }
    })
}

/// The writer of one file.
pub struct Avro {
    sink: FileSink,
    compression: Compression,
    /// The file's header without its sync marker. It is empty once it has been written, with the first block.
    header: Vec<u8>,
    sync: [u8; 16],
    block: Vec<u8>,
    rows_in_block: i64,
}

impl Avro {
    pub fn new(sink: FileSink, layout: &Layout) -> Self {
        let codec = match layout.compression {
            Compression::None => "null",
            Compression::Gzip => "deflate",
            Compression::Zstd => "zstandard",
        };
        let mut header = b"Obj\x01".to_vec();
        write_long(2, &mut header);
        for text in ["avro.schema", &record_schema("Row", &layout.columns).to_string(), "avro.codec", codec] {
            write_bytes(text.as_bytes(), &mut header);
        }
        write_long(0, &mut header);
        let compression = layout.compression;
        Self { sink, compression, header, sync: [0; 16], block: Vec::new(), rows_in_block: 0 }
    }

    fn end_block(&mut self) -> io::Result<()> {
        let mut out = std::mem::take(&mut self.header);
        if !out.is_empty() {
            // A random sync marker would differ between attempts, and a fixed one could turn up in the data.
            let mut hasher = XxHash3_128::new();
            hasher.write(&out);
            hasher.write(&self.block);
            self.sync = hasher.finish_128().to_le_bytes();
            out.extend(self.sync);
        }
        if self.rows_in_block > 0 {
            write_long(std::mem::take(&mut self.rows_in_block), &mut out);
            match self.compression {
                Compression::None => write_bytes(&self.block, &mut out),
                Compression::Gzip => {
                    let mut encoder = flate2::write::DeflateEncoder::new(Vec::new(), Default::default());
                    encoder.write_all(&self.block)?;
                    write_bytes(&encoder.finish()?, &mut out);
                }
                Compression::Zstd => {
                    let mut compressor = zstd::bulk::Compressor::new(zstd::DEFAULT_COMPRESSION_LEVEL)?;
                    compressor.include_checksum(true)?;
                    write_bytes(&compressor.compress(&self.block)?, &mut out);
                }
            }
            out.extend(self.sync);
            self.block.clear();
        }
        self.sink.write_all(&out)
    }
}

impl TableWriter for Avro {
    fn write(&mut self, rows: &Rows) -> Result<()> {
        for row in 0..rows.count() {
            for (column, array) in rows.columns() {
                write_cell(array.cell(row), &column.kind, &mut self.block)
                    .map_err(|fault| rows.bad_row(row, &in_column(column, &fault)))?;
            }
            self.rows_in_block += 1;
            if self.block.len() >= BLOCK_BYTES {
                self.end_block().map_err(sink::failure)?;
            }
        }
        Ok(())
    }

    fn finish(mut self) -> Result<FileSink> {
        self.end_block().map_err(sink::failure)?;
        Ok(self.sink)
    }
}

/// A record must have a name of its own, so a nested one is named by its path.
fn record_schema(path: &str, columns: &[Column]) -> Value {
    let field = |Column { name, kind }: &Column| json!({"name": name, "type": nullable_schema(&format!("{path}.{name}"), kind), "default": null});
    json!({"type": "record", "name": format!("{path}.Record"), "fields": Vec::from_iter(columns.iter().map(field))})
}

fn nullable_schema(path: &str, kind: &ColumnType) -> Value {
    let schema = match kind {
        ColumnType::Text | ColumnType::Any => json!("string"),
        ColumnType::Bytes => json!("bytes"),
        ColumnType::Bool => json!("boolean"),
        ColumnType::Int => json!("long"),
        ColumnType::Float => json!("double"),
        ColumnType::Timestamp => json!({"type": "long", "logicalType": "timestamp-micros"}),
        ColumnType::LocalTimestamp => json!({"type": "long", "logicalType": "local-timestamp-micros"}),
        ColumnType::Date => json!({"type": "int", "logicalType": "date"}),
        ColumnType::Decimal { precision, scale } => {
            json!({"type": "bytes", "logicalType": "decimal", "precision": precision, "scale": scale})
        }
        ColumnType::List(item) => json!({"type": "array", "items": nullable_schema(path, item)}),
        ColumnType::Map(value) => json!({"type": "map", "values": nullable_schema(path, value)}),
        ColumnType::Struct(fields) => record_schema(path, fields),
    };
    json!(["null", schema])
}

fn write_cell(cell: Cell, kind: &ColumnType, out: &mut Vec<u8>) -> Checked<()> {
    match cell {
        Cell::Scalar(token) => {
            write_long((token != Token::Null).into(), out);
            write_scalar(token, kind, out)
        }
        Cell::Decimal { unscaled, .. } => {
            write_long(1, out);
            write_decimal(unscaled, out);
            Ok(())
        }
        Cell::Encoded(value) => write_nullable(&mut Tokens(value), kind, out),
    }
}

/// Writes a struct's fields. `row` has each column's name and then its value, which already has the column's type.
fn write_fields(row: &mut Tokens, columns: &[Column], out: &mut Vec<u8>) -> Checked<()> {
    columns.iter().try_for_each(|column| {
        row.next()?;
        write_nullable(row, &column.kind, out).map_err(|fault| in_column(column, &fault))
    })
}

fn write_nullable(tokens: &mut Tokens, kind: &ColumnType, out: &mut Vec<u8>) -> Checked<()> {
    let is_null = tokens.peek()? == Token::Null;
    write_long((!is_null).into(), out);
    if *kind == ColumnType::Any && !is_null {
        let mut text = Vec::new();
        return json::write(tokens, kind, MAX_NESTING, &mut text).map(|()| write_bytes(&text, out));
    }
    match (tokens.next()?, kind) {
        (Token::Map(_), ColumnType::Struct(fields)) => write_fields(tokens, fields, out),
        (Token::Array(length) | Token::Map(length), ColumnType::List(item) | ColumnType::Map(item)) => {
            if length > 0 {
                write_long(length.into(), out);
            }
            for _ in 0..length {
                if matches!(kind, ColumnType::Map(_)) {
                    write_scalar(tokens.next()?, &ColumnType::Text, out)?;
                }
                write_nullable(tokens, item, out)?;
            }
            write_long(0, out);
            Ok(())
        }
        (token, _) => write_scalar(token, kind, out),
    }
}

fn write_scalar(token: Token, kind: &ColumnType, out: &mut Vec<u8>) -> Checked<()> {
    match (token, kind) {
        (Token::Null, _) => {}
        (Token::Bool(value), _) => out.push(value.into()),
        (Token::Int(value), _) if let Ok(value) = value.try_into() => write_long(value, out),
        (Token::Float(value), _) => out.extend(value.to_le_bytes()),
        (Token::Text(bytes) | Token::Bytes(bytes), _) => write_bytes(bytes, out),
        (Token::Date(days), _) => write_long(days.into(), out),
        (Token::Timestamp { seconds, nanos }, _) => {
            if !nanos.is_multiple_of(1000) {
                return Err(format!(
                    "{} is finer than Avro's microseconds: round it",
                    scalar::timestamp(seconds, nanos)?
                ));
            }
            let micros = (i128::from(seconds) * 1_000_000 + i128::from(nanos / 1000)).try_into();
            write_long(micros.map_err(|_| "a timestamp is too far from 1970 for Avro")?, out);
        }
        (Token::Decimal(digits), &ColumnType::Decimal { scale, .. })
            if let Some(unscaled) = scalar::parse_scaled(digits, scale) =>
        {
            write_decimal(unscaled, out)
        }
        _ => return Err("a number does not fit in Avro's 64 bits".into()),
    }
    Ok(())
}

/// Writes the fewest bytes of two's complement that keep the sign.
fn write_decimal(unscaled: i128, out: &mut Vec<u8>) {
    let spare_bits = (unscaled ^ (unscaled >> 127)).leading_zeros() - 1;
    write_bytes(&unscaled.to_be_bytes()[spare_bits as usize / 8..], out);
}

/// A zigzag varint.
fn write_long(value: i64, out: &mut Vec<u8>) {
    let mut zigzag = ((value << 1) ^ (value >> 63)).cast_unsigned();
    while zigzag >= 0x80 {
        out.push(zigzag as u8 | 0x80);
        zigzag >>= 7;
    }
    out.push(zigzag as u8);
}

fn write_bytes(bytes: &[u8], out: &mut Vec<u8>) {
    write_long(bytes.len() as i64, out);
    out.extend(bytes);
}
