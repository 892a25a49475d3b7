//! Fused steps that have not yet been assigned to a finished stage.
//!
//! At run time, fused steps are a chain of [`Sink`]s, each of which pushes records into the next. The chain is built from
//! its end, so a flow is a function that takes the sink that follows.

use std::rc::Rc;

use super::Keeps;
use super::planner::{Draft, StageRef};
use crate::description::Comparison;
use crate::record::Batch;
use crate::{Result, Task};

/// A running step, which takes records one at a time.
pub trait Sink<T> {
    fn push(&mut self, record: T) -> Result<()>;
    /// Called once, after the last record.
    fn finish(&mut self) -> Result<()>;
}

/// The rest of a chain.
pub type Next<T> = Box<dyn Sink<T>>;

/// The sink of a step that holds no records back.
pub fn forward<T, U: 'static>(
    next: Next<U>,
    each: impl FnMut(T, &mut Next<U>) -> Result<()> + 'static,
) -> Next<T> {
    struct Forward<F, U>(F, Next<U>);

    impl<T, U, F: FnMut(T, &mut Next<U>) -> Result<()>> Sink<T> for Forward<F, U> {
        fn push(&mut self, record: T) -> Result<()> {
            self.0(record, &mut self.1)
        }

        fn finish(&mut self) -> Result<()> {
            self.1.finish()
        }
    }

    Box::new(Forward(each, next))
}

/// The start of a chain in a map task, which takes the host's batches.
pub trait BatchSink {
    fn push(&mut self, batch: Batch<'_>);
    fn finish(&mut self) -> Result<()>;
}

/// The task and the output that a running step can use.
pub struct Context {
    pub task: Task,
    pub out: Rc<dyn TaskOutput>,
}

/// The methods of the task's emitter that do not depend on its key and value types.
pub trait TaskOutput {
    /// Adds one to a counter.
    fn count(&self, counter: &str);
    fn set_transactional(&self, in_transaction: bool);
    fn commit(&self);
    fn roll_back(&self);
}

/// What a mapper reads.
#[derive(Clone, PartialEq, Eq)]
pub enum Origin {
    Input(String),
    Stage(StageRef),
}

/// What a mapper needs from the engine, and what the planner knows of it.
pub struct Wiring {
    pub origin: Origin,
    /// The comparisons that the engine applies to the origin's rows.
    pub filter: Vec<Comparison>,
    pub broadcasts: Vec<StageRef>,
    /// The memory that the tables of its broadcast joins take.
    pub table_bytes: u64,
    /// Whether any of its steps may drop records.
    pub may_shrink: bool,
    /// Whether a join strategy upstream of this mapper was chosen before the sizes that it depends on were known.
    pub is_guess: bool,
}

impl Wiring {
    pub fn of(origin: Origin) -> Self {
        let (filter, broadcasts) = Default::default();
        Self { origin, filter, broadcasts, table_bytes: 0, may_shrink: false, is_guess: false }
    }
}

/// Builds a chain of sinks that ends in the given one.
type Start<T, S> = Box<dyn FnOnce(&Context, Next<T>) -> S>;

/// The fused steps from one origin, which give records of type `T`.
pub struct Channel<T> {
    pub wiring: Wiring,
    pub start: Start<T, Box<dyn BatchSink>>,
}

impl<T: 'static> Channel<T> {
    /// Adds a step, given as a function that makes its sink.
    pub fn then<U>(self, link: impl FnOnce(&Context, Next<U>) -> Next<T> + 'static) -> Channel<U> {
        let Self { wiring, start } = self;
        Channel { wiring, start: Box::new(move |context, next| start(context, link(context, next))) }
    }
}

/// Where a dataset's records are produced.
pub enum Flow<T> {
    /// In the mappers of a stage that is yet to be made: one for each part of a union. No two have the same origin.
    Mapping(Vec<Channel<T>>),
    /// In the reducers of a stage whose mappers are settled. Starting the chain runs the whole reduce task.
    Reducing(Box<Draft>, Start<T, ()>),
}

impl<T: 'static> Flow<T> {
    /// Adds a step, given as a function that makes its sink.
    pub(super) fn then<U>(
        self,
        keeps: Keeps,
        link: impl Fn(&Context, Next<U>) -> Next<T> + Clone + 'static,
    ) -> Flow<U> {
        match self {
            Self::Mapping(channels) => {
                let extend = |mut channel: Channel<T>| {
                    channel.wiring.may_shrink |= keeps == Keeps::Some;
                    channel.then(link.clone())
                };
                Flow::Mapping(channels.into_iter().map(extend).collect())
            }
            Self::Reducing(draft, start) => {
                Flow::Reducing(draft, Box::new(move |context, next| start(context, link(context, next))))
            }
        }
    }
}
