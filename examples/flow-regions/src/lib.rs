//! Adds up each phone's traffic, with a part file for each region. The job picks each key's reducer.

#[path = "../../flow-sum/src/flow.rs"]
mod flow;

use shufflebox::Stage;

const PREFIXES: [&str; 5] = ["135", "136", "137", "138", "139"];
const ELSEWHERE: u32 = PREFIXES.len() as u32;

shufflebox::job!(|_params| {
    Stage::map(flow::map)
        .combine(flow::add)
        .reducers(ELSEWHERE + 1)
        .partition(|phone, _reducers| {
            PREFIXES
                .iter()
                .position(|prefix| phone.starts_with(prefix))
                .map_or(ELSEWHERE, |region| region as u32)
        })
        .reduce(flow::reduce)
        .columns(["phone", "up", "down", "total"])
});
