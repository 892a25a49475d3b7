//! What all table formats share: their rows are gathered in typed columns, and leave as a batch of those.
//!
//! ```text
//! CSV, JSON Lines, Avro, WARC ── row by row ─────────┐
//! Parquet's Arrow arrays ─────── column by column ───┼─▶ Table ─▶ TableParser ─▶ Records
//! name=value folders, and nulls for missing columns ─┘
//! ```
//!
//! A format finds the job's columns in its file with [`Schema::bind`], and then fills a [`Table`] again and again.

mod arrow;
mod calendar;
mod column;
mod plain;
mod schema;

use std::collections::BTreeMap;

use shufflebox_protocol::column::{InputReport, StoredColumn};
use shufflebox_protocol::failure::Result;

pub use self::arrow::{BatchSource, INT96_KEY, from_arrow, split_seconds};
pub use self::calendar::Calendar;
pub use self::column::TypedColumn;
pub use self::schema::{Schema, ValueSource, folder_values};
use super::{Parser, PieceContext, Read, Records};
use crate::batch;
use crate::encoding::conform::in_column;
use crate::encoding::value::Token;
use crate::encoding::{Checked, ExpansionLimit};

/// How much a table holds before its rows are handed on. It should stay in a core's cache.
const TABLE_BYTES: usize = 256 << 10;

/// A table format's reader, for one piece of a file.
pub trait TableReader: Send {
    /// Adds rows to an empty table. Returns false once the piece has no more.
    fn fill(&mut self, table: &mut Table) -> Result<bool>;

    /// Adds what only the reader knows of the piece, once it has all been read.
    fn report(&self, _report: &mut InputReport) {}
}

/// Consecutive rows of one file, in the columns that the job wants.
///
/// Between calls, every column has one value for each offset. A bad row keeps its slot, with meaningless values.
pub struct Table {
    schema: Schema,
    /// One for each column of the schema.
    columns: Vec<TypedColumn>,
    /// Each row's place in its file.
    offsets: Vec<u64>,
    /// The bad rows by index, each as the [`Read::Bad`] that reports it.
    bad_rows: BTreeMap<usize, Read>,
    /// The size of the columns, as of the last row that was pushed.
    bytes: usize,
    expansion: ExpansionLimit,
}

impl Table {
    /// Whether a reader should stop adding rows.
    #[inline]
    pub fn is_full(&self) -> bool {
        self.bytes + size_of_val(&self.offsets[..]) >= TABLE_BYTES
    }

    /// Adds a row, or nothing if it fails. For each wanted column that the file has, `push_field` is given its position
    /// in the file, and must push one value.
    #[inline]
    pub fn push_row(
        &mut self,
        offset: u64,
        mut push_field: impl FnMut(usize, &mut TypedColumn) -> Checked<()>,
    ) -> Checked<()> {
        let mut bytes = 0;
        let pushed = self.columns.iter_mut().zip(&self.schema.columns).try_for_each(|(column, bound)| {
            let pushed = match &bound.source {
                ValueSource::File(position) => push_field(*position, column),
                ValueSource::Folder(value) => column.push_packed(value),
                ValueSource::Missing => column.push(Token::Null),
            };
            bytes += column.array.bytes();
            pushed
                .and_then(|()| self.expansion.check(bytes))
                .map_err(|fault| in_column(&bound.column, &fault))
        });
        match pushed {
            Ok(()) => self.offsets.push(offset),
            Err(_) => self.columns.iter_mut().for_each(|column| column.array.truncate(self.offsets.len())),
        }
        self.bytes = bytes;
        pushed
    }

    /// Like [`Self::push_row`], from MessagePack. `fields` has an item for each of the file's columns, wanted or not.
    pub fn push_packed_row(&mut self, offset: u64, fields: &batch::BinaryColumn) -> Checked<()> {
        self.push_row(offset, |position, column| column.push_packed(fields.get(position)))
    }

    /// Adds a bad row, whose text in the file is `text`. The reader should then return, so that the row is reported
    /// before any later failure.
    pub fn reject(&mut self, offset: u64, fault: String, text: &[u8]) {
        self.bad_rows.insert(self.offsets.len(), Read::bad(offset, fault, text));
        self.columns.iter_mut().for_each(|column| column.array.push_null());
        self.offsets.push(offset);
    }

    fn clear(&mut self) {
        self.columns.iter_mut().for_each(TypedColumn::clear);
        self.offsets.clear();
        self.bytes = 0;
    }
}

/// Gives a table format's rows as records.
pub fn parser(context: &PieceContext, schema: Schema, reader: impl TableReader + 'static) -> Box<dyn Parser> {
    let expansion = context.limits.expansion;
    let columns = schema.columns.iter().map(|bound| TypedColumn::new(&bound.column, expansion)).collect();
    let table =
        Table { schema, columns, offsets: Vec::new(), bad_rows: BTreeMap::new(), bytes: 0, expansion };
    Box::new(TableParser { reader: Box::new(reader), table, next_row: 0, has_more: true, rows_read: 0 })
}

/// The parser for a file that has neither rows nor columns, such as one of no bytes.
pub struct EmptyFile;

impl Parser for EmptyFile {
    fn fill(&mut self, _records: &mut Records) -> Result<Read> {
        Ok(Read::End)
    }

    fn columns(&self) -> Option<Vec<StoredColumn>> {
        Some(Vec::new())
    }
}

/// The parser that hands on each table as a batch, or as several if it has bad rows.
struct TableParser {
    reader: Box<dyn TableReader>,
    table: Table,
    /// The index in `table` of the first row that has not been handed on.
    next_row: usize,
    has_more: bool,
    rows_read: u64,
}

impl Parser for TableParser {
    fn fill(&mut self, records: &mut Records) -> Result<Read> {
        while self.next_row == self.table.offsets.len() {
            if !self.has_more {
                return Ok(Read::End);
            }
            self.refill()?;
        }
        let Table { columns, offsets, bad_rows, .. } = &mut self.table;
        let bad = bad_rows.pop_first();
        let rows = self.next_row..bad.as_ref().map_or(offsets.len(), |(row, _)| *row);
        records.offsets.extend(&offsets[rows.clone()]);
        self.next_row = rows.end + usize::from(bad.is_some());
        if rows.len() == offsets.len() {
            // Swap the arrays with those of the previous batch, so that the table reuses their memory.
            let mut spent = std::mem::take(&mut records.columns).into_iter();
            let hand_on = |column: &mut TypedColumn| {
                let (name, layout) = (&column.array.name, column.array.layout);
                let empty = spent.next().filter(|array| array.name == *name);
                let empty = empty.unwrap_or_else(|| batch::Array::new(name, layout));
                std::mem::replace(&mut column.array, empty)
            };
            records.columns = columns.iter_mut().map(hand_on).collect();
        } else {
            records.columns =
                columns.iter().map(|column| column.array.select(std::slice::from_ref(&rows))).collect();
        }
        Ok(bad.map_or(Read::Records, |(_, bad)| bad))
    }

    fn report(&self, report: &mut InputReport) {
        self.table.schema.report(self.rows_read, report);
        self.reader.report(report);
    }

    fn schema(&self) -> Option<&Schema> {
        Some(&self.table.schema)
    }

    fn missing_columns(&self) -> Option<String> {
        self.table.schema.missing_columns()
    }

    fn columns(&self) -> Option<Vec<StoredColumn>> {
        Some(self.table.schema.stored_columns())
    }
}

impl TableParser {
    fn refill(&mut self) -> Result<()> {
        self.table.clear();
        self.has_more = self.reader.fill(&mut self.table)?;
        let rows = self.table.offsets.len();
        assert!(
            self.table.columns.iter().all(|column| column.array.len() == rows),
            "a reader fills every column"
        );
        self.rows_read += (rows - self.table.bad_rows.len()) as u64;
        self.next_row = 0;
        Ok(())
    }
}
