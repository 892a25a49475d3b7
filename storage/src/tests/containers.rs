//! Avro, SequenceFiles and web archives.

use fastrand::Rng;
use shufflebox_protocol::format::Compression;

use super::samples::{
    avro_bytes, avro_container, avro_file, avro_long, gzip, sequence_file, warc_record, warc_records,
};
use super::*;
use crate::encoding::key::{write_bool_key, write_float_key, write_int_key};
use crate::encoding::{show_key, write_string_key};

/// Checks every split size against the whole file, and every truncation, and returns the records.
fn read_every_way(home: &Home, plan: &InputPlan, content: &[u8]) -> Vec<Record> {
    let file = home.write("a", content);
    let whole = home.read(plan, &file, 1 << 30, LIMITS).unwrap();
    for split_size in 1..file.size {
        let limits = ReadLimits { buffer_bytes: 1 + split_size as usize % 50, ..LIMITS };
        assert_eq!(home.read(plan, &file, split_size, limits).as_ref(), Ok(&whole), "splits of {split_size}");
    }
    // None of these formats has an end mark, so a cut between two blocks or records leaves a sound file.
    let mut sound_cuts = 0;
    for length in 1..content.len() {
        match home.read(plan, &home.write("a", &content[..length]), 100, LIMITS) {
            Ok(records) => sound_cuts += 1 + usize::from(!whole.starts_with(&records)) * content.len(),
            failed => assert_says(failed, "cannot read a: "),
        }
    }
    assert!(sound_cuts <= 5 * (whole.len() + 1), "{sound_cuts} cuts go unnoticed");
    whole
}

#[test]
fn a_sequence_file_is_the_same_at_every_split_size() {
    let home = Home::new();
    for seed in 0..12 {
        let (content, pairs) = sequence_file(&mut Rng::with_seed(seed));
        let records = read_every_way(&home, &input("sequence", ""), &content);
        let expected = pairs.iter().map(|(text, number)| {
            let mut key = Vec::new();
            write_string_key(text.as_bytes(), true, &mut key);
            (key, encoded(Token::Int((*number).into())))
        });
        assert!(records.into_iter().map(|record| (record.key, record.value)).eq(expected), "seed {seed}");
    }
}

#[test]
fn an_avro_file_is_the_same_at_every_split_size() {
    let home = Home::new();
    for seed in 0..6 {
        let (content, ids) = avro_file(&mut Rng::with_seed(seed));
        let records = read_every_way(&home, &input("avro", "id:int"), &content);
        let expected = ids.iter().map(|id| format!("{{\"id\":{id}}}").into_bytes());
        assert!(records.into_iter().map(|record| record.value).eq(expected), "seed {seed}");
    }
}

#[test]
fn a_web_archive_is_the_same_at_every_split_size_gzipped_or_not() {
    let (home, plan) = (Home::new(), input("warc", "payload:text"));
    for seed in 0..3 {
        let (records, payloads): (Vec<_>, Vec<_>) =
            warc_records(&mut Rng::with_seed(seed)).into_iter().unzip();
        let read = read_every_way(&home, &plan, &records.concat());
        let expected = payloads.iter().map(|payload| serde_json::json!({"payload": payload}));
        let rows = read.iter().map(|row| serde_json::from_slice::<serde_json::Value>(&row.value).unwrap());
        assert!(rows.eq(expected), "seed {seed}");
        let zipped = Vec::from_iter(records.iter().flat_map(|record| gzip(record)));
        assert_eq!(home.read(&plan, &home.write("a", zipped), 9, LIMITS).unwrap(), read);
    }
}

#[test]
fn a_damaged_sync_fails_the_job_at_every_split_size() {
    let (home, mut random) = (Home::new(), Rng::with_seed(2));
    let avro = avro_container(r#""int""#, "null", &[(1, vec![2]), (1, vec![4]), (1, vec![6])]);
    let in_avro = avro.len() - 20;
    let mut sequences = std::iter::repeat_with(|| sequence_file(&mut random).0);
    let (sequence, mark) =
        sequences.find_map(|file| memchr::memmem::rfind(&file, &[0xff; 4]).map(|mark| (file, mark))).unwrap();
    for (format, mut content, at) in [("avro", avro, in_avro), ("sequence", sequence, mark + 9)] {
        content[at] ^= 1;
        let file = home.write("a", content);
        (1..=file.size).for_each(|size| {
            assert_says(home.read(&input(format, ""), &file, size, LIMITS), "a: it is damaged")
        });
    }
}

#[test]
fn scalar_keys_are_encoded_as_the_contract_says() {
    let mut checked = 0;
    for (key, _) in vectors::vectors("keys") {
        let (text, mut written) = (show_key(&key), Vec::new());
        match (key.first(), text.parse(), text.parse()) {
            (Some(0x0c..=0x1c), Ok(number), _) => write_int_key(number, &mut written),
            (Some(0x21), _, Ok(number)) if text != "-0.0" => write_float_key(number, &mut written),
            (Some(0x26 | 0x27), ..) if key.len() == 1 => write_bool_key(text == "true", &mut written),
            _ => continue,
        }
        assert_eq!(written, key, "{text}");
        checked += 1;
    }
    assert!(checked > 10);
}

#[test]
fn avro_values_that_take_no_bytes_or_never_end_are_refused() {
    let (home, limits) = (Home::new(), ReadLimits { record_bytes: 10_000, ..LIMITS });
    let read = |schema, declared, rows, block: &[u8]| {
        let file = home.write("a", avro_container(schema, "deflate", &[(rows, block.into())]));
        home.read(
            &input("avro", declared),
            &file,
            1 << 20,
            ReadLimits { decompressor_bytes: 1 << 20, ..limits },
        )
    };
    let nulls = r#"{"type":"record","name":"R","fields":[
        {"name":"a","type":{"type":"array","items":"null"}},{"name":"b","type":"null"}]}"#;
    for declared in ["a:any", "b:any"] {
        assert_says(read(nulls, declared, 1, &avro_long(1 << 31)), "the record is larger than");
    }
    assert_says(read(r#""null""#, "", 1 << 60, &[]), "it is damaged");
    let endless = r#"{"type":"record","name":"R","fields":[{"name":"a","type":"R"}]}"#;
    assert_says(read(endless, "", 1, &[]), "nested more than 64 deep");
    assert_says(read(r#""bytes""#, "", 1, &avro_bytes(vec![0; 2 << 20])), "raise it with --memory");
}

#[test]
fn avro_dates_in_the_legacy_calendar_keep_their_names() {
    let file = avro_container(r#"{"type":"int","logicalType":"date"}"#, "null", &[(1, avro_long(-719_164))]);
    let read = |file: &[u8]| Home::new().values(&input("avro", ""), "a", file).unwrap();
    assert_eq!(read(&file), [r#"{"value":"0000-12-30"}"#]);
    for mark in [["org.apache.spark.legacyDateTime", ""], ["writer.proleptic", "false"]] {
        let mark = mark.map(avro_bytes).concat();
        assert_eq!(
            read(&[&file[..4], &avro_long(1), &mark, &file[4..]].concat()),
            [r#"{"value":"0001-01-01"}"#]
        );
    }
}

#[test]
fn avro_that_we_write_reads_back_and_is_the_same_each_time() {
    let declared = "k:text,n:int,p:decimal(9,2),at:timestamp,day:date,l:list<map<float>>,s:struct<b:bool,c:struct<d:bytes>>";
    let row = |n: i64| {
        let price = ["-1.28", "1.28", "0.00", "-1234567.89"][n as usize % 4];
        format!(
            r#"{{"k":"a\nb","n":{n},"p":{price},"at":"1969-12-31T23:59:59.000001Z","day":"1500-01-01","l":[{{"x":0.5}},{{}},null],"s":{{"b":true,"c":null}}}}"#
        )
    };
    let (home, pairs) = (Home::new(), Vec::from_iter((0..4000).map(|n| (vec![], value(&row(n))))));
    for compression in [Compression::None, Compression::Gzip, Compression::Zstd] {
        let write = |pairs| {
            let mut job = home.job("avro", declared);
            job.plan.spec.compress = compression;
            job.run(pairs).unwrap()
        };
        assert_eq!(home.read(&input("avro", declared), &write(&[]), 99, LIMITS).unwrap(), []);
        let (file, content) = (write(&pairs), || std::fs::read(home.path("out/part-r-00000.avro")).unwrap());
        let read = home.read(&input("avro", ""), &file, file.size / 5, LIMITS).unwrap();
        assert!(read.iter().map(|it| String::from_utf8_lossy(&it.value)).eq((0..4000).map(row)));
        assert!(read[0].offset < read[3999].offset, "there are several blocks");
        let first = content();
        write(&pairs);
        assert!(content() == first);
    }
    assert_says(home.job("avro", "unit price:int").run(&[]), "Avro cannot name a column \"unit price\"");
    assert_says(home.job("avro", "").run(&[]), "declare its output's columns");
    let fine = [(vec![], value(r#""2026-01-02T03:04:05.000000001Z""#))];
    assert_says(home.job("avro", "at:timestamp").run(&fine), "finer than Avro's microseconds");
}

#[test]
fn a_payload_that_cannot_be_decoded_says_so_and_one_that_is_not_wanted_may_be_huge() {
    let (home, headers) = (Home::new(), "WARC-Target-URI: <http://a/>\r\nContent-Type: application/http\r\n");
    let cut = warc_record(headers, b"HTTP/1.1 200 OK\r\nContent-Encoding: gzip\r\n\r\n\x1f");
    let plan = input("warc", "target_uri:text,http_status:int,payload_encoding:text");
    assert_eq!(
        home.values(&plan, "a", cut).unwrap(),
        [r#"{"target_uri":"http://a/","http_status":200,"payload_encoding":"gzip"}"#]
    );
    let huge = warc_record(headers, &vec![b'x'; 3 * LIMITS.record_bytes]);
    assert_says(home.values(&plan, "a", &huge), "a:0: the record is larger than");
    assert_eq!(home.values(&input("warc", "target_uri:text"), "a", &huge).unwrap().len(), 1);
    let short = "WARC/1.0\r\nContent-Length: 2\r\n\r\nlonger\r\n\r\n";
    assert_says(home.values(&plan, "a", short), "does not end where its Content-Length says");
}

#[test]
fn text_output_refuses_a_line_break_wherever_it_is() {
    let (home, filler) = (Home::new(), (key(&[&"k".repeat(999)]), value("10")));
    for (format, before) in [("text", 0), ("text", 300), (r"text:separator=\n", 1)] {
        let fine = vec![filler.clone(); before];
        home.job(format, "").run(&fine).unwrap();
        for pair in [(key(&["a\nb"]), value("null")), (key(&["a"]), value(r#"[1,"b\r"]"#))] {
            let failed = home.job(format, "").run(&[&fine[..], &[pair], &fine].concat());
            assert_says(failed.clone(), "key a");
            assert_says(
                failed,
                "has a line break, so in text output it would read as more than one record; csv, jsonl",
            );
        }
    }
    home.job("raw", "").run(&[(vec![], value(r#""a\n""#))]).unwrap();
    home.job("text", "").run(&[(vec![], value(r#"{"in JSON":"a\n"}"#))]).unwrap();
}

#[test]
fn a_file_of_no_bytes_has_no_records_unless_it_is_named_as_compressed() {
    let home = Home::new();
    for format in ["avro", "sequence", "parquet", "warc", "csv", "jsonl"] {
        assert_eq!(home.values(&input(format, ""), "a", ""), Ok(Vec::new()), "{format}");
    }
    assert_says(home.values(&input("csv", ""), "a.csv.gz", ""), "it is empty, which no compressed file is");
}

#[test]
fn an_avro_type_with_a_very_long_name_is_refused() {
    let read = |length| {
        let schema =
            format!(r#"{{"type":"fixed","size":1,"name":"F","namespace":"{}"}}"#, "n".repeat(length));
        Home::new().values(&input("avro", ""), "a", avro_container(&schema, "null", &[(1, vec![b'x'])]))
    };
    assert_eq!(read(1022).unwrap().len(), 1);
    assert_says(read(1023), "is longer than 1024 bytes");
}
