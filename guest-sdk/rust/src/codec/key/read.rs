//! Reads a key's elements. A descending wrapper is transparent: it reads as the element that it wraps.

use smallvec::SmallVec;

use super::*;
use crate::codec::{Reader, Token, signed};
use crate::scan;

const ONE_BYTE: u8 = ZERO + 1;

/// Reads the tokens of one encoded key.
pub struct KeyReader<'a> {
    rest: &'a [u8],
    started: bool,
    /// The XOR mask that undoes the byte inversion of the open descending wrappers: 0 or 0xff.
    flip: u8,
    /// A bit stack of open containers, innermost in the lowest bit: 1 for a descending wrapper, 0 for a nested tuple.
    open: u64,
    depth: u32,
    unescaped: SmallVec<[u8; 32]>,
}

impl<'a> KeyReader<'a> {
    #[inline]
    pub fn new(rest: &'a [u8]) -> Self {
        Self { rest, started: false, flip: 0, open: 0, depth: 0, unescaped: SmallVec::new() }
    }

    #[inline]
    fn peek(&self, ahead: usize) -> Option<u8> {
        self.rest.get(ahead).map(|byte| byte ^ self.flip)
    }

    #[inline]
    fn byte(&mut self) -> Result<u8> {
        self.rest.split_off_first().map(|byte| byte ^ self.flip).ok_or_else(Error::malformed)
    }

    fn expect(&mut self, byte: u8) -> Result<()> {
        if self.byte()? == byte { Ok(()) } else { Err(Error::malformed()) }
    }

    fn enter(&mut self, descending: bool) -> Result<()> {
        if self.depth == u64::BITS {
            return Err(Error::new("a key nests too deep"));
        }
        (self.open, self.depth) = (self.open << 1 | u64::from(descending), self.depth + 1);
        Ok(())
    }

    fn leave(&mut self) {
        (self.open, self.depth) = (self.open >> 1, self.depth - 1);
    }

    /// Enters the descending wrappers that start here.
    #[inline]
    fn start_element(&mut self) -> Result<()> {
        self.started = true;
        while self.peek(0) == Some(DESCENDING) {
            self.descend()?;
        }
        Ok(())
    }

    fn descend(&mut self) -> Result<()> {
        (self.rest, self.flip) = (&self.rest[1..], !self.flip);
        self.enter(true)
    }

    /// Leaves the descending wrappers that end here.
    #[inline]
    fn end_element(&mut self) -> Result<()> {
        while self.open & 1 == 1 {
            self.expect(END)?;
            self.leave();
            self.flip = !self.flip;
        }
        Ok(())
    }

    /// Reads a string. Returns None if it had to be unescaped or inverted, which leaves its content in `unescaped`.
    #[inline]
    fn string(&mut self) -> Result<Option<&'a [u8]>> {
        let end = scan::find(self.rest, 0, self.flip).ok_or_else(Error::malformed)?;
        if self.flip == 0 && self.peek(end + 1) != Some(ESCAPE) {
            let content = &self.rest[..end];
            self.rest = &self.rest[end + 1..];
            return Ok(Some(content));
        }
        self.unescape().map(|()| None)
    }

    fn unescape(&mut self) -> Result<()> {
        self.unescaped.clear();
        loop {
            let byte = self.byte()?;
            if byte == END {
                if self.peek(0) != Some(ESCAPE) {
                    return Ok(());
                }
                self.byte()?;
            }
            self.unescaped.push(byte);
        }
    }

    #[inline]
    fn magnitude(&mut self, length: u8, negative: bool) -> Result<u64> {
        let flip = if negative { !self.flip } else { self.flip };
        let bytes = self.rest.split_off(..length.into()).ok_or_else(Error::malformed)?;
        Ok(bytes.iter().fold(0, |sum, byte| sum << 8 | u64::from(byte ^ flip)))
    }

    #[inline]
    fn integer(&mut self, code: u8) -> Result<Token<'static>> {
        let negative = code < ZERO;
        let magnitude = match code.abs_diff(ZERO) {
            length @ 0..=8 => match self.magnitude(length, negative)? {
                magnitude if !negative => return Ok(Token::Unsigned(magnitude)),
                magnitude @ ..=SIGN => return Ok(Token::Signed(magnitude.wrapping_neg() as i64)),
                magnitude => magnitude.into(),
            },
            9 => match self.magnitude(1, negative)? {
                length @ 9..=16 => {
                    let high = self.magnitude(length as u8 - 8, negative)?;
                    u128::from(high) << 64 | u128::from(self.magnitude(8, negative)?)
                }
                _ => return Err(Error::malformed()),
            },
            _ => return Err(Error::malformed()),
        };
        Ok(Token::Wide { negative, magnitude })
    }

    fn number(&mut self) -> Result<i128> {
        let code = self.byte()?;
        match self.integer(code)? {
            Token::Unsigned(number) => Ok(number.into()),
            Token::Signed(number) => Ok(number.into()),
            Token::Wide { negative, magnitude } => signed(negative, magnitude),
            _ => Err(Error::malformed()),
        }
    }

    fn any_token(&mut self) -> Result<Token<'_>> {
        self.start_element()?;
        match self.byte()? {
            NESTED => self.enter(false).map(|()| Token::Sequence(None)),
            code @ (BYTES | TEXT) => {
                let content = self.string()?;
                self.end_element()?;
                let content = content.unwrap_or(&self.unescaped);
                Ok(if code == TEXT { Token::Text(content) } else { Token::Bytes(content) })
            }
            code => {
                let token = self.scalar(code)?;
                self.end_element().map(|()| token)
            }
        }
    }

    fn scalar(&mut self, code: u8) -> Result<Token<'static>> {
        Ok(match code {
            NULL if self.depth > 0 && self.open & 1 == 0 => self.expect(ESCAPE).map(|()| Token::Null)?,
            NULL => Token::Null,
            FALSE | TRUE => Token::Bool(code == TRUE),
            FLOAT => {
                let bits = self.magnitude(8, false)?;
                Token::Float(f64::from_bits(if bits & SIGN == 0 { !bits } else { bits ^ SIGN }))
            }
            DATE => Token::Special(Special::Date, self.number()?),
            TIMESTAMP => {
                let nanos = self.number()?.saturating_mul(NANOS_PER_SECOND).saturating_add(self.number()?);
                Token::Special(Special::Timestamp, nanos)
            }
            DECIMAL => {
                let Exact { units, scale } = Exact::join(self.number()?, self.number()?)?;
                Token::Special(Special::Decimal(scale), units)
            }
            _ => self.integer(code)?,
        })
    }
}

impl Reader for KeyReader<'_> {
    /// Small numbers, such as the variants of an enum, are decoded in line.
    #[inline(always)]
    fn token(&mut self) -> Result<Token<'_>> {
        self.started = true;
        let (token, rest) = match *self.rest {
            _ if self.depth > 0 => return self.any_token(),
            [ZERO, ref rest @ ..] => (Token::Unsigned(0), rest),
            [ONE_BYTE, number, ref rest @ ..] => (Token::Unsigned(number.into()), rest),
            _ => return self.any_token(),
        };
        self.rest = rest;
        Ok(token)
    }

    fn null(&mut self) -> Result<bool> {
        self.started = true;
        if self.peek(0) == Some(NULL) { self.token().map(|_| true) } else { Ok(false) }
    }

    fn descending(&mut self) -> Result<()> {
        self.started = true;
        if self.peek(0) == Some(DESCENDING) { self.descend() } else { Ok(()) }
    }

    #[inline]
    fn enter_outer_tuple(&mut self) -> bool {
        !std::mem::replace(&mut self.started, true)
    }

    fn ended(&mut self) -> Result<bool> {
        if self.depth == 0 {
            return Ok(self.rest.is_empty());
        }
        let ended = self.peek(0) == Some(END) && self.peek(1) != Some(ESCAPE);
        if ended {
            self.byte()?;
            self.leave();
            self.end_element()?;
        }
        Ok(ended)
    }

    #[inline]
    fn rest(&self) -> &[u8] {
        self.rest
    }
}
