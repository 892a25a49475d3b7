//! What a new leader adopts from the one before, and what it must not.

use shufflebox_protocol::api::{AttemptState, Policy};
use shufflebox_protocol::failure::FailureKind;
use shufflebox_protocol::ids::{Phase, WorkerId};
use shufflebox_protocol::secret::Secret;

use crate::manual::{W1, W2, W3};
use crate::polls::poll_with;
use crate::world::{Millis, SimJob, WORKER_TIMEOUT, World};

/// Long enough for every worker's poll to time out, and for the next to be answered.
const REJOIN: Millis = WORKER_TIMEOUT * 2 / 5;

pub fn restart(world: &mut World) {
    world.restart_coordinator();
    world.run_for(REJOIN);
}

pub fn adopted_and_started(world: &World) -> (u64, u64) {
    let totals = world.scheduler().totals();
    (totals.attempts_adopted, totals.attempts_started)
}

/// The token of the worker's oldest attempt.
fn token_on(world: &World, id: WorkerId) -> Secret {
    world.workers[&id].running.values().next().unwrap().assignment.token.clone()
}

fn listed_workers(world: &World) -> Vec<WorkerId> {
    world.journalled_workers.keys().copied().collect()
}

#[test]
fn running_and_finished_attempts_carry_on_in_each_phase() {
    let (mut world, job) = World::running(2, SimJob::new(2, 2).unspeculated());
    for phase in [Phase::Map, Phase::Reduce] {
        world.crash_coordinator();
        world.finish_attempt(W1);
        restart(&mut world);
        assert_eq!(adopted_and_started(&world), (2, 0));
        assert_eq!(world.count(job, phase, AttemptState::Won), 1);
        world.finish_attempt(W2);
    }
    world.succeeds(job);
    assert!(world.runs.values().all(|runs| *runs == 1));
}

#[test]
fn a_restored_job_waits_briefly_for_an_absent_worker_and_a_new_job_does_not() {
    let mut world = World::with_workers(3, 1);
    let job = world.start(SimJob::new(1, 0).unspeculated());
    world.workers.remove(&W3);
    restart(&mut world);
    assert_eq!(world.status(job).waiting_for.unwrap(), "the workers to rejoin");
    world.start(SimJob::new(1, 0));
    assert_eq!(world.tasks(), ["", "s0-map-0"]);
    world.run_for(WORKER_TIMEOUT / 2 + 200 - REJOIN);
    assert_eq!(world.tasks(), ["s0-map-0", "s0-map-0"]);

    // The absent worker is forgotten, so the next restart waits only for those that are there.
    world.run_for(WORKER_TIMEOUT);
    assert_eq!(listed_workers(&world), [W1, W2]);
}

#[test]
fn a_job_that_was_queued_at_the_restart_waits_for_no_absent_worker() {
    let (mut world, first) = World::running(2, SimJob::new(1, 0));
    world.set_policy("a", Policy { max_running_jobs: 1, ..Policy::default() });
    let queued = world.start(SimJob::new(1, 0));
    world.workers.remove(&W2);
    restart(&mut world);
    world.cancel(first);
    world.pause();
    assert_eq!(world.count(queued, Phase::Map, AttemptState::Running), 1);
}

#[test]
fn a_new_worker_replaces_the_listed_one_at_its_url_unless_that_has_rejoined() {
    for (predecessor, listed, started) in [(W2, &[W1, W3][..], 1), (W1, &[W1, W2, W3], 0)] {
        let (mut world, _) = World::running(2, SimJob::new(1, 0));
        world.workers.remove(&W2);
        restart(&mut world);
        let (url, epoch) = (world.journalled_workers[&predecessor].clone(), world.scheduler().epoch());
        world.add_worker(1, 1);
        poll_with(&mut world, W3, |poll| (poll.url, poll.epoch) = (url, epoch));
        world.pause();
        assert_eq!((&listed_workers(&world)[..], adopted_and_started(&world)), (listed, (0, started)));
    }
}

#[test]
fn listed_workers_that_share_a_url_are_each_waited_for() {
    let (mut world, _) = World::running(2, SimJob::new(1, 0));
    world.journalled_workers.insert(W2, world.journalled_workers[&W1].clone());
    world.workers.remove(&W2);
    restart(&mut world);
    assert_eq!((listed_workers(&world), adopted_and_started(&world)), (vec![W1, W2], (0, 0)));
}

#[test]
fn a_worker_that_leaves_in_its_first_poll_is_not_waited_for_and_has_nothing_adopted() {
    for follows_the_new_leader in [false, true] {
        let (mut world, _) = World::running(2, SimJob::new(1, 0));
        world.worker(W2).cut_off_until = Millis::MAX;
        restart(&mut world);
        if follows_the_new_leader {
            world.worker(W2).epoch = world.scheduler().epoch();
        }
        world.leave(W2);
        assert_eq!(adopted_and_started(&world), (0, 1));
    }
}

#[test]
fn a_token_is_neither_accepted_nor_refused_until_its_worker_has_polled() {
    let (mut world, _) = World::running(2, SimJob::new(2, 0).unspeculated());
    let [won, running] = [W1, W2].map(|id| token_on(&world, id));
    world.finish_attempt(W1);
    world.restart_coordinator();
    let answers = |world: &World, token: &str| {
        (world.scheduler().attempt_with_token(token).is_some(), world.scheduler().may_adopt_token(token))
    };
    assert_eq!(answers(&world, running.expose()), (false, true));
    assert_eq!(answers(&world, won.expose()), (false, false));
    assert_eq!(answers(&world, &format!("{}0", running.expose())), (false, false));
    world.run_for(REJOIN);
    assert_eq!(answers(&world, running.expose()), (true, false));
}

#[test]
fn a_token_that_no_worker_has_claimed_is_refused_once_all_are_back() {
    let (mut world, _) = World::running(1, SimJob::new(1, 0));
    let token = token_on(&world, W1);
    world.worker(W1).running.clear();
    restart(&mut world);
    assert!(!world.scheduler().may_adopt_token(token.expose()));
}

#[test]
fn an_absent_worker_holds_up_no_token_of_an_attempt_that_the_new_leader_has_adopted_or_started() {
    let (mut world, _) = World::running(3, SimJob::new(1, 0));
    world.workers.remove(&W1);
    restart(&mut world);
    let job = world.start(SimJob::new(1, 0));
    let tokens = [W2, W3].map(|id| token_on(&world, id));
    world.cancel(job);
    assert_eq!(tokens.map(|token| world.scheduler().may_adopt_token(token.expose())), [false; 2]);
}

#[test]
fn an_attempt_that_an_earlier_leader_ended_is_not_adopted() {
    let (mut world, job) = World::running(1, SimJob::new(1, 0));
    let old = *world.worker(W1).running.keys().next().unwrap();
    // The worker is lost and registers again, and never hears the order to stop.
    world.worker(W1).cut_off_until = Millis::MAX;
    world.run_for(2 * WORKER_TIMEOUT);
    world.exchange(W1);
    world.pause();
    world.worker(W1).cut_off_until = 0;
    world.poll(W1);
    restart(&mut world);
    world.pause();
    assert_eq!(adopted_and_started(&world), (0, 1));
    world.finish_attempt(W1);
    world.succeeds(job);
    assert!(!world.published[&job].contains(&old));
}

#[test]
fn a_poll_from_before_the_worker_followed_the_new_leader_wins_nothing() {
    let (mut world, job) = World::running(1, SimJob::new(1, 0));
    world.crash_coordinator();
    world.finish_attempt(W1);
    world.start_coordinator();
    assert!(world.exchange(W1).unwrap().is_empty());
    assert!(world.scheduler().workers().is_empty());
    world.poll(W1);
    world.succeeds(job);
}

#[test]
fn the_second_run_of_a_lost_map_carries_on() {
    let (mut world, job) = World::running(2, SimJob::new(2, 1).unspeculated());
    world.finish_phase(Phase::Map);
    world.leave(W2);
    world.pause();
    assert!(world.worker(W1).runs(Phase::Map));
    restart(&mut world);
    assert_eq!(adopted_and_started(&world), (1, 0));
    world.finish_phase(Phase::Map);
    world.finish_phase(Phase::Reduce);
    world.succeeds(job);
}

#[test]
fn an_adopted_map_that_has_won_is_not_given_up_for_its_speculative_twin() {
    let (mut world, job) = World::running(2, SimJob::new(2, 1));
    world.finish_attempt(W1);
    world.run_until("the slow map has a twin", |world| world.scheduler().totals().attempts_speculative > 0);
    world.crash_coordinator();
    world.finish_attempt(W2);
    // The twin's worker rejoins second.
    world.worker(W1).cut_off_until = world.now + REJOIN;
    restart(&mut world);
    world.poll(W1);
    world.pause();
    assert_eq!(adopted_and_started(&world), (1, 1));
    assert_eq!(world.tasks().concat(), "s0-reduce-0");
    world.finish_phase(Phase::Reduce);
    world.succeeds(job);
}

#[test]
fn the_second_run_of_a_lost_map_is_stopped_when_its_stage_completes() {
    // With one stage, the commit would stop it anyway.
    let (mut world, job) = World::running(3, SimJob::with_stages(2, 2, 1).unspeculated());
    world.finish_phase(Phase::Map);
    world.worker(W3).running.values_mut().for_each(|run| run.fetching = false);
    // The reducer's worker rejoins only once the job has stopped waiting for it, and runs the lost map again.
    world.worker(W3).cut_off_until = Millis::MAX;
    restart(&mut world);
    world.leave(W2);
    world.run_for(WORKER_TIMEOUT / 2 + 200 - REJOIN);
    world.worker(W3).cut_off_until = 0;
    world.poll(W3);
    world.pause();
    assert_eq!(world.tasks(), ["s0-map-1", "s0-reduce-0"]);
    world.finish_attempt(W3);
    assert_eq!(world.count(job, Phase::Map, AttemptState::Stopped), 1);
}

#[test]
fn a_fetching_reducer_is_not_adopted_once_its_maps_are_lost() {
    let (mut world, job) = World::running(2, SimJob::new(1, 1));
    world.drain(W2);
    world.finish_attempt(W2);
    world.worker(W1).cut_off_until = world.now + REJOIN;
    restart(&mut world);
    world.leave(W2);
    world.run_for(REJOIN + 100);
    assert_eq!((adopted_and_started(&world), world.tasks()), ((0, 1), vec!["s0-map-0".into()]));
    assert_eq!(world.count(job, Phase::Reduce, AttemptState::Running), 0);
}

#[test]
fn the_failure_of_an_adopted_attempt_does_not_fail_its_job() {
    let (mut world, job) = World::running(1, SimJob::new(1, 0));
    restart(&mut world);
    world.fail_attempt(W1, FailureKind::StoreRefused);
    world.finish_attempt(W1);
    world.succeeds(job);
}

#[test]
fn while_the_journal_is_away_nothing_starts_and_no_worker_is_lost() {
    let mut world = World::with_workers(2, 1);
    world.journal_away_until = world.now + 5 * WORKER_TIMEOUT;
    let job = world.submit(SimJob::new(2, 2));
    world.run_for(5 * WORKER_TIMEOUT - 1);
    assert!(world.accepted.is_empty() && world.started.is_empty());
    assert_eq!(world.scheduler().totals().workers_lost, 0);
    world.succeeds(job);
}
