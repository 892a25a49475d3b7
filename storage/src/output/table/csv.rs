//! Writing rows as CSV that reads back exactly.

use shufflebox_protocol::column::{Column, ColumnType, MAX_NESTING};
use shufflebox_protocol::format::CsvDialect;

use super::{RowLine, Rows};
use crate::batch::Cell;
use crate::encoding::conform::print_as;
use crate::encoding::csv::{needs_formula_guard, null_marker_index};
use crate::encoding::key::KeyReader;
use crate::encoding::value::{NIL, Token, Tokens, print_decimal};
use crate::encoding::{Checked, excerpt, json, nested};
use crate::output::encoder::Line;

/// Readers drop this at the start of a file, and spreadsheets need it to take a file for UTF-8.
const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

/// Writes rows of the declared columns, or with none declared, each pair's fields. Lists, maps and structs are JSON.
pub struct CsvLine {
    writer: FieldWriter,
    null_marker: Option<usize>,
    keys: KeyReader,
}

impl CsvLine {
    pub fn new(columns: &[Column], dialect: &CsvDialect, is_for_spreadsheet: bool) -> Self {
        let writer = FieldWriter::new(dialect, is_for_spreadsheet);
        Self { writer, null_marker: null_marker_index(columns), keys: KeyReader::default() }
    }

    /// What each file starts with. `header` has the columns to name, if any.
    pub fn preamble(&mut self, header: &[Column]) -> Checked<Vec<u8>> {
        let mut out = if self.writer.is_for_spreadsheet { BYTE_ORDER_MARK.to_vec() } else { Vec::new() };
        for (index, column) in header.iter().enumerate() {
            let name = Cell::Scalar(Token::Text(column.name.as_bytes()));
            self.writer.write_cell(index, name, &ColumnType::Text, &mut out)?;
        }
        out.extend((!header.is_empty()).then_some(b'\n'));
        Ok(out)
    }
}

impl RowLine for CsvLine {
    fn write_row(&mut self, rows: &Rows, row: usize, out: &mut Vec<u8>) -> Checked<()> {
        let (start, mut fields) = (out.len(), 0);
        for (column, array) in rows.columns() {
            self.writer.write_cell(fields, array.cell(row), &column.kind, out)?;
            fields += 1;
        }
        // An all-null row gets `""` in its marker column. The row has only delimiters, so that index is also an offset.
        if let (Some(marker), Some(quote)) = (self.null_marker, self.writer.dialect.quote)
            && out.len() - start == fields - 1
        {
            out.splice(start + marker..start + marker, [quote, quote]);
        }
        Ok(())
    }
}

impl Line for CsvLine {
    fn write(&mut self, key: &[u8], value: &[u8], out: &mut Vec<u8>) -> Checked<()> {
        let (mut key_fields, mut value, mut fields) = (Tokens(self.keys.read(key)?), Tokens(value), 0);
        let mut write = |field: Tokens| {
            fields += 1;
            self.writer.write_cell(fields - 1, Cell::Encoded(field.0), &ColumnType::Any, out)
        };
        while !key_fields.0.is_empty() {
            flatten(&mut key_fields, MAX_NESTING, &mut write)?;
        }
        if value.0 == [NIL] {
            return Ok(());
        }
        flatten(&mut value, MAX_NESTING, &mut write).and_then(|()| value.finish())
    }
}

/// Calls `write` with the next value, or if that is an array, with each of its items in turn.
fn flatten(
    tokens: &mut Tokens,
    depth_left: usize,
    write: &mut impl FnMut(Tokens) -> Checked<()>,
) -> Checked<()> {
    let Token::Array(length) = tokens.peek()? else { return write(tokens.item()?) };
    let (_, depth_left) = (tokens.next()?, nested(depth_left)?);
    (0..length).try_for_each(|_| flatten(tokens, depth_left, write))
}

/// Quotes and escapes a field's text as a dialect needs.
struct FieldWriter {
    dialect: CsvDialect,
    is_for_spreadsheet: bool,
    /// For each byte, whether a field that has it cannot be written as it is.
    is_special: [bool; 256],
    /// One field's text, before it is quoted.
    text: Vec<u8>,
}

impl FieldWriter {
    fn new(dialect: &CsvDialect, is_for_spreadsheet: bool) -> Self {
        let mut special = vec![dialect.delimiter, b'\n', b'\r'];
        special.extend(dialect.quote.into_iter().chain(dialect.escape));
        if is_for_spreadsheet && dialect.quote.is_some() {
            // A spreadsheet may split at its own locale's delimiter, and so find a formula in the middle of a text.
            special.extend(b",;\t");
        }
        let is_special = std::array::from_fn(|byte| special.contains(&(byte as u8)));
        Self { dialect: dialect.clone(), is_for_spreadsheet, is_special, text: Vec::new() }
    }

    /// Appends a row's field number `index`, with the delimiter before it.
    #[inline]
    fn write_cell(&mut self, index: usize, cell: Cell, kind: &ColumnType, out: &mut Vec<u8>) -> Checked<()> {
        out.extend((index > 0).then_some(self.dialect.delimiter));
        self.text.clear();
        match cell {
            Cell::Scalar(token) => return self.write_scalar(token, kind, out),
            Cell::Decimal { unscaled, scale } => print_decimal(unscaled, scale, &mut self.text),
            Cell::Encoded(value) => match Tokens(value).peek()? {
                Token::Array(_) | Token::Map(_) => {
                    json::write(&mut Tokens(value), kind, MAX_NESTING, &mut self.text)?
                }
                token => return self.write_scalar(token, kind, out),
            },
        }
        self.write(&self.text, out)
    }

    #[inline]
    fn write_scalar(&mut self, token: Token, kind: &ColumnType, out: &mut Vec<u8>) -> Checked<()> {
        match token {
            Token::Null => {
                out.extend(&self.dialect.null);
                return Ok(());
            }
            // The apostrophe keeps a spreadsheet from running text as a formula.
            Token::Text(text) | Token::Bytes(text)
                if self.is_for_spreadsheet && needs_formula_guard(text) =>
            {
                self.text.push(b'\'');
                self.text.extend(text);
            }
            Token::Text(text) | Token::Bytes(text) => return self.write(text, out),
            _ => print_as(token, kind, &mut self.text)?,
        }
        self.write(&self.text, out)
    }

    /// Appends a field that is not null.
    #[inline]
    fn write(&self, text: &[u8], out: &mut Vec<u8>) -> Checked<()> {
        let has_special = text.iter().any(|&byte| self.is_special[usize::from(byte)]);
        let looks_absent = text.trim_ascii().is_empty() || text == self.dialect.null;
        match self.dialect.quote {
            _ if !(has_special || looks_absent || text.starts_with(BYTE_ORDER_MARK)) => out.extend(text),
            Some(quote) => self.write_quoted(text, quote, out),
            None => return self.write_unquoted(text, has_special, out),
        }
        Ok(())
    }

    fn write_quoted(&self, text: &[u8], quote: u8, out: &mut Vec<u8>) {
        let (escape, mut written) = (self.dialect.escape.unwrap_or(quote), 0);
        out.push(quote);
        for at in memchr::memchr2_iter(quote, escape, text) {
            out.extend(&text[written..at]);
            out.push(escape);
            written = at;
        }
        out.extend(&text[written..]);
        out.push(quote);
    }

    fn write_unquoted(&self, text: &[u8], has_special: bool, out: &mut Vec<u8>) -> Checked<()> {
        let start = out.len();
        for &byte in text {
            out.extend(self.dialect.escape.filter(|_| self.is_special[usize::from(byte)]));
            out.push(byte);
        }
        let remedy = if has_special && self.dialect.escape.is_none() {
            "it has a delimiter or a line break: give the format a quote or an escape"
        } else if out[start..] == self.dialect.null {
            "it would be read as null: give the format a quote, or another word for null"
        } else {
            return Ok(());
        };
        Err(format!("{:?} cannot be written without quotes, since {remedy}", excerpt(text, 60)))
    }
}
