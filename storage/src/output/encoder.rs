//! Pairs into the bytes of a format. The bytes do not depend on how the pairs were batched.

use std::io::{self, Write};

use flate2::write::GzEncoder;
use shufflebox_protocol::column::Column;
use shufflebox_protocol::failure::{Failure, FailureKind, Fallible, Place};
use shufflebox_protocol::format::{Compression, OutputFormat};

use super::parquet::Parquet;
use super::sink::{self, Sink};
use super::table::{CsvLine, JsonLine};
use crate::batch::ColumnRef;
use crate::encoding::text::Fields;
use crate::encoding::value::Tokens;
use crate::encoding::{Checked, Room, key, show_key};
use crate::pairs;

/// Small enough to stay in a core's cache until it is hashed and written.
const BUFFER_BYTES: usize = 256 << 10;

pub trait Encoder: Send {
    fn write(&mut self, keys: ColumnRef, values: ColumnRef) -> Fallible<()>;
    fn finish(self: Box<Self>) -> Fallible<Sink>;
}

/// How the files of one output are written.
#[derive(Clone, Debug)]
pub struct Layout {
    pub format: OutputFormat,
    pub columns: Vec<Column>,
    pub compression: Compression,
    pub room: Room,
}

impl Layout {
    pub fn extension(&self) -> String {
        let format = match self.format {
            // These compress within the file.
            OutputFormat::Pairs => return String::new(),
            OutputFormat::Parquet => return ".parquet".into(),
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

    pub fn encoder(&self, sink: Sink, buffer_bytes: usize) -> Fallible<Box<dyn Encoder>> {
        super::check(&self.format, &self.columns)?;
        match &self.format {
            OutputFormat::Text { separator } => {
                self.lines(sink, Fields::new(separator, self.room), Some(b'\n'), Vec::new())
            }
            OutputFormat::Raw => self.lines(sink, Fields::new(b"", self.room), None, Vec::new()),
            &OutputFormat::Csv { delimiter, header } => {
                let line = CsvLine::new(&self.columns, delimiter, self.room);
                let header = if header { line.header() } else { Vec::new() };
                self.lines(sink, line, Some(b'\n'), header)
            }
            OutputFormat::Jsonl => {
                self.lines(sink, JsonLine::new(&self.columns, self.room), Some(b'\n'), Vec::new())
            }
            OutputFormat::Pairs => Ok(Box::new(
                pairs::Writer::new(sink, &self.columns, self.compression).map_err(sink::failure)?,
            )),
            OutputFormat::Parquet => Ok(Box::new(Parquet::new(sink, self, buffer_bytes)?)),
        }
    }

    fn lines(
        &self,
        sink: Sink,
        line: impl Line,
        end: Option<u8>,
        buffer: Vec<u8>,
    ) -> Fallible<Box<dyn Encoder>> {
        let out = Compressor::new(sink, self.compression).map_err(sink::failure)?;
        Ok(Box::new(Lines { line, end, buffer, out }))
    }
}

/// The guest emitted a pair that its output's format cannot hold.
pub fn bad_pair(key: &[u8], fault: &str) -> Box<Failure> {
    let mut failure = FailureKind::Guest.because(format_args!("a pair cannot be written out: {fault}"));
    failure.place = (!key.is_empty()).then(|| Place::Key { key: show_key(key) });
    failure
}

/// A format in which each pair stands on its own.
pub trait Line: Send + 'static {
    fn write(&mut self, key: &[u8], value: &[u8], out: &mut Vec<u8>) -> Checked<()>;
}

impl Line for Fields {
    #[inline]
    fn write(&mut self, key: &[u8], value: &[u8], out: &mut Vec<u8>) -> Checked<()> {
        Self::write(self, key, value, out)
    }
}

struct Lines<L> {
    line: L,
    end: Option<u8>,
    buffer: Vec<u8>,
    out: Compressor,
}

impl<L: Line> Encoder for Lines<L> {
    fn write(&mut self, keys: ColumnRef, values: ColumnRef) -> Fallible<()> {
        for (key, value) in keys.iter().zip(values.iter()) {
            self.line.write(key, value, &mut self.buffer).map_err(|fault| bad_pair(key, &fault))?;
            if let Some(end) = self.end {
                self.buffer.push(end);
            }
            if self.buffer.len() >= BUFFER_BYTES {
                self.out.write_all(&self.buffer).map_err(sink::failure)?;
                self.buffer.clear();
            }
        }
        Ok(())
    }

    fn finish(mut self: Box<Self>) -> Fallible<Sink> {
        self.out.write_all(&self.buffer).and_then(|()| self.out.finish()).map_err(sink::failure)
    }
}

impl Encoder for pairs::Writer<Sink> {
    fn write(&mut self, keys: ColumnRef, values: ColumnRef) -> Fallible<()> {
        keys.iter().zip(values.iter()).try_for_each(|(key, value)| {
            let mut tokens = Tokens(value);
            key::check(key)
                .and(tokens.item())
                .and_then(|_| tokens.finish())
                .map_err(|fault| bad_pair(key, &fault))?;
            self.push(key, value).map_err(sink::failure)
        })
    }

    fn finish(self: Box<Self>) -> Fallible<Sink> {
        pairs::Writer::finish(*self).map_err(sink::failure)
    }
}

enum Compressor {
    None(Sink),
    Gzip(Box<GzEncoder<Sink>>),
    Zstd(zstd::Encoder<'static, Sink>),
}

impl Compressor {
    fn new(sink: Sink, compression: Compression) -> io::Result<Self> {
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

    fn write_all(&mut self, bytes: &[u8]) -> io::Result<()> {
        match self {
            Self::None(sink) => sink.write_all(bytes),
            Self::Gzip(encoder) => encoder.write_all(bytes),
            Self::Zstd(encoder) => encoder.write_all(bytes),
        }
    }

    fn finish(self) -> io::Result<Sink> {
        match self {
            Self::None(sink) => Ok(sink),
            Self::Gzip(encoder) => encoder.finish(),
            Self::Zstd(encoder) => encoder.finish(),
        }
    }
}
