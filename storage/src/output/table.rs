//! Writing tables. Pairs are gathered into typed columns, and every table format is written from those.
//!
//! ```text
//! pairs ──▶ Rows: an array for each declared column ──▶ TableWriter: CSV, JSON Lines, Parquet or Avro
//! ```

mod csv;
mod jsonl;
mod rows;

use shufflebox_protocol::failure::Result;

pub use self::csv::CsvLine;
pub use self::jsonl::{JsonLine, MapLine};
pub use self::rows::Rows;
use super::encoder::{BUFFER_BYTES, Compressor, Encoder, Layout};
use super::sink::{self, FileSink};
use crate::batch::BinaryColumnRef;
use crate::encoding::Checked;

/// Rows are gathered until they hold about this much, which stays in a core's cache.
const GATHERED_BYTES: usize = 512 << 10;

/// The writer of one file in a table format.
pub trait TableWriter: Send {
    /// Adds some rows.
    fn write(&mut self, rows: &Rows) -> Result<()>;
    /// Writes what is still buffered and any trailer, and gives the file back to be closed.
    fn finish(self) -> Result<FileSink>;
}

/// The encoder of an output with declared columns. Where it cuts its batches of rows depends only on the pairs.
pub struct Table<W> {
    rows: Rows,
    gathered_bytes: usize,
    writer: W,
}

impl<W: TableWriter + 'static> Table<W> {
    pub fn encoder(writer: W, layout: &Layout, buffer_bytes: usize) -> Box<dyn Encoder> {
        let rows = Rows::new(&layout.columns, layout.expansion);
        Box::new(Self { rows, gathered_bytes: GATHERED_BYTES.min(buffer_bytes / 4), writer })
    }

    fn write_gathered(&mut self) -> Result<()> {
        self.rows.check_texts()?;
        self.writer.write(&self.rows)?;
        self.rows.clear();
        Ok(())
    }
}

impl<W: TableWriter + 'static> Encoder for Table<W> {
    fn write(&mut self, keys: BinaryColumnRef, values: BinaryColumnRef) -> Result<()> {
        for (key, value) in keys.iter().zip(values.iter()) {
            self.rows.push(key, value)?;
            if self.rows.bytes() >= self.gathered_bytes {
                self.write_gathered()?;
            }
        }
        Ok(())
    }

    fn finish(mut self: Box<Self>) -> Result<FileSink> {
        if self.rows.count() > 0 {
            self.write_gathered()?;
        }
        self.writer.finish()
    }
}

/// A table format in which each row is a line.
pub trait RowLine: Send {
    /// Appends one row, without a line end.
    fn write_row(&mut self, rows: &Rows, row: usize, out: &mut Vec<u8>) -> Checked<()>;
}

/// The writer of a file whose rows are lines.
pub struct RowLines<L> {
    pub line: L,
    /// What has not been handed to `out` yet. It starts as the file's header.
    pub buffer: Vec<u8>,
    pub out: Compressor,
}

impl<L: RowLine> TableWriter for RowLines<L> {
    fn write(&mut self, rows: &Rows) -> Result<()> {
        for row in 0..rows.count() {
            self.line.write_row(rows, row, &mut self.buffer).map_err(|fault| rows.bad_row(row, &fault))?;
            self.buffer.push(b'\n');
            if self.buffer.len() >= BUFFER_BYTES {
                self.out.write_all(&self.buffer).map_err(sink::failure)?;
                self.buffer.clear();
            }
        }
        Ok(())
    }

    fn finish(mut self) -> Result<FileSink> {
        self.out.write_all(&self.buffer).and_then(|()| self.out.finish()).map_err(sink::failure)
    }
}
