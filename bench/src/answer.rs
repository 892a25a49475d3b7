//! What an output says, in a form that can be compared across engines.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use shufflebox_tests::files_under;
use twox_hash::XxHash3_64;
use xtask::shell::Run;

use crate::peers::duckdb_tables;

/// A fingerprint of a job's output, by which engines' results are compared.
#[derive(Clone, Copy, Debug)]
pub struct Answer {
    pub bytes: u64,
    /// The sum of the lines' hashes, so their order does not matter.
    sum: u64,
    sorted: bool,
}

impl Answer {
    /// Fingerprints the folder's files in name order, leaving out those whose names start with `_` or `.`.
    pub fn of(folder: &Path) -> Result<Self> {
        let mut names =
            fs::read_dir(folder)?.map(|entry| Ok(entry?.file_name())).collect::<Result<Vec<_>>>()?;
        names.retain(|name| !name.to_string_lossy().starts_with(['_', '.']));
        if names.iter().any(|name| name.to_string_lossy().ends_with(".parquet")) {
            return Self::of_parquet(folder);
        }
        names.sort();
        let mut answer = Self { bytes: 0, sum: 0, sorted: true };
        let (mut line, mut previous) = (Vec::new(), Vec::new());
        for name in names {
            let mut file = BufReader::with_capacity(1 << 20, File::open(folder.join(name))?);
            while file.read_until(b'\n', &mut line)? > 0 {
                answer.bytes += line.len() as u64;
                answer.sum = answer.sum.wrapping_add(XxHash3_64::oneshot(&line));
                answer.sorted &= previous <= line;
                std::mem::swap(&mut line, &mut previous);
                line.clear();
            }
        }
        Ok(answer)
    }

    /// Fingerprints the rows of the CSV files at any depth, without headers. A row's hash includes its folder.
    pub fn of_rows_below(folder: &Path) -> Result<Self> {
        let mut answer = Self { bytes: 0, sum: 0, sorted: false };
        for name in files_under(folder).iter().filter(|name| !name.starts_with('_')) {
            let seed = XxHash3_64::oneshot(name.rsplit_once('/').unwrap_or_default().0.as_bytes());
            for row in fs::read_to_string(folder.join(name))?.lines().skip(1) {
                answer.bytes += row.len() as u64;
                answer.sum = answer.sum.wrapping_add(XxHash3_64::oneshot_with_seed(seed, row.as_bytes()));
            }
        }
        Ok(answer)
    }

    /// Fingerprints Parquet files, treating each row as a line of text. The rows' order is not checked.
    fn of_parquet(folder: &Path) -> Result<Self> {
        let fingerprint = duckdb_tables("fingerprint")?.arg(folder).read()?;
        let (bytes, sum) = fingerprint.trim().split_once(' ').context("a fingerprint has two numbers")?;
        Ok(Self { bytes: bytes.parse()?, sum: sum.parse()?, sorted: false })
    }

    pub fn check(&self, other: &Self, in_order: bool, whose: &str) -> Result<()> {
        ensure!(
            (self.bytes, self.sum) == (other.bytes, other.sum),
            "{whose} has other lines: {other:?}, not {self:?}"
        );
        ensure!(!in_order || other.sorted, "{whose} is out of order");
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn answer(parts: &[&str]) -> Answer {
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join("_SUCCESS"), "{}").unwrap();
        for (index, part) in parts.iter().enumerate() {
            fs::write(folder.path().join(format!("part-{index}")), part).unwrap();
        }
        Answer::of(folder.path()).unwrap()
    }

    #[test]
    fn only_the_same_lines_agree_and_order_spans_the_parts() {
        let expected = answer(&["a\nb\nc\n"]);
        assert!(expected.check(&answer(&["a\n", "b\nc\n"]), true, "it").is_ok());
        assert!(expected.check(&answer(&["b\nc\n", "a\n"]), false, "it").is_ok());
        assert!(expected.check(&answer(&["b\nc\n", "a\n"]), true, "it").is_err());
        assert!(expected.check(&answer(&["a\nb\nb\n"]), false, "it").is_err());
    }
}
