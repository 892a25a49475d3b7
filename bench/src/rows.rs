//! What is measured, and the targets.

mod classic;
mod cluster;
mod dedup;
mod failover;
mod growth;
mod incremental;
mod languages;
mod python;
mod sandbox;
mod scheduler;
mod tables;

use anyhow::Result;

use self::classic::{FLOW_SUM, JOIN, SORT, WORDCOUNT};
use self::tables::{PARQUET_COPY, SALES_CSV, SALES_JSONL, TPCH_Q1, TPCH_Q3, TPCH_Q5, TPCH_Q6, TPCH_Q18};
use crate::bench::{Bench, Work};
use crate::data::Data;

pub const TINY: Work = Work::new("wordcount", Data::Text(1000));

/// A benchmark that can be named on the command line.
pub struct Row {
    pub name: &'static str,
    /// The inputs that it reads at a given `--scale`.
    pub data: fn(f64) -> Vec<Data>,
    pub run: fn(&mut Bench) -> Result<()>,
}

pub const ROWS: &[Row] = &[
    Row {
        name: "wordcount",
        data: |scale| vec![WORDCOUNT.work(scale).data],
        run: |bench| WORDCOUNT.run(bench),
    },
    Row { name: "sort", data: |scale| vec![SORT.work(scale).data], run: |bench| SORT.run(bench) },
    Row { name: "flow-sum", data: |scale| vec![FLOW_SUM.work(scale).data], run: |bench| FLOW_SUM.run(bench) },
    Row { name: "join", data: |scale| vec![JOIN.work(scale).data], run: |bench| JOIN.run(bench) },
    Row { name: "tpch-q1", data: |scale| TPCH_Q1.data(scale), run: |bench| TPCH_Q1.run(bench) },
    Row { name: "tpch-q6", data: |scale| TPCH_Q6.data(scale), run: |bench| TPCH_Q6.run(bench) },
    Row { name: "tpch-q3", data: |scale| TPCH_Q3.data(scale), run: |bench| TPCH_Q3.run(bench) },
    Row { name: "tpch-q5", data: |scale| TPCH_Q5.data(scale), run: |bench| TPCH_Q5.run(bench) },
    Row { name: "tpch-q18", data: |scale| TPCH_Q18.data(scale), run: |bench| TPCH_Q18.run(bench) },
    Row { name: "sales-csv", data: |scale| SALES_CSV.data(scale), run: |bench| SALES_CSV.run(bench) },
    Row { name: "sales-jsonl", data: |scale| SALES_JSONL.data(scale), run: |bench| SALES_JSONL.run(bench) },
    Row {
        name: "parquet-copy",
        data: |scale| PARQUET_COPY.data(scale),
        run: |bench| PARQUET_COPY.run(bench),
    },
    Row {
        name: "one-day",
        data: |scale| tables::days(scale).map(|(_, data)| data).into(),
        run: tables::one_day,
    },
    Row { name: "incremental", data: |scale| vec![incremental::days(scale)], run: incremental::hundred_days },
    Row { name: "1000-days", data: |scale| vec![incremental::days(scale)], run: incremental::thousand_days },
    Row { name: "dedup", data: |scale| dedup::data(scale).into(), run: dedup::run },
    Row { name: "tiny", data: |_| vec![TINY.data], run: languages::tiny },
    Row { name: "sandbox", data: |scale| vec![sandbox::text(scale)], run: sandbox::map_function },
    Row { name: "python", data: python::data, run: python::all },
    Row { name: "languages", data: languages::others_data, run: languages::others },
    Row { name: "cluster", data: cluster::data, run: cluster::classics },
    Row { name: "small-files", data: |scale| vec![cluster::many_files(scale)], run: cluster::small_files },
    Row { name: "straggler", data: |scale| vec![WORDCOUNT.work(scale).data], run: cluster::straggler },
    Row { name: "second-tenant", data: |_| vec![TINY.data], run: cluster::second_tenant },
    Row { name: "failover", data: |_| Vec::new(), run: failover::run },
    Row { name: "idle-runner", data: |_| vec![TINY.data], run: cluster::idle_runner },
    Row { name: "many-tasks", data: |scale| growth::small_files(scale).into(), run: growth::many_tasks },
    Row { name: "sort-2gb", data: |scale| vec![growth::lines(2, scale)], run: growth::bounded_sort },
    Row {
        name: "sort-10gb",
        data: |scale| [1, 10].map(|n| growth::lines(n, scale)).into(),
        run: growth::large_sort,
    },
    Row { name: "scheduler", data: |_| Vec::new(), run: scheduler::run },
];

fn megabytes(count: u64, scale: f64) -> u64 {
    (count as f64 * 1e6 * scale).ceil() as u64
}
