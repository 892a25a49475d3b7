//! Maps that prefer the hosts of their input, and reducers that prefer the worker where they were fetching.

use shufflebox_protocol::api::{AttemptState, LocalityStatus, Policy};
use shufflebox_protocol::failure::FailureKind;
use shufflebox_protocol::ids::{JobId, Phase, StageId, WorkerId};
use shufflebox_protocol::units::{Size, Span};

use crate::manual::{W1, W2, W3, W4};
use crate::model::StageShape;
use crate::world::{SimJob, World};

fn on_hosts(maps: u32, hosts: fn(u32) -> Vec<u64>) -> SimJob {
    let mut job = SimJob::new(maps, 0).unspeculated();
    job.stages[0].hosts = hosts;
    job
}

/// Workers of one core, for which tasks wait this many seconds.
fn with_locality_wait(workers: usize, seconds: u64) -> World {
    let mut world = World::new(0);
    world.configure(|it| it.locality_wait = Span::seconds(seconds));
    (0..workers).for_each(|_| _ = world.add_worker(1, 1));
    world.pause();
    world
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
fn maps_take_their_hosts_in_turn() {
    let mut world = World::with_workers(2, 4);
    world.start(on_hosts(4, |map| if map < 2 { vec![1, 2] } else { vec![1] }));
    assert_eq!(world.tasks(), ["s0-map-0 s0-map-2 s0-map-3", "s0-map-1"]);
}

#[test]
fn a_waiting_map_starts_as_soon_as_its_host_has_room() {
    let (mut world, _) = World::running(2, on_hosts(2, |_| vec![1]));
    world.finish_attempt(W1);
    assert_eq!(world.tasks(), ["s0-map-1", ""]);
}

#[test]
fn a_map_does_not_take_room_on_its_host_that_is_kept_for_a_larger_container() {
    let mut world = World::with_workers(1, 2);
    world.add_worker(1, 1);
    world.start(on_hosts(3, |_| vec![1]));
    let mut large = SimJob::new(1, 0);
    large.spec.memory = Size::gib(2);
    world.start(large);
    world.finish_attempt(W1);
    assert_eq!(world.tasks(), ["s0-map-1", ""]);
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
fn a_map_does_not_wait_if_no_worker_is_on_its_hosts() {
    // The one such map is far down the queue.
    let (mut world, _) = World::running(3, on_hosts(100, |map| vec![if map == 90 { 7 } else { 1 }]));
    assert_eq!(world.tasks(), ["s0-map-0", "", "s0-map-90"]);
    world.fail_attempt(W3, FailureKind::StoreUnavailable);
    assert_eq!(world.tasks(), ["s0-map-0", "s0-map-90", ""]);
}

#[test]
fn a_map_does_not_wait_for_a_host_that_is_too_small_for_it() {
    let mut world = World::new(0);
    for gib in [2, 1, 2] {
        world.add_worker(1, gib);
    }
    let mut job = on_hosts(100, |map| vec![if map == 90 { 2 } else { 1 }]);
    job.spec.memory = Size::gib(2);
    world.start(job);
    assert_eq!(world.tasks(), ["s0-map-0", "", "s0-map-90"]);
}

#[test]
fn with_the_wait_off_all_maps_start_at_once() {
    let mut world = with_locality_wait(2, 0);
    let job = world.submit(on_hosts(2, |_| vec![1]));
    let running = |world: &World| world.count(job, Phase::Map, AttemptState::Running);
    world.run_until("a map starts", |world| running(world) > 0);
    assert_eq!(running(&world), 2);
}

#[test]
fn a_stage_whose_maps_have_no_hosts_reports_no_locality() {
    let (world, job) = World::running(1, SimJob::new(1, 0));
    assert_eq!(locality(&world, job), None);
}

/// Two stages that run side by side. The first has maps that prefer host 1, and the second has one map with no hosts.
fn beside_a_stage_without_hosts(maps: u32) -> SimJob {
    let mut job = on_hosts(maps, |_| vec![1]);
    job.stages.push(StageShape { reads: Some(Vec::new()), ..StageShape::new(0, 1, 0) });
    job
}

#[test]
fn a_stage_does_not_use_up_its_wait_while_only_another_stage_passes_room_over() {
    let (mut world, _) = World::running(2, beside_a_stage_without_hosts(1));
    world.fail_attempt(W2, FailureKind::StoreUnavailable);
    world.run_for(2000);
    // An urgent job takes the host from the first stage's map, whose wait begins only now.
    let mut urgent = on_hosts(1, |_| vec![1]);
    urgent.spec.priority = 1;
    let urgent = world.start(urgent);
    world.fail_attempt(W1, FailureKind::Stopped);
    assert_eq!((world.count(urgent, Phase::Map, AttemptState::Running), &world.tasks()[1][..]), (1, ""));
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

#[test]
fn a_job_whose_room_has_gone_to_another_says_that_it_waits_for_any_core() {
    let (mut world, _) = World::running(2, on_hosts(1, |_| vec![1]));
    let job = world.start(on_hosts(1, |_| vec![1]));
    world.start(SimJob { tenant: "b", ..SimJob::new(1, 0) });
    assert_eq!(world.status(job).waiting_for.unwrap(), "a free core with 512 MiB of memory");
}

#[test]
fn a_map_that_avoids_the_only_free_worker_is_not_said_to_wait_for_its_input() {
    for job in [SimJob::new(1, 0), on_hosts(1, |_| vec![1])] {
        let (mut world, _) = World::running(2, on_hosts(1, |_| vec![1]));
        let job = world.start(job);
        world.run_until("it runs", |world| world.workers[&W2].runs(Phase::Map));
        world.fail_attempt(W2, FailureKind::StoreUnavailable);
        assert_eq!(world.status(job).waiting_for.unwrap(), "a free core with 512 MiB of memory");
    }
}

#[test]
fn a_job_that_preempts_gives_up_its_wait_and_takes_the_room() {
    let mut world = with_locality_wait(3, 60);
    world.start(on_hosts(2, |_| vec![1]));
    world.start(SimJob { tenant: "b", ..SimJob::new(2, 0) });
    world.set_policy("a", Policy { weight: 10.0, ..Policy::default() });
    world.run_for(2000);
    assert_eq!(world.tasks(), ["s0-map-0", "s0-map-1", "s0-map-0"]);
    assert_eq!(world.scheduler().totals().attempts_preempted, 1);
}

#[test]
fn a_stage_whose_maps_have_all_started_does_not_keep_its_job_from_preempting() {
    let mut world = with_locality_wait(4, 60);
    world.set_policy("a", Policy { weight: 10.0, ..Policy::default() });
    world.start(SimJob { tenant: "b", ..SimJob::new(2, 0) });
    world.start(beside_a_stage_without_hosts(2));
    // The first stage passes W2 over, and then gets its host. The second stage's map avoids W2.
    world.fail_attempt(W2, FailureKind::StoreUnavailable);
    world.finish_attempt(W1);
    world.run_for(1000);
    assert_eq!(world.tasks()[2], "s1-map-0");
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
fn a_reducer_waits_for_its_worker_anew_each_time_that_it_is_stopped() {
    let (mut world, _) = World::running(4, SimJob::new(1, 1));
    world.finish_phase(Phase::Map);
    let reducer = |world: &World| world.workers.iter().find(|(_, it)| it.runs(Phase::Reduce)).map(|it| *it.0);
    for (from, mut urgent, to) in [(W4, on_hosts(1, |_| vec![4]), W3), (W3, on_hosts(1, |_| vec![3]), W2)] {
        // An urgent job takes the reducer's worker as soon as that is free.
        urgent.spec.priority = 1;
        world.start(urgent);
        world.fail_attempt(from, FailureKind::Stopped);
        world.run_for(800);
        assert_eq!(reducer(&world), None);
        world.run_for(300);
        assert_eq!(reducer(&world), Some(to));
    }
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

#[test]
fn a_map_with_no_worker_on_its_hosts_takes_one_that_another_map_avoids() {
    let hosts = |map| match map {
        0 => vec![1],
        90 => vec![7],
        _ => vec![2],
    };
    let (mut world, _) = World::running(2, on_hosts(100, hosts));
    world.fail_attempt(W1, FailureKind::StoreUnavailable);
    assert_eq!(world.tasks(), ["s0-map-90", "s0-map-1"]);
}
