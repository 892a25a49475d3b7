//! Links and runs a plain WASI command, of preview 1 or 0.2, as streaming mode uses.

use shufflebox_protocol::failure::{self, FailureKind};
use wasmtime::{InstancePre, Linker, Result};
use wasmtime_wasi::p2::bindings::sync::CommandPre;
use wasmtime_wasi::{I32Exit, WasiCtxBuilder};

use super::engine::ENGINE;
use super::files::{FileTree, preview1};
use super::{Compiled, GuestConfig, Sandbox, charge_host_time, check_imports, clock, explain, not_runnable};

/// A command that is linked, and can be run any number of times.
pub enum WasiCommand {
    Preview1(InstancePre<Sandbox>),
    Component(CommandPre<Sandbox>),
}

impl WasiCommand {
    pub fn link(compiled: Compiled) -> failure::Result<Self> {
        let imports: Vec<String> = match &compiled {
            Compiled::Module(module) => {
                module.imports().map(|import| format!("{}.{}", import.module(), import.name())).collect()
            }
            Compiled::Component(component) => {
                component.component_type().imports(&ENGINE).map(|(name, _)| name.into()).collect()
            }
        };
        if imports.iter().any(|name| name.starts_with("shufflebox:job/")) {
            return Err(FailureKind::Component.because(
                "the file is a Shufflebox job, not a WASI command: pass it as JOB, without --mapper",
            ));
        }
        check_imports(imports.into_iter()).map_err(not_runnable)?;
        Self::try_link(compiled)
            .map_err(|error| not_runnable(error.context("the file is not a WASI command")))
    }

    fn try_link(compiled: Compiled) -> Result<Self> {
        match compiled {
            Compiled::Component(component) => {
                CommandPre::new(Sandbox::linker()?.instantiate_pre(&component)?).map(Self::Component)
            }
            Compiled::Module(module) => {
                wasmtime::ensure!(module.get_export("_start").is_some(), "it does not export _start");
                let mut linker = Linker::<Sandbox>::new(&ENGINE);
                wasmtime_wasi::p1::add_to_linker_sync(&mut linker, |sandbox| &mut sandbox.wasi)?;
                linker.allow_shadowing(true).func_wrap(
                    "wasi_snapshot_preview1",
                    "poll_oneoff",
                    clock::poll_oneoff,
                )?;
                preview1::shadow(&mut linker)?;
                linker.instantiate_pre(&module).map(Self::Preview1)
            }
        }
    }

    /// Runs it in a fresh instance. An exit status other than 0 is a failure.
    pub fn run(
        &self,
        config: GuestConfig,
        files: FileTree,
        wasi: &mut WasiCtxBuilder,
    ) -> failure::Result<()> {
        let store = &mut Sandbox::store(config, files, wasi, Box::new(()));
        let mut start = || match self {
            Self::Preview1(command) => {
                command.instantiate(&mut *store)?.get_typed_func(&mut *store, "_start")?.call(&mut *store, ())
            }
            Self::Component(command) => command
                .instantiate(&mut *store)?
                .wasi_cli_run()
                .call_run(&mut *store)?
                .map_err(|()| I32Exit(1).into()),
        };
        charge_host_time();
        match start() {
            Err(error) if !matches!(error.downcast_ref(), Some(I32Exit(0))) => Err(explain(&error)),
            _ => Ok(()),
        }
    }
}
