//! The interface `host` of `wit/job.wit`, as calls on a task's ports.

use shufflebox_protocol::failure::Fallible;
use wasmtime::component::{Linker, LinkerInstance, WasmList};
use wasmtime::{AsContext, Result, StoreContext, StoreContextMut};

use super::ports::Ports;
use super::sink::Emitted;
use super::wire::{LentColumn, Problem, broken_contract};
use crate::sandbox::{Log, Sandbox};

pub struct Host {
    pub log: Log,
    /// None in `describe`.
    pub ports: Option<Box<Ports>>,
    /// The item of the latest batch that `fail` named.
    pub blamed: Option<u32>,
}

pub type State = Sandbox<Host>;

pub fn linker() -> Result<Linker<State>> {
    let mut linker = Sandbox::linker()?;
    let host = &mut linker.instance("shufflebox:job/host@1.0.0")?;
    link_data(host)?;
    link_reports(host)?;
    link_side_files(host)?;
    Ok(linker)
}

/// Takes the ports out of the store for the call, so that the guest's memory can be borrowed beside them.
fn with_ports<R>(
    mut store: StoreContextMut<State>,
    call: impl FnOnce(&mut Ports, &StoreContext<State>) -> Fallible<R>,
) -> Result<R> {
    let ports = store.data_mut().host.ports.take();
    let mut ports = ports.ok_or_else(|| broken_contract("`describe` may call only `log` and `fail`"))?;
    let outcome = call(&mut ports, &store.as_context());
    store.data_mut().host.ports = Some(ports);
    Ok(outcome?)
}

fn link_data(host: &mut LinkerInstance<State>) -> Result<()> {
    host.func_wrap("read-records", |store, ()| with_ports(store, |ports, _| Ok((ports.read_records()?,))))?;
    host.func_wrap("read-groups", |store, ()| with_ports(store, |ports, _| Ok((ports.read_groups()?,))))?;
    host.func_wrap("emit", |store, batch: (LentColumn, LentColumn, LentColumn, WasmList<u32>)| {
        let (keys, orders, values, partitions) = batch;
        with_ports(store, |ports, memory| {
            ports.emit(Emitted {
                keys: keys.view(memory)?,
                orders: orders.view(memory)?,
                values: values.view(memory)?,
                partitions: partitions.as_le_slice(memory),
            })
        })
    })?;
    host.func_wrap("emit-to", |store, batch: (String, LentColumn, LentColumn, LentColumn)| {
        let (output, folders, keys, values) = batch;
        with_ports(store, |ports, memory| {
            ports.emit_to(&output, folders.view(memory)?, keys.view(memory)?, values.view(memory)?)
        })
    })
}

fn link_reports(host: &mut LinkerInstance<State>) -> Result<()> {
    host.func_wrap("combined", |store, (inputs, outputs)| {
        with_ports(store, |ports, _| ports.combined(inputs, outputs))
    })?;
    host.func_wrap("count", |store, (name, amount): (String, i64)| {
        with_ports(store, |ports, _| ports.count(&name, amount))
    })?;
    host.func_wrap("log", |store, (text,): (WasmList<u8>,)| {
        store.data().host.log.write(text.as_le_slice(&store));
        Ok(())
    })?;
    host.func_wrap("skip", |store, (problem,): (Problem,)| {
        with_ports(store, |ports, _| ports.skip_item(&problem))
    })?;
    host.func_wrap("fail", |mut store, (problem,): (Problem,)| -> Result<()> {
        store.data_mut().host.blamed = problem.item;
        Err(problem.failure().into())
    })
}

fn link_side_files(host: &mut LinkerInstance<State>) -> Result<()> {
    host.func_wrap("side-file-size", |store, (name,): (String,)| {
        with_ports(store, |ports, _| Ok((ports.side_files.size(&name),)))
    })?;
    host.func_wrap("read-side-file", |store, (name, offset, length): (String, u64, u32)| {
        with_ports(store, |ports, _| Ok((ports.side_files.read(&name, offset, length)?,)))
    })?;
    host.func_wrap("open-side-records", |store, (name, input): (String, Vec<u8>)| {
        with_ports(store, |ports, _| Ok((ports.side_files.open(&name, &input)?,)))
    })?;
    host.func_wrap("read-side-records", |store, (reader,)| {
        with_ports(store, |ports, _| Ok((ports.side_files.next(reader)?,)))
    })
}
