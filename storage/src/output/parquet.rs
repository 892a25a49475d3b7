//! Parquet output, with statistics and page checksums, in row groups that fit the task's buffer.

mod arrays;
mod checksums;

use std::io::{self, BufWriter};
use std::sync::Arc;

use arrow_array::ArrayRef;
use arrow_schema::{Fields, Schema};
use parquet::arrow::ArrowSchemaConverter;
use parquet::arrow::arrow_writer::{ArrowColumnWriter, ArrowRowGroupWriterFactory, compute_leaves};
use parquet::basic;
use parquet::column::writer::ColumnCloseResult;
use parquet::errors::{self, ParquetError};
use parquet::file::properties::WriterProperties;
use parquet::file::statistics::{Statistics, ValueStatistics};
use parquet::file::writer::SerializedFileWriter;
use shufflebox_protocol::column::StoredColumn;
use shufflebox_protocol::failure::{Failure, FailureKind, Result};
use shufflebox_protocol::format::Compression;

use self::checksums::HeldPages;
use super::encoder::{BUFFER_BYTES, Layout};
use super::sink::{self, FileSink};
use super::table::{Rows, TableWriter};

/// A row group ends once it has this many rows, however little they take, so that readers can split and skip.
const ROW_GROUP_ROWS: usize = 1 << 20;
/// A column whose dictionary outgrows this is written plainly for the rest of its row group. A larger one seldom saves
/// space, and no longer stays in a core's cache.
const DICTIONARY_BYTES: usize = 256 << 10;

/// The writer of one Parquet file.
pub struct Parquet {
    file: SerializedFileWriter<BufWriter<FileSink>>,
    columns: Vec<StoredColumn>,
    fields: Fields,
    chunk_factory: ArrowRowGroupWriterFactory,
    /// A writer for each leaf column of the open row group. Empty if none is open.
    chunks: Vec<ArrowColumnWriter>,
    pages: HeldPages,
    rows_in_group: usize,
    /// The memory that a row group's writers take with no rows. It does not count against `buffer_bytes`, since ending
    /// the group sooner would not lower it.
    empty_bytes: usize,
    /// A row group is ended once its rows take this much memory.
    buffer_bytes: usize,
}

impl Parquet {
    pub fn new(sink: FileSink, layout: &Layout, buffer_bytes: usize) -> Result<Self> {
        let declared = || layout.columns.iter().map(StoredColumn::from).collect();
        let columns: Vec<_> = layout.passed_columns.clone().unwrap_or_else(declared);
        let fields = arrays::fields(&columns);
        let schema = Arc::new(Schema::new(fields.clone()));
        let leaves = ArrowSchemaConverter::new().with_coerce_types(true).convert(&schema).map_err(failure)?;
        let sink = BufWriter::with_capacity(BUFFER_BYTES, sink);
        let properties = properties(layout.compression).into();
        let file = SerializedFileWriter::new(sink, leaves.root_schema_ptr(), properties).map_err(failure)?;
        let pages = HeldPages::new(leaves.num_columns());
        let chunk_factory = ArrowRowGroupWriterFactory::try_new(&file, schema)
            .map_err(failure)?
            .with_page_store_factory(Arc::new(pages.clone()));
        Ok(Self {
            file,
            columns,
            fields,
            chunk_factory,
            chunks: Vec::new(),
            pages,
            rows_in_group: 0,
            empty_bytes: 0,
            buffer_bytes,
        })
    }

    /// Adds an array for each column, and ends the row group if that has filled it.
    fn write_arrays(&mut self, arrays: &[ArrayRef], rows: usize) -> errors::Result<()> {
        if self.chunks.is_empty() {
            self.chunks = self.chunk_factory.create_column_writers(self.file.flushed_row_groups().len())?;
            self.empty_bytes = self.held_bytes();
        }
        let mut chunks = self.chunks.iter_mut();
        for (field, array) in self.fields.iter().zip(arrays) {
            for (leaf, chunk) in compute_leaves(field, array)?.iter().zip(&mut chunks) {
                chunk.write(leaf)?;
            }
        }
        self.rows_in_group += rows;
        if self.held_bytes() >= self.empty_bytes + self.buffer_bytes || self.rows_in_group >= ROW_GROUP_ROWS {
            self.end_row_group()?;
        }
        Ok(())
    }

    fn held_bytes(&self) -> usize {
        self.chunks.iter().map(ArrowColumnWriter::memory_size).sum()
    }

    fn end_row_group(&mut self) -> errors::Result<()> {
        let mut row_group = self.file.next_row_group()?;
        for (column, chunk) in self.chunks.drain(..).enumerate() {
            let (bytes, metadata) = self.pages.take_chunk(column, chunk.close()?.close().clone())?;
            row_group.append_column(&bytes, without_range_if_nan(metadata)?)?;
        }
        self.rows_in_group = 0;
        row_group.close().map(drop)
    }
}

impl TableWriter for Parquet {
    fn write(&mut self, rows: &Rows) -> Result<()> {
        self.write_arrays(&arrays::from_rows(rows, &self.columns)?, rows.count()).map_err(failure)
    }

    fn finish(mut self) -> Result<FileSink> {
        if self.rows_in_group > 0 {
            self.end_row_group().map_err(failure)?;
        }
        // Flush first to get a disk error with its type. Closing would report only its text.
        self.file.flush().map_err(sink::failure)?;
        let sink = self.file.into_inner().map_err(failure)?;
        sink.into_inner().map_err(|error| sink::failure(error.into_error()))
    }
}

/// Statistics are on by default: for each column chunk, and in the page index for each page.
fn properties(compression: Compression) -> WriterProperties {
    let codec = match compression {
        // What readers expect of Parquet by default, and nearly free.
        Compression::None => basic::Compression::SNAPPY,
        Compression::Gzip => basic::Compression::GZIP(basic::GzipLevel::default()),
        Compression::Zstd => basic::Compression::ZSTD(basic::ZstdLevel::default()),
    };
    WriterProperties::builder()
        .set_compression(codec)
        .set_dictionary_page_size_limit(DICTIONARY_BYTES)
        .build()
}

/// Drops the min and max statistics of a chunk that has NaNs. They leave NaN out, so a reader that ignores the NaN
/// count would skip rows that match: DuckDB and Spark sort NaN above every number, and in every reader NaN is unequal
/// to every number.
fn without_range_if_nan(mut chunk: ColumnCloseResult) -> errors::Result<ColumnCloseResult> {
    if let Some(statistics) = chunk.metadata.statistics()
        && let nans @ Some(1..) = statistics.nan_count_opt()
    {
        let counts = ValueStatistics::new(None, None, None, statistics.null_count_opt(), false);
        let counts = Statistics::Double(counts.with_nan_count(nans));
        chunk.metadata = chunk.metadata.into_builder().set_statistics(counts).build()?;
        chunk.column_index = None;
    }
    Ok(chunk)
}

/// An I/O error keeps its kind. Any other error means that the job's rows cannot be written as Parquet.
fn failure(error: ParquetError) -> Box<Failure> {
    match error {
        ParquetError::External(cause) => {
            sink::failure(cause.downcast().map_or_else(io::Error::other, |error| *error))
        }
        error => FailureKind::Guest.because(format_args!("the output cannot be written as Parquet: {error}")),
    }
}
