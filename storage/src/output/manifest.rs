//! `_SUCCESS`, the manifest of a job's output. It says that the output is whole, and which files it has.
//!
//! It is the truth about its folder: readers take their list of files, the format and the columns from it.

use std::collections::BTreeMap;
use std::hash::Hasher;

use futures::TryStreamExt;
use serde::{Deserialize, Serialize};
use shufflebox_protocol::column::Column;
use shufflebox_protocol::counters::Counters;
use shufflebox_protocol::failure::{FailureKind, Result};
use shufflebox_protocol::format::OutputFormat;
use shufflebox_protocol::ids::JobId;
use shufflebox_protocol::plan::NamedOutputPlan;
use shufflebox_protocol::store::StagedFile;
use twox_hash::XxHash3_64;

use super::names;
use crate::{Entry, Store, path};

/// The manifest's file name, which is the one that Hadoop's readers wait for.
pub const SUCCESS_FILE: &str = "_SUCCESS";
/// Version 1 lacks the fields of [`OutputFacts`].
const VERSION: u32 = 2;
/// Enough for two million files.
pub(super) const MAX_BYTES: u64 = 256 << 20;

/// The content of `_SUCCESS`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Manifest {
    version: u32,
    /// The job that wrote the output, or that was the last to replace partitions in it.
    pub job: JobId,
    /// The jobs that committed to the table before `job`, latest first. An interrupted job that finds itself here knows
    /// that its commit has finished.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(super) earlier_jobs: Vec<JobId>,
    /// The files of the main output and of the named ones, in name order.
    pub files: Vec<ManifestFile>,
    /// If the output lies inside an input of its job, its path from that input's own name down, such as `logs/out`.
    /// A copy that lies anywhere else is input like any other.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) path_in_input: Option<String>,
    #[serde(flatten)]
    pub(crate) facts: OutputFacts,
}

/// What a manifest says about an output, besides its files.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct OutputFacts {
    /// The format of the main output, and of named outputs that the job did not declare.
    pub format: Option<OutputFormat>,
    /// The columns of the main output, if the job declared any.
    pub columns: Vec<Column>,
    /// The named outputs that the job declared.
    pub named_outputs: BTreeMap<String, NamedOutputPlan>,
    /// How many folders below one of the job's own inputs the output lies, if it lies inside one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub depth_in_input: Option<u32>,
    /// Whether the job was incremental, so that the next such job may replace the output.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub incremental: bool,
    /// The job's counters.
    pub counters: Counters,
}

/// One file in a manifest.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ManifestFile {
    /// Its path under the output folder.
    pub name: String,
    /// Its length in bytes.
    pub size: u64,
    /// How many records it holds.
    pub records: u64,
    /// The XXH3-64 of its bytes, in hex.
    pub xxh3: String,
    /// The job that wrote it, in a table whose partitions are replaced one by one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub job: Option<JobId>,
}

impl From<&StagedFile> for ManifestFile {
    fn from(file: &StagedFile) -> Self {
        Self {
            name: file.name.clone(),
            size: file.size,
            records: file.records,
            xxh3: hex(file.checksum),
            job: None,
        }
    }
}

impl Manifest {
    pub(super) fn new(job: JobId, folder: &str, files: &[StagedFile], facts: OutputFacts) -> Self {
        assert!(files.is_sorted_by(|a, b| a.name < b.name), "a manifest lists each file once, in name order");
        let path_in_input = facts.depth_in_input.map(|depth| {
            let above_input = path::ancestors(folder).nth(depth as usize).unwrap_or_default();
            path::relative(folder, above_input).unwrap_or(folder).into()
        });
        let files = files.iter().map(Into::into).collect();
        Self { version: VERSION, job, earlier_jobs: Vec::new(), files, path_in_input, facts }
    }

    /// Reads the manifest of a folder. See [`Self::parse`].
    pub(crate) async fn read(store: &Store, folder: &str, shown: &str) -> Result<Option<Self>> {
        let json = store.read_start(&path::join(folder, SUCCESS_FILE), MAX_BYTES).await?;
        json.map_or(Ok(None), |json| Self::parse(&json, shown))
    }

    /// Reads a manifest at the version that a listing showed, or fails.
    pub(crate) async fn read_listed(store: &Store, entry: &Entry, folder: &str) -> Result<Option<Self>> {
        let file = entry.to_input("", &path::join(folder, SUCCESS_FILE));
        let chunks: Vec<_> = store.read(&file, 0..entry.size.min(MAX_BYTES)).try_collect().await?;
        Self::parse(&chunks.concat(), folder)
    }

    /// Returns None for another program's `_SUCCESS`, such as Hadoop's empty one. A manifest of ours that cannot be
    /// parsed is an error that names `folder`, since its files would otherwise be read unchecked.
    pub fn parse(json: &[u8], folder: &str) -> Result<Option<Self>> {
        let fault = match serde_json::from_slice::<Self>(json) {
            Ok(manifest) if manifest.version > VERSION => "a newer version of Shufflebox wrote it".into(),
            Ok(manifest) if manifest.is_sound() => return Ok(Some(manifest)),
            Ok(_) => "its list of files is not one that a job makes".into(),
            Err(error) if starts_as_ours(json) => error.to_string(),
            Err(_) => return Ok(None),
        };
        let file = path::join(folder, SUCCESS_FILE);
        Err(FailureKind::Input.because(format_args!("cannot read the manifest {file}: {fault:.200}")))
    }

    /// Whether the files' names are sorted, distinct and inside the folder. Anyone who can write to the folder can
    /// write a manifest, and its names are used to remove files.
    pub(super) fn is_sound(&self) -> bool {
        self.files.is_sorted_by(|a, b| a.name < b.name)
            && self.files.iter().all(|file| !file.name.is_empty() && path::check(&file.name).is_ok())
    }

    pub(super) fn to_json(&self) -> Vec<u8> {
        let mut json = serde_json::to_vec_pretty(self).expect("a manifest has only plain data");
        json.push(b'\n');
        json
    }

    /// The file with this path under the output folder.
    pub fn file(&self, name: &str) -> Option<&ManifestFile> {
        Some(&self.files[self.files.binary_search_by(|file| file.name.as_str().cmp(name)).ok()?])
    }

    /// The files under a subfolder, in name order.
    pub(crate) fn files_under(&self, subfolder: &str) -> impl Iterator<Item = &ManifestFile> {
        let prefix = if subfolder.is_empty() { String::new() } else { format!("{subfolder}/") };
        let first = self.files.partition_point(|file| file.name < prefix);
        self.files[first..].iter().take_while(move |file| file.name.starts_with(&prefix))
    }

    /// The format and columns of the file with this path under the output folder. Version 1 does not say.
    pub(crate) fn layout_of(&self, name: &str) -> Option<(&OutputFormat, &[Column])> {
        match names::output_of(name) {
            None => Some((self.facts.format.as_ref()?, &self.facts.columns)),
            Some(names::SKIPPED) => Some((&OutputFormat::Jsonl, &[])),
            Some(output) => match self.facts.named_outputs.get(output) {
                Some(named) => Some((&named.format, &named.columns)),
                None => Some((self.facts.format.as_ref()?, &[])),
            },
        }
    }

    /// Whether the job's commit has been applied to this output, whatever has become of its files since.
    pub fn has_commit_of(&self, job: JobId) -> bool {
        self.job == job || self.earlier_jobs.contains(&job)
    }

    pub(super) fn writer_of(&self, file: &ManifestFile) -> JobId {
        file.job.unwrap_or(self.job)
    }

    /// How many records the folder has, in all its outputs.
    pub fn records(&self) -> u64 {
        count_records(self.files.iter())
    }

    /// How many of those records this job wrote.
    pub fn records_of(&self, job: JobId) -> u64 {
        count_records(self.files.iter().filter(|file| self.writer_of(file) == job))
    }
}

fn count_records<'a>(files: impl Iterator<Item = &'a ManifestFile>) -> u64 {
    let outputs = files.filter(|file| names::output_of(&file.name) != Some(names::SKIPPED));
    outputs.fold(0, |sum, file| sum.saturating_add(file.records))
}

/// Whether the text starts like a Shufflebox manifest, even if the rest is damaged.
fn starts_as_ours(json: &[u8]) -> bool {
    memchr::memmem::find(&json[..json.len().min(64)], br#""job": "job-"#).is_some()
}

/// Computes a file's [`ManifestFile::xxh3`] from its bytes.
#[derive(Default)]
pub struct Checksum(XxHash3_64);

impl Checksum {
    /// Adds the file's next bytes.
    pub fn update(&mut self, bytes: &[u8]) {
        self.0.write(bytes);
    }

    /// Whether the bytes so far have the checksum that a manifest gives.
    pub fn matches(&self, xxh3: &str) -> bool {
        self.to_hex() == xxh3
    }

    /// The checksum of the bytes so far, as a manifest gives it.
    pub fn to_hex(&self) -> String {
        hex(self.0.finish())
    }
}

fn hex(checksum: u64) -> String {
    format!("{checksum:016x}")
}
