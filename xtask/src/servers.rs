//! Installers of the real stores that the tests start.

use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;

use crate::shell::Run;
use crate::{peers, tools};

/// The Maven artifact with HDFS's servers. It uses the Hadoop client in PySpark's wheel, so the versions must match.
const HDFS: &str = "org.apache.hadoop:hadoop-client-minicluster:3.5.0";

/// SeaweedFS, which is an S3 server.
pub fn weed() -> Result<PathBuf> {
    Ok(tools::conda("seaweedfs-4.18", &["seaweedfs=4.18"])?.join("weed"))
}

/// MinIO, an S3 server with its own error codes and its own way of listing uploads.
pub fn minio() -> Result<PathBuf> {
    Ok(tools::conda("minio-2025.01", &["minio-server=2025.01.20.14.49.07"])?.join("minio"))
}

/// The folder of PostgreSQL's programs.
pub fn postgres() -> Result<PathBuf> {
    tools::conda("postgresql-17", &["postgresql=17"])
}

/// A class path with Hadoop's client and its input formats. Java 17 or later must be installed, with its compiler.
pub fn hadoop_class_path() -> Result<String> {
    Command::new("javac").arg("-version").read()?;
    let jars = std::fs::read_dir(peers::hadoop_jars()?)?.map(|entry| Ok(entry?.path().display().to_string()));
    let is_needed = |jar: &String| {
        let name = jar.rsplit('/').next().unwrap_or_default();
        ["hadoop-client-", "slf4j-api-", "jcl-over-slf4j-", "log4j-"]
            .iter()
            .any(|start| name.starts_with(start))
    };
    Ok(jars.collect::<Result<Vec<_>>>()?.into_iter().filter(is_needed).collect::<Vec<_>>().join(":"))
}

/// Hadoop's client class path, plus the NameNode and the DataNode.
pub fn hdfs_class_path() -> Result<String> {
    let folder = tools::install_once("hdfs", HDFS, |folder| {
        let mut maven = Command::new("mvn");
        maven.args(["--quiet", "--batch-mode", "dependency:copy", "-Dmdep.stripVersion"]);
        maven
            .arg(format!("-Dartifact={HDFS}"))
            .arg(format!("-DoutputDirectory={}", folder.display()))
            .run_to_stderr()
    })?;
    Ok(format!("{}:{}/*", hadoop_class_path()?, folder.display()))
}
