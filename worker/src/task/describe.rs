//! Asking a job for its stages.

use std::sync::Arc;

use serde::de::DeserializeOwned;
use shufflebox_protocol::description::{CONTRACT_VERSION, Description, StageDescription};
use shufflebox_protocol::failure::{FailureKind, Fallible};
use shufflebox_protocol::spec::JobSpec;
use shufflebox_protocol::units::Size;
use shufflebox_storage::encoding::excerpt;

use super::guest::Guest;
use super::programs::{Commands, Programs};
use super::wire::broken_contract;
use crate::sandbox::{Conditions, Log, explain};
use crate::watch::Watch;

const MAX_MAP_BYTES: Size = Size::mib(1);
const MAX_MAP_DEPTH: usize = 32;

pub fn describe(programs: &Programs, spec: &JobSpec, watch: &Arc<Watch>, log: &Log) -> Fallible<Description> {
    let program = match programs {
        Programs::Job(program) => program,
        Programs::Streaming(commands) => return describe_streaming(commands, spec),
    };
    let conditions = Conditions {
        watch: watch.clone(),
        memory: spec.memory_shares(),
        seed: spec.seed,
        start_time: spec.start_time.unwrap_or_default(),
        profile: None,
    };
    let described = Guest::new(program, conditions, log, None).describe(&spec.params);
    decode_map(&described.map_err(|error| explain(&error))?, "its description")
}

fn describe_streaming(commands: &Commands, spec: &JobSpec) -> Fallible<Description> {
    if !spec.files.is_empty() {
        return Err(
            FailureKind::Spec.because("streaming commands cannot read side files: use an SDK, or --param")
        );
    }
    let reduce = commands.reducer.is_some() || spec.reducers.is_some_and(|reducers| reducers > 0);
    if commands.combiner.is_some() && !reduce {
        return Err(FailureKind::Spec.because("a combiner needs --reducer or --reducers"));
    }
    let stage = StageDescription { reduce, combine: commands.combiner.is_some(), ..Default::default() };
    Ok(Description { version: CONTRACT_VERSION, stages: vec![stage], ..Default::default() })
}

/// One of the MessagePack maps that a guest gives the host.
pub fn decode_map<T: DeserializeOwned>(bytes: &[u8], what: &str) -> Fallible<T> {
    if bytes.len() > MAX_MAP_BYTES.bytes() {
        return Err(broken_contract(format_args!("{what} is larger than {MAX_MAP_BYTES}")));
    }
    let mut decoder = rmp_serde::Deserializer::from_read_ref(bytes);
    decoder.set_max_depth(MAX_MAP_DEPTH);
    T::deserialize(&mut decoder).map_err(|error| {
        broken_contract(format_args!("{what} is malformed: {}", excerpt(error.to_string().as_bytes(), 1000)))
    })
}
