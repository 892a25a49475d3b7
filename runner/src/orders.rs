//! Carries out each kind of [`Order`].

use std::sync::Arc;

use shufflebox_protocol::failure::{FailureKind, Result};
use shufflebox_protocol::ids::{JobId, Phase};
use shufflebox_protocol::plan::{PREVIOUS_STAGE, Piece, Split, TaskContext};
use shufflebox_protocol::spec::{JobSpec, Limits};
use shufflebox_protocol::store::InputFile;
use shufflebox_storage::concatenate_pairs;
use shufflebox_storage::input::{SplitReader, with_filter};
use shufflebox_storage::scratch::{ReadAt, Scratch, ScratchWriter, disk_failure};

use crate::link::{Link, WorkerFile, WorkerScratch};
use crate::message::{Ending, HandedFile, Order, Outcome, ScratchUse, TaskInput, TaskOrder};
use crate::sandbox::{self, Bundle, Log, Profile, not_runnable};
use crate::sort::{PartitionedFile, Run, block, merge_into_one, reduce_fan_in};
use crate::task::{self, Playback, Programs, RecordSource, SplitSource, Task, read_limits};
use crate::watchdog::cpu_time;
use crate::{inspect, job_cache};

impl Order {
    /// The limits of the order's job, or the defaults if the order has no job.
    pub fn limits(&self) -> Limits {
        match self {
            Self::Describe { spec, .. } => spec.limits,
            Self::Inspect { plan, .. } | Self::Concatenate { plan, .. } => plan.spec.limits,
            Self::Run(task) | Self::Record(task) => task.plan.spec.limits,
            _ => Limits::default(),
        }
    }
}

/// Does what a session was started for, on its thread.
pub fn carry_out(link: &Link, order: Order) -> Ending {
    let log = Log::new(order.limits().log_bytes);
    let profile = matches!(&order, Order::Run(task) if task.is_profiled).then(Profile::default);
    let outcome = match order {
        Order::Unbundle(upload, role) => with_bundle(link, upload, |bundle| match bundle.has_files() {
            true => write_file(link, |out| bundle.write_archive(out, role)),
            false => Ok(Outcome::NotBundled),
        }),
        Order::Compile(upload, role) => {
            with_bundle(link, upload, |bundle| write_file(link, |out| sandbox::compile(&bundle, role, out)))
        }
        Order::Check { runtime, offered } => task::check(link, runtime, offered).map(Outcome::Checked),
        Order::Describe { job, spec, sizes } => programs(link, job, &spec)
            .and_then(|programs| task::describe(&programs, &spec, &sizes, &link.watchdog, &log))
            .map(|description| Outcome::Described(description.into())),
        Order::Inspect { plan, inputs } => inspect::run(&plan, link, &inputs).map(Outcome::Inspected),
        Order::FindColumns { plan, filter, files } => {
            inspect::find_columns(link, &with_filter(&plan, &filter), &files).map(Outcome::FoundColumns)
        }
        Order::Preview(plan) => {
            plan.read(Arc::new(link.clone()), read_limits(&JobSpec::default())).map(Outcome::Previewed)
        }
        Order::Concatenate { plan, parts } => write_file(link, |out| concatenate(link, &plan, &parts, out)),
        Order::Restore { file, partitions, max_block_bytes } => {
            let restored =
                PartitionedFile::from_footer(link.file(file), partitions as usize, max_block_bytes);
            let damaged = || FailureKind::Input.because("the kept output of the map is damaged");
            restored.map(|restored| Outcome::Restored(restored.with_file(|_| ()))).ok_or_else(damaged)
        }
        Order::Run(order) => run(link, *order, &log, profile.as_ref()),
        Order::Record(order) => record(link, *order),
    };
    let profile = profile.map(|profile| profile.take()).unwrap_or_default();
    Ending { outcome, cpu_time: cpu_time(), log: log.text(), profile }
}

fn temporary(link: &Link) -> Scratch {
    Arc::new(WorkerScratch(link.clone(), ScratchUse::Temporary))
}

/// Calls `write` to fill a new scratch file, and hands the file to the worker as the outcome.
fn write_file(link: &Link, write: impl FnOnce(&mut dyn ScratchWriter) -> Result<()>) -> Result<Outcome> {
    let mut out = temporary(link).create()?;
    write(&mut *out)?;
    Ok(Outcome::Wrote(WorkerFile::leave_to_worker(&out.finish()?)))
}

fn with_bundle(
    link: &Link,
    upload: HandedFile,
    act: impl FnOnce(Bundle) -> Result<Outcome>,
) -> Result<Outcome> {
    let mut wasm = vec![0; upload.size as usize];
    link.file(upload).read_at(0, &mut wasm).map_err(disk_failure)?;
    act(Bundle::parse(&wasm).map_err(not_runnable)?)
}

fn programs(link: &Link, job: JobId, spec: &JobSpec) -> Result<Arc<Programs>> {
    job_cache::get(job).programs(|| Programs::load(spec, |digest, role| sandbox::load(link, digest, role)))
}

fn concatenate(
    link: &Link,
    plan: &TaskContext,
    parts: &[InputFile],
    out: &mut dyn ScratchWriter,
) -> Result<()> {
    let pieces = parts.iter().map(|part| Piece::new(PREVIOUS_STAGE, part, 0..part.size)).collect();
    let (files, split) = (Arc::new(link.clone()), Split::new(pieces).into());
    concatenate_pairs(SplitReader::new(files, &plan.inputs, split, read_limits(&plan.spec)), |bytes| {
        out.write(bytes)
    })
}

fn run(link: &Link, order: TaskOrder, log: &Log, profile: Option<&Profile>) -> Result<Outcome> {
    let TaskOrder { plan, id, input, side_files, boundaries, compress_map_output, .. } = order;
    let job = job_cache::get(plan.job);
    let task = Arc::new(Task {
        programs: programs(link, plan.job, &plan.spec)?,
        plan,
        id,
        label: match &input {
            TaskInput::Split(split) | TaskInput::RecordedSplit(split, _) => split.label.clone(),
            TaskInput::Runs(_) | TaskInput::RecordedRuns(_) => None,
        },
        link: link.clone(),
        side_files: side_files.into_iter().map(|(name, file)| (name, link.file(file))).collect(),
        boundaries,
        scratch: temporary(link),
        sort_memory: job.sort_memory.clone(),
        compress_map_output,
        log: log.clone(),
        asked: Default::default(),
    });
    let map = |split: &Split, open: &dyn Fn() -> Box<dyn RecordSource>| match id.phase {
        Phase::Sample => task.sample(split, open),
        _ => task.map(split, open).map(|report| Outcome::Ran(report.into())),
    };
    Profile::record(profile, || match input {
        TaskInput::Split(split) => {
            map(&split, &|| Box::new(SplitSource::of_task(link, &task.plan, id, split.clone())))
        }
        TaskInput::RecordedSplit(split, file) => map(&split, &|| Box::new(Playback::new(link.file(file)))),
        TaskInput::Runs(runs) => {
            task.reduce(link.open_runs(runs, task.plan.spec.memory)).map(|report| Outcome::Ran(report.into()))
        }
        TaskInput::RecordedRuns(file) => {
            let largest_block = block::max_bytes(task::largest_pair(&task.plan.spec));
            let (range, if_damaged) = (0..file.size, FailureKind::Input);
            let run: Run = Run { file: link.file(file), range, largest_block, if_damaged };
            task.reduce_merged(run).map(|report| Outcome::Ran(report.into()))
        }
    })
}

fn record(link: &Link, TaskOrder { plan, id, input, .. }: TaskOrder) -> Result<Outcome> {
    match input {
        TaskInput::Split(split) => {
            write_file(link, |out| task::record(&mut SplitSource::of_task(link, &plan, id, split), out))
        }
        TaskInput::Runs(runs) => {
            let scratch = temporary(link);
            let runs = link.open_runs(runs, plan.spec.memory);
            let runs = reduce_fan_in(runs, task::sort_budget(&plan.spec), &scratch)?;
            Ok(Outcome::Wrote(WorkerFile::leave_to_worker(&merge_into_one(runs, &scratch)?.file)))
        }
        TaskInput::RecordedSplit(..) | TaskInput::RecordedRuns(_) => unreachable!("it is recorded already"),
    }
}
