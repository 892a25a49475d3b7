//! The tasks of one phase. Each has won, is running or is pending, and never two of those.

use std::collections::{BTreeSet, VecDeque};
use std::time::Duration;

use shufflebox_protocol::ids::{AttemptId, WorkerId};

/// How many of the latest wins say how long a task usually takes.
const RECENT_WINS: usize = 15;

#[derive(Default)]
pub struct Task {
    /// A map loses its winner with the winner's output.
    pub winner: Option<AttemptId>,
    /// What its first winner gave. Only that one's counters and files count.
    pub first_win: Option<FirstWin>,
    pub running: Vec<AttemptId>,
    /// Boxed, because most tasks have none.
    trouble: Option<Box<Trouble>>,
}

#[derive(Clone, Copy)]
pub struct FirstWin {
    pub digest: u64,
    pub input_bytes: u64,
}

#[derive(Default)]
pub struct Trouble {
    pub failures: u32,
    /// How often it could not get its input from the shuffle.
    pub setbacks: u32,
    /// Workers that died under it.
    pub died: BTreeSet<WorkerId>,
    /// Workers that it should stay away from.
    pub avoid: BTreeSet<WorkerId>,
}

impl Task {
    pub fn trouble(&mut self) -> &mut Trouble {
        self.trouble.get_or_insert_default()
    }

    pub fn avoids(&self, worker: WorkerId) -> bool {
        self.trouble.as_ref().is_some_and(|trouble| trouble.avoid.contains(&worker))
    }

    fn is_idle(&self) -> bool {
        self.winner.is_none() && self.running.is_empty()
    }
}

pub struct Tasks {
    tasks: Vec<Task>,
    pending: BTreeSet<u32>,
    won: u32,
    recent_durations: VecDeque<Duration>,
}

impl Tasks {
    pub fn new(count: usize) -> Self {
        Self {
            tasks: std::iter::repeat_with(Task::default).take(count).collect(),
            pending: (0..count as u32).collect(),
            won: 0,
            recent_durations: VecDeque::new(),
        }
    }

    pub fn count(&self) -> u32 {
        self.tasks.len() as u32
    }

    pub fn won(&self) -> u32 {
        self.won
    }

    pub fn all_won(&self) -> bool {
        self.won == self.count()
    }

    pub fn pending(&self) -> &BTreeSet<u32> {
        &self.pending
    }

    pub fn get(&self, index: u32) -> Option<&Task> {
        self.tasks.get(index as usize)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Task> {
        self.tasks.iter()
    }

    /// The only way to change a task, so that the counts and the queue follow.
    pub fn update<T>(&mut self, index: u32, change: impl FnOnce(&mut Task) -> T) -> T {
        let task = &mut self.tasks[index as usize];
        self.won -= u32::from(task.winner.is_some());
        let result = change(task);
        self.won += u32::from(task.winner.is_some());
        if task.is_idle() {
            self.pending.insert(index);
        } else {
            self.pending.remove(&index);
        }
        result
    }

    pub fn note_duration(&mut self, duration: Duration) {
        self.recent_durations.truncate(RECENT_WINS - 1);
        self.recent_durations.push_front(duration);
    }

    /// The median, which a slow worker's wins do not move.
    pub fn usual_duration(&self) -> Option<Duration> {
        let mut durations = Vec::from(self.recent_durations.clone());
        durations.sort_unstable();
        durations.get(durations.len().saturating_sub(1) / 2).copied()
    }
}
