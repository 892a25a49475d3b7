//! Jobs that run again every day: `--incremental` beside a plain run.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;
use tempfile::TempDir;

use super::megabytes;
use crate::answer::Answer;
use crate::bench::{Bench, job, run_command};
use crate::data::{Data, day_folder};
use crate::measure::{Measured, measure, median};
use crate::report::Target::{self, OneIn, Times};

const DAYS: u32 = 100;

pub fn days(scale: f64) -> Data {
    Data::Days(DAYS, megabytes(10, scale))
}

pub fn hundred_days(bench: &mut Bench) -> Result<()> {
    for (title, example) in [("Sums of 100 days", "sales"), ("100 days to a folder each", "daily-sales")] {
        let pipeline = Pipeline::new(bench, example, DAYS)?;
        let plain = median(bench.runs, || pipeline.run_afresh("plain", &[]))?;
        let first = median(bench.runs, || pipeline.run_afresh("out", &["--incremental"]))?;
        let after = |undo: &dyn Fn() -> Result<()>, change: &dyn Fn() -> Result<()>| {
            median(bench.runs, || pipeline.run_after(undo, change))
        };
        let runs = [
            ("the first run", first, Times(1.25)),
            ("a day added", after(&|| pipeline.remove_day(DAYS), &|| pipeline.add_day(DAYS, 0))?, OneIn(8)),
            ("a day corrected", after(&|| pipeline.add_day(50, 1), &|| pipeline.add_day(50, 2))?, OneIn(8)),
            (
                "the oldest day removed",
                after(&|| pipeline.add_day(0, 0), &|| pipeline.remove_day(0))?,
                OneIn(8),
            ),
            ("nothing changed", after(&|| Ok(()), &|| Ok(()))?, OneIn(20)),
        ];
        pipeline.check()?;
        for (what, measured, target) in runs {
            bench.report.compare(
                &format!("{title}, incremental: {what}"),
                &measured,
                "A plain run",
                &plain,
                target,
            );
        }
    }
    Ok(())
}

pub fn thousand_days(bench: &mut Bench) -> Result<()> {
    let (pipeline, day) = (Pipeline::new(bench, "sales", 10 * DAYS)?, 10 * DAYS);
    let plain = pipeline.run_afresh("plain", &[])?;
    let added = median(bench.runs, || {
        pipeline.run_after(&|| pipeline.remove_day(day), &|| pipeline.add_day(day, 0))
    })?;
    bench.report.compare(
        "Sums of 1,000 days, incremental: a day added",
        &added,
        "A plain run",
        &plain,
        Target::None,
    );
    pipeline.check()
}

/// A job, and an input of its own whose days can come and go.
struct Pipeline {
    component: String,
    /// The folder of generated days. The input's files are hard links to its files, or copies of them.
    source: PathBuf,
    scratch: TempDir,
}

impl Pipeline {
    fn new(bench: &Bench, example: &str, count: u32) -> Result<Self> {
        let pipeline = Self {
            component: job(example)?,
            source: bench.input(days(bench.scale))?,
            scratch: bench.scratch()?,
        };
        for day in 0..count {
            fs::create_dir_all(pipeline.folder(day))?;
            fs::hard_link(pipeline.source_file(day), pipeline.folder(day).join("sales.csv"))?;
        }
        // This compiles the job.
        measure(&mut pipeline.command("plain", &["--plan"]))?;
        Ok(pipeline)
    }

    fn folder(&self, day: u32) -> PathBuf {
        self.scratch.path().join("input").join(day_folder(day))
    }

    fn source_file(&self, day: u32) -> PathBuf {
        self.source.join(day_folder(day % DAYS)).join("sales.csv")
    }

    /// Gives `day` a copy of the sales of day `like`. A new hard link would change the file's ctime, and so the
    /// version of every input file that links to it.
    fn add_day(&self, day: u32, like: u32) -> Result<()> {
        let draft = self.scratch.path().join("draft");
        fs::copy(self.source_file(like), &draft)?;
        fs::create_dir_all(self.folder(day))?;
        Ok(fs::rename(draft, self.folder(day).join("sales.csv"))?)
    }

    fn remove_day(&self, day: u32) -> Result<()> {
        remove(&self.folder(day))
    }

    fn command(&self, output: &str, flags: &[&str]) -> std::process::Command {
        let (input, output) = (self.scratch.path().join("input"), self.scratch.path().join(output));
        run_command(&[&[&*self.component], flags].concat(), &[], &input, &output)
    }

    fn run_afresh(&self, output: &str, flags: &[&str]) -> Result<Measured> {
        remove(&self.scratch.path().join(output))?;
        measure(&mut self.command(output, flags))
    }

    /// Calls `undo` and runs the job incrementally, then calls `change` and times a second incremental run.
    fn run_after(&self, undo: &dyn Fn() -> Result<()>, change: &dyn Fn() -> Result<()>) -> Result<Measured> {
        let run = || measure(&mut self.command("out", &["--incremental"]));
        undo().and_then(|()| run())?;
        change().and_then(|()| run())
    }

    /// Checks the incremental output against a plain run's on the input as it is now.
    fn check(&self) -> Result<()> {
        self.run_afresh("plain", &[])?;
        let answer = |output| Answer::of_rows_below(&self.scratch.path().join(output));
        answer("plain")?.check(&answer("out")?, false, "The incremental output")
    }
}

fn remove(folder: &Path) -> Result<()> {
    if folder.exists() {
        fs::remove_dir_all(folder)?;
    }
    Ok(())
}
