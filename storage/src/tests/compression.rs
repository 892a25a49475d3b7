//! Compressed input, and binary files that are given to a text format.

use std::io::Write;

use shufflebox_protocol::failure::FailureKind;
use shufflebox_protocol::spec::Limit;

use super::samples::{CODECS, XZ, gzip};
use super::*;

fn lines(home: &Home, name: &str, content: &[u8], split_size: u64) -> Result<Vec<u8>> {
    let records = home.read(&input("lines", ""), &home.write(name, content), split_size, LIMITS)?;
    Ok(records.into_iter().flat_map(|record| record.value.into_iter().chain(*b"\n")).collect())
}

/// Each codec's ending, a member, and what that holds.
fn members(seed: u64) -> Vec<(&'static str, Vec<u8>, Vec<u8>)> {
    let mut random = fastrand::Rng::with_seed(seed);
    let plain: String = (0..random.usize(1..40)).map(|_| format!("line {}\n", random.u16(..))).collect();
    let ours =
        CODECS.map(|(extension, compress)| (extension, compress(plain.as_bytes()), plain.clone().into()));
    ours.into_iter().chain([("xz", XZ.into(), "red green\nblue red\n".repeat(20).into())]).collect()
}

#[test]
fn every_member_is_read_once_at_any_split_size_whatever_the_name() {
    let home = Home::new();
    for (seed, (extension, member, plain)) in (0..3).flat_map(members).enumerate() {
        let file = [&member[..], &member].concat();
        for split_size in [seed as u64 + 1, file.len() as u64 / 2, 1 << 20] {
            for name in [&format!("a.{extension}"), "a", "a.txt"] {
                let read = lines(&home, name, &file, split_size);
                assert_eq!(read, Ok(plain.repeat(2)), "{extension} named {name}, in splits of {split_size}");
            }
        }
    }
}

#[test]
fn every_text_format_is_decompressed_by_its_signature() {
    let home = Home::new();
    for format in ["key-value", "delimited:by=1", "csv", "csv:multiline=false", "jsonl"] {
        let plain = if format == "jsonl" { "{\"a\":1}\n" } else { "a,b\n1,2\n" }.repeat(9);
        let read =
            |content: &[u8]| home.read(&input(format, ""), &home.write("a", content), 7, LIMITS).unwrap();
        assert_eq!(read(&gzip(plain.as_bytes())), read(plain.as_bytes()), "{format}");
    }
}

#[test]
fn a_signature_overrules_an_ending() {
    assert_eq!(lines(&Home::new(), "a.zst", &gzip(b"one\n"), 9).unwrap(), b"one\n");
}

#[test]
fn a_file_that_is_cut_anywhere_fails_by_name() {
    let home = Home::new();
    for (extension, member, plain) in members(1) {
        let name = format!("a.{extension}");
        for length in 0..member.len() {
            match lines(&home, &name, &member[..length], 1 << 20) {
                // Snappy's frames have no end mark, so the stream's identifier alone is a whole file.
                Ok(read) => {
                    assert!(member[..length].ends_with(b"sNaPpY") && read.is_empty() && !plain.is_empty())
                }
                failed => assert_says(failed, &format!("cannot read {name}")),
            }
        }
        assert_says(lines(&home, &name, &member[..member.len() - 1], 1 << 20), "it is cut short");
    }
}

#[test]
fn zeros_may_follow_a_member_and_nothing_else_may() {
    let (home, member) = (Home::new(), gzip(b"one\n"));
    let padded = [&member[..], &[0; 200_000], &member, &[0; 3]].concat();
    assert_eq!(lines(&home, "a.gz", &padded, 9).unwrap(), b"one\none\n");
    assert_says(lines(&home, "a.gz", &[&padded[..], b"more text after it\n"].concat(), 9), "not valid gzip");
}

#[test]
fn plain_text_with_the_ending_of_a_compression_is_called_that() {
    for (extension, _) in CODECS {
        assert_says(lines(&Home::new(), &format!("a.{extension}"), b"one\n", 9), "it is plain text");
    }
}

#[test]
fn a_long_window_is_read_if_the_memory_allows_it() {
    let home = Home::new();
    let mut encoder = zstd::Encoder::new(Vec::new(), 1).unwrap();
    encoder.window_log(28).unwrap();
    encoder.write_all(b"one\n").and_then(|()| encoder.flush()).unwrap();
    let long = [zstd::bulk::compress(b"first\n", 0).unwrap(), encoder.finish().unwrap()].concat();
    for (file, needed) in [(home.write("a.zst", long), 256 << 20), (home.write("a.xz", XZ), 9 << 20)] {
        let read = |decompressor_bytes| {
            home.read(&input("lines", ""), &file, 99, ReadLimits { decompressor_bytes, ..LIMITS })
        };
        assert!(read(needed).unwrap().len() >= 2);
        assert_eq!(read(needed / 2).unwrap_err().kind, FailureKind::Limit { limit: Limit::Memory });
        assert_says(read(needed / 2), "raise it with --memory");
    }
}

fn tar() -> Vec<u8> {
    let mut header = [&b"a.txt"[..], &[0; 143], b"        ", &[0; 868]].concat();
    let checksum = format!("{:06o}\0 ", header.iter().map(|&byte| u32::from(byte)).sum::<u32>());
    header.splice(148..156, checksum.bytes());
    header
}

#[test]
fn a_container_is_refused_by_every_piece_saying_what_reads_it() {
    let (home, mut random) = (Home::new(), fastrand::Rng::with_seed(1));
    let written = |format| {
        let file = home.job(format, "a:text").run(&[(key(&["k"]), value("null"))]).unwrap();
        std::fs::read(home.path(&file.location.path)).unwrap()
    };
    let containers = [
        (written("parquet"), "it is Parquet: read it with --input-format parquet"),
        (written("pairs"), "--input-format pairs"),
        (written("avro"), "--input-format avro"),
        (samples::sequence_file(&mut random).0, "--input-format sequence"),
        (include_bytes!("../../../tests/cases/zip-to-a-text-job/input/a.zip").into(), "it is a zip archive"),
        (tar(), "it is a tar archive: unpack it"),
    ];
    for (content, message) in containers {
        for format in ["lines", "key-value", "delimited:by=;", "csv", "jsonl"] {
            assert_says(home.values(&input(format, ""), "a.txt", &content), message);
        }
        let file = home.write("a", &content);
        let piece = shufflebox_protocol::plan::Piece {
            input: "main".into(),
            start: 9,
            end: 20,
            file,
            keep_one_in: 1,
            windows: None,
        };
        assert_says(home.read_splits(&input("lines", ""), vec![Split::new(vec![piece])], LIMITS), message);
    }
    assert_says(lines(&home, "a.tgz", &gzip(&tar()), 9), "under its gzip it is a tar archive");
    assert_says(lines(&home, "a.gz", &gzip(&gzip(b"a")), 9), "under its gzip it is compressed with gzip");
    assert_says(home.values(&input("avro", ""), "a", written("parquet")), "it is not Avro, but Parquet");
    assert_says(home.values(&input("sequence", ""), "a", "one\n"), "SequenceFile, but text");
}

#[test]
fn text_that_starts_like_a_container_is_text() {
    let home = Home::new();
    let starts = "FEA1 PAR1 PARE ORC SEQ Obj PK BZh9 BZh91AY&SY x^ xڀ ARROW1 SBXPAIRS RCF LZIP Rar! 7z ] 12345678DUCK P*M";
    for start in starts.split(' ') {
        for rest in [&b"\n"[..], b"\x01b\x01c\n", b"\tcaf\xe9 au lait\n", &b"ustar  \n".repeat(200)] {
            let content = [start.as_bytes(), rest].concat();
            assert_eq!(lines(&home, "a", &content, 500).as_ref(), Ok(&content), "{}", content.escape_ascii());
        }
    }
    let plan = InputPlan { encoding: Some("utf-16be".into()), ..input("lines", "") };
    assert_eq!(home.values(&plan, "a", b"\0\0\0a\0\0\0\x02\0\n\0b").unwrap(), ["\0a\0\x02", "b"]);
}

#[test]
fn raw_and_fixed_go_by_the_ending_alone() {
    let home = Home::new();
    for format in ["raw", "fixed:length=1"] {
        let read = |name, content: &[u8]| {
            let records = home.read(&input(format, ""), &home.write(name, content), 100, LIMITS).unwrap();
            Vec::from_iter(records.into_iter().flat_map(|record| record.value))
        };
        assert_eq!(read("a", &gzip(b"one")), gzip(b"one"));
        assert_eq!(read("a.tar", &tar()), tar());
        assert_eq!(read("a.tar.gz", &gzip(&tar())), tar());
    }
}

#[test]
fn a_large_file_that_is_compressed_without_an_ending_is_sampled_in_proportion() {
    let (home, plan) = (Home::new(), InputPlan::default());
    let padded = [gzip("line\n".repeat(30_000).as_bytes()), vec![0; 1 << 20]].concat();
    // The size of the second file makes the sample one record in ten.
    let files = [home.write("a", padded), InputFile { size: 79 << 20, ..home.write("b", "") }];
    let mut sample = splits::sample(&[splits::Input { name: "main", plan: &plan, files: &files }], 8, 0);
    sample.iter_mut().for_each(|split| split.pieces.retain(|piece| piece.file.name == "a"));
    assert!(home.read_splits(&plan, sample, LIMITS).unwrap().len().abs_diff(3000) < 200);
}

#[test]
fn data_that_no_format_reads_is_refused_by_what_it_is() {
    let home = Home::new();
    let brotli = |plain: &[u8]| {
        let mut stored = Vec::new();
        brotli::BrotliCompress(&mut &plain[..], &mut stored, &Default::default()).unwrap();
        stored
    };
    let numbers: String = (0..2000).map(|number| format!("{number}\n")).collect();
    let cases: [(&str, &[u8], &str); 7] = [
        ("a", b"\xff\xff\xff\xff\x78\0\0\0\x10\0\0\0\0\0\x0a\0", "it is an Arrow stream"),
        ("a", b"FEA1\0\0\0\0\x01\0\0\0", "it is a Feather file"),
        ("a", b"\x80\x02]q\x00(K\x01K\x02e.", "it is a Python pickle"),
        ("a", b"\x80\x04\x95\x09\x00\x00\x00\x00\x00\x00\x00]\x94(K\x01K\x02e.", "it is a Python pickle"),
        ("a.br", &brotli(b"one\n"), "it is compressed with Brotli"),
        ("a.csv.br", &brotli(numbers.as_bytes()), "it is compressed with Brotli"),
        ("a.lzo_deflate", b"\0\0\0\x04\0\0\0\x08\x15one\n\x11\0\0", "it is compressed with Hadoop's LZO"),
    ];
    for (name, content, message) in cases {
        assert_says(lines(&home, name, content, 1 << 20), message);
        home.values(&input("raw", ""), name, content).unwrap();
    }
    for text in [&b"S\xe3o Paulo\n"[..], b"3 visits\n", b"; a comment\n", numbers.as_bytes()] {
        assert_eq!(lines(&home, "example.com.br", text, 1 << 20).unwrap(), text);
    }
}

#[test]
fn hadoop_blocks_that_are_cut_fail_without_an_ending_too() {
    let home = Home::new();
    for (extension, member, _) in members(1).into_iter().filter(|(_, member, _)| member[0] == 0) {
        for length in 9..member.len() {
            assert!(lines(&home, "a", &member[..length], 1 << 20).is_err(), "{extension} cut at {length}");
        }
    }
    let plan = InputPlan { encoding: Some("utf-16be".into()), ..input("lines", "") };
    let text = Vec::from_iter("to a 北京".encode_utf16().flat_map(u16::to_be_bytes));
    assert_eq!(home.values(&plan, "a", text).unwrap(), ["to a 北京"]);
}

#[test]
fn deflate_whose_bytes_could_be_text_is_decompressed() {
    let stored = b"x\x9c\x0d\xc9\xb1\x01\xc00\x0c\x02\xb0\x9d[<`\x02v\xf2\xffc\xadV\xe9Y5\xb1\x8c\xcb\
        QyF\xc1\xea\xb0\xd2i\xe3\xf0n\xfd?\x8b\xa4\xbb\x9eh\xe2\x03!\xef\x0a-";
    for name in ["a.deflate", "a"] {
        let plain = lines(&Home::new(), name, stored, 9).unwrap();
        assert_eq!(plain, b"2942,65424\n8062,46625\n7230,51514\n3087,54267\n5511,92040\n");
    }
}
