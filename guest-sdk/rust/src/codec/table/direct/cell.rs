//! One value of an array, as a deserializer of the direct way.

use serde::de::{self, IntoDeserializer, Visitor};

use super::{GaveUp, Result, give_up};
use crate::bytes::copy_of;
use crate::codec::table::array::nanos;
use crate::codec::{ANY_VALUE, SPECIAL, Special};
use crate::host::{Array, Layout};

/// The array that a field is read from.
pub struct Field<'t> {
    array: &'t Array,
    /// The values for a field that is an `Option`, used once the row is known not to be null.
    values: Values<'t>,
    /// The values for any other field. Empty if the array may hold nulls, so that reading gives up.
    required: Values<'t>,
}

/// An array's values, in the slice for its layout. The other layouts' slices are empty, so one bounds check also checks
/// the layout.
#[derive(Clone, Copy, Default)]
struct Values<'t> {
    bools: &'t [u8],
    ints: &'t [[u8; 8]],
    floats: &'t [[u8; 8]],
    decimals: &'t [[u8; 16]],
    scale: u8,
    dates: &'t [[u8; 4]],
    timestamps: &'t [[u8; 12]],
    text_ends: &'t [u32],
    bytes_ends: &'t [u32],
    data: &'t [u8],
}

impl<'t> Field<'t> {
    pub fn new(array: &'t Array) -> Self {
        let (data, ends) = (&array.values.data[..], &array.values.ends[..]);
        let mut values = Values { data, scale: array.scale, ..Values::default() };
        match array.layout {
            Layout::Bool => values.bools = data,
            Layout::Int => values.ints = data.as_chunks().0,
            Layout::Float => values.floats = data.as_chunks().0,
            Layout::Decimal => values.decimals = data.as_chunks().0,
            Layout::Date => values.dates = data.as_chunks().0,
            Layout::Timestamp => values.timestamps = data.as_chunks().0,
            Layout::Text => values.text_ends = ends,
            Layout::Bytes => values.bytes_ends = ends,
            Layout::Encoded => {}
        }
        Self { array, values, required: if array.validity.is_empty() { values } else { Values::default() } }
    }
}

/// The value that a field has for one row.
#[derive(Clone, Copy)]
pub struct Cell<'t> {
    field: &'t Field<'t>,
    values: &'t Values<'t>,
    row: usize,
}

impl<'t> Cell<'t> {
    #[inline(always)]
    pub fn new(field: &'t Field<'t>, row: usize) -> Self {
        Self { field, values: &field.required, row }
    }

    #[inline(always)]
    fn of<T: Copy>(self, values: &[T]) -> Result<T> {
        values.get(self.row).copied().ok_or_else(give_up)
    }

    /// Where the value starts in the data, and its length.
    #[inline(always)]
    fn span(self, ends: &[u32]) -> Result<(usize, usize)> {
        let end = self.of(ends)?;
        let start = if self.row == 0 { 0 } else { ends[self.row - 1] };
        Ok((start as usize, end.wrapping_sub(start) as usize))
    }

    #[inline(always)]
    fn bytes(self, ends: &[u32]) -> Result<&'t [u8]> {
        let (start, length) = self.span(ends)?;
        self.values.data.get(start..).and_then(|data| data.get(..length)).ok_or_else(give_up)
    }

    #[inline(always)]
    fn text(self) -> Result<&'t str> {
        // SAFETY: the contract says that the host has checked each value of a text array.
        self.bytes(self.values.text_ends).map(|bytes| unsafe { str::from_utf8_unchecked(bytes) })
    }

    #[inline(always)]
    fn string(self) -> Result<String> {
        let (start, length) = self.span(self.values.text_ends)?;
        // SAFETY: they are the bytes of a value of a text array, as above.
        Ok(unsafe { String::from_utf8_unchecked(copy_of(self.values.data, start, length)) })
    }
}

/// Defines methods that show the visitor an item of one of the [`Values`].
macro_rules! fixed {
    ($($($method:ident)* => $values:ident, $visit:ident($decode:expr);)*) => {$($(
        #[inline(always)]
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
            visitor.$visit(self.of(self.values.$values).map($decode)?)
        }
    )*)*};
}

/// Defines methods for values that have no layout of their own, such as nested ones.
macro_rules! encoded {
    ($($method:ident($($argument:ident: $type:ty),*))*) => {$(
        fn $method<V: Visitor<'de>>(self, $($argument: $type,)* visitor: V) -> Result<V::Value> {
            self.field.array.cell(self.row).$method($($argument,)* visitor).map_err(|_| give_up())
        }
    )*};
}

impl<'de> de::Deserializer<'de> for Cell<'_> {
    type Error = GaveUp;

    fixed! {
        deserialize_bool => bools, visit_bool(|byte| byte != 0);
        deserialize_u8 deserialize_u16 deserialize_u32 deserialize_u64 => ints, visit_i64(i64::from_le_bytes);
        deserialize_i8 deserialize_i16 deserialize_i32 deserialize_i64 => ints, visit_i64(i64::from_le_bytes);
        deserialize_u128 deserialize_i128 => ints, visit_i64(i64::from_le_bytes);
        deserialize_f32 deserialize_f64 => floats, visit_f64(f64::from_le_bytes);
    }

    encoded! {
        deserialize_any() deserialize_identifier() deserialize_ignored_any() deserialize_unit() deserialize_seq()
        deserialize_map() deserialize_tuple(length: usize) deserialize_unit_struct(name: &'static str)
        deserialize_struct(name: &'static str, fields: &'static [&'static str])
    }

    #[inline(always)]
    fn deserialize_char<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        visitor.visit_str(self.text()?)
    }

    #[inline(always)]
    fn deserialize_str<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        visitor.visit_str(self.text()?)
    }

    #[inline(always)]
    fn deserialize_string<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        visitor.visit_string(self.string()?)
    }

    #[inline(always)]
    fn deserialize_bytes<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        visitor.visit_bytes(self.bytes(self.values.text_ends)?)
    }

    #[inline(always)]
    fn deserialize_byte_buf<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        visitor.visit_bytes(self.bytes(self.values.bytes_ends)?)
    }

    #[inline(always)]
    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        if self.field.array.is_null(self.row) {
            return visitor.visit_none();
        }
        visitor.visit_some(Self { values: &self.field.values, ..self })
    }

    #[inline(always)]
    fn deserialize_newtype_struct<V: Visitor<'de>>(self, name: &'static str, visitor: V) -> Result<V::Value> {
        if name == ANY_VALUE {
            return self
                .field
                .array
                .cell(self.row)
                .deserialize_newtype_struct(name, visitor)
                .map_err(|_| give_up());
        }
        visitor.visit_newtype_struct(self)
    }

    #[inline(always)]
    fn deserialize_tuple_struct<V: Visitor<'de>>(
        self,
        name: &str,
        code: usize,
        visitor: V,
    ) -> Result<V::Value> {
        if name != SPECIAL {
            return self.deserialize_seq(visitor);
        }
        visitor.visit_i128(match Special::from_code(code as u32) {
            Special::Decimal(scale) if scale != self.values.scale => return Err(give_up()),
            Special::Decimal(_) => i128::from_le_bytes(self.of(self.values.decimals)?),
            Special::Date => i32::from_le_bytes(self.of(self.values.dates)?).into(),
            Special::Timestamp => nanos(self.of(self.values.timestamps)?),
        })
    }

    #[inline(always)]
    fn deserialize_enum<V: Visitor<'de>>(self, _: &str, _: &[&str], visitor: V) -> Result<V::Value> {
        visitor.visit_enum(self.text()?.into_deserializer())
    }

    #[inline(always)]
    fn is_human_readable(&self) -> bool {
        false
    }
}
