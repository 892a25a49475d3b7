//! What the sandbox costs word count's map function.

use std::process::Command;

use anyhow::Result;
use xtask::shell::Run;
use xtask::tools::{guest_cargo, guest_target_dir};

use super::megabytes;
use crate::bench::{Bench, job, run_command};
use crate::data::Data;
use crate::measure::{measure, median};
use crate::report::{Figure, Target};

/// A test job that holds its text in memory, and maps it as many times as its parameter `rounds` says.
pub const MAP_LOOP: &str = "map-loop";
const MEGABYTES: u64 = 40;
const ROUNDS: u64 = 25;

pub fn text(scale: f64) -> Data {
    Data::Text(megabytes(MEGABYTES, scale))
}

pub fn map_function(bench: &mut Bench) -> Result<()> {
    let (input, scratch, wasm) = (bench.input(text(bench.scale))?, bench.scratch()?, job(MAP_LOOP)?);
    let sandboxed = further_rounds(bench.runs, |rounds| {
        // Give the guest enough memory for both the text and the combining table, as the native run has.
        let room = ["--split-size", "1TiB", "--memory", "2GiB"];
        let args = [&*wasm, "--overwrite", "--param", &format!("rounds={rounds}")];
        run_command(&[args, room].concat(), &[], &input, &scratch.path().join("output"))
    })?;
    guest_cargo("tests/jobs")?
        .args(["build", "--release", "--package", MAP_LOOP, "--example", "native"])
        .run_to_stderr()?;
    let native = further_rounds(bench.runs, |rounds| {
        let mut program = Command::new(guest_target_dir().join("release/examples/native"));
        program.arg(input.join("text.txt")).arg(rounds.to_string());
        program
    })?;
    let title =
        format!("Word count's map function, {}", Figure::Bytes(megabytes(MEGABYTES * ROUNDS, bench.scale)));
    bench.report.compare(&title, sandboxed, "The same code, native", native, Target::Times(1.4));
    Ok(())
}

/// The time that `ROUNDS` more rounds add, which leaves out reading, shuffling and writing.
fn further_rounds(runs: usize, command: impl Fn(u64) -> Command) -> Result<Figure> {
    let seconds = |rounds| median(runs, || measure(&mut command(rounds))).map(|measured| measured.seconds);
    // The very first run also compiles.
    measure(&mut command(0))?;
    Ok(Figure::Seconds(seconds(1 + ROUNDS)? - seconds(1)?))
}
