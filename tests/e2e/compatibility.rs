//! Files from the first release, which every later one must still run and open. They are never made again.

use std::path::PathBuf;

use shufflebox_tests::{Case, Scratch, job, root, run};

fn fixture(name: &str) -> PathBuf {
    root().join("tests/fixtures/0.1.0").join(name)
}

#[test]
fn an_old_component_runs() {
    Case::named("wordcount").run(&fixture("wordcount.wasm"));
}

#[test]
fn an_old_pairs_file_opens() {
    let scratch = Scratch::new();
    let by_count = run(job("model"), fixture("counts.pairs"), scratch.join("out"));
    by_count.args(["--param", "mode=pairs", "--input-format", "pairs"]).ok();
    assert_eq!(scratch.output("out").text(), "1\tnot\n1\tor\n2\tbe\n2\tto\n");
}
