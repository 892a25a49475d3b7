//! The one way for an attempt to start, and the one way for it to end.

use std::time::Duration;

use shufflebox_protocol::api::{AttemptState, AttemptStatus};
use shufflebox_protocol::failure::Failure;
use shufflebox_protocol::ids::{AttemptId, Digest, JobId, Phase, TaskId, WorkerId};
use shufflebox_protocol::secret::Secret;
use shufflebox_protocol::work::{Assignment, Done, Resources, Work};

use super::pool::Stopping;
use super::{Command, Record, Scheduler, Time};

const TOKEN_PREFIX: &str = "attempt.";

pub struct Attempt {
    pub id: AttemptId,
    pub job: JobId,
    pub task: TaskId,
    pub work: Work,
    pub(super) worker: WorkerId,
    pub(super) container: Resources,
    pub(super) started_at: Time,
    pub(super) speculative: bool,
    pub(super) delivery: Delivery,
    pub(super) progress: f32,
    pub(super) fetching: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Delivery {
    Unsent,
    /// The worker may have started it.
    Sent,
    Seen,
}

pub enum Ending {
    Won(Done, Duration),
    Failed(Box<Failure>, Duration),
    Stopped,
    Lost,
}

impl Attempt {
    pub(super) fn is_pack(&self) -> bool {
        matches!(self.work, Work::Pack { .. })
    }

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

    fn final_record(&self, ending: Ending, now: Time) -> Record {
        let mut status = AttemptStatus { finished_at: Some(now), ..self.status() };
        let (state, cpu_time, result) = match ending {
            Ending::Won(done, cpu_time) => (AttemptState::Won, cpu_time, Some(done)),
            Ending::Failed(failure, cpu_time) => {
                status.failure_message = Some(failure.message);
                (AttemptState::Failed, cpu_time, None)
            }
            Ending::Stopped => (AttemptState::Stopped, Duration::ZERO, None),
            Ending::Lost => (AttemptState::Lost, Duration::ZERO, None),
        };
        if let Some(Done::Ran(result)) = &result {
            let counters = &result.counters;
            (status.input_bytes, status.input_records) = match &self.work {
                Work::Map(split) => (split.bytes(), counters.map_input_records),
                _ => (counters.shuffle_bytes, counters.reduce_input_records),
            };
        }
        Record::Attempted { status: AttemptStatus { state, ..status }, cpu_time, result }
    }
}

impl Scheduler {
    pub(super) fn start(&mut self, job_id: JobId, task: TaskId, work: Work, worker: WorkerId) {
        self.last_attempt.serial += 1;
        let (id, now) = (self.last_attempt, self.now);
        let job = self.jobs.get_mut(&job_id).expect("the job is known");
        let mut attempt = Attempt {
            id,
            job: job_id,
            task,
            work,
            worker,
            container: job.container(),
            started_at: now,
            speculative: false,
            delivery: Delivery::Unsent,
            progress: 0.0,
            fetching: task.phase == Phase::Reduce,
        };
        if !attempt.is_pack() {
            attempt.speculative = job.tasks_mut(task).update(task.index, |task| {
                task.running.push(id);
                task.running.len() > 1
            });
        }
        job.running.insert(id);
        job.started_at.get_or_insert(now);
        job.last_served = id.serial;
        let tenant = self.tenants.get_mut(job.tenant()).expect("a job's tenant is known");
        tenant.used = tenant.used + attempt.container;
        tenant.last_served = id.serial;
        self.pool.update(worker, |worker| {
            worker.used = worker.used + attempt.container;
            worker.attempts.insert(id);
        });
        self.totals.attempts_started += 1;
        self.totals.attempts_speculative += u64::from(attempt.speculative);
        self.attempts.insert(id, attempt);
        self.commands.push(Command::Wake(worker));
    }

    pub(super) fn end(&mut self, id: AttemptId, ending: Ending) {
        let Some(attempt) = self.attempts.remove(&id) else { return };
        let Attempt { task, container, .. } = attempt;
        let lingers = matches!(ending, Ending::Stopped) && attempt.delivery != Delivery::Unsent;
        self.pool.update(attempt.worker, |worker| {
            worker.attempts.remove(&id);
            if lingers {
                worker.stopping.insert(id, Stopping { container, owner: Some((attempt.job, task)) });
            } else {
                worker.used = worker.used - container;
            }
        });
        let job = self.jobs.get_mut(&attempt.job).expect("the job is known");
        job.running.remove(&id);
        if lingers {
            job.stopping.insert(id);
            self.commands.push(Command::Wake(attempt.worker));
        }
        let tenant = self.tenants.get_mut(job.tenant()).expect("a job's tenant is known");
        tenant.used = tenant.used - container;
        if attempt.is_pack() {
            return self.pack_ended(attempt, ending);
        }
        job.tasks_mut(task).update(task.index, |task| task.running.retain(|other| *other != id));
        match ending {
            Ending::Won(..) => drop(self.winners.insert(id)),
            Ending::Failed(..) => self.totals.attempts_failed += 1,
            Ending::Stopped | Ending::Lost => {}
        }
        self.record(attempt.job, attempt.final_record(ending, self.now));
    }

    /// Stops those of the job's attempts that `unwanted` picks, but no pack.
    pub(super) fn stop_attempts(&mut self, job: JobId, unwanted: impl Fn(&Attempt) -> bool) {
        let running = self.jobs[&job].running.iter().map(|id| &self.attempts[id]);
        let ids: Vec<_> = running.filter(|it| !it.is_pack() && unwanted(it)).map(|it| it.id).collect();
        for id in ids {
            self.end(id, Ending::Stopped);
        }
    }

    pub(super) fn assignment(&self, attempt: &Attempt) -> Assignment {
        let Attempt { id, job, task, container, .. } = *attempt;
        Assignment { attempt: id, job, task, container, token: self.token(id), work: attempt.work.clone() }
    }

    fn token(&self, attempt: AttemptId) -> Secret {
        let proof = Digest::of(format!("{attempt}.{}", self.secret.expose()));
        format!("{TOKEN_PREFIX}{attempt}.{proof}").into()
    }

    /// The attempt that the token was made for, while it runs.
    pub fn attempt_with_token(&self, token: &str) -> Option<&Attempt> {
        let id = token.strip_prefix(TOKEN_PREFIX)?.split_once('.')?.0.parse().ok()?;
        self.attempts.get(&id).filter(|_| self.token(id) == Secret::from(token))
    }

    /// The job and task of an attempt that the worker has yet to report on.
    pub fn owner_of(&self, worker: WorkerId, attempt: AttemptId) -> Option<(JobId, TaskId)> {
        match self.attempts.get(&attempt) {
            Some(attempt) => Some((attempt.job, attempt.task)),
            None => self.pool.get(worker)?.stopping.get(&attempt)?.owner,
        }
    }
}
