//! Backups that are made as the manual says, while the coordinator runs, and the jobs that they catch unfinished.

mod store_key;

use std::fs;
use std::path::{Path, PathBuf};

use shufflebox_protocol::api::{AttemptState, JobState};
use shufflebox_tests::*;

use super::file_versions::{Replacement, replace_unseen};
use super::{Table, assert_undisturbed};

fn back_up_journal(cluster: &Cluster) -> PathBuf {
    let file = cluster.scratch.join("backup");
    shufflebox(["coordinator", "backup", "--data-dir"]).arg(cluster.coordinator.data_dir()).arg(&file).ok();
    file
}

fn back_up_homes(cluster: &Cluster) -> PathBuf {
    let file = cluster.scratch.join("homes.tar");
    let tar = Cmd::program("tar").arg("-cf").arg(&file).arg("-C").arg(cluster.coordinator.data_dir());
    // Status 1 says that a file changed while it was read.
    assert!(matches!(tar.arg("homes").outcome().code, Some(0 | 1)));
    file
}

/// Loses the coordinator's disk and the workers, and brings the cluster back with one worker.
pub fn restore(cluster: &mut Cluster, backup: &Path, homes: &Path) {
    cluster.workers.iter_mut().for_each(Server::kill);
    cluster.coordinator.kill();
    let data_dir = cluster.coordinator.data_dir();
    fs::remove_dir_all(data_dir).unwrap();
    shufflebox(["coordinator", "restore", "--data-dir"]).arg(data_dir).arg(backup).ok();
    Cmd::program("tar").arg("-xf").arg(homes).arg("-C").arg(data_dir).ok();
    cluster.coordinator.restart();
    cluster.add_worker(|worker| worker);
}

/// Submits a job, and freezes the only worker once the job has a staged file and is not yet decided.
fn catch_half_done(table: &mut Table, flags: &[&str]) -> (String, String) {
    let mut outputs = (0..).map(|round| format!("out-{round}"));
    wait_for("a job to be caught half done", || {
        let output = outputs.next().unwrap();
        let id = table.submit(&output).args(flags).arg("--detach").ok().line();
        let has_won = |table: &Table, stage| {
            let attempts = block_on(table.client.attempts(id.parse().unwrap())).unwrap();
            attempts.iter().filter(|it| it.state == AttemptState::Won && it.task.stage == stage).count()
        };
        wait_until("the second stage", || has_won(table, 1) > 0);
        table.cluster.workers[0].freeze();
        if has_won(table, 1) <= 2 {
            return Some((id, output));
        }
        table.cluster.workers[0].thaw();
        table.cluster.wait(&id);
        None
    })
}

#[test]
fn a_job_finishes_after_a_restore_however_far_it_got_before_the_homes_were_copied() {
    let mut table = Table::on(Cluster::builder().shared_cache().start());
    table.cluster.write("side", "a side file");
    let (id, output) = catch_half_done(&mut table, &["--file", "side=side"]);
    let (backup, early_homes) = (back_up_journal(&table.cluster), table.cluster.scratch.join("early.tar"));
    fs::rename(back_up_homes(&table.cluster), &early_homes).unwrap();
    table.cluster.workers[0].thaw();
    assert_eq!(table.cluster.wait(&id).state, JobState::Succeeded);
    let late_homes = back_up_homes(&table.cluster);

    for homes in [early_homes, late_homes] {
        restore(&mut table.cluster, &backup, &homes);
        // Only the first start after a restore has the hashes.
        table.cluster.coordinator.restart();
        table.cluster.command(["wait", &id]).ok();
        assert!(table.cluster.coordinator.log().contains("starting a job again"));
        assert_undisturbed(&table.cluster.output(&output));
        wait_until("the staged files to go", || {
            !files_under(table.on_disk(&output)).concat().contains("_staging")
        });
    }
}

#[test]
fn a_restore_does_not_hide_that_an_input_was_replaced() {
    let mut cluster = Cluster::builder().workers(0).shared_cache().start();
    let [before, between, kept] = ["before", "between", "kept"].map(|name| {
        cluster.write(name, "old words\n");
        cluster.submit(job("wordcount"), name, &format!("out-{name}")).arg("--detach").ok().line()
    });
    let home = cluster.coordinator.data_dir().join("homes/default");
    replace_unseen(&home.join("before"), "new words\n", Replacement::InPlace);
    let backup = back_up_journal(&cluster);
    replace_unseen(&home.join("between"), "new words\n", Replacement::ByRename);
    let homes = back_up_homes(&cluster);

    restore(&mut cluster, &backup, &homes);
    cluster.command(["wait", &before]).fails("before changed");
    cluster.command(["wait", &between]).fails("between changed");
    cluster.command(["wait", &kept]).ok();
    assert_eq!(cluster.output("out-kept").text(), "old\t1\nwords\t1\n");
}

#[test]
fn a_restored_job_does_not_overwrite_what_a_later_job_wrote() {
    let mut cluster = Cluster::builder().workers(0).shared_cache().start();
    cluster.write("monday", "monday\n");
    cluster.write("tuesday", "tuesday\n");
    let submit = |cluster: &Cluster, day| cluster.submit(job("wordcount"), day, "latest").arg("--overwrite");
    let id = submit(&cluster, "monday").arg("--detach").ok().line();
    let (backup, submitted) = (back_up_journal(&cluster), cluster.status(&id).submitted_at.timestamp());
    cluster.add_worker(|worker| worker);
    cluster.wait(&id);
    // tar keeps whole seconds.
    let success = cluster.coordinator.data_dir().join("homes/default/latest/_SUCCESS");
    wait_until("a later second", || {
        submit(&cluster, "tuesday").ok();
        std::os::unix::fs::MetadataExt::mtime(&success.metadata().unwrap()) > submitted
    });
    let homes = back_up_homes(&cluster);

    restore(&mut cluster, &backup, &homes);
    cluster.command(["wait", &id]).fails("a later job");
    assert_eq!(cluster.output("latest").text(), "tuesday\t1\n");
}

#[test]
fn a_restore_without_a_home_fails_only_the_jobs_that_read_it() {
    let mut cluster = Cluster::builder().workers(0).shared_cache().start();
    cluster.write("lost", "some words\n");
    let id = cluster.submit(job("wordcount"), "lost", "out").arg("--detach").ok().line();
    let backup = back_up_journal(&cluster);
    fs::remove_dir_all(cluster.coordinator.data_dir().join("homes/default")).unwrap();
    let homes = back_up_homes(&cluster);

    restore(&mut cluster, &backup, &homes);
    cluster.command(["wait", &id]).fails("lost was removed");
    cluster.write("new", "other words\n");
    cluster.submit(job("wordcount"), "new", "out").ok();
}
