//! Implements the interfaces in `wit/`, by passing each call on to the task's [`TaskIo`].

use std::sync::LazyLock;
use std::sync::atomic::Ordering::Relaxed;

use shufflebox_protocol::failure;
use shufflebox_protocol::graph::Sizes;
use shufflebox_storage::encoding::excerpt;
use wasmtime::component::{Linker, LinkerInstance, WasmList};
use wasmtime::{AsContext, Result, StoreContext, StoreContextMut};

use super::io::TaskIo;
use super::records::RowForm;
use super::sink::Emitted;
use super::wire::{BorrowedColumn, MAX_STACK_BYTES, Problem, broken_contract};
use crate::sandbox::{Log, Sandbox};

/// What the host functions of one guest work on.
pub struct Host {
    pub log: Log,
    /// None in `describe`, which has no input or output.
    pub io: Option<Box<TaskIo>>,
    /// The sizes that `describe` may use to choose the job's stages.
    pub sizes: Sizes,
    /// The item of the latest batch that `fail` named.
    pub failed_item: Option<u32>,
    /// What `set-stack` last gave.
    pub stack: Option<String>,
}

impl Host {
    pub fn new(log: Log, io: Option<TaskIo>) -> Self {
        Self { log, io: io.map(Box::new), sizes: Sizes::default(), failed_item: None, stack: None }
    }

    /// The state that [`Guest::new`](super::guest::Guest::new) put in a job's sandbox.
    pub fn of(sandbox: &mut Sandbox) -> &mut Self {
        sandbox.host.downcast_mut().expect("a job's sandbox holds a Host")
    }
}

/// A linker with WASI and all the interfaces of `wit/` in it.
pub static LINKER: LazyLock<Linker<Sandbox>> =
    LazyLock::new(|| linker().expect("no function is linked twice"));

fn linker() -> Result<Linker<Sandbox>> {
    let mut linker = Sandbox::linker()?;
    let host = &mut linker.instance("shufflebox:job/host@1.0.0")?;
    link_data(host)?;
    link_reports(host)?;
    link_side_files(host)?;
    link_columns(&mut linker.instance("shufflebox:tables/columns@1.0.0")?)?;
    link_planning(&mut linker.instance("shufflebox:graphs/planning@1.0.0")?)?;
    link_spill(&mut linker.instance("shufflebox:graphs/spill@1.0.0")?)?;
    link_info(&mut linker.instance("shufflebox:task/info@1.0.0")?)?;
    link_interpreter(&mut linker.instance("shufflebox:runtime/interpreter@1.0.0")?)?;
    Ok(linker)
}

/// Takes the task's I/O out of the store for the call, so that the guest's memory can be borrowed beside it.
fn with_io<R>(
    mut store: StoreContextMut<Sandbox>,
    call: impl FnOnce(&mut TaskIo, &StoreContext<Sandbox>) -> failure::Result<R>,
) -> Result<R> {
    let io = Host::of(store.data_mut()).io.take();
    let mut io = io.ok_or_else(|| broken_contract("`describe` may call only `log`, `fail` and `sizes`"))?;
    let outcome = call(&mut io, &store.as_context());
    Host::of(store.data_mut()).io = Some(io);
    Ok(outcome?)
}

fn link_data(host: &mut LinkerInstance<Sandbox>) -> Result<()> {
    host.func_wrap("read-records", |store, ()| {
        with_io(store, |io, _| Ok((io.read_batch(RowForm::Maps)?.map(|batch| batch.records),)))
    })?;
    host.func_wrap("read-groups", |store, ()| with_io(store, |io, _| Ok((io.read_groups()?,))))?;
    host.func_wrap(
        "emit",
        |store, batch: (BorrowedColumn, BorrowedColumn, BorrowedColumn, WasmList<u32>)| {
            let (keys, orders, values, partitions) = batch;
            with_io(store, |io, memory| {
                io.emit(Emitted {
                    keys: keys.view(memory)?,
                    orders: orders.view(memory)?,
                    values: values.view(memory)?,
                    partitions: partitions.as_le_slice(memory),
                })
            })
        },
    )?;
    host.func_wrap("emit-to", |store, batch: (String, BorrowedColumn, BorrowedColumn, BorrowedColumn)| {
        let (output, folders, keys, values) = batch;
        with_io(store, |io, memory| {
            io.emit_to(&output, folders.view(memory)?, keys.view(memory)?, values.view(memory)?)
        })
    })
}

fn link_reports(host: &mut LinkerInstance<Sandbox>) -> Result<()> {
    host.func_wrap("combined", |store, (inputs, outputs)| {
        with_io(store, |io, _| io.combined(inputs, outputs))
    })?;
    host.func_wrap("count", |store, (name, amount): (String, i64)| {
        with_io(store, |io, _| io.count(&name, amount))
    })?;
    host.func_wrap("log", |mut store, (text,): (WasmList<u8>,)| {
        let log = Host::of(store.data_mut()).log.clone();
        log.write(text.as_le_slice(&store));
        Ok(())
    })?;
    host.func_wrap("skip", |store, (problem,): (Problem,)| with_io(store, |io, _| io.skip_item(&problem)))?;
    host.func_wrap("fail", |mut store, (problem,): (Problem,)| -> Result<()> {
        Host::of(store.data_mut()).failed_item = problem.item;
        Err(problem.failure().into())
    })
}

fn link_side_files(host: &mut LinkerInstance<Sandbox>) -> Result<()> {
    host.func_wrap("side-file-size", |store, (name,): (String,)| {
        with_io(store, |io, _| Ok((io.side_files.size(&name),)))
    })?;
    host.func_wrap("read-side-file", |store, (name, offset, length): (String, u64, u32)| {
        with_io(store, |io, _| Ok((io.side_files.read(&name, offset, length)?,)))
    })?;
    host.func_wrap("open-side-records", |store, (name, input): (String, Vec<u8>)| {
        with_io(store, |io, _| Ok((io.side_files.open(&name, &input)?,)))
    })?;
    host.func_wrap("read-side-records", |store, (reader,)| {
        with_io(store, |io, _| Ok((io.side_files.next(reader, RowForm::Maps)?.map(|batch| batch.records),)))
    })
}

fn link_columns(columns: &mut LinkerInstance<Sandbox>) -> Result<()> {
    columns.func_wrap("read-batch", |store, (side_reader,): (Option<u32>,)| {
        with_io(store, |io, _| match side_reader {
            None => Ok((io.read_batch(RowForm::Columns)?,)),
            Some(reader) => Ok((io.side_files.next(reader, RowForm::Columns)?,)),
        })
    })
}

fn link_planning(planning: &mut LinkerInstance<Sandbox>) -> Result<()> {
    planning.func_wrap("sizes", |mut store, ()| {
        let Host { io, sizes, .. } = Host::of(store.data_mut());
        Ok((rmp_serde::to_vec_named(io.as_ref().map_or(&*sizes, |io| io.task.ask_sizes()))?,))
    })
}

fn link_info(info: &mut LinkerInstance<Sandbox>) -> Result<()> {
    info.func_wrap("index", |store, ()| with_io(store, |io, _| Ok((io.task.ask_index(),))))?;
    info.func_wrap("start-time", |store, ()| with_io(store, |io, _| Ok((io.task.ask_start_time(),))))
}

fn link_spill(spill: &mut LinkerInstance<Sandbox>) -> Result<()> {
    spill.func_wrap("write-block", |store, (block,): (WasmList<u8>,)| {
        with_io(store, |io, memory| io.spill.write(block.as_le_slice(memory)))
    })?;
    spill.func_wrap("read-block", |store, (index,)| with_io(store, |io, _| Ok((io.spill.read(index)?,))))?;
    spill.func_wrap("clear-blocks", |store, ()| {
        with_io(store, |io, _| {
            io.spill.clear();
            Ok(())
        })
    })
}

fn link_interpreter(interpreter: &mut LinkerInstance<Sandbox>) -> Result<()> {
    interpreter.func_wrap("set-loading", |store, (is_loading,)| {
        store.data().is_loading.store(is_loading, Relaxed);
        Ok(())
    })?;
    interpreter.func_wrap("set-stack", |mut store, (stack,): (String,)| {
        Host::of(store.data_mut()).stack = Some(excerpt(stack.as_bytes(), MAX_STACK_BYTES));
        Ok(())
    })
}
