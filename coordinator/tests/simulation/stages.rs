//! One stage: what is settled as it starts, what its results add up to, and when its maps run again.

use std::sync::Arc;

use shufflebox_coordinator::scheduler::Record;
use shufflebox_protocol::api::{AttemptState, JobState};
use shufflebox_protocol::failure::FailureKind;
use shufflebox_protocol::ids::{Phase, TaskId};
use shufflebox_protocol::work::TaskResult;
use shufflebox_storage::encoding::write_string_key;

use crate::manual::{W1, W2, W3};
use crate::world::{SimJob, World};

#[test]
fn a_stage_runs_as_many_reducers_as_are_chosen_when_it_starts() {
    fn choose_three(answer: &mut Record) {
        match answer {
            Record::Planned(plan) => {
                let stage = &mut Arc::make_mut(plan).stages[0];
                (stage.reducers, stage.reducers_follow_size) = (1, true);
            }
            Record::StageStarted(start) => start.reducers = Some(3),
            _ => {}
        }
    }
    let mut world = World::with_workers(2, 1);
    let job = world.submit(SimJob { edit_answer: choose_three, ..SimJob::new(1, 3) });
    world.succeeds(job);
    let stage = &world.status(job).stages[0];
    assert_eq!((stage.reducers, stage.reducers_follow_size), (3, false));
}

#[test]
fn the_folders_that_the_plan_skips_count_for_the_stage_and_the_job() {
    fn skip_folders(answer: &mut Record) {
        let Record::Planned(plan) = answer else { return };
        Arc::make_mut(plan).stages[0].skipped.inputs.entry("main".into()).or_default().skipped.folders = 7;
    }
    let (world, job) = World::running(1, SimJob { edit_answer: skip_folders, ..SimJob::new(1, 0) });
    let status = world.status(job);
    assert_eq!((status.stages[0].counters.skipped_folders, status.counters.skipped_folders), (7, 7));
}

#[test]
fn keys_of_two_types_in_different_reducers_fail_the_job() {
    fn bytes_then_text(task: TaskId, result: &mut TaskResult) {
        let mut key = Vec::new();
        write_string_key(b"key", task.index == 1, &mut key);
        result.edge_keys.extend((task.phase == Phase::Reduce).then_some(key.into()));
    }
    let mut world = World::with_workers(2, 1);
    let job = world.submit(SimJob { edit_result: bytes_then_text, ..SimJob::new(1, 2) });
    let failure = world.finish(job).failure.unwrap();
    assert!(failure.message.contains("mix bytes and str"), "{failure:?}");
}

#[test]
fn a_lost_map_runs_again_only_once_a_reducer_needs_it() {
    let (mut world, _) = World::running(3, SimJob::new(3, 1).unspeculated());
    world.finish_phase(Phase::Map);
    world.worker(W3).running.values_mut().for_each(|run| run.fetching = false);
    world.poll(W3);
    world.pause();
    world.leave(W1);
    world.pause();
    assert_eq!(world.tasks(), ["", "s0-reduce-0"]);
    world.fail_attempt(W3, FailureKind::StoreUnavailable);
    assert_eq!(world.tasks().concat(), "s0-map-2");
}

#[test]
fn a_reducer_that_misses_a_map_which_does_not_exist_stops_no_other() {
    let (mut world, job) = World::running(2, SimJob::new(2, 2));
    world.finish_phase(Phase::Map);
    world.fail_attempt(W1, FailureKind::MapsMissing { maps: vec![2] });
    assert_eq!(world.count(job, Phase::Reduce, AttemptState::Stopped), 0);
}

#[test]
fn a_map_that_wins_twice_on_its_host_counts_as_local_once() {
    let mut job = SimJob::new(1, 1);
    job.stages[0].hosts = |_| vec![1, 2];
    let (mut world, job) = World::running(2, job);
    world.finish_phase(Phase::Map);
    world.leave(*world.workers.iter().find(|(_, it)| !it.outputs.is_empty()).unwrap().0);
    world.run_for(200);
    world.finish_phase(Phase::Map);
    assert_eq!(world.count(job, Phase::Map, AttemptState::Won), 2);
    assert_eq!(world.status(job).stages[0].locality.unwrap().local_maps, 1);
}

#[test]
fn a_stage_that_fails_in_a_map_keeps_no_map_output_for_replay() {
    let (mut world, job) = World::running(2, SimJob::with_stages(2, 2, 1));
    world.finish_attempt(W1);
    world.finish_attempt(W2);
    world.finish_phase(Phase::Reduce);
    world.finish_attempt(W1);
    assert_eq!(world.worker(W1).outputs.len(), 1);
    world.fail_attempt(W2, FailureKind::Guest);
    assert_eq!((world.status(job).state, world.worker(W1).outputs.len()), (JobState::Failed, 0));
}
