//! Ranks phones by their traffic. A second stage sorts the sums, by a key of two parts of which one descends.

#[path = "../../flow-sum/src/flow.rs"]
mod flow;

use shufflebox::{Descending, Stage};

shufflebox::job!(|_params| {
    let sums = Stage::map(flow::map).name("sum").combine(flow::add).reduce(flow::reduce);
    sums.then_map(|phone, &(up, down, total), out| out.emit((Descending(total), phone), (up, down)))
        .name("rank")
        .total_order()
        .reduce(|(Descending(total), phone), flows, out| {
            flows.for_each(|(up, down)| out.emit(phone, (up, down, total)));
        })
        .columns(["phone", "up", "down", "total"])
});
