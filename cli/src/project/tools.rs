//! Finding, installing and running the programs that build jobs.

pub mod interpreted;
mod recipe;

use std::fs::{self, File};
use std::io::stderr;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, anyhow, ensure};
use serde::Serialize;

pub use self::recipe::{Recipe, all_files, unpack};
use crate::terminal::say;
use crate::user_cache::cache_dir;

/// Whether something that a build needs is on this machine.
#[derive(Serialize)]
pub struct Check {
    pub name: &'static str,
    /// Its version or its path, if it is there.
    pub found: Option<String>,
    /// The command that installs it.
    pub install: String,
}

impl Check {
    /// Looks for a program by asking it for its `--version`.
    pub fn program(name: &'static str, install: &str) -> Self {
        Self { name, found: first_line(Command::new(name).arg("--version")), install: install.into() }
    }

    pub fn require(self) -> Result<()> {
        self.found
            .map(drop)
            .ok_or_else(|| anyhow!("{} is missing. Install it with: {}", self.name, self.install))
    }
}

/// The first line that a command prints, if it succeeds.
pub fn first_line(command: &mut Command) -> Option<String> {
    let output = command.output().ok().filter(|output| output.status.success())?;
    String::from_utf8_lossy(&output.stdout).lines().next().map(String::from)
}

/// Runs a build tool to success. All that it prints is progress, so it goes to stderr.
pub fn run(command: &mut Command) -> Result<()> {
    let program = command.get_program().display().to_string();
    let status = command.stdin(Stdio::null()).stdout(stderr()).status();
    let status = status.with_context(|| format!("cannot start {program}"))?;
    ensure!(status.success(), "{program} failed ({status})");
    Ok(())
}

/// Returns the folder `name` in the user's cache. Until an install has succeeded, it is emptied and `install` fills it.
/// The name must include the tool's version.
pub fn install_once(name: &str, install: impl FnOnce(&Path) -> Result<()>) -> Result<PathBuf> {
    let cache = cache_dir()?;
    let folder = cache.join(name);
    fs::create_dir_all(&folder).with_context(|| format!("cannot make {}", folder.display()))?;
    let lock = File::create(cache.join(format!("{name}.lock")))?;
    lock.lock()?;
    let stamp = folder.join(".installed");
    if !stamp.exists() {
        say(format_args!("Installing {name} into {}", folder.display()));
        fs::remove_dir_all(&folder).and_then(|()| fs::create_dir(&folder))?;
        install(&folder).with_context(|| format!("cannot install {name}"))?;
        File::create(stamp)?;
    }
    Ok(folder)
}

/// Reads a file that a tool wrote for us, and removes it.
pub fn take(path: &Path) -> Result<Vec<u8>> {
    let content = fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
    fs::remove_file(path)?;
    Ok(content)
}
