//! Paths within a store: segments joined by `/`, with none empty, `.` or `..`. The empty path is the root.

use shufflebox_protocol::failure::{FailureKind, Result};
use shufflebox_protocol::ids::{AttemptId, JobId};

/// Starts the name of whatever is written but not yet published.
pub(crate) const STAGING_PREFIX: &str = "_staging-";
/// The hidden folder of an output in which an incremental run keeps results for the next run.
pub const KEPT_FOLDER: &str = "_shufflebox_kept";
pub(crate) const PART_PREFIX: &str = "part-";

/// What Hive writes in a `name=value` folder for a null or empty value.
pub(crate) const NO_VALUE: &str = "__HIVE_DEFAULT_PARTITION__";

const MAX_PATH_BYTES: usize = 4000;
pub(crate) const MAX_NAME_BYTES: usize = 255;

/// Normalises and checks a path that a user typed. Empty and `.` names are dropped, and `/` is the root.
pub fn clean(text: &str) -> Result<String> {
    let path = text.split('/').filter(|name| !matches!(*name, "" | ".")).collect::<Vec<_>>().join("/");
    check(&path)?;
    Ok(path)
}

/// Refuses any path that could lead out of a store.
pub(crate) fn check(path: &str) -> Result<()> {
    let fault = if path.len() > MAX_PATH_BYTES {
        format!("it is longer than {MAX_PATH_BYTES} bytes")
    } else if path.contains(|c: char| c.is_ascii_control()) {
        "it holds a control character".into()
    } else if segments(path).any(|name| name.len() > MAX_NAME_BYTES) {
        format!("a name in it is longer than {MAX_NAME_BYTES} bytes")
    } else if let Some(name) = segments(path).find(|name| matches!(*name, "" | "." | "..")) {
        format!("it holds the name {name:?}")
    } else {
        return Ok(());
    };
    Err(FailureKind::Spec.because(format_args!("cannot use the path {:?}: {fault}", format!("{path:.300}"))))
}

/// Puts a slash between the two, unless either is empty.
pub fn join(folder: &str, rest: &str) -> String {
    let slash = if folder.is_empty() || rest.is_empty() || folder.ends_with('/') { "" } else { "/" };
    format!("{folder}{slash}{rest}")
}

/// Whether `path` is `folder` or lies under it.
pub fn is_within(path: &str, folder: &str) -> bool {
    relative(path, folder).is_some()
}

/// Whether either is the other, or lies under it.
pub fn overlap(one: &str, other: &str) -> bool {
    is_within(one, other) || is_within(other, one)
}

/// What is left of `path` below `folder`.
pub fn relative<'a>(path: &'a str, folder: &str) -> Option<&'a str> {
    let rest = path.strip_prefix(folder)?;
    if folder.is_empty() || rest.is_empty() { Some(rest) } else { rest.strip_prefix('/') }
}

/// Whether a path leads to or through something that is not published yet.
pub fn is_staged(path: &str) -> bool {
    segments(path).any(|name| name.starts_with(STAGING_PREFIX))
}

/// Whether a name is that of a job's staging folder, and not of a single file that is being written.
pub(crate) fn is_job_staging(name: &str) -> bool {
    name.strip_prefix(STAGING_PREFIX).is_some_and(|job| job.parse::<JobId>().is_ok())
}

/// Whether a name is that of a job's staging folder or kept folder. With no `_SUCCESS` beside it, either shows that the
/// job has not finished.
pub(crate) fn is_job_folder(name: &str) -> bool {
    is_job_staging(name) || name == KEPT_FOLDER
}

/// Refuses a user's path that would pass for a staged one.
pub fn check_not_staged(path: &str) -> Result<()> {
    if is_staged(path) {
        return Err(
            FailureKind::Spec.because(format_args!("names that start with {STAGING_PREFIX} are reserved"))
        );
    }
    Ok(())
}

/// An attempt's folder within its job's staging folder. The attempt may write only there.
pub fn attempt_folder(output_folder: &str, job: JobId, attempt: AttemptId) -> String {
    format!("{}/{attempt}", staging_folder(output_folder, job))
}

/// A job's staging folder. It lies inside the output folder, so that the same grant and file system cover both.
pub fn staging_folder(output_folder: &str, job: JobId) -> String {
    join(output_folder, &format!("{STAGING_PREFIX}{job}"))
}

/// A hidden path beside `path`, for a file that is still being written.
pub(crate) fn draft_of(path: &str) -> String {
    numbered_draft_of(path, fastrand::u64(..))
}

/// The same, for a writer that must find it again by its number.
pub(crate) fn numbered_draft_of(path: &str, number: u64) -> String {
    join(parent(path), &format!("{STAGING_PREFIX}{number:016x}"))
}

pub(crate) fn segments(path: &str) -> impl Iterator<Item = &str> {
    (!path.is_empty()).then(|| path.split('/')).into_iter().flatten()
}

pub(crate) fn parent(path: &str) -> &str {
    path.rsplit_once('/').map_or("", |(parent, _)| parent)
}

pub(crate) fn name(path: &str) -> &str {
    path.rsplit_once('/').map_or(path, |(_, name)| name)
}

/// How many names a path has.
pub(crate) fn depth(path: &str) -> usize {
    segments(path).count()
}

/// Whether a name is that of a `name=value` folder.
pub(crate) fn is_partition(name: &str) -> bool {
    name.contains('=')
}

/// Whether readers of a folder skip this name. The rule is Spark's, plus the `_$folder$` markers on S3.
pub fn is_hidden(name: &str) -> bool {
    name.starts_with('.')
        || (name.starts_with('_') && !is_partition(name))
        || name.ends_with("._COPYING_")
        || name.ends_with("_$folder$")
}

/// The folders that hold `path`, from the nearest to the root.
pub fn ancestors(path: &str) -> impl Iterator<Item = &str> {
    std::iter::successors(Some(path), |path| (!path.is_empty()).then(|| parent(path))).skip(1)
}
