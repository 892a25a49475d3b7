//! The types of an Avro file's columns, for an output that takes its columns from the input.

use shufflebox_protocol::column::{ColumnType, StoredColumn, StoredType};

use super::schema::{Schema, Type, TypeId};

/// A short schema can stand for a huge tree, by naming a type many times. Types after this many are `any`.
const MAX_TYPES: usize = 20_000;
/// A column whose type is nested deeper than this is `any`. This stops the expansion of recursive types.
const MAX_DEPTH: usize = 16;

/// The type of each of the columns.
pub fn of(schema: &Schema, columns: &[TypeId]) -> Vec<StoredType> {
    let mut converter = Converter { schema, types_left: MAX_TYPES + columns.len() };
    let mut convert = |&id| converter.convert(id, MAX_DEPTH).unwrap_or(StoredType::Plain(ColumnType::Any));
    columns.iter().map(&mut convert).collect()
}

/// Turns Avro's types into ours, within a bound on the work.
struct Converter<'a> {
    schema: &'a Schema,
    types_left: usize,
}

impl Converter<'_> {
    /// None if the type is too large or too deep.
    fn convert(&mut self, id: TypeId, depth_left: usize) -> Option<StoredType> {
        self.types_left = self.types_left.checked_sub(1)?;
        let (types, inside) = (&self.schema.types, depth_left.checked_sub(1)?);
        let decimals = |ticks_per_second: i64| ticks_per_second.ilog10() as u8;
        Some(match types[id] {
            Type::Null => StoredType::Null,
            Type::Boolean => StoredType::Plain(ColumnType::Bool),
            Type::Integer { bits } => StoredType::Int { bits, is_signed: true },
            Type::Float => StoredType::Float32,
            Type::Double => StoredType::Plain(ColumnType::Float),
            Type::Bytes { .. } => StoredType::Plain(ColumnType::Bytes),
            Type::Date => StoredType::Plain(ColumnType::Date),
            Type::Time { .. } => StoredType::Plain(ColumnType::Text),
            Type::Timestamp { ticks_per_second, is_local } => {
                StoredType::Timestamp { decimals: decimals(ticks_per_second), is_local }
            }
            Type::Decimal { precision: Some(precision @ 1..=38), scale, .. } if scale <= precision => {
                StoredType::Plain(ColumnType::Decimal { precision, scale })
            }
            Type::String | Type::Enum(_) | Type::Decimal { .. } | Type::BigDecimal => {
                StoredType::Plain(ColumnType::Text)
            }
            Type::Duration => StoredType::Plain(ColumnType::Any),
            Type::Array(item) => StoredType::List(self.convert(item, inside)?.into()),
            Type::Map(value) => StoredType::Map(self.convert(value, inside)?.into()),
            Type::Record(ref fields) => {
                let fields = fields.iter().map(|(name, id)| {
                    Some(StoredColumn { name: name.clone(), kind: self.convert(*id, inside)? })
                });
                StoredType::Struct(fields.collect::<Option<_>>()?)
            }
            Type::Union(ref branches) => {
                let mut values = branches.iter().filter(|&&branch| !matches!(types[branch], Type::Null));
                match (values.next(), values.next()) {
                    (None, _) => StoredType::Null,
                    (Some(&only), None) => self.convert(only, depth_left)?,
                    _ => StoredType::Plain(ColumnType::Any),
                }
            }
        })
    }
}
