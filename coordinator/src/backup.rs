//! Backups: a coordinator's data folder as one file, in a format that does not depend on the journal's store.
//!
//! The file is one zstd frame with a checksum. Inside is a header line, then MessagePack items: each
//! entry of the journal, each other file that is worth keeping, and a mark at the end.
//!
//! The entries are copied as they are, with the journal's version. So stores' credentials stay encrypted, and the store
//! key is left out.

use std::fs::{self, File};
use std::io::{BufReader, Read, Write};
use std::ops::ControlFlow;
use std::os::unix::fs::PermissionsExt;
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, bail, ensure};
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;
use shufflebox_storage::data_folder;
use tempfile::NamedTempFile;
use walkdir::{DirEntry, WalkDir};

use crate::engine::restore::{hash_inputs, restored_mark};
use crate::error::unless_missing;
use crate::heartbeat::{self, Heartbeat, Heartbeats};
use crate::journal::postgres::{PostgresAddress, PostgresImport};
use crate::journal::{self, DiskImport, Import, Journal};
use crate::registry::StoredCredentials;
use crate::store_key::{self, GivenStoreKey, StoreKeys};
use crate::{HOMES, LOGS};

const HEADER: &[u8] = b"shufflebox backup 1\n";
/// Entries of the data folder that are not copied as files. Homes can be of any size, and are backed up like any other
/// data.
const LEFT_OUT: [&str; 5] = [journal::FOLDER, LOGS, HOMES, "tmp", data_folder::LOST_AND_FOUND];

/// One item of a backup file.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Item {
    /// An entry of the journal, under its full key.
    Entry {
        key: String,
        value: ByteBuf,
    },
    /// A file, by its path in the data folder.
    File {
        path: PathBuf,
        mode: u32,
        content: ByteBuf,
    },
    End,
}

/// Writes the state of the coordinator in `data_dir` to the file `to`, whether or not it is running.
///
/// The journal is taken as it is at one moment. The file holds tokens, so only its owner can read it. The result
/// says which store key a restore will need.
pub async fn backup(
    data_dir: &Path,
    database: Option<&PostgresAddress>,
    to: &Path,
) -> anyhow::Result<StoredCredentials> {
    let shown = data_dir.display();
    match (data_dir.join(journal::FOLDER).is_dir(), data_dir.join(heartbeat::MARK).is_file(), database) {
        (true, _, None) | (_, true, Some(_)) => {}
        (true, _, Some(_)) => bail!("{shown} has a journal of its own: leave --journal out"),
        (_, true, None) => bail!("the journal of {shown} is in PostgreSQL: give --journal"),
        (false, false, _) => bail!("{shown} is not a coordinator's data folder"),
    }
    let (data_dir, unwritable) = (data_dir.canonicalize()?, || format!("cannot write {}", to.display()));
    let target_folder = parent(to)?.canonicalize().with_context(unwritable)?;
    let private = fs::Permissions::from_mode(0o700);
    let scratch =
        tempfile::Builder::new().permissions(private).tempdir_in(&target_folder).with_context(unwritable)?;

    let journal = snapshot(&data_dir, database, scratch.path()).context("cannot back up")?;
    // List the files after taking the snapshot, so that they include the components of all its jobs.
    let files = kept_files(&data_dir, scratch.path())?;
    hash_inputs(&journal, &data_dir.join(HOMES)).await?;
    let draft = NamedTempFile::new_in(scratch.path())?;
    write_items(&journal, &data_dir, &files, draft.as_file()).with_context(unwritable)?;
    let credentials = StoredCredentials::of(&journal)?;
    journal.close().await;
    draft.as_file().sync_all()?;
    draft.persist(to).with_context(unwritable)?;
    File::open(target_folder)?.sync_all()?;
    Ok(credentials)
}

fn snapshot(data_dir: &Path, database: Option<&PostgresAddress>, scratch: &Path) -> anyhow::Result<Journal> {
    let Some(database) = database else { return Ok(Journal::snapshot(data_dir, scratch)?) };
    let (journal, cluster) = Journal::snapshot_of_postgres(database, scratch)?;
    Heartbeats::read(data_dir)?
        .check_cluster(&cluster, false)
        .with_context(|| data_dir.display().to_string())?;
    Ok(journal)
}

fn write_items(journal: &Journal, data_dir: &Path, files: &[PathBuf], to: &File) -> anyhow::Result<()> {
    let mut out = zstd::Encoder::new(to, 0)?;
    out.include_checksum(true)?;
    out.write_all(HEADER)?;
    let mut add = |item| rmp_serde::encode::write_named(&mut out, &item);
    journal.scan_encoded("", &mut |key, value| {
        add(Item::Entry { key: key.into(), value: ByteBuf::from(value) })?;
        anyhow::Ok(ControlFlow::Continue(()))
    })?;
    for path in files {
        // A tenant may have removed a component since the listing.
        let Some(mut file) = unless_missing(File::open(path))? else { continue };
        let (mode, mut content) = (file.metadata()?.permissions().mode(), ByteBuf::new());
        file.read_to_end(&mut content)?;
        add(Item::File { path: path.strip_prefix(data_dir)?.into(), mode, content })?;
    }
    add(Item::End)?;
    out.finish()?;
    Ok(())
}

fn kept_files(data_dir: &Path, scratch: &Path) -> anyhow::Result<Vec<PathBuf>> {
    let is_left_out = |entry: &DirEntry| {
        let name = entry.file_name().to_string_lossy();
        entry.path() == scratch
            || [heartbeat::FILE, data_folder::DRAFT_PREFIX].iter().any(|prefix| name.starts_with(prefix))
            || (entry.depth() == 1 && (LEFT_OUT.contains(&&*name) || name.starts_with(store_key::FILE)))
    };
    let mut files = Vec::new();
    // An operator may have linked a token to a secret, or the components to another disk.
    let entries = WalkDir::new(data_dir).follow_links(true).sort_by_file_name();
    for entry in entries.into_iter().filter_entry(|it| !is_left_out(it)) {
        let entry = unless_missing(entry.map_err(Into::into))?;
        files.extend(entry.filter(|entry| entry.file_type().is_file()).map(DirEntry::into_path));
    }
    Ok(files)
}

/// What a restore does about stores' credentials.
pub enum RestoreCredentials {
    /// Keeps them, provided that their key is the given one, or lies in the new data folder.
    Keep(Option<GivenStoreKey>),
    /// Leaves them out, so that no key is needed. Their stores cannot be used until they are added again.
    Drop,
}

/// Restores the backup file `from` into `data_dir`, and into `database` if one is given. Returns a summary of the store
/// credentials in the backup.
///
/// The folder must be missing, or empty but for the homes and the store key. A backup that is damaged, or whose key
/// is not at hand, leaves nothing in it.
pub fn restore(
    from: &Path,
    data_dir: &Path,
    database: Option<&PostgresAddress>,
    choice: &RestoreCredentials,
) -> anyhow::Result<StoredCredentials> {
    let (credentials, mut last) = (verify_and_list_credentials(from)?, restored_mark());
    match choice {
        RestoreCredentials::Keep(given) => {
            let if_lost = "If it is lost, give --without-store-credentials, and add those stores again";
            StoreKeys::find(data_dir, given.as_ref())?.require(&credentials.keys, data_dir, if_lost)?;
        }
        RestoreCredentials::Drop => credentials.drop_all(&mut last),
    }
    ensure!(
        database.is_none() || !credentials.some_are_plain,
        "this backup has stores' credentials unencrypted, which the database's own logs would keep. Restore it without \
         --journal, start a coordinator on that once, and back it up again"
    );
    data_folder::create(data_dir)?;
    if let Some(name) = data_folder::unexpected_entry(data_dir, &[HOMES, store_key::FILE])? {
        bail!("{} is not empty: it holds {name:?}", data_dir.display());
    }

    let mut import: Box<dyn Import> = match database {
        None => Box::new(DiskImport::start(data_dir)?),
        Some(database) => {
            let import = PostgresImport::start(database).with_context(|| format!("cannot use {database}"))?;
            Heartbeat { cluster: import.cluster.clone(), ..Heartbeat::default() }.write(data_dir)?;
            Box::new(import)
        }
    };
    read_items(File::open(from)?, |item| match item {
        Item::Entry { key, value } => Ok(import.add(key, value.into_vec())?),
        Item::File { path, mode, content } => write_file(&data_dir.join(path), mode, &content),
        Item::End => Ok(()),
    })?;
    data_folder::make_private(data_dir)?;
    import.finish(last)?;
    Ok(credentials)
}

/// Reads a backup to its end, and notes its stores' credentials on the way.
fn verify_and_list_credentials(backup: &Path) -> anyhow::Result<StoredCredentials> {
    let file = File::open(backup).with_context(|| format!("cannot read {}", backup.display()))?;
    let mut credentials = StoredCredentials::default();
    let outcome = read_items(file, |item| match item {
        Item::Entry { key, value } => Ok(credentials.note(&key, &value)?),
        Item::File { .. } | Item::End => Ok(()),
    });
    outcome.with_context(|| format!("{} is not a whole backup", backup.display()))?;
    Ok(credentials)
}

/// Visits all the items before the end mark, and then checks the file's checksum.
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
    Ok(())
}

fn write_file(path: &Path, mode: u32, content: &[u8]) -> anyhow::Result<()> {
    data_folder::create(&parent(path)?)?;
    let mut file = File::create(path)?;
    file.set_permissions(fs::Permissions::from_mode(mode))?;
    file.write_all(content)?;
    Ok(file.sync_all()?)
}

fn parent(path: &Path) -> anyhow::Result<PathBuf> {
    Ok(std::path::absolute(path)?.parent().context("the root folder is not a file")?.into())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::journal::Table;

    const NOTES: Table<String> = Table::new("notes");

    fn restore(from: &Path, data_dir: &Path) -> anyhow::Result<()> {
        super::restore(from, data_dir, None, &RestoreCredentials::Keep(None)).map(drop)
    }

    #[tokio::test]
    async fn what_is_linked_into_the_data_folder_is_backed_up() {
        let folder = tempfile::tempdir().unwrap();
        let [data, elsewhere, copy, file] =
            ["data", "elsewhere", "copy", "backup"].map(|it| folder.path().join(it));
        Journal::open(&data).unwrap().close().await;
        let files = ["components/alice/1", "admin.token"];
        files.iter().for_each(|name| write_file(&elsewhere.join(name), 0o600, name.as_bytes()).unwrap());
        for name in ["components", "admin.token", "dangling"] {
            std::os::unix::fs::symlink(elsewhere.join(name), data.join(name)).unwrap();
        }
        backup(&data, None, &file).await.unwrap();
        restore(&file, &copy).unwrap();
        assert_eq!(files.map(|name| fs::read_to_string(copy.join(name)).unwrap()), files);
    }

    #[tokio::test]
    async fn a_backup_restores_entries_and_files_or_nothing() {
        let folder = tempfile::tempdir().unwrap();
        let [data, copy, file] = ["data", "copy", "backup"].map(|name| folder.path().join(name));
        let journal = Journal::open(&data).unwrap();
        journal.put(NOTES, "a", &"kept".into());
        journal.synced().await.unwrap();
        write_file(&data.join("components/alice/1"), 0o600, b"wasm").unwrap();
        write_file(&data.join("homes/alice/big"), 0o600, b"data").unwrap();
        backup(&data, None, &file).await.unwrap();
        assert_eq!(fs::metadata(&file).unwrap().permissions().mode() & 0o777, 0o600);
        assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 2);

        let whole = fs::read(&file).unwrap();
        let mut flipped = whole.clone();
        *flipped.last_mut().unwrap() ^= 1;
        for damaged in [&whole[..whole.len() - 1], &flipped, b"not a backup"] {
            fs::write(&file, damaged).unwrap();
            assert!(restore(&file, &copy).unwrap_err().to_string().contains("is not a whole backup"));
            assert!(!copy.exists());
        }

        fs::write(&file, whole).unwrap();
        restore(&file, &copy).unwrap();
        assert!(restore(&file, &copy).unwrap_err().to_string().contains("is not empty"));
        assert_eq!(Journal::open(&copy).unwrap().load(NOTES).unwrap(), [("a".into(), "kept".into())]);
        assert_eq!(
            fs::metadata(copy.join("components/alice/1")).unwrap().permissions().mode() & 0o777,
            0o600
        );
        assert!(!copy.join("homes").exists());
    }
}
