//! Freezes a leader just after each check of its lease, and lets that request through when others have used the folder.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Barrier, OnceLock};

use shufflebox_protocol::failure::{FailureKind, Result};
use shufflebox_protocol::format::OutputFormat;
use shufflebox_protocol::ids::Digest;
use shufflebox_protocol::plan::TaskContext;
use shufflebox_protocol::store::StagedFile;
use shufflebox_protocol::work::{Done, TaskResult};
use shufflebox_storage::output::{FinishedRun, JobOutput, OutputFacts, TaskKey};
use shufflebox_storage::{Entry, Fence};

use super::commit::{Shape, seen};
use super::*;

/// Most of a case on S3 is the successor's wait for removals to expire.
const CASES_AT_ONCE: usize = 32;

/// How the jobs of a case replace the folder's output.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Mode {
    Overwrite,
    Partitions,
    Incremental,
}

#[test]
fn a_deposed_leader_changes_nothing_in_a_local_folder() {
    let root = Scratch::new();
    let config = StoreConfig::Folder { root: root.path().into() };
    let place = Place::new("file:///mount", config.clone());
    place.check_deposed_leader(&config, &[Mode::Overwrite, Mode::Partitions, Mode::Incremental]);
}

/// A lease that is lost in the middle of one check, which still passes.
#[derive(Debug)]
pub struct Lease {
    epoch: u64,
    checks: AtomicUsize,
    /// The number of the check in which its holder freezes.
    freeze_at: usize,
    is_lost: AtomicBool,
    wake: Barrier,
}

impl Lease {
    /// One whose holder never freezes.
    pub fn steady(epoch: u64) -> Arc<Self> {
        Self::freezing(epoch, usize::MAX)
    }

    fn freezing(epoch: u64, freeze_at: usize) -> Arc<Self> {
        Arc::new(Self { epoch, checks: 0.into(), freeze_at, is_lost: false.into(), wake: Barrier::new(2) })
    }

    pub fn lose(&self) {
        self.is_lost.store(true, SeqCst);
    }
}

impl Fence for Lease {
    fn epoch(&self) -> u64 {
        self.epoch
    }

    fn is_held(&self) -> bool {
        let is_held = !self.is_lost.load(SeqCst);
        if self.checks.fetch_add(1, SeqCst) == self.freeze_at {
            self.lose();
            self.wake.wait();
        }
        is_held
    }
}

/// One folder, and the jobs that write to it.
struct Case<'a> {
    place: &'a Place,
    folder: String,
    mode: Mode,
}

impl Place {
    pub fn check_deposed_leader(&self, config: &StoreConfig, modes: &[Mode]) {
        self.check_fenced_write();
        for &mode in modes {
            let case = |name: String| Case { place: self, folder: format!("deposed/{mode:?}-{name}"), mode };
            let undisturbed = Lease::steady(1);
            case("never".into()).run(config, &undisturbed);
            let checks = Vec::from_iter(0..undisturbed.checks.load(SeqCst));
            assert!(checks.len() > 10, "{checks:?}");
            for checks in checks.chunks(CASES_AT_ONCE) {
                std::thread::scope(|threads| {
                    for &check in checks {
                        let case = case(check.to_string());
                        threads.spawn(move || case.run(config, &Lease::freezing(1, check)));
                    }
                });
            }
        }
    }

    /// The lease is lost while a file's content streams in.
    fn check_fenced_write(&self) {
        block_on(self.put("fenced/file", "old".into()));
        let (lease, before) = (Lease::steady(1), block_on(fs::list(self.store(), "fenced", true)).unwrap());
        let store = self.store().clone().fenced(lease.clone());
        let content = stream::iter([Ok("new".into())]).inspect(move |_| lease.lose());
        let write = block_on(store.write("fenced/file", content.boxed())).unwrap_err();
        let removal = block_on(fs::remove(&store, "fenced", true)).unwrap_err();
        assert_eq!(
            [write.kind, removal.kind],
            [FailureKind::StoreUnavailable, FailureKind::StoreUnavailable]
        );
        assert_eq!(block_on(fs::list(&store, "fenced", true)).unwrap(), before);
        assert_eq!(block_on(fs::usage(&store, "fenced")).unwrap(), 3);
    }
}

impl Case<'_> {
    /// The job replaces one file, adds a folder, and removes files that a later job writes again with the same bytes.
    fn run(&self, config: &StoreConfig, lease: &Arc<Lease>) {
        let Self { place, folder, .. } = self;
        let (old, new): (Shape, Shape) = (vec![vec!["a", "b"], vec!["a"]], vec![vec!["a", "c"]]);
        let successor = place.stores.fenced(Lease::steady(2));
        self.write(&place.stores, &old);
        let (plan, files) = (place.plan(folder), OnceLock::new());

        // With one thread for all its requests, the leader stands still as a whole.
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let stores = runtime.block_on(async { Stores::open(&[(place.url.clone(), config.clone())].into()) });
        let output = self.output(&stores.unwrap().fenced(lease.clone()), &plan);
        std::thread::scope(|threads| {
            let leader = threads.spawn(|| {
                runtime.block_on(output.prepare(true))?;
                if lease.is_lost.load(SeqCst) {
                    return Ok(());
                }
                let files = files.get_or_init(|| place.attempts(&plan, &new, 2));
                runtime.block_on(self.publish(&output, files.clone()))
            });
            wait_until("the leader to freeze or finish", || {
                lease.is_lost.load(SeqCst) || leader.is_finished()
            });
            let is_frozen = lease.is_lost.load(SeqCst);

            let meanwhile = threads.spawn(|| {
                let output = self.output(&successor, &plan);
                let files = files.get_or_init(|| {
                    block_on(output.prepare(true)).unwrap();
                    place.attempts(&plan, &new, 2)
                });
                block_on(self.publish(&output, files.clone())).unwrap();
                let mut expected = seen(&new, 2);
                if self.mode == Mode::Partitions {
                    expected.extend(seen(&vec![vec!["b"]], 1));
                }
                assert_eq!(place.read(folder).unwrap(), expected, "{folder}");
                self.write(&successor, &old);
                self.files()
            });
            // A failed assertion must not leave the leader frozen, or the test would never end.
            let before = meanwhile.join();
            if is_frozen {
                lease.wake.wait();
            }
            if let Err(failure) = leader.join().unwrap() {
                assert!(is_frozen, "{folder}: {failure}");
            }
            assert_eq!(self.files(), before.unwrap(), "{folder}");
        });

        // No claim, flag or intent has come back to keep a job out.
        let next = JobOutput::new(&place.stores, place.given(folder), plan.job).unwrap().resumable(true);
        block_on(next.check(true)).unwrap();
        let staging = shufflebox_storage::path::staging_folder(folder, plan.job);
        for name in ["claim", "intent"] {
            assert_eq!(block_on(place.store().stat(&format!("{staging}/{name}"))).unwrap(), None, "{folder}");
        }
    }

    /// Runs another job to its end, and leaves the folder with kept data.
    fn write(&self, stores: &Stores, shape: &Shape) {
        let plan = self.place.plan(&self.folder);
        let output = self.output(stores, &plan);
        block_on(output.prepare(true)).unwrap();
        block_on(self.publish(&output, self.place.attempts(&plan, shape, 1))).unwrap();
        block_on(self.place.put(&format!("{}/{KEPT_FOLDER}/result", self.folder), "kept".into()));
    }

    fn output(&self, stores: &Stores, plan: &TaskContext) -> JobOutput {
        let output =
            JobOutput::new(stores, self.place.given(&self.folder), plan.job).unwrap().resumable(true);
        output.by_partition(self.mode == Mode::Partitions).incremental(self.mode == Mode::Incremental)
    }

    async fn publish(&self, output: &JobOutput, files: Vec<StagedFile>) -> Result<()> {
        let incremental = self.mode == Mode::Incremental;
        let facts = OutputFacts { format: Some(OutputFormat::default()), incremental, ..Default::default() };
        if !incremental {
            return output.publish(files, facts).await;
        }
        let key = TaskKey { stage: 0, phase: Phase::Map, digest: Digest::of(format!("{files:?}")) };
        let result = Done::Ran(TaskResult { files, ..Default::default() }.into());
        output
            .publish_and_keep(FinishedRun { tasks: vec![(key, Some(result))], ..Default::default() }, facts)
            .await
    }

    /// The visible and the kept files, with their versions.
    fn files(&self) -> [Option<Vec<Entry>>; 2] {
        [self.folder.clone(), format!("{}/{KEPT_FOLDER}", self.folder)]
            .map(|folder| block_on(fs::list(self.place.store(), &folder, true)).unwrap())
    }
}
