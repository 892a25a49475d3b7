//! The formats whose records are bytes: `lines`, `key-value`, `delimited`, `fixed` and `raw`.

use memchr::memmem::Finder;
use shufflebox_protocol::failure::Fallible;
use shufflebox_protocol::format::InputFormat;
use shufflebox_protocol::plan::InputPlan;

use super::cutter::Cutter;
use super::text::{self, Decoding};
use super::window::Window;
use super::{BATCH_BYTES, Parser, Read, Reading, Records};

pub fn lines(reading: &Reading, plan: &InputPlan) -> Fallible<Box<dyn Parser>> {
    let separator = match &plan.format {
        InputFormat::KeyValue { separator } => Some(Finder::new(separator).into_owned()),
        _ => None,
    };
    Ok(Box::new(Lines { cutter: Cutter::open(reading, plan)?, separator }))
}

struct Lines {
    cutter: Cutter,
    /// Ends a line's key.
    separator: Option<Finder<'static>>,
}

impl Parser for Lines {
    fn fill(&mut self, records: &mut Records) -> Fallible<Read> {
        let decoding = self.cutter.decoding;
        while !records.is_full() {
            let Some((offset, stored)) = self.cutter.next()? else { return Ok(Read::End) };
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

/// A piece owns the records that start within it.
pub fn fixed(reading: &Reading, plan: &InputPlan, length: u32) -> Fallible<Box<dyn Parser>> {
    let (piece, decoding) = (&reading.piece, text::decoding(plan)?);
    let start = piece.start.next_multiple_of(length.into());
    if length as usize > reading.limits.record_bytes {
        return Err(reading.too_large(start));
    }
    let window = text::open(reading, decoding, start..piece.end.max(start))?;
    let end = if text::is_splittable(plan, &piece.file) { piece.end } else { u64::MAX };
    Ok(Box::new(Fixed { window, decoding, length: length as usize, end }))
}

struct Fixed {
    window: Window,
    decoding: Decoding,
    length: usize,
    end: u64,
}

impl Parser for Fixed {
    fn fill(&mut self, records: &mut Records) -> Fallible<Read> {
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

pub fn raw(reading: &Reading, plan: &InputPlan) -> Fallible<Box<dyn Parser>> {
    Ok(Box::new(Raw(text::open(reading, text::decoding(plan)?, 0..reading.piece.end)?)))
}

struct Raw(Window);

impl Parser for Raw {
    fn fill(&mut self, records: &mut Records) -> Fallible<Read> {
        let Self(window) = self;
        // The extra byte tells whether this chunk is the last, so that only an empty file has an empty one.
        window.want(BATCH_BYTES + 1)?;
        records.offsets.push(window.offset());
        records.values.push(window.take(window.bytes().len().min(BATCH_BYTES)));
        Ok(if window.bytes().is_empty() { Read::End } else { Read::Records })
    }
}
