//! Writing JSON Lines.

use shufflebox_protocol::column::{Column, ColumnType, MAX_NESTING};

use super::{RowLine, Rows};
use crate::batch::Cell;
use crate::encoding::value::{Token, Tokens, print_decimal};
use crate::encoding::{Checked, json};
use crate::output::encoder::Line;

/// Writes each row of the declared columns as one object.
pub struct JsonLine {
    /// What comes before each column's value: `{"a":`, `,"b":` and so on.
    prefixes: Vec<String>,
}

impl JsonLine {
    pub fn new(columns: &[Column]) -> Self {
        let prefix = |(index, column): (usize, &Column)| {
            format!("{}{}:", if index == 0 { '{' } else { ',' }, serde_json::Value::from(&*column.name))
        };
        Self { prefixes: columns.iter().enumerate().map(prefix).collect() }
    }
}

impl RowLine for JsonLine {
    fn write_row(&mut self, rows: &Rows, row: usize, out: &mut Vec<u8>) -> Checked<()> {
        for ((column, array), prefix) in rows.columns().zip(&self.prefixes) {
            out.extend_from_slice(prefix.as_bytes());
            match array.cell(row) {
                Cell::Scalar(token) => json::write_scalar(token, &column.kind, out)?,
                Cell::Decimal { unscaled, scale } => print_decimal(unscaled, scale, out),
                Cell::Encoded(value) => json::write(&mut Tokens(value), &column.kind, MAX_NESTING, out)?,
            }
        }
        out.push(b'}');
        Ok(())
    }
}

/// For an output with no declared columns: writes each value, which must be a map, as one object.
pub struct MapLine;

impl Line for MapLine {
    fn write(&mut self, key: &[u8], value: &[u8], out: &mut Vec<u8>) -> Checked<()> {
        let mut value = Tokens(value);
        if !key.is_empty() || !matches!(value.peek()?, Token::Map(_)) {
            return Err(
                "JSON Lines needs the job to declare its output's columns, or to emit maps with no key"
                    .into(),
            );
        }
        json::write(&mut value, &ColumnType::Any, MAX_NESTING, out).and_then(|()| value.finish())
    }
}
