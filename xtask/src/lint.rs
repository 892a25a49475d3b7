//! Formatting, lints and types.

use std::process::Command;

use anyhow::Result;

use crate::shell::{Run, host_cargo, root};
use crate::tools::{self, guest_cargo};
use crate::{examples, languages};

pub const GUEST_WORKSPACES: [&str; 3] = ["guest-sdk/rust", "examples", "tests/jobs"];
const DENY_WARNINGS: [&str; 3] = ["--", "--deny", "warnings"];

pub fn all() -> Result<()> {
    for workspace in ["."].into_iter().chain(GUEST_WORKSPACES) {
        let mut format = Command::new("cargo");
        format.current_dir(root().join(workspace)).args(["fmt", "--all", "--check"]);
        with_component(format, "fmt")?.run()?;
    }
    let mut clippy = host_cargo("clippy");
    clippy.arg("--all-targets").args(DENY_WARNINGS);
    with_component(clippy, "clippy")?.run()?;
    GUEST_WORKSPACES.into_iter().try_for_each(guest_clippy)?;
    c_warnings()?;
    languages::lint()
}

fn c_warnings() -> Result<()> {
    examples::c_toolchain()?;
    let mut clang = Command::new("clang-19");
    clang.current_dir(root()).args(["--target=wasm32-wasi", "-fsyntax-only", "-Iguest-sdk/c"]);
    clang.args(["-Wall", "-Wextra", "-Wconversion", "-Wshadow", "-Werror"]);
    clang.args(["codec", "emit", "key", "task", "value"].map(|name| format!("guest-sdk/c/{name}.c")));
    clang.args(
        ["cli/templates/c", "examples/wordcount-c", "tests/jobs/modes-c"].map(|job| format!("{job}/job.c")),
    );
    clang.run()
}

/// Guest code differs between WebAssembly and the native build that its unit tests use, so both are checked.
fn guest_clippy(workspace: &str) -> Result<()> {
    for targets in [&["--all-targets"][..], &["--target", tools::WASM_TARGET]] {
        let mut clippy = guest_cargo(workspace)?;
        clippy.args(["clippy", "--workspace", "--locked"]).args(targets).args(DENY_WARNINGS).run()?;
    }
    Ok(())
}

/// Turns to conda-forge's Rust if the machine's lacks this subcommand.
fn with_component(mut cargo: Command, subcommand: &str) -> Result<Command> {
    if !Command::new("cargo").args([subcommand, "--version"]).output()?.status.success() {
        cargo.path_first(&tools::conda_rust()?).env_remove("CARGO");
    }
    Ok(cargo)
}
