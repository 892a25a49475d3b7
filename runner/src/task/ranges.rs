//! Finds a key's reducer in a stage with total order.

use std::sync::Arc;

use shufflebox_protocol::plan::Boundaries;
use shufflebox_storage::small_bytes::prefix;

/// A binary search among the keys at which the ranges start.
pub struct RangePartitioner {
    starts: Arc<Boundaries>,
    /// The first 16 bytes of each range's start key, as a number. Searching these is faster, and decides most keys.
    /// They are padded with the largest number, to one less than a power of two.
    prefixes: Vec<u128>,
}

impl RangePartitioner {
    pub fn new(starts: Arc<Boundaries>) -> Self {
        let mut prefixes = Vec::from_iter(starts.0.iter().map(|start| prefix(start)));
        prefixes.resize((prefixes.len() + 1).next_power_of_two() - 1, u128::MAX);
        Self { starts, prefixes }
    }

    #[inline]
    pub fn of(&self, key: &[u8]) -> u32 {
        let own = prefix(key);
        // Each step sets one bit of the count. `partition_point` would branch on 128-bit numbers, and mispredict.
        let below = (0..self.prefixes.len().trailing_ones()).rev().fold(0, |below: usize, bit| {
            below | usize::from(self.prefixes[below + (1 << bit) - 1] < own) << bit
        });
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

    #[test]
    fn any_number_of_ranges_is_searched_as_a_plain_list_would_be() {
        let keys = Vec::from_iter((0..=255).step_by(15).flat_map(|byte| [vec![byte; 16], vec![byte; 17]]));
        for count in 0..=keys.len() {
            for starts in [&keys[..count], &keys[keys.len() - count..]] {
                let boundaries = Boundaries(starts.iter().map(|start| start.clone().into()).collect());
                let ranges = RangePartitioner::new(boundaries.into());
                for key in &keys {
                    assert_eq!(ranges.of(key) as usize, starts.partition_point(|start| start <= key));
                }
            }
        }
    }
}
