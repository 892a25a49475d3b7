//! Plain WASI commands as mappers, combiners and reducers.

use std::path::PathBuf;

use shufflebox_tests::*;
use wasi_preview1_component_adapter_provider::{
    WASI_SNAPSHOT_PREVIEW1_ADAPTER_NAME, WASI_SNAPSHOT_PREVIEW1_COMMAND_ADAPTER,
};

/// Copies stdin to stdout, seven bytes at a time.
const CAT: &str = r#"(module
    (import "wasi_snapshot_preview1" "fd_read" (func $read (param i32 i32 i32 i32) (result i32)))
    (import "wasi_snapshot_preview1" "fd_write" (func $write (param i32 i32 i32 i32) (result i32)))
    (memory (export "memory") 1)
    (func (export "_start")
        (i32.store (i32.const 0) (i32.const 100))
        (loop
            (i32.store (i32.const 4) (i32.const 7))
            (drop (call $read (i32.const 0) (i32.const 0) (i32.const 1) (i32.const 4)))
            (drop (call $write (i32.const 1) (i32.const 0) (i32.const 1) (i32.const 8)))
            (br_if 0 (i32.load (i32.const 4))))))"#;

/// As a preview 1 module, and as a WASI 0.2 component.
fn cats(scratch: &Scratch) -> [PathBuf; 2] {
    let module = wat::parse_str(CAT).unwrap();
    let component = (wit_component::ComponentEncoder::default().module(&module))
        .and_then(|encoder| {
            encoder.adapter(WASI_SNAPSHOT_PREVIEW1_ADAPTER_NAME, WASI_SNAPSHOT_PREVIEW1_COMMAND_ADAPTER)
        })
        .and_then(|mut encoder| encoder.encode());
    [scratch.write("module.wasm", module), scratch.write("component.wasm", component.unwrap())]
}

fn stream(scratch: &Scratch, mapper: &PathBuf, output: &str) -> Cmd {
    shufflebox(["run", "--input", "input", "--output", output, "--mapper"]).arg(mapper).dir(scratch.path())
}

#[test]
fn lines_are_sorted_by_what_precedes_the_first_tab() {
    let scratch = Scratch::new();
    scratch.write("input/a.txt", b"b\t2\r\na b\t1\tx\n\0\xff\t0\nb\t1\na");
    for (index, cat) in cats(&scratch).iter().enumerate() {
        let output = |kind: &str, flags: &[&str]| {
            stream(&scratch, cat, &format!("{kind}{index}")).args(flags).ok();
            scratch.output(&format!("{kind}{index}")).bytes().escape_ascii().to_string()
        };
        assert_eq!(output("mapped", &[]), r"b\t2\na b\t1\tx\n\x00\xff\t0\nb\t1\na\n");
        assert_eq!(output("sorted", &["--reducers", "1"]), r"\x00\xff\t0\na\na b\t1\tx\nb\t2\nb\t1\n");
        assert_eq!(
            output("reduced", &["--reducer", cat.to_str().unwrap()]),
            r"\x00\xff\t0\na\t\na b\t1\tx\nb\t2\nb\t1\n"
        );
    }
}

#[test]
fn what_a_command_cannot_do_is_refused_by_name() {
    let scratch = Scratch::new();
    scratch.write("input/a.jsonl", "{}\n");
    let [cat, _] = cats(&scratch);
    stream(&scratch, &job("wordcount"), "out")
        .fails("the mapper: the file is a Shufflebox job")
        .saying("as JOB");
    stream(&scratch, &cat, "out").args(["--input-format", "jsonl"]).fails("a streaming mapper reads text");
    stream(&scratch, &cat, "out").args(["--file", "x=input/a.jsonl"]).fails("cannot read side files");
    scratch.run(&cat, "out").fails("run it with --mapper");
}

#[test]
fn go_word_count_gives_the_rust_examples_lines() {
    let (go, cluster) = (job("wordcount-go"), Cluster::builder().workers(2).shared_cache().start());
    for name in ["wordcount", "not-utf8", "line-ends"] {
        let case = Case::named(name);
        cluster.put(case.folder().join("input"), name);
        let output = format!("{name}-counts");
        let mut submit =
            cluster.command(["submit", "--input", name, "--output", &output, "--reducers", "2", "--no-pack"]);
        for role in ["--mapper", "--combiner", "--reducer"] {
            submit = submit.arg(role).arg(&go);
        }
        submit.ok();
        let (scratch, streamed) = (Scratch::new(), cluster.output(&output));
        run(job("wordcount"), case.folder().join("input"), scratch.join("out")).ok();
        assert_eq!(streamed.sorted_lines(), scratch.output("out").sorted_lines());
        assert!(streamed.counters.combine_input_records > 0);
        assert_counters_add_up(&streamed.counters);
    }
}

#[test]
fn go_commands_see_their_file_arguments_and_parameters_and_a_repeatable_world() {
    let scratch = Scratch::new();
    scratch.write("input/a.txt", "one\n");
    scratch.write("input/deep/b.txt", "two\nthree");
    let probe = |output, seed| {
        let flags =
            ["--mapper-arg", "report", "--param", "my.param=x", "--start-time", "2020-01-01", "--logs"];
        stream(&scratch, &job("probe-go"), output)
            .args(flags)
            .args(["--seed", seed])
            .ok()
            .saying("a line of log");
        scratch.output(output)
    };
    let first = probe("first", "1");
    let without_random: Vec<_> =
        first.sorted_lines().iter().map(|line| line.rsplit_once(' ').unwrap().0.to_owned()).collect();
    assert_eq!(
        without_random,
        [
            "a.txt\t\"one\\n\" [\"mapper\" \"report\"] x 2020-01-01T01:00:00Z files=false",
            "deep/b.txt\t\"two\\nthree\\n\" [\"mapper\" \"report\"] x 2020-01-01T01:00:00Z files=false",
        ]
    );
    assert_eq!(first.counters.user["probe.runs"], 2);
    probe("again", "1").assert_same_as(&first);
    assert_ne!(probe("reseeded", "2").text(), first.text());
}

#[test]
fn go_commands_meet_the_same_limits_and_fail_with_their_stderr() {
    let scratch = Scratch::new();
    scratch.write("input/a.txt", "one\n");
    let probe = |mode| stream(&scratch, &job("probe-go"), "out").args(["--mapper-arg", mode]);
    probe("exit").fails("the mapper exited with status 3, on input/a.txt").saying("no good: one");
    probe("sleep").args(["--limit", "stall_time=300ms"]).fails("stall_time");
    probe("grow").args(["--memory", "64MiB"]).fails("--memory");
}
