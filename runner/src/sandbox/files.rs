//! The read-only file system that a guest sees at `/`.
//!
//! It is a list of paths in the host's memory, each with a range of a file that the worker holds open. No path of a
//! guest's reaches the operating system, and all that a guest can learn follows from the paths and the contents.
//!
//! The list is sorted by path component, so the files below a folder are one range of it. Folders are not stored:
//!
//! ```text
//! 0  job.py
//! 1  lib/a.py      \
//! 2  lib/deep/b.py /  the folder `lib` is the files 1..3, and the first 3 bytes of their paths
//! 3  lib.txt
//! ```

pub mod preview1;
pub mod preview2;

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::ensure;
use shufflebox_protocol::failure;
use shufflebox_storage::encoding::excerpt;
use shufflebox_storage::scratch::{ReadAt, disk_failure};
use twox_hash::XxHash3_64;
use wasmtime_wasi::p2::bindings::filesystem::types::ErrorCode;
use wasmtime_wasi::p2::{FsError, FsResult};

/// The name of the one preopened folder.
pub const ROOT: &str = "/";

const MAX_PATH_BYTES: usize = 1024;
const MAX_NAME_BYTES: usize = 255;
/// The longest path that a guest may ask for. With `.` and `..`, it can be longer than any file's.
const MAX_LOOKUP_BYTES: usize = 4096;
/// A longer read is cut short, as WASI allows.
const MAX_READ_BYTES: u64 = 1 << 20;

/// A guest's files: each one's path, and where its bytes are. Clones share them.
#[derive(Clone, Default)]
pub struct FileTree(Arc<[(Arc<str>, Content)]>);

/// Where a file's bytes are: in a part of a file that the worker has handed over.
#[derive(Clone)]
pub struct Content {
    pub file: Arc<dyn ReadAt>,
    pub start: u64,
    pub size: u64,
    /// A flag that is set when the guest opens the file or asks for its status. Listing its folder does not count.
    pub is_used: Option<Arc<AtomicBool>>,
}

/// A file or a folder of a [`FileTree`].
#[derive(Clone, Copy, PartialEq)]
struct Node {
    /// The files `first..end` are this file, or all those below this folder.
    first: usize,
    end: usize,
    /// The node's path is this many bytes of the first file's.
    path_bytes: usize,
}

/// One entry of a folder's listing.
struct Entry<'a> {
    name: &'a str,
    node: Node,
    /// The position in the listing of the entry that follows.
    next: usize,
}

/// Fails unless `path` is relative, within the length limits, and in canonical form.
pub fn check_path(path: &str) -> anyhow::Result<()> {
    let shown = || excerpt(path.as_bytes(), 100);
    ensure!(
        path.len() <= MAX_PATH_BYTES && path.split('/').all(|name| name.len() <= MAX_NAME_BYTES),
        "{:?} is too long: a path may have {MAX_PATH_BYTES} bytes, and a name in it {MAX_NAME_BYTES}",
        shown()
    );
    ensure!(
        !path.contains('\0') && path.split('/').all(|name| !matches!(name, "" | "." | "..")),
        "{:?} is not a plain relative path: it may have no NUL, and no name that is empty, `.` or `..`",
        shown()
    );
    Ok(())
}

/// Fails if a path is invalid, appears twice, or names both a file and a folder.
pub fn check_paths<'a>(paths: impl Iterator<Item = &'a str>) -> anyhow::Result<()> {
    let mut paths = paths.map(|path| check_path(path).map(|()| path)).collect::<Result<Vec<_>, _>>()?;
    paths.sort_by(|a, b| a.split('/').cmp(b.split('/')));
    for &[path, next] in paths.array_windows() {
        ensure!(path != next, "{path:?} is there twice");
        let is_folder = next.strip_prefix(path).is_some_and(|rest| rest.starts_with('/'));
        ensure!(!is_folder, "{path:?} is both a file, and a folder of {next:?}");
    }
    Ok(())
}

impl FileTree {
    pub fn new(files: impl Iterator<Item = (Arc<str>, Content)>) -> anyhow::Result<Self> {
        let tree = Self::sorted(files.collect());
        check_paths(tree.0.iter().map(|(path, _)| &**path)).map(|()| tree)
    }

    fn sorted(mut files: Vec<(Arc<str>, Content)>) -> Self {
        files.sort_by(|(a, _), (b, _)| a.split('/').cmp(b.split('/')));
        Self(files.into())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The files of both trees. Where they disagree on what a path is, `top` wins.
    pub fn overlaid_with(&self, top: &Self) -> Self {
        if top.is_empty() {
            return self.clone();
        }
        let visible = self.0.iter().filter(|(path, _)| top.find(top.root(), path) == Err(ErrorCode::NoEntry));
        Self::sorted(visible.chain(top.0.iter()).cloned().collect())
    }

    fn root(&self) -> Node {
        Node { first: 0, end: self.0.len(), path_bytes: 0 }
    }

    /// A file's content, or None for a folder.
    fn content(&self, node: Node) -> Option<&Content> {
        self.0.get(node.first).filter(|(path, _)| path.len() == node.path_bytes).map(|(_, content)| content)
    }

    fn is_file(&self, node: Node) -> bool {
        self.content(node).is_some()
    }

    /// A number that depends only on the node's path. It is never 0, which C takes for an unknown inode.
    fn inode(&self, node: Node) -> u64 {
        XxHash3_64::oneshot(&self.0[node.first].0.as_bytes()[..node.path_bytes]).max(1)
    }

    /// The entry of a folder's listing at `position`, which is 0 or another entry's `next`. None at the listing's end.
    fn entry(&self, folder: Node, position: usize) -> Option<Entry<'_>> {
        let files = self.0[folder.first..folder.end].get(position..)?;
        let name = folder.name_below(&files.first()?.0);
        let next = position + files.partition_point(|(path, _)| folder.name_below(path) == name);
        let path_bytes = folder.prefix_bytes() + name.len();
        let node = Node { first: folder.first + position, end: folder.first + next, path_bytes };
        Some(Entry { name, node, next })
    }

    fn child(&self, folder: Node, name: &str) -> Option<Node> {
        let position =
            self.0[folder.first..folder.end].partition_point(|(path, _)| folder.name_below(path) < name);
        self.entry(folder, position).filter(|entry| entry.name == name).map(|entry| entry.node)
    }

    /// Follows a guest's path from `start`. As WASI requires, the path may not lead above that folder.
    fn find(&self, start: Node, path: &str) -> Result<Node, ErrorCode> {
        match path {
            "" => return Err(ErrorCode::NoEntry),
            _ if path.len() > MAX_LOOKUP_BYTES => return Err(ErrorCode::NameTooLong),
            _ if path.starts_with('/') => return Err(ErrorCode::NotPermitted),
            _ => {}
        }
        let (mut node, mut parents) = (start, Vec::new());
        for name in path.split('/') {
            node = match name {
                _ if self.is_file(node) => return Err(ErrorCode::NotDirectory),
                "" | "." => node,
                ".." => parents.pop().ok_or(ErrorCode::NotPermitted)?,
                _ => {
                    parents.push(node);
                    self.child(node, name).ok_or(ErrorCode::NoEntry)?
                }
            };
        }
        Ok(node)
    }

    /// Finds the node that a guest opens for reading, and marks it as used if it is a file.
    fn open(&self, start: Node, path: &str, must_be_folder: bool) -> Result<Node, ErrorCode> {
        let node = self.find(start, path)?;
        match self.content(node) {
            Some(_) if must_be_folder => return Err(ErrorCode::NotDirectory),
            Some(content) => content.mark_used(),
            None => {}
        }
        Ok(node)
    }

    /// Returns a file's size and marks the file as used. A folder's size is 0.
    fn size(&self, node: Node) -> u64 {
        self.content(node).inspect(|content| content.mark_used()).map_or(0, |content| content.size)
    }

    /// Reads `length` bytes, or fewer if the file ends first or `length` is over [`MAX_READ_BYTES`].
    fn read(&self, node: Node, offset: u64, length: u64) -> FsResult<Vec<u8>> {
        self.content(node).ok_or(ErrorCode::IsDirectory)?.read(offset, length).map_err(FsError::trap)
    }
}

impl Node {
    /// The length of a folder's path with the slash that follows it. The root has neither.
    fn prefix_bytes(self) -> usize {
        self.path_bytes + usize::from(self.path_bytes > 0)
    }

    /// The name in this folder that leads to the file at `path`, which lies below it.
    fn name_below(self, path: &str) -> &str {
        let below = &path[self.prefix_bytes()..];
        below.split_once('/').map_or(below, |(name, _)| name)
    }
}

impl Content {
    pub fn whole(file: Arc<dyn ReadAt>) -> Self {
        Self { start: 0, size: file.size(), file, is_used: None }
    }

    fn mark_used(&self) {
        self.is_used.iter().for_each(|is_used| is_used.store(true, Relaxed));
    }

    /// A disk error traps the guest. If the guest saw an error code, it could go on and give another result.
    fn read(&self, offset: u64, length: u64) -> failure::Result<Vec<u8>> {
        let mut bytes = vec![0; self.size.saturating_sub(offset).min(length).min(MAX_READ_BYTES) as usize];
        if !bytes.is_empty() {
            self.file.read_at(self.start + offset, &mut bytes).map_err(disk_failure)?;
        }
        Ok(bytes)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn tree(paths: &[&str]) -> FileTree {
        let empty =
            Content::whole(Arc::new(crate::link::OpenFile { file: tempfile::tempfile().unwrap(), size: 0 }));
        FileTree::new(paths.iter().map(|&path| (path.into(), empty.clone()))).unwrap()
    }

    fn list<'a>(tree: &'a FileTree, path: &str) -> Vec<&'a str> {
        let folder = tree.find(tree.root(), path).unwrap();
        let entries = std::iter::successors(tree.entry(folder, 0), |entry| tree.entry(folder, entry.next));
        entries.map(|entry| entry.name).collect()
    }

    #[test]
    fn a_listing_has_each_name_once_and_in_order() {
        let tree = tree(&["lib.txt", "lib/é/c", "lib/b", "lib-a/x", "lib/é/d", "a"]);
        assert_eq!(list(&tree, "."), ["a", "lib", "lib-a", "lib.txt"]);
        assert_eq!(list(&tree, "lib/"), ["b", "é"]);
        assert_eq!(list(&tree, "lib-a/../lib//./é"), ["c", "d"]);
    }

    #[test]
    fn a_path_cannot_lead_above_its_start_or_through_a_file() {
        let tree = tree(&["a", "lib/b"]);
        let lib = tree.find(tree.root(), "lib").unwrap();
        for (start, path, code) in [
            (tree.root(), "..", ErrorCode::NotPermitted),
            (tree.root(), "lib/../../a", ErrorCode::NotPermitted),
            (tree.root(), "/a", ErrorCode::NotPermitted),
            (lib, "../a", ErrorCode::NotPermitted),
            (tree.root(), "a/", ErrorCode::NotDirectory),
            (tree.root(), "a/../a", ErrorCode::NotDirectory),
            (tree.root(), "li", ErrorCode::NoEntry),
            (tree.root(), "", ErrorCode::NoEntry),
            (tree.root(), &"./".repeat(3000), ErrorCode::NameTooLong),
        ] {
            assert_eq!(tree.find(start, path).err(), Some(code), "{path}");
        }
    }

    #[test]
    fn the_top_tree_hides_files_and_folders_alike() {
        let both = tree(&["a", "b/x", "c", "d/x", "e"]).overlaid_with(&tree(&["a", "b", "c/y", "d/y"]));
        let paths: Vec<&str> = both.0.iter().map(|(path, _)| &**path).collect();
        assert_eq!(paths, ["a", "b", "c/y", "d/x", "d/y", "e"]);
    }
}
