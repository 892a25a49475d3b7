//! Hadoop's common Writables, converted to the contract's keys and values.

use shufflebox_protocol::column::MAX_NESTING;

use crate::encoding::key::{write_bool_key, write_float_key, write_int_key, write_string_key};
use crate::encoding::value::Token;

/// The most bytes in a variable-length integer: a marker byte and eight more.
pub const MAX_VINT_BYTES: usize = 9;

/// How a class serializes itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Writable {
    Null,
    Boolean,
    Byte,
    Short,
    Int,
    Long,
    VLong,
    Float,
    Double,
    Text,
    Bytes,
    Map,
    /// Any other class. The job gets its serialized bytes.
    Unknown,
}

/// The classes that every `MapWritable` knows, by their ids from -127 up.
const CLASSES_IN_MAPS: [Writable; 15] = {
    use Writable::{Boolean, Bytes, Float, Int, Long, Map, Null, Text, Unknown, VLong};
    [Unknown, Boolean, Bytes, Float, Int, Long, Map, Unknown, Null, Unknown, Map, Text, Unknown, VLong, VLong]
};

impl Writable {
    pub fn of_class(class: &str) -> Self {
        match class.strip_prefix("org.apache.hadoop.").unwrap_or_default() {
            "io.NullWritable" => Self::Null,
            "io.BooleanWritable" => Self::Boolean,
            "io.ByteWritable" => Self::Byte,
            "io.ShortWritable" => Self::Short,
            "io.IntWritable" => Self::Int,
            "io.LongWritable" => Self::Long,
            "io.VIntWritable" | "io.VLongWritable" => Self::VLong,
            "io.FloatWritable" => Self::Float,
            "io.DoubleWritable" => Self::Double,
            "io.Text" => Self::Text,
            "io.BytesWritable" | "hbase.io.ImmutableBytesWritable" | "hive.ql.io.HiveKey" => Self::Bytes,
            "io.MapWritable" | "io.SortedMapWritable" => Self::Map,
            _ => Self::Unknown,
        }
    }

    /// Appends `bytes` as a key. Returns None unless they are exactly one instance of this class. A key cannot hold a
    /// map, so a map is passed on as bytes.
    pub fn write_key(self, bytes: &[u8], out: &mut Vec<u8>) -> Option<()> {
        let mut fields = Fields(bytes);
        match fields.scalar(self)? {
            Token::Bool(value) => write_bool_key(value, out),
            Token::Int(value) => write_int_key(value.try_into().ok()?, out),
            Token::Float(value) => write_float_key(value, out),
            Token::Text(text) => write_string_key(text, true, out),
            Token::Bytes(bytes) => write_string_key(bytes, false, out),
            // The unit key has no bytes.
            _ => {}
        }
        fields.0.is_empty().then_some(())
    }

    /// Appends `bytes` as a value. Returns None unless they are exactly one instance of this class.
    pub fn write_value(self, bytes: &[u8], out: &mut Vec<u8>) -> Option<()> {
        let mut fields = Fields(bytes);
        fields.value(self, MAX_NESTING, out)?;
        fields.0.is_empty().then_some(())
    }
}

/// The unread bytes of what Java's `DataOutput` wrote. Each method gives None if they are too few or malformed.
pub struct Fields<'a>(pub &'a [u8]);

impl<'a> Fields<'a> {
    /// A variable-length number that is not negative.
    pub fn length(&mut self) -> Option<usize> {
        self.vlong()?.try_into().ok()
    }

    /// Reads Hadoop's VLong. A first byte of -112 or more is the number itself. A lower first byte gives the sign, and
    /// how many bytes follow.
    fn vlong(&mut self) -> Option<i64> {
        let (count, sign) = match i8::from_be_bytes(self.array()?) {
            number @ -112.. => return Some(number.into()),
            marker @ -120.. => (-112 - marker, 0),
            marker => (-120 - marker, -1),
        };
        Some(self.take(count as usize)?.iter().fold(0, |number, &byte| number << 8 | i64::from(byte)) ^ sign)
    }

    fn scalar(&mut self, class: Writable) -> Option<Token<'a>> {
        Some(match class {
            Writable::Null => Token::Null,
            Writable::Boolean => Token::Bool(self.array()? != [0]),
            Writable::Byte => Token::Int(i8::from_be_bytes(self.array()?).into()),
            Writable::Short => Token::Int(i16::from_be_bytes(self.array()?).into()),
            Writable::Int => Token::Int(i32::from_be_bytes(self.array()?).into()),
            Writable::Long => Token::Int(i64::from_be_bytes(self.array()?).into()),
            Writable::VLong => Token::Int(self.vlong()?.into()),
            Writable::Float => Token::Float(f32::from_be_bytes(self.array()?).into()),
            Writable::Double => Token::Float(f64::from_be_bytes(self.array()?)),
            Writable::Text => Token::Text(self.length().and_then(|length| self.take(length))?),
            Writable::Bytes => {
                Token::Bytes(self.array().and_then(|length| self.take(u32::from_be_bytes(length) as usize))?)
            }
            Writable::Map | Writable::Unknown => Token::Bytes(std::mem::take(&mut self.0)),
        })
    }

    fn value(&mut self, class: Writable, depth_left: usize, out: &mut Vec<u8>) -> Option<()> {
        match class {
            Writable::Map => self.map(depth_left.checked_sub(1)?, out),
            _ => self.scalar(class).map(|token| token.write(out)),
        }
    }

    /// Converts a `MapWritable`. It stores the ids and names of its own classes, and then its keys and values, each
    /// after the id of its class.
    fn map(&mut self, depth_left: usize, out: &mut Vec<u8>) -> Option<()> {
        let mut classes = [Writable::Unknown; 256];
        classes[usize::from((-127i8).cast_unsigned())..][..CLASSES_IN_MAPS.len()]
            .copy_from_slice(&CLASSES_IN_MAPS);
        let [own_classes] = self.array()?;
        for _ in 0..own_classes {
            let ([id], length) = (self.array()?, u16::from_be_bytes(self.array()?));
            classes[usize::from(id)] = Writable::of_class(str::from_utf8(self.take(length.into())?).ok()?);
        }
        let entries = u32::from_be_bytes(self.array()?);
        Token::Map(entries).write(out);
        (0..2 * u64::from(entries)).try_for_each(|_| {
            let [id] = self.array()?;
            // Within a map, nothing says where an unknown class ends.
            let class = Some(classes[usize::from(id)]).filter(|&class| class != Writable::Unknown)?;
            self.value(class, depth_left, out)
        })
    }

    fn take(&mut self, length: usize) -> Option<&'a [u8]> {
        self.0.split_off(..length)
    }

    fn array<const N: usize>(&mut self) -> Option<[u8; N]> {
        self.take(N)?.try_into().ok()
    }
}
