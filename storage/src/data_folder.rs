//! A server's data folder. It holds secrets, tenants' data or native code, so nothing in it may be open
//! to other users. And the server deletes some of what it finds there, so it must be the server's own.

use std::ffi::OsString;
use std::fs::{self, DirBuilder, DirEntry, Permissions};
use std::io;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::Path;

/// The folder that `mkfs` leaves at the top of many new volumes. Often only root can read it.
pub const LOST_AND_FOUND: &str = "lost+found";

/// Starts the name of a file that a server is still writing.
pub const DRAFT_PREFIX: &str = ".draft-";

const GROUP_AND_OTHERS: u32 = 0o077;

/// Makes a folder, and any above it, that only this user can open. One that is there already keeps its mode.
pub fn create(folder: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(folder)
}

/// Closes everything in a data folder to other users, by the modes of the files and folders at its top.
///
/// The data folder's own mode is left alone. It is often a volume that belongs to root, and Kubernetes
/// changes the group of every file in a volume whose top does not have the mode that it gave it.
pub fn make_private(folder: &Path) -> io::Result<()> {
    for entry in fs::read_dir(folder)? {
        let path = entry?.path();
        // Only its owner can change a mount point or a mounted secret, and whoever mounted it chose its mode.
        if !path.ends_with(LOST_AND_FOUND)
            && let Err(error) = close_to_others(&path)
        {
            tracing::warn!("cannot close {} to other users: {error}", path.display());
        }
    }
    Ok(())
}

fn close_to_others(path: &Path) -> io::Result<()> {
    match fs::metadata(path)?.permissions().mode() {
        mode if mode & GROUP_AND_OTHERS == 0 => Ok(()),
        mode => fs::set_permissions(path, Permissions::from_mode(mode & !GROUP_AND_OTHERS)),
    }
}

/// Refuses a folder with files in it, unless one of the `marks` is there: files that only an `owner` makes.
/// The names in `expected` may have been put there beforehand.
pub fn check(folder: &Path, owner: &str, marks: &[&str], expected: &[&str]) -> io::Result<()> {
    let unexpected = unexpected_entry(folder, expected);
    // The marks are looked for last, since a server that starts at the same moment may be making one.
    if marks.iter().any(|mark| folder.join(mark).is_file()) {
        return Ok(());
    }
    unexpected?.map_or(Ok(()), |name| {
        Err(io::Error::other(format!(
            "it holds {name:?}, and is not a {owner}'s: give --data-dir a folder that is new or empty"
        )))
    })
}

/// The name of something in `folder` that is not in `expected`. Drafts and folders with no file in them do not
/// count: they are mount points, or belong to a start that is under way or has crashed.
pub fn unexpected_entry(folder: &Path, expected: &[&str]) -> io::Result<Option<OsString>> {
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        let name = entry.file_name();
        let is_expected = name == LOST_AND_FOUND || expected.iter().any(|known| name == *known);
        if !is_expected && !name.to_string_lossy().starts_with(DRAFT_PREFIX) && !holds_no_file(&entry) {
            return Ok(Some(name));
        }
    }
    Ok(None)
}

fn holds_no_file(entry: &DirEntry) -> bool {
    entry.file_type().is_ok_and(|kind| kind.is_dir())
        && matches!(unexpected_entry(&entry.path(), &[]), Ok(None))
}
