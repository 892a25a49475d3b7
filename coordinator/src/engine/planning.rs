//! Planning: from a spec and a component's description to the job's stages and formats.
//!
//! The description comes from a guest, so nothing in it is taken on trust. The operator's limits can refuse a job, but
//! nothing about the cluster changes a plan, so the output is the same on every cluster.

mod graph;

use std::collections::{BTreeMap, BTreeSet};

use shufflebox_protocol::column::Column;
use shufflebox_protocol::description::{
    CONTRACT_VERSION, Description, NEWEST_DESCRIPTION_VERSION, OutputDescription, StageDescription,
};
use shufflebox_protocol::failure::{Failure, FailureKind, Result};
use shufflebox_protocol::format::{InputFormat, OutputFormat};
use shufflebox_protocol::graph::Graph;
use shufflebox_protocol::plan::{
    InputFilter, InputPlan, NamedOutputPlan, OutputPlan, PREVIOUS_STAGE, PassingOn, StagePlan,
};
use shufflebox_protocol::spec::{JobSpec, Limit, MAIN_INPUT};
use shufflebox_storage::{input, output};

use self::graph::check_graph;
pub use self::graph::revise;
use crate::scheduler::{Plan, SchedulerConfig, Submission};
use shufflebox_storage::input::plan_input;

const MAX_NAME_BYTES: usize = 256;
/// The coordinator tries each comparison on the folders of every file.
const MAX_COMPARISONS: usize = 1000;

/// Makes the job's plan, or says why its spec and its component do not fit each other or the operator's limits.
pub fn plan_job(
    submission: &Submission,
    description: &Description,
    settings: &SchedulerConfig,
) -> Result<Plan> {
    check_description(description, settings)?;
    if let Some(name) = description.side_files.iter().find(|name| !submission.side_files.contains_key(*name))
    {
        return Err(spec_error(format!(
            "the job needs the side file {name:?}: give it with --file {name}=PATH"
        )));
    }
    let stages = description.stages.iter().zip(inputs_by_stage(submission, description)?).enumerate();
    let stages = stages.map(|(index, (stage, inputs))| {
        let reducers = fixed_reducers(index, stage, &submission.spec, settings)?;
        Ok(StagePlan {
            name: stage.name.clone(),
            id: stage.id,
            reads: stage.reads.clone(),
            broadcasts: stage.broadcasts.clone(),
            output: stage.output.clone(),
            reducers: reducers.unwrap_or(1),
            reducers_follow_size: reducers.is_none(),
            filters: filters(submission, index, stage, &inputs)?,
            inputs,
            combine: stage.reduce && stage.combine,
            partitioner: if stage.reduce { stage.partitioner } else { Default::default() },
            secondary_sort: stage.reduce && stage.secondary_sort,
            strict_keys: stage.reduce && stage.strict_keys,
            short_context: description.short_context,
            columns: stage.columns.clone(),
            ..StagePlan::default()
        })
    });
    let stages: Vec<_> = stages.collect::<Result<_>>()?;
    check_graph(Graph(&stages), description, submission)?;
    let inputs = input_plans(submission, description)?;
    for (name, filter) in stages.iter().flat_map(|stage| &stage.filters) {
        input::check_filter(&input::with_filter(&inputs[name], &filter.comparisons))?;
    }
    let empty_inputs = submission.inputs.iter().filter(|(_, files)| files.is_empty());
    let empty_inputs = empty_inputs.map(|(name, _)| format!("{} has no files", show_input(name)));
    let output = output_plan(submission, description, &stages, &inputs)?;
    let inspected_inputs = match submission.spec.plan_only {
        true => table_inputs(&inputs).cloned().collect(),
        false => output.passing_on.iter().map(|passing_on| passing_on.input.clone()).collect(),
    };
    Ok(Plan {
        name: description.name.clone(),
        inputs,
        output,
        inspected_inputs,
        stages,
        provisional: description.provisional,
        sizes: Default::default(),
        warnings: submission.findings.warnings.iter().cloned().chain(empty_inputs).collect(),
    })
}

fn check_description(description: &Description, settings: &SchedulerConfig) -> Result<()> {
    let stages = &description.stages;
    let mut names = description.name.iter().chain(stages.iter().flat_map(|stage| &stage.name));
    let problem = if !(CONTRACT_VERSION..=NEWEST_DESCRIPTION_VERSION).contains(&description.version) {
        let version = description.version;
        format!(
            "the job is built for version {version} of the contract, and this is version {NEWEST_DESCRIPTION_VERSION}"
        )
    } else if stages.is_empty() {
        "the job has no stages".into()
    } else if stages.len() > settings.max_stages as usize {
        let (count, limit) = (stages.len(), settings.max_stages);
        format!(
            "the job has {count} stages, and the limit is {limit}; the operator can raise scheduling.max_stages"
        )
    } else if names.any(|name| name.len() > MAX_NAME_BYTES) {
        format!("the name of the job or of a stage is longer than {MAX_NAME_BYTES} bytes")
    } else if let Some(index) = stages.iter().position(|stage| stage.combine && stage.secondary_sort) {
        format!("stage {index} has a combiner and a secondary sort, which cannot go together")
    } else {
        return Ok(());
    };
    Err(FailureKind::Component.because(problem))
}

/// The names of the inputs that each stage reads. A first stage that names none reads all that no other stage names.
fn inputs_by_stage(submission: &Submission, description: &Description) -> Result<Vec<Vec<String>>> {
    let given = &submission.inputs;
    let named: BTreeSet<_> =
        description.stages.iter().flat_map(|stage| stage.inputs.iter().flatten()).collect();
    // A job may say how to read `main` and still do without it.
    let declared = description.inputs.keys().filter(|name| *name != MAIN_INPUT);
    if let Some(name) = named.iter().copied().chain(declared).find(|name| !given.contains_key(*name)) {
        let given: Vec<_> = given.keys().collect();
        return Err(spec_error(format!("the job reads {}, but was given only {given:?}", show_input(name))));
    }
    let mut others: Vec<_> = given.keys().filter(|name| !named.contains(name)).cloned().collect();
    let stages = description.stages.iter().enumerate().map(|(index, stage)| match &stage.inputs {
        Some(names) => {
            let mut seen = BTreeSet::new();
            names.iter().filter(|name| seen.insert(*name)).cloned().collect()
        }
        None if index == 0 => std::mem::take(&mut others),
        None => Vec::new(),
    });
    let stages = stages.collect();
    match others.first() {
        Some(name) => {
            Err(spec_error(format!("no stage reads {}: the job reads {named:?}", show_input(name))))
        }
        None => Ok(stages),
    }
}

/// The filter on each of a stage's `inputs` that has one: the spec's comparisons, and then the stage's own.
fn filters(
    submission: &Submission,
    index: usize,
    stage: &StageDescription,
    inputs: &[String],
) -> Result<BTreeMap<String, InputFilter>> {
    if let Some(name) = stage.filters.keys().find(|name| !inputs.contains(name)) {
        let input = if name == PREVIOUS_STAGE { "earlier stages".into() } else { show_input(name) };
        return Err(spec_error(format!(
            "stage {index} has a filter on {input}, but its inputs are {inputs:?}"
        )));
    }
    let (spec, mut filters) = (&submission.spec, BTreeMap::new());
    for name in inputs {
        let main = spec.filter.iter().filter(|_| name == MAIN_INPUT);
        let named = spec.named_inputs.get(name).into_iter().flat_map(|input| &input.filter);
        let own = stage.filters.get(name).into_iter().flatten().map(Into::into);
        let comparisons: Vec<_> = main.chain(named).cloned().chain(own).collect();
        if comparisons.len() > MAX_COMPARISONS {
            let input = show_input(name);
            return Err(spec_error(format!(
                "the filter on {input} has over {MAX_COMPARISONS} comparisons, which is the limit"
            )));
        } else if !comparisons.is_empty() {
            filters.insert(name.clone(), InputFilter { comparisons, on_folders: Vec::new() });
        }
    }
    Ok(filters)
}

/// How many reducers a stage has, as it says itself or else as the spec says. None if that is left to its size.
fn fixed_reducers(
    index: usize,
    stage: &StageDescription,
    spec: &JobSpec,
    settings: &SchedulerConfig,
) -> Result<Option<u32>> {
    match stage.reducers.or(spec.reducers) {
        _ if !stage.reduce => Ok(Some(0)),
        Some(0) => Err(spec_error(format!("stage {index} reduces, so it needs at least 1 reducer"))),
        Some(count) if count > settings.max_reducers => Err(spec_error(too_many_reducers(count, settings))),
        count => Ok(count),
    }
}

/// The message for a count above `max_reducers`.
pub fn too_many_reducers(count: u32, settings: &SchedulerConfig) -> String {
    let limit = settings.max_reducers;
    format!(
        "the job asks for {count} reducers, and the limit is {limit}; the operator can raise scheduling.max_reducers"
    )
}

fn input_plans(submission: &Submission, description: &Description) -> Result<BTreeMap<String, InputPlan>> {
    let spec = &submission.spec;
    let stage_output = InputPlan { format: InputFormat::Pairs, ..InputPlan::default() };
    let mut plans = BTreeMap::from([(PREVIOUS_STAGE.to_owned(), stage_output)]);
    for (name, files) in &submission.inputs {
        let (format, encoding) = match spec.named_inputs.get(name) {
            Some(named) => (named.format.clone(), named.encoding.clone()),
            None => (spec.input_format.clone(), spec.encoding.clone()),
        };
        let declared = description.inputs.get(name).cloned().unwrap_or_default();
        let written = submission.findings.written_as.get(name);
        let mut plan = InputPlan { encoding, ..plan_input(format, declared, written, files.iter())? };
        // An incremental job always assumes several files, so that adding a second does not change how the first is
        // read.
        plan.has_several_files |= spec.incremental;
        input::check(&plan)?;
        plans.insert(name.clone(), plan);
    }
    Ok(plans)
}

fn output_plan(
    submission: &Submission,
    description: &Description,
    stages: &[StagePlan],
    inputs: &BTreeMap<String, InputPlan>,
) -> Result<OutputPlan> {
    let spec = &submission.spec;
    let (count, limit) = (description.outputs.len(), spec.limits.named_outputs);
    if count > limit as usize {
        let what = format_args!("the job has {count} named outputs, and the limit is {limit}");
        return Err(Limit::NamedOutputs.exceeded(what));
    }
    let format = spec.output_format.clone().or(description.output.format.clone()).unwrap_or_default();
    let (passed_input, mut taking_columns) = (passed_input(inputs), Vec::new());
    let mut check = |name: &str, format: &OutputFormat, columns: &[Column]| {
        match output::check(format, columns) {
            // Its format needs columns, and it can take the input's.
            Err(_) if columns.is_empty() && passed_input.is_some() => taking_columns.push(name.to_owned()),
            checked => checked?,
        }
        Result::<()>::Ok(())
    };
    check("", &format, Graph(stages).main_columns())?;
    let named = description.outputs.iter().map(|(name, OutputDescription { format: own, columns })| {
        let format = own.as_ref().unwrap_or(&format).clone();
        check(name, &format, columns)?;
        Ok((name.clone(), NamedOutputPlan { format, columns: columns.clone() }))
    });
    let named = named.collect::<Result<_>>()?;
    let passing_on = passed_input.filter(|_| !taking_columns.is_empty());
    let passing_on = passing_on.map(|input| PassingOn { input: input.clone(), outputs: taking_columns });
    Ok(OutputPlan { folder: submission.output.clone(), format, named, passing_on })
}

fn table_inputs(inputs: &BTreeMap<String, InputPlan>) -> impl Iterator<Item = &String> {
    inputs.iter().filter(|(_, plan)| plan.format.is_table()).map(|(name, _)| name)
}

/// The input whose columns an output takes if it declares none: the job's only table, or else its main one.
fn passed_input(inputs: &BTreeMap<String, InputPlan>) -> Option<&String> {
    let is_only_table = table_inputs(inputs).count() == 1;
    table_inputs(inputs).find(|name| is_only_table || *name == MAIN_INPUT)
}

/// An input's name as messages give it.
pub(super) fn show_input(name: &str) -> String {
    if name == MAIN_INPUT { "the input (--input)".into() } else { format!("the input {name:?}") }
}

fn spec_error(problem: String) -> Box<Failure> {
    FailureKind::Spec.because(problem)
}

#[cfg(test)]
mod tests;
