//! Choosing which rows of a row group to decode: those that may pass the filter, and for a sample those in its windows.
//!
//! ```text
//! pages of `day`     |  1..3  |  3..5  |  5..8  |  8..9  |
//! rows for day=4              |########|
//! pages of `price`   |    |    |    |    |    |    |    |     only those that overlap are fetched
//! ```

use std::borrow::Cow;
use std::ops::Range;

use parquet::file::metadata::{FileMetaData, ParquetMetaData, RowGroupMetaData};
use shufflebox_protocol::column::ColumnType;
use shufflebox_protocol::failure::Result;
use shufflebox_protocol::filter::Skipped;
use shufflebox_protocol::plan::InputPlan;

use super::page_index::PageLocations;
use super::statistics::{BoundsTest, FlatColumn};
use crate::encoding::names::find_columns;
use crate::input::table::{Calendar, Schema, ValueSource};
use crate::input::{PieceContext, filter};
use crate::splits::windows_in;

/// Gives each filter-only column the type that it has in the file, so that it is decoded and compared as a whole array.
/// `names` are the file's columns.
pub fn with_file_types<'a>(plan: &'a InputPlan, file: &FileMetaData, names: &[String]) -> Cow<'a, InputPlan> {
    let mut plan = Cow::Borrowed(plan);
    let positions = find_columns(&plan.columns, names).unwrap_or_default();
    for (index, position) in positions.into_iter().enumerate().skip(plan.job_columns().len()) {
        if let Some(column) = position.and_then(|position| FlatColumn::at(file.schema_descr(), position)) {
            plan.to_mut().columns[index].kind = column.kind;
        }
    }
    plan
}

/// What to decode of one row group.
pub enum Selection {
    All,
    Nothing,
    Part(Part),
}

/// Some of a row group's rows.
pub struct Part {
    /// Ranges of rows, in order. Neither the list nor any range is empty.
    pub rows: Vec<Range<usize>>,
    /// For each wanted primitive column, where its pages lie, if the file says.
    pub locations: Vec<Option<PageLocations>>,
}

/// The chooser of rows for one piece of a file.
pub struct Selector {
    context: PieceContext,
    tests: Vec<BoundsTest>,
    /// Whether a comparison fails on a folder's value or a missing column, and so in every row.
    fails_throughout: bool,
    /// The offset of each row group if the file's bytes were divided in proportion to row counts, and then the file's
    /// end.
    starts: Vec<u64>,
    /// What the filter has skipped so far.
    pub skipped: Skipped,
}

impl Selector {
    pub fn new(
        context: &PieceContext,
        plan: &InputPlan,
        schema: &Schema,
        metadata: &ParquetMetaData,
        calendar: Calendar,
    ) -> Result<Self> {
        let (file, mut tests, mut fails_throughout) = (metadata.file_metadata(), Vec::new(), false);
        for (index, predicate) in filter::bind(context, plan, schema)? {
            let wanted = &schema.columns[index].column.kind;
            match &schema.columns[index].source {
                ValueSource::Missing => fails_throughout = true,
                ValueSource::Folder(value) => fails_throughout |= predicate.passes(value) == Ok(false),
                &ValueSource::File(position) => {
                    let Some(column) = FlatColumn::at(file.schema_descr(), position) else { continue };
                    if *wanted == ColumnType::Any {
                        predicate.check(&column.kind).map_err(|fault| context.failure(fault))?;
                    }
                    tests.push(BoundsTest::new(file, calendar, column, wanted, predicate));
                }
            }
        }
        let starts = spread_over(metadata.row_groups(), context.piece.file.size);
        Ok(Self { context: context.clone(), tests, fails_throughout, starts, skipped: Skipped::default() })
    }

    /// Chooses rows of the row group with this index. `leaves` are the wanted primitive columns, in rising order.
    pub fn select(&mut self, index: usize, group: &RowGroupMetaData, leaves: &[usize]) -> Result<Selection> {
        if self.fails_throughout || !self.tests.iter().all(|test| test.may_pass_in_group(group)) {
            self.skipped.row_groups += 1;
            return Ok(Selection::Nothing);
        }
        // Some writers leave the count of rows at 0.
        let Ok(count @ 1..) = usize::try_from(group.num_rows()) else { return Ok(Selection::All) };
        let is_all = |rows: &[Range<usize>]| rows.first() == Some(&(0..count));
        let mut rows = self.sampled_rows(index, count);
        if rows.is_empty() {
            return Ok(Selection::Nothing);
        } else if is_all(&rows) && self.tests.is_empty() {
            return Ok(Selection::All);
        }

        let locations = PageLocations::read(&self.context, group, leaves)?;
        for test in &self.tests {
            let found = leaves.binary_search(&test.column.leaf).ok().and_then(|at| locations[at].as_ref());
            let Some(pages) = found else { continue };
            if let Some(bounds) = pages.read_bounds(&self.context, group.column(test.column.leaf))? {
                let pages = pages.page_rows().enumerate();
                let possible = pages.filter(|(page, rows)| test.may_pass_in_page(&bounds, *page, rows.len()));
                rows = intersection(&rows, possible.map(|(_, rows)| rows));
            }
        }
        if rows.is_empty() {
            self.skipped.row_groups += 1;
            return Ok(Selection::Nothing);
        }
        let pages = locations.iter().flatten().flat_map(PageLocations::page_rows);
        self.skipped.pages += pages.filter(|page| overlaps(&rows, page).next().is_none()).count() as u64;
        Ok(if is_all(&rows) { Selection::All } else { Selection::Part(Part { rows, locations }) })
    }

    /// The rows that lie in the piece's windows, or all `count` of them if it is no sample. A window is a range of the
    /// file's bytes, over which the rows are taken to be spread evenly.
    fn sampled_rows(&self, index: usize, count: usize) -> Vec<Range<usize>> {
        let Some(windows) = self.context.piece.windows else { return joined(std::iter::once(0..count)) };
        let (start, end) = (self.starts[index], self.starts[index + 1]);
        // A group whose share rounds to no bytes is given one byte, so that it can still be sampled.
        let bytes = (end - start).max(1);
        let row_at =
            |offset: u64| (u128::from(offset - start) * count as u128).div_ceil(bytes.into()) as usize;
        joined(
            windows_in(windows, start..start + bytes).map(|window| row_at(window.start)..row_at(window.end)),
        )
    }
}

/// See [`Selector::starts`].
fn spread_over(groups: &[RowGroupMetaData], size: u64) -> Vec<u64> {
    let rows = || groups.iter().map(|group| u128::try_from(group.num_rows()).unwrap_or(0));
    let (total, mut before) = (rows().sum::<u128>().max(1), 0);
    let ends = rows().map(|rows| {
        before += rows;
        (before.saturating_mul(size.into()) / total) as u64
    });
    std::iter::once(0).chain(ends).collect()
}

/// Drops the empty ranges from an ordered sequence, and merges adjacent ones.
fn joined(runs: impl Iterator<Item = Range<usize>>) -> Vec<Range<usize>> {
    let mut joined: Vec<Range<usize>> = Vec::new();
    for run in runs.filter(|run| !run.is_empty()) {
        match joined.last_mut() {
            Some(last) if last.end == run.start => last.end = run.end,
            _ => joined.push(run),
        }
    }
    joined
}

/// The parts of ordered `runs` that lie within `range`.
fn overlaps(runs: &[Range<usize>], range: &Range<usize>) -> impl Iterator<Item = Range<usize>> {
    let Range { start, end } = *range;
    let from_start = &runs[runs.partition_point(|run| run.end <= start)..];
    from_start
        .iter()
        .take_while(move |run| run.start < end)
        .map(move |run| run.start.max(start)..run.end.min(end))
}

fn intersection(runs: &[Range<usize>], others: impl Iterator<Item = Range<usize>>) -> Vec<Range<usize>> {
    joined(others.flat_map(|other| overlaps(runs, &other).collect::<Vec<_>>()))
}
