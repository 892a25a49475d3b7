//! Tables, to and from another program.

mod tables;

use shufflebox_tests::*;

/// DuckDB reads a number in JSON through a double, so no decimal here has more than 15 digits.
const TABLE: &str = r#"
SET TimeZone = 'Asia/Kolkata';
CREATE TABLE t (
    id BIGINT, name VARCHAR, ok BOOLEAN, ratio DOUBLE, price DECIMAL(38,2), day DATE, seen TIMESTAMPTZ,
    tags VARCHAR[], sizes MAP(VARCHAR, BIGINT), origin STRUCT(city VARCHAR, costs DECIMAL(38,2)[])
);
INSERT INTO t VALUES
    (-9223372036854775808, e'a, "b"\nç', true, 0.1, 1234567890123.45, '1969-12-31', '1969-12-31 23:59:59.000001Z',
        ['x, y', NULL], MAP {'a': 1, 'b': 2}, {city: 'Oslo', costs: [0.10, -2.00]}),
    (-2, '', false, -1e300, -0.01, '2026-01-02', '2026-01-02 03:04:05+01', [], MAP {}, {city: NULL, costs: []}),
    (-1, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO t (id, name, price) SELECT range, 'row ' || range, range FROM range(5000);
"#;

const TYPES: &str = "{id: 'BIGINT', name: 'VARCHAR', ok: 'BOOLEAN', ratio: 'DOUBLE', price: 'DECIMAL(38,2)', day: 'DATE', \
    seen: 'TIMESTAMPTZ', tags: 'VARCHAR[]', sizes: 'MAP(VARCHAR, BIGINT)', origin: 'STRUCT(city VARCHAR, costs DECIMAL(38,2)[])'}";

/// The rows that the last statement gives, as Python shows them.
#[track_caller]
pub fn duckdb(scratch: &Scratch, sql: &str) -> String {
    let script = "import duckdb, sys\n\
        connection = duckdb.connect(config={'autoinstall_known_extensions': False})\n\
        connection.execute('SET enable_progress_bar = false')\n\
        print(connection.execute(sys.argv[1]).fetchall())";
    Cmd::program(xtask::peers::peers().unwrap().join("python"))
        .args(["-c", script, sql])
        .dir(scratch.path())
        .ok()
        .line()
}

/// In CSV, nested values are JSON both ways.
#[test]
fn duckdb_reads_our_tables_and_we_read_its() {
    let scratch = Scratch::new();
    let with_json =
        "SELECT * REPLACE (to_json(tags) AS tags, to_json(sizes) AS sizes, to_json(origin) AS origin) FROM t";
    let copies = format!(
        "COPY t TO 'in.parquet' (ROW_GROUP_SIZE 2048); COPY t TO 'in.jsonl' (FORMAT json); COPY ({with_json}) TO 'in.csv'"
    );
    duckdb(&scratch, &format!("{TABLE} {copies}"));

    let mut differences = Vec::new();
    for (from, to, compression) in [
        ("parquet", "csv", "gzip"),
        ("csv", "jsonl", "zstd"),
        ("jsonl", "parquet", "zstd"),
        ("parquet", "parquet", "none"),
    ] {
        let out = format!("{from}-to-{to}");
        let copy =
            run(job("model"), format!("in.{from}"), &out).dir(scratch.path()).args(["--param", "mode=table"]);
        copy.args([
            "--input-format",
            from,
            "--output-format",
            to,
            "--compress",
            compression,
            "--split-size",
            "20KiB",
        ])
        .ok();
        let ours = match to {
            "parquet" => format!("FROM read_parquet('{out}/part-*')"),
            "jsonl" => format!("FROM read_json('{out}/part-*', columns = {TYPES})"),
            _ => format!(
                "SELECT * REPLACE (tags::JSON::VARCHAR[] AS tags, sizes::JSON::MAP(VARCHAR, BIGINT) AS sizes, \
                 origin::JSON::STRUCT(city VARCHAR, costs DECIMAL(38,2)[]) AS origin) \
                 FROM read_csv('{out}/part-*', allow_quoted_nulls = false, types = {{price: 'DECIMAL(38,2)'}})"
            ),
        };
        differences.push(format!(
            "SELECT '{out}', id FROM ((FROM t EXCEPT ALL {ours}) UNION ALL ({ours} EXCEPT ALL FROM t))"
        ));
    }
    assert_eq!(duckdb(&scratch, &format!("{TABLE} {}", differences.join(" UNION ALL "))), "[]");
    let types =
        |table| duckdb(&scratch, &format!("{TABLE} SELECT column_name, column_type FROM (DESCRIBE {table})"));
    assert_eq!(types("FROM 'jsonl-to-parquet/part-*.parquet'"), types("t"));
}

#[test]
fn duckdb_and_the_sales_example_agree_in_every_format_with_empty_parts_too() {
    let scratch = Scratch::new();
    let table = "CREATE TABLE t AS SELECT 'region ' || range % 3 AS Region, 'unused' AS note, DATE '2026-01-01' + (range % 40)::INT AS day, \
        (range % 7)::INT AS units, (range / 100)::DECIMAL(9,2) AS price FROM range(3000);";
    duckdb(
        &scratch,
        &format!("{table} COPY t TO 'in.csv'; COPY t TO 'in.jsonl' (FORMAT json); COPY t TO 'in.parquet'"),
    );
    let shown = |query: &str| {
        format!(
            "SELECT region, units::BIGINT, revenue::DECIMAL(18,2), last_sale::DATE FROM ({query}) ORDER BY ALL"
        )
    };
    let totals = "SELECT region, sum(units) AS units, sum(units * price) AS revenue, max(day) AS last_sale FROM t GROUP BY ALL";
    let expected = duckdb(&scratch, &format!("{table} {}", shown(totals)));
    for format in ["csv", "jsonl", "parquet"] {
        let sales = run(job("sales"), format!("in.{format}"), format).dir(scratch.path());
        sales.args(["--input-format", format, "--output-format", format, "--reducers", "5"]).ok();
        assert_eq!(
            duckdb(&scratch, &shown(&format!("FROM '{format}/part-*.{format}'"))),
            expected,
            "{format}"
        );
    }
    let parts = scratch.output("csv").files;
    assert!(
        parts.len() == 5 && parts.values().all(|part| part.starts_with(b"region,units,revenue,last_sale\n"))
    );
}

#[test]
fn a_malformed_row_fails_with_its_place_or_is_skipped() {
    let scratch = Scratch::new();
    scratch.write("input/a.csv", "region,day,units,price\nn,2026-01-02,many,1\nn,2026-01-03,2,1\n");
    scratch.run(job("sales"), "out").fails("input/a.csv:23").saying("\"many\" is not of type int");
    scratch.run(job("sales"), "out").args(["--skip-bad-records", "1"]).ok();
    let output = scratch.output("out");
    assert_eq!(output.text(), "region,units,revenue,last_sale\nn,2,2.00,2026-01-03\n");
    assert_eq!(output.counters.skipped_records, 1);
    assert!(output.bytes_in("_skipped/").starts_with(b"{\"place\":\"input/a.csv:23\""));
}
