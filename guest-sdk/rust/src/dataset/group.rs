//! The steps that bring equal keys together.

use std::convert::identity;
use std::rc::Rc;

use super::aggregate::{Aggregate, Aggregates, Number};
use super::flow::{Context, Flow, Next};
use super::planner::Planner;
use super::tasks::{MakeTable, Mapper, Out};
use super::{Data, Dataset, Step};
use crate::Values;
use crate::emit::Table;
use crate::failure::OrFail;
use crate::reduce::each_group;

impl<T: Data> Dataset<T> {
    /// Groups the records by a key, which may be anything that [a stage's key](crate::Datum) may be.
    #[track_caller]
    pub fn group_by<K: Data>(&self, key: impl Fn(&T) -> K + 'static) -> Grouped<K, T> {
        let step = Step::here("group_by");
        Grouped(Keyed::By(self.clone(), step, Rc::new(move |record| step.run(|| key(record)))))
    }

    /// Aggregates all the records into one, or into none if the dataset is empty. See [`Grouped::aggregate`].
    #[track_caller]
    pub fn aggregate<A: Aggregate<T>>(&self, choose: impl FnOnce(Aggregates<T>) -> A) -> Dataset<A::Output> {
        let step = Step::here("aggregate");
        let aggregate = choose(Aggregates::new());
        self.combine_as(step, move |record| ((), step.run(|| aggregate.start(&record))), A::merge)
            .map_as(step, |((), state)| A::finish(state))
    }

    /// Removes duplicate records. Records are compared as keys are, so they cannot hold maps.
    #[track_caller]
    pub fn distinct(&self) -> Self {
        let step = Step::here("distinct");
        self.combine_as(step, |record| (record, ()), |(), ()| {}).map_as(step, |(record, ())| record)
    }

    /// Makes a key and a value of each record, and merges the values of each key.
    fn combine_as<K: Data, V: Data>(
        &self,
        step: &'static Step,
        pair: impl Fn(T) -> (K, V) + 'static,
        merge: impl Fn(&mut V, V) + 'static,
    ) -> Dataset<(K, V)> {
        let (pair, merge) = (Rc::new(pair), Rc::new(merge));
        self.derive(step, move |flow, planner| {
            let (pair, merge) = (pair.clone(), merge.clone());
            combine(flow, planner, "", move |it| pair(it), move |total, it| step.run(|| merge(total, it)))
        })
    }
}

impl<K: Data, V: Data> Dataset<(K, V)> {
    /// Groups the values by their keys.
    pub fn group_by_key(&self) -> Grouped<K, V> {
        Grouped(Keyed::Pairs(self.clone()))
    }

    /// Merges the values of each key into one, by folding the second of two values into the first. As a stage's
    /// [combiner](crate::Stage::combine), the function must be associative and commutative.
    #[track_caller]
    pub fn reduce_by_key(&self, merge: impl Fn(&mut V, V) + 'static) -> Self {
        self.combine_as(Step::here("reduce_by_key"), identity, merge)
    }

    /// Adds up the values of each key.
    #[track_caller]
    pub fn sum_by_key(&self) -> Self
    where
        V: Number,
    {
        self.combine_as(Step::here("sum_by_key"), identity, V::accumulate)
    }
}

/// Adds a stage that merges each key's values into one. `pair` is called as part of emitting, not as a separate step,
/// which saves one move of each record.
pub fn combine<T: Data, K: Data, V: Data>(
    flow: Flow<T>,
    planner: &mut Planner,
    role: &str,
    pair: impl Fn(T) -> (K, V) + Clone + 'static,
    merge: impl FnMut(&mut V, V) + 'static,
) -> Flow<(K, V)> {
    let emit = move |out: &mut Out<V>, record| {
        let (key, value) = pair(record);
        out.emit_owned(&key, value);
    };
    let table: MakeTable<V> = Box::new(|memory| Box::new(Table::new(merge, memory)));
    let mappers = Mapper::for_all(planner.channels(flow), emit);
    let mut draft = planner.draft(role, mappers, Some(table));
    draft.description.reducers = reducers_for::<K>();
    let reduce = |_: &Context, mut next: Next<(K, V)>| {
        each_group(|key, mut values| {
            let value = values.next().expect("a key has a value");
            next.push((key, value)).or_fail();
        });
        next.finish().or_fail();
    };
    Flow::Reducing(draft, Box::new(reduce))
}

/// A zero-sized key type, such as `()`, has only one value, so one reducer is enough however large the input is.
fn reducers_for<K>() -> Option<u32> {
    (size_of::<K>() == 0).then_some(1)
}

/// Values of type `V` in groups, one for each key. See [`Dataset::group_by`].
#[must_use = "a grouping needs `aggregate`, `map_groups` or `flat_map_groups`"]
pub struct Grouped<K, V>(Keyed<K, V>);

/// Where the keys of a grouping come from.
enum Keyed<K, V> {
    Pairs(Dataset<(K, V)>),
    By(Dataset<V>, &'static Step, KeyOf<K, V>),
}

type KeyOf<K, V> = Rc<dyn Fn(&V) -> K>;

impl<K: Data, V: Data> Grouped<K, V> {
    /// Pairs each key with the aggregate of its values. The function picks an aggregate, or a tuple of up to 12. Most
    /// of the work is done before the shuffle.
    ///
    /// ```
    /// # use shufflebox::Dataset;
    /// let words = Dataset::lines("main");
    /// let by_initial = words.group_by(|word| word.chars().next());
    /// let figures: Dataset<(Option<char>, (u64, f64))> =
    ///     by_initial.aggregate(|all| (all.count(), all.mean(|word| word.len())));
    /// ```
    #[track_caller]
    pub fn aggregate<A: Aggregate<V>>(
        &self,
        choose: impl FnOnce(Aggregates<V>) -> A,
    ) -> Dataset<(K, A::Output)> {
        let (step, aggregate) = (Step::here("aggregate"), choose(Aggregates::new()));
        let start = move |value: &V| step.run(|| aggregate.start(value));
        let states = match &self.0 {
            Keyed::Pairs(pairs) => pairs.combine_as(step, move |(key, value)| (key, start(&value)), A::merge),
            Keyed::By(values, _, key) => {
                let key = key.clone();
                values.combine_as(step, move |value| (key(&value), start(&value)), A::merge)
            }
        };
        states.map_as(step, |(key, state)| (key, A::finish(state)))
    }

    /// Turns each key and its values into one record. The values stream past, so there may be any number of them.
    #[track_caller]
    pub fn map_groups<U: Data>(&self, map: impl Fn(K, Values<'_, V>) -> U + 'static) -> Dataset<U> {
        self.reduce_as(Step::here("map_groups"), move |key, values, out| out.push(map(key, values)))
    }

    /// As [`map_groups`](Self::map_groups), but the function pushes any number of records.
    #[track_caller]
    pub fn flat_map_groups<U: Data>(
        &self,
        map: impl Fn(K, Values<'_, V>, &mut Collector<U>) + 'static,
    ) -> Dataset<U> {
        self.reduce_as(Step::here("flat_map_groups"), map)
    }

    fn pairs(&self) -> Dataset<(K, V)> {
        match &self.0 {
            Keyed::Pairs(pairs) => pairs.clone(),
            Keyed::By(values, step, key) => {
                let key = key.clone();
                values.map_as(step, move |value| (key(&value), value))
            }
        }
    }

    fn reduce_as<U: Data>(
        &self,
        step: &'static Step,
        reduce: impl Fn(K, Values<'_, V>, &mut Collector<U>) + 'static,
    ) -> Dataset<U> {
        let reduce = Rc::new(reduce);
        self.pairs().derive(step, move |flow, planner| {
            let emit = |out: &mut Out, (key, value): (K, V)| out.emit_serialized(&key, &value);
            let mappers = Mapper::for_all(planner.channels(flow), emit);
            let (mut draft, reduce) = (planner.draft("", mappers, None), reduce.clone());
            draft.description.reducers = reducers_for::<K>();
            let task = move |_: &Context, next| {
                let mut out = Collector(next);
                each_group(|key, values| step.run(|| reduce(key, values, &mut out)));
                out.0.finish().or_fail();
            };
            Flow::Reducing(draft, Box::new(task))
        })
    }
}

/// Takes the records that a group gives. See [`Grouped::flat_map_groups`].
pub struct Collector<T>(Next<T>);

impl<T> Collector<T> {
    /// Hands a record to the next step.
    pub fn push(&mut self, record: T) {
        if let Err(error) = self.0.push(record) {
            // The error names its own step.
            crate::failure::replace_current_step(None);
            crate::failure::fail(&*error);
        }
    }
}
