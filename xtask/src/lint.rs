//! Formatting, lints and types.

use std::process::Command;

use anyhow::Result;

use crate::shell::{Run, root};
use crate::tools::{self, guest_cargo};
use crate::{examples, go, host, languages};

/// The Cargo workspaces that build for WebAssembly.
pub const GUEST_WORKSPACES: [&str; 3] = ["guest-sdk/rust", "examples", "tests/jobs"];
const DENY_WARNINGS: [&str; 3] = ["--", "--deny", "warnings"];

/// Checks every language, and fails on the first warning.
pub fn all() -> Result<()> {
    for workspace in ["."].into_iter().chain(GUEST_WORKSPACES) {
        cargo_with_rustfmt()?.current_dir(root().join(workspace)).args(["fmt", "--all", "--check"]).run()?;
    }
    host::lint()?;
    GUEST_WORKSPACES.into_iter().try_for_each(guest_clippy)?;
    c_warnings()?;
    go::lint()?;
    languages::lint()
}

fn c_warnings() -> Result<()> {
    examples::c_toolchain()?;
    let mut clang = Command::new("clang-19");
    clang.current_dir(root()).args(["--target=wasm32-wasi", "-fsyntax-only", "-Iguest-sdk/c"]);
    clang.args(["-Wall", "-Wextra", "-Wconversion", "-Wshadow", "-Werror"]);
    clang.args(
        ["buffer", "emit", "failure", "key", "stage", "table", "task", "value"]
            .map(|name| format!("guest-sdk/c/{name}.c")),
    );
    clang.args(
        [
            "cli/templates/c",
            "examples/wordcount-c",
            "tests/jobs/modes-c",
            "tests/jobs/pipeline-c",
            "tests/jobs/table-c",
        ]
        .map(|job| format!("{job}/job.c")),
    );
    clang.run()
}

/// Guest code differs between WebAssembly and the native build that its unit tests use, so both are checked.
fn guest_clippy(workspace: &str) -> Result<()> {
    // The profiles are those of the tests and of the examples, whose procedural macros are then built already.
    for targets in [&["--all-targets"][..], &["--release", "--target", tools::WASM_TARGET]] {
        let mut clippy = guest_cargo(workspace)?;
        clippy.args(["clippy", "--workspace", "--locked"]).args(targets).args(DENY_WARNINGS).run()?;
    }
    Ok(())
}

/// A cargo that has rustfmt: the machine's, or else conda-forge's.
fn cargo_with_rustfmt() -> Result<Command> {
    let mut cargo = Command::new("cargo");
    if !Command::new("cargo").args(["fmt", "--version"]).output()?.status.success() {
        cargo.path_first(&tools::conda_rust()?).env_remove("CARGO");
    }
    Ok(cargo)
}
