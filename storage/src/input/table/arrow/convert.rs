//! Converting an Arrow array of any type to a typed column, one value at a time.

use arrow_array::cast::AsArray;
use arrow_array::types::{
    Date32Type, Decimal32Type, Decimal64Type, Decimal128Type, Decimal256Type, DecimalType, Float16Type,
    Float32Type, Float64Type, Int8Type, Int16Type, Int32Type, Int64Type, Time32MillisecondType,
    Time64MicrosecondType, Time64NanosecondType, TimestampMicrosecondType, TimestampMillisecondType,
    TimestampNanosecondType, UInt8Type, UInt16Type, UInt32Type, UInt64Type,
};
use arrow_array::{Array, ArrowPrimitiveType};
use arrow_schema::{DataType, Field, TimeUnit};
use chrono::NaiveTime;
use shufflebox_protocol::column::{Column, ColumnType};

use crate::batch;
use crate::encoding::conform::ScalarSink;
use crate::encoding::scalar::SECONDS_PER_DAY;
use crate::encoding::value::{NANOS_PER_SECOND, Token, write_decimal};
use crate::encoding::{Checked, ExpansionLimit};
use crate::input::table::{Calendar, TypedColumn};

/// A field with this key in its metadata holds Parquet's INT96 timestamps, as values of 12 bytes.
pub const INT96_KEY: &str = "shufflebox.int96";

/// The Julian day number of 1970-01-01.
const JULIAN_DAY_OF_EPOCH: i64 = 2_440_588;

/// Appends arrays to a column.
///
/// A value that does not fit the column's type is listed in `faults`, and makes its row bad. An error that is returned
/// means that the file cannot be read at all.
pub struct Converter<'a> {
    pub column: &'a mut TypedColumn,
    pub calendar: Calendar,
    pub expansion: ExpansionLimit,
    /// Each bad value's index in the column, and what is wrong with it.
    pub faults: Vec<(usize, String)>,
}

impl Converter<'_> {
    /// Adds one value to the column for each of the array's.
    pub fn append(&mut self, field: &Field, array: &dyn Array) -> Checked<()> {
        match array.data_type() {
            DataType::Null => self.tokens((0..array.len()).map(|_| None), |()| Ok(Token::Null)),
            DataType::Boolean => self.tokens(array.as_boolean(), |value| Ok(Token::Bool(value))),
            DataType::Int8 => self.integers::<Int8Type>(array),
            DataType::Int16 => self.integers::<Int16Type>(array),
            DataType::Int32 => self.integers::<Int32Type>(array),
            DataType::Int64 => self.integers::<Int64Type>(array),
            DataType::UInt8 => self.integers::<UInt8Type>(array),
            DataType::UInt16 => self.integers::<UInt16Type>(array),
            DataType::UInt32 => self.integers::<UInt32Type>(array),
            DataType::UInt64 => self.integers::<UInt64Type>(array),
            DataType::Float16 => self.floats::<Float16Type>(array),
            DataType::Float32 => self.floats::<Float32Type>(array),
            DataType::Float64 => self.floats::<Float64Type>(array),
            &DataType::Decimal32(_, scale @ 0..) => self.decimals::<Decimal32Type>(array, scale as u8),
            &DataType::Decimal64(_, scale @ 0..) => self.decimals::<Decimal64Type>(array, scale as u8),
            &DataType::Decimal128(_, scale @ 0..) => self.decimals::<Decimal128Type>(array, scale as u8),
            &DataType::Decimal256(precision, scale) => {
                self.each(array.as_primitive::<Decimal256Type>(), |column, value| {
                    Ok(column.push(Token::Decimal(&Decimal256Type::format_decimal(value, precision, scale))))
                })
            }
            DataType::Utf8 => self.texts(array.as_string::<i32>()),
            DataType::Utf8View => self.texts(array.as_string_view()),
            DataType::Binary => self.bytes(array.as_binary::<i32>()),
            DataType::BinaryView => self.bytes(array.as_binary_view()),
            DataType::FixedSizeBinary(12) if field.metadata().contains_key(INT96_KEY) => self.int96(array),
            DataType::FixedSizeBinary(_) => self.bytes(array.as_fixed_size_binary()),
            DataType::Date32 => self.dates(array),
            DataType::Timestamp(TimeUnit::Millisecond, _) => {
                self.timestamps::<TimestampMillisecondType>(array, 3)
            }
            DataType::Timestamp(TimeUnit::Microsecond, _) => {
                self.timestamps::<TimestampMicrosecondType>(array, 6)
            }
            DataType::Timestamp(TimeUnit::Nanosecond, _) => {
                self.timestamps::<TimestampNanosecondType>(array, 9)
            }
            DataType::Time32(TimeUnit::Millisecond) => self.times::<Time32MillisecondType>(array, 3),
            DataType::Time64(TimeUnit::Microsecond) => self.times::<Time64MicrosecondType>(array, 6),
            DataType::Time64(TimeUnit::Nanosecond) => self.times::<Time64NanosecondType>(array, 9),
            DataType::List(item) => {
                let list = array.as_list::<i32>();
                self.containers(array, list.value_offsets(), Token::Array, &[(item, list.values())])
            }
            DataType::Map(..) => {
                let (map, (key, value)) = (array.as_map(), array.as_map().entries_fields());
                self.containers(
                    array,
                    map.value_offsets(),
                    Token::Map,
                    &[(key, map.keys()), (value, map.values())],
                )
            }
            DataType::Struct(_) => self.structs(array),
            other => Err(format!("the type {other} cannot be read: declare the columns that the job needs")),
        }
    }

    /// Calls `push` for each value that is not null. An outer error from `push` fails the file, and an inner error
    /// makes the row a bad record.
    #[inline]
    fn each<T>(
        &mut self,
        values: impl IntoIterator<Item = Option<T>>,
        mut push: impl FnMut(&mut TypedColumn, T) -> Checked<Checked<()>>,
    ) -> Checked<()> {
        for value in values {
            match value.map(|value| push(self.column, value)).transpose()? {
                Some(Ok(())) => {}
                None => self.column.array.push_null(),
                Some(Err(fault)) => {
                    self.faults.push((self.column.array.len(), fault));
                    self.column.array.push_null();
                }
            }
        }
        Ok(())
    }

    #[inline]
    fn tokens<'a, T>(
        &mut self,
        values: impl IntoIterator<Item = Option<T>>,
        token: impl Fn(T) -> Checked<Token<'a>>,
    ) -> Checked<()> {
        self.each(values, |column, value| Ok(column.push(token(value)?)))
    }

    fn integers<T: ArrowPrimitiveType<Native: Into<i128>>>(&mut self, array: &dyn Array) -> Checked<()> {
        self.tokens(array.as_primitive::<T>(), |value| Ok(Token::Int(value.into())))
    }

    fn floats<T: ArrowPrimitiveType<Native: Into<f64>>>(&mut self, array: &dyn Array) -> Checked<()> {
        self.tokens(array.as_primitive::<T>(), |value| Ok(Token::Float(value.into())))
    }

    fn bytes<'a>(&mut self, values: impl IntoIterator<Item = Option<&'a [u8]>>) -> Checked<()> {
        self.tokens(values, |value| Ok(Token::Bytes(value)))
    }

    fn texts<'a>(&mut self, values: impl IntoIterator<Item = Option<&'a str>>) -> Checked<()> {
        self.tokens(values, |value| Ok(Token::Text(value.as_bytes())))
    }

    fn decimals<T: ArrowPrimitiveType<Native: Into<i128>>>(
        &mut self,
        array: &dyn Array,
        scale: u8,
    ) -> Checked<()> {
        // A value below this needs no conversion.
        let limit = match *self.column.kind() {
            ColumnType::Decimal { precision, scale: wanted } if wanted == scale => {
                10u128.pow(precision.into())
            }
            ColumnType::Any => u128::MAX,
            _ => 0,
        };
        let mut packed = Vec::new();
        self.each(array.as_primitive::<T>(), |column, unscaled| {
            let unscaled: i128 = unscaled.into();
            if unscaled.unsigned_abs() < limit {
                column.array.put_decimal(unscaled, scale);
                return Ok(Ok(()));
            }
            packed.clear();
            write_decimal(unscaled, scale, &mut packed);
            Ok(column.push_packed(&packed))
        })
    }

    fn dates(&mut self, array: &dyn Array) -> Checked<()> {
        let calendar = self.calendar;
        self.tokens(array.as_primitive::<Date32Type>(), |days| calendar.date(days).map(Token::Date))
    }

    /// The array counts units of `10^-decimals` seconds.
    fn timestamps<T: ArrowPrimitiveType<Native = i64>>(
        &mut self,
        array: &dyn Array,
        decimals: u32,
    ) -> Checked<()> {
        let has_zone = matches!(array.data_type(), DataType::Timestamp(_, Some(_)));
        let calendar = if has_zone { self.calendar } else { Calendar::default() };
        self.tokens(array.as_primitive::<T>(), |ticks| {
            let (seconds, nanos) = split_seconds(ticks, decimals);
            Ok(Token::Timestamp { seconds: calendar.instant(seconds)?, nanos })
        })
    }

    /// An INT96 is the nanoseconds within a day (8 bytes), and then the day's Julian number (4).
    fn int96(&mut self, array: &dyn Array) -> Checked<()> {
        let calendar = self.calendar;
        self.tokens(array.as_fixed_size_binary(), |value| {
            let (nanos, day) = value.first_chunk().zip(value.last_chunk()).expect("a value has 12 bytes");
            let (nanos, day) = (i64::from_le_bytes(*nanos), i64::from(i32::from_le_bytes(*day)));
            // Spark's 64-bit microseconds overflow when it writes a timestamp in the last 6,000 years of its range.
            // Wrapping in the same way undoes that.
            let micros = (day - JULIAN_DAY_OF_EPOCH).wrapping_mul(SECONDS_PER_DAY * 1_000_000);
            let (seconds, whole_micros) = split_seconds(micros.wrapping_add(nanos.div_euclid(1000)), 6);
            let nanos = whole_micros + nanos.rem_euclid(1000) as u32;
            Ok(Token::Timestamp { seconds: calendar.int96_instant(seconds)?, nanos })
        })
    }

    /// The contract has no type for a time of day, so it becomes text.
    fn times<T: ArrowPrimitiveType<Native: Into<i64>>>(
        &mut self,
        array: &dyn Array,
        decimals: u32,
    ) -> Checked<()> {
        self.each(array.as_primitive::<T>(), |column, ticks| {
            let text = match split_seconds(ticks.into(), decimals) {
                (SECONDS_PER_DAY, 0) => "24:00:00".into(),
                (seconds, nanos) => {
                    let time = seconds.try_into().ok();
                    let time = time
                        .and_then(|seconds| NaiveTime::from_num_seconds_from_midnight_opt(seconds, nanos));
                    time.ok_or("a time is not within a day")?.to_string()
                }
            };
            Ok(column.push(Token::Text(text.as_bytes())))
        })
    }

    /// Adds lists, whose items are in one child array, or maps, whose keys and values are in two.
    fn containers(
        &mut self,
        array: &dyn Array,
        offsets: &[i32],
        header: fn(u32) -> Token<'static>,
        children: &[(&Field, &dyn Array)],
    ) -> Checked<()> {
        // Slicing an Arrow list or map does not slice its child arrays.
        let (first, end) = (offsets[0] as usize, offsets[array.len()] as usize);
        let children =
            children.iter().map(|(field, child)| self.untyped(field, &child.slice(first, end - first)));
        let children: Vec<_> = children.collect::<Checked<_>>()?;
        self.nested(array, |row, out| {
            let items = offsets[row] as usize - first..offsets[row + 1] as usize - first;
            header(items.len() as u32).write(out);
            items.for_each(|item| children.iter().for_each(|child| child.write(item, out)));
        })
    }

    fn structs(&mut self, array: &dyn Array) -> Checked<()> {
        let (fields, children) = (array.as_struct().fields(), array.as_struct().columns());
        let children = fields.iter().zip(children).map(|(field, child)| self.untyped(field, child));
        let children: Vec<_> = children.collect::<Checked<_>>()?;
        self.nested(array, |row, out| {
            Token::Map(fields.len() as u32).write(out);
            for (field, child) in fields.iter().zip(&children) {
                Token::Text(field.name().as_bytes()).write(out);
                child.write(row, out);
            }
        })
    }

    /// Adds the MessagePack that `write` makes for each row that is not null.
    fn nested(&mut self, array: &dyn Array, write: impl Fn(usize, &mut Vec<u8>)) -> Checked<()> {
        let mut packed = Vec::new();
        self.each((0..array.len()).map(|row| array.is_valid(row).then_some(row)), |column, row| {
            packed.clear();
            write(row, &mut packed);
            Ok(column.push_packed(&packed))
        })
    }

    /// A child array's values, with the types that the file gives them.
    fn untyped(&self, field: &Field, array: &dyn Array) -> Checked<batch::Array> {
        let mut column =
            TypedColumn::new(&Column { name: String::new(), kind: ColumnType::Any }, self.expansion);
        let mut converter = Converter { column: &mut column, faults: Vec::new(), ..*self };
        converter.append(field, array)?;
        converter.faults.pop().map_or(Ok(column.array), |(_, fault)| Err(fault))
    }
}

/// Splits units of `10^-decimals` seconds into seconds and nanoseconds.
#[inline]
pub fn split_seconds(ticks: i64, decimals: u32) -> (i64, u32) {
    let per_second = 10u32.pow(decimals);
    (
        ticks.div_euclid(per_second.into()),
        ticks.rem_euclid(per_second.into()) as u32 * (NANOS_PER_SECOND / per_second),
    )
}
