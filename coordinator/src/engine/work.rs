//! The engine's side of the conversation with workers.

use std::sync::Arc;
use std::time::Duration;

use shufflebox_protocol::api::Access;
use shufflebox_protocol::failure::Fallible;
use shufflebox_protocol::ids::{AttemptId, JobId, TaskId, TenantName};
use shufflebox_protocol::plan::{Boundaries, JobPlan};
use shufflebox_protocol::spec::JobSpec;
use shufflebox_protocol::store::Location;
use shufflebox_protocol::work::{Orders, Poll, Work};
use tokio::sync::oneshot;
use tokio::time::{Instant, timeout_at};

use super::{Engine, EngineError, Result, no_such_job};

/// How long a poll is held at most. A worker's progress is only as fresh as its latest poll.
const IDLE_HEARTBEAT: Duration = Duration::from_secs(1);
const BUSY_HEARTBEAT: Duration = Duration::from_millis(250);

/// What an attempt's token opens.
#[derive(Clone, Debug)]
pub struct AttemptGrant {
    pub attempt: AttemptId,
    pub job: JobId,
    pub task: TaskId,
    pub tenant: TenantName,
    pub spec: Arc<JobSpec>,
    pub output: Location,
    /// The one file that it writes, if it packs a task for replay.
    pub pack: Option<Location>,
}

impl Engine {
    /// Answers when there are orders, or a heartbeat is due.
    pub async fn poll(&self, mut poll: Poll) -> Result<Orders> {
        let (worker, sequence) = (poll.worker, poll.sequence);
        // First, so that a job's logs are whole by the time it is seen to have finished.
        for report in poll.finished.iter_mut().filter(|report| !report.log.is_empty()) {
            let owner = self.0.state.lock().scheduler.owner_of(worker, report.attempt);
            if let Some((job, task)) = owner {
                self.0.logs.write(job, task, report.attempt, std::mem::take(&mut report.log)).await;
            }
        }
        let is_busy = self.step(|state, now| {
            state.scheduler.poll(now, poll);
            state.scheduler.is_busy(worker)
        });
        let heartbeat = if is_busy { BUSY_HEARTBEAT } else { IDLE_HEARTBEAT };
        let deadline = Instant::now() + heartbeat.min(self.0.settings.worker_timeout.0 / 4);
        loop {
            let (wake, woken) = oneshot::channel();
            let orders = self.step(|state, _| {
                let orders = state.scheduler.orders(worker, sequence, Instant::now() >= deadline);
                if orders.is_none() {
                    state.held_polls.insert(worker, wake);
                }
                orders
            });
            if let Some(orders) = orders {
                if !orders.verdicts.is_empty() {
                    self.0.journal.synced().await?;
                }
                return Ok(orders);
            }
            let _ = self.unless_stopping(timeout_at(deadline, woken)).await?;
        }
    }

    /// None unless the token's attempt is running.
    pub fn attempt(&self, token: &str) -> Option<AttemptGrant> {
        let (mut grant, is_pack) = {
            let scheduler = &self.0.state.lock().scheduler;
            let attempt = scheduler.attempt_with_token(token)?;
            let submission = &scheduler.job(attempt.job)?.submission;
            let grant = AttemptGrant {
                attempt: attempt.id,
                job: attempt.job,
                task: attempt.task,
                tenant: submission.tenant.clone(),
                spec: submission.spec.clone(),
                output: submission.output.clone(),
                pack: None,
            };
            (grant, matches!(attempt.work, Work::Pack { .. }))
        };
        if is_pack {
            let path = pack_path(grant.job, grant.task);
            grant.pack = self.0.places.locate(&grant.tenant, &path, Access::Write).ok();
        }
        Some(grant)
    }

    /// With the stores as they are defined now.
    pub fn plan(&self, id: JobId) -> Result<JobPlan> {
        let (submission, outline, submitted_at) = {
            let scheduler = &self.0.state.lock().scheduler;
            let job = scheduler.job(id).ok_or_else(|| no_such_job(id))?;
            (job.submission.clone(), job.outline.clone(), job.submitted_at)
        };
        let outline = outline.ok_or_else(|| EngineError::NotFound(format!("{id} has no plan yet")))?;
        let store = |name: &str| Ok((name.into(), self.0.places.store(name)?.workers));
        Ok(JobPlan {
            job: id,
            tenant: submission.tenant.clone(),
            spec: (*submission.spec).clone(),
            start_time: submission.spec.start_time.unwrap_or(submitted_at),
            shuffle_token: submission.shuffle_token.clone(),
            stores: submission.store_names().into_iter().map(store).collect::<Fallible<_>>()?,
            side_files: submission.side_files.clone(),
            inputs: outline.inputs.clone(),
            output: outline.output.clone(),
            stages: outline.stages.clone(),
        })
    }

    pub fn boundaries(&self, job: JobId, stage: u32) -> Result<Arc<Boundaries>> {
        let boundaries = self.0.state.lock().scheduler.job(job).and_then(|job| job.boundaries(stage));
        boundaries
            .ok_or_else(|| EngineError::NotFound(format!("stage {stage} of {job} has no boundaries yet")))
    }

    /// Has a worker write a finished job's task and its input to the tenant's home, and gives the path.
    pub async fn pack(&self, job: JobId, task: TaskId) -> Result<String> {
        let tenant = self.details(job, |_, job| job.tenant().clone()).await?;
        let path = pack_path(job, task);
        let location = self.0.places.locate(&tenant, &path, Access::Write)?;
        let store = self.0.places.store(&location.store)?.workers;
        let (answer, answered) = oneshot::channel();
        self.step(|state, now| {
            let asked = state.scheduler.pack(now, job, task, store, location.path);
            asked.map(|()| state.awaited_packs.entry((job, task)).or_default().push(answer))
        })?;
        self.unless_stopping(answered).await?.map_err(|_| no_such_job(job))??;
        Ok(path)
    }
}

fn pack_path(job: JobId, task: TaskId) -> String {
    format!("replays/{job}-{task}.pack")
}
