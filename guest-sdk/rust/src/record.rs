//! What a mapper gets: one type for each kind of input format.

mod feed;
mod file;

use std::ops::{Deref, Range};

use serde::de::DeserializeOwned;
use serde::{Serialize, Serializer};

pub use self::feed::Place;
pub(crate) use self::feed::{Batch, Feed};
pub use self::file::File;
use crate::codec::{Encoding, Keys, Values};
use crate::description::{Data, row_columns};
use crate::host::Column;
use crate::{Result, Text};

/// A kind of record: [`Line`], [`KeyValue`], [`Row`], [`Pair`] or [`File`]. The one that a mapper asks for
/// sets its input's default format.
pub trait Record: Sized + 'static {
    /// The source's `kind` in the contract, and how to say which formats have it.
    #[doc(hidden)]
    const KIND: (&str, &str);

    /// Whether a failure can be pinned on one record, which may then be skipped.
    #[doc(hidden)]
    const IS_RECORD: bool = true;

    #[doc(hidden)]
    fn input() -> Result<Data>;

    /// Visits the records of a batch, with their indexes.
    #[doc(hidden)]
    fn each(batch: Batch<'_>, visit: impl FnMut(usize, Result<&Self>));
}

/// A record of the formats `lines`, `fixed` and `delimited`, without its terminator. It is a [`Text`].
pub struct Line {
    batch: Vec<u8>,
    range: Range<usize>,
    place: Place,
}

impl Line {
    /// Its content.
    #[inline(always)]
    pub fn text(&self) -> &Text {
        Text::new(&self.batch[self.range.clone()])
    }

    /// Where it comes from.
    pub fn place(&self) -> &Place {
        &self.place
    }
}

impl Deref for Line {
    type Target = Text;

    #[inline(always)]
    fn deref(&self) -> &Text {
        self.text()
    }
}

impl Serialize for Line {
    #[inline(always)]
    fn serialize<S: Serializer>(&self, to: S) -> std::result::Result<S::Ok, S::Error> {
        self.text().serialize(to)
    }
}

impl Record for Line {
    const KIND: (&str, &str) = ("bytes", "lines, fixed or delimited");

    fn input() -> Result<Data> {
        Ok(Data::default())
    }

    #[inline]
    fn each(batch: Batch<'_>, mut visit: impl FnMut(usize, Result<&Self>)) {
        let place = batch.feed.place(0);
        let Column { data, ends } = batch.records.values;
        let mut line = Self { batch: data, range: 0..0, place };
        for (index, (end, offset)) in ends.into_iter().zip(batch.records.offsets).enumerate() {
            (line.range, line.place.offset) = (line.range.end..end as usize, offset);
            visit(index, Ok(&line));
        }
    }
}

/// A line of the format `key-value`, cut at its first separator.
pub struct KeyValue {
    keys: Column,
    values: Column,
    index: usize,
    place: Place,
}

impl KeyValue {
    /// What is before the separator, or the whole line if there is none.
    #[inline]
    pub fn key(&self) -> &Text {
        Text::new(self.keys.get(self.index))
    }

    /// What is after the separator.
    #[inline]
    pub fn value(&self) -> &Text {
        Text::new(self.values.get(self.index))
    }

    /// Where it comes from.
    pub fn place(&self) -> &Place {
        &self.place
    }
}

impl Record for KeyValue {
    const KIND: (&str, &str) = ("key-value", "key-value");

    fn input() -> Result<Data> {
        Ok(Data::in_format("key-value"))
    }

    fn each(Batch { records, feed }: Batch<'_>, mut visit: impl FnMut(usize, Result<&Self>)) {
        let mut line = Self { keys: records.keys, values: records.values, index: 0, place: feed.place(0) };
        for (index, offset) in records.offsets.into_iter().enumerate() {
            (line.index, line.place.offset) = (index, offset);
            visit(index, Ok(&line));
        }
    }
}

/// A row of a `csv` (the default), `jsonl` or `parquet` table. It is a `T`.
///
/// The fields of a struct are the columns that are read, by name and with their types. One that may be null
/// is an `Option`. A map gets all the columns.
pub struct Row<T> {
    fields: T,
    place: Place,
}

impl<T> Row<T> {
    /// Where it comes from.
    pub fn place(&self) -> &Place {
        &self.place
    }
}

impl<T> Deref for Row<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.fields
    }
}

impl<T: DeserializeOwned + 'static> Record for Row<T> {
    const KIND: (&str, &str) = ("rows", "csv, jsonl or parquet");

    fn input() -> Result<Data> {
        Ok(Data { columns: row_columns::<T>()?, ..Data::in_format("csv") })
    }

    fn each(Batch { records, feed }: Batch<'_>, mut visit: impl FnMut(usize, Result<&Self>)) {
        for (index, (row, &offset)) in records.values.iter().zip(&records.offsets).enumerate() {
            match Values::read(row) {
                Ok(fields) => visit(index, Ok(&Self { fields, place: feed.place(offset) })),
                Err(error) => visit(index, Err(error.into())),
            }
        }
    }
}

/// A key and a value from a file in the format `pairs`, which another job wrote, or from the stage before.
pub struct Pair<K, V> {
    /// Its key.
    pub key: K,
    /// Its value.
    pub value: V,
    place: Place,
}

impl<K: DeserializeOwned, V: DeserializeOwned> Pair<K, V> {
    /// Where it comes from.
    pub fn place(&self) -> &Place {
        &self.place
    }

    #[inline]
    fn read<'s>(slot: &'s mut Option<Self>, batch: &Batch<'_>, index: usize) -> Result<&'s Self> {
        let (key, value) = (batch.records.keys.get(index), batch.records.values.get(index));
        let offset = batch.records.offsets[index];
        let Some(pair) = slot else {
            let (key, value) = (Keys::read(key)?, Values::read(value)?);
            return Ok(slot.insert(Self { key, value, place: batch.feed.place(offset) }));
        };
        Keys::read_over(key, &mut pair.key)?;
        Values::read_over(value, &mut pair.value)?;
        pair.place.offset = offset;
        Ok(pair)
    }
}

impl<K: DeserializeOwned + 'static, V: DeserializeOwned + 'static> Record for Pair<K, V> {
    const KIND: (&str, &str) = ("pairs", "pairs");

    fn input() -> Result<Data> {
        Ok(Data::in_format("pairs"))
    }

    fn each(batch: Batch<'_>, mut visit: impl FnMut(usize, Result<&Self>)) {
        let mut slot = None;
        (0..batch.records.values.len()).for_each(|index| visit(index, Self::read(&mut slot, &batch, index)));
    }
}
