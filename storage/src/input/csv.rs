//! CSV, read strictly: an ambiguous row is a bad record.
//!
//! [`header`] says which field is which column, [`boundary`] finds the first row of a piece, and [`fields`] finds each
//! row's fields and its end.

mod advice;
mod boundary;
mod fields;
mod header;

use shufflebox_protocol::column::InputReport;
use shufflebox_protocol::failure::{Failure, FailureKind, Result};
use shufflebox_protocol::format::CsvInput;
use shufflebox_protocol::plan::InputPlan;
use shufflebox_protocol::spec::Limit;

use self::fields::Fields;
use self::header::{Header, RowShape};
use super::record_splitter::RecordSplitter;
use super::table::{self, EmptyFile, Table, TableReader, TypedColumn};
use super::{Parser, PieceContext};
use crate::encoding::Checked;
use crate::encoding::csv::without_formula_guard;
use crate::encoding::value::Token;

/// Opens one piece of a CSV file. Every piece reads the header at the top of the file first.
pub fn open(context: &PieceContext, plan: &InputPlan, options: &CsvInput) -> Result<Box<dyn Parser>> {
    let Some(Header { schema, shape, first_offset, is_whole_file }) = header::read(context, plan, options)?
    else {
        return Ok(Box::new(EmptyFile));
    };
    let splitter = if context.piece.start > 0 && options.may_span_lines() && !is_whole_file {
        let row_end = boundary::first_row_end(context, &options.dialect, first_offset)?;
        RecordSplitter::open_at(context, plan, row_end)?
    } else {
        RecordSplitter::open(context, plan)?
    };
    let fields = Fields::with_multiline(&options.dialect, options.multiline);
    let rows = RowReader { options: options.clone(), fields, shape };
    let reader = CsvReader { splitter, rows, first_offset, blank_rows: 0 };
    Ok(table::parser(context, schema, reader))
}

/// The reader of one piece's rows.
struct CsvReader {
    splitter: RecordSplitter,
    rows: RowReader,
    /// Rows before this offset are the header, or above it.
    first_offset: u64,
    blank_rows: u64,
}

impl TableReader for CsvReader {
    fn fill(&mut self, table: &mut Table) -> Result<bool> {
        while !table.is_full() {
            let next = self.splitter.next_row(|bytes| self.rows.fields.scan(bytes));
            let next = next.map_err(|failure| explain_size(failure, &self.rows.options))?;
            let Some((offset, row)) = next else { return Ok(false) };
            if offset < self.first_offset {
                continue;
            }
            let is_blank = self.rows.fields.is_blank(row);
            if is_blank && !self.rows.options.keep_blank {
                self.blank_rows += 1;
                continue;
            }
            match self.rows.push(table, offset, row, is_blank) {
                Ok(()) => continue,
                Err(RowFault::Bad(fault)) => table.reject(offset, fault, row),
                Err(RowFault::Fatal(fault)) => {
                    let context = self.splitter.context();
                    return Err(context.at(offset, context.failure(fault)));
                }
            }
            break;
        }
        Ok(true)
    }

    fn report(&self, report: &mut InputReport) {
        report.blank_rows += self.blank_rows;
    }
}

/// Adds a hint to a record size failure. An oversized row is usually the rest of the file after an unclosed quote.
fn explain_size(mut failure: Box<Failure>, options: &CsvInput) -> Box<Failure> {
    if failure.kind == (FailureKind::Limit { limit: Limit::RecordBytes }) && options.may_span_lines() {
        failure.message += ". If a stray quote starts it, the format may need csv:quote= or csv:escape=";
    }
    failure
}

/// Why a row could not be added to the table.
enum RowFault {
    /// A bad record, which may be skipped.
    Bad(String),
    /// The row's end is uncertain, so skipping it could drop uncounted rows or invent one. This always fails the job.
    Fatal(String),
}

/// Turns the row that was scanned last into a row of a table.
struct RowReader {
    options: CsvInput,
    fields: Fields,
    shape: RowShape,
}

impl RowReader {
    #[inline]
    fn push(&mut self, table: &mut Table, offset: u64, row: &[u8], is_blank: bool) -> Result<(), RowFault> {
        if let Err(fault) = self.fields.check() {
            return Err(self.quote_fault(row, &fault));
        }
        if self.fields.len() != self.shape.width {
            return match is_blank {
                true => table.push_row(offset, |_, column| column.push(Token::Null)).map_err(RowFault::Bad),
                false => Err(self.width_fault(row)),
            };
        }
        self.push_fields(table, offset, row).map_err(RowFault::Bad)
    }

    #[inline]
    fn push_fields(&mut self, table: &mut Table, offset: u64, row: &[u8]) -> Checked<()> {
        let Self { options, fields, shape } = self;
        if let Some(index) =
            shape.unnamed.iter().find(|&&index| !fields.text(row, fields.get(index)).is_empty())
        {
            let advice = advice::for_title(options);
            return Err(format!("field {} has a value, but no name in the header{advice}", index + 1));
        }
        table.push_row(offset, |position, column| {
            let index = shape.named[position];
            let field = fields.get(index);
            let (is_null, text) = (fields.is_null(row, field), fields.text(row, field));
            if is_null || (text.is_empty() && shape.null_marker == Some(index)) {
                column.array.push_null();
                return Ok(());
            }
            let text = if options.spreadsheet { without_formula_guard(text) } else { text };
            column.push_plain(text).map_or_else(|| convert(text, field.is_quoted, options, column), Ok)
        })
    }

    #[cold]
    fn quote_fault(&self, row: &[u8], fault: &str) -> RowFault {
        let advice = advice::for_quoting(&self.options, row, Some(self.shape.width));
        match advice::is_cut_within_quotes(&self.options.dialect, row) {
            true if !self.options.multiline => RowFault::Fatal(format!(
                "{fault}. If the field goes on in the next line, leave out multiline=false{advice}"
            )),
            is_cut if is_cut || has_line_break(row) => RowFault::Fatal(format!("{fault}{advice}")),
            _ => RowFault::Bad(format!("{fault}{advice}")),
        }
    }

    #[cold]
    fn width_fault(&self, row: &[u8]) -> RowFault {
        let (count, width) = (self.fields.len(), self.shape.width);
        let advice = match width {
            1 => advice::for_title(&self.options),
            _ => advice::for_quoting(&self.options, row, Some(width)),
        };
        RowFault::Bad(format!("the row has {count} fields, not {width}{advice}"))
    }
}

/// The general conversion, for text that [`TypedColumn::push_plain`] does not take.
#[inline(never)]
fn convert(text: &[u8], is_quoted: bool, options: &CsvInput, column: &mut TypedColumn) -> Checked<()> {
    column.push(Token::Text(text)).map_err(|fault| fault + &advice::for_value(options, text, is_quoted))
}

fn has_line_break(row: &[u8]) -> bool {
    memchr::memchr2(b'\n', b'\r', row).is_some()
}
