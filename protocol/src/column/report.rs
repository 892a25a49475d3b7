//! What map tasks find out about the columns of the tables that they read.
//!
//! A table changes over time, so a declared column may be missing from some of its files or rows, and is null there. But
//! one that is missing everywhere is probably misspelt. No task sees the whole table, so each reports on its own pieces,
//! and the coordinator adds the reports up.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::counters::Counters;
use crate::failure::{FailureKind, Result};
use crate::filter::Skipped;

/// How many columns a warning names.
const COLUMNS_SHOWN: usize = 10;

/// The reports on the tables that one or more tasks read. Adding them up gives the same in any order.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct TableReport {
    /// By the input's name.
    pub inputs: BTreeMap<String, InputReport>,
}

/// The report on some pieces of one input.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct InputReport {
    /// How many blank rows of CSV were passed over.
    pub blank_rows: u64,
    /// What a filter ruled out before it reached the mappers.
    pub skipped: Skipped,
    /// Columns that are known to be in files which a filter skipped. They are not misspelt, though no task finds them.
    pub columns_elsewhere: BTreeSet<String>,
    /// How many pieces had a header or a row, and so showed which columns they have.
    pieces: u64,
    /// The declared columns that were missing somewhere, by name.
    missing: BTreeMap<String, MissingColumn>,
    /// An example for messages: the first file, by name, in which a whole piece lacked a column.
    example: Option<FileColumns>,
}

/// Where one declared column was missing.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct MissingColumn {
    /// How many pieces did not have it at all.
    pieces: u64,
    /// How many rows got a null for it.
    rows: u64,
    /// The first by name of the files in which it was missing.
    file: String,
}

/// A file and the columns that it has, for messages.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct FileColumns {
    /// The file's path, as the user would write it.
    pub file: String,
    /// The columns' names, in quotes and separated by commas.
    pub columns: String,
}

impl TableReport {
    /// The largest of its counts.
    pub fn largest_count(&self) -> u64 {
        let counts = self.inputs.values().flat_map(|report| {
            let Skipped { folders, files, row_groups, pages, rows } = report.skipped;
            let missing = report.missing.values().flat_map(|column| [column.pieces, column.rows]);
            missing.chain([report.blank_rows, report.pieces, folders, files, row_groups, pages, rows])
        });
        counts.max().unwrap_or(0)
    }

    /// Adds another task's report to this one.
    pub fn add(&mut self, other: &Self) {
        for (name, report) in &other.inputs {
            self.inputs.entry(name.clone()).or_default().add(report);
        }
    }

    /// How many blank rows of CSV were passed over, in all inputs.
    pub fn blank_rows(&self) -> u64 {
        self.inputs.values().map(|report| report.blank_rows).sum()
    }

    /// Adds what filters skipped, in all inputs, to the counters.
    pub fn count_skipped(&self, counters: &mut Counters) {
        for InputReport { skipped, .. } in self.inputs.values() {
            counters.skipped_folders += skipped.folders;
            counters.skipped_files += skipped.files;
            counters.skipped_row_groups += skipped.row_groups;
            counters.skipped_pages += skipped.pages;
            counters.filtered_records += skipped.rows;
        }
    }

    /// Fails if a declared column was in no file of its input. The report must cover those inputs whole.
    pub fn check_complete(&self) -> Result<()> {
        for report in self.inputs.values() {
            let nowhere = report.missing.iter().find(|(name, missing)| {
                missing.pieces == report.pieces && !report.columns_elsewhere.contains(*name)
            });
            if let (Some((name, _)), Some(FileColumns { file, columns })) = (nowhere, &report.example) {
                return Err(FailureKind::Input.because(format_args!(
                    "no file of the input has the column {name:?}; the columns of {file} are {columns}"
                )));
            }
        }
        Ok(())
    }

    /// What a plan says about missing columns, when the report covers only what an inspection has read.
    pub fn inspection_warnings(&self) -> Vec<String> {
        let warnings = self.inputs.values().flat_map(|report| {
            report.missing.iter().take(COLUMNS_SHOWN).map(|(name, missing)| match &report.example {
                Some(FileColumns { file, columns }) if missing.pieces == report.pieces => format!(
                    "the column {name:?} is in no part of the input that was checked, and the job will fail unless \
                     the rest has it; the columns of {file} are {columns}"
                ),
                _ => format!("the column {name:?} is missing from rows of {}, and is null there", missing.file),
            })
        });
        warnings.collect()
    }

    /// What a job's summary says about missing columns and blank rows.
    pub fn warnings(&self) -> Vec<String> {
        let mut warnings = Vec::new();
        for report in self.inputs.values() {
            let missing = || report.missing.iter().filter(|(_, missing)| missing.rows > 0);
            warnings.extend(missing().take(COLUMNS_SHOWN).map(|(name, MissingColumn { rows, file, .. })| {
                format!(
                    "the column {name:?} is missing from {}, as in {file}, and is null there",
                    count(*rows, "row")
                )
            }));
            if let more @ 1.. = missing().count().saturating_sub(COLUMNS_SHOWN) {
                warnings.push(format!("the same holds for {}", count(more as u64, "more column")));
            }
        }
        if let rows @ 1.. = self.blank_rows() {
            let rows = count(rows, "blank row");
            warnings
                .push(format!("passed over {rows} of CSV; with csv:keep_blank=true, each is a row of nulls"));
        }
        warnings
    }
}

impl InputReport {
    /// Counts a piece that had `rows` rows. `missing` gives each declared column that some rows lacked, with the number
    /// of those rows.
    pub fn add_piece<'a>(
        &mut self,
        file: &FileColumns,
        rows: u64,
        missing: impl Iterator<Item = (&'a str, u64)>,
    ) {
        let missing = missing.map(|(name, rows_without)| {
            let pieces = u64::from(rows_without == rows);
            (name.to_owned(), MissingColumn { pieces, rows: rows_without, file: file.file.clone() })
        });
        let missing: BTreeMap<_, _> = missing.collect();
        let example = missing.values().any(|missing| missing.pieces > 0).then(|| file.clone());
        self.add(&Self { pieces: 1, missing, example, ..Self::default() });
    }

    fn add(&mut self, other: &Self) {
        self.blank_rows += other.blank_rows;
        self.skipped.add(other.skipped);
        self.columns_elsewhere.extend(other.columns_elsewhere.iter().cloned());
        self.pieces += other.pieces;
        self.example = self.example.iter().chain(&other.example).min().cloned();
        for (name, other) in &other.missing {
            let add = |missing: &mut MissingColumn| {
                missing.pieces += other.pieces;
                missing.rows += other.rows;
                missing.file = (&missing.file).min(&other.file).clone();
            };
            self.missing.entry(name.clone()).and_modify(add).or_insert_with(|| other.clone());
        }
    }
}

fn count(number: u64, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}
