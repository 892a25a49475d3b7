//! Simulated workers, which poll as real ones do: again after each answer, and at once when an attempt ends.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, BinaryHeap};
use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use shufflebox_protocol::ids::{AttemptId, Phase, StageId, WorkerId};
use shufflebox_protocol::message::Message;
use shufflebox_protocol::units::{Size, Span};
use shufflebox_protocol::work::{Assignment, Claim, Epoch, Orders, Poll, Report, Resources, Running, Work};
use url::Url;

use crate::coordinator::Coordinator;
use crate::sort::{self, JOB, Sort};

const CAPACITY: Resources = Resources { cores: 8, memory: Size::gib(32) };
/// How fast a task reads its input, give or take a fifth.
const TASK_BYTES_PER_SECOND: f64 = 100e6;
/// How long an answer takes to arrive.
const LATENCY: Duration = Duration::from_millis(2);
/// How often the scheduler ticks, and the journal is synced.
const TICK: Duration = Duration::from_millis(100);
/// A simulation that takes this long has hung.
const LONGEST_RUN: Duration = Duration::from_secs(86_400);
const STAGE: StageId = StageId { job: JOB, stage: 0 };

/// The bodies of all requests to the coordinator, and of its answers.
#[derive(Default)]
pub struct Traffic {
    pub polls: u64,
    pub poll_bytes: u64,
    pub order_bytes: u64,
    pub source_list_bytes: u64,
    /// Components, plans and key ranges.
    pub job_bytes: u64,
}

/// Something that happens to a worker. One with a poll's number is dropped if the worker has polled again since.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Event {
    AnswerArrives(u64),
    HeartbeatDue(u64),
    AttemptEnds(AttemptId),
}

struct Worker {
    url: Url,
    sequence: u64,
    epoch: Epoch,
    /// Whether the coordinator holds its latest poll.
    is_held: bool,
    /// The answer to that poll, while it is on its way.
    answer: Option<Orders>,
    running: BTreeMap<AttemptId, Attempt>,
    finished: Vec<(Report, Claim)>,
    has_map_output: bool,
    /// The phases for which it has fetched what their tasks share.
    prepared: BTreeSet<Phase>,
    sources_version: Option<u64>,
}

struct Attempt {
    assignment: Assignment,
    bytes: u64,
    started_at: Duration,
    duration: Duration,
}

impl Attempt {
    fn claim(&self, now: Duration) -> Claim {
        let Assignment { attempt, job, task, .. } = self.assignment;
        Claim { attempt, job, task, ran_for: Span(now - self.started_at) }
    }

    fn state(&self, now: Duration) -> Running {
        let Assignment { attempt, container, task, .. } = self.assignment;
        let progress = (now - self.started_at).div_duration_f32(self.duration);
        let is_reducer = task.phase == Phase::Reduce;
        let written = if is_reducer { (2.0 * progress - 1.0).max(0.0) * self.bytes as f32 } else { 0.0 };
        Running {
            attempt,
            container,
            progress,
            fetching: is_reducer && progress < 0.5,
            written_bytes: written as u64,
        }
    }
}

/// The coordinator, its workers, and the clock.
pub struct Cluster {
    pub coordinator: Coordinator,
    pub traffic: Traffic,
    pub now: Duration,
    workers: BTreeMap<WorkerId, Worker>,
    events: BinaryHeap<Reverse<(Duration, WorkerId, Event)>>,
    /// How many attempts have started on the workers, by phase.
    started: BTreeMap<Phase, u64>,
    random: fastrand::Rng,
}

impl Cluster {
    pub fn new(coordinator: Coordinator, workers: u64) -> Self {
        let mut random = fastrand::Rng::with_seed(1);
        let worker = |number| Worker {
            url: format!("https://worker-{number}.cluster.example:7071").parse().expect("it is a URL"),
            sequence: 0,
            epoch: Epoch::default(),
            is_held: false,
            answer: None,
            running: BTreeMap::new(),
            finished: Vec::new(),
            has_map_output: false,
            prepared: BTreeSet::new(),
            sources_version: None,
        };
        let workers = (0..workers).map(|number| (WorkerId(random.u64(..)), worker(number))).collect();
        let (traffic, now, events, started) = Default::default();
        let mut cluster = Self { coordinator, traffic, now, workers, events, started, random };
        cluster.break_connections();
        cluster
    }

    pub fn started(&self, phase: Phase) -> u64 {
        self.started.get(&phase).copied().unwrap_or(0)
    }

    pub async fn restart_coordinator(&mut self) -> anyhow::Result<()> {
        self.break_connections();
        self.coordinator.restart(self.now).await
    }

    /// Has every worker's poll fail, so that it polls again within half a second.
    fn break_connections(&mut self) {
        for (id, worker) in &mut self.workers {
            (worker.is_held, worker.answer) = (false, None);
            worker.sequence += 1;
            let at = self.now + Duration::from_millis(self.random.u64(..500));
            self.events.push(Reverse((at, *id, Event::AnswerArrives(worker.sequence))));
        }
    }

    /// Runs until the condition holds at a tick.
    pub async fn run_until(&mut self, is_done: impl Fn(&Self) -> bool) -> anyhow::Result<()> {
        while !is_done(self) {
            ensure!(self.now < LONGEST_RUN, "the job hangs");
            let next_tick = self.now + TICK;
            while self.events.peek().is_some_and(|Reverse((at, ..))| *at <= next_tick) {
                let Reverse((at, id, event)) = self.events.pop().context("there is an event")?;
                self.now = at;
                self.handle(id, event)?;
                self.answer_woken()?;
            }
            self.now = next_tick;
            self.coordinator.tick(self.now)?;
            self.answer_woken()?;
            self.coordinator.sync().await?;
        }
        Ok(())
    }

    fn worker(&mut self, id: WorkerId) -> &mut Worker {
        self.workers.get_mut(&id).expect("no worker leaves")
    }

    fn after(&mut self, delay: Duration, id: WorkerId, event: Event) {
        self.events.push(Reverse((self.now + delay, id, event)));
    }

    fn handle(&mut self, id: WorkerId, event: Event) -> anyhow::Result<()> {
        let now = self.now;
        let worker = self.worker(id);
        match event {
            Event::HeartbeatDue(sequence) if sequence == worker.sequence => return self.answer(id, true),
            Event::AnswerArrives(sequence) if sequence == worker.sequence => {
                if let Some(orders) = worker.answer.take() {
                    self.obey(id, orders)?;
                }
            }
            Event::AttemptEnds(attempt) if let Some(ended) = worker.running.remove(&attempt) => {
                let outcome = Ok(sort::result(&ended.assignment, ended.bytes));
                let report = Report { attempt, outcome, cpu_time: Span(ended.duration), log: String::new() };
                worker.has_map_output |= ended.assignment.task.phase == Phase::Map;
                worker.finished.push((report, ended.claim(now)));
            }
            _ => return Ok(()),
        }
        self.poll(id)
    }

    fn poll(&mut self, id: WorkerId) -> anyhow::Result<()> {
        let now = self.now;
        let worker = self.worker(id);
        worker.sequence += 1;
        let claims =
            worker.running.values().map(|it| it.claim(now)).chain(worker.finished.iter().map(|it| it.1));
        let poll = Poll {
            worker: id,
            sequence: worker.sequence,
            epoch: worker.epoch,
            url: worker.url.clone(),
            capacity: CAPACITY,
            confinement: Default::default(),
            bad_certificate: false,
            draining: false,
            leaving: false,
            running: worker.running.values().map(|attempt| attempt.state(now)).collect(),
            finished: worker.finished.iter().map(|(report, _)| report.clone()).collect(),
            claims: claims.filter(|claim| claim.attempt.boot < worker.epoch.boot).collect(),
            holding: worker.has_map_output.then_some(STAGE).into_iter().collect(),
            evicted: Vec::new(),
        };
        // A held poll that this one replaces is answered with nothing.
        if std::mem::replace(&mut worker.is_held, true) {
            self.traffic.order_bytes += Orders::none(poll.epoch).encode().len() as u64;
        }
        let body = poll.encode();
        self.traffic.polls += 1;
        self.traffic.poll_bytes += body.len() as u64;
        let heartbeat = self.coordinator.step(now, |scheduler, now| {
            scheduler.poll(now, Poll::decode(&body).map_err(|cause| anyhow!(cause))?);
            anyhow::Ok(scheduler.heartbeat(id))
        })??;
        self.answer(id, false)?;
        if self.worker(id).is_held {
            self.after(heartbeat, id, Event::HeartbeatDue(poll.sequence));
        }
        Ok(())
    }

    fn answer_woken(&mut self) -> anyhow::Result<()> {
        std::mem::take(&mut self.coordinator.woken).into_iter().try_for_each(|id| self.answer(id, false))
    }

    /// Answers the worker's held poll, if there is news or a heartbeat is `due`.
    fn answer(&mut self, id: WorkerId, due: bool) -> anyhow::Result<()> {
        let Worker { is_held: true, sequence, .. } = *self.worker(id) else { return Ok(()) };
        let answer = self.coordinator.step(self.now, |scheduler, _| {
            scheduler.orders(id, sequence, due).map(|orders| (orders.encode().len(), orders))
        })?;
        if let Some((bytes, orders)) = answer {
            self.traffic.order_bytes += bytes as u64;
            let worker = self.worker(id);
            (worker.is_held, worker.answer) = (false, Some(orders));
            self.after(LATENCY, id, Event::AnswerArrives(sequence));
        }
        Ok(())
    }

    fn obey(&mut self, id: WorkerId, orders: Orders) -> anyhow::Result<()> {
        let worker = self.worker(id);
        worker.epoch = orders.epoch;
        worker.finished.retain(|(report, _)| orders.verdicts.iter().all(|it| it.attempt != report.attempt));
        worker.running.retain(|attempt, _| !orders.stop.contains(attempt));
        worker.has_map_output &= orders.release.is_empty();
        orders.start.into_iter().try_for_each(|assignment| self.start(id, assignment))
    }

    fn start(&mut self, id: WorkerId, assignment: Assignment) -> anyhow::Result<()> {
        let (attempt, phase) = (assignment.attempt, assignment.task.phase);
        self.fetch_for(id, &assignment)?;
        *self.started.entry(phase).or_default() += 1;
        let bytes = self.coordinator.sort.bytes_of(&assignment.work, self.coordinator.reducers);
        let seconds = bytes as f64 / TASK_BYTES_PER_SECOND * (0.8 + 0.4 * self.random.f64());
        let (started_at, duration) = (self.now, LATENCY + Duration::from_secs_f64(seconds));
        self.worker(id).running.insert(attempt, Attempt { assignment, bytes, started_at, duration });
        self.after(duration, id, Event::AttemptEnds(attempt));
        Ok(())
    }

    /// Counts what the worker must ask the coordinator for before it can run the attempt.
    fn fetch_for(&mut self, id: WorkerId, assignment: &Assignment) -> anyhow::Result<()> {
        let worker = self.workers.get_mut(&id).context("no worker leaves")?;
        let Coordinator { scheduler, sort, .. } = &mut self.coordinator;
        if worker.prepared.is_empty() {
            self.traffic.job_bytes += sort.component_bytes;
        }
        if worker.prepared.insert(assignment.task.phase) {
            self.traffic.job_bytes +=
                Sort::phase_bytes(scheduler.job(JOB).context("no job")?, &assignment.work);
        }
        if let Work::Reduce(shuffle) = &assignment.work
            && worker.sources_version.replace(shuffle.sources_version) != Some(shuffle.sources_version)
        {
            self.traffic.source_list_bytes +=
                scheduler.sources(STAGE).context("no sources")?.encode().len() as u64;
        }
        Ok(())
    }
}
