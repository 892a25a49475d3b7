//! A batch of records, as a split's reader gives it.

use serde::{Deserialize, Serialize};

use crate::batch::{Array, BinaryColumn};
use crate::encoding::Token;

/// The target size of a batch. It is copied on its way to the guest, and must leave most of a core's cache to the job.
pub const BATCH_BYTES: usize = 64 << 10;

/// A batch of consecutive records of one file.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Records {
    /// Each record's key. It is empty unless the format has keys.
    pub keys: BinaryColumn,
    /// Each record's bytes, encoded value or row. It is empty if the records are rows that lie in `columns`.
    pub values: BinaryColumn,
    /// A table's columns, each with a value for every record.
    pub columns: Vec<Array>,
    /// Each record's place in the file: a count of bytes, or of records in `pairs` and `parquet`.
    pub offsets: Vec<u64>,
}

impl Records {
    /// Whether the records are rows that lie in [`Self::columns`].
    pub fn is_columnar(&self) -> bool {
        self.values.len() < self.offsets.len()
    }

    /// Appends one record's value. This is the one place where columns become a row of MessagePack.
    #[inline]
    pub fn write_value(&self, index: usize, out: &mut Vec<u8>) {
        if !self.is_columnar() {
            return out.extend(self.values.get(index));
        }
        Token::Map(self.columns.len() as u32).write(out);
        for column in &self.columns {
            Token::Text(column.name.as_bytes()).write(out);
            column.write(index, out);
        }
    }

    /// One record's value, as [`Self::write_value`] writes it.
    pub fn value(&self, index: usize) -> Vec<u8> {
        let mut value = Vec::new();
        self.write_value(index, &mut value);
        value
    }

    /// Keeps the records whose indexes `is_kept` accepts.
    pub fn retain(&mut self, mut is_kept: impl FnMut(usize) -> bool) {
        // Every index is written, and the count moves on only if it is kept. A branch here would be mispredicted.
        let (mut kept, mut count) = (vec![0; self.offsets.len()], 0);
        for index in 0..kept.len() {
            kept[count] = index;
            count += usize::from(is_kept(index));
        }
        if count == kept.len() {
            return;
        }
        let kept = &kept[..count];
        for column in [&mut self.keys, &mut self.values].into_iter().filter(|column| !column.is_empty()) {
            column.keep(kept);
        }
        self.columns.iter_mut().for_each(|column| column.keep(kept));
        self.offsets = kept.iter().map(|&index| self.offsets[index]).collect();
    }

    /// Drops the records. The memory of their columns is kept, for the reader that made them to use again.
    pub(super) fn clear(&mut self) {
        self.keys.clear();
        self.values.clear();
        self.columns.iter_mut().for_each(|column| column.truncate(0));
        self.offsets.clear();
    }

    #[inline]
    pub(crate) fn is_full(&self) -> bool {
        // Each record also counts 12 bytes of overhead, so that a batch of empty records fills up too.
        self.keys.data.len() + self.values.data.len() + 12 * self.offsets.len() >= BATCH_BYTES
    }

    /// Keeps about one record in `count`, for a sample. A hash chooses them, so that periodic data is still sampled
    /// evenly.
    pub(super) fn keep_one_in(&mut self, count: u32, seed: u64) {
        let draw = |offset: &u64| twox_hash::XxHash3_64::oneshot_with_seed(seed, &offset.to_le_bytes());
        let draws: Vec<_> = self.offsets.iter().map(draw).collect();
        self.retain(|index| draws[index].is_multiple_of(count.into()));
    }
}
