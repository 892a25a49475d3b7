//! `fs sync`: making a remote folder like a local one, without touching the files that are the same already.
//!
//! Modification times are no proof that two files are the same, since a program can set them. Files of equal size are
//! compared by checksums, which each side computes from its own bytes. [`Matches`] skips that comparison while neither
//! file changes.

mod matches;

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde::Serialize;
use shufflebox_protocol::api::{CHECKSUM_BYTES, FileEntry};
use shufflebox_protocol::client::{Client, ClientError};
use shufflebox_storage::output::{Checksum, SUCCESS_FILE};
use shufflebox_storage::path;

use self::matches::Matches;
use super::{AT_ONCE, each, inside, is_one_file, local_files, upload, within_rate};

/// What a sync did. Names are relative to the two folders.
#[derive(Serialize)]
pub struct Summary {
    uploaded: Vec<String>,
    deleted: Vec<String>,
    unchanged: usize,
}

impl Summary {
    pub fn line(&self) -> String {
        format!(
            "{} uploaded, {} deleted, {} unchanged",
            self.uploaded.len(),
            self.deleted.len(),
            self.unchanged
        )
    }
}

/// The two folders, each with its files by their names in it.
struct Folders<'a> {
    client: &'a Client,
    remote: &'a str,
    here: BTreeMap<String, PathBuf>,
    there: BTreeMap<String, FileEntry>,
}

pub async fn sync(client: &Client, local: &Path, remote: &str, delete: bool) -> Result<Summary> {
    let folders =
        Folders { client, remote, here: list_local(local)?, there: list_remote(client, remote).await? };
    let deleted = if delete { folders.extra_files(local)? } else { Vec::new() };
    let matches = Matches::load(client, local, remote);
    let uploaded = folders.changed_files(&matches).await?;
    matches.save();

    // Files are deleted as late as possible, and `_SUCCESS`, which marks an output as complete, is uploaded last.
    let (in_the_way, others): (Vec<_>, Vec<_>) = deleted.iter().partition(|name| folders.is_in_the_way(name));
    let (last, first): (Vec<_>, Vec<_>) =
        uploaded.iter().partition(|name| Path::new(name).ends_with(SUCCESS_FILE));
    folders.delete(&in_the_way).await?;
    folders.upload(&first).await?;
    folders.delete(&others).await?;
    folders.upload(&last).await?;
    Ok(Summary { unchanged: folders.here.len() - uploaded.len(), uploaded, deleted })
}

fn list_local(local: &Path) -> Result<BTreeMap<String, PathBuf>> {
    let files = local_files(local)?;
    ensure!(local.is_dir(), "{} is not a folder: upload one file with fs put", local.display());
    files.into_iter().map(|file| Ok((inside("", file.strip_prefix(local)?)?, file))).collect()
}

async fn list_remote(client: &Client, remote: &str) -> Result<BTreeMap<String, FileEntry>> {
    let listing = match client.list_files(remote, true).await {
        Err(ClientError::Refused(problem)) if problem.status == 404 => Vec::new(),
        listing => listing?,
    };
    ensure!(!is_one_file(&listing), "{remote} is a file, where a folder is needed");
    Ok(listing.into_iter().map(|file| (file.name.clone(), file)).collect())
}

impl Folders<'_> {
    /// The remote files that `--delete` removes. Refuses what looks like a mistake in either path.
    fn extra_files(&self, local: &Path) -> Result<Vec<String>> {
        let remote = self.remote;
        ensure!(
            !path::clean(remote)?.is_empty(),
            "--delete does not work on the whole home: name a folder in it"
        );
        // Unrelated folders often have hidden names in common, such as `_SUCCESS`.
        let visible = || self.there.keys().filter(|name| !name.split('/').any(path::is_hidden));
        let is_shared = |name: &String| self.here.contains_key(name);
        let is_related = if visible().next().is_some() {
            visible().any(is_shared)
        } else {
            self.there.keys().any(is_shared)
        };
        ensure!(
            is_related || self.there.is_empty(),
            "{} has none of the files in {remote}, so --delete would remove them all. If you mean that, sync without \
             --delete first",
            local.display()
        );
        Ok(self.there.keys().filter(|name| !is_shared(name)).cloned().collect())
    }

    /// The local files that are new or differ, in name order.
    async fn changed_files(&self, matches: &Matches) -> Result<Vec<String>> {
        let (files, changed) = (Vec::from_iter(&self.here), RefCell::new(BTreeSet::new()));
        each(&files, AT_ONCE, async |&(name, local)| {
            let is_same = match self.there.get(name) {
                Some(remote) => self.is_same(local, remote, matches).await,
                None => Ok(false),
            };
            if !is_same.with_context(|| format!("cannot compare {}", local.display()))? {
                changed.borrow_mut().insert(name.clone());
            }
            Ok(())
        })
        .await?;
        Ok(Vec::from_iter(changed.into_inner()))
    }

    async fn is_same(&self, local: &Path, remote: &FileEntry, matches: &Matches) -> Result<bool> {
        let metadata = std::fs::metadata(local)?;
        if metadata.len() != remote.size {
            return Ok(false);
        }
        let versions = matches::versions(&metadata, remote);
        if !versions.as_ref().is_some_and(|versions| matches.has(&remote.name, versions)) {
            for offset in (0..remote.size).step_by(CHECKSUM_BYTES as usize) {
                let local = local.to_owned();
                let ours = tokio::task::spawn_blocking(move || checksum(&local, offset));
                let theirs =
                    within_rate(async || Ok(self.client.checksum(&remote.path, offset).await?)).await?;
                if !ours.await??.matches(&theirs.xxh3) {
                    return Ok(false);
                }
            }
        }
        if let Some(versions) = versions {
            matches.add(&remote.name, versions);
        }
        Ok(true)
    }

    /// Whether a remote file blocks an upload: its path is a folder locally, or one of its folders is a file locally.
    fn is_in_the_way(&self, name: &str) -> bool {
        self.is_local_folder(name) || path::ancestors(name).any(|folder| self.here.contains_key(folder))
    }

    fn is_local_folder(&self, name: &str) -> bool {
        let prefix = format!("{name}/");
        self.here.range(prefix.clone()..).next().is_some_and(|(first, _)| first.starts_with(&prefix))
    }

    async fn upload(&self, names: &[&String]) -> Result<()> {
        each(names, AT_ONCE, async |&name| {
            let target = path::join(self.remote, name);
            within_rate(async || upload(self.client, &self.here[name], &target).await).await
        })
        .await
    }

    /// Deletes files, and the folders that this empties.
    async fn delete(&self, names: &[&String]) -> Result<()> {
        each(names, AT_ONCE, |name| self.remove(name, &[404])).await?;
        let folders: BTreeSet<&str> = names.iter().flat_map(|name| path::ancestors(name)).collect();
        for folder in folders.into_iter().rev().filter(|it| !it.is_empty() && !self.is_local_folder(it)) {
            // 404: an object store's folder vanishes with its last file. 409: the folder is not empty.
            self.remove(folder, &[404, 409]).await?;
        }
        Ok(())
    }

    /// Removes a file or an empty folder. A refusal with one of the `harmless` statuses is no error.
    async fn remove(&self, name: &str, harmless: &[u16]) -> Result<()> {
        let target = path::join(self.remote, name);
        let removal = within_rate(async || match self.client.remove_file(&target, false).await {
            Err(ClientError::Refused(problem)) if harmless.contains(&problem.status) => Ok(()),
            removed => Ok(removed?),
        });
        removal.await.with_context(|| format!("cannot delete {target}"))
    }
}

/// The checksum of up to `CHECKSUM_BYTES` from `offset`, which is the same range that the coordinator hashes.
fn checksum(local: &Path, offset: u64) -> io::Result<Checksum> {
    let mut file = File::open(local)?;
    file.seek(SeekFrom::Start(offset))?;
    let (mut piece, mut checksum, mut buffer) =
        (file.take(CHECKSUM_BYTES), Checksum::default(), vec![0; 256 << 10]);
    loop {
        match piece.read(&mut buffer)? {
            0 => return Ok(checksum),
            length => checksum.update(&buffer[..length]),
        }
    }
}
