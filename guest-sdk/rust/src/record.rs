//! What a mapper gets: one type for each kind of input format.

mod feed;
mod file;
mod table;

use std::ops::{Deref, Range};

use serde::de::DeserializeOwned;
use serde::{Serialize, Serializer};

pub use self::feed::Place;
pub(crate) use self::feed::{Batch, Feed};
pub use self::file::File;
pub(crate) use self::table::read_row;
pub use self::table::{Columns, Row};
use crate::codec::{Encoding, Keys, Values};
use crate::description::DataDescription;
use crate::host::Column;
use crate::{Result, Text};

/// A kind of record: [`Line`], [`KeyValue`], [`Row`], [`Columns`], [`Pair`] or [`File`]. The one that a mapper asks for
/// sets its input's default format.
pub trait Record: Sized + 'static {
    /// The source's `kind` in the contract, and the formats of that kind as an error message lists them.
    #[doc(hidden)]
    const KIND: (&str, &str);

    #[doc(hidden)]
    const EXTENT: Extent = Extent::Record;

    #[doc(hidden)]
    fn input() -> Result<DataDescription>;

    /// Visits the records of a batch, with their indexes.
    #[doc(hidden)]
    fn each(batch: Batch<'_>, visit: impl FnMut(usize, Result<&Self>));
}

/// How much of the input a mapper gets in one call, and so what its failure can be pinned on.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Extent {
    Record,
    Batch,
    File,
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

    fn input() -> Result<DataDescription> {
        Ok(DataDescription::default())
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

    fn input() -> Result<DataDescription> {
        Ok(DataDescription::in_format("key-value"))
    }

    fn each(Batch { records, feed, .. }: Batch<'_>, mut visit: impl FnMut(usize, Result<&Self>)) {
        let mut line = Self { keys: records.keys, values: records.values, index: 0, place: feed.place(0) };
        for (index, offset) in records.offsets.into_iter().enumerate() {
            (line.index, line.place.offset) = (index, offset);
            visit(index, Ok(&line));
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
        Keys::read_in_place(key, &mut pair.key)?;
        Values::read_in_place(value, &mut pair.value)?;
        pair.place.offset = offset;
        Ok(pair)
    }
}

impl<K: DeserializeOwned + 'static, V: DeserializeOwned + 'static> Record for Pair<K, V> {
    const KIND: (&str, &str) = ("pairs", "pairs or sequence");

    fn input() -> Result<DataDescription> {
        Ok(DataDescription::in_format("pairs"))
    }

    fn each(batch: Batch<'_>, mut visit: impl FnMut(usize, Result<&Self>)) {
        let mut slot = None;
        (0..batch.records.values.len()).for_each(|index| visit(index, Self::read(&mut slot, &batch, index)));
    }
}
