//! Runs a job's `describe`, which gives its stages, or makes the description of a streaming job.

use std::sync::Arc;

use serde::de::DeserializeOwned;
use shufflebox_protocol::description::{CONTRACT_VERSION, Description, StageDescription};
use shufflebox_protocol::failure::{FailureKind, Result};
use shufflebox_protocol::graph::Sizes;
use shufflebox_protocol::spec::JobSpec;
use shufflebox_protocol::units::Size;
use shufflebox_storage::encoding::excerpt;

use super::guest::Guest;
use super::programs::{Programs, StreamingPrograms};
use super::streaming::bad_side_file_name;
use super::wire::broken_contract;
use crate::sandbox::{GuestConfig, Log, check_paths, explain};
use crate::watchdog::Watchdog;

const MAX_MAP_BYTES: Size = Size::mib(1);
const MAX_MAP_DEPTH: usize = 32;

pub fn describe(
    programs: &Programs,
    spec: &JobSpec,
    sizes: &Sizes,
    watchdog: &Arc<Watchdog>,
    log: &Log,
) -> Result<Description> {
    let program = match programs {
        Programs::Job(program) => program,
        Programs::Streaming(commands) => return describe_streaming(commands, spec),
    };
    let config = GuestConfig {
        watchdog: watchdog.clone(),
        memory: spec.memory_shares(),
        seed: spec.seed,
        start_time: spec.start_time.unwrap_or_default(),
        clock_is_read: Arc::default(),
    };
    let described = Guest::new(program, config, log, None).describe(&spec.params, sizes);
    decode_map(&described.map_err(|error| explain(&error))?, "its description")
}

fn describe_streaming(commands: &StreamingPrograms, spec: &JobSpec) -> Result<Description> {
    check_paths(spec.files.keys().map(String::as_str)).map_err(bad_side_file_name)?;
    let reduce = commands.reducer.is_some() || spec.reducers.is_some_and(|reducers| reducers > 0);
    if commands.combiner.is_some() && !reduce {
        return Err(FailureKind::Spec.because("a combiner needs --reducer or --reducers"));
    }
    let stage = StageDescription { reduce, combine: commands.combiner.is_some(), ..Default::default() };
    Ok(Description { version: CONTRACT_VERSION, stages: vec![stage], ..Default::default() })
}

/// Decodes one of the MessagePack maps that a guest gives the host, within limits on size and depth.
pub fn decode_map<T: DeserializeOwned>(bytes: &[u8], what: &str) -> Result<T> {
    if bytes.len() > MAX_MAP_BYTES.bytes() {
        return Err(broken_contract(format_args!("{what} is larger than {MAX_MAP_BYTES}")));
    }
    let mut decoder = rmp_serde::Deserializer::from_read_ref(bytes);
    decoder.set_max_depth(MAX_MAP_DEPTH);
    T::deserialize(&mut decoder).map_err(|error| {
        broken_contract(format_args!("{what} is malformed: {}", excerpt(error.to_string().as_bytes(), 1000)))
    })
}
