//! What a JavaScript job finds in its runtime: the codec, the web's APIs, and the order of numbers.

use shufflebox_tests::*;

use super::{JAVASCRIPT, with_input};

fn check(scratch: &Scratch, name: &str, output: &str) -> Cmd {
    scratch.run(job("runtime-js"), output).args(["--param", &format!("check={name}")])
}

fn lines_of(name: &str) -> String {
    let scratch = with_input("x\n");
    check(&scratch, name, "out").ok();
    scratch.output("out").text()
}

#[test]
fn the_native_codec_agrees_with_the_portable_one() {
    assert_eq!(lines_of("codecs"), "agreed\n");
}

#[test]
fn match_and_split_agree_with_the_general_path() {
    assert_eq!(lines_of("regexps"), "compared 882\n");
}

#[test]
fn the_webs_apis_agree_with_node() {
    let script = r#"import { useWebApis } from "./web.js"; console.log(useWebApis().join("\n"));"#;
    let node = Cmd::program("node").args(["--input-type=module", "--eval", script]);
    assert_eq!(lines_of("web"), node.dir(root().join("tests/jobs/runtime-js")).ok().stdout);
}

#[test]
fn deep_recursion_is_an_error_that_can_be_caught() {
    assert_eq!(lines_of("overflows"), "RangeError\ntrue\n");
}

#[test]
fn modules_draw_the_same_numbers_in_every_task_and_may_await() {
    let scratch = with_input("x\n");
    scratch.write("input/b.txt", "y\n");
    check(&scratch, "load", "out").arg("--no-pack").ok();
    let text = scratch.output("out").text();
    let [loaded, drawn, other_loaded, other_drawn] = Vec::from_iter(text.lines())[..] else {
        panic!("{text}")
    };
    assert_eq!(loaded, other_loaded);
    // The first byte of the SHA-256 of "abc".
    assert!(loaded.ends_with(" 186"), "{loaded}");
    assert!(drawn.split(' ').zip(other_drawn.split(' ')).all(|(one, other)| one != other), "{text}");
}

#[test]
fn the_console_shows_values_and_the_authors_lines() {
    let scratch = with_input("x\n");
    let printed = check(&scratch, "print", "out").arg("--logs").ok();
    let printed =
        printed.saying(r#"text has 7% { list: [1, "a", 2n], map: Map { 1 => null } } Uint8Array [0, 0]"#);
    printed.saying("self: [Object]").saying("RangeError: shown").saying("at print (job.js:");
}

/// In order, and as they print.
const NUMBERS: [&str; 12] =
    ["-inf", "-1e300", "-256", "-255.5", "-1", "-0.25", "0", "0.5", "3", "3.25", "9007199254740991", "1e21"];

fn shuffled_numbers() -> Scratch {
    let scratch = Scratch::new();
    for file in 0..3 {
        let lines =
            (0..NUMBERS.len()).map(|at| NUMBERS[(at * 5 + file) % NUMBERS.len()].replace("inf", "Infinity"));
        scratch.write(format!("input/{file}.txt"), Vec::from_iter(lines).join("\n"));
    }
    scratch
}

#[test]
fn numbers_sort_by_value_and_whole_ones_print_as_integers() {
    let scratch = shuffled_numbers();
    let output = |mode| {
        JAVASCRIPT.run(mode, &scratch, mode).args(["--no-pack", "--reducers", "3"]).ok();
        scratch.output(mode).text()
    };
    assert_eq!(output("sorted"), NUMBERS.map(|it| format!("{it}\t3\n")).concat());
    assert_eq!(output("sorted-later"), NUMBERS.map(|it| format!("{it}\t1\n").repeat(3)).concat());
    let descending = NUMBERS.iter().rev().map(|it| format!("{it}\n").repeat(3));
    assert_eq!(output("ordered"), descending.collect::<String>());
}

#[test]
fn a_sorted_fraction_is_stored_as_a_plain_float() {
    let scratch = with_input("3\n0.5\n");
    JAVASCRIPT.run("sorted", &scratch, "pairs").args(["--output-format", "pairs"]).ok();
    let stored = scratch.output("pairs").bytes();
    let half = stored.windows(3).position(|it| it == [0x21, 0xbf, 0xe0]).expect("0.5 as a key");
    assert_ne!(stored[half - 2..half], [0x14, 0x44], "its floor is still before it");
}

#[test]
fn a_failure_shows_a_key_with_fractions() {
    JAVASCRIPT.run("bad-fraction", &with_input("2.5\n"), "out").fails("key 2.5, -0.5, x");
}
