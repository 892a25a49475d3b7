//! When containers are taken back, and which.

use shufflebox_protocol::api::{AttemptState, Policy};
use shufflebox_protocol::failure::FailureKind;
use shufflebox_protocol::ids::JobId;
use shufflebox_protocol::units::Size;

use crate::manual::{W1, W2, W3, W4};
use crate::world::{Millis, SimJob, World};

fn of_b(maps: u32) -> SimJob {
    SimJob { tenant: "b", ..SimJob::new(maps, 0) }
}

fn preempted(world: &World) -> u64 {
    world.scheduler().totals().attempts_preempted
}

/// The indexes of the job's tasks whose attempts were stopped, in that order.
fn victims(world: &World, job: JobId) -> Vec<u32> {
    world
        .attempts(job)
        .iter()
        .filter(|it| it.state == AttemptState::Stopped)
        .map(|it| it.task.index)
        .collect()
}

#[test]
fn the_youngest_attempt_goes_after_preempt_after_and_no_sooner() {
    for (workers, cores) in [(4, 1), (1, 4)] {
        let mut world = World::with_workers(workers, cores);
        world.set_policy("b", Policy::default());
        let job = world.start(SimJob::new(4, 0));
        world.run_for(1000);
        world.submit(of_b(0));
        let waited = world.run_until("one is preempted", |world| preempted(world) > 0);
        assert!((500..=600).contains(&waited), "{waited} ms");
        assert_eq!(victims(&world, job), [3]);
    }
}

#[test]
fn room_that_is_on_its_way_costs_no_second_victim() {
    let (mut world, _) = World::running(4, SimJob::new(4, 0));
    world.worker(W1).frozen_until = world.now + 1500;
    world.submit(of_b(0));
    world.run_for(1400);
    assert_eq!(preempted(&world), 1);
}

#[test]
fn a_round_takes_no_more_than_makes_shares_even() {
    for (workers, cores, weight, expected) in
        [(4, 1, 1.0, 2), (1, 4, 1.0, 2), (5, 1, 1.0, 2), (1, 1, 1.0, 0), (1, 1, 3.0, 0), (4, 1, 3.0, 3)]
    {
        let mut world = World::with_workers(workers, cores);
        world.set_policy("b", Policy { weight, ..Policy::default() });
        let job = world.start(SimJob::new(9, 0));
        world.start(of_b(9));
        world.run_for(5000);
        let held = world.scheduler().shares()[1].used.cores;
        assert_eq!(held, expected, "{workers} x {cores}, weight {weight}");
        let to_describe = expected.min(1);
        assert_eq!(victims(&world, job).len() as u32, to_describe + expected);
    }
}

#[test]
fn a_round_stops_at_the_takers_maximum() {
    let (mut world, _) = World::running(8, SimJob::new(9, 0));
    world.set_policy("b", Policy { max_share: 0.25, ..Policy::default() });
    world.start(of_b(9));
    world.run_for(5000);
    assert_eq!(preempted(&world), 1 + 2, "one to describe the job, and two for its maps");
}

#[test]
fn nothing_is_preempted_on_a_worker_that_the_taker_cannot_use() {
    let (mut world, job) = World::running(4, SimJob::new(4, 0));
    world.drain(W1);
    let taker = world.start(of_b(1));
    world.run_for(2000);
    assert_eq!(victims(&world, job), [2, 2], "once to describe the job, and once for its map");
    // The taker's task now avoids the second worker.
    world.fail_attempt(W2, FailureKind::StoreUnavailable);
    world.run_for(1000);
    assert_eq!(victims(&world, job), [2, 2, 1]);
    assert_eq!(world.attempts(taker).last().unwrap().worker, W3);
    assert_eq!(world.worker(W4).running.len(), 1);
}

#[test]
fn nothing_is_stopped_unless_all_of_the_room_can_be_made_fairly() {
    let mut world = World::with_workers(1, 4);
    let (mut small, mut large) = (SimJob::new(4, 0), of_b(1));
    (small.spec.memory, large.spec.memory) = (Size::gib(1), Size::gib(3));
    world.start(small);
    world.start(large);
    world.run_for(2000);
    assert_eq!(preempted(&world), 0);
}

#[test]
fn the_room_of_a_victim_that_never_started_is_handed_on_at_once() {
    let mut world = World::with_workers(1, 2);
    world.worker(W1).cut_off_until = Millis::MAX;
    world.exchange(W1);
    let [_, _, taker] = [SimJob::new(1, 0), SimJob::new(1, 0), of_b(1)].map(|job| world.submit(job));
    world.run_until("one is preempted", |world| preempted(world) > 0);
    assert_eq!(world.attempts(taker).len(), 1);
}
