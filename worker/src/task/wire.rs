//! The records of `wit/job.wit`. They are written by hand so that what a guest emits is borrowed, not copied.

use std::ops::Range;

use shufflebox_protocol::failure::{Failure, FailureKind, Fallible};
use shufflebox_storage::batch::{self, ColumnRef};
use shufflebox_storage::encoding::excerpt;
use wasmtime::component::{ComponentType, Lift, Lower, WasmList};
use wasmtime::{AsContext, StoreContext};

pub fn broken_contract(how: impl std::fmt::Display) -> Box<Failure> {
    FailureKind::Guest.because(format_args!("the job broke the guest contract: {how}"))
}

fn checked<'a>(data: &'a [u8], ends: &'a [u32]) -> Fallible<ColumnRef<'a>> {
    ColumnRef::new(data, ends)
        .ok_or_else(|| broken_contract("a malformed batch has ends that do not fit its data"))
}

#[derive(Default, ComponentType, Lift, Lower)]
#[component(record)]
pub struct Column {
    data: Vec<u8>,
    ends: Vec<u32>,
}

impl Column {
    /// A column that does not apply stays empty.
    pub fn copy_of(column: &batch::Column, items: Range<usize>) -> Self {
        let Some(ends @ [.., end]) = column.ends.get(items.clone()) else { return Self::default() };
        let start = items.start.checked_sub(1).map_or(0, |before| column.ends[before]);
        let data = column.data[start as usize..*end as usize].into();
        Self { data, ends: ends.iter().map(|end| end - start).collect() }
    }

    pub fn view(&self) -> Fallible<ColumnRef<'_>> {
        checked(&self.data, &self.ends)
    }
}

/// A column in the guest's memory.
#[derive(ComponentType, Lift)]
#[component(record)]
pub struct LentColumn {
    data: WasmList<u8>,
    ends: WasmList<u32>,
}

impl LentColumn {
    pub fn view<'a, T: 'static>(&self, store: &'a StoreContext<T>) -> Fallible<ColumnRef<'a>> {
        checked(self.data.as_le_slice(store.as_context()), self.ends.as_le_slice(store.as_context()))
    }
}

#[derive(ComponentType, Lower)]
#[component(record)]
pub struct Records {
    pub source: Option<Vec<u8>>,
    pub keys: Column,
    pub values: Column,
    pub offsets: Vec<u64>,
}

#[derive(ComponentType, Lower)]
#[component(record)]
pub struct Groups {
    pub keys: Column,
    pub ends: Vec<u32>,
    pub orders: Column,
    pub values: Column,
    pub unfinished: bool,
}

#[derive(ComponentType, Lift)]
#[component(record)]
pub struct Problem {
    pub item: Option<u32>,
    message: String,
    stack: String,
}

impl Problem {
    pub fn failure(&self) -> Box<Failure> {
        let mut failure = FailureKind::Guest.because(excerpt(self.message.as_bytes(), 4 << 10));
        failure.stack = (!self.stack.is_empty()).then(|| excerpt(self.stack.as_bytes(), 16 << 10));
        failure
    }
}
