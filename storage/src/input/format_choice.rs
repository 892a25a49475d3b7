//! Choosing how an input is read.
//!
//! A format that the spec or the job gives is followed. But plain `csv` is also what the Rust SDK says for any job that
//! reads rows, so from a job it means only "a table". A table's format is then the first of:
//!
//! 1. the one in the manifest, if the input is a job's output;
//! 2. the one that the files' extensions name;
//! 3. CSV.

use std::collections::BTreeSet;

use shufflebox_protocol::column::{Column, ColumnType};
use shufflebox_protocol::description::InputDescription;
use shufflebox_protocol::failure::{FailureKind, Result};
use shufflebox_protocol::format::{CsvDialect, CsvInput, InputFormat, OutputFormat};
use shufflebox_protocol::plan::{InputPlan, NamedOutputPlan};
use shufflebox_protocol::store::InputFile;

use super::{folders_of, strip_compression_extension};

/// Plans one input, except for its encoding. `given` is the spec's format, and `written` is what the manifests say.
pub fn plan_input(
    given: Option<InputFormat>,
    declared: InputDescription,
    written: Option<&NamedOutputPlan>,
    files: impl Iterator<Item = InputFile>,
) -> Result<InputPlan> {
    let (plain_csv, mut columns) = (InputFormat::Csv(CsvInput::default()), declared.columns);
    let is_unstated = given.is_none() && declared.format.is_none();
    let wants_any_table = match (&given, &declared.format) {
        (Some(_), _) => false,
        (None, Some(format)) => *format == plain_csv,
        (None, None) => declared.rows || !columns.is_empty(),
    };
    let stated = given.or(declared.format).unwrap_or_default();
    let written = written.and_then(|written| Some((read_back_format(&written.format)?, &written.columns)));
    let mut files = files.peekable();
    let first = files.next();
    let has_several_files = files.peek().is_some();
    let files = first.into_iter().chain(files);

    let format = match (stated, &written) {
        (_, Some((format, written_columns))) if wants_any_table => {
            // CSV and JSON Lines store no types, so a job that declares no columns gets those that were written.
            let is_text = matches!(format, InputFormat::Csv(_) | InputFormat::Jsonl);
            if is_unstated && is_text && columns.is_empty() && !written_columns.is_empty() {
                columns = with_folders(written_columns, files);
            }
            format.clone()
        }
        (_, None) if wants_any_table => format_by_extension(files)?.unwrap_or(plain_csv),
        (stated, Some((format @ InputFormat::Csv(_), _))) if stated == plain_csv => format.clone(),
        // We write a blank row only for a row of nulls.
        (InputFormat::Csv(options), Some((InputFormat::Csv(_), _))) => {
            InputFormat::Csv(CsvInput { keep_blank: true, ..options })
        }
        (stated, _) => stated,
    };
    let (written_columns, has_header) = match written {
        Some((InputFormat::Csv(options), columns)) => (columns.clone(), options.header),
        _ => (Vec::new(), true),
    };
    // The listing leaves a position unnamed if the outputs disagree on it.
    let is_ambiguous = !has_header && written_columns.iter().any(|column| column.name.is_empty());
    if is_ambiguous && matches!(format, InputFormat::Csv(_)) {
        return Err(FailureKind::Input.because(
            "an input holds CSV outputs that have no header and different columns, so a field's position does not \
             say which column it is: give them as separate inputs, or write them with headers",
        ));
    }
    Ok(InputPlan { format, columns, written_columns, has_several_files, ..InputPlan::default() })
}

/// The format that reads a table back as it was written. None for output that is not a table.
fn read_back_format(format: &OutputFormat) -> Option<InputFormat> {
    match format.clone() {
        OutputFormat::Csv { dialect, header, spreadsheet } => Some(InputFormat::Csv(CsvInput {
            dialect,
            header,
            spreadsheet,
            keep_blank: true,
            ..CsvInput::default()
        })),
        OutputFormat::Jsonl => Some(InputFormat::Jsonl),
        OutputFormat::Parquet => Some(InputFormat::Parquet),
        OutputFormat::Avro => Some(InputFormat::Avro),
        OutputFormat::Text { .. } | OutputFormat::Raw | OutputFormat::Pairs => None,
    }
}

/// The columns, and after them a column of text for each other `name=value` folder of the files.
fn with_folders(columns: &[Column], files: impl Iterator<Item = InputFile>) -> Vec<Column> {
    let mut known: BTreeSet<_> = columns.iter().map(|column| column.name.to_lowercase()).collect();
    let folders =
        files.flat_map(|file| folders_of(&file)).filter(|folder| known.insert(folder.name.to_lowercase()));
    columns
        .iter()
        .cloned()
        .chain(folders.map(|folder| Column { name: folder.name, kind: ColumnType::Text }))
        .collect()
}

/// The table format that the files' extensions name. Empty files and unknown extensions are ignored.
pub(super) fn format_by_extension(files: impl Iterator<Item = InputFile>) -> Result<Option<InputFormat>> {
    let mut named =
        files.filter(|file| file.size > 0).filter_map(|file| Some((format_of_name(&file.name)?, file.shown)));
    let Some((format, file)) = named.next() else { return Ok(None) };
    match named.find(|(other, _)| *other != format) {
        None => Ok(Some(format)),
        Some((other, other_file)) => Err(FailureKind::Spec.because(format_args!(
            "by their endings, {file} is {format} and {other_file} is {other}: \
             name the files of one format, or give --input-format"
        ))),
    }
}

fn format_of_name(name: &str) -> Option<InputFormat> {
    let csv = |delimiter| CsvInput {
        dialect: CsvDialect { delimiter, ..CsvDialect::default() },
        ..CsvInput::default()
    };
    Some(match &*strip_compression_extension(name).rsplit_once('.')?.1.to_ascii_lowercase() {
        "csv" => InputFormat::Csv(csv(b',')),
        "tsv" => InputFormat::Csv(csv(b'\t')),
        "jsonl" | "ndjson" | "json" => InputFormat::Jsonl,
        "parquet" | "parq" | "pq" => InputFormat::Parquet,
        "avro" => InputFormat::Avro,
        "warc" | "wet" | "wat" => InputFormat::Warc,
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use shufflebox_protocol::store::Location;

    use super::*;

    /// `job` is the job's format, or `rows` if it only says that it reads them. An empty text gives nothing.
    fn plan(given: &str, job: &str, written: &str, names: &[&str]) -> InputPlan {
        let declared =
            InputDescription { format: job.parse().ok(), rows: job == "rows", columns: Vec::new() };
        let columns = vec![Column { name: "n".into(), kind: ColumnType::Int }];
        let written = written.parse().ok().map(|format| NamedOutputPlan { format, columns });
        let files = names.iter().map(|&name| InputFile {
            location: Location { store: "home".into(), path: name.into() },
            shown: name.into(),
            name: name.into(),
            size: 1,
            version: String::new(),
            block_size: None,
        });
        plan_input(given.parse().ok(), declared, written.as_ref(), files).unwrap()
    }

    #[test]
    fn only_a_job_that_reads_rows_follows_the_files() {
        let cases = [
            ("", "rows", "", "a.snappy.parquet", "parquet"),
            ("", "csv", "", "A.JSON.gz", "jsonl"),
            ("", "csv", "", "a.warc.wet.gz", "warc"),
            ("", "rows", "", "a.txt", "csv"),
            ("", "csv", "avro", "a.csv", "avro"),
            ("", "csv", "csv:delimiter=;,null=NA", "a.csv", "csv:delimiter=;,null=NA,keep_blank=true"),
            ("csv", "csv", "csv:header=false", "a.csv", "csv:header=false,keep_blank=true"),
            ("csv:skip=1", "csv", "csv", "a.csv", "csv:skip=1,keep_blank=true"),
            ("csv", "csv", "", "a.parquet", "csv"),
            ("", "jsonl", "", "a.csv", "jsonl"),
            ("", "", "csv", "a.csv", "lines"),
        ];
        for (given, job, written, name, expected) in cases {
            assert_eq!(plan(given, job, written, &[name, "notes"]).format.to_string(), expected, "{name}");
        }
    }

    #[test]
    fn outputs_that_disagree_on_a_position_are_read_as_lines_but_not_as_rows() {
        let columns = vec![Column { name: String::new(), kind: ColumnType::Int }];
        let written = NamedOutputPlan { format: "csv:header=false".parse().unwrap(), columns };
        let plan = |rows| {
            let declared = InputDescription { format: None, rows, columns: Vec::new() };
            plan_input(None, declared, Some(&written), std::iter::empty())
        };
        assert!(plan(true).unwrap_err().message.contains("no header and different columns"));
        assert_eq!(plan(false).unwrap().format, InputFormat::Lines);
    }

    #[test]
    fn a_job_that_states_no_format_gets_the_written_types_and_the_folders() {
        let columns = |job| plan("", job, "csv", &["p=1/a.csv", "p=2/N=3/a.csv"]).columns;
        assert_eq!(ColumnType::Struct(columns("rows")).to_string(), "struct<n:int,p:text>");
        assert_eq!(columns("csv"), []);
    }
}
