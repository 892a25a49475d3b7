//! Replay packs: files that hold one task of a finished job with its input, so that it can be run again elsewhere. A
//! worker writes one in a container, as if it were an attempt of the task.

use shufflebox_protocol::failure::{Failure, FailureKind, Result};
use shufflebox_protocol::ids::{JobId, Phase, TaskId};
use shufflebox_protocol::store::StoreConfig;
use shufflebox_protocol::work::Work;

use super::attempts::{AttemptOutcome, RunningAttempt};
use super::job::Job;
use super::{Effect, Scheduler, Time};

impl Scheduler {
    /// Asks for a task's pack to be written to `path` in `store`. Unless it is refused, [`Effect::Packed`] will
    /// answer.
    pub fn pack(
        &mut self,
        now: Time,
        id: JobId,
        task: TaskId,
        store: StoreConfig,
        path: String,
    ) -> Result<()> {
        self.now = now;
        let job = self.jobs.get(&id).ok_or_else(|| FailureKind::Spec.because("the job is no longer kept"))?;
        self.check_packable(job, task).map_err(|reason| FailureKind::Spec.because(reason))?;
        let mut running = job.running.iter().map(|attempt| &self.attempts[attempt]);
        if !running.any(|attempt| attempt.task == task) {
            let work = Work::Pack { work: Box::new(self.work(id, task)), store, path };
            self.job_mut(id).pending_packs.insert(task, work);
            self.place_tasks();
        }
        Ok(())
    }

    /// Refuses, with the reason, a task whose input is not there to be packed.
    fn check_packable(&self, job: &Job, task: TaskId) -> Result<(), String> {
        if job.finished_at.is_none() {
            return Err("the job has not finished".into());
        }
        if !job.has_task(task) {
            return Err(format!("the job has not come to a task {task}"));
        }
        let is_kept = job.keeps_stage_output_for() == Some(task.stage);
        let is_there = match task.phase {
            Phase::Describe | Phase::Inspect => {
                return Err("only tasks that give records to the job can be replayed".into());
            }
            Phase::Map if job.boundaries(task.stage).is_none() => {
                return Err(format!("the job ended while sampling, before {task} could run"));
            }
            Phase::Sample | Phase::Map => {
                is_kept || job.plan.iter().all(|plan| plan.graph().dependencies(task.stage).next().is_none())
            }
            Phase::Reduce => {
                let stage = &job.stages[&task.stage];
                let has_sources = stage.sources.keys().all(|source| self.pool.get(*source).is_some());
                job.keeps_map_output(task.stage) && stage.maps.all_won() && has_sources
            }
        };
        if !is_there {
            let time = self.settings.keep_failed_data_for;
            return Err(format!(
                "the input of {task} is gone. It is kept only for the phase in which a job failed, \
                 for {time} (keep_failed_data_for), and while the workers that have it stay"
            ));
        }
        if self.fits_some_worker(job) { Ok(()) } else { Err("no worker can hold the task".into()) }
    }

    /// Reports a pack's outcome to its waiters. A pack that was stopped, as by preemption, is queued again instead.
    pub(super) fn pack_ended(&mut self, attempt: RunningAttempt, outcome: AttemptOutcome) {
        let RunningAttempt { job, task, work, .. } = attempt;
        let outcome = match outcome {
            AttemptOutcome::Won(..) => Ok(()),
            AttemptOutcome::Failed(failure, _) => Err(failure),
            AttemptOutcome::Lost => {
                Err(FailureKind::WorkerLost.because("the worker died while it packed the task"))
            }
            AttemptOutcome::Stopped => {
                self.job_mut(job).pending_packs.insert(task, work);
                return;
            }
        };
        self.effects.push(Effect::Packed { job, task, outcome });
    }

    /// Fails the job's running and pending packs.
    pub(super) fn fail_packs(&mut self, job: JobId, failure: &Failure) {
        // A pack that is stopped becomes pending again.
        for id in self.jobs[&job].running.clone() {
            if self.attempts[&id].is_pack() {
                self.end_attempt(id, AttemptOutcome::Stopped);
            }
        }
        for task in std::mem::take(&mut self.job_mut(job).pending_packs).into_keys() {
            self.effects.push(Effect::Packed { job, task, outcome: Err(Box::new(failure.clone())) });
        }
    }
}
