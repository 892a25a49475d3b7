//! Answers a runner's requests, within what its session may use. No name, number or length in them is taken on trust.

use std::collections::BTreeMap;
use std::fs::File;
use std::ops::Range;
use std::sync::Arc;

use shufflebox_protocol::failure::{Failure, FailureKind, Result};
use shufflebox_protocol::ids::Digest;
use shufflebox_protocol::store::InputFile;
use shufflebox_runner::Role;
use shufflebox_runner::message::{FileId, HandedFile, Reply, Request, ScratchUse, Slot};
use shufflebox_runner::shared::{SLOTS, SharedMemory};
use shufflebox_storage::PinnedFile;
use shufflebox_storage::input::{Fetch, FileSource};
use shufflebox_storage::output::{AttemptStaging, OutputFiles};
use shufflebox_storage::scratch::{DiskFile, DiskWriter, ScratchWriter, disk_failure};

use super::{HeldFile, Session, check, fault};
use crate::cache::CachedFile;
use crate::compiler::{Code, Uploads};

/// The most files that a session may have made or been given as code at one time. A sort has a few hundred at most.
const MAX_FILES: usize = 10_000;
/// The limit on a session's requests for code: one for each of a streaming job's three commands, and one to discard
/// code that cannot be loaded.
const MAX_CODE_REQUESTS: u32 = 4;

/// Serves one try at a session, and owns the files made during it. Dropping the broker deletes them.
pub struct Broker<'a> {
    session: &'a Session<'a>,
    /// What each slot of the shared memory is being used for.
    streams: [Option<Stream>; SLOTS],
    /// The scratch files and code files that were added during the session.
    files: BTreeMap<FileId, NewFile>,
    next_id: u32,
    code_requests: u32,
    staging: Option<AttemptStaging>,
    /// The kinds of the failures that the runner has been told of.
    failures: Vec<FailureKind>,
}

/// A transfer that goes by way of one slot.
enum Stream {
    /// A range of an input file, with how much of it is left.
    Fetch(Box<dyn Fetch>, u64),
    Scratch(FileId, DiskWriter),
}

/// A file that was added during the session, and not handed over before it.
enum NewFile {
    Scratch(Arc<DiskFile>),
    Code(HeldFile),
}

/// A reply, and the descriptor that goes with it.
type Answer = (Reply, Option<Arc<File>>);

impl<'a> Broker<'a> {
    pub(super) fn new(session: &'a Session<'a>) -> Result<Self> {
        let (staging, next_id) =
            (session.output.map(|make| make()).transpose()?, session.handed.len() as u32);
        Ok(Self {
            session,
            streams: Default::default(),
            files: BTreeMap::new(),
            next_id,
            code_requests: 0,
            staging,
            failures: Vec::new(),
        })
    }

    /// Takes over a scratch file that the runner has finished.
    pub fn take_file(&mut self, id: FileId) -> Result<Arc<DiskFile>> {
        check(self.slot_of(id).is_none(), "named a file that it had not finished")?;
        match self.files.remove(&id) {
            Some(NewFile::Scratch(file)) => Ok(file),
            _ => Err(fault("named a file that it had not written")),
        }
    }

    /// The session's files in the output's store.
    pub fn staging(&mut self) -> Result<&mut AttemptStaging> {
        self.staging.as_mut().ok_or_else(|| fault("wrote output, though its work has none"))
    }

    pub(super) fn stored_bytes(&self) -> u64 {
        self.staging.as_ref().map_or(0, AttemptStaging::bytes_written)
    }

    pub(super) fn has_failed_with(&self, kind: &FailureKind) -> bool {
        self.failures.contains(kind) || (*kind == FailureKind::Stopped && self.session.watchdog.is_stopped())
    }

    pub(super) fn answer(&mut self, request: Request, memory: &SharedMemory) -> Result<Answer> {
        let answer = self.session.watchdog.note_progress().and_then(|()| self.try_answer(request, memory));
        if let Err(Failure { kind, .. }) = answer.as_ref().map_err(Box::as_ref)
            && !self.failures.contains(kind)
        {
            self.failures.push(kind.clone());
        }
        answer
    }

    fn try_answer(&mut self, request: Request, memory: &SharedMemory) -> Result<Answer> {
        // SAFETY: a session has one thread in the worker, which borrows one slot for one request. The bytes are only copied
        // and hashed.
        let slot = |slot| unsafe { memory.slot(slot) }.ok_or_else(no_such_slot);
        let filled = |index, length| slot(index)?.get(..length).ok_or_else(|| fault("overfilled a slot"));
        let watchdog = self.session.watchdog;
        match request {
            Request::Code(digest, role) => return Ok((self.code(digest, role)?, None)),
            Request::DiscardCode(digest, role) => {
                self.uploads(digest)?.code(self.session, digest, role)?.discard()
            }
            Request::Open(id) => return Ok((Reply::Done, Some(self.open(id)?.into()))),
            Request::OpenInput(file) => {
                let file = self.input(file)?;
                if let Some(content) = watchdog.during_long_work(|| self.session.small_files.content(file))? {
                    return Ok((Reply::Content(content), None));
                }
                let local = self.session.stores.open_local(file)?;
                return Ok((Reply::Done, local.map(PinnedFile::into_file)));
            }
            Request::StartFetch(index, file, range) => self.start_fetch(index, file, range)?,
            Request::Fetch(index) => return Ok((Reply::Length(self.fetch(index, slot(index)?)?), None)),
            Request::EndFetch(index) => {
                drop(self.stream(index)?.take_if(|it| matches!(it, Stream::Fetch(..))))
            }
            Request::CreateScratch(index, scratch_use) => {
                return Ok((Reply::Created(self.create_scratch(index, scratch_use)?), None));
            }
            Request::WriteScratch(index, length) => self.write_scratch(index, filled(index, length)?)?,
            Request::FinishScratch(index, length) => {
                self.write_scratch(index, filled(index, length)?)?;
                *self.stream(index)? = None;
            }
            Request::DeleteScratch(id) => {
                self.slot_of(id).into_iter().for_each(|index| self.streams[index] = None);
                self.take_file(id)?;
            }
            Request::OpenOutput(file) => self.staging()?.open(file)?,
            Request::WriteOutput(index, length) => self.write_output(filled(index, length)?)?,
            Request::CloseOutput(index, length, records) => {
                self.write_output(filled(index, length)?)?;
                watchdog.during_long_work(|| self.staging()?.close(records))?;
            }
            Request::End(_) => return Err(fault("ended a session twice")),
        }
        Ok((Reply::Done, None))
    }

    fn uploads(&mut self, digest: Digest) -> Result<&'a Uploads<'a>> {
        self.code_requests += 1;
        check(self.code_requests <= MAX_CODE_REQUESTS, "asked for code again and again")?;
        let uploads = self.session.uploads.as_ref().filter(|uploads| uploads.digests.contains(&digest));
        uploads.ok_or_else(|| fault("asked for code that is not its job's"))
    }

    fn code(&mut self, digest: Digest, role: Role) -> Result<Reply> {
        let Code { native, archive } = self.uploads(digest)?.code(self.session, digest, role)?;
        let mut hand = |file: CachedFile| {
            let size = file.size;
            self.add(NewFile::Code(Arc::new(file))).map(|id| HandedFile { id, size })
        };
        Ok(Reply::Code { native: hand(native)?, archive: archive.map(hand).transpose()? })
    }

    fn add(&mut self, file: NewFile) -> Result<FileId> {
        check(self.files.len() < MAX_FILES && self.next_id < u32::MAX, "has too many files")?;
        let id = FileId(self.next_id);
        self.next_id += 1;
        self.files.insert(id, file);
        Ok(id)
    }

    fn open(&self, id: FileId) -> Result<File> {
        let path = match (self.session.handed.get(id.0 as usize), self.files.get(&id)) {
            (Some(file), _) | (_, Some(NewFile::Code(file))) => (**file).as_ref(),
            (_, Some(NewFile::Scratch(file))) => (**file).as_ref(),
            (None, None) => return Err(fault("asked for a file that it was not given")),
        };
        File::open(path).map_err(disk_failure)
    }

    /// The worker's own record of the input file that the runner names.
    fn input(&self, named: InputFile) -> Result<&'a InputFile> {
        let known = self.session.inputs.get(&(named.location, named.version));
        known.ok_or_else(|| fault("asked for a file that is not in its input"))
    }

    fn stream(&mut self, slot: Slot) -> Result<&mut Option<Stream>> {
        self.streams.get_mut(slot).ok_or_else(no_such_slot)
    }

    /// The slot by which a scratch file is being written.
    fn slot_of(&self, file: FileId) -> Option<Slot> {
        self.streams.iter().position(|stream| matches!(stream, Some(Stream::Scratch(id, _)) if *id == file))
    }

    fn start_fetch(&mut self, slot: Slot, file: InputFile, range: Range<u64>) -> Result<()> {
        let (file, session) = (self.input(file)?, self.session);
        check(range.start < range.end && range.end <= file.size, "asked for a range that its file lacks")?;
        let (length, stream) = (range.end - range.start, self.stream(slot)?);
        // A quarter of the container's share for I/O.
        *stream =
            Some(Stream::Fetch(session.stores.fetch(file, range, session.memory.bytes() / 32)?, length));
        Ok(())
    }

    /// Fills `buffer`, unless the range ends first.
    fn fetch(&mut self, slot: Slot, buffer: &mut [u8]) -> Result<usize> {
        let (watchdog, stream) = (self.session.watchdog, self.stream(slot)?);
        let Some(Stream::Fetch(fetch, left)) = stream else {
            return Err(fault("read what it was not fetching"));
        };
        let (length, mut filled) = ((*left).min(buffer.len() as u64) as usize, 0);
        while filled < length {
            filled += fetch.read(&mut buffer[filled..length])?;
            watchdog.note_progress()?;
        }
        *left -= length as u64;
        if *left == 0 {
            *stream = None;
        }
        Ok(length)
    }

    fn create_scratch(&mut self, slot: Slot, scratch_use: ScratchUse) -> Result<FileId> {
        self.stream(slot)?;
        let folder = match scratch_use {
            ScratchUse::Temporary => &self.session.scratch,
            ScratchUse::MapOutput => &self.session.map_output,
        };
        let writer = folder
            .as_ref()
            .ok_or_else(|| fault("made a file that its work has no use for"))?
            .create_file()?;
        let id = self.add(NewFile::Scratch(writer.disk_file().clone()))?;
        self.streams[slot] = Some(Stream::Scratch(id, writer));
        Ok(id)
    }

    fn write_scratch(&mut self, slot: Slot, bytes: &[u8]) -> Result<()> {
        let stream = self.stream(slot)?;
        let Some(Stream::Scratch(_, writer)) = stream else {
            return Err(fault("wrote to a file that is not open"));
        };
        writer.write(bytes)?;
        writer.flush()
    }

    fn write_output(&mut self, bytes: &[u8]) -> Result<()> {
        let (watchdog, staging) = (self.session.watchdog, self.staging()?);
        // A slow remote store must not be taken for a hang of this worker.
        if staging.is_remote() {
            watchdog.during_long_work(|| staging.write(bytes))
        } else {
            staging.write(bytes)
        }
    }
}

fn no_such_slot() -> Box<Failure> {
    fault("named a slot that does not exist")
}
