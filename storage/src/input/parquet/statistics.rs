//! What a column's statistics prove about a comparison.
//!
//! A writer records the least and the greatest value of each row group and page. Those bounds are used only where they
//! are known to order values as the comparison does:
//!
//! | Doubt | What is done |
//! |---|---|
//! | Old writers ordered bytes and unsigned numbers as signed | Such bounds count only if the footer names their order |
//! | Arrow before version 4 misordered decimals that are stored as bytes | They are not used |
//! | The greatest text may have been cut short | It proves nothing about a constant that starts with it |
//! | NaN is left out of the bounds, or has spoilt them | `!=` skips no floats, and a bound of NaN is not used |
//! | INT96 has no agreed order | It is not used |
//! | Old dates in a legacy calendar move as they are read | Bounds before 1970 are not used |
//! | The job's type may order values differently, as `text` does numbers | Only conversions that keep order count |

use arrow_schema::{DataType, TimeUnit};
use parquet::arrow::{ProjectionMask, parquet_to_arrow_schema_by_columns};
use parquet::basic::{ColumnOrder, SortOrder, Type as PhysicalType};
use parquet::file::metadata::{FileMetaData, RowGroupMetaData};
use parquet::file::page_index::column_index::ColumnIndexMetaData;
use parquet::file::statistics::Statistics;
use parquet::schema::types::SchemaDescriptor;
use shufflebox_protocol::column::ColumnType;

use crate::encoding::conform::convert_scalar;
use crate::encoding::value::{Token, Tokens, write_decimal};
use crate::input::filter::Predicate;
use crate::input::table::{Calendar, split_seconds};

/// A top-level column that has one plain value in each row.
pub struct FlatColumn {
    /// Its index among the file's primitive columns.
    pub leaf: usize,
    /// The type that holds its values unchanged.
    pub kind: ColumnType,
    stored: DataType,
}

impl FlatColumn {
    /// The file's column at a position. None if it is nested, or of a rare type.
    pub fn at(file: &SchemaDescriptor, position: usize) -> Option<Self> {
        use DataType::*;
        let leaf = (0..file.num_columns()).find(|&leaf| file.get_column_root_idx(leaf) == position)?;
        let inferred =
            parquet_to_arrow_schema_by_columns(file, ProjectionMask::leaves(file, [leaf]), None).ok()?;
        let stored = inferred.fields().first()?.data_type().clone();
        let kind = match stored {
            Boolean => ColumnType::Bool,
            Int8 | Int16 | Int32 | Int64 | UInt8 | UInt16 | UInt32 | UInt64 => ColumnType::Int,
            Float32 | Float64 => ColumnType::Float,
            Decimal128(_, scale @ 0..=38) => ColumnType::Decimal { precision: 38, scale: scale as u8 },
            Date32 => ColumnType::Date,
            Timestamp(..) => ColumnType::Timestamp,
            Utf8 => ColumnType::Text,
            Binary => ColumnType::Bytes,
            _ => return None,
        };
        Some(Self { leaf, kind, stored })
    }
}

/// A bound, as the file stores it.
#[derive(Clone, Copy)]
enum Bound<'a> {
    Bool(bool),
    Int32(i32),
    Int64(i64),
    Float(f64),
    Bytes(&'a [u8]),
}

/// A comparison on a flat column, to be tried on that column's statistics.
pub struct BoundsTest {
    pub column: FlatColumn,
    predicate: Predicate,
    /// The type that the column is read as.
    wanted: ColumnType,
    /// Whether bounds in the order of the column's type can be used.
    trusts_bounds: bool,
    /// Whether that order is the signed one, which the footer's deprecated fields have too.
    is_signed: bool,
    is_legacy_calendar: bool,
}

impl BoundsTest {
    pub fn new(
        file: &FileMetaData,
        calendar: Calendar,
        column: FlatColumn,
        wanted: &ColumnType,
        predicate: Predicate,
    ) -> Self {
        let descriptor = file.schema_descr().column(column.leaf);
        let physical = descriptor.physical_type();
        let is_bytes = matches!(physical, PhysicalType::BYTE_ARRAY | PhysicalType::FIXED_LEN_BYTE_ARRAY);
        let is_signed = !is_bytes && descriptor.sort_order() != SortOrder::UNSIGNED;
        let is_ordered = match file.column_order(column.leaf) {
            ColumnOrder::TYPE_DEFINED_ORDER(_) | ColumnOrder::IEEE_754_TOTAL_ORDER => true,
            ColumnOrder::UNDEFINED => is_signed,
            ColumnOrder::INT96_TIMESTAMP_ORDER | ColumnOrder::UNKNOWN => false,
        };
        // Decimals of varying length are rare, and several writers have compared them as plain bytes.
        let is_misordered = is_bytes
            && matches!(column.kind, ColumnType::Decimal { .. })
            && (physical == PhysicalType::BYTE_ARRAY || is_by_old_arrow(file));
        Self {
            trusts_bounds: is_ordered && !is_misordered && keeps_order(&column.kind, wanted),
            column,
            predicate,
            wanted: wanted.clone(),
            is_signed,
            is_legacy_calendar: calendar.is_legacy(),
        }
    }

    /// Whether any row of the group could pass.
    pub fn may_pass_in_group(&self, group: &RowGroupMetaData) -> bool {
        let Some(statistics) = group.column(self.column.leaf).statistics() else { return true };
        if group.num_rows() > 0 && statistics.null_count_opt() == Some(group.num_rows() as u64) {
            return false;
        }
        if statistics.is_min_max_deprecated() && !self.is_signed {
            return true;
        }
        macro_rules! bounds {
            ($values:expr, $bound:expr) => {
                [$values.min_opt(), $values.max_opt()].map(|value| value.map($bound))
            };
        }
        let bounds = match statistics {
            Statistics::Boolean(values) => bounds!(values, |&it| Bound::Bool(it)),
            Statistics::Int32(values) => bounds!(values, |&it| Bound::Int32(it)),
            Statistics::Int64(values) => bounds!(values, |&it| Bound::Int64(it)),
            Statistics::Float(values) => bounds!(values, |&it| Bound::Float(it.into())),
            Statistics::Double(values) => bounds!(values, |&it| Bound::Float(it)),
            Statistics::ByteArray(values) => bounds!(values, |it| Bound::Bytes(it.data())),
            Statistics::FixedLenByteArray(values) => bounds!(values, |it| Bound::Bytes(it.data())),
            Statistics::Int96(_) => return true,
        };
        self.may_pass_between(bounds, statistics.max_is_exact())
    }

    /// Whether any of a page's `rows` rows could pass.
    pub fn may_pass_in_page(&self, index: &ColumnIndexMetaData, page: usize, rows: usize) -> bool {
        if index.is_null_page(page) {
            // Some writers mark a page as null just because they have no bounds for it, so the null count must agree.
            return index.null_counts().and_then(|counts| counts.get(page)) != Some(&(rows as i64));
        }
        macro_rules! bounds {
            ($values:expr, $bound:expr) => {
                [$values.min_value(page), $values.max_value(page)].map(|value| value.map($bound))
            };
        }
        let bounds = match index {
            ColumnIndexMetaData::BOOLEAN(values) => bounds!(values, |&it| Bound::Bool(it)),
            ColumnIndexMetaData::INT32(values) => bounds!(values, |&it| Bound::Int32(it)),
            ColumnIndexMetaData::INT64(values) => bounds!(values, |&it| Bound::Int64(it)),
            ColumnIndexMetaData::FLOAT(values) => bounds!(values, |&it| Bound::Float(it.into())),
            ColumnIndexMetaData::DOUBLE(values) => bounds!(values, |&it| Bound::Float(it)),
            ColumnIndexMetaData::BYTE_ARRAY(values) | ColumnIndexMetaData::FIXED_LEN_BYTE_ARRAY(values) => {
                bounds!(values, Bound::Bytes)
            }
            ColumnIndexMetaData::INT96(_) => return true,
        };
        self.may_pass_between(bounds, false)
    }

    fn may_pass_between(&self, bounds: [Option<Bound>; 2], is_max_exact: bool) -> bool {
        let ([Some(min), Some(max)], true) = (bounds, self.trusts_bounds) else { return true };
        if let (Bound::Bytes(min), Bound::Bytes(max), ColumnType::Text | ColumnType::Bytes) =
            (min, max, &self.column.kind)
        {
            // The bounds are not converted to text, since a truncated bound may end within a character.
            let may_be_cut = !is_max_exact && self.predicate.comparison.value.as_bytes().starts_with(max);
            return may_be_cut || self.predicate.may_pass_between(Token::Bytes(min), Token::Bytes(max));
        }
        let (Some(min), Some(max)) = (self.as_read(min), self.as_read(max)) else { return true };
        let (Ok(min), Ok(max)) = (Tokens(&min).peek(), Tokens(&max).peek()) else { return true };
        self.predicate.may_pass_between(min, max)
    }

    /// The MessagePack that a row would have if the bound were its value.
    fn as_read(&self, bound: Bound) -> Option<Vec<u8>> {
        let (mut stored, mut converted) = (Vec::new(), Vec::new());
        let token = match (bound, &self.column.stored) {
            (Bound::Bool(value), _) => Token::Bool(value),
            (Bound::Float(value), _) => Token::Float(value),
            (_, &DataType::Decimal128(_, scale)) => {
                write_decimal(bound.signed()?, scale as u8, &mut stored);
                Tokens(&stored).peek().ok()?
            }
            (_, DataType::Date32 | DataType::Timestamp(..))
                if self.is_legacy_calendar && bound.signed()? < 0 =>
            {
                return None;
            }
            (Bound::Int32(days), DataType::Date32) => Token::Date(days),
            (Bound::Int64(ticks), DataType::Timestamp(unit, _)) => {
                let decimals = match unit {
                    TimeUnit::Second => 0,
                    TimeUnit::Millisecond => 3,
                    TimeUnit::Microsecond => 6,
                    TimeUnit::Nanosecond => 9,
                };
                let (seconds, nanos) = split_seconds(ticks, decimals);
                Token::Timestamp { seconds, nanos }
            }
            (Bound::Int32(value), DataType::UInt32) => Token::Int(value.cast_unsigned().into()),
            (Bound::Int64(value), DataType::UInt64) => Token::Int(value.cast_unsigned().into()),
            (_, DataType::Int32 | DataType::Int64) => Token::Int(bound.signed()?),
            // The decoder truncates these types to their width, so an out-of-range bound says nothing of the values
            // read.
            (Bound::Int32(value), DataType::Int8) => Token::Int(i8::try_from(value).ok()?.into()),
            (Bound::Int32(value), DataType::Int16) => Token::Int(i16::try_from(value).ok()?.into()),
            (Bound::Int32(value), DataType::UInt8) => Token::Int(u8::try_from(value).ok()?.into()),
            (Bound::Int32(value), DataType::UInt16) => Token::Int(u16::try_from(value).ok()?.into()),
            _ => return None,
        };
        convert_scalar(token, &self.wanted, &mut converted).ok().map(|()| converted)
    }
}

impl Bound<'_> {
    /// The bound as a signed integer. Bytes are big-endian.
    fn signed(self) -> Option<i128> {
        match self {
            Self::Int32(value) => Some(value.into()),
            Self::Int64(value) => Some(value.into()),
            Self::Bytes([first, rest @ ..]) if rest.len() < 16 => Some(
                rest.iter().fold(first.cast_signed().into(), |number, &byte| number << 8 | i128::from(byte)),
            ),
            _ => None,
        }
    }
}

/// Whether values that are in order as `stored` are still in order once they are converted to `wanted`.
fn keeps_order(stored: &ColumnType, wanted: &ColumnType) -> bool {
    use ColumnType::*;
    matches!(
        (stored, wanted),
        (_, Any)
            | (Bool, Bool)
            | (Int | Float | Decimal { .. }, Int | Float | Decimal { .. })
            | (Date | Timestamp, Date | Timestamp | LocalTimestamp)
            | (Text | Bytes, Text | Bytes)
    )
}

/// Whether the writer is Arrow's C++ library from before version 4, or the `parquet-cpp` that it grew from.
fn is_by_old_arrow(file: &FileMetaData) -> bool {
    let writer = file.created_by().unwrap_or_default();
    let major = || writer.split_once(" version ")?.1.split('.').next()?.parse::<u32>().ok();
    writer.starts_with("parquet-cpp") && major().is_none_or(|major| major < 4)
}
