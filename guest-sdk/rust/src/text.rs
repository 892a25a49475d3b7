//! Text as files hold it: bytes that are usually UTF-8, and are not checked unless you ask.

mod parse;
mod split;

use std::borrow::Borrow;
use std::fmt::{self, Write};
use std::ops::Deref;

use serde::de::{self, Deserialize, Deserializer};
use serde::ser::{Serialize, Serializer};
use smallvec::SmallVec;

pub use self::parse::FromText;
pub use self::split::{Fields, Words};
use crate::codec::TEXT;
use crate::scan::is_space;
use crate::{Result, bytes};

const INLINE_BYTES: usize = 28;

/// A slice of text in any encoding. It is to [`TextBuf`] what `str` is to `String`, and sorts by its bytes.
#[derive(PartialEq, Eq, PartialOrd, Ord, Hash)]
#[repr(transparent)]
pub struct Text([u8]);

impl Text {
    /// Views a `str` or bytes as text.
    #[inline(always)]
    pub fn new<T: AsRef<[u8]> + ?Sized>(bytes: &T) -> &Self {
        // SAFETY: `Text` is a transparent wrapper of `[u8]`.
        unsafe { &*(std::ptr::from_ref(bytes.as_ref()) as *const Self) }
    }

    /// Its bytes.
    #[inline(always)]
    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }

    /// The text as a `str`, or an error if it is not UTF-8.
    pub fn to_str(&self) -> Result<&str> {
        str::from_utf8(&self.0).map_err(|_| format!("{self:?} is not UTF-8").into())
    }

    /// Its length in bytes.
    #[inline]
    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// Whether it has no bytes.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether it holds nothing but ASCII white space.
    #[inline]
    pub fn is_blank(&self) -> bool {
        self.0.iter().all(|&byte| is_space(byte))
    }

    /// Whether it starts with `prefix`.
    #[inline]
    pub fn starts_with(&self, prefix: impl AsRef<[u8]>) -> bool {
        self.0.starts_with(prefix.as_ref())
    }

    /// Without ASCII white space at either end.
    #[inline]
    pub fn trim(&self) -> &Self {
        let mut rest = &self.0;
        while let [first, after @ ..] = rest
            && is_space(*first)
        {
            rest = after;
        }
        while let [before @ .., last] = rest
            && is_space(*last)
        {
            rest = before;
        }
        Self::new(rest)
    }

    /// The words of the text, which are separated by ASCII white space.
    #[inline]
    pub fn words(&self) -> Words<'_> {
        Words::new(&self.0)
    }

    /// The fields between tabs, empty ones too.
    #[inline]
    pub fn fields(&self) -> Fields<'_> {
        self.split(b'\t')
    }

    /// The fields between occurrences of `separator`, empty ones too.
    #[inline]
    pub fn split(&self, separator: u8) -> Fields<'_> {
        Fields::new(&self.0, separator)
    }

    /// Reads a number, a date or another [`FromText`]. The error quotes the text.
    #[inline(always)]
    pub fn parse<T: FromText>(&self) -> Result<T> {
        T::from_text(self).ok_or_else(|| self.is_not(T::EXPECTED))
    }

    #[cold]
    fn is_not(&self, expected: &str) -> crate::Error {
        format!("{self:?} is not {expected}").into()
    }
}

/// Bytes that are not UTF-8 show as `�`.
impl fmt::Display for Text {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&String::from_utf8_lossy(&self.0))
    }
}

impl fmt::Debug for Text {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_char('"')?;
        for chunk in self.0.utf8_chunks() {
            write!(f, "{}{}", chunk.valid().escape_debug(), chunk.invalid().escape_ascii())?;
        }
        f.write_char('"')
    }
}

impl AsRef<[u8]> for Text {
    #[inline]
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl PartialEq<str> for Text {
    #[inline]
    fn eq(&self, other: &str) -> bool {
        &self.0 == other.as_bytes()
    }
}

impl ToOwned for Text {
    type Owned = TextBuf;

    #[inline(always)]
    fn to_owned(&self) -> TextBuf {
        if self.len() > INLINE_BYTES {
            return TextBuf(SmallVec::from_vec(self.0.to_vec()));
        }
        TextBuf(SmallVec::from_buf_and_len(bytes::to_array(&self.0), self.len()))
    }
}

impl Serialize for Text {
    #[inline(always)]
    fn serialize<S: Serializer>(&self, to: S) -> std::result::Result<S::Ok, S::Error> {
        if to.is_human_readable() {
            return to.collect_str(self);
        }
        to.serialize_newtype_struct(TEXT, &AsBytes(&self.0))
    }
}

/// Serializes as bytes, where a slice would be a list of numbers.
struct AsBytes<'a>(&'a [u8]);

impl Serialize for AsBytes<'_> {
    #[inline(always)]
    fn serialize<S: Serializer>(&self, to: S) -> std::result::Result<S::Ok, S::Error> {
        to.serialize_bytes(self.0)
    }
}

/// Owned [`Text`]. Up to 28 bytes need no allocation.
#[derive(Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TextBuf(SmallVec<[u8; INLINE_BYTES]>);

impl TextBuf {
    /// Empty text.
    #[inline(always)]
    pub fn new() -> Self {
        Self::default()
    }

    /// Appends text or bytes.
    #[inline(always)]
    pub fn push(&mut self, more: impl AsRef<[u8]>) {
        let (length, more) = (self.0.len(), more.as_ref());
        if more.len() > self.0.capacity() - length {
            return self.grow_by(more);
        }
        // SAFETY: there is room, and `copy` fills all of it.
        unsafe {
            bytes::copy(more, self.0.as_mut_ptr().add(length));
            self.0.set_len(length + more.len());
        }
    }

    #[inline(never)]
    fn grow_by(&mut self, more: &[u8]) {
        self.0.extend_from_slice(more);
    }
}

impl Clone for TextBuf {
    #[inline]
    fn clone(&self) -> Self {
        Text::to_owned(self)
    }
}

impl Deref for TextBuf {
    type Target = Text;

    #[inline]
    fn deref(&self) -> &Text {
        Text::new(&self.0)
    }
}

impl Borrow<Text> for TextBuf {
    #[inline]
    fn borrow(&self) -> &Text {
        self
    }
}

impl AsRef<[u8]> for TextBuf {
    #[inline]
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl<T: AsRef<[u8]> + ?Sized> From<&T> for TextBuf {
    #[inline]
    fn from(text: &T) -> Self {
        Text::new(text).to_owned()
    }
}

impl fmt::Display for TextBuf {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&**self, f)
    }
}

impl fmt::Debug for TextBuf {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(&**self, f)
    }
}

impl Serialize for TextBuf {
    #[inline(always)]
    fn serialize<S: Serializer>(&self, to: S) -> std::result::Result<S::Ok, S::Error> {
        (**self).serialize(to)
    }
}

impl<'de> Deserialize<'de> for TextBuf {
    #[inline(always)]
    fn deserialize<D: Deserializer<'de>>(from: D) -> std::result::Result<Self, D::Error> {
        from.deserialize_bytes(WithText(Text::to_owned))
    }

    #[inline]
    fn deserialize_in_place<D: Deserializer<'de>>(
        from: D,
        text: &mut Self,
    ) -> std::result::Result<(), D::Error> {
        text.0.clear();
        from.deserialize_bytes(WithText(|content: &Text| text.push(content)))
    }
}

struct WithText<F>(F);

impl<T, F: FnOnce(&Text) -> T> de::Visitor<'_> for WithText<F> {
    type Value = T;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("text")
    }

    #[inline(always)]
    fn visit_bytes<E>(self, bytes: &[u8]) -> std::result::Result<T, E> {
        Ok(self.0(Text::new(bytes)))
    }

    fn visit_str<E: de::Error>(self, text: &str) -> std::result::Result<T, E> {
        self.visit_bytes(text.as_bytes())
    }
}
