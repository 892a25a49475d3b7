//! The map output that this worker keeps.

use std::collections::BTreeMap;

use parking_lot::Mutex;
use shufflebox_protocol::ids::{AttemptId, StageId};
use shufflebox_protocol::secret::Secret;
use shufflebox_protocol::work::Verdict;

use super::Offer;
use crate::sort::{Run, Sorted};

pub struct MapOutput {
    pub stage: StageId,
    pub map: u32,
    pub attempt: AttemptId,
    pub shuffle_token: Secret,
    pub sorted: Sorted,
}

#[derive(Default)]
pub struct Outputs {
    kept: Mutex<Kept>,
}

#[derive(Default)]
struct Kept {
    awaiting_verdict: BTreeMap<AttemptId, MapOutput>,
    won: BTreeMap<StageId, BTreeMap<u32, MapOutput>>,
}

impl Outputs {
    pub fn add(&self, output: MapOutput) {
        self.kept.lock().awaiting_verdict.insert(output.attempt, output);
    }

    pub fn stages(&self) -> Vec<StageId> {
        self.kept.lock().won.keys().copied().collect()
    }

    pub fn bytes(&self) -> u64 {
        self.kept.lock().won.values().flat_map(BTreeMap::values).map(|output| output.sorted.file.size()).sum()
    }

    /// Returns what is no longer wanted. Dropping it deletes files, which takes time.
    #[must_use]
    pub fn update(&self, verdicts: &[Verdict], discard: &[AttemptId], release: &[StageId]) -> Vec<MapOutput> {
        let (mut kept, mut unwanted) = (self.kept.lock(), Vec::new());
        for verdict in verdicts {
            match kept.awaiting_verdict.remove(&verdict.attempt) {
                Some(output) if verdict.won => {
                    unwanted.extend(kept.won.entry(output.stage).or_default().insert(output.map, output));
                }
                lost => unwanted.extend(lost),
            }
        }
        if !discard.is_empty() {
            for maps in kept.won.values_mut() {
                let damaged = maps.extract_if(.., |_, output| discard.contains(&output.attempt));
                unwanted.extend(damaged.map(|(_, output)| output));
            }
        }
        unwanted.extend(
            release.iter().filter_map(|stage| kept.won.remove(stage)).flat_map(BTreeMap::into_values),
        );
        unwanted
    }

    /// One partition of each winning map. To a wrong token, the stage looks as if it did not exist.
    pub fn offers(&self, stage: StageId, partition: u32, token: &Secret) -> Vec<(Offer, Run)> {
        let kept = self.kept.lock();
        let maps = kept.won.get(&stage).filter(|maps| {
            let any = maps.values().next().filter(|output| output.shuffle_token == *token);
            any.is_some_and(|output| (partition as usize) < output.sorted.partitions())
        });
        let offer = |MapOutput { map, attempt, sorted, .. }: &MapOutput| {
            let run = sorted.run(partition as usize);
            (Offer { map: *map, attempt: *attempt, digest: sorted.digest, bytes: run.bytes() }, run)
        };
        maps.into_iter().flat_map(BTreeMap::values).map(offer).collect()
    }
}
