//! Word count in each language, and the time that it takes to start at all.

use anyhow::Result;

use super::{TINY, megabytes};
use crate::bench::{Bench, Work, job};
use crate::data::Data;
use crate::peers::Peer;
use crate::report::{Figure, Target};

pub const TEXT_MEGABYTES: u64 = 300;
/// JavaScript is interpreted, slowly, so it gets less.
const OTHERS: [(&str, &str, u64); 3] = [
    ("C", "wordcount-c", TEXT_MEGABYTES),
    ("Go (streaming)", "wordcount-go", TEXT_MEGABYTES),
    ("JavaScript", "wordcount-js", 30),
];

pub fn others_data(scale: f64) -> Vec<Data> {
    OTHERS.map(|(.., size)| Data::Text(megabytes(size, scale))).into()
}

pub fn tiny(bench: &mut Bench) -> Result<()> {
    let (rust, python) = (bench.ours(TINY)?, bench.run(TINY, &[&job("wordcount-python")?])?);
    match bench.peer(Peer::Hadoop, TINY)? {
        Some(hadoop) => {
            bench.report.compare("A tiny job", &rust, "Hadoop", &hadoop, Target::OneIn(30));
            bench.report.compare("A tiny job in Python", &python, "Hadoop", &hadoop, Target::OneIn(10));
        }
        None => bench.report.compare("A tiny job in Python", &python, "Rust", &rust, Target::None),
    }
    Ok(())
}

pub fn others(bench: &mut Bench) -> Result<()> {
    for (language, example, size) in OTHERS {
        let ((title, work), wasm) = (wordcount(language, size, bench.scale), job(example)?);
        let streaming = ["--mapper", &wasm, "--reducer", &wasm];
        let args = if example.ends_with("-go") { &streaming[..] } else { &[&*wasm] };
        let (rust, twin) = (bench.ours(work)?, bench.run(work, args)?);
        bench.report.compare(&title, &twin, "Rust", &rust, Target::None);
    }
    Ok(())
}

pub fn wordcount(language: &str, size: u64, scale: f64) -> (String, Work) {
    let bytes = megabytes(size, scale);
    let title = format!("Word count in {language}, {}", Figure::Bytes(bytes));
    (title, Work::new("wordcount", Data::Text(bytes)))
}
