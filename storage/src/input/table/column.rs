//! One column of a table, which converts values to its type as they are added.

use shufflebox_protocol::column::{Column, ColumnType};

use crate::batch::{Array, Layout, timestamp_bytes};
use crate::encoding::conform::{ScalarSink, conform, conform_scalar, convert_scalar};
use crate::encoding::value::{NIL, Token, Tokens, write_decimal};
use crate::encoding::{Checked, ExpansionLimit};

/// A column that converts what is pushed to its type. A push that fails adds nothing.
pub struct TypedColumn {
    kind: ColumnType,
    expansion: ExpansionLimit,
    /// The values so far. A value that is known to have the column's type may be added here directly.
    pub array: Array,
}

impl TypedColumn {
    pub fn new(column: &Column, expansion: ExpansionLimit) -> Self {
        Self {
            kind: column.kind.clone(),
            expansion,
            array: Array::new(&column.name, layout_of(&column.kind)),
        }
    }

    /// Adds a token that is not an array or a map.
    #[inline]
    pub fn push(&mut self, token: Token) -> Checked<()> {
        match self.array.layout {
            Layout::Encoded => {
                push_encoded(&mut self.array, |out| conform_scalar(token, &self.kind, self.expansion, out))
            }
            _ => convert_scalar(token, &self.kind, &mut self.array),
        }
    }

    /// Adds one whole value of MessagePack.
    pub fn push_packed(&mut self, value: &[u8]) -> Checked<()> {
        let conformed = |out: &mut Vec<u8>| conform(&mut Tokens(value), &self.kind, self.expansion, out);
        match (self.array.layout, Tokens(value).peek()?) {
            (Layout::Encoded, _) => push_encoded(&mut self.array, conformed),
            (_, Token::Array(_) | Token::Map(_)) => {
                // Only a text column can hold a nested value, as JSON. For any other type, `conform` returns the error.
                let mut text = Vec::new();
                conformed(&mut text)?;
                self.push(Tokens(&text).peek()?)
            }
            (_, token) => self.push(token),
        }
    }

    pub fn kind(&self) -> &ColumnType {
        &self.kind
    }

    /// Drops every value, and keeps the memory.
    pub fn clear(&mut self) {
        self.array.truncate(0);
        self.array.layout = layout_of(&self.kind);
    }
}

fn layout_of(kind: &ColumnType) -> Layout {
    match kind {
        ColumnType::Bool => Layout::Bool,
        ColumnType::Int => Layout::Int,
        ColumnType::Float => Layout::Float,
        &ColumnType::Decimal { scale, .. } => Layout::Decimal { scale },
        ColumnType::Date => Layout::Date,
        ColumnType::Timestamp | ColumnType::LocalTimestamp => Layout::Timestamp,
        ColumnType::Text => Layout::Text,
        ColumnType::Bytes => Layout::Bytes,
        ColumnType::List(_) | ColumnType::Map(_) | ColumnType::Struct(_) | ColumnType::Any => Layout::Encoded,
    }
}

/// Adds the MessagePack that `write` appends, unless it fails.
#[inline]
fn push_encoded(array: &mut Array, write: impl FnOnce(&mut Vec<u8>) -> Checked<()>) -> Checked<()> {
    let start = array.values.data.len();
    write(&mut array.values.data).inspect_err(|_| array.values.data.truncate(start))?;
    if array.values.data[start] == NIL {
        array.mark_null(array.len());
    }
    array.values.end_item();
    Ok(())
}

/// Adds a token that the array's layout cannot hold, after re-encoding the existing values as MessagePack.
#[cold]
fn encode_and_put(array: &mut Array, token: Token) {
    let mut values = crate::batch::BinaryColumn::default();
    for row in 0..array.len() {
        array.write(row, &mut values.data);
        values.end_item();
    }
    (array.layout, array.values) = (Layout::Encoded, values);
    token.write(&mut array.values.data);
    array.values.end_item();
}

impl ScalarSink for Array {
    #[inline(always)]
    fn put(&mut self, token: Token) {
        let data = &mut self.values.data;
        match (self.layout, token) {
            (_, Token::Null) => self.push_null(),
            (Layout::Bool, Token::Bool(value)) => data.push(value.into()),
            (Layout::Int, Token::Int(value)) if let Ok(value) = i64::try_from(value) => {
                data.extend(value.to_le_bytes())
            }
            (Layout::Float, Token::Float(value)) => data.extend(value.to_le_bytes()),
            (Layout::Date, Token::Date(days)) => data.extend(days.to_le_bytes()),
            (Layout::Timestamp, Token::Timestamp { seconds, nanos }) => {
                data.extend(timestamp_bytes(seconds, nanos))
            }
            (Layout::Text, Token::Text(item)) | (Layout::Bytes, Token::Bytes(item)) => self.values.push(item),
            (Layout::Encoded, _) => {
                token.write(data);
                self.values.end_item();
            }
            _ => encode_and_put(self, token),
        }
    }

    #[inline]
    fn put_decimal(&mut self, unscaled: i128, scale: u8) {
        if self.layout == Layout::Encoded {
            write_decimal(unscaled, scale, &mut self.values.data);
            return self.values.end_item();
        }
        assert_eq!(
            self.layout,
            Layout::Decimal { scale },
            "a decimal is converted to its column's type first"
        );
        self.values.data.extend(unscaled.to_le_bytes());
    }
}
