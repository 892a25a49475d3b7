//! The formats whose records are bytes: `lines`, `key-value`, `delimited`, `fixed` and `raw`.

use memchr::memmem::Finder;
use shufflebox_protocol::failure::Result;
use shufflebox_protocol::format::InputFormat;
use shufflebox_protocol::plan::InputPlan;

use super::record_splitter::RecordSplitter;
use super::text::{self, Decoding};
use super::window::Window;
use super::{BATCH_BYTES, Parser, PieceContext, Read, Records};

/// The parser of `lines`, `key-value` and `delimited`.
pub fn lines(context: &PieceContext, plan: &InputPlan) -> Result<Box<dyn Parser>> {
    let separator = match &plan.format {
        InputFormat::KeyValue { separator } => Some(Finder::new(separator).into_owned()),
        _ => None,
    };
    Ok(Box::new(Lines { splitter: RecordSplitter::open(context, plan)?, separator }))
}

/// Records that end with a terminator.
struct Lines {
    splitter: RecordSplitter,
    /// In `key-value`, what ends a line's key.
    separator: Option<Finder<'static>>,
}

impl Parser for Lines {
    fn fill(&mut self, records: &mut Records) -> Result<Read> {
        let decoding = self.splitter.decoding;
        while !records.is_full() {
            let Some((offset, stored)) = self.splitter.next()? else { return Ok(Read::End) };
            match (decoding.record(stored), &self.separator) {
                (Ok(line), None) => records.values.push(&line),
                (Ok(line), Some(separator)) => {
                    let (key, rest) = line.split_at(separator.find(&line).unwrap_or(line.len()));
                    records.keys.push(key);
                    records.values.push(rest.get(separator.needle().len()..).unwrap_or_default());
                }
                (Err(fault), _) => return Ok(Read::bad(offset, fault, stored)),
            }
            records.offsets.push(offset);
        }
        Ok(Read::Records)
    }
}

/// The parser of `fixed`. A piece owns the records that start within it.
pub fn fixed(context: &PieceContext, plan: &InputPlan, length: u32) -> Result<Box<dyn Parser>> {
    let (piece, decoding) = (&context.piece, text::decoding(plan)?);
    let start = piece.start.next_multiple_of(length.into());
    if length as usize > context.limits.record_bytes {
        return Err(context.too_large(start));
    }
    let window = text::open_binary(context, decoding, start..piece.end.max(start))?;
    let end = if window.is_whole_file { u64::MAX } else { piece.end };
    Ok(Box::new(Fixed { window, decoding, length: length as usize, end }))
}

/// Records of `length` bytes each.
struct Fixed {
    window: Window,
    decoding: Decoding,
    length: usize,
    /// No record that this piece owns starts at or after this offset.
    end: u64,
}

impl Parser for Fixed {
    fn fill(&mut self, records: &mut Records) -> Result<Read> {
        while !records.is_full() {
            self.window.want(self.length)?;
            let (offset, length) = (self.window.offset(), self.window.bytes().len().min(self.length));
            if length == 0 || offset >= self.end {
                return Ok(Read::End);
            }
            let stored = self.window.take(length);
            match self.decoding.record(stored) {
                _ if length < self.length => {
                    let fault = format!("the last record has {length} bytes, not {}", self.length);
                    return Ok(Read::bad(offset, fault, stored));
                }
                Ok(record) => records.values.push(&record),
                Err(fault) => return Ok(Read::bad(offset, fault, stored)),
            }
            records.offsets.push(offset);
        }
        Ok(Read::Records)
    }
}

/// The parser of `raw`.
pub fn raw(context: &PieceContext, plan: &InputPlan) -> Result<Box<dyn Parser>> {
    Ok(Box::new(Raw(text::open_binary(context, text::decoding(plan)?, 0..context.piece.end)?)))
}

/// A whole file, in chunks of one batch each.
struct Raw(Window);

impl Parser for Raw {
    fn fill(&mut self, records: &mut Records) -> Result<Read> {
        let Self(window) = self;
        // The extra byte tells whether this chunk is the last, so that only an empty file gives an empty chunk.
        window.want(BATCH_BYTES + 1)?;
        records.offsets.push(window.offset());
        records.values.push(window.take(window.bytes().len().min(BATCH_BYTES)));
        Ok(if window.bytes().is_empty() { Read::End } else { Read::Records })
    }
}
