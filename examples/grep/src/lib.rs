//! Keeps the lines that match `--param pattern=REGEX`. With no reducer nothing is shuffled, so they stay in order.

use regex::bytes::Regex;
use shufflebox::{Line, Stage};

shufflebox::job!(|params| {
    let pattern: Regex = params.require("pattern")?;
    let matching = Stage::map(move |line: &Line, out| {
        if pattern.is_match(line.as_bytes()) {
            out.emit((), line);
        }
    });
    Ok(matching.map_only().columns(["line"]))
});
