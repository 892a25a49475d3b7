//! Parquet. A piece owns the row groups that start within it, and reads only the columns that the job wants.
//!
//! The `parquet` crate decodes. We give it the wanted part of the schema ([`projection`]) and each column's pages
//! ([`pages`]), which is where the faults of old writers are mended and where memory is bounded ([`budget`]). A filter or
//! a sample needs only some of the rows ([`selection`]).

mod budget;
mod chunk_bytes;
mod footer;
mod levels;
mod page_index;
mod pages;
mod private_fields;
mod projection;
mod selection;
mod statistics;
mod stored_types;

use std::collections::VecDeque;
use std::fmt::Display;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use arrow_array::RecordBatch;
use parquet::arrow::arrow_reader::{ParquetRecordBatchReader, RowSelection};
use parquet::file::metadata::{ColumnChunkMetaData, ParquetMetaData, RowGroupMetaData};
use shufflebox_protocol::column::{ColumnType, InputReport};
use shufflebox_protocol::failure::Result;
use shufflebox_protocol::plan::InputPlan;

use self::budget::Budget;
pub use self::footer::FooterCache;
use self::pages::RowGroupPages;
use self::projection::Projection;
use self::selection::{Part, Selection, Selector, with_file_types};
use super::table::{self, BatchSource, Calendar, EmptyFile, Schema};
use super::{Parser, PieceContext};

/// The most rows that are decoded at once.
const MAX_BATCH_ROWS: u64 = 4096;
/// Wide rows are decoded in batches of about this many bytes.
const BATCH_BYTES: u64 = 1 << 20;
/// What the decoder holds for one value besides its content: its levels, and a number or a view of text.
const BYTES_PER_VALUE: u64 = 20;

/// Opens one piece of a Parquet file.
pub fn open(context: &PieceContext, plan: &InputPlan) -> Result<Box<dyn Parser>> {
    // Hive and Hadoop leave an empty file for a task that had no rows.
    if context.piece.file.size == 0 {
        return Ok(Box::new(EmptyFile));
    }
    let budget = Arc::new(Budget::new(context));
    let metadata = footer::read(&budget, &plan.filter)?;
    let file = metadata.file_metadata();
    let names: Vec<_> = file.schema().get_fields().iter().map(|field| field.name().to_owned()).collect();
    if names.is_empty() {
        return Ok(Box::new(EmptyFile));
    }
    let plan = &*with_file_types(plan, file, &names);
    let schema = Schema::bind(context, plan, &names, ColumnType::Any)?;
    let projection = decode(&budget, || Projection::new(file.schema_descr(), schema.projection()))?;
    let types = decode(&budget, || stored_types::of(file.schema_descr(), &schema.projection()))?;
    let schema = schema.with_stored_types(types);
    let calendar = Calendar::from_metadata(|key| {
        let entry = file.key_value_metadata()?.iter().find(|entry| entry.key == key)?;
        Some(entry.value.as_deref().unwrap_or_default())
    });
    let groups = owned_row_groups(context, &metadata);
    let selector = Selector::new(context, plan, &schema, &metadata, calendar)?;
    Ok(table::from_arrow(
        context,
        schema,
        calendar,
        Batches { budget, metadata, projection, selector, groups, open: None },
    ))
}

/// The index of each row group that starts within the piece, and the number of its first row.
fn owned_row_groups(context: &PieceContext, metadata: &ParquetMetaData) -> VecDeque<(usize, u64)> {
    let (piece, mut next_row, mut owned) = (&context.piece, 0u64, VecDeque::new());
    for (index, group) in metadata.row_groups().iter().enumerate() {
        let start = group.columns().first().map_or(0, |column| column.data_page_offset().unsigned_abs());
        // A damaged offset must still belong to a piece, or its rows would vanish.
        if (piece.start..piece.end).contains(&start.min(piece.file.size - 1)) {
            owned.push_back((index, next_row));
        }
        next_row = next_row.saturating_add_signed(group.num_rows());
    }
    owned
}

/// Runs a step of the decoder, which panics on some damaged files, and turns a panic or an error into a failure. The
/// decoder reduces our own failures to text, so those are recovered from `budget`.
fn decode<T, E: Display>(budget: &Budget, step: impl FnOnce() -> Result<T, E>) -> Result<T> {
    let cause = match catch_unwind(AssertUnwindSafe(step)) {
        Ok(Ok(value)) => return Ok(value),
        Ok(Err(error)) => error.to_string(),
        Err(_) => "it is damaged".into(),
    };
    let cause = cause.rsplit("Parquet error: ").next().unwrap_or_default();
    let invalid = || budget.context.failure(format_args!("it is not Parquet that can be read: {cause:.300}"));
    Err(budget.take_failure().unwrap_or_else(invalid))
}

/// The batches of a piece's row groups, one group after another.
struct Batches {
    budget: Arc<Budget>,
    metadata: Arc<ParquetMetaData>,
    projection: Projection,
    selector: Selector,
    /// The groups that have not been opened, as [`owned_row_groups`] gives them.
    groups: VecDeque<(usize, u64)>,
    open: Option<OpenRowGroup>,
}

/// The row group that is being decoded.
struct OpenRowGroup {
    batches: ParquetRecordBatchReader,
    first_row: u64,
    rows_read: u64,
    /// How many rows it should give, by the footer's account.
    rows_expected: i64,
    /// The ranges of selected rows that have not been returned. If all rows are selected, there is one unbounded range.
    runs: VecDeque<Range<usize>>,
    /// The rest of a decoded batch, whose rows belong to later ranges.
    rest: Option<RecordBatch>,
}

impl OpenRowGroup {
    /// Returns the batch's leading rows that lie in the current range, with the row number of the first. The other rows
    /// are kept in `rest`.
    fn take_run(&mut self, mut batch: RecordBatch) -> (u64, RecordBatch) {
        let run = self.runs.front_mut().expect("the decoder gives only selected rows");
        let (first, rows) = (self.first_row.wrapping_add(run.start as u64), batch.num_rows().min(run.len()));
        run.start += rows;
        self.runs.pop_front_if(|run| run.start == run.end);
        self.rows_read += rows as u64;
        if rows < batch.num_rows() {
            self.rest = Some(batch.slice(rows, batch.num_rows() - rows));
            batch = batch.slice(0, rows);
        }
        (first, batch)
    }
}

impl BatchSource for Batches {
    fn next_batch(&mut self) -> Result<Option<(u64, RecordBatch)>> {
        loop {
            let Some(group) = &mut self.open else {
                let Some((index, first_row)) = self.groups.pop_front() else { return Ok(None) };
                let group = self.metadata.row_group(index);
                self.open = match self.selector.select(index, group, &self.projection.leaves)? {
                    Selection::Nothing => None,
                    Selection::All => Some(self.open_row_group(index, first_row, None)?),
                    Selection::Part(part) => Some(self.open_row_group(index, first_row, Some(&part))?),
                };
                continue;
            };
            let next = || group.rest.take().map(Ok).or_else(|| group.batches.next()).transpose();
            if let Some(batch) = decode(&self.budget, next)? {
                return Ok(Some(group.take_run(batch)));
            }
            let OpenRowGroup { rows_read, rows_expected, .. } = *group;
            // Some writers leave a row group's count at 0. The file's total count is never used, for the same reason.
            if rows_expected != 0 && rows_read != rows_expected as u64 {
                let fault = format!("it is damaged: a row group has {rows_read} rows, not {rows_expected}");
                return Err(self.budget.context.failure(fault));
            }
            self.open = None;
        }
    }

    fn report(&self, report: &mut InputReport) {
        report.skipped.add(self.selector.skipped);
    }
}

impl Batches {
    fn open_row_group(&self, index: usize, first_row: u64, part: Option<&Part>) -> Result<OpenRowGroup> {
        let Self { budget, metadata, projection, .. } = self;
        let group = metadata.row_group(index);
        let batches = decode(budget, || {
            let row_bytes = average_row_bytes(group, &projection.leaves);
            budget.check_one(row_bytes, "an average row").map_err(|failure| budget.fail(failure))?;
            let rows = (BATCH_BYTES / row_bytes.max(1)).clamp(1, MAX_BATCH_ROWS) as usize;
            let pages = RowGroupPages {
                budget,
                metadata,
                group,
                leaves: &projection.leaves,
                batch_rows: rows as u64,
                part,
            };
            let selection = part.map(|part| {
                RowSelection::from_consecutive_ranges(part.rows.iter().cloned(), group.num_rows() as usize)
            });
            ParquetRecordBatchReader::try_new_with_row_groups(&projection.levels, &pages, rows, selection)
        })?;
        let (runs, rows_expected) = match part {
            Some(Part { rows, .. }) => (rows.clone().into(), rows.iter().map(|run| run.len() as i64).sum()),
            None => (std::iter::once(0..usize::MAX).collect(), group.num_rows()),
        };
        Ok(OpenRowGroup { batches, first_row, rows_read: 0, rows_expected, runs, rest: None })
    }
}

/// The average decoded size of a row of these columns, estimated from the footer.
fn average_row_bytes(group: &RowGroupMetaData, leaves: &[usize]) -> u64 {
    let count = |number: i64| u64::try_from(number).unwrap_or(0);
    let chunk_bytes = |chunk: &ColumnChunkMetaData| {
        let value_bytes = BYTES_PER_VALUE + count(chunk.column_descr().type_length().into());
        let content = chunk.uncompressed_size().max(chunk.unencoded_byte_array_data_bytes().unwrap_or(0));
        count(chunk.num_values()).saturating_mul(value_bytes).saturating_add(count(content))
    };
    let chunks = || leaves.iter().map(|&leaf| group.column(leaf));
    // A column has at least one value for each row, so the smallest value count stands in for a row count of 0.
    let rows =
        Some(group.num_rows()).filter(|&rows| rows > 0).or_else(|| chunks().map(|it| it.num_values()).min());
    chunks().map(chunk_bytes).fold(0, u64::saturating_add).checked_div(count(rows.unwrap_or(0))).unwrap_or(0)
}
