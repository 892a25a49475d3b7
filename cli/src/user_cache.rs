//! Where build tools are kept, with what `run` has compiled.
//!
//! `xtask` compiles this file too, so it may use no crate but `anyhow`.

use std::path::PathBuf;

use anyhow::{Context, Result};

pub fn cache_dir() -> Result<PathBuf> {
    let set = |name| std::env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    let user_cache = || set("XDG_CACHE_HOME").or_else(|| Some(std::env::home_dir()?.join(".cache")));
    let folder = set("SHUFFLEBOX_CACHE_DIR").or_else(|| Some(user_cache()?.join("shufflebox")));
    Ok(std::path::absolute(folder.context("there is no home folder: set SHUFFLEBOX_CACHE_DIR")?)?)
}
