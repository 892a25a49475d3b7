//! Named outputs and `name=value` subfolders.

use serde::Serialize;

use super::BATCH_BYTES;
use crate::codec::{Encoding, Keys, Values};
use crate::host::{self, Column};
use crate::{Datum, failure};

/// With this many buffers, all go to the host early, so that it can enforce its limit on named outputs.
const MAX_BUFFERS: usize = 64;

/// The buffers of a task's named outputs and subfolders.
#[derive(Default)]
pub struct Outputs {
    buffers: Vec<Buffer>,
    /// The encoded `name=value` folders of the `Destination` that is being built.
    folders: Vec<u8>,
}

/// The pairs for one output that the host has not been given yet.
struct Buffer {
    output: String,
    folders: Column,
    keys: Column,
    values: Column,
    /// How many pairs are from records that succeeded.
    committed: usize,
}

impl Buffer {
    fn truncate(&mut self, pairs: usize) {
        [&mut self.folders, &mut self.keys, &mut self.values]
            .into_iter()
            .for_each(|column| column.truncate(pairs));
    }

    fn commit(&mut self) {
        if self.folders.size() + self.keys.size() + self.values.size() >= BATCH_BYTES {
            self.flush();
        }
        self.committed = self.keys.len();
    }

    fn flush(&mut self) {
        if self.keys.len() > 0 {
            let folders = if self.folders.data.is_empty() { &Column::EMPTY } else { &self.folders };
            host::emit_to(&self.output, folders, &self.keys, &self.values);
            self.truncate(0);
        }
    }
}

impl Outputs {
    pub fn destination(&mut self, output: &str, in_transaction: bool) -> Destination<'_> {
        if !in_transaction && self.buffers.len() >= MAX_BUFFERS {
            self.flush();
        }
        let index = self.buffers.iter().position(|buffer| buffer.output == output).unwrap_or_else(|| {
            let (folders, keys, values) = (Column::EMPTY, Column::EMPTY, Column::EMPTY);
            self.buffers.push(Buffer { output: output.into(), folders, keys, values, committed: 0 });
            self.buffers.len() - 1
        });
        self.folders.clear();
        Destination { buffer: &mut self.buffers[index], folders: &mut self.folders, in_transaction }
    }

    pub fn commit(&mut self) {
        if self.buffers.len() >= MAX_BUFFERS {
            self.flush();
        }
        self.buffers.iter_mut().for_each(Buffer::commit);
    }

    pub fn roll_back(&mut self) {
        self.buffers.iter_mut().for_each(|buffer| buffer.truncate(buffer.committed));
    }

    pub fn flush(&mut self) {
        self.buffers.drain(..).for_each(|mut buffer| buffer.flush());
    }
}

/// A place in the job's output. See [`Emitter::to`](crate::Emitter::to).
#[must_use = "nothing is written until `emit`"]
pub struct Destination<'a> {
    buffer: &'a mut Buffer,
    folders: &'a mut Vec<u8>,
    in_transaction: bool,
}

impl Destination<'_> {
    /// The `name=value` subfolder of this destination.
    pub fn folder(self, name: &str, value: impl Datum) -> Self {
        if let Err(error) = Keys::write(&(name, value), self.folders) {
            failure::fail_task(&error);
        }
        self
    }

    /// Writes a pair there.
    pub fn emit(self, key: impl Serialize, value: impl Serialize) {
        self.buffer.folders.push(self.folders);
        self.buffer.keys.encode::<Keys>(&key);
        self.buffer.values.encode::<Values>(&value);
        if !self.in_transaction {
            self.buffer.commit();
        }
    }
}
