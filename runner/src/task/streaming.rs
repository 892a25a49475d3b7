//! Jobs made of plain WASI commands, which read and write lines as in Hadoop Streaming.
//!
//! A combiner command may print any lines, so it may be unable to read its own output. Each line therefore passes
//! through it only once. If the job has a reducer, the combiner runs in each map task, and the reducer merges what the
//! maps give. With no reducer, the combiner runs in the reduce task instead, where it has all of a key's lines, so that
//! the output does not depend on the number of maps.

mod lines;
mod pipes;

use std::sync::Arc;

use parking_lot::Mutex;
use shufflebox_protocol::counters::Counters;
use shufflebox_protocol::failure::{Failure, FailureKind, Result};
use shufflebox_storage::encoding::excerpt;
use twox_hash::XxHash3_64;
use wasmtime_wasi::WasiCtxBuilder;

use self::pipes::Pipes;
use super::find_bad_record::TaskInput;
use super::groups::GroupFeed;
use super::io::{Feed, TaskIo};
use super::programs::{StreamingProgram, StreamingPrograms};
use super::records::Rerun;
use super::sink::{ShuffleSink, Sink};
use super::{Task, sort_budget};
use crate::sandbox::{Content, FileTree, Stdin, Stdout, charge_host_time};
use crate::sort::{Merge, Run, reduce_fan_in};

/// How much of a failed command's stderr stands in for its stack.
const STDERR_LINES_SHOWN: usize = 30;

/// Runs the mapper once for each file, whose name is in its environment. If there is a reducer, the combiner follows.
pub fn map(
    task: &Arc<Task>,
    commands: &StreamingPrograms,
    input: &TaskInput,
    sink: impl Fn() -> Result<Sink>,
) -> Result<TaskIo> {
    let combiner = commands.combiner.as_ref().filter(|_| commands.reducer.is_some());
    let first_sink =
        if combiner.is_some() { ShuffleSink::sink(task, 1, sort_budget(&task.plan.spec))? } else { sink()? };
    let mut pipes = Pipes::new(TaskIo::new(task, (input.open)(Rerun::default())?, input.bytes, first_sink)?);
    while let Some(file) = pipes.next_file()? {
        pipes = run(&commands.mapper, pipes, Some(&file))?;
    }
    let mut io = pipes.io;
    let Some(combiner) = combiner else { return Ok(io) };

    // The combiner's output is partitioned and sorted afresh, so it may print keys in any order.
    sort_output_into_input(&mut io)?;
    io.sink = sink()?;
    let mapped = io.counters.clone();
    let mut io = run(combiner, Pipes::new(io), None)?.io;
    io.counters = Counters {
        combine_input_records: mapped.map_output_records,
        combine_output_records: io.counters.map_output_records - mapped.map_output_records,
        user: std::mem::take(&mut io.counters.user),
        ..mapped
    };
    Ok(io)
}

/// Runs the reducer on a partition. With no reducer, the sorted lines pass through, by way of the combiner if any.
pub fn reduce(task: &Arc<Task>, commands: &StreamingPrograms, runs: Vec<Run>) -> Result<TaskIo> {
    let budget = sort_budget(&task.plan.spec);
    let open = |merge_budget, sink| {
        let runs = reduce_fan_in(runs, merge_budget, &task.scratch)?;
        let bytes = runs.iter().map(Run::bytes).sum();
        TaskIo::new(task, sorted_lines(runs)?, bytes, sink).map(Pipes::new)
    };
    match (&commands.reducer, &commands.combiner) {
        (Some(reducer), _) => Ok(run(reducer, open(budget, Sink::Output)?, None)?.io),
        (None, None) => open(budget, Sink::Output)?.pass_through(),
        (None, Some(combiner)) => {
            let pipes = open(budget / 2, ShuffleSink::sink(task, 1, budget / 2)?)?;
            let mut io = run(combiner, pipes, None)?.io;
            io.counters = Counters {
                combine_input_records: io.counters.reduce_input_records,
                combine_output_records: io.counters.map_output_records,
                user: std::mem::take(&mut io.counters.user),
                ..Counters::default()
            };
            sort_output_into_input(&mut io)?;
            io.sink = Sink::Output;
            Pipes::new(io).pass_through()
        }
    }
}

/// Sorts the lines that were collected in a sink of one partition, and makes them the next command's input.
fn sort_output_into_input(io: &mut TaskIo) -> Result<()> {
    let collected = std::mem::replace(&mut io.sink, Sink::Closed);
    let sorted = super::map::sort(collected, None, &io.task.scratch, false)?;
    let (file, spills) = sorted.expect("the lines went to a sort buffer");
    io.feed = sorted_lines(vec![file.run(0)])?;
    io.counters.add(&spills);
    Ok(())
}

fn sorted_lines(runs: Vec<Run>) -> Result<Feed> {
    Ok(Feed::Groups(GroupFeed::new(Merge::new(runs)?, false, 0..0)))
}

fn run(program: &StreamingProgram, pipes: Pipes, file: Option<&str>) -> Result<Pipes> {
    let task = pipes.io.task.clone();
    let mut config = task.guest_config();
    // A task may run several commands, and they must not all draw the same random bytes.
    let ordinal = pipes.piece().map_or(u64::MAX, |piece| piece as u64);
    config.seed = XxHash3_64::oneshot_with_seed(config.seed, &ordinal.to_le_bytes());
    let files = program.bundled_files.overlaid_with(&side_files(&task)?);
    let shared = Arc::new(Mutex::new(pipes));
    let [stdin, stdout, stderr] = [(); 3].map(|()| shared.clone());
    let mut wasi = WasiCtxBuilder::new();
    wasi.stdin(Stdin(Arc::new(move |size| on_host(|| stdin.lock().read(size)))))
        .stdout(Stdout(Arc::new(move |bytes| on_host(|| stdout.lock().write(bytes)))))
        .stderr(Stdout(Arc::new(move |bytes| stderr.lock().write_stderr(bytes))))
        .args(&program.argv)
        .envs(&environment(&task, program, file));
    let outcome = program.command.run(config, files, &mut wasi);
    drop(wasi);
    let mut pipes = Arc::into_inner(shared).expect("the command's streams ended with it").into_inner();
    pipes.end_stderr()?;
    if let Err(mut failure) = outcome {
        if failure.kind == FailureKind::Guest {
            let on_file = pipes.file_shown().map(|file| format!(", on {file}")).unwrap_or_default();
            failure.message =
                failure.message.replacen("the job", &format!("the {}", program.argv[0]), 1) + &on_file;
            failure.stack = last_lines(&task.log.text()).or(failure.stack);
        }
        return Err(failure);
    }
    pipes.end_stdout()?;
    Ok(pipes)
}

fn side_files(task: &Task) -> Result<FileTree> {
    let files =
        task.side_files.iter().map(|(name, file)| (name.as_str().into(), Content::whole(file.clone())));
    FileTree::new(files).map_err(bad_side_file_name)
}

pub fn bad_side_file_name(error: anyhow::Error) -> Box<Failure> {
    FailureKind::Spec.because(format_args!("a streaming command opens a side file by its name, but {error}"))
}

/// Serves a command's read or write, and charges its time to the host in a profile.
fn on_host<T>(serve: impl FnOnce() -> T) -> T {
    let outcome = serve();
    charge_host_time();
    outcome
}

fn last_lines(text: &str) -> Option<String> {
    let lines: Vec<_> = text.lines().map(|line| excerpt(line.as_bytes(), 500)).collect();
    (!lines.is_empty()).then(|| lines[lines.len().saturating_sub(STDERR_LINES_SHOWN)..].join("\n"))
}

/// A command's environment, with Hadoop's variable names. As in Hadoop, each character of a parameter's name that is
/// not a letter or a digit becomes an underscore.
fn environment(task: &Task, program: &StreamingProgram, file: Option<&str>) -> Vec<(String, String)> {
    let name = |param: &String| param.replace(|c: char| !c.is_ascii_alphanumeric(), "_");
    let params = task.plan.spec.params.iter().map(|(param, value)| (name(param), value.clone()));
    let about_task = [
        ("mapreduce_task_ismap", Some((program.argv[0] != "reducer").to_string())),
        ("mapreduce_task_partition", Some(task.ask_index().to_string())),
        ("mapreduce_job_reduces", Some(task.stage().reducers.to_string())),
        ("mapreduce_map_input_file", file.map(Into::into)),
        ("map_input_file", file.map(Into::into)),
    ];
    params.chain(about_task.into_iter().filter_map(|(name, value)| Some((name.into(), value?)))).collect()
}
