//! Having a worker pack a task with its input, so that it can be replayed elsewhere.

use shufflebox_protocol::failure::{Failure, FailureKind, Fallible};
use shufflebox_protocol::ids::{JobId, Phase, TaskId};
use shufflebox_protocol::store::StoreConfig;
use shufflebox_protocol::work::Work;

use super::attempts::{Attempt, Ending};
use super::job::Job;
use super::{Command, Scheduler, Time};

impl Scheduler {
    /// Unless it is refused, [`Command::Packed`] will answer.
    pub fn pack(
        &mut self,
        now: Time,
        id: JobId,
        task: TaskId,
        store: StoreConfig,
        path: String,
    ) -> Fallible<()> {
        self.now = now;
        let job = self.jobs.get(&id).ok_or_else(|| FailureKind::Spec.because("the job is no longer kept"))?;
        self.check_packable(job, task).map_err(|reason| FailureKind::Spec.because(reason))?;
        let mut running = job.running.iter().map(|attempt| &self.attempts[attempt]);
        if !running.any(|attempt| attempt.is_pack() && attempt.task == task) {
            let work = Work::Pack { work: Box::new(self.work(id, task)), store, path };
            self.job_mut(id).pending_packs.insert(task, work);
            self.place_tasks();
        }
        Ok(())
    }

    fn check_packable(&self, job: &Job, task: TaskId) -> Result<(), String> {
        if job.finished_at.is_none() {
            return Err("the job has not finished".into());
        }
        if !job.has_task(task) {
            return Err(format!("the job has not come to a task {task}"));
        }
        let kept = job.phase_kept_for_replay().filter(|_| task.stage == job.stage_index());
        let is_there = match task.phase {
            Phase::Describe => return Err("only tasks that read records can be replayed".into()),
            Phase::Map if job.boundaries(task.stage).is_none() => {
                return Err(format!("the job ended while sampling, before {task} could run"));
            }
            Phase::Sample | Phase::Map => task.stage == 0 || kept.is_some_and(|phase| phase != Phase::Reduce),
            Phase::Reduce => {
                let stage = &job.stages[task.stage as usize];
                let has_sources = stage.sources.keys().all(|source| self.pool.get(*source).is_some());
                kept == Some(Phase::Reduce) && stage.maps.all_won() && has_sources
            }
        };
        if !is_there {
            let time = self.settings.keep_failed_data_for;
            return Err(format!(
                "the input of {task} is gone. It is kept only for the phase in which a job failed, \
                 for {time} (keep_failed_data_for), and while the workers that have it stay"
            ));
        }
        if self.could_hold(job) { Ok(()) } else { Err("no worker can hold the task".into()) }
    }

    pub(super) fn pack_ended(&mut self, attempt: Attempt, ending: Ending) {
        let Attempt { job, task, work, .. } = attempt;
        let outcome = match ending {
            Ending::Won(..) => Ok(()),
            Ending::Failed(failure, _) => Err(failure),
            Ending::Lost => Err(FailureKind::WorkerLost.because("the worker died while it packed the task")),
            Ending::Stopped => {
                self.job_mut(job).pending_packs.insert(task, work);
                return;
            }
        };
        self.commands.push(Command::Packed { job, task, outcome });
    }

    pub(super) fn fail_pending_packs(&mut self, job: JobId, failure: &Failure) {
        for task in std::mem::take(&mut self.job_mut(job).pending_packs).into_keys() {
            self.commands.push(Command::Packed { job, task, outcome: Err(Box::new(failure.clone())) });
        }
    }
}
