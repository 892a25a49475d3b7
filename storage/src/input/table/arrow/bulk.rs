//! Converting a whole Arrow array in one tight loop, for the pairs of types that tables mostly have.
//!
//! It gives the same values as [`Converter`](super::convert::Converter), which takes them one at a time. An array with
//! a value that does not fit falls back to that converter, which reports the row and the reason.

use std::hint::select_unpredictable;

use arrow_array::cast::AsArray;
use arrow_array::types::{
    Date32Type, Decimal32Type, Decimal64Type, Decimal128Type, Float32Type, Float64Type, Int8Type, Int16Type,
    Int32Type, Int64Type, TimestampMicrosecondType, TimestampMillisecondType, TimestampNanosecondType,
    UInt8Type, UInt16Type, UInt32Type,
};
use arrow_array::{Array as ArrowArray, ArrowPrimitiveType, StringViewArray};
use arrow_schema::{DataType, TimeUnit};
use shufflebox_protocol::column::ColumnType;

use super::convert::split_seconds;
use crate::batch::{Array, timestamp_bytes};
use crate::input::table::{Calendar, TypedColumn};

/// The longest text that lies within its view.
const MAX_INLINE_VIEW_LEN: u32 = 12;
/// A text up to this long is copied with a fixed-size move, which avoids a call to `memcpy`.
const PIECE_BYTES: usize = 64;
/// Floats hold every integer up to this.
const MAX_EXACT_FLOAT: u64 = 1 << 53;
/// Floats hold every power of ten up to this one.
const MAX_EXACT_POWER: u8 = 22;

/// Fills an empty column from `from`. If it returns false, the column is still empty.
pub fn fill(column: &mut TypedColumn, from: &dyn ArrowArray, calendar: Calendar) -> bool {
    let kind = &column.kind().clone();
    let to = &mut column.array;
    match (from.data_type(), kind) {
        (DataType::Int8, _) => numbers::<Int8Type>(from, 0, kind, to),
        (DataType::Int16, _) => numbers::<Int16Type>(from, 0, kind, to),
        (DataType::Int32, _) => numbers::<Int32Type>(from, 0, kind, to),
        (DataType::Int64, _) => numbers::<Int64Type>(from, 0, kind, to),
        (DataType::UInt8, _) => numbers::<UInt8Type>(from, 0, kind, to),
        (DataType::UInt16, _) => numbers::<UInt16Type>(from, 0, kind, to),
        (DataType::UInt32, _) => numbers::<UInt32Type>(from, 0, kind, to),
        (&DataType::Decimal32(_, scale @ 0..), _) => numbers::<Decimal32Type>(from, scale as u8, kind, to),
        (&DataType::Decimal64(_, scale @ 0..), _) => numbers::<Decimal64Type>(from, scale as u8, kind, to),
        (&DataType::Decimal128(_, scale @ 0..), _) => numbers::<Decimal128Type>(from, scale as u8, kind, to),
        (DataType::Float32, ColumnType::Float) => {
            map::<Float32Type, _>(from, to, |value| (f64::from(value).to_le_bytes(), true))
        }
        (DataType::Float64, ColumnType::Float) => {
            map::<Float64Type, _>(from, to, |value| (value.to_le_bytes(), true))
        }
        (DataType::Date32, ColumnType::Date) if !calendar.is_legacy() => {
            map::<Date32Type, _>(from, to, |days| (days.to_le_bytes(), true))
        }
        (DataType::Timestamp(unit, _), ColumnType::Timestamp | ColumnType::LocalTimestamp)
            if !calendar.is_legacy() =>
        {
            match unit {
                TimeUnit::Millisecond => timestamps::<TimestampMillisecondType, 3>(from, to),
                TimeUnit::Microsecond => timestamps::<TimestampMicrosecondType, 6>(from, to),
                TimeUnit::Nanosecond => timestamps::<TimestampNanosecondType, 9>(from, to),
                TimeUnit::Second => false,
            }
        }
        // The decoder has checked the UTF-8.
        (DataType::Utf8View, ColumnType::Text) => {
            texts(from.as_string_view(), to);
            true
        }
        _ => false,
    }
}

fn texts(from: &StringViewArray, to: &mut Array) {
    if from.null_count() > 0 {
        return from.iter().for_each(|text| match text {
            Some(text) => to.values.push(text.as_bytes()),
            None => to.push_null(),
        });
    }
    // A view starts with its length, and holds a short text itself.
    let (mut end, mut longest) = (0, 0);
    to.values.ends.extend(from.views().iter().map(|&view| {
        (end, longest) = (end + view as u32, longest.max(view as u32));
        end
    }));
    // Each text is copied as a fixed number of bytes, and the next text overwrites the excess.
    let data = &mut to.values.data;
    data.resize(end as usize + PIECE_BYTES, 0);
    if longest <= MAX_INLINE_VIEW_LEN {
        copy_inline_texts(from.views(), data)
    } else {
        copy_texts(from, data)
    }
    data.truncate(end as usize);
}

/// Copies texts that all lie inline in their views, as in a column of codes or flags.
fn copy_inline_texts(views: &[u128], mut to: &mut [u8]) {
    for &view in views {
        to[..size_of::<u128>()].copy_from_slice(&(view >> 32).to_le_bytes());
        to = &mut to[view as u32 as usize..];
    }
}

/// Copies texts of any length. Whether a text is inline in its view is unpredictable, so no branch depends on that.
fn copy_texts(from: &StringViewArray, mut to: &mut [u8]) {
    let views = from.views().inner().as_slice();
    let sources = Vec::from_iter([views].into_iter().chain(from.data_buffers().iter().map(|it| &it[..])));
    for (row, &view) in from.views().iter().enumerate() {
        let [length, _, buffer_index, offset] = [0, 32, 64, 96].map(|shift| (view >> shift) as u32);
        let is_inline = length <= MAX_INLINE_VIEW_LEN;
        let source = sources[select_unpredictable(is_inline, 0, buffer_index as usize + 1)];
        let text = &source[select_unpredictable(is_inline, row * size_of::<u128>() + 4, offset as usize)..];
        let length = length as usize;
        match text.first_chunk::<PIECE_BYTES>() {
            Some(piece) if length <= PIECE_BYTES => to[..PIECE_BYTES].copy_from_slice(piece),
            _ => to[..length].copy_from_slice(&text[..length]),
        }
        to = &mut to[length..];
    }
}

/// Converts integers or decimals with this scale: 1234 at scale 2 is 12.34. Returns false unless every value fits both
/// 64 bits and `kind`.
fn numbers<T: ArrowPrimitiveType<Native: Into<i128>>>(
    from: &dyn ArrowArray,
    scale: u8,
    kind: &ColumnType,
    to: &mut Array,
) -> bool {
    let narrow = |value: T::Native| (value.into() as i64, i64::try_from(value.into()).is_ok());
    match *kind {
        ColumnType::Int if scale == 0 => map::<T, _>(from, to, |value| {
            let (units, fits) = narrow(value);
            (units.to_le_bytes(), fits)
        }),
        // A quotient of two exact floats is the nearest float to the true one, as parsing its digits would give.
        ColumnType::Float if scale <= MAX_EXACT_POWER => {
            let divisor = 10u128.pow(scale.into()) as f64;
            map::<T, _>(from, to, |value| {
                let (units, fits) = narrow(value);
                ((units as f64 / divisor).to_le_bytes(), fits && units.unsigned_abs() <= MAX_EXACT_FLOAT)
            })
        }
        ColumnType::Decimal { precision, scale: wanted } if wanted >= scale => {
            let added_digits = u32::from(wanted - scale);
            let Some(factor) = 10i64.checked_pow(added_digits) else { return false };
            let limit = 10u64.saturating_pow(u32::from(precision) - added_digits);
            let convert = |value, factor: i64| {
                let (units, fits) = narrow(value);
                ((i128::from(units) * i128::from(factor)).to_le_bytes(), fits && units.unsigned_abs() < limit)
            };
            match factor {
                1 => map::<T, _>(from, to, |value| convert(value, 1)),
                _ => map::<T, _>(from, to, |value| convert(value, factor)),
            }
        }
        _ => false,
    }
}

/// Converts timestamps that count units of `10^-DECIMALS` seconds.
fn timestamps<T: ArrowPrimitiveType<Native = i64>, const DECIMALS: u32>(
    from: &dyn ArrowArray,
    to: &mut Array,
) -> bool {
    map::<T, _>(from, to, |ticks| {
        let (seconds, nanos) = split_seconds(ticks, DECIMALS);
        (timestamp_bytes(seconds, nanos), true)
    })
}

/// Converts every value with `convert`, which returns its bytes and whether it fits. If any does not fit, nothing is
/// added and the result is false. The loops have no branch, so nulls are converted too.
#[inline]
fn map<T: ArrowPrimitiveType, const N: usize>(
    from: &dyn ArrowArray,
    to: &mut Array,
    convert: impl Fn(T::Native) -> ([u8; N], bool),
) -> bool {
    let values = from.as_primitive::<T>().values();
    if !values.iter().fold(true, |all_fit, &value| all_fit & convert(value).1) {
        return false;
    }
    to.values.data.reserve(values.len() * N);
    for (slot, &value) in to.values.data.spare_capacity_mut().as_chunks_mut::<N>().0.iter_mut().zip(values) {
        slot.write_copy_of_slice(&convert(value).0);
    }
    // SAFETY: the loop filled that much of the room that was reserved.
    unsafe { to.values.data.set_len(to.values.data.len() + values.len() * N) };
    if let Some(validity) = from.nulls().filter(|validity| validity.null_count() > 0) {
        for row in (!validity.inner()).set_indices() {
            to.values.data[row * N..][..N].fill(0);
            to.mark_null(row);
        }
    }
    true
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow_array::{
        ArrayRef, Decimal64Array, Decimal128Array, Int32Array, Int64Array, TimestampMicrosecondArray,
    };
    use arrow_schema::Field;
    use shufflebox_protocol::column::Column;
    use shufflebox_protocol::units::Size;

    use super::super::convert::Converter;
    use super::*;
    use crate::encoding::ExpansionLimit;

    #[test]
    fn texts_of_any_length_come_back_with_their_nulls() {
        let column = Column { name: "a".into(), kind: ColumnType::Text };
        for seed in 0..500 {
            let mut random = fastrand::Rng::with_seed(seed);
            let (longest, has_nulls) = (random.usize(..80), random.bool());
            let mut text = || {
                let length = random.usize(..=longest);
                (!has_nulls || random.bool())
                    .then(|| String::from_iter((0..length).map(|_| random.alphabetic())))
            };
            let values = [(); 9].map(|()| text());
            let [mut whole, mut singly] =
                [(); 2].map(|()| TypedColumn::new(&column, ExpansionLimit(Size::mib(1))));
            assert!(fill(&mut whole, &StringViewArray::from_iter(values.clone()), Calendar::default()));
            for value in &values {
                match value {
                    Some(text) => singly.array.values.push(text.as_bytes()),
                    None => singly.array.push_null(),
                }
            }
            assert_eq!(whole.array, singly.array, "seed {seed}");
        }
    }

    #[test]
    fn an_array_converts_as_its_values_do_one_at_a_time() {
        let kinds = [
            "int",
            "float",
            "decimal(38,2)",
            "decimal(9,2)",
            "decimal(20,19)",
            "decimal(38,30)",
            "timestamp",
        ];
        let (expansion, calendar, mut converted) = (ExpansionLimit(Size::mib(1)), Calendar::default(), 0);
        for seed in 0..4000 {
            let mut random = fastrand::Rng::with_seed(seed);
            let (shift, scale) = (random.u32(..64), random.i8(0..4));
            let mut value = || (random.u8(..5) > 0).then(|| random.i64(..) >> shift);
            let values = [(); 9].map(|()| value());
            let wide = values.map(|value| value.map(|value| i128::from(value) * 3));
            let from: ArrayRef = match random.u8(..5) {
                0 => Arc::new(Int32Array::from_iter(values.map(|value| value.map(|value| value as i32)))),
                1 => Arc::new(Int64Array::from_iter(values)),
                2 => Arc::new(Decimal64Array::from_iter(values).with_precision_and_scale(18, scale).unwrap()),
                3 => Arc::new(Decimal128Array::from_iter(wide).with_precision_and_scale(38, scale).unwrap()),
                _ => Arc::new(TimestampMicrosecondArray::from_iter(values)),
            };
            let from = from.slice(1, 8);
            let column = Column { name: "a".into(), kind: random.choice(kinds).unwrap().parse().unwrap() };
            let [mut whole, mut singly] = [(); 2].map(|()| TypedColumn::new(&column, expansion));
            if !fill(&mut whole, &from, calendar) {
                assert!(whole.array.is_empty());
                continue;
            }
            let mut converter = Converter { column: &mut singly, calendar, expansion, faults: Vec::new() };
            converter.append(&Field::new("a", from.data_type().clone(), true), &from).unwrap();
            assert_eq!(converter.faults, [], "seed {seed}");
            assert_eq!(whole.array, singly.array, "seed {seed}");
            converted += 1;
        }
        assert!(converted > 1000, "only {converted} arrays were converted whole");
    }
}
