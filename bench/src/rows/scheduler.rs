//! The real scheduler and journal, with simulated workers.

use std::collections::HashMap;
use std::process::Command;

use anyhow::Result;
use xtask::shell::{Run, host_cargo, release_dir};

use crate::bench::Bench;
use crate::report::Figure;

pub fn run(bench: &mut Bench) -> Result<()> {
    host_cargo("build").args(["--example", "scale"]).run_aside()?;
    let sizes @ [workers, maps, reducers] =
        [2000.0, 200_000.0, 5000.0].map(|size| (size * bench.scale).ceil());
    let mut program = Command::new(release_dir().join("examples/scale"));
    let printed = program.args(sizes.map(|size| size.to_string())).read()?;
    let figures: HashMap<String, f64> = serde_json::from_str(&printed)?;
    let bytes = |name| Figure::Bytes(figures[name] as u64);
    bench.report.note(&format!(
        "With {workers} simulated workers, {maps} maps and {reducers} reducers, the scheduler makes {:.0} decisions \
         a second in {} of memory, and sends {} of orders. The journal records {:.0} task completions a second.",
        figures["decisions_per_second"],
        bytes("peak_memory_bytes"),
        bytes("order_bytes"),
        figures["journal_completions_per_second"],
    ));
    Ok(())
}
