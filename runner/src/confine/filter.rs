//! The system calls that a runner may make. Any other fails with `ENOSYS`, on which libraries fall back to older calls.

use std::collections::BTreeMap;

use anyhow::Result;
use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter, SeccompRule,
};

/// The system calls that are allowed with any arguments.
#[rustfmt::skip]
const ALWAYS: &[libc::c_long] = &[
    // Descriptors that the worker has handed over.
    libc::SYS_read, libc::SYS_pread64, libc::SYS_write, libc::SYS_writev, libc::SYS_lseek, libc::SYS_fstat,
    libc::SYS_fadvise64, libc::SYS_close, libc::SYS_recvmsg, libc::SYS_recvfrom, libc::SYS_sendto,
    // Memory.
    libc::SYS_brk, libc::SYS_munmap, libc::SYS_mremap, libc::SYS_mprotect, libc::SYS_madvise, libc::SYS_membarrier,
    // Its own threads.
    libc::SYS_futex, libc::SYS_sched_yield, libc::SYS_set_robust_list, libc::SYS_rseq, libc::SYS_getpid,
    libc::SYS_gettid, libc::SYS_exit, libc::SYS_exit_group,
    // Signals, by which wasmtime learns of traps.
    libc::SYS_rt_sigaction, libc::SYS_rt_sigprocmask, libc::SYS_rt_sigreturn, libc::SYS_sigaltstack,
    libc::SYS_restart_syscall,
    // Time, and seeds for hash tables.
    libc::SYS_clock_gettime, libc::SYS_clock_nanosleep, libc::SYS_nanosleep, libc::SYS_getrandom,
];

/// The rules for each system call. A call matches if its arguments meet any one rule, or if it has no rules.
pub type Rules = BTreeMap<libc::c_long, Vec<SeccompRule>>;

/// Installs the allowlist. It forbids installing further filters, so it must come last.
pub fn install() -> Result<()> {
    use SeccompCmpOp::{Eq, MaskedEq};
    let has = |index, flag: libc::c_int| argument(index, MaskedEq(flag as u64), flag);
    let lacks = |index, flag: libc::c_int| argument(index, MaskedEq(flag as u64), 0);
    let mut rules: Rules = ALWAYS.iter().map(|&call| (call, Vec::new())).collect();
    rules.extend([
        // Threads, and no processes.
        (libc::SYS_clone, vec![has(0, libc::CLONE_THREAD)?]),
        // Memory that is both shared and anonymous could be held without being counted.
        (libc::SYS_mmap, vec![lacks(3, libc::MAP_SHARED)?, lacks(3, libc::MAP_ANONYMOUS)?]),
        // Other `fcntl` commands could send signals or lock files.
        (libc::SYS_fcntl, vec![argument(1, Eq, libc::F_GETFD)?, argument(1, Eq, libc::F_DUPFD_CLOEXEC)?]),
        // `abort` signals the process itself.
        (libc::SYS_tgkill, vec![argument(0, Eq, rustix::process::getpid().as_raw_nonzero().get())?]),
        (libc::SYS_prctl, vec![argument(0, Eq, libc::PR_SET_NAME)?]),
        (libc::SYS_sched_getaffinity, vec![argument(0, Eq, 0)?]),
    ]);
    apply(rules, SeccompAction::Allow, SeccompAction::Errno(libc::ENOSYS as u32))
}

/// The rule that compares one `int` argument with a value.
pub fn argument(index: u8, comparison: SeccompCmpOp, value: libc::c_int) -> Result<SeccompRule> {
    let condition = SeccompCondition::new(index, SeccompCmpArgLen::Dword, comparison, (value as u32).into())?;
    Ok(SeccompRule::new(vec![condition])?)
}

/// Installs a filter. The filter also kills the process if it makes a system call of another architecture.
pub fn apply(rules: Rules, if_matched: SeccompAction, otherwise: SeccompAction) -> Result<()> {
    let filter = SeccompFilter::new(rules, otherwise, if_matched, std::env::consts::ARCH.try_into()?)?;
    Ok(seccompiler::apply_filter(&BpfProgram::try_from(filter)?)?)
}
