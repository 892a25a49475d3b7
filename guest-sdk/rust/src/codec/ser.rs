//! From serde's data model to a [`Writer`].

use serde::ser::{self, Serialize};

use super::{Collection, DESCENDING, Error, Result, SPECIAL, Special, TEXT, Writer};

/// serde's serializer for either encoding.
pub struct Serializer<W> {
    writer: W,
    /// What the next `i128` stands for.
    special: Option<Special>,
    /// How many map values enclose the next item.
    map_depth: u32,
    /// Whether the next bytes are written as text if they are UTF-8.
    bytes_are_text: bool,
}

impl<W: Writer> Serializer<W> {
    #[inline(always)]
    pub fn new(writer: W) -> Self {
        Self { writer, special: None, map_depth: 0, bytes_are_text: false }
    }

    #[inline(always)]
    fn open(&mut self, kind: Collection, length: Option<usize>) -> Result<Compound<'_, W>> {
        let open = self.writer.open(kind, length)?;
        Ok(Compound { to: self, open, length: 0, variant: None })
    }

    /// A variant with content is a map from its name to that content.
    fn open_variant(&mut self, name: &str) -> Result<W::Open> {
        let open = self.writer.open(Collection::Map, Some(1))?;
        self.writer.text(name);
        self.map_depth += 1;
        Ok(open)
    }

    fn close_variant(&mut self, open: W::Open) {
        self.map_depth -= 1;
        self.writer.close(open, 1);
    }

    fn open_in_variant(&mut self, name: &str, kind: Collection, length: usize) -> Result<Compound<'_, W>> {
        let variant = Some(self.open_variant(name)?);
        Ok(Compound { variant, ..self.open(kind, Some(length))? })
    }
}

macro_rules! scalars {
    ($($method:ident($type:ty) => $write:ident,)*) => {$(
        #[inline(always)]
        fn $method(self, value: $type) -> Result<()> {
            self.writer.$write(value.into());
            Ok(())
        }
    )*};
}

impl<'a, W: Writer> ser::Serializer for &'a mut Serializer<W> {
    type Ok = ();
    type Error = Error;
    type SerializeSeq = Compound<'a, W>;
    type SerializeTuple = Compound<'a, W>;
    type SerializeTupleStruct = Compound<'a, W>;
    type SerializeTupleVariant = Compound<'a, W>;
    type SerializeMap = Compound<'a, W>;
    type SerializeStruct = Compound<'a, W>;
    type SerializeStructVariant = Compound<'a, W>;

    scalars! {
        serialize_bool(bool) => bool,
        serialize_u8(u8) => unsigned,
        serialize_u16(u16) => unsigned,
        serialize_u32(u32) => unsigned,
        serialize_u64(u64) => unsigned,
        serialize_i8(i8) => signed,
        serialize_i16(i16) => signed,
        serialize_i32(i32) => signed,
        serialize_i64(i64) => signed,
        serialize_f32(f32) => float,
        serialize_f64(f64) => float,
        serialize_str(&str) => text,
    }

    #[inline(always)]
    fn serialize_bytes(self, value: &[u8]) -> Result<()> {
        match std::mem::take(&mut self.bytes_are_text).then(|| str::from_utf8(value)) {
            Some(Ok(text)) => self.writer.text(text),
            _ => self.writer.bytes(value),
        }
        Ok(())
    }

    fn serialize_u128(self, value: u128) -> Result<()> {
        self.writer.wide(false, value);
        Ok(())
    }

    #[inline(always)]
    fn serialize_i128(self, value: i128) -> Result<()> {
        if let Some(kind) = self.special.take() {
            return self.writer.special(kind, value);
        }
        self.writer.wide(value < 0, value.unsigned_abs());
        Ok(())
    }

    fn serialize_char(self, value: char) -> Result<()> {
        self.serialize_str(value.encode_utf8(&mut [0; 4]))
    }

    #[inline]
    fn serialize_none(self) -> Result<()> {
        self.writer.null();
        Ok(())
    }

    #[inline]
    fn serialize_some<T: Serialize + ?Sized>(self, value: &T) -> Result<()> {
        self.writer.some();
        value.serialize(self)
    }

    #[inline]
    fn serialize_unit(self) -> Result<()> {
        self.writer.unit();
        Ok(())
    }

    fn serialize_unit_struct(self, _: &str) -> Result<()> {
        self.serialize_unit()
    }

    #[inline]
    fn serialize_unit_variant(self, _: &str, index: u32, name: &str) -> Result<()> {
        self.writer.variant(index, name);
        Ok(())
    }

    #[inline(always)]
    fn serialize_newtype_struct<T: Serialize + ?Sized>(self, name: &str, value: &T) -> Result<()> {
        // A map may be written as JSON with no types declared, and bytes would be base64 there.
        self.bytes_are_text = name == TEXT && self.map_depth > 0;
        if name != DESCENDING {
            return value.serialize(self);
        }
        let open = self.writer.open_descending()?;
        value.serialize(&mut *self)?;
        self.writer.close_descending(open);
        Ok(())
    }

    #[inline(always)]
    fn serialize_newtype_variant<T>(self, of: &str, index: u32, name: &str, value: &T) -> Result<()>
    where
        T: Serialize + ?Sized,
    {
        if of == SPECIAL {
            self.special = Some(Special::from_code(index));
            return value.serialize(self);
        }
        let open = self.open_variant(name)?;
        value.serialize(&mut *self)?;
        self.close_variant(open);
        Ok(())
    }

    #[inline]
    fn serialize_seq(self, length: Option<usize>) -> Result<Compound<'a, W>> {
        self.open(Collection::Sequence, length)
    }

    #[inline(always)]
    fn serialize_tuple(self, length: usize) -> Result<Compound<'a, W>> {
        self.open(Collection::Sequence, Some(length))
    }

    #[inline(always)]
    fn serialize_tuple_struct(self, _: &str, length: usize) -> Result<Compound<'a, W>> {
        self.serialize_tuple(length)
    }

    fn serialize_tuple_variant(self, _: &str, _: u32, name: &str, length: usize) -> Result<Compound<'a, W>> {
        self.open_in_variant(name, Collection::Sequence, length)
    }

    fn serialize_map(self, length: Option<usize>) -> Result<Compound<'a, W>> {
        self.open(Collection::Map, length)
    }

    #[inline(always)]
    fn serialize_struct(self, _: &str, length: usize) -> Result<Compound<'a, W>> {
        self.open(Collection::Struct, Some(length))
    }

    fn serialize_struct_variant(self, _: &str, _: u32, name: &str, length: usize) -> Result<Compound<'a, W>> {
        self.open_in_variant(name, Collection::Struct, length)
    }

    fn is_human_readable(&self) -> bool {
        false
    }
}

/// A sequence, map or struct that is being written.
pub struct Compound<'a, W: Writer> {
    to: &'a mut Serializer<W>,
    open: W::Open,
    length: usize,
    variant: Option<W::Open>,
}

impl<W: Writer> Compound<'_, W> {
    #[inline(always)]
    fn push<T: Serialize + ?Sized>(&mut self, item: &T) -> Result<()> {
        self.length += 1;
        item.serialize(&mut *self.to)
    }

    #[inline(always)]
    fn close(self) -> Result<()> {
        self.to.writer.close(self.open, self.length);
        if let Some(variant) = self.variant {
            self.to.close_variant(variant);
        }
        Ok(())
    }
}

macro_rules! compound {
    ($trait:ident { $($methods:tt)* }) => {
        impl<W: Writer> ser::$trait for Compound<'_, W> {
            type Ok = ();
            type Error = Error;

            $($methods)*

            #[inline(always)]
            fn end(self) -> Result<()> {
                self.close()
            }
        }
    };
    ($trait:ident, items by $method:ident) => {
        compound!($trait {
            #[inline(always)]
            fn $method<T: Serialize + ?Sized>(&mut self, item: &T) -> Result<()> {
                self.push(item)
            }
        });
    };
    ($trait:ident, fields) => {
        compound!($trait {
            #[inline(always)]
            fn serialize_field<T: Serialize + ?Sized>(&mut self, name: &str, item: &T) -> Result<()> {
                self.to.writer.field(name);
                self.push(item)
            }

            fn skip_field(&mut self, name: &str) -> Result<()> {
                Err(Error::new(format_args!("the field {name} can't be left out: structs travel by position")))
            }
        });
    };
}

compound!(SerializeSeq, items by serialize_element);
compound!(SerializeTuple, items by serialize_element);
compound!(SerializeTupleStruct, items by serialize_field);
compound!(SerializeTupleVariant, items by serialize_field);
compound!(SerializeStruct, fields);
compound!(SerializeStructVariant, fields);
compound!(SerializeMap {
    fn serialize_key<T: Serialize + ?Sized>(&mut self, key: &T) -> Result<()> {
        self.push(key)
    }

    fn serialize_value<T: Serialize + ?Sized>(&mut self, value: &T) -> Result<()> {
        self.to.map_depth += 1;
        value.serialize(&mut *self.to)?;
        self.to.map_depth -= 1;
        Ok(())
    }
});
