//! Puts QuickJS's source where `project/js.rs` embeds it from. npm has no package of it, and a JavaScript job's author
//! should need no other package manager.

use std::error::Error;
use std::path::PathBuf;
use std::process::Command;
use std::{env, fs};

const PIN: &str = "../guest-sdk/js/engine";
/// The engine, without its shell, tools and tests.
const FILES: [&str; 19] = [
    "LICENSE",
    "builtin-array-fromasync.h",
    "builtin-iterator-zip-keyed.h",
    "builtin-iterator-zip.h",
    "cutils.h",
    "dtoa.c",
    "dtoa.h",
    "libregexp-opcode.h",
    "libregexp.c",
    "libregexp.h",
    "libunicode-table.h",
    "libunicode.c",
    "libunicode.h",
    "list.h",
    "quickjs-atom.h",
    "quickjs-c-atomics.h",
    "quickjs-opcode.h",
    "quickjs.c",
    "quickjs.h",
];

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed={PIN}/Cargo.lock");
    let out = PathBuf::from(env::var("OUT_DIR")?);
    let (crates, quickjs) = (out.join("crates"), out.join("quickjs"));
    let mut vendor = Command::new(env::var("CARGO")?);
    vendor.current_dir(PIN).args(["vendor", "--locked", "--respect-source-config"]).arg(&crates);
    if !vendor.status()?.success() {
        return Err(
            format!("cannot fetch QuickJS. To build offline, first run `cargo fetch` in {PIN}").into()
        );
    }
    fs::create_dir_all(&quickjs)?;
    for name in FILES {
        fs::copy(crates.join("rquickjs-sys/quickjs").join(name), quickjs.join(name))?;
    }
    Ok(fs::remove_dir_all(crates)?)
}
