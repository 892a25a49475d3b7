//! The job's parameters, and the context that the host gives each task.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::ops::Deref;
use std::str::FromStr;
use std::sync::OnceLock;

use serde::Deserialize;

use crate::{Result, Timestamp, host};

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
///
/// It dereferences to its position, so its [`index`](TaskPosition::index) can be read as `task.index`.
#[derive(Clone, Debug, Default, Deserialize)]
pub struct Task {
    /// The job's parameters.
    pub params: Params,
    /// The stage's index, from 0.
    pub stage: u32,
    /// How many reducers the stage has: 0 if it is map-only.
    pub reducers: u32,
    /// The bytes of memory that the job's code may use.
    pub memory: u64,
    /// A seed for random numbers, from the job's seed, the stage and the task.
    pub seed: u64,
    #[serde(skip)]
    pub(crate) position: OnceLock<TaskPosition>,
    pub(crate) skipping: bool,
    /// Whether `map` is called only to prepare for `combine`. A host that does not combine across maps omits this key,
    /// and the context then fails to decode.
    pub(crate) combine_only: bool,
}

impl Task {
    /// When the job started. It stands in for the clock. An incremental run reuses a task that calls this only under
    /// the same `--start-time`.
    pub fn start_time(&self) -> Timestamp {
        Timestamp(chrono::DateTime::from_timestamp_nanos(host::start_time()))
    }
}

/// Where a [`Task`] is among its stage's tasks.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct TaskPosition {
    /// The task's index among the stage's mappers or its reducers, from 0.
    pub index: u32,
}

/// The host is asked for the index only when the job reads it. An incremental run can then reuse a task that never read
/// its index, even if that index has changed.
impl Deref for Task {
    type Target = TaskPosition;

    fn deref(&self) -> &TaskPosition {
        self.position.get_or_init(|| TaskPosition { index: host::index() })
    }
}
