//! Which submissions are accepted: the claims on output folders, and the limits on a tenant's jobs.

use chrono::DateTime;
use shufflebox_coordinator::scheduler::{Effect, Record, Rejection, Scheduler};
use shufflebox_protocol::api::Policy;
use shufflebox_protocol::ids::JobId;
use shufflebox_protocol::spec::JobSpec;
use shufflebox_protocol::store::Location;

use crate::coordinator::replay;
use crate::model;
use crate::world::{SimJob, World};

fn at(store: &str, path: &str) -> Location {
    Location { store: store.into(), path: path.into() }
}

/// Submits a job that writes to `output`, and says whether it is accepted.
fn claim(world: &mut World, id: JobId, output: Location, overwrite_partitions: bool) -> bool {
    let mut submission = model::submission(id, "a", JobSpec { overwrite_partitions, ..JobSpec::default() });
    submission.output = output;
    world.drive(|scheduler, now| scheduler.submit(now, id, submission)).unwrap().is_ok()
}

#[test]
fn jobs_share_an_output_only_if_both_overwrite_partitions_of_the_same_table() {
    for (first_overwrites, second_overwrites, path, is_accepted) in [
        (true, true, "table", true),
        (true, true, "table/dt=2", false),
        (true, false, "table", false),
        (false, true, "table", false),
    ] {
        let mut world = World::new(0);
        assert!(claim(&mut world, JobId(1), at("store", "table"), first_overwrites));
        assert_eq!(claim(&mut world, JobId(2), at("store", path), second_overwrites), is_accepted);
    }
}

#[test]
fn a_job_is_the_claimant_of_paths_above_and_below_its_output_in_its_own_store() {
    let mut world = World::new(0);
    assert!(claim(&mut world, JobId(1), at("store", "out/a"), false));
    let paths = [("store", "out"), ("store", "out/a/part"), ("store", "out/b"), ("other", "out/a")];
    assert_eq!(
        paths.map(|(store, path)| world.scheduler().claimant(&at(store, path))),
        [Some(JobId(1)), Some(JobId(1)), None, None]
    );
}

#[test]
fn a_tenant_with_no_queue_is_refused_only_once_its_own_jobs_reach_its_limit() {
    let mut world = World::new(0);
    world.set_policy("a", Policy { max_running_jobs: 1, max_queued_jobs: 0, ..Policy::default() });
    world.submit(SimJob { tenant: "b", ..SimJob::new(1, 0) });
    assert!(world.try_submit(SimJob::new(1, 0)).is_ok());
    assert_eq!(world.try_submit(SimJob::new(1, 0)), Err(Rejection::QueueFull(0)));
}

#[test]
fn a_job_is_active_before_any_of_its_tasks_runs() {
    let mut world = World::new(0);
    let job = world.submit(SimJob::new(1, 0));
    assert_eq!(world.scheduler().active_jobs().map(|job| job.id).collect::<Vec<_>>(), [job]);
}

#[test]
fn a_job_whose_tasks_have_all_won_commits_at_the_time_it_is_restored() {
    let mut world = World::with_workers(1, 1);
    let job = world.submit(SimJob::new(1, 0));
    world.finish(job);
    let records = world.records(job);
    let commit = records.iter().position(|entry| matches!(entry.record, Record::Decided(_))).unwrap();

    let epoch = world.scheduler().epoch();
    let mut scheduler = Scheduler::new(world.settings.clone(), epoch, "secret".into(), DateTime::UNIX_EPOCH);
    scheduler.restore(world.time(), [replay(job, &records[..commit])]);
    assert!(scheduler.job(job).unwrap().is_publishing());
    let effects = scheduler.take_effects();
    assert!(matches!(&effects[0], Effect::Record { entry, .. } if entry.at == world.time()), "{effects:?}");
}
