//! Stops a commit after each of its steps, which a kill is too blunt to bring about, and checks what a reader sees.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures::TryStreamExt;
use shufflebox_protocol::failure::Result;
use shufflebox_protocol::format::OutputFormat;
use shufflebox_protocol::ids::{AttemptId, JobId, Phase, TaskId};
use shufflebox_protocol::plan::{OutputPlan, StagePlan, TaskContext};
use shufflebox_protocol::store::{StagedFile, StoreConfig};
use shufflebox_storage::batch::BinaryColumn;
use shufflebox_storage::listing::list_input;
use shufflebox_storage::output::{AttemptStaging, JobOutput, TaskOutput};
use shufflebox_storage::scratch::ScratchFolder;
use shufflebox_storage::{fs, path};
use shufflebox_tests::{Scratch, block_on};

use super::Place;

/// The folders that each map task writes one digit to.
pub type Shape = Vec<Vec<&'static str>>;
/// What a reader gets: each file's name and text.
pub type Seen = BTreeMap<String, String>;

#[test]
fn a_local_commit_can_stop_at_any_step() {
    let root = Scratch::new();
    let place = Place::new("file:///mount", StoreConfig::Folder { root: root.path().into() });
    place.check_resumed_commit();
    for seed in 1..4 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut shape = || -> Shape {
            let tasks = 0..random.usize(1..3);
            tasks
                .map(|_| ["a", "b", "c"].into_iter().filter(|it| *it == "a" || random.bool()).collect())
                .collect()
        };
        place.stop_at_every_step(seed, &shape(), &shape());
    }
}

impl Place {
    /// The new output has a file that replaces one of the same size, and a new folder. An old folder goes.
    pub fn check_resumed_commit(&self) {
        self.stop_at_every_step(0, &vec![vec!["a", "b"]], &vec![vec!["a", "c"]]);
    }

    /// A job has failed, and its lost worker goes on uploading. Cleaning up after it must spare the next job's upload
    /// to the same name.
    pub fn check_shared_upload_name(&self) {
        let (plan, failed, _) = self.stage("contested", &vec![vec!["a"]], 1);
        block_on(failed.release()).unwrap();
        let plan_of_next = self.plan("contested");
        let next =
            JobOutput::new(&self.stores, self.given("contested"), plan_of_next.job).unwrap().resumable(true);
        block_on(next.prepare(false)).unwrap();
        let files = self.attempt(&plan_of_next, 0, &["a"], 2).unwrap();
        let note = format!("contested/_staging-{}/uploads/lost/{}", plan.job, files[0].name);
        block_on(self.put(&note, String::new()));

        block_on(failed.discard()).unwrap();
        block_on(next.publish(files, Default::default())).unwrap();
        assert_eq!(self.read("contested").unwrap(), seen(&vec![vec!["a"]], 2));
        assert_eq!(block_on(self.store().stat(&note)).unwrap(), None);
    }

    fn stop_at_every_step(&self, seed: u64, old: &Shape, new: &Shape) {
        let (folder, mut random) = (&format!("commit-{seed}"), fastrand::Rng::with_seed(seed));
        for steps in 0.. {
            let (_, earlier, files) = self.stage(folder, old, 1);
            block_on(earlier.publish(files, Default::default())).unwrap();
            let (plan, output, files) = self.stage(folder, new, 2);
            let _loser = self.attempt(&plan, 0, &new[0], 9).unwrap();
            assert_eq!(self.read(folder).unwrap(), seen(old, 1));

            let commit = block_on(output.begin_commit(files.clone(), Default::default())).unwrap().unwrap();
            let mut rounds = commit.rounds();
            rounds.iter_mut().for_each(|round| random.shuffle(round));
            let all = rounds.concat();
            all.iter().take(steps).for_each(|step| block_on(commit.take(*step)).unwrap());
            let stopped = format!("seed {seed}, after {:?}", &all[..steps]);
            match self.read(folder) {
                Ok(files) if steps == 0 => assert_eq!(files, seen(old, 1), "{stopped}"),
                Ok(files) => assert_eq!((files, steps), (seen(new, 2), all.len()), "{stopped}"),
                Err(failure) => assert!(failure.message.contains("is unfinished"), "{stopped}: {failure}"),
            }

            if (steps as u64 + seed).is_multiple_of(2) {
                // The coordinator restarts.
                block_on(output.publish(files, Default::default())).unwrap();
            } else {
                // The job fails for good, and the next one finds its intent.
                block_on(output.discard()).unwrap();
                block_on(
                    JobOutput::new(&self.stores, self.given(folder), JobId::random()).unwrap().recover(),
                )
                .unwrap();
            }
            assert_eq!(self.read(folder).unwrap(), seen(new, 2), "{stopped}");
            let visible = block_on(fs::list(self.store(), folder, true)).unwrap().unwrap();
            let stored = block_on(fs::usage(self.store(), folder)).unwrap();
            assert_eq!(
                visible.iter().map(|file| file.size).sum::<u64>(),
                stored,
                "{stopped}: something is staged"
            );
            if steps == all.len() {
                return assert!(self.attempt(&plan, 0, &["a"], 9).is_err(), "an attempt outlives its job");
            }
        }
    }

    fn stage(
        &self,
        folder: &str,
        shape: &Shape,
        digit: u8,
    ) -> (Arc<TaskContext>, JobOutput, Vec<StagedFile>) {
        let plan = self.plan(folder);
        let output = JobOutput::new(&self.stores, self.given(folder), plan.job).unwrap();
        block_on(output.prepare(true)).unwrap();
        let files = self.attempts(&plan, shape, digit);
        (plan, output, files)
    }

    /// Stages the files of all of a job's tasks.
    pub fn attempts(&self, plan: &Arc<TaskContext>, shape: &Shape, digit: u8) -> Vec<StagedFile> {
        (0..)
            .zip(shape)
            .flat_map(|(index, folders)| self.attempt(plan, index, folders, digit).unwrap())
            .collect()
    }

    fn attempt(
        &self,
        plan: &Arc<TaskContext>,
        index: u32,
        folders: &[&str],
        digit: u8,
    ) -> Result<Vec<StagedFile>> {
        let runtime = block_on(async { tokio::runtime::Handle::current() });
        let _entered = runtime.enter();
        let task = TaskId { stage: 0, phase: Phase::Map, index };
        let attempt = AttemptId { boot: digit.into(), serial: index.into() };
        let scratch = ScratchFolder::unlimited(self.scratch.path());
        let staging =
            AttemptStaging::new(&self.stores, plan.clone(), (task, None), attempt, Default::default())?;
        let staging = Arc::new(parking_lot::Mutex::new(staging));
        let mut output = TaskOutput::new(plan.clone(), task, staging.clone(), Arc::new(scratch))?;
        for folder in folders {
            // The key encoding of the tuple ("p", folder), an empty key, and the digit in MessagePack.
            let tuple = [b"\x02p\0\x02", folder.as_bytes(), b"\0"].concat();
            let [folders, keys, values] =
                [tuple, vec![], vec![digit]].map(|item| BinaryColumn::from_iter([item]));
            output.write_to("", folders.as_ref(), keys.as_ref(), values.as_ref())?;
        }
        output.finish()?;
        staging.lock().finish().map(|written| written.files)
    }

    /// As a job would.
    pub fn read(&self, folder: &str) -> Result<Seen> {
        let listing = block_on(list_input(&self.stores, &[self.given(folder)], Default::default()))?;
        let files = listing.files.into_iter().map(|file| {
            let chunks: Vec<_> = block_on(self.store().read(&file, 0..file.size).try_collect())?;
            Ok((file.name, String::from_utf8(chunks.concat()).unwrap()))
        });
        files.collect()
    }

    pub fn plan(&self, folder: &str) -> Arc<TaskContext> {
        let stage = StagePlan::default();
        Arc::new(TaskContext {
            job: JobId::random(),
            tenant: Default::default(),
            spec: Default::default(),
            start_time: Default::default(),
            shuffle_token: "".into(),
            stores: BTreeMap::new(),
            side_files: BTreeMap::new(),
            inputs: BTreeMap::new(),
            output: OutputPlan {
                folder: self.given(folder).location,
                format: OutputFormat::default(),
                named: BTreeMap::new(),
                passing_on: None,
            },
            stages: vec![stage],
            broadcasts: Default::default(),
            sizes: Default::default(),
        })
    }
}

pub fn seen(shape: &Shape, digit: u8) -> Seen {
    let names = shape.iter().enumerate().flat_map(|(index, folders)| {
        folders.iter().map(move |folder| path::join(&format!("p={folder}"), &format!("part-m-{index:05}")))
    });
    names.map(|name| (name, format!("{digit}\n"))).collect()
}
