//! What other tools make of our Parquet output.

use shufflebox_tests::*;

#[test]
fn pyarrow_and_duckdb_can_trust_our_statistics_and_checksums() {
    let scratch = Scratch::new();
    let python = || {
        let script = root().join("tests/python/parquet_output.py");
        Cmd::program(xtask::peers::peers().unwrap().join("python")).arg(script).dir(scratch.path())
    };
    python().arg("write").ok();
    // Little memory makes for several row groups.
    let options = ["--param", "mode=table", "--output-format", "parquet", "--memory", "64MiB"];
    run(job("model"), "in.parquet", "out").dir(scratch.path()).args(options).ok();
    python().args(["statistics", "filters", "checksums"]).ok();
}

#[test]
fn an_output_with_no_columns_takes_those_of_the_input_in_python() {
    let scratch = Scratch::new();
    let python = || {
        let script = root().join("tests/python/passed_columns.py");
        Cmd::program(xtask::peers::peers().unwrap().join("python")).arg(script).dir(scratch.path())
    };
    let copy = |output: &str, format: &str| {
        scratch.run(job("rows-python"), output).args(["--output-format", format])
    };
    python().arg("write").ok();
    copy("out", "parquet").ok();
    python().arg("compare").ok();
    copy("csv", "csv").ok();
    assert!(scratch.output("csv").text().starts_with("small,unsigned,ratio,"));

    python().arg("write_conflict").ok();
    copy("refused", "parquet")
        .fails(r#"the column "small" is int16 in input/a.parquet, and text in input/c.parquet"#);
}
