//! What each release stored for a cluster, in `tests/fixtures/RELEASE/cluster`: its journal, a backup, and its homes.
//!
//! The cluster has the tenant `alice`, and three word counts over 8 files of "to be or not to be", named by their
//! output: `finished`, `half-done`, whose worker was killed, and `waiting`. The archive of homes keeps nanoseconds.

use std::fs;
use std::path::PathBuf;

use shufflebox_protocol::api::{JobState, JobStatus};
use shufflebox_protocol::ids::Digest;
use shufflebox_tests::*;

use super::backups::restore;

const RELEASES: [&str; 2] = ["0.1.0", "0.2.0"];

fn fixture(release: &str, name: &str) -> PathBuf {
    root().join("tests/fixtures").join(release).join("cluster").join(name)
}

/// A coordinator on the release's own journal and homes, with no worker.
fn upgraded_from(release: &str) -> Cluster {
    let mut cluster = Cluster::builder().workers(0).shared_cache().start();
    cluster.coordinator.kill();
    let data_dir = cluster.coordinator.data_dir();
    fs::remove_dir_all(data_dir.join("journal")).unwrap();
    Cmd::program("cp").arg("-r").arg(fixture(release, "journal")).arg(data_dir).ok();
    Cmd::program("tar").arg("-xf").arg(fixture(release, "homes.tar.gz")).arg("-C").arg(data_dir).ok();
    let component = fs::read(root().join("tests/fixtures/0.1.0/wordcount.wasm")).unwrap();
    cluster.scratch.write(data_dir.join(format!("components/default/{}", Digest::of(&component))), component);
    cluster.coordinator.restart();
    cluster
}

#[track_caller]
fn three_jobs(cluster: &Cluster) -> Vec<JobStatus> {
    cluster.command(["tenant", "show", "alice"]).ok();
    let jobs = cluster.command(["jobs"]).json::<Vec<JobStatus>>();
    assert_eq!(Vec::from_iter(jobs.iter().map(|job| &job.output)), ["waiting", "half-done", "finished"]);
    jobs
}

#[track_caller]
fn assert_all_jobs_finish(cluster: &Cluster) {
    for job in three_jobs(cluster) {
        cluster.command(["wait", &job.id.to_string()]).ok();
        assert_eq!(cluster.output(&job.output).sorted_lines(), ["be\t16", "not\t8", "or\t8", "to\t16"]);
    }
}

#[test]
fn the_journal_of_each_release_opens() {
    for release in RELEASES {
        let jobs = three_jobs(&upgraded_from(release));
        assert_eq!([jobs[1].state, jobs[2].state], [JobState::Running, JobState::Succeeded], "{release}");
        assert!(jobs[1].stages[0].counters.map_output_records > 0, "{release}");
    }
}

/// The first release wrote version 1 of `_SUCCESS`, and the second writes version 2.
#[test]
fn the_output_of_each_release_is_read_by_its_manifest_and_can_be_replaced() {
    for release in RELEASES {
        let scratch = Scratch::new();
        Cmd::program("tar").arg("-xf").arg(fixture(release, "homes.tar.gz")).dir(scratch.path()).ok();
        let finished = scratch.join("homes/default/finished");
        run(job("wordcount"), &finished, scratch.join("out")).ok();
        assert_eq!(
            scratch.output("out").sorted_lines(),
            ["16\t2", "8\t2", "be\t1", "not\t1", "or\t1", "to\t1"]
        );

        scratch.write(finished.join("part-r-00000"), "be\t16\n");
        run(job("wordcount"), &finished, scratch.join("cut-short")).fails("part-r-00000");

        run(job("wordcount"), scratch.write("new", "new"), &finished).arg("--overwrite").ok();
        assert_eq!(scratch.output("homes/default/finished").text(), "new\t1\n", "{release}");
    }
}

/// Its file versions have no ctime, so the homes that `tar` extracts are to it the same files.
#[test]
fn the_unfinished_jobs_of_the_first_release_finish_after_an_upgrade() {
    let mut cluster = upgraded_from("0.1.0");
    cluster.add_worker(|worker| worker);
    assert_all_jobs_finish(&cluster);
}

#[test]
fn the_backup_of_each_release_restores_and_its_jobs_finish() {
    for release in RELEASES {
        let mut cluster = Cluster::builder().workers(0).shared_cache().start();
        // In the format that the manual's command writes, which drops the nanoseconds.
        let (folder, homes) = (Scratch::new(), cluster.scratch.join("homes.tar"));
        Cmd::program("tar").arg("-xf").arg(fixture(release, "homes.tar.gz")).dir(folder.path()).ok();
        Cmd::program("tar").args(["--format=gnu", "-cf"]).arg(&homes).arg("homes").dir(folder.path()).ok();
        restore(&mut cluster, &fixture(release, "backup"), &homes);
        assert_all_jobs_finish(&cluster);
    }
}
