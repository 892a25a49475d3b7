//! Fetches map output from real servers on loopback, intact and damaged.

mod regrouping;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use shufflebox_protocol::failure::{FailureKind, Result};
use shufflebox_protocol::ids::{AttemptId, JobId, StageId, WorkerId};
use shufflebox_protocol::units::{Size, Span};
use shufflebox_protocol::work::{Shuffle, ShuffleSource, Verdict};
use shufflebox_runner::PartitionedFile;
use shufflebox_storage::scratch::{ReadAt, ScratchFolder, ScratchWriter};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpListener;

use super::*;
use crate::cache::Cache;
use crate::disk::{Disk, Reclaimable};
use crate::watchdog::Watchdog;

const STAGE: StageId = StageId { job: JobId(1), stage: 0 };

/// Makes a map's run of a partition.
type MakeRun = fn(u32, u32) -> Vec<u8>;

/// Two blocks that are full of the map's number. Every third map has short ones.
fn run_of(map: u32) -> Vec<u8> {
    as_block(&vec![map as u8; if map % 3 == 2 { 10 } else { 60_000 }]).repeat(2)
}

/// Worker 0 is the reducer's own.
struct Workers {
    folder: tempfile::TempDir,
    disk: Arc<Disk>,
    outputs: Vec<Arc<MapOutputs>>,
    shuffle: Shuffle,
    sources: Vec<ShuffleSource>,
    partitions: u32,
    make_run: MakeRun,
}

async fn listen(worker: usize) -> (TcpListener, ShuffleSource) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap()).parse().unwrap();
    (listener, ShuffleSource { worker: WorkerId(worker as u64), url })
}

impl Workers {
    async fn start() -> Self {
        Self::with_runs(1, |map, _| run_of(map)).await
    }

    async fn with_runs(partitions: u32, make_run: MakeRun) -> Self {
        let shuffle = Shuffle { sources_version: 0, maps: 0, digest: 0, timeout: Span::seconds(60) };
        let (folder, mut outputs, mut sources) = (tempfile::tempdir().unwrap(), Vec::new(), Vec::new());
        for worker in 0..3 {
            let (listener, source) = listen(worker).await;
            let tuning = Tuning::new(Size::gib(1), [127, 0, 0, 1].into(), source.url.clone());
            outputs.push(MapOutputs::new(folder.path().into(), tuning));
            tokio::spawn(axum::serve(listener, routes(outputs[worker].clone())).into_future());
            sources.push(source);
        }
        let (side_files, reclaimable) =
            (Cache::new(folder.path().join("side-files"), Size(0)), Arc::downgrade(&outputs[0]));
        let (disk, _) = Disk::new(folder.path().into(), side_files, reclaimable, false);
        Self { folder, disk, outputs, shuffle, sources, partitions, make_run }
    }

    fn run_map(&self, map: u32, worker: usize, won: bool) -> (u64, PathBuf) {
        let mut out = ScratchFolder::unlimited(self.folder.path()).create_file().unwrap();
        let mut ends = Vec::new();
        for partition in 0..self.partitions {
            out.write(&(self.make_run)(map, partition)).unwrap();
            ends.push(out.file().size());
        }
        // Only a runner makes an index, so this one arrives as a runner's would.
        let index = rmp_serde::to_vec(&((), u64::from(map) + 7, ends, 60_000)).unwrap();
        let sorted = rmp_serde::from_slice::<PartitionedFile<()>>(&index)
            .unwrap()
            .with_file(|()| out.close().unwrap());
        let attempt = AttemptId { boot: worker as u32, serial: map.into() };
        let facts = (sorted.digest, (*sorted.file).as_ref().into());
        self.outputs[worker].add(MapOutput {
            stage: STAGE,
            map,
            attempt,
            shuffle_token: "right".into(),
            account: self.disk.account(STAGE.job),
            sorted,
            expected_stage_bytes: 0,
        });
        drop(self.outputs[worker].update(&[Verdict { attempt, won }], &[], &[]));
        facts
    }

    fn add_map(&mut self, worker: usize) -> PathBuf {
        let (digest, path) = self.run_map(self.shuffle.maps, worker, true);
        self.shuffle.digest =
            self.shuffle.digest.wrapping_add(Shuffle::digest_term(self.shuffle.maps, digest));
        self.shuffle.maps += 1;
        path
    }

    async fn reduce(&self, token: &str) -> Result<Vec<u8>> {
        self.reduce_partition(0, token, &Mutex::default()).await
    }

    async fn reduce_partition(
        &self,
        partition: u32,
        token: &str,
        fetched: &Mutex<Fetched>,
    ) -> Result<Vec<u8>> {
        shufflebox_protocol::tls::install_crypto_provider();
        let fetch = Fetch {
            http: &reqwest::Client::builder().no_proxy().tls_certs_only([]).build().unwrap(),
            local: (WorkerId(0), &self.outputs[0]),
            fetched,
            scratch: &ScratchFolder::unlimited(self.folder.path()),
            watchdog: &Watchdog::new(Arc::default(), Default::default()),
            shuffle: &self.shuffle,
            sources: &self.sources,
            stage: STAGE,
            partition,
            token: &token.into(),
            max_block_bytes: 1 << 20,
        };
        let mut all = Vec::new();
        for (map, run) in (0..).zip(fetch.all().await?) {
            let mut bytes = vec![0; run.bytes() as usize];
            run.read_at(0, &mut bytes)?;
            // The runner checks the runs that it reads in place.
            if bytes != (self.make_run)(map, partition) {
                return Err(run.if_damaged.because("damaged"));
            }
            all.extend(bytes);
        }
        Ok(all)
    }

    async fn failure(&self) -> FailureKind {
        self.reduce("right").await.unwrap_err().kind
    }
}

#[tokio::test]
async fn each_map_arrives_once_and_in_order() {
    let mut workers = Workers::start().await;
    for worker in [2, 0, 0, 2, 1, 0, 1, 0, 1] {
        workers.add_map(worker);
    }
    workers.run_map(0, 1, true);
    assert!(workers.reduce("right").await.unwrap() == (0..9).flat_map(run_of).collect::<Vec<_>>());
}

#[tokio::test]
async fn output_that_lost_or_is_another_jobs_is_not_served() {
    let mut workers = Workers::start().await;
    workers.add_map(0);
    workers.add_map(1);
    assert_eq!(
        workers.reduce("wrong").await.unwrap_err().kind,
        FailureKind::MapsMissing { maps: vec![0, 1] }
    );
    let (_, lost) = workers.run_map(2, 1, false);
    workers.shuffle.maps = 3;
    assert_eq!(workers.failure().await, FailureKind::MapsMissing { maps: vec![2] });
    assert!(!lost.exists());
}

#[tokio::test]
async fn damage_names_the_map_wherever_it_lies() {
    for worker in [0, 1] {
        for damage in [|bytes: &mut Vec<u8>| bytes[70_000] ^= 1, |bytes: &mut Vec<u8>| bytes.truncate(70_000)]
        {
            let mut workers = Workers::start().await;
            workers.add_map(worker);
            let path = workers.add_map(worker);
            let mut bytes = std::fs::read(&path).unwrap();
            damage(&mut bytes);
            std::fs::write(path, bytes).unwrap();
            let attempt = AttemptId { boot: worker as u32, serial: 1 };
            assert_eq!(
                workers.failure().await,
                FailureKind::MapCorrupt { worker: WorkerId(worker as u64), map: 1, attempt }
            );
        }
    }
}

#[tokio::test]
async fn output_that_differs_from_what_was_reported_is_refused() {
    let mut workers = Workers::start().await;
    workers.add_map(1);
    workers.shuffle.digest += 1;
    assert_eq!(workers.failure().await, FailureKind::NotRepeatable);
}

#[tokio::test]
async fn a_later_attempt_asks_only_for_the_maps_that_it_lacks() {
    let (mut workers, fetched) = (Workers::start().await, Mutex::default());
    for worker in [1, 2, 1, 0, 2, 1, 1, 1, 1, 1] {
        workers.add_map(worker);
    }
    drop(workers.outputs[2].remove_job(STAGE.job));
    let failure = workers.reduce_partition(0, "right", &fetched).await.unwrap_err();
    assert_eq!(failure.kind, FailureKind::MapsMissing { maps: vec![1, 4] });

    let served = workers.outputs[1].metrics.served_bytes.get();
    workers.run_map(1, 1, true);
    workers.run_map(4, 0, true);
    let all = workers.reduce_partition(0, "right", &fetched).await.unwrap();
    assert!(all == (0..10).flat_map(run_of).collect::<Vec<_>>());
    assert_eq!(workers.outputs[1].metrics.served_bytes.get() - served, run_of(1).len() as u64);
}

#[tokio::test]
async fn a_fetch_that_is_stopped_halfway_keeps_its_whole_segments() {
    let (mut workers, (listener, source)) = (Workers::start().await, listen(9).await);
    let (attempt, bytes) = (AttemptId { boot: 9, serial: 0 }, run_of(0).len() as u64);
    let list = as_block(
        &rmp_serde::to_vec(&[0, 1].map(|map| SegmentHeader { map, attempt, digest: 0, bytes })).unwrap(),
    );
    let answer = [b"HTTP/1.1 200 OK\r\n\r\n", &list[..], &run_of(0), &run_of(1)[..100_000]].concat();
    (workers.sources, workers.shuffle.maps) = (vec![source], 6);
    let fall_silent = async {
        let (mut socket, _) = listener.accept().await.unwrap();
        let _ = socket.read(&mut [0; 1000]).await;
        socket.write_all(&answer).await.unwrap();
        let has_begun_the_second = |file: std::fs::DirEntry| file.metadata().unwrap().len() > bytes;
        while !std::fs::read_dir(workers.folder.path()).unwrap().flatten().any(has_begun_the_second) {
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
    };
    let fetched = Mutex::default();
    tokio::select! {
        biased;
        _ = workers.reduce_partition(0, "right", &fetched) => panic!("the fetch has ended"),
        () = fall_silent => {}
    }
    let [Segment { header, run }] = &fetched.into_inner().0.into_values().collect::<Vec<_>>()[..] else {
        panic!("one segment was whole")
    };
    let mut content = vec![0; bytes as usize];
    run.read_at(0, &mut content).unwrap();
    assert!(header.map == 0 && content == run_of(0));
}

#[tokio::test]
async fn what_was_fetched_is_kept_until_it_is_used_released_or_in_the_way() {
    let drops: [fn(&Arc<MapOutputs>); 4] = [
        |outputs| assert_eq!(outputs.take_fetched((STAGE, 0), &"right".into()).0.len(), 1),
        |outputs| drop(outputs.update(&[], &[], &[STAGE])),
        |outputs| drop(outputs.remove_job(STAGE.job)),
        |outputs| assert!(outputs.reclaim()),
    ];
    for drop_it in drops {
        let (mut workers, fetched) = (Workers::start().await, Mutex::<Fetched>::default());
        workers.add_map(1);
        workers.reduce_partition(0, "right", &fetched).await.unwrap();
        let (outputs, file) = (&workers.outputs[0], Arc::downgrade(&fetched.lock().0[&0].run.file));
        outputs.keep_fetched((STAGE, 0), &"right".into(), fetched.into_inner());
        assert_eq!((outputs.stages(), file.upgrade().map(|it| it.size())), (vec![STAGE], Some(120_032)));
        drop_it(outputs);
        assert!(outputs.stages().is_empty() && file.upgrade().is_none() && !outputs.reclaim());
    }
}

#[tokio::test]
async fn arbitrary_answers_are_refused() {
    let answer = async |seed| {
        let rng = &mut fastrand::Rng::with_seed(seed);
        let segment = SegmentHeader {
            map: 0,
            attempt: AttemptId { boot: 0, serial: 0 },
            digest: 0,
            bytes: rng.u64(1..) >> rng.u32(..56),
        };
        let mut list = rmp_serde::to_vec(&[segment]).unwrap();
        if rng.bool() {
            let at = rng.usize(..list.len());
            list[at] = rng.u8(..);
        }
        let noise: Vec<u8> = (0..rng.usize(..300)).map(|_| rng.u8(..)).collect();
        let body = [as_block(&list), noise].concat();

        let (mut workers, (listener, source)) = (Workers::start().await, listen(9).await);
        (workers.sources, workers.shuffle.maps, workers.shuffle.digest) = (vec![source], 1, 1 << 40);
        tokio::spawn(async move {
            while let Ok((mut socket, _)) = listener.accept().await {
                let _ = socket.read(&mut [0; 1000]).await;
                let _ = socket
                    .write_all(&[b"HTTP/1.1 200 OK\r\nconnection: close\r\n\r\n", &body[..]].concat())
                    .await;
            }
        });
        assert!(workers.reduce("right").await.is_err(), "seed {seed}");
    };
    futures::future::join_all((0..60).map(answer)).await;
}
