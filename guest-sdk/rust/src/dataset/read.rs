//! Where records come from: the job's inputs, and what earlier stages wrote.

use std::fmt::Display;
use std::marker::PhantomData;
use std::rc::Rc;

use super::flow::{BatchSink, Channel, Context, Flow, Next, Origin, TaskOutput, Wiring};
use super::planner::{Planner, StageRef};
use super::step::{Step, Vertex};
use super::{Data, Dataset};
use crate::codec::{Encoding, Keys, Table, Values};
use crate::description::Comparison;
use crate::failure::{self, OrFail};
use crate::host::{Batch as HostBatch, Records};
use crate::record::{Batch, Feed, read_row};
use crate::{Line, Pair, Record, Result, Row, host};

impl<T: Data> Dataset<T> {
    /// The rows of a table in any format. `T` picks the columns, as it does in [`Row`]. `main` is the name of `--input`.
    #[track_caller]
    pub fn read(input: &str) -> Self {
        of_input::<Rows<T>>(Step::here("read"), input, Vec::new())
    }

    /// As [`read`](Self::read), but only the rows that pass these comparisons of a column with a constant. They are those
    /// of [`Stage::filter`](crate::Stage::filter), so folders, row groups and pages that cannot match are not read.
    #[track_caller]
    pub fn read_where(input: &str, comparisons: &[(&str, &str, &dyn Display)]) -> Self {
        let filter =
            comparisons.iter().map(|(column, operator, value)| Comparison::new(column, operator, value));
        of_input::<Rows<T>>(Step::here("read_where"), input, filter.collect())
    }
}

impl Dataset<String> {
    /// The lines of an input. A line that is not UTF-8 is a bad record. `main` is the name of `--input`.
    #[track_caller]
    pub fn lines(input: &str) -> Self {
        of_input::<Lines>(Step::here("lines"), input, Vec::new())
    }
}

impl<K: Data, V: Data> Dataset<(K, V)> {
    /// The keys and values of an input in the format `pairs` or `sequence`.
    #[track_caller]
    pub fn read_pairs(input: &str) -> Self {
        of_input::<Pairs<K, V>>(Step::here("read_pairs"), input, Vec::new())
    }
}

fn of_input<D: Decoder>(step: &'static Step, input: &str, filter: Vec<Comparison>) -> Dataset<D::Item> {
    let input = input.to_owned();
    let lowering = move |planner: &mut Planner| {
        match D::Record::input() {
            Ok(data) => planner.enter(step).declare_input(&input, data),
            Err(error) => planner.enter(step).refuse(error),
        }
        let origin = Origin::Input(input.clone());
        let wiring = Wiring { filter: filter.clone(), may_shrink: !filter.is_empty(), ..Wiring::of(origin) };
        Flow::Mapping(vec![channel::<D>(wiring)])
    };
    Dataset { vertex: Vertex::after([]), lowering: Rc::new(lowering) }
}

/// The values of the pairs that a stage wrote.
pub fn stage_records<T: Data>(stage: StageRef) -> Channel<T> {
    channel::<StageValues<T>>(Wiring::of(Origin::Stage(stage)))
}

/// Visits the batches of a stage that is broadcast to this one.
pub fn each_broadcast_batch(stage: StageRef, mut visit: impl FnMut(&Records)) {
    let mut format = Vec::new();
    crate::codec::Maps::write(&Pair::<(), ()>::input().or_fail(), &mut format).or_fail();
    let mut feed = Feed::of_side_file(host::open_side_records(&stage.side_file(), &format));
    while let Some(batch) = feed.batch() {
        visit(&batch.records);
    }
}

/// A way to make a dataset's records from a batch. Unlike a [`Record`], they are handed over by value.
trait Decoder: 'static {
    /// The record type that a plain stage's mapper would read from the same input. It sets the format and columns.
    type Record: Record;
    type Item: Data;

    fn each(batch: HostBatch, visit: impl FnMut(usize, Result<Self::Item>));
}

struct Rows<T>(PhantomData<T>);

impl<T: Data> Decoder for Rows<T> {
    type Record = Row<T>;
    type Item = T;

    #[inline(always)]
    fn each(HostBatch { records, arrays }: HostBatch, mut visit: impl FnMut(usize, Result<T>)) {
        let table = Table::<T>::new(&arrays);
        for index in 0..records.offsets.len() {
            visit(
                index,
                table.direct_row(index).map_or_else(|| read_row(&table, &records.values, index), Ok),
            );
        }
    }
}

struct Lines;

impl Decoder for Lines {
    type Record = Line;
    type Item = String;

    fn each(batch: HostBatch, mut visit: impl FnMut(usize, Result<String>)) {
        let not_text = |_| "the line is not UTF-8: name its encoding with --encoding".into();
        for (index, line) in batch.records.values.iter().enumerate() {
            visit(index, str::from_utf8(line).map(String::from).map_err(not_text));
        }
    }
}

struct Pairs<K, V>(PhantomData<(K, V)>);

impl<K: Data, V: Data> Decoder for Pairs<K, V> {
    type Record = Pair<K, V>;
    type Item = (K, V);

    fn each(HostBatch { records, .. }: HostBatch, mut visit: impl FnMut(usize, Result<(K, V)>)) {
        for (index, (key, value)) in records.keys.iter().zip(records.values.iter()).enumerate() {
            visit(index, Keys::read(key).and_then(|key| Ok((key, Values::read(value)?))).map_err(Into::into));
        }
    }
}

struct StageValues<T>(PhantomData<T>);

impl<T: Data> Decoder for StageValues<T> {
    type Record = Pair<(), T>;
    type Item = T;

    fn each(batch: HostBatch, mut visit: impl FnMut(usize, Result<T>)) {
        for (index, value) in batch.records.values.iter().enumerate() {
            visit(index, Values::read(value).map_err(Into::into));
        }
    }
}

fn channel<D: Decoder>(wiring: Wiring) -> Channel<D::Item> {
    let start = |context: &Context, next| -> Box<dyn BatchSink> {
        Box::new(Reader::<D> { next, out: context.out.clone(), skipping: context.task.skipping })
    };
    Channel { wiring, start: Box::new(start) }
}

/// The start of a chain. While bad records may be skipped, each record goes through the chain in a transaction.
struct Reader<D: Decoder> {
    next: Next<D::Item>,
    out: Rc<dyn TaskOutput>,
    skipping: bool,
}

impl<D: Decoder> BatchSink for Reader<D> {
    fn push(&mut self, batch: Batch<'_>) {
        batch.check_kind::<D::Record>().or_fail();
        let Self { next, out, skipping } = self;
        out.set_transactional(*skipping);
        D::each(
            HostBatch { records: batch.records, arrays: batch.arrays },
            #[inline(always)]
            |index, record| {
                failure::set_current_item(index);
                match record.and_then(|record| next.push(record)) {
                    Ok(()) if *skipping => out.commit(),
                    Ok(()) => {}
                    Err(error) if *skipping => {
                        out.roll_back();
                        failure::skip(&*error);
                    }
                    Err(error) => failure::fail(&*error),
                }
            },
        );
        failure::clear_current_item();
        out.set_transactional(false);
    }

    fn finish(&mut self) -> Result<()> {
        self.next.finish()
    }
}
