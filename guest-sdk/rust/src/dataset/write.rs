//! The end of a job that is made of datasets: which of them are written, where and how.

use std::rc::Rc;

use super::planner::Planner;
use super::tasks::Out;
use super::{Data, Dataset, Step};
use crate::description::{DataDescription, MAIN_OUTPUT, TableColumn, record_columns};
use crate::{Datum, Destination, IntoPlan, Plan, Result};

impl<T: Data> Dataset<T> {
    /// Writes the records as the job's main output, in a format as on the command line, unless `--output-format` gives
    /// another. A struct's fields are the columns.
    #[track_caller]
    pub fn write(&self, format: &str) -> Write<T> {
        Write::new(
            self,
            Step::here("write"),
            format,
            |out, record| out.emit_serialized(&(), &record),
            |to, record| to.emit((), record),
        )
    }
}

impl<K: Data, V: Data> Dataset<(K, V)> {
    /// Writes keys and values in the format `pairs`, for another job.
    #[track_caller]
    pub fn write_pairs(&self) -> Write<(K, V)> {
        let step = Step::here("write_pairs");
        Write::new(
            self,
            step,
            "pairs",
            |out, (key, value)| out.emit_serialized(&key, &value),
            |to, (key, value)| to.emit(key, value),
        )
    }
}

/// Goes from a destination to the `name=value` folder in it that a record belongs in.
type Folder<T> = Rc<dyn for<'a> Fn(Destination<'a>, &T) -> Destination<'a>>;

/// A job that writes a dataset of `T`, and perhaps others. It is what the function in [`job!`](crate::job!) returns.
#[must_use = "return it from the function in `job!`"]
pub struct Write<T> {
    output: Output<T>,
    others: Vec<Box<dyn AnyOutput>>,
    job_name: Option<String>,
    input_formats: Vec<(String, String)>,
}

/// One dataset, and how it is written.
struct Output<T> {
    dataset: Dataset<T>,
    step: &'static Step,
    name: String,
    format: String,
    columns: Result<Vec<TableColumn>>,
    folders: Vec<Folder<T>>,
    emit: fn(&mut Out, T),
    emit_in_folder: fn(Destination<'_>, T),
}

impl<T: Data> Write<T> {
    fn new(
        dataset: &Dataset<T>,
        step: &'static Step,
        format: &str,
        emit: fn(&mut Out, T),
        emit_in_folder: fn(Destination<'_>, T),
    ) -> Self {
        let (dataset, name, format) = (dataset.clone(), MAIN_OUTPUT.into(), format.into());
        let columns = record_columns::<T>(None);
        let output =
            Output { dataset, step, name, format, columns, folders: Vec::new(), emit, emit_in_folder };
        Self { output, others: Vec::new(), job_name: None, input_formats: Vec::new() }
    }

    /// Names the columns, as [`Job::columns`](crate::Job::columns) does. The tuples and structs within a tuple give a
    /// column for each of their fields.
    pub fn columns<const N: usize>(mut self, names: [&str; N]) -> Self {
        self.output.columns = record_columns::<T>(Some(&names));
        self
    }

    /// Writes to this named output, which is a subfolder, and not to the main one.
    pub fn to(mut self, output: &str) -> Self {
        self.output.name = output.into();
        self
    }

    /// Writes each record in a `name=value` subfolder. Call it again for folders within those.
    #[track_caller]
    pub fn folder<V: Datum>(mut self, name: &str, value: impl Fn(&T) -> V + 'static) -> Self {
        let (name, step) = (name.to_owned(), Step::here("folder"));
        self.output.folders.push(Rc::new(move |to, record| to.folder(&name, step.run(|| value(record)))));
        self
    }

    /// Also writes another dataset, to another output. All outputs are committed together.
    pub fn and<U: Data>(mut self, other: Write<U>) -> Self {
        self.others.push(Box::new(other.output));
        self.others.extend(other.others);
        self.input_formats.extend(other.input_formats);
        self.job_name = self.job_name.or(other.job_name);
        self
    }

    /// Names the job, unless `--name` does.
    pub fn name(mut self, name: &str) -> Self {
        self.job_name = Some(name.into());
        self
    }

    /// Sets an input's format, unless the command line does. `main` is the name of `--input`.
    pub fn input_format(mut self, input: &str, format: &str) -> Self {
        self.input_formats.push((input.into(), format.into()));
        self
    }
}

impl<T: Data> IntoPlan for Write<T> {
    fn into_plan(self) -> Result<Plan> {
        let mut planner = Planner::new(self.output.step);
        let mut outputs = self.others;
        outputs.insert(0, Box::new(self.output));
        outputs.iter().for_each(|output| output.note_use());
        let mut written = Vec::new();
        outputs.into_iter().for_each(|output| output.lower(&mut planner, &mut written));

        let mut plan = planner.finish();
        plan.description.name = self.job_name;
        for (input, format) in self.input_formats {
            plan.description.inputs.entry(input).or_default().format = Some(format);
        }
        plan.finish()
    }
}

/// An [`Output`] without its type.
trait AnyOutput {
    fn note_use(&self);
    /// Adds the stage that writes this output, and the stages before it. `written` has the names of the outputs so far.
    fn lower(self: Box<Self>, planner: &mut Planner, written: &mut Vec<String>);
}

impl<T: Data> AnyOutput for Output<T> {
    fn note_use(&self) {
        self.dataset.vertex.note_use();
    }

    fn lower(self: Box<Self>, planner: &mut Planner, written: &mut Vec<String>) {
        let Self { dataset, step, name, format, columns, folders, emit, emit_in_folder } = *self;
        let flow = dataset.lower(planner);
        planner.enter(step);
        if written.contains(&name) {
            planner
                .refuse("another dataset is written to the same output: give one of them a name with `to`");
        }
        written.push(name.clone());
        let columns = columns.map_err(|error| planner.refuse(error)).unwrap_or_default();

        let output = name.clone();
        let stage = planner.end(flow, "", move |out, record| match &folders[..] {
            [] => emit(out, record),
            _ => {
                emit_in_folder(folders.iter().fold(out.to(&output), |to, folder| folder(to, &record)), record)
            }
        });
        planner.description(stage).output = Some(name.clone());
        if name == MAIN_OUTPUT {
            planner.description(stage).columns = columns;
            planner.plan.description.output = DataDescription::in_format(&format);
        } else {
            planner.plan.description.outputs.insert(name, DataDescription { format: Some(format), columns });
        }
    }
}
