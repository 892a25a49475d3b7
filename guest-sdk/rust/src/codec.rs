//! The two encodings of `docs/contract.md`: tuples that keep order for keys, and MessagePack for values.
//!
//! They share one serde serializer and one deserializer. An encoding is a [`Writer`] and a [`Reader`].

mod de;
mod key;
mod ser;
mod table;
mod trace;
mod value;

use std::fmt;

use serde::Serialize;
use serde::de::DeserializeOwned;

pub use self::key::{Keys, Packed};
pub use self::table::Table;
pub use self::trace::{ColumnType, trace};
pub use self::value::{Maps, Values};
use crate::decimal::Exact;
use crate::{Date, Timestamp};

/// The names under which our own types pass through serde.
pub const DESCENDING: &str = "$shufflebox::Descending";
pub const SPECIAL: &str = "$shufflebox::Special";
pub const TEXT: &str = "$shufflebox::Text";
/// The newtype name with which a [`Value`](crate::Value) asks to deserialize any type. A [`Special`] then arrives as an
/// enum, whose variant is its code and whose content is its number. Plain `deserialize_any` gets it as text instead.
pub const ANY_VALUE: &str = "$shufflebox::Value";

/// A type that serde's data model lacks. It passes through serde as a numeric code and an `i128`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Special {
    /// Nanoseconds since 1970.
    Timestamp,
    /// Days since 1970.
    Date,
    /// A decimal with this scale: 1234 at scale 2 is 12.34.
    Decimal(u8),
}

impl Special {
    #[inline(always)]
    fn code(self) -> u32 {
        match self {
            Self::Decimal(scale) => scale.into(),
            Self::Timestamp => 256,
            Self::Date => 257,
        }
    }

    #[inline(always)]
    pub fn from_code(code: u32) -> Self {
        match code {
            256 => Self::Timestamp,
            257 => Self::Date,
            scale => Self::Decimal(scale as u8),
        }
    }

    /// Serializes `number` as this type. Human-readable formats, such as JSON, get it as text.
    #[inline(always)]
    pub fn serialize<S: serde::Serializer>(
        self,
        number: i128,
        to: S,
    ) -> std::result::Result<S::Ok, S::Error> {
        if to.is_human_readable() {
            to.serialize_str(&self.show(number).map_err(serde::ser::Error::custom)?)
        } else {
            to.serialize_newtype_variant(SPECIAL, self.code(), "", &InlinedNumber(number))
        }
    }

    #[inline(always)]
    pub fn deserialize<'de, D: serde::Deserializer<'de>>(
        self,
        from: D,
    ) -> std::result::Result<i128, D::Error> {
        use serde::Deserialize;
        if from.is_human_readable() {
            self.parse(String::deserialize(from)?.as_bytes()).map_err(serde::de::Error::custom)
        } else {
            from.deserialize_tuple_struct(SPECIAL, self.code() as usize, de::Number)
        }
    }

    pub fn show(self, number: i128) -> Result<String> {
        Ok(match self {
            Self::Timestamp => Timestamp::from_nanos(number)?.to_string(),
            Self::Date => Date::from_days(number)?.to_string(),
            Self::Decimal(scale) => Exact { units: number, scale }.to_string(),
        })
    }

    fn parse(self, text: &[u8]) -> Result<i128> {
        let text = crate::Text::new(text);
        match self {
            Self::Timestamp => text.parse().map(Timestamp::nanos).map_err(Error::new),
            Self::Date => text.parse().map(Date::days).map_err(Error::new),
            Self::Decimal(scale) => Exact::parse(text)?.rescale(scale),
        }
    }
}

/// A [`Special`]'s number. Serde's own `i128` is not inlined, which would leave the kind to be matched at run time.
struct InlinedNumber(i128);

impl serde::Serialize for InlinedNumber {
    #[inline(always)]
    fn serialize<S: serde::Serializer>(&self, to: S) -> std::result::Result<S::Ok, S::Error> {
        to.serialize_i128(self.0)
    }
}

/// One of the two encodings: that of keys, or that of values.
pub trait Encoding {
    type Writer<'a>: Writer;
    type Reader<'a>: Reader;

    fn writer(to: &mut Vec<u8>) -> Self::Writer<'_>;
    fn reader(bytes: &[u8]) -> Self::Reader<'_>;

    #[inline(always)]
    fn write<T: Serialize + ?Sized>(item: &T, to: &mut Vec<u8>) -> Result<()> {
        item.serialize(&mut ser::Serializer::new(Self::writer(to)))
    }

    #[inline(always)]
    fn read<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
        let mut from = de::Deserializer(Self::reader(bytes));
        let item = T::deserialize(&mut from)?;
        from.finish().map(|()| item)
    }

    /// Decodes into `item` in place, reusing its allocations.
    #[inline]
    fn read_in_place<T: DeserializeOwned>(bytes: &[u8], item: &mut T) -> Result<()> {
        let mut from = de::Deserializer(Self::reader(bytes));
        T::deserialize_in_place(&mut from, item)?;
        from.finish()
    }

    #[inline]
    fn read_into_slot<'s, T: DeserializeOwned>(bytes: &[u8], slot: &'s mut Option<T>) -> Result<&'s T> {
        match slot {
            Some(item) => Self::read_in_place(bytes, item).map(|()| &*item),
            None => Ok(slot.insert(Self::read(bytes)?)),
        }
    }
}

/// The kinds of item that hold other items.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Collection {
    Sequence,
    Struct,
    Map,
}

/// The writing half of an [`Encoding`], which takes one token at a time.
pub trait Writer {
    /// The state that `open` returns and `close` needs.
    type Open;

    fn unit(&mut self);
    fn null(&mut self);
    /// Comes before the content of a `Some`.
    fn some(&mut self) {}
    fn bool(&mut self, value: bool);
    fn unsigned(&mut self, value: u64);
    fn signed(&mut self, value: i64);
    fn wide(&mut self, negative: bool, magnitude: u128);
    fn float(&mut self, value: f64);
    fn bytes(&mut self, value: &[u8]);
    fn text(&mut self, value: &str);
    fn special(&mut self, kind: Special, number: i128) -> Result<()>;
    fn variant(&mut self, index: u32, name: &str);
    /// Comes before each field of a struct.
    fn field(&mut self, _name: &str) {}
    fn open(&mut self, kind: Collection, length: Option<usize>) -> Result<Self::Open>;
    fn close(&mut self, open: Self::Open, length: usize);
    fn open_descending(&mut self) -> Result<Self::Open>;
    fn close_descending(&mut self, open: Self::Open);
}

/// One decoded item, or the start of a collection.
pub enum Token<'a> {
    Null,
    Bool(bool),
    Unsigned(u64),
    Signed(i64),
    Wide {
        negative: bool,
        magnitude: u128,
    },
    Float(f64),
    Bytes(&'a [u8]),
    Text(&'a [u8]),
    Special(Special, i128),
    /// The start of a sequence. If it has no length, it lasts until [`Reader::ended`] returns true.
    Sequence(Option<usize>),
    Map(usize),
}

/// The reading half of an [`Encoding`], which gives one token at a time.
pub trait Reader {
    fn token(&mut self) -> Result<Token<'_>>;
    /// A fast path that takes the next token if it is a short, unescaped string. On None, the caller uses `token`.
    #[inline(always)]
    fn try_short_bytes(&mut self) -> Option<&[u8]> {
        None
    }
    /// The same for an unsigned integer of up to 32 bits.
    #[inline(always)]
    fn plain_unsigned(&mut self) -> Option<u32> {
        None
    }
    /// Takes the next token if it is a null.
    fn null(&mut self) -> Result<bool>;
    /// Enters a descending wrapper, if one is next.
    fn descending(&mut self) -> Result<()> {
        Ok(())
    }
    /// Returns true at the start of a key, whose outermost tuple has no delimiters, and marks the key as started.
    fn enter_outer_tuple(&mut self) -> bool {
        false
    }
    /// Takes the end of a sequence that has no length, if it is next.
    fn ended(&mut self) -> Result<bool> {
        Ok(self.rest().is_empty())
    }
    fn rest(&self) -> &[u8];
    /// The map key at the position where `rest` had this length, if it is text. It names the field in an error.
    fn field_name_at(&self, _rest: usize) -> Option<String> {
        None
    }
}

/// Why something can't be encoded or decoded.
#[derive(Debug)]
pub struct Error(Box<str>);

pub type Result<T> = std::result::Result<T, Error>;

impl Error {
    #[cold]
    pub fn new(message: impl fmt::Display) -> Self {
        Self(message.to_string().into())
    }

    #[cold]
    fn malformed() -> Self {
        Self::new("the encoding is malformed")
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Error {}

impl serde::ser::Error for Error {
    fn custom<T: fmt::Display>(message: T) -> Self {
        Self::new(message)
    }
}

impl serde::de::Error for Error {
    fn custom<T: fmt::Display>(message: T) -> Self {
        Self::new(message)
    }

    fn invalid_type(found: serde::de::Unexpected<'_>, expected: &dyn serde::de::Expected) -> Self {
        match found {
            serde::de::Unexpected::Unit => {
                Self::new(format_args!("found null, expected {expected} (an Option can hold null)"))
            }
            _ => Self::new(format_args!("found {found}, expected {expected}")),
        }
    }
}

pub const NANOS_PER_SECOND: i128 = 1_000_000_000;

fn signed(negative: bool, magnitude: u128) -> Result<i128> {
    if negative { 0i128.checked_sub_unsigned(magnitude) } else { magnitude.try_into().ok() }
        .ok_or_else(|| Error::new("an integer is too large"))
}

#[cfg(test)]
mod tests;
