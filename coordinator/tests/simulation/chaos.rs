//! Seeded faults, and then a calm in which everything must finish.
//!
//! One seed in four has only failovers and spells without the journal, which must cost no task a second run.
//!
//! `SEED=N cargo test --release --test simulation chaos` runs one seed again.

use std::ops::Range;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use shufflebox_protocol::api::{AttemptState, JobState, JobStatus, Policy};
use shufflebox_protocol::failure::FailureKind;
use shufflebox_protocol::ids::{JobId, Phase, TaskId};
use shufflebox_protocol::spec::{JobSpec, Limit};
use shufflebox_protocol::units::{Size, Span};

use crate::model::StageShape;
use crate::world::{SimJob, WORKER_TIMEOUT, World};

const TENANTS: [&str; 3] = ["a", "b", "c"];

#[test]
fn a_thousand_seeds() {
    match std::env::var("SEED").map(|seed| seed.parse().unwrap()) {
        Ok(seed) => drop(run_seed(seed)),
        Err(_) => run_seeds(0..1000),
    }
}

#[test]
#[ignore = "stress: 1,000,000 seeds"]
fn a_million_seeds() {
    const SEEDS_PER_BATCH: u64 = 2000;
    let next_batch = AtomicU64::new(0);
    let batches = || std::iter::repeat_with(|| next_batch.fetch_add(SEEDS_PER_BATCH, Relaxed));
    let work = || {
        for first in batches().take_while(|first| *first < 1_000_000) {
            run_seeds(first..first + SEEDS_PER_BATCH);
            println!("{SEEDS_PER_BATCH} seeds from {first} pass");
        }
    };
    std::thread::scope(|threads| {
        for _ in 0..std::thread::available_parallelism().map_or(1, usize::from) {
            threads.spawn(work);
        }
    });
}

#[test]
fn a_seed_always_gives_the_same_run() {
    assert_eq!(run_seed(7), run_seed(7));
}

fn run_seeds(seeds: Range<u64>) {
    let (mut healthy, mut succeeded) = (0, 0);
    for seed in seeds {
        let jobs =
            std::panic::catch_unwind(|| run_seed(seed)).unwrap_or_else(|_| panic!("SEED={seed} fails"));
        let is_meant_to_end = |job: &&JobStatus| {
            job.state == JobState::Cancelled
                || job.failure.as_ref().is_some_and(|it| {
                    matches!(it.kind, FailureKind::Guest | FailureKind::Limit { .. } | FailureKind::Spec)
                })
        };
        healthy += jobs.len() - jobs.iter().filter(is_meant_to_end).count();
        succeeded += jobs.iter().filter(|job| job.state == JobState::Succeeded).count();
    }
    assert!(succeeded * 100 >= healthy * 95, "only {succeeded} of {healthy} healthy jobs succeeded");
}

fn run_seed(seed: u64) -> Vec<JobStatus> {
    if seed.is_multiple_of(4) {
        with_only_failovers(World::new(seed))
    } else {
        with_any_fault(World::new(seed))
    }
}

fn with_only_failovers(mut world: World) -> Vec<JobStatus> {
    // Workers must find each new leader before it stops waiting for them, though half their polls go to the old one.
    world.configure(|it| it.worker_timeout = Span::seconds(10));
    for _ in 0..world.random.u32(1..4) {
        let cores = world.random.u32(1..4);
        world.add_worker(cores, 8);
    }
    for _ in 0..world.random.u32(5..20) {
        match world.random.u32(0..6) {
            _ if world.coordinator.is_none() => world.start_coordinator(),
            0 | 1 => {
                let job =
                    SimJob { tenant: "a", bug: None, quota_left: None, ..random_job(&mut world.random) };
                world.submit(job.unspeculated());
            }
            _ => disturb_the_coordinator(&mut world),
        }
        pause(&mut world);
    }
    if world.coordinator.is_none() {
        world.start_coordinator();
    }
    let jobs = world.settle();
    assert!(jobs.values().all(|job| job.state == JobState::Succeeded), "a failover fails a job");
    assert_eq!(world.runs.iter().find(|(_, runs)| **runs > 1), None, "a failover has a task run again");
    jobs.into_values().collect()
}

fn pause(world: &mut World) {
    let longest = [10, 100, 1000][world.random.usize(..3)];
    let pause = world.random.u64(0..longest);
    world.run_for(pause);
}

fn with_any_fault(mut world: World) -> Vec<JobStatus> {
    for tenant in TENANTS {
        let policy = random_policy(&mut world.random);
        world.set_policy(tenant, policy);
    }
    for _ in 0..world.random.u32(1..6) {
        add_random_worker(&mut world);
    }
    world.fault_rate = [0.0, 0.02, 0.15][world.random.usize(..3)];
    for _ in 0..world.random.u32(5..40) {
        disturb(&mut world);
        pause(&mut world);
    }

    world.fault_rate = 0.0;
    world.add_worker(2, 4);
    if world.coordinator.is_none() {
        world.start_coordinator();
    }
    world.run_for(4 * WORKER_TIMEOUT);
    let last = SimJob { bug: None, quota_left: None, ..random_job(&mut world.random) };
    let last = world.submit(last);
    let jobs = world.settle();
    assert_eq!(jobs[&last].state, JobState::Succeeded, "a job fails in the calm: {:?}", jobs[&last].failure);
    jobs.iter().for_each(|(job, status)| check_cause(&world, *job, status));
    jobs.into_values().collect()
}

/// Checks that a job which failed had a fault of its own, or had used up its tries.
fn check_cause(world: &World, job: JobId, status: &JobStatus) {
    let Some(failure) = &status.failure else { return };
    let count = |state| {
        world.attempts(job).iter().filter(|it| Some(it.task) == failure.task && it.state == state).count()
    };
    let is_earned = match failure.kind {
        FailureKind::Guest => world.jobs[&job].bug == failure.task,
        FailureKind::Limit { limit: Limit::OutputBytes } => world.jobs[&job].quota_left.is_some(),
        FailureKind::Limit { .. } => failure.message == "evicted",
        FailureKind::Spec => failure.message == "aborted",
        FailureKind::Disk => count(AttemptState::Failed) >= 4,
        FailureKind::WorkerLost => count(AttemptState::Lost) >= 3,
        FailureKind::SourceUnreachable { .. }
        | FailureKind::MapCorrupt { .. }
        | FailureKind::MapsMissing { .. } => count(AttemptState::Failed) >= 20,
        _ => false,
    };
    assert!(is_earned, "{job} should not have failed: {failure:?}");
}

fn disturb(world: &mut World) {
    match world.random.u32(0..22) {
        0..4 => {
            let job = random_job(&mut world.random);
            world.submit(job);
        }
        4..10 if world.coordinator.is_none() => world.start_coordinator(),
        4..6 | 20 => disturb_the_coordinator(world),
        21 => world.as_deposed(disturb_a_job),
        6 | 9 if world.random.bool() => disturb_a_job(world),
        6..9 => add_random_worker(world),
        _ => disturb_a_worker(world),
    }
}

fn disturb_the_coordinator(world: &mut World) {
    let time = world.random.u64(0..3 * WORKER_TIMEOUT / 2);
    match world.random.u32(0..5) {
        0 => world.crash_coordinator(),
        1 => world.journal_away_until = world.now + time,
        2 if world.deposed.is_some() => world.as_deposed(|world| {
            let job = random_job(&mut world.random);
            world.submit(job);
        }),
        _ => {
            let frozen_for = if world.random.bool() { world.random.u64(0..=time) } else { 0 };
            world.depose_coordinator(frozen_for, time);
            if world.random.bool() {
                world.start_coordinator();
            }
        }
    }
}

fn disturb_a_job(world: &mut World) {
    let Some(&job) = world.random.choice(world.jobs.keys()) else { return };
    match world.random.u32(0..6) {
        0 | 1 => drop(world.drive(|scheduler, now| scheduler.cancel(now, job))),
        2 => drop(
            world.drive(|scheduler, now| scheduler.abort(now, job, FailureKind::Spec.because("aborted"))),
        ),
        3 => {
            if let Some(&worker) = world.random.choice(world.workers.keys()) {
                world.evict(worker, job);
            }
        }
        _ => drop(world.ask_for_pack(job, world.jobs[&job].bug.unwrap_or("s0-map-0".parse().unwrap()))),
    }
}

fn disturb_a_worker(world: &mut World) {
    let Some(&id) = world.random.choice(world.workers.keys()) else { return };
    let until = world.now + world.random.u64(0..2 * WORKER_TIMEOUT);
    let worker = world.workers.get_mut(&id).unwrap();
    match world.random.u32(0..10) {
        0 => drop(world.workers.remove(&id)),
        1 => worker.frozen_until = until,
        2 => worker.cut_off_until = until,
        3 => worker.isolated_until = until,
        4 => worker.disk_full_until = until,
        5 => worker.draining = true,
        6 => worker.extra_slowness = world.random.u64(0..10),
        7 => {
            if let Some(&attempt) = world.random.choice(worker.outputs.keys()) {
                worker.outputs.remove(&attempt);
            }
        }
        _ => {
            if let Some(output) = world.random.choice(worker.outputs.values_mut()) {
                output.is_corrupt = true;
            }
        }
    }
}

fn add_random_worker(world: &mut World) {
    let (cores, gib) = (world.random.u32(1..4), world.random.u64(1..5));
    world.add_worker(cores, gib);
}

fn random_policy(random: &mut fastrand::Rng) -> Policy {
    Policy {
        weight: f64::from(random.u32(1..4)),
        guaranteed_share: [0.0, 0.3][random.usize(..2)],
        max_share: [0.5, 1.0][random.usize(..2)],
        max_running_jobs: random.u32(1..4),
        ..Policy::default()
    }
}

fn random_stage(random: &mut fastrand::Rng, index: u32) -> StageShape {
    let reducers = random.u32(0..5);
    let samples = if reducers > 1 { random.u32(0..3) } else { 0 };
    let mut earlier = |one_in| Vec::from_iter((0..index).filter(|_| random.u32(..one_in) == 0));
    let (reads, broadcasts) = (earlier(2), earlier(4));
    StageShape {
        reads: random.bool().then_some(reads),
        broadcasts,
        starts_round: random.u32(..4) == 0,
        hosts: if random.u32(..4) == 0 {
            |map| (1..8).filter(|host| (host + u64::from(map)) % 5 == 0).collect()
        } else {
            |_| Vec::new()
        },
        ..StageShape::new(samples, random.u32(0..8), reducers)
    }
}

fn random_job(random: &mut fastrand::Rng) -> SimJob {
    let stages: Vec<_> = (0..random.u32(1..6)).map(|index| random_stage(random, index)).collect();
    let bug = TaskId { stage: random.u32(0..5), phase: Phase::ALL[random.usize(..5)], index: 0 };
    let memory = Size::mib([256, 512, 2048][random.usize(..3)]);
    SimJob {
        tenant: TENANTS[random.usize(..3)],
        spec: JobSpec {
            memory,
            priority: random.i32(0..2),
            incremental: random.u8(..4) == 0,
            ..JobSpec::default()
        },
        stages,
        task_time: 2..[20, 200, 800][random.usize(..3)],
        bug: (random.u32(0..5) == 0).then_some(bug),
        quota_left: (random.u32(0..10) == 0).then(|| random.u64(0..20)),
        ..SimJob::new(0, 0)
    }
}
