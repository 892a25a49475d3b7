//! The names and types of a table's columns.

mod report;
mod stored;

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

pub use self::report::{FileColumns, InputReport, TableReport};
pub use self::stored::{StoredColumn, StoredType};
use crate::text_form::text_form;

/// How deep keys, values and column types may nest.
pub const MAX_NESTING: usize = 64;
/// The greatest precision of a decimal.
pub const MAX_DECIMAL_DIGITS: u8 = 38;

/// A column of a table, or a field of a struct.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Column {
    /// The column's name. It matches a file's column exactly or, failing that, ignoring case.
    pub name: String,
    /// The type that its values are converted to.
    #[serde(rename = "type")]
    pub kind: ColumnType,
}

/// The type of a column's values. A column of any type may also hold nulls.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ColumnType {
    /// A string of UTF-8.
    Text,
    /// A string of any bytes.
    Bytes,
    /// True or false.
    Bool,
    /// A whole number. Only Parquet output limits it to 64 bits.
    Int,
    /// A 64-bit floating-point number.
    Float,
    /// An instant, to the nanosecond.
    Timestamp,
    /// A date and time of day with no time zone. It is stored as if it were in UTC.
    LocalTimestamp,
    /// A day of the Gregorian calendar.
    Date,
    /// An exact number with a fixed point.
    Decimal {
        /// How many digits it has in all, from 1 to 38.
        precision: u8,
        /// How many of them come after the point.
        scale: u8,
    },
    /// Any number of items of one type.
    List(Box<ColumnType>),
    /// A map from text to values of one type.
    Map(Box<ColumnType>),
    /// Named fields, each with its own type.
    Struct(Vec<Column>),
    /// Whatever the file or the job has, unconverted.
    Any,
}

/// The types that take no parameters, by name.
const PLAIN: [(&str, ColumnType); 9] = [
    ("text", ColumnType::Text),
    ("bytes", ColumnType::Bytes),
    ("bool", ColumnType::Bool),
    ("int", ColumnType::Int),
    ("float", ColumnType::Float),
    ("timestamp", ColumnType::Timestamp),
    ("local_timestamp", ColumnType::LocalTimestamp),
    ("date", ColumnType::Date),
    ("any", ColumnType::Any),
];

impl FromStr for ColumnType {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        parse(text, MAX_NESTING).ok_or_else(|| {
            let plain = PLAIN.map(|(name, _)| name).join(", ");
            format!("{text:?} is not a column type: use {plain}, decimal(P,S), list<T>, map<T> or struct<NAME:T,...>")
        })
    }
}

fn parse(text: &str, depth_left: usize) -> Option<ColumnType> {
    let (text, depth_left) = (text.trim(), depth_left.checked_sub(1)?);
    let between = |open, close| text.strip_prefix(open)?.strip_suffix(close);
    if let Some(inner) = between("list<", '>') {
        Some(ColumnType::List(parse(inner, depth_left)?.into()))
    } else if let Some(inner) = between("map<", '>') {
        Some(ColumnType::Map(parse(inner, depth_left)?.into()))
    } else if let Some(inner) = between("struct<", '>') {
        let field = |text: &str| {
            let (name, kind) = text.split_once(':')?;
            Some(Column { name: name.trim().into(), kind: parse(kind, depth_left)? })
        };
        split_fields(inner).map(field).collect::<Option<_>>().map(ColumnType::Struct)
    } else if let Some(inner) = between("decimal(", ')') {
        let (precision, scale) = inner.split_once(',')?;
        let (precision, scale) = (precision.trim().parse().ok()?, scale.trim().parse().ok()?);
        ((1..=MAX_DECIMAL_DIGITS).contains(&precision) && scale <= precision)
            .then_some(ColumnType::Decimal { precision, scale })
    } else {
        PLAIN.into_iter().find(|(name, _)| *name == text).map(|(_, kind)| kind)
    }
}

/// Splits at the commas that are outside all brackets.
fn split_fields(text: &str) -> impl Iterator<Item = &str> {
    let mut depth = 0;
    text.split(move |c| {
        depth += i64::from(matches!(c, '<' | '(')) - i64::from(matches!(c, '>' | ')'));
        c == ',' && depth == 0
    })
}

impl fmt::Display for ColumnType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Decimal { precision, scale } => write!(f, "decimal({precision},{scale})"),
            Self::List(item) => write!(f, "list<{item}>"),
            Self::Map(value) => write!(f, "map<{value}>"),
            Self::Struct(fields) => {
                let fields: Vec<_> =
                    fields.iter().map(|field| format!("{}:{}", field.name, field.kind)).collect();
                write!(f, "struct<{}>", fields.join(","))
            }
            plain => f.write_str(PLAIN.iter().find(|(_, kind)| kind == plain).ok_or(fmt::Error)?.0),
        }
    }
}

text_form!(ColumnType, "A column type, such as int, decimal(9,2) or list<text>");

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn types_read_back_as_they_print() {
        let text = "struct<price:decimal(9,2),tags:list<struct<a:int,b:map<date>>>>";
        assert_eq!(text.parse::<ColumnType>().unwrap().to_string(), text);
    }

    #[test]
    fn nesting_is_bounded() {
        let text = format!("{}int{}", "list<".repeat(10_000), ">".repeat(10_000));
        assert!(text.parse::<ColumnType>().is_err());
    }
}
