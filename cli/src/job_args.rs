//! What `run` and `submit` have in common: a job, and the flags that make its spec.

mod flags;
mod side_file;

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use shufflebox_protocol::api::{JobState, JobStatus};
use shufflebox_protocol::client::{Client, SubmitRequest};
use shufflebox_protocol::ids::Digest;
use shufflebox_protocol::spec::{JobSpec, StreamingCommand};

use self::flags::{InputFlags, OutputFlags, RunningFlags};
pub use self::flags::{moment, name_and_value, set};
use crate::process::prefer_huge_pages;
use crate::project::{Project, build_script};
use crate::terminal::Out;
use crate::{WrongUsage, report};

// The job to run, and all the flags that make its spec.
#[derive(clap::Args)]
pub struct JobArgs {
    /// A .wasm file, or a project folder to build
    #[arg(required_unless_present_any = ["mapper", "spec", "input"])]
    job: Option<PathBuf>,
    /// Read the job's settings from a TOML file. Flags override them
    #[arg(long, value_name = "FILE")]
    spec: Option<PathBuf>,
    /// Print the stages, splits and reducers, check the inputs' columns, and run nothing. It needs no --output
    #[arg(long)]
    plan: bool,
    /// Show no progress and no summary
    #[arg(long, short)]
    pub quiet: bool,
    #[command(flatten)]
    input: InputFlags,
    #[command(flatten)]
    output: OutputFlags,
    #[command(flatten)]
    running: RunningFlags,
    #[command(flatten)]
    streaming: StreamingFlags,
}

// The commands of a job in streaming mode.
#[derive(clap::Args)]
#[command(next_help_heading = "Streaming mode")]
struct StreamingFlags {
    /// In place of JOB: a WASI command or a .py script that reads lines, and writes lines of key, tab and value
    #[arg(long, value_name = "FILE", conflicts_with = "job")]
    mapper: Option<PathBuf>,
    /// A command or a script that merges a mapper's sorted lines
    #[arg(long, value_name = "FILE", requires = "mapper", conflicts_with = "job")]
    combiner: Option<PathBuf>,
    /// A command or a script that reads a partition's sorted lines
    #[arg(long, value_name = "FILE", requires = "mapper", conflicts_with = "job")]
    reducer: Option<PathBuf>,
    /// An argument for the mapper. Repeat it for more
    #[arg(long, value_name = "ARG", requires = "mapper", conflicts_with = "job", allow_hyphen_values = true)]
    mapper_arg: Vec<String>,
    /// An argument for the combiner
    #[arg(
        long,
        value_name = "ARG",
        requires = "combiner",
        conflicts_with = "job",
        allow_hyphen_values = true
    )]
    combiner_arg: Vec<String>,
    /// An argument for the reducer
    #[arg(
        long,
        value_name = "ARG",
        requires = "reducer",
        conflicts_with = "job",
        allow_hyphen_values = true
    )]
    reducer_arg: Vec<String>,
}

impl JobArgs {
    /// Makes the request that submits the job. If the job is a project, it is built first.
    pub fn submission(self) -> Result<SubmitRequest> {
        let mut spec = self.spec.as_deref().map(read_spec).transpose()?.unwrap_or_default();
        self.input.apply(&mut spec)?;
        self.output.apply(&mut spec);
        self.running.apply(&mut spec)?;
        spec.plan_only |= self.plan;
        let has_input = !(spec.input.is_empty() && spec.named_inputs.is_empty());
        ensure!(has_input, WrongUsage("the job has no input: give --input"));
        let needs_output = spec.output.is_empty() && !spec.plan_only;
        ensure!(!needs_output, WrongUsage("the job has no output folder: give --output"));

        let code = self.job.as_deref().or(self.streaming.mapper.as_deref());
        let file_name = code.and_then(file_name).unwrap_or_default();
        let mut submission = SubmitRequest { spec, file_name, ..SubmitRequest::default() };
        if let Some(job) = &self.job {
            (submission.spec.component, submission.component) = load(job, self.quiet)?;
            submission.spec.streaming = None;
        }
        self.streaming.apply(&mut submission, self.quiet)?;
        let SubmitRequest { spec, component, .. } = &submission;
        let has_code = component.is_some() || spec.component.is_some() || spec.streaming.is_some();
        let no_job =
            "there is no job: give a .wasm file or a project folder before --input, or give --mapper";
        ensure!(has_code, WrongUsage(no_job));
        Ok(submission)
    }
}

impl StreamingFlags {
    fn apply(self, submission: &mut SubmitRequest, quiet: bool) -> Result<()> {
        let Some(mapper) = &self.mapper else { return Ok(()) };
        submission.spec.component = None;
        let streaming = submission.spec.streaming.get_or_insert_default();
        let mut commands = CommandLoader { uploads: BTreeMap::new(), quiet };
        submission.mapper = commands.set(&mut streaming.mapper, mapper, self.mapper_arg)?;
        if let Some(path) = &self.combiner {
            submission.combiner =
                commands.set(streaming.combiner.get_or_insert_default(), path, self.combiner_arg)?;
        }
        if let Some(path) = &self.reducer {
            submission.reducer =
                commands.set(streaming.reducer.get_or_insert_default(), path, self.reducer_arg)?;
        }
        Ok(())
    }
}

/// Reads or builds a streaming job's commands. A script carries a whole interpreter, so a path that is given for
/// several roles is built and uploaded once.
struct CommandLoader<'a> {
    uploads: BTreeMap<&'a Path, Bytes>,
    quiet: bool,
}

impl<'a> CommandLoader<'a> {
    /// Fills in `command`, and returns its component's bytes if they still have to be uploaded.
    fn set(
        &mut self,
        command: &mut StreamingCommand,
        path: &'a Path,
        args: Vec<String>,
    ) -> Result<Option<Bytes>> {
        let is_script = path.extension().is_some_and(|ending| ending == "py") && !path.is_dir();
        let (digest, upload) = match self.uploads.get(path) {
            Some(uploaded) => (Some(Digest::of(uploaded)), None),
            None if is_script => (None, Some(build_script(path)?.into())),
            None => load(path, self.quiet)?,
        };
        self.uploads.extend(upload.clone().map(|bytes| (path, bytes)));
        command.component = digest;
        if !args.is_empty() {
            command.args = args;
        }
        Ok(upload)
    }
}

/// The name of the job's file or folder. A folder's path is resolved first, since it may be `.` or `..`.
fn file_name(job: &Path) -> Option<String> {
    let path = if job.is_dir() { job.canonicalize().ok()? } else { job.into() };
    Some(path.file_name()?.to_string_lossy().into_owned())
}

/// Either the digest of a stored component, or the bytes of a new one.
fn load(job: &Path, quiet: bool) -> Result<(Option<Digest>, Option<Bytes>)> {
    match job.to_string_lossy().parse() {
        Ok(digest) if !job.exists() => Ok((Some(digest), None)),
        _ => Ok((None, Some(read_component(job, quiet)?))),
    }
}

/// A .wasm file, or what a project builds into.
pub fn read_component(job: &Path, quiet: bool) -> Result<Bytes> {
    let path = if job.is_dir() { Project::open(job)?.build(quiet)? } else { job.into() };
    let unreadable = || format!("cannot read {}", path.display());
    let (mut file, mut bytes) = (File::open(&path).with_context(unreadable)?, Vec::new());
    // The start is enough to refuse a data file that was given by mistake, however large.
    file.by_ref().take(4).read_to_end(&mut bytes).with_context(unreadable)?;
    ensure!(
        bytes == b"\0asm",
        "{} is not WebAssembly: a job is a .wasm file or a project folder",
        path.display()
    );
    bytes.try_reserve(file.metadata().with_context(unreadable)?.len() as usize).with_context(unreadable)?;
    prefer_huge_pages(bytes.spare_capacity_mut());
    file.read_to_end(&mut bytes).with_context(unreadable)?;
    Ok(bytes.into())
}

fn read_spec(path: &Path) -> Result<JobSpec> {
    let read = || -> Result<JobSpec> {
        let mut table: toml::Table = fs::read_to_string(path)?.parse()?;
        // TOML has a type of its own for times, and the spec takes text.
        if let Some(start_time @ toml::Value::Datetime(_)) = table.get_mut("start_time") {
            *start_time = start_time.as_datetime().map(ToString::to_string).unwrap_or_default().into();
        }
        Ok(table.try_into()?)
    };
    read().with_context(|| format!("cannot read the spec {}", path.display()))
}

/// Reports the end of a job that was submitted with this spec.
pub async fn conclude(
    client: &Client,
    spec: &JobSpec,
    status: JobStatus,
    out: Out,
    quiet: bool,
) -> Result<ExitCode> {
    if spec.plan_only && status.state == JobState::Succeeded {
        report::plan(client, status, out).await
    } else {
        report::finish(&status, out, quiet)
    }
}
