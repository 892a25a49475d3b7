//! Incremental jobs: what they look up, reuse and keep.

use std::sync::Arc;

use shufflebox_coordinator::scheduler::{DAMAGED, KeyedTask, Lookup, Operation, Record};
use shufflebox_protocol::api::{AttemptState, JobState, ReuseStatus};
use shufflebox_protocol::description::Partitioner;
use shufflebox_protocol::failure::FailureKind;
use shufflebox_protocol::ids::{JobId, Phase, TaskId};
use shufflebox_protocol::work::{Done, TaskResult};

use crate::manual::{W1, W2};
use crate::model::StageShape;
use crate::world::{SimJob, World};

const CHANGED: &str = "a file has changed";

fn incremental(stages: impl Into<Vec<StageShape>>) -> SimJob {
    let mut job = SimJob { stages: stages.into(), ..SimJob::new(0, 0) };
    job.spec.incremental = true;
    job
}

/// A job of three maps and a reducer. Its first two maps have kept results, which their attempts restore.
fn second_run() -> SimJob {
    SimJob {
        edit_answer: |answer| keep_two_maps(answer, CHANGED),
        edit_result: restore_two_maps,
        ..incremental([StageShape::new(0, 3, 1)])
    }
}

fn keep_two_maps(answer: &mut Record, reason: &str) {
    let Record::LookedUp(lookup) = answer else { return };
    let Lookup { tasks, reasons, .. } = Arc::get_mut(lookup).unwrap();
    let maps = tasks[&Phase::Map].iter().enumerate().map(|(index, map)| KeyedTask {
        kept: Vec::from_iter((index < 2).then(|| Done::Ran(Box::default()))),
        ..map
    });
    tasks.insert(Phase::Map, maps.collect());
    reasons.push(reason.into());
}

fn restore_two_maps(task: TaskId, result: &mut TaskResult) {
    result.is_reused = task.phase == Phase::Map && task.index < 2;
}

fn reuse(world: &World, job: JobId) -> ReuseStatus {
    world.status(job).stages[0].reuse.clone().unwrap()
}

/// The stage and the number of splits of each lookup so far.
fn lookups(world: &World) -> Vec<(u32, usize)> {
    let lookups = world.requests.iter().filter_map(|request| match request {
        Operation::LookUp { stage, splits, .. } => Some((*stage, splits.len())),
        _ => None,
    });
    lookups.collect()
}

/// The phase of each task that the store was told of as the job ended, and whether its result is to be kept.
fn kept(world: &World) -> Vec<(Phase, bool)> {
    let tasks = world.requests.iter().find_map(|request| match request {
        Operation::Publish { tasks, .. } | Operation::KeepAndDiscard { tasks, .. } => Some(tasks),
        _ => None,
    });
    tasks.unwrap().iter().map(|(key, result)| (key.phase, result.is_some())).collect()
}

#[test]
fn samples_and_then_maps_are_looked_up_and_a_kept_sample_needs_no_attempt() {
    let (mut world, _) = World::running(2, incremental([StageShape::new(3, 1, 2)]));
    assert_eq!((lookups(&world), world.tasks().concat()), (vec![(0, 3)], "s0-sample-1".into()));
    world.finish_phase(Phase::Sample);
    assert_eq!((lookups(&world), world.tasks().concat()), (vec![(0, 3), (0, 1)], "s0-map-0".into()));
}

#[test]
fn a_stage_in_total_order_that_has_no_samples_looks_none_up() {
    let unsampled = StageShape { reads: Some(Vec::new()), ..StageShape::new(0, 1, 1) };
    let edit_answer = |answer: &mut Record| {
        let Record::Planned(plan) = answer else { return };
        Arc::make_mut(plan).stages[1].partitioner = Partitioner::Range;
    };
    let job = SimJob { edit_answer, ..incremental([StageShape::new(2, 1, 2), unsampled]) };
    let (world, _) = World::running(1, job);
    assert_eq!(lookups(&world), [(0, 2)]);
}

#[test]
fn kept_maps_of_a_shuffle_are_restored_by_attempts_and_count_as_reused_once() {
    let (mut world, job) = World::running(1, second_run());
    assert_eq!(reuse(&world, job), ReuseStatus { maps: 0, reducers: 0, reasons: vec![CHANGED.into()] });
    world.finish_phase(Phase::Map);
    world.fail_attempt(W1, FailureKind::MapsMissing { maps: vec![0] });
    world.finish_phase(Phase::Map);
    assert_eq!(world.count(job, Phase::Map, AttemptState::Won), 4);
    assert_eq!(reuse(&world, job), ReuseStatus { maps: 2, reducers: 0, reasons: vec![CHANGED.into()] });
}

#[test]
fn a_stage_whose_kept_maps_cannot_be_restored_says_so_once() {
    let unrestored = SimJob { edit_result: |_, _| {}, ..second_run() };
    let known = SimJob { edit_answer: |answer| keep_two_maps(answer, DAMAGED), ..unrestored.clone() };
    for (job, reasons) in [(unrestored, &[CHANGED, DAMAGED][..]), (known, &[DAMAGED])] {
        let (mut world, job) = World::running(1, job);
        world.finish_phase(Phase::Map);
        assert_eq!(reuse(&world, job).reasons, reasons);
    }
}

#[test]
fn a_job_that_is_only_planned_shows_what_it_would_reuse() {
    let mut job = second_run();
    job.spec.plan_only = true;
    let (world, job) = World::running(1, job);
    assert_eq!((world.status(job).state, reuse(&world, job).maps), (JobState::Succeeded, 2));
}

#[test]
fn a_map_is_not_slow_for_taking_longer_than_those_that_were_restored() {
    let (mut world, _) = World::running(2, second_run());
    world.finish_attempt(W2);
    world.finish_attempt(W1);
    world.run_for(10_000);
    assert_eq!(world.tasks(), ["", "s0-map-2"]);
}

#[test]
fn a_job_that_succeeds_keeps_the_result_of_every_task() {
    let mut world = World::with_workers(2, 1);
    let job = world.submit(incremental([StageShape::new(2, 1, 1)]));
    world.succeeds(job);
    let phases = [Phase::Sample, Phase::Sample, Phase::Map, Phase::Reduce];
    assert_eq!(kept(&world), phases.map(|phase| (phase, true)));
}

#[test]
fn a_job_that_fails_keeps_what_it_has_finished_unless_it_lacked_room() {
    for (cause, is_kept) in [(FailureKind::Guest, true), (FailureKind::Disk, false)] {
        let (mut world, job) = World::running(1, incremental([StageShape::new(0, 2, 0)]));
        world.finish_attempt(W1);
        world.drive(|scheduler, now| scheduler.abort(now, job, cause.because("it broke")));
        world.finish(job);
        assert_eq!(kept(&world), [(Phase::Map, is_kept), (Phase::Map, false)]);
    }
}

/// A job of maps that write a byte each, of which it reuses the first two.
fn reusing_writer(maps: u32, quota_left: u64) -> SimJob {
    let stages = vec![StageShape::new(0, maps, 0)];
    SimJob { stages, quota_left: Some(quota_left), ..second_run() }
}

#[test]
fn a_running_job_needs_quota_only_for_what_it_does_not_reuse() {
    for (quota, state) in [(1, JobState::Running), (0, JobState::Failed)] {
        let (mut world, job) = World::running(1, reusing_writer(4, quota));
        (0..3).for_each(|_| world.finish_attempt(W1));
        assert_eq!(world.status(job).state, state);
    }
}

#[test]
fn reused_results_count_towards_the_quota_once_they_are_published() {
    for (quota, state) in [(4, JobState::Running), (3, JobState::Failed)] {
        let (mut world, other) = World::running(3, SimJob { quota_left: Some(quota), ..SimJob::new(2, 0) });
        let job = world.submit(reusing_writer(3, quota));
        assert_eq!(world.finish(job).state, JobState::Succeeded);
        world.finish_attempt(W2);
        assert_eq!(world.status(other).state, state);
    }
}

#[test]
fn a_jobs_usage_leaves_out_what_it_reuses() {
    let (mut world, job) = World::running(1, reusing_writer(3, 1000));
    world.finish_phase(Phase::Map);
    let usage = world.scheduler().job(job).unwrap().usage().unwrap();
    assert_eq!((world.status(job).counters.output_bytes, usage.output_bytes), (3, 1));
}
