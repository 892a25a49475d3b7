//! One set of file operations over local folders, the coordinator's homes, S3 and HDFS.
//!
//! A [`Store`] checks each path, and passes the operation to its [`Backend`].

mod backend;
mod fence;
mod hdfs;
mod local;
mod parts;
mod retry;
mod s3;
mod served;
mod staging;
mod streamed;
mod transfer;

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use chrono::{DateTime, Utc};
use futures::stream::BoxStream;
use shufflebox_protocol::client::Client;
use shufflebox_protocol::failure::{Failure, FailureKind, Result};
use shufflebox_protocol::store::{InputFile, Location, StoreConfig};
use tokio::task::JoinError;

use self::backend::Backend;
pub(crate) use self::backend::concurrently;
pub use self::fence::Fence;
use self::fence::Guard;
pub use self::hdfs::BlockLocations;
use self::hdfs::Hdfs;
pub use self::local::PinnedFile;
pub(crate) use self::local::{DurableFile, Local, file_failure};
use self::s3::S3;
pub(crate) use self::served::Served;
pub use self::served::SmallFiles;
pub(crate) use self::staging::StagingPlace;
pub(crate) use self::streamed::StreamedFile;
pub(crate) use self::transfer::{CHUNK_BYTES, once};
use crate::path;

/// A file's content, as chunks of any size.
pub type ByteStream = BoxStream<'static, Result<Bytes>>;

/// A job's stores, by name.
#[derive(Clone, Debug, Default)]
pub struct Stores(Arc<BTreeMap<String, Store>>);

impl FromIterator<(String, Store)> for Stores {
    fn from_iter<I: IntoIterator<Item = (String, Store)>>(stores: I) -> Self {
        Self(Arc::new(stores.into_iter().collect()))
    }
}

impl Stores {
    /// Opens each store as [`Store::open`] does.
    pub fn open(configs: &BTreeMap<String, StoreConfig>) -> Result<Self> {
        let stores = configs.iter().map(|(name, config)| Ok((name.clone(), Store::open(config)?)));
        Ok(Self(Arc::new(stores.collect::<Result<_>>()?)))
    }

    /// The same stores, reaching a home on the coordinator with this client's token.
    pub fn with_client(&self, client: Client) -> Self {
        let with_client = |store: &Store| match store.as_served() {
            Some(_) => Store { backend: Arc::new(Served(Some(client.clone()))), ..store.clone() },
            None => store.clone(),
        };
        Self(Arc::new(self.0.iter().map(|(name, store)| (name.clone(), with_client(store))).collect()))
    }

    /// The same stores, each [fenced](Store::fenced).
    pub fn fenced(&self, fence: Arc<dyn Fence>) -> Self {
        self.0.iter().map(|(name, store)| (name.clone(), store.clone().fenced(fence.clone()))).collect()
    }

    /// The store that a [`Location`] names. Planning checks those names, so a missing one is an internal failure.
    pub fn get(&self, name: &str) -> Result<&Store> {
        self.0
            .get(name)
            .ok_or_else(|| FailureKind::Internal.because(format_args!("there is no store {name:?}")))
    }
}

/// The metadata of a file or folder in a store.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    /// The path from the store's root.
    pub path: String,
    /// Whether it can be read, listed, or neither.
    pub kind: EntryKind,
    /// The length in bytes, or 0 for anything but a file.
    pub size: u64,
    /// The time of the last change, or the Unix epoch if the store keeps none, as for a folder on S3.
    pub modified: DateTime<Utc>,
    /// An opaque text that changes when the file does, such as an ETag.
    pub version: String,
    /// The size of the file's blocks, which only HDFS has.
    pub block_size: Option<u64>,
}

/// What an [`Entry`] is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EntryKind {
    /// A regular file, or an object on S3.
    File,
    /// A directory, or on S3 a prefix that some key has.
    Folder,
    /// A link that is not followed, a pipe or a device.
    Other,
}

impl Entry {
    fn without_content(path: String, kind: EntryKind) -> Self {
        Self { path, kind, size: 0, modified: DateTime::UNIX_EPOCH, version: String::new(), block_size: None }
    }

    /// This version of the file as a job's input. `store` is its store's name, and `shown` is what messages call it.
    pub fn to_input(&self, store: &str, shown: &str) -> InputFile {
        InputFile {
            location: Location { store: store.into(), path: self.path.clone() },
            shown: shown.into(),
            name: path::name(&self.path).into(),
            size: self.size,
            version: self.version.clone(),
            block_size: self.block_size,
        }
    }
}

/// A tree of files: a local folder, a home on the coordinator, an S3 bucket or an HDFS file system.
///
/// Every operation checks its paths, so that none leads out of the store. Clones share their connections.
#[derive(Clone, Debug)]
pub struct Store {
    backend: Arc<dyn Backend>,
    guard: Guard,
}

impl Store {
    /// Checks the configuration and makes a client. It sends no request, so the store may be down.
    pub fn open(config: &StoreConfig) -> Result<Self> {
        let backend: Arc<dyn Backend> = match config {
            StoreConfig::Caller => Arc::new(Local::Caller),
            StoreConfig::Folder { root } => Arc::new(Local::Confined(root.as_path().into())),
            StoreConfig::Served => Arc::new(Served(None)),
            StoreConfig::S3 { bucket, endpoint, region, credentials } => {
                Arc::new(S3::open(bucket, endpoint.as_deref(), region.as_deref(), credentials)?)
            }
            StoreConfig::Hdfs { url, settings } => Arc::new(Hdfs::open(url, settings)?),
        };
        Ok(Self { backend, guard: Guard::default() })
    }

    /// The same store, which checks the fence before each request that changes anything. Once the lease is lost, those
    /// fail as if the store were down. Reading goes on.
    pub fn fenced(self, fence: Arc<dyn Fence>) -> Self {
        Self { guard: Guard(Some(fence)), ..self }
    }

    /// The store as a local folder, which a task reads and writes on its own thread.
    pub(crate) fn as_local(&self) -> Option<&Local> {
        self.backend.as_local()
    }

    /// The store as a home on the coordinator.
    pub(crate) fn as_served(&self) -> Option<&Served> {
        self.backend.as_served()
    }

    /// The entry at a path, or `None` if nothing is there.
    pub async fn stat(&self, path: &str) -> Result<Option<Entry>> {
        self.backend_for(path)?.stat(path).await
    }

    /// What lies directly in a folder, in name order. A missing folder is empty.
    pub(crate) async fn children(&self, folder: &str) -> Result<Vec<Entry>> {
        self.backend_for(folder)?.children(folder).await.map(in_name_order)
    }

    /// Everything but folders at any depth under a folder, in name order. A name that is not `wanted` is left out,
    /// with all that lies under it.
    pub(crate) async fn walk(&self, folder: &str, wanted: fn(&str) -> bool) -> Result<Vec<Entry>> {
        self.backend_for(folder)?.walk(folder, wanted).await.map(in_name_order)
    }

    /// Removes a file if it is there.
    pub(crate) async fn remove(&self, path: &str) -> Result<()> {
        self.backend_to_change(path)?.remove(path, &self.guard).await
    }

    /// Removes those of the files that are there, in no particular order.
    pub(crate) async fn remove_many(&self, paths: &[String]) -> Result<()> {
        paths.iter().try_for_each(|path| path::check(path))?;
        self.guard.check()?;
        self.backend.remove_many(paths, &self.guard).await
    }

    /// Removes a folder and all that is in it, if it is there.
    pub(crate) async fn remove_all(&self, folder: &str) -> Result<()> {
        self.backend_to_change(folder)?.remove_all(folder, &self.guard).await
    }

    /// Removes a folder unless something is in it.
    pub(crate) async fn remove_if_empty(&self, folder: &str) -> Result<()> {
        self.backend_to_change(folder)?.remove_if_empty(folder, &self.guard).await
    }

    /// Makes the names that were added to or removed from a folder last through a loss of power.
    pub(crate) async fn sync_folder(&self, folder: &str) -> Result<()> {
        self.backend_for(folder)?.sync_folder(folder).await
    }

    /// The backend, once `path` is known to stay inside it.
    fn backend_for(&self, path: &str) -> Result<&dyn Backend> {
        path::check(path).map(|()| &*self.backend)
    }

    /// The same, once the lease of a fenced store is known to hold.
    fn backend_to_change(&self, path: &str) -> Result<&dyn Backend> {
        self.guard.check().and_then(|()| self.backend_for(path))
    }
}

/// Sorts segment by segment, which is the order of a depth-first walk.
fn in_name_order(mut entries: Vec<Entry>) -> Vec<Entry> {
    entries.sort_unstable_by(|a, b| a.path.split('/').cmp(b.path.split('/')));
    entries
}

/// The failure of a tokio task that panicked, or that the runtime dropped as it shut down.
fn task_failure(error: JoinError) -> Box<Failure> {
    if error.is_panic() {
        FailureKind::Internal.because(error)
    } else {
        FailureKind::Stopped.because("the process is shutting down")
    }
}

fn changed(shown: &str) -> Box<Failure> {
    FailureKind::Input.because(format_args!("{shown} changed while it was being read"))
}

fn vanished(shown: &str) -> Box<Failure> {
    FailureKind::Input.because(format_args!("{shown} was removed while it was being read"))
}
