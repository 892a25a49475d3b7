//! One stage of a job: its tasks, and which workers have its map output.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde_bytes::ByteBuf;
use shufflebox_protocol::api::LocalityStatus;
use shufflebox_protocol::column::TableReport;
use shufflebox_protocol::counters::Counters;
use shufflebox_protocol::description::Partitioner;
use shufflebox_protocol::graph::StageSize;
use shufflebox_protocol::ids::{AttemptId, Phase, WorkerId};
use shufflebox_protocol::plan::{Boundaries, StagePlan};
use shufflebox_protocol::sources::SourceList;
use shufflebox_protocol::store::{InputFile, StagedFile};
use shufflebox_protocol::work::Sample;
use shufflebox_storage::encoding::Clash;

use super::preferences::Place;
use super::record::SplitHosts;
use super::reuse::StageReuse;
use super::tasks::Tasks;
use super::{CompactList, StageStart, StoredSplit};

/// A stage that has started.
pub struct Stage {
    /// What each sample task reads.
    pub sample_splits: CompactList<StoredSplit>,
    /// What each map task reads.
    pub map_splits: CompactList<StoredSplit>,
    /// The files that are broadcast to it, by side file name.
    pub broadcasts: BTreeMap<String, CompactList<InputFile>>,
    /// The tasks that sample keys. There are none unless the stage has total order over several reducers.
    pub sample_tasks: Tasks,
    /// One task for each of `map_splits`.
    pub maps: Tasks,
    /// One task for each partition. There are none if the stage only maps.
    pub reducers: Tasks,
    /// The sample tasks' keys, by task, until the boundaries are chosen from them.
    pub samples: BTreeMap<u32, Sample>,
    /// The key ranges for total order, or None until they are chosen. Other stages have an empty list from the start.
    pub boundaries: Option<Arc<Boundaries>>,
    /// The sum of the counters of each task's first winner, and the folders that the plan skips.
    pub counters: Counters,
    /// What its maps have found out about the columns of its inputs.
    pub tables: TableReport,
    /// The keys at the edges of each reducer's range, by reducer, until the stage is complete.
    edge_keys: BTreeMap<u32, Vec<ByteBuf>>,
    /// Two keys in different reducers that `strict_keys` does not allow together. Set when the stage completes.
    pub clash: Option<Clash>,
    /// The files that later stages read, by the index of the task that wrote each. Empty once they are removed.
    pub stage_output: BTreeMap<u32, StagedFile>,
    /// The size of those files together, as they were written.
    pub output_size: StageSize,
    /// What it reuses and keeps, if the job is incremental.
    pub reuse: Option<StageReuse>,
    /// How many of its maps have preferred hosts, and how many first won on such a host.
    pub locality: LocalityStatus,

    /// The maps whose winning output each worker has.
    pub sources: BTreeMap<WorkerId, BTreeSet<u32>>,
    /// The sources that may not have heard of their latest win yet, and that win. A source serves only output that it
    /// knows to have won, so no reducer starts until this is empty.
    pub unconfirmed_wins: BTreeMap<WorkerId, AttemptId>,
    /// The sum of the maps' digests, against which each reducer checks what it has fetched.
    pub digest: u64,
    /// The sources with their URLs. It is made once every map has won, and shared until output is lost.
    pub source_list: Option<Arc<SourceList>>,
    /// Workers that the stage avoids, because they were blamed for a failed fetch.
    pub excluded: BTreeSet<WorkerId>,
    /// For each worker whose reducer could not reach a source, the source that was excluded for it.
    pub fetch_failure_reports: BTreeMap<WorkerId, WorkerId>,
}

impl Stage {
    /// Makes a stage whose tasks are all pending.
    pub fn new(plan: &StagePlan, start: &StageStart, is_incremental: bool) -> Self {
        let StageStart { samples: sample_splits, maps: map_splits, broadcasts, .. } = start.clone();
        let mut counters = Counters::default();
        plan.skipped.count_skipped(&mut counters);
        let (maps, maps_with_hosts) = maps_preferring_hosts(&map_splits);
        Self {
            locality: LocalityStatus { maps_with_hosts, local_maps: 0 },
            sample_tasks: Tasks::new(sample_splits.len()),
            maps,
            reducers: Tasks::new(plan.reducers as usize),
            sample_splits,
            map_splits,
            broadcasts,
            samples: BTreeMap::new(),
            boundaries: (plan.partitioner != Partitioner::Range).then(Arc::default),
            counters,
            tables: plan.skipped.clone(),
            edge_keys: BTreeMap::new(),
            clash: None,
            stage_output: BTreeMap::new(),
            output_size: StageSize { id: plan.id, bytes: 0, records: 0 },
            reuse: is_incremental.then(StageReuse::default),
            sources: BTreeMap::new(),
            unconfirmed_wins: BTreeMap::new(),
            digest: 0,
            source_list: None,
            excluded: BTreeSet::new(),
            fetch_failure_reports: BTreeMap::new(),
        }
    }

    /// Whether it has reducers. If not, its maps write its output.
    pub fn shuffles(&self) -> bool {
        self.reducers.count() > 0
    }

    /// Whether every task that writes its output has won.
    pub fn is_complete(&self) -> bool {
        if self.shuffles() { self.reducers.all_won() } else { self.maps.all_won() }
    }

    /// The phase whose tasks can start now.
    pub fn open_phase(&self) -> Option<Phase> {
        if self.lookup_due().is_some() {
            None
        } else if self.boundaries.is_none() {
            Some(Phase::Sample)
        } else if self.maps.all_won() {
            self.unconfirmed_wins.is_empty().then_some(Phase::Reduce)
        } else {
            // A lost map runs again only once a reducer is pending. The reducers still running have its output already.
            (!self.shuffles() || !self.reducers.pending().is_empty()).then_some(Phase::Map)
        }
    }

    /// Notes that `worker` has the output of the map's winning attempt.
    pub fn add_output(&mut self, map: u32, worker: WorkerId, attempt: AttemptId) {
        self.sources.entry(worker).or_default().insert(map);
        self.maps.update(map, |task| task.source = Some(worker));
        self.unconfirmed_wins.insert(worker, attempt);
    }

    /// Stores a winning reducer's edge keys. Once every reducer has won, checks all those keys for a clash.
    pub fn add_edge_keys(&mut self, reducer: u32, keys: &[ByteBuf]) {
        self.edge_keys.insert(reducer, keys.into());
        if self.is_complete() {
            self.clash = Clash::among(std::mem::take(&mut self.edge_keys).into_values().flatten());
        }
    }

    /// The workers that may keep something of the stage: its map output, or what a stopped reducer had fetched.
    pub fn holders(&self) -> impl Iterator<Item = WorkerId> {
        let places = self.reducers.preferences().into_iter().flat_map(|preferences| preferences.places());
        let fetchers =
            places.filter_map(|place| if let Place::Worker(id) = place { Some(*id) } else { None });
        self.sources.keys().copied().chain(fetchers)
    }

    /// Makes the maps pending again, and says whether any had a winner.
    pub fn lose_output(&mut self, maps: &BTreeSet<u32>) -> bool {
        let won_before = self.maps.won();
        for &map in maps.range(..self.maps.count()) {
            let source = self.maps.update(map, |task| task.winner.take().and(task.source.take()));
            let Some(source) = source else { continue };
            self.source_list = None;
            if self.sources.get_mut(&source).is_some_and(|held| held.remove(&map) && held.is_empty()) {
                self.sources.remove(&source);
                self.unconfirmed_wins.remove(&source);
            }
        }
        self.maps.won() < won_before
    }
}

/// Makes a pending task for each split, preferring that split's hosts. Also returns how many splits have hosts.
fn maps_preferring_hosts(splits: &CompactList<StoredSplit>) -> (Tasks, u32) {
    let (mut maps, mut with_hosts) = (Tasks::new(splits.len()), 0);
    for (index, SplitHosts { hosts }) in (0..).zip(splits.iter_as()) {
        if !hosts.is_empty() {
            maps.preferences_mut().set(index, hosts.iter().map(|name| Place::host(name)));
            with_hosts += 1;
        }
    }
    if let Some((preferences, pending)) = maps.preferences_and_pending() {
        pending.iter().rev().for_each(|index| preferences.enqueue(*index));
    }
    (maps, with_hosts)
}
