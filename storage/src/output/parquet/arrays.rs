//! Building Arrow arrays from columns whose values already have their types. Nested values come as MessagePack.

use std::sync::Arc;

use arrow_array::types::{
    Int8Type, Int16Type, Int32Type, Int64Type, TimestampMicrosecondType, TimestampMillisecondType,
    TimestampNanosecondType, UInt8Type, UInt16Type, UInt32Type, UInt64Type,
};
use arrow_array::{
    ArrayRef, ArrowPrimitiveType, BinaryArray, BooleanArray, Date32Array, Decimal64Array, Decimal128Array,
    Float32Array, Float64Array, Int64Array, ListArray, MapArray, PrimitiveArray, StringArray, StructArray,
};
use arrow_buffer::{ArrowNativeType, BooleanBuffer, Buffer, NullBuffer, OffsetBuffer, ScalarBuffer};
use arrow_schema::{DECIMAL64_MAX_PRECISION, DataType, Field, FieldRef, Fields, TimeUnit};
use shufflebox_protocol::column::{Column, ColumnType, MAX_NESTING, StoredColumn, StoredType};
use shufflebox_protocol::failure::Result;

use crate::batch::{Array, Layout, timestamp_parts};
use crate::encoding::conform::in_column;
use crate::encoding::value::{NIL, Token, Tokens};
use crate::encoding::{Checked, json, scalar};
use crate::output::table::Rows;

/// The Arrow fields for a file's columns. All are nullable.
pub fn fields(columns: &[StoredColumn]) -> Fields {
    columns.iter().map(|column| field(&column.name, &column.kind)).collect()
}

fn field(name: &str, kind: &StoredType) -> FieldRef {
    Field::new(name, data_type(kind), true).into()
}

fn data_type(kind: &StoredType) -> DataType {
    use DataType::*;
    match *kind {
        StoredType::Plain(ColumnType::Bytes) => Binary,
        StoredType::Plain(ColumnType::Bool) => Boolean,
        StoredType::Plain(ColumnType::Float) => Float64,
        StoredType::Plain(ColumnType::Date) => Date32,
        StoredType::Plain(ColumnType::Decimal {
            precision: precision @ ..=DECIMAL64_MAX_PRECISION,
            scale,
        }) => Decimal64(precision, scale as i8),
        StoredType::Plain(ColumnType::Decimal { precision, scale }) => Decimal128(precision, scale as i8),
        StoredType::Plain(_) | StoredType::Null => Utf8,
        StoredType::Float32 => Float32,
        StoredType::Int { bits, is_signed } => match (bits, is_signed) {
            (8, true) => Int8,
            (16, true) => Int16,
            (32, true) => Int32,
            (_, true) => Int64,
            (8, false) => UInt8,
            (16, false) => UInt16,
            (32, false) => UInt32,
            (_, false) => UInt64,
        },
        StoredType::Timestamp { decimals, is_local } => {
            let unit = match decimals {
                3 => TimeUnit::Millisecond,
                6 => TimeUnit::Microsecond,
                _ => TimeUnit::Nanosecond,
            };
            Timestamp(unit, (!is_local).then(|| "UTC".into()))
        }
        StoredType::List(ref item) => List(field("element", item)),
        StoredType::Map(ref value) => Map(entries_field(value), false),
        StoredType::Struct(ref columns) => Struct(fields(columns)),
    }
}

fn entry_fields(value: &StoredType) -> Fields {
    [Field::new("key", DataType::Utf8, false).into(), field("value", value)].into()
}

fn entries_field(value: &StoredType) -> FieldRef {
    Field::new("key_value", DataType::Struct(entry_fields(value)), false).into()
}

/// Builds an array for each column, of the type that is `stored` for it.
pub fn from_rows(rows: &Rows, stored: &[StoredColumn]) -> Result<Vec<ArrayRef>> {
    let convert = |((column, values), StoredColumn { kind, .. }): ((&Column, &Array), &StoredColumn)| {
        from_column(values, kind).map_err(|fault| {
            // Find the row to blame: the first that fails when converted alone.
            let alone = |row: usize| values.select(std::slice::from_ref(&(row..row + 1)));
            let row = (0..rows.count()).find(|&row| from_column(&alone(row), kind).is_err());
            rows.bad_row(row.unwrap_or(0), &in_column(column, &fault))
        })
    };
    rows.columns().zip(stored).map(convert).collect()
}

fn from_column(column: &Array, kind: &StoredType) -> Checked<ArrayRef> {
    let bitmap = |bits: Vec<u8>| BooleanBuffer::new(bits.into(), 0, column.len());
    let nulls = column.has_nulls().then(|| NullBuffer::new(bitmap(column.validity())));
    let data = &column.values.data[..];
    let offsets = || {
        let ends = column.values.ends.iter().map(|&end| end as i32);
        OffsetBuffer::new(std::iter::once(0).chain(ends).collect())
    };
    Ok(match column.layout {
        Layout::Bool => Arc::new(BooleanArray::new(data.iter().map(|&byte| byte != 0).collect(), nulls)),
        Layout::Int if *kind == StoredType::INT64 => {
            Arc::new(Int64Array::new(numbers(data, i64::from_le_bytes), nulls))
        }
        Layout::Int => {
            let values = data.as_chunks().0.iter().map(|&bytes| Ok(i64::from_le_bytes(bytes).into()));
            integers(values, nulls, kind)?
        }
        Layout::Float => floats(numbers(data, f64::from_le_bytes), nulls, kind),
        Layout::Date => Arc::new(Date32Array::new(numbers(data, i32::from_le_bytes), nulls)),
        Layout::Decimal { .. } => {
            decimals(data.as_chunks().0.iter().map(|&bytes| i128::from_le_bytes(bytes)), nulls, kind)
        }
        Layout::Timestamp => {
            let parts = data.as_chunks().0.iter().map(|&bytes| timestamp_parts(bytes));
            integers(parts.map(|(seconds, nanos)| time_units(seconds, nanos, kind)), nulls, kind)?
        }
        Layout::Text => {
            Arc::new(StringArray::try_new(offsets(), Buffer::from(data), nulls).map_err(|it| it.to_string())?)
        }
        Layout::Bytes => Arc::new(BinaryArray::new(offsets(), Buffer::from(data), nulls)),
        Layout::Encoded => array(&Vec::from_iter(column.values.iter().map(Tokens)), kind)?,
    })
}

fn numbers<T: ArrowNativeType, const N: usize>(data: &[u8], read: impl Fn([u8; N]) -> T) -> ScalarBuffer<T> {
    Vec::from_iter(data.as_chunks().0.iter().map(|&bytes| read(bytes))).into()
}

fn floats(values: ScalarBuffer<f64>, nulls: Option<NullBuffer>, kind: &StoredType) -> ArrayRef {
    match kind {
        StoredType::Float32 => {
            Arc::new(Float32Array::new(values.iter().map(|&it| it as f32).collect(), nulls))
        }
        _ => Arc::new(Float64Array::new(values, nulls)),
    }
}

/// The values are known to have no more digits than the type.
fn decimals(units: impl Iterator<Item = i128>, nulls: Option<NullBuffer>, kind: &StoredType) -> ArrayRef {
    match data_type(kind) {
        short @ DataType::Decimal64(..) => {
            Arc::new(Decimal64Array::new(units.map(|it| it as i64).collect(), nulls).with_data_type(short))
        }
        long => Arc::new(Decimal128Array::new(units.collect(), nulls).with_data_type(long)),
    }
}

/// An array of integers or timestamps. It fails at a value that the type is too narrow for.
fn integers(
    values: impl Iterator<Item = Checked<i128>>,
    nulls: Option<NullBuffer>,
    kind: &StoredType,
) -> Checked<ArrayRef> {
    fn narrowed<T: ArrowPrimitiveType<Native: TryFrom<i128>>>(
        values: impl Iterator<Item = Checked<i128>>,
        nulls: Option<NullBuffer>,
        kind: &StoredType,
    ) -> Checked<ArrayRef> {
        let narrow = |value: i128| value.try_into().map_err(|_| misfit(value, kind));
        let values: Vec<T::Native> = values.map(|value| narrow(value?)).collect::<Checked<_>>()?;
        Ok(Arc::new(PrimitiveArray::<T>::new(values.into(), nulls).with_data_type(data_type(kind))))
    }
    let build = match data_type(kind) {
        DataType::Int8 => narrowed::<Int8Type>,
        DataType::Int16 => narrowed::<Int16Type>,
        DataType::Int32 => narrowed::<Int32Type>,
        DataType::UInt8 => narrowed::<UInt8Type>,
        DataType::UInt16 => narrowed::<UInt16Type>,
        DataType::UInt32 => narrowed::<UInt32Type>,
        DataType::UInt64 => narrowed::<UInt64Type>,
        DataType::Timestamp(TimeUnit::Millisecond, _) => narrowed::<TimestampMillisecondType>,
        DataType::Timestamp(TimeUnit::Microsecond, _) => narrowed::<TimestampMicrosecondType>,
        DataType::Timestamp(..) => narrowed::<TimestampNanosecondType>,
        _ => narrowed::<Int64Type>,
    };
    build(values, nulls, kind)
}

#[cold]
fn misfit(value: i128, kind: &StoredType) -> String {
    match *kind {
        StoredType::INT64 => format!("{value} does not fit in 64 bits: declare it as decimal(38,0)"),
        StoredType::Timestamp { .. } => "the timestamp is too far from 1970 for the column's unit".into(),
        _ => format!("{value} does not fit the input's type, {kind}: declare the output's columns"),
    }
}

/// A timestamp as a number of the column's units since 1970.
fn time_units(seconds: i64, nanos: u32, kind: &StoredType) -> Checked<i128> {
    let (unit, name) = match kind {
        StoredType::Timestamp { decimals: 3, .. } => (1_000_000, "the input's milliseconds"),
        StoredType::Timestamp { decimals: 6, .. } => (1000, "Parquet's microseconds"),
        _ => (1, "nanoseconds"),
    };
    if !nanos.is_multiple_of(unit) {
        return Err(format!("{} is finer than {name}: round it", scalar::timestamp(seconds, nanos)?));
    }
    Ok(i128::from(seconds) * i128::from(1_000_000_000 / unit) + i128::from(nanos / unit))
}

/// Builds an array for each field of some structs. A struct is its fields' names and values in turn, or None for a null.
fn columns(mut rows: Vec<Option<Tokens>>, columns: &[StoredColumn]) -> Checked<Vec<ArrayRef>> {
    let next_column = |column: &StoredColumn| {
        let values = rows.iter_mut().map(|row| match row {
            Some(row) => row.next().and_then(|_name| row.item()),
            None => Ok(Tokens(&[NIL])),
        });
        array(&values.collect::<Checked<Vec<_>>>()?, &column.kind)
            .map_err(|fault| in_column(&column.declared(), &fault))
    };
    columns.iter().map(next_column).collect()
}

/// Builds an array from values of MessagePack.
fn array(values: &[Tokens], kind: &StoredType) -> Checked<ArrayRef> {
    // Each value is null, or is what the pattern says.
    macro_rules! collect {
        ($array:ty, $pattern:pat => $value:expr) => {
            values
                .iter()
                .map(|it| Ok(if let $pattern = it.peek()? { Some($value) } else { None }))
                .collect::<Checked<$array>>()?
        };
    }
    Ok(match kind.declared() {
        ColumnType::Text => Arc::new(collect!(StringArray, Token::Text(text) => json::utf8(text)?)),
        ColumnType::Bytes => Arc::new(collect!(BinaryArray, Token::Bytes(bytes) => bytes)),
        ColumnType::Bool => Arc::new(collect!(BooleanArray, Token::Bool(value) => value)),
        ColumnType::Float => {
            let (_, numbers, nulls) = collect!(Float64Array, Token::Float(value) => value).into_parts();
            floats(numbers, nulls, kind)
        }
        ColumnType::Date => Arc::new(collect!(Date32Array, Token::Date(days) => days)),
        ColumnType::Int | ColumnType::Timestamp | ColumnType::LocalTimestamp => {
            integers(values.iter().map(|value| integer(value.peek()?, kind)), nulls(values), kind)?
        }
        ColumnType::Decimal { scale, .. } => {
            let array =
                collect!(Decimal128Array, Token::Decimal(it) => scalar::parse_scaled(it, scale).ok_or(it)?);
            decimals(array.values().iter().copied(), nulls(values), kind)
        }
        ColumnType::Any => {
            Arc::new(values.iter().map(|value| as_json(*value)).collect::<Checked<StringArray>>()?)
        }
        ColumnType::List(_) | ColumnType::Map(_) | ColumnType::Struct(_) => nested_array(values, kind)?,
    })
}

fn nulls(values: &[Tokens]) -> Option<NullBuffer> {
    Some(values.iter().map(|value| value.0 != [NIL]).collect())
}

/// An integer, or a timestamp in its column's units. A null gives 0.
fn integer(token: Token, kind: &StoredType) -> Checked<i128> {
    match token {
        Token::Int(value) => Ok(value),
        Token::Timestamp { seconds, nanos } => time_units(seconds, nanos, kind),
        Token::BigInt(_) => Err(format!(
            "{:.60} does not fit in 64 bits: declare it as decimal(38,0)",
            json::member_name(token)?
        )),
        _ => Ok(0),
    }
}

fn nested_array(values: &[Tokens], kind: &StoredType) -> Checked<ArrayRef> {
    let nulls = nulls(values);
    let array = match kind {
        StoredType::List(item) => {
            let (offsets, items) = items(values, 1)?;
            ListArray::try_new(field("element", item), offsets, array(&items, item)?, nulls)
                .map(|it| Arc::new(it) as _)
        }
        StoredType::Map(value) => {
            let (offsets, items) = items(values, 2)?;
            let (keys, values): (Vec<_>, Vec<_>) =
                items.as_chunks().0.iter().map(|&[key, value]| (key, value)).unzip();
            let arrays = vec![array(&keys, &StoredType::Plain(ColumnType::Text))?, array(&values, value)?];
            StructArray::try_new(entry_fields(value), arrays, None)
                .and_then(|entries| MapArray::try_new(entries_field(value), offsets, entries, nulls, false))
                .map(|it| Arc::new(it) as _)
        }
        StoredType::Struct(members) => {
            let rows =
                values.iter().copied().map(|mut row| matches!(row.next(), Ok(Token::Map(_))).then_some(row));
            StructArray::try_new(fields(members), columns(rows.collect(), members)?, nulls)
                .map(|it| Arc::new(it) as _)
        }
        _ => return array(values, kind),
    };
    array.map_err(|error| error.to_string())
}

/// Where each of some arrays or maps starts, and all their items. An entry of a map is two items.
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

/// A value of the type `any` as JSON, or None for a null.
fn as_json(mut value: Tokens) -> Checked<Option<String>> {
    let mut text = Vec::new();
    json::write(&mut value, &ColumnType::Any, MAX_NESTING, &mut text)?;
    Ok((text != b"null").then(|| String::from_utf8_lossy(&text).into()))
}
