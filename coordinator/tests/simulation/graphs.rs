//! Stages that form a graph.

use shufflebox_protocol::api::{AttemptState, JobState};
use shufflebox_protocol::failure::FailureKind;
use shufflebox_protocol::ids::Phase;
use shufflebox_protocol::work::Work;

use crate::manual::{W1, W2};
use crate::model::StageShape;
use crate::world::{SimJob, World};

/// A stage of one map and no reducers.
fn reading(reads: &[u32], broadcasts: &[u32]) -> StageShape {
    StageShape { reads: Some(reads.into()), broadcasts: broadcasts.into(), ..StageShape::new(0, 1, 0) }
}

fn job(stages: impl Into<Vec<StageShape>>) -> SimJob {
    SimJob { stages: stages.into(), ..SimJob::new(0, 0) }.unspeculated()
}

#[test]
fn independent_stages_run_side_by_side_and_a_stage_waits_for_all_that_it_reads() {
    let (mut world, _) = World::running(2, job([reading(&[], &[]), reading(&[], &[]), reading(&[0], &[1])]));
    assert_eq!(world.tasks(), ["s1-map-0", "s0-map-0"]);
    world.finish_attempt(W2);
    assert_eq!(world.tasks(), ["s1-map-0", ""]);
    world.finish_attempt(W1);
    assert_eq!(world.tasks().concat(), "s2-map-0");
}

#[test]
fn a_stages_output_is_removed_after_its_last_reader() {
    let stages = [reading(&[], &[]), reading(&[0], &[]), reading(&[], &[0]), reading(&[1, 2], &[])];
    let (mut world, _) = World::running(2, job(stages));
    world.finish_attempt(W2);
    let first = *world.staged.keys().next().unwrap();
    world.finish_attempt(W2);
    assert!(world.staged.contains_key(&first), "a stage still gets it as a broadcast");
    world.finish_attempt(W1);
    assert!(!world.staged.contains_key(&first));
    assert_eq!(world.tasks().concat(), "s3-map-0");
    assert_eq!(world.tries_of("remove a stage's output").len(), 1);
}

#[test]
fn output_that_no_stage_reads_is_removed_only_once_it_is_complete() {
    let (mut world, _) = World::running(1, job([StageShape::new(0, 2, 0), reading(&[], &[])]));
    world.finish_attempt(W1);
    assert_eq!(world.staged.len(), 1);
    world.finish_attempt(W1);
    assert_eq!(world.staged.len(), 0);
}

#[test]
fn output_that_waits_to_be_removed_does_not_count_towards_the_quota() {
    let mut world = World::with_workers(1, 1);
    world.store_faults.insert("remove a stage's output", FailureKind::StoreUnavailable);
    let job = world.submit(SimJob { task_bytes: 100, quota_left: Some(200), ..SimJob::with_stages(3, 1, 0) });
    world.succeeds(job);
}

#[test]
fn a_job_is_described_again_only_once_all_its_settled_stages_are_complete() {
    let provisional = StageShape { starts_round: true, ..reading(&[0], &[]) };
    let (mut world, job) = World::running(2, job([reading(&[], &[]), reading(&[], &[]), provisional]));
    world.finish_attempt(W2);
    assert!(world.status(job).stages[2].provisional);
    assert_eq!(world.tasks().concat(), "s1-map-0");
    world.finish_attempt(W1);
    assert!(!world.status(job).stages[2].provisional);
    assert_eq!(world.tasks().concat(), "s2-map-0");
    assert_eq!(world.count(job, Phase::Describe, AttemptState::Won), 2);
}

#[test]
fn a_job_is_told_the_sizes_of_its_stages_exactly_unless_it_is_incremental() {
    for (incremental, expected) in [(false, (3 << 20, 3)), (true, (4 << 20, 4096))] {
        let provisional = StageShape { starts_round: true, ..reading(&[0], &[]) };
        let mut job = SimJob { task_bytes: 1 << 20, ..job([StageShape::new(0, 3, 0), provisional]) };
        job.spec.incremental = incremental;
        let mut world = World::with_workers(1, 1);
        world.submit(job);
        world.run_until("it maps", |world| world.workers[&W1].runs(Phase::Map));
        world.run_until("it is described again", |world| world.workers[&W1].runs(Phase::Describe));
        let work = &world.workers[&W1].running.values().next().unwrap().assignment.work;
        let Work::Describe { sizes, .. } = work else { panic!("{work:?}") };
        assert_eq!(Vec::from_iter(sizes.stages.iter().map(|it| (it.bytes, it.records))), [expected]);
    }
}

#[test]
fn a_job_that_is_only_planned_splits_its_first_stages_and_runs_none_of_them() {
    let mut job = job([reading(&[], &[]), reading(&[], &[]), reading(&[0, 1], &[])]);
    job.spec.plan_only = true;
    let (world, job) = World::running(2, job);
    let status = world.status(job);
    assert_eq!(status.state, JobState::Succeeded);
    assert_eq!(Vec::from_iter(status.stages.iter().map(|stage| stage.phases.len())), [1, 1, 0]);
    assert_eq!(Vec::from_iter(world.attempts(job).iter().map(|it| it.task.phase)), [Phase::Describe]);
}

#[test]
fn a_lost_worker_costs_each_running_stage_its_maps_there() {
    let shuffling = StageShape { reads: Some(Vec::new()), ..StageShape::new(0, 6, 2) };
    let mut world = World::with_workers(3, 4);
    let job = world.submit(job([shuffling.clone(), shuffling, reading(&[0, 1], &[])]).taking(1000));
    world.run_until("all maps have won", |world| world.count(job, Phase::Map, AttemptState::Won) == 12);
    world.leave(W1);
    world.succeeds(job);
    for stage in [0, 1] {
        let attempts = world.attempts(job);
        let maps = attempts.iter().filter(|it| (it.task.stage, it.task.phase) == (stage, Phase::Map));
        assert!(maps.count() > 6, "stage {stage} ran no map again");
    }
}
