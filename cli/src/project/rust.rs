//! Jobs in Rust, which Cargo builds.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use include_dir::include_dir;
use serde::Deserialize;
use sha2::{Digest, Sha256};

use super::tools::{self, Check, first_line};
use super::{Embedded, Language, Project, write_if_changed};
use crate::user_cache::cache_dir;

pub static RUST: Language = Language {
    name: "rust",
    recognises: |dir| dir.join("Cargo.toml").is_file(),
    template: include_dir!("$CARGO_MANIFEST_DIR/templates/rust"),
    sdk: &[
        Embedded::WIT,
        Embedded::TABLES_WIT,
        Embedded::GRAPHS_WIT,
        Embedded::TASK_WIT,
        Embedded::File("guest-sdk/rust/Cargo.toml", include_bytes!("../../../guest-sdk/rust/Cargo.toml")),
        Embedded::Folder("guest-sdk/rust/src", include_dir!("$CARGO_MANIFEST_DIR/../guest-sdk/rust/src")),
    ],
    sources: &[],
    build_reads_data_files: false,
    checks,
    build,
};

/// The target whose `std` knows of no operating system, and so discards what is printed.
const BARE_TARGET: &str = "wasm32-unknown-unknown";
/// The targets in order of preference. `wasm32-wasip2` gives a job the clock and the standard streams from `std`, but
/// conda-forge has only the bare target.
const TARGETS: [&str; 2] = [BARE_TARGET, "wasm32-wasip2"];
const LOGGING_STD: &[u8] = include_bytes!("../../../guest-sdk/rust/logging_std.rs");

/// An installed Rust that can build for WebAssembly.
struct Toolchain {
    /// The toolchain's `bin` folder. Empty for the toolchain on `PATH`.
    bin: PathBuf,
    target: &'static str,
}

impl Toolchain {
    /// The toolchain on `PATH` if it has a WebAssembly target, or else one that `cargo xtask` put in the cache.
    fn find(project: &Path) -> Option<Self> {
        let cached =
            cache_dir().ok().and_then(|cache| fs::read_dir(cache).ok()).into_iter().flatten().flatten();
        let mut cached: Vec<PathBuf> = cached
            .filter(|entry| entry.file_name().to_string_lossy().starts_with("rust-"))
            .map(|entry| entry.path().join("bin"))
            .collect();
        cached.sort();
        [PathBuf::new()].into_iter().chain(cached.into_iter().rev()).find_map(|bin| {
            let root = first_line(
                Command::new(bin.join("rustc")).args(["--print", "sysroot"]).current_dir(project),
            )?;
            let has = |target: &&str| Path::new(&root).join("lib/rustlib").join(target).is_dir();
            Some(Self { target: TARGETS.into_iter().find(has)?, bin })
        })
    }

    fn cargo(&self) -> Result<Command> {
        let mut cargo = Command::new(self.bin.join("cargo"));
        if self.bin != Path::new("") {
            let path = env::var_os("PATH").unwrap_or_default();
            cargo
                .env("PATH", env::join_paths([self.bin.clone()].into_iter().chain(env::split_paths(&path)))?);
        }
        Ok(cargo)
    }

    /// Compiles the stand-in for `std` whose `println!` writes to the task's log, and returns the library's path.
    fn logging_std(&self, project: &Project) -> Result<PathBuf> {
        let rustc = || {
            let mut rustc = Command::new(env::var_os("RUSTC").map_or(self.bin.join("rustc"), PathBuf::from));
            rustc.current_dir(&project.dir);
            rustc
        };
        // Only the compiler that made a library can read it. A new name also makes Cargo build the job again.
        let version = first_line(rustc().arg("--version")).context("cannot run rustc")?;
        let digest = hex::encode(&Sha256::new_with_prefix(version).chain_update(LOGGING_STD).finalize()[..8]);
        let library = project.work_dir().join(format!("liblogging_std-{digest}.rlib"));
        if !library.is_file() {
            let source = project.work_dir().join("logging_std.rs");
            write_if_changed(&source, LOGGING_STD)?;
            let flags =
                ["--edition=2024", "--crate-type=rlib", "-O", "--cap-lints=allow", "--target", self.target];
            tools::run(rustc().args(flags).arg(source).arg("-o").arg(&library))?;
        }
        Ok(library)
    }
}

fn checks() -> Vec<Check> {
    let found = Toolchain::find(Path::new(".")).map(|Toolchain { bin, target }| match bin.parent() {
        Some(folder) => format!("{target}, in {}", folder.display()),
        None => target.into(),
    });
    let install = format!("rustup target add {} (rustup itself is at https://rustup.rs)", TARGETS[0]);
    vec![Check { name: "Rust with a WebAssembly target", found, install }]
}

fn build(project: &Project) -> Result<Vec<u8>> {
    #[derive(Deserialize)]
    struct Artifact {
        manifest_path: PathBuf,
        filenames: Vec<PathBuf>,
    }
    let toolchain =
        Toolchain::find(&project.dir).context("the project's own Rust has no WebAssembly target")?;
    let mut cargo = toolchain.cargo()?;
    cargo.current_dir(&project.dir).args(["rustc", "--lib", "--release", "--target", toolchain.target]);
    cargo.arg("--message-format=json-render-diagnostics");
    if !console::user_attended_stderr() {
        cargo.arg("--quiet");
    }
    if toolchain.target == BARE_TARGET {
        let mut replacement = OsString::from("--extern=std=");
        replacement.push(toolchain.logging_std(project)?);
        cargo.arg("--").arg(replacement);
    }
    let output = cargo.stderr(Stdio::inherit()).output()?;
    ensure!(output.status.success(), "cargo failed ({})", output.status);

    let wasm = output
        .stdout
        .split(|&byte| byte == b'\n')
        .filter_map(|line| serde_json::from_slice::<Artifact>(line).ok())
        .filter(|artifact| artifact.manifest_path.parent() == Some(&project.dir))
        .flat_map(|artifact| artifact.filenames)
        .find(|file| file.extension().is_some_and(|extension| extension == "wasm"))
        .context("cargo made no .wasm file: a job is one package with crate-type = [\"cdylib\"]")?;
    Ok(fs::read(wasm)?)
}
