//! The tasks of one phase. Each has won, is running or is pending, and never two of those.

use std::collections::{BTreeSet, VecDeque};
use std::time::Duration;

use shufflebox_protocol::ids::{AttemptId, WorkerId};

use super::preferences::Preferences;

/// How many of the latest wins are used to estimate a task's usual duration.
const RECENT_WINS: usize = 15;

/// One task: its running attempts, its winner, and how it has failed.
#[derive(Default)]
pub struct TaskState {
    /// The attempt whose output is in use. A map loses its winner when that output is lost.
    pub winner: Option<AttemptId>,
    /// The worker that has that output, if it is a map's for the shuffle.
    pub source: Option<WorkerId>,
    /// Whether it has won with no attempt, by a result that an earlier run has kept.
    pub is_reused: bool,
    /// What its first winner gave. Only that one's counters and files count.
    pub first_win: Option<FirstWin>,
    /// Its running attempts, the older first. A second one is speculative.
    pub running: Vec<AttemptId>,
    /// Boxed, because most tasks have none.
    history: Option<Box<FailureHistory>>,
}

/// What is remembered of a task's first winner.
#[derive(Clone, Copy)]
pub struct FirstWin {
    /// The digest of a map's output, which a re-run must repeat.
    pub digest: u64,
    /// How much it read, which for a reducer is the size of its partition.
    pub input_bytes: u64,
}

/// How a task's attempts have failed since the coordinator started.
#[derive(Default)]
pub struct FailureHistory {
    /// How many have failed, other than in fetching.
    pub failures: u32,
    /// How many could not get their input from the shuffle.
    pub fetch_failures: u32,
    /// The workers that died while they ran it.
    pub lost_workers: BTreeSet<WorkerId>,
    /// The workers on which it failed, or left corrupt output.
    pub avoided_workers: BTreeSet<WorkerId>,
}

impl TaskState {
    /// Its failure history, which is created on first use.
    pub fn history(&mut self) -> &mut FailureHistory {
        self.history.get_or_insert_default()
    }

    /// Whether it should run on another worker than this, if there is one.
    pub fn avoids(&self, worker: WorkerId) -> bool {
        self.history.as_ref().is_some_and(|history| history.avoided_workers.contains(&worker))
    }

    /// Whether it has a winner, or needs none.
    pub fn has_won(&self) -> bool {
        self.winner.is_some() || self.is_reused
    }

    fn is_idle(&self) -> bool {
        !self.has_won() && self.running.is_empty()
    }
}

/// The tasks of one phase of one stage, by index.
pub struct Tasks {
    tasks: Vec<TaskState>,
    /// The tasks that have neither a winner nor a running attempt.
    pending: BTreeSet<u32>,
    /// How many tasks have a winner.
    won: u32,
    /// How long the latest winners took, the newest first.
    recent_durations: VecDeque<Duration>,
    /// Where tasks would rather run, if any would.
    preferences: Option<Box<Preferences>>,
}

impl Tasks {
    /// Makes `count` pending tasks.
    pub fn new(count: usize) -> Self {
        Self {
            tasks: std::iter::repeat_with(TaskState::default).take(count).collect(),
            pending: (0..count as u32).collect(),
            won: 0,
            recent_durations: VecDeque::new(),
            preferences: None,
        }
    }

    /// How many tasks the phase has.
    pub fn count(&self) -> u32 {
        self.tasks.len() as u32
    }

    /// How many have a winner.
    pub fn won(&self) -> u32 {
        self.won
    }

    /// How many have a running attempt.
    pub fn running(&self) -> u32 {
        self.count() - self.won - self.pending.len() as u32
    }

    /// Whether every task has won. True for a phase with no tasks.
    pub fn all_won(&self) -> bool {
        self.won == self.count()
    }

    /// The indexes of the tasks that wait for a container.
    pub fn pending(&self) -> &BTreeSet<u32> {
        &self.pending
    }

    /// The task with this index, if the phase has so many.
    pub fn get(&self, index: u32) -> Option<&TaskState> {
        self.tasks.get(index as usize)
    }

    /// The tasks in the order of their indexes.
    pub fn iter(&self) -> impl Iterator<Item = &TaskState> {
        self.tasks.iter()
    }

    /// Changes a task, and keeps `pending` and `won` in step.
    pub fn update<T>(&mut self, index: u32, change: impl FnOnce(&mut TaskState) -> T) -> T {
        let task = &mut self.tasks[index as usize];
        self.won -= u32::from(task.has_won());
        let result = change(task);
        self.won += u32::from(task.has_won());
        if task.running.is_empty() {
            task.running.shrink_to_fit();
        }
        if task.is_idle() {
            if self.pending.insert(index)
                && let Some(preferences) = &mut self.preferences
            {
                preferences.enqueue(index);
            }
        } else {
            self.pending.remove(&index);
        }
        result
    }

    /// Where tasks would rather run, if any would.
    pub fn preferences(&self) -> Option<&Preferences> {
        self.preferences.as_deref()
    }

    /// The tasks' preferences, which are created on first use.
    pub fn preferences_mut(&mut self) -> &mut Preferences {
        self.preferences.get_or_insert_default()
    }

    /// The preferences, if there are any, with the pending tasks by which they are pruned.
    pub fn preferences_and_pending(&mut self) -> Option<(&mut Preferences, &BTreeSet<u32>)> {
        Some((self.preferences.as_deref_mut()?, &self.pending))
    }

    /// Adds a winner's duration to the recent ones.
    pub fn note_duration(&mut self, duration: Duration) {
        self.recent_durations.truncate(RECENT_WINS - 1);
        self.recent_durations.push_front(duration);
    }

    /// The median of the recent winners' durations, which a slow worker's wins do not move. None before the first win.
    pub fn usual_duration(&self) -> Option<Duration> {
        let mut durations = Vec::from(self.recent_durations.clone());
        durations.sort_unstable();
        durations.get(durations.len().saturating_sub(1) / 2).copied()
    }
}
