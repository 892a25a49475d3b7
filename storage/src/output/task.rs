//! Encodes what a task emits as its files: the main one, and one for each named output and folder that it writes to.

use std::collections::BTreeSet;
use std::sync::Arc;

use parking_lot::Mutex;
use shufflebox_protocol::failure::{FailureKind, Place, Result};
use shufflebox_protocol::format::{Compression, OutputFormat};
use shufflebox_protocol::graph::MAIN_OUTPUT;
use shufflebox_protocol::ids::{Phase, TaskId};
use shufflebox_protocol::plan::TaskContext;
use shufflebox_protocol::spec::Limit;

use super::deferred::Deferred;
use super::encoder::{Encoder, Layout};
use super::sink::{FileSink, OutputFile, OutputFiles};
use super::{buffer_bytes, names, partitions};
use crate::batch::BinaryColumnRef;
use crate::encoding::ExpansionLimit;
use crate::encoding::key::KeyReader;
use crate::encoding::value::Token;
use crate::pairs::block::Block;
use crate::path;
use crate::scratch::Scratch;

/// The encoder of one attempt's files.
pub struct TaskOutput {
    plan: Arc<TaskContext>,
    /// The output that the task's stage writes. None if it writes for later stages.
    own_output: Option<String>,
    /// Where [`Self::write`] goes, and how many pairs went there. A mapper that shuffles has none.
    main: Option<(Box<dyn Encoder>, u64)>,
    deferred: Deferred,
    named: BTreeSet<String>,
    /// How many of the deferred folders are `name=value` ones.
    subfolders: usize,
    keys: KeyReader,
    files: Arc<Mutex<dyn OutputFiles>>,
}

impl TaskOutput {
    /// Opens the attempt's main file, if its task has one. `scratch` is for pairs that have to wait.
    pub fn new(
        plan: Arc<TaskContext>,
        task: TaskId,
        files: Arc<Mutex<dyn OutputFiles>>,
        scratch: Scratch,
    ) -> Result<Self> {
        let stage = plan.stages.get(task.stage as usize);
        let stage = stage
            .ok_or_else(|| FailureKind::Internal.because(format_args!("the plan has no task {task}")))?;
        let has_main = task.phase == Phase::Reduce || (task.phase == Phase::Map && stage.reducers == 0);
        let mut output = Self {
            own_output: plan.graph().output(task.stage).map(String::from),
            main: None,
            // Halved, since a growing buffer's capacity may be twice its content.
            deferred: Deferred::new(scratch, buffer_bytes(&plan) / 2),
            named: BTreeSet::new(),
            subfolders: 0,
            keys: KeyReader::default(),
            files,
            plan,
        };
        if has_main {
            output.admit(&output.own_output.clone().unwrap_or_default())?;
            output.main = Some((output.open(output.own_output.clone(), &output.main_layout())?, 0));
        }
        Ok(output)
    }

    /// Writes pairs to the stage's output, or for later stages.
    pub fn write(&mut self, keys: BinaryColumnRef, values: BinaryColumnRef) -> Result<()> {
        check_lengths(keys, values)?;
        if let Some(output) = self.own_output.as_deref().filter(|_| !keys.is_empty()) {
            self.check_unpartitioned_allowed(output)?;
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

    /// The bytes of the pairs that wait on disk for their files, uncompressed.
    pub fn deferred_bytes(&self) -> u64 {
        self.deferred.spilled_bytes()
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

    /// Ends the main file, and writes the others.
    pub fn finish(mut self) -> Result<()> {
        if let Some((encoder, records)) = self.main.take() {
            encoder.finish()?.close(records)?;
        }
        for (folder, queue) in self.deferred.folders().clone() {
            let layout = self.layout(path::segments(&folder).next().filter(|it| !path::is_partition(it)));
            let mut encoder = self.open(Some(folder), &layout)?;
            let records = self.deferred.drain(queue, &mut *encoder)?;
            encoder.finish()?.close(records)?;
        }
        Ok(())
    }

    fn open(&self, folder: Option<String>, layout: &Layout) -> Result<Box<dyn Encoder>> {
        let file = OutputFile { folder, extension: layout.extension() };
        layout.encoder(FileSink::open(&self.files, file)?, buffer_bytes(&self.plan))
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

    /// Refuses a record with no `name=value` folder under `--overwrite-partitions`. The commit would refuse it too, but
    /// only after all the work is done.
    fn check_unpartitioned_allowed(&self, output: &str) -> Result<()> {
        if self.plan.spec.overwrite_partitions {
            let (folder, fault) = (&self.plan.spec.output, partitions::outside_partitions(output));
            return Err(FailureKind::Output.because(format_args!("the output folder {folder} {fault}")));
        }
        Ok(())
    }

    fn queue(&mut self, output: &str, tuple: &[u8]) -> Result<usize> {
        if tuple.is_empty() {
            self.check_unpartitioned_allowed(output)?;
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
        let expansion = ExpansionLimit(self.plan.spec.max_converted_bytes());
        Layout {
            format,
            columns: Vec::new(),
            passed_columns: None,
            compression: Compression::None,
            expansion,
        }
    }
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
