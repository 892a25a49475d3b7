//! One call of the `shufflebox` command.

use std::ffi::{OsStr, OsString};
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};
use serde::de::DeserializeOwned;
use tempfile::NamedTempFile;

use crate::PATIENCE;

/// A call of the binary under test, with a cache of compiled code that all tests share.
pub fn shufflebox(args: impl IntoIterator<Item: AsRef<OsStr>>) -> Cmd {
    Cmd::program(xtask::examples::binary()).env("SHUFFLEBOX_WORKER_CACHE_DIR", shared_cache()).args(args)
}

/// `shufflebox run JOB --input INPUT --output OUTPUT`
pub fn run(job: impl AsRef<Path>, input: impl AsRef<Path>, output: impl AsRef<Path>) -> Cmd {
    let command = shufflebox(["run"]).arg(job.as_ref());
    command.arg("--input").arg(input.as_ref()).arg("--output").arg(output.as_ref())
}

/// The folder of compiled code that tests share, as a user's runs do.
pub(crate) fn shared_cache() -> PathBuf {
    xtask::shell::target_dir().join("test-cache")
}

/// A command line with its environment, which can be cloned and run any number of times.
#[derive(Clone, Debug)]
#[must_use]
pub struct Cmd {
    words: Vec<OsString>,
    env: Vec<(OsString, OsString)>,
    dir: Option<PathBuf>,
    patience: Duration,
}

impl Cmd {
    /// A call of any other program than `shufflebox`.
    pub fn program(program: impl AsRef<OsStr>) -> Self {
        Self { words: vec![program.as_ref().into()], env: Vec::new(), dir: None, patience: PATIENCE }
    }

    /// Appends one argument, which no shell expands.
    pub fn arg(self, arg: impl AsRef<OsStr>) -> Self {
        self.args([arg])
    }

    /// Appends several arguments.
    pub fn args(mut self, args: impl IntoIterator<Item: AsRef<OsStr>>) -> Self {
        self.words.extend(args.into_iter().map(|arg| arg.as_ref().into()));
        self
    }

    /// Sets a variable. The test's own `SHUFFLEBOX_*`, `AWS_*` and `HADOOP_*` are not inherited.
    pub fn env(mut self, name: impl AsRef<OsStr>, value: impl AsRef<OsStr>) -> Self {
        self.env.push((name.as_ref().into(), value.as_ref().into()));
        self
    }

    /// Sets the working folder.
    pub fn dir(self, dir: impl AsRef<Path>) -> Self {
        Self { dir: Some(dir.as_ref().into()), ..self }
    }

    /// Sets how long it may run, for a stress test that needs more than [`PATIENCE`].
    pub fn patience(self, patience: Duration) -> Self {
        Self { patience, ..self }
    }

    /// Runs it through a program that execs it, such as `prlimit --nofile=256` or `ip netns exec NAME`.
    pub fn under(mut self, wrapper: impl IntoIterator<Item: AsRef<OsStr>>) -> Self {
        self.words.splice(..0, wrapper.into_iter().map(|word| word.as_ref().into()));
        self
    }

    /// Starts it with no stdin, and does not wait.
    pub fn spawn(&self) -> Running {
        let mut command = Command::new(&self.words[0]);
        // No test may reach the cluster or the stores of whoever runs it.
        for (name, _) in std::env::vars_os() {
            let text = name.to_string_lossy();
            let ours = text.starts_with("SHUFFLEBOX_") && text != "SHUFFLEBOX_CACHE_DIR";
            if ours || text.starts_with("AWS_") || text.starts_with("HADOOP_") {
                command.env_remove(&name);
            }
        }
        command.args(&self.words[1..]).envs(self.env.iter().map(|(name, value)| (name, value)));
        if let Some(dir) = &self.dir {
            command.current_dir(dir);
        }
        // Output goes to files, because a pipe that nobody reads would block the process.
        let (stdout, stderr) = (NamedTempFile::new().unwrap(), NamedTempFile::new().unwrap());
        command.stdin(Stdio::null()).stdout(stdout.reopen().unwrap()).stderr(stderr.reopen().unwrap());
        let shown = self.words.join(OsStr::new(" ")).to_string_lossy().into_owned();
        let child = command.spawn().unwrap_or_else(|error| panic!("cannot start `{shown}`: {error}"));
        Running { shown, child, stdout, stderr, patience: self.patience }
    }

    /// Runs it to its end, and asserts nothing about the exit status.
    #[track_caller]
    pub fn outcome(&self) -> Outcome {
        self.spawn().wait()
    }

    /// Runs it to its end, and asserts exit status 0.
    #[track_caller]
    pub fn ok(&self) -> Outcome {
        self.outcome().exited_with(0)
    }

    /// Asserts exit status 1, with `text` on stderr.
    #[track_caller]
    pub fn fails(&self, text: &str) -> Outcome {
        self.outcome().exited_with(1).saying(text)
    }

    /// Adds `--json`, and reads the answer of a command that succeeds.
    #[track_caller]
    pub fn json<T: DeserializeOwned>(self) -> T {
        self.arg("--json").ok().json()
    }
}

/// A process, which is killed when this is dropped.
pub struct Running {
    shown: String,
    child: Child,
    stdout: NamedTempFile,
    stderr: NamedTempFile,
    patience: Duration,
}

impl Running {
    /// Its process id. A wrapper that execs the program keeps the same one.
    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// Sends a signal, unless it has ended.
    pub fn signal(&mut self, signal: Signal) {
        // Once it has been waited for, its id may be another process's.
        if self.is_running() {
            kill_process(Pid::from_child(&self.child), signal).unwrap();
        }
    }

    /// Sends SIGKILL, and waits until it is gone.
    pub fn kill(&mut self) {
        self.signal(Signal::KILL);
        self.wait();
    }

    /// Whether it has yet to exit. A frozen process counts as running.
    pub fn is_running(&mut self) -> bool {
        self.child.try_wait().unwrap().is_none()
    }

    /// What it has printed on stdout so far.
    pub fn stdout(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.stdout).unwrap()).into()
    }

    /// What it has printed on stderr so far.
    pub fn stderr(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.stderr).unwrap()).into()
    }

    /// Waits for it to end, and panics if that takes longer than its patience.
    #[track_caller]
    pub fn wait(&mut self) -> Outcome {
        let start = Instant::now();
        while self.is_running() {
            assert!(start.elapsed() < self.patience, "`{}` hangs:\n{}", self.shown, self.stderr());
            std::thread::sleep(Duration::from_millis(5));
        }
        let code = self.child.wait().unwrap().code();
        Outcome { shown: self.shown.clone(), code, stdout: self.stdout(), stderr: self.stderr() }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// The exit status and output of a process that has ended.
#[derive(Clone, Debug)]
pub struct Outcome {
    shown: String,
    /// The exit status, or none if a signal ended it.
    pub code: Option<i32>,
    /// All of its stdout, with bytes that are not UTF-8 replaced.
    pub stdout: String,
    /// All of its stderr, with bytes that are not UTF-8 replaced.
    pub stderr: String,
}

impl Outcome {
    /// Asserts the exit status, and shows the output if it is another.
    #[track_caller]
    pub fn exited_with(self, code: i32) -> Self {
        assert_eq!(self.code, Some(code), "`{}`:\n{}{}", self.shown, self.stdout, self.stderr);
        self
    }

    /// Asserts that stderr holds `text`.
    #[track_caller]
    pub fn saying(self, text: &str) -> Self {
        assert!(self.stderr.contains(text), "`{}` did not say {text:?}:\n{}", self.shown, self.stderr);
        self
    }

    /// Stdout without its line end: an id, a token or a path.
    pub fn line(&self) -> String {
        self.stdout.trim_end().into()
    }

    /// Parses stdout as one JSON value.
    #[track_caller]
    pub fn json<T: DeserializeOwned>(&self) -> T {
        match serde_json::from_str(&self.stdout) {
            Ok(value) => value,
            Err(error) => panic!("`{}`: {error}:\n{}", self.shown, self.stdout),
        }
    }
}
