//! Finds the column type of a Rust type, by watching what it asks a deserializer for.

use std::fmt;

use serde::de::value::U32Deserializer;
use serde::de::{self, DeserializeOwned, DeserializeSeed, Visitor};

use super::{Error, Result, SPECIAL, Special};

/// The type of a table's column, which prints as the contract spells it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum ColumnType {
    Unit,
    Plain(&'static str),
    Decimal(u8),
    List(Box<ColumnType>),
    Map(Box<ColumnType>),
    /// A tuple's fields are named by their position.
    Struct(Vec<(String, ColumnType)>),
    #[default]
    Any,
}

impl fmt::Display for ColumnType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unit | Self::Any => f.write_str("any"),
            Self::Plain(name) => f.write_str(name),
            Self::Decimal(scale) => write!(f, "decimal(38,{scale})"),
            Self::List(item) => write!(f, "list<{item}>"),
            Self::Map(value) => write!(f, "map<{value}>"),
            Self::Struct(fields) => {
                let fields: Vec<_> = fields.iter().map(|(name, kind)| format!("{name}:{kind}")).collect();
                write!(f, "struct<{}>", fields.join(","))
            }
        }
    }
}

/// The type of `T`, as a key or as a value.
pub fn trace<T: DeserializeOwned>(key: bool) -> Result<ColumnType> {
    let mut found = ColumnType::Any;
    let name = std::any::type_name::<T>();
    match T::deserialize(Tracer { found: &mut found, key, depth: 0 }) {
        // A struct with a flattened field asks for a map, then fails because the dummy map lacks its fields.
        Err(error) if !matches!(found, ColumnType::Map(_)) => {
            Err(Error::new(format_args!("can't tell the column types of {name}: {error}")))
        }
        _ => Ok(found),
    }
}

/// A deserializer that records the requested type, and answers with a dummy value.
struct Tracer<'a> {
    found: &'a mut ColumnType,
    key: bool,
    depth: usize,
}

impl Tracer<'_> {
    /// Lets `visit` deserialize up to `count` items, and returns its result with their types.
    fn items<T>(
        &self,
        count: usize,
        visit: impl FnOnce(&mut Items) -> Result<T>,
    ) -> Result<(T, Vec<ColumnType>)> {
        if self.depth == 32 {
            return Err(Error::new("it is recursive"));
        }
        let mut items = Items { found: Vec::new(), count, key: self.key, depth: self.depth + 1 };
        Ok((visit(&mut items)?, items.found))
    }

    fn fields<'de, V: Visitor<'de>>(self, names: Vec<String>, visitor: V) -> Result<V::Value> {
        let (value, types) = self.items(names.len(), |items| visitor.visit_seq(items))?;
        if types.len() != names.len() {
            return Err(Error::new("a field has an alias"));
        }
        *self.found = ColumnType::Struct(names.into_iter().zip(types).collect());
        Ok(value)
    }
}

macro_rules! plain {
    ($($($method:ident)* => $name:literal, $visit:ident($blank:expr);)*) => {$($(
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
            *self.found = ColumnType::Plain($name);
            visitor.$visit($blank)
        }
    )*)*};
}

impl<'de> de::Deserializer<'de> for Tracer<'_> {
    type Error = Error;

    serde::forward_to_deserialize_any!(identifier ignored_any);

    // `TextBuf` asks for `bytes`, and `serde_bytes::ByteBuf` for `byte_buf`.
    plain! {
        deserialize_bool => "bool", visit_bool(false);
        deserialize_u8 deserialize_u16 deserialize_u32 deserialize_u64 deserialize_u128 => "int", visit_u8(1);
        deserialize_i8 deserialize_i16 deserialize_i32 deserialize_i64 deserialize_i128 => "int", visit_u8(1);
        deserialize_f32 deserialize_f64 => "float", visit_f64(1.0);
        deserialize_char deserialize_str deserialize_string deserialize_bytes => "text", visit_str("1");
        deserialize_byte_buf => "bytes", visit_bytes(b"");
    }

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        visitor.visit_unit()
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        visitor.visit_some(self)
    }

    fn deserialize_unit<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        *self.found = ColumnType::Unit;
        visitor.visit_unit()
    }

    fn deserialize_unit_struct<V: Visitor<'de>>(self, _: &str, visitor: V) -> Result<V::Value> {
        self.deserialize_unit(visitor)
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(self, _: &str, visitor: V) -> Result<V::Value> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        let (value, mut types) = self.items(1, |items| visitor.visit_seq(items))?;
        *self.found = ColumnType::List(types.pop().unwrap_or_default().into());
        Ok(value)
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        *self.found = ColumnType::Map(ColumnType::Any.into());
        let (value, mut types) = self.items(2, |items| visitor.visit_map(items))?;
        *self.found = ColumnType::Map(types.pop().unwrap_or_default().into());
        Ok(value)
    }

    fn deserialize_tuple<V: Visitor<'de>>(self, length: usize, visitor: V) -> Result<V::Value> {
        self.fields((0..length).map(|index| format!("_{index}")).collect(), visitor)
    }

    fn deserialize_tuple_struct<V: Visitor<'de>>(
        self,
        name: &str,
        length: usize,
        visitor: V,
    ) -> Result<V::Value> {
        if name != SPECIAL {
            return self.deserialize_tuple(length, visitor);
        }
        *self.found = match Special::from_code(length as u32) {
            Special::Timestamp => ColumnType::Plain("timestamp"),
            Special::Date => ColumnType::Plain("date"),
            Special::Decimal(scale) => ColumnType::Decimal(scale),
        };
        visitor.visit_i128(0)
    }

    fn deserialize_struct<V: Visitor<'de>>(self, _: &str, fields: &[&str], visitor: V) -> Result<V::Value> {
        self.fields(fields.iter().map(|&name| name.into()).collect(), visitor)
    }

    fn deserialize_enum<V: Visitor<'de>>(self, _: &str, _: &[&str], visitor: V) -> Result<V::Value> {
        *self.found = ColumnType::Plain(if self.key { "int" } else { "text" });
        visitor.visit_enum(U32Deserializer::new(0))
    }

    fn is_human_readable(&self) -> bool {
        false
    }
}

/// The items of a traced sequence or struct, whose types it collects.
struct Items {
    found: Vec<ColumnType>,
    count: usize,
    key: bool,
    depth: usize,
}

impl<'de> de::SeqAccess<'de> for Items {
    type Error = Error;

    fn next_element_seed<T: DeserializeSeed<'de>>(&mut self, seed: T) -> Result<Option<T::Value>> {
        if self.found.len() == self.count {
            return Ok(None);
        }
        de::MapAccess::next_value_seed(self, seed).map(Some)
    }
}

impl<'de> de::MapAccess<'de> for Items {
    type Error = Error;

    fn next_key_seed<K: DeserializeSeed<'de>>(&mut self, seed: K) -> Result<Option<K::Value>> {
        de::SeqAccess::next_element_seed(self, seed)
    }

    fn next_value_seed<V: DeserializeSeed<'de>>(&mut self, seed: V) -> Result<V::Value> {
        let mut found = ColumnType::Any;
        let value = seed.deserialize(Tracer { found: &mut found, key: self.key, depth: self.depth })?;
        self.found.push(found);
        Ok(value)
    }
}
