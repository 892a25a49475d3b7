//! Fails a reduce task of a stage with strict keys, if two of its keys [`Clash`], or two order keys of one key do.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};

use serde_bytes::ByteBuf;
use shufflebox_protocol::description::Partitioner;
use shufflebox_protocol::failure::{Failure, Result};
use shufflebox_protocol::plan::StagePlan;
use shufflebox_storage::batch::BinaryColumn;
use shufflebox_storage::encoding::{Clash, ClashFinder, strict_partition_hash};

use super::Groups;
use crate::sort::{Cursor, Merge, Run};
use crate::watchdog::Watchdog;

/// Checks each of a reducer's batches before the reducer gets it.
pub struct KeyCheck {
    keys: ClashFinder,
    /// Finds clashes among the order keys of the latest key.
    orders: ClashFinder,
    /// Whether other reducers have the neighbouring ranges of a total order.
    has_neighbours: bool,
    /// Shared with the task, because a clash stops the guest, and this check is dropped with the guest.
    found: Arc<OnceLock<FoundClash>>,
}

impl KeyCheck {
    pub fn new(stage: &StagePlan, found: Arc<OnceLock<FoundClash>>) -> Self {
        let has_neighbours = stage.partitioner == Partitioner::Range && stage.reducers > 1;
        Self { keys: ClashFinder::default(), orders: ClashFinder::default(), has_neighbours, found }
    }

    /// `continued` says whether the batch's first key is the last one of the batch before.
    pub fn check(&mut self, batch: &Groups, continued: bool) -> Result<()> {
        let Some(found) = self.find(batch, continued) else { return Ok(()) };
        let found = self.found.get_or_init(|| found);
        Err(found.clash.failure(found.order_keys_of.as_deref()))
    }

    fn find(&mut self, batch: &Groups, continued: bool) -> Option<FoundClash> {
        if let Some(clash) = batch.keys.iter().find_map(|key| self.keys.push(key)) {
            return Some(FoundClash { clash, order_keys_of: None, nearby: batch.keys.clone() });
        }
        if batch.orders.is_empty() {
            return None;
        }
        batch.iter().enumerate().find_map(|(index, (key, values))| {
            if index > 0 || !continued {
                self.orders.clear();
            }
            let orders = values.map(|value| batch.orders.get(value));
            let clash = orders.clone().find_map(|order| self.orders.push(order))?;
            Some(FoundClash { clash, order_keys_of: Some(key.into()), nearby: orders.collect() })
        })
    }

    /// The keys that the coordinator checks against those of the other ranges.
    pub fn edge_keys(&self) -> Vec<ByteBuf> {
        let keys = if self.has_neighbours { self.keys.edge_keys() } else { Vec::new() };
        keys.into_iter().map(ByteBuf::from).collect()
    }
}

/// The first clash in a reducer's input.
pub struct FoundClash {
    clash: Clash,
    /// If the clash is between order keys, the key that they belong to.
    order_keys_of: Option<Vec<u8>>,
    /// The keys of the batch that had the clash. For a clash of order keys, their key's order keys in that batch.
    nearby: BinaryColumn,
}

impl FoundClash {
    /// The task's failure. `1` and `1.0` show the mistake better than the neighbours `9` and `1.0` do, so this reads
    /// the input again for a key that is equal in value to one in `nearby`.
    pub fn failure(&self, runs: &[Run], watchdog: &Watchdog) -> Box<Failure> {
        // If the search itself fails, report the original clash.
        let equal = self.find_equal(runs, watchdog).ok().flatten();
        equal.as_ref().unwrap_or(&self.clash).failure(self.order_keys_of.as_deref())
    }

    fn find_equal(&self, runs: &[Run], watchdog: &Watchdog) -> Result<Option<Clash>> {
        let order_keys_of = self.order_keys_of.as_deref();
        let by_hash: HashMap<_, _> =
            self.nearby.iter().map(|key| (strict_partition_hash(key), key)).collect();
        let last_key = order_keys_of.or(self.nearby.iter().last());
        let mut pairs = Merge::new(runs.iter().cloned())?;
        while let Some(pair) = pairs.current().filter(|pair| Some(pair.key) <= last_key) {
            let earlier = order_keys_of.map_or(Some(pair.key), |key| (pair.key == key).then_some(pair.order));
            if let Some(earlier) = earlier
                && let Some(&later) = by_hash.get(&strict_partition_hash(earlier))
                && let Some(clash) = Clash::among([earlier, later])
            {
                return Ok(Some(clash));
            }
            pairs.advance()?;
            watchdog.note_progress()?;
        }
        Ok(None)
    }
}
