//! Input and output formats, written `NAME` or `NAME:OPTION=VALUE,...`.

mod options;

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use self::options::{Escaped, Options};
use crate::text_form::text_form;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum InputFormat {
    #[default]
    Lines,
    KeyValue {
        separator: Vec<u8>,
    },
    Fixed {
        length: u32,
    },
    Delimited {
        by: Vec<u8>,
    },
    Raw,
    Pairs,
    /// `skip` counts lines above the header. Without `multiline`, no field holds a line break and a file can be split.
    Csv {
        delimiter: u8,
        header: bool,
        skip: u32,
        multiline: bool,
    },
    Jsonl,
    Parquet,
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
            "csv" => Self::Csv {
                delimiter: options.byte("delimiter")?.unwrap_or(b','),
                header: options.parsed("header")?.unwrap_or(true),
                skip: options.parsed("skip")?.unwrap_or(0),
                multiline: options.parsed("multiline")?.unwrap_or(true),
            },
            "jsonl" => Self::Jsonl,
            "parquet" => Self::Parquet,
            _ => {
                let known = "lines, key-value, fixed, delimited, raw, pairs, csv, jsonl or parquet";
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
            Self::Csv { delimiter, header, skip, multiline } => {
                let delimiter = Escaped(&[*delimiter]);
                write!(f, "csv:delimiter={delimiter},header={header},skip={skip},multiline={multiline}")
            }
            Self::Jsonl => write!(f, "jsonl"),
            Self::Parquet => write!(f, "parquet"),
        }
    }
}

text_form!(
    InputFormat,
    "lines, key-value, fixed, delimited, raw, pairs, csv, jsonl or parquet, with any options"
);

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum OutputFormat {
    Text { separator: Vec<u8> },
    Raw,
    Pairs,
    Csv { delimiter: u8, header: bool },
    Jsonl,
    Parquet,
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
                delimiter: options.byte("delimiter")?.unwrap_or(b','),
                header: options.parsed("header")?.unwrap_or(true),
            },
            "jsonl" => Self::Jsonl,
            "parquet" => Self::Parquet,
            _ => {
                return Err(format!(
                    "{name:?} is not an output format: use text, raw, pairs, csv, jsonl or parquet"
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
            Self::Csv { delimiter, header } => {
                write!(f, "csv:delimiter={},header={header}", Escaped(&[*delimiter]))
            }
            Self::Jsonl => write!(f, "jsonl"),
            Self::Parquet => write!(f, "parquet"),
        }
    }
}

text_form!(OutputFormat, "text, raw, pairs, csv, jsonl or parquet, with any options");

/// How output files are compressed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Compression {
    #[default]
    None,
    Gzip,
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
    fn mistakes_are_named() {
        let error = |text: &str| text.parse::<InputFormat>().unwrap_err();
        assert!(error("tsv").contains("not an input format"));
        assert!(error("csv:delimeter=;").contains("delimeter"));
        assert!(error("csv:delimiter=ab").contains("one byte"));
        assert!(error("fixed:length=0").contains("needs a length"));
    }
}
