//! One script for each race and each kind of failure.

use shufflebox_coordinator::scheduler::{Decision, Record, Rejection};
use shufflebox_protocol::api::{AttemptState, WorkerState};
use shufflebox_protocol::failure::FailureKind;
use shufflebox_protocol::ids::{JobId, Phase};
use shufflebox_protocol::spec::JobSpec;
use shufflebox_protocol::units::Size;

use crate::manual::{W1, W2};
use crate::model::{self, StageShape};
use crate::world::{Millis, SimJob, WORKER_TIMEOUT, World};

/// A job of two maps for each of three workers, at the moment when its reducers have started.
pub fn reducing() -> (World, JobId) {
    let mut world = World::with_workers(3, 1);
    let job = world.submit(SimJob::new(6, 6).unspeculated());
    world.run_until("reducers run", |world| world.workers.values().all(|worker| worker.runs(Phase::Reduce)));
    (world, job)
}

#[test]
fn an_undisturbed_job_waits_for_no_timer_and_repeats_nothing() {
    let mut world = World::with_workers(3, 2);
    let stages = vec![StageShape::new(2, 5, 3); 10];
    let job = world.submit(SimJob { stages, task_time: 2..3, ..SimJob::new(0, 0) });
    let start = world.now;
    world.finish(job);
    // A tick is 100 ms and a heartbeat 500. Each stage takes a dozen messages of up to 3.
    assert!(world.now - start < 10 * 50, "{} ms", world.now - start);
    assert!(world.attempts(job).iter().all(|attempt| attempt.state == AttemptState::Won));
    world.succeeds(job);
}

#[test]
fn a_lost_worker_costs_only_its_own_maps() {
    let (mut world, job) = reducing();
    world.workers.remove(&W1);
    world.succeeds(job);
    assert_eq!(world.count(job, Phase::Map, AttemptState::Won), 6 + 2);
}

#[test]
fn a_lost_map_does_not_run_again_when_every_reducer_has_its_output() {
    let mut world = World::with_workers(3, 1);
    let job = world.submit(SimJob { task_time: 9000..9001, ..SimJob::new(3, 1) }.unspeculated());
    world.run_until("the reducer has fetched", |world| {
        world
            .workers
            .values()
            .any(|it| it.runs(Phase::Reduce) && it.running.values().all(|run| !run.fetching))
    });
    world.workers.retain(|_, worker| worker.runs(Phase::Reduce));
    world.succeeds(job);
    assert_eq!(world.attempts(job).len(), 1 + 3 + 1);
}

#[test]
fn reducers_give_up_their_containers_for_a_lost_map() {
    let mut world = World::with_workers(2, 1);
    let job = world.submit(SimJob { task_time: 60_000..60_001, ..SimJob::new(2, 2) });
    world.run_until("reducers run", |world| world.workers.values().all(|worker| worker.runs(Phase::Reduce)));
    world.workers.remove(&W1);
    let waited =
        world.run_until("the map runs again", |world| world.workers.values().any(|it| it.runs(Phase::Map)));
    assert!(waited < WORKER_TIMEOUT + 500, "{waited} ms");
    world.succeeds(job);
}

#[test]
fn a_worker_that_comes_back_wins_nothing_with_its_old_attempts() {
    let (mut world, job) = reducing();
    let old = *world.worker(W1).running.keys().next().unwrap();
    world.worker(W1).cut_off_until = world.now + WORKER_TIMEOUT + 300;
    world.succeeds(job);
    assert!(!world.published[&job].contains(&old));
}

#[test]
fn a_restart_keeps_finished_maps() {
    let (mut world, job) = reducing();
    world.crash_coordinator();
    world.run_for(10 * WORKER_TIMEOUT);
    world.start_coordinator();
    assert_eq!(world.status(job).waiting_for.unwrap(), "the workers to rejoin");
    world.succeeds(job);
    assert_eq!(world.count(job, Phase::Map, AttemptState::Won), 6);
}

#[test]
fn a_coordinator_that_was_frozen_loses_no_worker() {
    let (mut world, _) = reducing();
    let frozen = world.coordinator.take();
    world.run_for(10 * WORKER_TIMEOUT);
    world.coordinator = frozen;
    world.drive(|scheduler, now| scheduler.tick(now));
    assert_eq!(world.scheduler().workers().len(), 3);
}

#[test]
fn after_the_commit_record_a_job_can_only_roll_forward() {
    let mut world = World::with_workers(1, 1);
    let job = world.submit(SimJob::new(2, 2));
    world.run_until("it commits", |world| {
        let last = world.journal.contains_key(&job).then(|| world.records(job).pop().unwrap().record);
        matches!(last, Some(Record::Decided(Decision::Commit)))
    });
    world.crash_coordinator();
    world.start_coordinator();
    assert_eq!(world.drive(|scheduler, now| scheduler.cancel(now, job)), Some(Err(Rejection::Committing)));
    world.succeeds(job);
}

#[test]
fn a_corrupt_output_costs_one_map() {
    let (mut world, job) = reducing();
    world.worker(W1).outputs.values_mut().next().unwrap().is_corrupt = true;
    world.succeeds(job);
    assert_eq!(world.count(job, Phase::Map, AttemptState::Won), 6 + 1);
}

/// A job of four maps on two workers, at the moment when its only reducer has started.
fn one_reducer() -> (World, JobId) {
    let mut world = World::with_workers(2, 1);
    let job = world.submit(SimJob::new(4, 1).unspeculated());
    world.run_until("the reducer runs", |world| {
        world.workers.values().any(|worker| worker.runs(Phase::Reduce))
    });
    (world, job)
}

#[test]
fn a_corrupt_map_runs_again_elsewhere_after_one_failed_fetch() {
    for source in [W1, W2] {
        let (mut world, job) = one_reducer();
        world.worker(source).outputs.values_mut().next().unwrap().is_corrupt = true;
        world.succeeds(job);
        assert_eq!(world.count(job, Phase::Reduce, AttemptState::Failed), 1);
        let maps: Vec<_> = world.attempts(job).into_iter().filter(|it| it.task.phase == Phase::Map).collect();
        assert_eq!(maps.len(), 4 + 1);
        assert_ne!(maps[4].worker, source);
    }
}

#[test]
fn a_map_whose_output_has_vanished_runs_again_after_one_failed_fetch() {
    let (mut world, job) = one_reducer();
    world.worker(W1).outputs.pop_first();
    world.succeeds(job);
    assert_eq!(world.count(job, Phase::Reduce, AttemptState::Failed), 1);
    assert_eq!(world.count(job, Phase::Map, AttemptState::Won), 4 + 1);
}

#[test]
fn a_map_that_comes_out_differently_is_never_mixed_in() {
    let (mut world, job) = reducing();
    world.workers.remove(&W1);
    world.workers.values_mut().for_each(|worker| worker.has_bad_memory = true);
    assert_eq!(world.settle()[&job].failure.as_ref().unwrap().kind, FailureKind::NotRepeatable);
}

#[test]
fn a_job_goes_around_a_worker_that_no_other_can_reach() {
    for workers in 2..6 {
        let mut world = World::with_workers(workers, 1);
        world.worker(W1).isolated_until = Millis::MAX;
        let job = world.submit(SimJob::new(10, 10));
        world.succeeds(job);
        assert!(world.count(job, Phase::Map, AttemptState::Won) <= 20);
    }
}

#[test]
fn one_slow_worker_of_four_costs_less_than_half_again() {
    let time = |slow_workers: usize, speculation| {
        let mut world = World::with_workers(3 + slow_workers, 1);
        world.worker(W1).extra_slowness = 9 * slow_workers as u64;
        let spec = JobSpec { speculation, ..JobSpec::default() };
        let job = world.submit(SimJob { spec, task_time: 1000..1200, ..SimJob::new(12, 6) });
        world.finish(job);
        world.now
    };
    assert!(time(1, true) * 2 < time(0, true) * 3);
    assert!(time(1, false) > time(0, true) * 2);
}

#[test]
fn a_worker_with_a_full_disk_is_set_aside_for_a_while() {
    let mut world = World::with_workers(2, 1);
    world.worker(W1).disk_full_until = Millis::MAX;
    let job = world.submit(SimJob::new(10, 0));
    let state = |world: &World| world.scheduler().workers()[0].state;
    world.run_until("it is set aside", |world| state(world) == WorkerState::SetAside);
    world.finish(job);
    assert_eq!(world.scheduler().totals().attempts_failed, 3);
    world.run_until("it is back", |world| state(world) == WorkerState::Ready);
    world.succeeds(job);
}

#[test]
fn with_every_disk_full_a_job_fails_with_that_cause() {
    let mut world = World::with_workers(2, 1);
    world.workers.values_mut().for_each(|worker| worker.disk_full_until = Millis::MAX);
    let job = world.submit(SimJob::new(1, 1));
    assert!(world.finish(job).failure.unwrap().message.starts_with("no space left (tried 4 times"));
}

#[test]
fn a_bug_fails_its_job_at_the_first_attempt() {
    let mut world = World::with_workers(2, 1);
    let bug = "s0-map-3".parse().ok();
    let job = world.submit(SimJob { bug, ..SimJob::new(10, 1) });
    assert_eq!(world.finish(job).failure.unwrap().task, bug);
    assert_eq!(world.count(job, Phase::Map, AttemptState::Failed), 1);
}

#[test]
fn a_task_that_kills_workers_gets_three() {
    let mut world = World::with_workers(5, 1);
    let job = world.submit(SimJob { poison: "s0-map-0".parse().ok(), ..SimJob::new(1, 1) }.unspeculated());
    assert_eq!(world.finish(job).failure.unwrap().kind, FailureKind::WorkerLost);
    assert_eq!(world.workers.len(), 2);
}

#[test]
fn a_draining_worker_serves_its_maps_before_it_leaves() {
    let (mut world, job) = reducing();
    world.worker(W1).draining = true;
    world.succeeds(job);
    assert!(!world.workers.contains_key(&W1));
    assert_eq!(world.count(job, Phase::Map, AttemptState::Won), 6);
}

#[test]
fn when_all_workers_drain_they_do_not_wait_for_each_other() {
    let (mut world, job) = reducing();
    world.workers.values_mut().for_each(|worker| worker.draining = true);
    assert!(world.run_until("all have left", |world| world.workers.is_empty()) < WORKER_TIMEOUT);
    world.add_worker(1, 1);
    world.succeeds(job);
}

#[test]
fn a_job_that_fits_nowhere_says_so_and_fails_in_time() {
    let mut world = World::new(0);
    let spec = JobSpec { memory: Size::gib(8), ..JobSpec::default() };
    let job = world.submit(SimJob { spec, ..SimJob::new(1, 1) });
    assert_eq!(world.status(job).waiting_for.unwrap(), "a worker: the cluster has none");
    world.add_worker(4, 2);
    world.run_for(99_000);
    assert!(
        world
            .status(job)
            .waiting_for
            .unwrap()
            .starts_with("a worker with 8 GiB of memory: the largest has 2 GiB")
    );
    assert_eq!(world.finish(job).failure.unwrap().kind, FailureKind::NoCapacity);
}

#[test]
fn an_output_is_claimed_with_all_above_and_below_it() {
    let mut world = World::new(0);
    let mut submit = |id, path: &str| {
        let mut submission = model::submission(JobId(id), "a", JobSpec::default());
        submission.output.path = path.into();
        world.drive(|scheduler, now| scheduler.submit(now, JobId(id), submission)).unwrap().is_ok()
    };
    let paths = ["out/a", "out/a", "out", "out/a/b", "out/ab"];
    assert_eq!(
        (0..).zip(paths).map(|(id, path)| submit(id, path)).collect::<Vec<_>>(),
        [true, false, false, false, true]
    );
}

#[test]
fn a_plan_claims_no_output() {
    let mut world = World::with_workers(1, 1);
    let job =
        world.submit(SimJob { spec: JobSpec { plan_only: true, ..JobSpec::default() }, ..SimJob::new(0, 0) });
    assert_eq!(world.scheduler().claimant(&world.scheduler().job(job).unwrap().submission.output), None);
}
