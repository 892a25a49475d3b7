//! Finds a key's reducer in a stage with total order.

use std::sync::Arc;

use shufflebox_protocol::plan::Boundaries;
use shufflebox_storage::small_bytes::prefix;

/// A binary search among the keys at which the ranges start.
pub struct RangePartitioner {
    starts: Arc<Boundaries>,
    /// The first 16 bytes of each range's start key, as a number. Searching these is faster, and decides most keys.
    prefixes: Vec<u128>,
}

impl RangePartitioner {
    pub fn new(starts: Arc<Boundaries>) -> Self {
        Self { prefixes: starts.0.iter().map(|start| prefix(start)).collect(), starts }
    }

    #[inline]
    pub fn of(&self, key: &[u8]) -> u32 {
        let own = prefix(key);
        let below = self.prefixes.partition_point(|&other| other < own);
        if self.prefixes.get(below) != Some(&own) {
            return below as u32;
        }
        (below + self.starts.0[below..].partition_point(|start| start.as_slice() <= key)) as u32
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_is_in_the_last_range_that_starts_at_or_before_it() {
        let long = |end| format!("{}{end}", "p".repeat(20));
        let keys = ["", "a", "a\0", "b", &long("a"), &long("b"), &long("c"), &long("d"), "q"];
        let starts = [keys[2], keys[5], keys[7]].map(|start| start.as_bytes().to_vec().into());
        let ranges = RangePartitioner::new(Boundaries(starts.into()).into());
        assert_eq!(keys.map(|key| ranges.of(key.as_bytes())), [0, 0, 1, 1, 1, 2, 2, 3, 3]);
    }
}
