//! Lets a build run a Python or JavaScript job's runtime. Its native code is cached where `run` will find it.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::OnceLock;

use anyhow::Result;
use clap::Parser;
use shufflebox_runner::message::Checked;

use crate::commands::worker::CompilingArgs;
use crate::scratch::Scratch;

static FLAGS: OnceLock<CompilingArgs> = OnceLock::new();

// A command line with nothing on it, which gives the environment's settings and the defaults.
#[derive(Parser)]
struct NoFlags {
    #[command(flatten)]
    compiling: CompilingArgs,
}

/// Makes this process's builds follow the flags of its `run`.
pub fn use_flags(flags: &CompilingArgs) {
    FLAGS.get_or_init(|| flags.clone());
}

/// Calls the runtime's `check` export with the offered files.
pub fn check(runtime: &[u8], offered: &BTreeMap<String, PathBuf>) -> Result<Checked> {
    let flags = FLAGS.get_or_init(|| NoFlags::parse_from(["shufflebox"]).compiling);
    let scratch = Scratch::new(&std::env::temp_dir())?;
    let compiler = flags.compiler(&flags.user_cache(scratch.path()));
    flags.confinement.runners().check(&compiler, scratch.path(), runtime, offered)
}
