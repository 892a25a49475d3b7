//! A coordinator's data folder as one file, in a format that owes nothing to the journal's store.
//!
//! The file is one zstd frame with a checksum. Inside is a header line, then MessagePack items: each
//! entry of the journal, each other file that is worth keeping, and a mark at the end.

use std::fs::{self, File};
use std::io::{BufReader, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, bail, ensure};
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;
use shufflebox_storage::data_folder;
use tempfile::NamedTempFile;
use walkdir::WalkDir;

use super::Batch;
use super::disk::{self, Disk};
use crate::HOMES;

const HEADER: &[u8] = b"shufflebox backup 1\n";
/// Tenants' files can be of any size, and are backed up like any other data.
const LEFT_OUT: [&str; 5] = [disk::FOLDER, "logs", HOMES, "tmp", data_folder::LOST_AND_FOUND];
const ENTRIES_PER_WRITE: usize = 10_000;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Item {
    Entry { key: String, value: ByteBuf },
    File { path: PathBuf, mode: u32, content: ByteBuf },
    End,
}

/// The coordinator must be stopped. The file holds its tokens, so only its owner can read it.
pub fn backup(data_dir: &Path, to: &Path) -> anyhow::Result<()> {
    ensure!(
        data_dir.join(disk::FOLDER).is_dir(),
        "{} is not a coordinator's data folder",
        data_dir.display()
    );
    let disk = Disk::open(data_dir).context("cannot back up")?;
    let files = kept_files(data_dir)?;
    let draft =
        NamedTempFile::new_in(parent(to)?).with_context(|| format!("cannot write {}", to.display()))?;
    let mut out = zstd::Encoder::new(draft, 0)?;
    out.include_checksum(true)?;
    out.write_all(HEADER)?;
    let mut add = |item| rmp_serde::encode::write_named(&mut out, &item);
    for entry in disk.entries_from("") {
        let (key, value) = entry?;
        add(Item::Entry { key, value: value.into() })?;
    }
    for file in files {
        let mode = fs::metadata(&file)?.permissions().mode();
        add(Item::File {
            path: file.strip_prefix(data_dir)?.into(),
            mode,
            content: fs::read(&file)?.into(),
        })?;
    }
    add(Item::End)?;
    out.finish()?.persist(to)?.sync_all()?;
    Ok(())
}

/// Makes `data_dir`, which must be missing, or empty but for the homes. A damaged backup leaves nothing in it.
pub fn restore(from: &Path, data_dir: &Path) -> anyhow::Result<()> {
    let unreadable = || format!("{} is not a whole backup", from.display());
    let file = File::open(from).with_context(|| format!("cannot read {}", from.display()))?;
    read_items(file, |_| Ok(())).with_context(unreadable)?;
    data_folder::create(data_dir)?;
    if let Some(name) = data_folder::stranger_in(data_dir, &[HOMES])? {
        bail!("{} is not empty: it holds {name:?}", data_dir.display());
    }

    let disk = Disk::open(data_dir)?;
    let mut batch = Batch::default();
    read_items(File::open(from)?, |item| match item {
        Item::Entry { key, value } => {
            batch.0.insert(key, Some(value.into_vec()));
            if batch.0.len() == ENTRIES_PER_WRITE {
                disk.write(&std::mem::take(&mut batch))?;
            }
            Ok(())
        }
        Item::File { path, mode, content } => write_file(&data_dir.join(path), mode, &content),
        Item::End => Ok(disk.write(&batch)?),
    })
}

fn read_items(file: File, mut visit: impl FnMut(Item) -> anyhow::Result<()>) -> anyhow::Result<()> {
    let mut input = BufReader::new(zstd::Decoder::new(file)?);
    let mut header = [0; HEADER.len()];
    input.read_exact(&mut header)?;
    ensure!(header == HEADER, "it does not start with {:?}", String::from_utf8_lossy(HEADER));
    loop {
        match rmp_serde::from_read(&mut input)? {
            Item::End => break,
            Item::File { path, .. }
                if !path.components().all(|part| matches!(part, Component::Normal(_))) =>
            {
                bail!("it has a file outside the data folder: {path:?}")
            }
            item => visit(item)?,
        }
    }
    // Reading to the end is what checks the checksum.
    ensure!(input.read(&mut [0])? == 0, "it goes on after its end");
    visit(Item::End)
}

fn kept_files(data_dir: &Path) -> walkdir::Result<Vec<PathBuf>> {
    WalkDir::new(data_dir)
        .sort_by_file_name()
        .into_iter()
        .filter_entry(|entry| entry.depth() != 1 || !LEFT_OUT.iter().any(|name| entry.file_name() == *name))
        .filter_map(|entry| {
            entry.map(|entry| entry.file_type().is_file().then(|| entry.into_path())).transpose()
        })
        .collect()
}

fn write_file(path: &Path, mode: u32, content: &[u8]) -> anyhow::Result<()> {
    fs::create_dir_all(parent(path)?)?;
    let mut file = File::create(path)?;
    file.set_permissions(fs::Permissions::from_mode(mode))?;
    file.write_all(content)?;
    Ok(file.sync_all()?)
}

fn parent(path: &Path) -> anyhow::Result<PathBuf> {
    Ok(std::path::absolute(path)?.parent().context("the root folder is not a file")?.into())
}
