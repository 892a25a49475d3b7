//! What follows from a worker's report.

use shufflebox_protocol::failure::{Failure, FailureKind, Fallible};
use shufflebox_protocol::ids::{AttemptId, JobId, TaskId, WorkerId};
use shufflebox_protocol::spec::Limit;
use shufflebox_protocol::work::{Done, Report, Work};

use super::attempts::{Attempt, Ending};
use super::job::Job;
use super::{Command, Scheduler};

const FAILURES_PER_TASK: u32 = 4;
/// Trouble with the shuffle costs a reducer no attempt, but even that must end.
const SETBACKS_PER_TASK: u32 = 20;
const STRIKES_PER_WORKER: u32 = 3;

enum Remedy {
    /// It would only happen again.
    FailJob,
    Retry {
        suspect_worker: bool,
    },
    RetryForFree,
    RepairShuffle(Damage),
}

enum Damage {
    Unreachable(WorkerId),
    Corrupt { worker: WorkerId, map: u32, attempt: AttemptId },
    Missing(Vec<u32>),
}

fn remedy(kind: FailureKind) -> Remedy {
    use FailureKind::*;
    match kind {
        Guest | Component | Spec | Limit { .. } | Input | Output | StoreRefused | NoCapacity => {
            Remedy::FailJob
        }
        Disk | Stalled | Internal | WorkerLost => Remedy::Retry { suspect_worker: true },
        StoreUnavailable | NotRepeatable => Remedy::Retry { suspect_worker: false },
        Stopped => Remedy::RetryForFree,
        SourceUnreachable { worker } => Remedy::RepairShuffle(Damage::Unreachable(worker)),
        MapCorrupt { worker, map, attempt } => {
            Remedy::RepairShuffle(Damage::Corrupt { worker, map, attempt })
        }
        MapsMissing { maps } => Remedy::RepairShuffle(Damage::Missing(maps)),
    }
}

impl Scheduler {
    /// Takes the report of a running attempt.
    pub(super) fn judge(&mut self, report: Report) {
        let attempt = &self.attempts[&report.attempt];
        let (Attempt { id, job, task, worker, .. }, is_pack) = (attempt, attempt.is_pack());
        let (id, job, task, worker) = (*id, *job, *task, *worker);
        match report.outcome.and_then(|done| check_result(&self.jobs[&job], attempt, done)) {
            Ok(done) => {
                self.end(id, Ending::Won(done, report.cpu_time.0));
                if !is_pack {
                    self.after_win(job, task, worker);
                }
            }
            Err(failure) => {
                self.end(id, Ending::Failed(failure.clone(), report.cpu_time.0));
                if !is_pack {
                    self.after_failure(job, task, worker, failure);
                }
            }
        }
    }

    fn after_win(&mut self, job: JobId, task: TaskId, worker: WorkerId) {
        self.pool.update(worker, |worker| worker.strikes = 0);
        for twin in self.job_mut(job).tasks_mut(task).update(task.index, |task| task.running.clone()) {
            self.end(twin, Ending::Stopped);
        }
        if let Err(failure) = check_totals(&self.jobs[&job]) {
            return self.fail(job, None, failure);
        }
        if self.jobs[&job].stages.last().is_some_and(|stage| stage.is_complete()) {
            // Lost maps may be running again for a reducer that has managed without them.
            self.stop_attempts(job, |_| true);
            self.wake_sources(job);
        }
        self.advance(job);
    }

    fn after_failure(&mut self, job: JobId, task: TaskId, worker: WorkerId, mut failure: Box<Failure>) {
        let tasks = self.job_mut(job).tasks_mut(task);
        let (tries, is_last) = match remedy(failure.kind.clone()) {
            Remedy::FailJob => return self.fail(job, Some(task), failure),
            Remedy::RetryForFree => return,
            Remedy::Retry { suspect_worker } => {
                let (failures, has_twin) = tasks.update(task.index, |task| {
                    task.trouble().avoid.insert(worker);
                    task.trouble().failures += 1;
                    (task.trouble().failures, !task.running.is_empty())
                });
                if suspect_worker {
                    self.strike(worker);
                }
                (failures, failures >= FAILURES_PER_TASK && !has_twin)
            }
            Remedy::RepairShuffle(damage) => {
                let setbacks = tasks.update(task.index, |task| {
                    task.trouble().setbacks += 1;
                    task.trouble().setbacks
                });
                self.repair_shuffle(job, worker, damage);
                (setbacks, setbacks >= SETBACKS_PER_TASK)
            }
        };
        tracing::info!(%job, %task, %worker, "an attempt failed: {:?}", failure.message);
        if is_last {
            failure.message += &format!(" (tried {tries} times, lastly on {worker})");
            self.fail(job, Some(task), failure);
        }
    }

    fn repair_shuffle(&mut self, job: JobId, reporter: WorkerId, damage: Damage) {
        match damage {
            Damage::Unreachable(source) => self.mend_link(job, reporter, source),
            Damage::Missing(maps) => self.lose_maps(job, &maps.into_iter().collect()),
            Damage::Corrupt { worker, map, attempt } => {
                self.pool.update(worker, |worker| worker.discard.push(attempt));
                self.commands.push(Command::Wake(worker));
                let Some(stage) = self.job_mut(job).stages.last_mut() else { return };
                if stage.maps.get(map).is_some_and(|task| task.winner == Some(attempt)) {
                    stage.maps.update(map, |task| task.trouble().avoid.insert(worker));
                    self.strike(worker);
                    self.lose_maps(job, &[map].into());
                }
            }
        }
    }

    /// Either end of a broken link may be at fault. The source is blamed, unless the reporter has
    /// blamed another that is still alive. The stage then does without that worker if it can.
    fn mend_link(&mut self, id: JobId, reporter: WorkerId, source: WorkerId) {
        let job = self.jobs.get_mut(&id).expect("the job is known");
        let container = job.container();
        let Some(stage) = job.stages.last_mut() else { return };
        let Some(maps) = stage.sources.get(&source).cloned() else { return };
        let is_spare =
            self.pool.large_enough(container).any(|it| it != reporter && !stage.shunned.contains(&it));
        let blamed_before = stage.accusers.get(&reporter).and_then(|other| self.pool.get(*other));
        let is_suspect = stage.shunned.contains(&reporter) || blamed_before.is_some();
        if is_suspect && is_spare {
            stage.shunned.insert(reporter);
        } else {
            stage.shunned.remove(&reporter);
            stage.shunned.insert(source);
            stage.accusers.insert(reporter, source);
            self.lose_maps(id, &maps);
        }
    }

    fn strike(&mut self, id: WorkerId) {
        // The last worker goes on, so that jobs fail with their cause and don't wait.
        let (is_spare, now) = (self.pool.ready_count() > 1, self.now);
        self.pool.update(id, |worker| {
            worker.strikes += 1;
            if worker.strikes >= STRIKES_PER_WORKER && is_spare && worker.set_aside_at.is_none() {
                tracing::warn!(worker = %id, "setting a worker aside: it keeps failing tasks");
                worker.set_aside_at = Some(now);
            }
        });
    }
}

fn check_result(job: &Job, attempt: &Attempt, done: Done) -> Fallible<Done> {
    let TaskId { stage, phase, index } = attempt.task;
    let first_win = job.tasks(stage, phase).and_then(|tasks| tasks.get(index)?.first_win);
    match (&attempt.work, &done) {
        (Work::Map(_), Done::Ran(result)) if first_win.is_some_and(|first| first.digest != result.digest) => {
            Err(FailureKind::NotRepeatable
                .because("the map ran again, and gave other output than the first time"))
        }
        (Work::Describe { .. }, Done::Described(_))
        | (Work::Sample(_), Done::Sampled(_))
        | (Work::Map(_) | Work::Reduce(_), Done::Ran(_))
        | (Work::Pack { .. }, Done::Packed) => Ok(done),
        _ => Err(FailureKind::Internal.because("the worker reported on other work than it was given")),
    }
}

/// Each task keeps to these limits by itself. Only here is the whole job known.
fn check_totals(job: &Job) -> Fallible<()> {
    let (spec, counters) = (&job.submission.spec, &job.counters);
    if counters.skipped_records > spec.skip_bad_records {
        let limit = spec.skip_bad_records;
        Err(Limit::SkipBadRecords.exceeded(format_args!("the job has more than {limit} bad records")))
    } else if counters.output_bytes > spec.limits.output_bytes.0 {
        let limit = spec.limits.output_bytes;
        Err(Limit::OutputBytes.exceeded(format_args!("the job's output is larger than {limit}")))
    } else if counters.user.len() > spec.limits.counters as usize {
        let limit = spec.limits.counters;
        Err(Limit::Counters.exceeded(format_args!("the job has more than {limit} counters")))
    } else {
        Ok(())
    }
}
