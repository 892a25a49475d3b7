//! Has runners compile uploaded components, and caches the native code. The worker itself parses neither.
//!
//! A crafted file can make a compiler take any time and memory. So each is compiled in a runner of its own, which is
//! killed at those limits.

use std::cell::LazyCell;
use std::fs::File;
use std::io::{self, Read};
use std::path::PathBuf;
use std::sync::Arc;

use bytes::Bytes;
use shufflebox_protocol::failure::{Failure, FailureKind, Result};
use shufflebox_protocol::ids::Digest;
use shufflebox_protocol::units::{Size, Span};
use shufflebox_runner::message::{HandedFile, Order, Outcome};
use shufflebox_runner::{ArchiveHead, Role};
use shufflebox_storage::scratch::{DiskFile, ReadAt, ScratchFolder, ScratchWriter, disk_failure};

use crate::cache::{Cache, CachedFile};
use crate::results;
use crate::runners::Purpose;
use crate::session::Session;

/// Changes with the layout of what the cache holds.
const CACHE_VERSION: u32 = 2;

/// The limits on compiling, and the cache of native code.
pub struct Compiler {
    cache: Cache,
    cpu_time: Span,
    memory: Size,
}

impl Compiler {
    /// A compiler whose limits on time and memory are for each component. Processes of one user may share `cache_dir`.
    pub fn new(cache_dir: PathBuf, cache_bytes: Size, cpu_time: Span, memory: Size) -> Self {
        Self { cache: Cache::new(cache_dir, cache_bytes), cpu_time, memory }
    }
}

/// The uploads whose code a session may ask for.
pub struct Uploads<'a> {
    pub compiler: &'a Compiler,
    pub digests: Vec<Digest>,
    /// Fetches an upload's bytes. It is called only on a cache miss.
    pub fetch: Box<dyn Fn(Digest) -> Result<Bytes> + 'a>,
    /// Where an upload and its code wait while it is compiled.
    pub scratch: PathBuf,
}

/// An upload as the cache has it.
pub struct Code {
    pub native: CachedFile,
    /// The files that it bundles, if any.
    pub archive: Option<CachedFile>,
}

impl Code {
    /// Deletes it from the cache.
    pub fn discard(self) {
        self.archive.into_iter().chain([self.native]).for_each(|file| drop(std::fs::remove_file(file)));
    }
}

impl Uploads<'_> {
    /// Finds an upload's code in the cache, or puts it there.
    ///
    /// The cache entry for an upload's digest is its native code or, for a bundle, an archive of its files. The archive
    /// names the runtime's digest, and the runtime is cached as if it had been uploaded alone.
    pub fn code(&self, session: &Session, digest: Digest, role: Role) -> Result<Code> {
        let engine = session.runners.hello()?.engine;
        let upload = LazyCell::new(|| self.save(digest));
        let get = |digest, role, may_be_bundle| {
            let key = Digest::of(format!("{CACHE_VERSION} {digest} {role:?} {engine}"));
            self.compiler.cache.get(session.tenant, key, session.watchdog, |file| {
                let upload = (*upload).clone()?;
                let archive = if may_be_bundle { self.unbundle(session, &upload, role)? } else { None };
                let code = archive.map_or_else(|| self.compile(session, &upload, role), Ok)?;
                File::open(&*code)
                    .and_then(|mut code| io::copy(&mut code, file))
                    .map(drop)
                    .map_err(disk_failure)
            })
        };
        let (first, mut start) = (get(digest, role, true)?, Vec::new());
        File::open(&first)
            .and_then(|it| it.take(ArchiveHead::MAX_BYTES).read_to_end(&mut start))
            .map_err(disk_failure)?;
        Ok(match ArchiveHead::parse(&start) {
            None => Code { native: first, archive: None },
            Some(ArchiveHead { runtime, role }) => {
                Code { native: get(runtime, role, false)?, archive: Some(first) }
            }
        })
    }

    fn save(&self, digest: Digest) -> Result<Arc<DiskFile>> {
        let wasm = (self.fetch)(digest)?;
        if Digest::of(&wasm) != digest {
            return Err(FailureKind::StoreUnavailable.because("the component arrived damaged"));
        }
        let mut file = ScratchFolder::unlimited(&self.scratch).create_file()?;
        file.write(&wasm).and_then(|()| file.close())
    }

    /// Extracts an upload's bundled files into an archive, if it has any. That takes no longer than reading the upload.
    fn unbundle(&self, asker: &Session, upload: &Arc<DiskFile>, role: Role) -> Result<Option<Arc<DiskFile>>> {
        let (session, upload) = self.session(asker, Purpose::Alone, upload);
        let archive = session.run(&Order::Unbundle(upload, role), |outcome, broker| match outcome {
            Outcome::NotBundled => Ok(None),
            outcome => results::file(outcome, broker).map(Some),
        });
        archive.map_err(blame_the_upload)
    }

    fn compile(&self, asker: &Session, upload: &Arc<DiskFile>, role: Role) -> Result<Arc<DiskFile>> {
        let (session, upload) = self.session(asker, Purpose::Compiling(self.compiler.cpu_time), upload);
        session.run(&Order::Compile(upload, role), results::file).map_err(blame_the_upload)
    }

    /// A session that may read the upload, and write scratch files up to the size of its memory limit.
    fn session<'s>(
        &self,
        asker: &Session<'s>,
        purpose: Purpose,
        upload: &Arc<DiskFile>,
    ) -> (Session<'s>, HandedFile) {
        let mut session = Session::new(asker.runners, asker.tenant, asker.watchdog, self.compiler.memory);
        session.purpose = purpose;
        session.scratch = Some(ScratchFolder::new(self.scratch.clone(), self.compiler.memory));
        let upload = session.hand(upload.clone(), upload.size());
        (session, upload)
    }
}

/// Reports a compiling runner's death as a bad component. The runner that waits for the code is not at fault, and a
/// retry would die on the same file.
fn blame_the_upload(mut failure: Box<Failure>) -> Box<Failure> {
    if failure.kind == FailureKind::Runner {
        *failure = *FailureKind::Component.because(format_args!("cannot compile the job: {failure}"));
    }
    failure
}
