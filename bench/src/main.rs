//! `cargo xtask bench`: Shufflebox beside Hadoop, Spark and DuckDB, in one run on the same cores.

mod answer;
mod bench;
mod chart;
mod data;
mod measure;
mod peers;
mod report;
mod rows;

use std::fs;
use std::num::NonZeroUsize;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::Parser;
use clap::builder::PossibleValuesParser;

use self::bench::Bench;
use self::peers::Peer;
use self::rows::ROWS;

/// Prints a Markdown table of times, ratios and peak memory, and checks that all outputs agree.
#[derive(Parser)]
#[command(bin_name = "cargo xtask bench")]
struct Args {
    /// The rows to run. By default, all
    #[arg(value_parser = PossibleValuesParser::new(ROWS.iter().map(|row| row.name)))]
    rows: Vec<String>,
    /// Peers to leave out
    #[arg(long, value_name = "PEER,...", value_delimiter = ',')]
    without: Vec<Peer>,
    /// Leave out all the peers
    #[arg(long)]
    alone: bool,
    /// Multiplies the size of the data. The targets assume a scale of 1
    #[arg(long, default_value_t = 1.0)]
    scale: f64,
    /// Report the median of at least this many runs. Work that takes under 20 seconds is run at least three times anyway
    #[arg(long, default_value = "1")]
    runs: NonZeroUsize,
    /// Only make the rows' data, and print its folders
    #[arg(long)]
    data_only: bool,
    /// Holds the data between runs, the outputs during one, and results.md and results.svg
    #[arg(long, default_value_os_t = xtask::shell::target_dir().join("bench"))]
    dir: PathBuf,
}

fn main() -> Result<()> {
    let args = Args::parse();
    ensure!(args.scale > 0.0 && args.scale <= 1e6, "--scale must be above 0, and at most 1000000");
    let folder = std::path::absolute(&args.dir)?;
    fs::create_dir_all(&folder)?;
    let rows =
        ROWS.iter().filter(|row| args.rows.is_empty() || args.rows.iter().any(|name| name == row.name));
    if args.data_only {
        for row in rows {
            for data in (row.data)(args.scale) {
                println!("{}\t{}", row.name, data.make(&folder.join("data"))?.display());
            }
        }
        return Ok(());
    }
    eprintln!("Measuring {}", xtask::examples::binary().display());
    let left_out = if args.alone { <Peer as clap::ValueEnum>::value_variants().into() } else { args.without };
    let mut bench = Bench::new(folder.clone(), args.scale, left_out, args.runs.get());
    let mut failed = Vec::new();
    for row in rows {
        // The cluster harness panics, and one row's failure should not cost a long run the others.
        let outcome = catch_unwind(AssertUnwindSafe(|| (row.run)(&mut bench)));
        if !outcome
            .is_ok_and(|result| result.inspect_err(|error| eprintln!("{}: {error:#}", row.name)).is_ok())
        {
            failed.push(row.name);
        }
        fs::write(folder.join("results.md"), bench.report.markdown())?;
        fs::write(folder.join("results.svg"), bench.report.chart.svg())?;
    }
    print!("{}", bench.report.markdown());
    eprintln!("Wrote results.md and results.svg in {}", folder.display());
    ensure!(failed.is_empty(), "these rows failed: {}", failed.join(", "));
    Ok(())
}
