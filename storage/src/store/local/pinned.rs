//! Reading a local file that must stay as it was listed.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::os::unix::fs::FileExt;

use futures::{StreamExt, stream};
use rustix::fs::OFlags;
use shufflebox_protocol::failure::{Failure, FailureKind, Fallible};
use shufflebox_protocol::store::InputFile;

use super::{Local, if_present, version_of};
use crate::store::transfer::CHUNK_BYTES;
use crate::store::{ByteStream, changed, vanished};

pub struct PinnedFile {
    file: File,
    version: String,
    shown: String,
}

impl Local {
    pub fn pin(&self, input: &InputFile) -> Fallible<PinnedFile> {
        // Without NONBLOCK, a pipe that took the file's place would hold the thread for ever.
        let opened = if_present(self.open(&input.location.path, OFlags::CLOEXEC | OFlags::NONBLOCK));
        let file =
            opened.map_err(|error| unreadable(&input.shown, error))?.ok_or_else(|| vanished(&input.shown))?;
        let pinned =
            PinnedFile { file: file.into(), version: input.version.clone(), shown: input.shown.clone() };
        pinned.check().map(|()| pinned)
    }

    pub(in crate::store) async fn read(&self, input: &InputFile, range: Range<u64>) -> Fallible<ByteStream> {
        let input = input.clone();
        let file = std::sync::Arc::new(self.spawn("", move |local, _| local.pin(&input)).await?);
        let local = self.clone();
        let chunks = stream::iter(range.clone().step_by(CHUNK_BYTES)).then(move |start| {
            let (local, file) = (local.clone(), file.clone());
            let mut chunk = vec![0; (range.end - start).min(CHUNK_BYTES as u64) as usize];
            async move {
                local
                    .spawn("", move |_, _| file.read_exact_at(&mut chunk, start).map(|()| chunk.into()))
                    .await
            }
        });
        Ok(chunks.boxed())
    }
}

impl PinnedFile {
    pub fn read_exact_at(&self, buffer: &mut [u8], offset: u64) -> Fallible<()> {
        let read = self.file.read_exact_at(buffer, offset);
        self.check()?;
        read.map_err(|error| unreadable(&self.shown, error))
    }

    fn check(&self) -> Fallible<()> {
        let stat = rustix::fs::fstat(&self.file).map_err(|error| unreadable(&self.shown, error.into()))?;
        if version_of(&stat) == self.version { Ok(()) } else { Err(changed(&self.shown)) }
    }
}

fn unreadable(shown: &str, error: io::Error) -> Box<Failure> {
    let kind = match error.kind() {
        ErrorKind::PermissionDenied | ErrorKind::InvalidFilename => FailureKind::Input,
        _ => FailureKind::Disk,
    };
    kind.because(format_args!("cannot read {shown}: {error}"))
}
