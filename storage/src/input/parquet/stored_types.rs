//! The types of a Parquet file's columns, for an output that takes its columns from the input.

use arrow_schema::{DataType, Field, TimeUnit};
use parquet::arrow::parquet_to_arrow_schema;
use parquet::basic::{ConvertedType, Type as PhysicalType};
use parquet::schema::types::{ColumnDescPtr, SchemaDescriptor, Type, TypePtr};
use shufflebox_protocol::column::{ColumnType, StoredColumn, StoredType};

/// The type of each top-level column. Only those at the `wanted` positions, which are in rising order, are worked out.
/// The rest are given as null, since they may have types that cannot be read at all.
pub fn of(file: &SchemaDescriptor, wanted: &[usize]) -> parquet::errors::Result<Vec<StoredType>> {
    let root = file.root_schema();
    let fields: Vec<TypePtr> = wanted.iter().map(|&position| root.get_fields()[position].clone()).collect();
    let part =
        SchemaDescriptor::new(Type::GroupType { basic_info: root.get_basic_info().clone(), fields }.into());
    let (mut types, mut leaves) = (vec![StoredType::Null; root.get_fields().len()], part.columns().iter());
    for (&position, field) in wanted.iter().zip(parquet_to_arrow_schema(&part, None)?.fields()) {
        types[position] = of_field(field, &mut leaves);
    }
    Ok(types)
}

/// `leaves` gives the file's primitive columns, depth first.
fn of_field(field: &Field, leaves: &mut std::slice::Iter<ColumnDescPtr>) -> StoredType {
    match field.data_type() {
        DataType::List(item) => StoredType::List(of_field(item, leaves).into()),
        DataType::Map(entries, _) => match &of_field(entries, leaves) {
            StoredType::Struct(entry) if let [_key, value] = &entry[..] => {
                StoredType::Map(value.kind.clone().into())
            }
            _ => StoredType::Plain(ColumnType::Any),
        },
        DataType::Struct(fields) => {
            let fields =
                fields.iter().map(|it| StoredColumn { name: it.name().clone(), kind: of_field(it, leaves) });
            StoredType::Struct(fields.collect())
        }
        primitive => match leaves.next() {
            // The writers of INT96, mainly Spark, hold timestamps in microseconds.
            Some(leaf) if leaf.physical_type() == PhysicalType::INT96 => (&ColumnType::Timestamp).into(),
            Some(leaf) if leaf.converted_type() == ConvertedType::ENUM => StoredType::Plain(ColumnType::Text),
            _ => of_primitive(primitive),
        },
    }
}

fn of_primitive(data_type: &DataType) -> StoredType {
    let decimals = |unit| match unit {
        TimeUnit::Second | TimeUnit::Millisecond => 3,
        TimeUnit::Microsecond => 6,
        TimeUnit::Nanosecond => 9,
    };
    StoredType::Plain(match *data_type {
        DataType::Null => return StoredType::Null,
        DataType::Float16 | DataType::Float32 => return StoredType::Float32,
        DataType::Timestamp(unit, ref zone) => {
            return StoredType::Timestamp { decimals: decimals(unit), is_local: zone.is_none() };
        }
        _ if let (true, Some(bytes)) = (data_type.is_integer(), data_type.primitive_width()) => {
            return StoredType::Int { bits: 8 * bytes as u8, is_signed: data_type.is_signed_integer() };
        }
        DataType::Boolean => ColumnType::Bool,
        DataType::Float64 => ColumnType::Float,
        DataType::Date32 => ColumnType::Date,
        DataType::Binary | DataType::FixedSizeBinary(_) => ColumnType::Bytes,
        DataType::Decimal128(precision, scale) | DataType::Decimal256(precision, scale)
            if (1..=38).contains(&precision) && (0..=precision as i8).contains(&scale) =>
        {
            ColumnType::Decimal { precision, scale: scale as u8 }
        }
        // Text also holds a time of day, and every digit of a decimal that is wider than ours.
        _ => ColumnType::Text,
    })
}
