//! When containers are taken back, and which.

use shufflebox_protocol::api::{AttemptState, Policy};
use shufflebox_protocol::failure::FailureKind;
use shufflebox_protocol::ids::JobId;
use shufflebox_protocol::units::{Size, Span};

use crate::manual::{ENDLESS, W1, W2, W3, W4};
use crate::world::{Millis, SimJob, World};

fn of_b(maps: u32) -> SimJob {
    SimJob { tenant: "b", ..SimJob::new(maps, 0) }
}

/// A job of one map, which has its input on the fourth worker's host.
fn of_b_on_w4() -> SimJob {
    let mut job = of_b(1).taking(ENDLESS);
    job.stages[0].hosts = |_| vec![4];
    job
}

fn with_memory(mib: u64, mut job: SimJob) -> SimJob {
    job.spec.memory = Size::mib(mib);
    job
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
    world.start(with_memory(1024, SimJob::new(4, 0)));
    world.start(with_memory(3072, of_b(1)));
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

#[test]
fn rounds_are_preempt_after_apart() {
    let (mut world, _) = World::running(4, SimJob::new(9, 0));
    world.start(of_b(9));
    world.run_until("shares are even", |world| preempted(world) == 1 + 2);
    world.set_policy("b", Policy { weight: 3.0, ..Policy::default() });
    let waited = world.run_until("one more is preempted", |world| preempted(world) == 1 + 3);
    assert!((500..=600).contains(&waited), "{waited} ms");
}

#[test]
fn the_task_of_a_lost_worker_takes_free_room_even_if_preemption_is_immediate() {
    let mut world = World::new(0);
    world.configure(|it| it.preempt_after = Span::seconds(0));
    for _ in 0..4 {
        world.add_worker(1, 1);
    }
    world.pause();
    let taker = world.start(of_b(1));
    world.start(SimJob::new(2, 0));
    world.workers.remove(&W4);
    world.run_for(3000);
    assert_eq!((world.attempts(taker).last().unwrap().worker, preempted(&world)), (W1, 0));
}

#[test]
fn too_little_room_on_its_way_does_not_make_an_older_attempt_the_victim() {
    let mut world = World::with_workers(1, 2);
    let [old, cancelled] = [1536, 512].map(|mib| world.start(with_memory(mib, SimJob::new(1, 0))));
    world.add_worker(2, 2);
    let young = world.start(with_memory(2048, SimJob::new(1, 0)));
    world.worker(W1).frozen_until = world.now + 1500;
    world.cancel(cancelled);
    world.submit(with_memory(1024, of_b(0)));
    world.run_for(1000);
    assert_eq!([old, young].map(|job| victims(&world, job).len()), [0, 1]);
}

#[test]
fn the_takers_own_young_attempt_does_not_make_its_older_neighbour_the_victim() {
    let mut world = World::with_workers(1, 2);
    let [old, cancelled] = [(); 2].map(|()| world.start(SimJob::new(1, 0)));
    world.add_worker(2, 2);
    let young = world.start(SimJob::new(2, 0));
    world.cancel(cancelled);
    world.start(of_b(2));
    world.run_for(1000);
    assert_eq!([old, young].map(|job| victims(&world, job).len()), [0, 1]);
}

#[test]
fn a_job_that_declines_a_free_worker_takes_none_from_a_larger_tenant() {
    let (mut world, _) = World::running(4, SimJob::new(3, 0));
    let job = world.submit(of_b_on_w4());
    world.run_for(2000);
    assert_eq!((world.attempts(job).last().unwrap().worker, preempted(&world)), (W1, 0));
}

#[test]
fn a_job_takes_the_room_of_its_victim_though_it_prefers_another_host() {
    let (mut world, _) = World::running(4, SimJob::new(4, 0));
    let taker = world.submit(of_b_on_w4());
    world.run_for(3000);
    assert_eq!(world.attempts(taker).last().unwrap().worker, W1);
    assert_eq!(preempted(&world), 1 + 1, "one to describe the job, and one for its map");
}

#[test]
fn room_that_costs_no_victim_does_not_end_the_wait_for_a_host() {
    let (mut world, _) = World::running(4, SimJob::new(3, 0));
    let job = world.submit(of_b_on_w4());
    let cancelled = world.start(SimJob::new(1, 0));
    // The cancelled attempt is still stopping in the first round, and has gone before the wait is over.
    world.worker(W1).frozen_until = world.now + 650;
    world.cancel(cancelled);
    world.run_for(800);
    world.finish_attempt(W4);
    assert_eq!((world.attempts(job).last().unwrap().worker, preempted(&world)), (W4, 0));
}
