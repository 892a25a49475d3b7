//! Byte strings laid end to end, as they cross to the host.

use serde::Serialize;

use crate::codec::Encoding;
use crate::host::Column;
use crate::{bytes, failure};

impl Column {
    pub(crate) const EMPTY: Self = Self { data: Vec::new(), ends: Vec::new() };

    #[inline(always)]
    pub(crate) fn len(&self) -> usize {
        self.ends.len()
    }

    #[inline(always)]
    fn start(&self, index: usize) -> usize {
        index.checked_sub(1).map_or(0, |before| self.ends[before] as usize)
    }

    #[inline(always)]
    pub(crate) fn get(&self, index: usize) -> &[u8] {
        &self.data[self.start(index)..self.ends[index] as usize]
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &[u8]> {
        (0..self.len()).map(|index| self.get(index))
    }

    #[inline(always)]
    pub(crate) fn push(&mut self, item: &[u8]) {
        bytes::append(&mut self.data, item);
        self.end_item();
    }

    /// Something that can't be encoded is a fault in the job's types and not in a record, so it is never skipped.
    #[inline(always)]
    pub(crate) fn encode<E: Encoding>(&mut self, item: &impl Serialize) {
        if let Err(error) = E::write(item, &mut self.data) {
            failure::fail_task(&error);
        }
        self.end_item();
    }

    #[inline(always)]
    pub(crate) fn end_item(&mut self) {
        self.ends.push(self.data.len() as u32);
    }

    /// The column's size in bytes, including the end offsets so that empty items count too.
    #[inline(always)]
    pub(crate) fn size(&self) -> usize {
        self.data.len() + size_of_val(&self.ends[..])
    }

    pub(crate) fn truncate(&mut self, length: usize) {
        self.ends.truncate(length);
        self.data.truncate(self.start(self.len()));
    }

    pub(crate) fn clear(&mut self) {
        self.truncate(0);
    }
}
