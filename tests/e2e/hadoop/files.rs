//! Compressed files and containers as Hadoop, Spark and Python's libraries write them, by the scripts in `tests/python`.

use std::fs;
use std::path::Path;
use std::sync::Arc;

use shufflebox_protocol::failure::Result;
use shufflebox_protocol::plan::InputPlan;
use shufflebox_protocol::spec::JobSpec;
use shufflebox_protocol::store::{InputFile, StoreConfig};
use shufflebox_protocol::units::Size;
use shufflebox_storage::Stores;
use shufflebox_storage::encoding::{ExpansionLimit, show_key, show_value};
use shufflebox_storage::input::{Read, ReadLimits, RecordKind, Records, SplitReader};
use shufflebox_storage::splits;
use shufflebox_tests::*;

const ROWS: usize = 3000;

fn python(scratch: &Scratch) -> Cmd {
    Cmd::program(xtask::peers::peers().unwrap().join("python")).dir(scratch.path())
}

fn model(scratch: &Scratch, mode: &str, input: &str, format: &str, output: &str) -> Cmd {
    let command = run(job("model"), input, output).dir(scratch.path());
    command.args(["--param", &format!("mode={mode}"), "--input-format", format])
}

/// A file's records as text, read in seven splits by the engine's reader. No one job could take all their types.
fn read(path: &Path, name: &str, format: &str) -> Result<Vec<String>> {
    let stores = Stores::open(&[("local".into(), StoreConfig::Caller)].into())?;
    let entry = block_on(stores.get("local")?.stat(&path.to_str().unwrap()[1..]))?.unwrap();
    let file = InputFile { name: name.into(), ..entry.to_input("local", name) };
    let plan = InputPlan { format: format.parse().unwrap(), ..InputPlan::default() };
    let spec = JobSpec { split_size: Some(Size(file.size / 7 + 1)), ..JobSpec::default() };
    let input = splits::Input { name: "main", plan: &plan, files: &[file] };
    let bytes = 16 << 20;
    let limits = ReadLimits {
        record_bytes: bytes,
        expansion: ExpansionLimit(Size::mib(16)),
        buffer_bytes: bytes,
        decompressor_bytes: bytes,
    };
    let (mut all, mut batch) = (Vec::new(), Records::default());
    for split in splits::plan(&[input], &Default::default(), &spec, 99)? {
        let mut reader = SplitReader::new(
            Arc::new(stores.clone()),
            &[("main".into(), plan.clone())].into(),
            split.into(),
            limits,
        );
        while let stop @ (Read::Records | Read::Bad(_)) = reader.next(&mut batch)? {
            assert_eq!(stop, Read::Records, "{}", path.display());
            let values = (0..batch.offsets.len()).map(|index| (index, batch.value(index)));
            all.extend(values.map(|(index, value)| match reader.source().kind {
                RecordKind::Pairs => format!("{}: {}", show_key(batch.keys.get(index)), show_value(&value)),
                RecordKind::Rows => show_value(&value),
                _ => String::from_utf8_lossy(&value).into(),
            }));
        }
    }
    Ok(all)
}

/// The records of all the data files in a folder. They must be the same when the files have no endings.
fn read_folder(folder: &Path, format: &str) -> Vec<String> {
    let names = files_under(folder).into_iter().filter(|name| !name.starts_with(['.', '_']));
    let records = names.flat_map(|name| {
        let records = read(&folder.join(&name), &name, format).unwrap();
        // An empty file in Hadoop's block framing is four zeros, which say nothing without an ending.
        if fs::read(folder.join(&name)).unwrap() != [0; 4] {
            assert!(
                read(&folder.join(&name), "a", format).unwrap() == records,
                "{}/{name}",
                folder.display()
            );
        }
        records
    });
    records.collect()
}

/// There must be `count` entries in `folder`, and `read` must find `expected` in each.
fn check_each(folder: &Path, count: usize, expected: &[String], read: impl Fn(&Path) -> Vec<String>) {
    let paths: Vec<_> = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).collect();
    assert_eq!(paths.len(), count);
    for path in paths {
        let found = read(&path);
        assert!(
            found == expected,
            "{} has {} records, from {:?}",
            path.display(),
            found.len(),
            found.first()
        );
    }
}

fn text_lines() -> Vec<String> {
    (0..ROWS).map(|number| format!("line {number}")).chain(["long".repeat(5000)]).collect()
}

/// Has the job `model` write two rows as Avro, to `ours.avro`.
fn write_our_avro(scratch: &Scratch, compression: &str) {
    let full = r#"{"id":-1,"name":"a\nb","ok":true,"ratio":0.5,"price":-1.28,"day":"1969-12-31",
        "seen":"2026-01-02T03:04:05.000006Z","tags":["x",null],"sizes":{"k":1},"origin":{"city":"Oslo","costs":[1.28]}}"#;
    scratch.write("rows", format!("{}\n{{\"id\":2}}\n", full.replace('\n', "")));
    model(scratch, "table", "rows", "jsonl", "ours")
        .args(["--output-format", "avro", "--compress", compression])
        .ok();
    fs::copy(scratch.join("ours/part-m-00000.avro"), scratch.join("ours.avro")).unwrap();
}

#[test]
fn spark_hadoop_and_avro_in_java() {
    let scratch = Scratch::new();
    write_our_avro(&scratch, "zstd");
    python(&scratch).arg(root().join("tests/python/write_with_spark.py")).ok();
    assert_eq!(fs::read_to_string(scratch.join("ours.json")).unwrap(), r#"[[-1, "a\nb"], [2, "None"]]"#);

    check_each(&scratch.join("text"), 5, &text_lines(), |folder| read_folder(folder, "lines"));
    let pairs = Vec::from_iter((0..ROWS).map(|number| format!("{number:0100}: {number}")));
    check_each(&scratch.join("sequence"), 8, &pairs, |folder| read_folder(folder, "sequence"));
    let rows = Vec::from_iter((0..ROWS).map(|number| format!(r#"{{"s":"{number:030}","n":{number}}}"#)));
    check_each(&scratch.join("avro"), 9, &rows, |file| read(file, "a", "avro").unwrap());

    for (class, values) in [
        ("Boolean", "true false"),
        ("Int", "-2147483648 255"),
        ("Long", "-9223372036854775808 1099511627776"),
        ("VInt", "-113 -112 127 128"),
        ("VLong", "-9223372036854775808 9223372036854775807"),
        ("Float", "-0.5"),
        ("Double", "1e300"),
        ("Bytes", "by\0tes"),
    ] {
        let expected = Vec::from_iter(values.split(' ').map(|value| format!("{value}: {value}")));
        assert_eq!(read_folder(&scratch.join("writables").join(class), "sequence"), expected);
    }
    assert_eq!(read_folder(&scratch.join("writables/Map"), "sequence"), [r#"(): {"a":{"1":0.5}}"#]);

    model(&scratch, "pairs", "sequence/BLOCK-Snappy", "sequence", "out").args(["--reducers", "1"]).ok();
    assert!(
        scratch.output("out").text().lines().eq((0..ROWS).map(|number| format!("{number}\t{number:0100}")))
    );
}

#[test]
fn fastavro_warcio_and_pyarrow() {
    let scratch = Scratch::new();
    python(&scratch).arg(root().join("tests/python/write_with_libraries.py")).ok();
    check_each(&scratch.join("text"), 6, &text_lines(), |folder| read_folder(folder, "lines"));
    for name in ["LZMA", "Arrow", "ORC", "ORC.zlib", "tar", "tar.xz"] {
        let message = read(&scratch.join("foreign").join(name), "a", "lines").unwrap_err().message;
        let (_, cause) = message.split_once(": ").unwrap();
        assert!(cause.contains(name.split('.').next().unwrap()) && cause.contains("first"), "{message}");
    }

    let types = format!(
        r#"{{"bool":true,"int":-2147483648,"float":0.5,"enum":"B","again":"A","union":[null,1,"a"],"map":{{"k":1.5}},
        "recursive":{{"next":{{"next":null}}}},"date":"0001-01-01","time":"01:02:03.000004",
        "millis":"1969-12-31T23:59:59.999Z","micros":"9999-12-31T00:00:00Z","nanos":"1969-12-31T23:59:59.999999999Z",
        "local":"1969-12-31T23:59:59.999Z","decimal":-0.05,"wide":{}.5,"uuid":"00000000-0000-0000-0000-000000000001",
        "duration":{{"months":1,"days":2,"milliseconds":3}}}}"#,
        "9".repeat(44)
    );
    assert_eq!(read(&scratch.join("types.avro"), "a", "avro").unwrap(), [types.replace([' ', '\n'], "")]);

    model(&scratch, "pages", "crawl", "warc", "pages").ok();
    let pages = ["200\ttext/html\t\t<p>plain", "200\t\t\tzipped", "200\t\t\tbrotli", "\t\tfra\tcafé"];
    let pages = pages
        .iter()
        .zip(1..)
        .map(|(page, number)| format!("http://a/{number}\t2026-01-02T03:04:05Z\t{page}\n"));
    assert_eq!(scratch.output("pages").text(), pages.collect::<String>().repeat(2));
}

#[test]
fn fastavro_reads_our_avro_and_a_job_reads_it_back() {
    let scratch = Scratch::new();
    write_our_avro(&scratch, "gzip");
    let script = "import fastavro, json; [print(json.dumps([*row.values()], default=str)) for row in fastavro.reader(open('ours.avro', 'rb'))]";
    assert_eq!(
        Vec::from_iter(python(&scratch).args(["-c", script]).ok().stdout.lines()),
        [
            r#"[-1, "a\nb", true, 0.5, "-1.28", "1969-12-31", "2026-01-02 03:04:05.000006+00:00", ["x", null], {"k": 1}, {"city": "Oslo", "costs": ["1.28"]}]"#,
            "[2, null, null, null, null, null, null, null, null, null]"
        ]
    );
    for (input, format) in [("ours", "avro"), ("rows", "jsonl")] {
        model(&scratch, "table", input, format, format).args(["--output-format", "jsonl"]).ok();
    }
    assert_eq!(scratch.output("avro").text(), scratch.output("jsonl").text());
    model(&scratch, "table", "ours", "avro", "text")
        .args(["--output-format", "text"])
        .fails("has a line break");
}
