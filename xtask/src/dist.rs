//! What a release is made of, in `target/dist/`.

use std::env::consts::{ARCH, OS};
use std::fs;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result};

use crate::host::Profile;
use crate::shell::{Run, forget_own_package, root, target_dir};
use crate::{examples, tools};

/// Makes an empty folder in `target/dist/`, removing what an earlier call left there.
fn empty_folder(name: &str) -> Result<PathBuf> {
    let folder = Profile::DIST.dir().join(name);
    if folder.exists() {
        fs::remove_dir_all(&folder)?;
    }
    fs::create_dir_all(&folder)?;
    Ok(folder)
}

/// Builds the binary and the examples, packs them with the manual, and gives the archive's path.
pub fn archive() -> Result<PathBuf> {
    Profile::DIST.build(&["shufflebox"])?;
    let binary = Profile::DIST.binary();
    let name = format!("shufflebox-{}-{ARCH}-{OS}", env!("CARGO_PKG_VERSION"));
    let folder = empty_folder(&name)?;
    fs::create_dir(folder.join("jobs"))?;
    for example in examples::names()? {
        fs::copy(examples::build_with(&binary, &example)?, folder.join(format!("jobs/{example}.wasm")))?;
    }
    let mut copy = Command::new("cp");
    copy.current_dir(root()).args(["-R", "README.md", "LICENSE", "docs", "deploy"]);
    copy.arg(binary).arg(&folder).run()?;
    // The manual links to these. Git knows which of their files are sources.
    let sources =
        Command::new("git").current_dir(root()).args(["ls-files", "examples", "guest-sdk", "wit"]).read()?;
    Command::new("cp").current_dir(root()).arg("--parents").args(sources.lines()).arg(&folder).run()?;

    let archive = format!("{name}.tar.gz");
    let dist = Profile::DIST.dir();
    Command::new("tar").current_dir(&dist).args(["-czf", &archive, &name]).run()?;
    fs::remove_dir_all(folder)?;
    Ok(dist.join(archive))
}

/// Packs the binary and the Python SDK for pip, and gives the wheel's path.
pub fn wheel() -> Result<PathBuf> {
    let folder = empty_folder("wheel")?;
    let mut maturin = Command::new(tools::venv("maturin", "maturin==1.17.0")?.join("maturin"));
    forget_own_package(&mut maturin);
    maturin.current_dir(root().join("cli")).env("CARGO_TARGET_DIR", target_dir());
    maturin
        .args(["build", "--profile", Profile::DIST.0, "--locked", "--out"])
        .arg(&folder)
        .run_to_stderr()?;
    Ok(fs::read_dir(folder)?.next().context("maturin made no wheel")??.path())
}
