//! The engines that Shufflebox is measured against. Their jobs are in `bench/peers/`.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use clap::ValueEnum;
use xtask::peers::{datatrove, hadoop_jars, peers};
use xtask::shell::{Run, root};
use xtask::tools::install_once;

const JVM_HEAP: &str = "4g";

/// An engine that Shufflebox is compared with.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, ValueEnum)]
#[value(rename_all = "lower")]
pub enum Peer {
    Hadoop,
    Spark,
    PySpark,
    SparkSql,
    DuckDB,
    Datatrove,
    CPython,
}

/// What a peer is asked to do.
pub struct Assignment<'a> {
    /// The name of its job in `bench/peers/`.
    pub job: &'a str,
    pub input: &'a Path,
    pub output: &'a Path,
    pub scratch: &'a Path,
}

impl Peer {
    /// The command that runs the assignment on this peer. First installs and compiles whatever it needs.
    pub fn command(self, Assignment { job, input, output, scratch }: Assignment) -> Result<Command> {
        let cores = std::thread::available_parallelism()?.to_string();
        let mut command = match self {
            Self::Hadoop => {
                let classes = std::env::join_paths([java_jobs()?, hadoop_jars()?.join("*")])?;
                let mut java = Command::new("java");
                java.arg(format!("-Xmx{JVM_HEAP}")).arg("-cp").arg(classes).args(["HadoopJobs", job]);
                java
            }
            Self::DuckDB => {
                let mut python = Command::new(peers()?.join("python"));
                python.arg(source("duckdb_jobs.py")).arg(job);
                python
            }
            Self::CPython => {
                let mut python = Command::new(peers()?.join("python"));
                python.arg("-B").arg(source("cpython_jobs.py")).arg(job);
                python
            }
            Self::Spark => {
                let mut submit = spark_submit(&cores, scratch)?;
                submit.args(["--class", "SparkJobs"]).arg(java_jobs()?).arg(job);
                submit
            }
            Self::SparkSql => {
                let mut submit = spark_submit(&cores, scratch)?;
                submit.arg(source("spark_tpch.py")).arg(job);
                submit
            }
            Self::Datatrove => {
                let mut python = Command::new(datatrove()?.join("python"));
                python.arg(source("datatrove_minhash.py"));
                python
            }
            Self::PySpark => {
                let mut submit = spark_submit(&cores, scratch)?;
                submit.arg(source("pyspark_wordcount.py"));
                submit
            }
        };
        command.current_dir(scratch).args([input, output]).arg(cores).arg(scratch);
        Ok(command)
    }
}

/// A task of `duckdb_tables.py`, which makes and reads tables for the benchmarks.
pub fn duckdb_tables(task: &str) -> Result<Command> {
    let mut python = Command::new(peers()?.join("python"));
    python.arg(source("duckdb_tables.py")).arg(task);
    Ok(python)
}

fn source(name: &str) -> PathBuf {
    root().join("bench/peers").join(name)
}

fn spark_submit(cores: &str, scratch: &Path) -> Result<Command> {
    let jars = hadoop_jars()?;
    let home = jars.parent().context("Spark's jars are in its folder")?;
    let mut submit = Command::new(home.join("bin/spark-submit"));
    submit.env("SPARK_HOME", home).env("SPARK_LOCAL_DIRS", scratch).env("SPARK_LOCAL_IP", "127.0.0.1");
    submit.env("PYSPARK_PYTHON", peers()?.join("python"));
    submit.args(["--master", &format!("local[{cores}]"), "--driver-memory", JVM_HEAP]);
    for setting in [
        "spark.serializer=org.apache.spark.serializer.KryoSerializer",
        "spark.hadoop.mapreduce.input.fileinputformat.split.minsize=134217728",
        "spark.driver.host=127.0.0.1",
        "spark.ui.enabled=false",
    ] {
        submit.args(["--conf", setting]);
    }
    Ok(submit)
}

/// A jar of the Hadoop and Spark jobs.
fn java_jobs() -> Result<PathBuf> {
    const JAR: &str = "jobs.jar";
    let sources = ["HadoopJobs.java", "SparkJobs.java"].map(source);
    let recipe = sources.iter().map(fs::read_to_string).collect::<Result<String, _>>()?;
    let jars = hadoop_jars()?.join("*");
    let folder = install_once("benchmark-jobs", &recipe, |folder| {
        let classes = tempfile::tempdir()?;
        let mut javac = Command::new("javac");
        javac
            .args(["-proc:none", "-cp"])
            .arg(jars)
            .arg("-d")
            .arg(classes.path())
            .args(&sources)
            .run_to_stderr()?;
        fs::create_dir_all(folder)?;
        Command::new("jar")
            .arg("cf")
            .arg(folder.join(JAR))
            .arg("-C")
            .arg(classes.path())
            .arg(".")
            .run_to_stderr()
    })?;
    Ok(folder.join(JAR))
}
