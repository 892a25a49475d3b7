//! Times whole processes, and the plain reading and writing that no engine can avoid.

use std::fs::{self, File};
use std::io::{self, Read, Seek, Write};
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::mpsc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use shufflebox_tests::{children, peak_memory};

const SAMPLE_EVERY: Duration = Duration::from_millis(100);

/// The time and peak memory of one job on one engine.
#[derive(Clone, Debug, Default)]
pub struct Measured {
    pub seconds: f64,
    /// The sum of the peak resident memory of the process and of each of its children.
    pub peak_bytes: Option<u64>,
    pub stdout: String,
}

pub fn measure(command: &mut Command) -> Result<Measured> {
    let (stdout, stderr) = (tempfile::tempfile()?, tempfile::tempfile()?);
    command.stdin(Stdio::null()).stdout(stdout.try_clone()?).stderr(stderr.try_clone()?);
    // Flush an earlier program's dirty pages, so that writing them is not charged to this one.
    rustix::fs::sync();
    let start = Instant::now();
    let child = command.spawn().with_context(|| format!("cannot start {command:?}"))?;
    let (waited, seconds, sampled_bytes) = std::thread::scope(|threads| {
        let (running, ended) = mpsc::channel();
        let pid = child.id();
        let sampler = threads.spawn(move || sum_of_peaks(pid, &ended));
        let (waited, seconds) = (wait_with_usage(pid), start.elapsed().as_secs_f64());
        let _ = running.send(());
        (waited, seconds, sampler.join().expect("the sampler does not panic"))
    });
    let (status, usage) = waited?;
    ensure!(status == 0, "{command:?} failed:\n{}", content(stderr)?);
    Ok(Measured {
        seconds,
        peak_bytes: Some(sampled_bytes.max(u64::try_from(usage.ru_maxrss)? << 10)),
        stdout: content(stdout)?,
    })
}

/// Polls a process and its children until it ends, and returns the highest sum of their peak memory.
/// `ru_maxrss` would give only the largest of those peaks.
fn sum_of_peaks(pid: u32, ended: &mpsc::Receiver<()>) -> u64 {
    let mut most = 0;
    while ended.recv_timeout(SAMPLE_EVERY).is_err() {
        most = most.max(children(pid).into_iter().chain([pid]).filter_map(peak_memory).sum());
    }
    most
}

/// The run with the median time, out of at least `fewest_runs`.
pub fn median(fewest_runs: usize, mut once: impl FnMut() -> Result<Measured>) -> Result<Measured> {
    medians(fewest_runs, || Ok([once()?])).map(|[middle]| middle)
}

/// The median run of each of `N` programs. They take turns, so a change in the machine's speed affects them all.
/// Short runs are repeated more often, since they are noisier and cheap.
pub fn medians<const N: usize>(
    fewest_runs: usize,
    mut round: impl FnMut() -> Result<[Measured; N]>,
) -> Result<[Measured; N]> {
    let mut rounds = vec![round()?];
    let runs = fewest_runs.max(match rounds[0].iter().map(|it| it.seconds).fold(0.0, f64::max) {
        ..1.0 => 9,
        1.0..5.0 => 5,
        5.0..20.0 => 3,
        _ => 1,
    });
    while rounds.len() < runs {
        rounds.push(round()?);
    }
    Ok(std::array::from_fn(|index| {
        rounds.sort_by(|a, b| a[index].seconds.total_cmp(&b[index].seconds));
        rounds[runs / 2][index].clone()
    }))
}

fn wait_with_usage(pid: u32) -> Result<(i32, libc::rusage)> {
    let (pid, mut status) = (pid.try_into()?, 0);
    // SAFETY: `rusage` is made of integers, so zeros are a valid one.
    let mut usage: libc::rusage = unsafe { std::mem::zeroed() };
    // SAFETY: both pointers are to live values of the right types.
    let waited = unsafe { libc::wait4(pid, &mut status, 0, &mut usage) };
    ensure!(waited == pid, io::Error::last_os_error());
    Ok((status, usage))
}

fn content(mut file: File) -> Result<String> {
    file.rewind()?;
    Ok(io::read_to_string(file)?)
}

/// Reads all the files below a folder, which also brings them into the page cache.
pub fn read_all(folder: &Path) -> Result<()> {
    let mut buffer = vec![0; 1 << 20];
    for entry in fs::read_dir(folder)? {
        let path = entry?.path();
        if path.is_dir() {
            read_all(&path)?;
        } else {
            let mut file = File::open(path)?;
            while file.read(&mut buffer)? > 0 {}
        }
    }
    Ok(())
}

/// One thread reads the input, then writes and syncs as many bytes as the output has.
pub fn floor(input: &Path, output_bytes: u64, scratch: &Path) -> Result<Measured> {
    let mut block = vec![0; 1 << 20];
    fastrand::fill(&mut block);
    let mut output = tempfile::tempfile_in(scratch)?;
    rustix::fs::sync();
    let start = Instant::now();
    read_all(input)?;
    for written in (0..output_bytes).step_by(block.len()) {
        output.write_all(&block[..block.len().min((output_bytes - written).try_into()?)])?;
    }
    output.sync_all()?;
    Ok(Measured { seconds: start.elapsed().as_secs_f64(), ..Measured::default() })
}
