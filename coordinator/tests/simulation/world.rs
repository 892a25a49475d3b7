//! The clock, the network and the jobs, and what must be true when all is over.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::time::Duration;

use chrono::DateTime;
use shufflebox_coordinator::scheduler::{
    JournalEntry, Operation, Record, Rejection, Scheduler, SchedulerConfig, Submission, Time,
};
use shufflebox_protocol::api::{AttemptState, AttemptStatus, JobState, JobStatus, Policy};
use shufflebox_protocol::failure::{FailureKind, Result};
use shufflebox_protocol::ids::{AttemptId, JobId, Phase, StageId, TaskId, WorkerId};
use shufflebox_protocol::spec::JobSpec;
use shufflebox_protocol::store::StoreConfig;
use shufflebox_protocol::units::{Size, Span};
use shufflebox_protocol::work::{Inspection, Orders, Poll, Resources, TaskResult};
use url::Url;

use crate::coordinator::SimCoordinator;
use crate::model::{self, StageShape};
use crate::worker::SimWorker;

/// Simulated time, or a length of it.
pub type Millis = u64;

pub const WORKER_TIMEOUT: Millis = 2000;
const TICK: Millis = 100;
/// A wait that takes longer than this fails its test.
const HANG_TIMEOUT: Millis = 600_000;

/// Something that happens at a set time. One with a `boot` is for that coordinator, and is dropped if it has gone.
pub enum Event {
    Tick,
    PollArrives { boot: u32, poll: Box<Poll> },
    HeartbeatDue { boot: u32, worker: WorkerId, sequence: u64 },
    Synced { boot: u32 },
    OperationRuns { boot: u32, job: JobId, operation: Operation },
    OrdersArrive { worker: WorkerId, sequence: u64, orders: Orders },
    PollTimesOut { worker: WorkerId, sequence: u64 },
    AttemptMoves { worker: WorkerId, attempt: AttemptId },
}

/// A job to submit, with how its tasks behave.
#[derive(Clone)]
pub struct SimJob {
    pub tenant: &'static str,
    pub spec: JobSpec,
    pub stages: Vec<StageShape>,
    pub task_time: Range<Millis>,
    /// Its code fails in this task.
    pub bug: Option<TaskId>,
    /// This task takes its worker down.
    pub poison: Option<TaskId>,
    /// How much each task that writes a stage's output writes, at an even pace.
    pub task_bytes: u64,
    /// What is left of its tenant's storage quota when it is submitted.
    pub quota_left: Option<u64>,
    /// Changes the result of each of its maps and reducers.
    pub edit_result: fn(TaskId, &mut TaskResult),
    /// Changes its submission.
    pub edit_submission: fn(&mut Submission),
    /// Changes the answer to each of its operations.
    pub edit_answer: fn(&mut Record),
    /// What its inspect task finds, if its plan has one.
    pub inspection: Inspection,
}

impl SimJob {
    pub fn new(maps: u32, reducers: u32) -> Self {
        let stages = vec![StageShape::new(0, maps, reducers)];
        Self {
            tenant: "a",
            spec: JobSpec::default(),
            stages,
            task_time: 200..300,
            bug: None,
            poison: None,
            task_bytes: 1,
            quota_left: None,
            edit_result: |_, _| {},
            edit_submission: |_| {},
            edit_answer: |_| {},
            inspection: Inspection::default(),
        }
    }

    pub fn with_stages(stages: usize, maps: u32, reducers: u32) -> Self {
        Self { stages: vec![StageShape::new(0, maps, reducers); stages], ..Self::new(0, 0) }
    }

    pub fn unspeculated(mut self) -> Self {
        self.spec.speculation = false;
        self
    }

    /// Each of its tasks takes exactly this long.
    pub fn taking(self, time: Millis) -> Self {
        Self { task_time: time..time + 1, ..self }
    }

    pub fn with_bug(self, task: &str) -> Self {
        Self { bug: Some(task.parse().unwrap()), ..self }
    }
}

/// The whole simulated cluster, and what the checks need to remember of its past.
pub struct World {
    pub random: fastrand::Rng,
    pub now: Millis,
    events: BTreeMap<(Millis, u64), Event>,
    last_event: u64,
    /// The chance, each, that a message is lost, late or repeated, and that a store is down.
    pub fault_rate: f64,
    /// Without ticks, whatever waits for a timer hangs.
    pub ticks: bool,

    pub settings: SchedulerConfig,
    pub policies: Vec<(&'static str, Policy)>,
    /// The leader, if there is one.
    pub coordinator: Option<SimCoordinator>,
    /// An earlier leader that has yet to find out.
    pub deposed: Option<SimCoordinator>,
    /// How often the coordinator has started.
    pub boots: u32,
    /// The encoded records that are on disk.
    pub journal: BTreeMap<JobId, Vec<Vec<u8>>>,
    /// The workers that are listed on disk.
    pub journalled_workers: BTreeMap<WorkerId, Url>,
    /// Until when nothing reaches the disk.
    pub journal_away_until: Millis,
    pub workers: BTreeMap<WorkerId, SimWorker>,
    pub last_worker: u64,
    pub jobs: BTreeMap<JobId, SimJob>,

    /// The attempts whose files are in the store.
    pub staged: BTreeMap<AttemptId, JobId>,
    /// The attempts whose files make up each published output.
    pub published: BTreeMap<JobId, Vec<AttemptId>>,
    pub discarded: BTreeSet<JobId>,
    pub started: BTreeSet<AttemptId>,
    /// How often workers have started each task.
    pub runs: BTreeMap<(JobId, TaskId), u32>,
    /// The jobs whose submissions were acknowledged.
    pub accepted: BTreeSet<JobId>,
    /// The stages whose starts are on disk.
    pub durable_stages: BTreeSet<StageId>,
    /// The attempts whose ends are on disk.
    pub durable_ends: BTreeSet<AttemptId>,
    /// The attempts whose wins are on disk.
    pub durable_winners: BTreeSet<AttemptId>,
    /// The answers to requests for replay packs.
    pub packs: Vec<Result<()>>,
    /// The operations of this name fail in this way, and do nothing.
    pub store_faults: BTreeMap<&'static str, FailureKind>,
    /// When each operation was tried, and its name.
    pub operations: Vec<(Millis, &'static str)>,
    /// The operations themselves, in the same order.
    pub requests: Vec<Operation>,
}

impl World {
    pub fn new(seed: u64) -> Self {
        let settings = SchedulerConfig {
            worker_timeout: Span(Duration::from_millis(WORKER_TIMEOUT)),
            set_aside_time: Span::seconds(5),
            keep_failed_data_for: Span::seconds(3),
            no_capacity_timeout: Span::seconds(100),
            ..SchedulerConfig::default()
        };
        let mut world = Self {
            random: fastrand::Rng::with_seed(seed),
            now: 0,
            events: BTreeMap::new(),
            last_event: 0,
            fault_rate: 0.0,
            ticks: true,
            settings,
            policies: Vec::new(),
            coordinator: None,
            deposed: None,
            boots: 0,
            journalled_workers: BTreeMap::new(),
            journal_away_until: 0,
            runs: BTreeMap::new(),
            accepted: BTreeSet::new(),
            durable_stages: BTreeSet::new(),
            durable_ends: BTreeSet::new(),
            journal: BTreeMap::new(),
            workers: BTreeMap::new(),
            last_worker: 0,
            jobs: BTreeMap::new(),
            staged: BTreeMap::new(),
            published: BTreeMap::new(),
            discarded: BTreeSet::new(),
            started: BTreeSet::new(),
            durable_winners: BTreeSet::new(),
            packs: Vec::new(),
            store_faults: BTreeMap::new(),
            operations: Vec::new(),
            requests: Vec::new(),
        };
        world.start_coordinator();
        world.after(TICK, Event::Tick);
        world
    }

    /// A cluster of workers that have `cores` cores, and a GiB for each core.
    pub fn with_workers(count: usize, cores: u32) -> Self {
        let mut world = Self::new(0);
        for _ in 0..count {
            world.add_worker(cores, cores.into());
        }
        world.run_for(50);
        world
    }

    pub fn time(&self) -> Time {
        DateTime::UNIX_EPOCH + Duration::from_millis(self.now)
    }

    pub fn after(&mut self, delay: Millis, event: Event) {
        self.last_event += 1;
        self.events.insert((self.now + delay, self.last_event), event);
    }

    /// Draws whether a fault strikes now.
    pub fn is_unlucky(&mut self) -> bool {
        self.random.f64() < self.fault_rate
    }

    /// Sends a message between the coordinator and a worker.
    pub fn send(&mut self, worker: WorkerId, message: impl Fn(&mut Self) -> Event) {
        let is_cut_off = self.workers.get(&worker).is_some_and(|worker| self.now < worker.cut_off_until);
        let copies = if is_cut_off || self.is_unlucky() { 0 } else { 1 + usize::from(self.is_unlucky()) };
        for _ in 0..copies {
            let is_deposed = self.coordinator.as_ref().is_some_and(|it| it.is_fenced);
            let longest =
                if self.is_unlucky() || (is_deposed && self.random.bool()) { 2 * WORKER_TIMEOUT } else { 3 };
            let delay = self.random.u64(1..=longest);
            let message = message(self);
            self.after(delay, message);
        }
    }

    fn step(&mut self) {
        let ((at, _), event) = self.events.pop_first().expect("there is always a tick");
        self.now = at;
        match event {
            Event::Tick => {
                if self.ticks {
                    self.drive(Scheduler::tick);
                    self.tick_deposed();
                }
                self.after(TICK, Event::Tick);
            }
            Event::OrdersArrive { worker, .. }
            | Event::PollTimesOut { worker, .. }
            | Event::AttemptMoves { worker, .. } => {
                match self.workers.get(&worker).map(|worker| worker.frozen_until) {
                    Some(thaw) if self.now < thaw => self.after(thaw - self.now, event),
                    Some(_) => self.worker_handles(worker, event),
                    None => {}
                }
            }
            Event::PollArrives { boot, .. }
            | Event::HeartbeatDue { boot, .. }
            | Event::Synced { boot }
            | Event::OperationRuns { boot, .. } => self.deliver(boot, event),
        }
    }

    pub fn run_for(&mut self, time: Millis) {
        let end = self.now + time;
        while self.events.first_key_value().is_some_and(|((at, _), _)| *at <= end) {
            self.step();
        }
        self.now = end;
    }

    /// Runs until the condition holds, and gives how long that took.
    #[track_caller]
    pub fn run_until(&mut self, what: &str, is_done: impl Fn(&Self) -> bool) -> Millis {
        let start = self.now;
        while !is_done(self) {
            assert!(self.now < start + HANG_TIMEOUT, "it hangs until {what}: {:#?}", self.unfinished());
            self.step();
        }
        self.now - start
    }

    /// Runs until the job has finished, and gives its status.
    #[track_caller]
    pub fn finish(&mut self, job: JobId) -> JobStatus {
        self.run_until("the job finishes", |world| world.scheduler().job(job).unwrap().finished_at.is_some());
        self.status(job)
    }

    fn unfinished(&self) -> Vec<JobStatus> {
        self.scheduler().unfinished_jobs().map(|job| self.scheduler().status(job)).collect()
    }

    pub fn scheduler(&self) -> &Scheduler {
        &self.coordinator.as_ref().expect("the coordinator is up").scheduler
    }

    pub fn status(&self, job: JobId) -> JobStatus {
        self.scheduler().status(self.scheduler().job(job).unwrap())
    }

    pub fn attempts(&self, job: JobId) -> Vec<AttemptStatus> {
        self.scheduler().attempts(self.scheduler().job(job).unwrap(), 0, 1).collect()
    }

    pub fn set_policy(&mut self, tenant: &'static str, policy: Policy) {
        self.policies.push((tenant, policy));
        self.drive(|scheduler, now| scheduler.set_policy(now, tenant.parse().unwrap(), policy));
    }

    pub fn try_submit(&mut self, job: SimJob) -> Result<JobId, Rejection> {
        let id = JobId(self.random.u64(..));
        let mut submission = model::submission(id, job.tenant, job.spec.clone());
        submission.findings.writes_home = job.quota_left.is_some();
        submission.findings.quota_left = job.quota_left.map(Size);
        (job.edit_submission)(&mut submission);
        self.jobs.insert(id, job);
        self.drive(|scheduler, now| scheduler.submit(now, id, submission)).unwrap_or(Ok(())).map(|()| id)
    }

    pub fn submit(&mut self, job: SimJob) -> JobId {
        self.try_submit(job).unwrap()
    }

    /// Asks for a replay pack. Unless it is refused, the answer will be in `packs`.
    pub fn ask_for_pack(&mut self, job: JobId, task: TaskId) -> Result<()> {
        let asked =
            self.drive(|scheduler, now| scheduler.pack(now, job, task, StoreConfig::Served, "pack".into()));
        if let (Some(Ok(())), Some(coordinator)) = (&asked, &mut self.coordinator) {
            coordinator.awaited_packs.insert((job, task));
        }
        asked.unwrap_or(Ok(()))
    }

    /// How many attempts of the job's tasks of one phase are in this state.
    pub fn count(&self, job: JobId, phase: Phase, state: AttemptState) -> usize {
        self.attempts(job)
            .iter()
            .filter(|attempt| attempt.task.phase == phase && attempt.state == state)
            .count()
    }

    /// The times at which the operations of this name were tried.
    pub fn tries_of(&self, operation: &str) -> Vec<Millis> {
        self.operations.iter().filter(|(_, name)| *name == operation).map(|(at, _)| *at).collect()
    }

    /// Restarts the coordinator with other settings.
    pub fn configure(&mut self, change: impl FnOnce(&mut SchedulerConfig)) {
        change(&mut self.settings);
        self.restart_coordinator();
    }

    pub fn restart_coordinator(&mut self) {
        self.crash_coordinator();
        self.start_coordinator();
    }

    /// Settles, and checks that the job has succeeded.
    #[track_caller]
    pub fn succeeds(&mut self, job: JobId) {
        let status = &self.settle()[&job];
        assert_eq!(status.state, JobState::Succeeded, "{:?}", status.failure);
    }

    pub fn records(&self, job: JobId) -> Vec<JournalEntry> {
        self.journal[&job].iter().map(|bytes| rmp_serde::from_slice(bytes).unwrap()).collect()
    }

    /// Runs until nothing is left to do, checks what every job came to, and gives that.
    pub fn settle(&mut self) -> BTreeMap<JobId, JobStatus> {
        self.run_until("all jobs finish", |world| world.scheduler().unfinished_jobs().next().is_none());
        self.run_until("all packs are answered", |world| {
            world.coordinator.iter().all(|it| it.awaited_packs.is_empty())
        });
        self.run_until("all workers are empty", |world| world.workers.values().all(SimWorker::is_empty));
        self.run_until("no container is granted", |world| {
            world.scheduler().workers().iter().all(|worker| worker.used == Resources::default())
        });
        self.run_for(self.settings.keep_failed_data_for.0.as_millis() as Millis + 2 * WORKER_TIMEOUT);
        assert!(self.scheduler().shares().iter().all(|tenant| tenant.used == Resources::default()));

        // Jobs are checked as a restart finds them, so the records must hold everything.
        let before: Vec<_> = self
            .journal
            .keys()
            .filter_map(|&job| Some(self.scheduler().status(self.scheduler().job(job)?)))
            .collect();
        self.restart_coordinator();
        // The loss of a map's output is not journalled, so another job may show more maps as done than it did.
        for status in before.into_iter().filter(|status| status.state == JobState::Succeeded) {
            assert_eq!(self.status(status.id), status, "a restart changes a status");
        }
        assert!(
            self.accepted.iter().all(|job| self.scheduler().job(*job).is_some()),
            "an accepted job is lost"
        );
        self.journal.keys().map(|&job| (job, self.check_job(job))).collect()
    }

    fn check_job(&self, job: JobId) -> JobStatus {
        let (status, stages) = (self.status(job), &self.jobs[&job].stages);
        assert!(
            matches!(self.records(job).last().unwrap().record, Record::CleanedUp),
            "{job} is not cleaned up"
        );
        assert_eq!(status.state == JobState::Succeeded, self.published.contains_key(&job), "{status:?}");
        if status.state == JobState::Succeeded {
            let tasks: u32 = stages.iter().map(|shape| shape.maps + shape.reducers).sum();
            assert_eq!(status.counters.output_records, u64::from(tasks), "each task counts once");
        }
        // A map may win again after its output is lost. No other task may.
        let mut won = BTreeSet::new();
        for AttemptStatus { task, state, .. } in self.attempts(job) {
            let may_repeat = stages[task.stage as usize].reducers > 0 && task.phase == Phase::Map;
            assert!(state != AttemptState::Won || won.insert(task) || may_repeat, "{task} has two winners");
        }
        status
    }
}
