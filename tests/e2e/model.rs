//! Each part of the programming model, as a job uses it.

use std::collections::BTreeMap;
use std::fmt::Write;

use shufflebox_tests::*;

/// Runs the test job `model` on `input`, into `out`.
fn model(scratch: &Scratch, mode: &str) -> Cmd {
    scratch.run(job("model"), "out").args(["--param", &format!("mode={mode}")])
}

fn with_input(files: &[(&str, &str)]) -> Scratch {
    let scratch = Scratch::new();
    for (name, content) in files {
        scratch.write(format!("input/{name}"), content);
    }
    scratch
}

fn text_in(output: &Output, folder: &str) -> String {
    String::from_utf8(output.bytes_in(folder)).unwrap()
}

#[test]
fn a_record_knows_its_input_file_offset_and_folders() {
    let scratch = with_input(&[("a b.txt", "one\r\ntwo\n"), ("day=mon/c.txt", "three")]);
    model(&scratch, "places").ok();
    let expected = "main\ta b.txt\t0\t\tone\nmain\ta b.txt\t5\t\ttwo\nmain\tday=mon/c.txt\t0\tmon\tthree\n";
    assert_eq!(scratch.output("out").text(), expected);
}

#[test]
fn a_later_stage_reads_a_named_input_in_its_own_format() {
    let scratch = Scratch::new();
    scratch.write("codes.txt", "fr\nde\nfr\n");
    scratch.write("names.txt", "de\tGermany\nfr\tFrance\nit\tItaly\n");
    let command = shufflebox(["run", "--param", "mode=named-inputs", "--output", "out"]).arg(job("model"));
    let command = command.dir(scratch.path()).args(["--named-input", "codes=codes.txt"]);
    command.fails("names");
    // The summary counts both stages' files, and not the two pairs between the stages.
    command.args(["--named-input", "names=names.txt"]).ok().saying("read     6 records, 39 B");
    let output = scratch.output("out");
    assert_eq!((output.counters.intermediate_records, output.counters.input_bytes), (2, 39));
    assert!(output.counters.intermediate_bytes > 0);
    assert_eq!(output.text(), "de\tGermany\t1\nfr\tFrance\t2\nit\tItaly\n");
    assert_counters_add_up(&output.counters);
}

#[test]
fn a_job_can_be_its_own_record_reader() {
    let large = "\x01\n".repeat(300_000);
    let scratch = with_input(&[("empty", ""), ("head", &large), ("large", &large), ("small", "\x02")]);
    model(&scratch, "raw").ok();
    assert_eq!(
        scratch.output("out").text(),
        "empty\t0\t0\nhead\t3\t12\nlarge\t600000\t3300000\nsmall\t1\t2\n"
    );
    scratch.write("input/faulty", "bad");
    model(&scratch, "raw").arg("--overwrite").fails("faulty: it is bad");
}

#[test]
fn jobs_chain_through_pairs() {
    let scratch = Scratch::new();
    let text = scratch.write("text.txt", "b a b ".repeat(5));
    run(job("wordcount"), text, scratch.join("input"))
        .args(["--output-format", "pairs", "--reducers", "2"])
        .ok();
    model(&scratch, "pairs").ok();
    assert_eq!(scratch.output("out").text(), "5\ta\n10\tb\n");
}

#[test]
fn the_wrong_format_for_a_mapper_is_named() {
    let scratch = with_input(&[("a.txt", "a\tb\n")]);
    model(&scratch, "places")
        .args(["--input-format", "key-value"])
        .fails("it needs lines, fixed or delimited");
}

#[test]
fn a_side_file_is_read_whole_by_range_and_as_records() {
    let scratch = with_input(&[("a.txt", "x\n")]);
    scratch.write("side.txt", "ab;cde;fg");
    model(&scratch, "side-files").fails("--file side=PATH");
    model(&scratch, "side-files").args(["--file", "side=side.txt"]).ok();
    let expected = "whole\t9 of 9\nrange\t;cd\nend\tfg\nrecord\tab\nrecord\tcde\nrecord\tfg\n";
    assert_eq!(scratch.output("out").text(), expected);
}

#[test]
fn tasks_set_up_clean_up_count_and_log() {
    let scratch = with_input(&[("a", "1\n2\n"), ("b", "3\n")]);
    let flags = ["--no-pack", "--logs", "--start-time", "1970-01-01T00:01:00Z"];
    model(&scratch, "tasks").args(flags).ok().saying("mapper 0 starts").saying("mapper 1 starts");
    let output = scratch.output("out");
    assert_eq!(output.text(), "start\t60\nlines\t3\n");
    assert_eq!(output.counters.user, BTreeMap::from([("lines".into(), 3), ("reducers".into(), 1)]));
    for unreadable in ["1969-12-31", "2263-01-01"] {
        model(&scratch, "tasks").args(["--start-time", unreadable]).fails("from 1970 to April 2262");
    }
}

#[test]
fn named_outputs_and_folders_are_committed_with_the_job() {
    let scratch = with_input(&[("log", "mon\tinfo\tup\ntue\terror\tdown\nmon\terror\tslow\n")]);
    model(&scratch, "outputs").args(["--output-format", "text:separator=;"]).ok();
    let output = scratch.output("out");
    assert_eq!(output.text(), "mon;2\ntue;1\n");
    assert_eq!(text_in(&output, "day=mon/"), "up\nslow\n");
    assert_eq!(text_in(&output, "errors/day=tue/level=error/"), "{\"message\":\"down\"}\n");
}

#[test]
fn total_order_in_a_later_stage_is_balanced_on_sorted_and_on_skewed_keys() {
    let sorted: Vec<i64> = (-10_000..10_000).collect();
    let skewed = (0..20_000).map(|n| (n * 7919 % 20_000i64).pow(4)).collect();
    for mut numbers in [sorted, skewed] {
        let lines = |numbers: &[i64]| numbers.iter().map(|number| format!("{number}\n")).collect::<String>();
        let scratch = with_input(&[("numbers", &lines(&numbers))]);
        model(&scratch, "ranges").args(["--reducers", "4", "--split-size", "64KiB"]).ok();
        let output = scratch.output("out");
        numbers.sort_by(|a, b| b.cmp(a));
        assert!(output.text() == lines(&numbers));
        let sizes: Vec<_> =
            output.files.values().map(|part| part.split(|&byte| byte == b'\n').count()).collect();
        assert!(sizes.len() == 4 && sizes.iter().all(|size| (3500..6500).contains(size)), "{sizes:?}");
    }
}

fn one_key(values_in_file: u64, memory: &str) {
    let line = values_in_file.to_string();
    let scratch = with_input(&[("a", &line), ("b", &line)]);
    model(&scratch, "one-key").args(["--no-pack", "--memory", memory]).ok();
    let output = scratch.output("out");
    assert_eq!(
        output.text(),
        format!("key\t{}\t{}\n", 2 * values_in_file, values_in_file * (values_in_file - 1))
    );
    assert_counters_add_up(&output.counters);
}

#[test]
fn one_keys_values_stream_in_input_order() {
    one_key(250_000, "64MiB");
}

#[test]
#[ignore = "stress: 50 million pairs"]
fn one_key_with_50_million_values_fits_256_mib() {
    one_key(25_000_000, "256MiB");
}

#[test]
fn the_combining_table_is_bounded_when_values_own_memory() {
    let scratch = with_input(&[("a", "70000")]);
    model(&scratch, "sets").args(["--memory", "64MiB"]).ok();
    let output = scratch.output("out");
    assert_eq!(output.text(), "140000\n");
    assert_counters_add_up(&output.counters);
}

#[test]
fn a_failure_names_the_record_or_key_and_shows_the_stack() {
    for (fault, message) in
        [("error", "an error of the job's own"), ("panic", "a panic of the job's own"), ("trap", "misbehave")]
    {
        let scratch = with_input(&[("a.txt", &format!("fine\nalso map-{fault} here\nfine\n"))]);
        model(&scratch, "faults").fails("a.txt:5").saying(&format!("also map-{fault} here")).saying(message);
        scratch.write("input/a.txt", format!("a reduce-{fault} z\n"));
        model(&scratch, "faults").fails(&format!("reduce-{fault}")).saying(message);
        assert_eq!(files_under(scratch.join("out")), [""; 0]);
    }
}

#[test]
fn a_skipped_record_contributes_nothing_however_it_failed() {
    let scratch = with_input(&[("a.txt", "a b\nb map-error\nb map-panic\nb map-trap\na\n")]);
    model(&scratch, "faults").args(["--skip-bad-records", "2"]).fails("--skip-bad-records");
    model(&scratch, "faults").args(["--skip-bad-records", "3"]).ok();
    let output = scratch.output("out");
    assert_eq!(output.text(), "a\t2\nb\t1\n");
    assert_eq!(text_in(&output, "words/"), "a\nb\na\n");
    assert_eq!((output.counters.skipped_records, output.counters.user["words"]), (3, 3));
    assert_counters_add_up(&output.counters);
    let listed = text_in(&output, "_skipped/");
    assert!(["map-error", "map-panic", "map-trap"].iter().all(|word| listed.contains(word)), "{listed}");
}

#[test]
fn a_missing_or_malformed_parameter_is_named() {
    let scratch = with_input(&[("a.txt", "a\tb\n")]);
    scratch.run(job("grep"), "out").fails("--param pattern=VALUE");
    scratch.run(job("pagerank"), "out").args(["--param", "rounds=many"]).fails("rounds=many");
}

#[test]
fn weblog_counts_and_keeps_what_it_rejects() {
    let output = Case::named("weblog").run(&job("weblog")).unwrap();
    let counters = &output.counters.user;
    assert_eq!((counters["accepted"], counters["errors"], counters["malformed"]), (19, 5, 2));
    assert_eq!(text_in(&output, "rejected/").lines().count(), 7);
}

#[test]
fn pagerank_runs_as_many_rounds_as_it_is_told() {
    let links = [(0, 1), (0, 2), (1, 2), (2, 0), (3, 2), (3, 4)];
    let text = links.iter().fold(String::new(), |mut text, (from, to)| {
        writeln!(text, "{from}\t{to}").unwrap();
        text
    });
    let scratch = with_input(&[("links", &text)]);
    scratch.run(job("pagerank"), "out").args(["--param", "rounds=3", "--reducers", "2"]).ok();
    let mut ranks = [1.0; 5];
    for _ in 0..3 {
        let share = |from: usize| ranks[from] / links.iter().filter(|link| link.0 == from).count() as f64;
        let gathered =
            |page| links.iter().filter(|link| link.1 == page).map(|link| share(link.0)).sum::<f64>();
        ranks = std::array::from_fn(|page| 0.15 + 0.85 * gathered(page));
    }
    let output = scratch.output("out");
    assert_eq!(output.sorted_lines().len(), ranks.len());
    for (line, expected) in output.sorted_lines().iter().zip(ranks) {
        let rank: f64 = line.split_once('\t').unwrap().1.parse().unwrap();
        assert!((rank - expected).abs() < 1e-12, "{line}, not {expected}");
    }
    assert_counters_add_up(&output.counters);
}

#[test]
fn sales_reads_the_columns_that_it_declares() {
    let csv = "note,price,units,region,day\nx,1.5,2,north,2026-01-02\n,0.25,4,north,2026-01-01\ny,3,1,south,2026-02-03\n";
    let scratch = with_input(&[("sales.csv", csv)]);
    scratch.run(job("sales"), "out").ok();
    let output = scratch.output("out");
    assert_eq!(
        output.text(),
        "region,units,revenue,last_sale\nnorth,6,4.00,2026-01-02\nsouth,1,3.00,2026-02-03\n"
    );
    assert_counters_add_up(&output.counters);
    scratch.write("input/sales.csv", csv.replace(",4,", ",,"));
    scratch.run(job("sales"), "again").fails("sales.csv:53").saying("units");
}
