//! Taking in workers' polls, and answering them with orders.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use shufflebox_protocol::ids::{AttemptId, StageId, WorkerId};
use shufflebox_protocol::work::{Eviction, Orders, Poll, Resources, Running, Verdict};

use super::attempts::{AttemptOutcome, Delivery};
use super::pool::{RegisteredWorker, StoppingAttempt};
use super::{Effect, Scheduler, Time};

/// How long an idle worker's poll is held at most.
const IDLE_HEARTBEAT: Duration = Duration::from_secs(1);
/// How long a busy worker's poll is held at most. Its attempts' progress is only as fresh as its latest poll.
const BUSY_HEARTBEAT: Duration = Duration::from_millis(250);
/// In a large cluster polls are held for longer, so that heartbeats come at about this rate.
const HEARTBEATS_PER_SECOND: u32 = 4000;

impl Scheduler {
    /// Handles a poll, which carries a worker's whole state. A worker's first poll registers it. A poll is ignored if
    /// it is out of order, or is of another epoch and the worker is not leaving.
    pub fn poll(&mut self, now: Time, poll: Poll) {
        self.now = now;
        let id = poll.worker;
        let mut claims = BTreeMap::new();
        match self.pool.get(id) {
            _ if poll.epoch != self.epoch && !poll.leaving => return,
            Some(worker) if poll.sequence <= worker.sequence => return,
            Some(_) => {}
            None => {
                self.pool.add(id, RegisteredWorker::new(&poll, now));
                if self.note_arrival(&poll) {
                    claims.extend(poll.claims.iter().filter(|_| !poll.leaving).map(|it| (it.attempt, it)));
                } else {
                    self.effects.push(Effect::WorkerJoined(id, poll.url.clone()));
                }
            }
        }
        self.confirm_output(&poll);
        // Evictions come before the reports, so that the job fails with no task to blame and keeps no data for replay.
        for Eviction { job, failure } in poll.evicted {
            if self.jobs.contains_key(&job) {
                self.fail(job, None, failure);
            }
        }
        let mut verdicts = Vec::new();
        // What a leaving worker finished is gone with it.
        for report in poll.finished.into_iter().filter(|_| !poll.leaving) {
            let attempt = report.attempt;
            if let Some(claim) = claims.get(&attempt) {
                self.adopt(id, claim, false);
            }
            if self.attempts.get(&attempt).is_some_and(|known| known.worker == id) {
                self.handle_report(report);
            }
            verdicts.push(Verdict { attempt, won: self.winners.contains(&attempt) });
        }
        self.pool.update(id, |worker| {
            (worker.sequence, worker.last_heard_at, worker.draining) = (poll.sequence, now, poll.draining);
            (worker.verdicts, worker.holding) = (verdicts, poll.holding);
            worker.bad_certificate = poll.bad_certificate;
        });
        for running in &poll.running {
            if let Some(claim) = claims.get(&running.attempt) {
                self.adopt(id, claim, running.fetching);
            }
        }
        self.note_running(id, &poll.running);
        self.end_vanished(id, &poll.running);
        self.withdraw_unstarted(id);
        if poll.leaving {
            self.remove_worker(id);
        }
        self.effects.push(Effect::Wake(id));
        self.place_tasks();
    }

    /// How long the worker's poll may be held if there is no news for it.
    pub fn heartbeat(&self, id: WorkerId) -> Duration {
        let is_busy = self.pool.get(id).is_some_and(|worker| !worker.attempts.is_empty());
        let usual = if is_busy { BUSY_HEARTBEAT } else { IDLE_HEARTBEAT };
        let for_size = Duration::from_secs(self.pool.count() as u64) / HEARTBEATS_PER_SECOND;
        usual.max(for_size).min(self.settings.worker_timeout.0 / 4)
    }

    /// The answer to the worker's poll with this `sequence` number. None means that the caller should hold the poll,
    /// because there is no news and no heartbeat is `due`. A poll that was ignored or replaced gets empty orders.
    ///
    /// The caller must hold any other orders until the journal has every record so far, so that a crash cannot undo the
    /// state that they are based on.
    pub fn orders(&mut self, id: WorkerId, sequence: u64, due: bool) -> Option<Orders> {
        let Some(worker) = self.pool.get(id).filter(|worker| worker.sequence == sequence) else {
            return Some(Orders::none(self.epoch));
        };
        let attempts = worker.attempts.iter().map(|attempt| &self.attempts[attempt]);
        let orders = Orders {
            epoch: self.epoch,
            verdicts: worker.verdicts.clone(),
            start: attempts
                .filter(|it| it.delivery != Delivery::Seen)
                .map(|it| self.assignment(it))
                .collect(),
            stop: worker.stopping.keys().copied().collect(),
            discard: worker.discard.clone(),
            release: worker
                .holding
                .iter()
                .copied()
                .filter(|stage| !self.is_output_needed(*stage, id))
                .collect(),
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

    /// Whether the worker must keep its map output of the stage, and what it has fetched. A draining worker keeps them
    /// only while the job still fetches from it or runs on it, and never for replay.
    fn is_output_needed(&self, id: StageId, on: WorkerId) -> bool {
        let (Some(job), Some(worker)) = (self.jobs.get(&id.job), self.pool.get(on)) else { return false };
        let is_running = job.running_stages().any(|(index, _)| index == id.stage);
        let is_source = || job.stages.get(&id.stage).is_some_and(|stage| stage.sources.contains_key(&on));
        if worker.draining {
            let mut attempts = worker.attempts.iter().map(|attempt| &self.attempts[attempt]);
            (is_running && is_source()) || attempts.any(|it| (it.job, it.task.stage) == (id.job, id.stage))
        } else {
            is_running || (job.keeps_map_output(id.stage) && is_source())
        }
    }

    /// Marks a worker's wins as confirmed once it stops repeating their reports. That shows it has the verdicts, and
    /// only then does it serve those maps' output.
    fn confirm_output(&mut self, poll: &Poll) {
        for job in self.jobs.values_mut() {
            for index in &job.incomplete_stages {
                let wins = &mut job.stages.get_mut(index).expect("the stage has started").unconfirmed_wins;
                let is_confirmed = |latest: &AttemptId| poll.finished.iter().all(|it| it.attempt != *latest);
                if wins.get(&poll.worker).is_some_and(is_confirmed) {
                    wins.remove(&poll.worker);
                }
            }
        }
    }

    /// Records the progress of the worker's attempts. Any that the scheduler does not know as running must stop.
    fn note_running(&mut self, id: WorkerId, running: &[Running]) {
        let (mut unwanted, mut growing, mut fetching_again) = (BTreeMap::new(), BTreeSet::new(), Vec::new());
        for running in running {
            if let Some(attempt) = self.attempts.get_mut(&running.attempt) {
                attempt.delivery = Delivery::Seen;
                let was_fetching = attempt.fetching;
                attempt.set_fetching(running.fetching);
                if attempt.fetching && !was_fetching {
                    fetching_again.push((attempt.id, attempt.job, attempt.task));
                }
                attempt.progress = running.progress;
                let before = attempt.counted_bytes();
                attempt.written_bytes = running.written_bytes;
                if attempt.counted_bytes() != before {
                    let job = self.jobs.get_mut(&attempt.job).expect("the job is known");
                    job.running_bytes =
                        job.running_bytes.wrapping_sub(before).wrapping_add(attempt.counted_bytes());
                    growing.insert(attempt.job);
                }
            } else {
                let owner = self.owner_of(id, running.attempt);
                unwanted.insert(running.attempt, StoppingAttempt { container: running.container, owner });
            }
        }
        self.replace_stopping(id, unwanted);
        // A reducer that seemed to have finished fetching was not stopped when maps were lost. If it is fetching after
        // all, stop it now, or it would wait for ever.
        for (attempt, job, task) in fetching_again {
            if self.jobs[&job]
                .running_stages()
                .any(|(index, stage)| index == task.stage && !stage.maps.all_won())
            {
                self.end_attempt(attempt, AttemptOutcome::Stopped);
            }
        }
        growing.into_iter().for_each(|job| self.enforce_quota(job));
    }

    /// Ends, as lost, the attempts that an earlier poll showed and this one neither lists nor reports. A worker drops
    /// all its attempts if it follows an unrelated coordinator for a while.
    fn end_vanished(&mut self, id: WorkerId, running: &[Running]) {
        let listed = self.pool.get(id).into_iter().flat_map(|worker| &worker.attempts);
        let absent = listed.filter(|attempt| running.iter().all(|it| it.attempt != **attempt));
        let vanished = absent.filter(|attempt| self.attempts[attempt].delivery == Delivery::Seen);
        for attempt in vanished.copied().collect::<Vec<_>>() {
            self.end_attempt(attempt, AttemptOutcome::Lost);
        }
    }

    /// Withdraws the attempts that the worker has not started, if it is now draining, has a bad certificate or is over
    /// capacity. They were placed on the basis of an older poll.
    fn withdraw_unstarted(&mut self, id: WorkerId) {
        let Some(worker) = self.pool.get(id) else { return };
        if worker.draining || worker.bad_certificate || !worker.capacity.holds(worker.used) {
            for attempt in worker.attempts.clone() {
                if let Some(unstarted) =
                    self.attempts.get_mut(&attempt).filter(|it| it.delivery != Delivery::Seen)
                {
                    unstarted.delivery = Delivery::Unsent;
                    self.end_attempt(attempt, AttemptOutcome::Stopped);
                }
            }
        }
    }

    /// Sets the worker's list of stopping attempts. A job that waited for one that has gone moves on.
    pub(super) fn replace_stopping(&mut self, id: WorkerId, stopping: BTreeMap<AttemptId, StoppingAttempt>) {
        let total = |all: &BTreeMap<_, StoppingAttempt>| {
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
}
