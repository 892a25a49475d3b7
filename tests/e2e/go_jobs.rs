//! The Go SDK. Each component takes seconds to compile, so most tests share the job `modes-go`.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::time::Duration;

use flate2::Crc;
use shufflebox_protocol::api::JobStatus;
use shufflebox_tests::*;

use crate::incremental::reused;

fn run_mode(mode: &str, scratch: &Scratch, output: &str) -> Cmd {
    scratch.run(job("modes-go"), output).args(["--param", &format!("mode={mode}")])
}

fn with_input(content: impl AsRef<[u8]>) -> Scratch {
    let scratch = Scratch::new();
    scratch.write("input/a.txt", content);
    scratch
}

#[test]
fn the_sdk_passes_its_unit_tests() {
    xtask::go::test_sdk().unwrap();
}

#[test]
fn examples_give_the_bytes_of_their_rust_twins() {
    for name in ["flow-rank", "join-map", "visits"] {
        let (case, scratch, twin) = (Case::named(name), Scratch::new(), format!("{name}-go"));
        case.run(&job(&twin)).unwrap().assert_same_as(&case.run(&job(name)).unwrap());
        for format in ["pairs", "parquet"] {
            let [rust, go] = [name, &twin].map(|example| {
                let output = format!("{example}-{format}");
                let command = run(job(example), "input", scratch.join(&output)).dir(case.folder());
                command.args(&case.args).args(["--output-format", format]).ok();
                scratch.output(&output)
            });
            go.assert_same_as(&rust);
        }
    }
}

#[test]
fn word_count_gives_the_bytes_of_its_rust_twin_when_its_table_overflows() {
    // Words of every length up to 40 bytes, with zeros, with bytes that are not UTF-8, and with Unicode's spaces.
    let line = |n: usize| {
        let words = format!("{} {}\0\tcommon\u{a0}word\x0b", n * 7 % 90_000, "x".repeat(n % 40));
        [words.as_bytes(), b"\xff\n"].concat()
    };
    let scratch = with_input((0..200_000).flat_map(line).collect::<Vec<u8>>());
    for name in ["wordcount", "wordcount-sdk-go"] {
        scratch.run(job(name), name).args(["--reducers", "2", "--memory", "32MiB"]).ok();
    }
    let output = scratch.output("wordcount-sdk-go");
    output.assert_same_as(&scratch.output("wordcount"));
    assert_counters_add_up(&output.counters);
}

#[test]
fn a_new_project_passes_its_test_builds_the_same_anywhere_and_reports_its_mistakes() {
    let (scratch, project) = (with_input("b a b\n"), "wordcount sdk");
    let command = |args: &[&str]| shufflebox(args).dir(scratch.path());
    command(&["doctor", "--lang", "go"]).ok();
    command(&["new", project, "--lang", "go"]).ok();
    for task in ["vet", "test"] {
        Cmd::program("go").dir(scratch.join(project)).args([task, "./..."]).ok();
    }
    // The example has the template's source, and its module has this name.
    let example = fs::read(job("wordcount-sdk-go")).unwrap();
    assert!(fs::read(command(&["build", project]).ok().line()).unwrap() == example, "the components differ");
    scratch.run(project, "out").ok();
    assert_eq!(scratch.output("out").text(), "a\t1\nb\t2\n");

    scratch.write(format!("{project}/main.go"), "package main\nbroken(");
    command(&["build", project]).fails("main.go:2");
    scratch.write(format!("{project}/main.go"), "package main\nfunc main() {}\n");
    command(&["build", project]).fails("does not use Shufflebox's SDK");
}

#[test]
fn a_failure_names_its_record_or_key_and_the_authors_code() {
    let fails = |mode, input, place| run_mode(mode, &with_input(input), "out").fails(place);
    fails("numbers", "1\nseven\n", "a.txt:2")
        .saying(r#"parsing "seven""#)
        .saying("main.numbers (modes/main.go:");
    fails("numbers", "1\n22\npanic\n", "a.txt:5")
        .saying("index out of range")
        .saying("main.outOfRange (modes/main.go:");
    fails("numbers", "1\nexit\n4\n", "a.txt:2").saying("the job exited");
    fails("bad-key", "1\nseven\n", "key seven").saying("main.parseKey");
    fails("nonesuch", "1\n", r#"there is no mode "nonesuch""#);
}

#[test]
fn a_skipped_record_leaves_no_pairs_and_no_counts() {
    let scratch = with_input(b"1\nseven\n\xff\npanic\nexit\n22\n");
    run_mode("numbers", &scratch, "out")
        .args(["--skip-bad-records", "4", "--logs"])
        .ok()
        .saying("mapping seven");
    let output = scratch.output("out");
    assert_eq!(output.text(), "sum\t223\n");
    assert_eq!(output.bytes_in("seen/size=2/"), b"a.txt\t21\n");
    assert_eq!(output.bytes_in("seen/size=5/"), b"");
    assert_eq!((output.counters.user["lines"], output.counters.skipped_records), (2, 4));
    assert_counters_add_up(&output.counters);
}

const TABLE_HEADER: &str = "id,name,price,ok,ratio,day,seen,blob,tags,home\n";

/// A row as CSV output has it. Each column has nulls at a period of its own.
fn table_line(id: usize) -> String {
    let fields = [
        format!("né {id}"),
        format!("-{}.{:02}", id / 100, id % 100),
        (id % 2 == 1).to_string(),
        format!("{id}.5"),
        format!("{}-03-04", 1900 + id % 200),
        format!("{}-01-02T03:04:05.678Z", 1500 + id % 1000),
        "AP8=".into(),
        format!("[{id}]"),
        format!(r#""{{""city"":""Oslo"",""zip"":{id}}}""#),
    ];
    let fields =
        fields.iter().zip(3..).map(|(field, period)| if id.is_multiple_of(period) { "" } else { field });
    format!("{id},{}\n", Vec::from_iter(fields).join(","))
}

#[test]
fn rows_arrive_with_their_types_and_a_filter_is_applied() {
    let table = |left_out| {
        TABLE_HEADER.to_owned() + &String::from_iter((0..9000).filter(|&id| id != left_out).map(table_line))
    };
    let scratch = with_input(table(usize::MAX));
    run_mode("table", &scratch, "parquet").args(["--output-format", "parquet"]).ok();
    let copy = run(job("modes-go"), "parquet", "csv").dir(scratch.path());
    copy.args(["--param", "mode=table", "--output-format", "csv"]).ok();
    assert!(scratch.output("csv").text() == table(13), "the copy differs");

    let too_large = with_input(format!("{TABLE_HEADER}1,,,,,,,,,\n9223372036854775808,,,,,,,,,\n"));
    let failed = run_mode("table", &too_large, "out").fails(&format!("a.txt:{}", TABLE_HEADER.len() + 11));
    failed.saying(r#"the column "id": 9223372036854775808 does not fit int"#);
    run_mode("any-table", &scratch, "lines").args(["--input-format", "lines"]).fails("a table's rows");
}

#[test]
fn a_map_gets_all_of_a_rows_columns() {
    for (format, table, expected) in [
        ("csv", "b,a\n1,\n", r#"{"a":null,"b":"1"}"#),
        ("jsonl", r#"{"b": [1, "x"], "a": {"c": 1.5}}"#, r#"{"a":{"c":1.5},"b":[1,"x"]}"#),
    ] {
        let scratch = with_input(table);
        run_mode("any-table", &scratch, "out").args(["--input-format", format]).ok();
        assert_eq!(scratch.output("out").text().trim_end(), expected);
    }
}

#[test]
fn named_inputs_are_combined_partitioned_and_joined_with_a_side_table() {
    let scratch = Scratch::new();
    scratch.write("invoices/a.csv", "customer,amount\n1,10.50\n2,3\n1,0.25\n");
    scratch.write("payments/a.tsv", "1\t0.75\n4\t2\n");
    scratch.write("customers.csv", "id,name\n1,ann\n2,bo\n4,cy\n");
    let join = shufflebox(["run", "--param", "mode=join", "--output", "out"]).arg(job("modes-go"));
    let join =
        join.dir(scratch.path()).args(["--named-input=invoices=invoices", "--named-input=payments=payments"]);
    join.fails("customers");
    join.args(["--file", "customers=customers.csv"]).ok();
    let output = scratch.output("out");
    assert_eq!(output.text(), "name,owes\nbo,3.00\ncy,-2.00\nname,owes\nann,10.00\n");
    assert_eq!(output.bytes_in("ids/"), b"{\"id\":2}\n{\"id\":4}\n{\"id\":1}\n");
    assert_counters_add_up(&output.counters);
}

#[test]
fn raw_files_and_side_files_are_read_whole() {
    let scratch = with_input(vec![0xff; 1_000_000]);
    scratch.write("input/b.txt", "");
    scratch.write("input/c.txt", "x\ny");
    scratch.write("extra", "x".repeat(700_000) + "end");
    run_mode("raw", &scratch, "out").fails("--file extra=PATH");
    run_mode("raw", &scratch, "out").args(["--file", "extra=extra"]).ok();
    assert_eq!(scratch.output("out").text(), "a.txt\t1000000\nb.txt\t0\nc.txt\t3\nend\t700003\n");
}

#[test]
fn a_rust_jobs_pairs_are_read_without_loss() {
    let (scratch, case) = (Scratch::new(), Case::named("flow-rank"));
    let rust = run(job(&case.job), case.folder().join("input"), scratch.join("input"));
    rust.args(["--output-format", "pairs"]).ok();
    run_mode("pairs", &scratch, "out").ok();
    assert_eq!(scratch.output("out").bytes(), fs::read(case.folder().join("expected.txt")).unwrap());
}

#[test]
fn the_clock_and_chance_follow_the_spec() {
    let scratch = with_input("x\n");
    let draw = |output, seed| {
        run_mode("chance", &scratch, output)
            .args(["--seed", seed, "--start-time", "2026-01-02T03:04:05Z"])
            .ok();
        scratch.output(output).text()
    };
    let first = draw("first", "1");
    assert!(first.ends_with("\t2026-01-02T03:04:05Z\t2026-01-02T04:04:00Z\n"), "{first}");
    assert_eq!(draw("again", "1"), first);
    assert_ne!(draw("other", "2"), first);
}

/// Writes lines of random lengths, of which a few have up to `longest` bytes. Returns the output of the mode `pressure`.
fn write_lines(scratch: &Scratch, bytes: usize, longest: usize) -> String {
    let mut file = BufWriter::new(File::create(scratch.write("input/a.txt", "")).unwrap());
    let (mut random, mut sums, mut written) = (fastrand::Rng::with_seed(1), BTreeMap::new(), 0);
    let letters = String::from_iter((0..longest + 1000).map(|_| random.alphabetic()));
    while written < bytes {
        let length = if random.usize(..10_000) == 0 { random.usize(..longest) } else { random.usize(..600) };
        // One key has a quarter of the lines, so that its values span many batches.
        let key = if random.u8(..4) == 0 { 0 } else { random.u32(..100_000) }.to_string();
        let line = format!("{key} {}", &letters[random.usize(..1000)..][..length]);
        let mut checksum = Crc::new();
        checksum.update(line.as_bytes());
        let (count, sum) = sums.entry(key).or_insert((0u64, 0u64));
        (*count, *sum, written) = (*count + 1, *sum + u64::from(checksum.sum()), written + line.len() + 1);
        writeln!(file, "{line}").unwrap();
    }
    file.flush().unwrap();
    sums.iter().map(|(key, (count, sum))| format!("{key}\t{count}\t{sum}\n")).collect()
}

/// One task reads all the input, while a third of the guest's memory is live and long lines fragment the rest.
/// Another run collects all the time.
fn run_under_pressure(bytes: usize, mebibytes: usize) {
    let scratch = Scratch::new();
    let expected = write_lines(&scratch, bytes, (mebibytes << 20) / 80);
    let one_of_each = ["--memory", &format!("{mebibytes}MiB"), "--split-size", "2GiB", "--reducers", "1"];
    for (output, live, eager) in [("full", mebibytes / 7, ""), ("eager", 1, "yes")] {
        let params = [format!("--param=live={live}"), format!("--param=eager={eager}")];
        let command = run_mode("pressure", &scratch, output).args(one_of_each).args(params);
        let status: JobStatus = command.patience(Duration::from_secs(1800)).json();
        assert_eq!(status.stages[0].phases[0].tasks, 1);
        let output = scratch.output(output);
        assert!(output.text() == expected, "the sums differ");
        // No fewer could have freed the input.
        assert!(output.counters.user["collections"] as usize >= bytes / (mebibytes << 19));
        assert_counters_add_up(&output.counters);
    }
}

#[test]
fn the_collector_under_pressure_loses_nothing() {
    run_under_pressure(70_000_000, 64);
}

#[test]
#[ignore = "stress: 1 GB of input"]
fn the_collector_under_pressure_loses_nothing_of_a_gigabyte() {
    run_under_pressure(1_000_000_000, 256);
}

#[test]
fn too_much_live_data_fails_by_the_limit_on_memory() {
    let scratch = Scratch::new();
    write_lines(&scratch, 20_000_000, 1000);
    let hoard = ["--param", "live=100", "--memory", "32MiB", "--split-size", "1GiB"];
    run_mode("pressure", &scratch, "out").args(hoard).fails("--memory");
}

#[test]
fn an_incremental_run_reuses_tasks_that_collected_garbage_but_not_those_that_read_the_clock() {
    let scratch = Scratch::new();
    write_lines(&scratch, 6_000_000, 1000);
    let reused_maps = |mode, day| {
        let flags = ["--incremental", "--param", "live=1", "--start-time", day];
        reused(&run_mode(mode, &scratch, mode).args(flags).json()).0
    };
    assert_eq!((reused_maps("pressure", "2026-01-01"), reused_maps("chance", "2026-01-01")), (0, 0));
    assert!(scratch.output("pressure").counters.user["collections"] > 0);
    assert_eq!((reused_maps("pressure", "2026-01-02"), reused_maps("chance", "2026-01-02")), (2, 0));
}
