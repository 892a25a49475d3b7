//! Reducers that are still fetching: when they are stopped, where they go next, and what their workers keep.

use shufflebox_protocol::api::AttemptState;
use shufflebox_protocol::failure::FailureKind;
use shufflebox_protocol::ids::{JobId, Phase, StageId, WorkerId};

use crate::manual::{W1, W2};
use crate::polls::poll_with;
use crate::world::{Millis, SimJob, World};

fn show_fetching(world: &mut World, id: WorkerId, fetching: bool) {
    world.worker(id).running.values_mut().for_each(|run| run.fetching = fetching);
    world.poll(id);
    world.pause();
}

/// Two stages that run side by side. The first has its map on W2, and the second on W1.
fn two_stages() -> (World, JobId) {
    let mut job = SimJob::with_stages(3, 1, 1).unspeculated();
    job.stages[1].reads = Some(vec![]);
    job.stages[2].reads = Some(vec![0, 1]);
    World::running(2, job)
}

#[test]
fn a_reducer_counts_as_fetching_before_any_poll_has_shown_it() {
    let (mut world, job) = World::running(2, SimJob::new(1, 1));
    world.worker(W1).cut_off_until = Millis::MAX;
    world.drain(W2);
    world.finish_attempt(W2);
    world.leave(W2);
    assert_eq!(world.count(job, Phase::Reduce, AttemptState::Stopped), 1);
}

#[test]
fn a_reducer_that_turns_out_to_be_fetching_gives_up_its_container_for_a_lost_map() {
    let (mut world, job) = World::running(2, SimJob::new(1, 1));
    world.drain(W2);
    world.finish_attempt(W2);
    show_fetching(&mut world, W1, false);
    world.leave(W2);
    assert_eq!(world.count(job, Phase::Reduce, AttemptState::Running), 1);
    show_fetching(&mut world, W1, true);
    assert_eq!(world.tasks(), ["s0-map-0"]);
}

#[test]
fn a_reducer_that_turns_out_to_be_fetching_carries_on_if_its_own_stage_has_all_its_maps() {
    let (mut world, job) = two_stages();
    world.finish_attempt(W2);
    show_fetching(&mut world, W2, false);
    show_fetching(&mut world, W2, true);
    assert_eq!(world.tasks(), ["s1-map-0", "s0-reduce-0"]);
    assert_eq!(world.count(job, Phase::Reduce, AttemptState::Stopped), 0);
}

#[test]
fn the_loss_of_a_map_stops_only_the_reducers_of_its_own_stage() {
    let (mut world, job) = two_stages();
    world.drain(W1);
    world.finish_phase(Phase::Map);
    world.add_worker(1, 1);
    world.pause();
    assert_eq!(world.tasks(), ["", "s1-reduce-0", "s0-reduce-0"]);
    world.leave(W1);
    let stopped = world.attempts(job).into_iter().filter(|it| it.state == AttemptState::Stopped);
    assert_eq!(Vec::from_iter(stopped.map(|it| it.worker)), [W2]);
}

#[test]
fn a_failed_fetch_that_loses_no_map_stops_no_other_reducer() {
    let (mut world, job) = World::running(2, SimJob::new(1, 2));
    world.finish_phase(Phase::Map);
    world.fail_attempt(W1, FailureKind::MapsMissing { maps: vec![1] });
    assert_eq!(world.count(job, Phase::Reduce, AttemptState::Stopped), 0);
}

#[test]
fn workers_that_all_drain_let_running_reducers_fetch() {
    let (mut world, job) = World::running(2, SimJob::new(2, 2).unspeculated());
    world.finish_phase(Phase::Map);
    [W1, W2].into_iter().for_each(|worker| world.drain(worker));
    world.run_for(200);
    assert_eq!(world.count(job, Phase::Reduce, AttemptState::Running), 2);
}

#[test]
fn a_reducer_does_not_prefer_a_worker_to_which_it_was_never_sent() {
    let (mut world, job) = World::running(2, SimJob::new(1, 1));
    world.worker(W1).cut_off_until = Millis::MAX;
    world.exchange(W1);
    world.drain(W2);
    world.finish_attempt(W2);
    let large = world.add_worker(1, 8);
    world.pause();
    world.leave(W2);
    assert_eq!(world.count(job, Phase::Reduce, AttemptState::Stopped), 1);
    world.pause();
    world.finish_phase(Phase::Map);
    assert!(world.worker(large).runs(Phase::Reduce));
}

#[test]
fn a_reducer_does_not_prefer_a_worker_that_has_given_it_up() {
    let (mut world, _) = World::running(1, SimJob::new(1, 1));
    world.finish_phase(Phase::Map);
    let large = world.add_worker(1, 8);
    world.pause();
    world.worker(W1).running.clear();
    world.poll(W1);
    world.pause();
    assert!(world.worker(large).runs(Phase::Reduce));
}

#[test]
fn a_failed_job_keeps_its_map_output_for_replay_and_not_what_was_fetched() {
    let (mut world, job) = World::running(2, SimJob::new(1, 2));
    world.finish_phase(Phase::Map);
    world.worker(W1).fetched.insert(StageId { job, stage: 0 });
    world.fail_attempt(W1, FailureKind::Guest);
    assert_eq!((world.worker(W1).fetched.len(), world.worker(W2).outputs.len()), (0, 1));
}

#[test]
fn a_draining_worker_does_not_keep_one_jobs_map_output_for_another_that_runs_on_it() {
    let mut world = World::with_workers(1, 2);
    world.start(SimJob::new(1, 0));
    let job = world.submit(SimJob::new(1, 1));
    world.run_until("the map has output", |world| !world.workers[&W1].outputs.is_empty());
    world.drain(W1);
    world.cancel(job);
    world.pause();
    assert_eq!((world.tasks(), world.worker(W1).outputs.len()), (vec!["s0-map-0".into()], 0));
}

#[test]
fn a_map_that_its_worker_shows_as_fetching_goes_on() {
    let (mut world, job) = World::running(1, SimJob::new(1, 0));
    poll_with(&mut world, W1, |poll| poll.running[0].fetching = true);
    world.finish_attempt(W1);
    assert_eq!(world.count(job, Phase::Map, AttemptState::Stopped), 0);
    world.succeeds(job);
}
