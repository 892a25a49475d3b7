//! Python jobs and streaming scripts, which are [interpreted](super::tools::interpreted). [`cache`] has the runtime,
//! the standard library and the dependencies.

mod cache;

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use include_dir::include_dir;

use self::cache::{Packages, Runtime, World};
use super::tools::interpreted::{self, Files, all_named, named};
use super::{Embedded, Language, Project, files_under};

pub static PYTHON: Language = Language {
    name: "python",
    recognises: |dir| dir.join("job.py").is_file(),
    template: include_dir!("$CARGO_MANIFEST_DIR/templates/python"),
    sdk: &[
        Embedded::WIT,
        Embedded::TABLES_WIT,
        Embedded::GRAPHS_WIT,
        Embedded::TASK_WIT,
        Embedded::RUNTIME_WIT,
        Embedded::Folder(
            "guest-sdk/python/shufflebox",
            include_dir!("$CARGO_MANIFEST_DIR/../guest-sdk/python/shufflebox"),
        ),
        Embedded::Folder(
            "guest-sdk/python/native",
            include_dir!("$CARGO_MANIFEST_DIR/../guest-sdk/python/native"),
        ),
        Embedded::Folder(
            "guest-sdk/python/runtime",
            include_dir!("$CARGO_MANIFEST_DIR/../guest-sdk/python/runtime"),
        ),
        Embedded::Folder(
            "guest-sdk/python/component",
            include_dir!("$CARGO_MANIFEST_DIR/../guest-sdk/python/component"),
        ),
    ],
    sources: &[".py", "pyproject.toml"],
    build_reads_data_files: true,
    checks: || vec![cache::python()],
    build,
};

fn build(project: &Project) -> Result<Vec<u8>> {
    let packages = Packages::of_project(&project.dir)?;
    link_for_unit_tests(&packages, project)?;
    let (sources, data) =
        named(&project.dir, "", project.files()?)?.into_iter().partition(|(name, _)| name.ends_with(".py"));
    assemble(World::Job, &packages, sources, data)
}

/// Links the project's dependencies into its work folder, where the template's `pyproject.toml` has pytest look.
fn link_for_unit_tests(packages: &Packages, project: &Project) -> Result<()> {
    let link = project.work_dir().join("packages");
    if fs::symlink_metadata(&link).is_ok() {
        fs::remove_dir_all(&link)?;
    }
    Ok(symlink(packages.pure(), link)?)
}

/// Builds a script for streaming mode into a WASI command.
pub fn build_script(script: &Path) -> Result<Vec<u8>> {
    let build = || {
        let script = script.canonicalize()?;
        let folder = script.parent().context("it is not a file")?;
        let mut sources = named(folder, "", script_and_its_modules(&script, folder)?)?;
        let name = tempfile::NamedTempFile::new()?;
        fs::write(&name, script.strip_prefix(folder)?.as_os_str().as_encoded_bytes())?;
        sources.insert(".python/script".into(), name.path().into());
        assemble(World::Script, &Packages::of_project(folder)?, sources, Files::new())
    };
    build().with_context(|| format!("cannot build {}", script.display()))
}

/// The script, and the modules and packages beside it that it may import. Its folder may be full of other things, so a
/// module is included only if its name occurs as a word in the script or in another included file.
fn script_and_its_modules(script: &Path, folder: &Path) -> Result<Vec<PathBuf>> {
    let (mut taken, mut unread, mut tried) = (Vec::new(), vec![script.to_owned()], BTreeSet::new());
    while let Some(path) = unread.pop() {
        let source = fs::read(&path).with_context(|| format!("cannot read {}", path.display()))?;
        for word in String::from_utf8_lossy(&source).split(|c: char| !(c.is_alphanumeric() || c == '_')) {
            if word.is_empty() || !tried.insert(word.to_owned()) {
                continue;
            }
            let (module, package) = (folder.join(format!("{word}.py")), folder.join(word));
            if package.join("__init__.py").is_file() {
                unread.extend(
                    files_under(&package)?.into_iter().filter(|it| it.extension() == Some("py".as_ref())),
                );
            } else if module.is_file() {
                unread.push(module);
            }
        }
        taken.push(path);
    }
    Ok(taken)
}

fn assemble(world: World, packages: &Packages, mut sources: Files, data: Files) -> Result<Vec<u8>> {
    let runtime = Runtime::with(world, packages)?;
    sources.extend(all_named(&runtime.library(), ".python/lib/")?);
    sources.extend(all_named(&packages.files(), ".python/packages/")?);
    interpreted::assemble(&runtime.wasm()?, sources, data)
}
