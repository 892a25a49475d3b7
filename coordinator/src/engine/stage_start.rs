//! Starting a stage: its reducers and splits, which follow from the size of what it reads and never from the cluster.

use std::collections::{BTreeMap, HashMap};

use shufflebox_protocol::description::Partitioner;
use shufflebox_protocol::failure::{FailureKind, Result};
use shufflebox_protocol::plan::{PREVIOUS_STAGE, Piece, Split, StagePlan};
use shufflebox_protocol::spec::JobSpec;
use shufflebox_protocol::store::InputFile;
use shufflebox_protocol::units::Size;
use shufflebox_storage::input::{FolderFilter, with_filter};
use shufflebox_storage::splits::{self, BlockLocations};

use super::planning::too_many_reducers;
use crate::scheduler::{Plan, SchedulerConfig, StageStart, StoredSplit, Submission};

/// By default a stage has one reducer per this many bytes of input.
const INPUT_PER_REDUCER: Size = Size::mib(128);
const MOST_REDUCERS_BY_DEFAULT: u64 = 1000;
/// Each task costs the coordinator memory and journal, however little it reads. So a stage may have this many splits,
/// and beyond that only one for each file and each [`BYTES_PER_EXTRA_SPLIT`] of its input.
const SPLITS_OF_ANY_SIZE: u64 = 100_000;
const BYTES_PER_EXTRA_SPLIT: Size = Size::mib(1);

/// Chooses a stage's reducers, and cuts its input into splits. `earlier` has the files of the stages that it depends on.
/// `locate` finds where the blocks of the maps' splits are.
pub fn start_stage(
    submission: &Submission,
    plan: &Plan,
    index: u32,
    earlier: &BTreeMap<u32, Vec<InputFile>>,
    settings: &SchedulerConfig,
    locate: impl FnOnce(&[Split]) -> BlockLocations,
) -> Result<StageStart> {
    // 1. Gather the files that it reads as records, without those that its filters rule out.
    let mut stage = plan.stages[index as usize].clone();
    let listed: Vec<(String, Vec<_>)> =
        stage.inputs.iter().map(|name| (name.clone(), submission.inputs[name].iter().collect())).collect();
    let of_stages = plan.graph().reads(index).map(|stage| (PREVIOUS_STAGE, &earlier[&stage][..]));
    let filtered: Vec<_> = (of_stages.chain(listed.iter().map(|(name, files)| (&name[..], &files[..]))))
        .map(|(name, files)| {
            let filter = stage.filters.get(name).cloned().unwrap_or_default();
            let plan = with_filter(&plan.inputs[name], &filter.comparisons);
            let files = FolderFilter::new(&plan, &filter.on_folders).keep(files);
            (name, plan, files)
        })
        .collect();
    let inputs: Vec<_> =
        filtered.iter().map(|(name, plan, files)| splits::Input { name, plan, files }).collect();

    // 2. Choose its reducers, and with those its splits.
    let reducers =
        stage.reducers_follow_size.then(|| reducers_for(&inputs, &submission.spec, settings)).transpose()?;
    stage.reducers = reducers.unwrap_or(stage.reducers);
    let maps = map_splits(&inputs, &stage, &submission.spec, settings.max_splits.into())?;
    let samples = if stage.partitioner == Partitioner::Range && stage.reducers > 1 {
        splits::sample(&inputs, stage.reducers, submission.spec.seed)
    } else {
        Vec::new()
    };

    // 3. Give each split its hosts, and refer to the submission's files by their indexes in it.
    let locations = locate(&maps);
    let indexes: HashMap<_, _> = (listed.iter())
        .flat_map(|(name, files)| {
            files.iter().enumerate().map(move |(index, file)| ((name, &file.location), index))
        })
        .collect();
    let index_of = |piece: &Piece| indexes.get(&(&piece.input, &piece.file.location)).copied();
    let store = |split| StoredSplit::new(split, index_of);
    let with_hosts = |split| Split { hosts: locations.hosts(&split), ..split };
    let broadcasts =
        stage.broadcasts.iter().map(|(name, from)| (name.clone(), earlier[from].iter().cloned().collect()));
    Ok(StageStart {
        stage: Some(index),
        reducers,
        samples: samples.into_iter().map(store).collect(),
        maps: maps.into_iter().map(with_hosts).map(store).collect(),
        broadcasts: broadcasts.collect(),
    })
}

fn reducers_for(inputs: &[splits::Input], spec: &JobSpec, settings: &SchedulerConfig) -> Result<u32> {
    let read_whole = inputs.iter().filter(|input| spec.first.is_none() || input.name == PREVIOUS_STAGE);
    let bytes: u64 = read_whole.flat_map(|input| input.files).map(|file| file.size).sum();
    let wanted = bytes.div_ceil(INPUT_PER_REDUCER.0);
    // A change in the reducer count prevents all reuse of maps, so an incremental job rounds it up to a power of two.
    let wanted = if spec.incremental { wanted.next_power_of_two() } else { wanted };
    match wanted.clamp(1, MOST_REDUCERS_BY_DEFAULT) as u32 {
        count if count > settings.max_reducers => {
            Err(FailureKind::Spec.because(too_many_reducers(count, settings)))
        }
        count => Ok(count),
    }
}

fn map_splits(
    inputs: &[splits::Input],
    stage: &StagePlan,
    spec: &JobSpec,
    max_splits: u64,
) -> Result<Vec<Split>> {
    let files = inputs.iter().flat_map(|input| input.files);
    let fair_limit =
        files.map(|file| 1 + file.size / BYTES_PER_EXTRA_SPLIT.0).sum::<u64>() + SPLITS_OF_ANY_SIZE;
    splits::plan(inputs, stage, spec, max_splits.min(fair_limit) as usize).map_err(|failure| match failure.kind {
        FailureKind::Spec if fair_limit < max_splits => FailureKind::Spec.because(format_args!(
            "the input makes more than {fair_limit} splits, which is the limit for its size: raise --split-size"
        )),
        _ => failure,
    })
}
