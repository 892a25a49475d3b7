//! Columns as a file stores them, in more detail than a job can declare.
//!
//! A job sees every integer as an `int`, but an output that takes its input's columns should keep their widths too.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::{Column, ColumnType, MAX_DECIMAL_DIGITS};

/// A file's column, or a field of a struct in it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct StoredColumn {
    /// Its name, as the file spells it.
    pub name: String,
    /// Its type in the file.
    pub kind: StoredType,
}

/// The type of a file's column. The journal stores it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum StoredType {
    /// The type of a column that can hold only nulls.
    Null,
    /// A type that the declared column type describes fully: not an integer, a timestamp or a nested type.
    Plain(ColumnType),
    /// A whole number.
    Int {
        /// 8, 16, 32 or 64.
        bits: u8,
        /// Whether it can be negative.
        is_signed: bool,
    },
    /// A floating-point number of 32 bits.
    Float32,
    /// An instant, or a date and a time of day.
    Timestamp {
        /// The digits after the seconds: 3, 6 or 9.
        decimals: u8,
        /// Whether it is in no time zone.
        is_local: bool,
    },
    /// Any number of items of one type.
    List(Box<StoredType>),
    /// A map from text to values of one type.
    Map(Box<StoredType>),
    /// Named fields, each with its own type.
    Struct(Vec<StoredColumn>),
}

impl StoredColumn {
    /// The column as a job would declare it.
    pub fn declared(&self) -> Column {
        Column { name: self.name.clone(), kind: self.kind.declared() }
    }

    /// Merges two tables' columns by name: those of `first`, and then those that only `second` has. If two columns of
    /// one name have no common type, the error holds both.
    pub fn union<'a>(first: &'a [Self], second: &'a [Self]) -> Result<Vec<Self>, [&'a Self; 2]> {
        let mut all = first.to_vec();
        for (position, column) in second.iter().enumerate() {
            // Most files have the same columns in the same order, and need no search.
            let mut indexes = (position..first.len()).chain(0..position.min(first.len()));
            match indexes.find(|&index| first[index].name == column.name) {
                Some(index) => {
                    all[index].kind = first[index].kind.widen(&column.kind).ok_or([&first[index], column])?
                }
                None => all.push(column.clone()),
            }
        }
        Ok(all)
    }
}

impl StoredType {
    /// A signed integer of 64 bits.
    pub const INT64: Self = Self::Int { bits: 64, is_signed: true };

    /// The type that a job would declare for its values.
    pub fn declared(&self) -> ColumnType {
        match self {
            Self::Plain(kind) => kind.clone(),
            Self::Int { .. } => ColumnType::Int,
            Self::Float32 => ColumnType::Float,
            Self::Timestamp { is_local: true, .. } => ColumnType::LocalTimestamp,
            Self::Timestamp { .. } => ColumnType::Timestamp,
            Self::Null => ColumnType::Text,
            Self::List(item) => ColumnType::List(item.declared().into()),
            Self::Map(value) => ColumnType::Map(value.declared().into()),
            Self::Struct(fields) => ColumnType::Struct(fields.iter().map(StoredColumn::declared).collect()),
        }
    }

    /// The narrowest type of the same kind that holds the values of both, if there is one.
    fn widen(&self, other: &Self) -> Option<Self> {
        use ColumnType::{Decimal, Float};
        use StoredType::*;
        Some(match (self, other) {
            _ if self == other => self.clone(),
            (Null, known) | (known, Null) => known.clone(),
            (&Int { bits, is_signed }, &Int { bits: other_bits, is_signed: other_is_signed }) => {
                let any_is_signed = is_signed || other_is_signed;
                let needed = |bits: u8, is_signed| if is_signed == any_is_signed { bits } else { 2 * bits };
                let bits = needed(bits, is_signed).max(needed(other_bits, other_is_signed));
                (bits <= 64).then_some(Int { bits, is_signed: any_is_signed })?
            }
            (Float32, wide @ Plain(Float)) | (wide @ Plain(Float), Float32) => wide.clone(),
            (
                &Plain(Decimal { precision: a, scale: a_scale }),
                &Plain(Decimal { precision: b, scale: b_scale }),
            ) => {
                let scale = a_scale.max(b_scale);
                let precision = (a - a_scale).max(b - b_scale) + scale;
                (precision <= MAX_DECIMAL_DIGITS).then_some(Plain(Decimal { precision, scale }))?
            }
            (&Timestamp { decimals: a, is_local }, &Timestamp { decimals: b, is_local: other_is_local })
                if is_local == other_is_local =>
            {
                Timestamp { decimals: a.max(b), is_local }
            }
            (List(a), List(b)) => List(a.widen(b)?.into()),
            (Map(a), Map(b)) => Map(a.widen(b)?.into()),
            (Struct(a), Struct(b)) => Struct(StoredColumn::union(a, b).ok()?),
            _ => return None,
        })
    }
}

/// The type in which a declared column is written.
impl From<&ColumnType> for StoredType {
    fn from(kind: &ColumnType) -> Self {
        match kind {
            ColumnType::Int => Self::INT64,
            ColumnType::Timestamp => Self::Timestamp { decimals: 6, is_local: false },
            ColumnType::LocalTimestamp => Self::Timestamp { decimals: 6, is_local: true },
            ColumnType::List(item) => Self::List(Self::from(&**item).into()),
            ColumnType::Map(value) => Self::Map(Self::from(&**value).into()),
            ColumnType::Struct(fields) => Self::Struct(fields.iter().map(Into::into).collect()),
            plain => Self::Plain(plain.clone()),
        }
    }
}

impl From<&Column> for StoredColumn {
    fn from(column: &Column) -> Self {
        Self { name: column.name.clone(), kind: (&column.kind).into() }
    }
}

/// For messages.
impl fmt::Display for StoredType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Null => f.write_str("null"),
            Self::Int { bits, is_signed } => write!(f, "{}int{bits}", if *is_signed { "" } else { "u" }),
            Self::Float32 => f.write_str("float32"),
            Self::Plain(_) | Self::Timestamp { .. } => self.declared().fmt(f),
            Self::List(item) => write!(f, "list<{item}>"),
            Self::Map(value) => write!(f, "map<{value}>"),
            Self::Struct(fields) => {
                let fields: Vec<_> =
                    fields.iter().map(|field| format!("{}:{}", field.name, field.kind)).collect();
                write!(f, "struct<{}>", fields.join(","))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A declared type, or an integer such as `u16`.
    fn stored(text: &str) -> StoredType {
        match text[1..].parse() {
            Ok(bits) => StoredType::Int { bits, is_signed: text.starts_with('i') },
            Err(_) => (&text.parse::<ColumnType>().unwrap()).into(),
        }
    }

    #[test]
    fn two_types_widen_only_to_one_that_loses_nothing() {
        for (a, b, expected) in [
            ("i32", "i64", Some("int64")),
            ("u8", "u32", Some("uint32")),
            ("u16", "i8", Some("int32")),
            ("u64", "i8", None),
            ("i32", "float", None),
            ("decimal(9,2)", "decimal(5,4)", Some("decimal(11,4)")),
            ("decimal(38,0)", "decimal(2,1)", None),
            ("timestamp", "local_timestamp", None),
            ("list<text>", "text", None),
            ("list<struct<a:int>>", "list<struct<a:text>>", None),
            (
                "map<struct<a:decimal(2,1)>>",
                "map<struct<a:decimal(2,0)>>",
                Some("map<struct<a:decimal(3,1)>>"),
            ),
        ] {
            for (a, b) in [(a, b), (b, a)] {
                let wide = stored(a).widen(&stored(b)).map(|kind| kind.to_string());
                assert_eq!(wide.as_deref(), expected, "{a} and {b}");
            }
        }
    }

    #[test]
    fn fields_are_matched_by_name_and_keep_their_first_order() {
        let wide = stored("struct<b:int,a:text>").widen(&stored("struct<c:date,a:text,d:bool,b:int>"));
        assert_eq!(wide.unwrap().to_string(), "struct<b:int64,a:text,c:date,d:bool>");
    }
}
