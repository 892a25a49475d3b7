//! The host's functions, for a job that runs natively.

use std::any::Any;
use std::cell::RefCell;
use std::collections::{BTreeMap, VecDeque};

use super::engine::Source;
use super::show;
use crate::codec::{Encoding, Maps};
use crate::failure;
use crate::host::{Batch, Column, Groups, Problem};

thread_local! {
    pub(super) static HOST: RefCell<Host> = RefCell::default();
}

/// One encoded pair that a task emitted.
#[derive(Debug)]
pub(super) struct Emitted {
    pub partition: u32,
    pub key: Vec<u8>,
    pub order: Vec<u8>,
    pub value: Vec<u8>,
}

/// The state of the fake host: the input that it still has to serve, and the output that it has collected.
#[derive(Default)]
pub(super) struct Host {
    pub records: VecDeque<Batch>,
    pub groups: VecDeque<Groups>,
    pub file: String,
    /// The offsets or keys of the latest batch, so that an error can name its record or key.
    latest_offsets: Vec<u64>,
    latest_keys: Option<Column>,
    pub side_files: BTreeMap<String, Source>,
    side_readers: Vec<VecDeque<Batch>>,
    /// The encoded `sizes` map.
    pub sizes: Vec<u8>,
    spill: Vec<Vec<u8>>,
    pub emitted: Vec<Emitted>,
    pub outputs: BTreeMap<String, Vec<Emitted>>,
    pub counters: BTreeMap<String, i64>,
    pub combined: (u64, u64),
    pub log: String,
    pub skipped: Vec<String>,
}

impl Host {
    pub fn new(side_files: BTreeMap<String, Source>) -> Self {
        Self { side_files, ..Self::default() }
    }

    fn locate(&self, problem: &Problem) -> String {
        let place = match (problem.item.map(|item| item as usize), &self.latest_keys) {
            (None, _) => return problem.message.clone(),
            (Some(item), Some(keys)) => format!("key {}", show::key_fields(keys.get(item)).join(", ")),
            (Some(item), None) => format!("{}:{}", self.file, self.latest_offsets[item]),
        };
        format!("{place}: {}", problem.message)
    }

    pub fn explain(&self, panic: Box<dyn Any + Send>) -> String {
        let text = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref().copied());
        let panicked = failure::problem(format!("panicked: {}", text.unwrap_or("no message")));
        failure::clear_current_item();
        self.locate(panic.downcast_ref().unwrap_or(&panicked))
    }

    pub fn hand_over(&mut self, groups: &Groups) {
        self.latest_keys = Some(groups.keys.clone());
    }
}

pub fn read_batch(side_reader: Option<u32>) -> Option<Batch> {
    HOST.with_borrow_mut(|host| {
        if let Some(reader) = side_reader {
            return host.side_readers[reader as usize].pop_front();
        }
        let batch = host.records.pop_front()?;
        (host.latest_offsets, host.latest_keys) = (batch.records.offsets.clone(), None);
        Some(batch)
    })
}

pub fn read_groups() -> Option<Groups> {
    HOST.with_borrow_mut(|host| host.groups.pop_front().inspect(|groups| host.hand_over(groups)))
}

pub fn emit(keys: &Column, orders: &Column, values: &Column, partitions: &[u32]) {
    let (mut orders, mut partitions) = (orders.iter(), partitions.iter());
    let pairs = keys.iter().zip(values.iter()).map(|(key, value)| Emitted {
        partition: partitions.next().copied().unwrap_or(0),
        key: key.into(),
        order: orders.next().unwrap_or_default().into(),
        value: value.into(),
    });
    HOST.with_borrow_mut(|host| host.emitted.extend(pairs));
}

pub fn emit_to(output: &str, folders: &Column, keys: &Column, values: &Column) {
    let mut folders = folders.iter();
    for (key, value) in keys.iter().zip(values.iter()) {
        let fields = show::key_fields(folders.next().unwrap_or_default());
        let path = fields.chunks(2).fold(output.to_owned(), |path, folder| path + "/" + &folder.join("="));
        let pair = Emitted { partition: 0, key: key.into(), order: Vec::new(), value: value.into() };
        HOST.with_borrow_mut(|host| {
            host.outputs.entry(path.trim_start_matches('/').into()).or_default().push(pair)
        });
    }
}

pub fn combined(inputs: u64, outputs: u64) {
    HOST.with_borrow_mut(|host| host.combined = (host.combined.0 + inputs, host.combined.1 + outputs));
}

pub fn count(name: &str, amount: i64) {
    HOST.with_borrow_mut(|host| *host.counters.entry(name.into()).or_default() += amount);
}

pub fn log(text: &[u8]) {
    let text = String::from_utf8_lossy(text);
    eprint!("{text}");
    HOST.with_borrow_mut(|host| host.log += &text);
}

pub fn side_file_size(name: &str) -> Option<u64> {
    HOST.with_borrow(|host| Some(host.side_files.get(name)?.size().0))
}

pub fn read_side_file(name: &str, offset: u64, length: u32) -> Vec<u8> {
    HOST.with_borrow(|host| host.side_files[name].bytes()[offset as usize..][..length as usize].into())
}

pub fn open_side_records(name: &str, input: &[u8]) -> u32 {
    #[derive(serde::Deserialize)]
    struct Input {
        format: Option<String>,
    }
    let Input { format } = Maps::read(input).expect("the SDK encoded it");
    HOST.with_borrow_mut(|host| {
        host.side_readers.push(host.side_files[name].batches(format.as_deref()));
        host.side_readers.len() as u32 - 1
    })
}

/// Unused in tests, because the test helper sets each task's index beforehand.
pub fn index() -> u32 {
    0
}

pub fn start_time() -> i64 {
    0
}

pub fn sizes() -> Vec<u8> {
    HOST.with_borrow(|host| host.sizes.clone())
}

pub fn write_block(block: &[u8]) {
    HOST.with_borrow_mut(|host| host.spill.push(block.into()));
}

pub fn read_block(index: u32) -> Vec<u8> {
    HOST.with_borrow(|host| host.spill[index as usize].clone())
}

pub fn clear_blocks() {
    HOST.with_borrow_mut(|host| host.spill.clear());
}

pub fn skip(problem: &Problem) {
    HOST.with_borrow_mut(|host| host.skipped.push(host.locate(problem)));
}

pub fn fail(problem: &Problem) -> ! {
    std::panic::resume_unwind(Box::new(problem.clone()))
}

/// Always 0: tests share one process's memory, so only the combining table's own size counts against its budget.
pub fn memory_used() -> u64 {
    0
}
