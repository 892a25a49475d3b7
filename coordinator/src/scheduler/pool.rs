//! The registered workers, indexed by memory so that finding room takes no search.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use shufflebox_protocol::api::WorkerState;
use shufflebox_protocol::ids::{AttemptId, JobId, StageId, TaskId, WorkerId};
use shufflebox_protocol::units::Size;
use shufflebox_protocol::work::{Confinement, Poll, Resources, Verdict};
use url::Url;

use super::Time;
use super::preferences::Place;

/// A worker as the scheduler knows it from its polls.
pub struct RegisteredWorker {
    /// Where reducers fetch its map output.
    pub url: Url,
    /// The host of that URL.
    pub host: Place,
    /// The cores and memory that it offers.
    pub capacity: Resources,
    pub confinement: Confinement,
    /// The containers of `attempts` and of `stopping`.
    pub used: Resources,
    /// The attempts that run on it, or are on their way to it.
    pub attempts: BTreeSet<AttemptId>,
    /// Unwanted attempts, which keep their containers until a poll shows them gone.
    pub stopping: BTreeMap<AttemptId, StoppingAttempt>,
    /// When its latest poll arrived.
    pub last_heard_at: Time,
    /// Whether it takes no new work, and will leave.
    pub draining: bool,
    /// Whether its certificate fails to cover the host in `url`.
    pub bad_certificate: bool,
    /// The failures since its last win that may be its own fault.
    pub consecutive_failures: u32,
    /// When it was set aside for failing tasks repeatedly. It gets no tasks while this is set.
    pub set_aside_at: Option<Time>,

    /// The number of its latest poll.
    pub sequence: u64,
    /// The answers to the reports in that poll.
    pub verdicts: Vec<Verdict>,
    /// The stages whose map output it has, by that poll.
    pub holding: Vec<StageId>,
    /// The attempts whose corrupt output its next orders will have it delete.
    pub discard: Vec<AttemptId>,
    /// The attempts that its last orders told it to stop. Later orders repeat them, but a repeat does not end a held
    /// poll early.
    pub told_to_stop: Vec<AttemptId>,
    /// The stages that its last orders released. Repeating these does not end a held poll early either.
    pub told_to_release: Vec<StageId>,
}

/// An attempt that is no longer wanted, and may still be running on its worker.
#[derive(Clone, Copy)]
pub struct StoppingAttempt {
    /// The container that it occupies until it has gone.
    pub container: Resources,
    /// Its job and task. They are unknown for an attempt that was not adopted, or from before the worker was lost.
    pub owner: Option<(JobId, TaskId)>,
}

impl RegisteredWorker {
    /// Registers a worker from its first poll.
    pub fn new(poll: &Poll, now: Time) -> Self {
        Self {
            url: poll.url.clone(),
            host: Place::host_of(&poll.url),
            capacity: poll.capacity,
            confinement: poll.confinement,
            used: Resources::default(),
            attempts: BTreeSet::new(),
            stopping: BTreeMap::new(),
            last_heard_at: now,
            draining: poll.draining,
            bad_certificate: poll.bad_certificate,
            consecutive_failures: 0,
            set_aside_at: None,
            sequence: poll.sequence,
            verdicts: Vec::new(),
            holding: Vec::new(),
            discard: Vec::new(),
            told_to_stop: Vec::new(),
            told_to_release: Vec::new(),
        }
    }

    /// Whether it takes new tasks, and if not, why.
    pub fn state(&self) -> WorkerState {
        match (self.draining, self.bad_certificate, self.set_aside_at) {
            (true, _, _) => WorkerState::Draining,
            (false, true, _) => WorkerState::BadCertificate,
            (false, false, Some(_)) => WorkerState::SetAside,
            (false, false, None) => WorkerState::Ready,
        }
    }

    /// The capacity that no attempt is using.
    pub fn free(&self) -> Resources {
        self.capacity - self.used
    }

    /// Its keys in [`WorkerPool::by_memory`] and [`WorkerPool::by_free_memory`]. None for an index that it does not belong in.
    fn keys(&self) -> [Option<Size>; 2] {
        let offered = |resources: Resources| {
            (self.state() == WorkerState::Ready && resources.cores > 0).then_some(resources.memory)
        };
        [offered(self.capacity), offered(self.free())]
    }
}

/// All the registered workers.
#[derive(Default)]
pub struct WorkerPool {
    workers: BTreeMap<WorkerId, RegisteredWorker>,
    /// The ready workers, by their memory.
    by_memory: BTreeSet<(Size, WorkerId)>,
    /// The ready workers that have a free core, by their free memory.
    by_free_memory: BTreeSet<(Size, WorkerId)>,
    /// All workers, by their host.
    by_host: HashMap<Place, BTreeSet<WorkerId>>,
    /// The workers that have gained room since placement last asked.
    gained_room: Vec<WorkerId>,
    capacity: Resources,
}

impl WorkerPool {
    /// Adds a worker that is not in the pool.
    pub fn add(&mut self, id: WorkerId, worker: RegisteredWorker) {
        self.capacity = self.capacity + worker.capacity;
        self.reindex(id, [None; 2], worker.keys());
        self.by_host.entry(worker.host.clone()).or_default().insert(id);
        self.workers.insert(id, worker);
    }

    /// Takes a worker out, if it is in the pool.
    pub fn remove(&mut self, id: WorkerId) {
        let Some(worker) = self.workers.remove(&id) else { return };
        self.capacity = self.capacity - worker.capacity;
        self.reindex(id, worker.keys(), [None; 2]);
        if self.by_host.get_mut(&worker.host).is_some_and(|others| others.remove(&id) && others.is_empty()) {
            self.by_host.remove(&worker.host);
        }
    }

    /// The hosts that have a worker.
    pub fn hosts(&self) -> impl Iterator<Item = &Place> {
        self.by_host.keys()
    }

    /// Changes a worker, and keeps the indexes in step. None if it is not in the pool.
    pub fn update<T>(&mut self, id: WorkerId, change: impl FnOnce(&mut RegisteredWorker) -> T) -> Option<T> {
        let worker = self.workers.get_mut(&id)?;
        let before = worker.keys();
        let result = change(worker);
        let after = worker.keys();
        self.reindex(id, before, after);
        Some(result)
    }

    fn reindex(&mut self, id: WorkerId, before: [Option<Size>; 2], after: [Option<Size>; 2]) {
        if after[1] > before[1] {
            self.gained_room.push(id);
        }
        let indexes = [&mut self.by_memory, &mut self.by_free_memory];
        for ((index, before), after) in indexes.into_iter().zip(before).zip(after) {
            if before != after {
                before.map(|key| index.remove(&(key, id)));
                index.extend(after.map(|key| (key, id)));
            }
        }
    }

    /// Takes the workers that have gained room since the last call.
    pub fn take_gained_room(&mut self) -> Vec<WorkerId> {
        std::mem::take(&mut self.gained_room)
    }

    /// The ready workers at a place.
    pub fn ready_at(&self, place: &Place) -> impl Iterator<Item = (WorkerId, &RegisteredWorker)> {
        let (on_host, named) = match place {
            Place::Host(_) => (self.by_host.get(place), None),
            Place::Worker(id) => (None, Some(*id)),
        };
        let workers =
            on_host.into_iter().flatten().copied().chain(named).filter_map(|id| Some((id, self.get(id)?)));
        workers.filter(|(_, worker)| worker.state() == WorkerState::Ready)
    }

    /// The worker, unless it has left or is lost.
    pub fn get(&self, id: WorkerId) -> Option<&RegisteredWorker> {
        self.workers.get(&id)
    }

    /// All workers, ready or not, in the order of their ids.
    pub fn iter(&self) -> impl Iterator<Item = (WorkerId, &RegisteredWorker)> {
        self.workers.iter().map(|(id, worker)| (*id, worker))
    }

    /// The sum of all workers' capacities, of which tenants have their shares.
    pub fn capacity(&self) -> Resources {
        self.capacity
    }

    /// How many workers there are, ready or not.
    pub fn count(&self) -> usize {
        self.workers.len()
    }

    /// How many workers take new tasks.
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

    /// Ready workers that can hold the container now, those with the most free memory first.
    pub fn with_room(&self, container: Resources) -> impl Iterator<Item = WorkerId> {
        self.by_free_memory.range((container.memory, WorkerId(0))..).rev().map(|(_, id)| *id)
    }

    /// Ready workers that have a free core but too little free memory for the container, those with the most first.
    pub fn short_of_memory(&self, container: Resources) -> impl Iterator<Item = WorkerId> {
        self.by_free_memory.range(..(container.memory, WorkerId(0))).rev().map(|(_, id)| *id)
    }

    /// Ready workers that have a free core, those with the most free memory first.
    pub fn with_free_core(&self) -> impl Iterator<Item = WorkerId> {
        self.with_room(Resources::default())
    }
}
