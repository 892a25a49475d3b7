//! Filters: dropping the rows of a table that fail a comparison, and not reading rows that are certain to fail it.
//!
//! ```text
//! name=value folders ─▶ row groups ─▶ pages ─▶ rows ─▶ the mapper
//! (the coordinator)     (Parquet's reader)     (here, for every format)
//! ```
//!
//! Only the last step decides. The others save work, and skip nothing that they are unsure of.

mod folders;
mod members;
mod number;
mod predicate;

use std::collections::VecDeque;

use shufflebox_protocol::column::{Column, ColumnType, InputReport, StoredColumn};
use shufflebox_protocol::failure::{FailureKind, Result};
use shufflebox_protocol::filter::Comparison;
use shufflebox_protocol::format::InputFormat;
use shufflebox_protocol::plan::InputPlan;

pub use self::folders::{FolderFilter, own_columns};
use self::members::Members;
pub(super) use self::predicate::Predicate;
use super::table::{Schema, ValueSource};
use super::{Parser, PieceContext, Read, Records};
use crate::encoding::names::match_name;
use crate::encoding::{Checked, show_value};

/// The same plan with a filter. The columns that only the filter needs are added after the job's.
pub fn with_filter(plan: &InputPlan, filter: &[Comparison]) -> InputPlan {
    let mut plan = InputPlan { filter: filter.into(), ..plan.clone() };
    for Comparison { column: name, .. } in filter {
        // A job that declares no columns reads them all.
        if !plan.columns.is_empty() && match_name(&plan.columns, name).is_none() {
            let written = match_name(&plan.written_columns, name).map(|it| &plan.written_columns[it.index]);
            let kind = written.map_or(ColumnType::Any, |column| column.kind.clone());
            plan.columns.push(Column { name: name.clone(), kind });
            plan.filter_only_columns += 1;
        }
    }
    plan
}

/// Refuses a filter on an input that is not a table, or with a constant that does not fit its column's declared type.
pub fn check_filter(plan: &InputPlan) -> Result<()> {
    let check = |comparison| match plan.format {
        ref format if format.is_table() => {
            Predicate::new(comparison, planned_type(plan, comparison), has_no_types(plan)).map(drop)
        }
        ref format => Err(format!(
            "the filter {comparison} needs a table, but its input is read as {format}, which has no columns"
        )),
    };
    plan.filter.iter().try_for_each(check).map_err(|fault| FailureKind::Spec.because(fault))
}

/// The type that a plan gives a comparison's column.
fn planned_type<'a>(plan: &'a InputPlan, comparison: &Comparison) -> &'a ColumnType {
    match_name(&plan.columns, &comparison.column).map_or(&ColumnType::Any, |it| &plan.columns[it.index].kind)
}

/// Whether the format is untyped, so that its text may stand for a number or a date.
fn has_no_types(plan: &InputPlan) -> bool {
    matches!(plan.format, InputFormat::Csv(_) | InputFormat::Jsonl)
}

/// Pairs each comparison of the plan's filter with the index of its column in the schema.
pub(super) fn bind(
    context: &PieceContext,
    plan: &InputPlan,
    schema: &Schema,
) -> Result<Vec<(usize, Predicate)>> {
    let columns: Vec<_> = schema.columns.iter().map(|bound| bound.column.clone()).collect();
    let bind = |comparison: &Comparison| {
        let found = match_name(&columns, &comparison.column);
        let index =
            found.ok_or_else(|| format!("more than one column could be {:?}", comparison.column))?.index;
        let is_untyped = has_no_types(plan) || matches!(schema.columns[index].source, ValueSource::Folder(_));
        Ok((index, Predicate::new(comparison, planned_type(plan, comparison), is_untyped)?))
    };
    plan.filter.iter().map(bind).collect::<Checked<_>>().map_err(|fault| context.failure(fault))
}

/// Applies the plan's filter, if it has one, to a table's parser.
pub(super) fn apply(
    context: &PieceContext,
    plan: &InputPlan,
    rows: Box<dyn Parser>,
) -> Result<Box<dyn Parser>> {
    if plan.filter.is_empty() {
        return Ok(rows);
    }
    let test = match rows.schema() {
        Some(schema) => RowTest::Columns {
            predicates: bind(context, plan, schema)?,
            job_columns: schema.columns.len() - schema.filter_only_columns(plan),
        },
        None => RowTest::Members(Members::new(context, plan)?),
    };
    Ok(Box::new(FilteringParser { rows, test, kept: Vec::new(), waiting: VecDeque::new(), rows_dropped: 0 }))
}

/// A parser that wraps another, and returns only the rows that pass a filter.
struct FilteringParser {
    rows: Box<dyn Parser>,
    test: RowTest,
    /// For each row of the latest batch, whether it passes.
    kept: Vec<bool>,
    /// Results still to return from the latest batch: a bad record for each row that could not be compared, and then
    /// the result that ended the batch.
    waiting: VecDeque<Read>,
    rows_dropped: u64,
}

/// How a filter finds its values in a batch.
enum RowTest {
    /// In typed columns. Those after the first `job_columns` are there only for the filter.
    Columns { predicates: Vec<(usize, Predicate)>, job_columns: usize },
    /// In rows that each name their own columns.
    Members(Members),
}

impl Parser for FilteringParser {
    fn fill(&mut self, records: &mut Records) -> Result<Read> {
        if self.waiting.is_empty() {
            let stop = self.rows.fill(records)?;
            if !records.offsets.is_empty() {
                self.drop_failing_rows(records);
            }
            self.waiting.push_back(stop);
        }
        Ok(self.waiting.pop_front().expect("every batch ends in some way"))
    }

    fn report(&self, report: &mut InputReport) {
        self.rows.report(report);
        if let RowTest::Members(members) = &self.test {
            members.report(report);
        }
        report.skipped.rows += self.rows_dropped;
    }

    fn missing_columns(&self) -> Option<String> {
        self.rows.missing_columns()
    }

    fn columns(&self) -> Option<Vec<StoredColumn>> {
        let RowTest::Columns { job_columns, .. } = self.test else { return None };
        Some(self.rows.columns()?.into_iter().take(job_columns).collect())
    }
}

impl FilteringParser {
    fn drop_failing_rows(&mut self, records: &mut Records) {
        let (kept, mut faults) = (&mut self.kept, Vec::new());
        kept.clear();
        kept.resize(records.offsets.len(), true);
        match &mut self.test {
            RowTest::Columns { predicates, job_columns } => {
                predicates
                    .iter()
                    .for_each(|(index, it)| it.apply(&records.columns[*index], kept, &mut faults));
                records.columns.truncate(*job_columns);
            }
            RowTest::Members(members) => members.apply(&records.values, kept, &mut faults),
        }
        self.rows_dropped += kept.iter().filter(|is_kept| !**is_kept).count() as u64;
        // A row that cannot be compared is a bad record, unless another comparison has ruled it out.
        faults.sort_by_key(|(row, _)| *row);
        for (row, fault) in faults.into_iter().filter(|(row, _)| std::mem::take(&mut kept[*row])) {
            self.waiting.push_back(Read::bad(
                records.offsets[row],
                fault,
                show_value(&records.value(row)).as_bytes(),
            ));
        }
        records.retain(|row| kept[row]);
    }
}
