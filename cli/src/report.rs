//! A job's status, in words.

use std::process::ExitCode;

use anyhow::Result;
use chrono::{DateTime, Local, Utc};
use indicatif::HumanCount;
use serde::Serialize;
use shufflebox_protocol::api::{JobState, JobStatus, ReuseStatus, SplitStatus, StageStatus};
use shufflebox_protocol::client::Client;
use shufflebox_protocol::counters::Counters;
use shufflebox_protocol::failure::Failure;
use shufflebox_protocol::ids::Phase;
use shufflebox_protocol::units::Size;

use crate::terminal::{self, Out, indented, one_line, say, table};

/// An enum value's name in JSON, with spaces for underscores.
pub fn word(choice: impl Serialize) -> String {
    serde_json::json!(choice).as_str().unwrap_or_default().replace('_', " ")
}

pub fn time(moment: DateTime<Utc>) -> String {
    moment.with_timezone(&Local).format("%Y-%m-%d %H:%M:%S").to_string()
}

/// The time from a job's submission to its end, or to now.
pub fn took(status: &JobStatus) -> String {
    let took = status.finished_at.unwrap_or_else(Utc::now) - status.submitted_at;
    match took.num_seconds() {
        ..60 => format!("{:.2}s", took.as_seconds_f64().max(0.0)),
        seconds @ 60..3600 => format!("{}m {}s", seconds / 60, seconds % 60),
        seconds => format!("{}h {}m", seconds / 3600, seconds / 60 % 60),
    }
}

fn counted(count: impl Into<u64>, noun: &str) -> String {
    let count = count.into();
    format!("{} {noun}{}", HumanCount(count), if count == 1 { "" } else { "s" })
}

pub fn headline(status: &JobStatus) -> String {
    let name = status.name.as_ref().map(|name| format!(" ({})", one_line(name))).unwrap_or_default();
    let state = word(status.state);
    match (status.state, &status.waiting_for) {
        (JobState::Succeeded, _) => format!("{}{name} succeeded in {}", status.id, took(status)),
        (JobState::Failed, _) => format!("{}{name} failed after {}", status.id, took(status)),
        (JobState::Cancelled, _) => format!("{}{name} was cancelled", status.id),
        (_, Some(reason)) => format!("{}{name} is {state}, waiting for {reason}", status.id),
        (_, None) => format!("{}{name} is {state}", status.id),
    }
}

pub fn stage_title(index: usize, stage: &StageStatus) -> String {
    let name = stage.name.as_ref().map(|name| format!(" ({})", one_line(name))).unwrap_or_default();
    format!("stage {index}{name}")
}

/// Tells how a job ended, and gives the exit status for that.
pub fn finish(status: &JobStatus, out: Out, quiet: bool) -> Result<ExitCode> {
    let succeeded = status.state == JobState::Succeeded;
    match &status.failure {
        Some(cause) if status.state == JobState::Failed => {
            terminal::error(format_args!("{}\n{}", headline(status), indented(&failure(cause, status))));
        }
        _ if !succeeded => terminal::error(headline(status)),
        _ if !quiet => say(format_args!("{}\n{}", headline(status), indented(&summary(status)))),
        _ => {}
    }
    remarks(status).for_each(say);
    exit_code(succeeded, out.show_json(status))
}

/// The exit status for an outcome. After a failure, an error in `shown` is dropped, since `main` would treat a broken
/// pipe as a success.
pub fn exit_code(succeeded: bool, shown: Result<()>) -> Result<ExitCode> {
    if succeeded { shown.map(|()| ExitCode::SUCCESS) } else { Ok(ExitCode::FAILURE) }
}

fn summary(status: &JobStatus) -> String {
    let counters = &status.counters;
    let ((maps, reducers), reuse) = (task_counts(status), total_reuse(status));
    let reused = reuse.clone().unwrap_or_default();
    let mut lines = vec![
        format!("read     {}, {}", counted(counters.input_records(), "record"), Size(counters.input_bytes)),
        format!(
            "ran      {}, {}",
            counted(maps - reused.maps, "map"),
            counted(reducers - reused.reducers, "reducer")
        ),
        format!(
            "wrote    {}, {}, to {}",
            counted(counters.output_records, "record"),
            Size(counters.output_bytes),
            one_line(&status.output)
        ),
    ];
    if let Some(reuse) = reuse {
        lines[1] += &because(&reuse.reasons);
        lines.insert(1, format!("reused   {}", reused_part(&reuse, maps, reducers)));
    }
    lines.splice(1..1, filter_line(counters));
    lines.extend(locality_line(status));
    if counters.skipped_records > 0 {
        lines.push(format!(
            "skipped  {}, listed in _skipped/",
            counted(counters.skipped_records, "bad record")
        ));
    }
    const MOST_COUNTERS: usize = 10;
    let own = counters.user.iter().take(MOST_COUNTERS);
    lines.extend(own.map(|(name, count)| format!("counted  {}: {count}", one_line(name))));
    if let Some(more @ 1..) = counters.user.len().checked_sub(MOST_COUNTERS) {
        lines.push(format!("counted  {more} more, listed in _SUCCESS"));
    }
    lines.join("\n")
}

/// The job's maps and its reducers, over the stages that have started.
fn task_counts(status: &JobStatus) -> (u32, u32) {
    let sum = |phase| status.stages.iter().map(|stage| task_count(stage, phase)).sum();
    (sum(Phase::Map), sum(Phase::Reduce))
}

fn task_count(stage: &StageStatus, phase: Phase) -> u32 {
    stage.phases.iter().find(|it| it.phase == phase).map_or(0, |it| it.tasks)
}

/// What all the stages of an incremental job have reused, and each of their reasons once.
fn total_reuse(status: &JobStatus) -> Option<ReuseStatus> {
    status.stages.iter().filter_map(|stage| stage.reuse.clone()).reduce(|mut total, mut stage| {
        stage.reasons.retain(|reason| !total.reasons.contains(reason));
        total.reasons.append(&mut stage.reasons);
        ReuseStatus { maps: total.maps + stage.maps, reducers: total.reducers + stage.reducers, ..total }
    })
}

fn reused_part(reuse: &ReuseStatus, maps: u32, reducers: u32) -> String {
    let part =
        |reused: u32, all: u32, noun| format!("{} of {}", HumanCount(reused.into()), counted(all, noun));
    match reducers {
        0 => part(reuse.maps, maps, "map"),
        _ => format!("{}, {}", part(reuse.maps, maps, "map"), part(reuse.reducers, reducers, "reducer")),
    }
}

fn because(reasons: &[String]) -> String {
    if reasons.is_empty() { String::new() } else { format!(": {}", reasons.join("; ")) }
}

/// What one stage of an incremental job reuses, and why the rest runs. `verb` is in the tense that suits the job.
fn reuse_line(stage: &StageStatus, verb: &str) -> Option<String> {
    let reuse = stage.reuse.as_ref()?;
    let reused = reused_part(reuse, task_count(stage, Phase::Map), task_count(stage, Phase::Reduce));
    let rest = if reuse.reasons.is_empty() { "" } else { ". The rest runs" };
    Some(format!("  {verb} {reused}{rest}{}", because(&reuse.reasons)))
}

/// How many maps ran beside their input, if any did.
fn locality_line(status: &JobStatus) -> Option<String> {
    let stages = status.stages.iter().filter_map(|stage| stage.locality);
    let (local, all) =
        stages.fold((0, 0), |(local, all), it| (local + it.local_maps, all + it.maps_with_hosts));
    (local > 0).then(|| {
        format!(
            "local    {} of {} ran on a host that has their input",
            HumanCount(local.into()),
            counted(all, "map")
        )
    })
}

/// How much input the job's filters skipped, if any.
fn filter_line(counters: &Counters) -> Option<String> {
    let counts = [
        (counters.skipped_folders, "folder"),
        (counters.skipped_row_groups, "row group"),
        (counters.skipped_pages, "page"),
        (counters.filtered_records, "row"),
    ];
    let parts: Vec<_> =
        counts.into_iter().filter(|it| it.0 > 0).map(|(count, noun)| counted(count, noun)).collect();
    (!parts.is_empty()).then(|| format!("left out {}", parts.join(", ")))
}

fn failure(failure: &Failure, status: &JobStatus) -> String {
    let stage = failure.task.and_then(|task| status.stages.get(task.stage as usize)?.name.as_ref());
    stage.map(|name| format!("stage {}, ", one_line(name))).unwrap_or_default() + &failure_in_full(failure)
}

pub fn failure_in_full(failure: &Failure) -> String {
    let mut text = failure.to_string().trim_end().to_owned();
    if let Some(record) = &failure.record {
        text += &format!("\nrecord: {}", record.replace('\n', "\\n"));
    }
    if let Some(stack) = &failure.stack {
        text += &format!("\nstack:\n{}", indented(stack));
    }
    text
}

fn remarks(status: &JobStatus) -> impl Iterator<Item = String> {
    let warnings = status.warnings.iter().map(|warning| format!("warning: {}", one_line(warning)));
    warnings.chain(status.advice.iter().map(|advice| format!("advice: {}", one_line(advice))))
}

/// All that is known of a job.
pub fn details(status: &JobStatus) -> String {
    let facts = [
        ("tenant", status.tenant.to_string()),
        ("submitted", time(status.submitted_at)),
        ("output", status.output.clone()),
    ];
    let mut parts = vec![headline(status), indented(&table(facts.map(|(name, value)| [name.into(), value])))];
    for (index, stage) in status.stages.iter().enumerate() {
        parts.push(stage_line(index, stage));
        let phases = stage.phases.iter().filter(|phase| phase.phase != Phase::Describe).map(|phase| {
            format!(
                "  {:<6}  {}/{} tasks, {} running",
                phase.phase.name(),
                phase.done,
                phase.tasks,
                phase.running
            )
        });
        parts.extend(phases.chain(reuse_line(stage, "reused")));
    }
    parts.push(format!("counters\n{}", indented(&counter_table(&status.counters))));
    parts
        .extend(status.failure.iter().map(|cause| format!("failure\n{}", indented(&failure(cause, status)))));
    parts.extend(remarks(status));
    parts.join("\n")
}

fn counter_table(counters: &Counters) -> String {
    let built_in = counters.built_in().map(|(name, count)| [name.into(), HumanCount(count).to_string()]);
    table(
        built_in.chain(counters.user.iter().map(|(name, count)| [format!("user.{name}"), count.to_string()])),
    )
}

/// A stage's place in the job's graph, and what it does.
fn stage_line(index: usize, stage: &StageStatus) -> String {
    let stages = |indexes: &[u32]| Vec::from_iter(indexes.iter().map(|index| format!("stage {index}")));
    let inputs = stage.inputs.iter().map(|name| format!("input {}", one_line(name))).collect();
    let mut line = format!(
        "{}: reads {}",
        stage_title(index, stage),
        [stages(&stage.reads), inputs].concat().join(" and ")
    );
    if !stage.broadcasts.is_empty() {
        line += &format!(", with {} broadcast", stages(&stage.broadcasts).join(" and "));
    }
    line += if stage.combine { "; map, combine" } else { "; map" };
    line += &match (stage.reducers, word(stage.partitioner)) {
        (0, _) => " only".into(),
        (_, by) if stage.reducers_follow_size => format!(", {by} partitioner, reducers by size"),
        (reducers, by) => format!(", {by} partitioner, {}", counted(reducers, "reducer")),
    };
    if let Some(name) = stage.output.as_ref().filter(|name| !name.is_empty()) {
        line += &format!("; writes {}/", one_line(name));
    }
    if stage.provisional { line + "; may change with earlier stages' sizes" } else { line }
}

/// Prints what a job that was only planned would do.
pub async fn plan(client: &Client, status: JobStatus, out: Out) -> Result<ExitCode> {
    #[derive(Serialize)]
    struct PlanReport {
        #[serde(flatten)]
        status: JobStatus,
        splits: Vec<SplitStatus>,
    }
    remarks(&status).for_each(say);
    let plan = PlanReport { splits: client.splits(status.id).await?, status };
    out.show(&plan, |PlanReport { status, splits }| {
        let mut lines = Vec::new();
        for (index, stage) in status.stages.iter().enumerate() {
            lines.push(stage_line(index, stage));
            lines.extend(reuse_line(stage, "would reuse"));
            for split in splits.iter().filter(|split| split.task.stage as usize == index) {
                lines.extend(split.pieces.iter().map(|piece| {
                    format!("  {}  {}:{}+{}", split.task, one_line(&piece.file), piece.start, piece.length)
                }));
            }
        }
        lines.join("\n")
    })?;
    Ok(ExitCode::SUCCESS)
}
