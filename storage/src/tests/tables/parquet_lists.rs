//! The memory that Parquet's lists take.

use parquet::data_type::Int32Type;
use parquet::file::properties::{WriterProperties, WriterVersion};
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::parser::parse_message_type;

use super::*;

/// Lists of these lengths, all in one page, as DuckDB writes them.
fn one_page(version: WriterVersion, lengths: &[usize]) -> Vec<u8> {
    let levels =
        Vec::from_iter(lengths.iter().flat_map(|&length| (0..length).map(|index| i16::from(index > 0))));
    let properties =
        WriterProperties::builder().set_writer_version(version).set_write_batch_size(levels.len());
    let schema = Arc::new(parse_message_type("message m { repeated int32 a; }").unwrap());
    let mut file = SerializedFileWriter::new(Vec::new(), schema, properties.build().into()).unwrap();
    let mut group = file.next_row_group().unwrap();
    let mut column = group.next_column().unwrap().unwrap();
    let (values, definitions) = (vec![7; levels.len()], vec![1; levels.len()]);
    column.typed::<Int32Type>().write_batch(&values, Some(&definitions[..]), Some(&levels[..])).unwrap();
    column.close().unwrap();
    group.close().unwrap();
    file.into_inner().unwrap()
}

#[test]
fn a_page_may_have_many_lists_but_not_a_huge_one() {
    let (home, limits) = (Home::new(), ReadLimits { decompressor_bytes: 2 << 20, ..LIMITS });
    for version in [WriterVersion::PARQUET_1_0, WriterVersion::PARQUET_2_0] {
        let read = |lengths: &[usize]| {
            texts(home.read(
                &input("parquet", ""),
                &home.write("a", one_page(version, lengths)),
                1 << 30,
                limits,
            ))
        };
        let row = format!("{{\"a\":[{}7]}}", "7,".repeat(99));
        assert!(read(&[100; 1500]).unwrap() == vec![row; 1500]);
        let one_huge = [vec![1; 1500], vec![150_000]].concat();
        assert_says(read(&one_huge).map(drop), "a batch of its lists is larger than 2 MiB");
    }
}
