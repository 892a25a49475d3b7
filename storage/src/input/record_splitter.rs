//! Finding the records that a piece owns, in a file whose records end with a terminator.
//!
//! A piece passes over everything up to its first terminator, and reads on past its end to finish its last record. So
//! it owns a line that starts at `p` if `start < p <= end`, as in Hadoop, and the first piece also owns 0.
//!
//! ```text
//! file     one⏎two⏎three⏎four⏎five⏎
//! pieces   |   0   |    1    |  2  |
//! owner    0   0   0     1    2          `three` starts at the end of piece 0, and piece 1 passes over it
//! ```

use std::ops::Range;

use memchr::memchr2;
use memchr::memmem::Finder;
use shufflebox_protocol::failure::Result;
use shufflebox_protocol::format::InputFormat;
use shufflebox_protocol::plan::InputPlan;

use super::PieceContext;
use super::text::{self, Decoding};
use super::window::Window;

/// How much of a file's start is expected to hold its header.
const HEAD_BYTES: u64 = 16 << 10;

/// The records of one piece, in order, as slices of a buffer. Every text format reads through it.
pub struct RecordSplitter {
    window: Window,
    terminator: Terminator,
    /// What the caller must still do to each record, to have it as UTF-8.
    pub decoding: Decoding,
    /// Where the next record starts. The first is at 0 even if a byte order mark comes before it.
    offset: u64,
    /// The last offset at which an owned record can start.
    last_owned: u64,
}

impl RecordSplitter {
    /// Reads the records that `context`'s piece owns.
    pub fn open(context: &PieceContext, plan: &InputPlan) -> Result<Self> {
        Self::open_at(context, plan, context.piece.start)
    }

    /// The same, for a caller that knows that no record ends between the piece's start and `start`.
    pub fn open_at(context: &PieceContext, plan: &InputPlan, start: u64) -> Result<Self> {
        let piece = &context.piece;
        let mut splitter = Self::at(context, plan, start..piece.end)?;
        if text::is_splittable(plan, &piece.file) && !splitter.window.is_whole_file {
            splitter.last_owned = piece.end + splitter.terminator.overhang();
        }
        if piece.start > 0 {
            splitter.skip_record()?;
        }
        Ok(splitter)
    }

    /// Reads the file from its start, whichever piece owns that.
    pub fn from_top(context: &PieceContext, plan: &InputPlan) -> Result<Self> {
        Self::at(context, plan, 0..HEAD_BYTES)
    }

    fn at(context: &PieceContext, plan: &InputPlan, expected: Range<u64>) -> Result<Self> {
        let (decoding, offset) = (text::decoding(plan)?, expected.start);
        let mut window = text::open(context, decoding, expected)?;
        if offset == 0 {
            text::skip_mark(&mut window, decoding)?;
        }
        Ok(Self { window, terminator: Terminator::of(&plan.format), decoding, offset, last_owned: u64::MAX })
    }

    pub fn context(&self) -> &PieceContext {
        &self.window.context
    }

    /// The buffer, which starts with the next record.
    #[inline]
    pub fn window(&self) -> &Window {
        &self.window
    }

    /// The next record's offset, and its bytes without the terminator.
    #[inline]
    pub fn next(&mut self) -> Result<Option<(u64, &[u8])>> {
        self.next_by(Terminator::find)
    }

    /// The same, for a format that finds a row's line end itself. `line_end` is given bytes that start with the row, and
    /// is called again with more until it finds one or the file ends.
    #[inline(always)]
    pub fn next_row(
        &mut self,
        mut line_end: impl FnMut(&[u8]) -> Option<usize>,
    ) -> Result<Option<(u64, &[u8])>> {
        self.next_by(|_, bytes, is_last| whole_line_end(bytes, line_end(bytes)?, is_last))
    }

    #[inline(always)]
    fn next_by(
        &mut self,
        mut find: impl FnMut(&Terminator, &[u8], bool) -> Option<Range<usize>>,
    ) -> Result<Option<(u64, &[u8])>> {
        if self.offset > self.last_owned {
            return Ok(None);
        }
        let end = loop {
            if let Some(end) = find(&self.terminator, self.window.bytes(), self.window.is_last()) {
                break end;
            }
            if !self.read_on()? {
                break self.window.bytes().len()..self.window.bytes().len();
            }
        };
        if end.start > self.window.context.limits.record_bytes {
            return Err(self.context().too_large(self.offset));
        }
        let offset = std::mem::replace(&mut self.offset, self.window.offset() + end.end as u64);
        Ok((end.end > 0).then(|| (offset, &self.window.take(end.end)[..end.start])))
    }

    /// Reads more of a record that has no terminator yet. False at the end of the file, or once the record is too large.
    #[cold]
    fn read_on(&mut self) -> Result<bool> {
        let most = self.context().limits.record_bytes.saturating_add(self.terminator.overhang() as usize + 1);
        if self.window.is_last() || self.window.bytes().len() > most {
            return Ok(false);
        }
        self.window.slide().map(|()| true)
    }

    /// Passes over the end of the previous piece's last record, which may have any length, without holding it.
    /// It stops as soon as no owned record can follow.
    fn skip_record(&mut self) -> Result<()> {
        loop {
            let (length, is_last) = (self.window.bytes().len(), self.window.is_last());
            let end = self
                .terminator
                .find(self.window.bytes(), is_last)
                .map(|end| end.end)
                .or(is_last.then_some(length));
            // With no terminator yet, the last bytes stay, since they may be the start of one.
            self.window.take(end.unwrap_or(length.saturating_sub(self.terminator.overhang() as usize + 1)));
            self.offset = self.window.offset();
            if end.is_some() || self.offset > self.last_owned {
                return Ok(());
            }
            self.window.slide()?;
        }
    }
}

/// What ends a record.
enum Terminator {
    /// LF, CRLF or a lone CR.
    Line,
    /// The bytes of `delimited:by=`.
    Delimiter(Box<Finder<'static>>),
}

impl Terminator {
    fn of(format: &InputFormat) -> Self {
        match format {
            InputFormat::Delimited { by } => Self::Delimiter(Finder::new(by).into_owned().into()),
            _ => Self::Line,
        }
    }

    /// How many bytes past a piece's end a terminator can reach, if it starts within the piece. The next piece sees only
    /// a part of it, so the record after it is this piece's.
    fn overhang(&self) -> u64 {
        if let Self::Delimiter(finder) = self { finder.needle().len() as u64 - 1 } else { 0 }
    }

    /// The first terminator in `bytes`, which end the file if `is_last`.
    #[inline]
    fn find(&self, bytes: &[u8], is_last: bool) -> Option<Range<usize>> {
        match self {
            Self::Line => whole_line_end(bytes, memchr2(b'\n', b'\r', bytes)?, is_last),
            Self::Delimiter(finder) => finder.find(bytes).map(|at| at..at + finder.needle().len()),
        }
    }
}

/// The line end that starts at `at`. A CR at the end of `bytes` is a whole one only if `is_last`, since an LF may follow.
#[inline]
fn whole_line_end(bytes: &[u8], at: usize, is_last: bool) -> Option<Range<usize>> {
    match bytes[at..] {
        [b'\r', b'\n', ..] => Some(at..at + 2),
        [b'\r'] if !is_last => None,
        _ => Some(at..at + 1),
    }
}
