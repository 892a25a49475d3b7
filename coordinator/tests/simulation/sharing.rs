//! How tenants and jobs share a cluster.

use shufflebox_coordinator::scheduler::Rejection;
use shufflebox_protocol::api::{JobState, Policy};
use shufflebox_protocol::ids::{JobId, Phase};
use shufflebox_protocol::spec::JobSpec;
use shufflebox_protocol::units::Size;

use crate::world::{SimJob, World};

/// Its tasks outlast the test, so only preemption moves its containers.
fn endless(tenant: &'static str, mib: u64) -> SimJob {
    let spec = JobSpec { memory: Size::mib(mib), ..JobSpec::default() };
    SimJob { tenant, spec, task_time: 1_000_000..1_000_001, ..SimJob::new(200, 0) }
}

fn busy(tenant: &'static str, mib: u64) -> SimJob {
    SimJob { task_time: 1000..3000, stages: SimJob::new(5000, 0).stages, ..endless(tenant, mib) }
}

#[track_caller]
fn assert_shares(world: &World, expected: &[f64]) {
    let shares: Vec<_> = world.scheduler().shares().iter().map(|tenant| tenant.share).collect();
    let is_close =
        shares.iter().zip(expected).all(|(share, expected)| (share - expected).abs() <= 0.05 * expected);
    assert!(is_close && shares.len() == expected.len(), "{shares:?}, not {expected:?}");
}

fn running_maps(world: &World, job: JobId) -> u32 {
    let status = world.status(job);
    status
        .stages
        .iter()
        .flat_map(|stage| &stage.phases)
        .filter(|it| it.phase == Phase::Map)
        .map(|it| it.running)
        .sum()
}

#[test]
fn shares_settle_within_five_percent_of_the_weights() {
    for job in [endless, busy] {
        let mut world = World::with_workers(30, 4);
        for (tenant, weight) in [("a", 1.0), ("b", 2.0), ("c", 3.0)] {
            world.set_policy(tenant, Policy { weight, ..Policy::default() });
            world.submit(job(tenant, 512));
            world.run_for(3000);
        }
        let preempted = world.scheduler().totals().attempts_preempted;
        for _ in 0..10 {
            assert_shares(&world, &[1.0 / 6.0, 2.0 / 6.0, 3.0 / 6.0]);
            world.run_for(500);
        }
        assert_eq!(world.scheduler().totals().attempts_preempted, preempted, "settled shares stay put");
    }
}

#[test]
fn a_share_is_of_the_resource_that_a_tenant_uses_most() {
    // The example of the paper that introduced it: each gets two thirds, one of cores and one of memory.
    let mut world = World::with_workers(1, 120);
    world.submit(endless("a", 512));
    world.submit(endless("b", 2048));
    world.run_for(5000);
    assert_shares(&world, &[2.0 / 3.0, 2.0 / 3.0]);
}

#[test]
fn a_guarantee_beats_weights_and_is_lent_out_when_idle() {
    let mut world = World::with_workers(5, 2);
    world.set_policy("a", Policy { weight: 100.0, ..Policy::default() });
    world.set_policy("b", Policy { guaranteed_share: 0.3, ..Policy::default() });
    world.submit(endless("a", 512));
    world.run_for(1000);
    assert_shares(&world, &[1.0, 0.0]);
    world.submit(endless("b", 512));
    world.run_for(3000);
    assert_shares(&world, &[0.7, 0.3]);
    let preempted = world.scheduler().totals().attempts_preempted;
    world.run_for(10_000);
    assert_eq!(world.scheduler().totals().attempts_preempted, preempted);
}

#[test]
fn a_maximum_holds_on_an_idle_cluster() {
    let mut world = World::with_workers(5, 2);
    world.set_policy("a", Policy { max_share: 0.3, ..Policy::default() });
    world.submit(endless("a", 512));
    world.run_for(1000);
    let second = world.submit(endless("a", 512));
    world.run_for(1000);
    assert_shares(&world, &[0.3]);
    assert_eq!(world.status(second).waiting_for.unwrap(), "room within the tenant's max_share of 0.3");
}

#[test]
fn a_maximum_below_one_container_still_allows_one() {
    let mut world = World::with_workers(2, 1);
    world.set_policy("a", Policy { max_share: 0.1, ..Policy::default() });
    world.start(SimJob::new(2, 0));
    assert_eq!(world.tasks(), ["", "s0-map-0"]);
}

#[test]
fn a_small_job_runs_within_two_seconds_on_a_full_cluster() {
    for (workers, cores) in [(1, 2), (2, 1), (10, 4)] {
        let mut world = World::with_workers(workers, cores);
        world.submit(endless("a", 512));
        world.run_for(1000);
        let small = world.submit(SimJob { tenant: "b", ..SimJob::new(1, 1) });
        let waited = world.run_until("its map runs", |world| running_maps(world, small) > 0);
        assert!(waited < 2000, "{waited} ms");
        assert_eq!(world.finish(small).state, JobState::Succeeded);
        assert!(world.scheduler().totals().attempts_preempted <= 3, "one for each phase at most");
    }
}

#[test]
fn small_containers_do_not_starve_a_large_one() {
    for tenant in ["a", "b"] {
        let mut world = World::with_workers(2, 4);
        let small = world.submit(busy("a", 1024));
        world.run_for(1000);
        let large = world.submit(SimJob { stages: SimJob::new(3, 1).stages, ..busy(tenant, 4096) });
        assert_eq!(world.finish(large).state, JobState::Succeeded);
        assert!(world.now < 60_000 && running_maps(&world, small) > 0, "{} ms", world.now);
    }
}

#[test]
fn within_a_tenant_priority_goes_first_and_equals_share() {
    let mut world = World::with_workers(4, 2);
    let jobs = [0, 1, 1].map(|priority| {
        let job = busy("a", 512);
        world.submit(SimJob { spec: JobSpec { priority, ..job.spec }, ..job })
    });
    world.run_for(10_000);
    assert_eq!(jobs.map(|job| running_maps(&world, job)), [0, 4, 4]);
}

#[test]
fn jobs_past_a_tenants_quota_queue_and_then_are_refused() {
    let mut world = World::with_workers(4, 2);
    world.set_policy("a", Policy { max_running_jobs: 1, max_queued_jobs: 1, ..Policy::default() });
    let [first, second] = [(); 2].map(|()| world.submit(SimJob::new(1, 1)));
    assert_eq!(world.try_submit(SimJob::new(1, 1)), Err(Rejection::QueueFull(1)));
    world.submit(SimJob { tenant: "b", ..SimJob::new(1, 1) });
    world.run_for(100);
    assert_eq!(world.status(second).state, JobState::Queued);
    assert!(world.status(second).waiting_for.unwrap().contains("max_running_jobs is 1"));
    assert!(world.finish(first).finished_at <= world.finish(second).started_at);
}

#[test]
fn usage_counts_every_container_and_survives_a_restart() {
    let mut world = World::with_workers(2, 2);
    let job = world.submit(SimJob { task_time: 10_000..10_001, ..SimJob::new(4, 2) });
    world.settle();
    let usage = world.scheduler().job(job).unwrap().usage().unwrap();
    assert!((60.0..60.2).contains(&usage.core_seconds), "{usage:?}");
    assert_eq!(usage.memory_gib_seconds, usage.core_seconds / 2.0);
}

#[test]
fn queued_jobs_start_by_priority_and_then_by_age_as_soon_as_the_limit_rises() {
    let mut world = World::with_workers(1, 8);
    let limit = |max_running_jobs| Policy { max_running_jobs, ..Policy::default() };
    world.set_policy("a", limit(1));
    let jobs = [0, 0, 0, 0, 0, 1].map(|priority| {
        world.start(SimJob { spec: JobSpec { priority, ..JobSpec::default() }, ..SimJob::new(1, 0) })
    });
    for (running, next) in (2..).zip([5, 1, 2, 3, 4]) {
        world.run_for(7);
        world.set_policy("a", limit(running));
        assert_eq!(world.status(jobs[next]).started_at, Some(world.time()));
    }
}

#[test]
fn equal_tenants_and_equal_jobs_take_turns_on_one_core() {
    for tenant in ["a", "b"] {
        let mut world = World::with_workers(1, 1);
        let first = world.submit(SimJob::new(10, 0));
        world.run_for(1);
        let second = world.submit(SimJob { tenant, ..SimJob::new(10, 0) });
        world.run_for(2000);
        assert!(world.attempts(first).len().abs_diff(world.attempts(second).len()) <= 1);
    }
}

#[test]
fn only_a_worker_that_could_hold_the_large_container_is_kept_for_it() {
    let mut world = World::new(0);
    let large = world.add_worker(4, 2);
    world.pause();
    world.start(SimJob::new(3, 0));
    world.start(SimJob {
        tenant: "b",
        spec: JobSpec { memory: Size::gib(2), ..JobSpec::default() },
        ..SimJob::new(1, 0)
    });
    let small = world.add_worker(2, 1);
    world.start(SimJob::new(5, 0));
    assert_eq!([large, small].map(|id| world.worker(id).running.len()), [3, 2]);
}

#[test]
fn a_tenant_gets_no_more_turns_for_having_more_jobs() {
    let mut world = World::with_workers(1, 1);
    let jobs = ["a", "a", "a", "b"].map(|tenant| world.submit(SimJob { tenant, ..SimJob::new(20, 0) }));
    world.run_for(4000);
    let turns = jobs.map(|job| world.attempts(job).len());
    assert!(turns[..3].iter().sum::<usize>().abs_diff(turns[3]) <= 3, "{turns:?}");
}

#[test]
fn waiting_on_a_busy_cluster_is_no_lack_of_capacity() {
    let (mut world, job) = World::running(1, SimJob::new(2, 0));
    world.run_for(110_000);
    assert_eq!(world.status(job).state, JobState::Running);
}
