//! Counts the words of the project's own manual and licence.

use std::cmp::Reverse;
use std::fs;
use std::process::Command;

use anyhow::{Context, Result};

use crate::shell::{Run, root, target_dir};
use crate::{examples, host};

/// Builds Shufflebox and the word count, runs it, and prints the most common words.
pub fn run() -> Result<()> {
    host::build_binary()?;
    let (job, output) = (examples::build("wordcount")?, target_dir().join("demo"));
    let mut run = Command::new(examples::binary());
    let [job, shown_output] = [&job, &output].map(|path| path.strip_prefix(root()).unwrap_or(path));
    run.current_dir(root()).arg("run").arg(job).args(["--input", "LICENSE", "docs/*.md", "--overwrite"]);
    run.arg("--output").arg(shown_output);
    let args: Vec<_> = run.get_args().map(|arg| arg.to_string_lossy()).collect();
    eprintln!("\n$ shufflebox {}", args.join(" "));
    run.run()?;

    let text = fs::read_to_string(output.join("part-r-00000"))?;
    let counts = text.lines().map(|line| {
        let (word, count) = line.split_once('\t').context("a line has no count")?;
        Ok((Reverse(count.parse::<u64>()?), word))
    });
    let mut counts = counts.collect::<Result<Vec<_>>>()?;
    // The job splits at spaces, so it counts the bars of Markdown's tables too.
    counts.retain(|(_, word)| word.contains(char::is_alphabetic));
    counts.sort();
    println!("\nThe most common of {} words:", counts.len());
    for (Reverse(count), word) in counts.iter().take(10) {
        println!("{count:>6}  {word}");
    }
    Ok(())
}
