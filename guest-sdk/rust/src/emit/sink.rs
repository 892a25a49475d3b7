//! A batch of encoded pairs for the host.

use super::BATCH_BYTES;
use crate::host::{self, Column};

/// From an encoded key to its reducer.
pub type Partition = Box<dyn FnMut(&[u8]) -> u32>;

/// The pairs for the host's next `emit`, in columns.
pub struct Sink {
    pub keys: Column,
    pub orders: Column,
    pub values: Column,
    partition: Option<Partition>,
    partitions: Vec<u32>,
}

impl Sink {
    pub fn new(partition: Option<Partition>) -> Self {
        Self {
            keys: Column::EMPTY,
            orders: Column::EMPTY,
            values: Column::EMPTY,
            partition,
            partitions: Vec::new(),
        }
    }

    #[inline(always)]
    pub fn is_full(&self) -> bool {
        self.keys.data.len() + self.orders.data.len() + self.values.size() >= BATCH_BYTES
    }

    pub fn truncate(&mut self, pairs: usize) {
        [&mut self.keys, &mut self.orders, &mut self.values]
            .into_iter()
            .for_each(|column| column.truncate(pairs));
    }

    pub fn flush(&mut self) {
        if self.keys.len() == 0 {
            return;
        }
        if let Some(partition) = &mut self.partition {
            self.partitions.clear();
            self.partitions.extend(self.keys.iter().map(partition));
        }
        host::emit(&self.keys, &self.orders, &self.values, &self.partitions);
        self.truncate(0);
    }
}
