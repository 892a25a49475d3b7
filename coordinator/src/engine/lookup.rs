//! Matching the tasks of an incremental job with the results that earlier runs have kept.
//!
//! A task's result depends only on what it is given and on what it asks for as it runs. The first is hashed into its
//! *key*. The second is in the result, as [`Observed`]. A kept result is reused if both are unchanged.

mod reasons;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use serde::Serialize;
use shufflebox_protocol::ids::{Digest, Phase};
use shufflebox_protocol::plan::{Boundaries, PREVIOUS_STAGE, Split, StagePlan};
use shufflebox_protocol::spec::{JobSpec, Limits};
use shufflebox_protocol::store::{InputFile, StagedFile};
use shufflebox_protocol::work::{self, Done, Observed, Shuffle};
use shufflebox_storage::output::{Basis, KeptResults, TaskKey};

use self::reasons::{Miss, explain};
use crate::scheduler::{CompactList, KeyedTask, Lookup, Plan, StoredSplit, Submission, Time};

/// The tasks of one stage that are to be looked up: its samples, or else its maps and reducers.
pub struct Request {
    pub submission: Arc<Submission>,
    pub plan: Arc<Plan>,
    pub stage: u32,
    /// What the samples or the maps read.
    pub splits: CompactList<StoredSplit>,
    /// None until the samples have run.
    pub boundaries: Option<Arc<Boundaries>>,
    /// The output of the stages that this one depends on.
    pub earlier: Vec<StagedFile>,
    pub start_time: Time,
}

impl Request {
    /// Computes each task's key, and finds the kept results that it may reuse.
    pub fn look_up(&self, kept: &KeptResults) -> Lookup {
        let mut results = HashMap::<_, Vec<_>>::new();
        kept.intact.iter().for_each(|task| results.entry(task.key).or_default().push(&task.result));
        let mut misses = Vec::new();
        let mut find = |phase, index, digest| {
            let key = TaskKey { stage: self.stage, phase, digest };
            let found = results.get(&key).into_iter().flatten().map(|done| self.check(phase, index, done));
            let (usable, unusable): (Vec<_>, Vec<_>) = found.partition(Result::is_ok);
            if usable.is_empty() {
                let absent = if kept.damaged.contains(&key) { Miss::Damaged } else { Miss::NotKept };
                misses.push(unusable.into_iter().find_map(Result::err).unwrap_or(absent));
            }
            KeyedTask { key: digest, kept: usable.into_iter().flatten().collect() }
        };

        let (common, phase) =
            (self.common_key(), if self.boundaries.is_some() { Phase::Map } else { Phase::Sample });
        let checksums = self.earlier.iter().map(|file| (&*file.name, file.checksum)).collect();
        let of_splits = hash(&(common, phase, &self.boundaries));
        let readers = (0..).zip(self.splits.iter()).map(|(index, split)| {
            let split = by_content(self.submission.resolve(split), &checksums);
            // A sample's split has no label, so the task's seed depends on its index, which must be in the key.
            find(phase, index, hash(&(of_splits, split, (phase == Phase::Sample).then_some(index))))
        });
        let mut tasks = BTreeMap::from([(phase, Vec::from_iter(readers))]);
        let reducers = self.stage_plan().reducers;
        let needs_no_attempts = phase == Phase::Sample || reducers == 0 || {
            let mut reducers: Vec<_> =
                (0..reducers).map(|index| find(Phase::Reduce, index, hash(&(common, index)))).collect();
            let is_whole = narrow_to_same_shuffle(&tasks[&Phase::Map], &mut reducers);
            tasks.insert(Phase::Reduce, reducers);
            is_whole
        };
        let mut reasons = explain(self, kept, &misses);
        if reasons.is_empty() && !needs_no_attempts {
            reasons = explain(self, kept, &[Miss::NotKept]);
        }
        let tasks = tasks.into_iter().map(|(phase, tasks)| (phase, tasks.into_iter().collect())).collect();
        Lookup { stage: self.stage, tasks, needs_no_attempts, reasons }
    }

    /// Returns a kept result for reuse, unless the start time, task index or sizes that its task read have changed.
    fn check(&self, phase: Phase, index: u32, kept: &Done) -> Result<Done, Miss> {
        let Observed { start_time, index: its_index, sizes, .. } = kept.observed().ok_or(Miss::Damaged)?;
        match kept.clone() {
            _ if start_time.is_some_and(|time| time != self.start_time) => Err(Miss::Clock),
            _ if its_index.is_some_and(|its_index| its_index != index) => Err(Miss::Index),
            _ if sizes.as_ref().is_some_and(|sizes| *sizes != self.plan.sizes) => Err(Miss::Sizes),
            sample @ Done::Sampled(_) if phase == Phase::Sample => Ok(sample),
            Done::Ran(mut result) if phase != Phase::Sample => {
                result.is_reused = true;
                Ok(Done::Ran(result))
            }
            _ => Err(Miss::Damaged),
        }
    }

    /// A hash of what all the stage's tasks are given.
    fn common_key(&self) -> Digest {
        let (plan, graph) = (&self.plan, self.plan.graph());
        let stage = StagePlan { skipped: Default::default(), ..self.stage_plan().clone() };
        // These decide how the stage's files are named and written.
        let outputs = Vec::from_iter((0..plan.stages.len() as u32).map(|stage| graph.output(stage)));
        let output =
            (outputs, graph.main_columns(), &plan.output.format, &plan.output.named, &plan.output.passing_on);
        let is_broadcast = |file: &&StagedFile| {
            shufflebox_storage::output::stage_of_part(&file.name)
                .is_some_and(|from| stage.broadcasts.values().any(|it| *it == from))
        };
        let broadcasts = Vec::from_iter(
            self.earlier.iter().filter(is_broadcast).map(|it| (&it.name, it.size, it.checksum)),
        );
        hash(&(settings(&self.submission), self.stage, &stage, &plan.inputs, output, broadcasts))
    }

    fn stage_plan(&self) -> &StagePlan {
        &self.plan.stages[self.stage as usize]
    }
}

/// Narrows each reducer's kept results to those made from exactly the maps' kept results. Returns false, and changes
/// nothing, if any map or reducer lacks such a result.
fn narrow_to_same_shuffle(maps: &[KeyedTask], reducers: &mut [KeyedTask]) -> bool {
    let terms = (0..).zip(maps).map(|(index, map)| {
        map.kept.first()?.task_result().map(|result| Shuffle::digest_term(index, result.digest))
    });
    let Some(terms) = terms.collect::<Option<Vec<_>>>() else { return false };
    let digest = terms.into_iter().fold(0, u64::wrapping_add);
    let is_from_these = |done: &Done| done.observed().is_some_and(|it| it.shuffle == Some(digest));
    let is_whole = reducers.iter().all(|reducer| reducer.kept.iter().any(is_from_these));
    if is_whole {
        reducers.iter_mut().for_each(|reducer| reducer.kept.retain(is_from_these));
    }
    is_whole
}

/// Prepares a split for hashing. Earlier stages' files are identified by checksum, since their paths differ in each
/// run. Hosts are left out, since blocks move while their bytes stay the same.
fn by_content(mut split: Split, checksums: &HashMap<&str, u64>) -> Split {
    split.hosts.clear();
    for piece in split.pieces.iter_mut().filter(|piece| piece.input == PREVIOUS_STAGE) {
        let version = checksums[&*piece.file.name].to_string();
        piece.file =
            InputFile { location: Default::default(), shown: String::new(), version, ..piece.file.clone() };
    }
    split
}

/// This run's settings, reducer counts and input versions, from which the next run explains its misses.
pub fn basis(submission: &Submission, plan: &Plan) -> Basis {
    Basis {
        settings: settings(submission),
        reducers: plan.stages.iter().map(|stage| stage.reducers).collect(),
        files: submission.inputs.iter().map(|(name, files)| (name.clone(), versions(files))).collect(),
    }
}

fn versions(files: &CompactList<InputFile>) -> BTreeMap<String, String> {
    files.iter().map(|file| (file.shown, file.version)).collect()
}

/// Hashes of the settings that all of a job's tasks share, each keyed by the message to show if it changes.
fn settings(submission: &Submission) -> BTreeMap<String, Digest> {
    let spec = &submission.spec;
    let hashes = [
        ("the tenant changed", hash(&submission.tenant)),
        ("the version of Shufflebox changed", hash(&(env!("CARGO_PKG_VERSION"), work::VERSION))),
        ("the component changed", hash(&(spec.component, &spec.streaming))),
        ("the parameters changed", hash(&spec.params)),
        ("a side file changed", hash(&submission.side_files)),
        ("the job's settings changed", hash(&other_settings(spec))),
    ];
    hashes.into_iter().map(|(change, digest)| (change.into(), digest)).collect()
}

/// The spec without what is hashed elsewhere, or cannot change a task's result. A new setting is therefore part of the
/// key unless it is cleared here.
fn other_settings(spec: &JobSpec) -> JobSpec {
    let mut rest = JobSpec {
        name: None,
        component: None,
        streaming: None,
        params: BTreeMap::new(),
        files: BTreeMap::new(),
        input: Vec::new(),
        require_input: false,
        // A task is told only whether it may skip records. The scheduler checks the total.
        skip_bad_records: spec.skip_bad_records.min(1),
        output: String::new(),
        overwrite: false,
        allow_empty_overwrite: false,
        reducers: None,
        priority: 0,
        speculation: false,
        // A record that is too large may be skipped. The other limits can only make a task fail.
        limits: Limits { record_bytes: spec.limits.record_bytes, ..Limits::default() },
        start_time: None,
        labels: BTreeMap::new(),
        plan_only: false,
        ..spec.clone()
    };
    rest.named_inputs.values_mut().for_each(|input| input.paths.clear());
    rest
}

fn hash(value: &impl Serialize) -> Digest {
    Digest::of(rmp_serde::to_vec(value).expect("a key has only plain data"))
}
