//! Maps that prefer the hosts of their input, and reducers that prefer the worker where they were fetching.

use shufflebox_protocol::api::{LocalityStatus, Policy};
use shufflebox_protocol::failure::FailureKind;
use shufflebox_protocol::ids::{JobId, Phase, StageId, WorkerId};
use shufflebox_protocol::units::Span;

use crate::manual::{W1, W2, W3, W4};
use crate::world::{SimJob, World};

fn on_hosts(maps: u32, hosts: fn(u32) -> Vec<u64>) -> SimJob {
    let mut job = SimJob::new(maps, 0).unspeculated();
    job.stages[0].hosts = hosts;
    job
}

fn locality(world: &World, job: JobId) -> Option<(u32, u32)> {
    let status = world.status(job).stages[0].locality;
    status.map(|LocalityStatus { local_maps, maps_with_hosts }| (local_maps, maps_with_hosts))
}

#[test]
fn every_map_of_a_large_job_runs_on_one_of_its_hosts() {
    let mut world = World::with_workers(40, 2);
    let job = world.submit(on_hosts(800, |map| {
        let mut random = fastrand::Rng::with_seed(map.into());
        (0..3).map(|_| random.u64(1..=40)).collect()
    }));
    world.succeeds(job);
    assert_eq!(locality(&world, job), Some((800, 800)));
}

#[test]
fn a_stage_waits_once_for_a_busy_host_and_then_takes_any_worker() {
    let (mut world, job) = World::running(2, on_hosts(4, |_| vec![1]));
    world.run_for(800);
    assert_eq!(world.tasks(), ["s0-map-0", ""]);
    world.run_for(300);
    assert_eq!(world.tasks(), ["s0-map-0", "s0-map-1"]);
    world.finish_attempt(W2);
    assert_eq!(world.tasks(), ["s0-map-0", "s0-map-2"]);
    world.finish_phase(Phase::Map);
    world.succeeds(job);
    assert_eq!(locality(&world, job), Some((2, 4)));
}

#[test]
fn a_map_does_not_wait_if_no_worker_is_on_its_hosts_or_the_wait_is_off() {
    // The one such map is far down the queue.
    let (world, _) = World::running(2, on_hosts(100, |map| vec![if map == 90 { 7 } else { 1 }]));
    assert_eq!(world.tasks(), ["s0-map-0", "s0-map-90"]);

    let mut world = World::new(0);
    world.configure(|it| it.locality_wait = Span::seconds(0));
    world.add_worker(1, 1);
    world.add_worker(1, 1);
    world.pause();
    world.start(on_hosts(2, |_| vec![1]));
    assert_eq!(world.tasks(), ["s0-map-0", "s0-map-1"]);

    let (world, job) = World::running(1, SimJob::new(1, 0));
    assert_eq!(locality(&world, job), None);
}

#[test]
fn a_job_that_passes_room_over_says_so_and_preempts_nobody() {
    let (mut world, _) = World::running(2, on_hosts(1, |_| vec![1]));
    world.set_policy("b", Policy { weight: 10.0, ..Policy::default() });
    let job = world.start(SimJob { tenant: "b", ..on_hosts(1, |_| vec![1]) });
    assert_eq!(world.status(job).waiting_for.unwrap(), "a free core on a worker that has its input");
    world.run_for(1200);
    assert_eq!(
        (world.tasks(), world.scheduler().totals().attempts_preempted),
        (vec!["s0-map-0".into(); 2], 0)
    );
}

/// Three reducers that are fetching on W1 to W3, from W4.
fn fetching_from_a_fourth_worker() -> (World, JobId) {
    let mut world = World::with_workers(4, 1);
    let mut job = SimJob::new(1, 3).unspeculated();
    job.stages[0].hosts = |_| vec![4];
    let job = world.start(job);
    world.drain(W4);
    world.finish_phase(Phase::Map);
    (world, job)
}

#[test]
fn stopped_reducers_go_back_to_their_workers_which_release_what_they_fetched_at_the_end() {
    let (mut world, job) = fetching_from_a_fourth_worker();
    let before = world.tasks()[..3].to_vec();
    world.leave(W4);
    // A larger worker would otherwise get them all.
    let large = world.add_worker(4, 8);
    world.pause();
    world.finish_phase(Phase::Map);
    assert_eq!((&world.tasks()[..3], world.workers[&large].running.len()), (&before[..], 0));
    let keeps_fetched = |world: &World, id: &WorkerId| !world.workers[id].fetched.is_empty();
    assert!([W1, W2, W3].iter().all(|id| keeps_fetched(&world, id)));
    world.finish_phase(Phase::Reduce);
    assert!(![W1, W2, W3].iter().any(|id| keeps_fetched(&world, id)));
    world.succeeds(job);
}

#[test]
fn what_a_draining_worker_has_fetched_holds_neither_it_nor_the_reducer() {
    let (mut world, job) = fetching_from_a_fourth_worker();
    let large = world.add_worker(4, 8);
    world.drain(W1);
    let stage = StageId { job, stage: 0 };
    world.worker(W1).fetched.insert(stage);
    world.fail_attempt(W1, FailureKind::Stopped);
    assert!(!world.workers.contains_key(&W1) && world.worker(large).runs(Phase::Reduce));
}
