//! Bundles: WebAssembly that carries files, each in a top-level custom section.
//!
//! What is left without those sections is the runtime, such as an interpreter. Only that is compiled, so jobs that
//! differ only in their files share their native code. The files go into the worker's cache as an archive:
//!
//! ```text
//! | MAGIC | ArchiveHead | each file's path and size | the files' contents, in that order |
//! ```
//!
//! The head and the list are MessagePack. A worker reads only the head.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::io::{BufReader, Read};
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, ensure};
use serde::{Deserialize, Serialize};
use shufflebox_protocol::failure;
use shufflebox_protocol::ids::Digest;
use shufflebox_storage::scratch::{FileReader, ReadAt, ScratchWriter};
use wasm_encoder::{CustomSection, Section, SectionId};
use wasmparser::{BinaryReader, Parser};

use super::Role;
use super::files::{Content, FileTree, check_paths};

/// What a section's name starts with if it holds a file. The rest is the file's path.
const SECTION_PREFIX: &str = "shufflebox:file:";
/// A runner holds the paths in memory, outside of any container.
const MAX_FILES: usize = 20_000;
/// Far above what a coordinator accepts by default, and within the 32 bits of a section's size.
const MAX_FILE_BYTES: u64 = 1 << 31;
/// The magic number and the version, which come before the sections.
const PREAMBLE_BYTES: usize = 8;
/// The start of an archive. Native code, which lies in the same cache, starts as an ELF file.
const MAGIC: &[u8] = b"shufflebox files 2\n";

/// Appends files of this machine to a component or a module, in the order of their names.
///
/// Each is given by the relative path at which the guest will find it.
pub fn bundle(runtime: &[u8], files: &BTreeMap<String, PathBuf>) -> anyhow::Result<Vec<u8>> {
    let mut wasm = runtime.to_vec();
    for (name, path) in files {
        let unreadable = || format!("cannot read {}", path.display());
        let size = path.metadata().with_context(unreadable)?.len();
        ensure!(size <= MAX_FILE_BYTES, "{} is too large to bundle: give it with --file", path.display());
        let data = std::fs::read(path).with_context(unreadable)?.into();
        CustomSection { name: format!("{SECTION_PREFIX}{name}").into(), data }.append_to(&mut wasm);
    }
    // Fail now on a bundle that a worker would refuse.
    Bundle::parse(&wasm)?;
    Ok(wasm)
}

/// An upload, divided into its runtime and its files. Most have no files.
pub struct Bundle<'a> {
    /// The stretches before, between and after the files' sections.
    runtime: Vec<&'a [u8]>,
    files: Vec<(&'a str, &'a [u8])>,
}

impl<'a> Bundle<'a> {
    /// Splits an upload. Everything from the first malformed section on counts as the runtime, so that the compiler
    /// reports the fault.
    pub fn parse(wasm: &'a [u8]) -> anyhow::Result<Self> {
        let (mut runtime, mut files, mut stretch_start) = (Vec::new(), Vec::new(), 0);
        let mut sections = BinaryReader::new(wasm.get(PREAMBLE_BYTES..).unwrap_or_default(), PREAMBLE_BYTES);
        loop {
            let section_start = sections.original_position();
            let (Ok(id), Ok(section)) = (sections.read_u8(), sections.read_reader()) else { break };
            let Some(file) = file_in(id, section) else { continue };
            ensure!(files.len() < MAX_FILES, "the job bundles more than {MAX_FILES} files");
            files.push(file);
            runtime.push(&wasm[stretch_start..section_start]);
            stretch_start = sections.original_position();
        }
        runtime.push(&wasm[stretch_start..]);
        check_paths(files.iter().map(|(path, _)| *path)).context("a bundled file has a bad path")?;
        Ok(Self { runtime, files })
    }

    pub fn has_files(&self) -> bool {
        !self.files.is_empty()
    }

    pub fn runtime(&self) -> Cow<'a, [u8]> {
        match self.runtime[..] {
            // The files usually come last, and then nothing need be copied.
            [first, ref rest @ ..] if rest.iter().all(|stretch| stretch.is_empty()) => first.into(),
            _ => self.runtime.concat().into(),
        }
    }

    /// Writes the archive, for an upload that is to run in this role.
    pub fn write_archive(&self, archive: &mut dyn ScratchWriter, role: Role) -> failure::Result<()> {
        let runtime = self.runtime();
        let head = ArchiveHead {
            runtime: Digest::of(&runtime),
            // A component compiles the same in both roles. Always using `Job` lets a build's `check` share the cached
            // code too.
            role: if Parser::is_component(&runtime) { Role::Job } else { role },
        };
        let sizes: Vec<_> = self.files.iter().map(|&(path, content)| (path, content.len())).collect();
        archive.write(MAGIC)?;
        archive.write(&rmp_serde::to_vec(&head).expect("a head is plain data"))?;
        archive.write(&rmp_serde::to_vec(&sizes).expect("a list is plain data"))?;
        self.files.iter().try_for_each(|(_, content)| archive.write(content))
    }
}

/// The path and the content of the file in a section, if it holds one.
fn file_in<'a>(id: u8, mut section: BinaryReader<'a>) -> Option<(&'a str, &'a [u8])> {
    if id != u8::from(SectionId::Custom) {
        return None;
    }
    let path = section.read_unlimited_string().ok()?.strip_prefix(SECTION_PREFIX)?;
    Some((path, section.read_bytes(section.bytes_remaining()).ok()?))
}

/// The start of an archive: the cache key of its runtime's native code.
#[derive(Serialize, Deserialize)]
pub struct ArchiveHead {
    /// The digest that the runtime would have if it were uploaded alone.
    pub runtime: Digest,
    /// What the runtime is compiled as.
    pub role: Role,
}

impl ArchiveHead {
    /// An upper bound on the size of an archive's magic bytes and head together.
    pub const MAX_BYTES: u64 = 256;

    /// Reads the first bytes of a file in the cache. None if it is not an archive.
    pub fn parse(start: &[u8]) -> Option<Self> {
        rmp_serde::from_slice(start.strip_prefix(MAGIC)?).ok()
    }
}

/// Lists the files in an archive, without reading them.
pub fn open_archive(file: Arc<dyn ReadAt>) -> anyhow::Result<FileTree> {
    let mut reader = BufReader::new(FileReader { file: &*file, offset: MAGIC.len() as u64 });
    let _: ArchiveHead = rmp_serde::from_read(reader.by_ref())?;
    let sizes: Vec<(Arc<str>, u64)> = rmp_serde::from_read(reader.by_ref())?;
    let mut end = reader.get_ref().offset - reader.buffer().len() as u64;
    let files = FileTree::new(sizes.into_iter().map(|(path, size)| {
        let start = end;
        end = end.saturating_add(size);
        (path, Content { start, size, ..Content::whole(file.clone()) })
    }))?;
    ensure!(end == file.size(), "an archive of bundled files has the wrong size");
    Ok(files)
}
