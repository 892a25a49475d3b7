//! The ids of jobs, workers, tasks, attempts, tenants and components.
//!
//! Each is safe as a file name and as a segment of a URL.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use sha2::{Digest as _, Sha256};
use utoipa::ToSchema;

use crate::text_form::text_form;

/// The error for text that is not an id of the expected kind.
#[derive(Debug, thiserror::Error)]
#[error("{text:?} is not {expected}")]
pub struct InvalidId {
    text: String,
    expected: &'static str,
}

fn invalid(text: &str, expected: &'static str) -> InvalidId {
    InvalidId { text: text.chars().take(80).collect(), expected }
}

macro_rules! random_id {
    ($(#[$doc:meta])* $name:ident, $prefix:literal, $expected:literal) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(pub u64);

        impl $name {
            /// A new id of 64 random bits.
            pub fn random() -> Self {
                Self(getrandom::u64().expect("the operating system has random bytes"))
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                write!(f, concat!($prefix, "{:016x}"), self.0)
            }
        }

        impl FromStr for $name {
            type Err = InvalidId;

            fn from_str(text: &str) -> Result<Self, InvalidId> {
                let mut bytes = [0; 8];
                text.strip_prefix($prefix)
                    .and_then(|digits| hex::decode_to_slice(digits, &mut bytes).ok())
                    .ok_or_else(|| invalid(text, $expected))?;
                Ok(Self(u64::from_be_bytes(bytes)))
            }
        }

        text_form!($name, $expected);
    };
}

random_id!(
    /// The id of a job. It is random, so that it tells a tenant nothing about the others.
    JobId, "job-", "a job id, such as job-0123456789abcdef"
);
random_id!(
    /// The id of one worker process. A worker that restarts is a new worker.
    WorkerId, "worker-", "a worker id, such as worker-0123456789abcdef"
);

/// The id of one run of one task. It is never reused, because each start of the coordinator has a higher `boot`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct AttemptId {
    /// The boot number of the coordinator that made the attempt.
    pub boot: u32,
    /// The attempt's number within that boot.
    pub serial: u64,
}

impl fmt::Display for AttemptId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.boot, self.serial)
    }
}

impl FromStr for AttemptId {
    type Err = InvalidId;

    fn from_str(text: &str) -> Result<Self, InvalidId> {
        text.split_once('-')
            .and_then(|(boot, serial)| Some(Self { boot: boot.parse().ok()?, serial: serial.parse().ok()? }))
            .ok_or_else(|| invalid(text, "an attempt id, such as 1-42"))
    }
}

text_form!(AttemptId, "An attempt id, such as 1-42");

/// The steps of a stage, in order. Each has its own kind of task.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Phase {
    /// Asks the component for its stages. The first stage has this step, and so does one that was provisional.
    Describe,
    /// Looks into the inputs' files, for `--plan` or for an output that takes its input's columns. Only the first stage
    /// has this step.
    Inspect,
    /// Samples keys, to choose the ranges of a total order.
    Sample,
    /// Runs the mapper, with one task for each split.
    Map,
    /// Fetches and reduces map output, with one task for each partition.
    Reduce,
}

impl Phase {
    /// Every phase, in order.
    pub const ALL: [Self; 5] = [Self::Describe, Self::Inspect, Self::Sample, Self::Map, Self::Reduce];

    /// The phase as task ids and the API write it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Describe => "describe",
            Self::Inspect => "inspect",
            Self::Sample => "sample",
            Self::Map => "map",
            Self::Reduce => "reduce",
        }
    }
}

/// The id of a task within its job, written `s0-map-12`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TaskId {
    /// The stage's index, from 0.
    pub stage: u32,
    /// The kind of task.
    pub phase: Phase,
    /// The number of its split or its partition, from 0.
    pub index: u32,
}

impl fmt::Display for TaskId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "s{}-{}-{}", self.stage, self.phase.name(), self.index)
    }
}

impl FromStr for TaskId {
    type Err = InvalidId;

    fn from_str(text: &str) -> Result<Self, InvalidId> {
        let parse = || {
            let (stage, rest) = text.strip_prefix('s')?.split_once('-')?;
            let (phase, index) = rest.split_once('-')?;
            let phase = Phase::ALL.into_iter().find(|known| known.name() == phase)?;
            Some(Self { stage: stage.parse().ok()?, phase, index: index.parse().ok()? })
        };
        parse().ok_or_else(|| invalid(text, "a task id, such as s0-map-12"))
    }
}

text_form!(TaskId, "A task id, such as s0-map-12");

/// The id of a stage in the cluster. Workers keep and release map output stage by stage.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct StageId {
    /// The job that it belongs to.
    pub job: JobId,
    /// Its index in the job, from 0.
    pub stage: u32,
}

/// A tenant's name: up to 63 of `a-z`, `0-9`, `-` and `_`, starting with a letter or a digit.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TenantName(String);

impl TenantName {
    /// The name as text.
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

/// The tenant that the admin token acts as.
impl Default for TenantName {
    fn default() -> Self {
        Self("default".into())
    }
}

impl fmt::Display for TenantName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

impl FromStr for TenantName {
    type Err = InvalidId;

    fn from_str(text: &str) -> Result<Self, InvalidId> {
        let plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
        if text.len() <= 63 && text.starts_with(plain) && text.chars().all(|c| plain(c) || "-_".contains(c)) {
            Ok(Self(text.into()))
        } else {
            Err(invalid(
                text,
                "a tenant name: up to 63 of a-z, 0-9, - and _, starting with a letter or digit",
            ))
        }
    }
}

text_form!(TenantName, "Up to 63 of a-z, 0-9, - and _, starting with a letter or digit");

/// A SHA-256 hash.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Digest(pub [u8; 32]);

impl Digest {
    /// Hashes `bytes`.
    pub fn of(bytes: impl AsRef<[u8]>) -> Self {
        Self(Sha256::digest(bytes).into())
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&hex::encode(self.0))
    }
}

impl fmt::Debug for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl FromStr for Digest {
    type Err = InvalidId;

    fn from_str(text: &str) -> Result<Self, InvalidId> {
        let mut bytes = [0; 32];
        hex::decode_to_slice(text, &mut bytes)
            .map_err(|_| invalid(text, "a SHA-256 hash in 64 hex digits"))?;
        Ok(Self(bytes))
    }
}

text_form!(Digest, "A SHA-256 hash in 64 hex digits");

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ids_read_back_as_they_print() {
        let task = TaskId { stage: 2, phase: Phase::Reduce, index: 7 };
        assert_eq!(task.to_string(), "s2-reduce-7");
        assert_eq!("s2-reduce-7".parse::<TaskId>().unwrap(), task);
        assert_eq!(JobId(255).to_string().parse::<JobId>().unwrap(), JobId(255));
        assert_eq!("3-9".parse::<AttemptId>().unwrap(), AttemptId { boot: 3, serial: 9 });
    }

    #[test]
    fn a_tenant_name_cannot_be_a_path() {
        for name in ["", "..", "a/b", "-a", "A", &"a".repeat(64)] {
            assert!(name.parse::<TenantName>().is_err(), "{name}");
        }
    }
}
