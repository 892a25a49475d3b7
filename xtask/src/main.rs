//! `cargo xtask`: the project's own tasks, such as testing and packaging.

use std::process::{Command, ExitCode};

use anyhow::Result;
use xtask::host::Profile;
use xtask::shell::Run;
use xtask::{demo, dist, examples, host, lint, suites};

const USAGE: &str = "\
Usage: cargo xtask TASK

  demo                Build Shufflebox, and count the words of its manual
  test [FILTER...]    Install what the tests need, and run them
  stress [FILTER...]  Run the slow tests
  bench [ARGS...]     Run the benchmarks beside Hadoop, Spark and DuckDB
  examples [NAME...]  Build the examples into target/jobs/
  dist                Make the archive and the wheel, in target/dist/
  lint                Check formatting, lints and types in every language";

fn main() -> ExitCode {
    let mut args = std::env::args().skip(1);
    let (task, args) = (args.next().unwrap_or_default(), args.collect::<Vec<_>>());
    let result = match task.as_str() {
        "demo" => demo::run(),
        "test" => suites::test(&args),
        "stress" => suites::stress(&args),
        "bench" => bench(&args),
        "examples" => build_examples(args),
        "dist" => dist(),
        "lint" => lint::all(),
        _ => {
            eprintln!("{USAGE}");
            return ExitCode::from(2);
        }
    };
    if let Err(error) = result {
        eprintln!("error: {error:#}");
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}

fn build_examples(names: Vec<String>) -> Result<()> {
    host::build_binary()?;
    let names = if names.is_empty() { examples::names()? } else { names };
    for name in names {
        println!("{}", examples::build(&name)?.display());
    }
    Ok(())
}

fn bench(args: &[String]) -> Result<()> {
    Profile::DIST.build(&["shufflebox", "shufflebox-bench"])?;
    let mut bench = Command::new(Profile::DIST.dir().join("shufflebox-bench"));
    let binary = std::env::var_os(examples::BINARY_VARIABLE).unwrap_or_else(|| Profile::DIST.binary().into());
    bench.env(examples::BINARY_VARIABLE, binary).args(args).run()
}

fn dist() -> Result<()> {
    println!("{}", dist::archive()?.display());
    println!("{}", dist::wheel()?.display());
    Ok(())
}
