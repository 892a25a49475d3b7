//! Jobs on real S3 and HDFS servers. A server is slow to start, so each has one test, made of several checks.

mod commit;
mod deploy;
mod fencing;
mod hdfs;
mod proxy;
mod s3;
mod streaming;

use std::fmt::Write;

use futures::{StreamExt, TryStreamExt, stream};
use shufflebox_protocol::api::{JobState, JobStatus};
use shufflebox_protocol::ids::Phase;
use shufflebox_protocol::store::{Location, StoreConfig};
use shufflebox_storage::listing::{UserPath, list_input};
use shufflebox_storage::path::KEPT_FOLDER;
use shufflebox_storage::{Store, Stores, fs};
use shufflebox_tests::*;

use self::proxy::Gate;
use crate::incremental::{daily, day_log, reused};
use crate::outputs::{BY_PARTITION, partitions};
use crate::runners::has_in_memory;

/// Enough tasks in both stages for a kill to land among them.
const FLAGS: [&str; 4] = ["--reducers", "12", "--split-size", "16KiB"];

#[test]
fn a_shared_mount() {
    let mount = Scratch::new();
    Place::new(
        &format!("file://{}", mount.path().display()),
        StoreConfig::Folder { root: mount.path().into() },
    )
    .check_cluster(|command| command);
}

/// The fixture of these tests: a store, a traffic log, and what `flow-rank` makes of it on a local disk.
struct Place {
    url: String,
    stores: Stores,
    scratch: Scratch,
    log: String,
    expected: Output,
}

impl Place {
    fn new(url: &str, config: StoreConfig) -> Self {
        let (scratch, mut log, mut random) = (Scratch::new(), String::new(), fastrand::Rng::with_seed(1));
        for line in 0..6000 {
            writeln!(
                log,
                "{line}\t13{:09}\thost\t{}\t{}\t200",
                random.u32(..2000),
                random.u16(..),
                random.u16(..)
            )
            .unwrap();
        }
        scratch.write("input/log", &log);
        scratch.run(job("flow-rank"), "local").args(FLAGS).ok();
        let stores = Stores::open(&[(url.into(), config)].into()).unwrap();
        Self { url: url.into(), stores, expected: scratch.output("local"), scratch, log }
    }

    fn store(&self) -> &Store {
        self.stores.get(&self.url).unwrap()
    }

    fn given(&self, path: &str) -> UserPath {
        UserPath { location: Location { store: self.url.clone(), path: path.into() }, shown: path.into() }
    }

    async fn put(&self, path: &str, content: String) {
        self.store().write(path, stream::iter([Ok(content.into())]).boxed()).await.unwrap();
    }

    fn run(&self, input: &str, output: &str, reach: impl Fn(Cmd) -> Cmd) -> Cmd {
        reach(
            run(job("flow-rank"), format!("{}/{input}", self.url), format!("{}/{output}", self.url))
                .args(FLAGS),
        )
    }

    /// Asserts that the folder holds nothing that is hidden from this copy, as a staged file would be.
    fn output(&self, folder: &str) -> Output {
        let kept = block_on(fs::usage(self.store(), &format!("{folder}/{KEPT_FOLDER}"))).unwrap();
        let (copy, mut size) = (Scratch::new(), kept);
        for entry in block_on(fs::list(self.store(), folder, true)).unwrap().unwrap() {
            let content = self.store().read(&entry.to_input(&self.url, &entry.path), 0..entry.size);
            copy.write(&entry.path, block_on(content.try_collect::<Vec<_>>()).unwrap().concat());
            size += entry.size;
        }
        wait_until("the staged files to go", || block_on(fs::usage(self.store(), folder)).unwrap() == size);
        copy.output(folder)
    }

    /// Kills `run --overwrite` in the middle of its commit, and has the next run finish that commit.
    ///
    /// `held_run` writes to `killed`, through a proxy that holds the publishing of `part-r-00005` at `gate`.
    fn check_killed_commit(&self, gate: &Gate, held_run: Cmd, reach: impl Fn(Cmd) -> Cmd + Copy) {
        self.run("run/input", "killed", reach).args(["--reducers", "14"]).ok();
        let mut killed = held_run.arg("--overwrite").spawn();
        gate.wait_for_request(&mut killed);
        killed.kill();
        assert_eq!(block_on(self.store().stat("killed/_SUCCESS")).unwrap(), None);
        self.run("killed", "unread", reach).fails("is unfinished");

        // This run is refused, so the output is the killed run's.
        self.run("run/input", "killed", reach).fails("already holds a job's output");
        self.output("killed").assert_same_as(&self.expected);
    }

    fn check_run(&self, reach: impl Fn(Cmd) -> Cmd + Copy) {
        block_on(self.put("run/input/día 1/a%20b+c#d", self.log.clone()));
        self.run("run/input", "run/out", reach).args(["--reducers", "14"]).ok();
        self.run("run/input", "run/out", reach).fails("--overwrite");
        self.run("run/in*/*/a*", "run/out", reach).arg("--overwrite").ok();
        self.output("run/out").assert_same_as(&self.expected);

        self.run("run/missing", "run/failed", reach).fails("run/missing does not exist");
        block_on(self.put("run/bad", format!("{}malformed\n", self.log)));
        self.run("run/bad", "run/failed", reach).fails(&format!("run/bad:{}", self.log.len()));
        assert_eq!(block_on(fs::usage(self.store(), "run/failed")).unwrap(), 0);
    }

    /// Three runs write to a new table at once, each a day of its own and one that they have in common.
    fn check_shared_table(&self, reach: impl Fn(Cmd) -> Cmd) {
        let runs = [1, 2, 3].map(|day| {
            let input = self.scratch.write(format!("day-{day}"), format!("{day}\t{day}\nall\t{day}\n"));
            reach(run(job("model"), input, format!("{}/table", self.url))).args(BY_PARTITION).spawn()
        });
        for mut running in runs {
            running.wait().exited_with(0);
        }
        let found = partitions(&self.output("table"));
        assert_eq!(found[..3], ["day=1 1", "day=2 2", "day=3 3"]);
        assert!(found.len() == 4 && found[3].starts_with("day=all "), "{found:?}");
        let listing = block_on(list_input(&self.stores, &[self.given("table")], Default::default()));
        assert_eq!(listing.unwrap().files.len(), 4);
    }

    /// Incremental runs fail on a bad day, go on once it is mended, and then find a file damaged.
    fn check_incremental(&self, reach: impl Fn(Cmd) -> Cmd) {
        for mode in ["folders", "by-day"] {
            let put = |day: u32, log: String| block_on(self.put(&format!("{mode}/input/{day}/log"), log));
            let run_into = |output: &str| {
                let [input, output] = ["input", output].map(|name| format!("{}/{mode}/{name}", self.url));
                reach(run(job("model"), input, output)).args(daily(mode)).args(["--cores", "1"])
            };
            let reused_maps = || run_into("out").json::<JobStatus>().stages[0].reuse.clone().unwrap().maps;
            (1..=2).for_each(|day| put(day, day_log(day)));
            put(3, "bad\n".into());
            run_into("out").fails("3/log:0");
            put(3, day_log(3));
            assert_eq!(reused_maps(), 2);
            assert_eq!(reused(&run_into("out").json()).2, "");

            let part = self.output(&format!("{mode}/out")).files.into_keys().next().unwrap();
            block_on(self.put(&format!("{mode}/out/{part}"), "damaged\n".into()));
            assert!(reused(&run_into("out").json()).2.contains("damaged"));
            run_into("first").ok();
            self.output(&format!("{mode}/out")).assert_same_as(&self.output(&format!("{mode}/first")));
        }
    }

    /// A tenant's home is in the store. A worker is killed in the first stage, and the coordinator in the second.
    fn check_cluster(&self, reach: impl Fn(Cmd) -> Cmd) {
        let mut cluster =
            Cluster::builder().workers(2).shared_cache().config("scheduling.worker_timeout = '3s'").start();
        reach(cluster.command(["store", "add", "lake", &self.url])).ok();
        let token = cluster.command(["tenant", "add", "team", "--home", "lake/cluster"]).ok().line();
        cluster.command_as(&token, ["fs", "put"]).arg(self.scratch.join("input")).arg("input").ok();
        let sync = cluster
            .command_as(&token, ["fs", "sync", "--delete"])
            .arg(self.scratch.join("input"))
            .arg("input");
        let sync = sync.env("SHUFFLEBOX_CACHE_DIR", cluster.scratch.join("cache"));
        block_on(self.put("cluster/input/old/log", String::new()));
        assert_eq!(sync.ok().line(), "0 uploaded, 1 deleted, 1 unchanged");
        let submit =
            cluster.command_as(&token, ["submit", "--input", "input", "--output", "out", "--detach"]);
        let id = submit.arg(job("flow-rank")).args(FLAGS).ok().line();
        let has_reduced = |cluster: &Cluster, stage: usize| {
            let status = cluster.status(&id);
            let mut phases = status.stages.get(stage).into_iter().flat_map(|stage| &stage.phases);
            status.state.is_finished() || phases.any(|phase| phase.phase == Phase::Reduce && phase.done > 0)
        };
        wait_until("the first stage's reducers", || has_reduced(&cluster, 0));
        cluster.workers[0].kill();
        wait_until("the second stage's reducers", || has_reduced(&cluster, 1));
        cluster.coordinator.kill();
        cluster.coordinator.restart();
        let status = cluster.wait(&id);
        assert_eq!(status.state, JobState::Succeeded, "{:?}", status.failure);
        self.output("cluster/out").assert_same_as(&self.expected);
        let fetched = cluster.command_as(&token, ["fs", "cat", "out"]).ok();
        assert_eq!(fetched.stdout, self.expected.text());
        let first_line = cluster.command_as(&token, ["fs", "head", "out", "-n", "1"]).ok().stdout;
        assert!(first_line.len() > 1 && fetched.stdout.starts_with(&first_line), "{first_line}");

        // The worker has the store's key, and its runner has read and written the store without it.
        let worker = &cluster.workers[1];
        assert_eq!(has_in_memory(worker.pid(), S3Server::SECRET), self.url.starts_with("s3"));
        assert!(!worker.runners().into_iter().any(|runner| has_in_memory(runner, S3Server::SECRET)));
    }

    /// Copies a file of several S3 parts and HDFS blocks, and returns how many tasks read it.
    fn check_large_file(&self, reach: impl Fn(Cmd) -> Cmd) -> usize {
        let content: String = (0..10 << 10).map(|line| format!("{line:01023}\n")).collect();
        block_on(self.put("large/in", content.clone()));
        let copy = run(job("grep"), format!("{}/large/in", self.url), format!("{}/large/out", self.url));
        let whole_parts =
            if self.url.starts_with("s3") { "--split-size=16MiB" } else { "--min-split-size=1" };
        reach(copy).args(["--param", "pattern=^", whole_parts]).ok();
        let output = self.output("large/out");
        assert!(output.text() == content);
        output.files.len()
    }

    /// Three pages, on S3 and on HDFS.
    fn check_long_listing(&self) {
        let names: Vec<_> = (0..2100).map(|number| format!("{number:04}")).collect();
        let puts = stream::iter(&names)
            .for_each_concurrent(16, async |name| self.put(&format!("many/{name}"), String::new()).await);
        block_on(puts);
        for path in ["many", "many/*"] {
            let files =
                block_on(list_input(&self.stores, &[self.given(path)], Default::default())).unwrap().files;
            assert!(files.iter().map(|file| &file.name).eq(&names), "{path} has {} files", files.len());
        }
    }
}
