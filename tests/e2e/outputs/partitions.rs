//! `--overwrite-partitions`, with `run` and on a cluster.

use shufflebox_protocol::api::{JobState, JobStatus};
use shufflebox_tests::*;

use super::interrupted::stop_in_commit;

/// Has the job `model` write each line's message to the folder of its day.
pub const BY_PARTITION: [&str; 3] = ["--param", "mode=days", "--overwrite-partitions"];

/// Each file's folder and text, as `day=1 message`.
pub fn partitions(output: &Output) -> Vec<String> {
    let show = |(name, bytes): (&String, &Vec<u8>)| {
        format!("{} {}", name.rsplit_once('/').unwrap().0, String::from_utf8_lossy(bytes).trim())
    };
    output.files.iter().map(show).collect()
}

/// Writes `log` to the table `out`, from an input of its own.
fn write_days(scratch: &Scratch, log: &str) -> Cmd {
    let input = scratch.write(format!("log-{}", fastrand::u64(..)), log);
    run(job("model"), input, "out").dir(scratch.path()).args(BY_PARTITION)
}

#[test]
fn a_run_replaces_only_the_days_that_it_writes() {
    let scratch = Scratch::new();
    let jsonl = |log: &str| write_days(&scratch, log).args(["--output-format", "jsonl"]);
    jsonl("1\ta\n2\ta\n").ok();
    jsonl("2\tb\n3\tb\n").args(["--param", "column=note"]).ok();
    jsonl("").ok();
    let expected = [r#"day=1 {"message":"a"}"#, r#"day=2 {"note":"b"}"#, r#"day=3 {"note":"b"}"#];
    assert_eq!(partitions(&scratch.output("out")), expected);
    run(job("wordcount"), "out", "counts").dir(scratch.path()).ok();

    // The job would fail on this record, so these are refused before it runs.
    write_days(&scratch, "bad\n").fails("out has the format jsonl, and the job writes text");
    write_days(&scratch, "bad\n").arg("--plan").fails("out has the format jsonl");
    jsonl("bad\n")
        .args(["--param", "column=Note"])
        .fails("the table has note:text, and the job has Note:text");
    jsonl("bad\n").arg("--overwrite").fails("give only one");
    jsonl("bad\n").args(["--input", "out/day=1"]).fails("holds an input of this job");
    jsonl("1\tc\nnone\tc\n").fails("with no folder");
    let into_partition = run(job("wordcount"), "counts", "out/day=4").dir(scratch.path());
    into_partition.fails("give --output out --overwrite-partitions");
    assert_eq!(partitions(&scratch.output("out")), expected);
}

#[test]
fn a_run_waits_for_anothers_commit_and_finishes_it_after_a_kill() {
    let scratch = Scratch::new();
    let log = |message: &str| String::from_iter((100..250).map(|day| format!("{day}\t{message}\n")));
    write_days(&scratch, "0\tkept\n").ok();
    let mut round = 0;
    let mut stopped = wait_for("a run to be caught in its commit", || {
        round += 1;
        let mut running = write_days(&scratch, &log(&round.to_string())).spawn();
        if stop_in_commit(&mut running, &scratch.join("out")) {
            return Some(running);
        }
        running.wait().exited_with(0);
        None
    });
    let mut waiting = ["1\tone\n100\tone\n", "2\ttwo\n"].map(|log| write_days(&scratch, log).spawn());
    run(job("wordcount"), "out", "counts").dir(scratch.path()).fails("out is unfinished");
    assert!(waiting.iter_mut().all(Running::is_running));
    stopped.kill();
    for running in &mut waiting {
        running.wait().exited_with(0);
    }

    let mut expected = ["day=0 kept", "day=1 one", "day=100 one", "day=2 two"].map(String::from).to_vec();
    expected.extend((101..250).map(|day| format!("day={day} {round}")));
    expected.sort();
    assert_eq!(partitions(&scratch.output("out")), expected);
    run(job("wordcount"), "out", "counts").dir(scratch.path()).ok();
}

#[test]
fn a_cluster_runs_jobs_on_one_table_side_by_side() {
    let mut cluster = Cluster::start(0);
    for day in ["1", "2", "3"] {
        cluster.write(day, format!("{day}\t{day}\nall\t{day}\n"));
    }
    let submit =
        |cluster: &Cluster, input: &str| cluster.submit(job("model"), input, "out").args(BY_PARTITION);
    let ids = ["1", "2", "3"].map(|day| submit(&cluster, day).arg("--detach").ok().line());
    cluster.submit(job("wordcount"), "1", "out").arg("--overwrite").fails("is in use by a job");
    cluster.submit(job("model"), "1", "out/day=1").args(BY_PARTITION).fails("is in use by a job");
    cluster.coordinator.kill();
    cluster.coordinator.restart();
    cluster.add_worker(|worker| worker.args(["--cores", "3"]));
    for id in &ids {
        let status = cluster.wait(id);
        assert_eq!(status.state, JobState::Succeeded, "{:?}", status.failure);
    }
    let found = partitions(&cluster.output("out"));
    assert_eq!(found[..3], ["day=1 1", "day=2 2", "day=3 3"]);
    assert!(found.len() == 4 && found[3].starts_with("day=all "), "{found:?}");

    // A key attaches to its job for as long as that job's partitions are there.
    cluster.write("4", "4\t4\n");
    let keyed = || submit(&cluster, "4").args(["--idempotency-key", "k"]).json::<JobStatus>().id;
    let first = keyed();
    submit(&cluster, "1").ok();
    assert_eq!(keyed(), first);
    submit(&cluster, "4").ok();
    assert_ne!(keyed(), first);
}
