//! Decides what runs where, and what follows when something fails.
//!
//! The scheduler is a synchronous state machine. Each event is a method that takes the time, and
//! what should happen next comes out as [`Command`]s. It has no sockets, clock, disk or randomness,
//! so the simulation drives the very code that a cluster runs.
//!
//! A job's lasting state changes only by [`Record`]s, which the caller journals, and which
//! [`Scheduler::restore`] replays. Workers and running attempts are not journalled. After a restart
//! the polls tell of them, and an attempt from before the restart is stopped unless it had won.
//!
//! The work for one event grows with the number of jobs and the size of the cluster, but not with
//! the number of tasks.

mod advice;
mod attempts;
mod fairness;
mod job;
mod lifecycle;
mod packs;
mod placement;
mod polls;
mod pool;
mod preemption;
mod record;
mod remedy;
mod settings;
mod speculation;
mod stage;
mod status;
mod tasks;

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use chrono::{DateTime, Utc};
use shufflebox_protocol::api::Policy;
use shufflebox_protocol::failure::Fallible;
use shufflebox_protocol::ids::{AttemptId, JobId, TaskId, TenantName, WorkerId};
use shufflebox_protocol::secret::Secret;

pub use self::attempts::Attempt;
use self::fairness::Tenant;
pub use self::job::Job;
pub use self::lifecycle::{Chore, Refusal};
use self::pool::Pool;
pub use self::record::{Decision, Entry, Outline, Record, Submission};
pub use self::settings::Settings;
pub use self::status::Totals;

pub type Time = DateTime<Utc>;

#[derive(Debug)]
pub enum Command {
    /// Append this to the job's records. Verdicts and chores must wait until it is on disk.
    Record { job: JobId, number: u64, entry: Entry },
    /// Do this, and answer with [`Scheduler::chore_done`].
    Chore { job: JobId, submission: Arc<Submission>, chore: Chore },
    /// The worker may have new [`Scheduler::orders`].
    Wake(WorkerId),
    /// The answer to [`Scheduler::pack`].
    Packed { job: JobId, task: TaskId, outcome: Fallible<()> },
}

pub struct Scheduler {
    settings: Settings,
    /// Makes attempts' tokens.
    secret: Secret,
    last_attempt: AttemptId,
    now: Time,
    last_tick: Time,
    /// Since when workers from before a restart have been expected back, until their time is up.
    awaiting_rejoin: Option<Time>,
    /// Unfinished jobs, and finished ones that keep data or were asked about lately.
    jobs: BTreeMap<JobId, Job>,
    tenants: BTreeMap<TenantName, Tenant>,
    pool: Pool,
    attempts: BTreeMap<AttemptId, Attempt>,
    /// A worker deletes a loser's files, so a repeated report must get the same verdict.
    winners: HashSet<AttemptId>,
    totals: Totals,
    commands: Vec<Command>,
}

impl Scheduler {
    /// `boot` must be higher than that of any earlier scheduler on the same journal.
    pub fn new(settings: Settings, boot: u32, secret: Secret, now: Time) -> Self {
        Self {
            settings,
            secret,
            last_attempt: AttemptId { boot, serial: 0 },
            now,
            last_tick: now,
            awaiting_rejoin: Some(now),
            jobs: BTreeMap::new(),
            tenants: BTreeMap::new(),
            pool: Pool::default(),
            attempts: BTreeMap::new(),
            winners: HashSet::new(),
            totals: Totals::default(),
            commands: Vec::new(),
        }
    }

    pub fn take_commands(&mut self) -> Vec<Command> {
        std::mem::take(&mut self.commands)
    }

    pub fn set_policy(&mut self, now: Time, tenant: TenantName, policy: Policy) {
        self.now = now;
        self.tenants.entry(tenant).or_default().policy = policy;
        self.admit_jobs();
        self.place_tasks();
    }

    /// Notices what only time reveals. A job that meets no trouble and no rival never waits for it.
    pub fn tick(&mut self, now: Time) {
        self.now = now;
        self.check_on_workers();
        self.last_tick = now;
        for job in self.jobs.keys().copied().collect::<Vec<_>>() {
            self.check_on_job(job);
        }
        self.place_tasks();
        self.preempt();
        self.speculate();
    }

    pub fn job(&self, id: JobId) -> Option<&Job> {
        self.jobs.get(&id)
    }

    pub fn unfinished_jobs(&self) -> impl Iterator<Item = &Job> {
        self.jobs.values().filter(|job| job.finished_at.is_none())
    }

    /// For ids that the scheduler itself holds: a job stays while anything refers to it.
    fn job_mut(&mut self, id: JobId) -> &mut Job {
        self.jobs.get_mut(&id).expect("the job is known")
    }

    fn record(&mut self, id: JobId, record: Record) {
        let entry = Entry { at: self.now, record };
        let job = self.job_mut(id);
        let number = job.records;
        job.apply(&entry);
        self.commands.push(Command::Record { job: id, number, entry });
    }

    fn since(&self, then: Time) -> Duration {
        between(then, self.now)
    }
}

fn between(earlier: Time, later: Time) -> Duration {
    (later - earlier).to_std().unwrap_or_default()
}
