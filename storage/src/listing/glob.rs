//! Matching a glob against a store, one name at a time.

use std::collections::HashSet;

use globset::{GlobBuilder, GlobMatcher};
use shufflebox_protocol::failure::{FailureKind, Result};

use super::is_marker;
use crate::{Entry, EntryKind, Store, path};

pub(super) fn is_glob(text: &str) -> bool {
    text.contains(['*', '?', '[', '{'])
}

/// Returns the folder in which a glob's pattern starts, and the entries that match. Adds to `markers` the markers of
/// each folder that it lists.
pub(super) async fn expand(
    store: &Store,
    glob: &str,
    markers: &mut Vec<Entry>,
) -> Result<(String, Vec<Entry>)> {
    let mut names = path::segments(glob).peekable();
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
        // `**` can reach a folder in several ways. Without `seen`, the duplicates would multiply at each `**`.
        let (mut next, mut seen) = (Vec::new(), HashSet::new());
        for folder in matches.iter().filter(|entry| entry.kind == EntryKind::Folder) {
            let found = matching(store, folder, pattern, markers).await?;
            next.extend(found.into_iter().filter(|entry| seen.insert(entry.path.clone())));
        }
        matches = next;
    }
    Ok((base, matches))
}

/// What one segment of a glob matches in a folder. `**` matches the folder and all those under it.
async fn matching(
    store: &Store,
    folder: &Entry,
    pattern: &str,
    markers: &mut Vec<Entry>,
) -> Result<Vec<Entry>> {
    if pattern == "**" {
        let (mut found, mut waiting) = (Vec::new(), vec![folder.clone()]);
        while let Some(folder) = waiting.pop() {
            let children = visible_children(store, &folder.path, markers).await?.into_iter().rev();
            waiting.extend(children.filter(|entry| entry.kind == EntryKind::Folder));
            found.push(folder);
        }
        Ok(found)
    } else if is_glob(pattern) {
        let (glob, mut children) = (matcher(pattern)?, visible_children(store, &folder.path, markers).await?);
        children.retain(|entry| glob.is_match(path::name(&entry.path)));
        Ok(children)
    } else {
        let found = crate::fs::stat(store, &path::join(&folder.path, pattern)).await?;
        if found.is_none() {
            // A job may not have published the name yet, so list the folder to collect its markers.
            visible_children(store, &folder.path, markers).await?;
        }
        Ok(found.into_iter().collect())
    }
}

async fn visible_children(store: &Store, folder: &str, markers: &mut Vec<Entry>) -> Result<Vec<Entry>> {
    let children = store.children(folder).await?.into_iter();
    let (hidden, visible): (Vec<_>, _) = children.partition(|entry| path::is_hidden(path::name(&entry.path)));
    markers.extend(hidden.into_iter().filter(|entry| is_marker(path::name(&entry.path))));
    Ok(visible)
}

/// Whether a path or a glob would read files that a job puts in `folder`, which need not exist yet.
pub(super) fn reaches(glob: &str, folder: &str) -> bool {
    let mut patterns = path::segments(glob);
    for name in path::segments(folder) {
        let is_visible = !path::is_hidden(name);
        let is_on_the_way = match patterns.next() {
            Some(pattern) if pattern == name => true,
            Some("**") => return is_visible,
            Some(pattern) => {
                is_visible && is_glob(pattern) && matcher(pattern).is_ok_and(|it| it.is_match(name))
            }
            // A folder is read to any depth.
            None => is_visible,
        };
        if !is_on_the_way {
            return false;
        }
    }
    true
}

fn matcher(pattern: &str) -> Result<GlobMatcher> {
    let glob = GlobBuilder::new(pattern).empty_alternates(true).build();
    Ok(glob.map_err(|error| FailureKind::Spec.because(error))?.compile_matcher())
}
