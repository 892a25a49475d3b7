//! JSON's syntax, read in one pass.
//!
//! It accepts what `serde_json` does, and also the bare `NaN`, `Infinity` and `-Infinity` that Python writes. A number
//! stays text, so that the column's type decides how it is parsed and no digit is lost on the way.

use std::borrow::Cow;

use serde::de::{Deserialize, IgnoredAny};

use crate::byte_mask::{self, between, equal};
use crate::encoding::Checked;

/// The deepest nesting allowed in a skipped value. It bounds the recursion.
const MAX_SKIPPED_NESTING: usize = 500;

/// A JSON value that is neither an array nor an object.
pub enum Scalar<'a> {
    Null,
    Bool(bool),
    /// The number as it is written.
    Number(&'a str),
    /// The string, with its escapes undone.
    String(Cow<'a, str>),
}

/// Where a value that was checked and passed over lies in the text.
#[derive(Clone, Copy, Default)]
pub struct Skipped {
    start: usize,
    end: usize,
    /// Whether it is a number, a boolean, or a string without escapes.
    is_plain: bool,
}

impl Skipped {
    /// The value's JSON text. `text` must be the text that was scanned.
    pub fn json(self, text: &str) -> &str {
        &text[self.start..self.end]
    }

    /// The text of a value that needs no decoding: a number, a boolean, or the content of a string without escapes.
    /// None for any other value.
    #[inline(always)]
    pub fn plain_text(self, text: &str) -> Option<&[u8]> {
        let json = &text.as_bytes()[self.start..self.end];
        self.is_plain.then_some(if let [b'"', string @ .., _] = json { string } else { json })
    }
}

/// A position in JSON text.
#[derive(Clone, Copy)]
pub struct Scanner<'a> {
    text: &'a str,
    at: usize,
}

impl<'a> Scanner<'a> {
    pub fn new(text: &'a str) -> Self {
        Self { text, at: 0 }
    }

    /// How many bytes of the text it has passed.
    #[inline]
    pub fn position(&self) -> usize {
        self.at
    }

    /// Passes over white space, and returns the byte after it.
    #[inline(always)]
    pub fn peek(&mut self) -> Option<u8> {
        loop {
            match self.byte()? {
                b' ' | b'\t' | b'\n' | b'\r' => self.at += 1,
                byte => return Some(byte),
            }
        }
    }

    /// Takes `text` if it comes next.
    #[inline(always)]
    pub fn take_text(&mut self, text: &str) -> bool {
        let is_next = self.text.as_bytes()[self.at..].starts_with(text.as_bytes());
        self.at += if is_next { text.len() } else { 0 };
        is_next
    }

    /// Refuses anything but white space from here on.
    #[inline]
    pub fn finish(mut self) -> Checked<()> {
        self.peek().map_or(Ok(()), |_| Err(self.expected("the end")))
    }

    /// Reads an object. `member` is given each name, and must read or skip that member's value.
    #[inline]
    pub fn object(&mut self, mut member: impl FnMut(&mut Self, &str) -> Checked<()>) -> Checked<()> {
        let mut is_first = true;
        while let Some(name) = self.next_member(std::mem::take(&mut is_first))? {
            member(self, &name)?;
        }
        Ok(())
    }

    /// Reads up to the value of an object's next member, and returns its name. If there is none, it reads the object's end.
    #[inline(always)]
    pub fn next_member(&mut self, is_first: bool) -> Checked<Option<Cow<'a, str>>> {
        if !self.has_item(*b"{}", is_first)? {
            return Ok(None);
        }
        let name = self.string()?;
        self.expect(b':').map(|()| Some(name))
    }

    /// Reads an array. `item` must read or skip one value each time it is called.
    pub fn array(&mut self, mut item: impl FnMut(&mut Self) -> Checked<()>) -> Checked<()> {
        let mut is_first = true;
        while self.has_item(*b"[]", std::mem::take(&mut is_first))? {
            item(self)?;
        }
        Ok(())
    }

    /// Reads a value that is neither an array nor an object.
    #[inline(always)]
    pub fn scalar(&mut self) -> Checked<Scalar<'a>> {
        match self.peek() {
            Some(b'"') => self.string().map(Scalar::String),
            Some(b'n') if self.take_text("null") => Ok(Scalar::Null),
            Some(b't') if self.take_text("true") => Ok(Scalar::Bool(true)),
            Some(b'f') if self.take_text("false") => Ok(Scalar::Bool(false)),
            _ => {
                let start = self.at;
                self.skip_number().map(|()| Scalar::Number(&self.text[start..self.at]))
            }
        }
    }

    /// Checks one value of any kind, and passes over it.
    #[inline(always)]
    pub fn skip(&mut self) -> Checked<Skipped> {
        self.skip_within(MAX_SKIPPED_NESTING)
    }

    #[inline(always)]
    fn skip_within(&mut self, depth_left: usize) -> Checked<Skipped> {
        let (first, start) = (self.peek(), self.at);
        let is_plain = match first {
            Some(b'"') => match self.quoted()? {
                (quoted, true) => self.unescape::<IgnoredAny>(quoted).map(|_| false)?,
                (_, false) => true,
            },
            Some(b'0'..=b'9' | b'-') => self.skip_number().map(|()| true)?,
            Some(b'{' | b'[') => {
                self.at = self.end_of_container(depth_left)?;
                false
            }
            _ => matches!(self.scalar()?, Scalar::Bool(_)),
        };
        Ok(Skipped { start, end: self.at, is_plain })
    }

    /// Checks the array or object that starts here, and returns the offset after it. It takes a copy of the scanner, so
    /// that the caller's scanner can stay in registers.
    #[inline(never)]
    fn end_of_container(mut self, depth_left: usize) -> Checked<usize> {
        let too_deep = || format!("it is nested more than {MAX_SKIPPED_NESTING} deep");
        let depth_left = depth_left.checked_sub(1).ok_or_else(too_deep)?;
        match self.byte() {
            Some(b'{') => self.object(|scanner, _| scanner.skip_within(depth_left).map(drop))?,
            _ => self.array(|scanner| scanner.skip_within(depth_left).map(drop))?,
        }
        Ok(self.at)
    }

    /// Consumes the opening bracket or comma before the next item of an array or object, and returns true. If no item
    /// follows, it consumes the closing bracket and returns false.
    #[inline(always)]
    fn has_item(&mut self, [open, close]: [u8; 2], is_first: bool) -> Checked<bool> {
        let has_item = match is_first {
            true => self.expect(open).map(|()| self.peek() != Some(close))?,
            false => self.peek().is_some() && self.take_any(b","),
        };
        if has_item { Ok(true) } else { self.expect(close).map(|()| false) }
    }

    #[inline(always)]
    fn string(&mut self) -> Checked<Cow<'a, str>> {
        match self.quoted()? {
            (quoted, true) => self.unescape(quoted).map(Cow::Owned),
            (quoted, false) => Ok(quoted[1..quoted.len() - 1].into()),
        }
    }

    /// Takes a string with its quotes, and says whether it needs [`Self::unescape`].
    #[inline(always)]
    fn quoted(&mut self) -> Checked<(&'a str, bool)> {
        self.expect(b'"')?;
        let (start, bytes) = (self.at - 1, self.text.as_bytes());
        let mut needs_unescape = false;
        loop {
            let special = |chunk: &_| equal(chunk, b'"') | equal(chunk, b'\\') | between(chunk, 0, b' ' - 1);
            self.at = byte_mask::find(bytes, self.at, special);
            match self.byte() {
                Some(b'"') => break self.at += 1,
                Some(b'\\') => self.at = bytes.len().min(self.at + 2),
                // A control character is not valid here, and `unescape` says so.
                Some(_) => self.at += 1,
                None => return Err(self.expected("the end of a string")),
            }
            needs_unescape = true;
        }
        Ok((&self.text[start..self.at], needs_unescape))
    }

    fn unescape<T: Deserialize<'a>>(self, quoted: &'a str) -> Checked<T> {
        serde_json::from_str(quoted).map_err(|error| {
            let (error, column) = (error.to_string(), self.at - quoted.len() + error.column());
            let fault = error.split(" at line").next().unwrap_or_default();
            format!("it is not valid JSON: {fault} at column {column}")
        })
    }

    #[inline(always)]
    fn skip_number(&mut self) -> Checked<()> {
        let start = self.at;
        self.take_any(b"-");
        if !matches!(self.byte(), Some(b'0'..=b'9')) {
            let is_word = self.take_text("Infinity") || (self.at == start && self.take_text("NaN"));
            return if is_word { Ok(()) } else { Err(self.expected("a value")) };
        }
        if !self.take_any(b"0") {
            self.digits()?;
        }
        if self.take_any(b".") {
            self.digits()?;
        }
        if self.take_any(b"eE") {
            self.take_any(b"+-");
            self.digits()?;
        }
        Ok(())
    }

    #[inline(always)]
    fn digits(&mut self) -> Checked<()> {
        let start = self.at;
        self.at = byte_mask::find(self.text.as_bytes(), start, |chunk| !between(chunk, b'0', b'9'));
        if self.at > start { Ok(()) } else { Err(self.expected("a digit")) }
    }

    #[inline]
    fn byte(&self) -> Option<u8> {
        self.text.as_bytes().get(self.at).copied()
    }

    /// Takes the next byte if it is one of `bytes`.
    #[inline]
    fn take_any<const N: usize>(&mut self, bytes: &[u8; N]) -> bool {
        let is_next = self.byte().is_some_and(|next| bytes.contains(&next));
        self.at += usize::from(is_next);
        is_next
    }

    #[inline(always)]
    fn expect(&mut self, byte: u8) -> Checked<()> {
        if self.peek() != Some(byte) {
            return Err(self.expected(format_args!("`{}`", char::from(byte))));
        }
        self.at += 1;
        Ok(())
    }

    #[cold]
    fn expected(self, what: impl std::fmt::Display) -> String {
        format!("it is not valid JSON: expected {what} at column {}", self.at + 1)
    }
}
