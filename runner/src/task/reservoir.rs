//! Keeps a uniform sample of the keys that a mapper emits, by reservoir sampling.

use serde_bytes::ByteBuf;
use shufflebox_protocol::failure::{FailureKind, Result};
use shufflebox_protocol::work::Sample;
use shufflebox_storage::batch::BinaryColumnRef;

/// The most bytes of keys in a sample. Long keys are cut to fit, since a prefix serves as a boundary too.
const MAX_BYTES: usize = 4 << 20;
/// How much of a key is kept beyond what it shares with its neighbours, to tell it from other tasks' keys too.
const DISTINGUISHING_BYTES: usize = 8;
/// A sample task ends after this many pairs. It writes nothing, so no other limit would end an endless emit.
const ENOUGH_PAIRS: u64 = 1 << 24;

/// The sample of one task, as it is being drawn.
pub struct Reservoir {
    sample: Sample,
    capacity: usize,
    pairs_seen: u64,
    random: fastrand::Rng,
}

impl Reservoir {
    pub fn new(reducers: u32, seed: u64) -> Self {
        let capacity = (50 * reducers as usize).clamp(1000, 20_000);
        Self { sample: Sample::default(), capacity, pairs_seen: 0, random: fastrand::Rng::with_seed(seed) }
    }

    pub fn push(&mut self, keys: BinaryColumnRef) -> Result<()> {
        let Sample { keys: kept, emitted, .. } = &mut self.sample;
        for key in keys.iter() {
            let start = || ByteBuf::from(&key[..key.len().min(MAX_BYTES / self.capacity)]);
            *emitted += 1;
            if kept.len() < self.capacity {
                kept.push(start());
            } else if let Some(slot) = kept.get_mut(self.random.u64(..*emitted) as usize) {
                *slot = start();
            }
        }
        self.note(keys.len() as u64)
    }

    /// Counts emitted pairs, and ends the task once there have been enough.
    pub fn note(&mut self, pairs: u64) -> Result<()> {
        self.pairs_seen += pairs;
        if self.pairs_seen > ENOUGH_PAIRS {
            Err(FailureKind::Guest.because("the sample is complete"))
        } else {
            Ok(())
        }
    }

    /// Returns the sample. The coordinator holds and journals every task's sample, so in a full sample each key is cut
    /// to a prefix that keeps its order.
    pub fn finish(self) -> Sample {
        let Sample { mut keys, emitted, observed } = self.sample;
        if keys.len() == self.capacity {
            keys.sort_unstable();
            keys = (0..keys.len()).map(|index| distinguishing_prefix(&keys, index).into()).collect();
        }
        Sample { keys, emitted, observed }
    }
}

fn distinguishing_prefix(sorted: &[ByteBuf], index: usize) -> Vec<u8> {
    let key = &sorted[index];
    let neighbours = [index.wrapping_sub(1), index + 1].into_iter().filter_map(|at| sorted.get(at));
    let shared = neighbours.map(|other| key.iter().zip(other).take_while(|(a, b)| a == b).count()).max();
    key[..key.len().min(shared.unwrap_or(0) + DISTINGUISHING_BYTES)].into()
}

#[cfg(test)]
mod tests {
    use shufflebox_storage::batch::BinaryColumn;

    use super::*;

    #[test]
    fn a_full_sample_keeps_the_order_of_its_keys_and_repeated_keys_whole() {
        let key = |number: u32| format!("{}{number:03}{}", "shared ".repeat(9), "tail".repeat(50));
        let (mut keys, mut reservoir) = (BinaryColumn::default(), Reservoir::new(2, 0));
        (0..999).chain([500]).rev().for_each(|number| keys.push(key(number).as_bytes()));
        reservoir.push(keys.as_ref()).unwrap();
        let start = |number| if number == 500 { key(number) } else { key(number)[..73].into() };
        let expected = (0..=500).chain(500..999).map(|number| start(number).into_bytes());
        assert!(reservoir.finish().keys.into_iter().map(ByteBuf::into_vec).eq(expected));
    }
}
