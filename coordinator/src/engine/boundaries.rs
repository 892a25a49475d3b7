//! Cutting the key space into ranges of about equal weight, for total order.

use std::collections::BTreeMap;

use serde_bytes::ByteBuf;
use shufflebox_protocol::plan::Boundaries;
use shufflebox_protocol::work::Sample;

/// Chooses the first key of each range but the first. With few distinct keys, there are fewer ranges than reducers.
pub fn boundaries(samples: &[Sample], reducers: u32) -> Boundaries {
    // 1. Weigh each key by the number of pairs that its samples stand for.
    let mut weights = BTreeMap::<&ByteBuf, f64>::new();
    for sample in samples {
        for key in &sample.keys {
            *weights.entry(key).or_default() += sample.emitted.max(1) as f64 / sample.keys.len() as f64;
        }
    }
    // 2. Cap the weights, since no key can take more than one range.
    let ceiling = fair_weight(weights.values().copied().collect(), reducers);
    let mut unassigned: f64 = weights.values().map(|weight| weight.min(ceiling)).sum();
    // 3. Go through the keys in order, and start a new range where that comes closest to an even share.
    let (mut starts, mut filled) = (Vec::new(), 0.0);
    for (key, weight) in weights {
        let weight = weight.min(ceiling);
        // The target is worked out anew for each range, so that one uneven range does not shift the others.
        let ranges_left = reducers - starts.len() as u32;
        let target = unassigned / f64::from(ranges_left);
        if filled > 0.0 && filled + weight / 2.0 > target && ranges_left > 1 {
            starts.push(key.clone());
            unassigned -= std::mem::take(&mut filled);
        }
        filled += weight;
    }
    Boundaries(starts)
}

/// The weight of each range, after every key that outweighs a range has been given its own. Equal keys are never split,
/// so counting such a key for more would leave too few ranges for the other keys.
fn fair_weight(mut weights: Vec<f64>, mut ranges: u32) -> f64 {
    weights.sort_unstable_by(f64::total_cmp);
    let mut total: f64 = weights.iter().sum();
    while let [_, .., heaviest] = weights[..]
        && heaviest > total / f64::from(ranges)
        && ranges > 1
    {
        total -= heaviest;
        ranges -= 1;
        weights.pop();
    }
    total / f64::from(ranges)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sample(keys: impl IntoIterator<Item = u32>, weight: u64) -> Sample {
        let keys: Vec<_> = keys.into_iter().map(|key| ByteBuf::from(key.to_be_bytes())).collect();
        Sample { emitted: keys.len() as u64 * weight, keys, ..Sample::default() }
    }

    fn range_weights(samples: &[Sample], reducers: u32) -> Vec<u64> {
        let Boundaries(starts) = boundaries(samples, reducers);
        assert!(starts.is_sorted_by(|a, b| a < b));
        let mut weights = vec![0; reducers as usize];
        for sample in samples {
            for key in &sample.keys {
                weights[starts.partition_point(|start| start <= key)] +=
                    sample.emitted / sample.keys.len() as u64;
            }
        }
        weights
    }

    #[test]
    fn sorted_input_is_cut_by_what_each_sample_stands_for() {
        assert_eq!(range_weights(&[sample(0..300, 1), sample(300..600, 3)], 4), [300; 4]);
    }

    #[test]
    fn a_heavy_key_takes_one_range_and_the_rest_share_the_others() {
        for heavy in [0, 500, 1000] {
            let mut weights = range_weights(&[sample(0..1001, 1), sample([heavy], 99_999)], 5);
            weights.sort();
            assert_eq!(weights, [250, 250, 250, 250, 100_000], "{heavy}");
        }
    }

    #[test]
    fn few_keys_get_a_range_each() {
        assert_eq!(range_weights(&[sample([1, 2, 2, 3], 1)], 5), [1, 2, 1, 0, 0]);
        assert_eq!(range_weights(&[sample([], 1)], 3), [0, 0, 0]);
        assert_eq!(range_weights(&[sample(0..10, 1)], 1), [10]);
    }

    #[test]
    fn no_range_outweighs_its_share_by_more_than_its_keys_force() {
        for seed in 0..100 {
            let mut random = fastrand::Rng::with_seed(seed);
            let reducers = random.u32(1..40);
            let keys: Vec<_> = (0..2000).map(|_| (random.f64().powi(6) * 1e4) as u32 ^ seed as u32).collect();
            let heaviest = keys.iter().fold(BTreeMap::<_, u64>::new(), |mut counts, key| {
                *counts.entry(key).or_default() += 1;
                counts
            });
            let bound = 2000 * 3 / 2 / u64::from(reducers) + heaviest.into_values().max().unwrap();
            let weights = range_weights(&[sample(keys, 1)], reducers);
            assert!(weights.iter().all(|weight| *weight <= bound), "seed {seed}: {weights:?}");
        }
    }
}
