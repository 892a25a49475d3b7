//! A coordinator or a worker, and the things that can happen to one.

use std::fs;
use std::path::{Path, PathBuf};

use rustix::process::Signal;

use crate::{Cmd, Outcome, Running, wait_for};

/// A coordinator or worker process that can be killed, frozen and restarted on the same data folder.
///
/// Dropping it kills the process, and in a failed test prints the end of its log.
pub struct Server {
    command: Cmd,
    process: Running,
    url: String,
    data_dir: PathBuf,
    earlier_logs: String,
}

impl Server {
    /// Adds `--data-dir`, and waits until the server prints its URL.
    pub fn start(command: Cmd, data_dir: PathBuf) -> Self {
        let command = command.arg("--data-dir").arg(&data_dir);
        let mut process = command.spawn();
        let url = printed_url(&mut process);
        Self { command, process, url, data_dir, earlier_logs: String::new() }
    }

    /// The URL that it printed when it last started, with no slash at the end.
    pub fn url(&self) -> &str {
        &self.url
    }

    /// The folder that it was given as `--data-dir`.
    pub fn data_dir(&self) -> &Path {
        &self.data_dir
    }

    /// The id of the current process, which changes with each restart.
    pub fn pid(&self) -> u32 {
        self.process.pid()
    }

    /// What it has logged, before restarts too.
    pub fn log(&self) -> String {
        self.earlier_logs.clone() + &self.process.stderr()
    }

    /// Whether it has yet to exit. A frozen server counts as running.
    pub fn is_running(&mut self) -> bool {
        self.process.is_running()
    }

    /// The ids of its runners' processes.
    pub fn runners(&self) -> Vec<u32> {
        children(self.pid())
    }

    /// Its peak resident memory plus that of each of its current runners, in bytes.
    pub fn peak_memory(&self) -> u64 {
        self.runners().into_iter().chain([self.pid()]).filter_map(peak_memory).sum()
    }

    /// `kill -9`, and waits until it is gone.
    pub fn kill(&mut self) {
        self.process.kill();
    }

    /// Sends SIGTERM, and does not wait.
    pub fn terminate(&mut self) {
        self.process.signal(Signal::TERM);
    }

    /// Waits until it ends by itself.
    pub fn wait_for_exit(&mut self) -> Outcome {
        self.process.wait()
    }

    /// Sends SIGSTOP, so that it keeps its connections open and answers nothing.
    pub fn freeze(&mut self) {
        self.process.signal(Signal::STOP);
    }

    /// Sends SIGCONT.
    pub fn thaw(&mut self) {
        self.process.signal(Signal::CONT);
    }

    /// Kills it if it still runs, and starts it on the same data folder.
    pub fn restart(&mut self) {
        self.restart_with(|command| command);
    }

    /// Restarts it with a changed command, which later restarts keep. A flag that is given again replaces its earlier value.
    pub fn restart_with(&mut self, change: impl FnOnce(Cmd) -> Cmd) {
        self.kill();
        self.earlier_logs = self.log();
        self.command = change(self.command.clone());
        self.process = self.command.spawn();
        self.url = printed_url(&mut self.process);
    }

    /// Makes it listen on the same address after a restart.
    pub(crate) fn keep_address(&mut self) {
        let (_, address) = self.url.split_once("://").unwrap();
        self.command = self.command.clone().args(["--listen", address]);
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let log = self.log();
            let lines: Vec<&str> = log.lines().collect();
            let last = lines[lines.len().saturating_sub(40)..].join("\n");
            eprintln!("--- the log of {} ends:\n{last}", self.data_dir.display());
        }
    }
}

/// The ids of the processes that a process has started, and that have not been waited for.
pub fn children(pid: u32) -> Vec<u32> {
    let names =
        fs::read_dir("/proc").unwrap().flatten().filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    names.filter(|&other| status_field(other, "PPid:") == Some(pid.into())).collect()
}

/// The most memory that a process has had resident, in bytes. None once it has ended.
pub fn peak_memory(pid: u32) -> Option<u64> {
    status_field(pid, "VmHWM:").map(|kib| kib << 10)
}

/// A number in a process's `/proc/PID/status`.
pub fn status_field(pid: u32, name: &str) -> Option<u64> {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
    status.lines().find_map(|line| line.strip_prefix(name))?.trim_end_matches("kB").trim().parse().ok()
}

fn printed_url(process: &mut Running) -> String {
    wait_for("a server to start", || {
        let url = process.stdout().split_once('\n').map(|(url, _)| url.trim_end_matches('/').to_owned());
        assert!(url.is_some() || process.is_running(), "a server did not start:\n{}", process.stderr());
        url
    })
}
