//! Fetches map output from real servers on loopback, intact and damaged.

use std::sync::Arc;

use shufflebox_protocol::failure::{FailureKind, Result};
use shufflebox_protocol::ids::{AttemptId, JobId, StageId, WorkerId};
use shufflebox_protocol::units::Span;
use shufflebox_protocol::work::{Shuffle, ShuffleSource, Verdict};
use shufflebox_runner::PartitionedFile;
use shufflebox_runner::block::Header;
use shufflebox_storage::scratch::{ScratchFolder, ScratchWriter};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpListener;

use super::*;
use crate::watchdog::Watchdog;

const STAGE: StageId = StageId { job: JobId(1), stage: 0 };

/// A map's one run: blocks that are full of its number. Every third map has a short one.
fn run_of(map: u32) -> Vec<u8> {
    let content = vec![map as u8; if map % 3 == 2 { 10 } else { 60_000 }];
    [&Header::of(&content, content.len()).to_bytes()[..], &content].concat().repeat(2)
}

/// Worker 0 is the reducer's own.
struct Workers {
    folder: tempfile::TempDir,
    outputs: Vec<Arc<MapOutputs>>,
    shuffle: Shuffle,
    sources: Vec<ShuffleSource>,
}

async fn listen(worker: usize) -> (TcpListener, ShuffleSource) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap()).parse().unwrap();
    (listener, ShuffleSource { worker: WorkerId(worker as u64), url })
}

impl Workers {
    async fn start() -> Self {
        let shuffle = Shuffle { sources_version: 0, maps: 0, digest: 0, timeout: Span::seconds(60) };
        let mut workers =
            Self { folder: tempfile::tempdir().unwrap(), outputs: Vec::new(), shuffle, sources: Vec::new() };
        for worker in 0..3 {
            let ((listener, source), outputs) = (listen(worker).await, Arc::<MapOutputs>::default());
            tokio::spawn(axum::serve(listener, routes(outputs.clone())).into_future());
            workers.sources.push(source);
            workers.outputs.push(outputs);
        }
        workers
    }

    fn run_map(&self, map: u32, worker: usize, won: bool) -> (u64, std::path::PathBuf) {
        let (mut out, run) =
            (ScratchFolder::unlimited(self.folder.path()).create_file().unwrap(), run_of(map));
        out.write(&run).unwrap();
        // Only a runner makes an index, so this one arrives as a runner's would.
        let index = rmp_serde::to_vec(&((), u64::from(map) + 7, [run.len()], 60_000)).unwrap();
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
            sorted,
        });
        drop(self.outputs[worker].update(&[Verdict { attempt, won }], &[], &[]));
        facts
    }

    fn add_map(&mut self, worker: usize) -> std::path::PathBuf {
        let (digest, path) = self.run_map(self.shuffle.maps, worker, true);
        self.shuffle.digest =
            self.shuffle.digest.wrapping_add(Shuffle::digest_term(self.shuffle.maps, digest));
        self.shuffle.maps += 1;
        path
    }

    async fn reduce(&self, token: &str) -> Result<Vec<u8>> {
        shufflebox_protocol::tls::install_crypto_provider();
        let fetch = Fetch {
            http: &reqwest::Client::builder().no_proxy().tls_certs_only([]).build().unwrap(),
            local: (WorkerId(0), &self.outputs[0]),
            scratch: &ScratchFolder::unlimited(self.folder.path()),
            watchdog: &Watchdog::new(Arc::default(), Default::default()),
            shuffle: &self.shuffle,
            sources: &self.sources,
            stage: STAGE,
            partition: 0,
            token: &token.into(),
            max_block_bytes: 1 << 20,
        };
        let mut all = Vec::new();
        for run in fetch.all().await? {
            let mut bytes = vec![0; run.bytes() as usize];
            run.read_at(0, &mut bytes)?;
            // The runner checks the runs that it reads in place.
            if bytes != run_of(bytes[16].into()) {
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
        let body = [&Header::of(&list, list.len()).to_bytes()[..], &list, &noise].concat();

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
