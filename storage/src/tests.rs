//! Tests on real files. Those that need a server or a job are among the end-to-end tests.

mod compression;
mod confinement;
mod containers;
mod fuzz;
mod listing;
mod publishing;
mod reading;
mod samples;
mod splitting;
mod tables;
mod vectors;
mod writing;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::{Arc, LazyLock};

use parking_lot::Mutex;
use shufflebox_protocol::column::{Column, ColumnType, MAX_NESTING};
use shufflebox_protocol::failure::Result;
use shufflebox_protocol::ids::{AttemptId, JobId, Phase, TaskId};
use shufflebox_protocol::plan::{InputPlan, OutputPlan, Split, StagePlan, TaskContext};
use shufflebox_protocol::spec::JobSpec;
use shufflebox_protocol::store::{InputFile, Location, StagedFile, StoreConfig};
use shufflebox_protocol::units::Size;
use tokio::runtime::Runtime;

use crate::encoding::value::Token;
use crate::encoding::{ExpansionLimit, json, show_value};
use crate::input::{FooterCache, Read, ReadLimits, RecordKind, Records, SplitReader};
use crate::listing::{UserPath, list_input};
use crate::output::{AttemptStaging, JobOutput, TaskOutput, Written};
use crate::scratch::ScratchFolder;
use crate::{Stores, batch, splits};

static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().unwrap());
/// All tests share it, so that each finds the footers of other files and filters there.
static FOOTERS: LazyLock<FooterCache> = LazyLock::new(FooterCache::default);

const LIMITS: ReadLimits = ReadLimits {
    record_bytes: 1 << 20,
    expansion: ExpansionLimit(Size::mib(8)),
    buffer_bytes: 1 << 20,
    decompressor_bytes: 16 << 20,
};

fn block_on<T>(future: impl Future<Output = T>) -> T {
    RUNTIME.block_on(future)
}

/// A confined store in a folder of its own.
struct Home {
    dir: tempfile::TempDir,
    stores: Stores,
}

#[derive(Clone, Debug, PartialEq, Eq)]
struct Record {
    offset: u64,
    key: Vec<u8>,
    /// A row is shown as JSON, and a bad record as `bad: MESSAGE`.
    value: Vec<u8>,
}

impl Home {
    fn new() -> Self {
        let dir = tempfile::tempdir().unwrap();
        std::fs::create_dir(dir.path().join("home")).unwrap();
        let stores =
            Stores::open(&[("home".into(), StoreConfig::Folder { root: dir.path().join("home") })].into());
        Self { dir, stores: stores.unwrap() }
    }

    fn with(files: &[&str]) -> Self {
        let home = Self::new();
        files.iter().for_each(|name| drop(home.write(name, "x\n")));
        home
    }

    fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join("home").join(name)
    }

    fn write(&self, name: &str, content: impl AsRef<[u8]>) -> InputFile {
        std::fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        std::fs::write(self.path(name), content).unwrap();
        block_on(self.stores.get("home").unwrap().stat(name)).unwrap().unwrap().to_input("home", name)
    }

    fn text(&self, name: &str) -> String {
        std::fs::read_to_string(self.path(name)).unwrap()
    }

    fn files_under(&self, folder: &str) -> Vec<String> {
        let entries = block_on(self.stores.get("home").unwrap().walk(folder, |_| true)).unwrap();
        entries.iter().map(|entry| crate::path::relative(&entry.path, folder).unwrap().into()).collect()
    }

    fn list(&self, path: &str) -> Result<Vec<InputFile>> {
        block_on(list_input(&self.stores, &[given(path)], Default::default())).map(|listing| listing.files)
    }

    fn read_splits(&self, plan: &InputPlan, splits: Vec<Split>, limits: ReadLimits) -> Result<Vec<Record>> {
        let (mut all, mut batch) = (Vec::new(), Records::default());
        for split in splits {
            let (bytes, inputs) = (split.bytes(), [("main".into(), plan.clone())].into());
            let mut reader = SplitReader::new(Arc::new(self.stores.clone()), &inputs, split.into(), limits);
            reader.share_footers(FOOTERS.clone());
            loop {
                match reader.next(&mut batch)? {
                    Read::End => break assert_eq!(reader.bytes_read(), bytes),
                    Read::Bad(bad) => all.push(Record {
                        offset: bad.offset,
                        key: vec![],
                        value: format!("bad: {}", bad.message).into(),
                    }),
                    Read::Records => {
                        all.extend(batch.offsets.iter().enumerate().map(|(index, &offset)| Record {
                            offset,
                            key: batch.keys.iter().nth(index).unwrap_or_default().into(),
                            value: match reader.source().kind {
                                RecordKind::Rows => show_value(&batch.value(index)).into(),
                                _ => batch.values.get(index).into(),
                            },
                        }))
                    }
                }
            }
        }
        Ok(all)
    }

    fn read(
        &self,
        plan: &InputPlan,
        file: &InputFile,
        split_size: u64,
        limits: ReadLimits,
    ) -> Result<Vec<Record>> {
        let spec = JobSpec { split_size: Some(Size(split_size)), ..JobSpec::default() };
        let input = splits::Input { name: "main", plan, files: std::slice::from_ref(file) };
        self.read_splits(plan, splits::plan(&[input], &StagePlan::default(), &spec, usize::MAX)?, limits)
    }

    /// The values of a whole file as text, or the failure.
    fn values(&self, plan: &InputPlan, name: &str, content: impl AsRef<[u8]>) -> Result<Vec<String>, String> {
        let records =
            self.read(plan, &self.write(name, content), 1 << 40, LIMITS).map_err(|it| it.to_string())?;
        Ok(records.iter().map(|record| String::from_utf8_lossy(&record.value).into()).collect())
    }

    /// A job of one stage that writes to `out`.
    fn job(&self, format: &str, declared: &str) -> Job<'_> {
        let stage = StagePlan { reducers: 1, columns: columns(declared), ..StagePlan::default() };
        let plan = TaskContext {
            job: JobId::random(),
            tenant: Default::default(),
            spec: JobSpec::default(),
            start_time: Default::default(),
            shuffle_token: "".into(),
            stores: BTreeMap::new(),
            side_files: BTreeMap::new(),
            inputs: BTreeMap::new(),
            output: OutputPlan {
                folder: given("out").location,
                format: format.parse().unwrap(),
                named: BTreeMap::new(),
                passing_on: None,
            },
            stages: vec![stage],
            broadcasts: Default::default(),
            sizes: Default::default(),
        };
        Job { home: self, output: JobOutput::new(&self.stores, given("out"), plan.job).unwrap(), plan }
    }
}

struct Job<'a> {
    home: &'a Home,
    plan: TaskContext,
    output: JobOutput,
}

impl Job<'_> {
    fn staging(&self, task: TaskId) -> Result<AttemptStaging> {
        let attempt = AttemptId { boot: 1, serial: fastrand::u64(..) };
        AttemptStaging::new(
            &self.home.stores,
            Arc::new(self.plan.clone()),
            (task, None),
            attempt,
            Default::default(),
        )
    }

    fn start(&self, index: u32) -> Result<(TaskOutput, Arc<Mutex<AttemptStaging>>)> {
        let task = TaskId { stage: 0, phase: Phase::Reduce, index };
        let staging = Arc::new(Mutex::new(self.staging(task)?));
        let scratch =
            Arc::new(ScratchFolder::new(self.home.dir.path().into(), self.plan.spec.limits.scratch_bytes));
        Ok((TaskOutput::new(Arc::new(self.plan.clone()), task, staging.clone(), scratch)?, staging))
    }

    fn task(&self, index: u32, write: impl FnOnce(&mut TaskOutput) -> Result<()>) -> Result<Written> {
        block_on(self.output.prepare(true))?;
        let (mut output, staging) = self.start(index)?;
        write(&mut output)?;
        output.finish()?;
        staging.lock().finish()
    }

    fn publish(&self, files: &[StagedFile]) -> Result<()> {
        block_on(self.output.publish(files.into(), Default::default()))
    }

    /// Writes and publishes one part.
    fn run(&self, pairs: &[(Vec<u8>, Vec<u8>)]) -> Result<InputFile> {
        let written = self.task(0, |output| write(output, pairs));
        self.publish(&written.inspect_err(|_| block_on(self.output.discard()).unwrap())?.files)?;
        Ok(self.home.list("out")?.remove(0))
    }
}

fn write(output: &mut TaskOutput, pairs: &[(Vec<u8>, Vec<u8>)]) -> Result<()> {
    let keys: batch::BinaryColumn = pairs.iter().map(|(key, _)| key).collect();
    output
        .write(keys.as_ref(), pairs.iter().map(|(_, value)| value).collect::<batch::BinaryColumn>().as_ref())
}

fn given(path: &str) -> UserPath {
    UserPath { location: Location { store: "home".into(), path: path.into() }, shown: path.into() }
}

/// From `name:type,name:type`.
fn columns(declared: &str) -> Vec<Column> {
    if let Ok(ColumnType::Struct(columns)) = format!("struct<{declared}>").parse() {
        columns
    } else {
        Vec::new()
    }
}

fn input(format: &str, declared: &str) -> InputPlan {
    InputPlan { format: format.parse().unwrap(), columns: columns(declared), ..InputPlan::default() }
}

/// A tuple of texts.
fn key(texts: &[&str]) -> Vec<u8> {
    texts.iter().flat_map(|text| [&[2], text.replace('\0', "").as_bytes(), &[0]].concat()).collect()
}

fn value(json: &str) -> Vec<u8> {
    let mut value = Vec::new();
    json::read(json, &ColumnType::Any, MAX_NESTING, &mut value).unwrap();
    value
}

fn encoded(token: Token) -> Vec<u8> {
    let mut value = Vec::new();
    token.write(&mut value);
    value
}

#[track_caller]
fn assert_says<T: std::fmt::Debug>(result: Result<T, impl ToString>, text: &str) {
    let message = result.map_err(|error| error.to_string()).unwrap_err();
    assert!(message.contains(text), "{message:?} does not say {text:?}");
}
