//! What is measured, and the targets.

mod classic;
mod cluster;
mod growth;
mod languages;
mod sandbox;

use anyhow::Result;

use self::classic::{FLOW_SUM, JOIN, SORT, WORDCOUNT};
use crate::bench::{Bench, Work};
use crate::data::Data;

pub const TINY: Work = Work { job: "wordcount", data: Data::Text(1000) };

pub struct Row {
    pub name: &'static str,
    /// What it reads, at a scale.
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
    Row { name: "tiny", data: |_| vec![TINY.data], run: languages::tiny },
    Row { name: "sandbox", data: |scale| vec![sandbox::text(scale)], run: sandbox::map_function },
    Row { name: "python", data: |scale| vec![languages::text(scale)], run: languages::python },
    Row { name: "languages", data: languages::others_data, run: languages::others },
    Row { name: "cluster", data: cluster::data, run: cluster::classics },
    Row { name: "straggler", data: |scale| vec![WORDCOUNT.work(scale).data], run: cluster::straggler },
    Row { name: "second-tenant", data: |_| vec![TINY.data], run: cluster::second_tenant },
    Row { name: "many-tasks", data: |scale| growth::small_files(scale).into(), run: growth::many_tasks },
    Row { name: "sort-2gb", data: |scale| vec![growth::lines(2, scale)], run: growth::bounded_sort },
    Row {
        name: "sort-10gb",
        data: |scale| [1, 10].map(|n| growth::lines(n, scale)).into(),
        run: growth::large_sort,
    },
    // Last, because its figures follow the table.
    Row { name: "scheduler", data: |_| Vec::new(), run: growth::scheduler },
];

fn megabytes(count: u64, scale: f64) -> u64 {
    (count as f64 * 1e6 * scale).ceil() as u64
}
