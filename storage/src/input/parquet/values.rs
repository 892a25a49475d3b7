//! From Arrow's arrays to values.

use arrow_array::Array;
use arrow_array::cast::AsArray;
use arrow_array::types::{
    Date32Type, Decimal128Type, Decimal256Type, Float16Type, Float32Type, Float64Type, Int8Type, Int16Type,
    Int32Type, Int64Type, Time32MillisecondType, Time64MicrosecondType, Time64NanosecondType,
    TimestampMicrosecondType, TimestampMillisecondType, TimestampNanosecondType, UInt8Type, UInt16Type,
    UInt32Type, UInt64Type,
};
use arrow_schema::{DataType, TimeUnit};
use chrono::NaiveTime;

use crate::encoding::Checked;
use crate::encoding::value::{NANOS_PER_SECOND, Token};

pub fn write(array: &dyn Array, row: usize, out: &mut Vec<u8>) -> Checked<()> {
    macro_rules! value {
        ($type:ty) => {
            array.as_primitive::<$type>().value(row)
        };
        ($type:ty, $method:ident) => {
            array.as_primitive::<$type>().$method(row)
        };
    }
    match array.data_type() {
        DataType::Null => Token::Null.write(out),
        _ if array.is_null(row) => Token::Null.write(out),
        DataType::Boolean => Token::Bool(array.as_boolean().value(row)).write(out),
        DataType::Int8 => Token::Int(value!(Int8Type).into()).write(out),
        DataType::Int16 => Token::Int(value!(Int16Type).into()).write(out),
        DataType::Int32 => Token::Int(value!(Int32Type).into()).write(out),
        DataType::Int64 => Token::Int(value!(Int64Type).into()).write(out),
        DataType::UInt8 => Token::Int(value!(UInt8Type).into()).write(out),
        DataType::UInt16 => Token::Int(value!(UInt16Type).into()).write(out),
        DataType::UInt32 => Token::Int(value!(UInt32Type).into()).write(out),
        DataType::UInt64 => Token::Int(value!(UInt64Type).into()).write(out),
        DataType::Float16 => Token::Float(value!(Float16Type).into()).write(out),
        DataType::Float32 => Token::Float(value!(Float32Type).into()).write(out),
        DataType::Float64 => Token::Float(value!(Float64Type)).write(out),
        DataType::Decimal128(..) => Token::Decimal(&value!(Decimal128Type, value_as_string)).write(out),
        DataType::Decimal256(..) => Token::Decimal(&value!(Decimal256Type, value_as_string)).write(out),
        DataType::Utf8 => Token::Text(array.as_string::<i32>().value(row).as_bytes()).write(out),
        DataType::Binary => Token::Bytes(array.as_binary::<i32>().value(row)).write(out),
        DataType::FixedSizeBinary(_) => Token::Bytes(array.as_fixed_size_binary().value(row)).write(out),
        DataType::Date32 => Token::Date(value!(Date32Type)).write(out),
        DataType::Timestamp(TimeUnit::Millisecond, _) => {
            timestamp(value!(TimestampMillisecondType), 3).write(out)
        }
        DataType::Timestamp(TimeUnit::Microsecond, _) => {
            timestamp(value!(TimestampMicrosecondType), 6).write(out)
        }
        DataType::Timestamp(TimeUnit::Nanosecond, _) => {
            timestamp(value!(TimestampNanosecondType), 9).write(out)
        }
        DataType::Time32(TimeUnit::Millisecond) => time(value!(Time32MillisecondType, value_as_time), out)?,
        DataType::Time64(TimeUnit::Microsecond) => time(value!(Time64MicrosecondType, value_as_time), out)?,
        DataType::Time64(TimeUnit::Nanosecond) => time(value!(Time64NanosecondType, value_as_time), out)?,
        _ => return write_nested(array, row, out),
    }
    Ok(())
}

fn write_nested(array: &dyn Array, row: usize, out: &mut Vec<u8>) -> Checked<()> {
    let span = |offsets: &[i32]| offsets[row] as usize..offsets[row + 1] as usize;
    if let Some(list) = array.as_list_opt::<i32>() {
        let mut items = span(list.value_offsets());
        Token::Array(items.len() as u32).write(out);
        items.try_for_each(|item| write(list.values(), item, out))
    } else if let Some(map) = array.as_map_opt() {
        let mut entries = span(map.value_offsets());
        Token::Map(entries.len() as u32).write(out);
        entries.try_for_each(|entry| {
            write(map.keys(), entry, out).and_then(|()| write(map.values(), entry, out))
        })
    } else if let Some(record) = array.as_struct_opt() {
        Token::Map(record.num_columns() as u32).write(out);
        record.fields().iter().zip(record.columns()).try_for_each(|(field, column)| {
            Token::Text(field.name().as_bytes()).write(out);
            write(column, row, out)
        })
    } else {
        Err(format!("the type {} cannot be read: declare the columns that the job needs", array.data_type()))
    }
}

/// `ticks` counts units of `10^-decimals` seconds.
fn timestamp(ticks: i64, decimals: u32) -> Token<'static> {
    let per_second = 10u32.pow(decimals);
    let nanos = ticks.rem_euclid(per_second.into()) as u32 * (NANOS_PER_SECOND / per_second);
    Token::Timestamp { seconds: ticks.div_euclid(per_second.into()), nanos }
}

/// The contract has no type for a time of day.
fn time(time: Option<NaiveTime>, out: &mut Vec<u8>) -> Checked<()> {
    Token::Text(time.ok_or("the time is not within a day")?.to_string().as_bytes()).write(out);
    Ok(())
}
