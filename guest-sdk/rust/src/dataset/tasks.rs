//! The map and reduce tasks of a dataset's stages.

use std::cell::RefCell;
use std::rc::Rc;

use super::flow::{BatchSink, Channel, Context, Next, Origin, Sink, TaskOutput, Wiring};
use crate::emit::{CombiningTable, GroupCombiner};
use crate::failure::OrFail;
use crate::record::{Batch, Feed};
use crate::{Emitter, Result, Task};

/// A task's emitter. `V` is the type of the values that it combines, and `()` if it has no combiner.
pub type Out<V = ()> = Emitter<(), V>;
type SharedOut<V> = Rc<RefCell<Out<V>>>;

/// Makes a stage's combining table, given the memory that the task has.
pub type MakeTable<V> = Box<dyn FnOnce(u64) -> Box<dyn CombiningTable<V>>>;
/// A whole map task, given the final index of each stage. It returns the stage's combiner, if it has one.
pub type MapTask = Box<dyn FnOnce(Task, &[u32]) -> Option<Box<dyn GroupCombiner>>>;

impl<V> TaskOutput for RefCell<Out<V>> {
    fn count(&self, counter: &str) {
        self.borrow_mut().count(counter, 1);
    }

    fn set_transactional(&self, in_transaction: bool) {
        self.borrow_mut().set_transactional(in_transaction);
    }

    fn commit(&self) {
        self.borrow_mut().commit();
    }

    fn roll_back(&self) {
        self.borrow_mut().roll_back();
    }
}

/// The end of a chain, which emits each record.
struct Emit<V, F>(SharedOut<V>, F);

impl<T, V, F: FnMut(&mut Out<V>, T)> Sink<T> for Emit<V, F> {
    fn push(&mut self, record: T) -> Result<()> {
        self.1(&mut self.0.borrow_mut(), record);
        Ok(())
    }

    fn finish(&mut self) -> Result<()> {
        Ok(())
    }
}

type StartMapper<V> = Box<dyn FnOnce(&Context, SharedOut<V>) -> Box<dyn BatchSink>>;

/// All that a stage does with the records of one origin.
pub struct Mapper<V = ()> {
    pub wiring: Wiring,
    start: StartMapper<V>,
}

impl<V: 'static> Mapper<V> {
    /// A mapper that runs a channel's steps and emits their records. `make_emit` is called once the task runs.
    pub fn new<T: 'static, F: FnMut(&mut Out<V>, T) + 'static>(
        Channel { wiring, start }: Channel<T>,
        make_emit: impl FnOnce() -> F + 'static,
    ) -> Self {
        Self { wiring, start: Box::new(|context, out| start(context, Box::new(Emit(out, make_emit())))) }
    }

    /// Makes a mapper for each channel, all of which emit in the same way.
    pub fn for_all<T: 'static>(
        channels: Vec<Channel<T>>,
        emit: impl FnMut(&mut Out<V>, T) + Clone + 'static,
    ) -> Vec<Self> {
        let mapper = |channel| {
            let emit = emit.clone();
            Self::new(channel, move || emit)
        };
        channels.into_iter().map(mapper).collect()
    }

    /// Passes a stage's pairs on without decoding them, to the function that `make_emit` gives.
    pub fn of_pairs<F: FnMut(&mut Out<V>, &[u8], &[u8]) + 'static>(
        wiring: Wiring,
        make_emit: impl FnOnce() -> F + 'static,
    ) -> Self {
        Self { wiring, start: Box::new(|_, out| Box::new(Emit(out, make_emit()))) }
    }
}

impl<V, F: FnMut(&mut Out<V>, &[u8], &[u8])> BatchSink for Emit<V, F> {
    fn push(&mut self, Batch { records, .. }: Batch<'_>) {
        let out = &mut self.0.borrow_mut();
        records.keys.iter().zip(records.values.iter()).for_each(|(key, value)| self.1(out, key, value));
    }

    fn finish(&mut self) -> Result<()> {
        Ok(())
    }
}

/// Takes a stage's mappers apart, into what the engine must know of them and the task that runs them.
pub fn map_task<V: 'static>(mappers: Vec<Mapper<V>>, table: Option<MakeTable<V>>) -> (Vec<Wiring>, MapTask) {
    let (wirings, starts): (Vec<_>, Vec<_>) = mappers.into_iter().map(|it| (it.wiring, it.start)).unzip();
    let origins = wirings.iter().map(|wiring: &Wiring| wiring.origin.clone());
    let mappers: Vec<_> = origins.zip(starts).collect();
    let task = move |task: Task, indexes: &[u32]| {
        let table = table.map(|make| make(task.memory));
        with_output(task, table, |context, out| {
            if !context.task.combine_only {
                run_mappers(mappers, indexes, context, out);
            }
        })
    };
    (wirings, Box::new(task))
}

/// Feeds each batch to its origin's mapper. An origin's records are contiguous in a split, so only one chain, with the
/// hash tables of its joins, is in memory at a time.
fn run_mappers<V>(
    mut waiting: Vec<(Origin, StartMapper<V>)>,
    indexes: &[u32],
    context: &Context,
    out: &SharedOut<V>,
) {
    let is_from = |batch: &Batch<'_>, origin: &Origin| match origin {
        Origin::Input(name) => batch.input() == name,
        Origin::Stage(stage) => batch.stage() == Some(indexes[stage.position]),
    };
    let (mut feed, mut running) = (Feed::default(), None::<(Origin, Box<dyn BatchSink>)>);
    while let Some(batch) = feed.batch() {
        if let Some((_, mut ended)) = running.take_if(|(origin, _)| !is_from(&batch, origin)) {
            ended.finish().or_fail();
        }
        let (_, chain) = running.get_or_insert_with(|| {
            let found = waiting.iter().position(|(origin, _)| is_from(&batch, origin));
            let (origin, start) =
                waiting.swap_remove(found.ok_or("the stage has no mapper for a batch").or_fail());
            (origin, start(context, out.clone()))
        });
        chain.push(batch);
    }
    if let Some((_, mut last)) = running {
        last.finish().or_fail();
    }
}

/// Runs a reduce task whose records go to `emit`.
pub fn reduce_task<T>(
    task: Task,
    reduce: impl FnOnce(&Context, Next<T>),
    emit: impl FnMut(&mut Out, T) + 'static,
) {
    with_output(task, None, |context, out| reduce(context, Box::new(Emit(out.clone(), emit))));
}

fn with_output<V: 'static>(
    task: Task,
    table: Option<Box<dyn CombiningTable<V>>>,
    run: impl FnOnce(&Context, &SharedOut<V>),
) -> Option<Box<dyn GroupCombiner>> {
    let out = Rc::new(RefCell::new(Out::new(task.clone(), table, None)));
    run(&Context { task, out: out.clone() }, &out);
    Rc::into_inner(out).expect("the chains have ended").into_inner().finish()
}
