//! A bucket's flat keys, seen as files and folders.
//!
//! A folder exists while some key lies under it. Other tools also keep *folder markers*, which are never shown as files:
//!
//! | Marker of `logs` | Written by |
//! |---|---|
//! | `logs/` | Consoles, and Hadoop's S3A |
//! | `logs_$folder$`, empty | EMR |
//! | `logs`, empty, while keys lie under `logs/` | Older file system adapters |
//!
//! A key need not be a valid path: it may hold `//`. Such a key is left out if it is in a hidden folder. Elsewhere it
//! is listed, so that a job refuses it by name instead of silently missing its data.

use std::collections::{BTreeSet, HashSet};

use chrono::{DateTime, Utc};
use reqwest::Method;
use serde::Deserialize;
use shufflebox_protocol::failure::{FailureKind, Result};

use super::S3;
use crate::path;
use crate::store::backend::NameFilter;
use crate::store::{Entry, EntryKind};

const EMR_MARKER_SUFFIX: &str = "_$folder$";

/// How much of what starts with a prefix to list.
#[derive(Clone, Copy)]
enum Extent {
    FirstKey,
    /// Enough to tell whether there is any key. Asked for only one, SeaweedFS gives up after three folders that have
    /// been emptied, and says that there is none.
    FirstPage,
    /// Keys that have another `/` after the prefix are gathered into common prefixes.
    OneLevel,
    AllKeys,
}

/// A reply to ListObjectsV2, or several of them joined.
#[derive(Default, Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Listing {
    #[serde(default)]
    contents: Vec<Object>,
    #[serde(default)]
    common_prefixes: Vec<CommonPrefix>,
    /// It has no default, so that a proxy's page of HTML is not taken for an empty listing.
    is_truncated: bool,
    next_continuation_token: Option<String>,
}

/// One key in a listing.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Object {
    key: String,
    size: u64,
    last_modified: DateTime<Utc>,
    #[serde(default, rename = "ETag")]
    etag: String,
}

/// A subfolder in a listing of one level.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct CommonPrefix {
    /// The folder's path and a `/`.
    prefix: String,
}

impl Object {
    /// The folder that this object stands for, if its key makes it a marker.
    fn marked_folder(&self) -> Option<&str> {
        let by_emr = || self.key.strip_suffix(EMR_MARKER_SUFFIX).filter(|_| self.size == 0);
        self.key.strip_suffix('/').or_else(by_emr)
    }

    fn into_file(self) -> Entry {
        Entry {
            path: self.key,
            kind: EntryKind::File,
            size: self.size,
            modified: self.last_modified,
            version: self.etag,
            block_size: None,
        }
    }
}

impl S3 {
    /// Uses listings, not HEAD, whose errors have no body: a proxy's 404 would pass for a missing file.
    pub(super) async fn find_entry(&self, path: &str) -> Result<Option<Entry>> {
        let folder = Some(Entry::without_content(path.into(), EntryKind::Folder));
        if !self.list(&prefix_of(path), Extent::FirstPage).await?.contents.is_empty() || path.is_empty() {
            return Ok(folder);
        }
        Ok(match self.first_object(path).await? {
            None => None,
            Some(object) if object.key == path => Some(object.into_file()),
            Some(_) => self.emr_marker(path).await?.and(folder),
        })
    }

    pub(super) async fn list_children(&self, folder: &str) -> Result<Vec<Entry>> {
        let listing = self.list(&prefix_of(folder), Extent::OneLevel).await?;
        let by_prefix = listing.common_prefixes.iter().filter_map(|it| it.prefix.strip_suffix('/'));
        let by_marker = listing.contents.iter().filter_map(Object::marked_folder);
        let subfolders: BTreeSet<String> =
            by_prefix.chain(by_marker).filter(|path| *path != folder).map(String::from).collect();
        let mut entries = files_among(listing.contents, |path| subfolders.contains(path));
        entries.extend(subfolders.into_iter().map(|path| Entry::without_content(path, EntryKind::Folder)));
        Ok(entries)
    }

    pub(super) async fn list_files(&self, folder: &str, wanted: NameFilter) -> Result<Vec<Entry>> {
        let objects = self.list(&prefix_of(folder), Extent::AllKeys).await?.contents;
        let folders: HashSet<&str> = objects.iter().flat_map(|it| path::ancestors(&it.key)).collect();
        let folders: HashSet<String> = folders.into_iter().map(String::from).collect();
        let mut files = files_among(objects, |path| folders.contains(path));
        files.retain(|file| {
            let names = || path::relative(&file.path, folder).unwrap_or_default().split('/');
            names().all(wanted) && (!names().any(path::is_hidden) || path::check(&file.path).is_ok())
        });
        Ok(files)
    }

    /// Every key that makes a folder exist, markers included, with each marker after the keys under it.
    pub(super) async fn keys_of_folder(&self, folder: &str) -> Result<Vec<String>> {
        let objects = self.list(&prefix_of(folder), Extent::AllKeys).await?.contents;
        Ok(objects.into_iter().rev().chain(self.emr_marker(folder).await?).map(|it| it.key).collect())
    }

    async fn emr_marker(&self, folder: &str) -> Result<Option<Object>> {
        let first = self.first_object(&format!("{folder}{EMR_MARKER_SUFFIX}")).await?;
        Ok(first.filter(|object| object.marked_folder() == Some(folder)))
    }

    async fn first_object(&self, prefix: &str) -> Result<Option<Object>> {
        Ok(self.list(prefix, Extent::FirstKey).await?.contents.into_iter().next())
    }

    async fn list(&self, prefix: &str, extent: Extent) -> Result<Listing> {
        let (mut all, mut token) = (Listing::default(), None::<String>);
        loop {
            let mut query = vec![("list-type", "2"), ("prefix", prefix)];
            query.extend(token.as_deref().map(|token| ("continuation-token", token)));
            query.extend(match extent {
                Extent::FirstKey => Some(("max-keys", "1")),
                Extent::OneLevel => Some(("delimiter", "/")),
                Extent::FirstPage | Extent::AllKeys => None,
            });
            let request = || self.client.call(Method::GET, None, &query, String::new());
            let page: Listing = self.send("list", prefix.trim_end_matches('/'), request).await?;
            all.contents.extend(page.contents);
            all.common_prefixes.extend(page.common_prefixes);
            let has_enough =
                matches!(extent, Extent::FirstKey | Extent::FirstPage) && !all.contents.is_empty();
            if !page.is_truncated || has_enough {
                return Ok(all);
            }
            token = Some(page.next_continuation_token.ok_or_else(|| {
                let cause = "the store cut the listing short, and gave no way to continue it";
                FailureKind::StoreRefused.because(format_args!("cannot list {self:?}/{prefix}: {cause}"))
            })?);
        }
    }
}

/// What the keys under a folder start with.
fn prefix_of(folder: &str) -> String {
    if folder.is_empty() { String::new() } else { format!("{folder}/") }
}

/// The objects that are not folder markers.
fn files_among(objects: Vec<Object>, is_folder: impl Fn(&str) -> bool) -> Vec<Entry> {
    let is_marker = |it: &Object| it.marked_folder().is_some() || (it.size == 0 && is_folder(&it.key));
    objects.into_iter().filter(|object| !is_marker(object)).map(Object::into_file).collect()
}
