//! The real scheduler and journal, with simulated workers.

use std::collections::HashMap;
use std::process::Command;

use anyhow::Result;
use xtask::host::Profile;
use xtask::shell::Run;

use crate::bench::{Bench, job};
use crate::report::Figure;

const WORKERS: f64 = 10_000.0;
const INPUT_BYTES: f64 = 100e12;

pub fn run(bench: &mut Bench) -> Result<()> {
    Profile::DIST.cargo("build").args(["--example", "scale"]).run_to_stderr()?;
    let [workers, input] = [WORKERS, INPUT_BYTES].map(|size| (size * bench.scale).ceil() as u64);
    let component = std::fs::metadata(job("sort")?)?.len();
    let mut program = Command::new(Profile::DIST.dir().join("examples/scale"));
    let printed = program.args([workers, input, component].map(|size| size.to_string())).read()?;
    let figures: HashMap<String, f64> = serde_json::from_str(&printed)?;
    let bytes = |name: &str| Figure::Bytes(figures[name] as u64);
    let whole = |name: &str| figures[name].round();
    let seconds = |name: &str| format!("{:.1} s", figures[name]);
    bench.report.note(&format!(
        "With {workers} simulated workers sorting {:.1} TB in {} maps and {} reducers, the scheduler makes {} decisions \
         a second in the map phase, counting the decoding of polls and the encoding of orders. The process peaks at {} \
         of memory. Its longest event takes {}, and cutting the splits {}.",
        input as f64 / 1e12,
        whole("maps"),
        whole("reducers"),
        whole("decisions_per_second"),
        bytes("peak_memory_bytes"),
        seconds("longest_event_seconds"),
        seconds("split_seconds"),
    ));
    bench.report.note(&format!(
        "In {} s of simulated time the coordinator takes {} polls of {} in all, and sends {} of orders, {} of lists of \
         sources, and {} of components, plans and key ranges. HTTP's headers come on top.",
        whole("simulated_seconds"),
        whole("polls"),
        bytes("poll_bytes"),
        bytes("order_bytes"),
        bytes("source_list_bytes"),
        bytes("job_bytes"),
    ));
    bench.report.note(&format!(
        "The journal takes {} records a second, and grows to {}, or {} on disk. A restart after the last map has started \
         opens it in {}, replays it in {}, and adopts {} attempts.",
        whole("journal_records_per_second"),
        bytes("journal_bytes"),
        bytes("journal_disk_bytes"),
        seconds("open_seconds"),
        seconds("replay_seconds"),
        whole("adopted"),
    ));
    Ok(())
}
