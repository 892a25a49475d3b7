//! Finding where a piece's rows begin, when a line break after the piece's start (the *cut*) may lie within a field.
//!
//! Whether it does depends on the [`State`] that a reader from the top of the file would have at the cut. To learn that
//! without reading from the top, we start a little before the cut with a [`Candidate`] for every state. One of them is
//! right. So if all have the same state by the cut, that is the true one. Nothing is guessed.
//!
//! ```text
//! bytes                 e ⏎ 7 , " a ⏎ b " ⏎ 8 , |cut
//! if outside quotes     . . . . q q q q . . . .        The first quote opens a field.
//! if within quotes      q q q q . . . . . . . .        It closes one, and the second is plain text.
//! ```
//!
//! A candidate also drops out when it reads something that fails a job even under skipping: a quoted field that is larger
//! than the record limit, or one with a line break and text after its closing quote. If that candidate was the right
//! one, then the earlier piece that owns the row fails, and what this piece reads does not matter.
//!
//! So a short look behind the cut usually settles text with quoted fields, and a look as long as the record limit
//! settles text with none. Ambiguous text, such as `"⏎"⏎"⏎`, takes longer looks, and finally a scan from the first row.

use memchr::memchr2;
use shufflebox_protocol::failure::Result;
use shufflebox_protocol::format::CsvDialect;

use super::fields::is_line_end;
use crate::input::PieceContext;
use crate::input::text::{self, Decoding};
use crate::input::window::Window;

/// The length of the first look behind a cut, unless the record limit is less.
const FIRST_LOOK_BYTES: u64 = 64 << 10;
/// How many times longer each look is than the one before.
const LOOK_GROWTH: u64 = 16;
/// The length of a UTF-8 byte order mark.
const MARK_BYTES: u64 = 3;

/// The offset of the first line end in the piece that ends a row, or the piece's end if it has none.
///
/// `first_row` is the offset of the row after the header. The file is neither compressed nor in another encoding.
pub fn first_row_end(context: &PieceContext, dialect: &CsvDialect, first_row: u64) -> Result<u64> {
    let piece = &context.piece;
    if piece.start < first_row {
        return Ok(piece.end.min(first_row - 1));
    }
    let (mut window, mut state) = read_to_cut(context, dialect, first_row)?;
    while window.offset() < piece.end
        && let &[byte] = window.peek(1)?
    {
        if is_line_end(byte) && !state.is_within_text() {
            return Ok(window.offset());
        }
        state = state.after(byte, dialect);
        window.take(1);
    }
    Ok(piece.end)
}

/// A window at the piece's start, and the state there.
fn read_to_cut(context: &PieceContext, dialect: &CsvDialect, first_row: u64) -> Result<(Window, State)> {
    let (cut, limit) = (context.piece.start, context.limits.record_bytes as u64);
    // A candidate may need two bytes to get within quotes, and then drops out one byte past the limit.
    let past_limit = limit.saturating_add(3);
    let mut length = FIRST_LOOK_BYTES.min(past_limit);
    while cut.saturating_sub(length) > first_row + MARK_BYTES {
        let mut window = Window::on_file(context, cut - length..cut);
        let mut candidates = Vec::from_iter(State::all(dialect).iter().copied().map(Candidate::new));
        read_until(&mut window, cut, |bytes| {
            candidates.retain_mut(|candidate| candidate.read(bytes, dialect, limit));
            candidates.sort_unstable();
            candidates.dedup();
        })?;
        // A sample takes the first surviving candidate. It is only an estimate, and has too many pieces for each to
        // look far back.
        if let [first, others @ ..] = &candidates[..]
            && (context.is_sample || others.iter().all(|other| other.state == first.state))
        {
            return Ok((window, first.state));
        }
        let longer = length.saturating_mul(LOOK_GROWTH);
        // Jump straight to just past the limit when near it, so that the shorter looks add little to that look's cost.
        length = if length < past_limit && longer > past_limit / 4 { past_limit } else { longer };
    }
    let (mut window, mut right) =
        (Window::on_file(context, first_row..cut), Candidate::new(State::FieldStart));
    if first_row == 0 {
        text::skip_mark(&mut window, Decoding::None)?;
    }
    read_until(&mut window, cut, |bytes| _ = right.read(bytes, dialect, limit))?;
    Ok((window, right.state))
}

/// Hands `read` the window's bytes up to the offset `end`, a buffer at a time.
fn read_until(window: &mut Window, end: u64, mut read: impl FnMut(&[u8])) -> Result<()> {
    while window.offset() < end {
        window.want(1)?;
        let length = (end - window.offset()).min(window.bytes().len().max(1) as u64);
        read(window.take_exact(length as usize)?);
    }
    Ok(())
}

/// The parser's state between two bytes, reduced to what decides where rows end. It follows the rules of
/// [`super::fields`]. A sample takes the first state that is possible, so the states outside quotes come first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum State {
    /// At the start of a field, where a quote would open it.
    FieldStart,
    /// Later in a field and outside quotes, where a quote is plain text.
    Unquoted,
    /// After a quote that closes its field, unless another quote follows and makes it a doubled quote.
    Closed,
    Quoted,
    /// After an escape: within quotes, or anywhere if the dialect has no quote.
    Escaped,
}

impl State {
    fn all(dialect: &CsvDialect) -> &'static [Self] {
        match dialect.quote {
            Some(_) => &[Self::FieldStart, Self::Unquoted, Self::Closed, Self::Quoted, Self::Escaped],
            None => &[Self::FieldStart, Self::Unquoted, Self::Escaped],
        }
    }

    /// Whether a line end would be a part of the field.
    fn is_within_text(self) -> bool {
        matches!(self, Self::Quoted | Self::Escaped)
    }

    fn after(self, byte: u8, dialect: &CsvDialect) -> Self {
        let (is_quote, is_escape) = (Some(byte) == dialect.quote, Some(byte) == dialect.escape);
        match self {
            Self::Quoted if is_quote => Self::Closed,
            Self::Quoted if is_escape => Self::Escaped,
            Self::Escaped if dialect.quote.is_none() => Self::Unquoted,
            Self::Quoted | Self::Escaped => Self::Quoted,
            Self::FieldStart | Self::Closed if is_quote => Self::Quoted,
            _ if is_escape && dialect.quote.is_none() => Self::Escaped,
            _ if byte == dialect.delimiter || is_line_end(byte) => Self::FieldStart,
            _ => Self::Unquoted,
        }
    }
}

/// One hypothesis about the parser's state in the bytes before a cut.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Candidate {
    state: State,
    /// How many bytes have been read of the current quoted field, or 0 outside one.
    quoted_bytes: u64,
    /// Whether those bytes include a line break.
    has_line_break: bool,
}

impl Candidate {
    fn new(state: State) -> Self {
        Self { state, quoted_bytes: 0, has_line_break: false }
    }

    /// Advances over all of `bytes`. Returns false if they would fail the job under this hypothesis.
    fn read(&mut self, mut bytes: &[u8], dialect: &CsvDialect, record_limit: u64) -> bool {
        let quote =
            dialect.quote.or(dialect.escape).expect("only a quote or an escape lets a row span lines");
        let (escape, mut is_possible) = (dialect.escape.unwrap_or(quote), true);
        while let Some(&first) = bytes.first() {
            // In a stretch with no quote or escape, only the last byte can decide the state.
            let length = match self.state {
                State::Closed | State::Escaped => 1,
                _ if first == quote || first == escape => 1,
                _ => memchr2(quote, escape, bytes).unwrap_or(bytes.len()),
            };
            let run = bytes.split_off(..length).expect("the run is a part of the bytes");
            let state = self.state.after(run[length - 1], dialect);
            if matches!(state, State::FieldStart | State::Unquoted) {
                let has_text_after_quote = self.state == State::Closed && state == State::Unquoted;
                is_possible &= !(has_text_after_quote && self.has_line_break);
                *self = Self::new(state);
            } else {
                self.state = state;
                self.quoted_bytes += length as u64;
                self.has_line_break = self.has_line_break || memchr2(b'\n', b'\r', run).is_some();
                is_possible &= self.quoted_bytes <= record_limit;
            }
        }
        is_possible
    }
}
