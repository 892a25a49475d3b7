//! Takes the pairs and counts that a job emits, and hands them to the host in batches, by way of the combining table if
//! the stage has one.
//!
//! While bad records may be skipped, each record is a transaction: nothing is handed over in the middle of one. Each
//! buffer remembers how much of it is committed, and rolls back to that when a record fails.

mod counters;
mod outputs;
mod pending;
mod sink;
mod slot_prefetch;
mod table;

use std::marker::PhantomData;

use serde::Serialize;

use self::counters::Counters;
pub use self::outputs::Destination;
use self::outputs::Outputs;
use self::pending::PendingPairs;
pub(crate) use self::sink::Partition;
pub(crate) use self::sink::Sink;
pub(crate) use self::table::{CombiningTable, GroupCombiner, Table};
use crate::codec::{Keys, Values};
use crate::datum::Inlined;
use crate::description::MAIN_OUTPUT;
use crate::{Datum, Task, failure};

/// How much is gathered for one call to the host.
pub(crate) const BATCH_BYTES: usize = 128 << 10;

/// Marks a stage with no secondary sort, so that each key's values reach the reducer in input order.
pub enum Unordered {}

/// Marks a stage with a secondary sort by `O`. See [`Emitter::emit_ordered`].
pub struct Ordered<O>(PhantomData<O>);

/// The `out` of mappers and reducers. It takes pairs with keys `K` and values `V`, and updates to counters.
pub struct Emitter<K, V, O = Unordered> {
    sink: Sink,
    table: Option<Box<dyn CombiningTable<V>>>,
    /// Whether pairs go to the table now. It is bypassed while keys do not repeat.
    combining: bool,
    pending: PendingPairs<V>,
    outputs: Outputs,
    counters: Counters,
    in_transaction: bool,
    /// In a transaction, how many of the buffered pairs (for the table or for the host) are from earlier records.
    committed: usize,
    task: Task,
    types: PhantomData<(K, O)>,
}

impl<K, V> Emitter<K, V> {
    /// Emits a pair. Use `()` for a key or value that you don't need.
    #[inline(always)]
    pub fn emit(&mut self, key: impl Datum<Owned = K>, value: impl Datum<Owned = V>) {
        let full = if self.combining {
            self.pending.push(&Inlined(&key), value.into_owned())
        } else {
            self.sink.keys.encode::<Keys>(&Inlined(&key));
            self.sink.values.encode::<Values>(&Inlined(&value));
            self.sink.is_full()
        };
        if full && !self.in_transaction {
            self.flush();
        }
    }
}

/// For datasets, whose keys and values are whatever serde can serialize.
impl<V: Serialize> Emitter<(), V> {
    /// Emits a pair, by way of the combining table if there is one.
    #[inline(always)]
    pub(crate) fn emit_owned(&mut self, key: &impl Serialize, value: V) {
        if !self.combining {
            self.emit_serialized(key, &value);
        } else if self.pending.push(key, value) && !self.in_transaction {
            self.flush();
        }
    }

    /// Emits a pair straight to the host's batch, bypassing any combining table.
    #[inline(always)]
    pub(crate) fn emit_serialized(&mut self, key: &impl Serialize, value: &impl Serialize) {
        self.emit_with(|pairs| {
            pairs.keys.encode::<Keys>(key);
            pairs.values.encode::<Values>(value);
        });
    }

    /// Emits the pair that `push` adds to the batch.
    #[inline(always)]
    pub(crate) fn emit_with(&mut self, push: impl FnOnce(&mut Sink)) {
        push(&mut self.sink);
        if self.sink.is_full() && !self.in_transaction {
            self.flush();
        }
    }
}

impl<K, V, O> Emitter<K, V, Ordered<O>> {
    /// Emits a pair in a stage with a secondary sort: the reducer gets each key's values sorted by `order`.
    #[inline(always)]
    pub fn emit_ordered(
        &mut self,
        key: impl Datum<Owned = K>,
        order: impl Datum<Owned = O>,
        value: impl Datum<Owned = V>,
    ) {
        self.sink.keys.encode::<Keys>(&Inlined(&key));
        self.sink.orders.encode::<Keys>(&Inlined(&order));
        self.sink.values.encode::<Values>(&Inlined(&value));
        if self.sink.is_full() && !self.in_transaction {
            self.flush();
        }
    }
}

impl<K, V, O> Emitter<K, V, O> {
    /// A named output: a subfolder of the job's output, which takes pairs of any type.
    pub fn to(&mut self, output: &str) -> Destination<'_> {
        self.outputs.destination(output, self.in_transaction)
    }

    /// A `name=value` subfolder of the main output.
    pub fn folder(&mut self, name: &str, value: impl Datum) -> Destination<'_> {
        self.to(MAIN_OUTPUT).folder(name, value)
    }

    /// Adds to one of the job's own counters.
    pub fn count(&mut self, counter: &str, amount: i64) {
        self.counters.add(counter, amount, self.in_transaction);
    }

    /// The task that is running.
    pub fn task(&self) -> &Task {
        &self.task
    }

    pub(crate) fn new(
        task: Task,
        table: Option<Box<dyn CombiningTable<V>>>,
        partition: Option<Partition>,
    ) -> Self {
        Self {
            sink: Sink::new(partition),
            combining: table.is_some(),
            table,
            pending: PendingPairs::new(),
            outputs: Outputs::default(),
            counters: Counters::default(),
            in_transaction: false,
            committed: 0,
            task,
            types: PhantomData,
        }
    }

    #[inline(never)]
    fn flush(&mut self) {
        failure::without_current_item(|| {
            let Some(table) = &mut self.table else { return self.sink.flush() };
            if self.combining {
                table.absorb(&mut self.pending, &mut self.sink);
            } else {
                table.count_bypassed(self.sink.keys.len());
                self.sink.flush();
            }
            self.combining = !table.is_bypassed();
        });
    }

    /// Turns transactions on or off, at the boundary between two records.
    pub(crate) fn set_transactional(&mut self, in_transaction: bool) {
        self.in_transaction = in_transaction;
        self.commit();
    }

    /// Keeps what the current record emitted and counted.
    pub(crate) fn commit(&mut self) {
        if self.pending.is_full() || self.sink.is_full() {
            self.flush();
        }
        self.committed = if self.combining { self.pending.pairs.len() } else { self.sink.keys.len() };
        self.outputs.commit();
        self.counters.commit();
    }

    /// Drops what the current record emitted and counted.
    pub(crate) fn roll_back(&mut self) {
        self.pending.pairs.truncate(self.committed);
        self.sink.truncate(self.committed);
        self.outputs.roll_back();
        self.counters.roll_back();
    }

    /// Hands everything to the host, and returns the combiner, which the host calls again as it merges runs.
    pub(crate) fn finish(mut self) -> Option<Box<dyn GroupCombiner>> {
        self.flush();
        self.outputs.flush();
        self.counters.flush();
        self.table.map(|table| table.finish(&mut self.sink))
    }
}
