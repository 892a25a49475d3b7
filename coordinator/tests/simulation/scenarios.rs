//! One script for each race and each kind of failure.

use shufflebox_coordinator::scheduler::{Decision, Record, Refusal};
use shufflebox_protocol::api::{AttemptState, JobState, WorkerState};
use shufflebox_protocol::failure::{FailureKind, Fallible};
use shufflebox_protocol::ids::{JobId, Phase, WorkerId};
use shufflebox_protocol::spec::JobSpec;
use shufflebox_protocol::store::StoreConfig;
use shufflebox_protocol::units::Size;

use crate::model::{self, Shape};
use crate::world::{Job, Millis, WORKER_TIMEOUT, World};

const FIRST: WorkerId = WorkerId(1);

fn count(world: &World, job: JobId, phase: Phase, state: AttemptState) -> usize {
    world.attempts(job).iter().filter(|attempt| attempt.task.phase == phase && attempt.state == state).count()
}

fn unspeculated(job: Job) -> Job {
    Job { spec: JobSpec { speculation: false, ..job.spec }, ..job }
}

/// A job of two maps for each of three workers, at the moment when its reducers have started.
fn reducing() -> (World, JobId) {
    let mut world = World::with_workers(3, 1);
    let job = world.submit(unspeculated(Job::new(6, 6)));
    world.run_until("reducers run", |world| world.workers.values().all(|worker| worker.runs(Phase::Reduce)));
    (world, job)
}

#[track_caller]
fn succeeds(mut world: World, job: JobId) -> World {
    let status = &world.settle()[&job];
    assert_eq!(status.state, JobState::Succeeded, "{:?}", status.failure);
    world
}

#[test]
fn an_undisturbed_job_waits_for_no_timer_and_repeats_nothing() {
    let mut world = World::with_workers(3, 2);
    let stages = vec![Shape { samples: 2, maps: 5, reducers: 3 }; 10];
    let job = world.submit(Job { stages, task_time: 2..3, ..Job::new(0, 0) });
    let start = world.now;
    world.finish(job);
    // A tick is 100 ms and a heartbeat 500. Each stage takes a dozen messages of up to 3.
    assert!(world.now - start < 10 * 50, "{} ms", world.now - start);
    assert!(world.attempts(job).iter().all(|attempt| attempt.state == AttemptState::Won));
    succeeds(world, job);
}

#[test]
fn a_lost_worker_costs_only_its_own_maps() {
    let (mut world, job) = reducing();
    world.workers.remove(&FIRST);
    let world = succeeds(world, job);
    assert_eq!(count(&world, job, Phase::Map, AttemptState::Won), 6 + 2);
}

#[test]
fn a_lost_map_does_not_run_again_when_every_reducer_has_its_output() {
    let mut world = World::with_workers(3, 1);
    let job = world.submit(unspeculated(Job { task_time: 9000..9001, ..Job::new(3, 1) }));
    world.run_until("the reducer has fetched", |world| {
        world
            .workers
            .values()
            .any(|it| it.runs(Phase::Reduce) && it.running.values().all(|run| !run.fetching))
    });
    world.workers.retain(|_, worker| worker.runs(Phase::Reduce));
    let world = succeeds(world, job);
    assert_eq!(world.attempts(job).len(), 1 + 3 + 1);
}

#[test]
fn reducers_give_up_their_containers_for_a_lost_map() {
    let mut world = World::with_workers(2, 1);
    let job = world.submit(Job { task_time: 60_000..60_001, ..Job::new(2, 2) });
    world.run_until("reducers run", |world| world.workers.values().all(|worker| worker.runs(Phase::Reduce)));
    world.workers.remove(&FIRST);
    let waited =
        world.run_until("the map runs again", |world| world.workers.values().any(|it| it.runs(Phase::Map)));
    assert!(waited < WORKER_TIMEOUT + 500, "{waited} ms");
    succeeds(world, job);
}

#[test]
fn a_worker_that_comes_back_wins_nothing_with_its_old_attempts() {
    let (mut world, job) = reducing();
    let old = *world.worker(FIRST).running.keys().next().unwrap();
    world.worker(FIRST).cut_off_until = world.now + WORKER_TIMEOUT + 300;
    let world = succeeds(world, job);
    assert!(!world.published[&job].contains(&old));
}

#[test]
fn a_restart_keeps_finished_maps() {
    let (mut world, job) = reducing();
    world.crash_coordinator();
    world.run_for(10 * WORKER_TIMEOUT);
    world.start_coordinator();
    assert_eq!(world.status(job).waiting_for.unwrap(), "the workers that have its map output to rejoin");
    let world = succeeds(world, job);
    assert_eq!(count(&world, job, Phase::Map, AttemptState::Won), 6);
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
    let job = world.submit(Job::new(2, 2));
    world.run_until("it commits", |world| {
        let last = world.journal.contains_key(&job).then(|| world.records(job).pop().unwrap().record);
        matches!(last, Some(Record::Decided(Decision::Commit)))
    });
    world.crash_coordinator();
    world.start_coordinator();
    assert_eq!(world.drive(|scheduler, now| scheduler.cancel(now, job)), Some(Err(Refusal::Committing)));
    succeeds(world, job);
}

#[test]
fn a_damaged_output_costs_one_map() {
    let (mut world, job) = reducing();
    world.worker(FIRST).outputs.values_mut().next().unwrap().is_corrupt = true;
    let world = succeeds(world, job);
    assert_eq!(count(&world, job, Phase::Map, AttemptState::Won), 6 + 1);
}

#[test]
fn a_map_that_comes_out_differently_is_never_mixed_in() {
    let (mut world, job) = reducing();
    world.workers.remove(&FIRST);
    world.workers.values_mut().for_each(|worker| worker.has_bad_memory = true);
    assert_eq!(world.settle()[&job].failure.as_ref().unwrap().kind, FailureKind::NotRepeatable);
}

#[test]
fn a_job_goes_around_a_worker_that_no_other_can_reach() {
    for workers in 2..6 {
        let mut world = World::with_workers(workers, 1);
        world.worker(FIRST).isolated_until = Millis::MAX;
        let job = world.submit(Job::new(10, 10));
        let world = succeeds(world, job);
        assert!(count(&world, job, Phase::Map, AttemptState::Won) <= 20);
    }
}

#[test]
fn one_slow_worker_of_four_costs_less_than_half_again() {
    let time = |slow_workers: usize, speculation| {
        let mut world = World::with_workers(3 + slow_workers, 1);
        world.worker(FIRST).extra_slowness = 9 * slow_workers as u64;
        let spec = JobSpec { speculation, ..JobSpec::default() };
        let job = world.submit(Job { spec, task_time: 1000..1200, ..Job::new(12, 6) });
        world.finish(job);
        world.now
    };
    assert!(time(1, true) * 2 < time(0, true) * 3);
    assert!(time(1, false) > time(0, true) * 2);
}

#[test]
fn a_worker_with_a_full_disk_is_set_aside_for_a_while() {
    let mut world = World::with_workers(2, 1);
    world.worker(FIRST).disk_full_until = Millis::MAX;
    let job = world.submit(Job::new(10, 0));
    let state = |world: &World| world.scheduler().workers()[0].state;
    world.run_until("it is set aside", |world| state(world) == WorkerState::SetAside);
    world.finish(job);
    assert_eq!(world.scheduler().totals().attempts_failed, 3);
    world.run_until("it is back", |world| state(world) == WorkerState::Ready);
    succeeds(world, job);
}

#[test]
fn with_every_disk_full_a_job_fails_with_that_cause() {
    let mut world = World::with_workers(2, 1);
    world.workers.values_mut().for_each(|worker| worker.disk_full_until = Millis::MAX);
    let job = world.submit(Job::new(1, 1));
    assert!(world.finish(job).failure.unwrap().message.starts_with("no space left (tried 4 times"));
}

#[test]
fn a_bug_fails_its_job_at_the_first_attempt() {
    let mut world = World::with_workers(2, 1);
    let bug = "s0-map-3".parse().ok();
    let job = world.submit(Job { bug, ..Job::new(10, 1) });
    assert_eq!(world.finish(job).failure.unwrap().task, bug);
    assert_eq!(count(&world, job, Phase::Map, AttemptState::Failed), 1);
}

#[test]
fn a_task_that_kills_workers_gets_three() {
    let mut world = World::with_workers(5, 1);
    let job = world.submit(unspeculated(Job { poison: "s0-map-0".parse().ok(), ..Job::new(1, 1) }));
    assert_eq!(world.finish(job).failure.unwrap().kind, FailureKind::WorkerLost);
    assert_eq!(world.workers.len(), 2);
}

#[test]
fn a_draining_worker_serves_its_maps_before_it_leaves() {
    let (mut world, job) = reducing();
    world.worker(FIRST).draining = true;
    let world = succeeds(world, job);
    assert!(!world.workers.contains_key(&FIRST));
    assert_eq!(count(&world, job, Phase::Map, AttemptState::Won), 6);
}

#[test]
fn when_all_workers_drain_they_do_not_wait_for_each_other() {
    let (mut world, job) = reducing();
    world.workers.values_mut().for_each(|worker| worker.draining = true);
    assert!(world.run_until("all have left", |world| world.workers.is_empty()) < WORKER_TIMEOUT);
    world.add_worker(1, 1);
    succeeds(world, job);
}

#[test]
fn a_job_that_fits_nowhere_says_so_and_fails_in_time() {
    let mut world = World::new(0);
    let spec = JobSpec { memory: Size::gib(8), ..JobSpec::default() };
    let job = world.submit(Job { spec, ..Job::new(1, 1) });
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
fn a_failed_reducer_can_be_packed_for_as_long_as_its_input_is_kept() {
    let mut world = World::with_workers(2, 1);
    let job = world.submit(Job { bug: "s0-reduce-0".parse().ok(), ..Job::new(2, 1) });
    world.finish(job);
    let pack = |world: &mut World, task: &str| -> Fallible<()> {
        let (task, store) = (task.parse().unwrap(), StoreConfig::Served);
        world.drive(|scheduler, now| scheduler.pack(now, job, task, store, "pack".into())).unwrap()?;
        world.run_until("it is packed", |world| !world.packs.is_empty());
        world.packs.remove(0)
    };
    assert_eq!(pack(&mut world, "s0-reduce-0"), Ok(()));
    assert!(world.workers.values().all(|worker| !worker.outputs.is_empty()));
    assert!(pack(&mut world, "s0-map-2").unwrap_err().message.contains("has not come to a task s0-map-2"));
    world.settle();
    world.run_for(WORKER_TIMEOUT);
    assert!(pack(&mut world, "s0-reduce-0").unwrap_err().message.contains("is gone"));
    assert_eq!(pack(&mut world, "s0-map-1"), Ok(()));
}
