//! A disk that fills up during a commit. It is a mount in a namespace of the test's own, which needs root.

use std::fs;
use std::path::PathBuf;

use shufflebox_tests::*;

use super::interrupted::{by_day, days, stop_in_commit};

#[test]
fn a_commit_that_a_full_disk_stopped_is_finished_by_the_next_run() {
    let (scratch, folders) = (Scratch::new(), 1500);
    scratch.write("input/log", days(folders, "message"));
    let script = r#"mkdir "$0" && mount -t tmpfs -o size=16m tmpfs "$0" && echo mounted && exec sleep 600"#;
    let holder =
        Cmd::program("unshare").args(["--mount", "sh", "-c", script]).arg(scratch.join("disk")).spawn();
    wait_until("the mount", || holder.stdout().contains("mounted"));
    let disk = PathBuf::from(format!("/proc/{}/root{}", holder.pid(), scratch.join("disk").display()));
    let enter =
        [format!("--mount=/proc/{}/ns/mnt", holder.pid()), format!("--wdns={}", scratch.path().display())];
    let on_disk = || by_day(&scratch).args(["--output", "disk/out"]).under(["nsenter", &enter[0], &enter[1]]);

    let mut running = wait_for("a run to be caught in its commit", || {
        let _ = fs::remove_dir_all(disk.join("out"));
        let mut running = on_disk().spawn();
        if stop_in_commit(&mut running, &disk.join("out")) {
            fs::write(disk.join("filler"), vec![1; 17 << 20]).unwrap_err();
            running.signal(Signal::CONT);
            wait_until("the full disk", || {
                running.stderr().contains("No space left") || !running.is_running()
            });
        }
        if running.is_running() && running.stderr().contains("No space left") {
            return Some(running);
        }
        running.wait().exited_with(0);
        let _ = fs::remove_file(disk.join("filler"));
        None
    });
    running.kill();
    on_disk().arg("--overwrite").fails("cannot finish an earlier job's commit").saying("No space left");

    fs::remove_file(disk.join("filler")).unwrap();
    on_disk().fails("already holds a job's output");
    assert_eq!(Output::read(disk.join("out")).files.len() as u32, folders + 1);
}
