//! Runs one piece of work on Shufflebox or a peer, and checks that all who run it give the same answer.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;
use shufflebox_tests::Cluster;
use tempfile::TempDir;
use xtask::examples;

use crate::answer::Answer;
use crate::data::Data;
use crate::measure::{self, Measured, measure, median, medians};
use crate::peers::{Assignment, Peer};
use crate::report::Report;

/// A Rust example and its input. The same job in another engine or language (a twin) must give the same output.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Work {
    pub job: &'static str,
    pub data: Data,
    /// The name of the same job in `bench/peers/`.
    pub twin: &'static str,
    /// What `shufflebox run` needs besides the job, the input and the output.
    pub flags: &'static [&'static str],
    /// The data's subfolders that the job reads as named inputs. With none, all of it is `--input`.
    pub tables: &'static [&'static str],
}

impl Work {
    /// A job that needs no flags, and whose twins have its name.
    pub const fn new(job: &'static str, data: Data) -> Self {
        Self { job, data, twin: job, flags: &[], tables: &[] }
    }

    fn command(&self, args: &[&str], input: &Path, output: &Path) -> Command {
        run_command(&[args, self.flags].concat(), self.tables, input, output)
    }
}

/// One run of the benchmarks: its settings, and what it has measured so far.
pub struct Bench {
    pub report: Report,
    pub scale: f64,
    pub runs: usize,
    folder: PathBuf,
    left_out: Vec<Peer>,
    answers: HashMap<Work, Answer>,
    /// Cached measurements, since several rows may need the same one. A peer of `None` is Shufflebox.
    measured: HashMap<(Work, Option<Peer>), Measured>,
}

impl Bench {
    pub fn new(folder: PathBuf, scale: f64, left_out: Vec<Peer>, runs: usize) -> Self {
        let (report, answers, measured) = Default::default();
        Self { report, scale, folder, left_out, runs, answers, measured }
    }

    /// Makes the data if it is missing, reads it to warm the page cache, and returns its folder.
    pub fn input(&self, data: Data) -> Result<PathBuf> {
        let folder = data.make(&self.folder.join("data"))?;
        measure::read_all(&folder)?;
        Ok(folder)
    }

    pub fn scratch(&self) -> Result<TempDir> {
        Ok(tempfile::tempdir_in(&self.folder)?)
    }

    /// `shufflebox run` with default settings.
    pub fn ours(&mut self, work: Work) -> Result<Measured> {
        if !self.measured.contains_key(&(work, None)) {
            let measured = self.run(work, &[&job(work.job)?])?;
            self.measured.insert((work, None), measured);
        }
        Ok(self.measured[&(work, None)].clone())
    }

    /// `shufflebox run ARGS`, with the job compiled beforehand.
    pub fn run(&mut self, work: Work, args: &[&str]) -> Result<Measured> {
        self.warm_up(work, args)?;
        median(self.runs, || self.run_once(work, args))
    }

    /// Has the job compiled, by running it on no input.
    pub fn warm_up(&self, work: Work, args: &[&str]) -> Result<()> {
        let empty = self.scratch()?;
        work.tables.iter().try_for_each(|table| std::fs::create_dir(empty.path().join(table)))?;
        measure(&mut work.command(args, empty.path(), &empty.path().join("output"))).map(drop)
    }

    pub fn run_once(&mut self, work: Work, args: &[&str]) -> Result<Measured> {
        let (input, scratch) = (self.input(work.data)?, self.scratch()?);
        let output = scratch.path().join("output");
        let measured = measure(&mut work.command(args, &input, &output))?;
        self.check(work, &output, "Shufflebox's output").map(|()| measured)
    }

    /// Measures [`Self::ours`] and [`Self::peer`] in alternating runs, and caches the results for them.
    pub fn take_turns(&mut self, peer: Peer, work: Work) -> Result<()> {
        if self.includes(peer) {
            let job = job(work.job)?;
            self.warm_up(work, &[&job])?;
            let [ours, theirs] =
                medians(self.runs, || Ok([self.run_once(work, &[&job])?, self.peer_once(peer, work)?]))?;
            self.measured.extend([((work, None), ours), ((work, Some(peer)), theirs)]);
        }
        Ok(())
    }

    /// Measures `shufflebox submit ARGS`. The cluster must already hold the data at the path `input`.
    pub fn submit(&mut self, cluster: &Cluster, work: Work, args: &[&str]) -> Result<Measured> {
        median(self.runs, || self.submit_once(cluster, work, args))
    }

    pub fn submit_once(&mut self, cluster: &Cluster, work: Work, args: &[&str]) -> Result<Measured> {
        let mut submit = Command::new(examples::binary());
        submit.env("SHUFFLEBOX_URL", cluster.url()).env("SHUFFLEBOX_TOKEN", &cluster.admin_token);
        let output = format!("output-{}", fastrand::u64(..));
        let measured = measure(submit.args(["submit", "--input", "input", "--output", &output]).args(args))?;
        let scratch = self.scratch()?;
        let local = scratch.path().join("output");
        cluster.command(["fs", "get", &output]).arg(&local).ok();
        cluster.command(["fs", "rm", "-r", &output]).ok();
        self.check(work, &local, "The cluster's output")?;
        let servers = cluster.workers.iter().chain([&cluster.coordinator]);
        Ok(Measured { peak_bytes: Some(servers.map(|server| server.peak_memory()).sum()), ..measured })
    }

    pub fn includes(&self, peer: Peer) -> bool {
        !self.left_out.contains(&peer)
    }

    /// Measures the work on a peer, or returns `None` if that peer is left out.
    pub fn peer(&mut self, peer: Peer, work: Work) -> Result<Option<Measured>> {
        if self.includes(peer) && !self.measured.contains_key(&(work, Some(peer))) {
            let measured = median(self.runs, || self.peer_once(peer, work))?;
            self.measured.insert((work, Some(peer)), measured);
        }
        Ok(self.measured.get(&(work, Some(peer))).cloned())
    }

    fn peer_once(&mut self, peer: Peer, work: Work) -> Result<Measured> {
        let (input, scratch) = (self.input(work.data)?, self.scratch()?);
        let output = scratch.path().join("output");
        let assignment =
            Assignment { job: work.twin, input: &input, output: &output, scratch: scratch.path() };
        let measured = measure(&mut peer.command(assignment)?)?;
        self.check(work, &output, &format!("{peer:?}'s output")).map(|()| measured)
    }

    /// Measures the I/O baseline: just reading the input, and writing as many bytes as `ours` did.
    pub fn floor(&mut self, work: Work) -> Result<Measured> {
        self.ours(work)?;
        measure::floor(&self.input(work.data)?, self.answers[&work].bytes, &self.folder)
    }

    /// Checks an output against the work's first output, which it remembers. A sort is checked against its input.
    fn check(&mut self, work: Work, output: &Path, whose: &str) -> Result<()> {
        let (answer, sorting) = (Answer::of(output)?, work.job == "sort");
        if !self.answers.contains_key(&work) {
            let expected = if sorting { Answer::of(&self.input(work.data)?)? } else { answer };
            self.answers.insert(work, expected);
        }
        self.answers[&work].check(&answer, sorting, whose)
    }
}

pub fn run_command(args: &[&str], tables: &[&str], input: &Path, output: &Path) -> Command {
    let mut run = Command::new(examples::binary());
    run.arg("run").args(args).arg("--output").arg(output);
    if tables.is_empty() {
        run.arg("--input").arg(input);
    }
    run.args(tables.iter().map(|name| format!("--named-input={name}={}", input.join(name).display())));
    run
}

/// Builds an example or a test's job, and returns its path.
pub fn job(name: &str) -> Result<String> {
    Ok(examples::build(name)?.display().to_string())
}
