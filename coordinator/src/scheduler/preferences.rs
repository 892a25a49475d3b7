//! The places where a phase's tasks would rather run: a map on a host that has its input, and a reducer on the worker
//! that keeps what it fetched before it was stopped.
//!
//! The index goes from places to tasks, so that finding a task for a free worker takes no search of the tasks:
//!
//! ```text
//! candidates    places that may have both room and a pending task      b, c
//! queues        for each place, the tasks that prefer it               a: 0 4   b: 0 1 3   c: 2 4
//! ```
//!
//! Both are pruned lazily, from the front. A place becomes a candidate again when it gains room or a task.

use std::collections::{BTreeSet, HashMap, VecDeque};
use std::ops::Range;

use shufflebox_protocol::ids::WorkerId;
use url::Url;

use super::Time;

/// One or more workers that a task may prefer.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Place {
    /// The workers whose URLs have this host.
    Host(String),
    Worker(WorkerId),
}

impl Place {
    /// The host of this name or IP address, however it is written.
    pub fn host(name: &str) -> Self {
        Self::Host(name.trim_matches(['[', ']']).trim_end_matches('.').to_ascii_lowercase())
    }

    /// The host of a worker's URL.
    pub fn host_of(url: &Url) -> Self {
        Self::host(url.host_str().unwrap_or_default())
    }
}

/// How far a phase is through its wait for preferred workers. This is delay scheduling, with one wait for the whole
/// phase, so that a preference never costs it more than `locality_wait`. Reducers that were stopped after a loss
/// start a new wait, for the workers that keep what they had fetched.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Wait {
    /// It has not yet passed over any room.
    #[default]
    NotBegun,
    Since(Time),
    /// The wait is over. Tasks take any worker with room, but still try their preferred workers first.
    Over,
}

/// The preferences of one phase's tasks.
#[derive(Default)]
pub struct Preferences {
    pub wait: Wait,
    queues: Vec<PlaceQueue>,
    /// The index of each place in `queues`.
    numbers: HashMap<Place, u32>,
    /// For each task, the part of `task_places` that lists its places.
    of_task: Vec<Range<u32>>,
    task_places: Vec<u32>,
    candidates: VecDeque<u32>,
    /// A task index. Every pending task below it had a preferred worker to wait for when it was last checked.
    cursor: u32,
}

/// A place, and the tasks that prefer it. Some of them may no longer be pending.
struct PlaceQueue {
    place: Place,
    tasks: VecDeque<u32>,
    is_candidate: bool,
}

impl Preferences {
    /// Sets a task's places, in place of any that it had.
    pub fn set(&mut self, task: u32, places: impl IntoIterator<Item = Place>) {
        let start = self.task_places.len() as u32;
        for place in places {
            let number = *self.numbers.entry(place).or_insert_with_key(|place| {
                self.queues.push(PlaceQueue {
                    place: place.clone(),
                    tasks: VecDeque::new(),
                    is_candidate: false,
                });
                self.queues.len() as u32 - 1
            });
            self.task_places.push(number);
        }
        self.of_task.resize(self.of_task.len().max(task as usize + 1), 0..0);
        self.of_task[task as usize] = start..self.task_places.len() as u32;
    }

    /// Puts a task that has become pending at the front of the queue of each place that it prefers.
    pub fn enqueue(&mut self, task: u32) {
        for at in self.of_task.get(task as usize).cloned().unwrap_or_default() {
            let number = self.task_places[at as usize];
            self.queues[number as usize].tasks.push_front(task);
            self.add_candidate(number);
        }
        self.cursor = self.cursor.min(task);
    }

    /// Notes that a worker at the place has gained room.
    pub fn offer(&mut self, place: &Place) {
        if let Some(&number) = self.numbers.get(place) {
            self.add_candidate(number);
        }
    }

    fn add_candidate(&mut self, number: u32) {
        if !std::mem::replace(&mut self.queues[number as usize].is_candidate, true) {
            self.candidates.push_back(number);
        }
    }

    /// Drops candidates until the first has room and a pending task.
    pub fn prune(&mut self, pending: &BTreeSet<u32>, has_room: impl Fn(&Place) -> bool) {
        while let Some(&number) = self.candidates.front() {
            let queue = &mut self.queues[number as usize];
            if has_room(&queue.place) {
                while queue.tasks.pop_front_if(|task| !pending.contains(task)).is_some() {}
                if !queue.tasks.is_empty() {
                    return;
                }
            }
            queue.is_candidate = false;
            self.candidates.pop_front();
        }
    }

    /// Sends the first candidate to the back, so that tasks spread over their places.
    pub fn rotate(&mut self) {
        self.candidates.rotate_left(self.candidates.len().min(1));
    }

    /// Moves the cursor to the next pending task that has no worker to wait for.
    pub fn advance_cursor(&mut self, pending: &BTreeSet<u32>, has_worker: impl Fn(&Place) -> bool) {
        let next = pending.range(self.cursor..).find(|task| !self.places_of(**task).any(&has_worker));
        self.cursor = next.copied().unwrap_or(u32::MAX);
    }

    /// The task that [`Self::advance_cursor`] found. It is `u32::MAX` if there was none.
    pub fn cursor(&self) -> u32 {
        self.cursor
    }

    /// The candidates, each with its queue.
    pub fn candidates(&self) -> impl Iterator<Item = (&Place, impl Iterator<Item = u32>)> {
        let queues = self.candidates.iter().map(|number| &self.queues[*number as usize]);
        queues.map(|queue| (&queue.place, queue.tasks.iter().copied()))
    }

    /// The places that a task prefers.
    pub fn places_of(&self, task: u32) -> impl Iterator<Item = &Place> {
        let range = self.of_task.get(task as usize).cloned().unwrap_or_default();
        range.map(|at| &self.queues[self.task_places[at as usize] as usize].place)
    }

    /// Every place that a task has preferred.
    pub fn places(&self) -> impl Iterator<Item = &Place> {
        self.queues.iter().map(|queue| &queue.place)
    }
}
