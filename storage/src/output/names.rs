//! The names of output files and folders. Most of their parts come from a guest.

use percent_encoding::percent_encode_byte;
use shufflebox_protocol::ids::{JobId, Phase, TaskId};

use crate::encoding::key::KeyReader;
use crate::encoding::value::Tokens;
use crate::encoding::{Checked, json};
use crate::path::{self, PART_PREFIX};

pub const SKIPPED: &str = "_skipped";

const MAX_OUTPUT_NAME: usize = 64;
/// S3's keys are at most 1024 bytes, the output folder's own included.
const MAX_FOLDER_BYTES: usize = 700;

/// What Hive escapes in a folder's name, besides control characters.
const ESCAPED: &str = r##""#%'*/:=?\[]^{"##;

/// The name of a task's file. It has the stage's number, unless the stage owns the output that the file is for. It ends
/// with the label of the task's split, or else with the task's index.
pub fn part(task: TaskId, label: Option<&str>, is_owner: bool) -> String {
    let stage = if is_owner { String::new() } else { format!("s{}-", task.stage) };
    let label = label.map_or_else(|| format!("{:05}", task.index), String::from);
    format!("{PART_PREFIX}{stage}{}-{label}", if task.phase == Phase::Reduce { 'r' } else { 'm' })
}

/// The stage that wrote this file for later stages.
pub fn stage_of_part(name: &str) -> Option<u32> {
    name.strip_prefix(PART_PREFIX)?.strip_prefix('s')?.split_once('-')?.0.parse().ok()
}

/// Whether [`part`] could have made this name, with any ending.
pub fn is_part(name: &str) -> bool {
    let rest = name.strip_prefix(PART_PREFIX).unwrap_or_default();
    let rest = rest.strip_prefix('s').and_then(|rest| rest.split_once('-')).map_or(rest, |(_, rest)| rest);
    rest.starts_with("m-") || rest.starts_with("r-")
}

pub fn check_output(name: &str) -> Checked<()> {
    let is_plain = name.chars().all(|c| c.is_ascii_alphanumeric() || c == '-' || c == '_');
    if is_plain && name.len() <= MAX_OUTPUT_NAME && !path::is_hidden(name) && !name.starts_with(PART_PREFIX) {
        return Ok(());
    }
    let rule =
        format!("up to {MAX_OUTPUT_NAME} letters, digits, - and _, not starting with _ or {PART_PREFIX}");
    Err(format!("{:?} cannot name an output: use {rule}", format!("{name:.100}")))
}

/// Refuses a folder that no task of this job may write to. A task may write to an output's folder, to `name=value`
/// folders in it, and to the folder of skipped records.
pub fn check_folder(folder: &str, job: JobId) -> Checked<()> {
    if folder == SKIPPED || folder == path::join(SKIPPED, &job.to_string()) {
        return Ok(());
    }
    let mut names = path::segments(folder).peekable();
    let output = names.next_if(|first| !path::is_partition(first)).unwrap_or_default();
    let is_possible = path::check(folder).is_ok()
        && check_output(output).is_ok()
        && folder.len() <= output.len() + MAX_FOLDER_BYTES + 2
        && !path::is_staged(folder)
        && names.all(|name| path::is_partition(name) && !name.starts_with('.'));
    if is_possible { Ok(()) } else { Err(format!("named the folder {:?}", format!("{folder:.100}"))) }
}

/// Accepts only a format's extension followed by a compression's, such as `.csv.gz`. Either may be missing.
pub fn check_extension(extension: &str) -> Checked<()> {
    let strip =
        |text, endings: &[&str]| endings.iter().find_map(|it| str::strip_prefix(text, it)).unwrap_or(text);
    match strip(strip(extension, &[".avro", ".csv", ".jsonl", ".parquet"]), &[".gz", ".zst"]) {
        "" => Ok(()),
        _ => Err(format!("named a file that ends in {:?}", format!("{extension:.100}"))),
    }
}

/// The named output that a published file belongs to: its top folder, unless that is a `name=value` folder.
pub fn output_of(file: &str) -> Option<&str> {
    file.split_once('/').map(|(folder, _)| folder).filter(|folder| !folder.contains('='))
}

/// `name=value/name=value`, from the tuple `(name, value, name, value)`.
pub fn folders(tuple: &[u8], keys: &mut KeyReader) -> Checked<String> {
    let (mut elements, mut folders) = (Tokens(keys.read(tuple)?), String::new());
    while !elements.0.is_empty() {
        let name = json::member_name(elements.next()?)?;
        let value =
            json::member_name(elements.next().map_err(|_| format!("the folder {name:.60} has no value"))?)?;
        if name.is_empty() || path::is_hidden(&name) {
            return Err(format!("a folder called {name:.60}=… would be hidden from readers"));
        }
        let value = if value.is_empty() { path::NO_VALUE.into() } else { escape(&value) };
        let folder = format!("{}={value}", escape(&name));
        if folder.len() > path::MAX_NAME_BYTES || folders.len() + folder.len() > MAX_FOLDER_BYTES {
            let limit = format!(
                "{} bytes, and {MAX_FOLDER_BYTES} for a record's folders together",
                path::MAX_NAME_BYTES
            );
            return Err(format!("the folder {folder:.60}… is longer than the limit of {limit}"));
        }
        folders = path::join(&folders, &folder);
    }
    Ok(folders)
}

fn escape(text: &str) -> String {
    text.chars().fold(String::new(), |mut escaped, c| {
        if c.is_ascii_control() || ESCAPED.contains(c) {
            escaped.push_str(percent_encode_byte(c as u8));
        } else {
            escaped.push(c);
        }
        escaped
    })
}
