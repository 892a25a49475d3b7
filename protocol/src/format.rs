//! Input and output formats, written `NAME` or `NAME:OPTION=VALUE,...`.

mod csv_dialect;
mod csv_input;
mod options;

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

pub use self::csv_dialect::CsvDialect;
pub use self::csv_input::CsvInput;
use self::options::{Escaped, Options};
use crate::text_form::text_form;

/// How an input's files are cut into records.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum InputFormat {
    /// Each line is a record, without its line end.
    #[default]
    Lines,
    /// Each line is a key and a value.
    KeyValue {
        /// The key ends at the first occurrence of this separator in the line.
        separator: Vec<u8>,
    },
    /// Records of one size, with nothing between them.
    Fixed {
        /// The size of each record in bytes, above zero.
        length: u32,
    },
    /// Records that end with a delimiter of the user's choice.
    Delimited {
        /// The delimiter, which is never empty.
        by: Vec<u8>,
    },
    /// Each file is one stream of bytes, which the job parses.
    Raw,
    /// The encoded keys and values that a job wrote with [`OutputFormat::Pairs`].
    Pairs,
    /// A table as delimited text.
    Csv(CsvInput),
    /// A table with one JSON object on each line.
    Jsonl,
    /// A table in Apache Parquet.
    Parquet,
    /// A table in an Avro object container file.
    Avro,
    /// The keys and values of a Hadoop SequenceFile.
    Sequence,
    /// A web archive (WARC or WET), as a table with a row for each record.
    Warc,
}

impl InputFormat {
    /// Whether its files are text or plain bytes, which may be compressed whole and be in any encoding. The others
    /// have a structure of their own.
    pub fn is_plain(&self) -> bool {
        !matches!(self, Self::Pairs | Self::Parquet | Self::Avro | Self::Sequence | Self::Warc)
    }
}

impl InputFormat {
    /// Whether its records are rows.
    pub fn is_table(&self) -> bool {
        matches!(self, Self::Csv(_) | Self::Jsonl | Self::Parquet | Self::Avro | Self::Warc)
    }
}

impl FromStr for InputFormat {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (name, mut options) = Options::parse(text)?;
        let format = match name {
            "lines" => Self::Lines,
            "key-value" => Self::KeyValue { separator: options.bytes("separator")?.unwrap_or(b"\t".into()) },
            "fixed" => match options.parsed("length")? {
                Some(length @ 1..) => Self::Fixed { length },
                _ => return Err("the format fixed needs a length, as in fixed:length=100".into()),
            },
            "delimited" => Self::Delimited {
                by: options
                    .bytes("by")?
                    .ok_or(r"the format delimited needs a delimiter, as in delimited:by=\n\n")?,
            },
            "raw" => Self::Raw,
            "pairs" => Self::Pairs,
            "csv" => Self::Csv(CsvInput::parse(&mut options)?),
            "jsonl" => Self::Jsonl,
            "parquet" => Self::Parquet,
            "avro" => Self::Avro,
            "sequence" => Self::Sequence,
            "warc" => Self::Warc,
            _ => {
                let known = "lines, key-value, fixed, delimited, raw, pairs, csv, jsonl, parquet, avro, sequence or warc";
                return Err(format!("{name:?} is not an input format: use {known}"));
            }
        };
        options.finish().map(|()| format)
    }
}

impl fmt::Display for InputFormat {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Lines => write!(f, "lines"),
            Self::KeyValue { separator } => write!(f, "key-value:separator={}", Escaped(separator)),
            Self::Fixed { length } => write!(f, "fixed:length={length}"),
            Self::Delimited { by } => write!(f, "delimited:by={}", Escaped(by)),
            Self::Raw => write!(f, "raw"),
            Self::Pairs => write!(f, "pairs"),
            Self::Csv(options) => write!(f, "{options}"),
            Self::Jsonl => write!(f, "jsonl"),
            Self::Parquet => write!(f, "parquet"),
            Self::Avro => write!(f, "avro"),
            Self::Sequence => write!(f, "sequence"),
            Self::Warc => write!(f, "warc"),
        }
    }
}

text_form!(
    InputFormat,
    "lines, key-value, fixed, delimited, raw, pairs, csv, jsonl, parquet, avro, sequence or warc, with any options"
);

/// How a job's pairs are written to files.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum OutputFormat {
    /// A line for each pair: the key's fields and then the value's, with nothing escaped.
    Text {
        /// What goes between two fields.
        separator: Vec<u8>,
    },
    /// The fields of every pair, with nothing between or after them.
    Raw,
    /// Encoded keys and values, kept exactly for another job to read.
    Pairs,
    /// A table as delimited text.
    Csv {
        /// How fields are separated and quoted.
        dialect: CsvDialect,
        /// Whether each file starts with the names of the columns.
        header: bool,
        /// Whether to put an apostrophe before text that a spreadsheet would take for a formula.
        spreadsheet: bool,
    },
    /// A table with one JSON object on each line.
    Jsonl,
    /// A table in Apache Parquet.
    Parquet,
    /// A table in an Avro object container file.
    Avro,
}

impl Default for OutputFormat {
    fn default() -> Self {
        Self::Text { separator: b"\t".into() }
    }
}

impl FromStr for OutputFormat {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (name, mut options) = Options::parse(text)?;
        let format = match name {
            "text" => {
                options.bytes("separator")?.map(|separator| Self::Text { separator }).unwrap_or_default()
            }
            "raw" => Self::Raw,
            "pairs" => Self::Pairs,
            "csv" => Self::Csv {
                dialect: CsvDialect::parse(&mut options)?,
                header: options.parsed("header")?.unwrap_or(true),
                spreadsheet: options.parsed("spreadsheet")?.unwrap_or(false),
            },
            "jsonl" => Self::Jsonl,
            "parquet" => Self::Parquet,
            "avro" => Self::Avro,
            _ => {
                return Err(format!(
                    "{name:?} is not an output format: use text, raw, pairs, csv, jsonl, parquet or avro"
                ));
            }
        };
        options.finish().map(|()| format)
    }
}

impl fmt::Display for OutputFormat {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Text { separator } => write!(f, "text:separator={}", Escaped(separator)),
            Self::Raw => write!(f, "raw"),
            Self::Pairs => write!(f, "pairs"),
            Self::Csv { dialect, header, spreadsheet } => {
                // Output's options are a subset of input's.
                let (dialect, header, spreadsheet) = (dialect.clone(), *header, *spreadsheet);
                write!(f, "{}", CsvInput { dialect, header, spreadsheet, ..CsvInput::default() })
            }
            Self::Jsonl => write!(f, "jsonl"),
            Self::Parquet => write!(f, "parquet"),
            Self::Avro => write!(f, "avro"),
        }
    }
}

text_form!(OutputFormat, "text, raw, pairs, csv, jsonl, parquet or avro, with any options");

/// How output files are compressed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Compression {
    /// None, except that Parquet uses Snappy within the file.
    #[default]
    None,
    /// gzip, which every tool reads.
    Gzip,
    /// Zstandard, which is faster.
    Zstd,
}

impl FromStr for Compression {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text {
            "none" => Ok(Self::None),
            "gzip" => Ok(Self::Gzip),
            "zstd" => Ok(Self::Zstd),
            _ => Err(format!("{text:?} is not a compression: use none, gzip or zstd")),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn formats_read_back_as_they_print() {
        for text in ["lines", "fixed:length=9", r"delimited:by=\n\,é\x00\\", "csv", "csv:delimiter=;,skip=2"]
        {
            let format: InputFormat = text.parse().unwrap();
            assert_eq!(format.to_string().parse::<InputFormat>().unwrap(), format);
        }
        assert_eq!(r"text:separator=\x01".parse(), Ok(OutputFormat::Text { separator: vec![1] }));
        assert_eq!("text:separator=,".parse(), Ok(OutputFormat::Text { separator: vec![b','] }));
    }

    #[test]
    fn a_csv_dialect_may_have_empty_options() {
        let dialect = |text: &str| {
            let format: InputFormat = text.parse().unwrap();
            assert_eq!(format.to_string().parse().as_ref(), Ok(&format));
            let InputFormat::Csv(CsvInput { dialect, .. }) = format else { panic!("{text} is CSV") };
            (dialect.delimiter, dialect.quote, dialect.escape, dialect.null)
        };
        assert_eq!(dialect("csv:delimiter=,,quote="), (b',', None, None, vec![]));
        assert_eq!(dialect(r"csv:quote=,null=\\N,escape=\\"), (b',', None, Some(b'\\'), br"\N".into()));
        assert_eq!(dialect("csv:null=,escape=',quote='"), (b',', Some(b'\''), None, vec![]));
        assert!(r"csv:null=a\,b".parse::<InputFormat>().unwrap_err().contains("the option null"));
        assert!("csv:quote=;,delimiter=;".parse::<InputFormat>().unwrap_err().contains("must differ"));
    }

    #[test]
    fn mistakes_are_named() {
        let error = |text: &str| text.parse::<InputFormat>().unwrap_err();
        assert!(error("tsv").contains("not an input format"));
        assert!(error("csv:delimeter=;").contains("delimeter"));
        assert!(error("csv:delimiter=ab").contains("one byte"));
        assert!(error("fixed:length=0").contains("needs a length"));
    }
}
