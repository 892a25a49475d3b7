//! The reserve of the coordinator's disk, with homes on a disk of 16 MiB.

use std::path::{Path, PathBuf};

use futures::stream;
use shufflebox_protocol::api::{JobState, JobStatus};
use shufflebox_tests::handmade::{Handmade, data, emit_but};
use shufflebox_tests::*;

use super::with_small_disk;

/// The cluster, and the admin's home as the coordinator sees it.
fn cluster_with_small_homes() -> (Cluster, PathBuf) {
    let mut cluster = Cluster::start(0);
    let homes = cluster.coordinator.data_dir().join("homes");
    cluster.coordinator.restart_with(|coordinator| with_small_disk(coordinator, &homes));
    cluster.add_worker(|worker| worker.args(["--cores", "2"]));
    cluster.write("in", "a line\n");
    let home = format!("/proc/{}/root{}/default", cluster.coordinator.pid(), homes.display());
    (cluster, home.into())
}

/// A job that emits lines of 1,000 bytes, or with -1 never stops, and `then` runs this code.
fn emitting(cluster: &Cluster, name: &str, lines: i32, then: &str) -> Cmd {
    let value = [&[0xda, 0x03, 0xe8][..], &[b'x'; 1000]].concat();
    let (length, emit) = (value.len() as i32, emit_but(&[(8, 8192), (9, value.len() as i32), (10, 512)]));
    let again = format!("(i32.ne (local.tee $i (i32.add (local.get $i) (i32.const 1))) (i32.const {lines}))");
    let job =
        Handmade::mapping(format!("(call $read_all) (loop {emit} (br_if 0 {again})) {then}")).with(format!(
            r#"(data (i32.const 512) "{}") (data (i32.const 8192) "{}")"#,
            data(&length.to_le_bytes()),
            data(&value)
        ));
    cluster.submit(job.save(&cluster.scratch, name), "in", name).args(["--limit", "stall_time=10m"])
}

fn used_bytes(home: &Path) -> u64 {
    let disk = rustix::fs::statvfs(home).unwrap();
    (disk.f_blocks - disk.f_bfree) * disk.f_frsize
}

#[test]
fn the_job_that_takes_the_most_fails_and_the_one_that_meets_the_reserve_goes_on() {
    let (cluster, home) = cluster_with_small_homes();
    let large = emitting(&cluster, "large", 12_000, "(loop (br 0))").arg("--detach").ok().line();
    wait_until("the large job to have written", || used_bytes(&home) >= 10 << 20);
    emitting(&cluster, "small", 7000, "").ok();
    assert_eq!(cluster.output("small").sorted_lines().len(), 7000);

    let status = cluster.wait(&large);
    assert_eq!(status.state, JobState::Failed);
    assert!(status.failure.unwrap().message.contains("this job takes the most"));
    assert_eq!(files_under(home.join("large")), [""; 0]);
}

#[test]
fn neither_an_endless_job_nor_an_endless_upload_fills_the_disk() {
    let (cluster, home) = cluster_with_small_homes();
    // It would fit on the disk, but not beside the reserve, so it is refused by its length.
    let large = cluster.scratch.write("large", vec![0; 15 << 20]);
    cluster.command(["fs", "put"]).arg(large).arg("large").fails("too full").saying("has 15 MiB");

    emitting(&cluster, "endless", -1, "")
        .fails("the coordinator's disk is too full")
        .saying("takes the most");
    wait_until("the job's data to go", || used_bytes(&home) < 1 << 20);

    // This upload does not say how long it is.
    let unmeasured = stream::iter((0..320).map(|_| Ok::<_, std::io::Error>(vec![0; 64 << 10])));
    let put = cluster.request(&cluster.admin_token, "PUT /v1/files/content?path=unmeasured");
    put.body(reqwest::Body::wrap_stream(unmeasured)).ask().refused(507, "this upload takes the most");
    assert_eq!(files_under(&home), ["in"]);
    emitting(&cluster, "after", 5000, "").ok();
}

#[test]
fn empty_uploads_take_neither_the_reserve_of_space_nor_that_of_inodes() {
    let (cluster, home) = cluster_with_small_homes();
    let put = |path: &str| {
        cluster.request(&cluster.admin_token, &format!("PUT /v1/files/content?path={path}")).ask()
    };
    std::fs::write(home.join("filler"), vec![1; 15 << 20]).unwrap();
    put("a/b/empty").refused(507, "too full");
    assert!(!home.join("a").exists());
    std::fs::remove_file(home.join("filler")).unwrap();

    let (pid, homes) = (cluster.coordinator.pid().to_string(), cluster.coordinator.data_dir().join("homes"));
    let mount =
        Cmd::program("nsenter").args(["--mount", "--target", &pid, "mount", "-o", "remount,nr_inodes=50"]);
    mount.arg(homes).ok();
    let refusal = (0..50).map(|number| put(&number.to_string())).find(|reply| reply.status != 204);
    refusal.unwrap().refused(507, "too many files");
    assert!(rustix::fs::statvfs(&home).unwrap().f_favail >= 4);
}

#[test]
fn a_job_that_staged_the_most_before_a_restart_is_still_the_one_that_fails() {
    let mut cluster = Cluster::start(0);
    // This process keeps the disk between the coordinator's lives.
    let homes = cluster.coordinator.data_dir().join("homes");
    let holder = Cmd::program("sh").args(["-c", "echo mounted && exec sleep 600"]);
    let holder = with_small_disk(holder, &homes).spawn();
    wait_until("the mount", || holder.stdout().contains("mounted"));
    let home = PathBuf::from(format!("/proc/{}/root{}/default", holder.pid(), homes.display()));
    let namespace = format!("--mount=/proc/{}/ns/mnt", holder.pid());
    cluster.coordinator.restart_with(|coordinator| coordinator.under(["nsenter", &namespace]));
    cluster.add_worker(|worker| worker);
    cluster.write("in", "a line\n");
    let large = emitting(&cluster, "large", 12_000, "(loop (br 0))").arg("--detach").ok().line();
    wait_until("the large job to have written", || used_bytes(&home) >= 10 << 20);

    // With no worker left, the job cannot write again.
    cluster.coordinator.kill();
    cluster.workers[0].kill();
    cluster.coordinator.restart();
    cluster.write("small", vec![1; 7 << 20]);
    assert!(cluster.wait(&large).failure.unwrap().message.contains("this job takes the most"));
}

#[test]
fn a_log_that_would_reach_the_reserve_is_dropped_and_its_job_goes_on() {
    let mut cluster = Cluster::start(0);
    let logs = cluster.coordinator.data_dir().join("logs");
    cluster.coordinator.restart_with(|coordinator| with_small_disk(coordinator, &logs));
    cluster.add_worker(|worker| worker);
    cluster.write("in", "a line\n");
    let logged = |output: &str| {
        let id = cluster.submit(job("talker"), "in", output).json::<JobStatus>().id;
        block_on(cluster.client().logs(id, None)).unwrap().len()
    };
    assert_eq!(logged("first"), 1);
    let filler = format!("/proc/{}/root{}/filler", cluster.coordinator.pid(), logs.display());
    std::fs::write(filler, vec![1; 15 << 20]).unwrap();
    assert_eq!(logged("second"), 0);
}
