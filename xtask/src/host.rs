//! Building Shufflebox itself.
//!
//! For the tests, dependencies are built once, in the release profile. Our own crates are built twice on top of them:
//! optimised for the binary, and unoptimised under Clippy for the unit tests. So the lint needs no pass of its own.

use std::path::PathBuf;
use std::process::Command;

use anyhow::{Result, ensure};

use crate::shell::{Run, forget_own_package, on_path, root, target_dir};

/// The crates whose unit tests would take minutes to optimise, for no gain.
const LARGE_CRATES: [&str; 7] = ["bench", "cli", "coordinator", "protocol", "runner", "storage", "worker"];

/// One of the profiles in `Cargo.toml`, by its name.
#[derive(Clone, Copy)]
pub struct Profile(pub &'static str);

impl Profile {
    /// The profile that builds quickly, for the demo and the tests.
    pub const RELEASE: Self = Self("release");
    /// The profile that runs fastest, for packages and benchmarks.
    pub const DIST: Self = Self("dist");

    /// The folder that its programs are built into.
    pub fn dir(self) -> PathBuf {
        target_dir().join(self.0)
    }

    /// The path of its `shufflebox` program.
    pub fn binary(self) -> PathBuf {
        self.dir().join("shufflebox")
    }

    /// A cargo command on the whole workspace. That gives one feature set, so dependencies build once.
    pub fn cargo(self, subcommand: &str) -> Command {
        let mut cargo = Command::new("cargo");
        cargo.current_dir(root()).args([subcommand, "--profile", self.0, "--workspace", "--locked"]);
        forget_own_package(&mut cargo);
        cargo
    }

    /// Builds these programs of the workspace.
    pub fn build(self, names: &[&str]) -> Result<()> {
        self.cargo("build").args(names.iter().flat_map(|name| ["--bin", name])).run()
    }
}

/// Builds `target/release/shufflebox`.
pub fn build_binary() -> Result<()> {
    Profile::RELEASE.build(&["shufflebox"])
}

/// A `cargo test` of every target, which lints them as it builds them if Clippy is installed.
pub fn cargo_test() -> Command {
    let mut cargo = Profile::RELEASE.cargo("test");
    for name in LARGE_CRATES {
        let package = format!("--config=profile.release.package.shufflebox-{name}");
        cargo.args([format!("{package}.opt-level=0"), format!("{package}.debug-assertions=true")]);
    }
    if has_clippy() {
        // The same setting in the environment would reach the builds of guests that tests start.
        cargo.arg(r#"--config=build.rustc-workspace-wrapper="clippy-driver""#);
    }
    cargo.arg("--all-targets");
    cargo
}

/// Fails if building the tests gives a warning. Cargo replays the warnings of crates that are built already.
pub fn lint() -> Result<()> {
    ensure!(has_clippy(), "Clippy is missing: run `rustup component add clippy`");
    cargo_test().arg("--no-run").run()?;
    let messages = cargo_test().args(["--no-run", "--quiet", "--message-format=json"]).read()?;
    ensure!(!messages.contains(r#""reason":"compiler-message""#), "Clippy or the compiler gave warnings");
    Ok(())
}

/// Runs `clippy-driver` to see if it works, since rustup puts a proxy on `PATH` even if Clippy is missing.
fn has_clippy() -> bool {
    on_path("clippy-driver").is_some_and(|driver| {
        Command::new(driver).arg("--version").output().is_ok_and(|it| it.status.success())
    })
}
