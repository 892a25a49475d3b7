//! `fs get`: downloads files, and checks jobs' outputs against their manifests.

use std::collections::{BTreeMap, HashSet};
use std::fs;
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result, ensure};
use shufflebox_protocol::api::FileEntry;
use shufflebox_protocol::client::Client;
use shufflebox_protocol::ids::JobId;
use shufflebox_storage::output::{Manifest, SUCCESS_FILE};
use shufflebox_storage::path::staging_folder;

use super::{AT_ONCE, each, is_one_file, read, read_checked, within_rate};

/// A job's output among the files to download.
struct Output {
    manifest: Manifest,
    /// The bytes of its `_SUCCESS`.
    json: Vec<u8>,
}

pub async fn get(client: &Client, remote: &str, local: &Path) -> Result<()> {
    let listing = client.list_whole(remote).await?;
    if is_one_file(&listing) {
        let into_folder = local.is_dir() || local.to_string_lossy().ends_with('/');
        let name = listing[0].path.rsplit('/').next().unwrap_or_default();
        let target = if into_folder { place(local, name)? } else { local.into() };
        return get_file(client, remote, &target, None).await;
    }
    fs::create_dir_all(local).with_context(|| format!("cannot make {}", local.display()))?;

    // The manifests come first, so that an output which is replaced meanwhile fails their checksums.
    let (mut files, mut outputs) = (BTreeMap::new(), BTreeMap::new());
    for file in &listing {
        let target = place(local, &file.name)?;
        match read_output(client, file).await? {
            Some(output) => drop(outputs.insert(target.with_file_name(""), output)),
            None => drop(files.insert(target, (&file.path, None))),
        }
    }
    for (folder, Output { manifest, .. }) in &outputs {
        for listed in &manifest.files {
            let missing = || format!("{remote} lacks {}, which its {SUCCESS_FILE} lists", listed.name);
            files.get_mut(&folder.join(&listed.name)).with_context(missing)?.1 = Some(&*listed.xxh3);
        }
    }

    for (folder, output) in &outputs {
        output.begin(folder).with_context(|| format!("cannot replace the output in {}", folder.display()))?;
    }
    let files = Vec::from_iter(files);
    each(&files, AT_ONCE, |(target, (remote, xxh3))| get_file(client, remote, target, *xxh3)).await?;
    for (folder, output) in &outputs {
        output
            .finish(folder)
            .with_context(|| format!("cannot write {SUCCESS_FILE} in {}", folder.display()))?;
    }
    Ok(())
}

/// Joins a remote name to a local folder, and refuses a name that would escape it. Anyone who can write to a store can
/// choose the names in it.
fn place(folder: &Path, name: &str) -> Result<PathBuf> {
    let is_plain = Path::new(name).components().all(|part| matches!(part, Component::Normal(_)));
    ensure!(is_plain, "{name} would land outside {}", folder.display());
    Ok(folder.join(name))
}

/// Downloads and parses the file if it is a job's `_SUCCESS`. Returns None for any other file.
async fn read_output(client: &Client, file: &FileEntry) -> Result<Option<Output>> {
    if !Path::new(&file.name).ends_with(SUCCESS_FILE) {
        return Ok(None);
    }
    let mut json = Vec::new();
    within_rate(async || read(client, &file.path, |chunk| json.write_all(chunk)).await).await?;
    let manifest = Manifest::parse(&json, file.path.trim_end_matches(SUCCESS_FILE))?;
    Ok(manifest.map(|manifest| Output { manifest, json }))
}

impl Output {
    /// Marks the local folder as unfinished, as a commit would, and removes what an earlier output has that this one lacks.
    fn begin(&self, folder: &Path) -> io::Result<()> {
        fs::create_dir_all(staging(folder))?;
        // A download that was interrupted has left its manifest in the staging folder.
        let manifests = [folder.join(SUCCESS_FILE), staging(folder).join(SUCCESS_FILE)];
        let manifests =
            manifests.iter().filter_map(|file| Manifest::parse(&fs::read(file).ok()?, "").ok()?);
        let earlier: Vec<_> = manifests.flat_map(|manifest| manifest.files).collect();
        let mut emptied = HashSet::new();
        for file in earlier.iter().filter(|file| self.manifest.file(&file.name).is_none()) {
            remove_if_present(&folder.join(&file.name))?;
            emptied.extend(Path::new(&file.name).ancestors().skip(1));
        }
        let mut emptied = Vec::from_iter(emptied);
        emptied.sort_by(|a, b| b.cmp(a));
        // A folder that still holds something stays.
        emptied.iter().for_each(|subfolder| drop(fs::remove_dir(folder.join(subfolder))));
        fs::write(staging(folder).join(SUCCESS_FILE), &self.json)?;
        remove_if_present(&folder.join(SUCCESS_FILE))
    }

    fn finish(&self, folder: &Path) -> io::Result<()> {
        fs::rename(staging(folder).join(SUCCESS_FILE), folder.join(SUCCESS_FILE))?;
        fs::remove_dir(staging(folder))
    }
}

/// The local staging folder. Every download uses the same name, so it takes over what an interrupted one left.
fn staging(folder: &Path) -> PathBuf {
    folder.join(staging_folder("", JobId(0)))
}

fn remove_if_present(file: &Path) -> io::Result<()> {
    fs::remove_file(file)
        .or_else(|error| if error.kind() == ErrorKind::NotFound { Ok(()) } else { Err(error) })
}

async fn get_file(client: &Client, remote: &str, local: &Path, xxh3: Option<&str>) -> Result<()> {
    let downloaded = within_rate(async || download(client, remote, local, xxh3).await).await;
    downloaded.with_context(|| format!("cannot get {remote} as {}", local.display()))
}

/// Downloads a file atomically: it appears only once it is complete and matches `xxh3`, if that is given.
pub async fn download(client: &Client, remote: &str, local: &Path, xxh3: Option<&str>) -> Result<()> {
    let local = std::path::absolute(local)?;
    let replaceable = fs::metadata(&local).map_or(true, |there| there.is_file());
    ensure!(replaceable, "something other than a file is there");
    let folder = local.parent().context("that is not a file's path")?;
    fs::create_dir_all(folder)?;
    let mut file =
        tempfile::Builder::new().permissions(PermissionsExt::from_mode(0o666)).tempfile_in(folder)?;
    read_checked(client, remote, xxh3, |chunk| file.write_all(chunk)).await?;
    file.persist(&local)?;
    Ok(())
}
