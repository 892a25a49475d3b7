//! Looking at data: `head`, `schema`, `--first` and `--output -`.

use std::io::Write;

use serde_json::{Value, json};
use shufflebox_protocol::api::JobStatus;
use shufflebox_tests::*;

use crate::formats::duckdb;

const SALES: &str =
    "region,day,units,price\nnorth,2026-01-02,1,1.50\nsüd,2026-01-03,20,2.25\nnorth,2026-01-04,3,\n";

fn look(scratch: &Scratch, line: &str) -> Cmd {
    shufflebox(line.split(' ')).dir(scratch.path())
}

fn gzip(content: &str) -> Vec<u8> {
    let mut packed = flate2::write::GzEncoder::new(Vec::new(), Default::default());
    packed.write_all(content.as_bytes()).unwrap();
    packed.finish().unwrap()
}

fn types(schema: Cmd) -> String {
    let columns: Vec<Value> = schema.json();
    let column = |it: &Value| {
        format!("{}{}", it["type"].as_str().unwrap(), if it["has_nulls"] == true { "?" } else { "" })
    };
    columns.iter().map(column).collect::<Vec<_>>().join(" ")
}

#[test]
fn head_lines_up_a_table_and_prints_lines_as_they_are() {
    let scratch = Scratch::new();
    scratch.write("sales.csv.gz", gzip(SALES));
    let table = "region  day         units  price\nnorth   2026-01-02      1   1.50\nsüd     2026-01-03     20   2.25\n";
    assert_eq!(look(&scratch, "head sales.csv.gz -n 2").ok().stdout, table);
    assert_eq!(
        look(&scratch, "head sales.csv.gz -n 1 --input-format lines").ok().stdout,
        "region,day,units,price\n"
    );
    assert_eq!(types(look(&scratch, "schema sales.csv.gz")), "text date int float?");

    scratch.write("ids.csv", "zip,phone,long,mixed\n01234,+4412,12345678901234567890123,1\n1,2,3,x\n");
    assert_eq!(types(look(&scratch, "schema ids.csv")), "text text text text");
    scratch.write(
        "events.jsonl",
        "{\"n\":1,\"tags\":[\"a\"],\"at\":{\"x\":1.5}}\n{\"n\":123456789012345678901,\"late\":true}\n",
    );
    assert_eq!(types(look(&scratch, "schema events.jsonl")), "int list<text>? struct<x:float>? bool?");
    assert!(
        look(&scratch, "head events.jsonl --json")
            .ok()
            .stdout
            .contains(r#"{"n": 123456789012345678901, "tags": null"#)
    );
}

#[test]
fn head_reads_no_further_than_it_must_and_names_what_is_wrong() {
    let scratch = Scratch::new();
    scratch.write("t/a.csv", "n\n1\n2\n3,too many\n");
    scratch.write("t/b.csv", b"\x1f\x8b\x08 damaged");
    assert_eq!(look(&scratch, "head t -n 2").ok().stdout, "n\n1\n2\n");
    look(&scratch, "head t -n 3").fails("t/a.csv:6");
    look(&scratch, "head nowhere").fails("nowhere does not exist");
    look(&scratch, "head t -n 10001").fails("at most 10000 rows");
    scratch.write("hostile.csv", "\"a\x1b[2J\",b\n\"x\ny\u{202e}\",1\n");
    let shown = look(&scratch, "head hostile.csv").ok().stdout;
    assert_eq!(shown, "a\\u001b[2J  b\nx\\ny\\u202e  1\n");
}

#[test]
fn a_jobs_output_is_shown_in_every_format_here_and_on_a_cluster() {
    let cluster = Cluster::start(1);
    cluster.write("in.csv", SALES.replace("3,\n", "3,1\n"));
    let expected = json!([{ "region": "north", "units": 4, "revenue": 4.5, "last_sale": "2026-01-04" }]);
    for (format, codec) in [("parquet", "zstd"), ("avro", "none"), ("csv", "gzip"), ("jsonl", "zstd")] {
        // Most of the parts are empty.
        let flags =
            ["--reducers", "9", "--output-format", format, "--compress", codec, "--where", "region=north"];
        cluster.submit(job("sales"), "in.csv", format).args(flags).ok();
        assert_eq!(cluster.command(["fs", "head", format]).json::<Value>(), expected, "{format}");
        assert_eq!(
            types(cluster.command(["fs", "schema", format])),
            "text int decimal(38,2) date",
            "{format}"
        );
        cluster.command(["fs", "get", format]).arg(cluster.scratch.join(format)).ok();
        assert_eq!(look(&cluster.scratch, &format!("head {format}")).json::<Value>(), expected, "{format}");
    }
    cluster.write("words", "to be to\n");
    cluster.submit(job("wordcount"), "words", "pairs").args(["--output-format", "pairs"]).ok();
    let pairs = json!([{ "key": "be", "value": 1 }, { "key": "to", "value": 2 }]);
    assert_eq!(cluster.command(["fs", "head", "pairs"]).json::<Value>(), pairs);
    cluster.command_as(&cluster.add_tenant("other"), ["fs", "head", "pairs"]).fails("does not exist");
}

#[test]
fn duckdbs_parquet_gives_a_python_class_that_reads_it() {
    let scratch = Scratch::new();
    let columns = "1 AS id, 1.25::DECIMAL(9,2) AS price, DATE '2026-01-02' AS day, [1, NULL] AS sizes, {'x': 'y'} AS origin";
    duckdb(
        &scratch,
        &format!("COPY (SELECT {columns}, NULL::TEXT AS \"unit price\") TO 'table' (FORMAT parquet)"),
    );
    assert_eq!(types(look(&scratch, "schema table")), "int decimal(9,2) date list<int> struct<x:text> text?");
    let rust = look(&scratch, "schema table --lang rust").ok().stdout;
    assert!(
        rust.contains("    #[serde(rename = \"unit price\")]\n    unit_price: Option<String>,\n"),
        "{rust}"
    );

    let class = look(&scratch, "schema table --lang python").ok().stdout;
    shufflebox(["new", "reader", "--lang", "python"]).dir(scratch.path()).ok();
    let job = "job = read(\"main\", Record).map(lambda row: repr(row[\"price\"] * row[\"origin\"].x.count(\"y\"))).write()";
    scratch.write("reader/job.py", format!("from shufflebox import read\n{class}\n{job}\n"));
    let printed = look(&scratch, "run reader -i table --input-format parquet -o -").ok().stdout;
    assert_eq!(printed, "Decimal('1.25')\n");
}

#[test]
fn a_job_is_tried_on_the_first_records_and_its_result_printed() {
    let scratch = Scratch::new();
    scratch.write("input/a.txt", "one\ntwo\n");
    scratch.write("input/b.gz", gzip(&"three\n".repeat(100_000)));
    scratch.write("input/c.gz", b"\x1f\x8b\x08 never opened");
    let first = |count: &str, output| {
        scratch.run(job("wordcount"), output).args(["--first", count, "--split-size", "4"])
    };
    assert_eq!(first("1", "-").ok().saying("to stdout").stdout, "one\t1\n");
    assert_eq!(first("5", "-").ok().stdout, "one\t1\nthree\t3\ntwo\t1\n");
    assert_eq!(first("20002", "out").json::<JobStatus>().counters.map_input_records, 20_002);
    assert!(!scratch.join("-").exists());
    first("1", "daily").arg("--incremental").fails("--first");
    first("1", "-").arg("--json").outcome().exited_with(2);

    scratch.write("sales.csv", SALES);
    let sales = |format| {
        run(job("sales"), "sales.csv", "-").dir(scratch.path()).args([
            "--first",
            "2",
            "--output-format",
            format,
        ])
    };
    let csv = sales("csv").args(["--reducers", "4"]).ok().stdout;
    assert_eq!((csv.lines().count(), csv.matches("region").count()), (3, 1), "{csv}");
    assert!(
        sales("parquet")
            .ok()
            .stdout
            .starts_with("region  units  revenue  last_sale\nnorth       1     1.50  2026-01-02\n")
    );
}
