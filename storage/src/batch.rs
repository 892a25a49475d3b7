//! The layout of a batch of keys or values, as it crosses into and out of a guest.
//!
//! ```text
//! items:  "to"  ""  "be"        data: t o b e        ends: 2 2 4
//! ```

mod array;

use std::ops::Range;

use serde::{Deserialize, Serialize};

pub use self::array::{Array, Cell, Layout, timestamp_bytes, timestamp_parts};
use crate::small_bytes;

/// A list of byte strings, laid end to end. Item `i` is `data[ends[i - 1]..ends[i]]`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct BinaryColumn {
    /// The items' bytes. A writer may append to it directly, and then call [`Self::end_item`].
    #[serde(with = "serde_bytes")]
    pub data: Vec<u8>,
    /// Where each item ends in `data`.
    pub ends: Vec<u32>,
}

impl BinaryColumn {
    /// Adds a copy of `item` at the end.
    #[inline(always)]
    pub fn push(&mut self, item: &[u8]) {
        small_bytes::append(item, &mut self.data);
        self.end_item();
    }

    /// Adds copies of some of another column's items.
    pub fn extend_from(&mut self, other: &Self, items: Range<usize>) {
        let start_of = |item: usize| item.checked_sub(1).map_or(0, |before| other.ends[before]);
        let (start, own_end) = (start_of(items.start), self.data.len() as u32);
        self.data.extend(&other.data[start as usize..start_of(items.end) as usize]);
        self.ends.extend(other.ends[items].iter().map(|end| end - start + own_end));
    }

    /// Makes an item of whatever was added to `data` since the last one.
    #[inline]
    pub fn end_item(&mut self) {
        self.ends.push(u32::try_from(self.data.len()).expect("a batch is far smaller than 4 GiB"));
    }

    /// How many items it has.
    #[inline]
    pub fn len(&self) -> usize {
        self.ends.len()
    }

    /// Whether it has no items, which is not the same as no bytes.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.ends.is_empty()
    }

    /// Drops every item, and keeps the memory.
    pub fn clear(&mut self) {
        self.truncate(0);
    }

    /// Keeps the first `len` items, and drops any unfinished one.
    pub fn truncate(&mut self, len: usize) {
        self.ends.truncate(len);
        self.data.truncate(self.ends.last().map_or(0, |&end| end as usize));
    }

    /// Keeps only the items with these indexes.
    pub fn keep(&mut self, items: &[usize]) {
        let mut kept =
            Self { data: Vec::with_capacity(self.data.len()), ends: Vec::with_capacity(self.len()) };
        items.iter().for_each(|&item| kept.push(self.get(item)));
        *self = kept;
    }

    /// One item. It panics if there is no such item.
    #[inline]
    pub fn get(&self, index: usize) -> &[u8] {
        self.as_ref().get(index)
    }

    /// The items, in order.
    #[inline]
    pub fn iter(&self) -> impl ExactSizeIterator<Item = &[u8]> {
        self.as_ref().iter()
    }

    /// Borrows the column. Its `ends` are valid already, so they are not checked.
    #[inline]
    pub fn as_ref(&self) -> BinaryColumnRef<'_> {
        BinaryColumnRef { data: &self.data, ends: &self.ends }
    }
}

impl<T: AsRef<[u8]>> FromIterator<T> for BinaryColumn {
    fn from_iter<I: IntoIterator<Item = T>>(items: I) -> Self {
        let mut column = Self::default();
        items.into_iter().for_each(|item| column.push(item.as_ref()));
        column
    }
}

/// A borrowed [`BinaryColumn`] whose ends are known to fit its data.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct BinaryColumnRef<'a> {
    data: &'a [u8],
    ends: &'a [u32],
}

impl<'a> BinaryColumnRef<'a> {
    /// Checks a guest's column. Returns None unless `ends` is sorted and its last entry is the length of `data`.
    pub fn new(data: &'a [u8], ends: &'a [u32]) -> Option<Self> {
        let covered = ends.last().map_or(0, |&end| end as usize);
        (covered == data.len() && ends.is_sorted()).then_some(Self { data, ends })
    }

    /// How many items it has.
    #[inline]
    pub fn len(self) -> usize {
        self.ends.len()
    }

    /// Whether it has no items, which is not the same as no bytes.
    #[inline]
    pub fn is_empty(self) -> bool {
        self.ends.is_empty()
    }

    /// One item. It panics if there is no such item.
    #[inline]
    pub fn get(self, index: usize) -> &'a [u8] {
        let start = index.checked_sub(1).map_or(0, |before| self.ends[before]);
        &self.data[start as usize..self.ends[index] as usize]
    }

    /// The items, in order.
    #[inline]
    pub fn iter(self) -> impl ExactSizeIterator<Item = &'a [u8]> {
        let mut start = 0;
        self.ends
            .iter()
            .map(move |&end| &self.data[std::mem::replace(&mut start, end as usize)..end as usize])
    }

    /// All the items' bytes, end to end.
    #[inline]
    pub fn data(self) -> &'a [u8] {
        self.data
    }
}
