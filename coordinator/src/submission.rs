//! The checks on a submitted job that are the same whether it came over HTTP or from a `run`.

use shufflebox_protocol::ids::{Digest, TenantName};
use shufflebox_protocol::spec::JobSpec;

use crate::App;
use crate::error::{ApiError, Result};

/// The longest name, label or idempotency key. Names and labels stay in the job's usage record for good.
pub const MAX_TEXT_BYTES: usize = 256;
const MAX_LABELS: usize = 64;

/// A job's name, from the name of its component's file. The user did not choose it, so one that is too long is dropped
/// and not refused.
pub fn job_name(file_name: &str) -> Option<String> {
    let stem = file_name.strip_suffix(".wasm").unwrap_or(file_name);
    (1..=MAX_TEXT_BYTES).contains(&stem.len()).then(|| stem.into())
}

pub fn check_texts(spec: &JobSpec) -> Result<()> {
    let mut texts = spec.name.iter().chain(spec.labels.keys()).chain(spec.labels.values());
    if spec.labels.len() > MAX_LABELS || texts.any(|text| text.len() > MAX_TEXT_BYTES) {
        return Err(ApiError::invalid(format_args!(
            "a job may have at most {MAX_LABELS} labels; its name, and each label's name and value, may be at most {MAX_TEXT_BYTES} bytes"
        )));
    }
    Ok(())
}

/// Puts the digests of the uploaded parts in the spec, and gives those of all that the job runs.
pub fn name_components(spec: &mut JobSpec, uploaded: Vec<(&str, Digest)>) -> Result<Vec<Digest>> {
    for (part, digest) in uploaded {
        if component_field(spec, part).replace(digest).is_some_and(|named| named != digest) {
            return Err(ApiError::invalid(format_args!(
                "the spec names another {part} than the one uploaded"
            )));
        }
    }
    spec.components().ok_or_else(|| {
        ApiError::invalid("a job needs either a component, or in streaming mode one for each command: upload it or name its digest")
    })
}

/// The field of the spec that names the component of this part.
fn component_field<'a>(spec: &'a mut JobSpec, part: &str) -> &'a mut Option<Digest> {
    match part {
        "mapper" => &mut spec.streaming.get_or_insert_default().mapper.component,
        "combiner" => &mut spec.streaming.get_or_insert_default().combiner.get_or_insert_default().component,
        "reducer" => &mut spec.streaming.get_or_insert_default().reducer.get_or_insert_default().component,
        _ => &mut spec.component,
    }
}

/// Refuses a job if its tenant lacks one of its components.
pub async fn check_stored(app: &App, tenant: &TenantName, digests: &[Digest]) -> Result<()> {
    for &digest in digests {
        if !app.components.has(tenant, digest).await? {
            return Err(ApiError::invalid(format_args!("there is no component {digest}")));
        }
    }
    Ok(())
}
