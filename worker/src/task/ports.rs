//! A task's input, outputs and counters, as a job's component or a streaming command uses them.

use std::sync::Arc;

use shufflebox_protocol::counters::Counters;
use shufflebox_protocol::failure::{Failure, Fallible};
use shufflebox_protocol::ids::Phase;
use shufflebox_protocol::spec::Limit;
use shufflebox_protocol::work::TaskResult;
use shufflebox_storage::batch::ColumnRef;
use shufflebox_storage::encoding::excerpt;
use shufflebox_storage::output::TaskOutput;

use super::Task;
use super::groups::GroupFeed;
use super::records::{Next, RecordFeed};
use super::side_files::SideFiles;
use super::sink::{Emitted, Sink};
use super::wire::{self, Problem, broken_contract};

const MAX_COUNTER_NAME_BYTES: usize = 256;

pub enum Feed {
    Records { feed: RecordFeed, skipping: bool },
    Groups(GroupFeed),
}

pub struct Ports {
    pub task: Arc<Task>,
    pub feed: Feed,
    pub sink: Sink,
    pub side_files: SideFiles,
    pub counters: Counters,
    input_bytes: u64,
    /// None in runs that leave no trace.
    output: Option<TaskOutput>,
}

impl Ports {
    pub fn new(task: &Arc<Task>, feed: Feed, input_bytes: u64, sink: Sink) -> Fallible<Self> {
        let output = matches!(sink, Sink::Shuffle(_) | Sink::Output).then(|| {
            let scratch = task.scratch.folder().into();
            TaskOutput::new(task.stores.clone(), task.plan.clone(), task.id, task.attempt, scratch)
        });
        Ok(Self {
            task: task.clone(),
            feed,
            sink,
            side_files: SideFiles::new(task.clone()),
            counters: Counters::default(),
            input_bytes,
            output: output.transpose()?,
        })
    }

    pub fn read_records(&mut self) -> Fallible<Option<wire::Records>> {
        loop {
            let Feed::Records { feed, .. } = &mut self.feed else {
                return Err(broken_contract("only `map` reads records"));
            };
            let next = feed.next()?;
            self.counters.input_bytes = feed.source.bytes_read();
            match next {
                Next::End => return Ok(None),
                Next::Bad(failure) => {
                    self.counters.map_input_records += 1;
                    self.skip(failure)?;
                    self.advance(self.counters.input_bytes)?;
                }
                Next::Batch(batch) => {
                    self.counters.map_input_records += batch.offsets.len() as u64;
                    return self.advance(self.counters.input_bytes).map(|()| Some(batch));
                }
            }
        }
    }

    pub fn read_groups(&mut self) -> Fallible<Option<wire::Groups>> {
        let Feed::Groups(feed) = &mut self.feed else {
            return Err(broken_contract("only `reduce` reads groups"));
        };
        let Some(batch) = feed.next()? else { return Ok(None) };
        self.counters.reduce_input_groups = feed.keys_given;
        self.counters.reduce_input_records = feed.in_hand().end;
        let bytes_read = feed.pairs.bytes_read();
        self.advance(bytes_read).map(|()| Some(batch))
    }

    fn advance(&self, bytes_read: u64) -> Fallible<()> {
        self.task.scratch.watch.status.set_progress(bytes_read, self.input_bytes);
        self.task.scratch.watch.advance()
    }

    pub fn emit(&mut self, batch: Emitted) -> Fallible<()> {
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
        folders: ColumnRef,
        keys: ColumnRef,
        values: ColumnRef,
    ) -> Fallible<()> {
        let count = self.accept(keys, values)?;
        if self.task.id.phase == Phase::Reduce && name.is_empty() {
            self.counters.reduce_output_records += count;
        }
        match &mut self.output {
            Some(output) => output.write_to(name, folders, keys, values),
            None => self.sink.pass_over(count),
        }
    }

    fn accept(&self, keys: ColumnRef, values: ColumnRef) -> Fallible<u64> {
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
            self.task.scratch.watch.advance()?;
        }
        Ok(keys.len() as u64)
    }

    pub fn combined(&mut self, inputs: u64, outputs: u64) -> Fallible<()> {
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

    pub fn count(&mut self, name: &str, amount: i64) -> Fallible<()> {
        let (counters, limit) = (&mut self.counters.user, self.task.plan.spec.limits.counters);
        if let Some(total) = counters.get_mut(name) {
            *total = total.wrapping_add(amount);
        } else if name.len() > MAX_COUNTER_NAME_BYTES {
            let start = excerpt(name.as_bytes(), 40);
            return Err(broken_contract(format_args!(
                "the counter name {start} is over {MAX_COUNTER_NAME_BYTES} bytes"
            )));
        } else if counters.len() >= limit as usize {
            return Err(Limit::Counters.exceeded(format_args!("the job made more than {limit} counters")));
        } else {
            counters.insert(name.into(), amount);
        }
        Ok(())
    }

    pub fn skip_item(&mut self, problem: &Problem) -> Fallible<()> {
        let mut failure = problem.failure();
        match (&self.feed, problem.item) {
            (Feed::Records { feed, .. }, Some(item)) if feed.blame(item, &mut failure).is_some() => {
                self.skip(failure)
            }
            _ => Err(failure),
        }
    }

    fn skip(&mut self, failure: Box<Failure>) -> Fallible<()> {
        let (Feed::Records { skipping: true, .. }, Some(place)) = (&self.feed, &failure.place) else {
            return Err(failure);
        };
        let limit = self.task.plan.spec.skip_bad_records;
        self.counters.skipped_records += 1;
        if self.counters.skipped_records > limit {
            let over = Limit::SkipBadRecords.exceeded(format_args!(
                "{}. That makes more bad records than the {limit} allowed",
                failure.message
            ));
            return Err(Box::new(Failure { kind: over.kind, message: over.message, ..*failure }));
        }
        let record = failure.record.as_deref().unwrap_or_default();
        self.output.as_mut().map_or(Ok(()), |output| output.skipped(place, &failure.message, record))
    }

    pub fn finish(self) -> Fallible<TaskResult> {
        let Self { task, mut counters, output, .. } = self;
        let Some(output) = output else { return Ok(TaskResult { counters, ..TaskResult::default() }) };
        let written = task.scratch.watch.patiently(|| output.finish())?;
        (counters.output_records, counters.output_bytes) = (written.records, written.bytes);
        Ok(TaskResult { counters, digest: 0, files: written.files, handover: written.handover })
    }
}
