//! A reducer's side of the shuffle: fetches every map's segment exactly once, and checks it.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::io;
use std::time::Duration;

use futures::{StreamExt, TryStreamExt, stream};
use reqwest::StatusCode;
use shufflebox_protocol::client::root_cause;
use shufflebox_protocol::failure::{Failure, FailureKind, Result};
use shufflebox_protocol::ids::{StageId, WorkerId};
use shufflebox_protocol::secret::Secret;
use shufflebox_protocol::work::{Shuffle, ShuffleSource};
use shufflebox_runner::block::{HEADER_BYTES, Header};
use shufflebox_storage::scratch::{DiskWriter, ScratchFolder, ScratchWriter};
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::time::{Instant, timeout};
use tokio_util::io::StreamReader;

use super::{DiskRun, MapOutputs, SegmentHeader};
use crate::disk::WRITE_BYTES;
use crate::watchdog::Watchdog;

const SOURCES_AT_ONCE: usize = 4;
const PAUSES_BEFORE_RETRIES: [Duration; 2] = [Duration::from_millis(50), Duration::from_millis(300)];
const MAX_SEGMENT_HEADER_BYTES: usize = 64;
/// A shorter run costs less to copy than its file's descriptor does to hand to the runner.
const IN_PLACE_BYTES: u64 = 64 << 10;

/// The fetch of one partition. It writes to disk as it goes, so it runs on the attempt's own thread.
pub struct Fetch<'a> {
    pub http: &'a reqwest::Client,
    /// This worker and its map output, which is read in place.
    pub local: (WorkerId, &'a MapOutputs),
    pub scratch: &'a ScratchFolder,
    pub watchdog: &'a Watchdog,
    pub shuffle: &'a Shuffle,
    pub sources: &'a [ShuffleSource],
    pub stage: StageId,
    pub partition: u32,
    pub token: &'a Secret,
    pub max_block_bytes: usize,
}

impl Fetch<'_> {
    /// Returns one run for each map, in the order of the maps. Fails if one is missing, or if their digests do not add
    /// up to the coordinator's.
    pub async fn all(&self) -> Result<Vec<DiskRun>> {
        // Each reducer starts with another worker, so that they do not all queue at the first.
        let sources = self.sources;
        let rotated = sources.iter().cycle().skip(self.partition as usize % sources.len().max(1));
        let mut fetches = stream::iter(rotated.take(sources.len()))
            .map(|source| self.with_retries(source))
            .buffer_unordered(SOURCES_AT_ONCE);
        let mut by_map = BTreeMap::new();
        while let Some(runs) = fetches.try_next().await? {
            for (segment, run) in runs {
                // A worker that was given up for lost may still serve maps that ran again since.
                if by_map
                    .get(&segment.map)
                    .is_none_or(|(other, _): &(SegmentHeader, _)| other.attempt < segment.attempt)
                {
                    by_map.insert(segment.map, (segment, run));
                }
            }
        }
        let maps: Vec<u32> = (0..self.shuffle.maps).filter(|map| !by_map.contains_key(map)).collect();
        if !maps.is_empty() {
            let message = format!("no worker has the output of {} of the maps", maps.len());
            return Err(FailureKind::MapsMissing { maps }.because(message));
        }
        let terms = by_map.values().map(|(segment, _)| Shuffle::digest_term(segment.map, segment.digest));
        if terms.fold(0, u64::wrapping_add) != self.shuffle.digest {
            return Err(
                FailureKind::NotRepeatable.because("the maps' output is not what they first reported")
            );
        }
        Ok(by_map.into_values().map(|(_, run)| run).collect())
    }

    async fn with_retries(&self, source: &ShuffleSource) -> Result<Vec<(SegmentHeader, DiskRun)>> {
        let (worker, outputs) = self.local;
        if source.worker == worker {
            let mut runs = outputs.segments(self.stage, self.partition, self.token);
            runs.iter_mut().for_each(|(segment, run)| run.if_damaged = segment.corrupt(worker));
            return self.gather_short_runs(runs);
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

    /// Copies the short ones of this worker's own runs to one file.
    fn gather_short_runs(
        &self,
        mut runs: Vec<(SegmentHeader, DiskRun)>,
    ) -> Result<Vec<(SegmentHeader, DiskRun)>> {
        let mut short: Vec<_> =
            runs.iter_mut().map(|(_, run)| run).filter(|run| run.bytes() < IN_PLACE_BYTES).collect();
        if short.len() < 2 {
            return Ok(runs);
        }
        let (mut out, mut bytes) = (self.scratch.create_file()?, Vec::new());
        for run in short.iter_mut().filter(|run| run.bytes() > 0) {
            bytes.resize(run.bytes() as usize, 0);
            run.read_at(0, &mut bytes)?;
            let start = out.file().size();
            out.write(&bytes)?;
            (run.file, run.range) = (out.disk_file().clone(), start..out.file().size());
            self.watchdog.note_progress()?;
        }
        out.flush().map(|()| runs)
    }

    async fn download(&self, source: &ShuffleSource) -> Result<Vec<(SegmentHeader, DiskRun)>> {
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
        let mut download = Download { fetch: self, source, body, file: self.scratch.create_file()? };
        let mut runs = Vec::new();
        for segment in download.segments().await? {
            runs.push((segment, download.run(segment).await?));
        }
        download.file.flush().map(|()| runs)
    }
}

impl SegmentHeader {
    fn corrupt(&self, worker: WorkerId) -> FailureKind {
        FailureKind::MapCorrupt { worker, map: self.map, attempt: self.attempt }
    }
}

fn unreachable(source: &ShuffleSource, cause: impl Display) -> Box<Failure> {
    FailureKind::SourceUnreachable { worker: source.worker }
        .because(format_args!("cannot fetch map output from {}: {cause}", source.url))
}

/// One worker's answer, as it is being read.
struct Download<'a, R> {
    fetch: &'a Fetch<'a>,
    source: &'a ShuffleSource,
    body: R,
    /// Where its runs go. Those of a short job never leave the page cache.
    file: DiskWriter,
}

impl<R: AsyncRead + Unpin> Download<'_, R> {
    async fn segments(&mut self) -> Result<Vec<SegmentHeader>> {
        let (max_bytes, mut block) =
            ((self.fetch.shuffle.maps as usize + 1) * MAX_SEGMENT_HEADER_BYTES, Vec::new());
        let intact = self.append_block(&mut block, max_bytes, u64::MAX).await?;
        let segments = intact.and_then(|_| rmp_serde::from_slice(&block[HEADER_BYTES..]).ok());
        segments.ok_or_else(|| unreachable(self.source, "its list of maps is garbled"))
    }

    async fn run(&mut self, segment: SegmentHeader) -> Result<DiskRun> {
        let (start, mut block) = (self.file.file().size(), Vec::new());
        let (mut left, mut largest_block) = (segment.bytes, 0);
        while left > 0 {
            let header =
                self.append_block(&mut block, self.fetch.max_block_bytes, left).await?.ok_or_else(|| {
                    let message =
                        format!("the output of map {} on {} is damaged", segment.map, self.source.url);
                    segment.corrupt(self.source.worker).because(message)
                })?;
            left -= (HEADER_BYTES + header.stored_bytes) as u64;
            largest_block = largest_block.max(header.raw_bytes);
            block.chunks(WRITE_BYTES).try_for_each(|piece| self.file.write(piece))?;
            block.clear();
        }
        let (file, range) = (self.file.disk_file().clone(), start..start + segment.bytes);
        Ok(DiskRun { file, range, largest_block, if_damaged: FailureKind::Disk })
    }

    /// None if the block is damaged. With its header, it must fit in `bytes_left`.
    async fn append_block(
        &mut self,
        to: &mut Vec<u8>,
        max_raw_bytes: usize,
        bytes_left: u64,
    ) -> Result<Option<Header>> {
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

    async fn append<'a>(&mut self, to: &'a mut Vec<u8>, length: usize) -> Result<&'a [u8]> {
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
        self.fetch.watchdog.note_progress().map(|()| &to[to.len() - length..])
    }
}
