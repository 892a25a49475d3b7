//! A store as its tenants see it, which is without staged files.

use shufflebox_protocol::failure::{FailureKind, Result};

use crate::{ByteStream, Entry, EntryKind, Store, path};

/// What is at a path, if anything.
pub async fn stat(store: &Store, path: &str) -> Result<Option<Entry>> {
    if path::is_staged(path) { Ok(None) } else { store.stat(path).await }
}

/// Lists a folder in name order, or returns a file's own entry. A recursive listing leaves out folders, and the data
/// that incremental runs keep, which is useless if copied elsewhere.
pub async fn list(store: &Store, path: &str, recursive: bool) -> Result<Option<Vec<Entry>>> {
    let mut entries = match stat(store, path).await? {
        // An object store has no folder until it has a file.
        None => return Ok(path.is_empty().then(Vec::new)),
        Some(entry) if entry.kind != EntryKind::Folder => vec![entry],
        Some(_) if recursive => {
            store.walk(path, |name| !path::is_staged(name) && name != path::KEPT_FOLDER).await?
        }
        Some(_) => store.children(path).await?,
    };
    entries.retain(|entry| !path::is_staged(&entry.path));
    Ok(Some(entries))
}

/// Makes or replaces a file, and returns its size.
pub async fn put(store: &Store, path: &str, content: ByteStream) -> Result<u64> {
    path::check_not_staged(path)?;
    if store.stat(path).await?.is_some_and(|entry| entry.kind == EntryKind::Folder) {
        return Err(FailureKind::Output.because(format_args!("{path:?} is a folder")));
    }
    store.write(path, content).await
}

/// Removes a file or a folder, and returns whether it existed.
pub async fn remove(store: &Store, path: &str, recursive: bool) -> Result<bool> {
    match stat(store, path).await?.map(|entry| entry.kind) {
        _ if path.is_empty() => return Err(FailureKind::Spec.because("the top folder cannot be removed")),
        None => return Ok(false),
        Some(EntryKind::File | EntryKind::Other) => store.remove(path).await?,
        Some(EntryKind::Folder) if recursive || store.children(path).await?.is_empty() => {
            store.remove_all(path).await?
        }
        Some(EntryKind::Folder) => {
            let advice =
                "is a folder that is not empty: remove it with -r, or in the API with recursive=true";
            return Err(FailureKind::Output.because(format_args!("{path:?} {advice}")));
        }
    }
    Ok(true)
}

/// The bytes stored under a folder, staged files included.
pub async fn usage(store: &Store, folder: &str) -> Result<u64> {
    Ok(store.walk(folder, |_| true).await?.iter().map(|entry| entry.size).sum())
}

/// As [`usage`], without staged files. What incremental runs keep is counted.
pub async fn lasting_usage(store: &Store, folder: &str) -> Result<u64> {
    Ok(store.walk(folder, |name| !path::is_staged(name)).await?.iter().map(|entry| entry.size).sum())
}
