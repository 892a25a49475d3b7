//! Jobs in an interpreted language: a runtime that is built once, with the author's files bundled beside it.
//!
//! 1. The language has its runtime in the user's cache. Only a first build waits for that.
//! 2. The runtime loads the author's files in the sandbox, which finds their errors. It also shows which data
//!    files they read, and gives their bytecode, so that no task has to compile them.
//! 3. All those files are appended to the runtime.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;
use shufflebox_runner::bundle;
use shufflebox_runner::message::Checked;

use super::all_files;
use crate::local_compiler;

/// Files on this machine, by their paths in the sandbox.
pub type Files = BTreeMap<String, PathBuf>;

/// Has the runtime load the files to check them, and bundles them with it. A file of `data` is bundled only if it was
/// read during that loading.
pub fn assemble(runtime: &[u8], mut files: Files, data: Files) -> Result<Vec<u8>> {
    let offered = data.clone().into_iter().chain(files.clone()).collect();
    let Checked { used, made } = local_compiler::check(runtime, &offered)?;

    files.extend(data.into_iter().filter(|(name, _)| used.contains(name)));
    let scratch = tempfile::tempdir()?;
    for (index, (name, content)) in made.into_iter().enumerate() {
        let path = scratch.path().join(index.to_string());
        fs::write(&path, content)?;
        files.insert(name, path);
    }
    bundle(runtime, &files)
}

/// Names each file by its path in `folder`. One whose path is not UTF-8 is left out, since WASI cannot name it.
pub fn named(folder: &Path, prefix: &str, paths: Vec<PathBuf>) -> Result<Files> {
    let mut files = Files::new();
    for path in paths {
        if let Some(name) = path.strip_prefix(folder)?.to_str().map(|name| format!("{prefix}{name}")) {
            files.insert(name, path);
        }
    }
    Ok(files)
}

/// Names every file of a folder.
pub fn all_named(folder: &Path, prefix: &str) -> Result<Files> {
    named(folder, prefix, all_files(folder)?)
}
