//! Building a stage: mappers first, then how it shuffles, then its reducer.

use std::any::TypeId;
use std::fmt::Display;
use std::marker::PhantomData;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::codec::{Encoding, Keys};
use crate::description::{Comparison, MAIN_INPUT, PREVIOUS_STAGE, Partitioner, StageDescription};
use crate::emit::{CombiningTable, Partition, Table};
use crate::failure::OrFail;
use crate::job::{ReduceTask, StageCode};
use crate::map::{Mapper, map_batch};
use crate::{Emitter, Groups, Input, Job, Outcome, Plan, Record, Task, Unordered, Values, reduce};

/// A stage's whole map task, which takes the mappers of its other inputs.
type MapTask<K, V, O> = Box<dyn FnOnce(Vec<(String, Mapper<K, V, O>)>, &mut Emitter<K, V, O>)>;
/// Something that can be made once the task is known.
type ForTask<T> = Box<dyn FnOnce(&Task) -> T>;

/// A stage whose mappers emit keys `K` and values `V`.
///
/// Start the first with [`map`](Self::map), and later ones with [`Job::then_map`]. End it with
/// [`reduce`](Self::reduce), [`shuffle`](Self::shuffle) or [`map_only`](Self::map_only).
#[must_use = "a stage ends with `reduce`, `shuffle` or `map_only`"]
pub struct Stage<K, V, O = Unordered> {
    /// The stages before it.
    plan: Plan,
    description: StageDescription,
    task: MapTask<K, V, O>,
    others: Vec<(String, Mapper<K, V, O>)>,
    table: Option<ForTask<Box<dyn CombiningTable<V>>>>,
    partition: Option<ForTask<Partition>>,
}

impl<K: 'static, V: 'static, O: 'static> Stage<K, V, O> {
    /// Starts a job with a mapper, which gets each [`Record`] of the input.
    pub fn map<R: Record, T: Outcome>(map: impl FnMut(&R, &mut Emitter<K, V, O>) -> T + 'static) -> Self {
        Self::map_task(|input, out| input.for_each(out, map))
    }

    /// Starts a job with a mapper for one named input: `--named-input NAME=PATH`.
    pub fn map_input<R: Record, T: Outcome>(
        input: &str,
        map: impl FnMut(&R, &mut Emitter<K, V, O>) -> T + 'static,
    ) -> Self {
        Self::after(Plan::new(), input, |records, out| records.for_each(out, map))
    }

    /// Starts a job with a whole map task, which can set up before its records and clean up after them.
    ///
    /// ```
    /// # use shufflebox::{Line, Stage};
    /// Stage::map_task(|input, out| {
    ///     let mut longest = 0;
    ///     input.for_each(out, |line: &Line, _| longest = line.len().max(longest));
    ///     out.emit((), longest);
    /// })
    /// # .map_only();
    /// ```
    pub fn map_task<R: Record, T: Outcome>(
        task: impl FnOnce(Input<R, K, V, O>, &mut Emitter<K, V, O>) -> T + 'static,
    ) -> Self {
        Self::after(Plan::new(), MAIN_INPUT, task)
    }

    pub(crate) fn after<R: Record, T: Outcome>(
        plan: Plan,
        input: &str,
        task: impl FnOnce(Input<R, K, V, O>, &mut Emitter<K, V, O>) -> T + 'static,
    ) -> Self {
        let secondary_sort = TypeId::of::<O>() != TypeId::of::<Unordered>();
        let mut stage = Self {
            plan,
            description: StageDescription { secondary_sort, ..StageDescription::default() },
            task: Box::new(|others, out| task(Input::new(others), out).into_result().or_fail()),
            others: Vec::new(),
            table: None,
            partition: None,
        };
        if input != PREVIOUS_STAGE {
            stage.reads::<R>(input);
        }
        stage
    }

    fn reads<R: Record>(&mut self, input: &str) {
        let inputs = self.description.inputs.get_or_insert_default();
        if inputs.iter().any(|known| known == input) {
            self.plan.record_error(format!("a stage has two mappers for the input {input}").into());
        }
        inputs.push(input.into());
        let data = self.plan.checked(R::input());
        self.plan.description.inputs.entry(input.into()).or_default().merge(data);
    }

    /// Adds a mapper for one more named input. `main` is the name of `--input`.
    pub fn and_map<R: Record, T: Outcome>(
        mut self,
        input: &str,
        mut map: impl FnMut(&R, &mut Emitter<K, V, O>) -> T + 'static,
    ) -> Self {
        self.reads::<R>(input);
        self.others.push((input.into(), Box::new(move |batch, out| map_batch(batch, out, &mut map))));
        self
    }

    /// Gives the mapper added last only the rows whose `column` compares with `value` by `operator`: `=`, `!=`, `<`,
    /// `<=`, `>` or `>=`. It is `--where` for this stage alone, so folders, row groups and pages that cannot match are not
    /// read. The mapper need not read the column. Call it again for more comparisons, all of which must hold.
    ///
    /// ```
    /// # use shufflebox::{Row, Stage};
    /// # #[derive(serde::Deserialize)]
    /// # struct Sale { units: i64 }
    /// Stage::map(|sale: &Row<Sale>, out| out.emit((), sale.units))
    ///     .filter("day", ">=", "2026-01-01")
    ///     .filter("units", ">", 0)
    /// # .map_only();
    /// ```
    pub fn filter(mut self, column: &str, operator: &str, value: impl Display) -> Self {
        let comparison = Comparison::new(column, operator, value);
        match self.description.inputs.iter().flatten().last() {
            Some(input) => self.description.filters.entry(input.clone()).or_default().push(comparison),
            None => self
                .plan
                .record_error("a filter is for a table, not for the pairs of the stage before".into()),
        }
        self
    }

    /// Names the stage, for status and failures.
    pub fn name(mut self, name: &str) -> Self {
        self.description.name = Some(name.into());
        self
    }

    /// Fixes the number of reducers, whatever `--reducers` says.
    pub fn reducers(mut self, reducers: u32) -> Self {
        self.description.reducers = Some(reducers);
        self
    }

    /// Gives each reducer a range of keys, so that the part files are in order from the first to the last.
    pub fn total_order(mut self) -> Self {
        self.choose(Partitioner::Range);
        self
    }

    fn choose(&mut self, partitioner: Partitioner) {
        if ![Partitioner::Hash, partitioner].contains(&self.description.partitioner) {
            self.plan.record_error("a stage can't have both partition and total_order".into());
        }
        self.description.partitioner = partitioner;
    }

    /// Picks each key's reducer. The function gets the key and the number of reducers.
    pub fn partition(mut self, mut partition: impl FnMut(&K, u32) -> u32 + 'static) -> Self
    where
        K: DeserializeOwned,
    {
        self.choose(Partitioner::Own);
        self.partition = Some(Box::new(|task| {
            let (mut key, reducers) = (None, task.reducers);
            Box::new(move |bytes| partition(Keys::read_into_slot(bytes, &mut key).or_fail(), reducers))
        }));
        self
    }

    /// Ends the stage with a reducer, which gets each key, in order, with its values.
    pub fn reduce<K2, V2, T: Outcome>(
        self,
        reduce: impl FnMut(&K, Values<'_, V, O>, &mut Emitter<K2, V2>) -> T + 'static,
    ) -> Job<K2, V2>
    where
        K: DeserializeOwned,
    {
        self.reduce_task(|groups, out| groups.for_each(out, reduce))
    }

    /// Ends the stage with a whole reduce task, which can set up before its keys and clean up after them.
    pub fn reduce_task<K2, V2, T: Outcome>(
        self,
        task: impl FnOnce(Groups<K, V, O>, &mut Emitter<K2, V2>) -> T + 'static,
    ) -> Job<K2, V2> {
        self.end(Some(Box::new(|context| {
            let mut out = Emitter::new(context, None, None);
            task(Groups(PhantomData), &mut out).into_result().or_fail();
            out.finish();
        })))
    }

    /// Ends the stage with no reducer of its own: the pairs are shuffled, sorted, and combined if there is a combiner.
    pub fn shuffle(self) -> Job<K, V> {
        self.end(Some(Box::new(|_| reduce::identity_reduce())))
    }

    fn end<K2, V2>(self, reduce: Option<ReduceTask>) -> Job<K2, V2> {
        let Self { mut plan, mut description, task, others, table, partition } = self;
        description.reduce = reduce.is_some();
        let map = Box::new(|context: Task| {
            let runs_mapper = !context.combine_only;
            let (table, partition) = (table.map(|make| make(&context)), partition.map(|make| make(&context)));
            let mut out = Emitter::new(context, table, partition);
            if runs_mapper {
                task(others, &mut out);
            }
            out.finish()
        });
        plan.push(description, StageCode { map, reduce });
        Job::new(plan)
    }
}

impl<K: 'static, V: 'static> Stage<K, V> {
    /// Merges the values of each key into one, by folding the second of two values into the first.
    ///
    /// Each key then reaches the reducer, or with [`shuffle`](Self::shuffle) the output, with exactly one value. The
    /// function runs in map tasks and in reduce tasks, on values in any order and grouping. So it must be associative
    /// and commutative, and must not rely on anything that a mapper sets up.
    pub fn combine(mut self, combine: impl FnMut(&mut V, V) + 'static) -> Self
    where
        V: Serialize + DeserializeOwned,
    {
        self.description.combine = true;
        self.table = Some(Box::new(|task| Box::new(Table::new(combine, task.memory))));
        self
    }

    /// Ends the stage with no shuffle: the pairs go on in the order in which they were emitted.
    pub fn map_only(mut self) -> Job<K, V> {
        let stage = &self.description;
        if stage.combine || stage.partitioner != Partitioner::Hash || stage.reducers.is_some() {
            self.plan.record_error("a map-only stage can't combine, partition or have reducers".into());
        }
        self.end(None)
    }
}
