//! What a job does when the store fails one of its operations.

use shufflebox_protocol::api::JobState;
use shufflebox_protocol::failure::FailureKind;
use shufflebox_protocol::ids::JobId;
use shufflebox_protocol::units::Span;

use crate::world::{Millis, SimJob, World};

const STORE_TIMEOUT: Millis = 30_000;
/// The longest pause between two tries, and a tick.
const LONGEST_PAUSE: Millis = 10_000 + 110;

/// A small job, at the moment when the store has first failed this operation of it.
fn failing(operation: &'static str, kind: FailureKind, publish_timeout: Option<Span>) -> (World, JobId) {
    let mut world = World::with_workers(1, 1);
    world.configure(|it| (it.store_timeout, it.publish_timeout) = (Span::seconds(30), publish_timeout));
    world.store_faults.insert(operation, kind);
    let job = world.submit(SimJob::new(1, 1));
    world.run_until("the operation fails", |world| !world.tries_of(operation).is_empty());
    (world, job)
}

#[test]
fn publishing_outlasts_an_outage_or_a_full_disk_and_says_why_it_waits() {
    for kind in [FailureKind::StoreUnavailable, FailureKind::Disk] {
        let (mut world, job) = failing("publish", kind, None);
        for _ in 0..100 {
            let status = world.status(job);
            assert_eq!((status.state, status.failure), (JobState::Running, None));
            assert_eq!(status.waiting_for.unwrap(), "a store: cannot publish");
            world.run_for(STORE_TIMEOUT / 30);
        }
        world.store_faults.clear();
        assert_eq!(world.finish(job).waiting_for, None);
        world.succeeds(job);
    }
}

#[test]
fn the_pause_between_tries_grows_to_ten_seconds() {
    let (mut world, _) = failing("publish", FailureKind::StoreUnavailable, None);
    world.run_for(60_000);
    let pauses: Vec<_> = world.tries_of("publish").windows(2).map(|pair| pair[1] - pair[0]).collect();
    assert!((200..=310).contains(&pauses[0]), "{pauses:?}");
    assert!((10_000..=LONGEST_PAUSE).contains(pauses.last().unwrap()), "{pauses:?}");
}

#[test]
fn publishing_gives_up_after_publish_timeout() {
    let (mut world, job) = failing("publish", FailureKind::StoreUnavailable, Some(Span::seconds(5)));
    let start = world.now;
    assert_eq!(world.finish(job).failure.unwrap().message, "cannot publish");
    assert!((5000..11_000).contains(&(world.now - start)), "{} ms", world.now - start);
    assert_eq!(world.settle()[&job].state, JobState::Failed);
}

#[test]
fn a_store_that_refuses_the_commit_fails_the_job_at_once() {
    let (mut world, job) = failing("publish", FailureKind::StoreRefused, None);
    assert_eq!(world.settle()[&job].failure.as_ref().unwrap().kind, FailureKind::StoreRefused);
    assert_eq!((world.tries_of("publish").len(), world.tries_of("discard").len()), (1, 1));
}

#[test]
fn planning_waits_out_an_outage_for_store_timeout_and_nothing_else() {
    let (mut world, job) = failing("plan", FailureKind::StoreUnavailable, None);
    let start = world.now;
    assert_eq!(world.finish(job).failure.unwrap().message, "cannot plan");
    assert!((STORE_TIMEOUT..STORE_TIMEOUT + LONGEST_PAUSE).contains(&(world.now - start)));

    let (mut world, job) = failing("plan", FailureKind::Disk, None);
    assert_eq!(world.finish(job).failure.unwrap().kind, FailureKind::Disk);
    assert_eq!(world.tries_of("plan").len(), 1);
}

#[test]
fn clean_up_waits_out_an_outage_for_store_timeout_and_nothing_else() {
    for (kind, longest) in [(FailureKind::StoreUnavailable, STORE_TIMEOUT), (FailureKind::StoreRefused, 0)] {
        let (mut world, job) = failing("clean up", kind, None);
        world.run_for(STORE_TIMEOUT + LONGEST_PAUSE);
        world.succeeds(job);
        let tries = world.tries_of("clean up");
        assert!((longest..=longest * 4 / 3).contains(&(tries.last().unwrap() - tries[0])), "{tries:?}");
    }
}

#[test]
fn a_cancelled_job_does_not_wait_for_a_store_that_is_down() {
    let (mut world, job) = failing("plan", FailureKind::StoreUnavailable, None);
    world.store_faults.insert("discard", FailureKind::StoreUnavailable);
    world.run_for(20_000);
    world.cancel(job);
    world.run_for(20);
    assert_eq!(world.status(job).state, JobState::Cancelled);
}

#[test]
fn each_operation_has_its_own_time_to_keep_failing() {
    for (first, second) in [("plan", "start a stage"), ("publish", "clean up")] {
        let (mut world, _) = failing(first, FailureKind::StoreUnavailable, None);
        world.run_for(20_000);
        world.store_faults = [(second, FailureKind::StoreUnavailable)].into();
        world.run_for(2 * STORE_TIMEOUT);
        let tries = world.tries_of(second);
        assert!(tries.last().unwrap() - tries[0] >= STORE_TIMEOUT, "{tries:?}");
    }
}
