//! What the coordinator remembers, and for how long.

use std::fs;

use shufflebox_protocol::api::{JobState, JobStatus, UsageRecord};
use shufflebox_tests::*;

use super::{Table, assert_undisturbed};

#[test]
fn an_idempotency_key_attaches_to_a_job_unless_it_failed() {
    let mut table = Table::new(0);
    let submit =
        |table: &Table, output| table.submit(output).args(["--idempotency-key", "daily", "--detach"]);
    let cancelled = submit(&table, "out").ok().line();
    table.cluster.command(["cancel", &cancelled]).ok();
    assert_eq!(table.cluster.wait(&cancelled).state, JobState::Cancelled);

    let id = submit(&table, "out").ok().line();
    assert_ne!(id, cancelled);
    table.cluster.coordinator.restart();
    assert_eq!(submit(&table, "out").ok().line(), id);
    submit(&table, "elsewhere").fails("the idempotency key belongs to");
    table.submit("out/inside").fails("in use by a job that has not finished");

    table.cluster.add_worker(|worker| worker);
    assert_eq!(table.cluster.wait(&id).state, JobState::Succeeded);
    table.cluster.coordinator.restart();
    assert_eq!(submit(&table, "out").ok().line(), id);
    assert_undisturbed(&table.cluster.output("out"));

    let weekly = || table.submit("weekly").args(["--idempotency-key", "weekly"]);
    weekly().arg("--plan").ok();
    weekly().ok();
    assert_undisturbed(&table.cluster.output("weekly"));
}

#[test]
fn a_job_that_no_worker_can_hold_fails_in_the_set_time() {
    let table = Table::on(Cluster::builder().config("scheduling.no_capacity_timeout = '300ms'").start());
    table
        .submit("out")
        .args(["--memory", "3GiB"])
        .fails("a worker with 3 GiB of memory: the largest has 2 GiB");
}

#[test]
fn old_jobs_go_with_their_logs_and_their_usage_stays() {
    let mut table = Table::on(Cluster::builder().config("scheduling.keep_jobs = 1").shared_cache().start());
    let [old, new] = ["old", "new"]
        .map(|output| table.submit(output).args(["--label", "team=maps"]).json::<JobStatus>().id);
    let kept = |table: &Table| {
        table.cluster.command(["jobs"]).json::<Vec<JobStatus>>().iter().map(|job| job.id).collect::<Vec<_>>()
    };
    wait_until("the older job to go", || kept(&table) == [new]);
    table.cluster.coordinator.restart();
    assert_eq!(kept(&table), [new]);
    table.cluster.command(["status", &old.to_string()]).fails("no job");
    let logs = files_under(table.cluster.coordinator.data_dir().join("logs"));
    assert!(!logs.is_empty() && logs.iter().all(|name| name.starts_with(&new.to_string())), "{logs:?}");

    let usage = table.cluster.command(["usage"]).json::<Vec<UsageRecord>>();
    assert_eq!(usage.iter().map(|record| record.job).collect::<Vec<_>>(), [old, new]);
    assert!(
        usage.iter().all(|it| it.labels["team"] == "maps" && it.core_seconds > 0.0 && it.output_bytes > 0)
    );
}

#[test]
fn a_restored_backup_goes_on_with_its_jobs_and_tenants() {
    let mut table = Table::new(0);
    let token = table.cluster.add_tenant("alice");
    let id = table.submit("out").arg("--detach").ok().line();
    let (data_dir, [file, homes]) = (
        table.cluster.coordinator.data_dir().to_owned(),
        ["backup", "homes"].map(|name| table.cluster.scratch.join(name)),
    );
    let coordinator =
        |action| shufflebox(["coordinator", action]).arg(&file).arg("--data-dir").arg(&data_dir);
    table.cluster.coordinator.kill();
    fs::create_dir(data_dir.join("lost+found")).unwrap();
    fs::write(data_dir.join("lost+found/orphan"), "").unwrap();
    coordinator("backup").ok();

    fs::rename(data_dir.join("homes"), &homes).unwrap();
    fs::remove_dir_all(&data_dir).unwrap();
    fs::create_dir_all(data_dir.join("lost+found")).unwrap();
    fs::rename(&homes, data_dir.join("homes")).unwrap();
    coordinator("restore").ok();
    assert!(!data_dir.join("lost+found/orphan").exists());
    table.cluster.coordinator.restart();
    table.cluster.add_worker(|worker| worker);
    assert_eq!(table.cluster.wait(&id).state, JobState::Succeeded);
    assert_undisturbed(&table.cluster.output("out"));
    table.cluster.command_as(&token, ["jobs"]).ok();
}

/// The fixture was written by version 0.1.0, which was killed in the second stage of its last job.
#[test]
fn a_journal_of_the_first_version_opens() {
    let mut cluster = Cluster::start(0);
    cluster.coordinator.kill();
    let (fixture, journal) =
        (root().join("tests/fixtures/0.1.0/journal"), cluster.coordinator.data_dir().join("journal"));
    fs::remove_dir_all(&journal).unwrap();
    fs::create_dir(&journal).unwrap();
    for name in files_under(&fixture) {
        fs::copy(fixture.join(&name), journal.join(&name)).unwrap();
    }
    cluster.coordinator.restart();

    let jobs = cluster.command(["jobs"]).json::<Vec<JobStatus>>();
    let states: Vec<_> = jobs.iter().map(|job| job.state).collect();
    assert_eq!(states, [JobState::Running, JobState::Failed, JobState::Succeeded]);
    assert_eq!(jobs[0].stages[0].counters, jobs[2].stages[0].counters);
    assert!(jobs[1].failure.as_ref().unwrap().message.contains("spin"));
    let attempts = block_on(cluster.client().attempts(jobs[2].id)).unwrap();
    assert_eq!(attempts.last().unwrap().task.stage, 1);
    assert_eq!(cluster.command(["usage"]).json::<Vec<UsageRecord>>().len(), 2);
    let attempts = block_on(cluster.client().attempts(jobs[1].id)).unwrap();
    assert!(attempts[0].failure_message.as_ref().unwrap().contains("spin"));
    let alice = cluster.command(["tenant", "show", "alice"]).ok().stdout;
    assert!(alice.contains("lake/homes/alice") && alice.contains("lake/logs"), "{alice}");
}
