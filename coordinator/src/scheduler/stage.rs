//! One stage of a job: its tasks, and which workers have its map output.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use shufflebox_protocol::counters::Counters;
use shufflebox_protocol::description::Partitioner;
use shufflebox_protocol::ids::{AttemptId, Phase, WorkerId};
use shufflebox_protocol::plan::{Boundaries, Split, StagePlan};
use shufflebox_protocol::store::StagedFile;
use shufflebox_protocol::work::{Sample, Shuffle};

use super::tasks::Tasks;

pub struct Stage {
    pub sample_splits: Vec<Arc<Split>>,
    pub map_splits: Vec<Arc<Split>>,
    pub samplers: Tasks,
    pub maps: Tasks,
    pub reducers: Tasks,
    /// Until the boundaries are drawn from them.
    pub samples: BTreeMap<u32, Sample>,
    /// Empty from the start, unless the stage has total order.
    pub boundaries: Option<Arc<Boundaries>>,
    pub counters: Counters,
    /// The next stage's input, by the task that wrote it.
    pub handovers: BTreeMap<u32, StagedFile>,

    /// The maps whose winning output each worker has.
    pub sources: BTreeMap<WorkerId, BTreeSet<u32>>,
    /// Sources that may not yet know of this, their latest win, and so would not serve it.
    pub unconfirmed: BTreeMap<WorkerId, AttemptId>,
    pub digest: u64,
    /// Made once and shared by the reducers, until the sources change.
    pub shuffle: Option<Arc<Shuffle>>,
    /// Workers that the stage keeps away from, because they and others cannot reach each other.
    pub shunned: BTreeSet<WorkerId>,
    /// Workers whose reducers have had another worker shunned, and which.
    pub accusers: BTreeMap<WorkerId, WorkerId>,
}

impl Stage {
    pub fn new(plan: &StagePlan, sample_splits: Vec<Arc<Split>>, map_splits: Vec<Arc<Split>>) -> Self {
        Self {
            samplers: Tasks::new(sample_splits.len()),
            maps: Tasks::new(map_splits.len()),
            reducers: Tasks::new(plan.reducers as usize),
            sample_splits,
            map_splits,
            samples: BTreeMap::new(),
            boundaries: (plan.partitioner != Partitioner::Range).then(Arc::default),
            counters: Counters::default(),
            handovers: BTreeMap::new(),
            sources: BTreeMap::new(),
            unconfirmed: BTreeMap::new(),
            digest: 0,
            shuffle: None,
            shunned: BTreeSet::new(),
            accusers: BTreeMap::new(),
        }
    }

    pub fn shuffles(&self) -> bool {
        self.reducers.count() > 0
    }

    pub fn is_complete(&self) -> bool {
        if self.shuffles() { self.reducers.all_won() } else { self.maps.all_won() }
    }

    /// The phase whose tasks can start now.
    pub fn open_phase(&self) -> Option<Phase> {
        if self.boundaries.is_none() {
            Some(Phase::Sample)
        } else if self.maps.all_won() {
            self.unconfirmed.is_empty().then_some(Phase::Reduce)
        } else {
            // A lost map need not run again while every reducer has what it needs.
            (!self.shuffles() || !self.reducers.pending().is_empty()).then_some(Phase::Map)
        }
    }

    pub fn add_output(&mut self, map: u32, worker: WorkerId, attempt: AttemptId) {
        self.sources.entry(worker).or_default().insert(map);
        self.unconfirmed.insert(worker, attempt);
        self.shuffle = None;
    }

    /// Makes the maps pending again, and says whether any had a winner.
    pub fn lose_output(&mut self, maps: &BTreeSet<u32>) -> bool {
        let won_before = self.maps.won();
        for &map in maps.range(..self.maps.count()) {
            self.maps.update(map, |task| task.winner = None);
        }
        self.sources.retain(|_, held| {
            if held.len() < maps.len() {
                held.retain(|map| !maps.contains(map));
            } else {
                for map in maps {
                    held.remove(map);
                }
            }
            !held.is_empty()
        });
        self.unconfirmed.retain(|worker, _| self.sources.contains_key(worker));
        self.shuffle = None;
        self.maps.won() < won_before
    }
}
