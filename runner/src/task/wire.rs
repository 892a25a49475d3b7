//! The record types of `wit/job.wit` and `wit/tables/tables.wit`. They are not generated, so that what a guest emits can be borrowed from its
//! memory and not copied.

use std::ops::Range;

use shufflebox_protocol::failure::{Failure, FailureKind, Result};
use shufflebox_storage::batch::{self, BinaryColumnRef};
use shufflebox_storage::encoding::excerpt;
use wasmtime::component::{ComponentType, Lift, Lower, WasmList};
use wasmtime::{AsContext, StoreContext};

use crate::sandbox::Sandbox;

/// The most that is kept of a stack that a guest gives.
pub const MAX_STACK_BYTES: usize = 16 << 10;

/// The failure for a guest that does what `docs/contract.md` forbids.
pub fn broken_contract(how: impl std::fmt::Display) -> Box<Failure> {
    FailureKind::Guest.because(format_args!("the job broke the guest contract: {how}"))
}

fn checked<'a>(data: &'a [u8], ends: &'a [u32]) -> Result<BinaryColumnRef<'a>> {
    BinaryColumnRef::new(data, ends)
        .ok_or_else(|| broken_contract("a malformed batch has ends that do not fit its data"))
}

/// The contract's `column`, in the host's memory.
#[derive(Default, ComponentType, Lift, Lower)]
#[component(record)]
pub struct Column {
    data: Vec<u8>,
    ends: Vec<u32>,
}

impl Column {
    /// Copies some items of a column. A column that does not apply, and so has no items, stays empty.
    pub fn copy_of(column: &batch::BinaryColumn, items: Range<usize>) -> Self {
        let mut copy = batch::BinaryColumn::default();
        if !column.is_empty() {
            copy.extend_from(column, items);
        }
        copy.into()
    }

    pub fn view(&self) -> Result<BinaryColumnRef<'_>> {
        checked(&self.data, &self.ends)
    }
}

impl From<batch::BinaryColumn> for Column {
    fn from(batch::BinaryColumn { data, ends }: batch::BinaryColumn) -> Self {
        Self { data, ends }
    }
}

/// The contract's `column`, left in the guest's memory.
#[derive(ComponentType, Lift)]
#[component(record)]
pub struct BorrowedColumn {
    data: WasmList<u8>,
    ends: WasmList<u32>,
}

impl BorrowedColumn {
    pub fn view<'a>(&self, store: &'a StoreContext<Sandbox>) -> Result<BinaryColumnRef<'a>> {
        checked(self.data.as_le_slice(store.as_context()), self.ends.as_le_slice(store.as_context()))
    }
}

/// The contract's `records`: a batch for a mapper.
#[derive(ComponentType, Lower)]
#[component(record)]
pub struct Records {
    pub source: Option<Vec<u8>>,
    pub keys: Column,
    pub values: Column,
    pub offsets: Vec<u64>,
}

/// The contract's `batch`: records whose rows may lie in columns.
#[derive(ComponentType, Lower)]
#[component(record)]
pub struct Batch {
    pub records: Records,
    pub arrays: Vec<Array>,
}

/// The contract's `array`: one column of a batch.
#[derive(ComponentType, Lower)]
#[component(record)]
pub struct Array {
    name: String,
    layout: Layout,
    scale: u8,
    validity: Vec<u8>,
    values: Column,
}

/// The contract's `layout`.
#[derive(Clone, Copy, ComponentType, Lower)]
#[component(enum)]
#[repr(u8)]
pub enum Layout {
    #[component(name = "bool")]
    Bool,
    #[component(name = "int")]
    Int,
    #[component(name = "float")]
    Float,
    #[component(name = "decimal")]
    Decimal,
    #[component(name = "date")]
    Date,
    #[component(name = "timestamp")]
    Timestamp,
    #[component(name = "text")]
    Text,
    #[component(name = "bytes")]
    Bytes,
    #[component(name = "encoded")]
    Encoded,
}

impl From<batch::Array> for Array {
    fn from(array: batch::Array) -> Self {
        let (layout, scale) = match array.layout {
            batch::Layout::Bool => (Layout::Bool, 0),
            batch::Layout::Int => (Layout::Int, 0),
            batch::Layout::Float => (Layout::Float, 0),
            batch::Layout::Decimal { scale } => (Layout::Decimal, scale),
            batch::Layout::Date => (Layout::Date, 0),
            batch::Layout::Timestamp => (Layout::Timestamp, 0),
            batch::Layout::Text => (Layout::Text, 0),
            batch::Layout::Bytes => (Layout::Bytes, 0),
            batch::Layout::Encoded => (Layout::Encoded, 0),
        };
        Self { validity: array.validity(), name: array.name, layout, scale, values: array.values.into() }
    }
}

/// The contract's `groups`: a batch for a reducer or a combiner.
#[derive(ComponentType, Lower)]
#[component(record)]
pub struct Groups {
    pub keys: Column,
    pub ends: Vec<u32>,
    pub orders: Column,
    pub values: Column,
    pub unfinished: bool,
}

/// The contract's `problem`: an error that the job's code reports.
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
        failure.stack = (!self.stack.is_empty()).then(|| excerpt(self.stack.as_bytes(), MAX_STACK_BYTES));
        failure
    }
}
