//! Where a stage has a combiner, a key reaches the reducer or the output with one value, however many maps there are.

use shufflebox_protocol::description::StageDescription;
use shufflebox_tests::handmade::Handmade;
use shufflebox_tests::*;

/// Three files, each of which is a map of its own under `--no-pack`.
fn three_maps() -> Scratch {
    let scratch = Scratch::new();
    for (name, text) in [("1", "a b a\n"), ("2", "b c\n"), ("3", "a\n")] {
        scratch.write(format!("input/{name}"), text);
    }
    scratch
}

#[test]
fn a_combiner_with_no_reducer_gives_one_row_for_each_key() {
    let scratch = three_maps();
    scratch.run(job("wordcount"), "out").arg("--no-pack").ok();
    assert_eq!(scratch.output("out").text(), "a\t3\nb\t2\nc\t1\n");
}

#[test]
fn a_reducer_gets_one_value_and_combining_runs_no_mapper() {
    let scratch = three_maps();
    scratch.run(job("model"), "out").args(["--no-pack", "--param", "mode=longest"]).ok();
    assert_eq!(scratch.output("out").text(), "longest\t5\n");
}

#[test]
fn a_key_whose_values_span_batches_is_combined_whole() {
    let scratch = Scratch::new();
    for map in 0..4 {
        scratch
            .write(format!("input/{map}"), (0..20_000).map(|word| format!("{word}\n")).collect::<String>());
    }
    scratch.run(job("wordcount"), "out").args(["--no-pack", "--reducers", "2"]).ok();
    let lines = scratch.output("out").sorted_lines();
    assert!(lines.len() == 20_000 && lines.iter().all(|line| line.ends_with("\t4")));
}

#[test]
fn long_keys_that_differ_only_at_their_ends_are_combined_apart() {
    let scratch = Scratch::new();
    // The longest fill a batch each.
    let words =
        [20, 5000, 200_000].map(|length| ["a", "b", "c"].map(|end| "x".repeat(length) + end)).concat();
    for map in 0..3 {
        let some = words.iter().enumerate().filter(|(index, _)| index % 3 >= map);
        scratch.write(format!("input/{map}"), some.map(|(_, word)| format!("{word}\n")).collect::<String>());
    }
    scratch.run(job("wordcount"), "out").arg("--no-pack").ok();
    let counts = words.iter().enumerate().map(|(index, word)| format!("{word}\t{}\n", index % 3 + 1));
    assert!(scratch.output("out").text() == counts.collect::<String>());
}

#[test]
fn a_replayed_reducer_gets_one_value_too() {
    let (cluster, scratch) = (Cluster::start(1), three_maps());
    scratch.write("input/4", "z reduce-error\n");
    cluster.put(scratch.join("input"), "input");
    let submit = cluster.submit(job("model"), "input", "out");
    let id = submit.args(["--no-pack", "--param", "mode=faults", "--detach"]).ok().line();
    let task = cluster.wait(&id).failure.unwrap().task.unwrap();
    cluster.command(["replay", &id, &task.to_string()]).fails("an error of the job's own");
}

#[test]
fn both_zeros_are_one_key() {
    let scratch = Scratch::new();
    scratch.write("input/a", "0.0\n-0.0\n-1e-400\n1\n");
    scratch.run(job("model"), "out").args(["--param", "mode=floats"]).ok();
    assert_eq!(scratch.output("out").text(), "0.0\t3\n1.0\t1\n");
}

#[test]
fn a_component_of_the_first_release_gets_one_value_for_each_key() {
    let scratch = three_maps();
    scratch.run(root().join("tests/fixtures/0.1.0/wordcount.wasm"), "out").arg("--no-pack").ok();
    let output = scratch.output("out");
    assert_eq!(output.text(), "a\t3\nb\t2\nc\t1\n");
    assert_eq!((output.counters.reduce_input_groups, output.counters.reduce_input_records), (3, 3));
    assert_counters_add_up(&output.counters);
}

#[test]
fn a_component_whose_mapper_needs_a_record_still_runs() {
    let scratch = three_maps();
    let trap_if_empty =
        "(call $read_records (i32.const 64)) (if (i32.eqz (i32.load8_u (i32.const 64))) (then unreachable))";
    let job = Handmade::mapping(format!("{trap_if_empty} (call $read_all) (call $emit_one)"))
        .reducing("(call $read_groups (i32.const 64)) (call $emit_one)");
    let job = Handmade { stage: StageDescription { combine: true, ..Default::default() }, ..job };
    scratch.run(job.save(&scratch, "job"), "out").args(["--no-pack", "--logs"]).ok().saying("build it again");
    assert_eq!(scratch.output("out").counters.reduce_input_records, 3);
}
