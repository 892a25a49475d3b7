//! From a [`Reader`] to serde's data model.

use std::fmt;
use std::marker::PhantomData;

use serde::de::value::{MapAccessDeserializer, MapDeserializer};
use serde::de::{self, DeserializeSeed, Deserializer as _, IntoDeserializer, Visitor};

use super::{ANY_VALUE, Error, Reader, Result, SPECIAL, Special, Token, signed};
use crate::decimal::Exact;

/// serde's deserializer for either encoding.
pub struct Deserializer<R>(pub R);

impl<R: Reader> Deserializer<R> {
    #[inline]
    pub fn finish(self) -> Result<()> {
        if self.0.rest().is_empty() { Ok(()) } else { Err(too_long()) }
    }

    #[inline]
    fn sequence<'de, V: Visitor<'de>>(&mut self, left: Option<usize>, visitor: V) -> Result<V::Value> {
        let mut items = Items { from: self, left, name: 0 };
        let value = visitor.visit_seq(&mut items)?;
        if items.advance()? { Err(too_long()) } else { Ok(value) }
    }

    fn map<'de, V: Visitor<'de>>(&mut self, length: usize, visitor: V) -> Result<V::Value> {
        visitor.visit_map(Items { from: self, left: Some(length), name: 0 })
    }

    fn special(&mut self, wanted: Special) -> Result<i128> {
        match (self.0.token()?, wanted) {
            (Token::Special(kind, number), _) if kind == wanted => Ok(number),
            (Token::Special(Special::Decimal(scale), units), Special::Decimal(to)) => {
                Exact { units, scale }.rescale(to)
            }
            (Token::Unsigned(n), Special::Decimal(to)) => Exact { units: n.into(), scale: 0 }.rescale(to),
            (Token::Signed(n), Special::Decimal(to)) => Exact { units: n.into(), scale: 0 }.rescale(to),
            (Token::Text(text) | Token::Bytes(text), _) => wanted.parse(text),
            (token, _) => {
                let found = if matches!(token, Token::Null) { "null" } else { "another type" };
                Err(Error::new(format_args!("found {found}, expected a {wanted:?}")))
            }
        }
    }

    #[inline(never)]
    fn visit_out_of_line<'de, V: Visitor<'de>>(&mut self, visitor: V) -> Result<V::Value> {
        self.visit(Form::Checked, visitor)
    }

    /// Shows the next token to the visitor.
    #[inline(always)]
    fn visit<'de, V: Visitor<'de>>(&mut self, form: Form, visitor: V) -> Result<V::Value> {
        match self.0.token()? {
            Token::Null => visitor.visit_unit(),
            Token::Bool(value) => visitor.visit_bool(value),
            Token::Unsigned(value) => visitor.visit_u64(value),
            Token::Signed(value) => visitor.visit_i64(value),
            Token::Wide { negative: false, magnitude } => visitor.visit_u128(magnitude),
            Token::Wide { negative, magnitude } => visitor.visit_i128(signed(negative, magnitude)?),
            Token::Float(value) => visitor.visit_f64(value),
            Token::Text(text) if form != Form::Raw => {
                visitor.visit_str(str::from_utf8(text).map_err(Error::new)?)
            }
            Token::Text(bytes) | Token::Bytes(bytes) => visitor.visit_bytes(bytes),
            Token::Special(kind, number) if form == Form::Exact => {
                let entry = MapDeserializer::new([(kind.code(), number)].into_iter());
                visitor.visit_enum(MapAccessDeserializer::new(entry))
            }
            Token::Special(kind, number) => visitor.visit_string(kind.show(number)?),
            Token::Sequence(length) => self.sequence(length, visitor),
            Token::Map(length) => self.map(length, visitor),
        }
    }
}

/// How text and special types are passed to a visitor.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Form {
    /// Text as bytes, which need not be UTF-8.
    Raw,
    /// Text as a `str`.
    Checked,
    /// Text as a `str`, and a [`Special`] as the enum that [`ANY_VALUE`] describes.
    Exact,
}

#[cold]
fn too_long() -> Error {
    Error::new("found more fields than the type has")
}

/// Defines methods that take the common integers in line, and are small enough to be inlined for each field.
macro_rules! integers {
    ($($method:ident)*) => {$(
        #[inline(always)]
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
            match self.0.plain_unsigned() {
                Some(value) => visitor.visit_u64(value.into()),
                None => self.visit_out_of_line(visitor),
            }
        }
    )*};
}

impl<'de, R: Reader> de::Deserializer<'de> for &mut Deserializer<R> {
    type Error = Error;

    serde::forward_to_deserialize_any! {
        bool u128 i128 f32 f64 char str string map ignored_any
    }

    integers!(deserialize_u8 deserialize_u16 deserialize_u32 deserialize_u64);
    integers!(deserialize_i8 deserialize_i16 deserialize_i32 deserialize_i64);

    #[inline]
    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        self.visit(Form::Checked, visitor)
    }

    #[inline(always)]
    fn deserialize_bytes<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        match self.0.try_short_bytes() {
            Some(bytes) => visitor.visit_bytes(bytes),
            None => self.deserialize_byte_buf(visitor),
        }
    }

    #[inline(never)]
    fn deserialize_byte_buf<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        self.visit(Form::Raw, visitor)
    }

    fn deserialize_identifier<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        self.visit(Form::Raw, visitor)
    }

    #[inline]
    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        if self.0.null()? { visitor.visit_none() } else { visitor.visit_some(self) }
    }

    #[inline]
    fn deserialize_unit<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        if self.0.enter_outer_tuple() || self.0.null()? {
            visitor.visit_unit()
        } else {
            self.deserialize_any(visitor)
        }
    }

    fn deserialize_unit_struct<V: Visitor<'de>>(self, _: &str, visitor: V) -> Result<V::Value> {
        self.deserialize_unit(visitor)
    }

    #[inline]
    fn deserialize_newtype_struct<V: Visitor<'de>>(self, name: &str, visitor: V) -> Result<V::Value> {
        if name == ANY_VALUE {
            return self.visit(Form::Exact, visitor);
        }
        if name == super::DESCENDING {
            self.0.descending()?;
        }
        visitor.visit_newtype_struct(self)
    }

    #[inline]
    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        if self.0.enter_outer_tuple() { self.sequence(None, visitor) } else { self.deserialize_any(visitor) }
    }

    #[inline]
    fn deserialize_tuple<V: Visitor<'de>>(self, _: usize, visitor: V) -> Result<V::Value> {
        self.deserialize_seq(visitor)
    }

    #[inline]
    fn deserialize_tuple_struct<V: Visitor<'de>>(
        self,
        name: &str,
        code: usize,
        visitor: V,
    ) -> Result<V::Value> {
        if name == SPECIAL {
            visitor.visit_i128(self.special(Special::from_code(code as u32))?)
        } else {
            self.deserialize_seq(visitor)
        }
    }

    #[inline]
    fn deserialize_struct<V: Visitor<'de>>(self, _: &str, _: &[&str], visitor: V) -> Result<V::Value> {
        self.deserialize_seq(visitor)
    }

    fn deserialize_enum<V: Visitor<'de>>(self, _: &str, _: &[&str], visitor: V) -> Result<V::Value> {
        match self.0.token()? {
            Token::Unsigned(index) => {
                visitor.visit_enum(u32::try_from(index).map_err(Error::new)?.into_deserializer())
            }
            Token::Text(name) | Token::Bytes(name) => {
                visitor.visit_enum(str::from_utf8(name).map_err(Error::new)?.into_deserializer())
            }
            Token::Map(1) => visitor.visit_enum(self),
            _ => Err(de::Error::invalid_type(de::Unexpected::Other("another type"), &visitor)),
        }
    }

    fn is_human_readable(&self) -> bool {
        false
    }
}

/// The items of a sequence or a map.
struct Items<'a, R> {
    from: &'a mut Deserializer<R>,
    left: Option<usize>,
    /// The position of the latest map key, as the number of bytes left there. An error uses it to name the field.
    name: usize,
}

impl<R: Reader> Items<'_, R> {
    #[inline(always)]
    fn advance(&mut self) -> Result<bool> {
        match &mut self.left {
            Some(0) => return Ok(false),
            Some(left) => *left -= 1,
            None if self.from.0.ended()? => {
                self.left = Some(0);
                return Ok(false);
            }
            None => {}
        }
        Ok(true)
    }
}

impl<'de, R: Reader> de::SeqAccess<'de> for Items<'_, R> {
    type Error = Error;

    #[inline(always)]
    fn next_element_seed<T: DeserializeSeed<'de>>(&mut self, seed: T) -> Result<Option<T::Value>> {
        if self.advance()? { seed.deserialize(&mut *self.from).map(Some) } else { Ok(None) }
    }

    #[inline(always)]
    fn next_element<T: de::Deserialize<'de>>(&mut self) -> Result<Option<T>> {
        self.next_element_seed(Inlined(PhantomData))
    }

    fn size_hint(&self) -> Option<usize> {
        self.left
    }
}

/// A `DeserializeSeed` for `T` that is always inlined. Serde's own seed is not inlined once several fields have the
/// same type, which costs a call for each field.
pub struct Inlined<T>(pub PhantomData<T>);

impl<'de, T: de::Deserialize<'de>> DeserializeSeed<'de> for Inlined<T> {
    type Value = T;

    #[inline(always)]
    fn deserialize<D: de::Deserializer<'de>>(self, from: D) -> std::result::Result<T, D::Error> {
        T::deserialize(from)
    }
}

impl<'de, R: Reader> de::MapAccess<'de> for Items<'_, R> {
    type Error = Error;

    #[inline]
    fn next_key_seed<K: DeserializeSeed<'de>>(&mut self, seed: K) -> Result<Option<K::Value>> {
        self.name = self.from.0.rest().len();
        de::SeqAccess::next_element_seed(self, seed)
    }

    #[inline]
    fn next_value_seed<V: DeserializeSeed<'de>>(&mut self, seed: V) -> Result<V::Value> {
        seed.deserialize(&mut *self.from).map_err(|error| match self.from.0.field_name_at(self.name) {
            Some(name) => Error::new(format_args!("{name}: {error}")),
            None => error,
        })
    }
}

impl<'de, R: Reader> de::EnumAccess<'de> for &mut Deserializer<R> {
    type Error = Error;
    type Variant = Self;

    fn variant_seed<V: DeserializeSeed<'de>>(self, seed: V) -> Result<(V::Value, Self)> {
        Ok((seed.deserialize(&mut *self)?, self))
    }
}

impl<'de, R: Reader> de::VariantAccess<'de> for &mut Deserializer<R> {
    type Error = Error;

    fn unit_variant(self) -> Result<()> {
        de::Deserialize::deserialize(self)
    }

    fn newtype_variant_seed<T: DeserializeSeed<'de>>(self, seed: T) -> Result<T::Value> {
        seed.deserialize(self)
    }

    fn tuple_variant<V: Visitor<'de>>(self, _: usize, visitor: V) -> Result<V::Value> {
        self.deserialize_any(visitor)
    }

    fn struct_variant<V: Visitor<'de>>(self, _: &[&str], visitor: V) -> Result<V::Value> {
        self.deserialize_any(visitor)
    }
}

/// Takes the number that stands for a [`Special`].
pub struct Number;

impl Visitor<'_> for Number {
    type Value = i128;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a timestamp, date or decimal")
    }

    fn visit_i128<E>(self, number: i128) -> std::result::Result<i128, E> {
        Ok(number)
    }
}
