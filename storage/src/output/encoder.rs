//! Encoding a task's pairs as the bytes of an output format. The bytes do not depend on how the pairs were batched.

pub mod avro;

use std::io::{self, Write};

use flate2::write::GzEncoder;
use memchr::memchr2;
use shufflebox_protocol::column::{Column, StoredColumn};
use shufflebox_protocol::failure::{Failure, FailureKind, Place, Result};
use shufflebox_protocol::format::{Compression, OutputFormat};

use super::parquet::Parquet;
use super::sink::{self, FileSink};
use super::table::{CsvLine, JsonLine, MapLine, RowLine, RowLines, Table};
use crate::batch::BinaryColumnRef;
use crate::encoding::text::Fields;
use crate::encoding::value::Tokens;
use crate::encoding::{Checked, ExpansionLimit, excerpt, key, show_key};
use crate::pairs;

/// Small enough to stay in a core's cache until it is hashed and written.
pub const BUFFER_BYTES: usize = 256 << 10;
/// Line breaks are counted in blocks of this size. A count that fits in a `u8` is made with vector instructions.
const COUNTED_BYTES: usize = 7 * 32;

/// The writer of one output file.
pub trait Encoder: Send {
    /// Adds a batch of pairs. There are as many keys as values.
    fn write(&mut self, keys: BinaryColumnRef, values: BinaryColumnRef) -> Result<()>;
    /// Writes what is still buffered and any trailer, and gives the file back to be closed.
    fn finish(self: Box<Self>) -> Result<FileSink>;
}

/// How the files of one output are written.
#[derive(Clone, Debug)]
pub struct Layout {
    pub format: OutputFormat,
    pub columns: Vec<Column>,
    /// The same columns as the input stores them, if the output takes them from there.
    pub passed_columns: Option<Vec<StoredColumn>>,
    pub compression: Compression,
    pub expansion: ExpansionLimit,
}

impl Layout {
    /// What its files' names end with, such as `.csv.gz`.
    pub fn extension(&self) -> String {
        let format = match self.format {
            // These compress within the file.
            OutputFormat::Pairs => return String::new(),
            OutputFormat::Parquet => return ".parquet".into(),
            OutputFormat::Avro => return ".avro".into(),
            OutputFormat::Text { .. } | OutputFormat::Raw => "",
            OutputFormat::Csv { .. } => ".csv",
            OutputFormat::Jsonl => ".jsonl",
        };
        match self.compression {
            Compression::None => format.into(),
            Compression::Gzip => format!("{format}.gz"),
            Compression::Zstd => format!("{format}.zst"),
        }
    }

    /// Starts a file. A format that gathers rows holds about `buffer_bytes` of them.
    pub fn encoder(&self, sink: FileSink, buffer_bytes: usize) -> Result<Box<dyn Encoder>> {
        super::check(&self.format, &self.columns)?;
        match &self.format {
            OutputFormat::Text { separator } => {
                self.lines(sink, Fields::new(separator, self.expansion), Some(b'\n'), Vec::new())
            }
            OutputFormat::Raw => self.lines(sink, Fields::new(b"", self.expansion), None, Vec::new()),
            OutputFormat::Csv { dialect, header, spreadsheet } => {
                let mut line = CsvLine::new(&self.columns, dialect, *spreadsheet);
                let preamble = line.preamble(if *header { &self.columns } else { &[] });
                let preamble = preamble.map_err(|fault| FailureKind::Spec.because(fault))?;
                match self.columns[..] {
                    [] => self.lines(sink, line, Some(b'\n'), preamble),
                    _ => self.row_lines(sink, line, preamble, buffer_bytes),
                }
            }
            OutputFormat::Jsonl if self.columns.is_empty() => {
                self.lines(sink, MapLine, Some(b'\n'), Vec::new())
            }
            OutputFormat::Jsonl => {
                self.row_lines(sink, JsonLine::new(&self.columns), Vec::new(), buffer_bytes)
            }
            OutputFormat::Pairs => Ok(Box::new(
                pairs::Writer::new(sink, &self.columns, self.compression).map_err(sink::failure)?,
            )),
            OutputFormat::Parquet => {
                Ok(Table::encoder(Parquet::new(sink, self, buffer_bytes)?, self, buffer_bytes))
            }
            OutputFormat::Avro => Ok(Table::encoder(avro::Avro::new(sink, self), self, buffer_bytes)),
        }
    }

    fn row_lines(
        &self,
        sink: FileSink,
        line: impl RowLine + 'static,
        buffer: Vec<u8>,
        buffer_bytes: usize,
    ) -> Result<Box<dyn Encoder>> {
        let out = Compressor::new(sink, self.compression).map_err(sink::failure)?;
        Ok(Table::encoder(RowLines { line, buffer, out }, self, buffer_bytes))
    }

    fn lines(
        &self,
        sink: FileSink,
        line: impl Line,
        end: Option<u8>,
        buffer: Vec<u8>,
    ) -> Result<Box<dyn Encoder>> {
        let out = Compressor::new(sink, self.compression).map_err(sink::failure)?;
        let is_text = matches!(self.format, OutputFormat::Text { .. });
        Ok(Box::new(Lines {
            line,
            end,
            buffer,
            out,
            spaced: is_text.then(|| Fields::new(b" ", self.expansion)),
        }))
    }
}

/// The guest emitted a pair that its output's format cannot hold.
pub fn bad_pair(key: &[u8], fault: &str) -> Box<Failure> {
    let mut failure = FailureKind::Guest.because(format_args!("a pair cannot be written out: {fault}"));
    failure.place = (!key.is_empty()).then(|| Place::Key { key: show_key(key) });
    failure
}

/// A format in which each pair is written without regard to the others.
pub trait Line: Send + 'static {
    /// Appends one pair, without a line end.
    fn write(&mut self, key: &[u8], value: &[u8], out: &mut Vec<u8>) -> Checked<()>;
}

impl Line for Fields {
    #[inline]
    fn write(&mut self, key: &[u8], value: &[u8], out: &mut Vec<u8>) -> Checked<()> {
        Self::write(self, key, value, out)
    }
}

/// The encoder of every format whose pairs are written one after another.
struct Lines<L> {
    line: L,
    /// What follows each pair.
    end: Option<u8>,
    buffer: Vec<u8>,
    out: Compressor,
    /// For `text`, which cannot escape a line break: writes a pair's fields with spaces between, to look for one.
    spaced: Option<Fields>,
}

impl<L> Lines<L> {
    /// How many line feeds and carriage returns the buffer has from `start`.
    fn line_breaks(&self, start: usize) -> usize {
        let written = if self.spaced.is_some() { &self.buffer[start..] } else { return 0 };
        let count =
            |bytes: &[u8]| bytes.iter().map(|byte| u8::from(matches!(byte, b'\n' | b'\r'))).sum::<u8>();
        let (blocks, rest) = written.as_chunks::<COUNTED_BYTES>();
        blocks.iter().map(|block| usize::from(count(block))).sum::<usize>() + usize::from(count(rest))
    }
}

/// Fails at the first pair that contains a line break. It may find none, since the separator itself may be the cause.
#[cold]
fn refuse_line_breaks(fields: &mut Fields, keys: BinaryColumnRef, values: BinaryColumnRef) -> Result<()> {
    let mut line = Vec::new();
    for (key, value) in keys.iter().zip(values.iter()) {
        line.clear();
        fields.write(key, value, &mut line).map_err(|fault| bad_pair(key, &fault))?;
        if memchr2(b'\n', b'\r', &line).is_some() {
            let record = excerpt(&line, 200);
            let fault = format!(
                "{record:?} has a line break, so in text output it would read as more than one record; \
                 csv, jsonl, parquet, avro and pairs can hold it, and raw writes it as it is"
            );
            return Err(bad_pair(key, &fault));
        }
    }
    Ok(())
}

impl<L: Line> Encoder for Lines<L> {
    fn write(&mut self, keys: BinaryColumnRef, values: BinaryColumnRef) -> Result<()> {
        // Line breaks are counted a buffer at a time, which costs next to nothing. Each pair should have made one.
        let (mut line_breaks, mut uncounted) = (0, self.buffer.len());
        for (key, value) in keys.iter().zip(values.iter()) {
            self.line.write(key, value, &mut self.buffer).map_err(|fault| bad_pair(key, &fault))?;
            if let Some(end) = self.end {
                self.buffer.push(end);
            }
            if self.buffer.len() >= BUFFER_BYTES {
                line_breaks += self.line_breaks(std::mem::take(&mut uncounted));
                self.out.write_all(&self.buffer).map_err(sink::failure)?;
                self.buffer.clear();
            }
        }
        line_breaks += self.line_breaks(uncounted);
        match &mut self.spaced {
            Some(fields) if line_breaks != keys.len() => refuse_line_breaks(fields, keys, values),
            _ => Ok(()),
        }
    }

    fn finish(mut self: Box<Self>) -> Result<FileSink> {
        self.out.write_all(&self.buffer).and_then(|()| self.out.finish()).map_err(sink::failure)
    }
}

impl Encoder for pairs::Writer<FileSink> {
    fn write(&mut self, keys: BinaryColumnRef, values: BinaryColumnRef) -> Result<()> {
        keys.iter().zip(values.iter()).try_for_each(|(key, value)| {
            let mut tokens = Tokens(value);
            key::check(key)
                .and(tokens.item())
                .and_then(|_| tokens.finish())
                .map_err(|fault| bad_pair(key, &fault))?;
            self.push(key, value).map_err(sink::failure)
        })
    }

    fn finish(self: Box<Self>) -> Result<FileSink> {
        pairs::Writer::finish(*self).map_err(sink::failure)
    }
}

/// An output file, with the compression that is applied to the whole of it.
pub enum Compressor {
    None(FileSink),
    Gzip(Box<GzEncoder<FileSink>>),
    Zstd(zstd::Encoder<'static, FileSink>),
}

impl Compressor {
    fn new(sink: FileSink, compression: Compression) -> io::Result<Self> {
        Ok(match compression {
            Compression::None => Self::None(sink),
            Compression::Gzip => Self::Gzip(GzEncoder::new(sink, flate2::Compression::default()).into()),
            Compression::Zstd => {
                let mut encoder = zstd::Encoder::new(sink, zstd::DEFAULT_COMPRESSION_LEVEL)?;
                encoder.include_checksum(true)?;
                Self::Zstd(encoder)
            }
        })
    }

    pub fn write_all(&mut self, bytes: &[u8]) -> io::Result<()> {
        match self {
            Self::None(sink) => sink.write_all(bytes),
            Self::Gzip(encoder) => encoder.write_all(bytes),
            Self::Zstd(encoder) => encoder.write_all(bytes),
        }
    }

    pub fn finish(self) -> io::Result<FileSink> {
        match self {
            Self::None(sink) => Ok(sink),
            Self::Gzip(encoder) => encoder.finish(),
            Self::Zstd(encoder) => encoder.finish(),
        }
    }
}
