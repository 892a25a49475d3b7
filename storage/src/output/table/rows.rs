//! Turning pairs into rows of the declared columns.
//!
//! ```text
//! key ("north", 2026)   value [3, [1, 2]]
//!         │       │            │    │
//!      region   year        units  sizes: list<int>
//! ```

mod direct;

use shufflebox_protocol::column::{Column, ColumnType, MAX_NESTING};
use shufflebox_protocol::failure::{Failure, Result};

use crate::batch::{Array, BinaryColumn, Layout};
use crate::encoding::conform::in_column;
use crate::encoding::key::KeyReader;
use crate::encoding::names::list_columns;
use crate::encoding::value::{NIL, Token, Tokens};
use crate::encoding::{Checked, ExpansionLimit, json, nested};
use crate::input::TypedColumn;
use crate::output::encoder::bad_pair;

/// A batch of rows, held as typed columns. A key's fields fill the first columns, and its value's fill the rest.
pub struct Rows {
    columns: Vec<Column>,
    values: Vec<TypedColumn>,
    /// The key of each row, to identify the row in a failure.
    keys: BinaryColumn,
    key_reader: KeyReader,
    expansion: ExpansionLimit,
    /// What each row takes besides the content of its strings and nested values.
    row_width: usize,
    bytes: usize,
}

impl Rows {
    pub(super) fn new(columns: &[Column], expansion: ExpansionLimit) -> Self {
        let values = Vec::from_iter(columns.iter().map(|column| TypedColumn::new(column, expansion)));
        Self {
            columns: columns.into(),
            row_width: values.iter().map(|it| it.array.layout.width().unwrap_or(size_of::<u32>())).sum(),
            values,
            keys: BinaryColumn::default(),
            key_reader: KeyReader::default(),
            expansion,
            bytes: 0,
        }
    }

    /// How many rows there are.
    pub fn count(&self) -> usize {
        self.keys.len()
    }

    /// Each declared column, with its values.
    pub fn columns(&self) -> impl Iterator<Item = (&Column, &Array)> {
        self.columns.iter().zip(self.values.iter().map(|values| &values.array))
    }

    /// The failure for a row that the output's format cannot hold.
    pub fn bad_row(&self, row: usize, fault: &str) -> Box<Failure> {
        bad_pair(self.keys.get(row), fault)
    }

    /// An upper estimate of the memory that the rows take.
    pub(super) fn bytes(&self) -> usize {
        self.bytes
    }

    /// Adds a pair as a row. After a failure, the columns differ in length and are of no more use.
    pub(super) fn push(&mut self, key: &[u8], value: &[u8]) -> Result<()> {
        let mut filler = RowFiller {
            columns: &self.columns,
            values: &mut self.values,
            filled: 0,
            expansion: self.expansion,
            converted_bytes: 0,
        };
        let fields = if key.is_empty() { Ok(key) } else { self.key_reader.read(key) };
        fields
            .and_then(|fields| filler.fill_row(Tokens(fields), Tokens(value)))
            .map_err(|fault| bad_pair(key, &fault))?;
        self.bytes += self.row_width + 2 * key.len() + value.len() + filler.converted_bytes;
        self.keys.push(key);
        Ok(())
    }

    /// Fails at a text that is not UTF-8. Most columns are all ASCII, which is far quicker to check in one piece.
    pub(super) fn check_texts(&self) -> Result<()> {
        for (column, array) in self.columns() {
            if array.layout == Layout::Text && !array.values.data.is_ascii() {
                for (row, text) in array.values.iter().enumerate() {
                    json::utf8(text).map_err(|fault| self.bad_row(row, &in_column(column, &fault)))?;
                }
            }
        }
        Ok(())
    }

    /// Drops every row. A column keeps its memory, unless that is left over from an earlier, very large value.
    pub(super) fn clear(&mut self) {
        for column in &mut self.values {
            let data = &mut column.array.values.data;
            data.shrink_to(4 * data.len());
            column.clear();
        }
        self.keys.clear();
        self.bytes = 0;
    }
}

/// One row that is being filled, column by column.
struct RowFiller<'a> {
    columns: &'a [Column],
    values: &'a mut [TypedColumn],
    /// How many columns have their value.
    filled: usize,
    expansion: ExpansionLimit,
    /// The size of the values that had to be converted, which may be far more than the pair's.
    converted_bytes: usize,
}

impl<'a> RowFiller<'a> {
    #[inline]
    fn fill_row(&mut self, mut key_fields: Tokens, mut value: Tokens) -> Checked<()> {
        while !key_fields.0.is_empty() {
            self.fill(&mut key_fields, MAX_NESTING)?;
        }
        self.fill_from_value(&mut value)?;
        value.finish()?;
        if self.unfilled().is_empty() { Ok(()) } else { Err(self.mismatch("fewer")) }
    }

    fn unfilled(&self) -> &'a [Column] {
        &self.columns[self.filled..]
    }

    /// Fills the remaining columns from a pair's value. An array may be a struct, with a field for each column, or a list
    /// for one column. They are encoded alike, so the remaining columns decide.
    #[inline]
    fn fill_from_value(&mut self, value: &mut Tokens) -> Checked<()> {
        let mut content = *value;
        match (content.next()?, self.unfilled()) {
            (Token::Null, []) => {}
            (Token::Array(length), [_, _, ..]) => self.fill_from_items(&mut content, length, MAX_NESTING)?,
            (Token::Array(1), [only]) if value_array_depth(*value) > type_array_depth(&only.kind) => {
                self.fill_from_items(&mut content, 1, MAX_NESTING)?
            }
            (Token::Map(length), [first, others @ ..]) if !others.is_empty() || !holds_map(&first.kind) => {
                self.fill_by_name(&mut content, length)?
            }
            _ => return self.fill(value, MAX_NESTING),
        }
        *value = content;
        Ok(())
    }

    /// Fills the next column from the next value. An array fills several, unless the next column can hold one.
    fn fill(&mut self, tokens: &mut Tokens, depth_left: usize) -> Checked<()> {
        match (tokens.peek()?, self.unfilled()) {
            (Token::Array(length), unfilled)
                if unfilled.first().is_none_or(|it| type_array_depth(&it.kind) == 0) =>
            {
                tokens.next()?;
                self.fill_from_items(tokens, length, depth_left)
            }
            (_, []) => Err(self.mismatch("more")),
            _ => self.fill_one(tokens),
        }
    }

    fn fill_from_items(&mut self, tokens: &mut Tokens, length: u32, depth_left: usize) -> Checked<()> {
        let (depth_left, mut items_left) = (nested(depth_left)?, length as usize);
        loop {
            // Usually this takes every item.
            let taken = direct::push_run(&mut self.values[self.filled..], tokens, items_left);
            (self.filled, items_left) = (self.filled + taken, items_left - taken);
            if items_left == 0 {
                return Ok(());
            }
            self.fill(tokens, depth_left)?;
            items_left -= 1;
        }
    }

    /// Fills the remaining columns from a map. A member with no column is refused, or a misspelt name would become a null.
    fn fill_by_name(&mut self, members: &mut Tokens, length: u32) -> Checked<()> {
        let unfilled = self.unfilled();
        let mut values = vec![Tokens(&[NIL]); unfilled.len()];
        for position in 0..length as usize {
            let name = json::member_name(members.next()?)?;
            let index = match unfilled.get(position) {
                Some(column) if column.name == name => Some(position),
                _ => unfilled.iter().position(|column| column.name == name),
            };
            let unknown = || {
                format!("its value has {name:.60?}, which is none of the columns {}", list_columns(unfilled))
            };
            values[index.ok_or_else(unknown)?] = members.item()?;
        }
        values.iter_mut().try_for_each(|value| self.fill_one(value))
    }

    /// Fills the next column with the whole of the next value, converted to its type.
    fn fill_one(&mut self, tokens: &mut Tokens) -> Checked<()> {
        let (column, values) = (&self.columns[self.filled], &mut self.values[self.filled..]);
        self.filled += 1;
        if direct::push_run(values, tokens, 1) == 1 {
            return Ok(());
        }
        let before = values[0].array.bytes();
        tokens
            .item()
            .and_then(|value| values[0].push_packed(value.0))
            .map_err(|fault| in_column(column, &fault))?;
        self.converted_bytes += values[0].array.bytes().saturating_sub(before);
        self.expansion.check(self.converted_bytes)
    }

    fn mismatch(&self, how: &str) -> String {
        format!("it has {how} fields than the {} columns {}", self.columns.len(), list_columns(self.columns))
    }
}

fn holds_map(kind: &ColumnType) -> bool {
    matches!(kind, ColumnType::Map(_) | ColumnType::Struct(_) | ColumnType::Any)
}

/// How many nested arrays a value of this type can start with.
fn type_array_depth(kind: &ColumnType) -> usize {
    match kind {
        ColumnType::List(item) => 1 + type_array_depth(item),
        ColumnType::Struct(fields) => 1 + fields.first().map_or(0, |field| type_array_depth(&field.kind)),
        ColumnType::Any => MAX_NESTING,
        _ => 0,
    }
}

/// How many nested arrays this value starts with.
fn value_array_depth(mut tokens: Tokens) -> usize {
    std::iter::from_fn(|| tokens.next().ok()).take_while(|token| matches!(token, Token::Array(_))).count()
}
