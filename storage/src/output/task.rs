//! All that one attempt writes, but for the shuffle.

mod area;

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::Arc;

use shufflebox_protocol::failure::{FailureKind, Fallible, Place};
use shufflebox_protocol::format::{Compression, OutputFormat};
use shufflebox_protocol::ids::{AttemptId, Phase, TaskId};
use shufflebox_protocol::plan::JobPlan;
use shufflebox_protocol::spec::Limit;
use shufflebox_protocol::store::StagedFile;

use self::area::Area;
use super::deferred::Deferred;
use super::encoder::{Encoder, Layout};
use super::names;
use super::sink::Allowance;
use crate::batch::ColumnRef;
use crate::encoding::Room;
use crate::encoding::key::KeyReader;
use crate::encoding::value::Token;
use crate::pairs::block::Block;
use crate::{Stores, path};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Written {
    /// For the job's output folder.
    pub files: Vec<StagedFile>,
    /// For the next stage.
    pub handover: Option<StagedFile>,
    /// In the job's outputs, without the lists of skipped records.
    pub records: u64,
    pub bytes: u64,
}

/// It blocks, so it needs a thread of its own that has entered a tokio runtime. Unless it is finished, it leaves nothing.
pub struct TaskOutput {
    plan: Arc<JobPlan>,
    part: String,
    is_last_stage: bool,
    /// Where [`Self::write`] goes, and how many pairs went there. A mapper that shuffles has none.
    main: Option<(Box<dyn Encoder>, u64)>,
    deferred: Deferred,
    named: BTreeSet<String>,
    /// How many of the deferred folders are `name=value` ones.
    subfolders: usize,
    keys: KeyReader,
    area: Area,
}

impl TaskOutput {
    pub fn new(
        stores: Stores,
        plan: Arc<JobPlan>,
        task: TaskId,
        attempt: AttemptId,
        scratch: PathBuf,
    ) -> Fallible<Self> {
        let stage = plan.stages.get(task.stage as usize);
        let stage = stage
            .ok_or_else(|| FailureKind::Internal.because(format_args!("the plan has no task {task}")))?;
        let has_main = task.phase == Phase::Reduce || (task.phase == Phase::Map && stage.reducers == 0);
        let is_last_stage = task.stage as usize + 1 == plan.stages.len();
        let allowance = Allowance::new(Limit::ScratchBytes, plan.spec.limits.scratch_bytes);
        let mut output = Self {
            part: names::part(task, is_last_stage),
            is_last_stage,
            main: None,
            // A buffer may be twice as large as what it holds.
            deferred: Deferred::new(scratch.clone(), buffer_bytes(&plan) / 2, allowance),
            named: BTreeSet::new(),
            subfolders: 0,
            keys: KeyReader::default(),
            area: Area::new(&stores, &plan, attempt, scratch)?,
            plan,
        };
        if has_main {
            output.main =
                Some((output.main_layout().encoder(output.area.open()?, buffer_bytes(&output.plan))?, 0));
        }
        Ok(output)
    }

    /// To the main output in the last stage, and else to the next stage.
    pub fn write(&mut self, keys: ColumnRef, values: ColumnRef) -> Fallible<()> {
        check_lengths(keys, values)?;
        let (encoder, records) =
            self.main.as_mut().ok_or_else(|| FailureKind::Internal.because("the task shuffles"))?;
        *records += keys.len() as u64;
        encoder.write(keys, values)
    }

    /// To a named output, or to the job's main one if `output` is empty. `folders` is empty or has a tuple for each pair.
    pub fn write_to(
        &mut self,
        output: &str,
        folders: ColumnRef,
        keys: ColumnRef,
        values: ColumnRef,
    ) -> Fallible<()> {
        check_lengths(keys, values)?;
        if !folders.is_empty() {
            check_lengths(keys, folders)?;
        }
        self.admit(output)?;
        let (mut latest, mut direct) = (None, Block::default());
        for (index, (key, value)) in keys.iter().zip(values.iter()).enumerate() {
            let tuple = if folders.is_empty() { &[] } else { folders.get(index) };
            if tuple.is_empty() && output.is_empty() && self.is_last_stage && self.main.is_some() {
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

    /// Lists a record in `_skipped/`.
    pub fn skipped(&mut self, place: &Place, message: &str, record: &str) -> Fallible<()> {
        let mut value = Vec::new();
        Token::Map(3).write(&mut value);
        for text in ["place", &place.to_string(), "message", message, "record", record] {
            Token::Text(text.as_bytes()).write(&mut value);
        }
        let queue = self.deferred.queue(names::SKIPPED.into());
        self.deferred.push(queue, &[], &value)
    }

    /// Makes the files durable in the output's store, where they wait to be published.
    pub fn finish(mut self) -> Fallible<Written> {
        let mut written = Written::default();
        if let Some((encoder, records)) = self.main.take() {
            let name = format!("{}{}", self.part, self.main_layout().extension());
            let file = self.area.close(encoder.finish()?, name, records, self.is_last_stage)?;
            if self.is_last_stage { written.files.push(file) } else { written.handover = Some(file) }
        }
        for (folder, queue) in self.deferred.folders().clone() {
            let name = path::join(&folder, &self.part);
            let layout = self.layout(names::output_of(&name));
            let mut encoder = layout.encoder(self.area.open()?, buffer_bytes(&self.plan))?;
            let records = self.deferred.drain(queue, &mut *encoder)?;
            written.files.push(self.area.close(
                encoder.finish()?,
                name + &layout.extension(),
                records,
                true,
            )?);
        }
        self.area.keep()?;
        for file in written.files.iter().filter(|file| names::output_of(&file.name) != Some(names::SKIPPED)) {
            written.records += file.records;
            written.bytes += file.size;
        }
        Ok(written)
    }

    fn admit(&mut self, output: &str) -> Fallible<()> {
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

    fn queue(&mut self, output: &str, tuple: &[u8]) -> Fallible<usize> {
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
        if self.is_last_stage { self.layout(None) } else { self.plain(OutputFormat::Pairs) }
    }

    fn layout(&self, output: Option<&str>) -> Layout {
        let JobPlan { output: outputs, stages, spec, .. } = &*self.plan;
        let (format, columns) = match output.map(|name| (name, outputs.named.get(name))) {
            Some((names::SKIPPED, _)) => return self.plain(OutputFormat::Jsonl),
            Some((_, Some(named))) => (&named.format, named.columns.clone()),
            Some((_, None)) => (&outputs.format, Vec::new()),
            None => (&outputs.format, stages.last().map(|stage| stage.columns.clone()).unwrap_or_default()),
        };
        Layout { columns, compression: spec.compress, ..self.plain(format.clone()) }
    }

    fn plain(&self, format: OutputFormat) -> Layout {
        let room = Room(self.plan.spec.max_converted_bytes());
        Layout { format, columns: Vec::new(), compression: Compression::None, room }
    }
}

/// The open file, its upload and the deferred pairs each get this. The rest of the share is for input.
fn buffer_bytes(plan: &JobPlan) -> usize {
    (plan.spec.memory_shares().io.bytes() / 4).min(256 << 20)
}

fn check_lengths(keys: ColumnRef, others: ColumnRef) -> Fallible<()> {
    if keys.len() == others.len() {
        return Ok(());
    }
    Err(FailureKind::Guest.because(format_args!(
        "a batch has columns of {} and {} items",
        keys.len(),
        others.len()
    )))
}
