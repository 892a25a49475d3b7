//! The map output that this worker keeps.

use std::collections::BTreeMap;

use parking_lot::Mutex;
use shufflebox_protocol::ids::{AttemptId, JobId, StageId};
use shufflebox_protocol::secret::Secret;
use shufflebox_protocol::work::Verdict;
use shufflebox_storage::scratch::ReadAt;

use super::{DiskRun, SegmentHeader};
use crate::results::MapFile;

/// One map attempt's output file, and whose it is.
pub struct MapOutput {
    pub stage: StageId,
    pub map: u32,
    pub attempt: AttemptId,
    pub shuffle_token: Secret,
    pub sorted: MapFile,
}

/// All the map output on this worker. An attempt's is served only once the coordinator has said that it won.
#[derive(Default)]
pub struct MapOutputs {
    kept: Mutex<Kept>,
}

/// The outputs that await a verdict, and the winners by stage and map.
#[derive(Default)]
struct Kept {
    awaiting_verdict: BTreeMap<AttemptId, MapOutput>,
    won: BTreeMap<StageId, BTreeMap<u32, MapOutput>>,
}

impl MapOutputs {
    pub fn add(&self, output: MapOutput) {
        self.kept.lock().awaiting_verdict.insert(output.attempt, output);
    }

    pub fn stages(&self) -> Vec<StageId> {
        self.kept.lock().won.keys().copied().collect()
    }

    pub fn bytes(&self) -> u64 {
        self.kept.lock().won.values().flat_map(BTreeMap::values).map(|output| output.sorted.file.size()).sum()
    }

    /// Applies the coordinator's orders, and returns the output that is not wanted any more. Dropping that deletes
    /// files, which takes time.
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

    /// Takes out all of a job's output, for the caller to drop as in [`Self::update`].
    #[must_use]
    pub fn remove_job(&self, job: JobId) -> Vec<MapOutput> {
        let Kept { awaiting_verdict, won } = &mut *self.kept.lock();
        let waiting = awaiting_verdict.extract_if(.., |_, output| output.stage.job == job);
        let won = won.extract_if(.., |stage, _| stage.job == job).flat_map(|(_, maps)| maps.into_values());
        waiting.map(|(_, output)| output).chain(won).collect()
    }

    /// One partition of each winning map. To a wrong token, the stage looks as if it did not exist.
    pub fn segments(&self, stage: StageId, partition: u32, token: &Secret) -> Vec<(SegmentHeader, DiskRun)> {
        let kept = self.kept.lock();
        let maps = kept.won.get(&stage).filter(|maps| {
            let any = maps.values().next().filter(|output| output.shuffle_token == *token);
            any.is_some_and(|output| (partition as usize) < output.sorted.partitions())
        });
        let segment = |MapOutput { map, attempt, sorted, .. }: &MapOutput| {
            let run = sorted.run(partition as usize);
            (SegmentHeader { map: *map, attempt: *attempt, digest: sorted.digest, bytes: run.bytes() }, run)
        };
        maps.into_iter().flat_map(BTreeMap::values).map(segment).collect()
    }
}
