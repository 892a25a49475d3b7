//! The limits that only the scheduler can enforce: a job's totals, a tenant's storage quota, and evictions.

use shufflebox_protocol::api::{AttemptState, JobState};
use shufflebox_protocol::failure::FailureKind;
use shufflebox_protocol::ids::{JobId, Phase, TaskId};
use shufflebox_protocol::spec::{JobSpec, Limit};
use shufflebox_protocol::units::Size;
use shufflebox_protocol::work::TaskResult;

use crate::coordinator::replay;
use crate::manual::{W1, W2, W3};
use crate::scenarios::reducing;
use crate::world::{SimJob, World};

/// Runs the job to its end, and gives the limit that failed it.
fn limit_passed(world: &mut World, job: JobId) -> Option<Limit> {
    world.finish(job).failure.map(|failure| match failure.kind {
        FailureKind::Limit { limit } => limit,
        _ => panic!("{failure:?}"),
    })
}

#[test]
fn a_job_may_reach_each_limit_on_its_totals_but_not_pass_it() {
    fn one_of_each(task: TaskId, result: &mut TaskResult) {
        result.counters.skipped_records = 1;
        result.counters.user.insert(task.to_string(), 1);
        result.files[0].name.insert_str(0, "folder/");
    }
    for limit in [Limit::SkipBadRecords, Limit::OutputBytes, Limit::OutputFiles, Limit::Counters] {
        let mut spec = JobSpec { skip_bad_records: 100, ..JobSpec::default() };
        match limit {
            Limit::SkipBadRecords => spec.skip_bad_records = 3,
            Limit::OutputBytes => spec.limits.output_bytes = Size(3),
            Limit::OutputFiles => spec.limits.output_files = 3,
            _ => spec.limits.counters = 3,
        }
        for (maps, expected) in [(3, None), (10, Some(limit))] {
            let mut world = World::with_workers(1, 1);
            let job =
                world.submit(SimJob { spec: spec.clone(), edit_result: one_of_each, ..SimJob::new(maps, 0) });
            assert_eq!(limit_passed(&mut world, job), expected);
            assert_eq!(world.count(job, Phase::Map, AttemptState::Won), maps.min(4) as usize);
        }
    }
}

#[test]
fn plain_part_files_do_not_count_towards_output_files() {
    let (mut world, mut job) = (World::with_workers(1, 1), SimJob::new(3, 0));
    job.spec.limits.output_files = 1;
    let job = world.submit(job);
    world.succeeds(job);
}

/// A job of maps that write 100 bytes each, and whose tenant has `quota_left`.
fn writer(maps: u32, quota_left: u64) -> SimJob {
    SimJob { task_bytes: 100, quota_left: Some(quota_left), ..SimJob::new(maps, 0) }
}

#[test]
fn a_job_may_fill_its_tenants_quota_but_not_pass_it() {
    for (quota, expected) in [(400, None), (299, Some(Limit::OutputBytes))] {
        let mut world = World::with_workers(2, 1);
        let job = world.submit(writer(4, quota));
        assert_eq!(limit_passed(&mut world, job), expected);
    }
}

#[test]
fn tasks_that_pass_the_quota_together_are_stopped_as_they_write() {
    let mut world = World::with_workers(4, 1);
    let job = world.submit(writer(4, 150).taking(10_000));
    assert!(world.finish(job).failure.unwrap().message.contains("max_stored_bytes"));
    assert_eq!(world.count(job, Phase::Map, AttemptState::Stopped), 4);
    assert!((3750..5000).contains(&world.now), "{} ms", world.now);
}

#[test]
fn the_quota_counts_the_output_of_two_stages_at_most() {
    for (quota, expected) in [(400, None), (299, Some(Limit::OutputBytes))] {
        let mut world = World::with_workers(2, 1);
        let job = world.submit(SimJob { stages: SimJob::with_stages(4, 2, 0).stages, ..writer(0, quota) });
        assert_eq!(limit_passed(&mut world, job), expected);
    }
}

#[test]
fn the_job_that_has_written_most_fails_and_the_others_go_on() {
    let mut world = World::with_workers(5, 1);
    let huge = SimJob { task_bytes: 100_000, ..writer(1, 1000).taking(10_000) };
    let small = world.submit(writer(1, 1000).taking(10_000));
    let large = world.submit(SimJob { task_bytes: 2000, ..huge.clone() });
    let outside_the_home = world.submit(SimJob { quota_left: None, ..huge.clone() });
    let of_another_tenant = world.submit(SimJob { tenant: "b", quota_left: Some(100_000), ..huge });
    assert_eq!(
        [large, small, outside_the_home, of_another_tenant].map(|job| limit_passed(&mut world, job)),
        [Some(Limit::OutputBytes), None, None, None]
    );
}

#[test]
fn a_speculative_attempt_does_not_count_towards_the_quota() {
    let mut world = World::with_workers(2, 1);
    world.worker(W1).extra_slowness = 5;
    let job = world.submit(writer(2, 200).taking(2000));
    assert_eq!(limit_passed(&mut world, job), None);
    assert_eq!(world.scheduler().totals().attempts_speculative, 1);
}

#[test]
fn published_output_counts_until_the_home_is_measured_again() {
    for (is_measured_again, expected) in [(false, Some(Limit::OutputBytes)), (true, None)] {
        let mut world = World::with_workers(2, 1);
        let slow = world.submit(writer(1, 150).taking(200_000));
        let quick = world.submit(writer(1, 150));
        assert_eq!(limit_passed(&mut world, quick), None);
        if is_measured_again {
            world.submit(writer(0, 150));
        }
        // Asking about a finished job brings it back from the journal, with its stale measurement.
        world.run_until("the quick job leaves memory", |world| world.scheduler().job(quick).is_none());
        let replayed = replay(quick, &world.records(quick));
        world.drive(|scheduler, now| scheduler.restore(now, [replayed]));
        assert_eq!(limit_passed(&mut world, slow), expected);
    }
}

#[test]
fn the_quota_holds_after_a_restart() {
    let mut world = World::with_workers(1, 1);
    let job = world.submit(writer(4, 399));
    world.run_for(500);
    world.restart_coordinator();
    assert_eq!(limit_passed(&mut world, job), Some(Limit::OutputBytes));
}

#[test]
fn an_evicted_job_fails_with_that_cause_and_keeps_no_data() {
    let (mut world, job) = reducing();
    let other = world.submit(SimJob::new(2, 0));
    world.evict(W1, job);
    let failure = world.finish(job).failure.unwrap();
    assert_eq!((&failure.message[..], failure.task), ("evicted", None));
    world.run_for(20);
    assert!(world.workers.values().all(|worker| worker.outputs.is_empty()));
    world.succeeds(other);
}

#[test]
fn a_late_eviction_changes_nothing() {
    let (mut world, job) = reducing();
    world.run_until("it publishes", |world| !world.tries_of("publish").is_empty());
    world.evict(W1, job);
    world.evict(W1, JobId(0));
    assert_eq!(world.settle()[&job].state, JobState::Succeeded);
}

#[test]
fn a_restart_takes_the_latest_measurement_of_the_quota() {
    for seed in 0..6 {
        let mut world = World::new(seed);
        let jobs = [0, 1000].map(|quota| world.start(writer(1, quota)));
        world.restart_coordinator();
        world.add_worker(1, 1);
        world.run_for(200);
        world.finish_phase(Phase::Map);
        assert_eq!(jobs.map(|job| limit_passed(&mut world, job)), [None, None]);
    }
}

#[test]
fn output_outside_the_home_or_of_a_cancelled_job_does_not_count() {
    let mut world = World::with_workers(3, 1);
    let counted = world.start(writer(1, 150));
    let cancelled = world.start(writer(2, 150));
    world.finish_attempt(W1);
    let outside = world.submit(SimJob { quota_left: None, ..writer(1, 0) });
    world.finish(outside);
    world.worker(W2).frozen_until = world.now + 1000;
    world.cancel(cancelled);
    world.finish_attempt(W3);
    assert_eq!(limit_passed(&mut world, counted), None);
}

#[test]
fn a_job_that_is_publishing_counts_but_cannot_be_the_one_to_fail() {
    let mut world = World::with_workers(1, 1);
    world.store_faults.insert("publish", FailureKind::StoreUnavailable);
    world.submit(writer(2, 250));
    world.run_for(1000);
    let smaller = world.submit(writer(1, 250));
    world.run_for(1000);
    assert_eq!(world.status(smaller).state, JobState::Failed);
}
