//! Names for folders in the user's cache.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;
use sha2::{Digest, Sha256};

use crate::project::{Embedded, write_if_changed};

/// A digest of all that a folder in the cache is made from.
#[derive(Default)]
pub struct Recipe(Sha256);

impl Recipe {
    pub fn of(embedded: &'static [Embedded]) -> Self {
        let mut recipe = Self::default();
        embedded.iter().flat_map(Embedded::files).for_each(|(path, content)| recipe.add(path, content));
        recipe
    }

    pub fn add(&mut self, name: impl AsRef<Path>, content: &[u8]) {
        self.0.update(format!("{:?} {}\n", name.as_ref(), content.len()));
        self.0.update(content);
    }

    /// `path` is a file or a folder.
    pub fn add_files(&mut self, path: &Path) -> Result<()> {
        for file in all_files(path)? {
            self.add(file.strip_prefix(path)?, &fs::read(&file)?);
        }
        Ok(())
    }

    pub fn name(self, kind: &str) -> String {
        format!("{kind}-{}", hex::encode(&self.0.finalize()[..8]))
    }
}

/// Writes embedded files under a folder.
pub fn unpack(embedded: &'static [Embedded], folder: &Path) -> Result<()> {
    let mut files = embedded.iter().flat_map(Embedded::files);
    files.try_for_each(|(path, content)| write_if_changed(&folder.join(path), content))
}

/// All the files at or under `path`, hidden ones included, in name order.
pub fn all_files(path: &Path) -> Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for entry in walkdir::WalkDir::new(path).follow_links(true).sort_by_file_name() {
        let entry = entry?;
        if entry.file_type().is_file() {
            files.push(entry.into_path());
        }
    }
    Ok(files)
}
