//! What `--plan` finds in a table's files.

use shufflebox_tests::*;

const HEADER: &str = "region,day,units,price\n";
const ROW: &str = "n,2026-01-02,1,1\n";

fn plan(scratch: &Scratch) -> Cmd {
    shufflebox(["run", "--plan"]).arg(job("sales")).args(["--input", "input"]).dir(scratch.path())
}

/// Asserts that a plan and a run both fail with these words.
#[track_caller]
fn assert_both_fail(files: &[(&str, &str)], flags: &[&str], words: &str) {
    let scratch = Scratch::new();
    for (name, content) in files {
        scratch.write(format!("input/{name}"), content);
    }
    plan(&scratch).args(flags).fails(words);
    scratch.run(job("sales"), "out").args(flags).fails(words);
}

#[test]
fn a_plan_fails_as_the_run_would() {
    let misspelt = format!("region,day,unit,price\n{ROW}");
    let words = r#"cannot read input/a.csv: it has no column "units"; its columns are "region", "day", "unit", "price""#;
    assert_both_fail(&[("a.csv", &misspelt)], &[], words);

    let bad = format!("{HEADER}{ROW}n,2026-01-02,many,1\nn,2026-01-02,few,1\n");
    let files = [("a.csv", &*format!("{HEADER}{ROW}")), ("b.csv", &bad)];
    assert_both_fail(&files, &[], r#"input/b.csv:40: in the column "units", "many" is not of type int"#);
    let words = r#""few" is not of type int. That makes more bad records than the 1 allowed"#;
    assert_both_fail(&files, &["--skip-bad-records", "1"], words);
}

#[test]
fn a_column_that_is_in_no_file_fails_a_plan_and_one_that_is_in_some_does_not() {
    let scratch = Scratch::new();
    scratch.write("input/a.jsonl", r#"{"region":"n","day":"2026-01-02","unit":1,"price":1}"#);
    scratch.write("input/b.jsonl", r#"{"region":"n","day":"2026-01-02","price":1}"#);
    plan(&scratch).fails(r#"no file of the input has the column "units"; the columns of input/a.jsonl are"#);
    scratch.write("input/c.jsonl", r#"{"region":"n","day":"2026-01-02","units":1,"price":1}"#);
    plan(&scratch).ok().saying(r#"warning: the column "units" is missing from rows of input/a.jsonl"#);
}

#[test]
fn a_plan_warns_of_records_that_would_be_skipped() {
    let scratch = Scratch::new();
    scratch.write("input/a.csv", format!("{HEADER}n,2026-01-02,many,1\n{ROW}"));
    let said = plan(&scratch).args(["--skip-bad-records", "1"]).ok();
    said.saying("the job would skip 1 of the records that were checked, such as input/a.csv:23");
}

#[test]
fn a_plan_over_very_many_files_checks_some_and_claims_no_more_than_it_saw() {
    let scratch = Scratch::new();
    for index in 0..3000 {
        scratch.write(format!("input/{index:04}.csv"), "region,day,price\nn,2026-01-02,1\n");
    }
    scratch.write("input/0001.csv", format!("{HEADER}{ROW}"));
    plan(&scratch).ok().saying(r#"the column "units" is in no part of the input that was checked"#);
    scratch.write("input/2999.csv", format!("{HEADER}n,2026-01-02,many,1\n"));
    plan(&scratch).fails("input/2999.csv:23");
}

#[test]
fn a_cluster_checks_a_plan_that_has_no_output() {
    let cluster = Cluster::start(1);
    cluster.write("good/a.csv", format!("{HEADER}{ROW}"));
    cluster.write("bad/a.csv", format!("{HEADER}n,yesterday,1,1\n"));
    let submit = |input| cluster.command(["submit"]).arg(job("sales")).args(["--input", input]);
    assert!(submit("good").arg("--plan").ok().stdout.contains("s0-map-0  good/a.csv:0+40"));
    submit("bad")
        .arg("--plan")
        .fails(r#"bad/a.csv:23: in the column "day", "yesterday" is not of type date"#);
    submit("good").outcome().exited_with(2).saying("give --output");
}
