//! Jobs over tables, beside DuckDB. All of them write Parquet, and their data comes from TPC-H.

use anyhow::Result;
use xtask::peers::tpch_tables;

use crate::bench::{Bench, Work, job};
use crate::data::Data;
use crate::measure::medians;
use crate::peers::Peer::{DuckDB, SparkSql};
use crate::report::Figure;
use crate::report::Target::{self, Times};

const MEMORY_LIMIT: Figure = Figure::Bytes(500_000_000);
const MEMORY_LIMIT_OF_JOINS: Figure = Figure::Bytes(1_000_000_000);

/// A job over a table, with its target against DuckDB.
pub struct TableJob {
    title: &'static str,
    /// The row count at `--scale 1`. TPC-H's `lineitem` has 6 million rows for each unit of its scale factor.
    rows: u64,
    /// Gives the work for a table with about the given number of rows.
    pub work: fn(u64) -> Work,
    target: Target,
}

pub const TPCH_Q1: TableJob = TableJob {
    title: "TPC-H Q1, Parquet",
    rows: 30_000_000,
    work: |rows| tpch(1, "tpch-q1", &["--param", "query=1"], rows),
    target: Times(2.0),
};
pub const TPCH_Q6: TableJob = TableJob {
    title: "TPC-H Q6, Parquet",
    work: |rows| tpch(6, "tpch-q6", &["--param", "query=6"], rows),
    ..TPCH_Q1
};
pub const TPCH_Q3: TableJob = TableJob {
    title: "TPC-H Q3, Parquet",
    rows: 30_000_000,
    work: |rows| tpch(3, "tpch-q3", &["--param", "query=3"], rows),
    target: Times(3.0),
};
pub const TPCH_Q5: TableJob = TableJob {
    title: "TPC-H Q5, Parquet",
    work: |rows| tpch(5, "tpch-q5", &["--param", "query=5"], rows),
    ..TPCH_Q3
};
pub const TPCH_Q18: TableJob = TableJob {
    title: "TPC-H Q18, Parquet",
    work: |rows| tpch(18, "tpch-q18", &["--param", "query=18"], rows),
    ..TPCH_Q3
};
pub const SALES_CSV: TableJob = TableJob {
    title: "Sales, one CSV file",
    rows: 6_000_000,
    work: |rows| sales("sales-csv", Data::SalesCsv(rows)),
    target: Times(1.0),
};
pub const SALES_JSONL: TableJob = TableJob {
    title: "Sales, one JSON Lines file",
    rows: 6_000_000,
    work: |rows| sales("sales-jsonl", Data::SalesJsonl(rows)),
    target: Times(1.0),
};
pub const PARQUET_COPY: TableJob = TableJob {
    title: "Parquet to Parquet, less a tenth",
    rows: 6_000_000,
    work: |rows| Work::new("tpch-filter", Data::LineItem(rows)),
    target: Times(1.5),
};

fn tpch(query: u32, twin: &'static str, flags: &'static [&'static str], rows: u64) -> Work {
    Work { twin, flags, tables: tpch_tables(query), ..Work::new("tpch", Data::Tpch(rows)) }
}

fn sales(twin: &'static str, data: Data) -> Work {
    Work { twin, flags: &["--output-format", "parquet"], ..Work::new("sales", data) }
}

/// Sales of 100 days, with the layouts in which a filter on the day can skip the others.
pub fn days(scale: f64) -> [(&'static str, Data); 2] {
    let rows = (30e6 * scale).round() as u64;
    [("in folders", Data::SalesByDay(rows)), ("in a sorted file", Data::SortedSales(rows))]
}

/// Times `--where` on one day of the hundred, beside the same job on all of them.
pub fn one_day(bench: &mut Bench) -> Result<()> {
    for (layout, data) in days(bench.scale) {
        let all_days = sales("sales-parquet", data);
        let flags = &["--output-format", "parquet", "--where", "day=2026-02-14"];
        let one_day = Work { twin: "sales-of-one-day", flags, ..all_days };
        let (title, job) = (format!("Sales of 1 day in 100, {layout}"), job(one_day.job)?);
        bench.warm_up(one_day, &[&job])?;
        let [ours, full_scan] = medians(bench.runs, || {
            Ok([bench.run_once(one_day, &[&job])?, bench.run_once(all_days, &[&job])?])
        })?;
        if let Some(theirs) = bench.peer(DuckDB, one_day)? {
            bench.report.compare(&title, &ours, "DuckDB", &theirs, Target::None);
        }
        bench.report.compare(&title, &ours, "All days", &full_scan, Target::OneIn(10));
    }
    Ok(())
}

impl TableJob {
    fn rows(&self, scale: f64) -> u64 {
        (self.rows as f64 * scale).round() as u64
    }

    pub fn data(&self, scale: f64) -> Vec<Data> {
        vec![(self.work)(self.rows(scale)).data]
    }

    pub fn run(&self, bench: &mut Bench) -> Result<()> {
        let rows = self.rows(bench.scale);
        let (work, title) =
            ((self.work)(rows), format!("{}, {} million rows", self.title, rows as f64 / 1e6));
        bench.take_turns(DuckDB, work)?;
        let ours = bench.ours(work)?;
        bench.report.add(&title, &ours);
        if let Some(theirs) = bench.peer(DuckDB, work)? {
            bench.report.compare(&title, &ours, "DuckDB", &theirs, self.target);
        }
        let joins = work.tables.len() > 1;
        if joins && let Some(theirs) = bench.peer(SparkSql, work)? {
            bench.report.compare(&title, &ours, "Spark SQL", &theirs, Times(0.5));
        }
        let limit = if joins { MEMORY_LIMIT_OF_JOINS } else { MEMORY_LIMIT };
        bench.report.compare(&title, Figure::peak_of(&ours), "The limit on memory", limit, Times(1.0));
        Ok(())
    }
}
