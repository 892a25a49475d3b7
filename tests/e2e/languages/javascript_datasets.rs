//! Datasets in JavaScript, on the real engine.

use shufflebox_protocol::api::JobStatus;
use shufflebox_tests::*;

use super::with_input;
use crate::datasets::Joins;

fn run_joins(joins: &Joins, name: &str, flags: &[&str]) -> JobStatus {
    let run = Joins::flags(shufflebox(["run", "--output", name]), name, "joins");
    let status = run.args(flags).dir(joins.scratch.path()).json();
    joins.check(&joins.scratch.output(name));
    status
}

/// Each stage's step and role, what it reads and has broadcast, and whether it shuffles.
fn plan(status: &JobStatus) -> Vec<String> {
    let stages = status.stages.iter().map(|stage| {
        let (step, place) = stage.name.as_ref().unwrap().split_once(" at ").unwrap();
        let (step, role) =
            (step.to_lowercase().replace('_', ""), place.split_once(", ").unwrap_or_default().1);
        let sources = (&stage.inputs, &stage.reads, &stage.broadcasts);
        format!("{step} {role} {sources:?} {}", stage.reducers > 0)
    });
    stages.collect()
}

#[test]
fn small_sides_are_broadcast_by_the_plan_of_the_rust_twin() {
    let joins = Joins::new(3000, 400);
    let [rust, ours] = ["datasets", "datasets-js"].map(|it| run_joins(&joins, it, &["--split-size", "8KiB"]));
    assert_eq!(plan(&ours), plan(&rust));
    // Each call in a chain has its own line.
    let names = Vec::from_iter(ours.stages.iter().filter_map(|stage| stage.name.as_deref()));
    assert!(names.contains(&"sumByKey at job.ts:16") && names.contains(&"sort at job.ts:17"), "{names:?}");
}

#[test]
fn large_sides_are_shuffled_and_the_smaller_ones_keys_filter_the_larger() {
    let status = run_joins(&Joins::new(50_000, 25_000), "datasets-js", &["--memory", "32MiB"]);
    let of_step = |step: &'static str| {
        status.stages.iter().filter(move |stage| stage.name.as_ref().is_some_and(|it| it.starts_with(step)))
    };
    assert!(of_step("leftJoin at").any(|stage| stage.reducers > 0));
    assert!(of_step("join at").any(|stage| stage.name.as_ref().unwrap().ends_with("filter of keys")));
    let filtered = of_step("join at").filter(|stage| !stage.broadcasts.is_empty());
    let passed: u64 = filtered.map(|it| it.counters.map_output_records + it.counters.output_records).sum();
    assert!((1..28_000).contains(&passed), "{passed} records passed the filter");
}

#[test]
fn a_key_that_is_hot_on_both_sides_needs_no_more_memory() {
    let scratch = with_input(Vec::from_iter((1..=64).map(|number| number.to_string())).join("\n"));
    let flags = ["--param", "mode=hot-key", "--param", "bytes=300000", "--memory", "32MiB"];
    scratch.run(job("datasets-js"), "out").args(flags).ok();
    assert_eq!(scratch.output("out").text(), format!("{}\t{}\n", 64 * 64, 2080 * 2080));
}

#[test]
fn a_failure_names_its_step_and_its_record() {
    let joins = Joins::new(3000, 400);
    joins.scratch.write("input/right.csv", "key,value\n7,0\n");
    let run = Joins::flags(shufflebox(["run", "--output", "out"]), "datasets-js", "divide");
    let failed = run.dir(joins.scratch.path()).fails("map at job.ts:36: RangeError");
    failed.saying(r#"{"key":7,"value":14}"#);
}

#[test]
fn tables_are_read_summed_and_written_with_their_types() {
    let sales = "day,shop,price\n2026-01-01,a,0.10\n2026-01-01,a,0.20\n2026-01-01,b,\n2026-01-02,a,10.05\n";
    let scratch = Scratch::new();
    scratch.write("input/a.csv", sales);
    let report = |output| scratch.run(job("datasets-js"), output).args(["--param", "mode=report"]);
    report("out").ok();
    let output = scratch.output("out");
    assert_eq!(output.text(), "day,shop,price\n2026-01-02,a,10.05\n2026-01-01,a,0.20\n");
    assert_eq!(output.bytes_in("shops/dt=2026-01-01/"), b"shop,sales,revenue\na,2,0.30\nb,1,\n");

    scratch.write("input/a.csv", format!("{sales},c,1\n"));
    report("refused").fails("read at job.ts:41").saying(r#"declare it as "date?""#);
    report("skipped").args(["--skip-bad-records", "2"]).ok();
    assert_eq!(scratch.output("skipped").text(), output.text());
}
