//! `--incremental`: what is reused, what is said about the rest, and that the output is always a first run's.

mod changes;
mod cluster;

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use shufflebox_protocol::api::JobStatus;
use shufflebox_protocol::ids::Phase;
use shufflebox_storage::path::KEPT_FOLDER;
use shufflebox_tests::*;

/// Three lines of day, key and number, for the jobs `daily-…` of `model`.
pub fn day_log(day: u32) -> String {
    format!("{day}\ta\t{day}\n{day}\tb\t1\n{day}\tc{day}\t0\n")
}

/// The flags of an incremental run of one of those jobs.
pub fn daily(mode: &str) -> [String; 2] {
    ["--incremental".into(), format!("--param=mode=daily-{mode}")]
}

/// The maps and the reducers that a job has reused, and its reasons for running the others.
pub fn reused(status: &JobStatus) -> (u32, u32, String) {
    let stages = || status.stages.iter().filter_map(|stage| stage.reuse.as_ref());
    let reasons: Vec<_> = stages().flat_map(|reuse| reuse.reasons.clone()).collect();
    (stages().map(|it| it.maps).sum(), stages().map(|it| it.reducers).sum(), reasons.join("; "))
}

/// A scratch folder whose input has a folder for each of these days.
fn with_days(days: impl IntoIterator<Item = u32>) -> Scratch {
    let scratch = Scratch::new();
    days.into_iter().for_each(|day| add_day(&scratch, day));
    scratch
}

fn add_day(scratch: &Scratch, day: u32) {
    scratch.write(format!("input/{day}/log"), day_log(day));
}

fn run_daily(scratch: &Scratch, mode: &str) -> Cmd {
    scratch.run(job("model"), "out").args(daily(mode))
}

/// Runs a job into `out`, checks that against a first run into a folder of its own, and says what it reused.
#[track_caller]
fn run_and_compare(scratch: &Scratch, command: Cmd) -> (u32, u32, String) {
    let status: JobStatus = command.clone().json();
    let first = format!("first-{}", fastrand::u64(..));
    command.args(["--output", &first]).ok();
    let (found, expected) = (scratch.output("out"), scratch.output(&first));
    found.assert_same_as(&expected);
    assert_eq!(found.counters, expected.counters);
    reused(&status)
}

/// The inode and the ctime of each part file, which stay only if it is left untouched.
fn identities(folder: &Path) -> BTreeMap<String, (u64, i64, i64)> {
    let parts = files_under(folder).into_iter().filter(|name| name.contains("part-"));
    let identity =
        |name: &str| fs::metadata(folder.join(name)).map(|it| (it.ino(), it.ctime(), it.ctime_nsec()));
    parts.map(|name| (name.clone(), identity(&name).unwrap())).collect()
}

#[test]
fn only_the_days_that_changed_are_mapped() {
    let scratch = with_days(1..=4);
    let sums = || run_and_compare(&scratch, run_daily(&scratch, "sums"));
    assert_eq!(sums(), (0, 0, "no earlier run has left results".into()));
    assert_eq!(sums(), (4, 1, String::new()));

    add_day(&scratch, 5);
    let plan = run_daily(&scratch, "sums").arg("--plan").ok().stdout;
    assert!(plan.contains("would reuse 4 of 5 maps, 0 of 1 reducer. The rest runs: 1 new file"), "{plan}");
    let summary = run_daily(&scratch, "sums").ok();
    summary.saying("reused   4 of 5 maps, 0 of 1 reducer").saying("ran      1 map, 1 reducer: 1 new file");
    assert_eq!(scratch.output("out").sorted_lines()[..2], ["a\t15", "b\t5"]);

    fs::remove_dir_all(scratch.join("input/1")).unwrap();
    scratch.write("input/3/log", day_log(30));
    assert_eq!(sums(), (3, 0, "1 changed file; 1 removed file".into()));
    // The map runs again, and gives the reducer what it had before.
    add_day(&scratch, 2);
    assert_eq!(sums(), (3, 1, "1 changed file".into()));
    // The index, and each map's output.
    assert_eq!(files_under(scratch.join("out").join(KEPT_FOLDER)).len(), 5);
}

#[test]
fn a_change_to_the_job_is_named() {
    let scratch = with_days(1..=2);
    scratch.write("side", "one");
    let mut command = run_daily(&scratch, "sums").args(["--file", "side=side"]);
    command.ok();
    scratch.write("side", "three");
    assert_eq!(run_and_compare(&scratch, command.clone()), (0, 0, "a side file changed".into()));
    for (flag, maps, reason) in [
        ("--param=factor=2", 0, "the parameters changed"),
        ("--seed=1", 0, "the job's settings changed"),
        ("--reducers=3", 0, "the number of reducers went from 1 to 3"),
        ("--limit=cpu_time=1h", 2, ""),
        ("--start-time=2026-01-01", 2, ""),
    ] {
        command = command.arg(flag);
        let (reused_maps, _, reasons) = run_and_compare(&scratch, command.clone());
        assert_eq!((reused_maps, &*reasons), (maps, reason), "{flag}");
    }
    let other = scratch.run(job("wordcount"), "out").arg("--incremental");
    assert!(run_and_compare(&scratch, other).2.contains("the component changed"));
}

#[test]
fn files_that_come_out_the_same_are_left_untouched() {
    let scratch = with_days(1..=3);
    run_daily(&scratch, "folders").ok();
    let mut before = identities(&scratch.join("out"));
    assert_eq!(before.remove("day=1/part-m-1-log-00000").map(|_| before.len()), Some(2));

    fs::remove_dir_all(scratch.join("input/1")).unwrap();
    add_day(&scratch, 2);
    assert_eq!(run_and_compare(&scratch, run_daily(&scratch, "folders")).0, 1);
    assert_eq!(identities(&scratch.join("out")), before);
    assert!(!scratch.join("out/day=1").exists());
    run(job("wordcount"), "out", "counts").dir(scratch.path()).ok();
}

#[test]
fn a_reducer_whose_partition_is_the_same_is_reused() {
    let scratch = with_days(1..=8);
    let by_day = || run_daily(&scratch, "by-day").args(["--reducers", "4"]);
    by_day().ok();
    add_day(&scratch, 0);
    run_and_compare(&scratch, by_day());
    add_day(&scratch, 9);
    let first_stage = by_day().json::<JobStatus>().stages.remove(0).reuse.unwrap();
    assert_eq!((first_stage.maps, first_stage.reducers), (9, 3));
    assert_eq!(scratch.output("out").text(), "30\n");
}

#[test]
fn a_join_and_a_total_order_are_reused_through_all_stages() {
    let scratch = with_days(1..=4);
    let shares = || run_daily(&scratch, "shares").args(["--reducers", "3"]);
    shares().ok();
    let status: JobStatus = shares().json();
    let phases = status.stages.iter().flat_map(|stage| &stage.phases).filter(|it| it.phase != Phase::Sample);
    let (maps, reducers, reasons) = reused(&status);
    assert_eq!((maps + reducers, &*reasons), (phases.map(|it| it.tasks).sum(), ""));
    add_day(&scratch, 5);
    assert!(run_and_compare(&scratch, shares()).0 >= 4);
}

#[test]
fn a_task_that_read_the_clock_or_its_index_is_reused_only_while_that_is_the_same() {
    let scratch = with_days([1, 4]);
    scratch.write("input/2/log", "2\tclock\t1\n");
    scratch.write("input/3/log", "3\tindex\t1\n");
    let at =
        |time: &str| run_and_compare(&scratch, run_daily(&scratch, "folders").args(["--start-time", time]));
    at("2026-01-01");
    assert_eq!(at("2026-01-01").0, 4);
    assert_eq!(at("2026-01-02"), (3, 0, "the job reads the clock, and --start-time is not the same".into()));
    fs::remove_dir_all(scratch.join("input/1")).unwrap();
    assert_eq!(at("2026-01-02"), (2, 0, "the job reads its tasks' indexes, which have moved".into()));
}

/// It is handed the time unasked, so it may have used it.
#[test]
fn a_component_of_the_first_release_is_reused_under_one_start_time() {
    let scratch = with_days(1..=2);
    let old = scratch.run(root().join("tests/fixtures/0.1.0/wordcount.wasm"), "out").arg("--incremental");
    let maps = |time: &str| reused(&old.clone().args(["--start-time", time]).json()).0;
    assert_eq!(["2026-01-01", "2026-01-01", "2026-01-02"].map(maps), [0, 2, 0]);
}

fn a_removed_day_costs_no_map(component: &str) {
    let scratch = with_days(1..=3);
    let count = || scratch.run(job(component), "out").arg("--incremental");
    count().ok();
    fs::remove_dir_all(scratch.join("input/1")).unwrap();
    assert_eq!(run_and_compare(&scratch, count()), (2, 0, "1 removed file".into()));
}

#[test]
fn python_tasks_are_reused() {
    a_removed_day_costs_no_map("wordcount-python");
}

#[test]
fn javascript_tasks_are_reused() {
    a_removed_day_costs_no_map("wordcount-js");
}

#[test]
fn c_job_tasks_are_reused() {
    a_removed_day_costs_no_map("wordcount-c");
}

#[test]
fn the_run_after_a_failure_reuses_what_had_finished() {
    for mode in ["sums", "folders"] {
        let scratch = with_days(1..=3);
        scratch.write("input/4/log", "bad\n");
        let in_order = || run_daily(&scratch, mode).args(["--cores", "1"]);
        in_order().fails("4/log:0");
        run(job("wordcount"), "out", "counts").dir(scratch.path()).fails("out is unfinished");
        add_day(&scratch, 4);
        assert_eq!(run_and_compare(&scratch, in_order()).0, 3);

        let before = scratch.output("out");
        add_day(&scratch, 5);
        scratch.write("input/6/log", "bad\n");
        in_order().fails("6/log:0");
        scratch.output("out").assert_same_as(&before);
        fs::remove_dir_all(scratch.join("input/6")).unwrap();
        assert_eq!(run_and_compare(&scratch, in_order()).0, 5);
    }
}

#[test]
fn whatever_is_damaged_or_missing_is_computed_again() {
    let scratch = with_days(1..=2);
    let by_day = || run_daily(&scratch, "by-day");
    by_day().ok();
    let files = || files_under(scratch.join("out")).into_iter().filter(|name| name != "_SUCCESS");
    for (index, is_removed) in (0..files().count()).flat_map(|index| [(index, false), (index, true)]) {
        let path = scratch.join("out").join(files().nth(index).unwrap());
        let mut bytes = fs::read(&path).unwrap();
        let middle = bytes.len() / 2;
        bytes[middle] ^= 1;
        if is_removed { fs::remove_file(&path) } else { fs::write(&path, bytes) }.unwrap();
        let reasons = run_and_compare(&scratch, by_day()).2;
        let expected = if path.ends_with("index") { "no earlier run" } else { "missing or damaged" };
        assert!(reasons.contains(expected), "{path:?}: {reasons}");
    }
}

#[test]
fn only_an_incremental_output_is_replaced_unasked() {
    let scratch = with_days(1..=2);
    let count = || scratch.run(job("wordcount"), "out");
    count().ok();
    count().arg("--incremental").fails("give --overwrite once");
    count().args(["--incremental", "--overwrite"]).ok();
    count().args(["--incremental", "--overwrite-partitions"]).fails("give only one");
    count().args(["--incremental", "--input", "out"]).fails("holds an input of this job");
    fs::create_dir(scratch.join("none")).unwrap();
    run(job("wordcount"), "none", "out")
        .dir(scratch.path())
        .arg("--incremental")
        .fails("--allow-empty-overwrite");
    count().fails("already holds a job's output");
    count().arg("--overwrite").ok();
    assert_eq!(files_under(scratch.join("out")), ["_SUCCESS", "part-r-00000"]);
}

#[test]
fn reused_tasks_count_towards_the_limit_on_bad_records() {
    let scratch = Scratch::new();
    for day in ["1", "2"] {
        scratch.write(format!("input/{day}/log"), "bad\n");
    }
    run_daily(&scratch, "folders").args(["--skip-bad-records", "2"]).ok();
    run_daily(&scratch, "folders").args(["--skip-bad-records", "1"]).fails("more than 1 bad records");
}

#[test]
#[ignore = "stress: it builds the SDK twice"]
fn a_rust_project_builds_to_the_same_bytes_in_any_folder() {
    let components = [Scratch::new(), Scratch::new()].map(|scratch| {
        let command = |args: &[&str]| shufflebox(args).dir(scratch.path());
        command(&["new", "same", "--lang", "rust"]).ok();
        command(&["build", "same"]).patience(std::time::Duration::from_secs(1200)).ok();
        fs::read(scratch.join("same/.shufflebox/same.wasm")).unwrap()
    });
    assert!(components[0] == components[1]);
}
