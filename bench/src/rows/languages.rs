//! Word count in each language, and the time that it takes to start at all.

use anyhow::Result;

use super::{TINY, megabytes};
use crate::bench::{Bench, Work, job};
use crate::data::Data;
use crate::peers::Peer;
use crate::report::{Figure, Target};

pub const TEXT_MEGABYTES: u64 = 300;

/// A word count that is compared with Rust's.
struct Twin {
    language: &'static str,
    example: &'static str,
    is_streaming: bool,
    megabytes: u64,
    target: Target,
}

impl Twin {
    const fn new(language: &'static str, example: &'static str, target: Target) -> Self {
        Self { language, example, is_streaming: false, megabytes: TEXT_MEGABYTES, target }
    }
}

const OTHERS: [Twin; 4] = [
    Twin::new("C", "wordcount-c", Target::None),
    Twin::new("Go", "wordcount-sdk-go", Target::Times(5.0)),
    Twin { is_streaming: true, ..Twin::new("Go (streaming)", "wordcount-go", Target::Times(12.0)) },
    // JavaScript is interpreted, so it gets less input.
    Twin { megabytes: 50, ..Twin::new("JavaScript", "wordcount-js", Target::Times(25.0)) },
];

pub fn others_data(scale: f64) -> Vec<Data> {
    OTHERS.map(|twin| Data::Text(megabytes(twin.megabytes, scale))).into()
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
    for Twin { language, example, is_streaming, megabytes, target } in OTHERS {
        let ((title, work), wasm) = (wordcount(language, megabytes, bench.scale), job(example)?);
        let streaming = ["--mapper", &wasm, "--reducer", &wasm];
        let args = if is_streaming { &streaming[..] } else { &[&*wasm] };
        let (rust, twin) = (bench.ours(work)?, bench.run(work, args)?);
        bench.report.compare(&title, &twin, "Rust", &rust, target);
    }
    Ok(())
}

pub fn wordcount(language: &str, size: u64, scale: f64) -> (String, Work) {
    let bytes = megabytes(size, scale);
    let title = format!("Word count in {language}, {}", Figure::Bytes(bytes));
    (title, Work::new("wordcount", Data::Text(bytes)))
}
