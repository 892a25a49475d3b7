//! Which worker a task goes to, what a job says when there is none, and where reducers are told to fetch.

use std::sync::Arc;

use shufflebox_protocol::api::JobState;
use shufflebox_protocol::ids::{JobId, Phase, StageId, WorkerId};
use shufflebox_protocol::units::Size;
use shufflebox_protocol::work::Poll;

use crate::manual::{ENDLESS, W1, W2};
use crate::world::{SimJob, World};

fn needing(mib: u64, maps: u32) -> SimJob {
    let mut job = SimJob::new(maps, 0);
    job.spec.memory = Size::mib(mib);
    job
}

fn on_hosts(maps: u32, hosts: fn(u32) -> Vec<u64>) -> SimJob {
    let mut job = SimJob::new(maps, 0);
    job.stages[0].hosts = hosts;
    job
}

/// The workers on which the job's maps have started, in that order.
fn map_workers(world: &World, job: JobId) -> Vec<WorkerId> {
    world.attempts(job).iter().filter(|it| it.task.phase == Phase::Map).map(|it| it.worker).collect()
}

#[test]
fn maps_spread_over_the_hosts_that_have_their_input() {
    let mut world = World::with_workers(2, 4);
    world.start(on_hosts(4, |_| vec![1, 2]));
    assert_eq!([W1, W2].map(|id| world.worker(id).running.len()), [2, 2]);
}

#[test]
fn a_host_is_still_preferred_after_one_of_its_two_workers_leaves() {
    let mut world = World::with_workers(2, 1);
    for leaving in [false, true] {
        let neighbour = Poll { worker: WorkerId(9), leaving, ..world.next_poll(W1) };
        world.drive(|scheduler, now| scheduler.poll(now, neighbour));
    }
    world.poll(W1);
    let job = world.start(on_hosts(1, |_| vec![1]));
    assert_eq!(map_workers(&world, job), [W1]);
}

#[test]
fn each_job_with_large_containers_has_its_own_worker_kept_for_it() {
    for (large_jobs, expected) in [(1, 2), (2, 1)] {
        let mut world = World::with_workers(3, 2);
        world.start(needing(512, 3));
        for _ in 0..large_jobs {
            world.start(needing(2048, 1));
        }
        let small = world.start(needing(512, 9));
        assert_eq!(map_workers(&world, small).len(), expected);
    }
}

#[test]
fn room_that_is_kept_for_another_job_does_not_begin_the_wait_for_a_host() {
    let mut world = World::with_workers(2, 2);
    world.start(needing(512, 3));
    let job = world.submit(on_hosts(1, |_| vec![2]).taking(ENDLESS));
    let large = world.start(needing(2048, 1));
    world.run_for(2000);
    world.cancel(large);
    world.finish_attempt(W2);
    assert_eq!(map_workers(&world, job), [W2]);
}

#[test]
fn a_job_that_fits_on_no_worker_holds_up_no_other() {
    let mut world = World::with_workers(1, 4);
    world.start(needing(8192, 1));
    let job = world.start(needing(512, 4));
    assert_eq!(map_workers(&world, job), [W1; 4]);
}

#[test]
fn a_job_whose_last_task_runs_on_a_draining_worker_lacks_no_capacity() {
    let (mut world, job) = World::running(1, SimJob::new(1, 0));
    world.drain(W1);
    world.run_for(110_000);
    assert_eq!(world.status(job).state, JobState::Running);
}

#[test]
fn a_job_says_so_if_the_only_worker_has_a_bad_certificate() {
    let mut world = World::with_workers(1, 1);
    let poll = Poll { bad_certificate: true, ..world.next_poll(W1) };
    world.drive(|scheduler, now| scheduler.poll(now, poll));
    let job = world.submit(SimJob::new(1, 0));
    assert!(world.status(job).waiting_for.unwrap().starts_with("a worker whose certificate covers the host"));
}

#[test]
fn sources_are_listed_once_every_map_has_won_and_all_reducers_share_the_list() {
    let (mut world, job) = World::running(2, SimJob::new(2, 2));
    let sources =
        |world: &mut World| world.drive(|scheduler, _| scheduler.sources(StageId { job, stage: 0 })).unwrap();
    world.finish_attempt(W1);
    assert!(sources(&mut world).is_none());
    world.finish_attempt(W2);
    let [first, second] = [(); 2].map(|()| sources(&mut world).unwrap());
    assert_eq!(first.workers().iter().map(|source| source.worker).collect::<Vec<_>>(), [W1, W2]);
    assert!(Arc::ptr_eq(&first, &second));
}
