//! The options of CSV input.

use std::fmt;

use super::CsvDialect;
use super::options::Options;

/// How a table is read from delimited text. The default is what `csv` alone means.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CsvInput {
    /// How fields are separated and quoted.
    pub dialect: CsvDialect,
    /// Whether the first row names the columns.
    pub header: bool,
    /// How many lines above the header are passed over.
    pub skip: u32,
    /// Whether a field may hold a line break. If none does, a file can be split at any line.
    pub multiline: bool,
    /// Whether a blank row is a row of nulls. Otherwise it is counted and passed over.
    pub keep_blank: bool,
    /// Whether to drop the apostrophes that output with `spreadsheet=true` puts before formulas.
    pub spreadsheet: bool,
}

impl Default for CsvInput {
    fn default() -> Self {
        let dialect = CsvDialect::default();
        Self { dialect, header: true, skip: 0, multiline: true, keep_blank: false, spreadsheet: false }
    }
}

impl CsvInput {
    pub(super) fn parse(options: &mut Options) -> Result<Self, String> {
        let default = Self::default();
        Ok(Self {
            dialect: CsvDialect::parse(options)?,
            header: options.parsed("header")?.unwrap_or(default.header),
            skip: options.parsed("skip")?.unwrap_or(default.skip),
            multiline: options.parsed("multiline")?.unwrap_or(default.multiline),
            keep_blank: options.parsed("keep_blank")?.unwrap_or(default.keep_blank),
            spreadsheet: options.parsed("spreadsheet")?.unwrap_or(default.spreadsheet),
        })
    }

    /// Whether a row can go on past a line end, which takes a quote or an escape.
    pub fn may_span_lines(&self) -> bool {
        self.multiline && (self.dialect.quote.is_some() || self.dialect.escape.is_some())
    }
}

/// The format as a user would write it, with only the options that are not the default.
impl fmt::Display for CsvInput {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut options = self.dialect.changed_options();
        options.extend((!self.header).then(|| "header=false".into()));
        options.extend((self.skip > 0).then(|| format!("skip={}", self.skip)));
        options.extend((!self.multiline).then(|| "multiline=false".into()));
        options.extend(self.keep_blank.then(|| "keep_blank=true".into()));
        options.extend(self.spreadsheet.then(|| "spreadsheet=true".into()));
        write!(f, "csv{}{}", if options.is_empty() { "" } else { ":" }, options.join(","))
    }
}
