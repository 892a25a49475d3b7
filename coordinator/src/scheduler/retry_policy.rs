//! What follows from a worker's report: a win, a retry, a re-run of maps, or the job's failure.
//!
//! | The attempt | Then | The job fails |
//! |---|---|---|
//! | Succeeded | It wins, and the task's other attempt is stopped | If the job's totals pass a limit |
//! | Met a bug, a limit or bad input | Nothing is retried | At once |
//! | Met a failing worker, runner or store | The task is retried, on another worker if there is one | At the task's 4th failure |
//! | Could not fetch map output | The maps run again, or the reducer moves | At the task's 20th fetch failure |
//! | Was stopped by its worker | The task is retried | Never |
//! | Was adopted, and failed other than in fetching | The task is retried, since the change of coordinator may be the cause | Never |

use shufflebox_protocol::failure::{Failure, FailureKind, Result};
use shufflebox_protocol::ids::{AttemptId, JobId, StageId, TaskId, WorkerId};
use shufflebox_protocol::spec::Limit;
use shufflebox_protocol::work::{Done, Report, Work};

use super::attempts::{AttemptOutcome, RunningAttempt};
use super::job::Job;
use super::{Effect, Scheduler};

const FAILURES_PER_TASK: u32 = 4;
/// Fetch failures are seldom the reducer's fault, so they have a higher limit of their own.
const FETCH_FAILURES_PER_TASK: u32 = 20;
const CONSECUTIVE_FAILURES_PER_WORKER: u32 = 3;

/// What the scheduler does about a failed attempt.
enum RecoveryAction {
    /// Fail the job, since the same would happen again.
    FailJob,
    /// Retry the task, and count the failure against it.
    Retry {
        /// Whether the failure counts against the worker too.
        blames_worker: bool,
    },
    /// Retry the task, and count nothing.
    RetryUncounted,
    /// Make the reducer's input available again, and then retry it.
    RepairShuffle(FetchFailure),
}

/// Why a reducer could not get its input.
enum FetchFailure {
    /// This worker, which has some of the map output, did not answer.
    Unreachable(WorkerId),
    /// The output that `attempt` of `map` left on `worker` fails its checksum.
    Corrupt { worker: WorkerId, map: u32, attempt: AttemptId },
    /// Every source answered, but none had these maps' output.
    Missing(Vec<u32>),
}

fn recovery_action(kind: FailureKind) -> RecoveryAction {
    use FailureKind::*;
    use RecoveryAction::*;
    match kind {
        Guest | Component | Spec | Limit { .. } | Input | Output | StoreRefused | NoCapacity => FailJob,
        Disk | Stalled | Internal | WorkerLost => Retry { blames_worker: true },
        StoreUnavailable | NotRepeatable | Runner => Retry { blames_worker: false },
        Stopped => RetryUncounted,
        SourceUnreachable { worker } => RepairShuffle(FetchFailure::Unreachable(worker)),
        MapCorrupt { worker, map, attempt } => RepairShuffle(FetchFailure::Corrupt { worker, map, attempt }),
        MapsMissing { maps } => RepairShuffle(FetchFailure::Missing(maps)),
    }
}

impl Scheduler {
    /// Ends a running attempt as its report says, and then handles the win or the failure.
    pub(super) fn handle_report(&mut self, report: Report) {
        let attempt = &self.attempts[&report.attempt];
        let (RunningAttempt { id, job, task, worker, .. }, is_pack) = (attempt, attempt.is_pack());
        let (id, job, task, worker) = (*id, *job, *task, *worker);
        match report.outcome.and_then(|done| check_result(&self.jobs[&job], attempt, done)) {
            Ok(done) => {
                self.end_attempt(id, AttemptOutcome::Won(done, report.cpu_time.0));
                if !is_pack {
                    self.after_win(job, task, worker);
                }
            }
            Err(failure) => {
                self.end_attempt(id, AttemptOutcome::Failed(failure.clone(), report.cpu_time.0));
                let is_excused = id.boot < self.epoch.boot
                    && !matches!(recovery_action(failure.kind.clone()), RecoveryAction::RepairShuffle(_));
                if !is_pack && !is_excused {
                    self.after_failure(job, task, worker, failure);
                }
            }
        }
    }

    /// Stops the attempts that a win has made useless, checks the job's limits, and moves the job on.
    fn after_win(&mut self, job: JobId, task: TaskId, worker: WorkerId) {
        self.pool.update(worker, |worker| worker.consecutive_failures = 0);
        for loser in self.job_mut(job).tasks_mut(task).update(task.index, |task| task.running.clone()) {
            self.end_attempt(loser, AttemptOutcome::Stopped);
        }
        if let Err(failure) = check_totals(&self.jobs[&job]) {
            return self.fail(job, None, failure);
        }
        self.enforce_quota(job);
        if self.jobs[&job].has_completed(task.stage) {
            // After a restart, a lost map's second run may be adopted beside reducers that no longer need it.
            self.stop_attempts(job, |other| other.task.stage == task.stage);
            self.wake_sources(job, task.stage);
        }
        self.advance(job);
    }

    /// Recovers from a failed attempt, or fails the job if the task has had all its tries.
    fn after_failure(&mut self, job: JobId, task: TaskId, worker: WorkerId, mut failure: Box<Failure>) {
        let tasks = self.job_mut(job).tasks_mut(task);
        let (tries, is_last) = match recovery_action(failure.kind.clone()) {
            RecoveryAction::FailJob => return self.fail(job, Some(task), failure),
            RecoveryAction::RetryUncounted => return,
            RecoveryAction::Retry { blames_worker } => {
                let (failures, has_other_attempt) = tasks.update(task.index, |task| {
                    task.history().avoided_workers.insert(worker);
                    task.history().failures += 1;
                    (task.history().failures, !task.running.is_empty())
                });
                if blames_worker {
                    self.count_worker_failure(worker);
                }
                (failures, failures >= FAILURES_PER_TASK && !has_other_attempt)
            }
            RecoveryAction::RepairShuffle(fetch_failure) => {
                let fetch_failures = tasks.update(task.index, |task| {
                    task.history().fetch_failures += 1;
                    task.history().fetch_failures
                });
                self.repair_shuffle(StageId { job, stage: task.stage }, worker, fetch_failure);
                (fetch_failures, fetch_failures >= FETCH_FAILURES_PER_TASK)
            }
        };
        tracing::info!(%job, %task, %worker, "an attempt failed: {:?}", failure.message);
        if is_last {
            failure.message += &format!(" (tried {tries} times, lastly on {worker})");
            self.fail(job, Some(task), failure);
        }
    }

    /// Handles a fetch failure of a reducer that ran on `fetcher`.
    fn repair_shuffle(&mut self, stage: StageId, fetcher: WorkerId, failure: FetchFailure) {
        match failure {
            FetchFailure::Unreachable(source) => self.handle_unreachable_source(stage, fetcher, source),
            FetchFailure::Corrupt { worker, map, attempt } => {
                self.handle_corrupt_map(stage, worker, map, attempt)
            }
            FetchFailure::Missing(maps) => self.lose_maps(stage, &maps.into_iter().collect()),
        }
    }

    /// Handles a reducer on `fetcher` that could not reach the map output on `source`.
    ///
    /// One failed fetch cannot show which end is broken. We first assume the source: it is excluded from the stage, and
    /// its maps run again. If the same fetcher fails again while that source is alive, we exclude the fetcher instead.
    fn handle_unreachable_source(&mut self, id: StageId, fetcher: WorkerId, source: WorkerId) {
        let job = self.jobs.get_mut(&id.job).expect("the job is known");
        let container = job.container();
        let Some(stage) = job.stages.get_mut(&id.stage) else { return };

        // 1. Ignore a stale report: the source's maps have been given up already.
        let Some(maps) = stage.sources.get(&source).cloned() else { return };

        // 2. Choose the end to blame. The fetcher can be excluded only if another worker can take its reducers.
        let blamed_a_live_worker =
            stage.fetch_failure_reports.get(&fetcher).is_some_and(|blamed| self.pool.get(*blamed).is_some());
        let is_suspect = blamed_a_live_worker || stage.excluded.contains(&fetcher);
        let is_replaceable =
            self.pool.large_enough(container).any(|it| it != fetcher && !stage.excluded.contains(&it));

        // 3. Exclude that end. Only a source's exclusion costs finished work.
        if is_suspect && is_replaceable {
            stage.excluded.insert(fetcher);
        } else {
            stage.excluded.remove(&fetcher);
            stage.excluded.insert(source);
            stage.fetch_failure_reports.insert(fetcher, source);
            self.lose_maps(id, &maps);
        }
    }

    /// Handles a reducer that found the output of `attempt`, on `source`, corrupt.
    fn handle_corrupt_map(&mut self, id: StageId, source: WorkerId, map: u32, attempt: AttemptId) {
        // 1. Have the file deleted, or the source would go on serving it beside the re-run's.
        self.pool.update(source, |worker| worker.discard.push(attempt));
        self.effects.push(Effect::Wake(source));

        // 2. Run the map again on another worker, unless another reducer has reported this file already.
        let Some(stage) = self.job_mut(id.job).stages.get_mut(&id.stage) else { return };
        if stage.maps.get(map).is_some_and(|task| task.winner == Some(attempt)) {
            stage.maps.update(map, |task| task.history().avoided_workers.insert(source));
            self.count_worker_failure(source);
            self.lose_maps(id, &[map].into());
        }
    }

    /// Counts a failure against a worker, and sets it aside if it has had too many in a row.
    fn count_worker_failure(&mut self, id: WorkerId) {
        // The last ready worker is never set aside, so that jobs fail with their cause and do not wait.
        let (is_replaceable, now) = (self.pool.ready_count() > 1, self.now);
        self.pool.update(id, |worker| {
            worker.consecutive_failures += 1;
            if worker.consecutive_failures >= CONSECUTIVE_FAILURES_PER_WORKER
                && is_replaceable
                && worker.set_aside_at.is_none()
            {
                tracing::warn!(worker = %id, "setting a worker aside: it keeps failing tasks");
                worker.set_aside_at = Some(now);
            }
        });
    }
}

/// Refuses a result of the wrong kind, and a map's re-run whose output differs from its first winner's.
fn check_result(job: &Job, attempt: &RunningAttempt, done: Done) -> Result<Done> {
    let TaskId { stage, phase, index } = attempt.task;
    let first_win = job.tasks(stage, phase).and_then(|tasks| tasks.get(index)?.first_win);
    match (&attempt.work, &done) {
        (Work::Map(_), Done::Ran(result)) if first_win.is_some_and(|first| first.digest != result.digest) => {
            Err(FailureKind::NotRepeatable
                .because("the map ran again, and gave other output than the first time"))
        }
        (Work::Describe { .. }, Done::Described(_))
        | (Work::Inspect(_), Done::Inspected(_))
        | (Work::Sample(_), Done::Sampled(_))
        | (Work::Map(_) | Work::Reduce(_), Done::Ran(_))
        | (Work::Pack { .. }, Done::Packed) => Ok(done),
        _ => Err(FailureKind::Internal.because("the worker reported on other work than it was given")),
    }
}

/// Checks the limits that apply to a job's sums. Each task checks its own part, but only the scheduler knows the whole.
pub(super) fn check_totals(job: &Job) -> Result<()> {
    let (spec, counters) = (&job.submission.spec, &job.counters);
    if counters.skipped_records > spec.skip_bad_records {
        let limit = spec.skip_bad_records;
        Err(Limit::SkipBadRecords.exceeded(format_args!("the job has more than {limit} bad records")))
    } else if counters.output_bytes > spec.limits.output_bytes.0 {
        let limit = spec.limits.output_bytes;
        Err(Limit::OutputBytes.exceeded(format_args!("the job's output is larger than {limit}")))
    } else if job.files_in_folders > spec.limits.output_files as usize {
        let limit = spec.limits.output_files;
        Err(Limit::OutputFiles.exceeded(format_args!(
            "the job's tasks write more than {limit} files to folders, one for each task and folder. \
             Shuffle by the folders' values, so that each folder has one writer"
        )))
    } else if counters.user.len() > spec.limits.counters as usize {
        let limit = spec.limits.counters;
        Err(Limit::Counters.exceeded(format_args!("the job has more than {limit} counters")))
    } else {
        Ok(())
    }
}
