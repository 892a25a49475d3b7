//! Starting and ending attempts. Each has one code path, which updates the task, job, tenant and worker together.

use std::time::Duration;

use shufflebox_protocol::api::{AttemptState, AttemptStatus};
use shufflebox_protocol::failure::Failure;
use shufflebox_protocol::ids::{AttemptId, Digest, JobId, Phase, TaskId, WorkerId};
use shufflebox_protocol::secret::Secret;
use shufflebox_protocol::work::{Assignment, Done, Resources, Work};

use super::pool::StoppingAttempt;
use super::preferences::Place;
use super::{Effect, Record, Scheduler, Time};

const TOKEN_PREFIX: &str = "attempt.";

/// One run of a task, from its placement on a worker until it ends.
pub struct RunningAttempt {
    /// Its id, which no other attempt has, even across restarts.
    pub id: AttemptId,
    /// The job that it belongs to.
    pub job: JobId,
    /// The task that it runs, or packs for replay.
    pub task: TaskId,
    /// What its worker is told to do.
    pub work: Work,
    pub(super) worker: WorkerId,
    pub(super) container: Resources,
    pub(super) started_at: Time,
    /// Whether it was started beside a slow attempt of the same task.
    pub(super) speculative: bool,
    pub(super) delivery: Delivery,
    /// The fraction done, from 0 to 1, as of its worker's latest poll.
    pub(super) progress: f32,
    /// Whether it is a reducer that still needs other workers' map output.
    pub(super) fetching: bool,
    /// What it has written for the output folder so far, by its latest poll.
    pub(super) written_bytes: u64,
}

/// How far an attempt's assignment has got on its way to the worker.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Delivery {
    /// The assignment has not been sent yet.
    Unsent,
    /// The assignment was sent, so the worker may have started it. It is resent until a poll shows the attempt.
    Sent,
    /// A poll has shown the attempt running.
    Seen,
}

/// How an attempt ends.
pub enum AttemptOutcome {
    /// It succeeded first, with this result and this much CPU time.
    Won(Done, Duration),
    /// It failed, for this cause and after this much CPU time.
    Failed(Box<Failure>, Duration),
    /// The scheduler no longer wants it.
    Stopped,
    /// Its worker has gone.
    Lost,
}

impl RunningAttempt {
    /// Takes its worker's word for whether it is fetching. Only a reducer can be.
    pub(super) fn set_fetching(&mut self, is_fetching: bool) {
        self.fetching = is_fetching && self.task.phase == Phase::Reduce;
    }

    /// Whether it writes a replay pack, and so leaves its task's state alone.
    pub(super) fn is_pack(&self) -> bool {
        matches!(self.work, Work::Pack { .. })
    }

    /// The attempt as users see it while it runs.
    pub(super) fn status(&self) -> AttemptStatus {
        AttemptStatus {
            id: self.id,
            task: self.task,
            worker: self.worker,
            state: AttemptState::Running,
            speculative: self.speculative,
            started_at: self.started_at,
            finished_at: None,
            input_bytes: 0,
            input_records: 0,
            failure_message: None,
        }
    }

    /// Its part of its job's `running_bytes`.
    pub(super) fn counted_bytes(&self) -> u64 {
        if self.speculative { 0 } else { self.written_bytes }
    }

    fn has_input_on(&self, host: &Place) -> bool {
        matches!(&self.work, Work::Map(split) if split.hosts.iter().any(|name| Place::host(name) == *host))
    }

    fn final_record(&self, outcome: AttemptOutcome, is_local: bool, now: Time) -> Record {
        let mut status = AttemptStatus { finished_at: Some(now), ..self.status() };
        let (state, cpu_time, result) = match outcome {
            AttemptOutcome::Won(done, cpu_time) => (AttemptState::Won, cpu_time, Some(done)),
            AttemptOutcome::Failed(failure, cpu_time) => {
                status.failure_message = Some(failure.message);
                (AttemptState::Failed, cpu_time, None)
            }
            AttemptOutcome::Stopped => (AttemptState::Stopped, Duration::ZERO, None),
            AttemptOutcome::Lost => (AttemptState::Lost, Duration::ZERO, None),
        };
        if let Some(Done::Ran(result)) = &result {
            let counters = &result.counters;
            (status.input_bytes, status.input_records) = match &self.work {
                Work::Map(split) => (split.bytes(), counters.map_input_records),
                _ => (counters.shuffle_bytes, counters.reduce_input_records),
            };
        }
        Record::AttemptEnded { status: AttemptStatus { state, ..status }, cpu_time, result, is_local }
    }
}

impl Scheduler {
    /// Starts an attempt of the task on a worker that has room for it.
    pub(super) fn start_attempt(&mut self, job_id: JobId, task: TaskId, work: Work, worker: WorkerId) {
        self.last_serial += 1;
        let id = AttemptId { boot: self.epoch.boot, serial: self.last_serial };
        let job = self.jobs.get_mut(&job_id).expect("the job is known");
        job.last_served = id.serial;
        self.tenants.get_mut(job.tenant()).expect("a job's tenant is known").last_served = id.serial;
        self.add_attempt(self.new_attempt(id, job_id, task, work, worker));
        self.totals.attempts_started += 1;
        self.totals.attempts_speculative += u64::from(self.attempts[&id].speculative);
        self.effects.push(Effect::Wake(worker));
    }

    /// Builds an attempt that starts now, without registering it anywhere.
    pub(super) fn new_attempt(
        &self,
        id: AttemptId,
        job: JobId,
        task: TaskId,
        work: Work,
        worker: WorkerId,
    ) -> RunningAttempt {
        RunningAttempt {
            id,
            job,
            task,
            work,
            worker,
            container: self.jobs[&job].container(),
            started_at: self.now,
            speculative: false,
            delivery: Delivery::Unsent,
            progress: 0.0,
            written_bytes: 0,
            fetching: task.phase == Phase::Reduce,
        }
    }

    /// Registers a new or adopted attempt with its task, job, tenant and worker.
    pub(super) fn add_attempt(&mut self, mut attempt: RunningAttempt) {
        let RunningAttempt { id, task, worker, .. } = attempt;
        let job = self.jobs.get_mut(&attempt.job).expect("the job is known");
        if !attempt.is_pack() {
            attempt.speculative = job.tasks_mut(task).update(task.index, |task| {
                assert!(task.winner.is_none(), "a task that has won is started again");
                task.running.push(id);
                task.running.len() > 1
            });
        }
        job.running.insert(id);
        job.note_start(attempt.started_at);
        let tenant = self.tenants.get_mut(job.tenant()).expect("a job's tenant is known");
        tenant.used = tenant.used + attempt.container;
        self.pool.update(worker, |worker| {
            assert!(worker.free().holds(attempt.container), "an attempt is placed where it has no room");
            worker.used = worker.used + attempt.container;
            worker.attempts.insert(id);
        });
        self.attempts.insert(id, attempt);
    }

    /// Ends an attempt, if it is running. A stopped one keeps its container on the worker until a poll shows it gone,
    /// but stops counting towards its tenant's share at once.
    pub(super) fn end_attempt(&mut self, id: AttemptId, outcome: AttemptOutcome) {
        let Some(attempt) = self.attempts.remove(&id) else { return };
        let RunningAttempt { task, container, .. } = attempt;
        let must_stop = matches!(outcome, AttemptOutcome::Stopped) && attempt.delivery != Delivery::Unsent;
        self.pool.update(attempt.worker, |worker| {
            worker.attempts.remove(&id);
            if must_stop {
                worker.stopping.insert(id, StoppingAttempt { container, owner: Some((attempt.job, task)) });
            } else {
                worker.used = worker.used - container;
            }
        });
        let job = self.jobs.get_mut(&attempt.job).expect("the job is known");
        job.running.remove(&id);
        job.running_bytes = job.running_bytes.wrapping_sub(attempt.counted_bytes());
        if must_stop {
            job.stopping.insert(id);
            self.effects.push(Effect::Wake(attempt.worker));
        }
        let tenant = self.tenants.get_mut(job.tenant()).expect("a job's tenant is known");
        tenant.used = tenant.used - container;
        if attempt.is_pack() {
            return self.pack_ended(attempt, outcome);
        }
        let has_fetched = attempt.fetching && attempt.delivery != Delivery::Unsent;
        if has_fetched && matches!(outcome, AttemptOutcome::Stopped | AttemptOutcome::Failed(..)) {
            job.prefer_fetcher(task, attempt.worker);
        }
        job.tasks_mut(task).update(task.index, |task| task.running.retain(|other| *other != id));
        match outcome {
            AttemptOutcome::Won(..) => drop(self.winners.insert(id)),
            AttemptOutcome::Failed(..) => self.totals.attempts_failed += 1,
            AttemptOutcome::Stopped | AttemptOutcome::Lost => {}
        }
        let is_local = self.pool.get(attempt.worker).is_some_and(|worker| attempt.has_input_on(&worker.host));
        self.record(attempt.job, attempt.final_record(outcome, is_local, self.now));
    }

    /// Stops those of the job's attempts that `unwanted` picks.
    pub(super) fn stop_attempts(&mut self, job: JobId, unwanted: impl Fn(&RunningAttempt) -> bool) {
        let running = self.jobs[&job].running.iter().map(|id| &self.attempts[id]);
        let ids: Vec<_> = running.filter(|it| unwanted(it)).map(|it| it.id).collect();
        for id in ids {
            self.end_attempt(id, AttemptOutcome::Stopped);
        }
    }

    /// The order that starts the attempt on its worker.
    pub(super) fn assignment(&self, attempt: &RunningAttempt) -> Assignment {
        let RunningAttempt { id, job, task, container, .. } = *attempt;
        let kept = self.jobs[&job].kept_results(task);
        Assignment {
            attempt: id,
            job,
            task,
            container,
            token: self.token(id),
            work: attempt.work.clone(),
            kept,
        }
    }

    /// The attempt's bearer token: its id, and a hash of that id with the secret. So no token needs to be stored.
    fn token(&self, attempt: AttemptId) -> Secret {
        let proof = Digest::of(format!("{attempt}.{}", self.secret.expose()));
        format!("{TOKEN_PREFIX}{attempt}.{proof}").into()
    }

    /// The attempt that the token was made for, while it runs.
    pub fn attempt_with_token(&self, token: &str) -> Option<&RunningAttempt> {
        self.attempts.get(&self.attempt_of_token(token)?)
    }

    /// The attempt id in the token, if the token's hash is valid.
    pub(super) fn attempt_of_token(&self, token: &str) -> Option<AttemptId> {
        let id = token.strip_prefix(TOKEN_PREFIX)?.split_once('.')?.0.parse().ok()?;
        (self.token(id) == Secret::from(token)).then_some(id)
    }

    /// The job and task of an attempt that the worker has yet to report on.
    pub fn owner_of(&self, worker: WorkerId, attempt: AttemptId) -> Option<(JobId, TaskId)> {
        match self.attempts.get(&attempt) {
            Some(attempt) => Some((attempt.job, attempt.task)),
            None => self.pool.get(worker)?.stopping.get(&attempt)?.owner,
        }
    }
}
