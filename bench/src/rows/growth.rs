//! How time and memory grow with the data and the number of tasks.

use anyhow::{Result, ensure};
use shufflebox_protocol::api::JobStatus;
use shufflebox_protocol::ids::Phase;

use super::megabytes;
use crate::bench::{Bench, Work, job};
use crate::data::Data;
use crate::measure::Measured;
use crate::peers::Peer;
use crate::report::Figure;
use crate::report::Target::Times;

const REDUCERS: u32 = 200;

pub fn lines(gigabytes: u64, scale: f64) -> Data {
    Data::Lines(megabytes(1000 * gigabytes, scale))
}

fn sort_in_256_mib(bench: &mut Bench, gigabytes: u64) -> Result<(String, Measured)> {
    let work = Work::new("sort", lines(gigabytes, bench.scale));
    let title =
        format!("Sort, {}, `--memory 256MiB`", Figure::Bytes(megabytes(1000 * gigabytes, bench.scale)));
    Ok((title, bench.run(work, &[&job(work.job)?, "--memory", "256MiB"])?))
}

pub fn bounded_sort(bench: &mut Bench) -> Result<()> {
    let (title, ours) = sort_in_256_mib(bench, 2)?;
    let (peak, limit) = (Figure::peak_of(&ours), Figure::Bytes(700_000_000));
    bench.report.compare(&format!("{title}: peak memory"), peak, "The limit", limit, Times(1.0));
    Ok(())
}

/// A sort whose input, map output and output do not fit in memory together.
pub fn large_sort(bench: &mut Bench) -> Result<()> {
    let work = Work::new("sort", lines(10, bench.scale));
    let title = format!("Sort, {}", Figure::Bytes(megabytes(10_000, bench.scale)));
    let (ours, floor) = (bench.ours(work)?, bench.floor(work)?);
    bench.report.compare(&title, &ours, "Reading and writing", &floor, Times(2.0));
    if let Some(theirs) = bench.peer(Peer::DuckDB, work)? {
        bench.report.compare(&title, &ours, "DuckDB", &theirs, Times(0.7));
    }
    large_sort_in_bounded_memory(bench)
}

fn large_sort_in_bounded_memory(bench: &mut Bench) -> Result<()> {
    let ((_, small), (title, large)) = (sort_in_256_mib(bench, 1)?, sort_in_256_mib(bench, 10)?);
    let beside = "A tenth of the data";
    bench.report.compare(&title, &large, beside, &small, Times(13.0));
    let (large, small) = (Figure::peak_of(&large), Figure::peak_of(&small));
    bench.report.compare(&title, large, "Its peak memory", small, Times(1.1));
    Ok(())
}

fn map_counts(scale: f64) -> [u32; 2] {
    let few = (200.0 * scale).ceil() as u32;
    [few, 10 * few]
}

pub fn small_files(scale: f64) -> [Data; 2] {
    map_counts(scale).map(|maps| Data::Files(maps.into()))
}

pub fn many_tasks(bench: &mut Bench) -> Result<()> {
    let [few, many] = map_counts(bench.scale);
    let (small, large) = (count_files(bench, few)?, count_files(bench, many)?);
    let title = |maps| format!("{maps} maps × {REDUCERS} reducers");
    bench.report.compare(&title(many), &large, &title(few), &small, Times(12.0));
    Ok(())
}

fn count_files(bench: &mut Bench, maps: u32) -> Result<Measured> {
    let work = Work::new("wordcount", Data::Files(maps.into()));
    // A run with default settings gives the output that the next run is checked against.
    bench.ours(work)?;
    let measured =
        bench.run(work, &[&job(work.job)?, "--no-pack", "--reducers", &REDUCERS.to_string(), "--json"])?;
    let status: JobStatus = serde_json::from_str(&measured.stdout)?;
    let phases = || status.stages.iter().flat_map(|stage| &stage.phases);
    let done = |wanted| phases().filter(|phase| phase.phase == wanted).map(|phase| phase.done).sum::<u32>();
    let tasks = (done(Phase::Map), done(Phase::Reduce));
    ensure!(tasks == (maps, REDUCERS), "{tasks:?} maps and reducers ran, not {maps} and {REDUCERS}");
    Ok(measured)
}
