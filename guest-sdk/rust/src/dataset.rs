//! Datasets: a job as a chain of steps over typed records, which the SDK turns into stages.
//!
//! A [`Dataset`] only records its steps. Each time the job is described, and at the start of each task, they are lowered
//! as in FlumeJava: steps that take one record at a time are fused into the mapper or reducer before them, and only a
//! shuffle, a branch or a join's side ends a stage.
//!
//! ```text
//! read ─ filter ─ map ─ reduce_by_key ─ filter ─ top ─ write
//! └─────── mapper ─────────┘└───── reducer ──────┘└───────┘
//!                    stage 0                        stage 1
//! ```
//!
//! `flow` holds the fused steps, `planner` turns them into stages, and `tasks` runs the stages. The engine sees only
//! ordinary stages.

mod aggregate;
mod flow;
mod group;
mod join;
mod order;
mod planner;
mod read;
mod step;
mod tasks;
mod write;

use std::rc::Rc;

use serde::Serialize;
use serde::de::DeserializeOwned;

pub use self::aggregate::{Aggregate, Aggregates, Number};
use self::flow::{Context, Flow, Next, forward};
pub use self::group::{Collector, Grouped};
use self::planner::Planner;
pub(crate) use self::step::Step;
use self::step::Vertex;
pub use self::write::Write;
use crate::Error;

/// What a [`Dataset`] can hold. For a type of your own, derive `Clone`, `Serialize` and `Deserialize`.
#[diagnostic::on_unimplemented(
    note = "derive Clone, Serialize and Deserialize for it, and let it own its data"
)]
pub trait Data: Clone + Serialize + DeserializeOwned + 'static {}

impl<T: Clone + Serialize + DeserializeOwned + 'static> Data for T {}

/// Records of type `T`, which may be far more than fit in memory.
///
/// Start one with [`read`](Self::read) or [`lines`](Dataset::lines), and end the job with [`write`](Self::write). A
/// dataset may be used any number of times. The functions that its steps take must depend only on their arguments.
///
/// ```
/// use shufflebox::{Dataset, Descending};
///
/// shufflebox::job!(|_params| {
///     Dataset::lines("main")
///         .flat_map(|line| Vec::from_iter(line.split(' ').map(|word| (word.to_owned(), 1u64))))
///         .sum_by_key()
///         .top(2, |(_, count)| Descending(*count))
///         .write("text")
/// });
///
/// let output = shufflebox::testing::Run::new(job).file("a.txt", "b a c b c b").finish().unwrap();
/// assert_eq!(output.lines(), ["b\t3", "c\t2"]);
/// ```
#[derive(Clone)]
#[must_use = "a dataset does nothing until it is written"]
pub struct Dataset<T> {
    vertex: Rc<Vertex>,
    lowering: Rc<Lowering<T>>,
}

/// Adds the stages that lead to a dataset, and returns the fused steps that are not yet in a finished stage.
type Lowering<T> = dyn Fn(&mut Planner) -> Flow<T>;

impl<T: Data> Dataset<T> {
    /// Turns each record into another.
    #[track_caller]
    pub fn map<U: Data>(&self, map: impl Fn(T) -> U + 'static) -> Dataset<U> {
        self.map_as(Step::here("map"), map)
    }

    /// As [`map`](Self::map), with a function that can fail. An error fails the job, or skips the input's record if the
    /// job may skip.
    #[track_caller]
    pub fn try_map<U: Data>(&self, map: impl Fn(T) -> Result<U, Error> + 'static) -> Dataset<U> {
        let step = Step::here("try_map");
        self.for_each(step, Keeps::All, move |record, next| {
            next.push(step.run(|| map(record)).map_err(|error| step.blame(error))?)
        })
    }

    /// Turns each record into any number of others. The function may return an `Option`.
    #[track_caller]
    pub fn flat_map<I: IntoIterator<Item: Data>>(&self, map: impl Fn(T) -> I + 'static) -> Dataset<I::Item> {
        let step = Step::here("flat_map");
        self.for_each(step, Keeps::Some, move |record, next| {
            step.run(|| map(record).into_iter().try_for_each(|item| next.push(item)))
        })
    }

    /// Keeps the records for which the function is true.
    #[track_caller]
    pub fn filter(&self, keeps: impl Fn(&T) -> bool + 'static) -> Self {
        let step = Step::here("filter");
        self.for_each(step, Keeps::Some, move |record, next| match step.run(|| keeps(&record)) {
            true => next.push(record),
            false => Ok(()),
        })
    }

    /// Keeps each record with this probability, from 0 to 1. The choice depends on `--seed` and on the input splits.
    #[track_caller]
    pub fn sample(&self, fraction: f64) -> Self {
        self.derive(Step::here("sample"), move |flow, planner| {
            if !(0.0..=1.0).contains(&fraction) {
                planner.refuse(format_args!("the fraction {fraction} is not from 0 to 1"));
            }
            let stream = planner.step_number();
            flow.then(Keeps::Some, move |context: &Context, next| {
                let mut state = context.task.seed ^ split_mix(stream);
                forward(next, move |record, next: &mut Next<T>| {
                    state = state.wrapping_add(0x9e37_79b9_7f4a_7c15);
                    let draw = (split_mix(state) >> 11) as f64 / (1u64 << 53) as f64;
                    if draw < fraction { next.push(record) } else { Ok(()) }
                })
            })
        })
    }

    /// Passes the records on unchanged, and counts them in one of the job's counters.
    #[track_caller]
    pub fn counted(&self, counter: &str) -> Self {
        let counter = Rc::<str>::from(counter);
        self.derive(Step::here("counted"), move |flow, _| {
            let counter = counter.clone();
            flow.then(Keeps::All, move |context: &Context, next| {
                let (counter, out) = (counter.clone(), context.out.clone());
                forward(next, move |record, next: &mut Next<T>| {
                    out.count(&counter);
                    next.push(record)
                })
            })
        })
    }

    /// The records of both, with any duplicates.
    #[track_caller]
    pub fn union(&self, other: &Self) -> Self {
        self.derive_with(other, Step::here("union"), |first, second, planner| {
            let sides = (planner.channels(first), planner.channels(second));
            Flow::Mapping(planner.side_by_side(sides.0, sides.1))
        })
    }

    fn map_as<U: Data>(&self, step: &'static Step, map: impl Fn(T) -> U + 'static) -> Dataset<U> {
        self.for_each(step, Keeps::All, move |record, next| next.push(step.run(|| map(record))))
    }

    /// Adds a stateless step that takes one record at a time.
    fn for_each<U: Data>(
        &self,
        step: &'static Step,
        keeps: Keeps,
        each: impl Fn(T, &mut Next<U>) -> crate::Result<()> + 'static,
    ) -> Dataset<U> {
        let each = Rc::new(each);
        self.derive(step, move |flow, _| {
            let each = each.clone();
            flow.then(keeps, move |_: &Context, next| {
                let each = each.clone();
                forward(next, move |record, next: &mut Next<U>| each(record, next))
            })
        })
    }

    /// Adds a step, given as a function from this dataset's flow to the new dataset's flow.
    fn derive<U: Data>(
        &self,
        step: &'static Step,
        lower: impl Fn(Flow<T>, &mut Planner) -> Flow<U> + 'static,
    ) -> Dataset<U> {
        let parent = self.clone();
        let lowering = move |planner: &mut Planner| {
            let flow = parent.lower(planner);
            lower(flow, planner.enter(step))
        };
        Dataset { vertex: Vertex::after([&self.vertex]), lowering: Rc::new(lowering) }
    }

    /// The same for a step that has two parents.
    fn derive_with<R: Data, U: Data>(
        &self,
        other: &Dataset<R>,
        step: &'static Step,
        lower: impl Fn(Flow<T>, Flow<R>, &mut Planner) -> Flow<U> + 'static,
    ) -> Dataset<U> {
        let parents = (self.clone(), other.clone());
        let lowering = move |planner: &mut Planner| {
            let flows = (parents.0.lower(planner), parents.1.lower(planner));
            lower(flows.0, flows.1, planner.enter(step))
        };
        Dataset { vertex: Vertex::after([&self.vertex, &other.vertex]), lowering: Rc::new(lowering) }
    }

    /// A dataset that several steps use is computed once, by a stage that they all read. An input is just read again.
    fn lower(&self, planner: &mut Planner) -> Flow<T> {
        if !self.vertex.is_branch() {
            return (self.lowering)(planner);
        }
        let stage = planner.branch(&self.vertex, |planner| {
            let flow = (self.lowering)(planner);
            planner.materialize(flow)
        });
        Flow::Mapping(vec![read::stage_records(stage)])
    }
}

/// Whether a step may drop records, so that what comes out of it can be much less than was read.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Keeps {
    All,
    Some,
}

/// The mixing function of the generator SplitMix64.
#[inline(always)]
fn split_mix(mut bits: u64) -> u64 {
    bits = (bits ^ bits >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    bits = (bits ^ bits >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    bits ^ bits >> 31
}
