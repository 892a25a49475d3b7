//! Hearing from workers, answering them, and giving up on them.

use std::collections::{BTreeMap, BTreeSet};

use shufflebox_protocol::failure::FailureKind;
use shufflebox_protocol::ids::{AttemptId, JobId, Phase, StageId, WorkerId};
use shufflebox_protocol::work::{Orders, Poll, Resources, Running, Verdict};

use super::attempts::{Delivery, Ending};
use super::pool::{Stopping, Worker};
use super::{Command, Scheduler};
use super::{Time, between};

/// A task that was running on this many workers when they died is taken to be the cause.
const DEATHS_PER_TASK: usize = 3;

impl Scheduler {
    pub fn poll(&mut self, now: Time, poll: Poll) {
        self.now = now;
        let id = poll.worker;
        match self.pool.get(id) {
            Some(worker) if poll.sequence <= worker.sequence => return,
            Some(_) => {}
            None => self.pool.add(id, Worker::new(&poll, now)),
        }
        self.confirm_output(&poll);
        let mut verdicts = Vec::new();
        // What a leaving worker finished is gone with it.
        for report in poll.finished.into_iter().filter(|_| !poll.leaving) {
            let attempt = report.attempt;
            if self.attempts.get(&attempt).is_some_and(|known| known.worker == id) {
                self.judge(report);
            }
            verdicts.push(Verdict { attempt, won: self.winners.contains(&attempt) });
        }
        self.pool.update(id, |worker| {
            (worker.sequence, worker.heard_at, worker.draining) = (poll.sequence, now, poll.draining);
            (worker.verdicts, worker.holding) = (verdicts, poll.holding);
        });
        self.note_running(id, &poll.running);
        if poll.leaving {
            self.remove_worker(id);
        }
        self.commands.push(Command::Wake(id));
        self.place_tasks();
    }

    /// The answer to a poll. Until a heartbeat is `due`, there is one only if it has news.
    pub fn orders(&mut self, id: WorkerId, sequence: u64, due: bool) -> Option<Orders> {
        let Some(worker) = self.pool.get(id).filter(|worker| worker.sequence == sequence) else {
            return Some(Orders::default());
        };
        let attempts = worker.attempts.iter().map(|attempt| &self.attempts[attempt]);
        let orders = Orders {
            verdicts: worker.verdicts.clone(),
            start: attempts
                .filter(|it| it.delivery != Delivery::Seen)
                .map(|it| self.assignment(it))
                .collect(),
            stop: worker.stopping.keys().copied().collect(),
            discard: worker.discard.clone(),
            release: worker.holding.iter().copied().filter(|stage| !self.is_needed(*stage, id)).collect(),
        };
        let has_news = !(orders.verdicts.is_empty() && orders.start.is_empty() && orders.discard.is_empty())
            || orders.stop.iter().any(|attempt| !worker.told_to_stop.contains(attempt))
            || orders.release.iter().any(|stage| !worker.told_to_release.contains(stage));
        if !has_news && !due {
            return None;
        }
        for assignment in &orders.start {
            self.attempts.entry(assignment.attempt).and_modify(|it| it.delivery = Delivery::Sent);
        }
        self.pool.update(id, |worker| {
            worker.discard.clear();
            (worker.told_to_stop, worker.told_to_release) = (orders.stop.clone(), orders.release.clone());
        });
        Some(orders)
    }

    fn is_needed(&self, stage: StageId, on: WorkerId) -> bool {
        let Some(job) = self.jobs.get(&stage.job).filter(|job| job.stage_index() == stage.stage) else {
            return false;
        };
        if self.pool.get(on).is_some_and(|worker| worker.draining) {
            let mut attempts = job.running.iter();
            job.live_shuffle().is_some_and(|stage| stage.sources.contains_key(&on))
                || attempts.any(|id| self.attempts[id].worker == on)
        } else {
            job.live_shuffle().is_some() || job.phase_kept_for_replay() == Some(Phase::Reduce)
        }
    }

    /// A worker stops repeating a report once it has the verdict, and from then on serves that output.
    fn confirm_output(&mut self, poll: &Poll) {
        for stage in self.jobs.values_mut().filter_map(|job| job.stages.last_mut()) {
            if let Some(latest) = stage.unconfirmed.get(&poll.worker)
                && poll.finished.iter().all(|report| report.attempt != *latest)
            {
                stage.unconfirmed.remove(&poll.worker);
            }
        }
    }

    fn note_running(&mut self, id: WorkerId, running: &[Running]) {
        let mut unwanted = BTreeMap::new();
        for running in running {
            if let Some(attempt) = self.attempts.get_mut(&running.attempt) {
                attempt.delivery = Delivery::Seen;
                (attempt.progress, attempt.fetching) = (running.progress, running.fetching);
            } else {
                let owner = self.owner_of(id, running.attempt);
                unwanted.insert(running.attempt, Stopping { container: running.container, owner });
            }
        }
        self.replace_stopping(id, unwanted);

        // What was granted on the word of an older poll may have no place any more.
        let Some(worker) = self.pool.get(id) else { return };
        if worker.draining || !worker.capacity.holds(worker.used) {
            for attempt in worker.attempts.clone() {
                if let Some(unstarted) =
                    self.attempts.get_mut(&attempt).filter(|it| it.delivery != Delivery::Seen)
                {
                    unstarted.delivery = Delivery::Unsent;
                    self.end(attempt, Ending::Stopped);
                }
            }
        }
    }

    fn replace_stopping(&mut self, id: WorkerId, stopping: BTreeMap<AttemptId, Stopping>) {
        let total = |all: &BTreeMap<_, Stopping>| {
            all.values().fold(Resources::default(), |sum, it| sum + it.container)
        };
        let gone = self.pool.update(id, |worker| {
            worker.used = worker.used - total(&worker.stopping) + total(&stopping);
            let mut gone = std::mem::replace(&mut worker.stopping, stopping);
            gone.retain(|attempt, _| !worker.stopping.contains_key(attempt));
            gone
        });
        for (attempt, stopped) in gone.into_iter().flatten() {
            if let Some(job) = stopped.owner.and_then(|(job, _)| self.jobs.get_mut(&job)) {
                job.stopping.remove(&attempt);
                let job = job.id;
                self.advance(job);
            }
        }
    }

    pub(super) fn check_on_workers(&mut self) {
        let (now, timeout) = (self.now, self.settings.worker_timeout.0);
        // If the coordinator itself was frozen, the workers' silence says nothing about them.
        let was_frozen = self.since(self.last_tick) > timeout / 2;
        let set_aside_time = self.settings.set_aside_time.0;
        let is_silent = |worker: &Worker| between(worker.heard_at, now) > timeout;
        let is_rested =
            |worker: &Worker| worker.set_aside_at.is_some_and(|at| between(at, now) >= set_aside_time);
        let due = self.pool.iter().filter(|(_, worker)| was_frozen || is_silent(worker) || is_rested(worker));
        for id in due.map(|(id, _)| id).collect::<Vec<_>>() {
            let lost = self.pool.update(id, |worker| {
                if was_frozen {
                    worker.heard_at = now;
                }
                if is_rested(worker) {
                    (worker.set_aside_at, worker.strikes) = (None, 0);
                }
                is_silent(worker)
            });
            if lost == Some(true) {
                self.lose_worker(id);
            }
        }
        match self.awaiting_rejoin {
            Some(_) if was_frozen => self.awaiting_rejoin = Some(now),
            Some(since) if self.since(since) > timeout => {
                self.awaiting_rejoin = None;
                self.lose_output_where(|scheduler, source| scheduler.pool.get(source).is_none());
            }
            _ => {}
        }
        // A worker drains so that others can fetch from it. With no others, it need not wait.
        if self.attempts.is_empty() && self.pool.iter().all(|(_, worker)| worker.draining) {
            self.lose_output_where(|scheduler, source| scheduler.pool.get(source).is_some());
        }
    }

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
                task.trouble().died.insert(id);
                task.trouble().died.len()
            });
            if deaths >= DEATHS_PER_TASK {
                let message = format!("it was running on {deaths} workers when they died, lastly on {id}");
                self.fail(job, Some(task), FailureKind::WorkerLost.because(message));
            }
        }
    }

    fn remove_worker(&mut self, id: WorkerId) {
        for attempt in self.pool.get(id).map(|worker| worker.attempts.clone()).unwrap_or_default() {
            self.end(attempt, Ending::Lost);
        }
        self.replace_stopping(id, BTreeMap::new());
        self.pool.remove(id);
        self.lose_output_where(|_, source| source == id);
        self.commands.push(Command::Wake(id));
    }

    fn lose_output_where(&mut self, is_gone: impl Fn(&Self, WorkerId) -> bool) {
        let losses = self.jobs.values().filter_map(|job| {
            let gone = job.live_shuffle()?.sources.iter().filter(|(source, _)| is_gone(self, **source));
            let maps: BTreeSet<u32> = gone.flat_map(|(_, maps)| maps).copied().collect();
            (!maps.is_empty()).then_some((job.id, maps))
        });
        for (job, maps) in losses.collect::<Vec<_>>() {
            self.lose_maps(job, &maps);
        }
    }

    /// The maps will run again. Reducers that still need them give up their containers meanwhile.
    pub(super) fn lose_maps(&mut self, job: JobId, maps: &BTreeSet<u32>) {
        if self.job_mut(job).stages.last_mut().is_some_and(|stage| stage.lose_output(maps)) {
            self.stop_attempts(job, |attempt| attempt.task.phase == Phase::Reduce && attempt.fetching);
        }
    }
}
