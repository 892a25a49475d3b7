//! A value of any type, for columns that a job does not know beforehand.

use std::fmt;

use serde::de::{self, EnumAccess, MapAccess, SeqAccess, VariantAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::codec::{ANY_VALUE, Special};
use crate::{Date, Timestamp};

/// Whatever a column may hold. It is emitted exactly as it was read.
///
/// A `Row<Value>` is a [`Map`](Self::Map) of all the row's columns, so a job can pass on those that it does not know.
///
/// ```
/// use shufflebox::{Row, Stage, Value};
///
/// Stage::map(|row: &Row<Value>, out| {
///     if row.get("email").is_some_and(|email| *email != Value::Null) {
///         out.emit((), &**row);
///     }
/// })
/// .map_only()
/// # ;
/// ```
#[derive(Clone, Debug, Default, PartialEq)]
pub enum Value {
    /// No value.
    #[default]
    Null,
    /// True or false.
    Bool(bool),
    /// A whole number.
    Int(i128),
    /// A float, which may be NaN or infinite.
    Float(f64),
    /// An exact decimal number.
    Decimal {
        /// The number times `10^scale`.
        units: i128,
        /// How many digits come after the point, up to 38.
        scale: u8,
    },
    /// A day.
    Date(Date),
    /// An instant.
    Timestamp(Timestamp),
    /// UTF-8.
    Text(String),
    /// Any bytes.
    Bytes(Vec<u8>),
    /// A list's items.
    List(Vec<Value>),
    /// The columns of a row, the fields of a struct or the entries of a map, in their order.
    Map(Vec<(String, Value)>),
}

impl Value {
    /// The member with this name, if it is a map that has one.
    pub fn get(&self, name: &str) -> Option<&Self> {
        let Self::Map(members) = self else { return None };
        members.iter().find_map(|(other, value)| (other == name).then_some(value))
    }

    /// A mutable reference to the member with this name, if this is a map that has one.
    pub fn get_mut(&mut self, name: &str) -> Option<&mut Self> {
        let Self::Map(members) = self else { return None };
        members.iter_mut().find_map(|(other, value)| (other == name).then_some(value))
    }
}

impl Serialize for Value {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Null => to.serialize_none(),
            Self::Bool(value) => to.serialize_bool(*value),
            Self::Int(value) => to.serialize_i128(*value),
            Self::Float(value) => to.serialize_f64(*value),
            Self::Decimal { units, scale } => Special::Decimal(*scale).serialize(*units, to),
            Self::Date(date) => date.serialize(to),
            Self::Timestamp(timestamp) => timestamp.serialize(to),
            Self::Text(text) => to.serialize_str(text),
            Self::Bytes(bytes) => to.serialize_bytes(bytes),
            Self::List(items) => to.collect_seq(items),
            Self::Map(members) => to.collect_map(members.iter().map(|(name, value)| (name, value))),
        }
    }
}

impl<'de> Deserialize<'de> for Value {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        from.deserialize_newtype_struct(ANY_VALUE, AnyValue)
    }
}

/// Makes a [`Value`] of whatever it is shown.
struct AnyValue;

/// Defines the visitor methods whose argument converts directly into a variant.
macro_rules! scalars {
    ($($method:ident($type:ty) => $variant:ident,)*) => {$(
        fn $method<E>(self, value: $type) -> Result<Value, E> {
            Ok(Value::$variant(value.into()))
        }
    )*};
}

impl<'de> Visitor<'de> for AnyValue {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("any value")
    }

    scalars! {
        visit_bool(bool) => Bool,
        visit_i64(i64) => Int,
        visit_u64(u64) => Int,
        visit_i128(i128) => Int,
        visit_f64(f64) => Float,
        visit_str(&str) => Text,
        visit_bytes(&[u8]) => Bytes,
    }

    fn visit_u128<E: de::Error>(self, value: u128) -> Result<Value, E> {
        value.try_into().map(Value::Int).map_err(|_| E::custom(format_args!("{value} does not fit an i128")))
    }

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    /// A deserializer that does not know [`ANY_VALUE`] calls this.
    fn visit_newtype_struct<D: Deserializer<'de>>(self, from: D) -> Result<Value, D::Error> {
        from.deserialize_any(self)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Value, A::Error> {
        std::iter::from_fn(|| items.next_element().transpose()).collect::<Result<_, _>>().map(Value::List)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut members: A) -> Result<Value, A::Error> {
        std::iter::from_fn(|| members.next_entry().transpose()).collect::<Result<_, _>>().map(Value::Map)
    }

    /// See [`ANY_VALUE`].
    fn visit_enum<A: EnumAccess<'de>>(self, special: A) -> Result<Value, A::Error> {
        let (code, content) = special.variant()?;
        let number = content.newtype_variant()?;
        let value = match Special::from_code(code) {
            Special::Decimal(scale) => Ok(Value::Decimal { units: number, scale }),
            Special::Date => Date::from_days(number).map(Value::Date),
            Special::Timestamp => Timestamp::from_nanos(number).map(Value::Timestamp),
        };
        value.map_err(de::Error::custom)
    }
}
