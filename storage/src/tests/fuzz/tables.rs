//! Sound tables for the fuzzer to damage, with what our own writers never make.

use std::sync::Arc;

use parquet::data_type::{ByteArrayType, DataType, Int32Type, Int64Type, Int96, Int96Type};
use parquet::file::metadata::KeyValue;
use parquet::file::properties::{WriterProperties, WriterVersion};
use parquet::file::writer::{SerializedFileWriter, SerializedRowGroupWriter};
use parquet::schema::parser::parse_message_type;

pub const HIVE_TEXT: &str =
    "a\\,\\\nb,1.5,2026-01-02 03:04:05 UTC,\\N\n,,,\n\\N,-1e2,2026-01-02,[{\"x\":NaN}]\n";
pub const PYTHON_JSON: &str = "{\"A\":\"\\u00e9\\n\",\"b\":1e2,\"d\":[{\"x\":-Infinity},null],\"e\":{\"f\":[true,NaN]}}\n{\"c\":\"2026-01-02 03:04 UTC\"}";

/// Parquet as Spark 2 has it, in both versions of pages. It is not compressed, so that damage reaches the decoders.
pub fn legacy_parquet() -> Vec<Vec<u8>> {
    let schema = "message m { required binary a (UTF8); required int64 b (DECIMAL(12,3)); required int96 c;
        repeated group d { required int32 x (DATE); } }";
    let marks = [("org.apache.spark.version", "2.4.8"), ("org.apache.spark.timeZone", "UTC")];
    let write = |version| {
        let properties = WriterProperties::builder()
            .set_writer_version(version)
            .set_dictionary_enabled(version == WriterVersion::PARQUET_1_0)
            .set_key_value_metadata(Some(
                marks.map(|(key, value)| KeyValue::new(key.into(), value.to_owned())).into(),
            ));
        let schema = Arc::new(parse_message_type(schema).unwrap());
        let mut file = SerializedFileWriter::new(Vec::new(), schema, properties.build().into()).unwrap();
        let mut group = file.next_row_group().unwrap();
        write_column::<ByteArrayType>(&mut group, &["one".into(), "once".into()], None);
        write_column::<Int64Type>(&mut group, &[1500, -10], None);
        write_column::<Int96Type>(&mut group, &[Int96::from(vec![1, 2, 2_000_000]); 2], None);
        write_column::<Int32Type>(&mut group, &[-200_000, 1], Some((&[1, 1, 0], &[0, 1, 0])));
        group.close().unwrap();
        file.into_inner().unwrap()
    };
    [WriterVersion::PARQUET_1_0, WriterVersion::PARQUET_2_0].map(write).into()
}

/// `levels` are a repeated column's definition and repetition levels.
fn write_column<T: DataType>(
    group: &mut SerializedRowGroupWriter<Vec<u8>>,
    values: &[T::T],
    levels: Option<(&[i16], &[i16])>,
) {
    let (mut column, (definition, repetition)) = (group.next_column().unwrap().unwrap(), levels.unzip());
    column.typed::<T>().write_batch(values, definition, repetition).unwrap();
    column.close().unwrap();
}
