//! The version of a file in a local folder or a mount: a string that changes when the file does.
//!
//! ```text
//! size-mtime-nanoseconds-ctime-nanoseconds    all in hexadecimal
//! size-mtime-nanoseconds                      in jobs that release 0.1.0 accepted
//! ```
//!
//! A program can set a file's size and mtime, as `cp -p` and `rsync -t` do, but not its ctime. The ctime changes with
//! every write, and a file that replaces another has its own. It also changes on a rename, `chmod`, `chown` or new hard
//! link, so a version must be taken where the file will be read.
//!
//! The device and inode numbers are left out, because machines that share a mount may not agree on them.

use rustix::fs::Stat;

pub(crate) fn of(stat: &Stat) -> String {
    let Stat { st_size, st_mtime, st_mtime_nsec, st_ctime, st_ctime_nsec, .. } = stat;
    format!("{st_size:x}-{st_mtime:x}-{st_mtime_nsec:x}-{st_ctime:x}-{st_ctime_nsec:x}")
}

/// Whether a file that was `listed` at one version, and is now at `current`, is unchanged.
pub fn is_unchanged(listed: &str, current: &str) -> bool {
    listed == current || (lacks_ctime(listed) && listed.split('-').eq(current.split('-').take(3)))
}

/// Whether a file that release 0.1.0 `listed` has the size and mtime of `current`, to the second.
/// That is all that `tar` keeps of a version.
pub fn matches_to_the_second(listed: &str, current: &str) -> bool {
    lacks_ctime(listed) && listed.split('-').take(2).eq(current.split('-').take(2))
}

fn lacks_ctime(version: &str) -> bool {
    version.split('-').count() == 3
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_version_of_the_first_release_is_compared_without_its_ctime() {
        let current = "5-64-a-65-b";
        let listed = ["5-64-a-65-b", "5-64-a", "5-64-0", "5-64-a-65-c", "5-63-a", "6-64-a", "5-64", ""];
        let matching = |matches: fn(&str, &str) -> bool| {
            Vec::from_iter(listed.into_iter().filter(|it| matches(it, current)))
        };
        assert_eq!(matching(is_unchanged), ["5-64-a-65-b", "5-64-a"]);
        assert_eq!(matching(matches_to_the_second), ["5-64-a", "5-64-0"]);
    }
}
