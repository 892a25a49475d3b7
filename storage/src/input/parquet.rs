//! Parquet. A piece owns the row groups that start within it, and reads only the columns that the job wants.

mod pages;
mod values;

use std::panic::{AssertUnwindSafe, catch_unwind};

use arrow_array::{RecordBatch, RecordBatchReader};
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReader, ParquetRecordBatchReaderBuilder,
};
use parquet::file::metadata::RowGroupMetaData;
use shufflebox_protocol::column::{Column, ColumnType};
use shufflebox_protocol::failure::Fallible;
use shufflebox_protocol::plan::InputPlan;

use self::pages::Pages;
use super::{BATCH_BYTES, Parser, Read, Reading, Records};
use crate::encoding::Checked;
use crate::encoding::conform::{conform_field, find_column, in_column};
use crate::encoding::value::{Token, Tokens};

const MAX_DECODED_ROWS: i64 = 1024;

pub fn open(reading: &Reading, plan: &InputPlan) -> Fallible<Box<dyn Parser>> {
    let pages = Pages::new(reading);
    // By the Parquet schema alone, a file reads the same whoever wrote it.
    let options = ArrowReaderOptions::new().with_skip_arrow_metadata(true);
    let footer = decode(&pages, || ArrowReaderMetadata::load(&pages, options))?;
    let names: Vec<_> = footer.schema().fields().iter().map(|field| field.name().clone()).collect();
    let all = || names.iter().map(|name| Column { name: name.clone(), kind: ColumnType::Any }).collect();
    let columns: Vec<_> = if plan.columns.is_empty() { all() } else { plan.columns.clone() };
    let roots = columns.iter().map(|column| find_column(&column.name, &names));
    let roots: Vec<_> = roots.collect::<Checked<_>>().map_err(|fault| reading.failure(fault))?;

    let groups = footer.metadata().row_groups();
    let owned = (0..groups.len()).filter(|&index| {
        let last_byte = reading.piece.file.size - 1;
        (reading.piece.start..reading.piece.end).contains(&start_of(&groups[index]).min(last_byte))
    });
    let owned: Vec<_> = owned.collect();
    let before = &groups[..owned.first().copied().unwrap_or(0)];
    let next_row = before.iter().fold(0u64, |rows, group| rows.saturating_add_signed(group.num_rows()));
    let widest_row = groups.iter().map(|group| decoded_bytes(group) / group.num_rows().max(1)).max();
    let rows_at_once = (BATCH_BYTES as i64 / widest_row.unwrap_or(0).max(1)).clamp(1, MAX_DECODED_ROWS);
    let batches = decode(&pages, || {
        let wanted = ProjectionMask::roots(footer.parquet_schema(), roots.iter().copied());
        pages.expect(groups, &wanted);
        let builder = ParquetRecordBatchReaderBuilder::new_with_metadata(pages.clone(), footer.clone());
        builder.with_row_groups(owned).with_projection(wanted).with_batch_size(rows_at_once as usize).build()
    })?;

    // A batch has the wanted columns in the file's order.
    let mut decoded = roots.clone();
    decoded.sort_unstable();
    decoded.dedup();
    let columns = roots.iter().map(|root| decoded.partition_point(|it| it < root)).zip(columns).collect();
    let batch = RecordBatch::new_empty(batches.schema());
    Ok(Box::new(Parquet { pages, batches, columns, batch, taken: 0, next_row, value: Vec::new() }))
}

/// A dictionary can make a group far smaller than its rows. Most writers say how large those are.
fn decoded_bytes(group: &RowGroupMetaData) -> i64 {
    let strings = group.columns().iter().filter_map(|column| column.unencoded_byte_array_data_bytes());
    strings.fold(0, i64::saturating_add).max(group.total_byte_size())
}

fn start_of(group: &RowGroupMetaData) -> u64 {
    group.columns().first().map_or(0, |column| column.data_page_offset().unsigned_abs())
}

/// The decoder panics on some damaged files, and turns a store's failure into text.
fn decode<T, E: std::fmt::Display>(pages: &Pages, step: impl FnOnce() -> Result<T, E>) -> Fallible<T> {
    let cause = match catch_unwind(AssertUnwindSafe(step)) {
        Ok(Ok(value)) => return Ok(value),
        Ok(Err(error)) => error.to_string(),
        Err(_) => "it is damaged".into(),
    };
    let invalid =
        || pages.reading().failure(format_args!("it is not Parquet that can be read: {cause:.300}"));
    Err(pages.take_failure().unwrap_or_else(invalid))
}

struct Parquet {
    pages: Pages,
    batches: ParquetRecordBatchReader,
    /// Each with its index in a batch.
    columns: Vec<(usize, Column)>,
    batch: RecordBatch,
    /// How many of the batch's rows are behind.
    taken: usize,
    next_row: u64,
    /// One value as the file has it.
    value: Vec<u8>,
}

impl Parser for Parquet {
    fn fill(&mut self, records: &mut Records) -> Fallible<Read> {
        while !records.is_full() {
            while self.taken == self.batch.num_rows() {
                let Some(batch) = decode(&self.pages, || self.batches.next().transpose())? else {
                    return Ok(Read::End);
                };
                (self.batch, self.taken) = (batch, 0);
            }
            let (number, start) = (self.next_row, records.values.data.len());
            let written = self.write_row(&mut records.values.data);
            (self.taken, self.next_row) = (self.taken + 1, number.wrapping_add(1));
            if let Err(fault) = written {
                records.values.truncate(records.offsets.len());
                return Ok(Read::bad(number, fault, format!("row {number}").as_bytes()));
            }
            if records.values.data.len() - start > self.pages.reading().limits.record_bytes {
                return Err(self.pages.reading().too_large(number));
            }
            records.values.end_item();
            records.offsets.push(number);
        }
        Ok(Read::Records)
    }
}

impl Parquet {
    fn write_row(&mut self, out: &mut Vec<u8>) -> Checked<()> {
        Token::Map(self.columns.len() as u32).write(out);
        for (index, column) in &self.columns {
            self.value.clear();
            values::write(self.batch.column(*index), self.taken, &mut self.value)
                .map_err(|it| in_column(column, &it))?;
            conform_field(&mut Tokens(&self.value), column, self.pages.reading().limits.room, out)?;
        }
        Ok(())
    }
}
