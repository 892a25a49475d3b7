//! A coordinator that restarts while a task is in the middle of reading and writing a served home.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use shufflebox_protocol::api::{AttemptState, JobState};
use shufflebox_protocol::ids::Phase;
use shufflebox_tests::*;

const FILE_BYTES: u64 = 48 << 20;
/// By this size, a draft's start has left the worker's backlog.
const PAST_BACKLOG: u64 = 14 << 20;

/// Copies a file in one task, and has `stop` end the coordinator while about half of it is in the given draft.
/// Returns how the task's attempts ended.
fn copy_through_restart(cluster: &mut Cluster, stop: impl Fn(&mut Server, PathBuf)) -> Vec<AttemptState> {
    let home = cluster.coordinator.data_dir().join("homes/default");
    let output = home.join("out");
    let half_written_draft = || {
        let files = walkdir::WalkDir::new(&output).into_iter().flatten();
        let mut drafts = files.filter(|file| file.file_name().as_encoded_bytes().starts_with(b"_staging-"));
        let middle = PAST_BACKLOG..FILE_BYTES - PAST_BACKLOG;
        drafts
            .find(|file| file.metadata().is_ok_and(|it| middle.contains(&it.len())))
            .map(|it| it.into_path())
    };
    let id = wait_for("a task to be caught half way", || {
        let submit = cluster.submit(job("grep"), "in", "out").args([
            "--param",
            "pattern=x",
            "--split-size",
            "1GiB",
            "--overwrite",
        ]);
        let id = submit.arg("--detach").ok().line();
        wait_until("a draft", || half_written_draft().is_some() || cluster.status(&id).state.is_finished());
        cluster.workers[0].freeze();
        let is_caught = half_written_draft().map(|draft| stop(&mut cluster.coordinator, draft)).is_some();
        if is_caught {
            cluster.coordinator.restart();
        }
        cluster.workers[0].thaw();
        assert_eq!(cluster.wait(&id).state, JobState::Succeeded);
        is_caught.then_some(id)
    });
    assert!(fs::read(output.join("part-m-00000")).unwrap() == fs::read(home.join("in")).unwrap());
    let attempts = block_on(cluster.client().attempts(id.parse().unwrap())).unwrap();
    attempts.into_iter().filter(|it| it.task.phase == Phase::Map).map(|it| it.state).collect()
}

#[test]
fn a_write_goes_on_after_a_restart_unless_its_draft_was_damaged() {
    let mut cluster = Cluster::builder().shared_cache().config("scheduling.worker_timeout = '10m'").start();
    let filler = "x".repeat((64 << 10) - 9);
    cluster.write("in", String::from_iter((0..FILE_BYTES >> 16).map(|line| format!("{line:08}{filler}\n"))));

    for stop in [Server::kill, Server::terminate] {
        let attempts = copy_through_restart(&mut cluster, |coordinator, _| {
            stop(coordinator);
            coordinator.wait_for_exit();
        });
        assert_eq!(attempts, [AttemptState::Won]);
    }
    let attempts = copy_through_restart(&mut cluster, |coordinator, draft| {
        coordinator.kill();
        File::options().write(true).open(draft).unwrap().write_all_at(&[0; 4096], 8192).unwrap();
    });
    assert_eq!(attempts, [AttemptState::Failed, AttemptState::Won]);
}
