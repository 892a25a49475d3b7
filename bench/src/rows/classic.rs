//! The four headline jobs, each on a gigabyte.

use anyhow::Result;

use super::megabytes;
use crate::bench::{Bench, Work};
use crate::data::Data;
use crate::peers::Peer::{self, DuckDB, Hadoop, Spark};
use crate::report::Figure;
use crate::report::Target::{self, OneIn, Times};

/// A job that every engine runs, with its target against each.
pub struct Classic {
    title: &'static str,
    job: &'static str,
    data: fn(u64) -> Data,
    targets: [(Peer, Target); 3],
}

pub const WORDCOUNT: Classic = Classic {
    title: "Word count",
    job: "wordcount",
    data: Data::Text,
    targets: [(DuckDB, Times(0.6)), (Spark, Target::None), (Hadoop, OneIn(10))],
};
pub const SORT: Classic = Classic {
    title: "Sort",
    job: "sort",
    data: Data::Lines,
    targets: [(DuckDB, Times(0.6)), (Spark, Target::None), (Hadoop, OneIn(3))],
};
pub const FLOW_SUM: Classic = Classic {
    title: "Flow-sum",
    job: "flow-sum",
    data: Data::Flows,
    targets: [(DuckDB, Times(1.0)), (Spark, Target::None), (Hadoop, OneIn(3))],
};
pub const JOIN: Classic = Classic {
    title: "Reduce-side join",
    job: "join-reduce",
    data: Data::Orders,
    targets: [(DuckDB, Target::None), (Spark, OneIn(6)), (Hadoop, OneIn(6))],
};
pub const ALL: [Classic; 4] = [WORDCOUNT, SORT, FLOW_SUM, JOIN];

impl Classic {
    pub fn work(&self, scale: f64) -> Work {
        Work::new(self.job, (self.data)(megabytes(1000, scale)))
    }

    pub fn title(&self, scale: f64) -> String {
        format!("{}, {}", self.title, Figure::Bytes(megabytes(1000, scale)))
    }

    pub fn run(&self, bench: &mut Bench) -> Result<()> {
        let (work, title) = (self.work(bench.scale), self.title(bench.scale));
        let (ours, floor) = (bench.ours(work)?, bench.floor(work)?);
        bench.report.compare(&title, &ours, "Reading and writing", &floor, Target::None);
        let mut bars = vec![("Shufflebox".into(), ours.seconds)];
        for (peer, target) in self.targets {
            if let Some(theirs) = bench.peer(peer, work)? {
                bench.report.compare(&title, &ours, &format!("{peer:?}"), &theirs, target);
                bars.push((format!("{peer:?}"), theirs.seconds));
            }
        }
        let (peak, limit) = (Figure::peak_of(&ours), Figure::Bytes(1_000_000_000));
        bench.report.compare(&title, peak, "The limit on memory", limit, Times(1.0));
        bench.report.chart.add(&title, bars);
        Ok(())
    }
}
