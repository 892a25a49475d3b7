//! What a job left in its output folder.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use serde::Deserialize;
use shufflebox_protocol::counters::Counters;
use shufflebox_storage::path::KEPT_FOLDER;

/// The files at any depth, hidden ones too, relative to the folder and sorted. A missing folder has none.
pub fn files_under(folder: impl AsRef<Path>) -> Vec<String> {
    let folder = folder.as_ref();
    let entries = walkdir::WalkDir::new(folder).sort_by_file_name().into_iter().flatten();
    let files = entries.filter(|entry| !entry.file_type().is_dir());
    files.map(|file| file.path().strip_prefix(folder).unwrap().to_string_lossy().into()).collect()
}

/// The content of a finished job's output folder, read into memory.
#[derive(Clone, Debug)]
pub struct Output {
    /// Every file but `_SUCCESS` and those that incremental runs keep, by its path in the folder.
    pub files: BTreeMap<String, Vec<u8>>,
    /// The job's counters, from `_SUCCESS`.
    pub counters: Counters,
}

impl Output {
    /// Reads a local folder, and asserts that it has `_SUCCESS`.
    #[track_caller]
    pub fn read(folder: impl AsRef<Path>) -> Self {
        #[derive(Deserialize)]
        struct Success {
            counters: Counters,
        }
        let folder = folder.as_ref();
        let with_content = |name: String| (name.clone(), fs::read(folder.join(name)).unwrap());
        let names = files_under(folder).into_iter().filter(|name| !name.starts_with(KEPT_FOLDER));
        let mut files: BTreeMap<_, _> = names.map(with_content).collect();
        let Some(success) = files.remove("_SUCCESS") else { panic!("{} has no _SUCCESS", folder.display()) };
        Self { files, counters: serde_json::from_slice::<Success>(&success).unwrap().counters }
    }

    /// The main output's part files, joined in name order.
    pub fn bytes(&self) -> Vec<u8> {
        self.bytes_in("")
    }

    /// The part files of a subfolder, given as `rejected/`.
    pub fn bytes_in(&self, folder: &str) -> Vec<u8> {
        let parts = self.files.iter().filter(|(name, _)| name.starts_with(&format!("{folder}part-")));
        parts.flat_map(|(_, bytes)| bytes).copied().collect()
    }

    /// The main output as text, with bytes that are not UTF-8 replaced.
    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.bytes()).into()
    }

    /// The main output's lines, sorted, for a job whose order does not matter.
    pub fn sorted_lines(&self) -> Vec<String> {
        let mut lines: Vec<String> = self.text().lines().map(String::from).collect();
        lines.sort();
        lines
    }

    /// Asserts the same files, byte for byte.
    #[track_caller]
    pub fn assert_same_as(&self, other: &Self) {
        assert_eq!(Vec::from_iter(self.files.keys()), Vec::from_iter(other.files.keys()));
        for (name, bytes) in &self.files {
            assert!(*bytes == other.files[name], "{name} differs");
        }
    }
}

/// Asserts that every pair that a mapper emitted was either combined away or reached a reducer.
#[track_caller]
pub fn assert_counters_add_up(counters: &Counters) {
    assert_eq!(
        counters.map_output_records + counters.combine_output_records,
        counters.reduce_input_records + counters.combine_input_records,
        "{counters:#?}"
    );
}
