//! The worker's side of the conversation in `shufflebox_protocol::work`.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use shufflebox_protocol::api::Problem;
use shufflebox_protocol::client::ClientError;
use shufflebox_protocol::ids::AttemptId;
use shufflebox_protocol::work::{Assignment, Orders, Poll, Report, Resources, Running};
use tokio::task::{JoinHandle, JoinSet};
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;
use url::Url;

use crate::attempt::{self, Ended, Site, Staged};
use crate::watch::Status;

/// Well above how long the coordinator holds a poll. Past it, the worker simply polls again.
const POLL_TIMEOUT: Duration = Duration::from_secs(10);
const FIRST_PAUSE: Duration = Duration::from_millis(25);
const LONGEST_PAUSE: Duration = Duration::from_millis(500);
/// How long a draining worker waits for a coordinator that is away, as it is when the whole cluster stops.
const DRAIN_PATIENCE: Duration = Duration::from_secs(30);
/// For attempts to notice that they were stopped, and again for the last poll.
const PARTING_TIMEOUT: Duration = Duration::from_secs(2);

pub struct Agent {
    site: Arc<Site>,
    url: Url,
    capacity: Resources,
    sequence: u64,
    draining: bool,
    /// Before the next poll. It is zero while the coordinator answers.
    pause: Duration,
    heard_at: Instant,
    running: BTreeMap<AttemptId, (Resources, Arc<Status>)>,
    attempts: JoinSet<Ended>,
    awaiting_verdict: BTreeMap<AttemptId, (Report, Option<Staged>)>,
}

impl Agent {
    pub fn new(site: Arc<Site>, url: Url, capacity: Resources) -> Self {
        let (running, attempts, awaiting_verdict) = Default::default();
        Self {
            site,
            url,
            capacity,
            sequence: 0,
            draining: false,
            pause: Duration::ZERO,
            heard_at: Instant::now(),
            running,
            attempts,
            awaiting_verdict,
        }
    }

    pub async fn run(mut self, drain: CancellationToken, stop: CancellationToken) -> Result<(), Problem> {
        tracing::info!(id = %self.site.id, url = %self.url, "the worker has started");
        let outcome = stop.run_until_cancelled(self.work(&drain)).await.unwrap_or(Ok(()));
        self.running.values().for_each(|(_, status)| status.stop.cancel());
        let _ = timeout(PARTING_TIMEOUT, async { while self.attempts.join_next().await.is_some() {} }).await;
        let last_word = Poll { leaving: true, running: Vec::new(), finished: Vec::new(), ..self.state() };
        let _ = timeout(PARTING_TIMEOUT, self.site.coordinator.poll(&last_word)).await;
        outcome
    }

    async fn work(&mut self, drain: &CancellationToken) -> Result<(), Problem> {
        while !(self.draining && self.is_needed_by_nobody()) {
            // A poll that news overtakes runs to its end unheard, which keeps its connection usable.
            let mut answer = self.poll();
            tokio::select! {
                biased;
                Ok(answer) = &mut answer => answer.map_or(Ok(()), |answer| self.hear(answer))?,
                Some(Ok(ended)) = self.attempts.join_next() => self.note(ended),
                () = drain.cancelled(), if !self.draining => self.draining = true,
            }
            while let Some(Ok(ended)) = self.attempts.try_join_next() {
                self.note(ended);
            }
            self.site.metrics.containers.set(self.running.len() as i64);
            self.site.jobs.forget_idle();
            sleep_unless_zero(self.pause).await;
        }
        Ok(())
    }

    fn is_needed_by_nobody(&self) -> bool {
        let is_empty = self.running.is_empty()
            && self.awaiting_verdict.is_empty()
            && self.site.outputs.stages().is_empty();
        is_empty || self.heard_at.elapsed() > DRAIN_PATIENCE
    }

    fn state(&mut self) -> Poll {
        self.sequence += 1;
        let running = self.running.iter().map(|(&attempt, (container, status))| Running {
            attempt,
            container: *container,
            progress: status.progress(),
            fetching: status.fetching.load(Relaxed),
        });
        Poll {
            worker: self.site.id,
            sequence: self.sequence,
            url: self.url.clone(),
            capacity: self.capacity,
            draining: self.draining,
            leaving: false,
            running: running.collect(),
            finished: self.awaiting_verdict.values().map(|(report, _)| report.clone()).collect(),
            holding: self.site.outputs.stages(),
        }
    }

    /// It gives None if no answer comes in time.
    fn poll(&mut self) -> JoinHandle<Option<Result<Orders, ClientError>>> {
        let (state, coordinator) = (self.state(), self.site.coordinator.clone());
        tokio::spawn(async move { timeout(POLL_TIMEOUT, coordinator.poll(&state)).await.ok() })
    }

    fn hear(&mut self, answer: Result<Orders, ClientError>) -> Result<(), Problem> {
        match answer {
            Ok(orders) => {
                if !std::mem::take(&mut self.pause).is_zero() {
                    tracing::info!("the coordinator answers again");
                }
                self.heard_at = Instant::now();
                self.carry_out(orders);
            }
            Err(ClientError::Refused(problem)) if problem.status < 500 && problem.status != 429 => {
                return Err(problem);
            }
            Err(error) => {
                if self.pause.is_zero() {
                    tracing::warn!("{error}; trying again until it answers");
                }
                self.pause = (2 * self.pause).clamp(FIRST_PAUSE, LONGEST_PAUSE);
            }
        }
        Ok(())
    }

    fn carry_out(&mut self, Orders { verdicts, start, stop, discard, release }: Orders) {
        let unwanted = self.site.outputs.update(&verdicts, &discard, &release);
        if !unwanted.is_empty() {
            tokio::task::spawn_blocking(move || drop(unwanted));
        }
        for verdict in verdicts {
            if let (Some((_, Some(staged))), false) =
                (self.awaiting_verdict.remove(&verdict.attempt), verdict.won)
            {
                tokio::spawn(staged.remove());
            }
        }
        stop.iter()
            .filter_map(|attempt| self.running.get(attempt))
            .for_each(|(_, status)| status.stop.cancel());
        start.into_iter().for_each(|assignment| self.start(assignment));
    }

    fn start(&mut self, assignment: Assignment) {
        let Assignment { attempt, job, task, container, .. } = assignment;
        if self.running.contains_key(&attempt) || self.awaiting_verdict.contains_key(&attempt) {
            return;
        }
        tracing::debug!(%job, %task, %attempt, "an attempt starts");
        let status = Arc::new(Status::default());
        self.running.insert(attempt, (container, status.clone()));
        self.attempts.spawn(attempt::run(self.site.clone(), assignment, status));
    }

    fn note(&mut self, Ended { report, map_output, staged }: Ended) {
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
        self.site.metrics.attempts.get_or_create(&[("outcome", outcome)]).inc();
        self.site.metrics.cpu_seconds.inc_by(report.cpu_time.0.as_secs_f64());
        map_output.into_iter().for_each(|output| self.site.outputs.add(output));
        self.running.remove(&report.attempt);
        self.awaiting_verdict.insert(report.attempt, (report, staged));
    }
}

/// Even a sleep of no time waits for the timer's next millisecond.
async fn sleep_unless_zero(pause: Duration) {
    if !pause.is_zero() {
        sleep(pause).await;
    }
}
