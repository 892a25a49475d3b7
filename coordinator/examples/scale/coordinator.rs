//! The real scheduler and journal, driven as the engine drives them, with a stopwatch on each part.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::Context;
use chrono::DateTime;
use shufflebox_coordinator::engine_parts::{JobIndex, Succession, WORKERS, replay};
use shufflebox_coordinator::journal::{Batch, Journal};
use shufflebox_coordinator::scheduler::{Effect, Operation, Record, Scheduler, SchedulerConfig, Time};
use shufflebox_protocol::ids::WorkerId;

use crate::sort::{JOB, Sort};

/// The real time and the space that the coordinator has used.
#[derive(Default)]
pub struct Costs {
    /// In the scheduler, and in decoding polls and encoding orders.
    pub deciding: Duration,
    /// The part of that which ticks took.
    pub ticking: Duration,
    /// The engine holds its lock for this long.
    pub longest_event: Duration,
    pub splitting: Duration,
    /// In encoding, writing and syncing records.
    pub journalling: Duration,
    pub opening: Duration,
    pub replaying: Duration,
    pub records: u64,
    pub record_bytes: u64,
    /// The size of the journal's files at the restart.
    pub disk_bytes: u64,
}

/// A coordinator with one job.
pub struct Coordinator {
    pub scheduler: Scheduler,
    pub sort: Sort,
    pub costs: Costs,
    /// The numbers of tasks that the planner has chosen.
    pub maps: u64,
    pub reducers: u64,
    /// The workers whose held polls may have news.
    pub woken: Vec<WorkerId>,
    folder: PathBuf,
    journal: Journal,
    job_index: JobIndex,
    unsynced: Batch,
}

/// A moment of the simulation, by the time since it began.
fn time(now: Duration) -> Time {
    DateTime::UNIX_EPOCH + Duration::from_secs(1_800_000_000) + now
}

impl Coordinator {
    pub async fn start(folder: &Path, sort: Sort) -> anyhow::Result<Self> {
        let mut coordinator = Self {
            scheduler: idle_scheduler(),
            sort,
            costs: Costs::default(),
            maps: 0,
            reducers: 0,
            woken: Vec::new(),
            folder: folder.into(),
            journal: Journal::in_memory(),
            job_index: JobIndex::default(),
            unsynced: Batch::default(),
        };
        coordinator.restart(Duration::ZERO).await?;
        Ok(coordinator)
    }

    /// Forgets all that is not in the journal, and starts from that.
    pub async fn restart(&mut self, now: Duration) -> anyhow::Result<()> {
        self.sync().await?;
        self.journal.close().await;
        (self.scheduler, self.journal) = (idle_scheduler(), Journal::in_memory());
        let files = walkdir::WalkDir::new(&self.folder).into_iter().flatten();
        self.costs.disk_bytes = files.filter_map(|file| file.metadata().ok()).map(|file| file.len()).sum();

        let start = Instant::now();
        self.journal = Journal::open(&self.folder)?;
        self.costs.opening = start.elapsed();

        let start = Instant::now();
        let (job_index, boot) = JobIndex::open(&self.journal)?;
        let Succession { epoch, token_key, workers } = Succession::open(&self.journal, boot, &"join".into())?;
        let jobs: Vec<_> =
            job_index.not_cleaned_up().map(|job| replay(&self.journal, job)).collect::<Result<_, _>>()?;
        (self.job_index, self.scheduler) =
            (job_index, Scheduler::new(SchedulerConfig::default(), epoch, token_key, time(now)));
        self.scheduler.restore(time(now), jobs);
        self.scheduler.expect_workers(workers);
        self.costs.replaying = start.elapsed();
        Ok(self.journal.synced().await?)
    }

    pub async fn stop(self) {
        self.journal.close().await;
    }

    pub fn submit(&mut self, now: Duration) -> anyhow::Result<()> {
        let submission = self.sort.submission();
        self.step(now, |scheduler, now| scheduler.submit(now, JOB, submission))?.context("the job is refused")
    }

    pub fn tick(&mut self, now: Duration) -> anyhow::Result<()> {
        let before = self.costs.deciding;
        self.step(now, Scheduler::tick)?;
        self.costs.ticking += self.costs.deciding - before;
        Ok(())
    }

    /// Gives the scheduler an event, and carries out the effects.
    pub fn step<T>(
        &mut self,
        now: Duration,
        event: impl FnOnce(&mut Scheduler, Time) -> T,
    ) -> anyhow::Result<T> {
        let start = Instant::now();
        let result = event(&mut self.scheduler, time(now));
        let taken = start.elapsed();
        self.costs.deciding += taken;
        self.costs.longest_event = self.costs.longest_event.max(taken);
        for effect in self.scheduler.take_effects() {
            match effect {
                Effect::Record { job, number, entry } => {
                    let start = Instant::now();
                    self.job_index.add(&self.scheduler, job, number, &entry, &mut self.unsynced);
                    self.costs.journalling += start.elapsed();
                    self.costs.records += 1;
                    self.costs.record_bytes += rmp_serde::to_vec_named(&entry)?.len() as u64;
                }
                Effect::WorkerJoined(id, url) => _ = self.unsynced.put(WORKERS, &id.to_string(), &url),
                Effect::WorkerLeft(id) => _ = self.unsynced.remove(WORKERS, &id.to_string()),
                Effect::Wake(id) => self.woken.push(id),
                Effect::Operation { operation, .. } => self.run_operation(now, &operation)?,
                Effect::Packed { .. } => {}
            }
        }
        Ok(result)
    }

    fn run_operation(&mut self, now: Duration, operation: &Operation) -> anyhow::Result<()> {
        let start = Instant::now();
        let record = self.sort.answer(self.scheduler.job(JOB).context("the job is gone")?, operation)?;
        if let Record::StageStarted(stage) = &record {
            self.costs.splitting = start.elapsed();
            (self.maps, self.reducers) = (stage.maps.len() as u64, stage.reducers.unwrap_or(0).into());
        }
        self.step(now, |scheduler, now| scheduler.operation_done(now, JOB, Ok(record)))
    }

    /// Writes the records since the last call as one group, and waits for the disk.
    pub async fn sync(&mut self) -> anyhow::Result<()> {
        let start = Instant::now();
        self.journal.write(std::mem::take(&mut self.unsynced));
        self.journal.synced().await?;
        self.costs.journalling += start.elapsed();
        Ok(())
    }
}

/// Stands in while there is no journal to start from.
fn idle_scheduler() -> Scheduler {
    Scheduler::new(SchedulerConfig::default(), Default::default(), "".into(), time(Duration::ZERO))
}
