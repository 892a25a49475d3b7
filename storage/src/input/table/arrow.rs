//! Filling a table from Arrow record batches, column by column.

mod bulk;
mod convert;

use std::ops::Range;

use arrow_array::cast::AsArray;
use arrow_array::{Array, RecordBatch};
use arrow_schema::DataType;
use shufflebox_protocol::column::InputReport;
use shufflebox_protocol::failure::Result;

use self::convert::Converter;
pub use self::convert::{INT96_KEY, split_seconds};
use super::schema::ValueSource;
use super::{Calendar, Schema, TABLE_BYTES, Table, TableReader};
use crate::encoding::Checked;
use crate::encoding::conform::in_column;
use crate::input::{Parser, PieceContext, Read};

/// A decoder that gives Arrow record batches.
pub trait BatchSource: Send {
    /// The row number of the next batch's first row, and the batch. Its first columns are those of
    /// [`Schema::projection`].
    fn next_batch(&mut self) -> Result<Option<(u64, RecordBatch)>>;

    /// See [`TableReader::report`].
    fn report(&self, report: &mut InputReport);
}

/// Gives the rows of `source` as records.
pub fn from_arrow(
    context: &PieceContext,
    schema: Schema,
    calendar: Calendar,
    source: impl BatchSource + 'static,
) -> Box<dyn Parser> {
    let (projection, source) = (schema.projection(), Box::new(source));
    super::parser(
        context,
        schema,
        ArrowReader { context: context.clone(), source, calendar, projection, rest: None },
    )
}

/// The reader that converts a source's batches, as many rows at a time as fit in a table.
struct ArrowReader {
    context: PieceContext,
    source: Box<dyn BatchSource>,
    calendar: Calendar,
    /// The position in the file of each of a batch's columns.
    projection: Vec<usize>,
    /// The rows of the last batch that did not fit in a table, with the row number of the first.
    rest: Option<(u64, RecordBatch)>,
}

impl TableReader for ArrowReader {
    fn fill(&mut self, table: &mut Table) -> Result<bool> {
        let next = self.rest.take().map_or_else(|| self.source.next_batch(), |rest| Ok(Some(rest)))?;
        let Some((first_row, mut batch)) = next else { return Ok(false) };
        let rows = self.rows_that_fit(table, &batch, first_row)?;
        if rows < batch.num_rows() {
            self.rest =
                Some((first_row.wrapping_add(rows as u64), batch.slice(rows, batch.num_rows() - rows)));
            batch = batch.slice(0, rows);
        }
        table.offsets.extend((0..rows as u64).map(|row| first_row.wrapping_add(row)));
        self.convert(&batch, table).map_err(|fault| self.context.failure(fault))?;
        Ok(true)
    }

    fn report(&self, report: &mut InputReport) {
        self.source.report(report);
    }
}

impl ArrowReader {
    /// How many rows to convert at once. Conversion can make a batch far larger, since its rows may share dictionary
    /// values.
    fn rows_that_fit(&self, table: &Table, batch: &RecordBatch, first_row: u64) -> Result<usize> {
        let mut rows = batch.num_rows();
        loop {
            let arrays = batch.columns().iter().take(self.projection.len());
            let bytes: usize = arrays.map(|array| expanded_bytes(array, 0..rows)).sum();
            if rows == 1 && bytes > self.context.limits.record_bytes {
                return Err(self.context.too_large(first_row));
            }
            let bytes = bytes + 8 * rows * (table.columns.len() - self.projection.len());
            if rows <= 1 || bytes <= TABLE_BYTES.min(self.context.limits.record_bytes) {
                return Ok(rows);
            }
            rows = (rows * TABLE_BYTES / bytes).clamp(1, rows * 3 / 4);
        }
    }

    fn convert(&self, batch: &RecordBatch, table: &mut Table) -> Checked<()> {
        let mut bytes = 0;
        for (column, bound) in table.columns.iter_mut().zip(&table.schema.columns) {
            let mut converter =
                Converter { column, calendar: self.calendar, expansion: table.expansion, faults: Vec::new() };
            let mut rows = 0..batch.num_rows();
            let converted = match &bound.source {
                ValueSource::File(position) => {
                    let index = self.projection.partition_point(|earlier| earlier < position);
                    match bulk::fill(converter.column, batch.column(index), self.calendar) {
                        true => Ok(()),
                        false => converter.append(batch.schema_ref().field(index), batch.column(index)),
                    }
                }
                ValueSource::Folder(value) => rows.try_for_each(|_| converter.column.push_packed(value)),
                ValueSource::Missing => {
                    rows.for_each(|_| converter.column.array.push_null());
                    Ok(())
                }
            };
            bytes += converter.column.array.bytes();
            converted
                .and_then(|()| table.expansion.check(bytes))
                .map_err(|fault| in_column(&bound.column, &fault))?;
            for (row, fault) in converter.faults {
                let number = table.offsets[row];
                let bad = || {
                    Read::bad(number, in_column(&bound.column, &fault), format!("row {number}").as_bytes())
                };
                table.bad_rows.entry(row).or_insert_with(bad);
            }
        }
        Ok(())
    }
}

/// About how many bytes these rows of an array take once each has its own copy of every value and field name.
fn expanded_bytes(array: &dyn Array, rows: Range<usize>) -> usize {
    let span = |offsets: &[i32]| offsets[rows.start] as usize..offsets[rows.end] as usize;
    // The low 32 bits of a view are its length.
    let lengths = |views: &[u128]| views[rows.clone()].iter().map(|&view| view as u32 as usize).sum();
    let content = match array.data_type() {
        DataType::Utf8 => span(array.as_string::<i32>().value_offsets()).len(),
        DataType::Binary => span(array.as_binary::<i32>().value_offsets()).len(),
        DataType::Utf8View => lengths(array.as_string_view().views()),
        DataType::BinaryView => lengths(array.as_binary_view().views()),
        DataType::FixedSizeBinary(width) => rows.len() * *width as usize,
        DataType::List(_) => {
            let list = array.as_list::<i32>();
            expanded_bytes(list.values(), span(list.value_offsets()))
        }
        DataType::Map(..) => {
            let (map, entries) = (array.as_map(), span(array.as_map().value_offsets()));
            expanded_bytes(map.keys(), entries.clone()) + expanded_bytes(map.values(), entries)
        }
        DataType::Struct(fields) => {
            let members = fields.iter().zip(array.as_struct().columns());
            members
                .map(|(field, array)| rows.len() * field.name().len() + expanded_bytes(array, rows.clone()))
                .sum()
        }
        other => rows.len() * other.primitive_width().unwrap_or(0),
    };
    content + rows.len()
}
