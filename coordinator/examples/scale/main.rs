//! Measures the real planner, scheduler and journal on a sort far larger than one machine could run.
//!
//! `scale [WORKERS INPUT_BYTES COMPONENT_BYTES]` prints JSON. The job has default settings. The workers, the network and
//! the clock are simulated, and the simulated clock stands still while the coordinator works. So the figures say what
//! the job asks of a coordinator, and how fast one does that work. They do not say how long the job would take.
//!
//! Once the last map has started, the coordinator restarts from its journal and adopts the running attempts.

mod cluster;
mod coordinator;
#[path = "../../tests/simulation/model.rs"]
mod model;
mod sort;

use anyhow::{Context, ensure};
use shufflebox_protocol::ids::Phase;

use self::cluster::Cluster;
use self::coordinator::Coordinator;
use self::sort::Sort;

const DEFAULT_SIZES: [u64; 3] = [10_000, 100_000_000_000_000, 300_000];

#[tokio::main(flavor = "current_thread")]
async fn main() -> anyhow::Result<()> {
    let sizes = std::env::args().skip(1).map(|size| size.parse()).collect::<Result<Vec<u64>, _>>()?;
    let [workers, input_bytes, component_bytes] = match sizes[..] {
        [] => DEFAULT_SIZES,
        _ => sizes[..].try_into().context("usage: scale [WORKERS INPUT_BYTES COMPONENT_BYTES]")?,
    };
    let folder = tempfile::tempdir()?;
    let coordinator = Coordinator::start(folder.path(), Sort { input_bytes, component_bytes }).await?;
    let mut cluster = Cluster::new(coordinator, workers);

    // 1. Sample and map, until no map waits.
    cluster.run_until(|it| it.coordinator.scheduler.workers().len() as u64 == workers).await?;
    cluster.coordinator.submit(cluster.now)?;
    cluster.run_until(|it| it.started(Phase::Map) >= it.coordinator.maps.max(1)).await?;
    let speculative = cluster.coordinator.scheduler.totals().attempts_speculative;
    let map_work = cluster.coordinator.costs.deciding;

    // 2. Restart, and run to the end.
    cluster.restart_coordinator().await?;
    cluster.run_until(|it| it.coordinator.scheduler.unfinished_jobs().next().is_none()).await?;
    let Coordinator { scheduler, costs, maps, reducers, .. } = &cluster.coordinator;
    ensure!(scheduler.totals().jobs_succeeded == 1, "the job failed");
    let speculative = speculative + scheduler.totals().attempts_speculative;
    let started = cluster.started(Phase::Map) + cluster.started(Phase::Reduce);
    ensure!(started <= maps + reducers + speculative, "the restart had tasks run again");

    let traffic = &cluster.traffic;
    let figures = serde_json::json!({
        "workers": workers,
        "maps": maps,
        "reducers": reducers,
        "simulated_seconds": cluster.now.as_secs_f64(),
        "decisions_per_second": *maps as f64 / map_work.as_secs_f64(),
        "scheduler_seconds": costs.deciding.as_secs_f64(),
        "tick_seconds": costs.ticking.as_secs_f64(),
        "longest_event_seconds": costs.longest_event.as_secs_f64(),
        "split_seconds": costs.splitting.as_secs_f64(),
        "peak_memory_bytes": memory_bytes("VmHWM:")?,
        "final_memory_bytes": memory_bytes("VmRSS:")?,
        "polls": traffic.polls,
        "poll_bytes": traffic.poll_bytes,
        "order_bytes": traffic.order_bytes,
        "source_list_bytes": traffic.source_list_bytes,
        "job_bytes": traffic.job_bytes,
        "journal_records_per_second": costs.records as f64 / costs.journalling.as_secs_f64(),
        "journal_bytes": costs.record_bytes,
        "journal_disk_bytes": costs.disk_bytes,
        "open_seconds": costs.opening.as_secs_f64(),
        "replay_seconds": costs.replaying.as_secs_f64(),
        "speculative": speculative,
        "adopted": scheduler.totals().attempts_adopted,
    });
    println!("{figures}");
    cluster.coordinator.stop().await;
    Ok(())
}

/// Of the whole process, so the simulated workers count too.
fn memory_bytes(field: &str) -> anyhow::Result<u64> {
    let status = std::fs::read_to_string("/proc/self/status")?;
    let line = status.lines().find_map(|line| line.strip_prefix(field)).context("no figure for memory")?;
    Ok(line.trim_end_matches("kB").trim().parse::<u64>()? << 10)
}
