//! Counts words. The combiner adds up each mapper's counts, so little is left to shuffle.

use shufflebox::{Line, Stage};

shufflebox::job!(|_params| {
    Stage::map(|line: &Line, out| line.words().for_each(|word| out.emit(word, 1u64)))
        .combine(|total, count| *total += count)
        .reduce(|word, counts, out| out.emit(word, counts.sum::<u64>()))
        .columns(["word", "count"])
});
