//! The loop of a reduce task.

use std::marker::PhantomData;

use serde::de::DeserializeOwned;

use crate::codec::{self, Encoding, Keys};
use crate::emit::BATCH_BYTES;
use crate::failure::{self, OrFail};
use crate::host::{self, Column};
use crate::{Emitter, Ordered, Outcome, Unordered};

/// The keys of a reduce task, in order. See [`Stage::reduce_task`](crate::Stage::reduce_task).
pub struct Groups<K, V, O = Unordered>(pub(crate) PhantomData<(K, V, O)>);

impl<K: DeserializeOwned, V, O> Groups<K, V, O> {
    /// Reduces each key. An error fails the task, and names the key.
    pub fn for_each<K2, V2, T: Outcome>(
        self,
        out: &mut Emitter<K2, V2>,
        mut reduce: impl FnMut(&K, Values<'_, V, O>, &mut Emitter<K2, V2>) -> T,
    ) {
        let (mut cursor, mut key) = (Cursor::new(), None);
        while cursor.next_group() {
            let key = Keys::read_into_slot(cursor.key(), &mut key).or_fail();
            reduce(key, Values { cursor: &mut cursor, latest: None, order: PhantomData }, out)
                .into_result()
                .or_fail();
        }
    }
}

/// Visits each key of the task, by value, with its values.
pub(crate) fn each_group<K: DeserializeOwned, V>(mut visit: impl FnMut(K, Values<'_, V>)) {
    let mut cursor = Cursor::new();
    while cursor.next_group() {
        visit(
            Keys::read(cursor.key()).or_fail(),
            Values { cursor: &mut cursor, latest: None, order: PhantomData },
        );
    }
}

/// One key's values. They stream past, so there may be any number of them, and they can be read once.
pub struct Values<'a, V, O = Unordered> {
    cursor: &'a mut Cursor,
    latest: Option<V>,
    order: PhantomData<O>,
}

impl<V: DeserializeOwned, O> Values<'_, V, O> {
    /// Like `next`, but it decodes in place over the previous value, so long text and lists need no new allocation.
    #[inline]
    pub fn next_ref(&mut self) -> Option<&V> {
        let index = self.cursor.next_value()?;
        Some(codec::Values::read_into_slot(self.cursor.batch.values.get(index), &mut self.latest).or_fail())
    }
}

impl<V: DeserializeOwned, O> Iterator for Values<'_, V, O> {
    type Item = V;

    #[inline]
    fn next(&mut self) -> Option<V> {
        let index = self.cursor.next_value()?;
        Some(codec::Values::read(self.cursor.batch.values.get(index)).or_fail())
    }
}

impl<V: DeserializeOwned, O: DeserializeOwned> Values<'_, V, Ordered<O>> {
    /// Each value with what it was ordered by.
    pub fn with_order(mut self) -> impl Iterator<Item = (O, V)> {
        std::iter::from_fn(move || {
            let value = self.next()?;
            Some((Keys::read(self.cursor.batch.orders.get(self.cursor.value - 1)).or_fail(), value))
        })
    }
}

/// A position among the batches of a partition.
pub(crate) struct Cursor {
    batch: host::Groups,
    group: usize,
    value: usize,
    /// Where the group's values end in this batch.
    end: usize,
}

impl Cursor {
    pub fn new() -> Self {
        let (keys, orders, values) = (Column::EMPTY, Column::EMPTY, Column::EMPTY);
        Self {
            batch: host::Groups { keys, ends: Vec::new(), orders, values, unfinished: false },
            group: 0,
            value: 0,
            end: 0,
        }
    }

    #[inline(always)]
    fn enter(&mut self, group: usize, value: usize) {
        (self.group, self.value, self.end) = (group, value, self.batch.ends[group] as usize);
        failure::set_current_item(group);
    }

    fn next_batch(&mut self) -> bool {
        failure::clear_current_item();
        let Some(batch) = host::read_groups() else { return false };
        self.batch = batch;
        self.enter(0, 0);
        true
    }

    #[inline(always)]
    fn is_last_group(&self) -> bool {
        self.group + 1 >= self.batch.ends.len()
    }

    /// Moves to the rest of this group's values, if the next batch has some.
    #[inline(always)]
    fn continues(&mut self) -> bool {
        self.batch.unfinished && self.is_last_group() && self.next_batch()
    }

    #[inline]
    pub fn next_group(&mut self) -> bool {
        while self.continues() {}
        if self.is_last_group() {
            return self.next_batch();
        }
        self.enter(self.group + 1, self.end);
        true
    }

    /// The group's encoded key.
    #[inline(always)]
    pub fn key(&self) -> &[u8] {
        self.batch.keys.get(self.group)
    }

    /// The group's next value, as it is encoded.
    #[inline]
    pub fn next_encoded(&mut self) -> Option<&[u8]> {
        self.next_value().map(|index| self.batch.values.get(index))
    }

    /// The group's next order key and value, both encoded.
    #[inline]
    pub fn next_ordered(&mut self) -> Option<(&[u8], &[u8])> {
        self.next_value().map(|index| (self.batch.orders.get(index), self.batch.values.get(index)))
    }

    #[inline(always)]
    fn next_value(&mut self) -> Option<usize> {
        if self.value == self.end && !self.continues() {
            return None;
        }
        self.value += 1;
        Some(self.value - 1)
    }
}

/// The identity reducer, which has no need to decode anything.
pub(crate) fn identity_reduce() {
    let mut keys = Column::EMPTY;
    while let Some(batch) = host::read_groups() {
        if batch.keys.len() == batch.values.len() {
            host::emit(&batch.keys, &Column::EMPTY, &batch.values, &[]);
            continue;
        }
        // Each key is repeated for each of its values, which can far exceed the batch's size, so emit in pieces.
        let (mut values, mut start) = (Column::EMPTY, 0);
        for (key, &end) in batch.keys.iter().zip(&batch.ends) {
            for index in std::mem::replace(&mut start, end as usize)..end as usize {
                keys.push(key);
                values.push(batch.values.get(index));
                if keys.size() >= BATCH_BYTES || index + 1 == batch.values.len() {
                    host::emit(&keys, &Column::EMPTY, &values, &[]);
                    keys.clear();
                    values.clear();
                }
            }
        }
    }
}
