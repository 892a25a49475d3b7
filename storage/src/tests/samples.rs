//! Small sound files of each compression and container, with many blocks, for property tests and the fuzzer.
//!
//! The end-to-end tests read files that the real tools wrote.

use std::io::{Read as _, Write};

use fastrand::Rng;

/// `red green\nblue red\n`, twenty times, as the `xz` program wrote it. We have no encoder.
pub const XZ: &[u8] = include_bytes!("../../../tests/cases/xz/input/a.xz");

pub type Compress = fn(&[u8]) -> Vec<u8>;

/// Each with the ending of its files.
pub const CODECS: [(&str, Compress); 8] = [
    ("gz", gzip),
    ("deflate", zlib),
    ("bz2", bzip2),
    ("ZST", zstd),
    ("lz4", lz4_frame),
    ("snappy", snappy_frames),
    ("lz4", |plain| hadoop_blocks(plain, lz4_flex::block::compress)),
    ("snappy", hadoop_snappy),
];

fn read_all(mut encoder: impl std::io::Read) -> Vec<u8> {
    let mut stored = Vec::new();
    encoder.read_to_end(&mut stored).unwrap();
    stored
}

pub fn gzip(plain: &[u8]) -> Vec<u8> {
    read_all(flate2::read::GzEncoder::new(plain, Default::default()))
}

fn zlib(plain: &[u8]) -> Vec<u8> {
    read_all(flate2::read::ZlibEncoder::new(plain, Default::default()))
}

fn bzip2(plain: &[u8]) -> Vec<u8> {
    read_all(bzip2::read::BzEncoder::new(plain, bzip2::Compression::fast()))
}

fn zstd(plain: &[u8]) -> Vec<u8> {
    zstd::bulk::compress(plain, 0).unwrap()
}

fn lz4_frame(plain: &[u8]) -> Vec<u8> {
    let mut encoder = lz4_flex::frame::FrameEncoder::new(Vec::new());
    encoder.write_all(plain).unwrap();
    encoder.finish().unwrap()
}

fn snappy_frames(plain: &[u8]) -> Vec<u8> {
    read_all(b"\xff\x06\0\0sNaPpY".chain(snap::read::FrameEncoder::new(plain)))
}

fn raw_snappy(plain: &[u8]) -> Vec<u8> {
    snap::raw::Encoder::new().compress_vec(plain).unwrap()
}

fn hadoop_snappy(plain: &[u8]) -> Vec<u8> {
    hadoop_blocks(plain, raw_snappy)
}

/// One block, in chunks of 100 bytes.
fn hadoop_blocks(plain: &[u8], compress: Compress) -> Vec<u8> {
    let chunks = plain.chunks(100).map(compress).flat_map(|chunk| [int(chunk.len()), chunk].concat());
    int(plain.len()).into_iter().chain(chunks).collect()
}

fn int(number: usize) -> Vec<u8> {
    (number as u32).to_be_bytes().into()
}

fn random_words(random: &mut Rng) -> String {
    (0..random.usize(..4)).map(|_| random.choice(["a", "é", "\n", "word", "\0"]).unwrap()).collect()
}

/// Hadoop's variable-length numbers, up to 255.
fn vint(number: usize) -> Vec<u8> {
    if number < 128 { vec![number as u8] } else { vec![0x8f, number.try_into().unwrap()] }
}

fn hadoop_text(text: impl AsRef<[u8]>) -> Vec<u8> {
    [&vint(text.as_ref().len()), text.as_ref()].concat()
}

/// A SequenceFile from Text to LongWritable, in a random layout, and its pairs.
pub fn sequence_file(random: &mut Rng) -> (Vec<u8>, Vec<(String, i64)>) {
    let codecs: [(_, Compress); 3] = [("Default", zlib), ("Snappy", hadoop_snappy), ("ZStandard", zstd)];
    let (codec, compress) = random.choice(codecs).unwrap();
    let flags = random.choice([[0, 0], [1, 0], [1, 1]]).unwrap();
    let sync = random.u128(..).to_le_bytes();
    let class = |name: &str| hadoop_text(format!("org.apache.hadoop.io.{name}"));
    let mut file = [b"SEQ\x06".into(), class("Text"), class("LongWritable"), flags.into()].concat();
    file.extend(class(&format!("compress.{codec}Codec")).into_iter().filter(|_| flags[0] == 1));
    file.extend([int(1), hadoop_text("made by"), hadoop_text("a test"), sync.into()].concat());

    let mut all = Vec::new();
    for _ in 0..random.usize(..5) {
        let pairs = Vec::from_iter((0..random.usize(1..4)).map(|_| (random_words(random), random.i64(..))));
        let keys = Vec::from_iter(pairs.iter().map(|(key, _)| hadoop_text(key)));
        let values = Vec::from_iter(pairs.iter().map(|(_, value)| value.to_be_bytes().to_vec()));
        if flags == [1, 1] || random.bool() {
            file.extend([0xff; 4].iter().chain(&sync));
        }
        if flags == [1, 1] {
            let lengths = |items: &[Vec<u8>]| Vec::from_iter(items.iter().flat_map(|item| vint(item.len())));
            let buffers = [lengths(&keys), keys.concat(), lengths(&values), values.concat()];
            file.extend(vint(pairs.len()));
            file.extend(buffers.iter().flat_map(|buffer| hadoop_text(compress(buffer))));
        } else {
            for (key, value) in keys.into_iter().zip(values) {
                let value = if flags[0] == 1 { compress(&value) } else { value };
                file.extend([int(key.len() + value.len()), int(key.len()), key, value].concat());
            }
        }
        all.extend(pairs);
    }
    (file, all)
}

pub fn avro_long(number: i64) -> Vec<u8> {
    let zigzag = ((number << 1) ^ (number >> 63)).cast_unsigned();
    let last = zigzag.checked_ilog2().unwrap_or(0) / 7;
    (0..=last).map(|index| (zigzag >> (7 * index)) as u8 & 0x7f | u8::from(index < last) << 7).collect()
}

pub fn avro_bytes(bytes: impl AsRef<[u8]>) -> Vec<u8> {
    [&avro_long(bytes.as_ref().len() as i64), bytes.as_ref()].concat()
}

/// Each block is given as its number of rows, and those rows encoded.
pub fn avro_container(schema: &str, codec: &str, blocks: &[(i64, Vec<u8>)]) -> Vec<u8> {
    let sync = b"\x9c\x01sync marker\xf3\0\x17";
    let metadata = ["avro.schema", schema, "avro.codec", codec].map(avro_bytes).concat();
    let mut file = [&b"Obj\x01\x04"[..], &metadata, &[0], sync].concat();
    for (rows, plain) in blocks {
        let stored = match codec {
            "deflate" => read_all(flate2::read::DeflateEncoder::new(&plain[..], Default::default())),
            "snappy" => [raw_snappy(plain), crc32fast::hash(plain).to_be_bytes().into()].concat(),
            "zstandard" => zstd(plain),
            _ => plain.clone(),
        };
        file.extend([avro_long(*rows), avro_bytes(stored), sync.into()].concat());
    }
    file
}

/// An Avro file with a random codec, and each row's `id`.
pub fn avro_file(random: &mut Rng) -> (Vec<u8>, Vec<i64>) {
    let schema = r#"{"type":"record","name":"R","fields":[{"name":"tags","type":{"type":"map","values":["null","R"]}},
        {"name":"id","type":"long"},{"name":"p","type":{"type":"bytes","logicalType":"decimal","scale":2}}]}"#;
    let blocks = Vec::from_iter(
        (0..random.usize(..5)).map(|_| Vec::from_iter((0..random.usize(..4)).map(|_| random.i64(..)))),
    );
    let mut row = |&id: &i64| {
        let inner = [&[2, 0][..], &avro_long(7), &avro_bytes([0xff])].concat();
        let tags =
            [&[2][..], &avro_bytes(random_words(random)), if random.bool() { &[0] } else { &inner }, &[0]]
                .concat();
        [tags, avro_long(id), avro_bytes([1, 2])].concat()
    };
    let encoded =
        Vec::from_iter(blocks.iter().map(|ids| (ids.len() as i64, ids.iter().flat_map(&mut row).collect())));
    let codec = random.choice(["null", "deflate", "snappy", "zstandard"]).unwrap();
    (avro_container(schema, codec, &encoded), blocks.concat())
}

pub fn warc_record(headers: &str, block: &[u8]) -> Vec<u8> {
    [format!("WARC/1.1\r\n{headers}Content-Length: {}\r\n\r\n", block.len()).as_bytes(), block, b"\r\n\r\n"]
        .concat()
}

/// The records of a web archive, each with its payload.
pub fn warc_records(random: &mut Rng) -> Vec<(Vec<u8>, String)> {
    let response =
        "WARC-Type: response\r\nWARC-Date: 2026-01-02T03:04:05Z\r\nContent-Type: application/http\r\n";
    let mut records = Vec::new();
    for _ in 0..random.usize(1..5) {
        let inner = String::from_utf8(warc_record("", b"an archive in a payload")).unwrap();
        let payload = if random.bool() { random_words(random) } else { inner };
        let zipped = gzip(payload.as_bytes());
        let chunks =
            zipped.chunks(17).flat_map(|it| [format!("{:x}\r\n", it.len()).as_bytes(), it, b"\r\n"].concat());
        let coded = "HTTP/1.1 200 OK\r\nContent-Encoding: gzip\r\nTransfer-Encoding: chunked\r\n\r\n";
        let record = match random.u8(..3) {
            0 => warc_record("WARC-Type: conversion\r\n", payload.as_bytes()),
            1 => warc_record(response, format!("HTTP/1.0 404 No\nA: b\n c\n\n{payload}").as_bytes()),
            _ => warc_record(response, &Vec::from_iter(coded.bytes().chain(chunks).chain(*b"0\r\n\r\n"))),
        };
        records.push((record, payload));
    }
    records
}
