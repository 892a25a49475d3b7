//! The engines that the tests and the benchmarks compare Shufflebox with.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;

use crate::shell::Run;
use crate::tools;

const REQUIREMENTS: &str = "\
duckdb==2.0.1
fastavro==1.14.0
pyarrow==27.0.0
pyspark==4.3.0
tpchgen-cli==4.0.0
warcio==1.8.2
";

/// The `bin` folder of a Python environment with DuckDB, PySpark, and the libraries that write the tests' input files.
pub fn peers() -> Result<PathBuf> {
    tools::venv("peers", REQUIREMENTS)
}

/// The `bin` folder of a Python environment with datatrove. It is separate, since no test needs it and it is large.
pub fn datatrove() -> Result<PathBuf> {
    // datatrove hashes strings, which version 4 of xxhash refuses.
    tools::venv("datatrove", "datatrove==0.10.1\norjson\nregex\nspacy\ntokenizers\nxxhash<4\n")
}

/// The tables that each of the TPC-H queries in `bench/peers/tpch/` reads.
pub const fn tpch_tables(query: u32) -> &'static [&'static str] {
    match query {
        3 | 18 => &["customer", "orders", "lineitem"],
        5 => &["region", "nation", "supplier", "customer", "orders", "lineitem"],
        _ => &["lineitem"],
    }
}

/// Writes tables of TPC-H at a scale factor, each as one Parquet file in a subfolder of its name.
pub fn write_tpch(tables: &[&str], scale_factor: f64, folder: &Path) -> Result<()> {
    tables.iter().try_for_each(|table| {
        let mut generator = Command::new(peers()?.join("tpchgen-cli"));
        generator.args(["parquet", "--quiet", "--tables", table, &format!("--scale-factor={scale_factor}")]);
        generator.arg("--output-dir").arg(folder.join(table)).run_to_stderr()
    })
}

/// The folder of jars in PySpark's wheel, which holds all of Spark, and Hadoop with its `LocalJobRunner`.
pub fn hadoop_jars() -> Result<PathBuf> {
    let ask = "import sysconfig; print(sysconfig.get_path('purelib'))";
    Ok(PathBuf::from(Command::new(peers()?.join("python")).args(["-c", ask]).read()?).join("pyspark/jars"))
}
