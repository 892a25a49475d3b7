//! The general way to read arrays: as a map from each one's name to its value, or to all its values.

use std::ops::Range;

use serde::de::{self, DeserializeOwned, DeserializeSeed, Visitor};

use super::array::scalar;
use crate::codec::{Error, Result, Token};
use crate::host::Array;

pub fn row<T: DeserializeOwned>(arrays: &[Array], row: usize) -> Result<T> {
    T::deserialize(Entries { arrays, rows: Rows::One(row) })
}

pub fn columns<T: DeserializeOwned>(arrays: &[Array], rows: usize) -> Result<T> {
    T::deserialize(Entries { arrays, rows: Rows::All(rows) })
}

/// The arrays that are still to be read.
struct Entries<'t> {
    arrays: &'t [Array],
    rows: Rows,
}

/// What is read of each array: the row with this index, or this many as a sequence.
enum Rows {
    One(usize),
    All(usize),
}

impl<'de> de::Deserializer<'de> for Entries<'_> {
    type Error = Error;

    forward_to_any!();
    serde::forward_to_deserialize_any!(struct);

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        visitor.visit_map(self)
    }
}

impl<'de> de::MapAccess<'de> for Entries<'_> {
    type Error = Error;

    fn next_key_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>> {
        let name = self.arrays.first().map(|array| Token::Text(array.name.as_bytes()));
        name.map(|name| seed.deserialize(&mut scalar(name))).transpose()
    }

    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value> {
        let array = self.arrays.split_off_first().ok_or_else(Error::malformed)?;
        let value = match self.rows {
            Rows::One(row) => seed.deserialize(&mut array.cell(row)),
            Rows::All(count) => seed.deserialize(Cells { array, rows: 0..count }),
        };
        value.map_err(|error| Error::new(format_args!("{}: {error}", array.name)))
    }

    fn size_hint(&self) -> Option<usize> {
        Some(self.arrays.len())
    }
}

/// The rows of one array that are still to be read.
struct Cells<'t> {
    array: &'t Array,
    rows: Range<usize>,
}

impl<'de> de::Deserializer<'de> for Cells<'_> {
    type Error = Error;

    forward_to_any!();
    serde::forward_to_deserialize_any!(struct);

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        visitor.visit_seq(self)
    }
}

impl<'de> de::SeqAccess<'de> for Cells<'_> {
    type Error = Error;

    fn next_element_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>> {
        self.rows.next().map(|row| seed.deserialize(&mut self.array.cell(row))).transpose()
    }
}
