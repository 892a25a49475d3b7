//! Emulates two system calls that take a path, for the cases where the path only names a descriptor that is already
//! open.
//!
//! wasmtime maps compiled code only from a path, and glibc asks for an open file's size with an empty path. A filter
//! cannot read a path, so it could only allow these calls for every file of the machine. Instead it turns them into a
//! signal, whose handler makes a call that is allowed, as Chromium's sandbox does:
//!
//! | The call | Becomes |
//! |---|---|
//! | `openat(_, "/proc/self/fd/N", …)` | `fcntl(N, F_DUPFD_CLOEXEC)` |
//! | `newfstatat(N, "", …, AT_EMPTY_PATH)` | `fstat(N, …)` |
//! | Either, with any other path | `EACCES` |

use std::ffi::{CStr, c_char, c_int, c_long, c_void};

use anyhow::{Result, ensure};
use seccompiler::SeccompAction;

use super::filter;

pub const PREFIX: &str = "/proc/self/fd/";

pub fn install() -> Result<()> {
    // SAFETY: zeros are a valid `sigaction`, and the handler has the signature that `SA_SIGINFO` calls for. `mallopt` takes
    // only numbers.
    let is_installed = unsafe {
        // Use one malloc arena. To tune further arenas glibc opens a file, sometimes with signals blocked, and `SIGSYS`
        // would then be fatal.
        #[cfg(target_env = "gnu")]
        libc::mallopt(libc::M_ARENA_MAX, 1);
        let mut action: libc::sigaction = std::mem::zeroed();
        (action.sa_sigaction, action.sa_flags) = (handle as *const () as usize, libc::SA_SIGINFO);
        libc::sigaction(libc::SIGSYS, &action, std::ptr::null_mut()) == 0
    };
    ensure!(is_installed, std::io::Error::last_os_error());
    let rules = [libc::SYS_openat, libc::SYS_newfstatat].map(|call| (call, Vec::new()));
    filter::apply(rules.into(), SeccompAction::Trap, SeccompAction::Allow)
}

extern "C" fn handle(_signal: c_int, _info: *mut libc::siginfo_t, context: *mut c_void) {
    // SAFETY: the kernel passes the context of the interrupted thread, which is this one, and nothing else refers to it.
    let registers = Registers(unsafe { &mut (*context.cast::<libc::ucontext_t>()).uc_mcontext });
    let (call, [descriptor, path, buffer]) = registers.call();
    // SAFETY: the second argument of both calls is a C string. Only the standard library passes a null path, and only
    // to `statx`, which is not trapped.
    let path = unsafe { CStr::from_ptr(path as *const c_char) }.to_str().unwrap_or("?");
    let named = path.strip_prefix(PREFIX).and_then(|number| number.parse::<c_long>().ok());
    // SAFETY: `fcntl` gets only numbers, and `fstat` the buffer that its caller gave for the same purpose.
    let result = unsafe {
        match (call, named) {
            (libc::SYS_openat, Some(named)) => {
                libc::syscall(libc::SYS_fcntl, named, libc::F_DUPFD_CLOEXEC, 0)
            }
            (libc::SYS_newfstatat, _) if path.is_empty() => {
                libc::syscall(libc::SYS_fstat, descriptor, buffer)
            }
            _ => -1,
        }
    };
    registers.set_result(if result < 0 { -c_long::from(libc::EACCES) } else { result });
}

/// The registers of a thread that is making a system call.
struct Registers<'a>(&'a mut libc::mcontext_t);

#[cfg(target_arch = "x86_64")]
impl Registers<'_> {
    /// The call's number, and its first arguments.
    fn call(&self) -> (c_long, [c_long; 3]) {
        let get = |register: c_int| self.0.gregs[register as usize];
        (get(libc::REG_RAX), [libc::REG_RDI, libc::REG_RSI, libc::REG_RDX].map(get))
    }

    fn set_result(self, result: c_long) {
        self.0.gregs[libc::REG_RAX as usize] = result;
    }
}

#[cfg(target_arch = "aarch64")]
impl Registers<'_> {
    /// The call's number, and its first arguments.
    fn call(&self) -> (c_long, [c_long; 3]) {
        let get = |register: usize| self.0.regs[register] as c_long;
        (get(8), [0, 1, 2].map(get))
    }

    fn set_result(self, result: c_long) {
        self.0.regs[0] = result as u64;
    }
}
