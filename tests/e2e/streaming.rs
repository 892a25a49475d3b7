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

/// Wraps a preview 1 command into one of WASI 0.2.
pub fn as_component(module: &[u8]) -> Vec<u8> {
    (wit_component::ComponentEncoder::default().module(module))
        .and_then(|encoder| {
            encoder.adapter(WASI_SNAPSHOT_PREVIEW1_ADAPTER_NAME, WASI_SNAPSHOT_PREVIEW1_COMMAND_ADAPTER)
        })
        .and_then(|mut encoder| encoder.encode())
        .unwrap()
}

/// As a preview 1 module, and as a WASI 0.2 component.
fn cats(scratch: &Scratch) -> [PathBuf; 2] {
    let module = wat::parse_str(CAT).unwrap();
    [scratch.write("module.wasm", &module), scratch.write("component.wasm", as_component(&module))]
}

pub fn stream(scratch: &Scratch, mapper: &PathBuf, output: &str) -> Cmd {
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
fn a_shuffle_leaves_carriage_returns_as_the_mapper_left_them() {
    let scratch = Scratch::new();
    scratch.write("input/a.txt", "a\r\r\n");
    let [cat, _] = cats(&scratch);
    for reducers in ["0", "1"] {
        let command =
            stream(&scratch, &cat, reducers).args(["--input-format", "raw", "--reducers", reducers]);
        command.fails("has a line break");
        command.args(["--output-format", "raw"]).ok();
        assert_eq!(scratch.output(reducers).bytes(), b"a\r");
    }
}

#[test]
fn a_command_waits_for_a_served_home_to_take_its_output() {
    let (cluster, scratch) = (Cluster::start(1), Scratch::new());
    let lines: String = (0..30_000).map(|number| format!("{number:099}\n")).collect();
    cluster.write("lines", &lines);
    for (cat, output) in cats(&scratch).iter().zip(["module", "component"]) {
        let submit = cluster.command(["submit", "--input", "lines", "--output", output]);
        submit.args(["--memory", "64MiB", "--mapper"]).arg(cat).ok();
        assert!(cluster.output(output).text() == lines);
    }
}

/// One write of WASI 0.2, far past its permit, of as many empty lines as a container of 256 MiB lets through.
const FLOOD: &str = r#"(component
    (import "wasi:io/error@0.2.0" (instance $errors (export "error" (type (sub resource)))))
    (alias export $errors "error" (type $error))
    (import "wasi:io/streams@0.2.0" (instance $streams
        (export "error" (type $cause (eq $error)))
        (export "output-stream" (type $stream (sub resource)))
        (type $faults (variant (case "last-operation-failed" (own $cause)) (case "closed")))
        (export "stream-error" (type $fault (eq $faults)))
        (export "[method]output-stream.write"
            (func (param "self" (borrow $stream)) (param "contents" (list u8)) (result (result (error $fault)))))))
    (alias export $streams "output-stream" (type $output))
    (import "wasi:cli/stdout@0.2.0" (instance $stdout
        (export "output-stream" (type $stream (eq $output)))
        (export "get-stdout" (func (result (own $stream))))))
    (core module $Memory (memory (export "memory") 481))
    (core instance $memory (instantiate $Memory))
    (alias core export $memory "memory" (core memory $bytes))
    (core func $get (canon lower (func $stdout "get-stdout")))
    (core func $write (canon lower (func $streams "[method]output-stream.write") (memory $bytes)))
    (core module $Main
        (import "host" "memory" (memory 1))
        (import "host" "get" (func $get (result i32)))
        (import "host" "write" (func $write (param i32 i32 i32 i32)))
        (func (export "run") (result i32)
            (memory.fill (i32.const 16) (i32.const 10) (i32.const 30_000_000))
            (call $write (call $get) (i32.const 16) (i32.const 30_000_000) (i32.const 0))
            (i32.const 0)))
    (core instance $main (instantiate $Main (with "host"
        (instance (export "memory" (memory $bytes)) (export "get" (func $get)) (export "write" (func $write))))))
    (func $run (result (result)) (canon lift (core func $main "run")))
    (instance $command (export "run" (func $run)))
    (export "wasi:cli/run@0.2.0" (instance $command)))"#;

#[test]
fn a_flood_of_short_lines_stays_within_the_container() {
    let cluster = Cluster::start(1);
    cluster.write("input", "\n");
    let flood = cluster.scratch.write("flood.wasm", wat::parse_str(FLOOD).unwrap());
    let flags = ["submit", "--input", "input", "--output", "out", "--memory", "256MiB", "--mapper"];
    cluster.command(flags).arg(flood).ok();
    assert_eq!(cluster.output("out").counters.output_records, 30_000_000);
    assert!(cluster.workers[0].peak_memory() < 256 << 20);
}

#[test]
fn a_long_key_with_many_values_stays_within_the_container() {
    let cluster = Cluster::start(1);
    cluster.write("input", "\n");
    let repeat = wat::parse_str(
        r#"(module
        (import "wasi_snapshot_preview1" "fd_write" (func $write (param i32 i32 i32 i32) (result i32)))
        (memory (export "memory") 1)
        (func (export "_start") (local $lines i32)
            (memory.fill (i32.const 16) (i32.const 97) (i32.const 59_999))
            (i32.store8 (i32.const 60_015) (i32.const 10))
            (i32.store (i32.const 0) (i32.const 16))
            (i32.store (i32.const 4) (i32.const 60_000))
            (loop
                (drop (call $write (i32.const 1) (i32.const 0) (i32.const 1) (i32.const 8)))
                (local.tee $lines (i32.add (local.get $lines) (i32.const 1)))
                (br_if 0 (i32.lt_u (i32.const 3000))))))"#,
    );
    let mapper = cluster.scratch.write("repeat.wasm", repeat.unwrap());
    let flags = ["submit", "--input", "input", "--output", "out", "--memory", "64MiB", "--reducers", "1"];
    cluster.command(flags).args(["--compress", "zstd", "--mapper"]).arg(mapper).ok();
    assert!(cluster.workers[0].peak_memory() < 160 << 20);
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
fn go_as_a_combiner_with_no_reducer_gives_one_line_for_each_key() {
    let (scratch, go) = (Scratch::new(), job("wordcount-go"));
    for (name, text) in [("1", "a b a\n"), ("2", "b c\n"), ("3", "a\n")] {
        scratch.write(format!("input/{name}"), text);
    }
    stream(&scratch, &go, "out").args(["--no-pack", "--reducers", "1", "--combiner"]).arg(&go).ok();
    let output = scratch.output("out");
    assert_eq!(output.text(), "a\t3\nb\t2\nc\t1\n");
    // The combiner has read the mappers' five lines once, and never its own.
    assert_eq!((output.counters.combine_input_records, output.counters.combine_output_records), (5, 3));
    assert_counters_add_up(&output.counters);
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
    let random = |line: usize| first.sorted_lines()[line].rsplit_once(' ').unwrap().1.to_owned();
    assert_ne!(random(0), random(1));
    assert_eq!(first.counters.user["probe.runs"], 2);
    probe("again", "1").assert_same_as(&first);
    assert_ne!(probe("reseeded", "2").text(), first.text());
}

#[test]
fn go_commands_walk_and_read_their_side_files() {
    let scratch = Scratch::new();
    scratch.write("input/a.txt", "one");
    scratch.write("data/b.tsv", "two");
    let flags = ["--mapper-arg", "files", "--file", "data/b.tsv", "--file", "deep/c.txt=input/a.txt"];
    stream(&scratch, &job("probe-go"), "out").args(flags).ok();
    let refusal = "open b.tsv: Read-only file system";
    assert_eq!(scratch.output("out").text(), format!("b.tsv two <nil>\ndeep/c.txt one <nil>\n{refusal}\n"));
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
