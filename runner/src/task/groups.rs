//! Cuts sorted pairs into batches of groups, for a reducer or a combiner. A group is a key with its values.

mod key_check;

use std::ops::Range;

use shufflebox_protocol::failure::{Failure, Place, Result};
use shufflebox_storage::batch::BinaryColumn;
use shufflebox_storage::encoding::{excerpt, show_key, without_floors};
use shufflebox_storage::small_bytes::prefix;

pub use self::key_check::KeyCheck;
use super::wire;
use crate::sort::{Cursor, Merge, Pair};

/// The size of a batch of groups: small enough to stay in the CPU cache on its way through the guest.
pub const BATCH_BYTES: usize = 128 << 10;

/// The first 16 bytes and the length of the previous key, which usually suffice to tell whether the next key is equal.
#[derive(PartialEq, Eq)]
pub struct LastKey {
    prefix: u128,
    length: usize,
}

impl LastKey {
    /// The state before the first key. It equals no key.
    pub const NONE: Self = Self { prefix: 0, length: usize::MAX };

    #[inline(always)]
    pub fn of(key: &[u8]) -> Self {
        Self { prefix: prefix(key), length: key.len() }
    }

    /// Stores `key`, and returns whether it equals the previous key. `whole` gives the previous key in full, and is
    /// called only for keys over 16 bytes.
    #[inline(always)]
    pub fn is_repeated_by<'a>(&mut self, key: &[u8], whole: impl FnOnce() -> &'a [u8]) -> bool {
        std::mem::replace(self, Self::of(key)) == *self && (key.len() <= size_of::<u128>() || whole() == key)
    }
}

/// A batch of groups, laid out like the contract's `groups`.
#[derive(Default)]
pub struct Groups {
    pub keys: BinaryColumn,
    /// Where each key's values end.
    pub ends: Vec<u32>,
    pub orders: BinaryColumn,
    pub values: BinaryColumn,
    /// Whether the last key has more values, which go in the next batch.
    pub unfinished: bool,
}

impl Groups {
    #[inline(always)]
    pub fn start_key(&mut self, key: &[u8]) {
        self.keys.push(key);
        self.ends.push(self.values.len() as u32);
    }

    #[inline(always)]
    pub fn push_value(&mut self, value: &[u8]) {
        self.values.push(value);
        if let Some(end) = self.ends.last_mut() {
            *end += 1;
        }
    }

    pub fn clear(&mut self) {
        [&mut self.keys, &mut self.orders, &mut self.values].into_iter().for_each(BinaryColumn::clear);
        self.ends.clear();
        self.unfinished = false;
    }

    /// Refills the batch from `pairs`, until it is full or has `max_keys` keys. It takes at least one pair, if any is
    /// left.
    pub fn fill(&mut self, pairs: &mut Merge, with_orders: bool, max_keys: usize) -> Result<()> {
        let (mut bytes, mut last_key) = (0, LastKey::NONE);
        self.clear();
        while let Some(Pair { key, order, value }) = pairs.current() {
            let same_key = last_key.is_repeated_by(key, || self.keys.get(self.keys.len() - 1));
            if bytes >= BATCH_BYTES || (!same_key && self.keys.len() == max_keys) {
                self.unfinished = same_key;
                break;
            }
            if !same_key {
                self.start_key(key);
                bytes += key.len();
            }
            if with_orders {
                self.orders.push(order);
            }
            self.push_value(value);
            bytes += order.len() + value.len() + 8;
            pairs.advance()?;
        }
        Ok(())
    }

    /// Each key, and the indexes of its values.
    pub fn iter(&self) -> impl Iterator<Item = (&[u8], Range<usize>)> {
        let starts = [0].iter().chain(&self.ends);
        self.keys.iter().zip(starts.zip(&self.ends).map(|(&start, &end)| start as usize..end as usize))
    }

    pub fn to_wire(&self) -> wire::Groups {
        let whole = |column: &BinaryColumn| wire::Column::copy_of(column, 0..column.len());
        let Self { keys, ends, orders, values, unfinished } = self;
        wire::Groups {
            keys: whole(keys),
            ends: ends.clone(),
            orders: whole(orders),
            values: whole(values),
            unfinished: *unfinished,
        }
    }

    /// Puts a key into `failure`: the one with the index `item`, or else the only one in the batch.
    pub fn locate(&self, item: Option<u32>, failure: &mut Failure) {
        let key =
            item.or((self.keys.len() == 1).then_some(0)).and_then(|item| self.keys.iter().nth(item as usize));
        failure.place =
            key.map(|key| Place::Key { key: excerpt(show_key(&without_floors(key)).as_bytes(), 1000) });
    }
}

/// Hands a reducer its batches, and remembers the latest.
pub struct GroupFeed {
    pub pairs: Merge,
    /// The latest batch.
    pub batch: Groups,
    with_orders: bool,
    /// The numbers of the values whose keys get a batch each, to find the one that traps.
    one_at_a_time: Range<u64>,
    values_given: u64,
    pub keys_given: u64,
    /// Set in a stage with strict keys.
    pub key_check: Option<Box<KeyCheck>>,
}

impl GroupFeed {
    pub fn new(pairs: Merge, with_orders: bool, one_at_a_time: Range<u64>) -> Self {
        let batch = Groups::default();
        Self { pairs, batch, with_orders, one_at_a_time, values_given: 0, keys_given: 0, key_check: None }
    }

    pub fn next(&mut self) -> Result<Option<wire::Groups>> {
        let max_keys = if self.one_at_a_time.contains(&self.values_given) { 1 } else { usize::MAX };
        let continued = self.batch.unfinished;
        self.batch.fill(&mut self.pairs, self.with_orders, max_keys)?;
        if let Some(key_check) = &mut self.key_check {
            key_check.check(&self.batch, continued)?;
        }
        self.values_given += self.batch.values.len() as u64;
        self.keys_given += self.batch.keys.len() as u64 - u64::from(continued);
        Ok((!self.batch.keys.is_empty()).then(|| self.batch.to_wire()))
    }

    /// The numbers of the values in the latest batch, counted from the start of the task's input.
    pub fn current_items(&self) -> Range<u64> {
        self.values_given - self.batch.values.len() as u64..self.values_given
    }
}
