//! What a component says about itself. It comes from a guest, so the coordinator checks it before use.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::column::Column;
use crate::format::{InputFormat, OutputFormat};

/// The version of the maps that cross the guest boundary.
pub const CONTRACT_VERSION: u32 = 1;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Description {
    pub version: u32,
    pub name: Option<String>,
    pub stages: Vec<StageDescription>,
    pub inputs: BTreeMap<String, InputDescription>,
    pub output: OutputDescription,
    pub outputs: BTreeMap<String, OutputDescription>,
    pub side_files: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct StageDescription {
    pub name: Option<String>,
    pub inputs: Option<Vec<String>>,
    pub reduce: bool,
    pub combine: bool,
    pub partitioner: Partitioner,
    pub secondary_sort: bool,
    pub reducers: Option<u32>,
    pub columns: Vec<Column>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Partitioner {
    #[default]
    Hash,
    Own,
    Range,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct InputDescription {
    pub format: Option<InputFormat>,
    /// The columns that the job wants from a table. With none, it gets them all.
    pub columns: Vec<Column>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct OutputDescription {
    pub format: Option<OutputFormat>,
    pub columns: Vec<Column>,
}
