use shufflebox::{IntoPlan, Line, Result, Stage, Text};

/// Word count, where a word such as `map-error` or `reduce-trap` fails there, after everything else is done.
pub fn faults() -> impl IntoPlan {
    Stage::map(|line: &Line, out| {
        for word in line.words() {
            out.emit(word, 1u64);
            out.to("words").emit((), word);
            out.count("words", 1);
        }
        line.words().try_for_each(|word| misbehave(word, "map-"))
    })
    .combine(|total, count| *total += count)
    .reduce(|word, totals, out| {
        let totals: Vec<_> = totals.collect();
        assert_eq!(totals.len(), 1, "the combiner leaves one value");
        out.emit(word, totals[0]);
        misbehave(word, "reduce-")
    })
}

#[inline(never)]
fn misbehave(word: &Text, phase: &str) -> Result<()> {
    match word.as_bytes().strip_prefix(phase.as_bytes()) {
        Some(b"error") => Err("an error of the job's own".into()),
        Some(b"panic") => panic!("a panic of the job's own"),
        Some(b"trap") => std::process::abort(),
        _ => Ok(()),
    }
}
