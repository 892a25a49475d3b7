//! A `run` that is killed, or loses its terminal, in the middle of its commit.

use std::path::Path;

use shufflebox_tests::*;

/// Writes a folder for each day of `input` to `out`.
pub fn by_day(scratch: &Scratch) -> Cmd {
    scratch.run(job("model"), "out").args(["--param", "mode=outputs"])
}

/// A log with one line for each of so many days.
pub fn days(count: u32, message: &str) -> String {
    (0..count).map(|day| format!("{day}\tinfo\t{message}\n")).collect()
}

/// Stops the process while `out` has an intent and no `_SUCCESS`. Gives false if it got through its commit first.
pub fn stop_in_commit(running: &mut Running, out: &Path) -> bool {
    let is_committing = || {
        let staging = std::fs::read_dir(out).into_iter().flatten().flatten();
        let mut staging =
            staging.filter(|entry| entry.file_name().to_string_lossy().starts_with("_staging-"));
        !out.join("_SUCCESS").exists() && staging.any(|entry| entry.path().join("intent").exists())
    };
    wait_until("the commit", || is_committing() || !running.is_running());
    running.signal(Signal::STOP);
    let threads = format!("/proc/{}/task", running.pid());
    wait_until("every thread to stop", || {
        let mut threads = std::fs::read_dir(&threads).into_iter().flatten().flatten();
        let state = |thread: std::fs::DirEntry| {
            std::fs::read_to_string(thread.path().join("stat")).unwrap_or_default()
        };
        threads.all(|thread| {
            ![") R", ") S", ") D"].iter().any({
                let state = state(thread);
                move |busy| state.contains(busy)
            })
        })
    });
    let is_caught = is_committing();
    if !is_caught {
        running.signal(Signal::CONT);
    }
    is_caught
}

/// Starts an overwrite with a new message until one is caught in its commit.
fn overwrite_until_caught(scratch: &Scratch, folders: u32) -> (Running, String) {
    let mut round = 0;
    wait_for("a run to be caught in its commit", || {
        round += 1;
        let message = format!("round{round:03}");
        scratch.write("input/log", days(folders, &message));
        let mut running = by_day(scratch).arg("--overwrite").spawn();
        if stop_in_commit(&mut running, &scratch.join("out")) {
            return Some((running, message));
        }
        running.wait().exited_with(0);
        None
    })
}

fn assert_holds(scratch: &Scratch, folders: u32, message: &str) {
    let output = scratch.output("out");
    assert_eq!(output.files.len() as u32, folders + 1);
    for day in 0..folders {
        assert_eq!(output.files[&format!("day={day}/part-r-00000")], format!("{message}\n").as_bytes());
    }
}

fn interrupt_commits(folders: u32) {
    let scratch = Scratch::new();
    scratch.write("input/log", days(folders + 5, "round000"));
    by_day(&scratch).ok();

    let (mut running, message) = overwrite_until_caught(&scratch, folders);
    by_day(&scratch).arg("--overwrite").fails("is in use by another job");
    running.kill();
    run(job("wordcount"), "out", "counts").dir(scratch.path()).fails("out is unfinished");
    by_day(&scratch).fails("already holds a job's output");
    assert_holds(&scratch, folders, &message);

    let (mut running, message) = overwrite_until_caught(&scratch, folders);
    running.signal(Signal::HUP);
    running.signal(Signal::CONT);
    running.wait().exited_with(0);
    assert_holds(&scratch, folders, &message);
}

#[test]
fn a_commit_is_finished_after_a_kill_or_a_hangup() {
    interrupt_commits(150);
}

#[test]
#[ignore = "stress: 3,000 folders, synced several times over"]
fn a_commit_of_3000_folders_is_finished_after_a_kill_or_a_hangup() {
    interrupt_commits(3000);
}

#[test]
fn a_hangup_does_not_stop_a_run_under_nohup() {
    let scratch = Scratch::new();
    scratch.write("input/a.txt", "a\n");
    let mut running = scratch.run(job("dice"), "out").args(["-p", "spin=100000000"]).under(["nohup"]).spawn();
    wait_until("the job to start", || scratch.join("out").exists());
    running.signal(Signal::HUP);
    running.wait().exited_with(0);
}
