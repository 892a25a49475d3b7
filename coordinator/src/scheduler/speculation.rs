//! Speculative execution: running a straggler's task a second time on another worker, with capacity that no pending
//! task wants. The first of the two attempts to finish wins.

use std::time::Duration;

use shufflebox_protocol::ids::{AttemptId, WorkerId};

use super::Scheduler;
use super::attempts::RunningAttempt;
use super::graph::OpenPhase;
use super::job::Job;

impl Scheduler {
    /// Starts a speculative attempt for each straggler that there is room for.
    pub(super) fn speculate(&mut self) {
        if self.pool.with_free_core().next().is_none() || !self.jobs_in_line().is_empty() {
            return;
        }
        let stragglers: Vec<_> = self.jobs.values().flat_map(|job| self.stragglers(job)).collect();
        for id in stragglers {
            let original = &self.attempts[&id];
            if let Some(worker) = self.room_for_speculation(original) {
                let (job, task) = (original.job, original.task);
                let work = self.work(job, task);
                self.start_attempt(job, task, work, worker);
            }
        }
    }

    /// The job's attempts that are their task's only one, and that a new attempt would probably overtake.
    fn stragglers(&self, job: &Job) -> Vec<AttemptId> {
        let of_phase = |open: OpenPhase| {
            let Some(usual) = open.tasks.usual_duration() else { return Vec::new() };
            (job.running.iter().map(|id| &self.attempts[id]))
                .filter(|attempt| attempt.task == open.task(attempt.task.index))
                .filter(|attempt| {
                    open.tasks.get(attempt.task.index).is_some_and(|task| task.running.len() == 1)
                })
                .filter(|attempt| self.is_straggler(attempt, usual))
                .map(|attempt| attempt.id)
                .collect()
        };
        job.open_phases().filter(|_| job.submission.spec.speculation).flat_map(of_phase).collect()
    }

    /// Whether the attempt, at its pace so far, needs longer to finish than a `usual` task takes from the start.
    fn is_straggler(&self, attempt: &RunningAttempt, usual: Duration) -> bool {
        let age = self.since(attempt.started_at);
        // Without the clamp, a stale progress of 0 would give an infinite time left, and one stuck at 1 would give 0.
        let progress = f64::from(attempt.progress).clamp(0.1, 0.9);
        let seconds_left = age.as_secs_f64() * (1.0 - progress) / progress;
        age > usual.max(self.settings.speculate_after.0) && seconds_left > usual.as_secs_f64()
    }

    /// A worker for a speculative attempt. Unlike a first attempt, it never settles for one that its task avoids.
    fn room_for_speculation(&self, original: &RunningAttempt) -> Option<WorkerId> {
        let job = &self.jobs[&original.job];
        let task = job.tasks(original.task.stage, original.task.phase)?.get(original.task.index)?;
        let mut rooms = self.pool.with_room(original.container);
        let room = rooms.find(|&worker| {
            worker != original.worker && !task.avoids(worker) && !job.excludes(original.task.stage, worker)
        });
        room.filter(|_| self.may_grow(job, self.tenants[job.tenant()].used))
    }
}
