//! The top of a CSV file, which says what its columns are.

use shufflebox_protocol::column::{Column, ColumnType};
use shufflebox_protocol::failure::Result;
use shufflebox_protocol::format::{CsvDialect, CsvInput};
use shufflebox_protocol::plan::InputPlan;

use super::advice;
use super::fields::Fields;
use crate::encoding::Checked;
use crate::encoding::csv::{can_mark_null, null_marker_index, without_formula_guard};
use crate::encoding::json::utf8;
use crate::encoding::names::{find_columns, match_name};
use crate::input::record_splitter::RecordSplitter;
use crate::input::table::{Schema, folder_values};
use crate::input::{PieceContext, folders_of};

/// How many rows are looked at for the right header after a wrong one, or for the width of a file with none.
const ROWS_TO_LOOK_AT: usize = 20;
const COMMON_DELIMITERS: [u8; 4] = *b",;\t|";

/// What the top of a file says about the rows below it.
pub struct Header {
    pub schema: Schema,
    pub shape: RowShape,
    /// Rows before this offset are the header, or above it.
    pub first_offset: u64,
    /// Whether the file turned out to be compressed or is decoded, so that its first piece reads all of it.
    pub is_whole_file: bool,
}

/// The fields that each row must have. Indexes count all of a row's fields.
pub struct RowShape {
    pub width: usize,
    /// For each column name that the schema was bound to, the index of its field.
    pub named: Vec<usize>,
    /// Fields that must be empty: they have no name, so a job that takes all columns would miss their values.
    pub unnamed: Vec<usize>,
    /// In a job's output, the field in which `""` is null. See [`null_marker_index`].
    pub null_marker: Option<usize>,
}

/// Reads the top of the file, whichever piece owns that. None if the file has no rows.
pub fn read(context: &PieceContext, plan: &InputPlan, options: &CsvInput) -> Result<Option<Header>> {
    let splitter = RecordSplitter::from_top(context, plan)?;
    let fields = Fields::with_multiline(&options.dialect, options.multiline);
    let mut top = Top { splitter, fields, context, plan, options, rows_read: 0 };
    while top.rows_read < options.skip && top.next_row()?.is_some() {}
    if options.header { top.with_header() } else { top.without_header() }
}

/// A reader of the first rows of a file.
struct Top<'a> {
    splitter: RecordSplitter,
    /// The scanner that finds where each row ends.
    fields: Fields,
    context: &'a PieceContext,
    plan: &'a InputPlan,
    options: &'a CsvInput,
    rows_read: u32,
}

impl Top<'_> {
    fn next_row(&mut self) -> Result<Option<(u64, Vec<u8>)>> {
        self.rows_read = self.rows_read.saturating_add(1);
        Ok(self.splitter.next_row(|bytes| self.fields.scan(bytes))?.map(|(offset, row)| (offset, row.into())))
    }

    fn next_filled_row(&mut self) -> Result<Option<(u64, Vec<u8>)>> {
        loop {
            match self.next_row()? {
                Some((_, row)) if self.fields.is_blank(&row) => {}
                next => return Ok(next),
            }
        }
    }

    fn with_header(mut self) -> Result<Option<Header>> {
        let Some((_, row)) = self.next_filled_row()? else { return Ok(None) };
        let first_offset = self.splitter.window().offset();
        let names = self.names(&self.options.dialect, &row).map_err(|fault| self.context.failure(fault));
        names.and_then(|names| self.bind(names, first_offset)).map(Some).map_err(|mut failure| {
            failure.message += &self.find_fitting_format(row);
            failure
        })
    }

    fn names(&self, dialect: &CsvDialect, row: &[u8]) -> Checked<Vec<String>> {
        let mut fields = Fields::new(dialect);
        fields.split(row).map_err(|fault| fault + &advice::for_quoting(self.options, row, None))?;
        let width = fields.len();
        let name = |index| {
            let text = fields.text(row, fields.get(index));
            let text = if self.options.spreadsheet { without_formula_guard(text) } else { text };
            Ok(utf8(text).map_err(|fault| fault + advice::ENCODING)?.trim().to_owned())
        };
        let mut names = (0..width).map(name).collect::<Checked<Vec<_>>>()?;
        match &mut names[..] {
            [only]
                if self.plan.columns.is_empty()
                    && !fields.get(0).is_quoted
                    && only.contains([';', '\t', '|']) =>
            {
                return Err(format!("its only column is {only:?}"));
            }
            // pandas and R write their row labels under an empty name.
            [first, others @ ..] if first.is_empty() && !others.contains(&String::new()) => {
                *first = numbered(0)
            }
            _ => {}
        }
        Ok(names)
    }

    fn without_header(mut self) -> Result<Option<Header>> {
        let Some((first_offset, mut row)) = self.next_row()? else { return Ok(None) };
        let mut fields = Fields::new(&self.options.dialect);
        if fields.is_blank(&row) {
            row = self.next_filled_row()?.map_or(row, |(_, filled)| filled);
        }
        let advice =
            |fault: String| self.context.failure(fault + &advice::for_quoting(self.options, &row, None));
        fields.split(&row).map_err(advice)?;
        let mut names = self.positional_names(fields.len());
        let mut width = fields.len();
        // A file from before a column was added is narrower in every row. One short row is only a bad record.
        for _ in 0..ROWS_TO_LOOK_AT {
            let Some((_, next)) = (if width < names.len() { self.next_row()? } else { None }) else { break };
            if fields.split(&next).is_ok() {
                width = fields.len().clamp(width, names.len());
            }
        }
        if width == 1
            && names.len() > 1
            && !fields.is_blank(&row)
            && let Some(advice) = self.other_delimiter(&row)
        {
            return Err(self
                .context
                .failure(format_args!("its rows have 1 field, not {}{advice}", names.len())));
        }
        names.resize(width, String::new());
        self.bind(names, first_offset).map(Some)
    }

    /// The names of the fields of a file with no header, whose first row has `width` of them.
    fn positional_names(&self, width: usize) -> Vec<String> {
        // A column that only a filter names has no position.
        let (columns, written_columns) = (self.plan.job_columns(), &self.plan.written_columns);
        let names = |columns: &[Column]| columns.iter().map(|column| column.name.clone()).collect::<Vec<_>>();
        let written = names(written_columns);
        // A job that declares none of the written names is renaming the columns by position, unless folders supply all
        // its columns.
        let uses_written_name = written.iter().any(|name| match_name(columns, name).is_some());
        if !written.is_empty() && (columns.is_empty() || uses_written_name || self.has_own_columns(&written))
        {
            return written;
        }
        if columns.is_empty() {
            return (0..width).map(numbered).collect();
        }
        // Hive and Spark leave a folder's column out of the file. Other writers repeat it there.
        let mut names = names(columns);
        if width < columns.len() {
            for folder in folders_of(&self.context.piece.file) {
                let Some(found) = match_name(columns, &folder.name) else { continue };
                names.retain(|name| *name != columns[found.index].name);
            }
        }
        names
    }

    /// See [`RowShape::null_marker`]. Files with headers may each have the written columns in an order of their own.
    fn null_marker(&self, names: &[String]) -> Option<usize> {
        let written = &self.plan.written_columns;
        if !self.options.header {
            return null_marker_index(written);
        }
        names.iter().position(|name| {
            match_name(written, name).is_some_and(|found| can_mark_null(&written[found.index]))
        })
    }

    /// Whether these names and the file's folders supply all the declared columns.
    fn has_own_columns(&self, names: &[String]) -> bool {
        let folders = folder_values(self.context, self.plan.job_columns());
        find_columns(self.plan.job_columns(), names).is_ok_and(|found| {
            found.iter().zip(folders).all(|(own, folder)| own.is_some() || folder.is_some())
        })
    }

    /// Builds the header. `names` has a name for each field, which is empty for an unnamed field.
    fn bind(&self, mut names: Vec<String>, first_offset: u64) -> Result<Header> {
        let (width, null_marker) = (names.len(), self.null_marker(&names));
        let (named, mut unnamed): (Vec<_>, Vec<_>) = (0..width).partition(|&index| !names[index].is_empty());
        if !self.plan.columns.is_empty() {
            unnamed.clear();
        }
        names.retain(|name| !name.is_empty());
        let schema = Schema::bind(self.context, self.plan, &names, ColumnType::Text)?;
        let shape = RowShape { width, named, unnamed, null_marker };
        Ok(Header { schema, shape, first_offset, is_whole_file: self.splitter.window().is_whole_file })
    }

    /// Advice for a file with no header whose row has another common delimiter in it.
    fn other_delimiter(&self, row: &[u8]) -> Option<String> {
        let mut options = self.options.clone();
        let is_other = |delimiter: &u8| *delimiter != options.dialect.delimiter && row.contains(delimiter);
        options.dialect.delimiter = COMMON_DELIMITERS.into_iter().chain([0x01]).find(is_other)?;
        Some(advice::for_format(&options))
    }

    /// Searches for a delimiter and `skip` that give the file a fitting header. Returns them as advice, or an empty
    /// string if there are none.
    fn find_fitting_format(&mut self, header: Vec<u8>) -> String {
        let (mut options, mut row) = (self.options.clone(), header);
        for _ in 0..ROWS_TO_LOOK_AT {
            for delimiter in [self.options.dialect.delimiter].into_iter().chain(COMMON_DELIMITERS) {
                options.dialect.delimiter = delimiter;
                let fits = |names: Vec<String>| match self.plan.columns.is_empty() {
                    // Any row could be a header, so only the delimiter is worth suggesting.
                    true => names.len() > 1 && options.skip == self.options.skip,
                    false => self.has_own_columns(&names),
                };
                if options != *self.options && self.names(&options.dialect, &row).is_ok_and(fits) {
                    return advice::for_format(&options);
                }
            }
            let Ok(Some((_, next))) = self.next_filled_row() else { break };
            (row, options.skip) = (next, self.rows_read - 1);
        }
        String::new()
    }
}

fn numbered(index: usize) -> String {
    format!("column{}", index + 1)
}
