//! What all table formats share as they are written, and Parquet's page index.

use parquet::arrow::arrow_reader::{ArrowReaderOptions, ParquetRecordBatchReaderBuilder, RowSelector};
use parquet::file::metadata::PageIndexPolicy;

use super::*;

const FORMATS: [&str; 4] = ["csv", "jsonl", "parquet", "avro"];

fn numbered(count: i128) -> Vec<(Vec<u8>, Vec<u8>)> {
    (0..count).map(|n| (key(&[&format!("key {n}")]), encoded(Token::Int(n)))).collect()
}

#[test]
fn the_bytes_do_not_depend_on_how_the_pairs_were_batched() {
    let (home, pairs) = (Home::new(), numbered(5000));
    for format in FORMATS {
        let mut job = home.job(format, "name:text,n:int");
        job.plan.spec.memory = Size::mib(8);
        let [whole, in_pieces] = [pairs.len(), 7].map(|size| {
            let written = job.task(0, |output| pairs.chunks(size).try_for_each(|pairs| write(output, pairs)));
            job.publish(&written.unwrap().files).unwrap();
            std::fs::read(home.path(&format!("out/part-r-00000.{format}"))).unwrap()
        });
        assert!(whole == in_pieces, "{format}");
    }
}

#[test]
fn a_row_that_cannot_be_written_is_named_among_good_ones() {
    let home = Home::new();
    let fine = Token::Timestamp { seconds: 0, nanos: 1 };
    let cases = [
        (&FORMATS[..], "text", Token::Bytes(b"\xff"), "is not UTF-8"),
        (&FORMATS[..], "decimal(3,2)", Token::Decimal("10.00"), "is not of type decimal(3,2)"),
        (&FORMATS[2..], "int", Token::Int(1 << 63), "64 bits"),
        (&FORMATS[2..], "timestamp", fine, "microseconds: round it"),
    ];
    for (formats, kind, bad, fault) in cases {
        let pairs = [("a", Token::Null), ("b", bad), ("c", Token::Null)]
            .map(|(name, token)| (key(&[name]), encoded(token)));
        for format in formats {
            let run = || home.job(format, &format!("name:text,x:{kind}")).run(&pairs);
            assert_says(run(), r#"key b: a pair cannot be written out: in the column "x", "#);
            assert_says(run(), fault);
        }
    }
}

#[test]
fn a_character_may_not_be_split_between_two_rows() {
    let pairs = [b"\xc3", b"\xa9"].map(|half| (Vec::new(), encoded(Token::Text(half))));
    assert_says(Home::new().job("csv", "a:text").run(&pairs), "is not UTF-8");
}

#[test]
fn bytes_are_base64_in_json_whether_declared_or_not() {
    let home = Home::new();
    let mut row = Vec::new();
    let (text, binary) = (Token::Bytes(b"hi"), Token::Bytes(b"\xff\0"));
    for token in [Token::Map(2), Token::Text(b"a"), text, Token::Text(b"b"), Token::Array(1), binary] {
        token.write(&mut row);
    }
    for declared in ["", "a:bytes,b:list<bytes>", "a:any,b:any"] {
        let file = home.job("jsonl", declared).run(&[(Vec::new(), row.clone())]).unwrap();
        assert_eq!(home.text(&file.location.path), "{\"a\":\"aGk=\",\"b\":[\"/wA=\"]}\n", "{declared}");
    }
}

/// Checksums move every page, so this fails unless the index was moved with them.
#[test]
fn parquets_page_index_leads_to_the_right_rows() {
    let home = Home::new();
    let file = home.job("parquet", "name:text,n:int").run(&numbered(50_000)).unwrap();
    let options = ArrowReaderOptions::new().with_page_index_policy(PageIndexPolicy::Required);
    let file = std::fs::File::open(home.path(&file.location.path)).unwrap();
    let reader = ParquetRecordBatchReaderBuilder::try_new_with_options(file, options).unwrap();
    let selection = vec![RowSelector::skip(49_999), RowSelector::select(1)];
    let rows = reader.with_row_selection(selection.into()).build().unwrap().next().unwrap().unwrap();
    assert_eq!(**rows.column(0), arrow_array::StringArray::from(vec!["key 49999"]));
    assert_eq!(**rows.column(1), arrow_array::Int64Array::from(vec![49_999]));
}
