//! A job's source folder: making one, and building it into a component.

mod c;
mod embedded;
mod go;
mod js;
mod python;
mod rust;
pub mod tools;

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use sha2::{Digest, Sha256};
use shufflebox_storage::output::SUCCESS_FILE;

pub use self::embedded::{Embedded, write_if_changed};
pub use self::python::build_script;
use self::tools::Check;
use crate::terminal::say;

pub static LANGUAGES: &[&Language] = &[&rust::RUST, &python::PYTHON, &js::JS, &c::C, &go::GO];

/// What differs from one language to the next.
pub struct Language {
    /// The name that `--lang` takes.
    pub name: &'static str,
    /// Whether a folder is a project in this language.
    pub recognises: fn(&Path) -> bool,
    /// What `new` copies. `{{name}}` becomes the project's name, and a file name's `.in` ending is dropped.
    pub template: include_dir::Dir<'static>,
    /// Unpacked into the project's work folder by `new`, and before each build.
    pub sdk: &'static [Embedded],
    /// The suffixes of source files. While those files and the SDK stay the same, nothing is built. Empty if the
    /// language's own build tool tracks changes.
    pub sources: &'static [&'static str],
    /// Whether the job's code runs during the build, and so may read any other file of the project.
    pub build_reads_data_files: bool,
    /// The programs that a build needs and does not install itself. `doctor` lists them.
    pub checks: fn() -> Vec<Check>,
    /// Returns a component, or a core module that carries the world's type section.
    pub build: fn(&Project) -> Result<Vec<u8>>,
}

/// A folder with a job's source in one of the languages.
pub struct Project {
    /// The absolute path of the folder.
    pub dir: PathBuf,
    /// The folder's name.
    pub name: String,
    language: &'static Language,
}

/// The folder inside a project that holds the SDK and all that is built.
const WORK_FOLDER: &str = ".shufflebox";

impl Project {
    pub fn create(dir: &Path, language: &'static Language) -> Result<Self> {
        let occupied = fs::read_dir(dir).is_ok_and(|mut entries| entries.next().is_some());
        ensure!(!occupied, "{} is not empty", dir.display());
        fs::create_dir_all(dir).with_context(|| format!("cannot make {}", dir.display()))?;
        let project = Self::at(dir, language)?;
        embedded::instantiate(&language.template, &project.dir, &package_name(&project.name))?;
        project.unpack_sdk()?;
        Ok(project)
    }

    pub fn open(dir: &Path) -> Result<Self> {
        ensure!(dir.is_dir(), "{} is not a folder", dir.display());
        match LANGUAGES.iter().find(|language| (language.recognises)(dir)) {
            Some(language) => Self::at(dir, language),
            None => bail!("{} is not a job's project: `shufflebox new` makes one", dir.display()),
        }
    }

    fn at(dir: &Path, language: &'static Language) -> Result<Self> {
        let dir = dir.canonicalize()?;
        let name = dir.file_name().map_or("job".into(), |name| name.to_string_lossy().into_owned());
        Ok(Self { dir, name, language })
    }

    pub fn work_dir(&self) -> PathBuf {
        self.dir.join(WORK_FOLDER)
    }

    /// Brings the component up to date, and returns its path.
    pub fn build(&self, quiet: bool) -> Result<PathBuf> {
        let work_dir = self.work_dir();
        fs::create_dir_all(&work_dir).with_context(|| format!("cannot make {}", work_dir.display()))?;
        let lock = File::create(work_dir.join("lock"))?;
        lock.lock()?;
        let component = work_dir.join(format!("{}.wasm", self.name));
        let (stamp, fingerprint) = (work_dir.join("fingerprint"), self.fingerprint()?);
        if fingerprint.is_some() && component.is_file() && fs::read_to_string(&stamp).ok() == fingerprint {
            return Ok(component);
        }
        (self.language.checks)().into_iter().try_for_each(Check::require)?;
        // Off a terminal, the tools show no progress.
        if !quiet && !component.is_file() {
            say(format_args!("Building {} for the first time, which may take a while.", self.name));
        }
        self.unpack_sdk()?;
        let wasm =
            (self.language.build)(self).with_context(|| format!("cannot build {}", self.dir.display()))?;
        write_if_changed(&component, &shufflebox_runner::into_component(&wasm)?)?;
        fs::write(stamp, fingerprint.unwrap_or_default())?;
        Ok(component)
    }

    fn unpack_sdk(&self) -> Result<()> {
        write_if_changed(&self.work_dir().join(".gitignore"), b"*\n")?;
        let mut files = self.language.sdk.iter().flat_map(Embedded::files);
        files.try_for_each(|(path, content)| write_if_changed(&self.work_dir().join(path), content))
    }

    /// The project's source files, in name order.
    pub fn sources(&self) -> Result<Vec<PathBuf>> {
        Ok(self.files()?.into_iter().filter(|path| self.is_source(path)).collect())
    }

    fn is_source(&self, path: &Path) -> bool {
        self.language.sources.iter().any(|ending| path.to_string_lossy().ends_with(ending))
    }

    fn files(&self) -> Result<Vec<PathBuf>> {
        files_under(&self.dir)
    }

    fn fingerprint(&self) -> Result<Option<String>> {
        if self.language.sources.is_empty() {
            return Ok(None);
        }
        let mut hash = Sha256::new_with_prefix(env!("CARGO_PKG_VERSION"));
        let mut add = |path: &Path, content: &[u8]| {
            hash.update(format!("{path:?} {}\n", content.len()));
            hash.update(content);
        };
        for (path, content) in self.language.sdk.iter().flat_map(Embedded::files) {
            add(&path, content);
        }
        for path in self.files()? {
            let (name, unreadable) =
                (path.strip_prefix(&self.dir)?, || format!("cannot read {}", path.display()));
            if self.is_source(&path) {
                add(name, &fs::read(&path).with_context(unreadable)?);
            } else if self.language.build_reads_data_files {
                // A data file may be a job's input and too large to hash each time, so its size and mtime stand in.
                let metadata = fs::metadata(&path).with_context(unreadable)?;
                add(name, format!("{} {:?}", metadata.len(), metadata.modified()?).as_bytes());
            }
        }
        Ok(Some(hex::encode(hash.finalize())))
    }
}

/// The files under a folder, in name order, without hidden files, installed packages and build output.
fn files_under(folder: &Path) -> Result<Vec<PathBuf>> {
    let wanted = |entry: &walkdir::DirEntry| {
        let name = entry.file_name().to_string_lossy();
        let passed_over = name.starts_with('.')
            || name.ends_with(".wasm")
            || ["__pycache__", "node_modules", "target", "venv"].contains(&&*name);
        // A job's output and a Python environment are not source, whatever they are called.
        let is_made = || [SUCCESS_FILE, "pyvenv.cfg"].iter().any(|mark| entry.path().join(mark).exists());
        entry.depth() == 0 || !(passed_over || (entry.file_type().is_dir() && is_made()))
    };
    let mut files = Vec::new();
    for entry in
        walkdir::WalkDir::new(folder).follow_links(true).sort_by_file_name().into_iter().filter_entry(wanted)
    {
        let entry = match entry {
            // Skip a dangling symlink, such as an editor's lock file.
            Err(error) if error.io_error().is_some_and(|it| it.kind() == std::io::ErrorKind::NotFound) => {
                continue;
            }
            entry => entry?,
        };
        if entry.file_type().is_file() {
            files.push(entry.into_path());
        }
    }
    Ok(files)
}

/// A name that Cargo, pip, npm and Go all accept.
fn package_name(folder: &str) -> String {
    let words = folder.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
    let name = words.collect::<Vec<_>>().join("-").to_ascii_lowercase();
    // The SDKs are called `shufflebox`, and no package can depend on its namesake.
    if name.starts_with(|c: char| c.is_ascii_alphabetic()) && name != "shufflebox" {
        name
    } else {
        format!("job-{name}").trim_end_matches('-').into()
    }
}
