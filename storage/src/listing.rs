//! From the files, folders and globs that a user names to the files that a job reads.

use std::collections::HashSet;

use globset::GlobBuilder;
use shufflebox_protocol::failure::{Failure, FailureKind, Fallible};
use shufflebox_protocol::store::{InputFile, Location};

use crate::output::manifest::{self, Manifest};
use crate::{Entry, EntryKind, Store, Stores, path};

/// A path that a user gave.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Given {
    pub location: Location,
    /// As it was typed.
    pub shown: String,
}

/// The files of one input: path by path, each in name order, and none twice.
pub async fn list_input(stores: &Stores, paths: &[Given]) -> Fallible<Vec<InputFile>> {
    let (mut files, mut listed, mut seen) = (Vec::new(), HashSet::new(), HashSet::new());
    for given in paths {
        if listed.insert(&given.location) {
            let found = list_path(stores.get(&given.location.store)?, given).await?;
            files.extend(found.into_iter().filter(|file| seen.insert(file.location.clone())));
        }
    }
    Ok(files)
}

/// A path that must be a file.
pub async fn one_file(stores: &Stores, given: &Given) -> Fallible<InputFile> {
    match crate::fs::stat(stores.get(&given.location.store)?, &given.location.path).await? {
        None => Err(refuse(&given.shown, "does not exist")),
        Some(entry) => input_file(&entry, &given.location.store, &given.shown),
    }
}

async fn list_path(store: &Store, given: &Given) -> Fallible<Vec<InputFile>> {
    let Given { location, shown } = given;
    let (base, matches) = match crate::fs::stat(store, &location.path).await? {
        Some(entry) if entry.kind == EntryKind::Folder => (location.path.clone(), vec![entry]),
        Some(entry) => return Ok(vec![input_file(&entry, &location.store, shown)?]),
        None if is_glob(&location.path) => expand(store, given).await?,
        None => return Err(refuse(shown, "does not exist")),
    };
    let pattern = path::relative(&location.path, &base).unwrap_or_default();
    let shown_base = shown.trim_end_matches('/').strip_suffix(pattern).filter(|_| !pattern.is_empty());
    let mut files = Vec::new();
    for found in matches {
        let entries = if found.kind == EntryKind::Folder {
            read_folder(store, &found.path).await?
        } else {
            vec![found]
        };
        for entry in entries {
            let name = path::relative(&entry.path, &base).unwrap_or_default();
            let file = input_file(&entry, &location.store, &path::join(shown_base.unwrap_or(shown), name))?;
            files.push(InputFile { name: name.into(), ..file });
        }
    }
    Ok(files)
}

fn input_file(entry: &Entry, store: &str, shown: &str) -> Fallible<InputFile> {
    match entry.kind {
        EntryKind::File => path::check(&entry.path).map(|()| entry.to_input(store, shown)),
        EntryKind::Folder => Err(refuse(shown, "is a folder, where a file is needed")),
        EntryKind::Other => Err(refuse(
            shown,
            "cannot be read: it is a pipe, a device, a link that is not followed, or has a name that is not UTF-8",
        )),
    }
}

/// Without hidden files, and without the named outputs of any job that wrote there.
async fn read_folder(store: &Store, folder: &str) -> Fallible<Vec<Entry>> {
    let entries = store.walk(folder, |name| !path::is_hidden(name) || name == manifest::NAME).await?;
    let (markers, mut files): (Vec<_>, Vec<_>) = entries
        .into_iter()
        .partition(|entry| path::segments(&entry.path[folder.len()..]).any(path::is_hidden));
    // A named output is a subfolder, so a folder with none needs no look at its manifest.
    let nested: HashSet<_> = files.iter().flat_map(|file| path::ancestors(&file.path).skip(1)).collect();
    let written: Vec<_> =
        markers.iter().map(|it| path::parent(&it.path)).filter(|it| nested.contains(it)).collect();
    for written in written {
        if let Some(manifest) = Manifest::read(store, &path::join(written, manifest::NAME)).await? {
            let named: Vec<_> =
                manifest.named_outputs().iter().map(|name| path::join(written, name)).collect();
            files.retain(|file| !named.iter().any(|output| path::is_within(&file.path, output)));
        }
    }
    Ok(files)
}

fn is_glob(text: &str) -> bool {
    text.contains(['*', '?', '[', '{'])
}

/// The folder in which a glob's pattern starts, and what it matches.
async fn expand(store: &Store, given: &Given) -> Fallible<(String, Vec<Entry>)> {
    let mut names = path::segments(&given.location.path).peekable();
    let mut base = String::new();
    while let Some(&name) = names.peek() {
        let literal = path::join(&base, name);
        if is_glob(name) && store.stat(&literal).await?.is_none() {
            break;
        }
        base = literal;
        names.next();
    }
    let mut matches: Vec<_> = crate::fs::stat(store, &base).await?.into_iter().collect();
    for pattern in names {
        // Each `**` reaches a folder in several ways, and those would multiply.
        let (mut next, mut seen) = (Vec::new(), HashSet::new());
        for folder in matches.iter().filter(|entry| entry.kind == EntryKind::Folder) {
            let found = matching(store, folder, pattern).await?;
            next.extend(found.into_iter().filter(|entry| seen.insert(entry.path.clone())));
        }
        matches = next;
    }
    if matches.is_empty() { Err(refuse(&given.shown, "matches nothing")) } else { Ok((base, matches)) }
}

/// What one segment of a glob matches in a folder. `**` matches the folder and all those under it.
async fn matching(store: &Store, folder: &Entry, pattern: &str) -> Fallible<Vec<Entry>> {
    let is_visible = |entry: &Entry| !path::is_hidden(path::name(&entry.path));
    if pattern == "**" {
        let (mut found, mut waiting) = (Vec::new(), vec![folder.clone()]);
        while let Some(folder) = waiting.pop() {
            let children = store.children(&folder.path).await?.into_iter().rev();
            waiting.extend(children.filter(|entry| entry.kind == EntryKind::Folder && is_visible(entry)));
            found.push(folder);
        }
        Ok(found)
    } else if is_glob(pattern) {
        let glob = GlobBuilder::new(pattern).empty_alternates(true).build();
        let glob = glob.map_err(|error| FailureKind::Spec.because(error))?.compile_matcher();
        let children = store.children(&folder.path).await?.into_iter();
        Ok(children.filter(|entry| is_visible(entry) && glob.is_match(path::name(&entry.path))).collect())
    } else {
        Ok(crate::fs::stat(store, &path::join(&folder.path, pattern)).await?.into_iter().collect())
    }
}

fn refuse(shown: &str, fault: &str) -> Box<Failure> {
    FailureKind::Input.because(format_args!("{shown} {fault}"))
}
