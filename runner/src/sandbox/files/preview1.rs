//! Serves a guest's [`FileTree`] through WASI preview 1.
//!
//! Preview 1 uses the same functions for files and for the standard streams. So a call on a descriptor that is not one
//! of the tree's is passed on to wasmtime. Functions that are not shadowed, such as `fd_write`, always go to wasmtime,
//! which answers `EBADF` for the tree's descriptors.

use std::collections::BTreeMap;

use wasmtime::{AsContextMut, Caller, Extern, Linker, Result, format_err};
use wasmtime_wasi::p1::WasiP1Ctx;
use wasmtime_wasi::p1::types::{
    Errno, Error, Fdflags, Fdstat, Filestat, Filetype, Iovec, Oflags, Prestat, PrestatDir, Rights, Whence,
};
use wasmtime_wasi::p1::wasi_snapshot_preview1::{self as wasmtimes, WasiSnapshotPreview1};
use wasmtime_wasi::runtime::in_tokio;
use wiggle::{GuestMemory, GuestPtr, GuestType};

use super::{FileTree, Node, ROOT};
use crate::sandbox::{MAX_HANDLES, Sandbox};

const MODULE: &str = "wasi_snapshot_preview1";
/// The preopened folder comes after the standard streams.
const ROOT_FD: u32 = 3;

/// A guest's open files and folders, by descriptor.
pub struct Descriptors(BTreeMap<u32, Open>);

/// An open file or folder.
#[derive(Clone, Copy)]
struct Open {
    node: Node,
    position: u64,
}

impl Descriptors {
    pub fn preopen(files: &FileTree) -> Self {
        let root = (!files.is_empty()).then(|| (ROOT_FD, Open { node: files.root(), position: 0 }));
        Self(root.into_iter().collect())
    }
}

pub fn shadow(linker: &mut Linker<Sandbox>) -> Result<()> {
    // Each of these takes a descriptor, and then the arguments that are listed. `await` marks wasmtime's async ones.
    macro_rules! served {
        ($($name:ident($($argument:ident),*) $(.$wait:tt)?;)*) => {$(
            linker.func_wrap(MODULE, stringify!($name), |caller: Caller<Sandbox>, fd: u32, $($argument),*| {
                dispatch(caller, fd, &|call| call.$name($($argument),*), &|wasi, memory| {
                    in_tokio(async { wasmtimes::$name(wasi, memory, fd as _, $($argument as _),*)$(.$wait)? })
                })
            })?;
        )*};
    }
    macro_rules! read_only {
        ($($name:ident($($argument:ty),*);)*) => {$(
            linker.func_wrap(MODULE, stringify!($name), |$(_: $argument),*| Errno::Rofs as i32)?;
        )*};
    }
    linker.allow_shadowing(true);
    served! {
        fd_advise(offset, length, advice).await;
        fd_close().await;
        fd_fdstat_get(out).await;
        fd_fdstat_set_flags(flags);
        fd_filestat_get(out).await;
        fd_pread(buffers, count, offset, out).await;
        fd_prestat_dir_name(buffer, length);
        fd_prestat_get(out);
        fd_read(buffers, count, out).await;
        fd_readdir(buffer, length, cookie, out).await;
        fd_renumber(to).await;
        fd_seek(offset, whence, out).await;
        fd_tell(out);
        path_filestat_get(lookup, path, length, out).await;
        path_open(lookup, path, length, how, rights, inherited, flags, out).await;
        path_readlink(path, length, buffer, capacity, out).await;
    }
    read_only! {
        path_create_directory(u32, u32, u32);
        path_filestat_set_times(u32, u32, u32, u32, u64, u64, u32);
        path_link(u32, u32, u32, u32, u32, u32, u32);
        path_remove_directory(u32, u32, u32);
        path_rename(u32, u32, u32, u32, u32, u32);
        path_symlink(u32, u32, u32, u32, u32);
        path_unlink_file(u32, u32, u32);
    }
    Ok(())
}

/// Runs `serve` if the descriptor is one of the tree's, and else `pass_on`. Returns the guest's `errno`.
fn dispatch(
    mut caller: Caller<Sandbox>,
    fd: u32,
    serve: &dyn Fn(&mut Call) -> Outcome,
    pass_on: &dyn Fn(&mut WasiP1Ctx, &mut GuestMemory) -> Result<i32>,
) -> Result<i32> {
    let memory = caller.get_export("memory").and_then(Extern::into_memory);
    let memory = memory.ok_or_else(|| format_err!("the command exports no memory"))?;
    let fuel = caller.as_context_mut().hostcall_fuel();
    let (memory, Sandbox { wasi, files, descriptors, .. }) = memory.data_and_store_mut(&mut caller);
    let mut memory = GuestMemory::Unshared(memory);
    let Some(&Open { node, position }) = descriptors.0.get(&fd) else {
        wasi.set_hostcall_fuel(fuel);
        return pass_on(wasi, &mut memory);
    };
    match serve(&mut Call { files, descriptors: &mut descriptors.0, memory, fd, node, position }) {
        Ok(()) => Ok(Errno::Success as i32),
        Err(error) => error.downcast().map(|errno| errno as i32),
    }
}

/// An `Error` is either an `errno` for the guest, or a trap.
type Outcome<T = ()> = Result<T, Error>;

/// One WASI call from a guest, on an open file or folder of its tree.
struct Call<'a> {
    files: &'a FileTree,
    descriptors: &'a mut BTreeMap<u32, Open>,
    memory: GuestMemory<'a>,
    fd: u32,
    node: Node,
    position: u64,
}

// WASI's functions, with the arguments that WASI defines. `out` is the address for the result.
impl Call<'_> {
    fn fd_prestat_get(&mut self, out: u32) -> Outcome {
        self.check_preopened()?;
        self.put(out, Prestat::Dir(PrestatDir { pr_name_len: ROOT.len() as u32 }))
    }

    fn fd_prestat_dir_name(&mut self, buffer: u32, length: u32) -> Outcome {
        self.check_preopened()?;
        if (length as usize) < ROOT.len() {
            return Err(Errno::Nametoolong.into());
        }
        self.put_bytes(buffer, ROOT.as_bytes())
    }

    #[expect(clippy::too_many_arguments, reason = "they are WASI's")]
    fn path_open(
        &mut self,
        _lookup: u32,
        path: u32,
        length: u32,
        how: u32,
        rights: u64,
        _inherited: u64,
        _flags: u32,
        out: u32,
    ) -> Outcome {
        let (how, rights) = (Oflags::from_bits_truncate(how as u16), Rights::from_bits_truncate(rights));
        if how.intersects(Oflags::CREAT | Oflags::TRUNC) || rights.contains(Rights::FD_WRITE) {
            return Err(Errno::Rofs.into());
        }
        if self.descriptors.len() >= MAX_HANDLES {
            return Err(Errno::Mfile.into());
        }
        let path = self.memory.as_cow_str(GuestPtr::new((path, length)))?;
        let node = self.files.open(self.node, &path, how.contains(Oflags::DIRECTORY))?;
        let mut fd = ROOT_FD + 1;
        for (&taken, _) in self.descriptors.range(fd..) {
            fd += u32::from(taken == fd);
        }
        self.descriptors.insert(fd, Open { node, position: 0 });
        self.put(out, fd)
    }

    fn fd_close(&mut self) -> Outcome {
        self.descriptors.remove(&self.fd);
        Ok(())
    }

    /// C's `freopen` uses this, to read a file as its standard input for example.
    fn fd_renumber(&mut self, to: u32) -> Outcome {
        if to >= ROOT_FD && !self.descriptors.contains_key(&to) {
            return Err(Errno::Badf.into());
        }
        self.descriptors.remove(&self.fd);
        self.descriptors.insert(to, Open { node: self.node, position: self.position });
        Ok(())
    }

    fn fd_read(&mut self, buffers: u32, count: u32, out: u32) -> Outcome {
        let read = self.read(buffers, count, self.position)?;
        self.move_to(self.position + u64::from(read));
        self.put(out, read)
    }

    fn fd_pread(&mut self, buffers: u32, count: u32, offset: u64, out: u32) -> Outcome {
        let read = self.read(buffers, count, offset)?;
        self.put(out, read)
    }

    fn fd_seek(&mut self, offset: i64, whence: i32, out: u32) -> Outcome {
        let from = match Whence::try_from(whence)? {
            Whence::Set => 0,
            Whence::Cur => self.position,
            Whence::End => self.files.size(self.node),
        };
        let position = from.checked_add_signed(offset).filter(|&position| i64::try_from(position).is_ok());
        self.move_to(position.ok_or(Errno::Inval)?);
        self.fd_tell(out)
    }

    fn fd_tell(&mut self, out: u32) -> Outcome {
        self.put(out, self.position)
    }

    /// Cookie 0 is `.` and 1 is `..`. The others are positions in the listing, plus 2.
    fn fd_readdir(&mut self, buffer: u32, length: u32, mut cookie: u64, out: u32) -> Outcome {
        if self.files.is_file(self.node) {
            return Err(Errno::Notdir.into());
        }
        let mut listing = Vec::new();
        while listing.len() < length as usize {
            let (name, node, next) = match cookie {
                0 => (".", self.node, 1),
                1 => ("..", self.node, 2),
                _ => match self.files.entry(self.node, cookie as usize - 2) {
                    Some(entry) => (entry.name, entry.node, entry.next as u64 + 2),
                    None => break,
                },
            };
            // A `dirent`, and then the name.
            listing.extend(next.to_le_bytes());
            listing.extend(self.files.inode(node).to_le_bytes());
            listing.extend((name.len() as u32).to_le_bytes());
            listing.extend([self.type_of(node) as u8, 0, 0, 0]);
            listing.extend(name.as_bytes());
            cookie = next;
        }
        // A full buffer tells the guest to ask again, from the entry that was cut.
        listing.truncate(length as usize);
        self.put_bytes(buffer, &listing)?;
        self.put(out, listing.len() as u32)
    }

    fn fd_fdstat_get(&mut self, out: u32) -> Outcome {
        let stat = Fdstat {
            fs_filetype: self.type_of(self.node),
            fs_flags: Fdflags::empty(),
            fs_rights_base: Rights::all() - Rights::FD_WRITE,
            // C's `open` asks only for rights that are listed here. If the right to write were missing, opening a file
            // for writing would seem to succeed.
            fs_rights_inheriting: Rights::all(),
        };
        self.put(out, stat)
    }

    fn fd_filestat_get(&mut self, out: u32) -> Outcome {
        self.put_stat(out, self.node)
    }

    fn path_filestat_get(&mut self, _lookup: u32, path: u32, length: u32, out: u32) -> Outcome {
        self.put_stat(out, self.find(path, length)?)
    }

    /// Nothing is a symbolic link.
    fn path_readlink(&mut self, path: u32, length: u32, _buffer: u32, _capacity: u32, _out: u32) -> Outcome {
        self.find(path, length).and(Err(Errno::Inval.into()))
    }

    fn fd_advise(&mut self, _offset: u64, _length: u64, _advice: u32) -> Outcome {
        Ok(())
    }

    /// None of the flags changes how a file is read.
    fn fd_fdstat_set_flags(&mut self, _flags: u32) -> Outcome {
        Ok(())
    }
}

impl Call<'_> {
    fn check_preopened(&self) -> Outcome {
        if (self.fd, self.node) == (ROOT_FD, self.files.root()) { Ok(()) } else { Err(Errno::Badf.into()) }
    }

    fn find(&self, path: u32, length: u32) -> Outcome<Node> {
        Ok(self.files.find(self.node, &self.memory.as_cow_str(GuestPtr::new((path, length)))?)?)
    }

    fn move_to(&mut self, position: u64) {
        self.position = position;
        self.descriptors.insert(self.fd, Open { node: self.node, position });
    }

    /// Reads into the first of the guest's buffers that is not empty, and returns how many bytes that was.
    fn read(&mut self, buffers: u32, count: u32, offset: u64) -> Outcome<u32> {
        for buffer in GuestPtr::<[Iovec]>::new((buffers, count)).iter() {
            let Iovec { buf, buf_len } = self.memory.read(buffer?)?;
            if buf_len > 0 {
                let bytes = self.files.read(self.node, offset, buf_len.into())?;
                return self.put_bytes(buf.offset(), &bytes).map(|()| bytes.len() as u32);
            }
        }
        Ok(0)
    }

    fn type_of(&self, node: Node) -> Filetype {
        if self.files.is_file(node) { Filetype::RegularFile } else { Filetype::Directory }
    }

    fn put_stat(&mut self, address: u32, node: Node) -> Outcome {
        let (ino, filetype, size) = (self.files.inode(node), self.type_of(node), self.files.size(node));
        self.put(address, Filestat { dev: 1, ino, filetype, nlink: 1, size, atim: 0, mtim: 0, ctim: 0 })
    }

    fn put(&mut self, address: u32, value: impl GuestType) -> Outcome {
        Ok(self.memory.write(GuestPtr::new(address), value)?)
    }

    fn put_bytes(&mut self, address: u32, bytes: &[u8]) -> Outcome {
        Ok(self.memory.copy_from_slice(bytes, GuestPtr::new((address, bytes.len() as u32)))?)
    }
}
