//! A reducer's side of the shuffle: every map's run, exactly once, in the order of the maps.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::fmt::Display;
use std::io;
use std::time::Duration;

use futures::{StreamExt, TryStreamExt, stream};
use reqwest::StatusCode;
use shufflebox_protocol::client::root_cause;
use shufflebox_protocol::failure::{Failure, FailureKind, Fallible};
use shufflebox_protocol::ids::{StageId, WorkerId};
use shufflebox_protocol::secret::Secret;
use shufflebox_protocol::work::{Shuffle, Source};
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::time::{Instant, timeout};
use tokio_util::io::StreamReader;

use super::{Offer, Outputs};
use crate::scratch::{Scratch, ScratchWriter};
use crate::sort::block::{HEADER_BYTES, Header};
use crate::sort::{Run, Stored};

const SOURCES_AT_ONCE: usize = 4;
const PAUSES_BEFORE_RETRIES: [Duration; 2] = [Duration::from_millis(50), Duration::from_millis(300)];
const MAX_OFFER_BYTES: usize = 64;

/// It writes to disk as it goes, so it runs on the attempt's own thread.
pub struct Fetch<'a> {
    pub http: &'a reqwest::Client,
    /// This worker, whose runs are read where they lie.
    pub local: (WorkerId, &'a Outputs),
    pub scratch: &'a Scratch,
    pub shuffle: &'a Shuffle,
    pub stage: StageId,
    pub partition: u32,
    pub token: &'a Secret,
    pub max_block_bytes: usize,
    /// Runs that do not fit in this go to disk.
    pub memory_left: Cell<u64>,
}

impl Fetch<'_> {
    pub async fn all(&self) -> Fallible<Vec<Run>> {
        // Each reducer starts with another worker, so that they do not all queue at the first.
        let sources = &self.shuffle.sources;
        let rotated = sources.iter().cycle().skip(self.partition as usize % sources.len().max(1));
        let mut fetches = stream::iter(rotated.take(sources.len()))
            .map(|source| self.with_retries(source))
            .buffer_unordered(SOURCES_AT_ONCE);
        let mut by_map = BTreeMap::new();
        while let Some(runs) = fetches.try_next().await? {
            for (offer, run) in runs {
                // A worker that was given up for lost may still offer maps that ran again since.
                if by_map.get(&offer.map).is_none_or(|(other, _): &(Offer, _)| other.attempt < offer.attempt)
                {
                    by_map.insert(offer.map, (offer, run));
                }
            }
        }
        let maps: Vec<u32> = (0..self.shuffle.maps).filter(|map| !by_map.contains_key(map)).collect();
        if !maps.is_empty() {
            let message = format!("no worker has the output of {} of the maps", maps.len());
            return Err(FailureKind::MapsMissing { maps }.because(message));
        }
        let terms = by_map.values().map(|(offer, _)| Shuffle::digest_term(offer.map, offer.digest));
        if terms.fold(0, u64::wrapping_add) != self.shuffle.digest {
            return Err(
                FailureKind::NotRepeatable.because("the maps' output is not what they first reported")
            );
        }
        Ok(by_map.into_values().map(|(_, run)| run).collect())
    }

    async fn with_retries(&self, source: &Source) -> Fallible<Vec<(Offer, Run)>> {
        let (worker, outputs) = self.local;
        if source.worker == worker {
            let mut runs = outputs.offers(self.stage, self.partition, self.token);
            runs.iter_mut().for_each(|(offer, run)| run.if_damaged = offer.corrupt(worker));
            return Ok(runs);
        }
        let started = Instant::now();
        for pause in PAUSES_BEFORE_RETRIES {
            match self.download(source).await {
                Err(failure) if matches!(failure.kind, FailureKind::MapCorrupt { .. }) => {}
                Err(failure)
                    if matches!(failure.kind, FailureKind::SourceUnreachable { .. })
                        && started.elapsed() < 2 * self.shuffle.timeout.0 => {}
                outcome => return outcome,
            }
            tokio::time::sleep(pause).await;
        }
        self.download(source).await
    }

    async fn download(&self, source: &Source) -> Fallible<Vec<(Offer, Run)>> {
        let StageId { job, stage } = self.stage;
        let url = format!(
            "{}/v1/shuffle/{job}/{stage}/{}",
            source.url.as_str().trim_end_matches('/'),
            self.partition
        );
        let request = self.http.get(url).bearer_auth(self.token.expose()).send();
        let response = timeout(self.shuffle.timeout.0, request)
            .await
            .map_err(|_| unreachable(source, "it does not answer"))?
            .map_err(|error| unreachable(source, root_cause(&error)))?;
        match response.status() {
            StatusCode::OK => {}
            StatusCode::NOT_FOUND => return Ok(Vec::new()),
            status => return Err(unreachable(source, status)),
        }
        let body =
            StreamReader::new(response.bytes_stream().map_err(|error| io::Error::other(root_cause(&error))));
        let mut download = Download { fetch: self, source, body, file: None };
        let mut runs = Vec::new();
        for offer in download.offers().await? {
            runs.push((offer, download.run(offer).await?));
        }
        download.file.map(ScratchWriter::finish).transpose()?;
        Ok(runs)
    }
}

impl Offer {
    fn corrupt(&self, worker: WorkerId) -> FailureKind {
        FailureKind::MapCorrupt { worker, map: self.map, attempt: self.attempt }
    }
}

fn unreachable(source: &Source, cause: impl Display) -> Box<Failure> {
    FailureKind::SourceUnreachable { worker: source.worker }
        .because(format_args!("cannot fetch map output from {}: {cause}", source.url))
}

/// One worker's answer.
struct Download<'a, R> {
    fetch: &'a Fetch<'a>,
    source: &'a Source,
    body: R,
    /// For the runs that do not fit in memory.
    file: Option<ScratchWriter>,
}

impl<R: AsyncRead + Unpin> Download<'_, R> {
    async fn offers(&mut self) -> Fallible<Vec<Offer>> {
        let (max_bytes, mut block) = ((self.fetch.shuffle.maps as usize + 1) * MAX_OFFER_BYTES, Vec::new());
        let intact = self.append_block(&mut block, max_bytes, u64::MAX).await?;
        let offers = intact.and_then(|_| rmp_serde::from_slice(&block[HEADER_BYTES..]).ok());
        offers.ok_or_else(|| unreachable(self.source, "its list of maps is garbled"))
    }

    async fn run(&mut self, offer: Offer) -> Fallible<Run> {
        let Fetch { memory_left, scratch, max_block_bytes, .. } = self.fetch;
        let fits = memory_left.get().checked_sub(offer.bytes).map(|left| memory_left.set(left)).is_some();
        if !fits && self.file.is_none() {
            self.file = Some(scratch.create()?);
        }
        let mut blocks = Vec::with_capacity(if fits { offer.bytes as usize } else { 0 });
        let (mut left, mut largest_block) = (offer.bytes, 0);
        while left > 0 {
            let header = self.append_block(&mut blocks, *max_block_bytes, left).await?.ok_or_else(|| {
                let message = format!("the output of map {} on {} is damaged", offer.map, self.source.url);
                offer.corrupt(self.source.worker).because(message)
            })?;
            left -= (HEADER_BYTES + header.stored_bytes) as u64;
            largest_block = largest_block.max(header.raw_bytes);
            if !fits && let Some(file) = &mut self.file {
                file.write(&blocks)?;
                blocks.clear();
            }
        }
        let stored = match self.file.as_ref().map(ScratchWriter::file) {
            Some(file) if !fits => Stored::File(file.clone(), file.size() - offer.bytes..file.size()),
            _ => Stored::Memory(blocks.into()),
        };
        Ok(Run { stored, largest_block, if_damaged: FailureKind::Disk })
    }

    /// None if the block is damaged. With its header, it must fit in `bytes_left`.
    async fn append_block(
        &mut self,
        to: &mut Vec<u8>,
        max_raw_bytes: usize,
        bytes_left: u64,
    ) -> Fallible<Option<Header>> {
        if bytes_left < HEADER_BYTES as u64 {
            return Ok(None);
        }
        let header = self.append(to, HEADER_BYTES).await?.first_chunk();
        let header = header.and_then(|bytes| Header::parse(*bytes, max_raw_bytes));
        let Some(header) = header.filter(|header| (HEADER_BYTES + header.stored_bytes) as u64 <= bytes_left)
        else {
            return Ok(None);
        };
        Ok(header.matches(self.append(to, header.stored_bytes).await?).then_some(header))
    }

    async fn append<'a>(&mut self, to: &'a mut Vec<u8>, length: usize) -> Fallible<&'a [u8]> {
        to.reserve(length);
        let mut wanted = (&mut self.body).take(length as u64);
        while wanted.limit() > 0 {
            match timeout(self.fetch.shuffle.timeout.0, wanted.read_buf(to)).await {
                Ok(Ok(1..)) => {}
                Ok(Ok(0)) => return Err(unreachable(self.source, "its answer was cut short")),
                Ok(Err(error)) => return Err(unreachable(self.source, error)),
                Err(_) => return Err(unreachable(self.source, "it fell silent")),
            }
        }
        self.fetch.scratch.watch.advance().map(|()| &to[to.len() - length..])
    }
}
