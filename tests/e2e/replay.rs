//! A cluster's task runs again on the caller's machine, and fails in the same way.

use serde_json::Value;
use shufflebox_tests::handmade::{Handmade, call};
use shufflebox_tests::*;

/// Asserts that replay gives the cluster's failure, and returns the log of both.
fn replay_failure(cluster: &Cluster, submit: Cmd) -> String {
    let id = submit.arg("--detach").ok().line();
    let failure = cluster.wait(&id).failure.unwrap();
    let task = failure.task.unwrap();
    let replay = cluster.command(["replay", &id, &task.to_string(), "--json"]).outcome().exited_with(1);
    let replayed: Value = replay.json();
    assert_eq!(replayed["failure"], serde_json::json!(failure));
    let logs = block_on(cluster.client().logs(id.parse().unwrap(), Some(task))).unwrap();
    assert_eq!(replayed["log"], logs.first().map_or("", |log| &log.text));
    assert!(!cluster.command(["fs", "ls", "--recursive"]).ok().stdout.contains(".pack"));
    replayed["log"].as_str().unwrap().into()
}

#[test]
fn a_map_fails_again_on_the_same_record() {
    let cluster = Cluster::start(1);
    let case = Case::named("bad-record-fails");
    cluster.put(case.folder().join("input"), "in");
    replay_failure(&cluster, cluster.submit(job(&case.job), "in", "out"));
}

#[test]
fn a_reduce_fails_again_with_the_same_clock_and_random_bytes() {
    let cluster = Cluster::start(2);
    (0..4).for_each(|n| cluster.write(&format!("in/{n}.txt"), "a line\n"));
    let log_and_trap = format!(
        "(drop {}) (drop (call $clock (i32.const 0) (i64.const 1) (i32.const 576))) {} {} unreachable",
        call("$random", &[512, 64]),
        call("$log", &[512, 72]),
        call("$read_groups", &[64]),
    );
    let job = Handmade::mapping("(call $read_all) (call $emit_one)").reducing(log_and_trap);
    let log = replay_failure(
        &cluster,
        cluster.submit(job.save(&cluster.scratch, "job"), "in", "out").arg("--no-pack"),
    );
    assert!(log.len() >= 72);
}

#[test]
fn a_map_that_succeeded_is_replayed_with_its_side_files() {
    let cluster = Cluster::start(1);
    let case = Case::named("join-map");
    let counters = case.submit(&job("join-map"), &cluster).unwrap().counters;
    let id = cluster.command(["jobs"]).json::<Value>()[0]["id"].as_str().unwrap().to_owned();
    let maps = cluster.status(&id).stages[0].phases.last().unwrap().tasks;
    let written = (0..maps).map(|map| {
        let replayed: Value = cluster.command(["replay", &id, &format!("s0-map-{map}")]).json();
        replayed["counters"]["output_bytes"].as_u64().unwrap()
    });
    assert_eq!(written.sum::<u64>(), counters.output_bytes);
    cluster.command(["replay", &id, "s0-map-99"]).fails("s0-map-99");
}

#[test]
fn a_profile_names_the_function_that_is_busy() {
    let cluster = Cluster::start(1);
    let scratch = &cluster.scratch;
    let spinning = Handmade::mapping("(call $spin)").with("(func $spin (loop (br 0)))").save(scratch, "job");
    let limit = ["--limit", "stall_time=200ms"];
    cluster.put(scratch.write("input/a.txt", "a line\n"), "a.txt");
    let id = cluster.submit(&spinning, "a.txt", "out").args(limit).arg("--detach").ok().line();
    cluster.wait(&id);
    for command in [scratch.run(&spinning, "out").args(limit), cluster.command(["replay", &id, "s0-map-0"])] {
        command.arg("--profile").arg(scratch.join("profile")).fails("stall_time");
        let profile = std::fs::read_to_string(scratch.join("profile")).unwrap();
        assert!(profile.lines().any(|line| line.starts_with("map;spin ")), "{profile}");
        std::fs::remove_file(scratch.join("profile")).unwrap();
    }
}

#[test]
fn a_profile_shows_the_time_of_a_host_call_as_the_hosts() {
    let scratch = Scratch::new();
    // The job gets one row. All the rest is the host's work of passing over blank ones.
    scratch.write(
        "input/a.csv",
        format!("region,day,units,price\n{}n,2026-01-02,1,1\n", ",,,\n".repeat(4 << 20)),
    );
    scratch.run(job("sales"), "out").args(["--profile", "profile"]).ok();
    let profile = std::fs::read_to_string(scratch.join("profile")).unwrap();
    assert!(profile.lines().any(|line| line.starts_with("[host];read and decode input ")), "{profile}");
    assert!(!profile.contains("cabi_realloc "), "{profile}");
}

#[test]
fn a_profile_with_no_sample_says_so() {
    let scratch = Scratch::new();
    scratch.write("input/a.txt", "a line\n");
    let said = scratch.run(job("wordcount"), "out").args(["--profile", "profile"]).ok().stderr;
    // Even this job is sampled now and then.
    let is_empty = std::fs::read(scratch.join("profile")).unwrap().is_empty();
    assert_eq!(said.contains("the profile is empty"), is_empty, "{said}");
}
