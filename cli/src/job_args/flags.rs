//! A flag for each setting of a job. One that is not given leaves the spec as it is.

use std::collections::BTreeMap;
use std::str::FromStr;

use anyhow::{Result, ensure};
use chrono::{DateTime, NaiveDate, NaiveTime, Utc};
use shufflebox_protocol::filter::Comparison;
use shufflebox_protocol::format::{Compression, InputFormat, OutputFormat};
use shufflebox_protocol::spec::{JobSpec, Limits, MAIN_INPUT};
use shufflebox_protocol::units::Size;

use super::side_file::{self, SideFile};

#[derive(clap::Args)]
#[command(next_help_heading = "Input")]
pub struct InputFlags {
    /// Files, folders or globs
    #[arg(long, short, value_name = "PATH", num_args = 1..)]
    input: Vec<String>,
    /// lines, key-value, fixed, delimited, raw, pairs, csv, jsonl, parquet, avro, sequence or warc, with options as in csv:delimiter=;
    #[arg(long, value_name = "FORMAT")]
    input_format: Option<InputFormat>,
    /// Decode the input from this encoding, such as gbk, utf-16 or latin1
    #[arg(long, value_name = "LABEL")]
    encoding: Option<String>,
    /// A path for one of the job's named inputs. Repeat it for more
    #[arg(long, value_name = "NAME=PATH", value_parser = name_and_value::<String>)]
    named_input: Vec<(String, String)>,
    /// A named input's format
    #[arg(long, value_name = "NAME=FORMAT", value_parser = name_and_value::<InputFormat>)]
    named_input_format: Vec<(String, InputFormat)>,
    /// A named input's encoding
    #[arg(long, value_name = "NAME=LABEL", value_parser = name_and_value::<String>)]
    named_input_encoding: Vec<(String, String)>,
    /// Read only the rows that pass a comparison, with = != < <= > or >=. Start it with NAME: for a named input. Repeat
    /// it for more
    #[arg(long = "where", value_name = "COLUMN>=VALUE")]
    filter: Vec<Comparison>,
    /// A side file, which every task can read. Without NAME, it goes by its own name. Repeat it for more
    #[arg(long, value_name = "[NAME=]PATH")]
    file: Vec<SideFile>,
    /// Read only the first N records of each input, to try the job out
    #[arg(long, value_name = "N")]
    first: Option<u64>,
    /// Fail if there are no input files
    #[arg(long)]
    require_input: bool,
    /// Skip up to this many records that the job fails on, and list them in _skipped/
    #[arg(long, value_name = "N")]
    skip_bad_records: Option<u64>,
    /// How much input one map reads [default: from 8MiB to 128MiB, by the input and --memory]
    #[arg(long, value_name = "SIZE")]
    split_size: Option<Size>,
    /// The least that the split size may be
    #[arg(long, value_name = "SIZE")]
    min_split_size: Option<Size>,
    /// The most that the split size may be
    #[arg(long, value_name = "SIZE")]
    max_split_size: Option<Size>,
    /// Give each small file a map of its own
    #[arg(long)]
    no_pack: bool,
}

impl InputFlags {
    pub fn apply(self, spec: &mut JobSpec) -> Result<()> {
        if !self.input.is_empty() {
            spec.input = self.input;
        }
        set(&mut spec.input_format, self.input_format);
        set(&mut spec.encoding, self.encoding);
        for (name, _) in &self.named_input {
            spec.named_inputs.entry(name.clone()).or_default().paths.clear();
        }
        for (name, path) in self.named_input {
            spec.named_inputs.entry(name).or_default().paths.push(path);
        }
        for (name, format) in self.named_input_format {
            spec.named_inputs.entry(name).or_default().format = Some(format);
        }
        for (name, encoding) in self.named_input_encoding {
            spec.named_inputs.entry(name).or_default().encoding = Some(encoding);
        }
        set_filters(spec, self.filter);
        spec.files.extend(side_file::by_name(self.file)?);
        set(&mut spec.first, self.first);
        spec.require_input |= self.require_input;
        set(&mut spec.skip_bad_records, self.skip_bad_records);
        set(&mut spec.split_size, self.split_size);
        set(&mut spec.min_split_size, self.min_split_size);
        set(&mut spec.max_split_size, self.max_split_size);
        spec.pack_small_files &= !self.no_pack;
        Ok(())
    }
}

/// Replaces the filter of each input that the comparisons are for. A colon may be part of a column's name, so what comes
/// before one is an input only if the job has such an input.
fn set_filters(spec: &mut JobSpec, comparisons: Vec<Comparison>) {
    let mut filters = BTreeMap::<String, Vec<_>>::new();
    for comparison in comparisons {
        let is_input = |(name, _): &(&str, _)| *name == MAIN_INPUT || spec.named_inputs.contains_key(*name);
        let (input, column) =
            comparison.column.split_once(':').filter(is_input).unwrap_or((MAIN_INPUT, &comparison.column));
        filters
            .entry(input.into())
            .or_default()
            .push(Comparison { column: column.into(), ..comparison.clone() });
    }
    for (name, filter) in filters {
        *spec.named_inputs.get_mut(&name).map_or(&mut spec.filter, |input| &mut input.filter) = filter;
    }
}

#[derive(clap::Args)]
#[command(next_help_heading = "Output")]
pub struct OutputFlags {
    /// A folder that is new or empty. With `run`, - prints the result
    #[arg(long, short, value_name = "DIR")]
    output: Option<String>,
    /// text, raw, pairs, csv, jsonl, parquet or avro, with options as in text:separator=,
    #[arg(long, value_name = "FORMAT")]
    output_format: Option<OutputFormat>,
    /// none, gzip or zstd
    #[arg(long, value_name = "CODEC")]
    compress: Option<Compression>,
    /// Replace an earlier job's output, once the new output is complete
    #[arg(long)]
    overwrite: bool,
    /// Replace only the name=value folders that the job writes, and keep the rest of the table
    #[arg(long)]
    overwrite_partitions: bool,
    /// Reuse what the last incremental run left in the output folder, compute only what changed, and replace its output
    #[arg(long)]
    incremental: bool,
    /// Let --overwrite, --overwrite-partitions or --incremental replace records even if an input has no files
    #[arg(long)]
    allow_empty_overwrite: bool,
}

impl OutputFlags {
    pub fn apply(self, spec: &mut JobSpec) {
        set(&mut spec.output, self.output);
        set(&mut spec.output_format, self.output_format);
        set(&mut spec.compress, self.compress);
        spec.overwrite |= self.overwrite;
        spec.overwrite_partitions |= self.overwrite_partitions;
        spec.incremental |= self.incremental;
        spec.allow_empty_overwrite |= self.allow_empty_overwrite;
    }
}

#[derive(clap::Args)]
#[command(next_help_heading = "Running")]
pub struct RunningFlags {
    /// A parameter for the job. Repeat it for more
    #[arg(long, short, value_name = "NAME=VALUE", value_parser = name_and_value::<String>)]
    param: Vec<(String, String)>,
    /// How many reducers each stage has, unless it sets its own [default: one per 128MiB that it reads, up to 1000]
    #[arg(long, value_name = "N")]
    reducers: Option<u32>,
    /// Memory for each task, of which the job's own code gets half [default: 512MiB]
    #[arg(long, value_name = "SIZE")]
    memory: Option<Size>,
    /// Sort and merge in less than the usual three eighths of --memory
    #[arg(long, value_name = "SIZE")]
    sort_buffer: Option<Size>,
    /// Set cpu_time, stall_time, scratch_bytes, output_bytes, record_bytes, log_bytes, counters,
    /// named_outputs, output_folders or output_files
    #[arg(long, value_name = "NAME=VALUE", value_parser = limit)]
    limit: Vec<(String, String)>,
    /// Seeds the job's random bytes, and the sampling for total order [default: 0]
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
    /// What the job's clock reads, such as 2026-01-02 (UTC) or 2026-01-02T03:04:05Z [default: now]
    #[arg(long, value_name = "TIME", value_parser = moment)]
    start_time: Option<DateTime<Utc>>,
    /// The job's name in lists [default: the name that its code gives, or else its file's or project's name]
    #[arg(long)]
    name: Option<String>,
    /// Copied to the job's usage record. Repeat it for more
    #[arg(long, value_name = "NAME=VALUE", value_parser = name_and_value::<String>)]
    label: Vec<(String, String)>,
    /// Higher goes first among a tenant's jobs [default: 0]
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    priority: Option<i32>,
    /// Never start a second attempt beside a slow one
    #[arg(long)]
    no_speculation: bool,
}

impl RunningFlags {
    pub fn apply(self, spec: &mut JobSpec) -> Result<()> {
        spec.params.extend(self.param);
        set(&mut spec.reducers, self.reducers);
        set(&mut spec.memory, self.memory);
        set(&mut spec.sort_buffer, self.sort_buffer);
        for (name, value) in self.limit {
            spec.limits = with_limit(spec.limits, &name, &value)?;
        }
        set(&mut spec.seed, self.seed);
        set(&mut spec.start_time, self.start_time);
        set(&mut spec.name, self.name);
        spec.labels.extend(self.label);
        set(&mut spec.priority, self.priority);
        spec.speculation &= !self.no_speculation;
        Ok(())
    }
}

/// Changes a setting if its flag was given.
pub fn set<T>(setting: &mut T, flag: Option<impl Into<T>>) {
    if let Some(value) = flag {
        *setting = value.into();
    }
}

pub fn name_and_value<T: FromStr<Err: ToString>>(text: &str) -> Result<(String, T), String> {
    let (name, value) =
        text.split_once('=').filter(|(name, _)| !name.is_empty()).ok_or("expected NAME=VALUE")?;
    Ok((name.into(), value.parse().map_err(|error: T::Err| error.to_string())?))
}

/// Parses a time or a date. A date means its first moment, in UTC.
pub fn moment(text: &str) -> Result<DateTime<Utc>, &'static str> {
    let midnight = |_| text.parse().map(|date: NaiveDate| date.and_time(NaiveTime::MIN).and_utc());
    text.parse::<DateTime<Utc>>()
        .or_else(midnight)
        .map_err(|_| "expected a time such as 2026-01-01 or 2026-01-01T08:00:00Z")
}

fn limit(text: &str) -> Result<(String, String)> {
    let (name, value) = name_and_value::<String>(text).map_err(anyhow::Error::msg)?;
    with_limit(Limits::default(), &name, &value)?;
    Ok((name, value))
}

/// Sets one limit by name. It edits the serialized form, so that the limits' names and units are defined only once.
fn with_limit(limits: Limits, name: &str, value: &str) -> Result<Limits> {
    ensure!(name != "memory", "memory has a flag of its own: give --memory {value}");
    let mut fields = serde_json::to_value(limits)?;
    let field = &mut fields[name.replace('-', "_")];
    ensure!(!field.is_null(), "there is no limit {name:?}");
    *field = match value.parse::<u64>() {
        Ok(number) if field.is_number() => number.into(),
        _ => value.into(),
    };
    Ok(serde_json::from_value(fields)?)
}
