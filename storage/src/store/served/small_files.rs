//! Reading the small files of a served home in [batches](shufflebox_protocol::file_batch), since a request costs more
//! than parsing such a file does.
//!
//! A task's small files are cut into batches in the order in which it reads them. Opening a file waits for its batch, and
//! requests the next one.
//!
//! ```text
//! batches   |  dropped  |  kept  |  being read  |  on its way  |  not yet asked for  |
//! ```
//!
//! The batch before is kept because threads that inspect files side by side open them a little out of order.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use parking_lot::Mutex;
use serde_bytes::ByteBuf;
use shufflebox_protocol::failure::{FailureKind, Result};
use shufflebox_protocol::file_batch::{BatchRequest, MAX_BATCH_WEIGHT, WantedFile};
use shufflebox_protocol::store::{InputFile, Location};
use tokio::runtime::Handle;
use tokio_util::task::AbortOnDropHandle;

use super::{Served, failure};
use crate::store::retry::{STORE_TIMEOUT, retry};
use crate::store::task_failure;
use crate::{Store, Stores};

const BATCHES_HELD: u64 = 3;
/// A file is small if about this many of its size fit in a batch.
const MIN_FILES_PER_BATCH: u64 = 4;

/// Each file's content, or None where the coordinator could not read it.
type Contents = Vec<Option<ByteBuf>>;

/// The reader of those of a task's input files that are small and lie in a served home. The default has none.
#[derive(Default)]
pub struct SmallFiles {
    batches: Vec<Arc<Batch>>,
    /// The index of each file's batch, and its index in that batch.
    places: HashMap<Location, (usize, usize)>,
    /// The batches that have been requested and not yet dropped, by their indexes.
    held: Mutex<BTreeMap<usize, Download>>,
}

/// The files of one request.
struct Batch {
    home: Served,
    request: BatchRequest,
    /// What messages call its first file.
    first_shown: String,
}

/// A batch that has been requested.
enum Download {
    Running(AbortOnDropHandle<Result<Contents>>),
    Ended(Result<Contents>),
}

impl SmallFiles {
    /// Plans the batches, and requests nothing yet. `files` must be in the order in which they will be read. At most
    /// `buffer_bytes` of their content is held at once.
    pub fn new<'f>(
        stores: &Stores,
        files: impl IntoIterator<Item = &'f InputFile>,
        buffer_bytes: usize,
    ) -> Self {
        let max_weight = MAX_BATCH_WEIGHT.0.min(buffer_bytes as u64 / BATCHES_HELD);
        let (mut batches, mut places, mut room) = (Vec::<Batch>::new(), HashMap::new(), 0);
        for InputFile { location, shown, size, version, .. } in files {
            // A job has only its own tenant's home, so all the files of a batch are in one store.
            let Some(home) = stores.get(&location.store).ok().and_then(Store::as_served) else { continue };
            if !(1..=max_weight / MIN_FILES_PER_BATCH).contains(size) || places.contains_key(location) {
                continue;
            }
            let file = WantedFile { path: location.path.clone(), version: version.clone(), size: *size };
            if file.weight() > room {
                let (home, first_shown) = (home.clone(), shown.clone());
                batches.push(Batch { home, request: BatchRequest::default(), first_shown });
                room = max_weight;
            }
            room = room.saturating_sub(file.weight());
            let index = batches.len() - 1;
            let BatchRequest(wanted) = &mut batches[index].request;
            places.insert(location.clone(), (index, wanted.len()));
            wanted.push(file);
        }
        // A lone file gains nothing, and its task may want only a part of it.
        if places.len() < 2 {
            return Self::default();
        }
        Self { batches: batches.into_iter().map(Arc::new).collect(), places, held: Mutex::default() }
    }

    /// A file's whole content. None if the caller must read it by range, because it is not small or could not be read.
    /// The ranged read then reports the error.
    ///
    /// It blocks, so it needs a thread of its own that has entered a tokio runtime.
    pub fn content(&self, file: &InputFile) -> Result<Option<ByteBuf>> {
        let Some(&(batch, index)) = self.places.get(&file.location) else { return Ok(None) };
        // Two inputs may have listed one file at different versions.
        if self.batches[batch].request.0[index].version != file.version {
            return Ok(None);
        }
        let mut held = self.held.lock();
        held.retain(|other, _| other.abs_diff(batch) <= 1);
        for (ahead, files) in self.batches.iter().enumerate().skip(batch).take(2) {
            held.entry(ahead).or_insert_with(|| Download::start(files.clone()));
        }
        let contents = held.get_mut(&batch).expect("it was just requested").wait()?;
        Ok(contents[index].clone())
    }
}

impl Download {
    fn start(batch: Arc<Batch>) -> Self {
        Self::Running(AbortOnDropHandle::new(tokio::spawn(async move { retry(|| batch.fetch()).await })))
    }

    fn wait(&mut self) -> Result<&Contents> {
        match self {
            Self::Ended(outcome) => outcome.as_ref().map_err(Clone::clone),
            Self::Running(task) => {
                *self = Self::Ended(Handle::current().block_on(task).map_err(task_failure).flatten());
                self.wait()
            }
        }
    }
}

impl Batch {
    async fn fetch(&self) -> Result<Contents> {
        let contents = self.home.client()?.read_home_batch(&self.request, STORE_TIMEOUT).await;
        contents.map_err(|error| failure(&format!("read {} and the files after it", self.first_shown), error))
    }
}

impl Store {
    /// The coordinator's side of a batch: it reads the files from a home on its own disk, all on one thread.
    pub async fn read_batch(&self, BatchRequest(files): BatchRequest) -> Result<Contents> {
        let home = self.as_local().ok_or_else(|| FailureKind::Internal.because("a served home is local"))?;
        home.spawn("", move |home, _| {
            let read = |WantedFile { path, version, size }| {
                let (location, shown, name) = (Location { store: String::new(), path }, "".into(), "".into());
                let file =
                    home.pin(&InputFile { location, shown, name, size, version, block_size: None }).ok()?;
                let mut content = vec![0; size as usize];
                file.read_exact_at(&mut content, 0).ok().map(|()| content.into())
            };
            Ok(files.into_iter().map(read).collect())
        })
        .await
    }
}
