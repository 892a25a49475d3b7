//! The examples `tpch`, `tpch-python`, `tpch-filter` and `dedup`.

use serde_json::{Value, json};
use shufflebox_protocol::api::JobStatus;
use shufflebox_tests::*;
use xtask::peers::{tpch_tables, write_tpch};

use crate::formats::duckdb;

/// Asserts that an example gives each query's columns and rows, in order, as DuckDB does.
fn agrees_with_duckdb(example: &str, scale_factor: f64, queries: &[u32]) {
    let scratch = Scratch::new();
    write_tpch(tpch_tables(5), scale_factor, scratch.path()).unwrap();
    for &query in queries {
        let tables = tpch_tables(query).iter();
        let inputs = tables.clone().map(|table| format!("--named-input={table}={table}"));
        let run = shufflebox(["run", "--output", &format!("q{query}"), "--param", &format!("query={query}")]);
        run.arg(job(example)).args(inputs).dir(scratch.path()).ok();

        let views =
            Vec::from_iter(tables.map(|it| format!("CREATE VIEW {it} AS FROM '{it}/*.parquet';"))).concat();
        let answer = |table: &str| {
            // The last digits of Q1's averages, which are floats, depend on the order of the arithmetic.
            let values =
                if query == 1 { "COLUMNS('^(l|sum|count)_'), round(COLUMNS('^avg_'), 8)" } else { "*" };
            [format!("SELECT column_name FROM (DESCRIBE {table})"), format!("SELECT {values} FROM ({table})")]
                .map(|statement| duckdb(&scratch, &format!("{views} {statement}")))
        };
        let sql = std::fs::read_to_string(root().join(format!("bench/peers/tpch/q{query}.sql"))).unwrap();
        assert!(scratch.output(&format!("q{query}")).counters.output_records > 0, "query {query}");
        assert_eq!(answer(&format!("FROM 'q{query}/*.parquet'")), answer(&sql), "query {query}");
    }
}

#[test]
fn duckdb_and_tpch_agree() {
    agrees_with_duckdb("tpch", 0.05, &[1, 3, 5, 6, 18]);
}

#[test]
fn duckdb_and_tpch_in_python_agree() {
    agrees_with_duckdb("tpch-python", 0.003, &[1, 3]);
}

#[test]
fn dedup_keeps_the_least_id_of_each_cluster_and_shuffles_no_text() {
    let scratch = Scratch::new();
    let text = |seed: usize| Vec::from_iter((0..300).map(|word| format!("w{}x{word}", seed % 40))).join(" ");
    let document = |number: usize| {
        let text =
            if number.is_multiple_of(3) { text(number) + " and a few more words" } else { text(number) };
        json!({"id": format!("doc-{number:03}"), "text": text, "meta": {"n": number}})
    };
    for file in 0..3 {
        let lines =
            (0..200).rev().filter(|number| number % 3 == file).map(|it| format!("{}\n", document(it)));
        scratch.write(format!("input/{file}.txt"), Vec::from_iter(lines).concat());
    }
    let status: JobStatus = scratch.run(job("dedup"), "out").arg("--no-pack").json();
    let lines = scratch.output("out").sorted_lines();
    let kept: Vec<Value> = lines.iter().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert_eq!(kept, Vec::from_iter((0..40).map(document)));
    assert_eq!(status.counters.user["duplicates"], 160);
    assert!(status.counters.map_output_bytes < status.counters.input_bytes / 4);
}

#[test]
fn a_filtered_copy_keeps_its_rows_and_the_precision_of_its_decimals() {
    let scratch = Scratch::new();
    write_tpch(&["lineitem"], 0.005, scratch.path()).unwrap();
    run(job("tpch-filter"), "lineitem", "out").dir(scratch.path()).ok();
    let (copy, kept) = ("FROM 'out/*.parquet'", "FROM 'lineitem/*.parquet' WHERE l_quantity > 5");
    let [copy, kept] =
        [copy, kept].map(|table| duckdb(&scratch, &format!("SELECT typeof(l_tax), * {table} ORDER BY ALL")));
    assert_eq!(copy, kept);
}
