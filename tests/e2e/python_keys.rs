//! A Python job fails if its keys mix types of numbers, or `str` and `bytes`, wherever they were emitted.

use shufflebox_protocol::description::StageDescription;
use shufflebox_protocol::failure::FailureKind;
use shufflebox_tests::handmade::{Handmade, emit_but};
use shufflebox_tests::*;

/// An input with a file for each map. Each line is a key, as a Python expression.
fn maps(files: &[&str]) -> Scratch {
    let scratch = Scratch::new();
    for (index, keys) in files.iter().enumerate() {
        scratch.write(format!("input/{index}"), keys);
    }
    scratch
}

fn in_mode(command: Cmd, mode: &str, reducers: u32) -> Cmd {
    command.args(["--no-pack", "--param", &format!("mode={mode}"), "--reducers", &reducers.to_string()])
}

fn run_keys(scratch: &Scratch, mode: &str, reducers: u32) -> Cmd {
    in_mode(scratch.run(job("keys-python"), mode), mode, reducers)
}

fn lines(numbers: std::ops::Range<u32>, line: impl Fn(u32) -> String) -> String {
    numbers.map(|number| line(number) + "\n").collect()
}

#[test]
fn equal_keys_of_different_maps_fail_the_job_and_are_named() {
    let scratch = maps(&[&lines(0..50, |number| number.to_string()), "7.0"]);
    for (mode, reducers) in [("hash", 1), ("hash", 5), ("combine", 5), ("own", 2), ("dataset", 3)] {
        let failed = run_keys(&scratch, mode, reducers).fails(
            "the keys 7 and 7.0 mix int and float, so they would be grouped and sorted by type and not by value; \
             convert them to one type",
        );
        assert!(failed.stderr.trim_end().lines().count() < 8, "it shows no stack:\n{}", failed.stderr);
        assert_eq!(files_under(scratch.join(mode)), [""; 0]);
    }
}

#[test]
fn equal_keys_of_every_type_meet_in_one_reducer() {
    for (first, second, named) in [
        ("1", "True", "1 and True mix int and bool"),
        ("Decimal('-2.50')", "-2.5", "-2.5 and Decimal('-2.5') mix float and Decimal"),
        ("'a'", "b'a'", "b'a' and 'a' mix bytes and str"),
        (
            "'a', Descending((2**70,))",
            "'a', Descending((Decimal(2**70),))",
            "('a', Descending((Decimal('1180591620717411303424'),))) and ('a', Descending((1180591620717411303424,)))",
        ),
    ] {
        run_keys(&maps(&[first, second]), "combine", 7).fails(named);
    }
}

#[test]
fn keys_that_are_batches_apart_clash_across_other_types() {
    let days = lines(0..400, |number| format!("date.fromordinal({}), 'x' * 1000", number + 1));
    let scratch = maps(&["1", &days, "Decimal(1)"]);
    run_keys(&scratch, "combine", 1).fails("the keys 1 and Decimal('1') mix int and Decimal");
}

#[test]
fn order_keys_clash_only_within_one_key() {
    let scratch = maps(&["'a', 1\n'a', 2\n'b', 0.5", "'b', 1.0"]);
    run_keys(&scratch, "secondary", 1).ok();
    assert_eq!(scratch.output("secondary").text(), "a\t2\nb\t2\n");
    // The first batch ends between the two.
    let scratch = maps(&["'a', (1, 'x' * 200_000)", "'a', (1.0, 'y')"]);
    let failed = run_keys(&scratch, "secondary", 1).fails("the order keys (1, 'xxx");
    failed.saying("and (1.0, 'y') of the key 'a' mix int and float");
}

#[test]
fn keys_whose_order_no_mix_of_types_decides_are_kept() {
    let scratch = maps(&["'age', 31\n'height', 1.8\nNone\n2", "'age', 31\n'age', None\ndate(2026, 1, 2)\n1"]);
    let expected = "\t1\nage\t\t1\nage\t31\t2\nheight\t1.8\t1\n1\t1\n2\t1\n2026-01-02\t1\n";
    for (mode, reducers) in [("hash", 1), ("total", 4)] {
        run_keys(&scratch, mode, reducers).ok();
        assert_eq!(scratch.output(mode).text(), expected);
    }
    let scratch = maps(&["1\n1.0"]);
    run_keys(&scratch, "map-only", 1).ok();
    assert_eq!(scratch.output("map-only").text(), "1\t1\n1.0\t1\n");
}

#[test]
fn on_a_cluster_keys_clash_in_one_reducer_or_across_ranges_and_nothing_is_retried() {
    let cluster = Cluster::builder().workers(2).shared_cache().start();
    cluster.put(maps(&["1", "date(2026, 1, 2)", "Decimal(1)"]).join("input"), "input");
    // In total order each key has a range of its own, so no task sees the clash.
    for (mode, is_a_tasks_failure) in [("combine", true), ("total", false)] {
        let id =
            in_mode(cluster.submit(job("keys-python"), "input", mode), mode, 3).arg("--detach").ok().line();
        let failure = cluster.wait(&id).failure.unwrap();
        assert!(failure.message.starts_with("the keys 1 and Decimal('1') mix int and Decimal"), "{failure}");
        assert!(!failure.message.contains("tried"), "{failure}");
        assert_eq!((failure.kind, failure.stack), (FailureKind::Guest, None));
        assert_eq!(failure.task.is_some(), is_a_tasks_failure);
        if let Some(task) = failure.task {
            cluster.command(["replay", &id, &task.to_string()]).fails(&failure.message);
        }
    }
    let listing = cluster.command(["fs", "ls", "--recursive"]).ok().stdout;
    assert!(!listing.contains("total/part-"), "{listing}");
}

#[test]
fn only_a_stage_that_asks_for_strict_keys_is_checked() {
    let scratch = maps(&["a line"]);
    let bytes_key = format!("(i32.store (i32.const 512) (i32.const 0x6b01)) {}", emit_but(&[(0, 512)]));
    let job = Handmade::mapping(format!("(call $emit_one) {bytes_key}"))
        .reducing("(call $read_groups (i32.const 64))");
    scratch.run(job.save(&scratch, "lax"), "lax").ok();
    assert_eq!(scratch.output("lax").counters.reduce_input_groups, 2);
    let job = Handmade { stage: StageDescription { strict_keys: true, ..Default::default() }, ..job };
    scratch.run(job.save(&scratch, "strict"), "strict").fails("the keys b'k' and 'k' mix bytes and str");
}
