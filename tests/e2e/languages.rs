//! Jobs in Python and JavaScript.

mod javascript_builds;
mod javascript_datasets;
mod javascript_runtime;

use std::fs;
use std::io::Write;

use flate2::Compression;
use flate2::write::GzEncoder;
use shufflebox_protocol::api::JobStatus;
use shufflebox_tests::*;

struct Language {
    /// As `--lang` takes it, and as its examples' names end.
    name: &'static str,
    source: &'static str,
    /// How a stack shows the line of the job `modes` that rejects a number.
    rejecting_frame: &'static str,
}

const PYTHON: Language =
    Language { name: "python", source: "job.py", rejecting_frame: "File \"job.py\", line 18, in number" };
const JAVASCRIPT: Language =
    Language { name: "js", source: "job.js", rejecting_frame: "at number (number.ts:4)" };

macro_rules! in_both_languages {
    ($($test:ident)*) => {
        mod python {
            $(#[test] fn $test() { super::$test(&super::PYTHON) })*
        }
        mod javascript {
            $(#[test] fn $test() { super::$test(&super::JAVASCRIPT) })*
        }
    };
}

in_both_languages! {
    examples_give_the_bytes_of_their_rust_twins
    a_new_project_runs_is_built_once_and_reports_its_mistakes
    an_exception_arrives_with_its_line_and_its_record
    a_skipped_record_leaves_only_its_log
    a_rust_jobs_pairs_are_read_without_loss
    the_host_combines_spills
    a_combiner_leaves_one_value_across_maps
    raw_files_and_side_files_are_read_whole
    rows_arrive_with_their_types
    a_stages_filter_is_applied_with_the_command_lines
    the_clock_and_chance_follow_the_spec
}

impl Language {
    fn run(&self, mode: &str, scratch: &Scratch, output: &str) -> Cmd {
        scratch.run(job(&format!("modes-{}", self.name)), output).args(["--param", &format!("mode={mode}")])
    }
}

fn with_input(content: impl AsRef<[u8]>) -> Scratch {
    let scratch = Scratch::new();
    scratch.write("input/a.txt", content);
    scratch
}

fn examples_give_the_bytes_of_their_rust_twins(language: &Language) {
    for name in ["wordcount", "flow-rank", "join-map", "visits"] {
        let (rust, twin) = (job(name), job(&format!("{name}-{}", language.name)));
        for case in Case::all().iter().filter(|case| case.job == name) {
            if let (Some(expected), Some(found)) = (case.run(&rust), case.run(&twin)) {
                found.assert_same_as(&expected);
            }
        }
    }
}

fn a_new_project_runs_is_built_once_and_reports_its_mistakes(language: &Language) {
    let (scratch, project) = (with_input("b a b\n"), "my job");
    let command = |args: &[&str]| shufflebox(args).dir(scratch.path());
    command(&["new", project, "--lang", language.name]).ok();
    let component = scratch.path().join(command(&["build", project]).ok().line());
    let built_at = || fs::metadata(&component).unwrap().modified().unwrap();
    let first = built_at();
    scratch.run(scratch.join(project), "out").ok();
    assert_eq!(scratch.output("out").text(), "a\t1\nb\t2\n");
    assert_eq!(built_at(), first);
    scratch.write(format!("{project}/{}", language.source), "broken(");
    command(&["build", project]).fails(language.source);
}

fn an_exception_arrives_with_its_line_and_its_record(language: &Language) {
    let scratch = with_input("1\n22\nseven\n4\n");
    let mapping = language.run("numbers", &scratch, "out").fails("a.txt:5");
    mapping.saying("invalid literal").saying("seven").saying(language.rejecting_frame);
    language.run("bad-key", &scratch, "out").fails("key seven").saying(language.rejecting_frame);
}

fn a_skipped_record_leaves_only_its_log(language: &Language) {
    let scratch = with_input(b"1\nseven\n\xff\n22\n");
    let run = language.run("numbers", &scratch, "out").args(["--skip-bad-records", "2", "--logs"]);
    run.ok().saying("mapping seven").saying("é");
    let output = scratch.output("out");
    assert_eq!(output.text(), "sum\t223\n");
    assert_eq!(output.bytes_in("seen/size=2/"), b"a.txt\t10\n");
    assert_eq!(output.bytes_in("seen/size=5/"), b"");
    assert_eq!((output.counters.user["lines"], output.counters.skipped_records), (2, 2));
    assert_counters_add_up(&output.counters);
}

fn a_rust_jobs_pairs_are_read_without_loss(language: &Language) {
    let (scratch, case) = (Scratch::new(), Case::named("flow-rank"));
    let rust = run(job(&case.job), case.folder().join("input"), scratch.join("input"));
    rust.args(["--output-format", "pairs"]).ok();
    language.run("pairs", &scratch, "out").ok();
    assert_eq!(scratch.output("out").bytes(), fs::read(case.folder().join("expected.txt")).unwrap());
}

fn the_host_combines_spills(language: &Language) {
    let keys = || (1000..7000).map(|key| key.to_string());
    let scratch = with_input(keys().chain(keys()).collect::<Vec<_>>().join("\n"));
    // With skipping on, the guest leaves all the combining to the host.
    language.run("spill", &scratch, "out").args(["--sort-buffer", "256KiB", "--skip-bad-records", "1"]).ok();
    let output = scratch.output("out");
    assert!(output.text() == keys().map(|key| format!("{key}\t2\t{}\n", key.repeat(40))).collect::<String>());
    assert_eq!(output.counters.reduce_input_records, 6000);
    assert_counters_add_up(&output.counters);
}

fn a_combiner_leaves_one_value_across_maps(language: &Language) {
    let scratch = with_input("1\n3\n");
    scratch.write("input/b.txt", "2\n");
    language.run("largest", &scratch, "out").arg("--no-pack").ok();
    assert_eq!(scratch.output("out").text(), "largest\t3\n");
    language.run("numbers", &scratch, "sum").arg("--no-pack").ok();
    assert_eq!(scratch.output("sum").text(), "sum\t306\n");
}

fn raw_files_and_side_files_are_read_whole(language: &Language) {
    let scratch = with_input(vec![0xff; 1_000_000]);
    scratch.write("input/b.txt", "");
    scratch.write("input/c.txt", "x\ny");
    let extra = format!("extra={}", scratch.write("extra", "12345").display());
    language.run("raw", &scratch, "out").args(["--file", &extra]).ok();
    assert_eq!(scratch.output("out").text(), "a.txt\t1000000\nb.txt\t0\nc.txt\t3\ntotal\t1000007\n");
}

const PRODUCTS: &str = "id,name,category,price\np1,lamp,home,12.50\np2,\"tea, green\",food,0.10\n";

fn rows_arrive_with_their_types(language: &Language) {
    let scratch = with_input(PRODUCTS);
    language.run("table", &scratch, "out").args(["--output-format", "csv"]).ok();
    assert_eq!(scratch.output("out").text(), "id,category,price\np1,home,12.50\np2,food,0.10\n");
    language.run("table", &with_input("id,cost\n1,2\n"), "out").fails("category").saying("cost");
}

fn the_clock_and_chance_follow_the_spec(language: &Language) {
    let scratch = with_input("x\n");
    let draw = |output, seed| {
        let spec = ["--seed", seed, "--start-time", "2026-01-02T03:04:05Z"];
        language.run("chance", &scratch, output).args(spec).ok();
        scratch.output(output).text()
    };
    let first = draw("first", "1");
    assert!(first.ends_with("\t2026-01-02T03:04:05Z\n"), "{first}");
    assert_eq!(draw("again", "1"), first);
    assert_ne!(draw("other", "2"), first);
}

#[test]
fn a_python_task_streams_three_times_its_memory() {
    stream_three_times(&PYTHON, 96);
}

#[test]
fn a_javascript_task_streams_three_times_its_memory() {
    stream_three_times(&JAVASCRIPT, 32);
}

fn stream_three_times(language: &Language, mebibytes: usize) {
    let (length, lines, memory) = (1 << 14, (3 * mebibytes) << 6, format!("{mebibytes}MiB"));
    let scratch = with_input(format!("{}\n", "x".repeat(length)).repeat(lines));
    let one_of_each = ["--memory", &memory, "--split-size", "1GiB", "--reducers", "1"];
    let status: JobStatus = language.run("stream", &scratch, "out").args(one_of_each).json();
    assert!(status.stages[0].phases.iter().all(|phase| phase.tasks == 1));
    assert_eq!(scratch.output("out").text(), format!("{}\n", length * lines));
}

#[test]
fn python_has_its_standard_library_time_zones_and_dependencies() {
    let scratch = with_input("1 Jul 2026 12:30\n");
    PYTHON.run("library", &scratch, "out").ok();
    let expected = "2026-07-01T10:30:00Z\txn--bcher-kva\na\t1\t2026\t12\t30\nb,c\td\td6d0\na\t2\ta b\n";
    assert_eq!(scratch.output("out").text(), expected);
}

#[test]
fn javascript_has_its_dependencies() {
    let scratch = with_input("2 days\n");
    JAVASCRIPT.run("library", &scratch, "out").ok();
    assert_eq!(scratch.output("out").text(), "2 days\t172800000\n");
}

#[test]
fn python_joins_gzipped_json_lines_with_parquet_and_writes_by_date() {
    let scratch = with_input(PRODUCTS);
    PYTHON.run("table", &scratch, "products").args(["--output-format", "parquet"]).ok();
    let days = [
        ("2026-01-01", [("p1", 2), ("p2", 3), ("p1", 1)]),
        ("2026-01-02", [("p2", 1), ("p9", 1), ("p2", 1)]),
    ];
    for (day, purchases) in days {
        let mut gzip = GzEncoder::new(Vec::new(), Compression::fast());
        for (product, quantity) in purchases {
            writeln!(gzip, r#"{{"user": "ann", "product": "{product}", "quantity": {quantity}}}"#).unwrap();
        }
        scratch.write(format!("purchases/dt={day}/0.jsonl.gz"), gzip.finish().unwrap());
    }
    let revenue = run(job("revenue-python"), "purchases", "out").dir(scratch.path());
    revenue.args(["--named-input", "products=products", "--output-format", "csv"]).ok();
    let output = scratch.output("out");
    assert_eq!(output.bytes_in("dt=2026-01-01/"), b"category,revenue\nfood,0.30\nhome,37.50\n");
    assert_eq!(output.bytes_in("dt=2026-01-02/"), b"category,revenue\nfood,0.20\n");
    assert_eq!(output.counters.user["purchases without a product"], 1);
    assert_counters_add_up(&output.counters);
}

#[test]
fn the_python_sdk_passes_its_unit_tests() {
    xtask::languages::test_python_sdk().unwrap();
}

#[test]
fn the_javascript_sdk_passes_its_unit_tests() {
    xtask::languages::test_js_sdk().unwrap();
}

fn a_stages_filter_is_applied_with_the_command_lines(language: &Language) {
    let scratch = with_input(
        "id,category,price,seen\n\
         kept,a,1.51,2026-01-02T03:04:05.499Z\n\
         cheap,a,1.50,2026-01-01\n\
         late,a,2,2026-01-02T03:04:05.5Z\n\
         quoted,'a',2,2026-01-01\n\
         unwanted,a,2,2026-01-01\n",
    );
    language.run("filter", &scratch, "out").args(["--where", "id!=unwanted"]).ok();
    assert_eq!(scratch.output("out").text(), "kept\n");
}
