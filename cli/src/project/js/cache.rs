//! What JavaScript builds keep in the user's cache. Each folder's name ends in a digest of all that it is made from.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;
use include_dir::include_dir;
use wit_component::StringEncoding;

use super::npm;
use crate::project::Embedded;
use crate::project::tools::{self, Recipe};
use crate::terminal::say;

const SCRIPTS: &str = "guest-sdk/js/component";

macro_rules! tool_file {
    ($name:literal) => {
        Embedded::File(
            concat!("guest-sdk/js/component/", $name),
            include_bytes!(concat!("../../../../guest-sdk/js/component/", $name)),
        )
    };
}

pub const TOOLS_LOCK: Embedded = tool_file!("package-lock.json");
pub const BUNDLE_SCRIPT: Embedded = tool_file!("bundle.js");
pub const RUNTIME_SCRIPT: Embedded = tool_file!("runtime.js");
pub const NATIVE: Embedded =
    Embedded::Folder("guest-sdk/js/native", include_dir!("$CARGO_MANIFEST_DIR/../guest-sdk/js/native"));

static TOOLS: &[Embedded] = &[tool_file!("package.json"), TOOLS_LOCK, BUNDLE_SCRIPT, RUNTIME_SCRIPT];

/// All that a runtime is made from.
static RUNTIME: &[Embedded] = &[
    TOOLS_LOCK,
    RUNTIME_SCRIPT,
    Embedded::Folder("quickjs", include_dir!("$OUT_DIR/quickjs")),
    NATIVE,
    Embedded::WIT,
    Embedded::GRAPHS_WIT,
    Embedded::TASK_WIT,
    Embedded::RUNTIME_WIT,
];

/// The build's scripts, with the packages that they use.
pub struct Tools(PathBuf);

impl Tools {
    pub fn install() -> Result<Self> {
        let install =
            |folder: &Path| tools::unpack(TOOLS, folder).and_then(|()| npm(&folder.join(SCRIPTS), &["ci"]));
        tools::install_once(&Recipe::of(TOOLS).name("js-tools"), install).map(Self)
    }

    pub fn run(&self, script: &str, arguments: &[&Path]) -> Result<()> {
        tools::run(Command::new("node").arg(self.0.join(SCRIPTS).join(script)).args(arguments))
    }
}

/// QuickJS and the SDK's C as a component. `runtime.js` says what else the folder holds.
pub struct Runtime(PathBuf);

impl Runtime {
    pub fn with(tools: &Tools) -> Result<Self> {
        let build = |folder: &Path| {
            say(format_args!("Compiling QuickJS, once for all projects. This takes two or three minutes."));
            let sources = tempfile::tempdir()?;
            tools::unpack(RUNTIME, sources.path())?;
            let [quickjs, native] = ["quickjs", "guest-sdk/js/native"].map(|name| sources.path().join(name));
            tools.run("runtime.js", &[&quickjs, &native, folder])?;
            let component = into_component(tools::take(&folder.join("module.wasm"))?, sources.path())?;
            Ok(fs::write(folder.join("runtime.wasm"), component)?)
        };
        tools::install_once(&Recipe::of(RUNTIME).name("js-runtime"), build).map(Self)
    }

    pub fn wasm(&self) -> Result<Vec<u8>> {
        Ok(fs::read(self.0.join("runtime.wasm"))?)
    }

    /// The folder of the packages that implement web APIs.
    pub fn libraries(&self) -> PathBuf {
        self.0.join("web")
    }
}

fn into_component(mut module: Vec<u8>, sources: &Path) -> Result<Vec<u8>> {
    let mut wit = wit_parser::Resolve::default();
    for name in ["job.wit", "graphs/graphs.wit", "task/task.wit", "runtime/runtime.wit"] {
        wit.push_file(sources.join("wit").join(name))?;
    }
    let package = wit.push_file(sources.join("guest-sdk/js/native/world.wit"))?;
    let world = wit.select_world(&[package], None)?;
    wit_component::embed_component_metadata(&mut module, &wit, world, StringEncoding::UTF8)?;
    shufflebox_runner::into_component(&module)
}
