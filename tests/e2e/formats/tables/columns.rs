//! Tables that cross into a Rust job as typed columns, which it takes by row or by batch.

use shufflebox_tests::*;

const HEADER: &str = "id,ok,wide,ratio,price,day,seen,name,note,size,tags\n";

/// Enough rows for several batches, as CSV output has them. Each column has nulls at a period of its own.
fn lines() -> Vec<String> {
    let line = |id: i128| {
        let fields = [
            (id % 2 == 0).to_string(),
            // One batch has an integer that needs more than 64 bits.
            (if id == 4001 { id << 70 } else { 50 - id }).to_string(),
            format!("{id}.5"),
            format!("-{}.{:02}", id + 1, id % 100),
            format!("{}-03-{:02}", 1900 + id % 200, 1 + id % 28),
            format!("{}-01-02T03:04:05.{:08}1Z", 1500 + id % 1000, id),
            "é".repeat(1 + id as usize % 150),
            format!("note {id}"),
            ["Small", "Large"][id as usize % 2].into(),
            format!("[{}]", id % 256),
        ];
        let fields = fields.iter().zip(3..).map(|(field, period)| if id % period == 0 { "" } else { field });
        format!("{id},{}\n", Vec::from_iter(fields).join(","))
    };
    (0..9000).map(line).collect()
}

fn copy(scratch: &Scratch, by: &str, output: &str) -> Cmd {
    scratch.run(job("columns"), output).args(["--param", &format!("by={by}")])
}

#[test]
fn columns_that_a_job_does_not_know_are_passed_on_unchanged() {
    let scratch = Scratch::new();
    let table = "id,name,price,ok,ratio,day,seen,blob,tags\n\
        1,né,-0.50,true,NaN,1900-03-04,1500-01-02T03:04:05.678Z,AP8=,[1]\n\
        2,,,,-inf,,,,\n";
    let typed = scratch.join("typed");
    run(job("table-c"), scratch.write("t.csv", table), &typed).args(["--output-format", "parquet"]).ok();
    let copy = |job_name, input: &str, by, format, output: &str| {
        let flags = ["--param", by, "--output-format", format];
        run(job(job_name), scratch.join(input), scratch.join(output)).args(flags).ok();
        scratch.output(output)
    };
    copy("columns", "typed", "by=value", "parquet", "copy");
    let expected = copy("table-c", "typed", "by=c", "csv", "expected").text();
    assert_eq!(copy("table-c", "copy", "by=c", "csv", "found").text(), expected);
    assert_eq!(expected.lines().count(), 3);
    let fields = copy("columns", "typed", "by=field", "jsonl", "fields").text();
    assert_eq!(fields.lines().next(), Some(r#"{"price":-0.50,"day":"1900-03-04"}"#));
}

#[test]
fn every_layout_reaches_a_mapper_from_text_and_from_parquet() {
    let (scratch, mut lines) = (Scratch::new(), lines());
    for format in ["csv", "parquet"] {
        let table = HEADER.to_owned() + &lines.concat();
        let source = scratch.write(format!("{format}.csv"), &table);
        let input = scratch.join(format);
        run(job("columns"), source, &input).args(["--output-format", format]).ok();
        for by in ["row", "batch"] {
            let output = format!("{format}-{by}");
            run(job("columns"), &input, scratch.join(&output)).args(["--param", &format!("by={by}")]).ok();
            assert!(scratch.output(&output).text() == table, "{output} differs");
        }
        // Parquet output has integers of 64 bits, and microseconds.
        lines.remove(4001);
        for line in &mut lines {
            if let Some(end) = line.find("1Z,") {
                line.replace_range(end - 8..end, "00000");
            }
        }
    }
}

#[test]
fn a_failure_names_its_row_and_only_that_row_is_skipped() {
    let (scratch, mut lines) = (Scratch::new(), lines());
    scratch.write("input/t.csv", HEADER.to_owned() + &lines.concat());
    let place = format!("t.csv:{}", HEADER.len() + lines[..7000].concat().len());
    lines.remove(7000);
    for by in ["row", "batch"] {
        for fault in ["error=7000", "panic=7000"] {
            let output = format!("{by}-{}", &fault[..5]);
            let copy = || copy(&scratch, by, &output).args(["--param", fault]);
            copy().fails(&place).saying("as asked").saying(r#"record: {"id":7000,"#);
            copy().args(["--skip-bad-records", "1"]).ok();
            assert!(
                scratch.output(&output).text() == HEADER.to_owned() + &lines.concat(),
                "{output} differs"
            );
        }
    }
}

#[test]
fn a_value_that_does_not_fit_its_field_names_its_column_and_row() {
    let faults =
        [("", "id: found null, expected u32 (an Option can hold null)"), ("-1", "id: invalid value")];
    for (id, message) in faults {
        let (scratch, before) = (Scratch::new(), HEADER.to_owned() + &lines()[..50].concat());
        scratch.write("input/t.csv", format!("{before}{id},true,,,,,,,,,\n7,,,,,,,,,,\n"));
        for by in ["row", "batch"] {
            copy(&scratch, by, "out").fails(message).saying(&format!("t.csv:{}", before.len()));
        }
    }
}
