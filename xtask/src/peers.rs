//! The engines that the tests and the benchmarks compare Shufflebox with.

use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;

use crate::shell::Run;
use crate::tools;

/// The `bin` folder of a Python environment with DuckDB and PySpark.
pub fn peers() -> Result<PathBuf> {
    tools::venv("peers", "duckdb==2.0.1\npyspark==4.3.0\n")
}

/// PySpark's wheel holds all of Spark, and Hadoop with its local runner.
pub fn hadoop_jars() -> Result<PathBuf> {
    let ask = "import sysconfig; print(sysconfig.get_path('purelib'))";
    Ok(PathBuf::from(Command::new(peers()?.join("python")).args(["-c", ask]).read()?).join("pyspark/jars"))
}
