//! Word count's map function, `--param rounds=N` times over lines that are in memory. The example `native` is the
//! same code outside the sandbox.

use shufflebox::{Line, Stage, Text};

shufflebox::job!(|params| {
    let rounds: u32 = params.require("rounds")?;
    let stage = Stage::map_task(move |input, out| {
        let (mut text, mut ends) = (Vec::new(), vec![0]);
        input.for_each(out, |line: &Line, _| {
            text.extend_from_slice(line.as_bytes());
            ends.push(text.len());
        });
        for _ in 0..rounds {
            for line in ends.windows(2) {
                Text::new(&text[line[0]..line[1]]).words().for_each(|word| out.emit(word, 1u64));
            }
        }
    });
    Ok(stage.combine(|total, count| *total += count).shuffle())
});
