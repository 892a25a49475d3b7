//! Looking into a table's file without running a job on it: its columns, and perhaps its first rows.
//!
//! The file is opened and read just as a map task would, so a fault here is one that the task would meet.

use std::collections::BTreeSet;

use shufflebox_protocol::column::{StoredColumn, TableReport};
use shufflebox_protocol::failure::Result;
use shufflebox_protocol::format::InputFormat;

use super::{BadRecord, Read, Records, SplitReader};

/// The most batches that are read in search of a column's first value. A few bytes of a file can hold many rows.
const MAX_BATCHES: usize = 64;
/// Reading stops at this many bad records.
const MAX_BAD_RECORDS: usize = 100;

/// What the start of one file shows.
#[derive(Debug)]
pub struct FileStart {
    /// The columns that the job gets from the file. None if each row names its own.
    pub columns: Option<Vec<StoredColumn>>,
    /// The bad records among the rows that were read.
    pub bad_records: Vec<BadRecord>,
    /// The declared columns that it lacks.
    pub report: TableReport,
    /// Whether rows that were not read could still have those columns.
    pub is_report_partial: bool,
}

impl SplitReader {
    /// Opens the split's one piece, and unless `row_bytes` is 0, reads its first rows.
    ///
    /// A null fits every type. So reading goes on while some column has had only nulls, up to about `row_bytes` of the file.
    pub fn inspect(mut self, row_bytes: u64) -> Result<FileStart> {
        self.open_next()?;
        let columns = self.open.as_ref().and_then(|(_, parser)| parser.columns());
        let bad_records = if row_bytes > 0 { self.read_first_rows(row_bytes)? } else { Vec::new() };
        let (input, mut report) = (&self.split.pieces[0].input, self.table_report);
        if let Some((_, parser)) = &self.open {
            parser.report(report.inputs.entry(input.clone()).or_default());
        }
        let is_report_partial = self.open.is_some() && self.inputs[input].format == InputFormat::Jsonl;
        Ok(FileStart { columns, bad_records, report, is_report_partial })
    }

    fn read_first_rows(&mut self, row_bytes: u64) -> Result<Vec<BadRecord>> {
        let (mut records, mut bad_records) = (Records::default(), Vec::new());
        let (mut batches, mut columns_with_values) = (0, BTreeSet::new());
        while batches < MAX_BATCHES && bad_records.len() < MAX_BAD_RECORDS {
            match self.step(&mut records)? {
                // A filter may drop every row of a large file.
                None if self.bytes_read() >= row_bytes => break,
                None => batches += 1,
                Some(Read::End) => break,
                Some(Read::Bad(bad)) => bad_records.push(bad),
                Some(Read::Records) => {
                    for (index, column) in records.columns.iter().enumerate() {
                        columns_with_values
                            .extend((0..column.len()).any(|row| !column.is_null(row)).then_some(index));
                    }
                    // A bad record cuts a batch short, and is the next to be read.
                    if matches!(self.held, Some(Read::Bad(_))) {
                        continue;
                    }
                    batches += 1;
                    if columns_with_values.len() == records.columns.len() || self.bytes_read() >= row_bytes {
                        break;
                    }
                }
            }
        }
        Ok(bad_records)
    }
}
