//! Checking how a job's stages are connected, and that a job which is described again keeps to what has run.

use std::collections::BTreeSet;

use shufflebox_protocol::description::Description;
use shufflebox_protocol::failure::{Failure, FailureKind, Result};
use shufflebox_protocol::graph::{Graph, MAIN_OUTPUT};
use shufflebox_protocol::plan::StagePlan;

use super::{MAX_NAME_BYTES, spec_error};
use crate::scheduler::{Plan, Submission};

/// Each broadcast is an open file in every task of its stage.
const MAX_BROADCASTS: usize = 64;
/// The scheduler walks the edges whenever a task ends.
const MAX_EDGES: usize = 10_000;

/// Refuses a graph that cannot run.
pub fn check_graph(graph: Graph, description: &Description, submission: &Submission) -> Result<()> {
    let stages = 0..graph.0.len() as u32;
    if description.provisional >= stages.end {
        return Err(FailureKind::Component.because("all of the job's stages are provisional"));
    } else if stages.clone().flat_map(|stage| graph.dependencies(stage)).nth(MAX_EDGES).is_some() {
        return Err(
            FailureKind::Component.because(format_args!("the job's graph has over {MAX_EDGES} edges"))
        );
    }
    let mut outputs = BTreeSet::new();
    for (index, stage) in stages.zip(graph.0) {
        if let Some(name) = stage.broadcasts.keys().find(|name| submission.side_files.contains_key(*name)) {
            return Err(spec_error(format!("the job makes the side file {name:?} itself: leave it out")));
        }
        let output = graph.output(index);
        let problem = if let Some(other) = graph.dependencies(index).find(|&other| other >= index) {
            format!("reads stage {other}, which does not come before it")
        } else if let Some(other) = graph.dependencies(index).find(|&other| graph.output(other).is_some()) {
            format!("reads stage {other}, which writes an output")
        } else if graph.reads(index).collect::<BTreeSet<_>>().len() < graph.reads(index).count() {
            "reads a stage twice".into()
        } else if stage.broadcasts.len() > MAX_BROADCASTS {
            format!("has more than {MAX_BROADCASTS} broadcasts")
        } else if stage.broadcasts.keys().any(|name| name.len() > MAX_NAME_BYTES) {
            format!("has a broadcast whose name is longer than {MAX_NAME_BYTES} bytes")
        } else if output.is_some_and(|name| name != MAIN_OUTPUT && !description.outputs.contains_key(name)) {
            "writes an output that the job does not declare".into()
        } else if output.is_some_and(|name| !outputs.insert(name)) {
            "writes the same output as an earlier stage".into()
        } else {
            continue;
        };
        return Err(FailureKind::Component.because(format_args!("stage {index} {problem}")));
    }
    Ok(())
}

/// The `earlier` plan, with the stages of the `new` one in place of those that were provisional.
pub fn revise(earlier: &Plan, new: Plan) -> Result<Plan> {
    let kept = earlier.settled();
    if new.settled() <= kept {
        return Err(changed("it has settled no further stage"));
    }
    let (old_graph, new_graph) = (earlier.graph(), new.graph());
    let is_same = |index: u32| {
        let (old, new) = (&earlier.stages[index as usize], &new.stages[index as usize]);
        (old.id, &old.inputs, old_graph.output(index)) == (new.id, &new.inputs, new_graph.output(index))
            && old_graph.dependencies(index).eq(new_graph.dependencies(index))
    };
    if let Some(index) = (0..kept).find(|&index| !is_same(index)) {
        return Err(changed(&format!("it has changed stage {index}, which has run")));
    }
    let finished_dependencies = |graph: Graph| -> BTreeSet<u32> {
        (kept..graph.0.len() as u32)
            .flat_map(|stage| graph.dependencies(stage))
            .filter(|&it| it < kept)
            .collect()
    };
    if let Some(gone) = finished_dependencies(new_graph).difference(&finished_dependencies(old_graph)).next()
    {
        return Err(changed(&format!("it reads stage {gone}, whose output it had not asked to keep")));
    }
    let mut stages: Vec<StagePlan> =
        [&earlier.stages[..kept as usize], &new.stages[kept as usize..]].concat();
    // Keep the main output's earlier columns, which may have come from inspecting the input's files.
    let main_stage = Graph(&stages).owner(MAIN_OUTPUT);
    stages[main_stage as usize].columns = old_graph.main_columns().into();
    Ok(Plan { stages, provisional: new.provisional, sizes: new.sizes, ..earlier.clone() })
}

fn changed(how: &str) -> Box<Failure> {
    FailureKind::Component.because(format_args!("the job was asked for its stages again, and {how}"))
}
