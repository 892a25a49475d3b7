//! The workers, indexed so that finding room takes no search.

use std::collections::{BTreeMap, BTreeSet};

use shufflebox_protocol::api::WorkerState;
use shufflebox_protocol::ids::{AttemptId, JobId, StageId, TaskId, WorkerId};
use shufflebox_protocol::units::Size;
use shufflebox_protocol::work::{Poll, Resources, Verdict};
use url::Url;

use super::Time;

pub struct Worker {
    pub url: Url,
    pub capacity: Resources,
    /// By `attempts` and by `stopping`.
    pub used: Resources,
    pub attempts: BTreeSet<AttemptId>,
    /// Unwanted attempts, which keep their containers until a poll shows them gone.
    pub stopping: BTreeMap<AttemptId, Stopping>,
    pub heard_at: Time,
    pub draining: bool,
    /// Failures in a row that may be its own fault.
    pub strikes: u32,
    pub set_aside_at: Option<Time>,

    /// Of its latest poll.
    pub sequence: u64,
    pub verdicts: Vec<Verdict>,
    pub holding: Vec<StageId>,
    pub discard: Vec<AttemptId>,
    /// What it was last told, which is repeated with each heartbeat but is not news.
    pub told_to_stop: Vec<AttemptId>,
    pub told_to_release: Vec<StageId>,
}

#[derive(Clone, Copy)]
pub struct Stopping {
    pub container: Resources,
    /// Unknown for an attempt from before a restart, or from before the worker was lost.
    pub owner: Option<(JobId, TaskId)>,
}

impl Worker {
    pub fn new(poll: &Poll, now: Time) -> Self {
        Self {
            url: poll.url.clone(),
            capacity: poll.capacity,
            used: Resources::default(),
            attempts: BTreeSet::new(),
            stopping: BTreeMap::new(),
            heard_at: now,
            draining: poll.draining,
            strikes: 0,
            set_aside_at: None,
            sequence: poll.sequence,
            verdicts: Vec::new(),
            holding: Vec::new(),
            discard: Vec::new(),
            told_to_stop: Vec::new(),
            told_to_release: Vec::new(),
        }
    }

    pub fn state(&self) -> WorkerState {
        match (self.draining, self.set_aside_at) {
            (true, _) => WorkerState::Draining,
            (false, Some(_)) => WorkerState::SetAside,
            (false, None) => WorkerState::Ready,
        }
    }

    pub fn free(&self) -> Resources {
        self.capacity - self.used
    }

    /// Its keys in `Pool::by_memory` and `Pool::by_free_memory`, where it belongs there.
    fn keys(&self) -> [Option<Size>; 2] {
        let offered = |resources: Resources| {
            (self.state() == WorkerState::Ready && resources.cores > 0).then_some(resources.memory)
        };
        [offered(self.capacity), offered(self.free())]
    }
}

#[derive(Default)]
pub struct Pool {
    workers: BTreeMap<WorkerId, Worker>,
    /// Ready workers.
    by_memory: BTreeSet<(Size, WorkerId)>,
    /// Ready workers with a free core.
    by_free_memory: BTreeSet<(Size, WorkerId)>,
    capacity: Resources,
}

impl Pool {
    pub fn add(&mut self, id: WorkerId, worker: Worker) {
        self.capacity = self.capacity + worker.capacity;
        self.reindex(id, [None; 2], worker.keys());
        self.workers.insert(id, worker);
    }

    pub fn remove(&mut self, id: WorkerId) {
        let Some(worker) = self.workers.remove(&id) else { return };
        self.capacity = self.capacity - worker.capacity;
        self.reindex(id, worker.keys(), [None; 2]);
    }

    /// The only way to change a worker, so that the indexes follow.
    pub fn update<T>(&mut self, id: WorkerId, change: impl FnOnce(&mut Worker) -> T) -> Option<T> {
        let worker = self.workers.get_mut(&id)?;
        let before = worker.keys();
        let result = change(worker);
        let after = worker.keys();
        self.reindex(id, before, after);
        Some(result)
    }

    fn reindex(&mut self, id: WorkerId, before: [Option<Size>; 2], after: [Option<Size>; 2]) {
        let indexes = [&mut self.by_memory, &mut self.by_free_memory];
        for ((index, before), after) in indexes.into_iter().zip(before).zip(after) {
            if before != after {
                before.map(|key| index.remove(&(key, id)));
                index.extend(after.map(|key| (key, id)));
            }
        }
    }

    pub fn get(&self, id: WorkerId) -> Option<&Worker> {
        self.workers.get(&id)
    }

    pub fn iter(&self) -> impl Iterator<Item = (WorkerId, &Worker)> {
        self.workers.iter().map(|(id, worker)| (*id, worker))
    }

    pub fn capacity(&self) -> Resources {
        self.capacity
    }

    pub fn ready_count(&self) -> usize {
        self.by_memory.len()
    }

    /// The memory of the largest ready worker.
    pub fn largest(&self) -> Option<Size> {
        self.by_memory.last().map(|(memory, _)| *memory)
    }

    /// Ready workers that could hold the container if they were idle.
    pub fn large_enough(&self, container: Resources) -> impl Iterator<Item = WorkerId> {
        self.by_memory.range((container.memory, WorkerId(0))..).map(|(_, id)| *id)
    }

    /// Ready workers that can hold the container now, the roomiest first.
    pub fn with_room(&self, container: Resources) -> impl Iterator<Item = WorkerId> {
        self.by_free_memory.range((container.memory, WorkerId(0))..).rev().map(|(_, id)| *id)
    }

    /// The roomiest first.
    pub fn with_free_core(&self) -> impl Iterator<Item = WorkerId> {
        self.with_room(Resources::default())
    }
}
