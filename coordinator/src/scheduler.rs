//! Decides what runs where, and what follows when something fails.
//!
//! The scheduler is a synchronous state machine. Each event is a method that takes the time, and
//! what should happen next comes out as [`Effect`]s. It has no sockets, clock, disk or randomness,
//! so the simulation drives the very code that a cluster runs.
//!
//! A job's durable state changes only by [`Record`]s, which the caller journals, and which [`Scheduler::restore`]
//! replays. Running attempts are not journalled. After a restart, workers report them in their polls, and `adoption`
//! takes them over.
//!
//! The work for one event grows with the number of jobs and stages and the size of the cluster, but
//! not with the number of tasks.
//!
//! # Invariants
//!
//! These hold between events. [`Scheduler::check_invariants`] checks them, and the simulation calls it as it runs.
//! What is cheap to check is also asserted where an attempt starts and where a record is made.
//!
//! 1. **Attempts.** A running attempt is listed by its job, by its worker and, unless it writes a replay pack, by its
//!    task. A task has at most two, on different workers.
//! 2. **Tasks.** A task is pending, running or won, and never two of those.
//! 3. **Containers.** A tenant's use is the sum of its running attempts' containers. A worker's use also counts the
//!    attempts that are stopping. Its running attempts fit its capacity.
//! 4. **Map output.** In a stage that shuffles, each map that an attempt has won has its output on exactly one worker.
//! 5. **Jobs.** Tasks run only while their job is admitted and undecided, and only in stages that are not complete. A
//!    stage starts once all that it reads are complete, and their output stays until it is complete too.
//!    A job's records follow the order in `lifecycle`.
//! 6. **Winners.** The scheduler remembers exactly the winning attempts of the jobs that are not cleaned up.
//! 7. **No idle room.** Each event starts every task that placement finds room for, so none waits for a tick,
//!    other than to end a wait for a preferred worker.

mod admission;
mod adoption;
mod advice;
mod attempts;
mod compact_list;
mod config;
mod fairness;
mod graph;
mod invariants;
mod job;
mod lifecycle;
mod liveness;
mod locality;
mod placement;
mod polls;
mod pool;
mod preemption;
mod preferences;
mod record;
mod replay_packs;
mod retry_policy;
mod reuse;
mod speculation;
mod stage;
mod status;
mod storage_quota;
mod tasks;

use std::collections::{BTreeMap, HashSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use chrono::{DateTime, Utc};
use shufflebox_protocol::api::{DepartedWorker, Policy};
use shufflebox_protocol::failure::Result;
use shufflebox_protocol::ids::{AttemptId, JobId, TaskId, TenantName, WorkerId};
use shufflebox_protocol::secret::Secret;
use shufflebox_protocol::work::Epoch;
use url::Url;

pub use self::admission::Rejection;
use self::adoption::Rejoin;
pub use self::attempts::RunningAttempt;
pub use self::compact_list::CompactList;
pub use self::config::SchedulerConfig;
use self::fairness::TenantAllocation;
pub use self::job::Job;
pub use self::lifecycle::Operation;
use self::pool::WorkerPool;
pub use self::record::{Decision, Findings, JournalEntry, Plan, Record, StageStart, StoredSplit, Submission};
pub use self::reuse::{DAMAGED, KeyedTask, Lookup};
pub use self::status::Totals;

/// A moment, as the caller's clock gives it.
pub type Time = DateTime<Utc>;

/// Something that the scheduler wants done. It does no I/O itself, so its caller must.
#[derive(Debug)]
pub enum Effect {
    /// Append an entry to the job's records. Orders and operations must wait until it is on disk.
    Record {
        /// The job that the entry belongs to.
        job: JobId,
        /// The entry's place among the job's records, counted from 0.
        number: u64,
        /// The record and its time.
        entry: JournalEntry,
    },
    /// Carry out an operation, and answer with [`Scheduler::operation_done`].
    Operation {
        /// The job that it is for.
        job: JobId,
        /// That job's spec, inputs and output folder.
        submission: Arc<Submission>,
        /// What to do.
        operation: Operation,
    },
    /// Add the worker to the journal's list, which the next coordinator gives to [`Scheduler::expect_workers`].
    WorkerJoined(WorkerId, Url),
    /// Remove the worker from the journal's list.
    WorkerLeft(WorkerId),
    /// Ask [`Scheduler::orders`] again for this worker's held poll, since there may be news.
    Wake(WorkerId),
    /// Tell those who called [`Scheduler::pack`] that the replay pack is written, or has failed.
    Packed {
        /// The job that the task belongs to.
        job: JobId,
        /// The task that was to be packed.
        task: TaskId,
        /// Whether the pack was written.
        outcome: Result<()>,
    },
}

/// The state of every job, tenant and worker, which events move forward.
pub struct Scheduler {
    settings: SchedulerConfig,
    /// The key from which attempts' tokens are derived.
    secret: Secret,
    epoch: Epoch,
    /// The serial number of the attempt that started last.
    last_serial: u64,
    /// The time of the event that is being handled.
    now: Time,
    last_tick: Time,
    /// The wait for the workers from before a restart. None once `worker_timeout` has passed.
    rejoin: Option<Rejoin>,
    /// Unfinished jobs, and finished ones that keep data or were asked about lately.
    jobs: BTreeMap<JobId, Job>,
    tenants: BTreeMap<TenantName, TenantAllocation>,
    pool: WorkerPool,
    /// The last workers to leave the pool, the latest first. Some may have come back.
    departed: VecDeque<DepartedWorker>,
    /// The attempts that are running.
    attempts: BTreeMap<AttemptId, RunningAttempt>,
    /// The attempts that have won. A worker deletes a loser's files, so a repeated report must get the same verdict.
    winners: HashSet<AttemptId>,
    totals: Totals,
    /// The effects that the caller has not yet taken.
    effects: Vec<Effect>,
}

impl Scheduler {
    /// Makes a scheduler with no jobs or workers. The epoch's `boot` goes into attempts' ids, and must be higher than
    /// that of any earlier scheduler on the same journal. `secret` must be the same as theirs.
    pub fn new(settings: SchedulerConfig, epoch: Epoch, secret: Secret, now: Time) -> Self {
        Self {
            settings,
            secret,
            epoch,
            last_serial: 0,
            now,
            last_tick: now,
            rejoin: Some(Rejoin::new(now)),
            jobs: BTreeMap::new(),
            tenants: BTreeMap::new(),
            pool: WorkerPool::default(),
            departed: VecDeque::new(),
            attempts: BTreeMap::new(),
            winners: HashSet::new(),
            totals: Totals::default(),
            effects: Vec::new(),
        }
    }

    /// The epoch that it was made with.
    pub fn epoch(&self) -> Epoch {
        self.epoch
    }

    /// Returns the effects queued since the last call, in order, and clears the queue.
    pub fn take_effects(&mut self) -> Vec<Effect> {
        std::mem::take(&mut self.effects)
    }

    /// Sets a tenant's weight, guarantee and limits. They apply at once.
    pub fn set_policy(&mut self, now: Time, tenant: TenantName, policy: Policy) {
        self.now = now;
        self.tenants.entry(tenant).or_default().policy = policy;
        self.admit_jobs();
        self.place_tasks();
    }

    /// Handles the passing of time: time-outs, retries, preemption and speculation. A job that meets no failure and no
    /// competition never waits for a tick.
    pub fn tick(&mut self, now: Time) {
        self.now = now;
        self.tick_workers();
        self.last_tick = now;
        for job in self.jobs.keys().copied().collect::<Vec<_>>() {
            self.tick_job(job);
        }
        self.place_tasks();
        self.preempt();
        self.speculate();
    }

    /// The job, if it is in memory.
    pub fn job(&self, id: JobId) -> Option<&Job> {
        self.jobs.get(&id)
    }

    /// The jobs that users see as queued or running.
    pub fn unfinished_jobs(&self) -> impl Iterator<Item = &Job> {
        self.jobs.values().filter(|job| job.finished_at.is_none())
    }

    /// The jobs that have not finished, or that are writing or waiting to write a replay pack.
    pub fn active_jobs(&self) -> impl Iterator<Item = &Job> {
        self.jobs.values().filter(|job| job.finished_at.is_none() || job.is_packing())
    }

    /// Looks up an id that the scheduler itself holds. A job stays in memory while anything refers to it.
    fn job_mut(&mut self, id: JobId) -> &mut Job {
        self.jobs.get_mut(&id).expect("the job is known")
    }

    /// Applies a record to its job, and asks for it to be journalled.
    fn record(&mut self, id: JobId, record: Record) {
        let entry = JournalEntry { at: self.now, record };
        let job = self.job_mut(id);
        let (number, lifecycle) = (job.record_count, job.lifecycle());
        assert!(
            lifecycle.allows(&entry.record),
            "{id} is {lifecycle:?}, so it cannot record {:?}",
            entry.record
        );
        job.apply(&entry);
        self.effects.push(Effect::Record { job: id, number, entry });
    }

    fn since(&self, then: Time) -> Duration {
        between(then, self.now)
    }
}

/// The time from `earlier` to `later`, or zero if they are the other way round.
fn between(earlier: Time, later: Time) -> Duration {
    (later - earlier).to_std().unwrap_or_default()
}
