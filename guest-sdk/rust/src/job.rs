//! A pipeline of finished stages, with its inputs and outputs.

use std::marker::PhantomData;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::description::{
    DataDescription, Description, MAIN_INPUT, PREVIOUS_STAGE, StageDescription, pair_columns,
};
use crate::emit::GroupCombiner;
use crate::failure::OrFail;
use crate::{Emitter, Error, Input, Outcome, Pair, Result, Stage, Task};

const CONTRACT_VERSION: u32 = 1;
/// The version of a description that has filters or a graph. A host that would ignore those refuses it.
const VERSION_WITH_GRAPHS: u32 = 2;

/// A stage's whole reduce task.
pub(crate) type ReduceTask = Box<dyn FnOnce(Task)>;

/// One stage's tasks, with their types erased. The map task returns the stage's combiner, if it has one.
pub(crate) struct StageCode {
    pub map: Box<dyn FnOnce(Task) -> Option<Box<dyn GroupCombiner>>>,
    pub reduce: Option<ReduceTask>,
}

/// A [`Job`] without its types, which is what the host runs.
pub struct Plan {
    pub(crate) description: Description,
    code: Vec<StageCode>,
    /// The first error in building the job. It is kept until the end so that the builder's methods can chain.
    error: Option<Error>,
}

impl Plan {
    pub(crate) fn new() -> Self {
        let description =
            Description { version: CONTRACT_VERSION, short_context: true, ..Description::default() };
        Self { description, code: Vec::new(), error: None }
    }

    pub(crate) fn record_error(&mut self, error: Error) {
        self.error.get_or_insert(error);
    }

    pub(crate) fn checked<T: Default>(&mut self, result: Result<T>) -> T {
        result.map_err(|error| self.record_error(error)).unwrap_or_default()
    }

    /// The plan, or the first error in building it.
    pub(crate) fn finish(mut self) -> Result<Self> {
        self.error.take().map_or(Ok(self), Err)
    }

    pub(crate) fn push(&mut self, stage: StageDescription, code: StageCode) {
        if !stage.filters.is_empty() || stage.reads.is_some() {
            self.description.version = VERSION_WITH_GRAPHS;
        }
        self.description.stages.push(stage);
        self.code.push(code);
    }

    fn stage(self, task: &Task) -> StageCode {
        self.code.into_iter().nth(task.stage as usize).ok_or("the job has no such stage").or_fail()
    }

    pub(crate) fn map(self, task: Task) -> Option<Box<dyn GroupCombiner>> {
        (self.stage(&task).map)(task)
    }

    pub(crate) fn reduce(self, task: Task) {
        self.stage(&task).reduce.ok_or("the stage has no reducer").or_fail()(task);
    }
}

/// What the function in [`job!`](crate::job!) may return: a [`Job`], a [`Write`](crate::Write), or a [`Result`] of one.
#[diagnostic::on_unimplemented(
    note = "end a dataset with `write`, and each stage with `reduce`, `shuffle` or `map_only`"
)]
pub trait IntoPlan {
    /// Checks the job, and forgets its types.
    fn into_plan(self) -> Result<Plan>;
}

impl<J: IntoPlan> IntoPlan for Result<J> {
    fn into_plan(self) -> Result<Plan> {
        self?.into_plan()
    }
}

impl IntoPlan for Plan {
    fn into_plan(self) -> Result<Plan> {
        Ok(self)
    }
}

impl<K, V> IntoPlan for Job<K, V> {
    fn into_plan(mut self) -> Result<Plan> {
        let Description { stages, inputs, .. } = &mut self.plan.description;
        let named = stages.iter().flat_map(|stage| stage.inputs.iter().flatten());
        // A job that only reads lines from the start takes them from any input, whatever its name.
        if named.eq([MAIN_INPUT]) && inputs[MAIN_INPUT] == DataDescription::default() {
            stages[0].inputs = None;
            inputs.remove(MAIN_INPUT);
        }
        self.plan.finish()
    }
}

/// One or more stages, of which the last gives keys `K` and values `V`.
#[must_use]
pub struct Job<K, V> {
    plan: Plan,
    output: PhantomData<(K, V)>,
}

impl<K, V> Job<K, V> {
    pub(crate) fn new(plan: Plan) -> Self {
        Self { plan, output: PhantomData }
    }

    /// Names the job, unless `--name` does.
    pub fn name(mut self, name: &str) -> Self {
        self.plan.description.name = Some(name.into());
        self
    }

    /// Sets an input's format, unless the command line does. `main` is the name of `--input`.
    pub fn input_format(mut self, input: &str, format: &str) -> Self {
        self.plan.description.inputs.entry(input.into()).or_default().format = Some(format.into());
        self
    }

    /// Sets the main output's format, unless `--output-format` does.
    pub fn output_format(mut self, format: &str) -> Self {
        self.plan.description.output = DataDescription::in_format(format);
        self
    }

    /// Declares a named output. One that is not declared has the main output's format, and no columns.
    pub fn output(mut self, name: &str, output: Output) -> Self {
        let output = self.plan.checked(output.0);
        self.plan.description.outputs.insert(name.into(), output);
        self
    }

    /// Requires this side file: without it, the job is rejected before any task runs.
    pub fn needs_side_file(mut self, name: &str) -> Self {
        self.plan.description.side_files.push(name.into());
        self
    }
}

impl<K: DeserializeOwned + 'static, V: DeserializeOwned + 'static> Job<K, V> {
    /// Names the columns of the last stage's output, for tables: the key's fields, then the value's.
    ///
    /// Their types follow from `K` and `V`. To set one, write it after the name: `"at: local_timestamp"`.
    pub fn columns<const N: usize>(mut self, names: [&str; N]) -> Self {
        let columns = self.plan.checked(pair_columns::<K, V>(&names));
        self.plan.description.stages.last_mut().expect("a job has a stage").columns = columns;
        self
    }

    /// Starts another stage, whose mapper gets each pair of the stage before.
    pub fn then_map<K2: 'static, V2: 'static, O: 'static, T: Outcome>(
        self,
        mut map: impl FnMut(&K, &V, &mut Emitter<K2, V2, O>) -> T + 'static,
    ) -> Stage<K2, V2, O> {
        self.then_map_task(move |input, out| {
            input.for_each(out, |pair, out| map(&pair.key, &pair.value, out))
        })
    }

    /// Starts another stage with a whole map task. See [`Stage::map_task`].
    pub fn then_map_task<K2: 'static, V2: 'static, O: 'static, T: Outcome>(
        self,
        task: impl FnOnce(Input<Pair<K, V>, K2, V2, O>, &mut Emitter<K2, V2, O>) -> T + 'static,
    ) -> Stage<K2, V2, O> {
        Stage::after(self.plan, PREVIOUS_STAGE, task)
    }

    /// Starts another stage with no mapper of its own.
    pub fn then(self) -> Stage<K, V>
    where
        K: Serialize + Clone,
        V: Serialize + Clone,
    {
        self.then_map(|key, value, out| out.emit(key, value))
    }
}

/// The format and columns of a named output. See [`Job::output`].
#[must_use]
pub struct Output(Result<DataDescription>);

impl Output {
    /// An output in this format, written as on the command line.
    pub fn format(format: &str) -> Self {
        Self(Ok(DataDescription::in_format(format)))
    }

    /// Names the columns of pairs with keys `K` and values `V`, as [`Job::columns`] does.
    pub fn columns<K: DeserializeOwned, V: DeserializeOwned>(self, names: &[&str]) -> Self {
        Self(self.0.and_then(|data| Ok(DataDescription { columns: pair_columns::<K, V>(names)?, ..data })))
    }
}
