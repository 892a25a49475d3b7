//! Fetches map output from real servers on loopback, intact and damaged.

use std::cell::Cell;
use std::sync::Arc;

use shufflebox_protocol::failure::{FailureKind, Result};
use shufflebox_protocol::ids::{AttemptId, JobId, StageId, WorkerId};
use shufflebox_protocol::units::Span;
use shufflebox_protocol::work::{Shuffle, ShuffleSource, Verdict};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpListener;

use super::*;
use crate::scratch::Scratch;
use crate::sort::block::Header;
use crate::sort::{Cursor, Merge, Pair, RunWriter};

const STAGE: StageId = StageId { job: JobId(1), stage: 0 };
const PAIRS_PER_MAP: usize = 20_000;

/// Worker 0 is the reducer's own.
struct Workers {
    folder: tempfile::TempDir,
    outputs: Vec<Arc<MapOutputs>>,
    shuffle: Shuffle,
}

async fn listen(worker: usize) -> (TcpListener, ShuffleSource) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap()).parse().unwrap();
    (listener, ShuffleSource { worker: WorkerId(worker as u64), url })
}

impl Workers {
    async fn start() -> Self {
        let shuffle = Shuffle { sources: Vec::new(), maps: 0, digest: 0, timeout: Span::seconds(60) };
        let mut workers = Self { folder: tempfile::tempdir().unwrap(), outputs: Vec::new(), shuffle };
        for worker in 0..3 {
            let ((listener, source), outputs) = (listen(worker).await, Arc::<MapOutputs>::default());
            tokio::spawn(axum::serve(listener, routes(outputs.clone())).into_future());
            workers.shuffle.sources.push(source);
            workers.outputs.push(outputs);
        }
        workers
    }

    /// Every pair has the same key, and the map's number as its value.
    fn run_map(&self, map: u32, worker: usize, won: bool) -> (u64, std::path::PathBuf) {
        let mut out = RunWriter::new(&Scratch::for_test(&self.folder), map.is_multiple_of(2)).unwrap();
        (0..PAIRS_PER_MAP)
            .for_each(|_| out.push(Pair { key: b"key", order: b"", value: &[map as u8] }).unwrap());
        out.end_run().unwrap();
        let (sorted, attempt) =
            (out.finish().unwrap(), AttemptId { boot: worker as u32, serial: map.into() });
        let facts = (sorted.digest, sorted.file.path().into());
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

    async fn reduce(&self, token: &str, memory: u64) -> Result<Vec<u8>> {
        shufflebox_protocol::tls::install_crypto_provider();
        let fetch = Fetch {
            http: &reqwest::Client::builder().no_proxy().tls_certs_only([]).build().unwrap(),
            local: (WorkerId(0), &self.outputs[0]),
            scratch: &Scratch::for_test(&self.folder),
            shuffle: &self.shuffle,
            stage: STAGE,
            partition: 0,
            token: &token.into(),
            max_block_bytes: 1 << 20,
            memory_left: Cell::new(memory),
        };
        let (mut merge, mut values) = (Merge::new(fetch.all().await?)?, Vec::new());
        while let Some(pair) = merge.current() {
            values.extend(pair.value);
            merge.advance()?;
        }
        Ok(values)
    }

    async fn failure(&self) -> FailureKind {
        self.reduce("right", 0).await.unwrap_err().kind
    }
}

#[tokio::test]
async fn each_map_arrives_once_and_in_order() {
    let mut workers = Workers::start().await;
    for worker in [2, 0, 1, 2, 1, 0] {
        workers.add_map(worker);
    }
    workers.run_map(0, 1, true);
    let expected: Vec<u8> = (0..6).flat_map(|map| [map; PAIRS_PER_MAP]).collect();
    for memory in [0, 200_000, u64::MAX] {
        assert!(workers.reduce("right", memory).await.unwrap() == expected);
    }
}

#[tokio::test]
async fn output_that_lost_or_is_another_jobs_is_not_served() {
    let mut workers = Workers::start().await;
    workers.add_map(0);
    workers.add_map(1);
    assert_eq!(
        workers.reduce("wrong", 0).await.unwrap_err().kind,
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
        (workers.shuffle.sources, workers.shuffle.maps, workers.shuffle.digest) = (vec![source], 1, 1 << 40);
        tokio::spawn(async move {
            while let Ok((mut socket, _)) = listener.accept().await {
                let _ = socket.read(&mut [0; 1000]).await;
                let _ = socket
                    .write_all(&[b"HTTP/1.1 200 OK\r\nconnection: close\r\n\r\n", &body[..]].concat())
                    .await;
            }
        });
        assert!(workers.reduce("right", 1 << 20).await.is_err(), "seed {seed}");
    };
    futures::future::join_all((0..60).map(answer)).await;
}
