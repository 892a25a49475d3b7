//! Whole jobs over tables: what the summary says, and how a format is chosen when none is given.

use shufflebox_tests::*;

const TOTALS: &str = "region,units,revenue,last_sale\nn,3,4.50,2026-01-02\n";

/// The test job `rows`, which copies a table. With no `columns` it takes all that there are.
fn rows(scratch: &Scratch, input: &str, output: &str, columns: &str) -> Cmd {
    let declared = ["--param".into(), format!("columns={columns}")];
    run(job("rows-python"), input, output)
        .dir(scratch.path())
        .args(declared.iter().filter(|_| !columns.is_empty()))
}

#[test]
fn the_summary_tells_of_missing_columns_and_blank_rows() {
    let scratch = Scratch::new();
    scratch.write("input/old.csv", "id\n1\n\n2\n");
    scratch.write("input/new.csv", "id,name,ok,ratio,price,day,seen,tags,sizes,origin\n3,x,,,,,,,,\n");
    let copy = |output| scratch.run(job("model"), output).args(["--param", "mode=table", "--no-pack"]);
    let missing = r#"the column "name" is missing from 2 rows, as in input/old.csv, and is null there"#;
    copy("out").ok().saying(missing).saying("passed over 1 blank row of CSV");
    assert_eq!(scratch.output("out").counters.blank_rows, 1);

    scratch.write("input/new.csv", "id,name,ok,ratio,price,day,seen,tags,sizes,orgin\n3,x,,,,,,,,\n");
    copy("misspelt").fails(r#"no file of the input has the column "origin""#).saying("\"orgin\"");
    assert_eq!(files_under(scratch.join("misspelt")), [""; 0]);
}

#[test]
fn a_job_that_cannot_do_without_a_column_is_told_which_file_lacks_it() {
    let scratch = Scratch::new();
    scratch.write("input/a.csv", "region,day,units,price\nn,2026-01-02,1,1\n");
    scratch.write("input/b.csv", "region,day,count,price\nn,2026-01-02,1,1\n");
    let failure = scratch.run(job("sales"), "out").fails("input/b.csv");
    failure.saying(r#"no column "units"; its columns are "region", "day", "count", "price""#);
}

#[test]
fn the_format_follows_the_ending_and_folders_follow_the_file() {
    let scratch = Scratch::new();
    scratch.write("t/region=n/day=2026-01-01/a.tsv", "units\tprice\n1\t1.50\n");
    scratch.write("t/region=n/day=2026-01-02/a.tsv", "units\tprice\n2\t1.50\n");
    let sales = |input, output| run(job("sales"), input, output).dir(scratch.path());
    sales("t/region=n/day=2026-01-01", "out").args(["--input", "t/region=n/day=2026-01-02/a.tsv"]).ok();
    assert_eq!(scratch.output("out").text(), TOTALS);

    scratch.write("t/region=n/b.json", "{}\n");
    sales("t", "mixed").fails("--input-format").saying("b.json").saying("a.tsv");
}

#[test]
fn a_python_job_reads_an_output_back_as_it_was_written() {
    let scratch = Scratch::new();
    scratch.write("input/a.ndjson", r#"{"region":"=NA;","day":"2026-01-02","units":3,"price":1.5}"#);
    let format = "csv:header=false,delimiter=;,spreadsheet=true";
    scratch.run(job("sales"), "totals").args(["--output-format", format, "--compress", "gzip"]).ok();
    rows(&scratch, "totals", "typed", "").ok();
    let typed = "{\"region\":\"=NA;\",\"units\":3,\"revenue\":4.50,\"last_sale\":\"2026-01-02\"}\n";
    assert_eq!(scratch.output("typed").text(), typed);
    rows(&scratch, "totals", "by-name", "units:int").ok();
    assert_eq!(scratch.output("by-name").text(), "{\"units\":3}\n");
}
