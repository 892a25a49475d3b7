//! Parquet output, in row groups that fit the task's buffer.

mod arrays;

use std::io;
use std::sync::Arc;

use arrow_array::RecordBatch;
use arrow_schema::{Schema, SchemaRef};
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_writer::ArrowWriterOptions;
use parquet::basic;
use parquet::errors::ParquetError;
use parquet::file::properties::WriterProperties;
use shufflebox_protocol::failure::{Failure, FailureKind, Fallible};
use shufflebox_protocol::format::Compression;

use super::encoder::{Encoder, Layout, bad_pair};
use super::sink::{self, Sink};
use super::table::Rows;
use crate::batch::{self, ColumnRef};
use crate::encoding::Checked;
use crate::encoding::value::Tokens;

/// Rows are gathered until they hold this much, and then turned into arrays.
const GATHERED_BYTES: usize = 256 << 10;

pub struct Parquet {
    writer: ArrowWriter<Sink>,
    schema: SchemaRef,
    rows: Rows,
    gathered: batch::Column,
    buffer_bytes: usize,
}

impl Parquet {
    pub fn new(sink: Sink, layout: &Layout, buffer_bytes: usize) -> Fallible<Self> {
        let Layout { columns, compression, room, .. } = layout;
        let codec = match compression {
            // What readers expect of Parquet by default, and nearly free.
            Compression::None => basic::Compression::SNAPPY,
            Compression::Gzip => basic::Compression::GZIP(basic::GzipLevel::default()),
            Compression::Zstd => basic::Compression::ZSTD(basic::ZstdLevel::default()),
        };
        let properties = WriterProperties::builder().set_compression(codec).set_coerce_types(true).build();
        let options = ArrowWriterOptions::new().with_properties(properties).with_skip_arrow_metadata(true);
        let schema = Arc::new(Schema::new(arrays::fields(columns)));
        let writer = ArrowWriter::try_new_with_options(sink, schema.clone(), options).map_err(failure)?;
        Ok(Self {
            writer,
            schema,
            rows: Rows::new(columns, *room),
            gathered: batch::Column::default(),
            buffer_bytes,
        })
    }

    fn write_gathered(&mut self) -> Fallible<()> {
        let batch = self.batch().map_err(|fault| bad_pair(&[], &fault))?;
        self.gathered.clear();
        self.writer.write(&batch).map_err(failure)?;
        if self.writer.memory_size() >= self.buffer_bytes {
            self.writer.flush().map_err(failure)?;
        }
        Ok(())
    }

    fn batch(&self) -> Checked<RecordBatch> {
        let columns =
            arrays::columns(self.gathered.iter().map(|row| Some(Tokens(row))).collect(), &self.rows.columns)?;
        RecordBatch::try_new(self.schema.clone(), columns).map_err(|error| error.to_string())
    }
}

impl Encoder for Parquet {
    fn write(&mut self, keys: ColumnRef, values: ColumnRef) -> Fallible<()> {
        for (key, value) in keys.iter().zip(values.iter()) {
            let (_, row) = self.rows.row(key, value).map_err(|fault| bad_pair(key, &fault))?;
            self.gathered.push(row.0);
            if self.gathered.data.len() >= GATHERED_BYTES {
                self.write_gathered()?;
            }
        }
        Ok(())
    }

    fn finish(mut self: Box<Self>) -> Fallible<Sink> {
        self.write_gathered()?;
        // Flushing first gives a disk's error as it is, where closing would give only its text.
        self.writer.flush().map_err(failure)?;
        self.writer.sync().map_err(sink::failure)?;
        self.writer.into_inner().map_err(|error| FailureKind::Disk.because(error))
    }
}

fn failure(error: ParquetError) -> Box<Failure> {
    match error {
        ParquetError::External(cause) => {
            sink::failure(cause.downcast().map_or_else(io::Error::other, |error| *error))
        }
        error => FailureKind::Guest.because(format_args!("the output cannot be written as Parquet: {error}")),
    }
}
