//! Finding the records that a piece owns, in a file whose records end with a terminator.
//!
//! A piece passes over everything up to its first terminator, and reads on past its end to finish its last record. So
//! it owns a line that starts at `p` if `start < p <= end`, as in Hadoop, and the first piece also owns 0.

use std::ops::Range;

use memchr::memmem::Finder;
use memchr::{memchr, memchr2, memchr3};
use shufflebox_protocol::failure::Fallible;
use shufflebox_protocol::format::InputFormat;
use shufflebox_protocol::plan::InputPlan;

use super::Reading;
use super::text::{self, Decoding};
use super::window::Window;

/// How much of a file's start is expected to hold its header.
const HEAD_BYTES: u64 = 16 << 10;

pub struct Cutter {
    window: Window,
    terminator: Terminator,
    pub decoding: Decoding,
    /// The next record's. The first is at 0 even if a byte order mark comes before it.
    offset: u64,
    /// The last offset at which an owned record can start.
    last_owned: u64,
}

impl Cutter {
    pub fn open(reading: &Reading, plan: &InputPlan) -> Fallible<Self> {
        let piece = &reading.piece;
        let mut cutter = Self::at(reading, plan, piece.start..piece.end)?;
        if text::is_splittable(plan, &piece.file) {
            cutter.last_owned = piece.end + cutter.terminator.reach();
        }
        if piece.start > 0 {
            cutter.skip_record()?;
        }
        Ok(cutter)
    }

    /// Reads the file from its start, whichever piece owns that.
    pub fn from_top(reading: &Reading, plan: &InputPlan) -> Fallible<Self> {
        Self::at(reading, plan, 0..HEAD_BYTES)
    }

    fn at(reading: &Reading, plan: &InputPlan, expected: Range<u64>) -> Fallible<Self> {
        let (decoding, offset) = (text::decoding(plan)?, expected.start);
        let mut window = text::open(reading, decoding, expected)?;
        if offset == 0 {
            text::skip_mark(&mut window, decoding)?;
        }
        Ok(Self { window, terminator: Terminator::of(&plan.format), decoding, offset, last_owned: u64::MAX })
    }

    pub fn reading(&self) -> &Reading {
        &self.window.reading
    }

    /// The next record's offset, and its bytes without the terminator.
    #[inline]
    pub fn next(&mut self) -> Fallible<Option<(u64, &[u8])>> {
        if self.offset > self.last_owned {
            return Ok(None);
        }
        let end = match self.terminator.find(self.window.bytes(), self.window.is_last()) {
            Some(end) => end,
            None => self.read_on()?,
        };
        if end.start > self.window.reading.limits.record_bytes {
            return Err(self.reading().too_large(self.offset));
        }
        let offset = std::mem::replace(&mut self.offset, self.window.offset() + end.end as u64);
        Ok((end.end > 0).then(|| (offset, &self.window.take(end.end)[..end.start])))
    }

    /// Finds a terminator beyond the window, or the end of the file, or that the record is too large.
    #[cold]
    fn read_on(&mut self) -> Fallible<Range<usize>> {
        let most = self.reading().limits.record_bytes.saturating_add(self.terminator.reach() as usize + 1);
        while !self.window.is_last() && self.window.bytes().len() <= most {
            self.window.slide()?;
            if let Some(end) = self.terminator.find(self.window.bytes(), self.window.is_last()) {
                return Ok(end);
            }
        }
        Ok(self.window.bytes().len()..self.window.bytes().len())
    }

    /// Holds none of it, and stops as soon as no owned record can follow.
    fn skip_record(&mut self) -> Fallible<()> {
        loop {
            let (length, is_last) = (self.window.bytes().len(), self.window.is_last());
            let end = self
                .terminator
                .find(self.window.bytes(), is_last)
                .map(|end| end.end)
                .or(is_last.then_some(length));
            self.window.take(end.unwrap_or(length.saturating_sub(self.terminator.reach() as usize + 1)));
            self.offset = self.window.offset();
            if end.is_some() || self.offset > self.last_owned {
                return Ok(());
            }
            self.window.slide()?;
        }
    }
}

enum Terminator {
    /// LF, CRLF or a lone CR.
    Line,
    /// The same, but not within a quoted field. It holds the fields' delimiter.
    Row(u8),
    Delimiter(Box<Finder<'static>>),
}

impl Terminator {
    fn of(format: &InputFormat) -> Self {
        match format {
            InputFormat::Delimited { by } => Self::Delimiter(Finder::new(by).into_owned().into()),
            InputFormat::Csv { delimiter, multiline: true, .. } => Self::Row(*delimiter),
            _ => Self::Line,
        }
    }

    /// How far past a piece's end a terminator that counts as the piece's own can go.
    fn reach(&self) -> u64 {
        if let Self::Delimiter(finder) = self { finder.needle().len() as u64 - 1 } else { 0 }
    }

    #[inline]
    fn find(&self, bytes: &[u8], is_last: bool) -> Option<Range<usize>> {
        let at = match self {
            Self::Line => memchr2(b'\n', b'\r', bytes)?,
            Self::Row(delimiter) => row_end(bytes, *delimiter)?,
            Self::Delimiter(finder) => return finder.find(bytes).map(|at| at..at + finder.needle().len()),
        };
        match bytes[at..] {
            [b'\r', b'\n', ..] => Some(at..at + 2),
            [b'\r'] if !is_last => None,
            _ => Some(at..at + 1),
        }
    }
}

/// A quote opens a field only at its start. Within one, a doubled quote closes it and opens it again.
fn row_end(bytes: &[u8], delimiter: u8) -> Option<usize> {
    let (mut from, mut just_closed) = (0, false);
    loop {
        let at = from + memchr3(b'\n', b'\r', b'"', &bytes[from..])?;
        if bytes[at] != b'"' {
            return Some(at);
        }
        just_closed = at == 0 || bytes[at - 1] == delimiter || (just_closed && at == from);
        from = at + 1;
        if just_closed {
            from += memchr(b'"', &bytes[from..])? + 1;
        }
    }
}
