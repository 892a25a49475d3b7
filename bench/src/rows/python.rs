//! Jobs in Python: how fast they run, and how soon after an edit.

use std::fs;

use anyhow::Result;
use xtask::shell::root;

use super::languages::{TEXT_MEGABYTES, wordcount};
use super::{TINY, tables};
use crate::bench::{Bench, Work, job, run_command};
use crate::data::Data;
use crate::measure::{measure, median};
use crate::peers::Peer;
use crate::report::Target::{self, OneIn, Times};

const Q1_ROWS: f64 = 3e6;

pub fn data(scale: f64) -> Vec<Data> {
    vec![wordcount("Python", TEXT_MEGABYTES, scale).1.data, q1(scale).1.data, TINY.data]
}

pub fn all(bench: &mut Bench) -> Result<()> {
    edit_and_run(bench)?;

    let (title, work) = wordcount("Python", TEXT_MEGABYTES, bench.scale);
    let (rust, python) = (bench.ours(work)?, bench.run(work, &[&job("wordcount-python")?])?);
    bench.report.compare(&title, &python, "Rust", &rust, Target::None);
    if let Some(pyspark) = bench.peer(Peer::PySpark, work)? {
        bench.report.compare(&title, &python, "PySpark", &pyspark, Times(0.5));
    }
    on_one_core(bench, &title, work, "wordcount-python", Times(1.5))?;

    let (title, work) = q1(bench.scale);
    on_one_core(bench, &title, work, "pricing-python", Times(2.5))?;
    on_one_core(bench, &format!("{title}, as a dataset"), work, "tpch-python", Target::None)
}

fn q1(scale: f64) -> (String, Work) {
    let rows = (Q1_ROWS * scale).round();
    (format!("TPC-H Q1 in Python, {} million rows", rows / 1e6), (tables::TPCH_Q1.work)(rows as u64))
}

fn on_one_core(bench: &mut Bench, title: &str, work: Work, example: &str, target: Target) -> Result<()> {
    let (title, ours) = (format!("{title}, one core"), bench.run(work, &[&job(example)?, "--cores", "1"])?);
    bench.report.add(&title, &ours);
    if let Some(native) = bench.peer(Peer::CPython, work)? {
        bench.report.compare(&title, &ours, "CPython", &native, target);
    }
    Ok(())
}

/// Changes a project's source before each run of it.
fn edit_and_run(bench: &mut Bench) -> Result<()> {
    let (title, input) = ("Editing a Python job and running it", bench.input(TINY.data)?);
    let (project, source) =
        (bench.scratch()?, fs::read_to_string(root().join("examples/wordcount-python/job.py"))?);
    let once = || {
        fs::write(project.path().join("job.py"), format!("{source}EDIT = {}\n", fastrand::u64(..)))?;
        let output = bench.scratch()?;
        measure(&mut run_command(
            &[&project.path().to_string_lossy()],
            &[],
            &input,
            &output.path().join("out"),
        ))
    };
    // The first run may have to build the runtime.
    once()?;
    let ours = median(bench.runs, once)?;
    bench.report.add(title, &ours);
    if let Some(hadoop) = bench.peer(Peer::Hadoop, TINY)? {
        bench.report.compare(title, &ours, "Hadoop", &hadoop, OneIn(3));
    }
    Ok(())
}
