//! How a job ends: cancelling, publishing, discarding and cleaning up.

use shufflebox_coordinator::scheduler::Rejection;
use shufflebox_protocol::api::JobState;
use shufflebox_protocol::failure::FailureKind;
use shufflebox_protocol::ids::JobId;

use crate::manual::{W1, W2};
use crate::world::{Millis, SimJob, World};

fn try_cancel(world: &mut World, job: JobId) -> Result<(), Rejection> {
    world.drive(|scheduler, now| scheduler.cancel(now, job)).unwrap()
}

#[test]
fn cancelling_a_job_again_is_no_error() {
    let (mut world, job) = World::running(1, SimJob::new(1, 0));
    world.cancel(job);
    assert_eq!(try_cancel(&mut world, job), Ok(()));
    assert_eq!(world.finish(job).state, JobState::Cancelled);
    assert_eq!(try_cancel(&mut world, job), Ok(()));
}

#[test]
fn a_job_that_has_succeeded_or_failed_cannot_be_cancelled() {
    let mut world = World::with_workers(1, 1);
    for job in [SimJob::new(1, 0), SimJob::new(1, 0).with_bug("s0-map-0")] {
        let job = world.submit(job);
        world.finish(job);
        assert_eq!(try_cancel(&mut world, job), Err(Rejection::Ended));
    }
}

#[test]
fn a_job_is_publishing_from_its_commit_until_its_output_is_there() {
    let (mut world, job) = World::running(1, SimJob::new(1, 0));
    let is_publishing = |world: &World| world.scheduler().job(job).unwrap().is_publishing();
    assert!(!is_publishing(&world));
    world.store_faults.insert("publish", FailureKind::StoreUnavailable);
    world.finish_attempt(W1);
    assert!(is_publishing(&world));
    world.store_faults.clear();
    world.finish(job);
    assert!(!is_publishing(&world));
}

#[test]
fn an_incremental_job_that_fails_keeps_what_it_has_finished() {
    let mut world = World::with_workers(1, 1);
    let mut job = SimJob::new(2, 0).with_bug("s0-map-1");
    job.spec.incremental = true;
    let job = world.submit(job);
    world.finish(job);
    assert_eq!((world.tries_of("keep and discard").len(), world.tries_of("discard").len()), (1, 0));
}

/// A job whose last map runs on both of two workers. The first worker does nothing for the next 500 ms.
fn with_a_frozen_twin() -> (World, JobId) {
    let (mut world, job) = World::running(2, SimJob::new(2, 0));
    world.finish_attempt(W1);
    world.run_until("the slow map has a twin", |world| world.tasks() == ["s0-map-0", "s0-map-0"]);
    world.worker(W1).frozen_until = world.now + 500;
    (world, job)
}

#[test]
fn a_stopped_twin_that_may_still_write_delays_the_clean_up_but_not_the_output() {
    let (mut world, job) = with_a_frozen_twin();
    world.finish_attempt(W2);
    assert_eq!((world.status(job).state, world.tries_of("clean up").len()), (JobState::Succeeded, 0));
    world.run_for(500);
    assert_eq!(world.tries_of("clean up").len(), 1);
}

#[test]
fn a_publishing_job_does_not_say_that_it_waits_for_a_stopped_twin() {
    let (mut world, job) = with_a_frozen_twin();
    world.journal_away_until = Millis::MAX;
    world.finish_attempt(W2);
    assert!(world.scheduler().job(job).unwrap().is_publishing());
    assert_eq!(world.status(job).waiting_for, None);
}
