//! One instance of a job's component, and calls to its exports.

use serde::Serialize;
use shufflebox_protocol::failure::Fallible;
use wasmtime::component::{ComponentNamedList, Instance, InstancePre, Lift, Lower};
use wasmtime::{Result, Store};
use wasmtime_wasi::WasiCtxBuilder;

use super::bindings::{self, Host, State};
use super::ports::Ports;
use super::wire::{Column, Groups};
use crate::sandbox::{Compiled, Conditions, Log, Sandbox, check_imports, not_runnable};

const EXPORTS: [&str; 4] = ["describe", "map", "combine", "reduce"];

pub struct JobProgram(InstancePre<State>);

impl JobProgram {
    pub fn link(compiled: Compiled) -> Fallible<Self> {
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
        let linked = bindings::linker().and_then(|linker| linker.instantiate_pre(&component));
        linked
            .map(Self)
            .map_err(|error| not_runnable(error.context("the component does not fit shufflebox:job")))
    }
}

pub struct Guest {
    store: Store<State>,
    program: InstancePre<State>,
    instance: Option<Instance>,
}

impl Guest {
    pub fn new(program: &JobProgram, conditions: Conditions, log: &Log, ports: Option<Ports>) -> Self {
        let host = Host { log: log.clone(), ports: ports.map(Box::new), blamed: None };
        let store =
            Sandbox::store(conditions, WasiCtxBuilder::new().stdout(log.stream()).stderr(log.stream()), host);
        Self { store, program: program.0.clone(), instance: None }
    }

    pub fn host(&mut self) -> &mut Host {
        &mut self.store.data_mut().host
    }

    pub fn ports(&mut self) -> &mut Ports {
        self.host().ports.as_mut().expect("only `describe` runs without ports")
    }

    pub fn into_ports(self) -> Ports {
        *self.store.into_data().host.ports.expect("only `describe` runs without ports")
    }

    pub fn describe(&mut self, params: &impl Serialize) -> Result<Vec<u8>> {
        self.call("describe", (rmp_serde::to_vec_named(params)?,)).map(|(description,)| description)
    }

    /// `export` is `map` or `reduce`.
    pub fn run(&mut self, export: &str, context: &impl Serialize) -> Result<()> {
        self.call(export, (rmp_serde::to_vec_named(context)?,))
    }

    pub fn combine(&mut self, groups: Groups) -> Result<Column> {
        self.call("combine", (groups,)).map(|(values,)| values)
    }

    /// The first call instantiates, which runs the guest's code too and can fail in the same ways.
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
        function.call(&mut self.store, params)
    }
}
