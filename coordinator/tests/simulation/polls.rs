//! The conversation with a worker: what is news, what is stale, and what waits for no timer.

use std::time::Duration;

use shufflebox_coordinator::scheduler::{Effect, Scheduler};
use shufflebox_protocol::api::{AttemptState, JobState};
use shufflebox_protocol::failure::FailureKind;
use shufflebox_protocol::ids::{Phase, WorkerId};
use shufflebox_protocol::units::Size;
use shufflebox_protocol::work::Poll;

use crate::manual::{W1, W2, W3};
use crate::world::{Millis, SimJob, WORKER_TIMEOUT, World};

/// Gives the scheduler the worker's next poll directly, with a change.
pub fn poll_with(world: &mut World, id: WorkerId, change: impl FnOnce(&mut Poll)) {
    let mut poll = world.next_poll(id);
    change(&mut poll);
    world.drive(|scheduler, now| scheduler.poll(now, poll));
}

fn has_map_output(world: &World) -> bool {
    world.workers.values().any(|worker| !worker.outputs.is_empty())
}

#[test]
fn a_stale_poll_is_ignored_and_answered_with_nothing() {
    let (mut world, job) = World::running(1, SimJob::new(1, 0));
    let mut stale = world.next_poll(W1);
    stale.leaving = true;
    let sequence = stale.sequence;
    world.exchange(W1);
    world.drive(|scheduler, now| scheduler.poll(now, stale));
    assert_eq!(world.scheduler().workers().len(), 1);
    world.cancel(job);
    assert!(world.drive(|scheduler, _| scheduler.orders(W1, sequence, false)).unwrap().unwrap().is_empty());
}

#[test]
fn an_order_to_stop_or_release_is_news_only_once() {
    for (finished_maps, expected) in [(0, (1, 0)), (1, (1, 1))] {
        let (mut world, job) = World::running(1, SimJob::new(2, 1));
        (0..finished_maps).for_each(|_| world.finish_attempt(W1));
        world.exchange(W1);
        world.cancel(job);
        let orders = world.exchange(W1).unwrap();
        assert_eq!((orders.stop.len(), orders.release.len()), expected);
        assert_eq!(world.exchange(W1), None);
    }
}

#[test]
fn map_output_is_released_as_soon_as_its_stage_or_job_has_ended() {
    for is_cancelled in [false, true] {
        let (mut world, job) = World::running(3, SimJob::with_stages(2, 3, 1).unspeculated());
        world.finish_phase(Phase::Map);
        assert!(has_map_output(&world));
        if is_cancelled {
            // The job cannot finish while its reducer's worker is silent.
            world.workers.remove(&W3);
            world.cancel(job);
            world.pause();
        } else {
            world.store_faults.insert("start a stage", FailureKind::StoreUnavailable);
            world.finish_phase(Phase::Reduce);
        }
        assert!(!has_map_output(&world));
    }
}

#[test]
fn a_worker_that_was_away_releases_the_output_of_an_earlier_stage() {
    let (mut world, _) = World::running(2, SimJob::with_stages(2, 2, 1).unspeculated());
    world.finish_phase(Phase::Map);
    world.worker(W1).cut_off_until = world.now + 500;
    world.finish_phase(Phase::Reduce);
    world.run_for(WORKER_TIMEOUT);
    assert!(!has_map_output(&world));
}

#[test]
fn no_reducer_starts_until_every_source_has_heard_of_its_wins() {
    let (mut world, job) = World::running(2, SimJob::new(1, 1));
    world.worker(W2).cut_off_until = Millis::MAX;
    world.finish_attempt(W2);
    for _ in 0..2 {
        assert!(world.exchange(W2).unwrap().verdicts[0].won);
    }
    world.run_for(200);
    assert_eq!((world.scheduler().totals().attempts_started, world.status(job).waiting_for), (2, None));
    // A poll that reports only on another attempt shows that the verdict has arrived.
    world.worker(W2).finished[0].attempt.serial += 100;
    world.exchange(W2);
    assert_eq!(world.scheduler().totals().attempts_started, 3);
}

#[test]
fn a_leaving_worker_goes_at_once_and_wins_nothing() {
    let (mut world, job) = World::running(1, SimJob::new(1, 0));
    world.worker(W1).cut_off_until = Millis::MAX;
    world.finish_attempt(W1);
    world.leave(W1);
    assert!(world.scheduler().workers().is_empty());
    assert_eq!(
        Vec::from_iter(world.scheduler().departed_workers().iter().map(|it| (it.id, it.lost))),
        [(W1, false)]
    );
    assert_eq!(world.count(job, Phase::Map, AttemptState::Lost), 1);
}

#[test]
fn a_report_counts_only_from_the_attempts_own_worker() {
    let (mut world, job) = World::running(2, SimJob::new(1, 0));
    let (attempt, run) = world.worker(W2).running.pop_first().unwrap();
    world.worker(W1).running.insert(attempt, run);
    world.finish_attempt(W1);
    assert_eq!(world.count(job, Phase::Map, AttemptState::Won), 0);
}

#[test]
fn a_draining_worker_keeps_its_running_attempt_and_gives_back_one_that_it_has_not_started() {
    let (mut world, _) = World::running(2, SimJob::new(1, 0));
    world.drain(W2);
    assert_eq!(world.tasks(), ["", "s0-map-0"]);

    world.exchange(W1);
    let job = world.submit(SimJob::new(1, 0));
    assert_eq!(world.exchange(W1).unwrap().start.len(), 1);
    world.worker(W1).draining = true;
    poll_with(&mut world, W1, |poll| poll.leaving = false);
    assert_eq!(world.count(job, Phase::Describe, AttemptState::Stopped), 1);
    assert_eq!(world.scheduler().workers()[0].used.cores, 0);
}

#[test]
fn a_draining_worker_keeps_output_while_the_job_runs_on_it() {
    let (mut world, _) = World::running(3, SimJob::new(3, 3).unspeculated());
    world.finish_phase(Phase::Map);
    world.workers.values_mut().flat_map(|it| it.running.values_mut()).for_each(|run| run.fetching = false);
    [W1, W2].into_iter().for_each(|worker| world.drain(worker));
    world.fail_attempt(W3, FailureKind::SourceUnreachable { worker: W1 });
    world.exchange(W1);
    assert_eq!(world.exchange(W1), None);
    world.poll(W1);
    world.run_for(WORKER_TIMEOUT / 2);
    assert_eq!(world.worker(W1).outputs.len(), 1, "its reducer may be reading the file");
    world.finish_attempt(W1);
    assert!(!world.workers.contains_key(&W1));
}

#[test]
fn a_poll_fails_a_job_over_its_quota_only_if_it_shows_more_written() {
    let (mut world, job) = World::running(1, SimJob { quota_left: Some(10), ..SimJob::new(1, 0) });
    poll_with(&mut world, W1, |poll| poll.running[0].written_bytes = 5);
    world.drive(|scheduler, now| scheduler.set_quota_left(now, &"a".parse().unwrap(), Some(Size(4))));
    for (written, running) in [(5, 1), (6, 0)] {
        poll_with(&mut world, W1, |poll| poll.running[0].written_bytes = written);
        assert_eq!(world.count(job, Phase::Map, AttemptState::Running), running);
    }
}

#[test]
fn a_cancelled_job_ends_when_its_attempts_have_stopped_or_are_overdue() {
    for is_frozen in [false, true] {
        let (mut world, job) = World::running(1, SimJob::new(1, 0));
        world.ticks = is_frozen;
        world.exchange(W1);
        world.cancel(job);
        for _ in 0..if is_frozen { 30 } else { 3 } {
            let is_due = world.now > WORKER_TIMEOUT + 100;
            assert!(is_due || world.status(job).waiting_for.is_some_and(|it| it == "its tasks to stop"));
            world.worker(W1).cut_off_until = world.now + 101;
            world.exchange(W1);
            world.run_for(100);
        }
        if !is_frozen {
            world.worker(W1).running.clear();
            world.exchange(W1);
            assert_eq!(world.status(job).waiting_for, None);
            world.pause();
        }
        assert_eq!(world.status(job).state, JobState::Cancelled);
    }
}

#[test]
fn a_cancelled_job_does_not_wait_for_an_attempt_that_was_never_sent() {
    for is_sent in [false, true] {
        let mut world = World::with_workers(1, 1);
        world.worker(W1).cut_off_until = Millis::MAX;
        world.exchange(W1);
        let job = world.submit(SimJob::new(1, 0));
        if is_sent {
            world.exchange(W1);
        }
        let next = world.submit(SimJob::new(1, 0));
        world.cancel(job);
        assert_eq!(world.attempts(next).len(), usize::from(!is_sent));
        world.run_for(10);
        assert_eq!(world.status(job).state == JobState::Cancelled, !is_sent);
    }
}

#[test]
fn a_job_needs_no_tick_to_run_through_a_restart_and_be_cleaned_up() {
    let mut world = World::with_workers(1, 1);
    world.ticks = false;
    world.store_faults.insert("plan", FailureKind::StoreUnavailable);
    let job = world.submit(SimJob::with_stages(2, 1, 1));
    world.pause();
    world.store_faults.clear();
    world.restart_coordinator();
    world.succeeds(job);
}

#[test]
fn after_a_restart_a_freeze_does_not_use_up_the_workers_time_to_rejoin() {
    let (mut world, job) = World::running(1, SimJob::new(1, 1));
    world.finish_phase(Phase::Map);
    world.worker(W1).cut_off_until = world.now + 2 * WORKER_TIMEOUT;
    world.restart_coordinator();
    world.ticks = false;
    world.run_for(WORKER_TIMEOUT * 3 / 2);
    world.ticks = true;
    world.run_for(WORKER_TIMEOUT);
    assert_eq!(
        (world.tasks(), world.count(job, Phase::Map, AttemptState::Won)),
        (vec!["s0-reduce-0".into()], 1)
    );
}

#[test]
fn a_token_opens_only_its_own_attempt_and_only_while_that_runs() {
    let (mut world, _) = World::running(2, SimJob::new(2, 0));
    let [one, other] =
        [W1, W2].map(|id| world.worker(id).running.values().next().unwrap().assignment.clone());
    let opens =
        |world: &World, token: &str| world.scheduler().attempt_with_token(token).map(|attempt| attempt.id);
    let token = one.token.expose();
    assert_eq!(opens(&world, token), Some(one.attempt));
    assert_eq!(opens(&world, &token.replacen(&one.attempt.to_string(), &other.attempt.to_string(), 1)), None);
    let busy_heartbeat = world.scheduler().heartbeat(W1);
    world.finish_attempt(W1);
    assert_eq!(opens(&world, token), None);
    assert!(world.scheduler().heartbeat(W1) > busy_heartbeat);
}

#[test]
fn the_loss_of_one_source_confirms_no_other() {
    let (mut world, job) = World::running(2, SimJob::new(2, 1));
    world.finish_attempt(W1);
    world.worker(W2).cut_off_until = Millis::MAX;
    world.finish_attempt(W2);
    world.worker(W2).draining = true;
    world.exchange(W2);
    world.leave(W1);
    world.add_worker(1, 1);
    world.pause();
    world.finish_attempt(W3);
    assert_eq!(world.count(job, Phase::Reduce, AttemptState::Running), 0);
}

#[test]
fn a_cancelled_job_does_not_wait_for_a_worker_that_has_left() {
    let (mut world, job) = World::running(1, SimJob::new(1, 0));
    world.cancel(job);
    world.leave(W1);
    world.pause();
    assert_eq!(world.status(job).state, JobState::Cancelled);
}

#[test]
fn a_held_poll_is_woken_when_a_later_one_comes_or_its_worker_is_lost() {
    let wakes =
        |scheduler: &mut Scheduler| scheduler.take_effects().iter().any(|it| matches!(it, Effect::Wake(W1)));
    let mut world = World::with_workers(1, 1);
    let (poll, start) = (world.next_poll(W1), world.time());
    let mut scheduler = world.coordinator.take().unwrap().scheduler;
    scheduler.poll(start, poll);
    assert!(wakes(&mut scheduler));
    (1..=WORKER_TIMEOUT + 1).for_each(|time| scheduler.tick(start + Duration::from_millis(time)));
    assert!(wakes(&mut scheduler));
}
