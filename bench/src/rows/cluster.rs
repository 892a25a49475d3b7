//! A coordinator and workers as processes of their own, on this machine.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;
use std::{fs, thread};

use anyhow::{Context, Result};
use rustix::process::{Pid, Signal, kill_process};
use shufflebox_protocol::api::JobStatus;
use shufflebox_protocol::ids::Phase;
use shufflebox_tests::{Cluster, block_on, children, status_field, wait_until};

use super::TINY;
use super::classic::{self, WORDCOUNT};
use super::sandbox::MAP_LOOP;
use crate::bench::{Bench, Work, job};
use crate::data::Data;
use crate::measure::{Measured, medians};
use crate::report::Figure;
use crate::report::Target::Times;

const TIME_SLICE: Duration = Duration::from_millis(10);

/// Where a cluster keeps the job's input and output.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Home {
    /// The default: all input and output passes through the coordinator.
    Served,
    /// In a folder that every worker sees.
    Mounted,
}

pub fn data(scale: f64) -> Vec<Data> {
    classic::ALL.map(|classic| classic.work(scale).data).into()
}

/// Starts a cluster with `cores` for each worker, uploads the data to `input`, and has the job compiled.
fn prepared(bench: &Bench, workers: usize, cores: usize, home: Home, work: Work) -> Result<Cluster> {
    let size = ["--cores".into(), cores.to_string(), "--total-memory".into(), format!("{}GiB", 2 * cores)];
    let builder = Cluster::builder().workers(workers).shared_cache();
    let cluster = builder.worker(move |worker| worker.args(&size)).start();
    if home == Home::Mounted {
        let mount = cluster.scratch.join("mount");
        fs::create_dir(&mount)?;
        cluster.command(["store", "add", "mount", &format!("file://{}", mount.display())]).ok();
        cluster.command(["tenant", "set", "default", "--home", "mount/home"]).ok();
    }
    cluster.put(bench.input(work.data)?, "input");
    cluster.write("empty", "");
    cluster.submit(job(work.job)?, "empty", "warm-up").ok();
    Ok(cluster)
}

pub fn classics(bench: &mut Bench) -> Result<()> {
    let cores = thread::available_parallelism()?.get().div_ceil(2);
    for classic in classic::ALL {
        let work = classic.work(bench.scale);
        let args = &[&*job(work.job)?];
        bench.warm_up(work, args)?;
        for (home, how) in [(Home::Served, "served home"), (Home::Mounted, "shared folder")] {
            let cluster = prepared(bench, 2, cores, home, work)?;
            let [local, submitted] = medians(bench.runs, || {
                Ok([bench.run_once(work, args)?, bench.submit_once(&cluster, work, args)?])
            })?;
            let title = format!("{}, on two workers, {how}", classic.title(bench.scale));
            bench.report.compare(&title, &submitted, "`run`", &local, Times(1.35));
        }
    }
    Ok(())
}

fn file_count(scale: f64) -> u64 {
    (50_000.0 * scale).ceil() as u64
}

pub fn many_files(scale: f64) -> Data {
    Data::Files(file_count(scale))
}

/// What each file costs when it comes through the coordinator.
pub fn small_files(bench: &mut Bench) -> Result<()> {
    let cores = thread::available_parallelism()?.get().div_ceil(2);
    let work = Work::new("wordcount", many_files(bench.scale));
    let local = bench.run(work, &[&job(work.job)?])?;
    let cluster = prepared(bench, 2, cores, Home::Served, work)?;
    let submitted = bench.submit(&cluster, work, &[&job(work.job)?])?;
    let title = format!("Word count, {} small files, on two workers, served home", file_count(bench.scale));
    bench.report.compare(&title, &submitted, "`run`", &local, Times(3.0));
    Ok(())
}

pub fn straggler(bench: &mut Bench) -> Result<()> {
    let work = WORDCOUNT.work(bench.scale);
    let (mut cluster, wasm) = (prepared(bench, 3, 1, Home::Served, work)?, job(work.job)?);
    let healthy = bench.submit(&cluster, work, &[&wasm])?;
    let fourth = cluster.add_worker(|worker| worker).pid();
    let hindered = while_slowed(fourth, || bench.submit(&cluster, work, &[&wasm]))?;
    let title = format!("{}, with one of four workers slowed tenfold", WORDCOUNT.title(bench.scale));
    bench.report.compare(&title, &hindered, "The other three alone", &healthy, Times(1.5));
    Ok(())
}

/// Lets a worker and its runners run for one time slice in ten.
fn while_slowed(pid: u32, work: impl FnOnce() -> Result<Measured>) -> Result<Measured> {
    let signal_all = move |signal| {
        let family = children(pid).into_iter().chain([pid]).filter_map(|pid| Pid::from_raw(pid as i32));
        // A runner may end at any moment.
        for pid in family {
            let _ = kill_process(pid, signal);
        }
    };
    thread::scope(|scope| {
        let (working, ended) = mpsc::channel::<()>();
        scope.spawn(move || {
            while ended.recv_timeout(TIME_SLICE) == Err(RecvTimeoutError::Timeout) {
                signal_all(Signal::STOP);
                thread::sleep(9 * TIME_SLICE);
                signal_all(Signal::CONT);
            }
        });
        let measured = work();
        drop(working);
        measured
    })
}

/// Times a small job from its submission to the start of its first map, while another tenant holds every core.
pub fn second_tenant(bench: &mut Bench) -> Result<()> {
    let cluster = prepared(bench, 2, 1, Home::Served, TINY)?;
    let (token, wasm) = (cluster.add_tenant("second"), job(TINY.job)?);
    let as_tenant = |args: &[&str]| cluster.command_as(&token, args);
    as_tenant(&["fs", "put"]).arg(bench.input(TINY.data)?).arg("input").ok();
    as_tenant(&["submit", &wasm, "--input", "input", "--output", "warm-up"]).ok();
    let endless = ["--param", "rounds=4000000000", "--split-size", "100", "--no-pack", "--detach"];
    let hog = cluster.submit(job(MAP_LOOP)?, "input", "never").args(endless).ok().line();
    wait_until("long tasks to fill the cluster", || {
        let status = cluster.status(&hog);
        assert!(!status.state.is_finished(), "the long job ended: {:?}", status.failure);
        let phases = status.stages.into_iter().flat_map(|stage| stage.phases);
        phases.map(|phase| phase.running).sum::<u32>() == 2
    });
    let status: JobStatus = as_tenant(&["submit", &wasm, "--input", "input", "--output", "output"]).json();
    let attempts = block_on(cluster.client_as(&token).attempts(status.id))?;
    let maps = attempts.iter().filter(|attempt| attempt.task.phase == Phase::Map);
    let started = maps.map(|attempt| attempt.started_at).min().context("no map ran")?;
    let wait = Figure::Seconds((started - status.submitted_at).as_seconds_f64());
    let title = "A second tenant's wait on a full cluster";
    bench.report.compare(title, wait, "The limit", Figure::Seconds(2.0), Times(1.0));
    Ok(())
}

/// Measures a runner's anonymous memory between jobs. The binary's pages are left out, since the worker shares them.
pub fn idle_runner(bench: &mut Bench) -> Result<()> {
    let cluster = prepared(bench, 1, 1, Home::Served, TINY)?;
    cluster.submit(job(TINY.job)?, "input", "output").ok();
    let runner = *cluster.workers[0].runners().first().context("the worker has no runner")?;
    let kib = status_field(runner, "RssAnon:").context("the runner has ended")?;
    bench.report.compare(
        "An idle runner",
        Figure::Bytes(kib << 10),
        "The limit",
        Figure::Bytes(20_000_000),
        Times(1.0),
    );
    Ok(())
}
