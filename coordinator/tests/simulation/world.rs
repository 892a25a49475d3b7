//! The clock, the network and the jobs, and what must be true when all is over.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::time::Duration;

use chrono::DateTime;
use shufflebox_coordinator::scheduler::{Chore, Entry, Record, Refusal, Scheduler, Settings, Time};
use shufflebox_protocol::api::{AttemptState, AttemptStatus, JobState, JobStatus, Policy};
use shufflebox_protocol::failure::Fallible;
use shufflebox_protocol::ids::{AttemptId, JobId, Phase, TaskId, WorkerId};
use shufflebox_protocol::spec::JobSpec;
use shufflebox_protocol::units::Span;
use shufflebox_protocol::work::{Orders, Poll, Resources};

use crate::coordinator::Coordinator;
use crate::model::{self, Shape};
use crate::worker::Worker;

pub type Millis = u64;

pub const WORKER_TIMEOUT: Millis = 2000;
const TICK: Millis = 100;
const PATIENCE: Millis = 600_000;

pub enum Event {
    Tick,
    PollArrives(Poll),
    /// These three happen only to the coordinator of that boot.
    HeartbeatDue {
        boot: u32,
        worker: WorkerId,
        sequence: u64,
    },
    Synced {
        boot: u32,
    },
    ChoreRuns {
        boot: u32,
        job: JobId,
        chore: Chore,
    },
    OrdersArrive {
        worker: WorkerId,
        sequence: u64,
        orders: Orders,
    },
    PollTimesOut {
        worker: WorkerId,
        sequence: u64,
    },
    AttemptMoves {
        worker: WorkerId,
        attempt: AttemptId,
    },
}

#[derive(Clone)]
pub struct Job {
    pub tenant: &'static str,
    pub spec: JobSpec,
    pub stages: Vec<Shape>,
    pub task_time: Range<Millis>,
    /// Its code fails in this task.
    pub bug: Option<TaskId>,
    /// This task takes its worker down.
    pub poison: Option<TaskId>,
}

impl Job {
    pub fn new(maps: u32, reducers: u32) -> Self {
        let stages = vec![Shape { samples: 0, maps, reducers }];
        Self { tenant: "a", spec: JobSpec::default(), stages, task_time: 200..300, bug: None, poison: None }
    }
}

pub struct World {
    pub random: fastrand::Rng,
    pub now: Millis,
    events: BTreeMap<(Millis, u64), Event>,
    last_event: u64,
    /// The chance, each, that a message is lost, late or repeated, and that a store is down.
    pub trouble: f64,

    pub settings: Settings,
    pub policies: Vec<(&'static str, Policy)>,
    pub coordinator: Option<Coordinator>,
    pub boots: u32,
    /// The encoded records that are on disk.
    pub journal: BTreeMap<JobId, Vec<Vec<u8>>>,
    pub workers: BTreeMap<WorkerId, Worker>,
    pub last_worker: u64,
    pub jobs: BTreeMap<JobId, Job>,

    /// The attempts whose files are in the store.
    pub staged: BTreeMap<AttemptId, JobId>,
    pub published: BTreeMap<JobId, Vec<AttemptId>>,
    pub discarded: BTreeSet<JobId>,
    pub started: BTreeSet<AttemptId>,
    pub durable_winners: BTreeSet<AttemptId>,
    pub packs: Vec<Fallible<()>>,
}

impl World {
    pub fn new(seed: u64) -> Self {
        let settings = Settings {
            worker_timeout: Span(Duration::from_millis(WORKER_TIMEOUT)),
            set_aside_time: Span::seconds(5),
            keep_failed_data_for: Span::seconds(3),
            no_capacity_timeout: Span::seconds(100),
            ..Settings::default()
        };
        let mut world = Self {
            random: fastrand::Rng::with_seed(seed),
            now: 0,
            events: BTreeMap::new(),
            last_event: 0,
            trouble: 0.0,
            settings,
            policies: Vec::new(),
            coordinator: None,
            boots: 0,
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
        };
        world.start_coordinator();
        world.after(TICK, Event::Tick);
        world
    }

    /// With workers that have `cores` cores, and a GiB for each.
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

    pub fn is_unlucky(&mut self) -> bool {
        self.random.f64() < self.trouble
    }

    /// Sends a message between the coordinator and a worker.
    pub fn send(&mut self, worker: WorkerId, message: impl Fn() -> Event) {
        let is_cut_off = self.workers.get(&worker).is_some_and(|worker| self.now < worker.cut_off_until);
        let copies = if is_cut_off || self.is_unlucky() { 0 } else { 1 + usize::from(self.is_unlucky()) };
        for _ in 0..copies {
            let longest = if self.is_unlucky() { 2 * WORKER_TIMEOUT } else { 3 };
            let delay = self.random.u64(1..=longest);
            self.after(delay, message());
        }
    }

    fn step(&mut self) {
        let ((at, _), event) = self.events.pop_first().expect("there is always a tick");
        self.now = at;
        match event {
            Event::Tick => {
                self.drive(Scheduler::tick);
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
            event => self.coordinator_handles(event),
        }
    }

    pub fn run_for(&mut self, time: Millis) {
        let end = self.now + time;
        while self.events.first_key_value().is_some_and(|((at, _), _)| *at <= end) {
            self.step();
        }
        self.now = end;
    }

    /// Gives how long it took.
    #[track_caller]
    pub fn run_until(&mut self, what: &str, is_done: impl Fn(&Self) -> bool) -> Millis {
        let start = self.now;
        while !is_done(self) {
            assert!(self.now < start + PATIENCE, "it hangs until {what}: {:#?}", self.unfinished());
            self.step();
        }
        self.now - start
    }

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

    pub fn try_submit(&mut self, job: Job) -> Result<JobId, Refusal> {
        let id = JobId(self.random.u64(..));
        let submission = model::submission(id, job.tenant, job.spec.clone());
        self.jobs.insert(id, job);
        self.drive(|scheduler, now| scheduler.submit(now, id, submission)).unwrap_or(Ok(())).map(|()| id)
    }

    pub fn submit(&mut self, job: Job) -> JobId {
        self.try_submit(job).unwrap()
    }

    pub fn records(&self, job: JobId) -> Vec<Entry> {
        self.journal[&job].iter().map(|bytes| rmp_serde::from_slice(bytes).unwrap()).collect()
    }

    /// Runs until nothing is left to do, checks what every job came to, and gives that.
    pub fn settle(&mut self) -> BTreeMap<JobId, JobStatus> {
        self.run_until("all jobs finish", |world| world.scheduler().unfinished_jobs().next().is_none());
        self.run_until("all workers are empty", |world| world.workers.values().all(Worker::is_empty));
        self.run_until("no container is granted", |world| {
            world.scheduler().workers().iter().all(|worker| worker.used == Resources::default())
        });
        self.run_for(self.settings.keep_failed_data_for.0.as_millis() as Millis + 2 * WORKER_TIMEOUT);
        assert!(self.scheduler().shares().iter().all(|tenant| tenant.used == Resources::default()));

        // As a restart would find them.
        self.crash_coordinator();
        self.start_coordinator();
        self.journal.keys().map(|&job| (job, self.check_job(job))).collect()
    }

    fn check_job(&self, job: JobId) -> JobStatus {
        let (status, stages) = (self.status(job), &self.jobs[&job].stages);
        assert!(matches!(self.records(job).last().unwrap().record, Record::Swept), "{job} is not swept");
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
