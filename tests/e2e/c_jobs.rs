//! The C SDK.

use std::fs;

use serde_json::Value;
use shufflebox_tests::*;
use xtask::shell::root;

#[test]
fn word_count_gives_the_bytes_of_its_rust_twin() {
    let scratch = Scratch::new();
    let lines = (0..60_000).map(|n| format!("w{} a\0b\tcommon\n", n * 7 % 20_000));
    scratch.write("input/a.txt", lines.collect::<String>());
    for name in ["wordcount", "wordcount-c"] {
        scratch.run(job(name), name).args(["--reducers", "2", "--split-size", "256KiB"]).ok();
    }
    let output = scratch.output("wordcount-c");
    output.assert_same_as(&scratch.output("wordcount"));
    assert_counters_add_up(&output.counters);
}

#[test]
fn a_new_project_builds_runs_and_reports_its_mistakes() {
    xtask::examples::c_toolchain().unwrap();
    let scratch = Scratch::new();
    scratch.write("input/a.txt", "b a b\n");
    let command = |args: &[&str]| shufflebox(args).dir(scratch.path());
    command(&["new", "my job", "--lang", "c"]).ok();
    let component = command(&["build", "my job"]).ok().line();
    command(&["build", "my job", "--output", "my job"]).fails("something other than a file");
    scratch.run(component, "out").ok();
    assert_eq!(scratch.output("out").text(), "a\t1\nb\t2\n");
    scratch.write("my job/job.c", "broken(");
    command(&["build", "my job"]).fails("job.c:1");
}

#[test]
fn tuples_are_partitioned_combined_and_counted() {
    let scratch = Scratch::new();
    scratch.write("input/a.txt", "a\nbb\nccc\nab\nb\nzz\n".repeat(20_000));
    let flags = ["--param", "name=C", "--logs", "--sort-buffer", "1MiB", "--split-size", "128KiB"];
    scratch.run(job("modes-c"), "out").args(flags).ok().saying("set up for C");
    let output = scratch.output("out");
    assert_eq!(output.files["part-r-00000"], b"2\tletters\t60000\tzz\n");
    assert_eq!(output.files["part-r-00001"], b"3\tletters\t20000\tccc\n1\tletters\t40000\tb\n");
    assert_eq!(output.counters.user["words"], 120_000);
    assert!(output.counters.combine_input_records > 0);
    assert_counters_add_up(&output.counters);
}

#[test]
fn a_failure_names_its_line_which_can_be_skipped() {
    let scratch = Scratch::new();
    scratch.write("input/a.txt", "ok\nfail\ntrap\n");
    scratch.run(job("modes-c"), "out").fails("a.txt:3").saying("as asked in a.txt");
    scratch.run(job("modes-c"), "out").args(["--skip-bad-records", "2"]).ok();
    let output = scratch.output("out");
    assert_eq!((output.text().as_str(), output.counters.user["words"]), ("2\tletters\t1\tok\n", 1));
}

#[test]
fn a_key_that_fails_as_the_table_drains_is_not_blamed_on_a_later_line() {
    xtask::examples::c_toolchain().unwrap();
    let scratch = Scratch::new();
    scratch.write("input/a.txt", (0..300_000).map(|n| format!("{n}\n")).collect::<String>());
    shufflebox(["new", "job", "--lang", "c"]).dir(scratch.path()).ok();
    let source = r#"
        #include <shufflebox.h>
        static void map(sb_slice line) { sb_emit(sb_bytes(line.data, line.length), sb_int(1)); }
        static sb_item combine(sb_item a, sb_item b) { return sb_int(a.integer + b.integer); }
        static uint32_t partition(sb_item key, uint32_t reducers) {
            if (key.slice.length == 1) sb_fail("too short for %u", reducers);
            return 0;
        }
        static void reduce(sb_item key) { sb_emit(key, sb_int(0)); }
        const sb_job sb_main = {.map = map, .combine = combine, .partition = partition, .reduce = reduce};
    "#;
    scratch.write("job/job.c", source);
    let failed = scratch.run("job", "out").fails("too short");
    assert!(!failed.stderr.contains("a.txt:"), "{}", failed.stderr);
}

#[test]
fn a_pipeline_runs_each_stage_with_its_own_functions() {
    let scratch = Scratch::new();
    scratch.write("input/a.txt", "a\nb\nb\nc\nc\nc\nd\nd\n");
    scratch.write("input/b.txt", "e\nc\nf\nf\nf\n");
    let pipeline = scratch.run(job("pipeline-c"), "out").args(["--no-pack", "--output-format", "csv"]);
    pipeline.ok();
    let output = scratch.output("out");
    let parts = Vec::from_iter(output.files.values().map(|part| String::from_utf8_lossy(part)));
    assert_eq!(parts, ["count,words,last\n4,1,c\n2,2,d\n", "count,words,last\n3,1,f\n1,2,e\n"]);
    // One mapper and one reducer.
    assert_eq!(output.counters.user["census tasks"], 2);
    scratch.write("input/c.txt", "fail\n");
    pipeline.arg("--overwrite").fails("as asked").saying("census");
}

#[test]
fn mistakes_in_a_pipeline_are_named() {
    xtask::examples::c_toolchain().unwrap();
    let scratch = Scratch::new();
    scratch.write("input/a.txt", "a\n");
    let start = "#include <shufflebox.h>\nstatic void map(sb_slice line) { (void)line; }";
    let end = "const sb_job sb_main = {.map = map, .then = &next};";
    for (next, message) in
        [(".then = &next", "the stages form a loop"), (".map = map", "its mapper is map_pair")]
    {
        scratch.write("job/job.c", format!("{start}\nstatic const sb_job next = {{{next}}};\n{end}\n"));
        scratch.run("job", "out").fails(message);
    }
}

const TABLE_HEADER: &str = "id,name,price,ok,ratio,day,seen,blob,tags\n";

/// Enough rows for several batches, as CSV output has them. Each column has nulls at a period of its own.
fn table_lines() -> Vec<String> {
    let line = |id: usize| {
        let fields = [
            format!("né {id}"),
            format!("-{}.{:02}", id / 100, id % 100),
            (id % 2 == 1).to_string(),
            format!("{id}.5"),
            format!("{}-03-04", 1900 + id % 200),
            format!("{}-01-02T03:04:05.678Z", 1500 + id % 1000),
            "AP8=".into(),
            format!("[{id}]"),
        ];
        let fields =
            fields.iter().zip(3..).map(|(field, period)| if id.is_multiple_of(period) { "" } else { field });
        format!("{id},{}\n", Vec::from_iter(fields).join(","))
    };
    (0..9000).map(line).collect()
}

#[test]
fn a_mapper_gets_a_table_as_typed_columns() {
    let (scratch, table) = (Scratch::new(), TABLE_HEADER.to_owned() + &table_lines().concat());
    scratch.write("input/t.csv", &table);
    scratch.run(job("table-c"), "parquet").args(["--output-format", "parquet"]).ok();
    run(job("table-c"), "parquet", "csv").dir(scratch.path()).args(["--output-format", "csv"]).ok();
    assert!(scratch.output("csv").text() == table, "the copy differs");
    let cents: i64 = (0..9000).filter(|id| id % 4 != 0).sum();
    for output in ["parquet", "csv"] {
        let counters = scratch.output(output).counters.user;
        assert_eq!((counters["cents"], counters["nameless"]), (-cents, 3000));
    }
    scratch.run(job("table-c"), "lines").args(["--input-format", "lines"]).fails("map_batch reads tables");
}

#[test]
fn a_job_filters_its_table_by_columns_that_it_does_not_read() {
    xtask::examples::c_toolchain().unwrap();
    let scratch = Scratch::new();
    scratch.write("input/day=1/t.csv", "id,ok\n1,yes\n");
    scratch.write("input/day=2/t.csv", "id,ok\n2,yes\n3,no\n");
    let source = r#"#include <shufflebox.h>
        static void map_batch(const sb_array *columns, size_t rows) {
            for (size_t row = 0; row < rows; row++) sb_emit(sb_get(columns, row), sb_null());
        }
        const sb_job sb_main = {
            .map_batch = map_batch,
            .input_columns = (sb_column[]){{"id", "int"}, {0}},
            .filters = (sb_filter[]){{"day", ">", "1"}, {"ok", "=", "yes"}, {0}},
        };"#;
    scratch.write("job/job.c", source);
    scratch.run("job", "out").ok();
    assert_eq!(scratch.output("out").text(), "2\n");
}

#[test]
fn a_failure_in_a_batch_names_its_row_and_only_that_row_is_skipped() {
    let (scratch, lines) = (Scratch::new(), table_lines());
    let (before, after) = (TABLE_HEADER.to_owned() + &lines[..7000].concat(), lines[7000..].concat());
    for (fault, message) in [
        ("-1,fail", "as asked by -1 in t.csv"),
        ("-1,trap", "unreachable"),
        ("9223372036854775808,wide", r#"the column "id" has a value that is not an integer of 64 bits"#),
    ] {
        scratch.write("input/t.csv", format!("{before}{fault},,,,,,,\n{after}"));
        let copy = scratch.run(job("table-c"), "out").args(["--output-format", "csv", "--overwrite"]);
        copy.fails(&format!("t.csv:{}", before.len())).saying(message);
        copy.args(["--skip-bad-records", "1"]).ok();
        let output = scratch.output("out");
        assert!(output.text() == format!("{before}{after}"), "the copy without {fault} differs");
        assert_eq!((output.counters.skipped_records, output.counters.user["nameless"]), (1, 3000));
    }
}

fn c_bytes(bytes: &[u8]) -> String {
    let escaped: String = bytes.iter().map(|byte| format!("\\{byte:03o}")).collect();
    format!("{{\"{escaped}\", {}}}", bytes.len())
}

fn c_hex(hex: &Value) -> String {
    c_bytes(&hex::decode(hex.as_str().unwrap()).unwrap())
}

/// The initializer of an `sb_item`, from the notation of the vectors.
fn c_item(item: &Value) -> String {
    let wide = |number: i128| {
        format!(".wide = (__int128)((sb_u128){}u << 64 | {}u)", (number >> 64) as u64, number as u64)
    };
    let list = |items: Vec<&Value>| {
        let all: String = items.iter().map(|item| c_item(item) + ", ").collect();
        format!(".items = (sb_item[]){{{all}{{0}}}}, .count = {}", items.len())
    };
    let (kind, content) = match item {
        Value::Null => return "{0}".into(),
        Value::String(_) => ("text", item),
        Value::Array(_) => ("tuple", item),
        _ => item.as_object().unwrap().iter().next().map(|(kind, content)| (kind.as_str(), content)).unwrap(),
    };
    let (text, items) = (|| content.as_str().unwrap(), || content.as_array().unwrap().iter());
    let members = match kind {
        "int" if text().parse::<i64>().is_err() => {
            return format!("{{SB_WIDE, {}}}", wide(text().parse().unwrap()));
        }
        "int" => format!(".integer = (int64_t){}u", text().parse::<i64>().unwrap() as u64),
        "float" => format!(".integer = (int64_t){}u", text().parse::<f64>().unwrap().to_bits()),
        "bool" | "date" => format!(".integer = {content}"),
        "text" => format!(".slice = {}", c_bytes(text().as_bytes())),
        "bytes" => format!(".slice = {}", c_hex(content)),
        "tuple" => list(items().collect()),
        "map" => list(items().flat_map(|pair| [&pair[0], &pair[1]]).collect()),
        "descending" => list(vec![content]),
        "timestamp" => {
            wide(items().fold(0, |sum, part| sum * 1_000_000_000 + i128::from(part.as_i64().unwrap())))
        }
        "decimal" => {
            let scale = text().split_once('.').map_or(0, |(_, decimals)| decimals.len());
            format!(".scale = {scale}, {}", wide(text().replace('.', "").parse().unwrap()))
        }
        other => panic!("no such kind: {other}"),
    };
    format!("{{SB_{}, {members}}}", kind.to_uppercase())
}

/// It emits each vector's number if the item, and what is read from the bytes, both encode to those bytes.
const VECTORS_JOB: &str = r#"
#include <string.h>
#include "codec.h"

static const struct { bool key; sb_item item; sb_slice bytes; } vectors[] = { VECTORS };

static void map(sb_slice line) {
    (void)line;
    // No SDK writes a float of 32 bits, but the host lets one pass.
    sb_item narrow = sb_read_value((sb_slice){"\xca\x3f\xc0\x00\x00", 5}, NULL);
    if (narrow.type != SB_FLOAT || narrow.real != 1.5) sb_fail("a float of 32 bits");
    for (size_t i = 0; i < sizeof vectors / sizeof *vectors; i++) {
        sb_pool pool = NULL;
        sb_slice bytes = vectors[i].bytes;
        sb_item both[] = {vectors[i].item, (vectors[i].key ? sb_read_key : sb_read_value)(bytes, &pool)};
        for (int read = 0; read < 2; read++) {
            sb_buffer to = {0};
            (vectors[i].key ? sb_write_key : sb_write_value)(&to, &both[read]);
            if (to.length != bytes.length || memcmp(to.data, bytes.data, to.length)) sb_fail("vector %zu", i);
        }
        sb_emit(sb_int((int64_t)i), sb_null());
    }
}

const sb_job sb_main = {.map = map};
"#;

#[test]
fn the_sdk_passes_the_vectors() {
    xtask::examples::c_toolchain().unwrap();
    let vectors: Value =
        serde_json::from_slice(&fs::read(root().join("guest-sdk/vectors.json")).unwrap()).unwrap();
    let mut rows = Vec::new();
    for name in ["key", "value"] {
        for vector in vectors[format!("{name}s")].as_array().unwrap() {
            rows.push(format!("{{{}, {}, {}}}", name == "key", c_item(&vector[name]), c_hex(&vector["hex"])));
        }
    }
    let scratch = Scratch::new();
    scratch.write("input/a.txt", "go");
    scratch.write("vectors/job.c", VECTORS_JOB.replace("VECTORS", &rows.join(",\n")));
    scratch.run("vectors", "out").ok();
    assert_eq!(scratch.output("out").sorted_lines().len(), rows.len());
}
