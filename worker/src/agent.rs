//! The worker's main loop: it polls the coordinator, and starts and stops attempts as the answers say.
//!
//! Each poll carries the worker's whole state, as `shufflebox_protocol::work` describes. When something changes, the
//! agent polls again at once, and ignores the answer to the poll before.
//!
//! Attempts go on while no coordinator answers, and the next one on the same journal adopts them.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use shufflebox_protocol::api::Problem;
use shufflebox_protocol::client::ClientError;
use shufflebox_protocol::ids::{AttemptId, JobId, TaskId};
use shufflebox_protocol::units::Span;
use shufflebox_protocol::work::{
    Assignment, Claim, Epoch, EpochRelation, Eviction, Orders, Poll, Report, Resources, Running, Verdict,
    Work,
};
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::task::{JoinHandle, JoinSet};
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;
use url::Url;

use crate::attempt::{self, EndedAttempt, StagedOutput, WorkerContext};
use crate::watchdog::AttemptHandle;
use crate::worker::CertificateCheck;

/// Well above how long the coordinator holds a poll. Past it, the worker simply polls again.
const POLL_TIMEOUT: Duration = Duration::from_secs(10);
const FIRST_PAUSE: Duration = Duration::from_millis(25);
const LONGEST_PAUSE: Duration = Duration::from_millis(500);
/// How long a draining worker waits for a coordinator that is away, as it is when the whole cluster stops.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(30);
/// How long to refuse a coordinator with an older epoch. One that was replaced finds out well within this time. One
/// that still answers runs on an older copy of the journal, and is followed as an unrelated coordinator.
const DEPOSED_TIMEOUT: Duration = Duration::from_secs(30);
/// How long a stopping worker waits for its attempts to end, and then for its last poll.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(2);

/// The state that the worker reports to the coordinator, and the attempts that it is running.
pub struct Agent {
    worker: Arc<WorkerContext>,
    url: Url,
    certificate: CertificateCheck,
    capacity: Resources,
    sequence: u64,
    /// The epoch of the coordinator that the worker obeys.
    epoch: Epoch,
    /// When a coordinator with an older epoch first answered, if no current one has answered since.
    deposed_since: Option<Instant>,
    /// An unrelated coordinator's epoch, which the worker follows as soon as its attempts have stopped.
    next_epoch: Option<Epoch>,
    draining: bool,
    /// The backoff before the next poll. It is zero while the coordinator answers.
    pause: Duration,
    /// When the coordinator last answered.
    heard_at: Instant,
    running: BTreeMap<AttemptId, RunningAttempt>,
    attempts: JoinSet<EndedAttempt>,
    /// Attempts that have ended. Their reports are repeated until the coordinator says whether they won.
    awaiting_verdict: BTreeMap<AttemptId, FinishedAttempt>,
    evictions: UnboundedReceiver<Eviction>,
    /// The evictions that no answered poll has carried yet.
    unreported_evictions: Vec<Eviction>,
}

/// An attempt that occupies a container.
struct RunningAttempt {
    container: Resources,
    handle: Arc<AttemptHandle>,
    job: JobId,
    task: TaskId,
    started_at: Instant,
    /// Whether the agent has told it to stop. `handle.stop` cannot tell, since it is also cancelled when the attempt ends.
    is_stopped: bool,
}

/// An attempt that has ended, and waits for its verdict.
struct FinishedAttempt {
    report: Report,
    staged: Option<StagedOutput>,
    claim: Option<Claim>,
}

impl RunningAttempt {
    fn stop(&mut self) {
        self.is_stopped = true;
        self.handle.stop.cancel();
    }

    /// What a new leader needs to adopt the attempt. None once the attempt has been told to stop.
    fn claim(&self, attempt: AttemptId) -> Option<Claim> {
        let claim =
            Claim { attempt, job: self.job, task: self.task, ran_for: Span(self.started_at.elapsed()) };
        (!self.is_stopped).then_some(claim)
    }
}

impl Agent {
    pub fn new(
        worker: Arc<WorkerContext>,
        url: Url,
        certificate: CertificateCheck,
        capacity: Resources,
        evictions: UnboundedReceiver<Eviction>,
    ) -> Self {
        let (running, attempts, awaiting_verdict) = Default::default();
        Self {
            worker,
            url,
            certificate,
            capacity,
            sequence: 0,
            epoch: Epoch::default(),
            deposed_since: None,
            next_epoch: None,
            draining: false,
            pause: Duration::ZERO,
            heard_at: Instant::now(),
            running,
            attempts,
            awaiting_verdict,
            evictions,
            unreported_evictions: Vec::new(),
        }
    }

    /// Works until the worker has drained, is stopped, or is refused. Then stops its attempts and says that it is
    /// leaving.
    pub async fn run(mut self, drain: CancellationToken, stop: CancellationToken) -> Result<(), Problem> {
        tracing::info!(id = %self.worker.id, url = %self.url, "the worker has started");
        let outcome = stop.run_until_cancelled(self.work(&drain)).await.unwrap_or(Ok(()));
        self.running.values_mut().for_each(RunningAttempt::stop);
        let _ = timeout(SHUTDOWN_TIMEOUT, async { while self.attempts.join_next().await.is_some() {} }).await;
        let last_poll = Poll { leaving: true, running: Vec::new(), finished: Vec::new(), ..self.state() };
        let _ = timeout(SHUTDOWN_TIMEOUT, self.worker.coordinator.poll(&last_poll)).await;
        outcome
    }

    async fn work(&mut self, drain: &CancellationToken) -> Result<(), Problem> {
        while !(self.draining && self.has_drained()) {
            if let Some(epoch) = self.next_epoch.take() {
                self.give_up_everything().await;
                self.epoch = epoch;
            }
            // If something else happens first, the poll is left to finish, which keeps its connection usable.
            let mut answer = self.poll();
            tokio::select! {
                biased;
                Ok(answer) = &mut answer => answer.map_or(Ok(()), |answer| self.handle_answer(answer))?,
                Some(Ok(ended)) = self.attempts.join_next() => self.handle_attempt_end(ended),
                Some(eviction) = self.evictions.recv() => self.handle_eviction(eviction),
                () = drain.cancelled(), if !self.draining => self.draining = true,
            }
            while let Some(Ok(ended)) = self.attempts.try_join_next() {
                self.handle_attempt_end(ended);
            }
            while let Ok(eviction) = self.evictions.try_recv() {
                self.handle_eviction(eviction);
            }
            self.worker.metrics.containers.set(self.running.len() as i64);
            self.worker.jobs.forget_idle();
            sleep_unless_zero(self.pause).await;
        }
        Ok(())
    }

    /// Stops every attempt, and drops all reports and map output. Staged files stay, since one of those attempts may
    /// have won without hearing of it. They are deleted later with their job's staging folder.
    async fn give_up_everything(&mut self) {
        self.running.values_mut().for_each(RunningAttempt::stop);
        while let Some(ended) = self.attempts.join_next().await {
            ended.into_iter().for_each(|ended| self.handle_attempt_end(ended));
        }
        self.running.clear();
        let finished = std::mem::take(&mut self.awaiting_verdict).into_keys();
        let verdicts = finished.map(|attempt| Verdict { attempt, won: false }).collect();
        self.apply_orders(Orders { verdicts, release: self.worker.outputs.stages(), ..Orders::default() });
        self.unreported_evictions.clear();
        self.worker.jobs.clear();
    }

    /// Whether the worker runs and holds nothing, or has given up on the coordinator.
    fn has_drained(&self) -> bool {
        let is_empty = self.running.is_empty()
            && self.awaiting_verdict.is_empty()
            && self.worker.outputs.stages().is_empty();
        is_empty || self.heard_at.elapsed() > DRAIN_TIMEOUT
    }

    fn state(&mut self) -> Poll {
        self.sequence += 1;
        let running =
            self.running.iter().map(|(&attempt, RunningAttempt { container, handle, .. })| Running {
                attempt,
                container: *container,
                progress: handle.progress(),
                fetching: handle.fetching.load(Relaxed),
                written_bytes: handle.written_bytes.load(Relaxed),
            });
        let claims = self.running.iter().map(|(&attempt, running)| running.claim(attempt));
        let claims = claims.chain(self.awaiting_verdict.values().map(|finished| finished.claim)).flatten();
        Poll {
            worker: self.worker.id,
            sequence: self.sequence,
            epoch: self.epoch,
            claims: claims.filter(|claim| claim.attempt.boot < self.epoch.boot).collect(),
            url: self.url.clone(),
            capacity: self.capacity,
            confinement: self.worker.confinement,
            bad_certificate: self.certificate.has_failed(),
            draining: self.draining,
            leaving: false,
            running: running.collect(),
            finished: self.awaiting_verdict.values().map(|finished| finished.report.clone()).collect(),
            holding: self.worker.outputs.stages(),
            evicted: self.unreported_evictions.clone(),
        }
    }

    /// Sends a poll in the background. The result is None if no answer comes in time.
    fn poll(&mut self) -> JoinHandle<Option<Result<Orders, ClientError>>> {
        let (state, coordinator) = (self.state(), self.worker.coordinator.clone());
        tokio::spawn(async move { timeout(POLL_TIMEOUT, coordinator.poll(&state)).await.ok() })
    }

    fn handle_answer(&mut self, answer: Result<Orders, ClientError>) -> Result<(), Problem> {
        match answer {
            Ok(orders) => self.handle_orders(orders),
            Err(ClientError::Refused(problem)) if problem.status < 500 && problem.status != 429 => {
                return Err(problem);
            }
            Err(error) => self.back_off(error),
        }
        Ok(())
    }

    fn back_off(&mut self, cause: impl Display) {
        if self.pause.is_zero() {
            tracing::warn!("{cause}; trying again until it answers");
        }
        self.pause = (2 * self.pause).clamp(FIRST_PAUSE, LONGEST_PAUSE);
    }

    fn handle_orders(&mut self, orders: Orders) {
        match self.epoch.relation_to(orders.epoch) {
            EpochRelation::Same => {
                self.unreported_evictions.clear();
                self.apply_orders(orders);
            }
            EpochRelation::Successor => self.epoch = orders.epoch,
            EpochRelation::Deposed
                if self.deposed_since.get_or_insert_with(Instant::now).elapsed() < DEPOSED_TIMEOUT =>
            {
                return self.back_off("a coordinator answered in place of the one that replaced it");
            }
            EpochRelation::Deposed | EpochRelation::Unrelated => self.next_epoch = Some(orders.epoch),
        }
        if !std::mem::take(&mut self.pause).is_zero() {
            tracing::info!("the coordinator answers again");
        }
        (self.heard_at, self.deposed_since) = (Instant::now(), None);
    }

    fn apply_orders(&mut self, Orders { verdicts, start, stop, discard, release, .. }: Orders) {
        let unwanted = self.worker.outputs.update(&verdicts, &discard, &release);
        if !unwanted.is_empty() {
            tokio::task::spawn_blocking(move || drop(unwanted));
        }
        for verdict in verdicts {
            if let (Some(FinishedAttempt { staged: Some(staged), .. }), false) =
                (self.awaiting_verdict.remove(&verdict.attempt), verdict.won)
            {
                tokio::spawn(staged.remove());
            }
        }
        for attempt in stop {
            self.running.entry(attempt).and_modify(RunningAttempt::stop);
        }
        start.into_iter().for_each(|assignment| self.start(assignment));
    }

    fn start(&mut self, assignment: Assignment) {
        let Assignment { attempt, job, task, container, .. } = assignment;
        if self.running.contains_key(&attempt) || self.awaiting_verdict.contains_key(&attempt) {
            return;
        }
        tracing::debug!(%job, %task, %attempt, "an attempt starts");
        let handle = Arc::new(AttemptHandle::default());
        // The next poll may go out before the attempt's task has run. A reducer that it showed as done with fetching
        // would not be stopped for lost maps, and would hold the container that they need.
        handle.fetching.store(matches!(assignment.work, Work::Reduce(_)), Relaxed);
        let running = RunningAttempt {
            container,
            handle: handle.clone(),
            job,
            task,
            started_at: Instant::now(),
            is_stopped: false,
        };
        self.running.insert(attempt, running);
        self.attempts.spawn(attempt::run(self.worker.clone(), assignment, handle));
    }

    /// Deletes an evicted job's map output at once, since other jobs are waiting for the space.
    fn handle_eviction(&mut self, eviction: Eviction) {
        let unwanted = self.worker.outputs.remove_job(eviction.job);
        tokio::task::spawn_blocking(move || drop(unwanted));
        self.unreported_evictions.push(eviction);
    }

    fn handle_attempt_end(&mut self, EndedAttempt { report, map_output, staged }: EndedAttempt) {
        match &report.outcome {
            Ok(_) => tracing::debug!(attempt = %report.attempt, "an attempt succeeded"),
            // The message may hold a tenant's data, and belongs in the job's status.
            Err(failure) => {
                let (kind, source) =
                    (failure.kind.name(), failure.kind.source().map(tracing::field::display));
                tracing::info!(attempt = %report.attempt, %kind, source, "an attempt failed")
            }
        }
        let outcome = if report.outcome.is_ok() { "succeeded" } else { "failed" };
        self.worker.metrics.attempts.get_or_create(&[("outcome", outcome)]).inc();
        self.worker.metrics.cpu_seconds.inc_by(report.cpu_time.0.as_secs_f64());
        map_output.into_iter().for_each(|output| self.worker.outputs.add(output));
        let claim = self.running.remove(&report.attempt).and_then(|running| running.claim(report.attempt));
        self.awaiting_verdict.insert(report.attempt, FinishedAttempt { report, staged, claim });
    }
}

/// Skips a zero pause, since even that would wait for the timer's next millisecond.
async fn sleep_unless_zero(pause: Duration) {
    if !pause.is_zero() {
        sleep(pause).await;
    }
}
