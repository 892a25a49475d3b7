//! From a spec and a component's description to the job's stages and formats.
//!
//! The description comes from a guest, so nothing in it is taken on trust. Nothing here depends on
//! the cluster, except in refusing.

use std::collections::{BTreeMap, BTreeSet};

use shufflebox_protocol::description::{CONTRACT_VERSION, Description, OutputDescription, StageDescription};
use shufflebox_protocol::failure::{Failure, FailureKind, Fallible};
use shufflebox_protocol::format::InputFormat;
use shufflebox_protocol::plan::{InputPlan, NamedOutputPlan, OutputPlan, PREVIOUS_STAGE, StagePlan};
use shufflebox_protocol::spec::{Limit, MAIN_INPUT};
use shufflebox_protocol::units::Size;
use shufflebox_storage::{input, output};

use crate::scheduler::{Outline, Settings, Submission};

const INPUT_PER_REDUCER: Size = Size::mib(128);
const MOST_REDUCERS_BY_DEFAULT: u64 = 1000;
const MAX_NAME_BYTES: usize = 256;

pub fn outline(submission: &Submission, description: &Description, settings: &Settings) -> Fallible<Outline> {
    check_description(description, settings)?;
    if let Some(name) = description.side_files.iter().find(|name| !submission.side_files.contains_key(*name))
    {
        return Err(misfit(format!("the job needs the side file {name:?}: give it with --file {name}=PATH")));
    }
    let stages = description.stages.iter().zip(inputs_by_stage(submission, description)?).enumerate();
    let stages = stages.map(|(index, (stage, inputs))| {
        Ok(StagePlan {
            name: stage.name.clone(),
            inputs,
            reducers: reducers(submission, index, stage, settings)?,
            combine: stage.reduce && stage.combine,
            partitioner: if stage.reduce { stage.partitioner } else { Default::default() },
            secondary_sort: stage.reduce && stage.secondary_sort,
            columns: stage.columns.clone(),
        })
    });
    let stages: Vec<_> = stages.collect::<Fallible<_>>()?;
    let empty_inputs = submission.inputs.iter().filter(|(_, files)| files.is_empty());
    Ok(Outline {
        name: description.name.clone(),
        inputs: input_plans(submission, description)?,
        output: output_plan(submission, description, &stages)?,
        stages,
        warnings: empty_inputs.map(|(name, _)| format!("{} has no files", show_input(name))).collect(),
    })
}

fn check_description(description: &Description, settings: &Settings) -> Fallible<()> {
    let stages = &description.stages;
    let mut names = description.name.iter().chain(stages.iter().flat_map(|stage| &stage.name));
    let problem = if description.version != CONTRACT_VERSION {
        let version = description.version;
        format!(
            "the job is built for version {version} of the contract, and this is version {CONTRACT_VERSION}"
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

fn inputs_by_stage(submission: &Submission, description: &Description) -> Fallible<Vec<Vec<String>>> {
    let given = &submission.inputs;
    let named: BTreeSet<_> =
        description.stages.iter().flat_map(|stage| stage.inputs.iter().flatten()).collect();
    // A job may say how to read `main` and still do without it.
    let declared = description.inputs.keys().filter(|name| *name != MAIN_INPUT);
    if let Some(name) = named.iter().copied().chain(declared).find(|name| !given.contains_key(*name)) {
        let given: Vec<_> = given.keys().collect();
        return Err(misfit(format!("the job reads {}, but was given only {given:?}", show_input(name))));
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
        Some(name) => Err(misfit(format!("no stage reads {}: the job reads {named:?}", show_input(name)))),
        None => Ok(stages),
    }
}

fn reducers(
    submission: &Submission,
    index: usize,
    stage: &StageDescription,
    settings: &Settings,
) -> Fallible<u32> {
    let by_size = || {
        let bytes: u64 = submission.inputs.values().flatten().map(|file| file.size).sum();
        bytes.div_ceil(INPUT_PER_REDUCER.0).clamp(1, MOST_REDUCERS_BY_DEFAULT) as u32
    };
    match stage.reducers.or(submission.spec.reducers).unwrap_or_else(by_size) {
        _ if !stage.reduce => Ok(0),
        0 => Err(misfit(format!("stage {index} reduces, so it needs at least 1 reducer"))),
        count if count > settings.max_reducers => Err(misfit(too_many_reducers(count, settings))),
        count => Ok(count),
    }
}

pub fn too_many_reducers(count: u32, settings: &Settings) -> String {
    let limit = settings.max_reducers;
    format!(
        "the job asks for {count} reducers, and the limit is {limit}; the operator can raise scheduling.max_reducers"
    )
}

fn input_plans(submission: &Submission, description: &Description) -> Fallible<BTreeMap<String, InputPlan>> {
    let spec = &submission.spec;
    let handover = InputPlan { format: InputFormat::Pairs, ..InputPlan::default() };
    let mut plans = BTreeMap::from([(PREVIOUS_STAGE.to_owned(), handover)]);
    for name in submission.inputs.keys() {
        let (format, encoding) = match spec.named_inputs.get(name) {
            Some(named) => (named.format.clone(), named.encoding.clone()),
            None => (spec.input_format.clone(), spec.encoding.clone()),
        };
        let declared = description.inputs.get(name).cloned().unwrap_or_default();
        let format = format.or(declared.format).unwrap_or_default();
        let plan = InputPlan { format, encoding, columns: declared.columns };
        input::check(&plan)?;
        plans.insert(name.clone(), plan);
    }
    Ok(plans)
}

fn output_plan(
    submission: &Submission,
    description: &Description,
    stages: &[StagePlan],
) -> Fallible<OutputPlan> {
    let spec = &submission.spec;
    let (count, limit) = (description.outputs.len(), spec.limits.named_outputs);
    if count > limit as usize {
        let what = format_args!("the job has {count} named outputs, and the limit is {limit}");
        return Err(Limit::NamedOutputs.exceeded(what));
    }
    let format = spec.output_format.clone().or(description.output.format.clone()).unwrap_or_default();
    output::check(&format, stages.last().map_or(&[], |stage| &stage.columns))?;
    let named = description.outputs.iter().map(|(name, OutputDescription { format: own, columns })| {
        let format = own.as_ref().unwrap_or(&format).clone();
        output::check(&format, columns)?;
        Ok((name.clone(), NamedOutputPlan { format, columns: columns.clone() }))
    });
    let named = named.collect::<Fallible<_>>()?;
    Ok(OutputPlan { folder: submission.output.clone(), format, named })
}

fn show_input(name: &str) -> String {
    if name == MAIN_INPUT { "the input (--input)".into() } else { format!("the input {name:?}") }
}

fn misfit(problem: String) -> Box<Failure> {
    FailureKind::Spec.because(problem)
}

#[cfg(test)]
mod tests;
