//! The task that looks into a job's input files before its first stage, and the stores that a job touches.

use std::sync::Arc;

use shufflebox_coordinator::scheduler::{Record, Submission};
use shufflebox_protocol::api::{AttemptState, JobState};
use shufflebox_protocol::column::{Column, ColumnType, StoredColumn, StoredType};
use shufflebox_protocol::graph::MAIN_OUTPUT;
use shufflebox_protocol::ids::{JobId, Phase};
use shufflebox_protocol::plan::{InputPlan, NamedOutputPlan, PassingOn};
use shufflebox_protocol::spec::JobSpec;
use shufflebox_protocol::store::Location;
use shufflebox_protocol::work::Inspection;

use crate::manual::W1;
use crate::model;
use crate::world::{SimJob, World};

/// A job of two stages, whose main output and whose output `copy` take the columns of its input `table`.
fn inspected() -> SimJob {
    fn pass_columns_on(answer: &mut Record) {
        let Record::Planned(plan) = answer else { return };
        let plan = Arc::make_mut(plan);
        let output = NamedOutputPlan { format: Default::default(), columns: Vec::new() };
        plan.inputs = [("table".into(), InputPlan::default())].into();
        plan.inspected_inputs = vec!["table".into()];
        // A job may declare an output with an empty name. That is not its main one.
        plan.output.named = ["copy", "other", ""].map(|name| (name.into(), output.clone())).into();
        plan.output.passing_on =
            Some(PassingOn { input: "table".into(), outputs: vec![MAIN_OUTPUT.into(), "copy".into()] });
    }
    SimJob {
        edit_submission: |it| it.inputs = [("table".into(), [model::file("a")].into_iter().collect())].into(),
        edit_answer: pass_columns_on,
        ..SimJob::with_stages(2, 1, 0)
    }
}

#[test]
fn no_stage_starts_until_the_inputs_are_inspected() {
    let (mut world, job) = World::running(1, inspected());
    assert_eq!(world.tasks(), ["s0-inspect-0"]);
    assert!(world.tries_of("start a stage").is_empty());
    world.finish_attempt(W1);
    assert_eq!(world.tasks(), ["s0-map-0"]);
    let has_task = |task: &str| world.scheduler().job(job).unwrap().has_task(task.parse().unwrap());
    assert_eq!(["s0-inspect-0", "s1-inspect-0"].map(has_task), [true, false]);
}

#[test]
fn a_job_of_several_rounds_is_inspected_once() {
    let mut job = inspected();
    job.stages[1].starts_round = true;
    let mut world = World::with_workers(1, 1);
    let job = world.submit(job);
    world.succeeds(job);
    let won = [Phase::Describe, Phase::Inspect].map(|phase| world.count(job, phase, AttemptState::Won));
    assert_eq!(won, [2, 1]);
}

#[test]
fn a_job_that_is_only_planned_waits_for_the_inspection_and_shows_its_warnings() {
    let mut job = inspected();
    job.spec.plan_only = true;
    job.inspection.warnings = vec!["a column is missing".into()];
    let (mut world, job) = World::running(1, job);
    assert_eq!(world.status(job).state, JobState::Running);
    world.finish_attempt(W1);
    let status = world.status(job);
    assert_eq!((status.state, status.warnings), (JobState::Succeeded, vec!["a column is missing".into()]));
}

#[test]
fn the_columns_that_are_found_go_to_the_outputs_that_inherit_them() {
    let found = vec![StoredColumn { name: "city".into(), kind: StoredType::Plain(ColumnType::Text) }];
    let inspection = Inspection { passed_columns: found.clone(), ..Inspection::default() };
    let mut world = World::with_workers(1, 1);
    let job = world.submit(SimJob { inspection, ..inspected() });
    world.succeeds(job);

    let plan = world.scheduler().job(job).unwrap().plan.as_ref().unwrap();
    let declared = [Column { name: "city".into(), kind: ColumnType::Text }];
    assert_eq!(plan.inputs["table"].passed_columns, found);
    assert_eq!(plan.graph().main_columns(), declared);
    assert_eq!(plan.output.named["copy"].columns, declared);
    assert!(plan.output.named["other"].columns.is_empty() && plan.stages[0].columns.is_empty());
}

#[test]
fn a_job_that_is_given_no_output_folder_needs_no_store_for_one() {
    let submission = model::submission(JobId(0), "a", JobSpec::default());
    assert_eq!(submission.store_names(), ["store".into()].into());
    assert!(Submission { output: Location::default(), ..submission }.store_names().is_empty());
}
