//! The lines of a JSON Lines file, as text.

use std::borrow::Cow;

use encoding_rs::Encoding;
use shufflebox_protocol::failure::Result;

use crate::encoding::Checked;
use crate::input::PieceContext;
use crate::input::record_splitter::RecordSplitter;
use crate::input::text::Decoding;

/// A reader of lines that checks their UTF-8 a buffer at a time, which is several times faster than line by line.
pub struct Lines {
    splitter: RecordSplitter,
    /// The bytes from some line's start up to this offset are UTF-8.
    checked_to: u64,
}

/// One line, without its line end.
pub struct Line<'a> {
    pub offset: u64,
    /// The line as the file has it.
    pub stored: &'a [u8],
    /// The same bytes, if they are known to be UTF-8 and need no decoding.
    text: Option<&'a str>,
    decoding: Decoding,
}

impl Lines {
    pub fn new(splitter: RecordSplitter) -> Self {
        Self { splitter, checked_to: 0 }
    }

    pub fn context(&self) -> &PieceContext {
        self.splitter.context()
    }

    #[inline]
    pub fn next(&mut self) -> Result<Option<Line<'_>>> {
        let (window, decoding) = (self.splitter.window(), self.splitter.decoding);
        let start = window.offset();
        if self.checked_to <= start && !matches!(decoding, Decoding::EachRecord(_)) {
            self.checked_to = start + Encoding::utf8_valid_up_to(window.bytes()) as u64;
        }
        let next = self.splitter.next_row(|bytes| memchr::memchr2(b'\n', b'\r', bytes))?;
        Ok(next.map(|(offset, stored)| {
            let is_checked = start + stored.len() as u64 <= self.checked_to;
            // SAFETY: the line lies within checked text. Each of its ends is an end of that text or next to an ASCII
            // line end, so no character is cut.
            let text = is_checked.then(|| unsafe { str::from_utf8_unchecked(stored) });
            Line { offset, stored, text, decoding }
        }))
    }
}

impl Line<'_> {
    #[inline]
    pub fn is_blank(&self) -> bool {
        self.stored.trim_ascii_start().is_empty()
    }

    /// Hands `read` the line's text, if it looks like an object.
    #[inline]
    pub fn read_object(&self, read: impl FnOnce(&str) -> Checked<()>) -> Checked<()> {
        let decoded: Cow<[u8]>;
        let text = match self.text {
            Some(text) => text.trim_ascii(),
            None => {
                decoded = self.decoding.record(self.stored)?;
                str::from_utf8(&decoded).map_err(|_| "it is not UTF-8: give --encoding")?.trim_ascii()
            }
        };
        if !matches!(text.as_bytes(), [b'{', .., b'}']) {
            return Err("the line is not one whole JSON object, as each line of JSON Lines must be".into());
        }
        read(text)
    }
}
