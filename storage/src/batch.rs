//! Byte strings laid end to end, as they cross into and out of a guest.

use crate::short;

/// Item `i` is `data[ends[i - 1]..ends[i]]`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Column {
    pub data: Vec<u8>,
    pub ends: Vec<u32>,
}

impl Column {
    #[inline(always)]
    pub fn push(&mut self, item: &[u8]) {
        short::append(item, &mut self.data);
        self.end_item();
    }

    /// Makes an item of whatever was added to `data` since the last one.
    #[inline]
    pub fn end_item(&mut self) {
        self.ends.push(u32::try_from(self.data.len()).expect("a batch is far smaller than 4 GiB"));
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.ends.len()
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.ends.is_empty()
    }

    pub fn clear(&mut self) {
        self.truncate(0);
    }

    /// Keeps the first `len` items, and drops any unfinished one.
    pub fn truncate(&mut self, len: usize) {
        self.ends.truncate(len);
        self.data.truncate(self.ends.last().map_or(0, |&end| end as usize));
    }

    /// Panics if there is no such item.
    #[inline]
    pub fn get(&self, index: usize) -> &[u8] {
        self.as_ref().get(index)
    }

    #[inline]
    pub fn iter(&self) -> impl ExactSizeIterator<Item = &[u8]> {
        self.as_ref().iter()
    }

    #[inline]
    pub fn as_ref(&self) -> ColumnRef<'_> {
        ColumnRef { data: &self.data, ends: &self.ends }
    }
}

impl<T: AsRef<[u8]>> FromIterator<T> for Column {
    fn from_iter<I: IntoIterator<Item = T>>(items: I) -> Self {
        let mut column = Self::default();
        items.into_iter().for_each(|item| column.push(item.as_ref()));
        column
    }
}

/// A borrowed [`Column`] whose ends are known to fit its data.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ColumnRef<'a> {
    data: &'a [u8],
    ends: &'a [u32],
}

impl<'a> ColumnRef<'a> {
    /// None unless `ends` rises to exactly the length of `data`.
    pub fn new(data: &'a [u8], ends: &'a [u32]) -> Option<Self> {
        let covered = ends.last().map_or(0, |&end| end as usize);
        (covered == data.len() && ends.is_sorted()).then_some(Self { data, ends })
    }

    #[inline]
    pub fn len(self) -> usize {
        self.ends.len()
    }

    #[inline]
    pub fn is_empty(self) -> bool {
        self.ends.is_empty()
    }

    /// Panics if there is no such item.
    #[inline]
    pub fn get(self, index: usize) -> &'a [u8] {
        let start = index.checked_sub(1).map_or(0, |before| self.ends[before]);
        &self.data[start as usize..self.ends[index] as usize]
    }

    #[inline]
    pub fn iter(self) -> impl ExactSizeIterator<Item = &'a [u8]> {
        let mut start = 0;
        self.ends
            .iter()
            .map(move |&end| &self.data[std::mem::replace(&mut start, end as usize)..end as usize])
    }

    #[inline]
    pub fn data(self) -> &'a [u8] {
        self.data
    }
}
