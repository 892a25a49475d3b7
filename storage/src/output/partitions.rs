//! How `--overwrite-partitions` merges a job's manifest into a table's.
//!
//! A *partition* is a folder that directly holds files, under one or more `name=value` names, in the main output or a
//! named one. The job's files take the place of all the table's files in the same partitions, and the rest stay.
//!
//! ```text
//! the table           the job             the result
//! dt=1/h=0/part-0                         dt=1/h=0/part-0    the table's
//! dt=1/h=1/part-0     dt=1/h=1/part-0     dt=1/h=1/part-0    the job's
//! dt=1/h=1/part-1
//!                     dt=2/h=0/part-0     dt=2/h=0/part-0    the job's
//! ```
//!
//! A fault here is the end of a sentence that starts with "the output folder NAME".

use std::collections::{BTreeMap, BTreeSet};

use shufflebox_protocol::column::Column;
use shufflebox_protocol::format::OutputFormat;
use shufflebox_protocol::graph::MAIN_OUTPUT;
use shufflebox_protocol::ids::JobId;
use shufflebox_protocol::plan::NamedOutputPlan;

use super::manifest::{Manifest, ManifestFile, OutputFacts};
use super::names;
use crate::encoding::Checked;
use crate::path;

/// How many of a table's commits its manifest remembers.
const MAX_EARLIER_JOBS: usize = 1000;

/// The manifest that results when the files of `job` replace their partitions in `table`.
pub(super) fn merge(table: Option<&Manifest>, mut job: Manifest) -> Checked<Manifest> {
    if let Some(file) = job.files.iter().find(|file| is_data(file) && levels(file).is_empty()) {
        return Err(outside_partitions(output_of(file)));
    }
    job.files.iter_mut().for_each(|file| file.job = Some(job.job));
    let Some(table) = table else { return Ok(job) };
    check_format(table, &job.facts)?;
    if !job.files.is_empty() {
        check_columns(table, &job.facts)?;
    }
    check_levels(table, &job)?;

    let kept = kept_files(table, &job);
    job.facts = merge_facts(table, &kept, &job)?;
    if job.facts.depth_in_input.is_none() {
        job.facts.depth_in_input = table.facts.depth_in_input;
        job.path_in_input.clone_from(&table.path_in_input);
    }
    job.files.extend(kept);
    job.files.sort_unstable_by(|a, b| a.name.cmp(&b.name));
    job.earlier_jobs = [&[table.job][..], &table.earlier_jobs[..]].concat();
    job.earlier_jobs.truncate(MAX_EARLIER_JOBS);
    Ok(job)
}

/// The fault of a job that writes a record of this output to no partition.
pub(super) fn outside_partitions(output: &str) -> String {
    format!(
        "takes only records in name=value folders under --overwrite-partitions, and the job writes one to {} \
         with no folder: give each record a folder, or replace the whole output with --overwrite",
        show(output)
    )
}

/// Refuses a job whose format is not the table's. A table with no records takes any.
pub(super) fn check_format(table: &Manifest, job: &OutputFacts) -> Checked<()> {
    match (&table.facts.format, &job.format) {
        _ if table.records() == 0 => Ok(()),
        (None, _) => {
            Err("has the manifest of an earlier release, which gives no format or columns to check \
                          against: write the whole table once with --overwrite"
                .into())
        }
        (Some(old), Some(new)) if old != new => {
            Err(format!("has the format {old}, and the job writes {new}"))
        }
        _ => Ok(()),
    }
}

/// Refuses a job that declares an output of the table with another format, or with columns that conflict.
pub(super) fn check_columns(table: &Manifest, job: &OutputFacts) -> Checked<()> {
    for output in outputs(&table.files) {
        if output == MAIN_OUTPUT || job.named_outputs.contains_key(output) {
            joint_layout(&table.facts, job, output)?;
        }
    }
    Ok(())
}

/// Refuses folders such as `dt=/hour=` in a table of `dt=`: they would replace nothing, and repeat its records.
fn check_levels(table: &Manifest, job: &Manifest) -> Checked<()> {
    let mut known = BTreeMap::<&str, BTreeSet<Vec<&str>>>::new();
    for file in table.files.iter().filter(|file| is_data(file)) {
        known.entry(output_of(file)).or_default().insert(levels(file));
    }
    for file in job.files.iter().filter(|file| is_data(file)) {
        let (output, new) = (output_of(file), levels(file));
        if let Some(old) = known.get(output).filter(|old| !old.contains(&new)).and_then(|old| old.last()) {
            let (old, new) = (show_levels(old), show_levels(&new));
            return Err(format!("has {} in {old}, and the job writes it in {new}", show(output)));
        }
    }
    Ok(())
}

/// The table's files that stay. Files with no records are dropped, and so are a job's lists of skipped records once
/// none of that job's data is left.
fn kept_files(table: &Manifest, job: &Manifest) -> Vec<ManifestFile> {
    let written: BTreeSet<&str> = job.files.iter().map(|file| path::parent(&file.name)).collect();
    let is_kept = |file: &ManifestFile| is_data(file) && !written.contains(path::parent(&file.name));
    let writers: BTreeSet<JobId> =
        table.files.iter().filter(|file| is_kept(file)).map(|file| table.writer_of(file)).collect();
    let is_kept_list = |file: &ManifestFile| {
        output_of(file) == names::SKIPPED
            && writers.contains(&table.writer_of(file))
            && job.file(&file.name).is_none()
    };
    let kept = table.files.iter().filter(|file| is_kept(file) || is_kept_list(file));
    kept.map(|file| ManifestFile { job: Some(table.writer_of(file)), ..file.clone() }).collect()
}

/// The job's facts, with the layout of each output widened to cover the table's `kept` files.
fn merge_facts(table: &Manifest, kept: &[ManifestFile], job: &Manifest) -> Checked<OutputFacts> {
    let (mut facts, written) = (job.facts.clone(), outputs(&job.files));
    for output in outputs(kept) {
        let layout = if written.contains(output) {
            joint_layout(&table.facts, &job.facts, output)?
        } else {
            layout(&table.facts, output)
        };
        if output == MAIN_OUTPUT {
            facts.columns = layout.columns;
        } else {
            facts.named_outputs.insert(output.into(), layout);
        }
    }
    Ok(facts)
}

/// The format and columns that describe both the table's files of an output and the job's.
fn joint_layout(table: &OutputFacts, job: &OutputFacts, output: &str) -> Checked<NamedOutputPlan> {
    let (old, new, output) = (layout(table, output), layout(job, output), show(output));
    if old.format != new.format {
        return Err(format!("has {output} in the format {}, and the job writes {}", old.format, new.format));
    }
    let columns = joint_columns(&old.format, &old.columns, &new.columns);
    let columns = columns.map_err(|difference| format!("has other columns in {output}: {difference}"))?;
    Ok(NamedOutputPlan { columns, ..old })
}

/// The old columns, followed by those that only the job has. The error describes a conflict between the two.
fn joint_columns(format: &OutputFormat, old: &[Column], new: &[Column]) -> Checked<Vec<Column>> {
    let both = || format!("the table has {}, and the job has {}", show_columns(old), show_columns(new));
    if old.is_empty() != new.is_empty() {
        return Err(both());
    }
    if matches!(format, OutputFormat::Csv { header: false, .. }) && old.len() != new.len() {
        return Err(format!("{}. CSV with no header needs the same fields in every row", both()));
    }
    let has_names = matches!(
        format,
        OutputFormat::Csv { header: true, .. }
            | OutputFormat::Jsonl
            | OutputFormat::Parquet
            | OutputFormat::Avro
    );
    if !has_names && old.iter().zip(new).any(|(old, new)| old.name != new.name) {
        return Err(format!("{}. This format has no names, so a new column must come last", both()));
    }
    let (mut joint, mut conflicts) = (old.to_vec(), Vec::new());
    for column in new {
        // Readers match names in any letter case.
        match old.iter().find(|known| known.name.to_lowercase() == column.name.to_lowercase()) {
            None => joint.push(column.clone()),
            Some(known) if known == column => {}
            Some(known) => conflicts.push(format!(
                "the table has {}, and the job has {}",
                show_column(known),
                show_column(column)
            )),
        }
    }
    if conflicts.is_empty() { Ok(joint) } else { Err(conflicts.join("; ")) }
}

fn layout(facts: &OutputFacts, output: &str) -> NamedOutputPlan {
    facts.named_outputs.get(output).cloned().unwrap_or_else(|| NamedOutputPlan {
        format: facts.format.clone().unwrap_or_default(),
        columns: if output == MAIN_OUTPUT { facts.columns.clone() } else { Vec::new() },
    })
}

/// The outputs that have records among these files.
fn outputs(files: &[ManifestFile]) -> BTreeSet<&str> {
    files.iter().filter(|file| is_data(file)).map(output_of).collect()
}

fn output_of(file: &ManifestFile) -> &str {
    names::output_of(&file.name).unwrap_or(MAIN_OUTPUT)
}

/// Whether a file holds records of an output.
fn is_data(file: &ManifestFile) -> bool {
    file.records > 0 && output_of(file) != names::SKIPPED
}

/// The names of the `name=value` folders that a file lies in, from the top.
fn levels(file: &ManifestFile) -> Vec<&str> {
    path::segments(path::parent(&file.name)).filter_map(|folder| Some(folder.split_once('=')?.0)).collect()
}

fn show(output: &str) -> String {
    if output == MAIN_OUTPUT { "the main output".into() } else { format!("the named output {output:?}") }
}

fn show_levels(levels: &[&str]) -> String {
    if levels.is_empty() { "no folders".into() } else { format!("the folders {}=…", levels.join("=…/")) }
}

fn show_column(column: &Column) -> String {
    format!("{}:{}", column.name, column.kind)
}

fn show_columns(columns: &[Column]) -> String {
    let shown: Vec<_> = columns.iter().map(show_column).collect();
    if shown.is_empty() { "no declared columns".into() } else { shown.join(",") }
}
