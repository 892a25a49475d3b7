//! From a task's pairs to files that appear all together, or not at all.
//!
//! An attempt writes under `OUTPUT/_staging-JOB/ATTEMPT/`, or on S3 to uploads that it leaves open. The coordinator
//! publishes the winners' files without copying them, and writes `_SUCCESS` last.

mod attempt;
mod claim;
mod commit;
mod deferred;
mod encoder;
mod epoch;
mod job;
mod kept;
mod lock;
mod manifest;
pub(crate) mod names;
mod parquet;
mod partitions;
mod sink;
mod table;
mod task;

use std::collections::HashSet;
use std::path::Path;

use shufflebox_protocol::column::Column;
use shufflebox_protocol::failure::{FailureKind, Result};
use shufflebox_protocol::format::OutputFormat;
use shufflebox_protocol::plan::TaskContext;
use shufflebox_protocol::store::Location;

pub use self::attempt::{AttemptStaging, Written};
pub use self::commit::{Commit, CommitStep};
pub use self::job::JobOutput;
pub use self::kept::{Basis, FinishedRun, KeptResults, KeptTask, TaskKey};
pub use self::manifest::{Checksum, Manifest, ManifestFile, OutputFacts, SUCCESS_FILE};
pub use self::names::stage_of_part;
pub use self::sink::{OutputFile, OutputFiles};
pub use self::task::TaskOutput;
use crate::Stores;

/// Refuses a format that cannot be written with these columns.
pub fn check(format: &OutputFormat, columns: &[Column]) -> Result<()> {
    let mut names = HashSet::new();
    let fault: String = match format {
        OutputFormat::Avro if let Err(fault) = encoder::avro::check(columns) => fault,
        OutputFormat::Text { .. } | OutputFormat::Raw | OutputFormat::Pairs => return Ok(()),
        OutputFormat::Csv { header: true, .. } if columns.is_empty() => {
            "CSV needs the job to declare its output's columns, or else the format csv:header=false".into()
        }
        OutputFormat::Parquet if columns.is_empty() => {
            "Parquet needs the job to declare its output's columns".into()
        }
        _ => match columns.iter().find(|column| !names.insert(column.name.trim().to_lowercase())) {
            Some(column) => format!("the output has more than one column {:?}", column.name),
            None => return Ok(()),
        },
    };
    Err(FailureKind::Spec.because(fault))
}

/// The memory for each of three buffers: the open file's encoder, its upload and the deferred pairs. The rest of the
/// task's I/O memory is for input.
fn buffer_bytes(plan: &TaskContext) -> usize {
    (plan.spec.memory_shares().io.bytes() / 4).min(256 << 20)
}

/// Writes one whole file from this machine, outside any job's output.
pub async fn upload(stores: &Stores, to: &Location, from: &Path) -> Result<()> {
    stores.get(&to.store)?.upload(&to.path, from).await
}
