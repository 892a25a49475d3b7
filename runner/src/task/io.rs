//! A running task's input, outputs and counters, which a job's component and a streaming command both work through.

use std::sync::Arc;

use parking_lot::Mutex;
use shufflebox_protocol::column::TableReport;
use shufflebox_protocol::counters::Counters;
use shufflebox_protocol::failure::{Failure, Result};
use shufflebox_protocol::ids::Phase;
use shufflebox_protocol::spec::Limit;
use shufflebox_storage::batch::BinaryColumnRef;
use shufflebox_storage::encoding::excerpt;
use shufflebox_storage::output::TaskOutput;

use super::Task;
use super::groups::GroupFeed;
use super::records::{Next, RecordFeed, RowForm, too_many_bad_records};
use super::side_files::SideFiles;
use super::sink::{Emitted, Sink};
use super::spill::Spill;
use super::wire::{self, Problem, broken_contract};
use crate::link::WorkerOutput;
use crate::message::TaskReport;
use crate::sandbox::HostWork;

/// A task's input: records for a mapper, or groups for a reducer.
pub enum Feed {
    Records { feed: RecordFeed, skipping: bool },
    Groups(GroupFeed),
}

/// The input, outputs and counters of one run of a guest. It checks all that the guest hands it.
pub struct TaskIo {
    pub task: Arc<Task>,
    pub feed: Feed,
    pub sink: Sink,
    pub side_files: SideFiles,
    pub spill: Spill,
    pub counters: Counters,
    input_bytes: u64,
    /// The task's files in the output's store. None if the output is not kept, as in a sample task.
    output: Option<TaskOutput>,
}

impl TaskIo {
    pub fn new(task: &Arc<Task>, feed: Feed, input_bytes: u64, sink: Sink) -> Result<Self> {
        let output = matches!(sink, Sink::Shuffle(_) | Sink::Output).then(|| {
            let files = Arc::new(Mutex::new(WorkerOutput::new(&task.link)?));
            TaskOutput::new(task.plan.clone(), task.id, files, task.scratch.clone())
        });
        Ok(Self {
            task: task.clone(),
            feed,
            sink,
            side_files: SideFiles::new(task.clone()),
            spill: Spill::new(task),
            counters: Counters::default(),
            input_bytes,
            output: output.transpose()?,
        })
    }

    pub fn read_batch(&mut self, form: RowForm) -> Result<Option<wire::Batch>> {
        let _work = HostWork::ReadInput.start();
        loop {
            let Feed::Records { feed, .. } = &mut self.feed else {
                return Err(broken_contract("only `map` reads records"));
            };
            let next = feed.next(form)?;
            self.counters.input_bytes = feed.source.bytes_read();
            if let (true, Sink::Shuffle(shuffle)) = (feed.source.borrows_sort_memory(), &mut self.sink) {
                let spec = &self.task.plan.spec;
                let left = spec.memory_shares().sort.bytes() - spec.max_decompressor_bytes().bytes();
                shuffle.collector.lower_budget(left)?;
            }
            match next {
                Next::End => return Ok(None),
                Next::Bad(failure) => {
                    self.counters.map_input_records += 1;
                    self.skip(failure)?;
                    self.advance(self.counters.input_bytes)?;
                }
                Next::Batch(batch) => {
                    let records = batch.records.offsets.len() as u64;
                    self.counters.map_input_records += records;
                    if feed.source.origin().is_intermediate {
                        self.counters.intermediate_records += records;
                    }
                    return self.advance(self.counters.input_bytes).map(|()| Some(batch));
                }
            }
        }
    }

    pub fn read_groups(&mut self) -> Result<Option<wire::Groups>> {
        let _work = HostWork::Merge.start();
        let Feed::Groups(feed) = &mut self.feed else {
            return Err(broken_contract("only `reduce` reads groups"));
        };
        let Some(batch) = feed.next()? else { return Ok(None) };
        self.counters.reduce_input_groups = feed.keys_given;
        self.counters.reduce_input_records = feed.current_items().end;
        let bytes_read = feed.pairs.bytes_read();
        self.advance(bytes_read).map(|()| Some(batch))
    }

    fn advance(&self, bytes_read: u64) -> Result<()> {
        self.task.link.watchdog.set_progress(bytes_read, self.input_bytes);
        self.task.link.watchdog.note_progress()
    }

    pub fn emit(&mut self, batch: Emitted) -> Result<()> {
        let work = if matches!(self.sink, Sink::Output) { HostWork::WriteOutput } else { HostWork::Sort };
        let _work = work.start();
        let count = self.accept(batch.keys, batch.values)?;
        match (&mut self.sink, &mut self.output) {
            (Sink::Shuffle(shuffle), _) => {
                let bytes: usize =
                    [batch.keys, batch.orders, batch.values].iter().map(|column| column.data().len()).sum();
                self.counters.map_output_bytes += bytes as u64;
                self.counters.map_output_records = self.counters.map_output_records.saturating_add(count);
                shuffle.push(&self.task, batch)
            }
            (Sink::Sample(reservoir), _) => reservoir.push(batch.keys),
            (Sink::Output, Some(output)) => {
                if self.task.id.phase == Phase::Reduce {
                    self.counters.reduce_output_records += count;
                }
                output.write(batch.keys, batch.values)
            }
            (Sink::Output | Sink::Discard | Sink::Closed, _) => Ok(()),
        }
    }

    pub fn emit_to(
        &mut self,
        name: &str,
        folders: BinaryColumnRef,
        keys: BinaryColumnRef,
        values: BinaryColumnRef,
    ) -> Result<()> {
        let _work = HostWork::WriteOutput.start();
        let count = self.accept(keys, values)?;
        if self.task.id.phase == Phase::Reduce && name.is_empty() {
            self.counters.reduce_output_records += count;
        }
        match &mut self.output {
            Some(output) => output.write_to(name, folders, keys, values),
            None => self.sink.count_unwritten(count),
        }
    }

    /// Checks that the guest may emit these columns, and returns how many pairs they hold.
    fn accept(&self, keys: BinaryColumnRef, values: BinaryColumnRef) -> Result<u64> {
        self.task
            .link
            .watchdog
            .set_deferred_bytes(self.output.as_ref().map_or(0, TaskOutput::deferred_bytes));
        if matches!(self.sink, Sink::Closed) {
            return Err(broken_contract("`combine` returns its values, and may not emit"));
        }
        if keys.len() != values.len() {
            return Err(broken_contract(format_args!(
                "a malformed batch has {} keys and {} values",
                keys.len(),
                values.len()
            )));
        }
        if !keys.is_empty() {
            self.task.link.watchdog.note_progress()?;
        }
        Ok(keys.len() as u64)
    }

    pub fn combined(&mut self, inputs: u64, outputs: u64) -> Result<()> {
        let saved =
            inputs.checked_sub(outputs).ok_or_else(|| broken_contract("combining cannot add pairs"))?;
        self.counters.add(&Counters {
            map_output_records: saved,
            combine_input_records: inputs,
            combine_output_records: outputs,
            ..Counters::default()
        });
        Ok(())
    }

    pub fn count(&mut self, name: &str, amount: i64) -> Result<()> {
        let (counters, limit) = (&mut self.counters.user, self.task.plan.spec.limits.counters);
        if let Some(total) = counters.get_mut(name) {
            *total = total.wrapping_add(amount);
        } else if name.len() > Counters::MAX_NAME_BYTES {
            let start = excerpt(name.as_bytes(), 40);
            return Err(broken_contract(format_args!(
                "the counter name {start} is over {} bytes",
                Counters::MAX_NAME_BYTES
            )));
        } else if counters.len() >= limit as usize {
            return Err(Limit::Counters.exceeded(format_args!("the job made more than {limit} counters")));
        } else {
            counters.insert(name.into(), amount);
        }
        Ok(())
    }

    pub fn skip_item(&mut self, problem: &Problem) -> Result<()> {
        let mut failure = problem.failure();
        match (&self.feed, problem.item) {
            (Feed::Records { feed, .. }, Some(item)) if feed.locate(item, &mut failure).is_some() => {
                self.skip(failure)
            }
            _ => Err(failure),
        }
    }

    fn skip(&mut self, failure: Box<Failure>) -> Result<()> {
        let (Feed::Records { skipping: true, .. }, Some(place)) = (&self.feed, &failure.place) else {
            return Err(failure);
        };
        let limit = self.task.plan.spec.skip_bad_records;
        self.counters.skipped_records += 1;
        if self.counters.skipped_records > limit {
            return Err(too_many_bad_records(failure, limit));
        }
        let record = failure.record.as_deref().unwrap_or_default();
        self.output.as_mut().map_or(Ok(()), |output| output.skipped(place, &failure.message, record))
    }

    /// Ends the task's files, and returns what it counted.
    pub fn finish(self) -> Result<TaskReport> {
        let Self { task, mut counters, output, feed, .. } = self;
        let (tables, edge_keys) = match feed {
            Feed::Records { feed, .. } => (feed.source.table_report(), Vec::new()),
            Feed::Groups(feed) => {
                (TableReport::default(), feed.key_check.map(|check| check.edge_keys()).unwrap_or_default())
            }
        };
        counters.blank_rows = tables.blank_rows();
        tables.count_skipped(&mut counters);
        let _work = HostWork::WriteOutput.start();
        output.map_or(Ok(()), TaskOutput::finish)?;
        Ok(TaskReport { counters, tables, edge_keys, asked: task.asked_so_far(), map_output: None })
    }
}
