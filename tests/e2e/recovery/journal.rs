//! The servers' data folders: a damaged journal, its size, and who may read them.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use shufflebox_protocol::api::JobStatus;
use shufflebox_tests::*;

#[test]
fn a_flipped_bit_never_brings_a_revoked_token_back() {
    let mut cluster = Cluster::start(0);
    let revoked = cluster.add_tenant("alice");
    cluster.add_tenant("flipped");
    cluster.command(["tenant", "rotate", "alice"]).ok();
    let (data_dir, backup) = (cluster.coordinator.data_dir().to_owned(), cluster.scratch.join("backup"));
    let coordinator = || shufflebox(["coordinator", "--listen", "127.0.0.1:0", "--data-dir"]).arg(&data_dir);
    coordinator().arg("backup").arg(&backup).ok();
    cluster.coordinator.kill();

    let mut log = fs::read(data_dir.join("journal/db")).unwrap();
    let at = log.windows(7).position(|bytes| bytes == b"flipped").unwrap();
    log[at] ^= 1;
    fs::write(data_dir.join("journal/db"), log).unwrap();
    // Neither a second start nor a backup gets past the damage, and the good backup stays.
    for command in [coordinator(), coordinator(), coordinator().arg("backup").arg(&backup)] {
        command.fails("the journal is damaged").saying("shufflebox coordinator restore");
    }

    fs::remove_dir_all(&data_dir).unwrap();
    coordinator().arg("restore").arg(&backup).ok();
    cluster.coordinator.restart();
    cluster.command(["tenant", "show", "flipped"]).ok();
    cluster.command_as(&revoked, ["jobs"]).fails("token");
}

#[test]
fn the_journal_shrinks_when_jobs_are_dropped() {
    let mut cluster = Cluster::builder().workers(0).config("scheduling.keep_jobs = 1").start();
    cluster.write("input/a", "a line\n");
    let log = cluster.coordinator.data_dir().join("journal/db");
    let log_bytes = || fs::metadata(&log).unwrap().len();
    let padding = |number| {
        format!("--param=p{number}={}", String::from_iter((0..100_000).map(|_| fastrand::alphabetic())))
    };
    let mut ids = Vec::new();
    while log_bytes() < 24 << 20 {
        let submit = cluster.submit(job("dice"), "input", &format!("out-{}", ids.len())).arg("--detach");
        ids.push(submit.args((0..5).map(padding)).ok().line());
    }
    for id in &ids[1..] {
        cluster.command(["cancel", id]).ok();
    }
    wait_until("the journal to shrink", || log_bytes() < 12 << 20);
    cluster.coordinator.restart();
    assert!(cluster.status(&ids[0]).finished_at.is_none());
    wait_until("two jobs to be left", || cluster.command(["jobs"]).json::<Vec<JobStatus>>().len() == 2);
}

/// The names at the top of a data folder that others than its owner have some right to.
pub fn open_to_others(data_dir: &Path) -> Vec<String> {
    let entries = fs::read_dir(data_dir).unwrap().map(Result::unwrap);
    let open = entries.filter(|entry| entry.metadata().unwrap().permissions().mode() & 0o077 != 0);
    open.map(|entry| entry.file_name().into_string().unwrap()).collect()
}

/// Opens a data folder, and all at its top, to other users.
pub fn open_up(data_dir: &Path) {
    let entries = fs::read_dir(data_dir).unwrap().map(|entry| entry.unwrap().path());
    for path in entries.chain([data_dir.into()]) {
        fs::set_permissions(path, Permissions::from_mode(0o755)).unwrap();
    }
}

#[test]
fn all_in_a_data_folder_that_was_made_beforehand_is_private() {
    let mut cluster = Cluster::builder().shared_cache().start();
    let data_dirs = [cluster.coordinator.data_dir(), cluster.workers[0].data_dir()].map(Path::to_owned);
    for is_upgrade in [false, true] {
        cluster.coordinator.kill();
        cluster.workers[0].kill();
        for data_dir in &data_dirs {
            if !is_upgrade {
                fs::remove_dir_all(data_dir).unwrap();
                fs::create_dir(data_dir).unwrap();
            }
            open_up(data_dir);
        }
        cluster.coordinator.restart();
        cluster.workers[0].restart();
        cluster.write("input/a", "a secret\n");
        cluster.submit(job("dice"), "input", "out").args(["--overwrite", "--file", "side=input/a"]).ok();
        assert!(!files_under(data_dirs[0].join("logs")).is_empty());
        for data_dir in &data_dirs {
            assert_eq!(open_to_others(data_dir), [""; 0]);
        }
    }
}
