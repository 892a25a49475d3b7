//! Who is blamed for a failure, where the task runs next, and when the job gives up.

use shufflebox_protocol::api::{AttemptState, JobState, WorkerState};
use shufflebox_protocol::failure::FailureKind::{self, Disk, MapCorrupt, MapsMissing, StoreUnavailable};
use shufflebox_protocol::ids::{JobId, Phase, WorkerId};
use shufflebox_protocol::work::Done;

use crate::manual::{W1, W2, W3, W4};
use crate::worker::report;
use crate::world::{SimJob, WORKER_TIMEOUT, World};

/// The job's maps have finished, and its only reducer runs on the last worker.
fn reducing(workers: usize, maps: u32) -> (World, JobId) {
    let (mut world, job) = World::running(workers, SimJob::new(maps, 1).unspeculated());
    world.finish_phase(Phase::Map);
    (world, job)
}

fn unreachable(worker: WorkerId) -> FailureKind {
    FailureKind::SourceUnreachable { worker }
}

fn corrupt_output_of(world: &mut World, worker: WorkerId, map: u32) -> FailureKind {
    MapCorrupt { worker, map, attempt: *world.worker(worker).outputs.keys().next().unwrap() }
}

#[test]
fn a_task_is_retried_on_another_worker() {
    let (mut world, _) = World::running(2, SimJob::new(1, 0));
    world.fail_attempt(W2, StoreUnavailable);
    assert_eq!(world.tasks(), ["s0-map-0", ""]);
}

#[test]
fn only_a_workers_own_failures_in_a_row_set_it_aside() {
    let (mut world, _) = World::running(2, SimJob::new(20, 0).unspeculated());
    let mut fail = |kinds: &[FailureKind]| {
        world.finish_attempt(W1);
        kinds.iter().for_each(|kind| world.fail_attempt(W1, kind.clone()));
        world.run_for(1000);
        world.scheduler().workers()[0].state
    };
    assert_eq!(fail(&[Disk, Disk]), WorkerState::Ready);
    assert_eq!(fail(&[Disk, StoreUnavailable, Disk]), WorkerState::Ready);
    assert_eq!(fail(&[Disk, Disk, Disk]), WorkerState::SetAside);
    // A freeze of the coordinator does not end its time aside.
    world.ticks = false;
    world.run_for(WORKER_TIMEOUT);
    world.ticks = true;
    world.run_for(200);
    assert_eq!(world.scheduler().workers()[0].state, WorkerState::SetAside);
}

#[test]
fn the_last_ready_worker_is_never_set_aside() {
    let (mut world, _) = World::running(2, SimJob::new(5, 0).unspeculated());
    world.drain(W2);
    (0..3).for_each(|_| world.fail_attempt(W1, Disk));
    assert_eq!(world.scheduler().workers()[0].state, WorkerState::Ready);
}

#[test]
fn a_failure_on_a_worker_that_is_set_aside_does_not_lengthen_its_time_aside() {
    let mut world = World::with_workers(3, 2);
    world.start(SimJob::new(10, 0).unspeculated());
    (0..3).for_each(|_| world.fail_attempt(W1, Disk));
    world.run_for(3000);
    world.fail_attempt(W1, Disk);
    let waited =
        world.run_until("it is back", |world| world.scheduler().workers()[0].state == WorkerState::Ready);
    assert!((1800..2000).contains(&waited), "{waited} ms");
}

#[test]
fn writing_a_replay_pack_does_not_clear_a_workers_failures() {
    let mut world = World::with_workers(2, 1);
    let finished = world.submit(SimJob::new(1, 0));
    world.finish(finished);
    world.start(SimJob::new(5, 0).unspeculated());
    world.ask_for_pack(finished, "s0-map-0".parse().unwrap()).unwrap();
    world.fail_attempt(W1, Disk);
    world.finish_attempt(W1);
    assert_eq!(world.packs, [Ok(())]);
    (0..2).for_each(|_| world.fail_attempt(W1, Disk));
    assert_eq!(world.scheduler().workers()[0].state, WorkerState::SetAside);
}

#[test]
fn a_stall_is_retried_and_counts_against_its_worker_and_a_runners_crash_does_not_count() {
    for (kind, expected) in [
        (FailureKind::Stalled, WorkerState::SetAside),
        (FailureKind::Internal, WorkerState::SetAside),
        (FailureKind::Runner, WorkerState::Ready),
        (FailureKind::NotRepeatable, WorkerState::Ready),
    ] {
        let (mut world, job) = World::running(2, SimJob::new(5, 0).unspeculated());
        for _ in 0..3 {
            world.fail_attempt(W1, kind.clone());
            assert_eq!(world.status(job).state, JobState::Running, "{kind:?}");
        }
        assert_eq!(world.scheduler().workers()[0].state, expected, "{kind:?}");
    }
}

#[test]
fn a_result_of_the_wrong_kind_does_not_win() {
    let (mut world, job) = World::running(1, SimJob::new(1, 0));
    let (attempt, _) = world.worker(W1).running.pop_first().unwrap();
    world.worker(W1).finished.push(report(attempt, Ok(Done::Packed)));
    world.poll(W1);
    world.pause();
    assert_eq!(world.count(job, Phase::Map, AttemptState::Failed), 1);
    world.finish_attempt(W1);
    world.succeeds(job);
}

#[test]
fn each_wait_for_a_worker_has_the_whole_of_no_capacity_timeout() {
    let (mut world, job) = World::running(1, SimJob::new(1, 0));
    for worker in [W1, W2] {
        world.leave(worker);
        world.run_for(60_000);
        assert_eq!(world.status(job).failure, None);
        world.add_worker(1, 1);
        world.run_for(200);
    }
    world.finish_attempt(W3);
    world.succeeds(job);
}

#[test]
fn a_reducer_gives_up_at_its_twentieth_fetch_failure() {
    let (mut world, job) = reducing(1, 1);
    for _ in 0..20 {
        world.fail_attempt(W1, MapsMissing { maps: vec![0] });
        world.finish_phase(Phase::Map);
    }
    assert!(world.status(job).failure.unwrap().message.contains("tried 20 times"));
}

#[test]
fn the_source_is_blamed_first_and_then_the_fetcher() {
    let (mut world, _) = reducing(4, 4);
    world.fail_attempt(W4, unreachable(W3));
    assert_eq!(world.tasks(), ["", "", "", "s0-map-1"]);
    world.finish_phase(Phase::Map);
    world.fail_attempt(W4, unreachable(W1));
    assert_eq!(world.tasks(), ["", "s0-reduce-0", "", ""]);
}

#[test]
fn a_fetcher_is_not_blamed_if_the_source_that_it_blamed_has_died() {
    let (mut world, _) = reducing(3, 3);
    world.workers.remove(&W1);
    world.fail_attempt(W3, unreachable(W1));
    world.finish_phase(Phase::Map);
    world.run_for(WORKER_TIMEOUT);
    world.fail_attempt(W3, unreachable(W2));
    assert_eq!(world.tasks(), ["", "s0-map-1"]);
}

#[test]
fn a_fetcher_is_not_blamed_if_no_other_worker_could_take_its_place() {
    let (mut world, _) = reducing(3, 3);
    world.fail_attempt(W3, unreachable(W1));
    world.finish_phase(Phase::Map);
    world.drain(W2);
    world.fail_attempt(W3, unreachable(W2));
    assert!(world.worker(W3).runs(Phase::Map));
}

#[test]
fn an_excluded_fetcher_that_is_the_last_resort_is_taken_back() {
    let (mut world, _) = reducing(3, 4);
    world.fail_attempt(W3, unreachable(W1));
    world.finish_phase(Phase::Map);
    world.fail_attempt(W3, unreachable(W2));
    world.drain(W2);
    world.fail_attempt(W2, FailureKind::Stopped);
    // Both ready workers are excluded. Once the fetcher is taken back, the two lost maps avoid the other.
    world.fail_attempt(W3, unreachable(W2));
    assert!(world.worker(W3).runs(Phase::Map));
    assert_eq!(world.tasks()[0], "");
}

#[test]
fn a_fetcher_that_was_excluded_as_a_source_is_blamed_first() {
    let (mut world, _) = reducing(2, 2);
    world.fail_attempt(W2, unreachable(W1));
    world.finish_phase(Phase::Map);
    // The reducer falls back on the excluded worker, and only then does another join.
    world.drain(W2);
    world.fail_attempt(W2, FailureKind::Stopped);
    world.add_worker(1, 1);
    world.pause();
    world.fail_attempt(W1, unreachable(W2));
    assert_eq!(world.tasks(), ["", "", "s0-reduce-0"]);
}

#[test]
fn an_adopted_reducer_that_misses_a_map_has_it_run_again() {
    let (mut world, _) = reducing(1, 1);
    world.restart_coordinator();
    world.run_until("it is adopted", |world| world.scheduler().totals().attempts_adopted == 1);
    world.fail_attempt(W1, MapsMissing { maps: vec![0] });
    assert_eq!(world.tasks(), ["s0-map-0"]);
}

#[test]
fn a_second_report_of_a_corrupt_file_does_not_cost_its_replacement() {
    let (mut world, _) = reducing(2, 2);
    let report = corrupt_output_of(&mut world, W1, 1);
    world.fail_attempt(W2, report.clone());
    world.finish_phase(Phase::Map);
    world.fail_attempt(W2, report);
    assert_eq!(world.tasks(), ["", "s0-reduce-0"]);
    assert_eq!(world.exchange(W1), None, "the order to delete the file is not repeated");
}

#[test]
fn corrupt_output_counts_against_its_worker() {
    let (mut world, _) = reducing(2, 4);
    for map in 1..4 {
        let report = corrupt_output_of(&mut world, W1, map);
        world.fail_attempt(W2, report);
        world.finish_phase(Phase::Map);
    }
    assert_eq!(world.scheduler().workers()[0].state, WorkerState::SetAside);
}

#[test]
fn a_worker_that_dies_between_maps_costs_no_reducer_an_attempt() {
    let (mut world, job) = World::running(3, SimJob::new(3, 1).unspeculated());
    world.finish_attempt(W1);
    world.finish_attempt(W2);
    world.workers.remove(&W1);
    world.run_for(WORKER_TIMEOUT + 200);
    assert_eq!(world.tasks(), ["s0-map-2", "s0-map-0"]);
    assert_eq!(world.count(job, Phase::Map, AttemptState::Won), 2);
    assert_eq!(world.scheduler().totals().workers_lost, 1);
}

#[test]
fn a_task_is_not_blamed_for_dead_workers_that_were_never_told_of_it() {
    let mut world = World::new(0);
    let job = world.submit(SimJob::new(1, 0));
    for _ in 0..3 {
        let id = world.add_worker(1, 1);
        world.worker(id).epoch = world.scheduler().epoch();
        let poll = world.next_poll(id);
        world.workers.clear();
        world.drive(|scheduler, now| scheduler.poll(now, poll));
        world.run_for(WORKER_TIMEOUT + 200);
    }
    assert_eq!((world.count(job, Phase::Describe, AttemptState::Lost), world.status(job).failure), (3, None));
}
