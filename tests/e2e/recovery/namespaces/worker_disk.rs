//! A job that fills a worker's disk fails alone, and a disk that something else filled is the worker's fault.

use std::fs;
use std::path::PathBuf;

use shufflebox_protocol::api::{AttemptState, JobState, JobStatus, WorkerState};
use shufflebox_tests::handmade::{Handmade, call, data, emit_but};
use shufflebox_tests::*;

use super::with_small_disk;

const CAUSE: &str = "the job filled a worker's disk";
/// The size of the one value that these jobs emit. About 250 of them fill a small disk.
const VALUE_BYTES: i32 = 60_003;
const VALUE_AT: i32 = 8192;

/// A job with that value in its memory, as MessagePack bytes, and the value's end just before it.
fn job_with_large_value(map: &str) -> Handmade {
    let header = data(&[&VALUE_BYTES.to_le_bytes()[..], &[0xc5, 0xea, 0x60]].concat());
    let emit_to = format!("(func $emit_to (param {}))", "i32 ".repeat(14));
    Handmade::mapping(map)
        .importing(format!(r#"(import "shufflebox:job/host@1.0.0" "emit-to" {emit_to})"#))
        .with(format!(r#"(data (i32.const {}) "{header}")"#, VALUE_AT - 4))
}

fn emit() -> String {
    emit_but(&[(8, VALUE_AT), (9, VALUE_BYTES), (10, VALUE_AT - 4)])
}

/// To the output named `k`.
fn emit_to_named_output() -> String {
    call("$emit_to", &[257, 1, 0, 0, 0, 0, 256, 3, 260, 1, VALUE_AT, VALUE_BYTES, VALUE_AT - 4, 1])
}

fn endlessly(body: &str) -> String {
    format!("(loop {body} (br 0))")
}

/// A job whose every map puts about so many megabytes into the shuffle.
fn shuffling(megabytes: i32) -> Handmade {
    let count = "(local.tee $i (i32.add (local.get $i) (i32.const 1)))";
    let times = megabytes * 1_000_000 / VALUE_BYTES;
    let map = format!("(loop {} (br_if 0 (i32.lt_u {count} (i32.const {times}))))", emit());
    job_with_large_value(&map).reducing("")
}

fn cluster_with_small_disks(workers: usize, cores: &str) -> Cluster {
    let mut cluster = Cluster::builder().workers(0).shared_cache().start();
    for index in 0..workers {
        let folder = cluster.scratch.join(format!("worker-{index}"));
        cluster.add_worker(|worker| with_small_disk(worker.args(["--cores", cores]), &folder));
    }
    cluster.write("one/a", "a line\n");
    cluster
}

/// A worker's data folder, as seen from outside its mount namespace.
fn disk_of(worker: &Server) -> PathBuf {
    format!("/proc/{}/root{}", worker.pid(), worker.data_dir().display()).into()
}

fn submit(cluster: &Cluster, job: &Handmade, input: &str, name: &str) -> Cmd {
    cluster.submit(job.save(&cluster.scratch, name), input, name).args(["--no-pack", "--memory", "64MiB"])
}

fn start(submit: Cmd) -> String {
    submit.arg("--detach").ok().line()
}

fn failed_attempts(cluster: &Cluster, job: &JobStatus) -> Vec<String> {
    let attempts = block_on(cluster.client().attempts(job.id)).unwrap();
    let failed = attempts.into_iter().filter(|attempt| attempt.state == AttemptState::Failed);
    failed.filter_map(|attempt| attempt.failure_message).collect()
}

#[track_caller]
fn assert_evicted(cluster: &Cluster, id: &str) {
    let status = cluster.wait(id);
    let message = &status.failure.as_ref().expect("the job fails").message;
    assert!(message.starts_with(CAUSE), "{message}");
    assert_eq!(failed_attempts(cluster, &status), [""; 0]);
    assert!(cluster.worker_statuses().iter().all(|worker| worker.state == WorkerState::Ready));
}

fn wait_for_empty_disks(cluster: &Cluster) {
    for worker in &cluster.workers {
        wait_until("the job's data to go", || files_under(disk_of(worker)) == ["worker.lock"]);
    }
}

#[test]
fn an_endless_emit_fails_its_job_at_once_and_leaves_nothing() {
    let cluster = cluster_with_small_disks(2, "1");
    (0..20).for_each(|file| cluster.write(&format!("many/{file}"), "a line\n"));
    let named_output = endlessly(&emit_to_named_output());
    for (name, input, job) in [
        ("spills", "one", job_with_large_value(&endlessly(&emit())).reducing("")),
        ("map-output", "many", shuffling(2)),
        ("named-output", "one", job_with_large_value(&named_output)),
        // A job that fails in a reducer otherwise keeps its map output for replay.
        ("reducer", "many", job_with_large_value("(call $emit_one)").reducing(named_output)),
    ] {
        assert_evicted(&cluster, &start(submit(&cluster, &job, input, name).args(["--sort-buffer", "4MiB"])));
        wait_for_empty_disks(&cluster);
    }
    submit(&cluster, &shuffling(5), "one", "fits").ok();
}

#[test]
fn the_job_that_holds_the_most_fails_and_not_the_one_that_writes_last() {
    let cluster = cluster_with_small_disks(1, "2");
    let holder = start(submit(&cluster, &shuffling(11).reducing(endlessly("")), "one", "holder"));
    wait_until("its reducer to start", || cluster.status(&holder).counters.map_output_records > 0);
    let writer = cluster.wait(&start(submit(&cluster, &shuffling(6), "one", "writer")));
    assert_eq!((writer.state, failed_attempts(&cluster, &writer)), (JobState::Succeeded, Vec::new()));
    assert_evicted(&cluster, &holder);
    wait_for_empty_disks(&cluster);
}

#[test]
fn map_output_that_is_kept_for_replay_makes_way() {
    let cluster = cluster_with_small_disks(1, "1");
    submit(&cluster, &shuffling(11).reducing("unreachable"), "one", "failed").fails("trapped");
    assert_eq!(files_under(disk_of(&cluster.workers[0]).join("shuffle")).len(), 1);
    submit(&cluster, &shuffling(6), "one", "next").ok();
    wait_for_empty_disks(&cluster);
}

#[test]
fn side_files_count_while_in_use_and_make_way_afterwards() {
    let cluster = cluster_with_small_disks(1, "1");
    let with_side_file = |name: &str, megabytes: usize| {
        cluster.write(&format!("{name}.bin"), vec![0; megabytes * 1_000_000]);
        submit(&cluster, &shuffling(1), "one", name).args(["--file", &format!("side={name}.bin")])
    };
    assert_evicted(&cluster, &start(with_side_file("too-large", 17)));
    wait_for_empty_disks(&cluster);
    with_side_file("fits", 10).ok();
    submit(&cluster, &shuffling(10), "one", "next").ok();
}

#[test]
fn an_endless_file_for_s3_passes_the_disk_by_and_stops_at_the_tenants_quota() {
    let (server, cluster) = (S3Server::start(), cluster_with_small_disks(1, "1"));
    let bucket = format!("s3://{}", S3Server::BUCKET);
    server.reached_by(cluster.command(["store", "add", "lake", &bucket])).ok();
    let token = cluster
        .command(["tenant", "add", "team", "--home", "lake/team", "--max-stored-bytes", "40MiB"])
        .ok()
        .line();
    server.client.put("team/input", "a line\n");
    let job = job_with_large_value(&endlessly(&emit())).save(&cluster.scratch, "job");
    cluster
        .command_as(&token, ["submit", "--input", "input", "--output", "out"])
        .arg(job)
        .fails("max_stored_bytes");
}

#[test]
fn a_disk_that_other_data_has_nearly_filled_sends_the_task_elsewhere() {
    let mut cluster = cluster_with_small_disks(1, "1");
    // This leaves jobs less than a megabyte above the reserve.
    fs::write(disk_of(&cluster.workers[0]).join("filler"), vec![1; 14 << 20]).unwrap();
    cluster.add_worker(|worker| worker);
    // With two maps, each worker gets one.
    cluster.write("one/b", "a line\n");
    let status = cluster.wait(&start(submit(&cluster, &shuffling(3), "one", "out").arg("--no-speculation")));
    assert_eq!(status.state, JobState::Succeeded);
    assert!(failed_attempts(&cluster, &status)[0].contains("other data has filled the worker's disk"));
}
