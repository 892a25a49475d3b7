//! Ruling out whole files by the `name=value` folders that they lie in.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::sync::Arc;

use shufflebox_protocol::column::{ColumnType, MAX_NESTING};
use shufflebox_protocol::failure::Result;
use shufflebox_protocol::filter::Comparison;
use shufflebox_protocol::format::InputFormat;
use shufflebox_protocol::plan::{InputPlan, Piece, Split};
use shufflebox_protocol::store::InputFile;
use shufflebox_protocol::units::Size;

use super::members::members;
use super::{Predicate, planned_type};
use crate::encoding::conform::convert_scalar;
use crate::encoding::names::{is_similar, match_name};
use crate::encoding::{ExpansionLimit, json};
use crate::input::table::ValueSource;
use crate::input::{FileSource, ReadLimits, Records, SplitReader, folders_of};

/// How much of a file's text is looked at for its columns.
const START_BYTES: u64 = 64 << 10;
/// Small fixed limits, since a runner looks at several files at once, with no container to bound its memory.
const START_LIMITS: ReadLimits = ReadLimits {
    record_bytes: 4 << 20,
    expansion: ExpansionLimit(Size::mib(16)),
    buffer_bytes: 1 << 20,
    decompressor_bytes: 32 << 20,
};

/// Comparisons that are applied to the values of a file's folders.
///
/// This is correct only if the file has no column of the same name, which would override the folder. See
/// [`own_columns`].
pub struct FolderFilter<'a> {
    plan: &'a InputPlan,
    predicates: Vec<Predicate>,
}

impl<'a> FolderFilter<'a> {
    /// `plan` gives the columns' types.
    pub fn new(plan: &'a InputPlan, comparisons: &[Comparison]) -> Self {
        let predicate = |comparison| Predicate::new(comparison, planned_type(plan, comparison), true).ok();
        Self { plan, predicates: comparisons.iter().filter_map(predicate).collect() }
    }

    /// The comparisons that the file's folders fail. A value that cannot be compared is left for the file's reader to
    /// report.
    pub fn failed_by(&self, file: &InputFile) -> impl Iterator<Item = &Comparison> {
        let folders = if self.predicates.is_empty() { Vec::new() } else { folders_of(file) };
        let index_of = |name: &str| match_name(&self.plan.columns, name).map(|found| found.index);
        let fails = move |predicate: &&Predicate| {
            let column = &predicate.comparison.column;
            let mut named = folders
                .iter()
                .filter(|it| is_similar(&it.name, column) && index_of(&it.name) == index_of(column));
            let (Some(folder), None) = (named.next(), named.next()) else { return false };
            let (kind, mut value) = (planned_type(self.plan, &predicate.comparison), Vec::new());
            convert_scalar(folder.token(), kind, &mut value).and_then(|()| predicate.passes(&value))
                == Ok(false)
        };
        self.predicates.iter().filter(fails).map(|predicate| &predicate.comparison)
    }

    /// Whether none of the file's rows can pass.
    pub fn rules_out(&self, file: &InputFile) -> bool {
        self.failed_by(file).next().is_some()
    }

    /// The files that it does not rule out.
    pub fn keep<'f>(&self, files: &'f [InputFile]) -> Cow<'f, [InputFile]> {
        match self.predicates.is_empty() {
            true => files.into(),
            false => files.iter().filter(|file| !self.rules_out(file)).cloned().collect(),
        }
    }
}

/// Which of the columns that a plan and its filter name are in the file itself, by its header or its first rows.
/// It blocks, as a [`SplitReader`] does.
pub fn own_columns(
    files: Arc<dyn FileSource>,
    plan: &InputPlan,
    file: InputFile,
) -> Result<BTreeSet<String>> {
    // JSON Lines has no header, and its reader does not say which values came from folders.
    let is_json = plan.format == InputFormat::Jsonl;
    let format = if is_json { InputFormat::Lines } else { plan.format.clone() };
    let inputs =
        [(String::new(), InputPlan { format, filter: Vec::new(), has_several_files: true, ..plan.clone() })];
    let piece = Piece::new("", &file, 0..file.size.min(START_BYTES));
    let mut reader = SplitReader::new(files, &inputs.into(), Split::new(vec![piece]).into(), START_LIMITS);

    let mut own = BTreeSet::new();
    if is_json {
        let (mut lines, mut row) = (Records::default(), Vec::new());
        reader.next(&mut lines)?;
        for line in lines.values.iter().filter_map(|line| str::from_utf8(line).ok()) {
            row.clear();
            if json::read(line.trim_ascii(), &ColumnType::Any, MAX_NESTING, &mut row).is_ok() {
                own.extend(members(&row).map(|(name, _)| name.to_owned()));
            }
        }
    } else {
        reader.open_next()?;
        let columns = reader.open.iter().filter_map(|(_, parser)| parser.schema()).flat_map(|it| &it.columns);
        let in_file = columns.filter(|bound| matches!(bound.source, ValueSource::File(_)));
        own.extend(in_file.map(|bound| bound.column.name.clone()));
    }
    let named = plan.columns.iter().map(|it| &it.name).chain(plan.filter.iter().map(|it| &it.column));
    Ok(named.filter(|name| own.iter().any(|own| is_similar(own, name))).cloned().collect())
}
