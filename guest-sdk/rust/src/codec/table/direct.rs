//! The fast path for reading arrays: as a struct's fields by position, with no conversions and no error messages.

mod cell;

use std::fmt;
use std::marker::PhantomData;
use std::ops::Range;

use serde::de::{self, Deserialize, DeserializeOwned, DeserializeSeed, Visitor};

use self::cell::Cell;
pub use self::cell::Field;
use crate::codec::de::Inlined;

#[inline(always)]
pub fn row<T: DeserializeOwned>(fields: &[Field<'_>], row: usize) -> Option<T> {
    T::deserialize(Fields { fields, read: One(row) }).ok()
}

pub fn columns<T: DeserializeOwned>(fields: &[Field<'_>], rows: usize) -> Option<T> {
    T::deserialize(Fields { fields, read: All(rows) }).ok()
}

/// The error of the direct way. It has no content, so that no code to make one is in the hot loop.
#[derive(Debug)]
pub struct GaveUp;

type Result<T> = std::result::Result<T, GaveUp>;

/// Marks the failure as rare. Otherwise the compiler assumes that each check fails half the time, and does not inline the
/// reading of a row's later fields.
#[inline(always)]
fn give_up() -> GaveUp {
    std::hint::cold_path();
    GaveUp
}

impl fmt::Display for GaveUp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a value is not what its field asks for")
    }
}

impl std::error::Error for GaveUp {}

impl de::Error for GaveUp {
    #[inline(always)]
    fn custom<T: fmt::Display>(_: T) -> Self {
        give_up()
    }
}

/// What is read of each field.
trait Read: Copy {
    fn read<'de, S: DeserializeSeed<'de>>(self, field: &Field<'_>, seed: S) -> Result<S::Value>;
}

/// The row with this index.
#[derive(Clone, Copy)]
struct One(usize);

/// This many rows, as a sequence.
#[derive(Clone, Copy)]
struct All(usize);

impl Read for One {
    #[inline(always)]
    fn read<'de, S: DeserializeSeed<'de>>(self, field: &Field<'_>, seed: S) -> Result<S::Value> {
        seed.deserialize(Cell::new(field, self.0))
    }
}

impl Read for All {
    fn read<'de, S: DeserializeSeed<'de>>(self, field: &Field<'_>, seed: S) -> Result<S::Value> {
        seed.deserialize(Cells { field, rows: 0..self.0 })
    }
}

/// The fields that are still to be read.
struct Fields<'t, R> {
    fields: &'t [Field<'t>],
    read: R,
}

impl<'de, R: Read> de::Deserializer<'de> for Fields<'_, R> {
    type Error = GaveUp;

    forward_to_any!();

    #[inline(always)]
    fn deserialize_struct<V: Visitor<'de>>(self, _: &str, names: &[&str], visitor: V) -> Result<V::Value> {
        // With a length that is known at compile time, no field checks for the end.
        visitor.visit_seq(Self { fields: self.fields.get(..names.len()).ok_or_else(give_up)?, ..self })
    }

    #[inline(always)]
    fn deserialize_any<V: Visitor<'de>>(self, _: V) -> Result<V::Value> {
        Err(GaveUp)
    }
}

impl<'de, R: Read> de::SeqAccess<'de> for Fields<'_, R> {
    type Error = GaveUp;

    #[inline(always)]
    fn next_element_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>> {
        self.read.read(self.fields.split_off_first().ok_or(GaveUp)?, seed).map(Some)
    }

    #[inline(always)]
    fn next_element<T: Deserialize<'de>>(&mut self) -> Result<Option<T>> {
        self.next_element_seed(Inlined(PhantomData))
    }
}

/// The rows of one field that are still to be read.
struct Cells<'t> {
    field: &'t Field<'t>,
    rows: Range<usize>,
}

impl<'de> de::Deserializer<'de> for Cells<'_> {
    type Error = GaveUp;

    forward_to_any!();
    serde::forward_to_deserialize_any!(struct);

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        visitor.visit_seq(self)
    }
}

impl<'de> de::SeqAccess<'de> for Cells<'_> {
    type Error = GaveUp;

    #[inline(always)]
    fn next_element_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>> {
        self.rows.next().map(|row| One(row).read(self.field, seed)).transpose()
    }

    fn size_hint(&self) -> Option<usize> {
        Some(self.rows.len())
    }
}
