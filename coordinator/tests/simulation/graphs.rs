//! Stages that form a graph.

use shufflebox_protocol::api::AttemptState;
use shufflebox_protocol::ids::Phase;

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
