//! Runs a job natively, in memory, for `cargo test`. It is the job's real code and the SDK's, with a small
//! stand-in for the engine.
//!
//! Each file is a map task. Keys go to one reducer, unless the stage has its own partitioner. Files are read as
//! lines, or as the records that you give; other formats, their options and filters are the engine's business.

mod arrays;
mod engine;
pub(crate) mod host;
pub(crate) mod show;

use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};

use serde::Serialize;
use serde::de::DeserializeOwned;

use self::engine::Source;
use self::host::{Emitted, HOST, Host};
use crate::codec::{Encoding, Keys, Maps, Values};
use crate::description::{MAIN_INPUT, MAIN_OUTPUT};
use crate::{Params, Plan, Result, Task};

/// A builder for running a job in a test.
#[must_use = "nothing runs until `finish`"]
pub struct Run {
    job: fn(&Params) -> Result<Plan>,
    /// The template for every task's context.
    task: Task,
    input: String,
    sources: Vec<Source>,
    side_files: BTreeMap<String, Source>,
}

impl Run {
    /// Takes the function `job` that [`job!`](crate::job!) defines.
    pub fn new(job: fn(&Params) -> Result<Plan>) -> Self {
        let task = Task { memory: 256 << 20, reducers: 1, ..Task::default() };
        Self { job, task, input: MAIN_INPUT.into(), sources: Vec::new(), side_files: BTreeMap::new() }
    }

    /// As `--param NAME=VALUE`.
    pub fn param(mut self, name: &str, value: impl ToString) -> Self {
        self.task.params.0.insert(name.into(), value.to_string());
        self
    }

    /// As `--reducers`.
    pub fn reducers(mut self, reducers: u32) -> Self {
        self.task.reducers = reducers;
        self
    }

    /// Sets the bytes of memory that tasks are told they have. With little, joins shuffle where they would broadcast.
    pub fn memory(mut self, bytes: u64) -> Self {
        self.task.memory = bytes;
        self
    }

    /// Skips the records for which a mapper returns an error.
    pub fn skip_bad_records(mut self) -> Self {
        self.task.skipping = true;
        self
    }

    /// As `--file NAME=PATH`.
    pub fn side_file(mut self, name: &str, content: impl AsRef<[u8]>) -> Self {
        self.side_files.insert(name.into(), Source::file(name, name, content.as_ref().into()));
        self
    }

    /// Assigns the files that are added after this call to this named input.
    pub fn input(mut self, name: &str) -> Self {
        self.input = name.into();
        self
    }

    /// Adds a file, to be read as lines, as key-value lines or raw, whichever the job asks for.
    pub fn file(mut self, path: &str, content: impl AsRef<[u8]>) -> Self {
        self.sources.push(Source::file(&self.input, path, content.as_ref().into()));
        self
    }

    /// Adds a table, whose rows are structs or maps.
    pub fn rows(mut self, path: &str, rows: impl IntoIterator<Item = impl Serialize>) -> Self {
        let rows = rows.into_iter().map(|row| (Vec::new(), encode::<Maps>(&row)));
        self.sources.push(Source::encoded(&self.input, path, "rows", rows));
        self
    }

    /// Adds a file in the format `pairs`.
    pub fn pairs(
        mut self,
        path: &str,
        pairs: impl IntoIterator<Item = (impl Serialize, impl Serialize)>,
    ) -> Self {
        let pairs = pairs.into_iter().map(|(key, value)| (encode::<Keys>(&key), encode::<Values>(&value)));
        self.sources.push(Source::encoded(&self.input, path, "pairs", pairs));
        self
    }

    /// Runs the job. A failure or panic becomes an error, which starts with the record's place or the key.
    pub fn finish(mut self) -> Result<Finished> {
        HOST.set(Host::new(std::mem::take(&mut self.side_files)));
        let stages = catch_unwind(AssertUnwindSafe(|| engine::run(self)));
        let host = HOST.take();
        let stages = stages.map_err(|panic| host.explain(panic))??;
        let Host { outputs, counters, combined, log, skipped, .. } = host;
        Ok(Finished { outputs, counters, stages, combined, log, skipped })
    }
}

fn encode<E: Encoding>(item: &impl Serialize) -> Vec<u8> {
    let mut bytes = Vec::new();
    E::write(item, &mut bytes).expect("the test's data can be encoded");
    bytes
}

/// What a job left behind.
#[derive(Debug)]
pub struct Finished {
    /// The pairs that were written, by output folder.
    outputs: BTreeMap<String, Vec<Emitted>>,
    counters: BTreeMap<String, i64>,
    /// The name of each stage that ran. An unnamed stage has an empty string.
    pub stages: Vec<String>,
    /// How many pairs went into the mappers' combining tables, and how many came out.
    pub combined: (u64, u64),
    /// What the tasks logged.
    pub log: String,
    /// For each skipped record, `FILE:OFFSET: message`.
    pub skipped: Vec<String>,
}

impl Finished {
    /// The main output as lines of text, part after part, with tabs between the fields.
    pub fn lines(&self) -> Vec<String> {
        self.lines_in(MAIN_OUTPUT)
    }

    /// The same for a subfolder, such as `rejected` or `day=2026-01-02`.
    pub fn lines_in(&self, folder: &str) -> Vec<String> {
        self.emitted(folder).map(|pair| show::line(&pair.key, &pair.value)).collect()
    }

    /// The main output as keys and values.
    pub fn pairs<K: DeserializeOwned, V: DeserializeOwned>(&self) -> Result<Vec<(K, V)>> {
        self.emitted(MAIN_OUTPUT)
            .map(|pair| Ok((Keys::read(&pair.key)?, Values::read(&pair.value)?)))
            .collect()
    }

    /// The records of the dataset that is the main output.
    pub fn records<T: DeserializeOwned>(&self) -> Result<Vec<T>> {
        self.records_in(MAIN_OUTPUT)
    }

    /// The same for a subfolder, such as a named output.
    pub fn records_in<T: DeserializeOwned>(&self, folder: &str) -> Result<Vec<T>> {
        self.emitted(folder).map(|pair| Ok(Values::read(&pair.value)?)).collect()
    }

    fn emitted(&self, folder: &str) -> impl Iterator<Item = &Emitted> + use<'_> {
        self.outputs.get(folder).into_iter().flatten()
    }

    /// One of the job's own counters, or 0.
    pub fn counter(&self, name: &str) -> i64 {
        self.counters.get(name).copied().unwrap_or(0)
    }
}
