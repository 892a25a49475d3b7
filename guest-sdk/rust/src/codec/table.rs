//! From a batch's arrays to serde's data model: row by row, or column by column.
//!
//! There are two paths. [`direct`] is the fast path, for a struct whose field types match the arrays exactly. It takes
//! a few instructions for each field, and gives up on anything else. [`general`] then reads the same data again: it
//! matches fields by name, converts types as the deserializer of values does, and gives error messages.

/// Defines the methods of a deserializer that always yields a sequence or a map, whatever type is requested.
macro_rules! forward_to_any {
    () => {
        serde::forward_to_deserialize_any! {
            bool u8 u16 u32 u64 u128 i8 i16 i32 i64 i128 f32 f64 char str string bytes byte_buf unit unit_struct
            seq tuple tuple_struct map enum identifier ignored_any
        }

        fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
            visitor.visit_some(self)
        }

        #[inline(always)]
        fn deserialize_newtype_struct<V: Visitor<'de>>(self, _: &str, visitor: V) -> Result<V::Value> {
            visitor.visit_newtype_struct(self)
        }

        fn is_human_readable(&self) -> bool {
            false
        }
    };
}

mod array;
mod direct;
mod general;

use std::marker::PhantomData;

use serde::de::DeserializeOwned;

use self::direct::Field;
use super::{ColumnType, Result, trace};
use crate::host::Array;

/// A batch's arrays, matched to the fields of `T`.
pub struct Table<'t, T> {
    arrays: &'t [Array],
    /// The array for each field, in order. Empty unless `T` is a struct and every field has an array.
    fields: Vec<Field<'t>>,
    row_type: PhantomData<T>,
}

impl<'t, T: DeserializeOwned> Table<'t, T> {
    pub fn new(arrays: &'t [Array]) -> Self {
        let find = |(name, _): &(String, _)| arrays.iter().find(|array| array.name == *name).map(Field::new);
        let fields = match trace::<T>(false) {
            Ok(ColumnType::Struct(fields)) => fields.iter().map(find).collect(),
            _ => None,
        };
        Self { arrays, fields: fields.unwrap_or_default(), row_type: PhantomData }
    }

    /// One row, if it can be read the direct way.
    #[inline(always)]
    pub fn direct_row(&self, row: usize) -> Option<T> {
        direct::row(&self.fields, row)
    }

    /// Reads one row the general way, which converts types and explains failures.
    pub fn row(&self, row: usize) -> Result<T> {
        general::row(self.arrays, row)
    }

    /// All the rows, with a sequence of values for each field.
    pub fn columns(&self, rows: usize) -> Result<T> {
        direct::columns(&self.fields, rows).map_or_else(|| general::columns(self.arrays, rows), Ok)
    }
}
