//! A job's story, as the journal keeps it. These types are a file format.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use shufflebox_protocol::api::AttemptStatus;
use shufflebox_protocol::failure::Failure;
use shufflebox_protocol::ids::TenantName;
use shufflebox_protocol::plan::{Boundaries, InputPlan, OutputPlan, Split, StagePlan};
use shufflebox_protocol::secret::Secret;
use shufflebox_protocol::spec::JobSpec;
use shufflebox_protocol::store::{InputFile, Location};
use shufflebox_protocol::work::Done;

use super::Time;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Entry {
    pub at: Time,
    pub record: Record,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Record {
    Submitted(Arc<Submission>),
    /// An attempt has ended. It has a result if it won.
    Attempted {
        status: AttemptStatus,
        cpu_time: Duration,
        result: Option<Done>,
    },
    Outlined(Arc<Outline>),
    /// The next stage begins.
    Split {
        samples: Vec<Arc<Split>>,
        maps: Vec<Arc<Split>>,
    },
    Bounded(Arc<Boundaries>),
    Decided(Decision),
    /// The output is published or discarded.
    Finished,
    /// Nothing of the job is left but its output.
    Swept,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Decision {
    /// The commit point.
    Commit,
    Fail(Box<Failure>),
    Cancel,
}

/// A job as it was accepted. Its input is the files that were there at that moment.
#[derive(Debug, Serialize, Deserialize)]
pub struct Submission {
    pub tenant: TenantName,
    pub spec: Arc<JobSpec>,
    /// From the uploaded file. The spec's name and the job's own both beat it.
    pub upload_name: Option<String>,
    pub idempotency_key: Option<String>,
    pub shuffle_token: Secret,
    pub output: Location,
    pub inputs: BTreeMap<String, Vec<InputFile>>,
    pub side_files: BTreeMap<String, InputFile>,
}

impl Submission {
    pub fn files_read(&self) -> impl Iterator<Item = &InputFile> {
        self.inputs.values().flatten().chain(self.side_files.values())
    }

    pub fn store_names(&self) -> BTreeSet<&str> {
        self.files_read().map(|file| &file.location).chain([&self.output]).map(|at| &*at.store).collect()
    }
}

/// What the spec and the component's description come to.
#[derive(Debug, Serialize, Deserialize)]
pub struct Outline {
    pub name: Option<String>,
    pub inputs: BTreeMap<String, InputPlan>,
    pub output: OutputPlan,
    pub stages: Vec<StagePlan>,
    pub warnings: Vec<String>,
}
