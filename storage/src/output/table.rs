//! A pair as a row of declared columns, and that row as CSV or JSON.

use shufflebox_protocol::column::{Column, ColumnType, MAX_NESTING};

use super::encoder::Line;
use crate::encoding::conform::{conform, conform_field, list_names, print_as};
use crate::encoding::key::KeyReader;
use crate::encoding::value::{NIL, Token, Tokens};
use crate::encoding::{Checked, Room, json, nested};

/// Deals the key's fields and then the value's out to the columns.
pub struct Rows {
    pub columns: Vec<Column>,
    keys: KeyReader,
    room: Room,
    row: Vec<u8>,
}

impl Rows {
    pub fn new(columns: &[Column], room: Room) -> Self {
        Self { columns: columns.into(), keys: KeyReader::default(), room, row: Vec::new() }
    }

    /// Each column's name and then its value, which is of its type. With no columns, each field has a null for a name.
    pub fn row(&mut self, key: &[u8], value: &[u8]) -> Checked<(&[Column], Tokens<'_>)> {
        self.row.clear();
        let mut dealer =
            Dealer { all: &self.columns, left: &self.columns, room: self.room, out: &mut self.row };
        let mut elements = Tokens(self.keys.read(key)?);
        while !elements.0.is_empty() {
            dealer.deal(&mut elements, MAX_NESTING)?;
        }
        let mut value = Tokens(value);
        dealer.deal_value(&mut value)?;
        value.finish()?;
        match dealer.left {
            [] => Ok((&self.columns, Tokens(&self.row))),
            _ => Err(dealer.mismatch("fewer")),
        }
    }
}

struct Dealer<'a> {
    all: &'a [Column],
    left: &'a [Column],
    room: Room,
    out: &'a mut Vec<u8>,
}

impl Dealer<'_> {
    /// A struct and a list are both arrays, so the columns that are left say which a value is.
    fn deal_value(&mut self, value: &mut Tokens) -> Checked<()> {
        match (value.peek()?, self.left) {
            (Token::Null, []) => value.next().map(drop),
            (Token::Array(length), [_, _, ..]) => self.spread(value, length, MAX_NESTING),
            (Token::Array(1), [only]) if array_depth(*value) > depth_of(&only.kind) => {
                self.spread(value, 1, MAX_NESTING)
            }
            (Token::Map(_), [first, others @ ..]) if !others.is_empty() || !holds_map(&first.kind) => {
                self.by_name(value)
            }
            _ => self.deal(value, MAX_NESTING),
        }
    }

    /// An array is flattened, unless the next column can hold one.
    fn deal(&mut self, tokens: &mut Tokens, depth_left: usize) -> Checked<()> {
        match (tokens.peek()?, self.left) {
            (Token::Array(length), left) if left.first().is_none_or(|it| depth_of(&it.kind) == 0) => {
                self.spread(tokens, length, depth_left)
            }
            (_, [column, rest @ ..]) => {
                self.left = rest;
                conform_field(tokens, column, self.room, self.out)
            }
            (_, []) if self.all.is_empty() => {
                self.out.push(NIL);
                conform(tokens, &ColumnType::Any, self.room, self.out)
            }
            (_, []) => Err(self.mismatch("more")),
        }
    }

    fn spread(&mut self, tokens: &mut Tokens, length: u32, depth_left: usize) -> Checked<()> {
        let (_, depth_left) = (tokens.next()?, nested(depth_left)?);
        (0..length).try_for_each(|_| self.deal(tokens, depth_left))
    }

    /// A member with no column is refused, or a misspelt name would pass for a null.
    fn by_name(&mut self, map: &mut Tokens) -> Checked<()> {
        let Token::Map(length) = map.next()? else { return Ok(()) };
        let mut values = vec![Tokens(&[NIL]); self.left.len()];
        for _ in 0..length {
            let name = json::member_name(map.next()?)?;
            let index = self.left.iter().position(|column| column.name == name);
            let unknown = || {
                format!("its value has {name:.60?}, which is none of the columns {}", list_names(self.left))
            };
            values[index.ok_or_else(unknown)?] = map.item()?;
        }
        let columns = std::mem::take(&mut self.left);
        columns
            .iter()
            .zip(values)
            .try_for_each(|(column, mut value)| conform_field(&mut value, column, self.room, self.out))
    }

    fn mismatch(&self, how: &str) -> String {
        format!("it has {how} fields than the {} columns {}", self.all.len(), list_names(self.all))
    }
}

fn holds_map(kind: &ColumnType) -> bool {
    matches!(kind, ColumnType::Map(_) | ColumnType::Struct(_) | ColumnType::Any)
}

/// How many arrays a value of this type can start with.
fn depth_of(kind: &ColumnType) -> usize {
    match kind {
        ColumnType::List(item) => 1 + depth_of(item),
        ColumnType::Struct(fields) => 1 + fields.first().map_or(0, |field| depth_of(&field.kind)),
        ColumnType::Any => MAX_NESTING,
        _ => 0,
    }
}

fn array_depth(mut tokens: Tokens) -> usize {
    std::iter::from_fn(|| tokens.next().ok()).take_while(|token| matches!(token, Token::Array(_))).count()
}

/// A null is an empty field, and empty text is `""`. Lists, maps and structs are JSON.
pub struct CsvLine {
    rows: Rows,
    quoting: csv_core::Writer,
    delimiter: u8,
    text: Vec<u8>,
}

impl CsvLine {
    pub fn new(columns: &[Column], delimiter: u8, room: Room) -> Self {
        let quoting = csv_core::WriterBuilder::new().delimiter(delimiter).build();
        Self { rows: Rows::new(columns, room), quoting, delimiter, text: Vec::new() }
    }

    pub fn header(&self) -> Vec<u8> {
        let mut line = Vec::new();
        for (index, column) in self.rows.columns.iter().enumerate() {
            line.extend((index > 0).then_some(self.delimiter));
            write_field(&self.quoting, column.name.as_bytes(), &mut line);
        }
        line.push(b'\n');
        line
    }
}

impl Line for CsvLine {
    fn write(&mut self, key: &[u8], value: &[u8], out: &mut Vec<u8>) -> Checked<()> {
        let ((columns, mut row), start) = (self.rows.row(key, value)?, out.len());
        let mut index = 0;
        while !row.0.is_empty() {
            let (_name, kind) =
                (row.next()?, columns.get(index).map_or(&ColumnType::Any, |column| &column.kind));
            out.extend((index > 0).then_some(self.delimiter));
            self.text.clear();
            let token = row.peek()?;
            match token {
                Token::Array(_) | Token::Map(_) => json::write(&mut row, kind, MAX_NESTING, &mut self.text)?,
                _ => print_as(row.next()?, kind, &mut self.text)?,
            }
            if token != Token::Null {
                write_field(&self.quoting, &self.text, out);
            }
            index += 1;
        }
        if out[start..].iter().all(|&byte| byte == self.delimiter) {
            // Readers pass over a row with nothing in it.
            out.splice(start..start, *b"\"\"");
        }
        Ok(())
    }
}

fn write_field(quoting: &csv_core::Writer, text: &[u8], out: &mut Vec<u8>) {
    if !text.trim_ascii().is_empty() && !quoting.should_quote(text) {
        return out.extend(text);
    }
    let start = out.len() + 1;
    out.resize(start + 2 * text.len(), b'"');
    let (_, _, written) = csv_core::quote(text, &mut out[start..], b'"', b'"', true);
    out.truncate(start + written);
    out.push(b'"');
}

pub struct JsonLine(Rows);

impl JsonLine {
    pub fn new(columns: &[Column], room: Room) -> Self {
        Self(Rows::new(columns, room))
    }
}

impl Line for JsonLine {
    fn write(&mut self, key: &[u8], value: &[u8], out: &mut Vec<u8>) -> Checked<()> {
        if self.0.columns.is_empty() {
            let mut value = Tokens(value);
            if !key.is_empty() || !matches!(value.peek()?, Token::Map(_)) {
                return Err(
                    "JSON Lines needs the job to declare its output's columns, or to emit maps with no key"
                        .into(),
                );
            }
            return json::write(&mut value, &ColumnType::Any, MAX_NESTING, out).and_then(|()| value.finish());
        }
        let (columns, mut row) = self.0.row(key, value)?;
        for (index, column) in columns.iter().enumerate() {
            out.push(if index == 0 { b'{' } else { b',' });
            json::write(&mut row, &ColumnType::Text, 0, out)?;
            out.push(b':');
            json::write(&mut row, &column.kind, MAX_NESTING, out)?;
        }
        out.push(b'}');
        Ok(())
    }
}
