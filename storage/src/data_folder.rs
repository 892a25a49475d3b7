//! A server's own folder. It holds secrets or native code, and the server deletes some of what it finds there.

use std::ffi::OsString;
use std::fs::{self, DirBuilder, DirEntry};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;

/// Lies at the top of many a new volume, and often only root can read it.
pub const LOST_AND_FOUND: &str = "lost+found";

/// Makes a folder that only this user can open. One that is there already keeps its mode.
pub fn create(folder: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(folder)
}

/// Refuses a folder with files in it, unless one of the `marks` is there: files that only `owner` makes.
/// What is `expected` may have been put there beforehand.
pub fn check(folder: &Path, owner: &str, marks: &[&str], expected: &[&str]) -> io::Result<()> {
    let stranger = stranger_in(folder, expected);
    // The marks are looked for last, since a server that starts at the same moment may be making one.
    if marks.iter().any(|mark| folder.join(mark).is_file()) {
        return Ok(());
    }
    stranger?.map_or(Ok(()), |name| {
        Err(io::Error::other(format!(
            "it holds {name:?}, and is not a {owner}'s: give --data-dir a folder that is new or empty"
        )))
    })
}

/// The name of something in `folder` that is not expected. Folders with no file in them do not count:
/// they are mount points, or were left by a start that crashed.
pub fn stranger_in(folder: &Path, expected: &[&str]) -> io::Result<Option<OsString>> {
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        let name = entry.file_name();
        if name != LOST_AND_FOUND && !expected.iter().any(|known| name == *known) && !is_vacant(&entry) {
            return Ok(Some(name));
        }
    }
    Ok(None)
}

fn is_vacant(entry: &DirEntry) -> bool {
    entry.file_type().is_ok_and(|kind| kind.is_dir()) && matches!(stranger_in(&entry.path(), &[]), Ok(None))
}
