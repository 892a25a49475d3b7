//! Where things are, and running programs.

use std::env;
use std::io::stderr;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

/// The top of the checkout.
pub fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("xtask is a folder of the checkout")
}

/// Where Cargo builds.
pub fn target_dir() -> PathBuf {
    root().join(env::var_os("CARGO_TARGET_DIR").unwrap_or_else(|| "target".into()))
}

/// Removes the variables in which `cargo run` describes this package. A build script that watches one of them would
/// run again, with all that depends on it, on every switch between `cargo` and `cargo xtask`.
pub fn forget_own_package(command: &mut Command) {
    for (name, _) in env::vars_os() {
        if name
            .to_str()
            .is_some_and(|name| name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_"))
        {
            command.env_remove(name);
        }
    }
}

/// The file that a shell would run under this name.
pub fn on_path(program: &str) -> Option<PathBuf> {
    env::split_paths(&env::var_os("PATH")?).map(|folder| folder.join(program)).find(|path| path.is_file())
}

/// Ways to run a command. If it fails, the error shows its command line.
pub trait Run {
    /// Runs to success, with its stdout sent to our stderr, since what it prints is only progress.
    fn run_to_stderr(&mut self) -> Result<()>;
    /// Runs to success, on our own stdout and stderr.
    fn run(&mut self) -> Result<()>;
    /// Runs to success, and returns its stdout without the last line end.
    fn read(&mut self) -> Result<String>;
    /// Puts a folder at the front of its `PATH`.
    fn path_first(&mut self, folder: &Path) -> &mut Self;
}

impl Run for Command {
    fn run_to_stderr(&mut self) -> Result<()> {
        self.stdout(stderr()).run()
    }

    fn run(&mut self) -> Result<()> {
        let status = self.status().with_context(|| format!("cannot start {}", shown(self)))?;
        ensure!(status.success(), "{} failed ({status})", shown(self));
        Ok(())
    }

    fn read(&mut self) -> Result<String> {
        let output = self.stderr(Stdio::inherit()).output();
        let output = output.with_context(|| format!("cannot start {}", shown(self)))?;
        ensure!(output.status.success(), "{} failed ({})", shown(self), output.status);
        Ok(String::from_utf8_lossy(&output.stdout).trim_end().into())
    }

    fn path_first(&mut self, folder: &Path) -> &mut Self {
        let mut path = folder.as_os_str().to_owned();
        path.push(":");
        path.push(env::var_os("PATH").unwrap_or_default());
        self.env("PATH", path)
    }
}

fn shown(command: &Command) -> String {
    let words = [command.get_program()].into_iter().chain(command.get_args());
    format!("`{}`", words.map(|word| word.to_string_lossy()).collect::<Vec<_>>().join(" "))
}
