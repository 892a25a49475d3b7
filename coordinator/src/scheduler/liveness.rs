//! Noticing that a worker has gone, and recovering its attempts and its map output. Workers that were set aside come back here too.

use std::collections::{BTreeMap, BTreeSet};

use shufflebox_protocol::api::DepartedWorker;
use shufflebox_protocol::failure::FailureKind;
use shufflebox_protocol::ids::{StageId, WorkerId};

use super::attempts::{AttemptOutcome, Delivery};
use super::pool::{RegisteredWorker, WorkerPool};
use super::stage::Stage;
use super::{Effect, Scheduler, between};

/// A task that was running on this many workers when they died is taken to be the cause.
const DEATHS_PER_TASK: usize = 3;
/// How many departed workers are remembered.
const MAX_DEPARTED: usize = 100;

impl Scheduler {
    /// Handles the workers' time-outs: silence, the end of being set aside, and failure to rejoin.
    pub(super) fn tick_workers(&mut self) {
        let (now, timeout) = (self.now, self.settings.worker_timeout.0);
        // If the coordinator itself was frozen, the workers' silence says nothing about them.
        let was_frozen = self.since(self.last_tick) > timeout / 2;
        let set_aside_time = self.settings.set_aside_time.0;
        let is_silent = |worker: &RegisteredWorker| between(worker.last_heard_at, now) > timeout;
        let may_return = |worker: &RegisteredWorker| {
            worker.set_aside_at.is_some_and(|at| between(at, now) >= set_aside_time)
        };
        // 1. Lose the silent workers, and take back those that were set aside for long enough.
        let due =
            self.pool.iter().filter(|(_, worker)| was_frozen || is_silent(worker) || may_return(worker));
        for id in due.map(|(id, _)| id).collect::<Vec<_>>() {
            let lost = self.pool.update(id, |worker| {
                if was_frozen {
                    worker.last_heard_at = now;
                }
                if may_return(worker) {
                    (worker.set_aside_at, worker.consecutive_failures) = (None, 0);
                }
                is_silent(worker)
            });
            if lost == Some(true) {
                self.lose_worker(id);
            }
        }
        // 2. After a restart, give up on the workers that have not come back.
        if let Some(rejoin) = self.rejoin.as_mut().filter(|_| was_frozen) {
            rejoin.since = now;
        }
        self.tick_rejoin();
        // 3. A draining worker stays so that others can fetch from it. If all drain, nobody will. Giving up their map output
        //    lets them leave.
        if self.attempts.is_empty() && self.pool.iter().all(|(_, worker)| worker.draining) {
            self.lose_output_on(|pool, worker| pool.get(worker).is_some());
        }
    }

    /// Removes a worker that went silent, and counts its death against each task that it was running.
    fn lose_worker(&mut self, id: WorkerId) {
        tracing::warn!(worker = %id, "lost a worker: it has been silent for {}", self.settings.worker_timeout);
        self.totals.workers_lost += 1;
        let attempts = self.pool.get(id).into_iter().flat_map(|worker| &worker.attempts);
        let suspects: Vec<_> = (attempts.map(|attempt| &self.attempts[attempt]))
            .filter(|attempt| attempt.delivery != Delivery::Unsent && !attempt.is_pack())
            .map(|attempt| (attempt.job, attempt.task))
            .collect();
        self.remove_worker(id);
        for (job, task) in suspects {
            let deaths = self.job_mut(job).tasks_mut(task).update(task.index, |task| {
                task.history().lost_workers.insert(id);
                task.history().lost_workers.len()
            });
            if deaths >= DEATHS_PER_TASK {
                let message = format!("it was running on {deaths} workers when they died, lastly on {id}");
                self.fail(job, Some(task), FailureKind::WorkerLost.because(message));
            }
        }
    }

    /// Removes a worker that has left or is lost. Its attempts and its map output go with it.
    pub(super) fn remove_worker(&mut self, id: WorkerId) {
        for attempt in self.pool.get(id).map(|worker| worker.attempts.clone()).unwrap_or_default() {
            self.end_attempt(attempt, AttemptOutcome::Lost);
        }
        self.replace_stopping(id, BTreeMap::new());
        self.note_departure(id);
        self.pool.remove(id);
        self.lose_output(|_, stage| stage.sources.get(&id).cloned().unwrap_or_default());
        self.effects.extend([Effect::WorkerLeft(id), Effect::Wake(id)]);
    }

    fn note_departure(&mut self, id: WorkerId) {
        let Some(&RegisteredWorker { ref url, last_heard_at, .. }) = self.pool.get(id) else { return };
        let lost = self.since(last_heard_at) > self.settings.worker_timeout.0;
        self.departed.retain(|earlier| earlier.id != id);
        self.departed.push_front(DepartedWorker { id, url: url.to_string(), lost, last_heard_at });
        self.departed.truncate(MAX_DEPARTED);
    }

    /// Gives up the map output on the workers that `is_lost` picks.
    pub(super) fn lose_output_on(&mut self, is_lost: impl Fn(&WorkerPool, WorkerId) -> bool) {
        self.lose_output(|pool, stage| {
            let sources = stage.sources.iter().filter(|(source, _)| is_lost(pool, **source));
            sources.flat_map(|(_, maps)| maps).copied().collect()
        });
    }

    /// Gives up the output of the maps that `lost` picks, in every stage that still needs it.
    fn lose_output(&mut self, lost: impl Fn(&WorkerPool, &Stage) -> BTreeSet<u32>) {
        let mut losses = Vec::new();
        for job in self.jobs.values() {
            for (index, stage) in job.running_stages() {
                let maps = lost(&self.pool, stage);
                losses.extend((!maps.is_empty()).then_some((StageId { job: job.id, stage: index }, maps)));
            }
        }
        for (stage, maps) in losses {
            self.lose_maps(stage, &maps);
        }
    }

    /// Makes the maps pending again. The stage's reducers that are still fetching are stopped, since the maps may need
    /// their containers.
    pub(super) fn lose_maps(&mut self, StageId { job, stage }: StageId, maps: &BTreeSet<u32>) {
        if self
            .job_mut(job)
            .stages
            .get_mut(&stage)
            .is_some_and(|stage| stage.lose_output(maps) && stage.reducers.running() > 0)
        {
            self.stop_attempts(job, |it| it.task.stage == stage && it.fetching);
        }
    }
}
