//! Debian's nginx, the reverse proxy that the tests put in front of a cluster.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;

use crate::shell::Run;
use crate::tools;

/// The path of the program. Its package is only unpacked, because installing it would start a server on port 80.
pub fn binary() -> Result<PathBuf> {
    let folder = tools::install_once("nginx", "nginx", |folder| {
        // Package lists of its own need no root, and are there even if the system's have been cleaned away.
        let lists = folder.join("lists");
        fs::create_dir_all(lists.join("partial"))?;
        for words in [&["update"][..], &["download", "nginx"]] {
            Command::new("apt-get")
                .args(["-qq", "-o", "Dir::Cache::pkgcache=", "-o", "Dir::Cache::srcpkgcache=", "-o"])
                .arg(format!("Dir::State::Lists={}", lists.display()))
                .args(words)
                .current_dir(folder)
                .run_to_stderr()?;
        }
        fs::remove_dir_all(lists)?;
        let unpack = "dpkg-deb --extract nginx_*.deb . && rm nginx_*.deb";
        Command::new("sh").args(["-c", unpack]).current_dir(folder).run_to_stderr()
    })?;
    Ok(folder.join("usr/sbin/nginx"))
}
