//! Adds up each phone's traffic. The value is a struct of the job's own.

mod flow;

use shufflebox::Stage;

shufflebox::job!(|_params| {
    Stage::map(flow::map).combine(flow::add).reduce(flow::reduce).columns(["phone", "up", "down", "total"])
});
