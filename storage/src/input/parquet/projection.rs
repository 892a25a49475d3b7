//! The part of a file's schema that a job wants, in the Arrow types that we ask the decoder for.
//!
//! The Arrow schema that some writers embed is ignored, so that a file reads the same whoever wrote it. Three types differ
//! from the decoder's own choice:
//!
//! - Text and bytes are views into the pages. A dictionary's value is then not copied for each row that has it.
//! - A decimal that is stored in 32 or 64 bits stays in those, which saves a pass.
//! - An INT96 stays its 12 bytes, since each of Arrow's timestamps would lose either its range or its nanoseconds.

use std::sync::Arc;

use arrow_schema::{DataType, Field, FieldRef, Fields};
use parquet::arrow::{FieldLevels, ProjectionMask, parquet_to_arrow_field_levels, parquet_to_arrow_schema};
use parquet::basic::Type as PhysicalType;
use parquet::errors::Result;
use parquet::schema::types::{SchemaDescriptor, Type, TypePtr};

use crate::input::table::INT96_KEY;

/// What the decoder needs to read some of a file's top-level columns.
pub struct Projection {
    /// The wanted columns' types and nesting.
    pub levels: FieldLevels,
    /// The file's index for each primitive column within them. The decoder numbers these from 0.
    pub leaves: Vec<usize>,
}

impl Projection {
    /// `roots` are the positions of the wanted columns, in rising order.
    pub fn new(file: &SchemaDescriptor, mut roots: Vec<usize>) -> Result<Self> {
        // If folders supply every column, one must still be decoded to count the rows.
        if roots.is_empty() {
            roots.push(0);
        }
        let is_wanted = |leaf: &usize| roots.binary_search(&file.get_column_root_idx(*leaf)).is_ok();
        let leaves: Vec<_> = (0..file.num_columns()).filter(is_wanted).collect();

        let root = file.root_schema();
        let fields = roots.iter().map(|&index| int96_as_bytes(&root.get_fields()[index])).collect();
        let wanted = SchemaDescriptor::new(
            Type::GroupType { basic_info: root.get_basic_info().clone(), fields }.into(),
        );

        let mut types = leaves.iter().map(|&leaf| file.column(leaf).physical_type());
        let inferred = parquet_to_arrow_schema(&wanted, None)?;
        let hints: Fields = inferred.fields().iter().map(|field| hint(field, &mut types)).collect();
        let levels = parquet_to_arrow_field_levels(&wanted, ProjectionMask::all(), Some(&hints))?;
        Ok(Self { levels, leaves })
    }
}

/// The same column, with each INT96 as a fixed 12 bytes. The two are encoded alike.
fn int96_as_bytes(column: &TypePtr) -> TypePtr {
    match &**column {
        Type::GroupType { basic_info, fields } => Arc::new(Type::GroupType {
            basic_info: basic_info.clone(),
            fields: fields.iter().map(int96_as_bytes).collect(),
        }),
        Type::PrimitiveType { basic_info, physical_type: PhysicalType::INT96, .. } => {
            Arc::new(Type::PrimitiveType {
                basic_info: basic_info.clone(),
                physical_type: PhysicalType::FIXED_LEN_BYTE_ARRAY,
                type_length: 12,
                scale: -1,
                precision: -1,
            })
        }
        Type::PrimitiveType { .. } => column.clone(),
    }
}

/// The field as we want it decoded. `leaf_types` gives the file's type for each primitive column, depth first.
fn hint(field: &Field, leaf_types: &mut dyn Iterator<Item = PhysicalType>) -> FieldRef {
    let data_type = match field.data_type() {
        DataType::List(item) => DataType::List(hint(item, leaf_types)),
        DataType::Map(entries, is_sorted) => DataType::Map(hint(entries, leaf_types), *is_sorted),
        DataType::Struct(fields) => {
            DataType::Struct(fields.iter().map(|field| hint(field, leaf_types)).collect())
        }
        leaf => match (leaf_types.next(), leaf) {
            (Some(PhysicalType::INT96), _) => {
                return field.clone().with_metadata([(INT96_KEY, "")]).into();
            }
            (Some(PhysicalType::INT32), &DataType::Decimal128(precision @ ..=9, scale)) => {
                DataType::Decimal32(precision, scale)
            }
            (Some(PhysicalType::INT64), &DataType::Decimal128(precision @ ..=18, scale)) => {
                DataType::Decimal64(precision, scale)
            }
            (_, DataType::Utf8) => DataType::Utf8View,
            (_, DataType::Binary) => DataType::BinaryView,
            _ => leaf.clone(),
        },
    };
    field.clone().with_data_type(data_type).into()
}
