//! A reducer's side of the shuffle: fetches every map's segment exactly once, and checks it.

use std::fmt::Display;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use futures::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;
use reqwest::StatusCode;
use shufflebox_protocol::client::root_cause;
use shufflebox_protocol::failure::{Failure, FailureKind, Result};
use shufflebox_protocol::ids::{StageId, WorkerId};
use shufflebox_protocol::secret::Secret;
use shufflebox_protocol::work::{Shuffle, ShuffleSource};
use shufflebox_runner::block::{HEADER_BYTES, Header};
use shufflebox_storage::scratch::{DiskWriter, ReadAt, ScratchFolder, ScratchWriter};
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::time::{Instant, timeout};
use tokio_util::io::StreamReader;

use super::{DiskRun, Fetched, MapOutputs, MapSet, Segment, SegmentHeader};
use crate::watchdog::Watchdog;

const SOURCES_AT_ONCE: usize = 4;
const PAUSES_BEFORE_RETRIES: [Duration; 2] = [Duration::from_millis(50), Duration::from_millis(300)];
const MAX_SEGMENT_HEADER_BYTES: usize = 64;
/// Local spans of at least this size are read in place. Copying a shorter one costs less than passing its file's
/// descriptor to the runner.
const IN_PLACE_BYTES: u64 = 64 << 10;
/// The most of one span that is read ahead. Only a skewed partition has more.
const READ_AHEAD_BYTES: u64 = 16 << 20;

/// The fetch of one partition. It writes to disk as it goes, so it runs on the attempt's own thread.
pub struct Fetch<'a> {
    pub http: &'a reqwest::Client,
    /// This worker and its map output, which is read in place.
    pub local: (WorkerId, &'a Arc<MapOutputs>),
    /// What earlier attempts have got from other workers. Each segment is added as it arrives.
    pub fetched: &'a Mutex<Fetched>,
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
        let ((worker, outputs), sources) = (self.local, self.sources);
        outputs.tuning.note_sources(sources, self.shuffle.maps);
        let had = self.fetched.lock().maps(self.shuffle.maps);

        // Each reducer starts with another worker, so that they do not all queue at the first.
        let rotated = sources.iter().cycle().skip(self.partition as usize % sources.len().max(1));
        stream::iter(rotated.take(sources.len()).filter(|source| source.worker != worker))
            .map(|source| self.with_retries(source, had.clone()))
            .buffer_unordered(SOURCES_AT_ONCE)
            .try_collect::<()>()
            .await?;
        let mut all = self.fetched.lock().clone();
        if sources.iter().any(|source| source.worker == worker) {
            all.extend(self.own_segments(&had)?);
        }
        self.check(&all)?;
        Ok(all.0.into_values().map(|segment| segment.run).collect())
    }

    fn check(&self, Fetched(by_map): &Fetched) -> Result<()> {
        let maps: Vec<u32> = (0..self.shuffle.maps).filter(|map| !by_map.contains_key(map)).collect();
        if !maps.is_empty() {
            let message = format!("no worker has the output of {} of the maps", maps.len());
            return Err(FailureKind::MapsMissing { maps }.because(message));
        }
        let terms = by_map.values().map(|it| Shuffle::digest_term(it.header.map, it.header.digest));
        if terms.fold(0, u64::wrapping_add) != self.shuffle.digest {
            return Err(
                FailureKind::NotRepeatable.because("the maps' output is not what they first reported")
            );
        }
        Ok(())
    }

    /// This worker's own segments. Short spans of them are copied to one file, and the rest are read in place.
    fn own_segments(&self, except: &MapSet) -> Result<Vec<Segment>> {
        let (worker, outputs) = self.local;
        let mut segments = outputs.segments((self.stage, self.partition), self.token, except);
        segments.iter_mut().for_each(|it| it.run.if_damaged = it.header.corrupt(worker));
        let spans = segments.chunk_by_mut(Segment::adjoins).map(|parts| (Segment::span(parts), parts));
        let (short, long): (Vec<_>, Vec<_>) =
            spans.filter(|(span, _)| span.bytes() > 0).partition(|(span, _)| span.bytes() < IN_PLACE_BYTES);
        outputs.metrics.reads.inc_by((short.len() + long.len()) as u64);
        // The runner reads ahead within each segment, but does not know that a span's segments are adjacent.
        for (span, _) in long.iter().filter(|(_, parts)| parts.len() > 1) {
            span.file.read_ahead(span.range.start..span.range.end.min(span.range.start + READ_AHEAD_BYTES));
            self.watchdog.note_progress()?;
        }
        if short.len() > 1 {
            self.gather(short)?;
        }
        Ok(segments)
    }

    /// Copies spans to one file, and points their segments there.
    fn gather(&self, spans: Vec<(DiskRun, &mut [Segment])>) -> Result<()> {
        let (mut out, mut bytes) = (self.scratch.create_file()?, Vec::new());
        for (span, segments) in spans {
            bytes.resize(span.bytes() as usize, 0);
            span.read_at(0, &mut bytes)?;
            let mut start = out.file().size();
            out.write(&bytes)?;
            for Segment { run, .. } in segments {
                (run.file, run.range) = (out.disk_file().clone(), start..start + run.bytes());
                start = run.range.end;
            }
            self.watchdog.note_progress()?;
        }
        out.flush()
    }

    async fn with_retries(&self, source: &ShuffleSource, mut except: MapSet) -> Result<()> {
        let started = Instant::now();
        for pause in PAUSES_BEFORE_RETRIES {
            match self.download(source, except).await {
                Err(failure) if matches!(failure.kind, FailureKind::MapCorrupt { .. }) => {}
                Err(failure)
                    if matches!(failure.kind, FailureKind::SourceUnreachable { .. })
                        && started.elapsed() < 2 * self.shuffle.timeout.0 => {}
                outcome => return outcome,
            }
            tokio::time::sleep(pause).await;
            except = self.fetched.lock().maps(self.shuffle.maps);
        }
        self.download(source, except).await
    }

    async fn download(&self, source: &ShuffleSource, except: MapSet) -> Result<()> {
        let StageId { job, stage } = self.stage;
        let url = format!(
            "{}/v1/shuffle/{job}/{stage}/{}",
            source.url.as_str().trim_end_matches('/'),
            self.partition
        );
        let request = self.http.post(url).bearer_auth(self.token.expose()).body(except.0).send();
        let response = timeout(self.shuffle.timeout.0, request)
            .await
            .map_err(|_| unreachable(source, "it does not answer"))?
            .map_err(|error| unreachable(source, root_cause(&error)))?;
        match response.status() {
            StatusCode::OK => {}
            StatusCode::NOT_FOUND => return Ok(()),
            status => return Err(unreachable(source, status)),
        }
        let body =
            StreamReader::new(response.bytes_stream().map_err(|error| io::Error::other(root_cause(&error))));
        let file = self.scratch.create_file()?;
        let mut download = Download { fetch: self, source, body, file, whole: Vec::new() };
        for header in download.segments().await? {
            let run = download.run(header).await?;
            download.whole.push(Segment { header, run });
        }
        download.file.flush()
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
    /// The scratch file for the downloaded runs. In a short job they never leave the page cache.
    file: DiskWriter,
    /// The segments that have arrived whole.
    whole: Vec<Segment>,
}

/// Keeps the complete segments however the download ends. This is in `drop`, since a stopped download is just dropped.
impl<R> Drop for Download<'_, R> {
    fn drop(&mut self) {
        if self.file.flush().is_ok() {
            self.fetch.fetched.lock().extend(self.whole.drain(..));
        }
    }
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
            self.file.write(&block)?;
            block.clear();
        }
        let (file, range) = (self.file.disk_file().clone(), start..start + segment.bytes);
        Ok(DiskRun { file, range, largest_block, if_damaged: FailureKind::Disk })
    }

    /// Reads one block into `to`, and returns its header. None if it is damaged or, with its header, over `bytes_left`.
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
