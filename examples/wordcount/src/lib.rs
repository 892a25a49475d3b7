//! Counts words. The combiner adds up each word's counts, first in each map and then across them.

use shufflebox::{Line, Stage};

shufflebox::job!(|_params| {
    Stage::map(|line: &Line, out| line.words().for_each(|word| out.emit(word, 1u64)))
        .combine(|total, count| *total += count)
        .shuffle()
        .columns(["word", "count"])
});
