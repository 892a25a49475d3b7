//! A job's timeline and partition sizes, cut down to what a screen can show.

use std::collections::BTreeMap;

use axum::Json;
use axum::extract::State;
use chrono::{DateTime, Utc};
use serde::Serialize;
use shufflebox_protocol::api::{AttemptState, AttemptStatus};
use shufflebox_protocol::ids::{Phase, TaskId, WorkerId};
use utoipa::ToSchema;

use super::auth::{JobPath, OwnJob};
use super::{Routes, Shared, routes};
use crate::error::Result;

/// The most attempts that a timeline is drawn from. If there are more, the engine samples them evenly.
const MAX_ATTEMPTS: usize = 200_000;
const MAX_LANES: usize = 64;
/// Consecutive attempts that fit within this fraction of the job's duration are drawn as one.
const RESOLUTION: f64 = 1.0 / 100.0;
const MAX_BARS: usize = 120;
/// Partition sizes are shown for this many of the last stages that shuffle.
const MAX_STAGES: usize = 8;
/// The slowest task is named for this many phases, those where it took longest.
const MAX_SLOWEST: usize = 8;

pub fn group() -> Routes {
    routes![get_charts]
}

/// What a job's page draws: a timeline of its attempts, and the sizes of its partitions.
#[derive(Serialize, ToSchema)]
struct Charts {
    /// The timeline's length, from the start of the first attempt to the end of the last.
    seconds: f64,
    workers: Vec<WorkerLanes>,
    /// How many more workers ran attempts than the timeline has room for.
    workers_left_out: usize,
    partitions: Vec<PartitionSizes>,
    /// The slowest task of each stage's maps and of its reducers, the slowest first.
    slowest: Vec<SlowTask>,
}

/// The attempt of a phase that took longest, among those that won or are running.
#[derive(Serialize, ToSchema)]
struct SlowTask {
    task: TaskId,
    worker: WorkerId,
    state: AttemptState,
    /// How long it took, or has taken so far.
    seconds: f64,
    /// The same for the phase's median attempt.
    median_seconds: f64,
    /// What it read, once it has won.
    input_bytes: u64,
}

/// One worker's rows of the timeline.
#[derive(Serialize, ToSchema)]
struct WorkerLanes {
    worker: WorkerId,
    /// A row for each attempt that ran at the same time. The stretches of one row do not overlap.
    lanes: Vec<Vec<Stretch>>,
}

/// A bar of the timeline: one attempt, or several short ones. Those show the task and state of the last one that did not win.
#[derive(Serialize, ToSchema)]
struct Stretch {
    task: TaskId,
    /// How many attempts it stands for.
    attempts: u32,
    state: AttemptState,
    /// Its start, in seconds since the start of the first attempt.
    from: f64,
    /// Its end, likewise.
    to: f64,
}

/// How evenly one stage's shuffle was spread over its reducers.
#[derive(Serialize, ToSchema)]
struct PartitionSizes {
    stage: u32,
    /// How many reducers the stage has.
    reducers: usize,
    /// How many of them have finished. The other fields are about those alone.
    finished: usize,
    /// The bytes of all partitions.
    total: u64,
    /// The median partition's bytes. Empty partitions count.
    median: u64,
    /// The largest partition's bytes.
    largest: u64,
    /// The reducer that read it.
    largest_task: TaskId,
    /// A bar for each partition or, if there are many, for the largest of each group of neighbours.
    bars: Vec<Bar>,
}

/// One partition, and the bytes that its reducer read.
#[derive(Serialize, ToSchema)]
struct Bar {
    partition: usize,
    bytes: u64,
}

/// Get a job's timeline and partition sizes
///
/// The size of the answer is bounded, however many tasks the job has.
#[utoipa::path(get, path = "/v1/jobs/{id}/charts", tag = "jobs", params(JobPath),
    responses((status = 200, description = "What the job's page draws", body = Charts)))]
async fn get_charts(job: OwnJob, State(app): Shared) -> Result<Json<Charts>> {
    let status = app.engine.status(job.id).await?;
    let attempts = app.engine.timeline(job.id, MAX_ATTEMPTS).await?;
    let now = status.finished_at.unwrap_or_else(Utc::now);
    let mut charts = Charts { slowest: slowest(&attempts, now), ..timeline(attempts, now) };
    let shuffling =
        status.stages.iter().enumerate().filter(|(_, stage)| stage.counters.reduce_input_records > 0);
    for (stage, _) in shuffling.rev().take(MAX_STAGES) {
        let bytes = app.engine.partition_bytes(job.id, stage as u32).await?;
        charts.partitions.extend(partition_sizes(stage as u32, &bytes));
    }
    charts.partitions.reverse();
    Ok(Json(charts))
}

fn timeline(mut attempts: Vec<AttemptStatus>, now: DateTime<Utc>) -> Charts {
    attempts.sort_unstable_by_key(|attempt| (attempt.started_at, attempt.id));
    let start = attempts.first().map_or(now, |attempt| attempt.started_at);
    let offset = |time: DateTime<Utc>| (time - start).as_seconds_f64().max(0.0);
    let end = |attempt: &AttemptStatus| offset(attempt.finished_at.unwrap_or(now));
    let seconds = attempts.iter().map(end).fold(0.001, f64::max);

    let mut by_worker: BTreeMap<WorkerId, Vec<Vec<Stretch>>> = BTreeMap::new();
    for attempt in &attempts {
        let AttemptStatus { task, state, started_at, .. } = *attempt;
        let stretch = Stretch { task, attempts: 1, state, from: offset(started_at), to: end(attempt) };
        place(by_worker.entry(attempt.worker).or_default(), stretch, seconds * RESOLUTION);
    }
    let (all_workers, mut room) = (by_worker.len(), MAX_LANES);
    let fitting = by_worker.into_iter().map_while(|(worker, mut lanes)| {
        lanes.truncate(room);
        room -= lanes.len();
        (!lanes.is_empty()).then_some(WorkerLanes { worker, lanes })
    });
    let workers: Vec<_> = fitting.collect();
    Charts {
        seconds,
        workers_left_out: all_workers - workers.len(),
        workers,
        partitions: Vec::new(),
        slowest: Vec::new(),
    }
}

/// Puts a stretch in the first lane that is free when it starts.
fn place(lanes: &mut Vec<Vec<Stretch>>, stretch: Stretch, shortest: f64) {
    let Some(lane) = lanes.iter_mut().find(|lane| lane.last().is_some_and(|last| last.to <= stretch.from))
    else {
        return lanes.push(vec![stretch]);
    };
    match lane.last_mut().filter(|last| stretch.to - last.from < shortest) {
        Some(last) => {
            (last.attempts, last.to) = (last.attempts + 1, stretch.to);
            if stretch.state != AttemptState::Won {
                (last.task, last.state) = (stretch.task, stretch.state);
            }
        }
        None => lane.push(stretch),
    }
}

fn slowest(attempts: &[AttemptStatus], now: DateTime<Utc>) -> Vec<SlowTask> {
    let seconds =
        |it: &AttemptStatus| (it.finished_at.unwrap_or(now) - it.started_at).as_seconds_f64().max(0.0);
    let mut by_phase = BTreeMap::<_, Vec<_>>::new();
    for attempt in attempts {
        if let (Phase::Map | Phase::Reduce, AttemptState::Won | AttemptState::Running) =
            (attempt.task.phase, attempt.state)
        {
            by_phase.entry((attempt.task.stage, attempt.task.phase)).or_default().push(attempt);
        }
    }
    let slowest = by_phase.into_values().map(|mut phase| {
        phase.sort_by(|a, b| seconds(a).total_cmp(&seconds(b)));
        let (last, median) = (phase[phase.len() - 1], phase[(phase.len() - 1) / 2]);
        let AttemptStatus { task, worker, state, input_bytes, .. } = *last;
        SlowTask { task, worker, state, seconds: seconds(last), median_seconds: seconds(median), input_bytes }
    });
    let mut slowest: Vec<_> = slowest.collect();
    slowest.sort_by(|a, b| b.seconds.total_cmp(&a.seconds));
    slowest.truncate(MAX_SLOWEST);
    slowest
}

/// `sizes` has None for a reducer that has not finished.
fn partition_sizes(stage: u32, sizes: &[Option<u64>]) -> Option<PartitionSizes> {
    let mut known: Vec<_> =
        sizes.iter().zip(0..).filter_map(|(bytes, index)| Some(((*bytes)?, index))).collect();
    known.sort_unstable();
    let (&(largest, index), (median, _)) = (known.last()?, known[(known.len() - 1) / 2]);
    let all: Vec<_> = sizes.iter().map(|bytes| bytes.unwrap_or(0)).enumerate().collect();
    let peaks = all
        .chunks(all.len().div_ceil(MAX_BARS))
        .filter_map(|group| group.iter().max_by_key(|(_, bytes)| bytes));
    let bars = peaks.map(|&(partition, bytes)| Bar { partition, bytes }).collect();
    Some(PartitionSizes {
        stage,
        reducers: sizes.len(),
        finished: known.len(),
        total: known.iter().map(|(bytes, _)| bytes).sum(),
        median,
        largest,
        largest_task: TaskId { stage, phase: Phase::Reduce, index },
        bars,
    })
}

#[cfg(test)]
mod tests {
    use shufflebox_protocol::ids::AttemptId;

    use super::*;

    #[test]
    fn a_timeline_of_100_000_attempts_is_small_and_still_shows_a_failure() {
        let at = |seconds: u64| DateTime::from_timestamp(seconds as i64, 0).unwrap();
        let attempts = (0..100_000).map(|serial| AttemptStatus {
            id: AttemptId { boot: 1, serial },
            task: TaskId { stage: 0, phase: Phase::Map, index: serial as u32 },
            worker: WorkerId(serial % 50),
            state: if serial == 50_000 { AttemptState::Failed } else { AttemptState::Won },
            speculative: false,
            started_at: at(serial / 100),
            finished_at: Some(at(serial / 100 + 1)),
            input_bytes: 0,
            input_records: 0,
            failure_message: None,
        });
        let charts = timeline(attempts.collect(), at(5000));
        let stretches: Vec<_> =
            charts.workers.iter().flat_map(|worker| worker.lanes.iter().flatten()).collect();
        assert_eq!((charts.seconds, charts.workers.len(), charts.workers_left_out), (1000.0, 32, 18));
        assert!(stretches.len() < 200 * MAX_LANES);
        assert_eq!(stretches.iter().map(|stretch| stretch.attempts).sum::<u32>(), 64_000);
        let failed = stretches.iter().filter(|stretch| stretch.state == AttemptState::Failed);
        assert_eq!(failed.map(|stretch| stretch.task.index).collect::<Vec<_>>(), [50_000]);
    }

    #[test]
    fn one_large_partition_among_many_keeps_its_bar() {
        let mut sizes = vec![Some(10); 5000];
        sizes[1234] = Some(900);
        let chart = partition_sizes(0, &sizes).unwrap();
        assert_eq!((chart.median, chart.largest), (10, 900));
        assert!(chart.bars.len() <= MAX_BARS && chart.bars.iter().any(|bar| bar.partition == 1234));
        assert!(partition_sizes(0, &[None, None]).is_none());
    }

    #[test]
    fn the_median_counts_empty_partitions_but_not_unfinished_ones() {
        let hot = partition_sizes(0, &[Some(0), Some(0), Some(900), None]).unwrap();
        assert_eq!((hot.median, hot.finished, hot.largest_task.index), (0, 3, 2));
        assert_eq!(partition_sizes(0, &[None, None, Some(900)]).unwrap().median, 900);
    }
}
