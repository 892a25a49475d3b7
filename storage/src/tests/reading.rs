use std::os::unix::fs::FileExt;

use shufflebox_protocol::plan::Piece;

use super::*;

fn utf16(text: &str) -> Vec<u8> {
    text.encode_utf16().flat_map(u16::to_le_bytes).collect()
}

fn encoded_as(label: &str, format: &str) -> InputPlan {
    InputPlan { encoding: Some(label.into()), ..input(format, "") }
}

/// The plainest possible reader, with the whole file in hand.
fn cut(content: &[u8], terminators: &[&[u8]]) -> Vec<(u64, Vec<u8>)> {
    let (mut records, mut offset, mut record) = (Vec::new(), 0, Vec::new());
    let mut at = if content.starts_with("\u{feff}".as_bytes()) { 3 } else { 0 };
    while at < content.len() {
        if let Some(terminator) = terminators.iter().find(|it| content[at..].starts_with(it)) {
            at += terminator.len();
            records.push((std::mem::replace(&mut offset, at as u64), std::mem::take(&mut record)));
        } else {
            record.push(content[at]);
            at += 1;
        }
    }
    records.extend((!record.is_empty()).then_some((offset, record)));
    records
}

#[test]
fn every_split_size_and_buffer_size_gives_the_same_records() {
    let lines: &[&[u8]] = &[b"\r\n", b"\n", b"\r"];
    let formats = [
        ("lines", Some(lines)),
        ("delimited:by=ab", Some(&[b"ab"])),
        ("delimited:by=aba", Some(&[b"aba"])),
        (r"delimited:by=a\r\n", Some(&[b"a\r\n"])),
        ("key-value:separator=,", None),
        ("fixed:length=3", None),
        ("csv:header=false,multiline=false", None),
        ("csv:header=false", None),
        ("jsonl", None),
        ("raw", None),
    ];
    let home = Home::new();
    for seed in 0..300 {
        let mut random = fastrand::Rng::with_seed(seed);
        let pieces = ["a", "a", "b", "ab", "\n", "\r", "\r\n", ",", "\u{feff}", "{}", "\"a\""];
        let content: String = (0..random.usize(..20)).map(|_| random.choice(pieces).unwrap()).collect();
        let (format, terminators) = formats[seed as usize % formats.len()];
        let (plan, file) = (input(format, ""), home.write("a", &content));
        let whole = home.read(&plan, &file, 1 << 40, LIMITS);
        if let Some(terminators) = terminators {
            let found: Vec<_> = whole.clone().unwrap().into_iter().map(|it| (it.offset, it.value)).collect();
            assert_eq!(found, cut(content.as_bytes(), terminators), "seed {seed}");
        }
        for split_size in 1..=content.len() as u64 {
            for buffer_bytes in [1, 2, 3, random.usize(4..40)] {
                let split = home.read(&plan, &file, split_size, ReadLimits { buffer_bytes, ..LIMITS });
                assert_eq!(split, whole, "seed {seed}, splits of {split_size}, a buffer of {buffer_bytes}");
            }
        }
    }
}

#[test]
fn batches_do_not_depend_on_the_buffer() {
    let home = Home::new();
    let file = home.write("a", (0..40_000).map(|number| format!("line {number}\n")).collect::<String>());
    let batches = |buffer_bytes| {
        let piece = Piece::new("main", &file, 0..file.size);
        let (inputs, split) = ([("main".into(), input("lines", ""))].into(), Split::new(vec![piece]));
        let mut reader = SplitReader::new(
            Arc::new(home.stores.clone()),
            &inputs,
            split.into(),
            ReadLimits { buffer_bytes, ..LIMITS },
        );
        let mut batch = Records::default();
        Vec::from_iter(std::iter::from_fn(|| {
            (reader.next(&mut batch).unwrap() != Read::End).then_some(batch.offsets.len())
        }))
    };
    assert!(batches(1000).len() > 3);
    assert_eq!(batches(1000), batches(1 << 20));
}

#[test]
fn offsets_go_past_4_gib() {
    let (home, start) = (Home::with(&["a"]), 5 << 30);
    let sparse = std::fs::File::create(home.path("a")).unwrap();
    sparse.write_all_at(b"\nfar\n", start).unwrap();
    let file = home.list("a").unwrap().remove(0);
    let piece = Piece::new("main", &file, start - 10..file.size);
    let records = home.read_splits(&input("lines", ""), vec![Split::new(vec![piece])], LIMITS).unwrap();
    assert_eq!(records, [Record { offset: start + 1, key: vec![], value: b"far".into() }]);
}

#[test]
fn the_plain_formats_cut_as_hadoop_does() {
    let home = Home::new();
    let pairs = home.read(&input("key-value", ""), &home.write("a", "k\tv\tw\nalone\n"), 99, LIMITS).unwrap();
    let pairs: Vec<_> = pairs.iter().map(|pair| (&pair.key[..], &pair.value[..])).collect();
    assert_eq!(pairs, [(&b"k"[..], &b"v\tw"[..]), (b"alone", b"")]);
    let fixed = home.values(&input("fixed:length=2", ""), "a", "a\nbcd").unwrap();
    assert_eq!(fixed, ["a\n", "bc", "bad: the last record has 1 bytes, not 2"]);
    assert_eq!(home.values(&input("raw", ""), "a", "").unwrap(), [""]);
    let chunks = home.values(&input("raw", ""), "a", vec![b'x'; 256 << 10]).unwrap();
    assert_eq!(Vec::from_iter(chunks.iter().map(String::len)), [64 << 10; 4]);
}

#[test]
fn other_encodings_become_utf8() {
    let home = Home::new();
    assert_eq!(home.values(&encoded_as("Latin-1", "lines"), "a", b"caf\xe9\n").unwrap(), ["café"]);
    // The second byte of this character is that of `|`.
    assert_eq!(home.values(&encoded_as("gbk", "delimited:by=|"), "a", b"\x81||b").unwrap(), ["亅", "b"]);
    assert_eq!(home.values(&encoded_as("gbk", "lines"), "a", b"\x81\nb").unwrap()[1], "b");
    let file = home.write("a", utf16("\u{feff}上\r\nਊ\n"));
    let records = home.read(&encoded_as("utf-16", "lines"), &file, 1, LIMITS).unwrap();
    assert_eq!(Vec::from_iter(records.iter().map(|it| &it.value[..])), ["上".as_bytes(), "ਊ".as_bytes()]);
}

#[test]
fn an_encoding_that_does_not_fit_is_named() {
    let home = Home::new();
    assert_says(
        home.values(&input("lines", ""), "a", utf16("\u{feff}a")),
        "UTF-16LE mark: give --encoding utf-16le",
    );
    for (encoding, format) in [("gbk", "lines"), ("gbk", "csv"), ("utf-16", "lines")] {
        assert_says(home.values(&encoded_as(encoding, format), "a", "\u{feff}a"), "UTF-8 mark");
    }
    assert_says(home.values(&encoded_as("utf-16", "lines"), "a", b"a\0b"), "not valid UTF-16LE");
    assert_says(crate::input::check(&encoded_as("klingon", "lines")), "not an encoding");
}

#[test]
fn a_record_past_the_limit_is_refused_with_its_place() {
    let (home, limits) = (Home::new(), ReadLimits { record_bytes: 10, buffer_bytes: 4, ..LIMITS });
    home.read(&input("lines", ""), &home.write("a", "0123456789\r\n"), 99, limits).unwrap();
    for tail in ["", "\n", &"x".repeat(10_000)] {
        let file = home.write("a", format!("a\n0123456789x{tail}"));
        assert_says(
            home.read(&input("lines", ""), &file, 1 << 20, limits),
            "a:2: the record is larger than 10",
        );
    }
}

#[test]
fn an_input_that_changes_or_vanishes_fails_by_name() {
    let home = Home::new();
    let file = home.write("logs/a", "one\n");
    home.write("logs/a", "other\n");
    assert_says(home.read(&input("lines", ""), &file, 99, LIMITS), "logs/a changed");
    std::fs::remove_file(home.path("logs/a")).unwrap();
    assert_says(home.read(&input("lines", ""), &file, 99, LIMITS), "logs/a was removed");
}
