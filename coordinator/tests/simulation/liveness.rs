//! Workers that go silent, leave or cannot take their tasks, and attempts that vanish.

use shufflebox_protocol::api::{AttemptState, WorkerState};
use shufflebox_protocol::ids::{JobId, Phase, WorkerId};

use crate::manual::{W1, W2};
use crate::polls::poll_with;
use crate::world::{Millis, SimJob, WORKER_TIMEOUT, World};

/// The departed workers, the latest first, and whether each was lost.
fn departed(world: &World) -> Vec<(WorkerId, bool)> {
    world.scheduler().departed_workers().iter().map(|worker| (worker.id, worker.lost)).collect()
}

/// Submits a job, whose first attempt is given to W1 and does not reach it.
fn submit_undelivered(world: &mut World) -> JobId {
    world.worker(W1).cut_off_until = Millis::MAX;
    world.submit(SimJob::new(1, 0))
}

#[test]
fn after_a_freeze_of_the_coordinator_a_silent_worker_has_its_whole_timeout_again() {
    let mut world = World::with_workers(1, 1);
    world.workers.clear();
    world.ticks = false;
    world.run_for(WORKER_TIMEOUT * 3 / 4);
    world.ticks = true;
    world.run_for(WORKER_TIMEOUT);
    assert_eq!(departed(&world), []);
    world.run_for(200);
    assert_eq!(departed(&world), [(W1, true)]);
}

#[test]
fn a_worker_that_departs_twice_is_listed_once_as_it_last_went() {
    let mut world = World::with_workers(2, 1);
    world.worker(W1).cut_off_until = Millis::MAX;
    world.run_for(WORKER_TIMEOUT + 200);
    world.leave(W2);
    assert_eq!(departed(&world), [(W2, false), (W1, true)]);
    world.exchange(W1);
    world.leave(W1);
    assert_eq!(departed(&world), [(W1, false), (W2, false)]);
}

#[test]
fn only_the_last_hundred_departed_workers_are_listed() {
    let mut world = World::with_workers(101, 1);
    (1..=101).for_each(|number| world.leave(WorkerId(number)));
    assert_eq!(departed(&world), Vec::from_iter((2..=101).rev().map(|number| (WorkerId(number), false))));
}

#[test]
fn an_attempt_that_its_worker_has_given_up_runs_again_at_once() {
    for given_up in [1, 2] {
        let mut world = World::with_workers(1, 2);
        let job = world.start(SimJob::new(2, 0));
        (0..given_up).for_each(|_| drop(world.worker(W1).running.pop_first()));
        let orders = world.exchange(W1).unwrap();
        assert_eq!((orders.start.len(), orders.stop.len()), (given_up, 0));
        assert_eq!(world.count(job, Phase::Map, AttemptState::Lost), given_up);
        world.poll(W1);
        world.pause();
        world.finish_phase(Phase::Map);
        world.succeeds(job);
    }
}

#[test]
fn a_worker_gives_back_what_it_has_not_started_and_takes_nothing_while_its_certificate_is_bad() {
    let mut world = World::with_workers(1, 1);
    let job = submit_undelivered(&mut world);
    for (is_bad, state, running) in [(true, WorkerState::BadCertificate, 0), (false, WorkerState::Ready, 1)] {
        poll_with(&mut world, W1, |poll| poll.bad_certificate = is_bad);
        assert_eq!(world.scheduler().workers()[0].state, state);
        assert_eq!(world.count(job, Phase::Describe, AttemptState::Running), running);
    }
}

#[test]
fn a_worker_that_turns_out_to_be_full_gives_back_what_it_has_not_started() {
    let (mut world, old) = World::running(1, SimJob::new(1, 0));
    world.cancel(old);
    poll_with(&mut world, W1, |poll| poll.running.clear());
    let job = submit_undelivered(&mut world);
    // The next poll shows the old attempt after all.
    world.exchange(W1);
    assert_eq!(world.count(job, Phase::Describe, AttemptState::Stopped), 1);
}
