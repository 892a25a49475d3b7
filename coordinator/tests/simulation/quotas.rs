//! What is left of a tenant's storage quota once a job has ended, or its home is measured again.

use shufflebox_coordinator::scheduler::Findings;
use shufflebox_protocol::api::JobState;
use shufflebox_protocol::ids::JobId;
use shufflebox_protocol::units::Size;

use crate::manual::{W1, W2};
use crate::model;
use crate::world::{SimJob, World};

/// A job whose maps write 100 bytes each, and whose tenant has 1,000 left.
fn writer(stages: usize, maps: u32) -> SimJob {
    SimJob { task_bytes: 100, quota_left: Some(1000), ..SimJob::with_stages(stages, maps, 0) }
}

fn incremental(mut job: SimJob) -> SimJob {
    job.spec.incremental = true;
    job.edit_result = |_, result| result.files.iter_mut().for_each(|file| file.size = 100);
    job
}

/// Runs a job that writes to the home, in place of an earlier output of `replaced_bytes`.
fn run(world: &mut World, job: SimJob, replaced_bytes: u64) -> JobState {
    let id = JobId(world.random.u64(..));
    let mut submission = model::submission(id, job.tenant, job.spec.clone());
    let quota_left = job.quota_left.map(Size);
    submission.findings = Findings { writes_home: true, quota_left, replaced_bytes, ..Findings::default() };
    world.jobs.insert(id, job);
    world.drive(|scheduler, now| scheduler.submit(now, id, submission)).unwrap().unwrap();
    world.finish(id).state
}

/// Checks that a job which brings no new measurement may write this much, and not a byte more.
#[track_caller]
fn assert_room(world: &mut World, bytes: u64) {
    let states =
        [bytes + 1, bytes].map(|task_bytes| run(world, SimJob { task_bytes, ..SimJob::new(1, 0) }, 0));
    assert_eq!(states, [JobState::Failed, JobState::Succeeded], "the room is not {bytes} bytes");
}

fn measure(world: &mut World, left: Option<Size>) {
    world.drive(|scheduler, now| scheduler.set_quota_left(now, &"a".parse().unwrap(), left));
}

#[test]
fn a_job_that_succeeds_takes_room_for_what_it_keeps_and_frees_what_it_replaces() {
    for (job, kept) in [(writer(2, 1), 100), (incremental(writer(2, 1)), 200)] {
        let mut world = World::with_workers(1, 1);
        assert_eq!(run(&mut world, job, 30), JobState::Succeeded);
        assert_room(&mut world, 1000 + 30 - kept);
    }
}

#[test]
fn a_plan_frees_no_room() {
    let (mut world, mut job) = (World::with_workers(1, 1), writer(1, 0));
    job.spec.plan_only = true;
    assert_eq!(run(&mut world, job, 30), JobState::Succeeded);
    assert_room(&mut world, 1000);
}

#[test]
fn data_that_is_kept_for_replay_takes_room_until_it_is_cleaned_up() {
    for (pause, room) in [(0, 900), (4000, 1000)] {
        let mut world = World::with_workers(1, 1);
        assert_eq!(run(&mut world, writer(2, 1).with_bug("s1-map-0"), 30), JobState::Failed);
        world.run_for(pause);
        assert_room(&mut world, room);
    }
}

#[test]
fn the_results_of_a_failed_incremental_job_count_once_unless_it_failed_for_lack_of_room() {
    for (job, room) in [(writer(2, 1).with_bug("s1-map-0"), 900), (writer(1, 11), 1000)] {
        let mut world = World::with_workers(1, 1);
        assert_eq!(run(&mut world, incremental(job), 30), JobState::Failed);
        assert_room(&mut world, room);
    }
}

#[test]
fn a_new_measurement_replaces_the_last_or_lifts_the_quota() {
    let mut world = World::with_workers(1, 1);
    run(&mut world, writer(1, 1), 0);
    measure(&mut world, Some(Size(50)));
    assert_room(&mut world, 50);
    measure(&mut world, None);
    assert_eq!(run(&mut world, SimJob { quota_left: None, ..writer(1, 20) }, 0), JobState::Succeeded);
}

#[test]
fn a_lowered_quota_fails_a_job_only_once_more_is_written_to_the_home() {
    let (mut world, job) = World::running(2, writer(1, 2).unspeculated());
    world.finish_attempt(W1);
    measure(&mut world, Some(Size(50)));
    let outside = world.submit(SimJob { quota_left: None, ..writer(1, 1) });
    world.finish(outside);
    assert_eq!(world.status(job).state, JobState::Running);
    world.finish_attempt(W2);
    assert_eq!(world.status(job).state, JobState::Failed);
}
