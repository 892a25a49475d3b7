//! One set of file operations over local folders, the coordinator's homes, S3 and HDFS.

mod hdfs;
mod local;
mod s3;
mod served;
mod transfer;

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use chrono::{DateTime, Utc};
use futures::stream::BoxStream;
use shufflebox_protocol::client::Client;
use shufflebox_protocol::failure::{Failure, FailureKind, Fallible};
use shufflebox_protocol::store::{InputFile, Location, StoreConfig};

use self::hdfs::Hdfs;
pub(crate) use self::local::{Local, PinnedFile, file_failure};
use self::s3::S3;
pub(crate) use self::served::{Served, SlicedFile};
pub(crate) use self::transfer::{CHUNK_BYTES, once};
use crate::path;

pub type ByteStream = BoxStream<'static, Fallible<Bytes>>;

/// A job's stores, by name.
#[derive(Clone, Debug, Default)]
pub struct Stores(Arc<BTreeMap<String, Store>>);

impl Stores {
    pub fn open(configs: &BTreeMap<String, StoreConfig>) -> Fallible<Self> {
        let stores = configs.iter().map(|(name, config)| Ok((name.clone(), Store::open(config)?)));
        Ok(Self(Arc::new(stores.collect::<Fallible<_>>()?)))
    }

    /// The same stores, reaching a served home with this client's token.
    pub fn with_client(&self, client: Client) -> Self {
        let with_client = |store: &Store| match store.0 {
            Backend::Served(_) => Store(Backend::Served(Served(Some(client.clone())))),
            _ => store.clone(),
        };
        Self(Arc::new(self.0.iter().map(|(name, store)| (name.clone(), with_client(store))).collect()))
    }

    pub fn get(&self, name: &str) -> Fallible<&Store> {
        self.0
            .get(name)
            .ok_or_else(|| FailureKind::Internal.because(format_args!("there is no store {name:?}")))
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    pub path: String,
    pub kind: EntryKind,
    pub size: u64,
    pub modified: DateTime<Utc>,
    /// Changes when the file does.
    pub version: String,
    pub block_size: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EntryKind {
    File,
    Folder,
    /// A link that is not followed, a pipe or a device.
    Other,
}

impl Entry {
    fn without_content(path: String, kind: EntryKind) -> Self {
        Self { path, kind, size: 0, modified: DateTime::UNIX_EPOCH, version: String::new(), block_size: None }
    }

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

/// Opening one does no I/O. Every operation checks its paths, so that none leads out of the store.
#[derive(Clone, Debug)]
pub struct Store(Backend);

#[derive(Clone, Debug)]
enum Backend {
    Local(Local),
    Served(Served),
    S3(S3),
    Hdfs(Hdfs),
}

impl Store {
    pub fn open(config: &StoreConfig) -> Fallible<Self> {
        Ok(Self(match config {
            StoreConfig::Caller => Backend::Local(Local::Caller),
            StoreConfig::Folder { root } => Backend::Local(Local::Confined(root.as_path().into())),
            StoreConfig::Served => Backend::Served(Served(None)),
            StoreConfig::S3 { bucket, endpoint, region, credentials } => {
                Backend::S3(S3::open(bucket, endpoint.as_deref(), region.as_deref(), credentials)?)
            }
            StoreConfig::Hdfs { url, settings } => Backend::Hdfs(Hdfs::open(url, settings)?),
        }))
    }

    /// Where reads and writes need no network, tasks do them on their own thread.
    pub(crate) fn as_local(&self) -> Option<&Local> {
        if let Backend::Local(local) = &self.0 { Some(local) } else { None }
    }

    pub(crate) fn as_served(&self) -> Option<&Served> {
        if let Backend::Served(served) = &self.0 { Some(served) } else { None }
    }

    pub async fn stat(&self, path: &str) -> Fallible<Option<Entry>> {
        match self.at(path)? {
            Backend::Local(local) => local.spawn(path, Local::stat).await,
            Backend::Served(_) => Err(served::unsupported()),
            Backend::S3(s3) => s3.stat(path).await,
            Backend::Hdfs(hdfs) => hdfs.stat(path).await,
        }
    }

    /// What lies directly in a folder, in name order. A missing folder is empty.
    pub(crate) async fn children(&self, folder: &str) -> Fallible<Vec<Entry>> {
        let entries = match self.at(folder)? {
            Backend::Local(local) => local.spawn(folder, Local::children).await,
            Backend::Served(_) => Err(served::unsupported()),
            Backend::S3(s3) => s3.children(folder).await,
            Backend::Hdfs(hdfs) => hdfs.children(folder).await,
        };
        entries.map(in_name_order)
    }

    /// All but the folders under a folder, in name order, if every name on the way is `wanted`.
    pub(crate) async fn walk(&self, folder: &str, wanted: fn(&str) -> bool) -> Fallible<Vec<Entry>> {
        if let Backend::S3(s3) = self.at(folder)? {
            let mut files = s3.files_under(folder).await?;
            files.retain(|file| {
                path::relative(&file.path, folder).is_some_and(|rest| rest.split('/').all(wanted))
            });
            return Ok(in_name_order(files));
        }
        let (mut files, mut folders) = (Vec::new(), vec![folder.to_owned()]);
        while let Some(folder) = folders.pop() {
            for entry in self.children(&folder).await?.into_iter().filter(|it| wanted(path::name(&it.path))) {
                match entry.kind {
                    EntryKind::Folder => folders.push(entry.path),
                    EntryKind::File | EntryKind::Other => files.push(entry),
                }
            }
        }
        Ok(in_name_order(files))
    }

    /// Removes a file if it is there.
    pub(crate) async fn remove(&self, path: &str) -> Fallible<()> {
        match self.at(path)? {
            Backend::Local(local) => local.spawn(path, Local::remove).await,
            Backend::Served(_) => Err(served::unsupported()),
            Backend::S3(s3) => s3.remove(vec![path.into()]).await,
            Backend::Hdfs(hdfs) => hdfs.remove(path, false).await,
        }
    }

    /// Removes a folder and all that is in it, if it is there.
    pub(crate) async fn remove_all(&self, folder: &str) -> Fallible<()> {
        match self.at(folder)? {
            Backend::Local(local) => local.spawn(folder, Local::remove_all).await,
            Backend::Served(_) => Err(served::unsupported()),
            Backend::S3(s3) => {
                s3.remove(s3.files_under(folder).await?.into_iter().map(|it| it.path).collect()).await
            }
            Backend::Hdfs(hdfs) => hdfs.remove(folder, true).await,
        }
    }

    pub(crate) async fn remove_if_empty(&self, folder: &str) -> Fallible<()> {
        match self.at(folder)? {
            Backend::Local(local) => local.spawn(folder, Local::remove_if_empty).await,
            Backend::Served(_) => Err(served::unsupported()),
            Backend::S3(_) => Ok(()),
            Backend::Hdfs(hdfs) => hdfs.remove(folder, false).await,
        }
    }

    /// Makes the names that were added to or removed from a folder last through a loss of power.
    pub(crate) async fn sync_folder(&self, folder: &str) -> Fallible<()> {
        match self.at(folder)? {
            Backend::Local(local) => local.spawn(folder, Local::sync_folder).await,
            Backend::Served(_) | Backend::S3(_) | Backend::Hdfs(_) => Ok(()),
        }
    }

    fn at(&self, path: &str) -> Fallible<&Backend> {
        path::check(path).map(|()| &self.0)
    }
}

/// Segment by segment, which is the order of a walk.
fn in_name_order(mut entries: Vec<Entry>) -> Vec<Entry> {
    entries.sort_unstable_by(|a, b| a.path.split('/').cmp(b.path.split('/')));
    entries
}

fn changed(shown: &str) -> Box<Failure> {
    FailureKind::Input.because(format_args!("{shown} changed while it was being read"))
}

fn vanished(shown: &str) -> Box<Failure> {
    FailureKind::Input.because(format_args!("{shown} was removed while it was being read"))
}
