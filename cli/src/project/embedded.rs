//! Templates, SDKs and the WIT are inside the binary, so that a job's author needs no checkout.

use std::fs;
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use include_dir::{Dir, DirEntry, File};
use wit_component::StringEncoding;

/// Something to unpack, with its path in the project's work folder.
pub enum Embedded {
    File(&'static str, &'static [u8]),
    Folder(&'static str, Dir<'static>),
}

impl Embedded {
    pub const WIT: Self = Self::File("wit/job.wit", include_bytes!("../../../wit/job.wit"));
    pub const TABLES_WIT: Self =
        Self::File("wit/tables/tables.wit", include_bytes!("../../../wit/tables/tables.wit"));
    pub const GRAPHS_WIT: Self =
        Self::File("wit/graphs/graphs.wit", include_bytes!("../../../wit/graphs/graphs.wit"));
    pub const TASK_WIT: Self = Self::File("wit/task/task.wit", include_bytes!("../../../wit/task/task.wit"));
    pub const RUNTIME_WIT: Self =
        Self::File("wit/runtime/runtime.wit", include_bytes!("../../../wit/runtime/runtime.wit"));

    pub fn files(&'static self) -> Vec<(PathBuf, &'static [u8])> {
        match self {
            Self::File(path, content) => vec![(path.into(), content)],
            Self::Folder(path, folder) => files_in(folder)
                .into_iter()
                .map(|file| (Path::new(path).join(file.path()), file.contents()))
                .collect(),
        }
    }
}

/// Adds the type section that lets a core module become a component. The component imports only the interfaces that the
/// module calls.
pub fn add_job_world(module: &mut Vec<u8>) -> Result<()> {
    const WORLD: &str = "
        package shufflebox:module;
        world module {
            include shufflebox:tables/table-job@1.0.0;
            import shufflebox:task/info@1.0.0;
        }";
    let mut wit = wit_parser::Resolve::default();
    for (path, content) in
        [&Embedded::WIT, &Embedded::TABLES_WIT, &Embedded::TASK_WIT].into_iter().flat_map(Embedded::files)
    {
        wit.push_str(path, str::from_utf8(content)?)?;
    }
    let package = wit.push_str("module.wit", WORLD)?;
    let world = wit.select_world(&[package], None)?;
    wit_component::embed_component_metadata(module, &wit, world, StringEncoding::UTF8)
}

/// The files of an embedded folder, without the caches that tools may have left in the checkout.
fn files_in(folder: &'static Dir<'static>) -> Vec<&'static File<'static>> {
    let litter =
        ["__pycache__", "node_modules", ".mypy_cache", ".ruff_cache", ".pytest_cache", ".shufflebox"];
    let files = folder.entries().iter().flat_map(|entry| match entry {
        DirEntry::Dir(inner) if litter.iter().any(|name| inner.path().ends_with(name)) => Vec::new(),
        DirEntry::Dir(inner) => files_in(inner),
        DirEntry::File(file) => vec![file],
    });
    files.collect()
}

pub fn instantiate(template: &'static Dir<'static>, to: &Path, name: &str) -> Result<()> {
    files_in(template).into_iter().try_for_each(|file| {
        let path = file.path().to_string_lossy();
        let text = String::from_utf8_lossy(file.contents()).replace("{{name}}", name);
        write_if_changed(&to.join(path.trim_end_matches(".in")), text.as_bytes())
    })
}

/// Writes a file atomically. An unchanged file is left alone, since build tools go by modification times.
pub fn write_if_changed(path: &Path, content: &[u8]) -> Result<()> {
    let is_replaceable = fs::metadata(path).map_or(true, |there| there.is_file());
    ensure!(is_replaceable, "cannot write {}: something other than a file is there", path.display());
    if fs::read(path).is_ok_and(|old| old == content) {
        return Ok(());
    }
    let write = || -> Result<()> {
        let path = std::path::absolute(path)?;
        let folder = path.parent().context("it is not a file's path")?;
        fs::create_dir_all(folder)?;
        let mut file =
            tempfile::Builder::new().permissions(PermissionsExt::from_mode(0o666)).tempfile_in(folder)?;
        file.write_all(content)?;
        file.persist(&path)?;
        Ok(())
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}
