//! Keeping a failed job's data for replay, packing it, and aborting.

use shufflebox_protocol::api::JobState;
use shufflebox_protocol::failure::{FailureKind, Result};
use shufflebox_protocol::ids::{JobId, Phase};
use shufflebox_protocol::units::Span;

use crate::manual::{W1, W2};
use crate::model::StageShape;
use crate::scenarios::reducing;
use crate::world::{SimJob, WORKER_TIMEOUT, World};

/// Two workers of one core, on which the job has finished.
fn finished(job: SimJob) -> (World, JobId) {
    let mut world = World::with_workers(2, 1);
    let job = world.submit(job);
    world.finish(job);
    (world, job)
}

fn ask(world: &mut World, job: JobId, task: &str) {
    world.ask_for_pack(job, task.parse().unwrap()).unwrap();
}

fn answer(world: &mut World) -> Result<()> {
    world.run_until("the pack is answered", |world| !world.packs.is_empty());
    world.packs.remove(0)
}

fn pack(world: &mut World, job: JobId, task: &str) -> Result<()> {
    world.ask_for_pack(job, task.parse().unwrap())?;
    answer(world)
}

#[track_caller]
fn assert_refused(world: &mut World, job: JobId, task: &str, reason: &str) {
    let message = pack(world, job, task).unwrap_err().message;
    assert!(message.contains(reason), "{message}");
}

fn abort(world: &mut World, job: JobId) {
    world.drive(|scheduler, now| scheduler.abort(now, job, FailureKind::Spec.because("aborted")));
}

#[test]
fn a_failed_reducer_can_be_packed_for_as_long_as_its_input_is_kept() {
    let (mut world, job) = finished(SimJob::new(2, 1).with_bug("s0-reduce-0"));
    assert_eq!(pack(&mut world, job, "s0-reduce-0"), Ok(()));
    assert!(world.workers.values().all(|worker| !worker.outputs.is_empty()));
    assert_refused(&mut world, job, "s0-map-2", "has not come to a task s0-map-2");
    world.settle();
    world.run_for(WORKER_TIMEOUT);
    assert_refused(&mut world, job, "s0-reduce-0", "is gone");
    assert_eq!(pack(&mut world, job, "s0-map-1"), Ok(()));
}

#[test]
fn an_aborted_job_fails_with_that_cause_and_keeps_no_data() {
    let (mut world, job) = reducing();
    abort(&mut world, job);
    let failure = world.finish(job).failure.unwrap();
    assert_eq!((&failure.message[..], failure.task), ("aborted", None));
    assert_refused(&mut world, job, "s0-reduce-0", "is gone");
    world.run_for(20);
    assert_eq!(world.tries_of("clean up").len(), 1);
}

#[test]
fn an_abort_fails_running_and_waiting_packs_and_leaves_a_finished_job_as_it_is() {
    let (mut world, job) = finished(SimJob::new(3, 0));
    ["s0-map-0", "s0-map-1", "s0-map-2"].into_iter().for_each(|task| ask(&mut world, job, task));
    world.run_for(20);
    abort(&mut world, job);
    abort(&mut world, JobId(0));
    assert_eq!(world.packs, vec![Err(FailureKind::Spec.because("aborted")); 3]);
    assert_eq!(world.settle()[&job].state, JobState::Succeeded);
}

#[test]
fn only_the_input_of_the_phase_that_failed_is_kept() {
    let cases = [
        ("s0-map-0", "discard", &[][..]),
        ("s1-map-0", "discard the output", &["s1-map-0"]),
        ("s2-map-0", "discard the output", &["s2-map-0"]),
        ("s1-reduce-0", "discard", &["s1-reduce-0"]),
    ];
    for (bug, operation, kept) in cases {
        let (mut world, job) = finished(SimJob::with_stages(3, 1, 1).with_bug(bug));
        assert_eq!(world.tries_of(operation).len(), 1, "{bug}");
        world.pause();
        assert_eq!(world.tries_of("clean up").is_empty(), !kept.is_empty(), "{bug}");
        let tasks = ["s0-reduce-0", "s1-map-0", "s1-reduce-0", "s2-map-0"];
        assert_eq!(
            tasks.into_iter().filter(|task| pack(&mut world, job, task).is_ok()).collect::<Vec<_>>(),
            kept
        );
    }
}

#[test]
fn with_no_time_to_keep_failed_data_it_is_discarded_as_the_job_ends() {
    let mut world = World::with_workers(1, 1);
    world.configure(|it| it.keep_failed_data_for = Span::seconds(0));
    let job = world.submit(SimJob::with_stages(2, 1, 0).with_bug("s1-map-0"));
    world.finish(job);
    assert_eq!((world.tries_of("discard").len(), world.tries_of("discard the output").len()), (1, 0));
}

#[test]
fn a_reducer_cannot_be_packed_if_map_output_was_lost_before_it_failed() {
    let (mut world, job) = World::running(2, SimJob::new(2, 1).unspeculated());
    world.finish_phase(Phase::Map);
    world.worker(W2).running.values_mut().for_each(|run| run.fetching = false);
    world.exchange(W2);
    world.leave(W1);
    world.fail_attempt(W2, FailureKind::Guest);
    assert_refused(&mut world, job, "s0-reduce-0", "is gone");
}

#[test]
fn a_pack_that_cannot_be_made_is_refused_with_the_reason() {
    let stages = vec![StageShape::new(1, 1, 2)];
    let (mut world, job) = finished(SimJob { stages, ..SimJob::new(0, 0).with_bug("s0-sample-0") });
    assert_refused(&mut world, job, "s0-map-0", "ended while sampling");
    [W1, W2].into_iter().for_each(|worker| world.drain(worker));
    assert_refused(&mut world, job, "s0-sample-0", "no worker can hold");

    let (mut world, job) = finished(SimJob::new(2, 1).with_bug("s0-reduce-0"));
    world.drain(W1);
    world.pause();
    assert_refused(&mut world, job, "s0-reduce-0", "is gone");
}

/// A job whose reducer has failed, at the moment when a pack of it runs on the second of two workers.
fn packing() -> (World, JobId) {
    let (mut world, job) = World::running(2, SimJob::new(1, 1));
    world.finish_phase(Phase::Map);
    world.fail_attempt(W2, FailureKind::Guest);
    ask(&mut world, job, "s0-reduce-0");
    world.run_for(10);
    (world, job)
}

#[test]
fn a_pack_is_written_once_and_keeps_its_input_until_it_ends() {
    let (mut world, job) = packing();
    ask(&mut world, job, "s0-reduce-0");
    world.run_for(10_000);
    assert_eq!(world.tasks(), ["", "s0-reduce-0"]);
    assert_eq!((world.attempts(job).len(), world.scheduler().active_jobs().count()), (3, 1));
    assert!(world.tries_of("clean up").is_empty());
    world.finish_attempt(W2);
    world.run_until("it is cleaned up", |world| !world.tries_of("clean up").is_empty());
    world.run_for(10);
    assert_eq!((world.worker(W2).outputs.len(), answer(&mut world)), (0, Ok(())));
}

#[test]
fn a_failed_pack_counts_against_no_worker() {
    let (mut world, job) = packing();
    for _ in 0..4 {
        world.fail_attempt(W2, FailureKind::Disk);
        assert_eq!(answer(&mut world).unwrap_err().kind, FailureKind::Disk);
        ask(&mut world, job, "s0-reduce-0");
        world.pause();
    }
}

#[test]
fn a_pack_that_finds_no_worker_fails_in_time() {
    let (mut world, job) = World::running(1, SimJob::new(2, 0));
    world.finish_phase(Phase::Map);
    ["s0-map-0", "s0-map-1"].into_iter().for_each(|task| ask(&mut world, job, task));
    world.workers.clear();
    let kinds = [(); 2].map(|()| answer(&mut world).unwrap_err().kind);
    assert_eq!(kinds, [FailureKind::WorkerLost, FailureKind::NoCapacity]);
}

#[test]
fn several_packs_of_a_job_are_written_side_by_side() {
    let (mut world, job) = finished(SimJob::new(2, 0));
    ["s0-map-0", "s0-map-1"].into_iter().for_each(|task| ask(&mut world, job, task));
    assert_eq!([answer(&mut world), answer(&mut world)], [Ok(()), Ok(())]);
}
