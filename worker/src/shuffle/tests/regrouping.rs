//! Many small map outputs, which their worker regroups.

use std::fs;

use super::super::regroup::FAN_IN;
use super::*;

const PARTITIONS: u32 = 10;
/// The length of a table in a file of [`FAN_IN`] maps.
const TABLE_BYTES: usize = 16 + 4 * FAN_IN;

/// Runs differ in length, and some are empty.
fn small_run(map: u32, partition: u32) -> Vec<u8> {
    let content = format!("map {map}, partition {partition};").repeat((map + partition + 1) as usize % 40);
    if content.is_empty() { Vec::new() } else { as_block(content.as_bytes()) }
}

impl Workers {
    async fn with_maps(maps: usize, worker: usize, make_run: MakeRun) -> Self {
        let mut workers = Self::with_runs(PARTITIONS, make_run).await;
        for _ in 0..maps {
            workers.add_map(worker);
        }
        workers.await_regrouping().await;
        workers
    }

    async fn await_regrouping(&self) {
        while self.outputs.iter().any(|outputs| outputs.is_regrouping()) {
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
    }

    fn files(&self) -> Vec<PathBuf> {
        fs::read_dir(self.folder.path()).unwrap().map(|entry| entry.unwrap().path()).collect()
    }

    /// Checks each run against what its map wrote.
    async fn fetch(&self, partition: u32) -> Result<(), FailureKind> {
        self.reduce_partition(partition, "right", &Mutex::default()).await.map(drop).map_err(|it| it.kind)
    }

    /// Changes the one file that the maps were regrouped into.
    fn damage(&self, damage: impl FnOnce(&mut Vec<u8>)) {
        let [path] = &self.files()[..] else { panic!("the maps were not regrouped") };
        let mut bytes = fs::read(path).unwrap();
        damage(&mut bytes);
        fs::write(path, bytes).unwrap();
    }

    /// Fetches partition 0, which must fail on this map, and has the map discarded as the coordinator would.
    async fn discard_damaged(&self, worker: usize, map: u32) {
        let attempt = AttemptId { boot: worker as u32, serial: map.into() };
        let corrupt = FailureKind::MapCorrupt { worker: WorkerId(worker as u64), map, attempt };
        assert_eq!(self.fetch(0).await, Err(corrupt));
        drop(self.outputs[worker].update(&[], &[attempt], &[]));
    }
}

#[tokio::test]
async fn a_partition_of_a_thousand_maps_takes_a_few_reads() {
    for worker in [0, 1] {
        let workers = Workers::with_maps(1000, worker, small_run).await;
        let reads = &workers.outputs[worker].metrics.reads;
        workers.fetch(0).await.unwrap();
        assert!(reads.get() <= 2 * 3 * FAN_IN as u64, "{} reads", reads.get());
        // The first reducer shows that no more maps are to come.
        workers.await_regrouping().await;
        for partition in 1..PARTITIONS {
            let before = reads.get();
            workers.fetch(partition).await.unwrap();
            assert!(reads.get() - before <= 8, "{} reads", reads.get() - before);
        }
        drop(workers.outputs[worker].update(&[], &[], &[STAGE]));
        while !workers.files().is_empty() {
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
    }
}

#[tokio::test]
async fn large_segments_stay_where_they_are() {
    let workers = Workers::with_maps(FAN_IN, 1, |_, _| as_block(&[7; 40_000])).await;
    assert_eq!(workers.files().len(), FAN_IN);
}

#[tokio::test]
async fn a_damaged_table_costs_nothing() {
    let workers = Workers::with_maps(FAN_IN, 1, small_run).await;
    workers.damage(|bytes| bytes[20] ^= 1);
    assert_eq!(workers.fetch(0).await, Ok(()));
}

#[tokio::test]
async fn a_damaged_segment_costs_its_own_map() {
    for worker in [0, 1] {
        let workers = Workers::with_maps(FAN_IN, worker, small_run).await;
        workers.damage(|bytes| bytes[TABLE_BYTES + small_run(0, 0).len() + 20] ^= 1);
        workers.discard_damaged(worker, 1).await;
        assert_eq!(workers.fetch(0).await, Err(FailureKind::MapsMissing { maps: vec![1] }));
        workers.run_map(1, 2, true);
        assert_eq!(workers.fetch(0).await, Ok(()));
    }
}

#[tokio::test]
async fn the_maps_of_a_badly_damaged_file_are_missed_all_at_once() {
    let all_missing = Err(FailureKind::MapsMissing { maps: (0..FAN_IN as u32).collect() });
    let workers = Workers::with_maps(FAN_IN, 1, small_run).await;
    workers.damage(|bytes| bytes.truncate(500));
    assert_eq!(workers.fetch(0).await, all_missing);

    let workers = Workers::with_maps(FAN_IN, 0, small_run).await;
    workers.damage(|bytes| bytes[TABLE_BYTES..1000].fill(0));
    workers.discard_damaged(0, 0).await;
    workers.run_map(0, 2, true);
    workers.discard_damaged(0, 1).await;
    assert_eq!(workers.fetch(0).await, Err(FailureKind::MapsMissing { maps: (1..FAN_IN as u32).collect() }));
}

#[tokio::test]
async fn a_map_that_cannot_be_read_leaves_the_others_as_they_were() {
    let mut workers = Workers::with_runs(PARTITIONS, small_run).await;
    fs::write(workers.add_map(1), "").unwrap();
    for _ in 1..FAN_IN {
        workers.add_map(1);
    }
    workers.await_regrouping().await;
    assert_eq!(workers.files().len(), FAN_IN);
    workers.discard_damaged(1, 0).await;
    workers.run_map(0, 2, true);
    assert_eq!(workers.fetch(0).await, Ok(()));
}
