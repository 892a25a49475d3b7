//! What the scheduler tells people. Nothing here changes it.

use std::sync::Arc;

use shufflebox_protocol::api::{
    AttemptStatus, JobState, JobStatus, PhaseStatus, StageStatus, TenantShare, UsageRecord, WorkerStatus,
};
use shufflebox_protocol::ids::{Phase, TaskId, WorkerId};
use shufflebox_protocol::plan::{Split, StagePlan};
use shufflebox_protocol::units::Size;

use super::advice::advise;
use super::job::Job;
use super::pool::Worker;
use super::stage::Stage;
use super::{Decision, Scheduler};

/// Since the coordinator started.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Totals {
    pub jobs_succeeded: u64,
    pub jobs_failed: u64,
    pub jobs_cancelled: u64,
    pub attempts_started: u64,
    pub attempts_failed: u64,
    pub attempts_preempted: u64,
    pub attempts_speculative: u64,
    pub workers_lost: u64,
}

impl Scheduler {
    pub fn totals(&self) -> Totals {
        self.totals
    }

    pub fn status(&self, job: &Job) -> JobStatus {
        let (state, outline) = (job.state(), job.outline.as_deref());
        let plans = (0..).zip(outline.into_iter().flat_map(|outline| &outline.stages));
        JobStatus {
            id: job.id,
            tenant: job.tenant().clone(),
            name: job.name(),
            state,
            waiting_for: self.waiting_for(job),
            output: job.submission.spec.output.clone(),
            submitted_at: job.submitted_at,
            started_at: job.started_at,
            finished_at: job.finished_at,
            stages: plans.map(|(index, plan)| self.stage_status(job, index, plan)).collect(),
            counters: job.counters.clone(),
            failure: job.failure().filter(|_| state == JobState::Failed).cloned(),
            warnings: outline.map(|outline| outline.warnings.clone()).unwrap_or_default(),
            advice: if state == JobState::Succeeded { advise(job) } else { Vec::new() },
        }
    }

    fn stage_status(&self, job: &Job, index: u32, plan: &StagePlan) -> StageStatus {
        let phases = [Phase::Sample, Phase::Map, Phase::Reduce].into_iter().filter_map(|phase| {
            let tasks = job.tasks(index, phase).filter(|tasks| tasks.count() > 0 || phase == Phase::Map)?;
            let attempts =
                job.running.iter().filter(|_| index == job.stage_index()).map(|id| &self.attempts[id]);
            let (mut running, mut partly_done) = (0, 0.0);
            for attempt in attempts.filter(|attempt| attempt.task.phase == phase) {
                if tasks.get(attempt.task.index).is_some_and(|task| task.running.first() == Some(&attempt.id))
                {
                    running += 1;
                    partly_done += attempt.progress.clamp(0.0, 1.0);
                }
            }
            // Maps that were lost when no reducer needed them any more have done their work.
            let done = if job.stages[index as usize].is_complete() { tasks.count() } else { tasks.won() };
            let progress = (done as f32 + partly_done) / tasks.count() as f32;
            Some(PhaseStatus { phase, tasks: tasks.count(), running, done, progress: progress.min(1.0) })
        });
        StageStatus {
            name: plan.name.clone(),
            inputs: plan.inputs.clone(),
            reducers: plan.reducers,
            partitioner: plan.partitioner,
            combine: plan.combine,
            phases: phases.collect(),
            counters: job.stages.get(index as usize).map(|stage| stage.counters.clone()).unwrap_or_default(),
        }
    }

    fn waiting_for(&self, job: &Job) -> Option<String> {
        if job.finished_at.is_some() || !job.running.is_empty() {
            return None;
        }
        let tenant = &self.tenants[job.tenant()];
        let has_absent_source =
            |stage: &Stage| stage.unconfirmed.keys().any(|id| self.pool.get(*id).is_none());
        if let Some(trouble) = &job.store_trouble {
            Some(format!("a store: {}", trouble.failure.message))
        } else if job.decision.is_some() {
            (job.chore.is_none() && !job.stopping.is_empty()).then(|| "its tasks to stop".into())
        } else if !job.admitted {
            let limit = tenant.policy.max_running_jobs;
            Some(format!("another of the tenant's jobs to finish: max_running_jobs is {limit}"))
        } else if job.pending_containers() == 0 {
            let is_absent = job.live_shuffle().is_some_and(has_absent_source);
            is_absent.then(|| "the workers that have its map output to rejoin".into())
        } else if !self.may_grow(job, tenant.used) {
            Some(format!("room within the tenant's max_share of {}", tenant.policy.max_share))
        } else {
            let busy = || format!("a free core with {} of memory", job.container().memory);
            Some(self.lack_of_capacity(job).unwrap_or_else(busy))
        }
    }

    /// Whether the worker has attempts whose progress is worth hearing of.
    pub fn is_busy(&self, worker: WorkerId) -> bool {
        self.pool.get(worker).is_some_and(|worker| !worker.attempts.is_empty())
    }

    /// Those that have ended, in that order, and then those that run. `step` thins them out.
    pub fn attempts<'a>(
        &'a self,
        job: &'a Job,
        skip: usize,
        step: usize,
    ) -> impl Iterator<Item = AttemptStatus> {
        let running = job.running.iter().map(|id| &self.attempts[id]).filter(|attempt| !attempt.is_pack());
        let running = running.skip(skip.saturating_sub(job.ended.len())).step_by(step);
        job.ended.iter().skip(skip).step_by(step).cloned().chain(running.map(|attempt| attempt.status()))
    }

    pub fn workers(&self) -> Vec<WorkerStatus> {
        let status = |(id, worker): (_, &Worker)| WorkerStatus {
            id,
            url: worker.url.to_string(),
            state: worker.state(),
            capacity: worker.capacity,
            used: worker.used,
        };
        self.pool.iter().map(status).collect()
    }

    pub fn shares(&self) -> Vec<TenantShare> {
        let shares = self.tenants.iter().map(|(name, tenant)| {
            let (running_jobs, queued_jobs) = self.count_jobs(name);
            let jobs = self.jobs.values().filter(|job| job.tenant() == name);
            TenantShare {
                tenant: name.clone(),
                policy: tenant.policy,
                share: self.share(tenant.used),
                used: tenant.used,
                running_jobs,
                queued_jobs,
                pending_containers: jobs.map(|job| job.pending_containers() as u64).sum(),
            }
        });
        shares.collect()
    }
}

impl Job {
    pub fn state(&self) -> JobState {
        match self.decision.as_ref().filter(|_| self.finished_at.is_some()) {
            Some((Decision::Commit, _)) => JobState::Succeeded,
            Some((Decision::Fail(_), _)) => JobState::Failed,
            Some((Decision::Cancel, _)) => JobState::Cancelled,
            None if self.started_at.is_some() => JobState::Running,
            None => JobState::Queued,
        }
    }

    fn name(&self) -> Option<String> {
        let own = self.outline.as_ref().and_then(|outline| outline.name.as_ref());
        self.submission.spec.name.as_ref().or(own).or(self.submission.upload_name.as_ref()).cloned()
    }

    pub fn attempt_count(&self) -> usize {
        self.ended.len() + self.running.len()
    }

    /// What each reducer of the stage read: 0 until it has won.
    pub fn partition_bytes(&self, stage: u32) -> Vec<u64> {
        let reducers = self.tasks(stage, Phase::Reduce).into_iter().flat_map(|tasks| tasks.iter());
        reducers.map(|task| task.first_win.map_or(0, |win| win.input_bytes)).collect()
    }

    pub fn splits(&self) -> impl Iterator<Item = (TaskId, &Arc<Split>)> {
        self.stages.iter().zip(0..).flat_map(|(begun, stage)| {
            let task = move |index| TaskId { stage, phase: Phase::Map, index };
            begun.map_splits.iter().zip(0..).map(move |(split, index)| (task(index), split))
        })
    }

    /// Once it has finished.
    pub fn usage(&self) -> Option<UsageRecord> {
        let (spec, seconds) = (&self.submission.spec, self.container_time.as_secs_f64());
        Some(UsageRecord {
            job: self.id,
            tenant: self.tenant().clone(),
            name: self.name(),
            labels: spec.labels.clone(),
            state: self.state(),
            submitted_at: self.submitted_at,
            finished_at: self.finished_at?,
            core_seconds: seconds * f64::from(self.container().cores),
            memory_gib_seconds: seconds * spec.memory.0 as f64 / Size::gib(1).0 as f64,
            cpu_seconds: self.cpu_time.as_secs_f64(),
            input_bytes: self.counters.input_bytes,
            shuffle_bytes: self.counters.shuffle_bytes,
            output_bytes: self.counters.output_bytes,
        })
    }
}
