//! What a runner is using, as the kernel counts it.

use std::time::Duration;

/// A process's use of its machine at one moment.
pub struct Usage {
    /// The bytes that only it holds. Mapped files are left out, since the system can take them back.
    pub memory: u64,
    pub threads: u64,
    pub cpu_time: Duration,
}

impl Usage {
    /// None if the process, or its first thread, has ended.
    pub fn of(pid: u32) -> Option<Self> {
        let read = |file| std::fs::read(format!("/proc/{pid}/{file}")).ok();
        let (status, stat) = (read("status")?, read("stat")?);
        // A process can set its own name, so the name must not confuse the parsing. `status` escapes line breaks in it,
        // and in `stat` it ends at the last `)`.
        let (status, stat) = (String::from_utf8_lossy(&status), String::from_utf8_lossy(&stat));
        let field = |name| -> Option<u64> {
            status
                .lines()
                .find_map(|line| line.strip_prefix(name))?
                .trim_end_matches("kB")
                .trim()
                .parse()
                .ok()
        };
        let user_and_system = stat.rsplit_once(')')?.1.split_whitespace().skip(11).take(2);
        let ticks: u64 = user_and_system.filter_map(|ticks| ticks.parse::<u64>().ok()).sum();
        Some(Self {
            memory: (field("RssAnon:")? + field("VmSwap:").unwrap_or(0) + field("VmPTE:").unwrap_or(0)) << 10,
            threads: field("Threads:")?,
            cpu_time: Duration::from_millis(ticks * 1000 / rustix::param::clock_ticks_per_second()),
        })
    }
}
