//! All that one attempt writes to the output's store.

mod staging;

use std::collections::BTreeSet;
use std::io::{self, BufRead};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use shufflebox_protocol::failure::{FailureKind, Place, Result};
use shufflebox_protocol::format::{Compression, OutputFormat};
use shufflebox_protocol::graph::MAIN_OUTPUT;
use shufflebox_protocol::ids::{AttemptId, Phase, TaskId};
use shufflebox_protocol::plan::TaskContext;
use shufflebox_protocol::spec::Limit;
use shufflebox_protocol::store::StagedFile;

use self::staging::AttemptStaging;
use super::deferred::Deferred;
use super::encoder::{Encoder, Layout};
use super::sink::{self, Allowance};
use super::{names, partitions};
use crate::batch::BinaryColumnRef;
use crate::encoding::ExpansionLimit;
use crate::encoding::key::KeyReader;
use crate::encoding::value::Token;
use crate::pairs::block::Block;
use crate::scratch_folder::ScratchFolder;
use crate::{Stores, path};

/// What a finished attempt has staged.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Written {
    /// The files for the job's output folder.
    pub files: Vec<StagedFile>,
    /// The file for later stages.
    pub stage_output: Option<StagedFile>,
    /// The copy of a map's output for the shuffle.
    pub map_output: Option<StagedFile>,
    /// The records in the job's outputs, without the lists of skipped records.
    pub records: u64,
    /// The bytes of those same files.
    pub bytes: u64,
}

/// The writer of one attempt's files.
///
/// It blocks, so it needs a thread of its own that has entered a tokio runtime. Unless it is finished, it leaves nothing.
pub struct TaskOutput {
    plan: Arc<TaskContext>,
    task: TaskId,
    label: Option<String>,
    map_output: Option<StagedFile>,
    /// The output that the task's stage writes. None if it writes for later stages.
    own_output: Option<String>,
    /// Where [`Self::write`] goes, and how many pairs went there. A mapper that shuffles has none.
    main: Option<(Box<dyn Encoder>, u64)>,
    /// The size of the main file so far.
    main_bytes: Arc<AtomicU64>,
    deferred: Deferred,
    named: BTreeSet<String>,
    /// How many of the deferred folders are `name=value` ones.
    subfolders: usize,
    keys: KeyReader,
    staging: AttemptStaging,
}

impl TaskOutput {
    /// Opens the attempt's main file, if its task has one. `scratch` is for pairs and files that have to wait.
    pub fn new(
        stores: Stores,
        plan: Arc<TaskContext>,
        task: TaskId,
        attempt: AttemptId,
        scratch: impl Into<ScratchFolder>,
    ) -> Result<Self> {
        let scratch = scratch.into();
        let stage = plan.stages.get(task.stage as usize);
        let stage = stage
            .ok_or_else(|| FailureKind::Internal.because(format_args!("the plan has no task {task}")))?;
        let has_main = task.phase == Phase::Reduce || (task.phase == Phase::Map && stage.reducers == 0);
        let allowance = Allowance::new(Limit::ScratchBytes, plan.spec.limits.scratch_bytes);
        let mut output = Self {
            task,
            label: None,
            map_output: None,
            own_output: plan.graph().output(task.stage).map(String::from),
            main: None,
            main_bytes: Arc::default(),
            // A buffer may be twice as large as what it holds.
            deferred: Deferred::new(scratch.clone(), buffer_bytes(&plan) / 2, allowance),
            named: BTreeSet::new(),
            subfolders: 0,
            keys: KeyReader::default(),
            staging: AttemptStaging::new(&stores, &plan, attempt, scratch)?,
            plan,
        };
        if has_main {
            output.admit(&output.own_output.clone().unwrap_or_default())?;
            let sink = output.staging.open()?;
            output.main_bytes = sink.shared_size.clone();
            output.main = Some((output.main_layout().encoder(sink, buffer_bytes(&output.plan))?, 0));
        }
        Ok(output)
    }

    /// Names the files after the label of the task's split, if it has one.
    pub fn labelled(self, label: Option<String>) -> Self {
        Self { label, ..self }
    }

    /// Writes pairs to the stage's output, or for later stages.
    pub fn write(&mut self, keys: BinaryColumnRef, values: BinaryColumnRef) -> Result<()> {
        check_lengths(keys, values)?;
        if let Some(output) = self.own_output.as_deref().filter(|_| !keys.is_empty()) {
            self.admit_without_folder(output)?;
        }
        let (encoder, records) =
            self.main.as_mut().ok_or_else(|| FailureKind::Internal.because("the task shuffles"))?;
        *records += keys.len() as u64;
        encoder.write(keys, values)
    }

    /// Writes pairs to a named output, or to the job's main one if `output` is empty.
    ///
    /// `folders` is empty, or has for each pair a tuple of the names and values of its `name=value` folders.
    pub fn write_to(
        &mut self,
        output: &str,
        folders: BinaryColumnRef,
        keys: BinaryColumnRef,
        values: BinaryColumnRef,
    ) -> Result<()> {
        check_lengths(keys, values)?;
        if !folders.is_empty() {
            check_lengths(keys, folders)?;
        }
        self.admit(output)?;
        let (mut latest, mut direct) = (None, Block::default());
        for (index, (key, value)) in keys.iter().zip(values.iter()).enumerate() {
            let tuple = if folders.is_empty() { &[] } else { folders.get(index) };
            if tuple.is_empty() && self.own_output.as_deref() == Some(output) && self.main.is_some() {
                direct.push(key, value);
                continue;
            }
            let queue = match latest {
                Some((latest_tuple, queue)) if latest_tuple == tuple => queue,
                _ => self.queue(output, tuple)?,
            };
            latest = Some((tuple, queue));
            self.deferred.push(queue, key, value)?;
        }
        if direct.keys.is_empty() { Ok(()) } else { self.write(direct.keys.as_ref(), direct.values.as_ref()) }
    }

    /// How much the task has written so far. Pairs that wait for their files count as they are, uncompressed.
    pub fn bytes_written(&self) -> u64 {
        self.main_bytes.load(Ordering::Relaxed) + self.deferred.spilled_bytes()
    }

    /// Lists a record in `_skipped/`.
    pub fn skipped(&mut self, place: &Place, message: &str, record: &str) -> Result<()> {
        let mut value = Vec::new();
        Token::Map(3).write(&mut value);
        for text in ["place", &place.to_string(), "message", message, "record", record] {
            Token::Text(text.as_bytes()).write(&mut value);
        }
        // Jobs that share a table would give their lists the same names.
        let job = if self.plan.spec.overwrite_partitions { self.plan.job.to_string() } else { String::new() };
        let queue = self.deferred.queue(path::join(names::SKIPPED, &job));
        self.deferred.push(queue, &[], &value)
    }

    /// Stages a copy of a map's output for the shuffle, from which a later run can restore it.
    pub fn copy_map_output(&mut self, content: &mut dyn BufRead) -> Result<()> {
        let mut file = self.staging.open()?;
        io::copy(content, &mut file).map_err(sink::failure)?;
        self.map_output = Some(self.staging.close(file, self.part(false), 0, false)?);
        Ok(())
    }

    /// Makes the files durable in the output's store, where they wait to be published.
    pub fn finish(mut self) -> Result<Written> {
        let mut written = Written { map_output: self.map_output.take(), ..Written::default() };
        if let Some((encoder, records)) = self.main.take() {
            let is_output = self.own_output.is_some();
            let part = self.part(is_output) + &self.main_layout().extension();
            let name = path::join(self.own_output.as_deref().unwrap_or_default(), &part);
            let file = self.staging.close(encoder.finish()?, name, records, is_output)?;
            if is_output { written.files.push(file) } else { written.stage_output = Some(file) }
        }
        for (folder, queue) in self.deferred.folders().clone() {
            let output = folder.split('/').next().filter(|first| !first.contains('='));
            let is_owner = self.plan.graph().owner(output.unwrap_or(MAIN_OUTPUT)) == self.task.stage;
            let name = path::join(&folder, &self.part(is_owner));
            let layout = self.layout(names::output_of(&name));
            let mut encoder = layout.encoder(self.staging.open()?, buffer_bytes(&self.plan))?;
            let records = self.deferred.drain(queue, &mut *encoder)?;
            written.files.push(self.staging.close(
                encoder.finish()?,
                name + &layout.extension(),
                records,
                true,
            )?);
        }
        self.staging.keep()?;
        for file in written.files.iter().filter(|file| names::output_of(&file.name) != Some(names::SKIPPED)) {
            written.records += file.records;
            written.bytes += file.size;
        }
        Ok(written)
    }

    fn part(&self, is_owner: bool) -> String {
        names::part(self.task, self.label.as_deref(), is_owner)
    }

    fn admit(&mut self, output: &str) -> Result<()> {
        let limit = self.plan.spec.limits.named_outputs;
        if !output.is_empty() && !self.named.contains(output) {
            names::check_output(output).map_err(|fault| FailureKind::Guest.because(fault))?;
            let Layout { format, columns, .. } = self.layout(Some(output));
            super::check(&format, &columns)
                .map_err(|it| it.kind.because(format_args!("the named output {output:?}: {}", it.message)))?;
            self.named.insert(output.into());
        }
        if self.named.len() > limit as usize {
            return Err(
                Limit::NamedOutputs.exceeded(format_args!("the job has more than {limit} named outputs"))
            );
        }
        Ok(())
    }

    /// The commit would refuse such a record too, but only when all the work is done.
    fn admit_without_folder(&self, output: &str) -> Result<()> {
        if self.plan.spec.overwrite_partitions {
            let (folder, fault) = (&self.plan.spec.output, partitions::outside_partitions(output));
            return Err(FailureKind::Output.because(format_args!("the output folder {folder} {fault}")));
        }
        Ok(())
    }

    fn queue(&mut self, output: &str, tuple: &[u8]) -> Result<usize> {
        if tuple.is_empty() {
            self.admit_without_folder(output)?;
        }
        let subfolder = names::folders(tuple, &mut self.keys);
        let subfolder =
            subfolder.map_err(|it| FailureKind::Guest.because(format_args!("bad output folders: {it}")))?;
        let (known, limit) = (self.deferred.folders().len(), self.plan.spec.limits.output_folders);
        let queue = self.deferred.queue(path::join(output, &subfolder));
        self.subfolders += usize::from(queue == known && !subfolder.is_empty());
        if self.subfolders > limit as usize {
            return Err(
                Limit::OutputFolders.exceeded(format_args!("the task writes to more than {limit} folders"))
            );
        }
        Ok(queue)
    }

    fn main_layout(&self) -> Layout {
        match self.own_output.as_deref() {
            Some(MAIN_OUTPUT) => self.layout(None),
            None => self.plain(OutputFormat::Pairs),
            named => self.layout(named),
        }
    }

    fn layout(&self, output: Option<&str>) -> Layout {
        let TaskContext { output: outputs, spec, .. } = &*self.plan;
        let (format, columns) = match output.map(|name| (name, outputs.named.get(name))) {
            Some((names::SKIPPED, _)) => return self.plain(OutputFormat::Jsonl),
            Some((_, Some(named))) => (&named.format, named.columns.clone()),
            Some((_, None)) => (&outputs.format, Vec::new()),
            None => (&outputs.format, self.plan.graph().main_columns().into()),
        };
        let passed_columns = self.plan.passed_columns(output.unwrap_or_default()).map(Vec::from);
        Layout { columns, passed_columns, compression: spec.compress, ..self.plain(format.clone()) }
    }

    fn plain(&self, format: OutputFormat) -> Layout {
        let room = ExpansionLimit(self.plan.spec.max_converted_bytes());
        Layout { format, columns: Vec::new(), passed_columns: None, compression: Compression::None, room }
    }
}

/// The open file, its upload and the deferred pairs each get this. The rest of the share is for input.
fn buffer_bytes(plan: &TaskContext) -> usize {
    (plan.spec.memory_shares().io.bytes() / 4).min(256 << 20)
}

fn check_lengths(keys: BinaryColumnRef, others: BinaryColumnRef) -> Result<()> {
    if keys.len() == others.len() {
        return Ok(());
    }
    Err(FailureKind::Guest.because(format_args!(
        "a batch has columns of {} and {} items",
        keys.len(),
        others.len()
    )))
}
