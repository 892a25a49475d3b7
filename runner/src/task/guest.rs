//! One instance of a job's component, and calls to its exports.

use serde::Serialize;
use shufflebox_protocol::failure;
use shufflebox_protocol::graph::Sizes;
use wasmtime::component::{ComponentNamedList, Instance, InstancePre, Lift, Lower};
use wasmtime::{Result, Store};
use wasmtime_wasi::WasiCtxBuilder;

use super::bindings::{Host, LINKER};
use super::io::TaskIo;
use super::wire::{Column, Groups};
use crate::sandbox::{
    Compiled, FileTree, GuestConfig, InterpretedStack, Log, Sandbox, charge_host_time, check_imports,
    is_trap, not_runnable,
};

const EXPORTS: [&str; 4] = ["describe", "map", "combine", "reduce"];

/// A job's component, linked and ready to be instantiated.
#[derive(Clone)]
pub struct JobProgram {
    linked: InstancePre<Sandbox>,
    bundled_files: FileTree,
}

impl JobProgram {
    pub fn link(compiled: Compiled, bundled_files: FileTree) -> failure::Result<Self> {
        let Compiled::Component(component) = compiled else {
            return Err(not_runnable("a job must be a component"));
        };
        let world = component.component_type();
        check_imports(world.imports(component.engine()).map(|(name, _)| name.into()))
            .map_err(not_runnable)?;
        let missing: Vec<_> =
            EXPORTS.into_iter().filter(|name| component.get_export_index(None, *name).is_none()).collect();
        if !missing.is_empty() {
            return Err(not_runnable(format_args!(
                "the component is for another world than shufflebox:job: it does not export {}. \
                 If it is a WASI command, run it with --mapper",
                missing.join(", ")
            )));
        }
        LINKER
            .instantiate_pre(&component)
            .map(|linked| Self { linked, bundled_files })
            .map_err(|error| not_runnable(error.context("the component does not fit shufflebox:job")))
    }
}

/// One instance of a job's component, in its sandbox.
pub struct Guest {
    store: Store<Sandbox>,
    program: InstancePre<Sandbox>,
    instance: Option<Instance>,
}

impl Guest {
    pub fn new(program: &JobProgram, config: GuestConfig, log: &Log, io: Option<TaskIo>) -> Self {
        let host = Box::new(Host::new(log.clone(), io));
        let JobProgram { linked, bundled_files } = program.clone();
        let mut wasi = WasiCtxBuilder::new();
        let store =
            Sandbox::store(config, bundled_files, wasi.stdout(log.stream()).stderr(log.stream()), host);
        Self { store, program: linked, instance: None }
    }

    pub fn host(&mut self) -> &mut Host {
        Host::of(self.store.data_mut())
    }

    pub fn io(&mut self) -> &mut TaskIo {
        self.host().io.as_mut().expect("only `describe` runs without I/O")
    }

    pub fn into_io(mut self) -> TaskIo {
        *self.host().io.take().expect("only `describe` runs without I/O")
    }

    pub fn describe(&mut self, params: &impl Serialize, sizes: &Sizes) -> Result<Vec<u8>> {
        self.host().sizes = sizes.clone();
        self.call("describe", (rmp_serde::to_vec_named(params)?,)).map(|(description,)| description)
    }

    /// Calls `export`, which is `map` or `reduce`.
    pub fn run(&mut self, export: &str, context: &impl Serialize) -> Result<()> {
        self.call(export, (rmp_serde::to_vec_named(context)?,))
    }

    pub fn combine(&mut self, groups: Groups) -> Result<Column> {
        self.call("combine", (groups,)).map(|(values,)| values)
    }

    /// Calls an export. The first call also instantiates, which runs guest code too and can fail in the same ways.
    fn call<P, R>(&mut self, export: &str, params: P) -> Result<R>
    where
        P: ComponentNamedList + Lower,
        R: ComponentNamedList + Lift,
    {
        let instance = match self.instance {
            Some(instance) => instance,
            None => *self.instance.insert(self.program.instantiate(&mut self.store)?),
        };
        let function = instance.get_typed_func(&mut self.store, export).map_err(|error| {
            not_runnable(error.context(format!("the component's `{export}` does not fit shufflebox:job")))
        })?;
        charge_host_time();
        function.call(&mut self.store, params).map_err(|error| match self.host().stack.clone() {
            // A trap comes from compiled code, such as an extension module, so there the WebAssembly stack says more.
            Some(stack) if !is_trap(&error) => error.context(InterpretedStack(stack)),
            _ => error,
        })
    }
}
