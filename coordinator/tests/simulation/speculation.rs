//! When a slow attempt gets a speculative one.

use shufflebox_protocol::api::{AttemptState, Policy};
use shufflebox_protocol::failure::FailureKind;
use shufflebox_protocol::ids::{Phase, WorkerId};
use shufflebox_protocol::units::Size;

use crate::manual::{W1, W2, W3, W4};
use crate::world::{Millis, SimJob, World};

fn speculated(world: &World) -> u64 {
    world.scheduler().totals().attempts_speculative
}

#[test]
fn an_attempt_is_slow_only_past_the_median_of_the_latest_fifteen() {
    let (mut world, _) = World::running(2, SimJob::new(20 + 15 + 1, 0));
    // Each task's time is its pause and the 80 ms that finishing the one before took.
    let recent: [Millis; 15] = [9, 9, 9, 9, 0, 0, 0, 9, 0, 0, 0, 0, 2, 9, 9];
    world.drain(W2);
    for seconds in [0; 19].into_iter().chain(recent) {
        world.run_for(seconds * 1000);
        world.finish_attempt(W1);
    }
    world.fail_attempt(W2, FailureKind::Stopped);
    world.add_worker(2, 2);
    let waited = world.run_until("it is overtaken", |world| speculated(world) > 0);
    assert!((1800..2200).contains(&waited), "{waited} ms");
}

#[test]
fn an_attempt_that_is_late_but_nearly_done_is_left_alone() {
    // When a core comes free, the slow attempt has 3 seconds left, or 8. A new one would take 5.
    for (extra_slowness, expected) in [(1, 0), (2, 1)] {
        let mut world = World::with_workers(2, 1);
        world.worker(W1).extra_slowness = extra_slowness;
        world.submit(SimJob::new(3, 0).taking(5000));
        world.run_for(7000);
        world.add_worker(1, 1);
        world.run_for(1000);
        assert_eq!(speculated(&world), expected);
    }
}

#[test]
fn speculation_keeps_to_the_tenants_maximum() {
    let mut world = World::with_workers(4, 1);
    world.set_policy("a", Policy { max_share: 0.25, ..Policy::default() });
    world.start(SimJob::new(2, 0));
    world.finish_attempt(W4);
    world.run_for(5000);
    assert_eq!(speculated(&world), 0);
}

#[test]
fn speculation_takes_no_room_that_a_waiting_task_is_owed() {
    let mut world = World::new(0);
    let (large, small) = (world.add_worker(2, 2), world.add_worker(1, 1));
    world.pause();
    world.start(SimJob::new(3, 0));
    let mut waiting = SimJob::new(1, 0);
    waiting.spec.memory = Size::gib(2);
    world.start(waiting);
    world.finish_attempt(large);
    world.run_for(5000);
    assert_eq!((speculated(&world), world.worker(small).running.len()), (0, 1));
}

#[test]
fn failed_speculative_attempts_do_not_fail_a_task_whose_first_still_runs() {
    let (mut world, job) = World::running(5, SimJob::new(2, 0));
    world.finish_attempt(W4);
    for worker in [W4, W3, W2, W1] {
        world.run_for(1000);
        world.fail_attempt(worker, FailureKind::StoreUnavailable);
    }
    assert_eq!(world.tasks(), ["", "", "", "", "s0-map-0"]);
    world.finish_attempt(WorkerId(5));
    world.succeeds(job);
}

#[test]
fn a_speculative_attempt_keeps_off_a_worker_that_its_stage_excludes() {
    let (mut world, _) = World::running(2, SimJob::new(2, 1));
    world.finish_phase(Phase::Map);
    world.fail_attempt(W2, FailureKind::SourceUnreachable { worker: W1 });
    world.run_for(5000);
    world.add_worker(1, 1);
    world.run_for(200);
    assert_eq!(world.tasks(), ["", "s0-map-1", "s0-map-1"]);
}

#[test]
fn no_reducer_is_speculated_while_a_lost_map_runs_again() {
    let (mut world, job) = World::running(3, SimJob::new(3, 3));
    world.finish_phase(Phase::Map);
    world.workers.values_mut().flat_map(|it| it.running.values_mut()).for_each(|run| run.fetching = false);
    world.poll(W2);
    world.poll(W3);
    world.pause();
    world.fail_attempt(W1, FailureKind::MapsMissing { maps: vec![0] });
    world.add_worker(1, 1);
    world.run_for(1000);
    assert_eq!(world.count(job, Phase::Reduce, AttemptState::Running), 2);
}
