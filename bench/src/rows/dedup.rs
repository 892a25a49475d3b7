//! Removing near duplicates, beside datatrove's MinHash pipeline.
//!
//! The two hash differently, and keep different documents from each group of duplicates. So their outputs are not
//! compared with each other, but each is scored against the duplicates that were planted.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::path::Path;

use anyhow::{Context, Result};

use super::megabytes;
use crate::bench::{Bench, Work};
use crate::data::Data;
use crate::measure::measure;
use crate::peers::{Assignment, Peer};
use crate::report::{Figure, Target};

/// The full input, and one a tenth of its size for datatrove.
pub fn data(scale: f64) -> [Data; 2] {
    [1000, 100].map(|size| Data::Documents(megabytes(size, scale)))
}

pub fn run(bench: &mut Bench) -> Result<()> {
    let [whole, tenth] = data(bench.scale);
    let title = format!("Near duplicates in {} of JSON Lines", Figure::Bytes(megabytes(1000, bench.scale)));
    let ours = bench.ours(Work::new("dedup", whole))?;
    let limit = Figure::Bytes(1_000_000_000);
    bench.report.add(&title, &ours);
    if bench.includes(Peer::Datatrove) {
        let (input, scratch) = (bench.input(tenth)?, bench.scratch()?);
        let [our_output, output] = ["ours", "theirs"].map(|name| scratch.path().join(name));
        let assignment = Assignment { job: "dedup", input: &input, output: &output, scratch: scratch.path() };
        let theirs = Figure::Seconds(10.0 * measure(&mut Peer::Datatrove.command(assignment)?)?.seconds);
        bench.report.compare(&title, &ours, "Ten times datatrove on a tenth", theirs, Target::OneIn(20));

        let job = crate::bench::job("dedup")?;
        measure(&mut crate::bench::run_command(&[&job], &[], &input, &our_output))?;
        let planted = clusters(&input)?;
        let [ours, theirs] = [score(&planted, &clusters(&our_output)?), score(&planted, &clusters(&output)?)];
        bench.report.note(&format!(
            "On that tenth's planted duplicates, `dedup` has {ours}, and datatrove {theirs}."
        ));
    }
    bench.report.compare(&title, Figure::peak_of(&ours), "The limit on memory", limit, Target::Times(1.0));
    Ok(())
}

/// How many of a folder's documents stem from each original.
fn clusters(folder: &Path) -> Result<HashMap<u64, u64>> {
    let mut sizes = HashMap::new();
    for entry in fs::read_dir(folder)? {
        let path = entry?.path();
        if path.extension().is_some_and(|ending| ending == "jsonl") {
            for line in BufReader::new(File::open(path)?).lines() {
                let document: serde_json::Value = serde_json::from_str(&line?)?;
                // datatrove moves the JSON fields that it does not know into `metadata`.
                let original = document.get("metadata").unwrap_or(&document)["original"].as_u64();
                *sizes.entry(original.context("a document names its original")?).or_default() += 1;
            }
        }
    }
    Ok(sizes)
}

/// Formats precision and recall. A removal is a false positive if it takes the last document of its group.
fn score(planted: &HashMap<u64, u64>, kept: &HashMap<u64, u64>) -> String {
    let count = |clusters: &HashMap<u64, u64>| clusters.values().sum::<u64>() as f64;
    let (removed, wrong) = (count(planted) - count(kept), (planted.len() - kept.len()) as f64);
    let duplicates = count(planted) - planted.len() as f64;
    format!(
        "a precision of {:.4} and a recall of {:.4}",
        (removed - wrong) / removed,
        (removed - wrong) / duplicates
    )
}
