//! Recognising Delta Lake, Iceberg and Hudi tables.
//!
//! Their data files stay in the folder after their rows are deleted or replaced, and only the table's log says which
//! still count. Shufflebox does not read those logs, so it refuses the files.

use std::collections::{BTreeSet, HashSet};

use shufflebox_protocol::failure::Result;

use super::{Found, unless_denied};
use crate::{Store, path};

const LOGS: [(&str, &str); 2] = [("_delta_log", "a Delta Lake"), (".hoodie", "a Hudi")];
const DATA_ENDINGS: [&str; 3] = [".parquet", ".orc", ".avro"];

/// The folders that have been checked, and are not the root of a table with a log.
pub(super) type Cleared = HashSet<String>;

/// The kind of table that keeps its log under this name.
pub(super) fn kind_of_log(name: &str) -> Option<&'static str> {
    LOGS.into_iter().find(|(log, _)| *log == name).map(|(_, kind)| kind)
}

/// Refuses data files that lie anywhere under a Delta Lake, Iceberg or Hudi table's folder.
pub(super) async fn refuse(store: &Store, found: &Found<'_>, cleared: &mut Cleared) -> Result<()> {
    let is_data = |file: &&str| {
        DATA_ENDINGS.iter().any(|ending| file.ends_with(ending))
            && path::segments(file).all(|name| kind_of_log(name).is_none())
    };
    let data = found.files.iter().map(|file| &*file.path).filter(is_data);
    let folders: BTreeSet<&str> = data.flat_map(path::ancestors).collect();
    let matched: HashSet<&str> = found.matches.iter().map(|entry| &*entry.path).collect();

    let logs = found
        .markers
        .iter()
        .filter_map(|it| Some((path::parent(&it.path), kind_of_log(path::name(&it.path))?)));
    let mut table = logs.into_iter().find(|(folder, _)| folders.contains(folder));
    for &folder in &folders {
        if table.is_some() || path::is_partition(path::name(folder)) || cleared.contains(folder) {
            continue;
        }
        // A walk has shown the logs of the matched folders, and of all under them.
        let was_walked = path::ancestors(folder).chain([folder]).any(|above| matched.contains(above));
        if !was_walked {
            table = log_in(store, folder).await?.map(|kind| (folder, kind));
        }
        if folders.contains(&*path::join(folder, "data")) && has_iceberg_metadata(store, folder).await? {
            table = Some((folder, "an Iceberg"));
        }
        cleared.insert(folder.into());
    }
    table.map_or(Ok(()), |(folder, kind)| {
        Err(super::refuse(
            &found.show(folder),
            format_args!(
                "is {kind} table, whose files also hold the rows that were deleted or replaced. \
                 Shufflebox does not read its log: export the table to plain Parquet files, and read those"
            ),
        ))
    })
}

async fn log_in(store: &Store, folder: &str) -> Result<Option<&'static str>> {
    for (log, kind) in LOGS {
        if unless_denied(store.stat(&path::join(folder, log)).await)?.is_some() {
            return Ok(Some(kind));
        }
    }
    Ok(None)
}

/// An Iceberg table has `metadata/` beside its `data/`.
async fn has_iceberg_metadata(store: &Store, folder: &str) -> Result<bool> {
    let files = unless_denied(store.children(&path::join(folder, "metadata")).await)?;
    Ok(files.iter().any(|file| path::name(&file.path).contains(".metadata.json")))
}
