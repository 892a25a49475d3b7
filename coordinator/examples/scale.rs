//! Measures the real scheduler and journal under a job far larger than one machine could run.
//!
//! `scale [WORKERS MAPS REDUCERS]` prints JSON. The workers are simulated: each has 8 cores, and
//! finishes one task with each poll. Then the job's records of completions go to a real journal,
//! from as many callers as there are workers, each of which waits for its sync as a poll does.

#[path = "../tests/simulation/model.rs"]
mod model;

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use chrono::Utc;
use shufflebox_coordinator::journal::{Journal, Table};
use shufflebox_coordinator::scheduler::{Effect, JournalEntry, Record, Scheduler, SchedulerConfig};
use shufflebox_protocol::api::JobState;
use shufflebox_protocol::ids::{JobId, WorkerId};
use shufflebox_protocol::spec::JobSpec;
use shufflebox_protocol::units::{Size, Span};
use shufflebox_protocol::work::{Assignment, Poll, Report, Resources, Running};

use self::model::StageShape;

const JOB: JobId = JobId(1);
const RECORDS: Table<JournalEntry> = Table::new("records");
const JOURNAL_COMPLETIONS: usize = 100_000;

struct Cluster {
    scheduler: Scheduler,
    stages: [StageShape; 1],
    scheduler_time: Duration,
    order_bytes: usize,
    completion: Option<JournalEntry>,
}

impl Cluster {
    fn timed<T>(&mut self, event: impl FnOnce(&mut Scheduler) -> T) -> T {
        let start = Instant::now();
        let result = event(&mut self.scheduler);
        self.scheduler_time += start.elapsed();
        for effect in self.scheduler.take_effects() {
            match effect {
                Effect::Operation { operation, .. } => {
                    let record = model::answer(JOB, &self.stages, &operation);
                    self.operation_done(record);
                }
                Effect::Record { entry, .. } if matches!(entry.record, Record::AttemptEnded { .. }) => {
                    self.completion = Some(entry);
                }
                _ => {}
            }
        }
        result
    }

    fn operation_done(&mut self, record: Record) {
        self.timed(|scheduler| scheduler.operation_done(Utc::now(), JOB, Ok(record)));
    }

    fn poll(
        &mut self,
        worker: WorkerId,
        sequence: u64,
        running: &mut VecDeque<Assignment>,
    ) -> anyhow::Result<()> {
        let report = |done: Assignment| Report {
            attempt: done.attempt,
            outcome: Ok(model::success(&self.stages, &done)),
            cpu_time: Span::seconds(1),
            log: String::new(),
        };
        let state = |it: &Assignment| Running {
            attempt: it.attempt,
            container: it.container,
            progress: 0.5,
            fetching: false,
            written_bytes: 0,
        };
        let poll = Poll {
            worker,
            sequence,
            url: format!("https://{worker}.cluster.example:7071").parse()?,
            capacity: Resources { cores: 8, memory: Size::gib(32) },
            draining: false,
            confinement: Default::default(),
            bad_certificate: false,
            leaving: false,
            finished: running.pop_front().map(report).into_iter().collect(),
            running: running.iter().map(state).collect(),
            epoch: self.scheduler.epoch(),
            claims: Vec::new(),
            holding: Vec::new(),
            evicted: Vec::new(),
        };
        let orders = self.timed(|scheduler| {
            scheduler.poll(Utc::now(), poll);
            scheduler.orders(worker, sequence, true).unwrap_or_default()
        });
        self.order_bytes += rmp_serde::to_vec_named(&orders)?.len();
        running.extend(orders.start);
        Ok(())
    }
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let sizes = std::env::args().skip(1).map(|size| size.parse()).collect::<Result<Vec<u32>, _>>()?;
    let [workers, maps, reducers] = match sizes[..] {
        [] => [2000, 200_000, 5000],
        _ => sizes[..].try_into().context("usage: scale [WORKERS MAPS REDUCERS]")?,
    };
    let cluster = run_job(workers, StageShape::new(0, maps, reducers))?;
    let peak_memory_bytes = peak_memory_bytes()?;
    let seconds = cluster.scheduler_time.as_secs_f64();
    let completion = cluster.completion.context("no task was completed")?;
    let figures = serde_json::json!({
        "workers": workers,
        "maps": maps,
        "reducers": reducers,
        "decisions_per_second": cluster.scheduler.totals().attempts_started as f64 / seconds,
        "scheduler_seconds": seconds,
        "peak_memory_bytes": peak_memory_bytes,
        "order_bytes": cluster.order_bytes,
        "journal_completions_per_second": journal_rate(&completion, workers as usize, maps as usize).await?,
    });
    println!("{figures}");
    Ok(())
}

fn run_job(workers: u32, shape: StageShape) -> anyhow::Result<Cluster> {
    // How long the simulated workers take is no part of the measurement.
    let settings = SchedulerConfig {
        worker_timeout: Span::seconds(3600),
        speculate_after: Span::seconds(3600),
        ..SchedulerConfig::default()
    };
    let scheduler = Scheduler::new(settings, Default::default(), "secret".into(), Utc::now());
    let mut cluster = Cluster {
        scheduler,
        stages: [shape],
        scheduler_time: Duration::ZERO,
        order_bytes: 0,
        completion: None,
    };
    let submission = model::submission(JOB, "tenant", JobSpec::default());
    cluster.timed(|scheduler| scheduler.submit(Utc::now(), JOB, submission))?;
    let mut running = vec![VecDeque::new(); workers as usize];
    let mut sequence = 0;
    while cluster.scheduler.unfinished_jobs().next().is_some() {
        sequence += 1;
        for (worker, running) in (0..).zip(&mut running) {
            cluster.poll(WorkerId(worker), sequence, running)?;
        }
        cluster.timed(|scheduler| scheduler.tick(Utc::now()));
    }
    ensure!(
        cluster.scheduler.job(JOB).is_some_and(|job| job.state() == JobState::Succeeded),
        "the job failed"
    );
    Ok(cluster)
}

async fn journal_rate(completion: &JournalEntry, callers: usize, tasks: usize) -> anyhow::Result<f64> {
    let folder = tempfile::tempdir()?;
    let journal = &Journal::open(folder.path())?;
    let rounds = tasks.min(JOURNAL_COMPLETIONS).div_ceil(callers);
    let start = Instant::now();
    let writers = (0..callers).map(|caller| async move {
        for round in 0..rounds {
            journal.put(RECORDS, &format!("{JOB}/{:010}", round * callers + caller), completion);
            journal.synced().await?;
        }
        anyhow::Ok(())
    });
    futures::future::try_join_all(writers).await?;
    let rate = (rounds * callers) as f64 / start.elapsed().as_secs_f64();
    journal.close().await;
    Ok(rate)
}

/// Of the whole process, so the simulated workers count too.
fn peak_memory_bytes() -> anyhow::Result<u64> {
    let status = std::fs::read_to_string("/proc/self/status")?;
    let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).context("no VmHWM")?;
    Ok(line.trim_end_matches("kB").trim().parse::<u64>()? << 10)
}
