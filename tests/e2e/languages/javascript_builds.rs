//! Building JavaScript projects: one runtime for all, with the source bundled.

use std::fs;

use shufflebox_tests::*;

const JOB: &str = r#"import { job } from "shufflebox";
import { greeting } from "./lib/words.ts";
export default job({ stages: [{ map: (line) => [[greeting, line]] }] });
"#;
const FIRST_FILE: &[u8] = b"shufflebox:file:";

fn project(scratch: &Scratch, folder: &str, words: &str) -> Cmd {
    // Waits for the runtime, if another test is compiling it.
    job("wordcount-js");
    scratch.write(format!("{folder}/job.js"), JOB);
    scratch.write(format!("{folder}/lib/words.ts"), words);
    shufflebox(["build", folder, "--output", "job.wasm"]).dir(scratch.path())
}

fn built(scratch: &Scratch, folder: &str, greeting: &str) -> Vec<u8> {
    project(scratch, folder, &format!("export const greeting: string = {greeting:?};")).ok();
    fs::read(scratch.join("job.wasm")).unwrap()
}

#[test]
fn a_build_gives_the_same_bytes_twice_and_in_any_folder() {
    let scratch = Scratch::new();
    let first = built(&scratch, "one", "hello");
    fs::remove_dir_all(scratch.join("one/.shufflebox")).unwrap();
    assert!(built(&scratch, "one", "hello") == first);
    assert!(built(&scratch, "further down/two", "hello") == first);
}

#[test]
fn an_edit_changes_only_the_bundled_files() {
    let scratch = super::with_input("x\n");
    let [before, after] = ["hello", "howdy"].map(|greeting| built(&scratch, "one", greeting));
    let files_start = before.windows(FIRST_FILE.len()).position(|it| it == FIRST_FILE).unwrap();
    assert!(before != after && before[..files_start] == after[..files_start]);
    scratch.run(scratch.join("job.wasm"), "out").ok();
    assert_eq!(scratch.output("out").text(), "howdy\tx\n");
}

#[test]
fn an_error_while_modules_load_fails_the_build_with_its_line() {
    let scratch = Scratch::new();
    let words = "type Unused = 1;\n\nexport const greeting = JSON.parse('{');\n";
    project(&scratch, "one", words).fails("SyntaxError").saying("(lib/words.ts:3)");
    let words = "export const greeting = await new Promise(() => {});";
    project(&scratch, "one", words).fails("awaits something that never happens");
    project(&scratch, "one", "export { readFileSync as greeting } from 'node:fs';").fails("node:fs");
}

#[test]
fn a_new_dependency_is_installed() {
    let scratch = super::with_input("x\n");
    for name in ["first", "second"] {
        scratch.write(format!("{name}/package.json"), format!(r#"{{"name": "{name}", "version": "1.0.0"}}"#));
        scratch.write(format!("{name}/index.js"), format!("exports.greeting = {name:?};"));
        scratch.write("one/package.json", format!(r#"{{"dependencies": {{"{name}": "file:../{name}"}}}}"#));
        project(&scratch, "one", &format!("export {{ greeting }} from {name:?};")).ok();
    }
    scratch.run(scratch.join("job.wasm"), "out").ok();
    assert_eq!(scratch.output("out").text(), "second\tx\n");
}
