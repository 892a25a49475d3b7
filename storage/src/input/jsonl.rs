//! JSON Lines: one object on each line.
//!
//! Each row names its own columns, so it is here, row by row, that a missing one becomes a folder's value or null.

mod lines;
mod members;

use shufflebox_protocol::column::{ColumnType, MAX_NESTING};
use shufflebox_protocol::column::{FileColumns, InputReport};
use shufflebox_protocol::failure::Result;
use shufflebox_protocol::plan::InputPlan;

use self::lines::Lines;
use self::members::Members;
use super::record_splitter::RecordSplitter;
use super::table::{self, Schema, Table, TableReader, TypedColumn, folder_values};
use super::{Folder, Parser, PieceContext, Read, Records, folders_of};
use crate::encoding::Checked;
use crate::encoding::json::{self, Scanner, Skipped};
use crate::encoding::names::{is_similar, list_names};
use crate::encoding::value::{Container, Token};

/// Opens one piece of a JSON Lines file.
pub fn open(context: &PieceContext, plan: &InputPlan) -> Result<Box<dyn Parser>> {
    if plan.columns.is_empty() {
        let folders = folders_of(&context.piece.file);
        return Ok(Box::new(WholeObjects {
            lines: Lines::new(RecordSplitter::open(context, plan)?),
            folders,
        }));
    }
    if context.piece.start == 0 {
        check_columns(context, plan)?;
    }
    let rows = RowReader {
        members: Members::new(&plan.columns),
        folders: folder_values(context, &plan.columns),
        rows: 0,
        rows_without: vec![0; plan.columns.len()],
        nested: Vec::new(),
    };
    let reader = JsonlReader { lines: Lines::new(RecordSplitter::open(context, plan)?), rows };
    Ok(table::parser(context, Schema::unbound(&plan.columns), reader))
}

/// Checks the file for missing columns by the rule of [`Schema::bind`], reading rows until enough columns have been
/// seen. The first row usually settles it.
fn check_columns(context: &PieceContext, plan: &InputPlan) -> Result<()> {
    let folders = folder_values(context, &plan.columns);
    let mut missing: Vec<_> = (0..folders.len()).filter(|&index| folders[index].is_none()).collect();
    let allowed = if plan.has_several_files { missing.len().saturating_sub(1) } else { 0 };
    let mut lines = Lines::new(RecordSplitter::from_top(context, plan)?);
    let mut members = Members::new(&plan.columns);
    while missing.len() > allowed {
        let Some(line) = lines.next()? else {
            if members.names_seen.is_empty() {
                return Ok(());
            }
            let missing = list_names(missing.iter().map(|&index| &plan.columns[index].name));
            let names = list_names(&members.names_seen);
            return Err(context.failure(format_args!("it has no column {missing}; its columns are {names}")));
        };
        // A malformed row is ignored here, and reported when it is read for the job.
        if line.read_object(|text| members.find(text)).is_ok() {
            missing.retain(|&index| !members.has(index));
        }
    }
    Ok(())
}

/// The reader for a job that declares its columns.
struct JsonlReader {
    lines: Lines,
    rows: RowReader,
}

impl TableReader for JsonlReader {
    fn fill(&mut self, table: &mut Table) -> Result<bool> {
        while !table.is_full() {
            let Some(line) = self.lines.next()? else { return Ok(false) };
            if !line.is_blank()
                && let Err(fault) = line.read_object(|text| self.rows.push(table, line.offset, text))
            {
                table.reject(line.offset, fault, line.stored);
                break;
            }
        }
        Ok(true)
    }

    fn report(&self, report: &mut InputReport) {
        let RowReader { members, rows, rows_without, .. } = &self.rows;
        if *rows > 0 {
            let file = self.lines.context().piece.file.shown.clone();
            let counts =
                members.columns.iter().zip(rows_without).map(|(column, &rows)| (column.name.as_str(), rows));
            let file = FileColumns { file, columns: list_names(&members.names_seen) };
            report.add_piece(&file, *rows, counts.filter(|&(_, rows)| rows > 0));
        }
    }
}

/// Turns the text of objects into rows of a table.
struct RowReader {
    members: Members,
    /// For each column, the value of the `name=value` folder with its name, if there is one.
    folders: Vec<Option<Checked<Vec<u8>>>>,
    /// How many rows have been pushed.
    rows: u64,
    /// For each column, how many of those rows had it neither as a member nor as a folder.
    rows_without: Vec<u64>,
    /// A scratch buffer for converting a nested value.
    nested: Vec<u8>,
}

impl RowReader {
    #[inline]
    fn push(&mut self, table: &mut Table, offset: u64, text: &str) -> Checked<()> {
        self.members.find(text)?;
        let Self { members, folders, nested, .. } = self;
        table.push_row(offset, |index, column| match (members.value(index)?, &folders[index]) {
            (Some(value), _) => push_json(text, value, &members.columns[index].kind, column, nested),
            (None, Some(folder)) => column.push_packed(folder.as_ref()?),
            (None, None) => column.push(Token::Null),
        })?;
        self.rows += 1;
        for (index, rows) in self.rows_without.iter_mut().enumerate() {
            *rows += u64::from(!members.has(index) && folders[index].is_none());
        }
        Ok(())
    }
}

#[inline(always)]
fn push_json(
    row: &str,
    value: Skipped,
    kind: &ColumnType,
    column: &mut TypedColumn,
    nested: &mut Vec<u8>,
) -> Checked<()> {
    match value.plain_text(row).and_then(|text| column.push_plain(text)) {
        Some(()) => Ok(()),
        None => convert_json(value.json(row), kind, column, nested),
    }
}

/// The general conversion, for what [`TypedColumn::push_plain`] does not take.
#[inline(never)]
fn convert_json(
    text: &str,
    kind: &ColumnType,
    column: &mut TypedColumn,
    nested: &mut Vec<u8>,
) -> Checked<()> {
    let mut scanner = Scanner::new(text);
    if !matches!(scanner.peek(), Some(b'{' | b'[')) {
        return json::read_scalar(&mut scanner, kind, |token| column.push(token));
    }
    nested.clear();
    json::read(text, kind, MAX_NESTING - 1, nested)?;
    column.push_packed(nested)
}

/// The parser for a job that declares no columns. The rows share no schema, so each object is encoded whole as a
/// record.
struct WholeObjects {
    lines: Lines,
    folders: Vec<Folder>,
}

impl Parser for WholeObjects {
    fn fill(&mut self, records: &mut Records) -> Result<Read> {
        let mut has_folder = vec![false; self.folders.len()];
        while !records.is_full() {
            let Some(line) = self.lines.next()? else { return Ok(Read::End) };
            if line.is_blank() {
                continue;
            }
            let out = &mut records.values.data;
            if let Err(fault) =
                line.read_object(|text| write_object(text, &self.folders, &mut has_folder, out))
            {
                records.values.truncate(records.offsets.len());
                return Ok(Read::bad(line.offset, fault, line.stored));
            }
            records.values.end_item();
            records.offsets.push(line.offset);
        }
        Ok(Read::Records)
    }
}

/// Appends an object's members, and then the folders that it has no member for. `has_folder` is scratch space.
fn write_object(text: &str, folders: &[Folder], has_folder: &mut [bool], out: &mut Vec<u8>) -> Checked<()> {
    let (mut scanner, mut map) = (Scanner::new(text), Container::start(out));
    has_folder.fill(false);
    scanner.object(|scanner, name| {
        has_folder.iter_mut().zip(folders).for_each(|(has, folder)| *has |= is_similar(&folder.name, name));
        map.length += 1;
        Token::Text(name.as_bytes()).write(out);
        json::read_value(scanner, &ColumnType::Any, MAX_NESTING - 1, out)
    })?;
    for (folder, _) in folders.iter().zip(has_folder).filter(|(_, has)| !**has) {
        map.length += 1;
        Token::Text(folder.name.as_bytes()).write(out);
        folder.token().write(out);
    }
    map.end(Token::Map, out);
    scanner.finish()
}
