//! Cuts a runner off from its machine, before it sees anything of a tenant's. None of it needs root, or can be undone.
//!
//! | Step | Stops |
//! |---|---|
//! | [`detach`] | Descriptors that the worker inherited, core dumps, and outliving the worker |
//! | Dropping capabilities | What root could still do through the calls that are allowed |
//! | Landlock, if the kernel has it | Opening any file, TCP, and signals and tracing, should the filter have a gap |
//! | A seccomp filter | Every system call but those that compute, and that use what the process holds already |

mod by_descriptor;
mod filter;

use std::os::fd::{FromRawFd, OwnedFd, RawFd};

use anyhow::{Context, Result};
use landlock::{ABI, Access, AccessFs, AccessNet, Ruleset, RulesetAttr, RulesetStatus, Scope};
use rustix::process::{Resource, Rlimit, Signal, set_parent_process_death_signal, setrlimit};
use rustix::thread::{CapabilitySet, CapabilitySets, set_capabilities};
use shufflebox_protocol::work::Confinement;

/// The newest version of Landlock whose rights are denied. An older kernel denies the rights that it knows.
const LANDLOCK_ABI: ABI = ABI::V6;

/// Closes every descriptor but the standard streams, and makes the process die with the worker and ignore `SIGTERM`,
/// `SIGINT` and `SIGHUP`.
pub fn detach() -> Result<()> {
    // If the worker has died already, the runner finds its stdin closed.
    set_parent_process_death_signal(Some(Signal::KILL))?;
    // A terminal and systemd signal all of a worker's processes, but a worker that drains still needs its runners.
    for signal in [libc::SIGHUP, libc::SIGINT, libc::SIGTERM] {
        // SAFETY: ignoring a signal installs no handler.
        unsafe { libc::signal(signal, libc::SIG_IGN) };
    }
    setrlimit(Resource::Core, Rlimit { current: Some(0), maximum: Some(0) })?;

    let names = std::fs::read_dir("/proc/self/fd").context("cannot list /proc/self/fd")?;
    let open: Vec<RawFd> = names.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok()).collect();
    // The listing had a descriptor of its own, which is closed by now.
    for inherited in open.into_iter().filter(|&fd| fd > 2 && std::fs::read_link(path_of(fd)).is_ok()) {
        // SAFETY: it is open, and nothing in this process owns it, since the process has opened nothing itself.
        drop(unsafe { OwnedFd::from_raw_fd(inherited) });
    }
    Ok(())
}

/// A path for an open descriptor, for libraries that take only paths. It works whether or not the process is confined.
pub fn path_of(descriptor: RawFd) -> String {
    format!("{}{descriptor}", by_descriptor::PREFIX)
}

/// Confines this thread and the threads that it starts later, so it must be the process's only thread.
pub fn confine() -> Result<Confinement> {
    let none = CapabilitySet::empty();
    set_capabilities(None, CapabilitySets { effective: none, permitted: none, inheritable: none })
        .context("cannot drop capabilities")?;
    let landlock = deny_all_with_landlock().context("cannot use Landlock")?;
    by_descriptor::install().and_then(|()| filter::install()).context("cannot install a seccomp filter")?;
    Ok(if landlock == RulesetStatus::NotEnforced {
        Confinement::Seccomp
    } else {
        Confinement::SeccompAndLandlock
    })
}

fn deny_all_with_landlock() -> Result<RulesetStatus> {
    let ruleset = Ruleset::default()
        .handle_access(AccessFs::from_all(LANDLOCK_ABI))?
        .handle_access(AccessNet::from_all(LANDLOCK_ABI))?
        .scope(Scope::from_all(LANDLOCK_ABI))?;
    Ok(ruleset.create()?.restrict_self()?.ruleset)
}
