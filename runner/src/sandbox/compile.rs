//! Compiles WebAssembly to native code, and loads that code. The worker caches it in between.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use shufflebox_protocol::failure::{FailureKind, Result};
use shufflebox_protocol::ids::Digest;
use shufflebox_storage::scratch::ScratchWriter;
use wasmtime::component::Component;
use wasmtime::{Engine, Module, Precompiled};

use super::bundle::{Bundle, open_archive};
use super::engine::ENGINE;
use super::files::FileTree;
use super::wrap::{into_component, not_runnable};
use crate::confine::path_of;
use crate::link::{Link, OpenFile};
use crate::message::{Reply, Request};

/// What a file is compiled as.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Role {
    /// A job, for the guest contract.
    Job,
    /// A WASI command, for streaming mode.
    Command,
}

/// Native code that is loaded, and not yet linked.
pub enum Compiled {
    Component(Component),
    /// A preview 1 command. It stays a core module, because Go's runtime breaks if it is wrapped in a component.
    Module(Module),
}

/// Writes the native code of an upload's runtime.
pub fn compile(bundle: &Bundle, role: Role, out: &mut dyn ScratchWriter) -> Result<()> {
    let runtime = bundle.runtime();
    let code = match role {
        Role::Command if wasmparser::Parser::is_core_wasm(&runtime) => ENGINE.precompile_module(&runtime),
        _ => ENGINE.precompile_component(&into_component(&runtime).map_err(not_runnable)?),
    };
    out.write(&code.map_err(|error| not_runnable(error.context("the file is not valid WebAssembly")))?)
}

/// Loads the native code and the bundled files of the upload with this digest.
pub fn load(link: &Link, digest: Digest, role: Role) -> Result<(Compiled, FileTree)> {
    let (Reply::Code { native, archive }, _) = link.call(&Request::Code(digest, role))? else {
        unreachable!("the worker answers with the code")
    };
    let native = link.open(native.id)?;
    let archive =
        archive.map(|it| link.open(it.id).map(|file| OpenFile { file, size: it.size })).transpose()?;
    let files = archive.map_or(Ok(FileTree::default()), |archive| open_archive(Arc::new(archive)));
    files.and_then(|files| Ok((deserialize(&native)?, files))).or_else(|error| {
        // Discard the cached code, so that the next attempt compiles it again.
        link.call(&Request::DiscardCode(digest, role))?;
        Err(FailureKind::Runner.because(format_args!("cannot load compiled code from the cache: {error:#}")))
    })
}

fn deserialize(file: &File) -> wasmtime::Result<Compiled> {
    let path = path_of(file.as_raw_fd());
    let kind = Engine::detect_precompiled_file(&path)?;
    // SAFETY: one of this tenant's runners compiled the file, and it never changes once it is in the worker's cache. If
    // that runner was compromised, its code gains no rights here that it did not have there.
    unsafe {
        match kind {
            Some(Precompiled::Module) => Module::deserialize_file(&ENGINE, path).map(Compiled::Module),
            _ => Component::deserialize_file(&ENGINE, path).map(Compiled::Component),
        }
    }
}
