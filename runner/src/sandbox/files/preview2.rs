//! Serves a guest's [`FileTree`](super::FileTree) through WASI 0.2, in place of wasmtime's own file system.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use wasmtime::Result;
use wasmtime::component::{HasSelf, Linker, Resource};
use wasmtime_wasi::WasiView;
use wasmtime_wasi::p2::bindings::clocks::wall_clock::Datetime;
use wasmtime_wasi::p2::bindings::filesystem::preopens;
use wasmtime_wasi::p2::bindings::filesystem::types::ErrorCode;
use wasmtime_wasi::p2::bindings::sync::filesystem::types::{
    self, Advice, Descriptor, DescriptorFlags, DescriptorStat, DescriptorType, DirectoryEntry,
    DirectoryEntryStream, MetadataHashValue, NewTimestamp, OpenFlags, PathFlags,
};
use wasmtime_wasi::p2::bindings::sync::io::streams::{Error, InputStream, OutputStream};
use wasmtime_wasi::p2::{FsError, FsResult};

use super::{Node, ROOT};
use crate::sandbox::{Sandbox, Stdin};

pub fn shadow(linker: &mut Linker<Sandbox>) -> Result<()> {
    linker.allow_shadowing(true);
    types::add_to_linker::<_, HasSelf<Sandbox>>(linker, |sandbox| sandbox)?;
    preopens::add_to_linker::<_, HasSelf<Sandbox>>(linker, |sandbox| sandbox)
}

/// A guest's handle of a file or a folder. The resource table holds a [`Node`] for it.
type Fd = Resource<Descriptor>;

/// What the resource table holds for a folder that is being listed.
struct Listing {
    folder: Node,
    position: usize,
}

/// The same handle under another type. The bindings name wasmtime's types, but the resource table holds our types, and
/// checks the type at each access.
fn cast<A: 'static, B: 'static>(handle: &Resource<A>) -> Resource<B> {
    Resource::new_own(handle.rep())
}

impl Sandbox {
    fn node(&mut self, fd: &Fd) -> FsResult<Node> {
        Ok(*self.ctx().table.get(&cast::<_, Node>(fd))?)
    }

    fn node_at(&mut self, fd: &Fd, path: &str) -> FsResult<Node> {
        let start = self.node(fd)?;
        Ok(self.files.find(start, path)?)
    }

    fn type_of(&self, node: Node) -> DescriptorType {
        if self.files.is_file(node) { DescriptorType::RegularFile } else { DescriptorType::Directory }
    }

    fn stat_of(&self, node: Node) -> FsResult<DescriptorStat> {
        let time = Some(Datetime { seconds: 0, nanoseconds: 0 });
        Ok(DescriptorStat {
            type_: self.type_of(node),
            link_count: 1,
            size: self.files.size(node),
            data_access_timestamp: time,
            data_modification_timestamp: time,
            status_change_timestamp: time,
        })
    }

    fn hash_of(&self, node: Node) -> MetadataHashValue {
        MetadataHashValue { lower: self.files.inode(node), upper: 0 }
    }
}

impl preopens::Host for Sandbox {
    fn get_directories(&mut self) -> Result<Vec<(Fd, String)>> {
        if self.files.is_empty() {
            return Ok(Vec::new());
        }
        let root = self.files.root();
        Ok(vec![(cast(&self.ctx().table.push(root)?), ROOT.into())])
    }
}

impl types::Host for Sandbox {
    fn convert_error_code(&mut self, error: FsError) -> Result<types::ErrorCode> {
        error.downcast().map(Into::into)
    }

    /// Always None, since a failed read of a file's stream traps and gives no error code.
    fn filesystem_error_code(&mut self, _: Resource<Error>) -> Result<Option<types::ErrorCode>> {
        Ok(None)
    }
}

/// Defines methods that fail, because they would change something.
macro_rules! read_only {
    ($($name:ident($($argument:ty),*) -> $result:ty;)*) => {$(
        fn $name(&mut self, _: Fd, $(_: $argument),*) -> FsResult<$result> {
            Err(ErrorCode::ReadOnly.into())
        }
    )*};
}

impl types::HostDescriptor for Sandbox {
    fn open_at(
        &mut self,
        fd: Fd,
        _: PathFlags,
        path: String,
        how: OpenFlags,
        flags: DescriptorFlags,
    ) -> FsResult<Fd> {
        if how.intersects(OpenFlags::CREATE | OpenFlags::TRUNCATE) || flags.contains(DescriptorFlags::WRITE) {
            return Err(ErrorCode::ReadOnly.into());
        }
        let start = self.node(&fd)?;
        let node = self.files.open(start, &path, how.contains(OpenFlags::DIRECTORY))?;
        Ok(cast(&self.ctx().table.push(node)?))
    }

    fn drop(&mut self, fd: Fd) -> Result<()> {
        self.ctx().table.delete(cast::<_, Node>(&fd))?;
        Ok(())
    }

    fn read(&mut self, fd: Fd, length: u64, offset: u64) -> FsResult<(Vec<u8>, bool)> {
        let node = self.node(&fd)?;
        let bytes = self.files.read(node, offset, length)?;
        let is_at_end = bytes.is_empty() && length > 0;
        Ok((bytes, is_at_end))
    }

    fn read_via_stream(&mut self, fd: Fd, offset: u64) -> FsResult<Resource<InputStream>> {
        let node = self.node(&fd)?;
        let content = self.files.content(node).ok_or(ErrorCode::IsDirectory)?.clone();
        let position = AtomicU64::new(offset);
        let stream: InputStream = Box::new(Stdin(Arc::new(move |length| {
            let bytes = content.read(position.load(Relaxed), length as u64)?;
            position.fetch_add(bytes.len() as u64, Relaxed);
            Ok(bytes.into())
        })));
        Ok(self.ctx().table.push(stream)?)
    }

    fn read_directory(&mut self, fd: Fd) -> FsResult<Resource<DirectoryEntryStream>> {
        let folder = self.node(&fd)?;
        if self.files.is_file(folder) {
            return Err(ErrorCode::NotDirectory.into());
        }
        Ok(cast(&self.ctx().table.push(Listing { folder, position: 0 })?))
    }

    fn get_flags(&mut self, _: Fd) -> FsResult<DescriptorFlags> {
        Ok(DescriptorFlags::READ)
    }

    fn get_type(&mut self, fd: Fd) -> FsResult<DescriptorType> {
        self.node(&fd).map(|node| self.type_of(node))
    }

    fn stat(&mut self, fd: Fd) -> FsResult<DescriptorStat> {
        self.node(&fd).and_then(|node| self.stat_of(node))
    }

    fn stat_at(&mut self, fd: Fd, _: PathFlags, path: String) -> FsResult<DescriptorStat> {
        self.node_at(&fd, &path).and_then(|node| self.stat_of(node))
    }

    fn metadata_hash(&mut self, fd: Fd) -> FsResult<MetadataHashValue> {
        self.node(&fd).map(|node| self.hash_of(node))
    }

    fn metadata_hash_at(&mut self, fd: Fd, _: PathFlags, path: String) -> FsResult<MetadataHashValue> {
        self.node_at(&fd, &path).map(|node| self.hash_of(node))
    }

    fn is_same_object(&mut self, fd: Fd, other: Fd) -> Result<bool> {
        Ok(self.node(&fd)? == self.node(&other)?)
    }

    /// Nothing is a symbolic link.
    fn readlink_at(&mut self, fd: Fd, path: String) -> FsResult<String> {
        self.node_at(&fd, &path).and(Err(ErrorCode::Invalid.into()))
    }

    fn advise(&mut self, _: Fd, _: u64, _: u64, _: Advice) -> FsResult<()> {
        Ok(())
    }

    read_only! {
        append_via_stream() -> Resource<OutputStream>;
        create_directory_at(String) -> ();
        link_at(PathFlags, String, Fd, String) -> ();
        remove_directory_at(String) -> ();
        rename_at(String, Fd, String) -> ();
        set_size(u64) -> ();
        set_times(NewTimestamp, NewTimestamp) -> ();
        set_times_at(PathFlags, String, NewTimestamp, NewTimestamp) -> ();
        symlink_at(String, String) -> ();
        sync() -> ();
        sync_data() -> ();
        unlink_file_at(String) -> ();
        write(Vec<u8>, u64) -> u64;
        write_via_stream(u64) -> Resource<OutputStream>;
    }
}

impl types::HostDirectoryEntryStream for Sandbox {
    fn read_directory_entry(
        &mut self,
        stream: Resource<DirectoryEntryStream>,
    ) -> FsResult<Option<DirectoryEntry>> {
        let listing = self.wasi.ctx().table.get_mut(&cast::<_, Listing>(&stream))?;
        let Some(entry) = self.files.entry(listing.folder, listing.position) else { return Ok(None) };
        listing.position = entry.next;
        Ok(Some(DirectoryEntry { type_: self.type_of(entry.node), name: entry.name.into() }))
    }

    fn drop(&mut self, stream: Resource<DirectoryEntryStream>) -> Result<()> {
        self.ctx().table.delete(cast::<_, Listing>(&stream))?;
        Ok(())
    }
}
