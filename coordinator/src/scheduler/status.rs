//! The scheduler's state as the API shows it. Nothing here changes that state.

use shufflebox_protocol::api::{
    AttemptStatus, DepartedWorker, JobState, JobStatus, PhaseStatus, StageStatus, TenantShare, UsageRecord,
    WorkerStatus,
};
use shufflebox_protocol::counters::Counters;
use shufflebox_protocol::ids::{Phase, TaskId};
use shufflebox_protocol::plan::Split;
use shufflebox_protocol::units::Size;

use super::advice::advise;
use super::job::Job;
use super::pool::RegisteredWorker;
use super::stage::Stage;
use super::{Decision, Plan, Scheduler};

/// Counts of events since the coordinator started, for its metrics.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Totals {
    /// Jobs whose output was published.
    pub jobs_succeeded: u64,
    /// Jobs that ended with a failure.
    pub jobs_failed: u64,
    /// Jobs that ended at a user's request.
    pub jobs_cancelled: u64,
    /// Attempts that were given a container, with speculative ones and replay packs.
    pub attempts_started: u64,
    /// Attempts that an earlier coordinator started, and this one carried on with.
    pub attempts_adopted: u64,
    /// Attempts of tasks that reported a failure. Stopped and lost attempts are not among them.
    pub attempts_failed: u64,
    /// Attempts that were stopped to make room for another tenant.
    pub attempts_preempted: u64,
    /// Attempts that were started beside a straggler.
    pub attempts_speculative: u64,
    /// Workers that went silent. Those that drained and left are not among them.
    pub workers_lost: u64,
}

impl Scheduler {
    /// The counts so far.
    pub fn totals(&self) -> Totals {
        self.totals
    }

    /// The job's state, progress and counters.
    pub fn status(&self, job: &Job) -> JobStatus {
        let (state, plan) = (job.state(), job.plan.as_deref());
        let stages =
            plan.into_iter().flat_map(|plan| (0..plan.stages.len() as u32).map(move |index| (plan, index)));
        JobStatus {
            id: job.id,
            tenant: job.tenant().clone(),
            name: job.name(),
            state,
            waiting_for: self.waiting_for(job),
            compiling: plan.is_none() && !job.running.is_empty(),
            plan_only: job.submission.spec.plan_only,
            output: job.submission.spec.output.clone(),
            submitted_at: job.submitted_at,
            started_at: job.started_at,
            finished_at: job.finished_at,
            stages: stages.map(|(plan, index)| self.stage_status(job, plan, index)).collect(),
            counters: job.counters.clone(),
            failure: job.failure().filter(|_| state == JobState::Failed).cloned(),
            warnings: job.warnings(),
            advice: if state == JobState::Succeeded { advise(job) } else { Vec::new() },
        }
    }

    fn stage_status(&self, job: &Job, plan: &Plan, index: u32) -> StageStatus {
        let phases = [Phase::Sample, Phase::Map, Phase::Reduce].into_iter().filter_map(|phase| {
            let tasks = job.tasks(index, phase).filter(|tasks| tasks.count() > 0 || phase == Phase::Map)?;
            let attempts =
                job.running.iter().take_while(|_| tasks.running() > 0).map(|id| &self.attempts[id]);
            let (mut running, mut partly_done) = (0, 0.0);
            for attempt in attempts {
                // This picks the attempts of this phase, and of two for one task only the older.
                if tasks.get(attempt.task.index).is_some_and(|task| task.running.first() == Some(&attempt.id))
                {
                    running += 1;
                    partly_done += attempt.progress.clamp(0.0, 1.0);
                }
            }
            // Maps that were lost when no reducer needed them any more have done their work.
            let done = if job.has_completed(index) { tasks.count() } else { tasks.won() };
            let progress = (done as f32 + partly_done) / tasks.count() as f32;
            Some(PhaseStatus { phase, tasks: tasks.count(), running, done, progress: progress.min(1.0) })
        });
        let planned = &plan.stages[index as usize];
        StageStatus {
            name: planned.name.clone(),
            inputs: planned.inputs.clone(),
            reads: plan.graph().reads(index).collect(),
            broadcasts: planned.broadcasts.values().copied().collect(),
            output: plan.graph().output(index).map(String::from),
            provisional: index >= plan.settled(),
            reducers: planned.reducers,
            reducers_follow_size: planned.reducers_follow_size,
            partitioner: planned.partitioner,
            combine: planned.combine,
            phases: phases.collect(),
            counters: job.stages.get(&index).map(|stage| stage.counters.clone()).unwrap_or_default(),
            locality: job.stages.get(&index).map(|stage| stage.locality).filter(|it| it.maps_with_hosts > 0),
            reuse: job.stages.get(&index).and_then(|stage| stage.reuse_status(job.submission.spec.plan_only)),
        }
    }

    /// What an unfinished job that runs nothing waits for, in words that follow "waiting for".
    fn waiting_for(&self, job: &Job) -> Option<String> {
        if job.finished_at.is_some() || !job.running.is_empty() {
            return None;
        }
        let tenant = &self.tenants[job.tenant()];
        let has_absent_source =
            |stage: &Stage| stage.unconfirmed_wins.keys().any(|id| self.pool.get(*id).is_none());
        if let Some(retry) = &job.retry {
            Some(format!("a store: {}", retry.failure.message))
        } else if job.decision.is_some() {
            job.operation.is_none().then(|| "its tasks to stop".into())
        } else if !job.admitted {
            let limit = tenant.policy.max_running_jobs;
            Some(format!("another of the tenant's jobs to finish: max_running_jobs is {limit}"))
        } else if job.awaits_workers {
            Some("the workers to rejoin".into())
        } else if job.pending_containers() == 0 {
            let is_absent = job.running_stages().any(|(_, stage)| has_absent_source(stage));
            is_absent.then(|| "the workers that have its map output to rejoin".into())
        } else if tenant.policy.max_share < 1.0 && !self.may_grow(job, tenant.used) {
            Some(format!("room within the tenant's max_share of {}", tenant.policy.max_share))
        } else if self.waits_for_locality(job) {
            Some("a free core on a worker that has its input".into())
        } else {
            let busy = || format!("a free core with {} of memory", job.container().memory);
            Some(self.lack_of_capacity(job).unwrap_or_else(busy))
        }
    }

    /// The job's attempts: those that have ended, in that order, and then those that run. It leaves out the first
    /// `skip`, and gives one in every `step` of the rest.
    pub fn attempts<'a>(
        &'a self,
        job: &'a Job,
        skip: usize,
        step: usize,
    ) -> impl Iterator<Item = AttemptStatus> {
        let running = job.running.iter().map(|id| &self.attempts[id]).filter(|attempt| !attempt.is_pack());
        let running = running.skip(skip.saturating_sub(job.ended_attempts.len())).step_by(step);
        job.ended_attempts
            .iter()
            .skip(skip)
            .step_by(step)
            .cloned()
            .chain(running.map(|attempt| attempt.status()))
    }

    /// Every registered worker, in the order of their ids.
    pub fn workers(&self) -> Vec<WorkerStatus> {
        let status = |(id, worker): (_, &RegisteredWorker)| WorkerStatus {
            id,
            url: worker.url.to_string(),
            state: worker.state(),
            capacity: worker.capacity,
            used: worker.used,
            confinement: worker.confinement,
        };
        self.pool.iter().map(status).collect()
    }

    /// The last workers that left or were lost, and have not come back.
    pub fn departed_workers(&self) -> Vec<DepartedWorker> {
        self.departed.iter().filter(|worker| self.pool.get(worker.id).is_none()).cloned().collect()
    }

    /// What each tenant uses and waits for, in the order of their names.
    pub fn shares(&self) -> Vec<TenantShare> {
        let shares = self.tenants.iter().map(|(name, tenant)| {
            let jobs = self.jobs.values().filter(|job| job.tenant() == name);
            let count = |state| jobs.clone().filter(|job| job.state() == state).count() as u32;
            TenantShare {
                tenant: name.clone(),
                policy: tenant.policy,
                share: self.share(tenant.used),
                used: tenant.used,
                running_jobs: count(JobState::Running),
                queued_jobs: count(JobState::Queued),
                pending_containers: jobs.map(|job| job.pending_containers() as u64).sum(),
            }
        });
        shares.collect()
    }
}

impl Job {
    /// The state that users see. A job shows as running until its output is published or discarded.
    pub fn state(&self) -> JobState {
        match self.decision.as_ref().filter(|_| self.finished_at.is_some()) {
            Some((Decision::Commit, _)) => JobState::Succeeded,
            Some((Decision::Fail(_), _)) => JobState::Failed,
            Some((Decision::Cancel, _)) => JobState::Cancelled,
            None if self.started_at.is_some() => JobState::Running,
            None => JobState::Queued,
        }
    }

    /// What planning warned of, and then what the maps have found in their tables.
    fn warnings(&self) -> Vec<String> {
        let planned = self.plan.iter().flat_map(|plan| plan.warnings.clone());
        planned.chain(self.stages.values().flat_map(|stage| stage.tables.warnings())).collect()
    }

    /// The name from the spec, or else from the job's code, or else of the uploaded file.
    pub fn name(&self) -> Option<String> {
        let own = self.plan.as_ref().and_then(|plan| plan.name.as_ref());
        self.submission.spec.name.as_ref().or(own).or(self.submission.upload_name.as_ref()).cloned()
    }

    /// How many of its attempts have ended or are running.
    pub fn attempt_count(&self) -> usize {
        self.ended_attempts.len() + self.running.len()
    }

    /// What each reducer of the stage read, once it has won.
    pub fn partition_bytes(&self, stage: u32) -> Vec<Option<u64>> {
        let reducers = self.tasks(stage, Phase::Reduce).into_iter().flat_map(|tasks| tasks.iter());
        reducers.map(|task| task.first_win.map(|win| win.input_bytes)).collect()
    }

    /// What each map task reads, over all the stages that have started, leaving out the first `skip`.
    pub fn splits(&self, skip: usize) -> impl Iterator<Item = (TaskId, Split)> {
        let maps = self.stages.iter().flat_map(|(&stage, started)| {
            (0..started.maps.count()).map(move |index| TaskId { stage, phase: Phase::Map, index })
        });
        maps.skip(skip).map(|task| (task, self.split(task)))
    }

    /// What the job used, once it has finished.
    pub fn usage(&self) -> Option<UsageRecord> {
        let (spec, seconds) = (&self.submission.spec, self.container_time.as_secs_f64());
        let without_reused = |counter: fn(&Counters) -> u64| {
            counter(&self.counters).saturating_sub(self.sum_of_reuse(|it| counter(&it.reused_counters)))
        };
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
            input_bytes: without_reused(|it| it.input_bytes),
            shuffle_bytes: without_reused(|it| it.shuffle_bytes),
            output_bytes: without_reused(|it| it.output_bytes),
        })
    }
}
