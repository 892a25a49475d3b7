//! From values that conform to their columns to Arrow's arrays.

use std::sync::Arc;

use arrow_array::{
    ArrayRef, BinaryArray, BooleanArray, Date32Array, Decimal128Array, Float64Array, Int64Array, ListArray,
    MapArray, StringArray, StructArray, TimestampMicrosecondArray,
};
use arrow_buffer::{NullBuffer, OffsetBuffer};
use arrow_schema::{DataType, Field, FieldRef, Fields, TimeUnit};
use shufflebox_protocol::column::{Column, ColumnType, MAX_NESTING};

use crate::encoding::conform::in_column;
use crate::encoding::value::{NIL, Token, Tokens};
use crate::encoding::{Checked, json, scalar};

pub fn fields(columns: &[Column]) -> Fields {
    columns.iter().map(|column| field(&column.name, &column.kind)).collect()
}

fn field(name: &str, kind: &ColumnType) -> FieldRef {
    let data_type = match kind {
        ColumnType::Text | ColumnType::Any => DataType::Utf8,
        ColumnType::Bytes => DataType::Binary,
        ColumnType::Bool => DataType::Boolean,
        ColumnType::Int => DataType::Int64,
        ColumnType::Float => DataType::Float64,
        ColumnType::Timestamp => DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into())),
        ColumnType::LocalTimestamp => DataType::Timestamp(TimeUnit::Microsecond, None),
        ColumnType::Date => DataType::Date32,
        ColumnType::Decimal { precision, scale } => DataType::Decimal128(*precision, *scale as i8),
        ColumnType::List(item) => DataType::List(field("element", item)),
        ColumnType::Map(value) => DataType::Map(entries_field(value), false),
        ColumnType::Struct(columns) => DataType::Struct(fields(columns)),
    };
    Field::new(name, data_type, true).into()
}

fn entry_fields(value: &ColumnType) -> Fields {
    [Field::new("key", DataType::Utf8, false).into(), field("value", value)].into()
}

fn entries_field(value: &ColumnType) -> FieldRef {
    Field::new("key_value", DataType::Struct(entry_fields(value)), false).into()
}

/// Each row is its columns' names and values in turn, or else is null.
pub fn columns(mut rows: Vec<Option<Tokens>>, columns: &[Column]) -> Checked<Vec<ArrayRef>> {
    let next_column = |column: &Column| {
        let values = rows.iter_mut().map(|row| match row {
            Some(row) => row.next().and_then(|_name| row.item()),
            None => Ok(Tokens(&[NIL])),
        });
        array(&values.collect::<Checked<Vec<_>>>()?, &column.kind).map_err(|fault| in_column(column, &fault))
    };
    columns.iter().map(next_column).collect()
}

fn array(values: &[Tokens], kind: &ColumnType) -> Checked<ArrayRef> {
    // Each value is null, or is what the pattern says.
    macro_rules! collect {
        ($array:ty, $pattern:pat => $value:expr) => {
            values
                .iter()
                .map(|it| Ok(if let $pattern = it.peek()? { Some($value) } else { None }))
                .collect::<Checked<$array>>()?
        };
    }
    Ok(match kind {
        ColumnType::Text => Arc::new(collect!(StringArray, Token::Text(text) => json::utf8(text)?)),
        ColumnType::Bytes => Arc::new(collect!(BinaryArray, Token::Bytes(bytes) => bytes)),
        ColumnType::Bool => Arc::new(collect!(BooleanArray, Token::Bool(value) => value)),
        ColumnType::Int => {
            Arc::new(collect!(Int64Array, token @ (Token::Int(_) | Token::BigInt(_)) => int64(token)?))
        }
        ColumnType::Float => Arc::new(collect!(Float64Array, Token::Float(value) => value)),
        ColumnType::Date => Arc::new(collect!(Date32Array, Token::Date(days) => days)),
        ColumnType::Timestamp | ColumnType::LocalTimestamp => {
            let array = collect!(TimestampMicrosecondArray, Token::Timestamp { seconds, nanos } => micros(seconds, nanos)?);
            Arc::new(array.with_data_type(field("", kind).data_type().clone()))
        }
        ColumnType::Decimal { scale, .. } => {
            let array =
                collect!(Decimal128Array, Token::Decimal(it) => scalar::parse_scaled(it, *scale).ok_or(it)?);
            Arc::new(array.with_data_type(field("", kind).data_type().clone()))
        }
        ColumnType::Any => {
            Arc::new(values.iter().map(|value| as_json(*value)).collect::<Checked<StringArray>>()?)
        }
        ColumnType::List(_) | ColumnType::Map(_) | ColumnType::Struct(_) => nested_array(values, kind)?,
    })
}

fn nested_array(values: &[Tokens], kind: &ColumnType) -> Checked<ArrayRef> {
    let nulls = Some(values.iter().map(|value| value.0 != [NIL]).collect::<NullBuffer>());
    let array = match kind {
        ColumnType::List(item) => {
            let (offsets, items) = items(values, 1)?;
            ListArray::try_new(field("element", item), offsets, array(&items, item)?, nulls)
                .map(|it| Arc::new(it) as _)
        }
        ColumnType::Map(value) => {
            let (offsets, items) = items(values, 2)?;
            let (keys, values): (Vec<_>, Vec<_>) =
                items.as_chunks().0.iter().map(|&[key, value]| (key, value)).unzip();
            let arrays = vec![array(&keys, &ColumnType::Text)?, array(&values, value)?];
            StructArray::try_new(entry_fields(value), arrays, None)
                .and_then(|entries| MapArray::try_new(entries_field(value), offsets, entries, nulls, false))
                .map(|it| Arc::new(it) as _)
        }
        ColumnType::Struct(members) => {
            let rows =
                values.iter().copied().map(|mut row| matches!(row.next(), Ok(Token::Map(_))).then_some(row));
            StructArray::try_new(fields(members), columns(rows.collect(), members)?, nulls)
                .map(|it| Arc::new(it) as _)
        }
        _ => return array(values, kind),
    };
    array.map_err(|error| error.to_string())
}

/// What is in some arrays or maps, and where each starts. An entry of a map is two items.
fn items<'a>(values: &[Tokens<'a>], items_per_entry: usize) -> Checked<(OffsetBuffer<i32>, Vec<Tokens<'a>>)> {
    let (mut lengths, mut items) = (Vec::new(), Vec::new());
    for mut value in values.iter().copied() {
        let length =
            if let Token::Array(length) | Token::Map(length) = value.next()? { length as usize } else { 0 };
        for _ in 0..length * items_per_entry {
            items.push(value.item()?);
        }
        lengths.push(length);
    }
    Ok((OffsetBuffer::from_lengths(lengths), items))
}

fn int64(token: Token) -> Checked<i64> {
    match token {
        Token::Int(value) if let Ok(value) = value.try_into() => Ok(value),
        _ => Err(format!(
            "{:.60} does not fit in 64 bits: declare it as decimal(38,0)",
            json::member_name(token)?
        )),
    }
}

fn micros(seconds: i64, nanos: u32) -> Checked<i64> {
    let micros = seconds.checked_mul(1_000_000).and_then(|micros| micros.checked_add((nanos / 1000).into()));
    match micros {
        Some(micros) if nanos.is_multiple_of(1000) => Ok(micros),
        _ => Err(format!(
            "{} is finer than Parquet's microseconds: round it",
            scalar::timestamp(seconds, nanos)?
        )),
    }
}

fn as_json(mut value: Tokens) -> Checked<Option<String>> {
    let mut text = Vec::new();
    json::write(&mut value, &ColumnType::Any, MAX_NESTING, &mut text)?;
    Ok((text != b"null").then(|| String::from_utf8_lossy(&text).into()))
}
