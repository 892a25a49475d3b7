//! The claims in a rejoining worker's first poll: which are taken, and what an adopted attempt then is.

use std::time::Duration;

use shufflebox_protocol::api::{AttemptState, Policy};
use shufflebox_protocol::failure::FailureKind;
use shufflebox_protocol::ids::{JobId, Phase, WorkerId};
use shufflebox_protocol::units::Span;
use shufflebox_protocol::work::Poll;

use crate::failover::{adopted_and_started, restart};
use crate::manual::{W1, W2, W3};
use crate::polls::poll_with;
use crate::world::{Millis, SimJob, WORKER_TIMEOUT, World};

/// Has the worker follow the new leader, and changes its first poll.
fn rejoin_with(world: &mut World, id: WorkerId, change: impl FnOnce(&mut Poll)) {
    world.worker(id).epoch = world.scheduler().epoch();
    poll_with(world, id, change);
}

/// A job with a map on each worker. The one on W1 has won, and W1 now runs a twin of the one on the last worker.
fn with_a_twin(workers: usize, job: SimJob) -> (World, JobId) {
    let (mut world, job) = World::running(workers, job);
    world.finish_attempt(W1);
    world.run_until("a slow map has a twin", |world| world.workers[&W1].runs(Phase::Map));
    (world, job)
}

#[test]
fn an_adopted_attempt_started_when_its_worker_says_but_not_before_its_job() {
    for (ran_for, is_plausible) in [(Duration::from_millis(30), true), (Duration::from_secs(30), false)] {
        let (mut world, job) = World::running(1, SimJob::new(1, 0));
        world.restart_coordinator();
        rejoin_with(&mut world, W1, |poll| poll.claims[0].ran_for = Span(ran_for));
        let expected = if is_plausible { world.time() - ran_for } else { world.status(job).submitted_at };
        assert_eq!(world.attempts(job).last().unwrap().started_at, expected);
    }
}

#[test]
fn a_reducer_that_has_its_input_carries_on_beside_the_second_run_of_a_lost_map() {
    let mut world = World::with_workers(1, 2);
    let job = world.start(SimJob::new(1, 2).unspeculated());
    world.finish_phase(Phase::Map);
    world.worker(W1).running.values_mut().next_back().unwrap().fetching = false;
    world.exchange(W1);
    world.fail_attempt(W1, FailureKind::MapsMissing { maps: vec![0] });
    restart(&mut world);
    let running = [Phase::Map, Phase::Reduce].map(|phase| world.count(job, phase, AttemptState::Running));
    assert_eq!((adopted_and_started(&world), running), ((2, 0), [1, 1]));
}

#[test]
fn a_map_and_its_twin_both_carry_on() {
    let (mut world, _) = with_a_twin(2, SimJob::new(2, 0));
    restart(&mut world);
    assert_eq!(adopted_and_started(&world), (2, 0));
}

#[test]
fn a_late_claim_does_not_displace_a_map_that_has_run_again_and_won() {
    let (mut world, job) = World::running(2, SimJob::new(1, 1));
    world.worker(W2).cut_off_until = Millis::MAX;
    restart(&mut world);
    world.run_until("the map runs again", |world| world.workers[&W1].runs(Phase::Map));
    world.finish_attempt(W1);
    rejoin_with(&mut world, W2, |_| {});
    assert_eq!(
        (adopted_and_started(&world).0, world.count(job, Phase::Reduce, AttemptState::Running)),
        (0, 1)
    );
}

#[test]
fn a_twin_that_missed_a_leader_is_not_adopted_if_its_task_has_written_its_output() {
    let (mut world, _) = with_a_twin(3, SimJob::new(3, 0));
    world.worker(W1).cut_off_until = Millis::MAX;
    restart(&mut world);
    world.finish_attempt(W3);
    world.restart_coordinator();
    rejoin_with(&mut world, W1, |_| {});
    assert_eq!(adopted_and_started(&world), (0, 0));
}

#[test]
fn a_twin_that_missed_a_leader_is_not_adopted_if_its_stage_is_complete() {
    // The twin's worker must have no map output that the reducer needs.
    let (mut world, job) = World::running(2, SimJob::with_stages(2, 2, 1));
    world.add_worker(1, 1);
    world.finish_attempt(W1);
    world.run_until("the slow map has a twin", |world| world.workers[&W3].runs(Phase::Map));
    world.worker(W3).cut_off_until = Millis::MAX;
    restart(&mut world);
    world.finish_attempt(W2);
    world.run_until("the reducer runs", |world| world.workers[&W2].runs(Phase::Reduce));
    world.finish_attempt(W2);
    assert_eq!(world.count(job, Phase::Reduce, AttemptState::Won), 1);
    world.restart_coordinator();
    rejoin_with(&mut world, W3, |_| {});
    assert_eq!(adopted_and_started(&world), (0, 0));
}

#[test]
fn the_attempts_of_a_job_that_a_lower_limit_has_put_back_in_the_queue_are_stopped() {
    let (mut world, _) = World::running(2, SimJob::new(1, 0));
    world.start(SimJob::new(1, 0));
    world.set_policy("a", Policy { max_running_jobs: 1, ..Policy::default() });
    restart(&mut world);
    assert_eq!(world.tasks(), ["", "s0-map-0"]);
}

#[test]
fn of_claims_that_cannot_both_hold_only_the_first_is_taken() {
    let changes: [fn(&mut Poll); 2] =
        [|poll| poll.capacity.cores = 1, |poll| poll.claims[1].task = poll.claims[0].task];
    for change in changes {
        let mut world = World::with_workers(1, 2);
        world.start(SimJob::new(2, 0));
        world.restart_coordinator();
        rejoin_with(&mut world, W1, change);
        assert_eq!(adopted_and_started(&world), (1, 0));
    }
}

#[test]
fn a_lost_attempt_stays_lost_though_its_job_was_queued_at_the_restart() {
    let (mut world, _) = World::running(2, SimJob::new(1, 0));
    let job = world.start(SimJob::new(1, 0));
    world.worker(W1).cut_off_until = Millis::MAX;
    world.run_for(2 * WORKER_TIMEOUT);
    // The worker is listed again, but never hears that its attempt must stop.
    world.exchange(W1);
    world.pause();
    assert_eq!(world.count(job, Phase::Map, AttemptState::Lost), 1);

    world.set_policy("a", Policy { max_running_jobs: 1, ..Policy::default() });
    world.restart_coordinator();
    world.set_policy("a", Policy::default());
    world.worker(W1).cut_off_until = 0;
    world.poll(W1);
    world.pause();
    world.finish_phase(Phase::Map);
    world.succeeds(job);
}
