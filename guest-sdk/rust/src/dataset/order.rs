//! The steps that put records in order.

use std::collections::BinaryHeap;
use std::rc::Rc;

use serde::Serialize;

use super::flow::{Context, Flow, Next, Sink};
use super::planner::Planner;
use super::tasks::{Mapper, Out};
use super::{Data, Dataset, Keeps, Step};
use crate::Result;
use crate::codec::{Encoding, Keys, Values};
use crate::description::Partitioner;
use crate::failure::OrFail;
use crate::reduce::Cursor;

/// What a record in the heap takes, besides its bytes.
const ENTRY_BYTES: usize = 64;

/// Appends a record's encoded key to a buffer.
pub type WriteKey<T> = Rc<dyn Fn(&T, &mut Vec<u8>)>;

pub fn key_writer<T, K: Serialize>(step: &'static Step, key: impl Fn(&T) -> K + 'static) -> WriteKey<T> {
    Rc::new(move |record, to| {
        step.run(|| {
            if let Err(error) = Keys::write(&key(record), to) {
                crate::failure::fail_task(&error);
            }
        })
    })
}

impl<T: Data> Dataset<T> {
    /// Sorts the records by a key, across all the output's files. [`Descending`](crate::Descending) reverses a part of
    /// the key. The sort is stable, and later steps keep the order until one of them shuffles.
    #[track_caller]
    pub fn sort<K: Serialize>(&self, key: impl Fn(&T) -> K + 'static) -> Self {
        let step = Step::here("sort");
        let key = key_writer(step, key);
        self.derive(step, move |flow, planner| sorted(flow, planner, key.clone(), None))
    }

    /// The first `count` records that [`sort`](Self::sort) would give. Each task keeps its top ones before the shuffle.
    #[track_caller]
    pub fn top<K: Serialize>(&self, count: usize, key: impl Fn(&T) -> K + 'static) -> Self {
        let step = Step::here("top");
        let key = key_writer(step, key);
        self.derive(step, move |flow, planner| {
            let for_task = key.clone();
            let top = flow.then(Keeps::Some, move |context: &Context, next: Next<T>| -> Next<T> {
                // The heap cannot be rolled back when a bad record is skipped, so it is not used while skipping is on.
                if context.task.skipping {
                    return next;
                }
                let (key, most_bytes) = (for_task.clone(), (context.task.memory / 8).min(1 << 28) as usize);
                let (heap, scratch) = Default::default();
                Box::new(TopK { count, key, next, heap, scratch, seen: 0, bytes: 0, most_bytes })
            });
            sorted(top, planner, key.clone(), Some(count))
        })
    }
}

/// Adds a stage that sorts the records. With `first`, it has one reducer and outputs only that many.
fn sorted<T: Data>(flow: Flow<T>, planner: &mut Planner, key: WriteKey<T>, first: Option<usize>) -> Flow<T> {
    let emit = move |out: &mut Out, record: T| {
        out.emit_with(|pairs| {
            key(&record, &mut pairs.keys.data);
            pairs.keys.end_item();
            pairs.values.encode::<Values>(&record);
        });
    };
    let mappers = Mapper::for_all(planner.channels(flow), emit);
    let mut draft = planner.draft("", mappers, None);
    match first {
        Some(_) => draft.description.reducers = Some(1),
        None => draft.description.partitioner = Partitioner::Range,
    }
    let reduce = move |_: &Context, mut next: Next<T>| {
        let (mut cursor, mut given) = (Cursor::new(), 0u64);
        while cursor.next_group() {
            while let Some(value) =
                cursor.next_encoded().filter(|_| first.is_none_or(|first| given < first as u64))
            {
                next.push(Values::read(value).or_fail()).or_fail();
                given += 1;
            }
        }
        next.finish().or_fail();
    };
    Flow::Reducing(draft, Box::new(reduce))
}

/// Keeps the `count` records with the smallest keys that a task has seen, in a max-heap.
struct TopK<T> {
    count: usize,
    key: WriteKey<T>,
    next: Next<T>,
    /// Each record's key, its number in the task, and its encoding.
    heap: BinaryHeap<(Vec<u8>, u64, Vec<u8>)>,
    scratch: Vec<u8>,
    seen: u64,
    bytes: usize,
    /// When `bytes` exceeds this, the heap passes its records on and starts empty.
    most_bytes: usize,
}

impl<T: Data> TopK<T> {
    fn pass_on(&mut self) -> Result<()> {
        self.bytes = 0;
        let top = std::mem::take(&mut self.heap).into_sorted_vec();
        top.into_iter().try_for_each(|(_, _, record)| self.next.push(Values::read(&record)?))
    }
}

impl<T: Data> Sink<T> for TopK<T> {
    fn push(&mut self, record: T) -> Result<()> {
        self.scratch.clear();
        (self.key)(&record, &mut self.scratch);
        if self.heap.len() == self.count {
            if self.heap.peek().is_none_or(|(last, ..)| self.scratch >= *last) {
                return Ok(());
            }
            self.bytes -=
                self.heap.pop().map_or(0, |(key, _, record)| key.len() + record.len() + ENTRY_BYTES);
        }
        let mut encoded = Vec::new();
        Values::write(&record, &mut encoded)?;
        encoded.shrink_to_fit();
        self.seen += 1;
        self.bytes += self.scratch.len() + encoded.len() + ENTRY_BYTES;
        self.heap.push((self.scratch.clone(), self.seen, encoded));
        if self.bytes > self.most_bytes { self.pass_on() } else { Ok(()) }
    }

    fn finish(&mut self) -> Result<()> {
        self.pass_on()?;
        self.next.finish()
    }
}
