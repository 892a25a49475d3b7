//! Real faults in real processes. Every job's output is compared with that of an undisturbed run.

mod adoption;
mod backups;
mod disks;
mod failover;
mod file_versions;
mod graphs;
mod journal;
mod namespaces;
mod records;
mod releases;
mod served_writes;
mod shuffles;
mod signals;

use std::fs;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use shufflebox_protocol::api::{AttemptStatus, JobStatus};
use shufflebox_protocol::client::Client;
use shufflebox_protocol::counters::Counters;
use shufflebox_protocol::ids::JobId;
use shufflebox_tests::*;

const INPUT_FILES: usize = 4;
const CONFIG: &str = "scheduling.worker_timeout = '1s'";

fn input() -> Scratch {
    let scratch = Scratch::new();
    for file in 0..INPUT_FILES {
        scratch.write(format!("input/{file}"), "a line\n".repeat(1000 + file));
    }
    scratch
}

/// Its tasks last long enough to be caught running.
fn dice_flags(command: Cmd) -> Cmd {
    command.args([
        "--no-pack",
        "--reducers",
        "3",
        "--param",
        "spin=5000000",
        "--start-time",
        "2026-01-02T03:04:05Z",
    ])
}

#[track_caller]
fn assert_undisturbed(output: &Output) {
    static UNDISTURBED: LazyLock<Output> = LazyLock::new(|| {
        let scratch = input();
        dice_flags(scratch.run(job("dice"), "out")).ok();
        scratch.output("out")
    });
    output.assert_same_as(&UNDISTURBED);
    assert!(!output.bytes().is_empty() && !output.bytes_in("lucky/").is_empty());
    // Whether map output is compressed depends on the cluster.
    let shuffle_bytes = UNDISTURBED.counters.shuffle_bytes;
    assert_eq!(Counters { shuffle_bytes, ..output.counters.clone() }, UNDISTURBED.counters);
}

/// A cluster that runs the job `dice`, as often as wanted.
struct Table {
    cluster: Cluster,
    client: Client,
    throws: u32,
}

/// One run of the job, with the `submit` that waits for it.
struct Throw {
    id: JobId,
    output: String,
    submit: Running,
}

impl Table {
    fn new(workers: usize) -> Self {
        Self::on(Cluster::builder().workers(workers).config(CONFIG).shared_cache().start())
    }

    fn on(cluster: Cluster) -> Self {
        cluster.put(input().join("input"), "input");
        Self { client: cluster.client(), cluster, throws: 0 }
    }

    fn submit(&self, output: &str) -> Cmd {
        dice_flags(self.cluster.submit(job("dice"), "input", output))
    }

    fn throw(&mut self) -> Throw {
        self.throw_with(|submit| submit)
    }

    fn throw_with(&mut self, change: impl FnOnce(Cmd) -> Cmd) -> Throw {
        self.throws += 1;
        let output = format!("out-{}", self.throws);
        // With a key, even a crash before the answer to the submission can be ridden out.
        let submit = change(self.submit(&output)).args(["--idempotency-key", &output]).spawn();
        let id = wait_for("the job to be accepted", || {
            let newest = block_on(self.client.jobs(None, None, 1)).ok()?.pop();
            newest.filter(|job| job.output == output).map(|job| job.id)
        });
        Throw { id, output, submit }
    }

    fn status(&self, throw: &Throw) -> JobStatus {
        wait_for("a status", || block_on(self.client.status(throw.id)).ok())
    }

    fn attempts(&self, throw: &Throw) -> Vec<AttemptStatus> {
        wait_for("the attempts", || block_on(self.client.attempts(throw.id)).ok())
    }

    fn on_disk(&self, path: &str) -> PathBuf {
        self.cluster.coordinator.data_dir().join("homes/default").join(path)
    }

    /// The job succeeds with the right bytes, and leaves nothing else.
    #[track_caller]
    fn check(&self, throw: &mut Throw) {
        throw.submit.wait().exited_with(0);
        let folder = self.on_disk(&throw.output);
        wait_until("the staged files to go", || {
            files_under(&folder).iter().all(|name| !name.contains("_staging"))
        });
        assert_undisturbed(&Output::read(folder));
    }

    fn check_workers_are_clean(&self) {
        let folders = self
            .cluster
            .workers
            .iter()
            .flat_map(|it| ["shuffle", "scratch"].map(|name| it.data_dir().join(name)));
        for folder in folders {
            wait_until("a worker to clean up", || files_under(&folder).is_empty());
        }
    }
}

fn flip_a_byte(file: &Path) {
    let Ok(file) = fs::File::options().read(true).write(true).open(file) else { return };
    let (mut byte, middle) = ([0], file.metadata().unwrap().len() / 2);
    if file.read_exact_at(&mut byte, middle).is_ok() {
        file.write_all_at(&[byte[0] ^ 1], middle).unwrap();
    }
}
