//! What a job and its tasks are told.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::str::FromStr;

use serde::Deserialize;

use crate::{Result, Timestamp};

/// The job's parameters: `--param NAME=VALUE`.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(transparent)]
pub struct Params(pub(crate) BTreeMap<String, String>);

impl Params {
    /// A parameter, parsed, if it was given.
    pub fn get<T: FromStr<Err: Display>>(&self, name: &str) -> Result<Option<T>> {
        let parse =
            |value: &String| value.parse().map_err(|error| format!("the parameter {name}={value}: {error}"));
        Ok(self.0.get(name).map(parse).transpose()?)
    }

    /// A parameter that the job can't do without.
    pub fn require<T: FromStr<Err: Display>>(&self, name: &str) -> Result<T> {
        self.get(name)?
            .ok_or_else(|| format!("the job needs the parameter {name}: --param {name}=VALUE").into())
    }

    /// All names and values, by name.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().map(|(name, value)| (name.as_str(), value.as_str()))
    }
}

/// The task that is running. Nothing in it differs from one attempt to the next.
#[derive(Clone, Debug, Default, Deserialize)]
pub struct Task {
    /// The job's parameters.
    pub params: Params,
    /// The stage's index, from 0.
    pub stage: u32,
    /// The task's index among the stage's mappers or its reducers, from 0.
    #[serde(rename = "task")]
    pub index: u32,
    /// How many reducers the stage has: 0 if it is map-only.
    pub reducers: u32,
    /// The bytes of memory that the job's code may use.
    pub memory: u64,
    /// A seed for random numbers, from the job's seed, the stage and the task.
    pub seed: u64,
    pub(crate) start_time: i64,
    pub(crate) skipping: bool,
    /// Whether `map` is called only to prepare for `combine`. A host that does not combine across maps leaves it out.
    pub(crate) combine_only: bool,
}

impl Task {
    /// When the job started. It stands in for the clock.
    pub fn start_time(&self) -> Timestamp {
        Timestamp(chrono::DateTime::from_timestamp_nanos(self.start_time))
    }
}
