//! Sorts lines. The shuffle sorts each reducer's keys, and total order gives each reducer a range of them.

use shufflebox::{Line, Stage};

shufflebox::job!(|_params| {
    Stage::map(|line: &Line, out| out.emit(line, ())).total_order().shuffle().columns(["line"])
});
