//! Giving a straggler a twin on another worker, with capacity that nobody else wants.

use std::time::Duration;

use shufflebox_protocol::ids::{AttemptId, WorkerId};

use super::Scheduler;
use super::attempts::Attempt;
use super::job::Job;

impl Scheduler {
    pub(super) fn speculate(&mut self) {
        if self.pool.with_free_core().next().is_none() || !self.claims().is_empty() {
            return;
        }
        let stragglers: Vec<_> = self.jobs.values().flat_map(|job| self.stragglers(job)).collect();
        for id in stragglers {
            let original = &self.attempts[&id];
            if let Some(worker) = self.room_for_twin(original) {
                let (job, task) = (original.job, original.task);
                let work = self.work(job, task);
                self.start(job, task, work, worker);
            }
        }
    }

    fn stragglers(&self, job: &Job) -> Vec<AttemptId> {
        let open = job.open_phase().filter(|_| job.submission.spec.speculation);
        let Some((phase, tasks)) = open else { return Vec::new() };
        let Some(usual) = tasks.usual_duration() else { return Vec::new() };
        (job.running.iter().map(|id| &self.attempts[id]))
            .filter(|attempt| attempt.task.phase == phase && !attempt.is_pack())
            .filter(|attempt| tasks.get(attempt.task.index).is_some_and(|task| task.running.len() == 1))
            .filter(|attempt| self.twin_would_win(attempt, usual))
            .map(|attempt| attempt.id)
            .collect()
    }

    fn twin_would_win(&self, attempt: &Attempt, usual: Duration) -> bool {
        let age = self.since(attempt.started_at);
        // The bounds keep a stale 0 from counting for too much, and one stuck at 1 from counting for nothing.
        let progress = f64::from(attempt.progress).clamp(0.1, 0.9);
        let seconds_left = age.as_secs_f64() * (1.0 - progress) / progress;
        age > usual.max(self.settings.speculate_after.0) && seconds_left > usual.as_secs_f64()
    }

    fn room_for_twin(&self, original: &Attempt) -> Option<WorkerId> {
        let job = &self.jobs[&original.job];
        let task = job.tasks(original.task.stage, original.task.phase)?.get(original.task.index)?;
        let mut rooms = self.pool.with_room(original.container);
        let room =
            rooms.find(|&worker| worker != original.worker && !task.avoids(worker) && !job.shuns(worker));
        room.filter(|_| self.may_grow(job, self.tenants[job.tenant()].used))
    }
}
