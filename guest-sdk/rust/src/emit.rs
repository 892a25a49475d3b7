//! Where pairs and counts go: into batches for the host, by way of the combining table if there is one.
//!
//! While records may be skipped, nothing leaves in the middle of one. Each buffer remembers how much of it
//! is from records that succeeded, and goes back to that when one fails.

mod counters;
mod homes;
mod outputs;
mod sink;
mod table;
mod waiting;

use std::marker::PhantomData;

use self::counters::Counters;
pub use self::outputs::Destination;
use self::outputs::Outputs;
pub(crate) use self::sink::Partition;
use self::sink::Sink;
pub(crate) use self::table::{Combine, Merge, Table};
use self::waiting::Waiting;
use crate::codec::{Keys, Values};
use crate::datum::InLine;
use crate::{Datum, Task, failure};

/// How much is gathered for one call to the host.
pub(crate) const BATCH_BYTES: usize = 128 << 10;

/// Marks a stage whose values reach the reducer in input order.
pub enum Unordered {}

/// Marks a stage with a secondary sort by `O`. See [`Emitter::emit_ordered`].
pub struct Ordered<O>(PhantomData<O>);

/// The `out` of mappers and reducers. It takes pairs with keys `K` and values `V`, and counts.
pub struct Emitter<K, V, O = Unordered> {
    sink: Sink,
    table: Option<Box<dyn Combine<V>>>,
    /// Whether pairs go to the table now. It rests where keys don't repeat.
    combining: bool,
    waiting: Waiting<V>,
    outputs: Outputs,
    counters: Counters,
    holding: bool,
    /// While holding, how many of the pairs that wait (for the table or for the host) are there to stay.
    kept: usize,
    task: Task,
    types: PhantomData<(K, O)>,
}

impl<K, V> Emitter<K, V> {
    /// Emits a pair. Use `()` for a key or value that you don't need.
    #[inline(always)]
    pub fn emit(&mut self, key: impl Datum<Owned = K>, value: impl Datum<Owned = V>) {
        let full = if self.combining {
            self.waiting.push(&InLine(&key), value.into_owned())
        } else {
            self.sink.keys.encode::<Keys>(&InLine(&key));
            self.sink.values.encode::<Values>(&InLine(&value));
            self.sink.is_full()
        };
        if full && !self.holding {
            self.flush();
        }
    }
}

impl<K, V, O> Emitter<K, V, Ordered<O>> {
    /// Emits a pair in a stage with a secondary sort: the reducer gets each key's values sorted by `order`.
    #[inline]
    pub fn emit_ordered(
        &mut self,
        key: impl Datum<Owned = K>,
        order: impl Datum<Owned = O>,
        value: impl Datum<Owned = V>,
    ) {
        self.sink.keys.encode::<Keys>(&InLine(&key));
        self.sink.orders.encode::<Keys>(&InLine(&order));
        self.sink.values.encode::<Values>(&InLine(&value));
        if self.sink.is_full() && !self.holding {
            self.flush();
        }
    }
}

impl<K, V, O> Emitter<K, V, O> {
    /// A named output: a subfolder of the job's output, which takes pairs of any type.
    pub fn to(&mut self, output: &str) -> Destination<'_> {
        self.outputs.destination(output, self.holding)
    }

    /// A `name=value` subfolder of the main output.
    pub fn folder(&mut self, name: &str, value: impl Datum) -> Destination<'_> {
        self.to("").folder(name, value)
    }

    /// Adds to one of the job's own counters.
    pub fn count(&mut self, counter: &str, amount: i64) {
        self.counters.add(counter, amount, self.holding);
    }

    /// The task that is running.
    pub fn task(&self) -> &Task {
        &self.task
    }

    pub(crate) fn new(task: Task, table: Option<Box<dyn Combine<V>>>, partition: Option<Partition>) -> Self {
        Self {
            sink: Sink::new(partition),
            combining: table.is_some(),
            table,
            waiting: Waiting::new(),
            outputs: Outputs::default(),
            counters: Counters::default(),
            holding: false,
            kept: 0,
            task,
            types: PhantomData,
        }
    }

    #[inline(never)]
    fn flush(&mut self) {
        failure::blameless(|| {
            let Some(table) = &mut self.table else { return self.sink.flush() };
            if self.combining {
                table.absorb(&mut self.waiting, &mut self.sink);
            } else {
                table.rest(self.sink.keys.len());
                self.sink.flush();
            }
            self.combining = !table.is_resting();
        });
    }

    pub(crate) fn hold(&mut self, holding: bool) {
        self.holding = holding;
        self.keep();
    }

    /// Keeps what the record in hand emitted and counted.
    pub(crate) fn keep(&mut self) {
        if self.waiting.is_full() || self.sink.is_full() {
            self.flush();
        }
        self.kept = if self.combining { self.waiting.pairs.len() } else { self.sink.keys.len() };
        self.outputs.keep();
        self.counters.keep();
    }

    /// Drops what the record in hand emitted and counted.
    pub(crate) fn discard(&mut self) {
        self.waiting.pairs.truncate(self.kept);
        self.sink.truncate(self.kept);
        self.outputs.discard();
        self.counters.discard();
    }

    /// Hands everything to the host, and returns the combiner for it to use again.
    pub(crate) fn finish(mut self) -> Option<Box<dyn Merge>> {
        self.flush();
        self.outputs.flush();
        self.counters.flush();
        self.table.map(|table| table.finish(&mut self.sink))
    }
}
