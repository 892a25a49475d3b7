//! What the scheduler tells users of jobs and tenants, and what it keeps in memory.

use shufflebox_coordinator::scheduler::{SchedulerConfig, Submission};
use shufflebox_protocol::api::{JobState, JobStatus, Policy};
use shufflebox_protocol::column::FileColumns;
use shufflebox_protocol::failure::FailureKind;
use shufflebox_protocol::ids::{JobId, Phase, TaskId};
use shufflebox_protocol::spec::JobSpec;
use shufflebox_protocol::units::Span;
use shufflebox_protocol::work::TaskResult;

use crate::coordinator::replay;
use crate::manual::{ENDLESS, W1, W2, W3};
use crate::model::{self, StageShape};
use crate::world::{Millis, SimJob, WORKER_TIMEOUT, World};

/// Each phase's number of tasks, and how many are running and done.
fn phases(world: &World, job: JobId, stage: usize) -> Vec<(Phase, u32, u32, u32)> {
    world.status(job).stages[stage]
        .phases
        .iter()
        .map(|it| (it.phase, it.tasks, it.running, it.done))
        .collect()
}

#[test]
fn a_status_counts_each_task_once_in_its_own_stage_and_phase() {
    let stages = vec![StageShape::new(0, 0, 0), StageShape::new(1, 2, 2), StageShape::new(0, 2, 0)];
    let (mut world, job) = World::running(2, SimJob { stages, ..SimJob::new(0, 0) });
    assert_eq!(phases(&world, job, 0), [(Phase::Map, 0, 0, 0)]);
    assert_eq!(
        phases(&world, job, 1),
        [(Phase::Sample, 1, 1, 0), (Phase::Map, 2, 0, 0), (Phase::Reduce, 2, 0, 0)]
    );
    assert_eq!((world.status(job).state, world.status(job).waiting_for), (JobState::Running, None));
    world.finish_phase(Phase::Sample);
    world.finish_attempt(W1);
    world.run_until("it speculates", |world| world.scheduler().totals().attempts_speculative > 0);
    assert_eq!(phases(&world, job, 1)[1], (Phase::Map, 2, 1, 1));

    world.finish_phase(Phase::Map);
    world.finish_phase(Phase::Reduce);
    assert_eq!(phases(&world, job, 1)[1], (Phase::Map, 2, 0, 2));
    assert_eq!(world.status(job).stages[1].counters.output_records, 4);
}

#[test]
fn progress_counts_parts_of_tasks() {
    let mut world = World::with_workers(1, 1);
    let job = world.submit(SimJob::new(2, 0).taking(10_000));
    world.run_for(15_000);
    assert!((0.7..0.76).contains(&world.status(job).stages[0].phases[0].progress));
    assert_eq!(world.status(job).waiting_for, None);
}

#[test]
fn a_map_that_was_lost_when_nobody_needed_it_shows_as_done() {
    let (mut world, job) = World::running(2, SimJob::new(2, 1).unspeculated());
    world.finish_phase(Phase::Map);
    world.worker(W2).running.values_mut().for_each(|run| run.fetching = false);
    world.workers.remove(&W1);
    world.run_for(WORKER_TIMEOUT + 200);
    world.finish_phase(Phase::Reduce);
    assert_eq!(phases(&world, job, 0)[0], (Phase::Map, 2, 0, 2));
}

#[test]
fn attempts_usage_and_totals_say_what_happened() {
    let (mut world, job) = World::running(3, SimJob { task_bytes: 7, ..SimJob::new(1, 1) });
    world.fail_attempt(W3, FailureKind::Disk);
    world.finish_phase(Phase::Map);
    world.finish_phase(Phase::Reduce);
    let attempts: Vec<_> =
        world.attempts(job).into_iter().map(|it| (it.input_bytes, it.failure_message)).collect();
    assert_eq!(attempts, [(0, None), (0, Some("it broke".into())), (128 << 20, None), (7, None)]);
    assert_eq!(world.scheduler().job(job).unwrap().usage().unwrap().cpu_seconds, 4.0);

    let failing = world.submit(SimJob::new(1, 0).with_bug("s0-map-0"));
    let cancelled = world.submit(SimJob::new(1, 0));
    assert_eq!(world.status(cancelled).state, JobState::Running);
    world.cancel(cancelled);
    world.store_faults.insert("discard", FailureKind::StoreUnavailable);
    world.run_until("it fails", |world| world.scheduler().totals().attempts_failed == 2);
    assert_eq!(world.status(failing).failure, None, "a failure shows only when the job has finished");
    world.finish(failing);
    let totals = world.scheduler().totals();
    assert_eq!((totals.jobs_succeeded, totals.jobs_failed, totals.jobs_cancelled), (1, 1, 1));
}

/// Runs a job in which the input of the first two maps lacks a declared column.
fn lacking_a_column(maps: u32, spec: JobSpec) -> JobStatus {
    let edit_result = |task: TaskId, result: &mut TaskResult| {
        let file = FileColumns { file: "a.csv".into(), columns: String::new() };
        let missing = (task.index < 2).then_some(("price", 1));
        result.tables.inputs.entry("main".into()).or_default().add_piece(&file, 1, missing.into_iter());
    };
    let mut world = World::with_workers(1, 1);
    let job = world.submit(SimJob { edit_result, spec, ..SimJob::new(maps, 0) });
    world.finish(job)
}

#[test]
fn a_column_fails_the_job_only_if_every_map_lacked_it() {
    assert_eq!(lacking_a_column(2, JobSpec::default()).failure.unwrap().kind, FailureKind::Input);
    assert_eq!(lacking_a_column(3, JobSpec::default()).failure, None);
}

#[test]
fn a_job_that_reads_only_the_first_records_just_warns_of_a_missing_column() {
    let status = lacking_a_column(2, JobSpec { first: Some(1), ..JobSpec::default() });
    assert_eq!(status.state, JobState::Succeeded);
    assert_eq!(
        status.warnings,
        [r#"the column "price" is missing from 2 rows, as in a.csv, and is null there"#]
    );
}

#[test]
fn a_job_is_compiling_only_while_a_worker_is_asked_for_its_stages() {
    let mut world = World::new(0);
    let job = world.start(SimJob::new(1, 0));
    assert!(!world.status(job).compiling);
    world.add_worker(1, 1);
    for (phase, expected) in [(Phase::Describe, true), (Phase::Map, false)] {
        world.run_until("the phase runs", |world| world.workers[&W1].runs(phase));
        assert_eq!(world.status(job).compiling, expected);
    }
}

#[test]
fn a_job_says_that_it_waits_for_a_core_only_while_it_has_none() {
    let (mut world, running) = World::running(1, SimJob::new(2, 0));
    let core = format!("a free core with {} of memory", JobSpec::default().memory);
    world.set_policy("c", Policy { max_share: 0.5, ..Policy::default() });
    for tenant in ["a", "b", "c"] {
        let waiting = world.start(SimJob { tenant, ..SimJob::new(1, 0) });
        assert_eq!(world.status(waiting).waiting_for.unwrap(), core);
    }
    assert_eq!(world.status(running).waiting_for, None);
}

#[test]
fn a_job_between_two_stages_names_nothing_to_wait_for() {
    let (mut world, job) = World::running(1, SimJob::with_stages(2, 1, 0));
    world.journal_away_until = Millis::MAX;
    world.finish_attempt(W1);
    assert_eq!(world.status(job).waiting_for, None);
}

#[test]
fn a_restored_job_does_not_wait_for_workers_to_rejoin_if_there_were_none() {
    let (mut world, job) = World::running(0, SimJob::new(1, 0));
    let before = world.status(job).waiting_for;
    world.restart_coordinator();
    assert_eq!(world.status(job).waiting_for, before);
}

#[test]
fn a_restored_job_says_that_it_waits_for_an_absent_workers_map_output() {
    let (mut world, job) = World::running(1, SimJob::new(1, 1));
    world.finish_phase(Phase::Map);
    world.worker(W1).running.clear();
    world.worker(W1).frozen_until = Millis::MAX;
    world.restart_coordinator();
    world.run_for(WORKER_TIMEOUT / 2 + 200);
    assert_eq!(world.status(job).waiting_for.unwrap(), "the workers that have its map output to rejoin");
}

#[test]
fn reducers_that_wait_for_a_source_to_hear_of_its_win_name_nothing_to_wait_for() {
    let (mut world, job) = World::running(1, SimJob::new(1, 1));
    world.journal_away_until = Millis::MAX;
    world.finish_attempt(W1);
    assert_eq!(phases(&world, job, 0), [(Phase::Map, 1, 0, 1), (Phase::Reduce, 1, 0, 0)]);
    assert_eq!(world.status(job).waiting_for, None);
}

#[test]
fn a_lost_worker_counts_as_departed_until_it_is_back() {
    let mut world = World::with_workers(1, 1);
    world.run_until("it has joined", |world| !world.scheduler().workers().is_empty());
    world.worker(W1).cut_off_until = 3 * WORKER_TIMEOUT;
    world.run_until("it is lost", |world| world.scheduler().departed_workers().iter().any(|it| it.lost));
    world.run_until("it is back", |world| !world.scheduler().workers().is_empty());
    assert_eq!(world.scheduler().departed_workers(), []);
}

#[test]
fn each_tenants_share_counts_only_its_own_jobs() {
    let (mut world, _) = World::running(1, SimJob::new(4, 0));
    let waiting = world.start(SimJob { tenant: "b", ..SimJob::new(1, 0) });
    let shares = world.scheduler().shares();
    assert_eq!(
        shares.iter().map(|it| (it.running_jobs, it.queued_jobs, it.pending_containers)).collect::<Vec<_>>(),
        [(1, 0, 3), (0, 1, 1)]
    );
    world.drain(W1);
    assert_eq!(world.status(waiting).waiting_for.unwrap(), "a worker: all are draining or set aside");
}

#[test]
fn a_finished_job_stays_in_memory_while_it_is_asked_about() {
    let mut world = World::with_workers(1, 1);
    let job = world.submit(SimJob::new(0, 0));
    let ask = |world: &mut World| world.drive(|scheduler, now| scheduler.keep_in_memory(now, job)).unwrap();
    for (pause, expected) in [(50_000, true), (50_000, true), (61_000, false)] {
        world.run_for(pause);
        assert_eq!(ask(&mut world), expected);
    }
}

#[test]
fn restoring_a_job_that_is_in_memory_changes_nothing() {
    let (mut world, job) = World::running(1, SimJob::new(1, 0));
    let replayed = replay(job, &world.records(job));
    world.drive(|scheduler, now| scheduler.restore(now, [replayed]));
    assert_eq!(phases(&world, job, 0), [(Phase::Map, 1, 1, 0)]);
    assert!(!world.scheduler().job(job).unwrap().has_task("s1-describe-0".parse().unwrap()));
}

#[test]
fn a_tenant_is_forgotten_unless_a_job_still_keeps_data() {
    let mut world = World::with_workers(4, 1);
    let jobs = [("a", "s9-map-0"), ("b", "s0-reduce-0"), ("c", "s9-map-0")]
        .map(|(tenant, bug)| world.submit(SimJob { tenant, ..SimJob::new(1, 1).with_bug(bug) }));
    let running = world.submit(SimJob { tenant: "d", ..SimJob::new(1, 0).taking(ENDLESS) });
    world.run_for(1000);
    assert_eq!(world.scheduler().active_jobs().map(|job| job.id).collect::<Vec<_>>(), [running]);
    for tenant in ["a", "b"] {
        world.drive(|scheduler, _| scheduler.forget_tenant(&tenant.parse().unwrap()));
    }
    assert_eq!(jobs.map(|job| world.scheduler().job(job).is_some()), [false, true, true]);
    let tenants: Vec<_> = world.scheduler().shares().iter().map(|it| it.tenant.to_string()).collect();
    assert_eq!(tenants, ["b", "c", "d"]);
}

#[test]
fn a_configuration_that_cannot_work_is_refused_by_name() {
    let default = SchedulerConfig::default();
    assert_eq!(default.check(), Ok(()));
    let hasty = SchedulerConfig { worker_timeout: Span::seconds(0), ..default.clone() };
    assert!(hasty.check().unwrap_err().starts_with("worker_timeout"));
    assert!(SchedulerConfig { max_splits: 0, ..default }.check().unwrap_err().starts_with("max_splits"));
}

#[test]
fn a_job_reads_its_side_files_and_its_input_paths_or_else_its_listed_files() {
    let mut submission = model::submission(JobId(0), "a", JobSpec::default());
    submission.inputs.insert("main".into(), [model::file("in/a")].into_iter().collect());
    submission.side_files.insert("side".into(), model::file("side"));
    let paths =
        |submission: &Submission| submission.places_read().into_iter().map(|it| it.path).collect::<Vec<_>>();
    // Version 1 of the journal has no input paths.
    assert_eq!(paths(&submission), ["in/a", "side"]);
    submission.findings.input_paths = vec![model::file("in").location];
    assert_eq!(paths(&submission), ["in", "side"]);
}
