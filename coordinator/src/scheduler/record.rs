//! The records that make up a job in the journal. These types are a file format, so their stored names never change.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use shufflebox_protocol::api::AttemptStatus;
use shufflebox_protocol::column::StoredColumn;
use shufflebox_protocol::failure::Failure;
use shufflebox_protocol::graph::{Graph, MAIN_OUTPUT, Sizes};
use shufflebox_protocol::ids::TenantName;
use shufflebox_protocol::plan::{
    Boundaries, InputPlan, NamedOutputPlan, OutputPlan, Piece, SampleWindows, Split, StagePlan,
};
use shufflebox_protocol::secret::Secret;
use shufflebox_protocol::spec::JobSpec;
use shufflebox_protocol::store::{InputFile, Location};
use shufflebox_protocol::units::Size;
use shufflebox_protocol::work::{Done, Inspection};

use super::{CompactList, Lookup, Time};

/// A record with its time.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct JournalEntry {
    /// When the scheduler made the record.
    pub at: Time,
    /// What happened.
    pub record: Record,
}

/// One change to a job's durable state.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Record {
    /// The job was accepted. This is always its first record.
    Submitted(Arc<Submission>),
    /// An attempt has ended, in whatever way.
    #[serde(rename = "attempted")]
    AttemptEnded {
        /// The attempt as users see it.
        status: AttemptStatus,
        /// What its worker says that it used.
        cpu_time: Duration,
        /// What it produced, if it won.
        result: Option<Done>,
        /// Whether it was a map on one of its split's hosts.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        is_local: bool,
    },
    /// The job's stages and formats are settled, and its output folder is claimed. A plan that has provisional stages
    /// is followed by another.
    #[serde(rename = "outlined")]
    Planned(Arc<Plan>),
    /// A stage's input has been cut into splits.
    #[serde(rename = "split")]
    StageStarted(StageStart),
    /// Key ranges are chosen for total order, in the first started stage that has none.
    #[serde(rename = "bounded")]
    BoundariesChosen(Arc<Boundaries>),
    /// Tasks of an incremental job have been matched with what earlier runs have kept.
    LookedUp(Arc<Lookup>),
    /// These stages' intermediate output is deleted, since every stage that reads it is complete.
    StageOutputRemoved(Vec<u32>),
    /// How the job ends. Only a commit that cannot be applied is followed by a second decision.
    Decided(Decision),
    /// The output is published or discarded.
    Finished,
    /// Nothing of the job is left but its output.
    #[serde(rename = "swept")]
    CleanedUp,
}

/// What is decided as a stage starts.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct StageStart {
    /// The stage's index. In version 1 of the journal, stages start in order and have none.
    pub stage: Option<u32>,
    /// The number of its reducers, if that was chosen from the size of its input.
    pub reducers: Option<u32>,
    /// One for each sample task.
    pub samples: CompactList<StoredSplit>,
    /// One for each map task.
    pub maps: CompactList<StoredSplit>,
    /// The files that are broadcast to the stage, by side file name.
    pub broadcasts: BTreeMap<String, CompactList<InputFile>>,
}

/// How a job ends.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Decision {
    /// Its output is to be published. This record is the commit point.
    Commit,
    /// It fails, for this cause.
    Fail(Box<Failure>),
    /// A user has cancelled it.
    Cancel,
}

/// A job as it was accepted. Its input is the files that were there at that moment.
#[derive(Debug, Serialize, Deserialize)]
pub struct Submission {
    /// Whose job it is.
    pub tenant: TenantName,
    /// What was asked for, within the operator's ceilings.
    pub spec: Arc<JobSpec>,
    /// The name of the uploaded file. It names the job if neither the spec nor the job's code does.
    pub upload_name: Option<String>,
    /// The key under which a repeated submission finds this job.
    pub idempotency_key: Option<String>,
    /// The token that authorizes fetching the job's map output from any worker.
    pub shuffle_token: Secret,
    /// The output folder. See [`Self::output_folder`] for a job that is only planned.
    pub output: Location,
    /// The files of each input, by the input's name.
    pub inputs: BTreeMap<String, CompactList<InputFile>>,
    /// The side files, by the names that the job uses.
    pub side_files: BTreeMap<String, InputFile>,
    /// What was learned about the job's paths at submission. Empty in version 1 of the journal.
    #[serde(default)]
    pub findings: Findings,
}

/// What the coordinator learned about a job's paths as it accepted the job.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Findings {
    /// The locations that the spec's input paths and globs resolve to.
    pub input_paths: Vec<Location>,
    /// By input name, the format and columns of each input whose files were all written by jobs, in one format.
    pub written_as: BTreeMap<String, NamedOutputPlan>,
    /// The size of each input's files together, by the input's name.
    pub input_bytes: BTreeMap<String, u64>,
    /// Warnings about what the listing of the inputs skipped.
    pub warnings: Vec<String>,
    /// How many folders below one of the inputs the output lies, if it lies inside one.
    pub depth_in_input: Option<u32>,
    /// Whether the output lies in the tenant's home, and so counts towards any quota that the tenant has or gets.
    pub writes_home: bool,
    /// What was left of the tenant's storage quota, if the output counts towards one. Staged files do not lessen it.
    pub quota_left: Option<Size>,
    /// The size of the earlier output that the job is to replace in the home.
    pub replaced_bytes: u64,
    /// When the job was originally submitted. Set only if a restore from a backup started the job again.
    pub first_submitted_at: Option<Time>,
}

impl Submission {
    /// Locations that together cover every file that the job reads.
    pub fn places_read(&self) -> Vec<Location> {
        let mut places = self.findings.input_paths.clone();
        if places.is_empty() {
            places.extend(self.inputs.values().flat_map(CompactList::iter).map(|file| file.location));
        }
        places.extend(self.side_files.values().map(|file| file.location.clone()));
        places
    }

    /// The output folder, unless the job is only planned and was given none.
    pub fn output_folder(&self) -> Option<&Location> {
        Some(&self.output).filter(|folder| **folder != Location::default())
    }

    /// The stores that the job reads or writes.
    pub fn store_names(&self) -> BTreeSet<String> {
        self.places_read().iter().chain(self.output_folder()).map(|place| place.store.clone()).collect()
    }

    /// Expands a stored split into the form that a worker needs, replacing file indexes with the files.
    pub fn resolve(&self, split: StoredSplit) -> Split {
        let pieces =
            split.pieces.into_iter().map(|StoredPiece { input, file, start, end, keep_one_in, windows }| {
                let file = match file {
                    StoredFile::Listed(index) => self.inputs[&input].get(index),
                    StoredFile::Inline(file) => file,
                };
                Piece { input, file, start, end, keep_one_in, windows }
            });
        Split { pieces: pieces.collect(), label: split.label, hosts: split.hosts }
    }
}

/// A [`Split`] that refers to the submission's files, and does not repeat them.
#[derive(Debug, Serialize, Deserialize)]
pub struct StoredSplit {
    pieces: Vec<StoredPiece>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    label: Option<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    hosts: Vec<String>,
}

/// The hosts of a [`StoredSplit`], which are quicker to decode without the rest.
#[derive(Deserialize)]
pub struct SplitHosts {
    #[serde(default)]
    pub hosts: Vec<String>,
}

/// A [`Piece`] of a stored split.
#[derive(Debug, Serialize, Deserialize)]
struct StoredPiece {
    input: String,
    file: StoredFile,
    start: u64,
    end: u64,
    keep_one_in: u32,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    windows: Option<SampleWindows>,
}

/// How a stored piece names its file.
#[derive(Debug, Serialize, Deserialize)]
#[serde(untagged)]
enum StoredFile {
    /// An index into the files of the piece's input.
    Listed(usize),
    /// The output of an earlier stage, which the submission does not list.
    Inline(InputFile),
}

impl StoredSplit {
    /// `index_of` gives the index of a piece's file among its input's files, if the submission lists it.
    pub fn new(split: Split, index_of: impl Fn(&Piece) -> Option<usize>) -> Self {
        let pieces = split.pieces.into_iter().map(|piece| {
            let index = index_of(&piece);
            let Piece { input, file, start, end, keep_one_in, windows } = piece;
            let file = index.map_or(StoredFile::Inline(file), StoredFile::Listed);
            StoredPiece { input, file, start, end, keep_one_in, windows }
        });
        Self { pieces: pieces.collect(), label: split.label, hosts: split.hosts }
    }
}

/// A job's stages and formats, as they follow from its spec and its component's description.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Plan {
    /// The name that the job's code gives itself.
    pub name: Option<String>,
    /// How each input is read, by its name.
    pub inputs: BTreeMap<String, InputPlan>,
    /// Where and how the output is written.
    pub output: OutputPlan,
    /// The stages. Each comes after all that it reads.
    pub stages: Vec<StagePlan>,
    /// How many of the last stages are only the job's guess. They do not run until it has been described again.
    #[serde(default)]
    pub provisional: u32,
    /// The sizes that the job was given when it described these stages.
    #[serde(default)]
    pub sizes: Sizes,
    /// What the job's status warns of.
    pub warnings: Vec<String>,
    /// The inputs whose files a worker inspects before the first stage starts.
    #[serde(default)]
    pub inspected_inputs: Vec<String>,
}

impl Plan {
    /// How the stages are connected.
    pub fn graph(&self) -> Graph<'_> {
        Graph(&self.stages)
    }

    /// How many of the first stages are not provisional.
    pub fn settled(&self) -> u32 {
        self.stages.len() as u32 - self.provisional
    }

    /// Applies the inspect task's result: adds its warnings, and sets the columns of the outputs that inherit an
    /// input's columns.
    pub(super) fn add_inspection(&mut self, inspection: &Inspection) {
        self.warnings.extend_from_slice(&inspection.warnings);
        let Some(passing_on) = &self.output.passing_on else { return };
        if let Some(input) = self.inputs.get_mut(&passing_on.input) {
            input.passed_columns = inspection.passed_columns.clone();
        }
        let main_stage = Graph(&self.stages).owner(MAIN_OUTPUT) as usize;
        for name in &passing_on.outputs {
            let columns = inspection.passed_columns.iter().map(StoredColumn::declared).collect();
            match self.output.named.get_mut(name).filter(|_| !name.is_empty()) {
                Some(named) => named.columns = columns,
                None => self.stages[main_stage].columns = columns,
            }
        }
    }
}
