//! Jobs made of plain WASI commands, which read and write lines as in Hadoop Streaming.

mod lines;
mod pipes;

use std::sync::Arc;

use parking_lot::Mutex;
use shufflebox_protocol::counters::Counters;
use shufflebox_protocol::failure::{FailureKind, Fallible};
use shufflebox_protocol::ids::Phase;
use shufflebox_storage::encoding::excerpt;
use tokio::task::block_in_place;
use wasmtime_wasi::WasiCtxBuilder;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use self::pipes::Pipes;
use super::Task;
use super::blame::Input;
use super::groups::GroupFeed;
use super::ports::{Feed, Ports};
use super::programs::{Commands, Program};
use super::records::Rerun;
use super::sink::{Partitioned, Sink};
use crate::sandbox::{Stdin, Stdout};
use crate::sort::Merge;

/// How much of a failed command's stderr stands in for its stack.
const STDERR_LINES_SHOWN: usize = 30;

/// Runs the mapper once for each file, whose name is in its environment, and then the combiner.
pub fn map(
    task: &Arc<Task>,
    commands: &Commands,
    input: &Input,
    sink: impl Fn() -> Fallible<Sink>,
) -> Fallible<Ports> {
    let first_sink = if commands.combiner.is_some() { Partitioned::sink(task, 1)? } else { sink()? };
    let mut pipes = Pipes::new(Ports::new(task, (input.open)(Rerun::default())?, input.bytes, first_sink)?);
    while let Some(file) = pipes.next_file()? {
        pipes = run(&commands.mapper, pipes, Some(&file))?;
    }
    let mut ports = pipes.ports;
    let Some(combiner) = &commands.combiner else { return Ok(ports) };

    // Its output is partitioned and sorted afresh, so it may print keys in any order.
    let collected = std::mem::replace(&mut ports.sink, Sink::Closed);
    let Some((sorted, spills)) = super::map::sort(collected, None, &task.scratch, false)? else {
        return Ok(ports);
    };
    ports.feed = Feed::Groups(GroupFeed::new(Merge::new([sorted.run(0)])?, false, 0..0));
    ports.sink = sink()?;
    let mapped = ports.counters.clone();
    let mut ports = run(combiner, Pipes::new(ports), None)?.ports;
    ports.counters = Counters {
        combine_input_records: mapped.map_output_records,
        combine_output_records: ports.counters.map_output_records - mapped.map_output_records,
        user: std::mem::take(&mut ports.counters.user),
        ..mapped
    };
    ports.counters.add(&spills);
    Ok(ports)
}

/// With no reducer, the sorted lines pass through.
pub fn reduce(reducer: Option<&Program>, ports: Ports) -> Fallible<Ports> {
    match reducer {
        Some(reducer) => Ok(run(reducer, Pipes::new(ports), None)?.ports),
        None => Pipes::new(ports).pass_through(),
    }
}

fn run(program: &Program, pipes: Pipes, file: Option<&str>) -> Fallible<Pipes> {
    let task = pipes.ports.task.clone();
    let mut conditions = task.conditions();
    // A task's runs must not all draw the same random bytes.
    let ordinal = pipes.piece().map_or(u64::MAX, |piece| piece as u64);
    conditions.seed = xxh3_64_with_seed(&ordinal.to_le_bytes(), conditions.seed);
    let shared = Arc::new(Mutex::new(pipes));
    let [stdin, stdout, stderr] = [(); 3].map(|()| shared.clone());
    let mut wasi = WasiCtxBuilder::new();
    // WASI calls these from inside the runtime, and they may have to wait for a store.
    wasi.stdin(Stdin(Arc::new(move |size| block_in_place(|| stdin.lock().read(size)))))
        .stdout(Stdout(Arc::new(move |bytes| block_in_place(|| stdout.lock().write(bytes)))))
        .stderr(Stdout(Arc::new(move |bytes| stderr.lock().write_stderr(bytes))))
        .args(&program.argv)
        .envs(&environment(&task, file));
    let outcome = program.command.run(conditions, &mut wasi);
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

fn last_lines(text: &str) -> Option<String> {
    let lines: Vec<_> = text.lines().map(|line| excerpt(line.as_bytes(), 500)).collect();
    (!lines.is_empty()).then(|| lines[lines.len().saturating_sub(STDERR_LINES_SHOWN)..].join("\n"))
}

/// Hadoop's names, and its rule that what is not a letter or a digit becomes an underscore.
fn environment(task: &Task, file: Option<&str>) -> Vec<(String, String)> {
    let name = |param: &String| param.replace(|c: char| !c.is_ascii_alphanumeric(), "_");
    let params = task.plan.spec.params.iter().map(|(param, value)| (name(param), value.clone()));
    let about_task = [
        ("mapreduce_task_ismap", Some((task.id.phase == Phase::Map).to_string())),
        ("mapreduce_task_partition", Some(task.id.index.to_string())),
        ("mapreduce_job_reduces", Some(task.stage().reducers.to_string())),
        ("mapreduce_map_input_file", file.map(Into::into)),
        ("map_input_file", file.map(Into::into)),
    ];
    params.chain(about_task.into_iter().filter_map(|(name, value)| Some((name.into(), value?)))).collect()
}
