//! A coordinator and workers, each a process with a folder of its own.

use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU32, Ordering};

use shufflebox_protocol::api::{JobStatus, WorkerStatus};
use shufflebox_protocol::client::Client;
use shufflebox_protocol::secret::Secret;

use crate::command::shared_cache;
use crate::{Cmd, Output, Scratch, Server, block_on, shufflebox, wait_for, wait_until};

/// A function that adds flags, variables or a wrapper to a server's command.
type Change = Box<dyn Fn(Cmd) -> Cmd + Send + Sync>;

/// The settings of a [`Cluster`] that has not started yet.
#[must_use]
pub struct ClusterBuilder {
    workers: usize,
    standbys: usize,
    journal: Option<String>,
    config: Option<String>,
    ca: Option<PathBuf>,
    shared_cache: bool,
    coordinator: Change,
    worker: Change,
}

impl ClusterBuilder {
    /// Sets how many workers start with the coordinator.
    pub fn workers(self, workers: usize) -> Self {
        Self { workers, ..self }
    }

    /// Keeps the journal in the database with this URL.
    pub fn journal(self, url: String) -> Self {
        Self { journal: Some(url), ..self }
    }

    /// Sets how many more coordinators start on that journal.
    pub fn standbys(self, standbys: usize) -> Self {
        Self { standbys, ..self }
    }

    /// The text of the coordinator's `--config` file.
    pub fn config(self, toml: impl Into<String>) -> Self {
        Self { config: Some(toml.into()), ..self }
    }

    /// The certificate authority that workers, commands and clients trust.
    pub fn ca(self, pem_file: impl Into<PathBuf>) -> Self {
        Self { ca: Some(pem_file.into()), ..self }
    }

    /// Lets workers use the compiled code of other tests, which saves seconds with Python and JavaScript.
    pub fn shared_cache(self) -> Self {
        Self { shared_cache: true, ..self }
    }

    /// Changes the coordinator's command. A flag that is given again replaces its earlier value.
    pub fn coordinator(self, change: impl Fn(Cmd) -> Cmd + Send + Sync + 'static) -> Self {
        Self { coordinator: Box::new(change), ..self }
    }

    /// Changes every worker's command, which by default gives it one core and 2 GiB.
    pub fn worker(self, change: impl Fn(Cmd) -> Cmd + Send + Sync + 'static) -> Self {
        Self { worker: Box::new(change), ..self }
    }

    /// Starts the servers, and returns once all the workers have joined.
    pub fn start(self) -> Cluster {
        let scratch = Scratch::new();
        let (admin_token, join_token) = (Secret::random(), Secret::random());
        let tokens = [admin_token.expose(), join_token.expose()];
        let coordinator = self.start_coordinator(&scratch, tokens, |command| command);
        let mut cluster = Cluster {
            coordinator,
            standbys: Vec::new(),
            workers: Vec::new(),
            admin_token: admin_token.expose().into(),
            join_token: join_token.expose().into(),
            scratch,
            downloads: AtomicU32::new(0),
            settings: self,
        };
        for _ in 0..cluster.settings.standbys {
            cluster.add_standby(|command| command);
        }
        for _ in 0..cluster.settings.workers {
            cluster.add_worker(|command| command);
        }
        cluster
    }

    fn start_coordinator(
        &self,
        scratch: &Scratch,
        [admin, join]: [&str; 2],
        change: impl FnOnce(Cmd) -> Cmd,
    ) -> Server {
        // On an address of its own, no other socket takes the port while the coordinator restarts.
        let address = format!("{}:0", crate::own_loopback_ip());
        let mut command = shufflebox(["coordinator", "--listen", &address])
            .args(self.journal.iter().flat_map(|url| ["--journal", url]))
            .env("SHUFFLEBOX_ADMIN_TOKEN", admin)
            .env("SHUFFLEBOX_JOIN_TOKEN", join);
        if let Some(config) = &self.config {
            command = command.arg("--config").arg(scratch.write("config.toml", config));
        }
        let mut coordinator = Server::start(change((self.coordinator)(command)), scratch.join("coordinator"));
        coordinator.keep_address();
        coordinator
    }
}

/// A coordinator and its workers, on loopback. Dropping it kills every process and removes every folder.
pub struct Cluster {
    /// Every worker that was started, in order, including those that have ended.
    pub workers: Vec<Server>,
    /// The coordinator, which keeps its address when it is restarted.
    pub coordinator: Server,
    /// The other coordinators. They start as standbys, but one may lead later.
    pub standbys: Vec<Server>,
    /// The token that `command` and `client` use.
    pub admin_token: String,
    /// The token that workers join with.
    pub join_token: String,
    /// The folder that holds the servers' data folders. Tests keep their own files there too.
    pub scratch: Scratch,
    downloads: AtomicU32,
    settings: ClusterBuilder,
}

impl Cluster {
    /// Starts a cluster with default settings and this many workers.
    pub fn start(workers: usize) -> Self {
        Self::builder().workers(workers).start()
    }

    /// Begins with one worker and default settings.
    pub fn builder() -> ClusterBuilder {
        let unchanged = || Box::new(|command| command);
        let (coordinator, worker) = (unchanged(), unchanged());
        ClusterBuilder {
            workers: 1,
            standbys: 0,
            journal: None,
            config: None,
            ca: None,
            shared_cache: false,
            coordinator,
            worker,
        }
    }

    /// The coordinator's URL, with no slash at the end.
    pub fn url(&self) -> &str {
        self.coordinator.url()
    }

    /// The URLs of all coordinators, as commands and workers get them.
    pub fn urls(&self) -> String {
        Vec::from_iter([&self.coordinator].into_iter().chain(&self.standbys).map(Server::url)).join(",")
    }

    /// Starts one more coordinator, on the same journal and data folder.
    pub fn add_standby(&mut self, change: impl FnOnce(Cmd) -> Cmd) {
        let tokens = [self.admin_token.as_str(), &self.join_token];
        self.standbys.push(self.settings.start_coordinator(&self.scratch, tokens, change));
    }

    /// Waits until one of the coordinators leads. None of them may be frozen.
    pub fn leader(&mut self) -> &mut Server {
        let client = self.client();
        let leads = |server: &&mut Server| {
            let probe = client.http().get(format!("{}/leader", server.url()));
            block_on(async { probe.send().await }).is_ok_and(|response| response.status().is_success())
        };
        let mut all = Vec::from_iter([&mut self.coordinator].into_iter().chain(&mut self.standbys));
        let index = wait_for("a leader", || all.iter().position(leads));
        all.swap_remove(index)
    }

    /// Starts one more worker, in the folder `worker-N` of `scratch`, and waits until it has joined.
    pub fn add_worker(&mut self, change: impl FnOnce(Cmd) -> Cmd) -> &mut Server {
        let data_dir = self.scratch.join(format!("worker-{}", self.workers.len()));
        let cache = if self.settings.shared_cache { shared_cache() } else { data_dir.join("cache") };
        let command = self
            .trusting(shufflebox([
                "worker",
                "--coordinator",
                &self.urls(),
                "--cores",
                "1",
                "--total-memory",
                "2GiB",
            ]))
            .env("SHUFFLEBOX_JOIN_TOKEN", &self.join_token)
            .env("SHUFFLEBOX_WORKER_CACHE_DIR", cache);
        let worker = Server::start(change((self.settings.worker)(command)), data_dir);
        wait_until("a worker to join", || {
            self.worker_statuses().iter().any(|status| status.url.trim_end_matches('/') == worker.url())
        });
        self.workers.push_mut(worker)
    }

    /// The workers as the coordinator sees them.
    pub fn worker_statuses(&self) -> Vec<WorkerStatus> {
        self.command(["workers"]).json()
    }

    /// A `shufflebox` command with the admin's token, which acts as the tenant `default`.
    pub fn command(&self, args: impl IntoIterator<Item: AsRef<OsStr>>) -> Cmd {
        self.command_as(&self.admin_token, args)
    }

    /// A `shufflebox` command that is pointed at this cluster, with any token.
    pub fn command_as(&self, token: &str, args: impl IntoIterator<Item: AsRef<OsStr>>) -> Cmd {
        self.trusting(shufflebox(args)).env("SHUFFLEBOX_URL", self.urls()).env("SHUFFLEBOX_TOKEN", token)
    }

    fn trusting(&self, command: Cmd) -> Cmd {
        self.settings.ca.iter().fold(command, |command, ca| command.env("SHUFFLEBOX_CA", ca))
    }

    /// An HTTP client with the admin's token.
    pub fn client(&self) -> Client {
        self.client_as(&self.admin_token)
    }

    /// An HTTP client with any token.
    pub fn client_as(&self, token: &str) -> Client {
        let ca = self.settings.ca.as_ref().map(|path| fs::read(path).unwrap());
        Client::new(self.urls().parse().unwrap(), token.into(), ca.as_deref()).unwrap()
    }

    /// Adds a tenant with default settings, and returns its token.
    pub fn add_tenant(&self, name: &str) -> String {
        self.command(["tenant", "add", name]).ok().line()
    }

    /// Copies a file or a folder to the admin's home.
    pub fn put(&self, local: impl AsRef<Path>, remote: &str) {
        self.command(["fs", "put"]).arg(local.as_ref()).arg(remote).ok();
    }

    /// Writes one file in the admin's home.
    pub fn write(&self, remote: &str, content: impl AsRef<[u8]>) {
        self.put(Scratch::new().write("file", content), remote);
    }

    /// `shufflebox submit JOB --input INPUT --output OUTPUT`
    pub fn submit(&self, job: impl AsRef<Path>, input: &str, output: &str) -> Cmd {
        self.command(["submit"]).arg(job.as_ref()).args(["--input", input, "--output", output])
    }

    /// What `shufflebox status` says of a job at this moment.
    pub fn status(&self, id: &str) -> JobStatus {
        self.command(["status", id]).json()
    }

    /// Waits for the job to finish, in whatever way.
    pub fn wait(&self, id: &str) -> JobStatus {
        self.command(["wait", id, "--json"]).outcome().json()
    }

    /// Fetches a finished job's output from the admin's home.
    pub fn output(&self, remote: &str) -> Output {
        let local = self.scratch.join(format!("download-{}", self.downloads.fetch_add(1, Ordering::Relaxed)));
        self.command(["fs", "get", remote]).arg(&local).ok();
        Output::read(local)
    }
}
