//! Files that other tools write at test time, read through the storage crate.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::LazyLock;

use serde_json::Value;
use shufflebox_protocol::column::ColumnType;
use shufflebox_protocol::plan::{InputPlan, StagePlan};
use shufflebox_protocol::spec::JobSpec;
use shufflebox_protocol::units::Size;
use shufflebox_storage::encoding::{ExpansionLimit, show_value};
use shufflebox_storage::input::{Read, ReadLimits, Records, SplitReader};
use shufflebox_storage::listing::{UserPath, list_input};
use shufflebox_storage::{Stores, address, splits};
use shufflebox_tests::handmade::Handmade;
use shufflebox_tests::*;

/// The limits of a container of 32 MiB.
const LIMITS: ReadLimits = ReadLimits {
    record_bytes: 1 << 20,
    expansion: ExpansionLimit(Size::mib(8)),
    buffer_bytes: 1 << 20,
    decompressor_bytes: 8 << 20,
};

static SPARK: LazyLock<PathBuf> = LazyLock::new(|| written_by("spark_tables"));
static ARROW: LazyLock<PathBuf> = LazyLock::new(|| written_by("arrow_tables"));

/// The folder that a script in `tests/python` fills. It is kept until the script or a tool changes, since Spark is slow.
fn written_by(script: &str) -> PathBuf {
    let (bin, path) = (xtask::peers::peers().unwrap(), root().join(format!("tests/python/{script}.py")));
    let recipe =
        [&path, &bin.join("../requirements.txt")].map(|it| std::fs::read_to_string(it).unwrap()).concat();
    let write = |folder: &Path| {
        std::fs::create_dir_all(folder)?;
        let python = bin.join("python");
        let command = Cmd::program(&python).args([&path, folder]).dir(folder);
        command.env("PYSPARK_PYTHON", &python).env("SPARK_LOCAL_IP", "127.0.0.1").ok();
        Ok(())
    };
    xtask::tools::install_once(&script.replace('_', "-"), &recipe, write).unwrap()
}

/// The rows of a file or folder as JSON, or the first fault. `declared` is `name:type,...`.
fn read(path: PathBuf, format: &str, declared: &str) -> Result<Vec<String>, String> {
    let (config, location) = address::resolve(path.to_str().unwrap()).unwrap();
    let stores = Stores::open(&[(location.store.clone(), config)].into()).unwrap();
    let files = block_on(list_input(
        &stores,
        &[UserPath { location, shown: path.display().to_string() }],
        Default::default(),
    ))
    .unwrap()
    .files;
    let columns = match format!("struct<{declared}>").parse() {
        Ok(ColumnType::Struct(columns)) => columns,
        _ => Vec::new(),
    };
    let has_several_files = files.len() > 1;
    let plan =
        InputPlan { format: format.parse().unwrap(), columns, has_several_files, ..InputPlan::default() };
    let spec = JobSpec { split_size: Some(Size(10_000)), ..JobSpec::default() };
    let input = splits::Input { name: "main", plan: &plan, files: &files };
    let (mut rows, mut records) = (Vec::new(), Records::default());
    for split in splits::plan(&[input], &StagePlan::default(), &spec, 1000).unwrap() {
        let mut reader = SplitReader::new(
            Arc::new(stores.clone()),
            &[("main".into(), plan.clone())].into(),
            split.into(),
            LIMITS,
        );
        loop {
            match reader.next(&mut records).map_err(|failure| failure.to_string())? {
                Read::Records => {
                    rows.extend((0..records.offsets.len()).map(|row| show_value(&records.value(row))))
                }
                Read::Bad(bad) => return Err(bad.message),
                Read::End => break,
            }
        }
    }
    Ok(rows)
}

#[track_caller]
fn assert_fails(result: Result<Vec<String>, String>, text: &str) {
    let message = result.map(|rows| rows.len()).unwrap_err();
    assert!(message.contains(text), "{message:?} does not say {text:?}");
}

#[test]
fn a_partitioned_table_from_spark_is_the_same_in_every_format() {
    let declared = "id:int,name:text,ratio:float,price:decimal(9,2),seen:timestamp,day:date,place:text";
    let expected = [
        r#"{"id":1,"name":"a\\\"b, c\\","ratio":"NaN","price":1.50,"seen":"9999-12-31T23:59:59.999Z","day":"2026-01-02","place":"x/y: z"}"#,
        r#"{"id":2,"name":"l\nm","ratio":"-inf","price":-0.01,"seen":"0001-01-01T00:00:00Z","day":"2026-01-02","place":null}"#,
        r#"{"id":3,"name":"","ratio":1e300,"price":null,"seen":null,"day":null,"place":"w"}"#,
        r#"{"id":4,"name":null,"ratio":null,"price":null,"seen":"1969-12-31T23:59:59.500Z","day":null,"place":"w"}"#,
    ];
    for (folder, format) in [
        ("table.parquet", "parquet"),
        ("table.json", "jsonl"),
        ("table.csv", r"csv:escape=\\"),
        ("headerless.csv", r"csv:escape=\\,header=false"),
    ] {
        let mut rows = read(SPARK.join(folder), format, declared).unwrap();
        rows.sort();
        assert_eq!(rows, expected, "{folder}");
    }
    assert_fails(read(SPARK.join("table.csv"), "csv", declared), r"'csv:escape=\\'");
}

#[test]
fn sparks_legacy_layout_of_nested_values_is_read() {
    let expected = r#"{"times":["2500-01-01T00:00:00.000001Z",null],"prices":{"k":1.25},"s":{"at":"1000-01-01T00:00:00Z","tags":["a"]}}"#;
    assert_eq!(read(SPARK.join("nested"), "parquet", "").unwrap(), [expected]);
}

#[test]
fn sparks_legacy_calendar_is_converted_or_refused() {
    let all = "d:date,d_text:date,t:timestamp,t_text:timestamp";
    for (folder, declared) in
        [("legacy-int96", all), ("legacy-micros", all), ("legacy-zoned", "d:date,d_text:date")]
    {
        let rows = read(SPARK.join(folder), "parquet", declared).unwrap();
        assert!(rows.len() > 7000);
        for row in rows.iter().map(|row| serde_json::from_str::<Value>(row).unwrap()) {
            assert_eq!((&row["d"], &row["t"]), (&row["d_text"], &row["t_text"]), "{folder}");
        }
    }
    assert_fails(read(SPARK.join("legacy-zoned"), "parquet", all), "before 1900 in Spark's legacy calendar");
}

#[test]
fn every_codec_and_encoding_of_pyarrow_gives_the_same_rows() {
    let expected = Vec::from_iter((0..3000).map(|n| {
        let (number, items) =
            (if n % 7 == 0 { "null".into() } else { n.to_string() }, vec![format!(r#"{{"k":{n}}}"#); n % 3]);
        let (name, whole, cents, items) = (n % 50, n / 100, n % 100, items.join(","));
        format!(r#"{{"n":{number},"name":"name {name}","price":{whole}.{cents:02},"items":[{items}]}}"#)
    }));
    let names = Vec::from_iter(files_under(&*ARROW).into_iter().filter(|name| name.starts_with("same-")));
    assert_eq!(names.len(), 9);
    for name in names {
        for declared in ["", "n:int,name:text,price:decimal(9,2),items:list<struct<k:int>>"] {
            assert!(read(ARROW.join(&name), "parquet", declared).unwrap() == expected, "{name}");
        }
    }
    assert_eq!(read(ARROW.join("no-rows"), "parquet", "n:int").unwrap(), [""; 0]);
    assert_fails(
        read(ARROW.join("same-v1"), "parquet", "price:decimal(3,2)"),
        r#""10.00" is not of type decimal(3,2)"#,
    );
}

#[test]
fn int96_keeps_both_its_range_and_its_nanoseconds() {
    let expected = [
        r#"{"t":"2023-11-14T22:13:20.123456789Z","m":{"a":"9999-12-31T00:00:00Z"}}"#,
        r#"{"t":"1969-12-31T23:59:59.999999999Z","m":{"b":"0001-01-01T00:00:00Z"}}"#,
    ];
    assert_eq!(read(ARROW.join("int96"), "parquet", "").unwrap(), expected);
}

#[test]
fn the_footers_of_old_writers_hide_no_rows() {
    let expected = read(ARROW.join("names"), "parquet", "").unwrap();
    assert_eq!(expected.len(), 3000);
    for name in ["old-zero-rows", "old-short-chunk", "old-zero-offset", "old-private-field"] {
        assert!(read(ARROW.join(name), "parquet", "").unwrap() == expected, "{name}");
    }
}

#[test]
fn damaged_parquet_fails_by_name() {
    assert_fails(
        read(ARROW.join("flipped"), "parquet", ""),
        "flipped: it is not Parquet that can be read: Page CRC",
    );
    assert_fails(read(ARROW.join("cut"), "parquet", ""), "cut: it is Parquet that is cut short");
    assert_fails(read(ARROW.join("wrong-rows"), "parquet", ""), "a row group has 3000 rows, not 3001");
}

#[test]
fn parquet_that_unpacks_to_more_than_the_memory_is_read_in_steps_or_refused() {
    assert_fails(read(ARROW.join("wide"), "parquet", ""), "--memory, or have the job declare fewer columns");
    assert_eq!(
        read(ARROW.join("wide"), "parquet", "c7:int,c99:int").unwrap()[199],
        r#"{"c7":199,"c99":199}"#
    );
    assert_eq!(read(ARROW.join("repeated"), "parquet", "t:text").unwrap().len(), 300);
}

#[test]
fn parquet_with_1000_text_columns_is_refused_before_it_outgrows_the_container() {
    let cluster = Cluster::start(1);
    cluster.put(ARROW.join("1000-columns"), "in");
    let reader = Handmade::mapping("(call $read_all)").save(&cluster.scratch, "reader");
    let flags = ["--input-format", "parquet", "--memory", "512MiB"];
    let (mut submit, mut peak) = (cluster.submit(reader, "in", "out").args(flags).spawn(), 0);
    // A runner that has taken much memory ends soon after its task, and its peak is lost with it.
    wait_until("the job to end", || {
        let has_ended = !submit.is_running();
        peak = peak.max(cluster.workers[0].peak_memory());
        has_ended
    });
    submit.wait().exited_with(1).saying("--memory, or have the job declare fewer columns");
    assert!(peak < 512 << 20, "{peak}");
}
