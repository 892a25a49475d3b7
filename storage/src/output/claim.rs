//! The file by which a job keeps other jobs out of its output folder.

use rustix::process::Pid;
use serde::{Deserialize, Serialize};
use shufflebox_protocol::failure::Result;

use crate::store::once;
use crate::{Store, path};

/// This file is in a job's staging folder for as long as the job's attempts may write there.
pub(super) const CLAIM_FILE: &str = "claim";

/// Takes the claim's place when a failed job gives the folder up but keeps data there.
const RELEASED_FILE: &str = "released";

/// Identifies the process that drives a job, to tell a killed `run`'s leftovers from a running job's files.
#[derive(Serialize, Deserialize)]
pub(super) struct Claim {
    machine: String,
    pub process: u32,
    /// When the process started, in clock ticks since boot. A later process may get the same id.
    #[serde(default)]
    started: Option<u64>,
    /// Whether the job goes on after its process has died, as a cluster's does.
    #[serde(default)]
    resumable: bool,
    /// Whether the job made the output folder, and so removes it if it fails.
    made_folder: bool,
    /// Whether the job replaces only its own partitions, so that others like it may write to the folder meanwhile.
    #[serde(default)]
    pub shared: bool,
    /// In a lock's flag, a random number that changes each time the flag is raised.
    #[serde(default)]
    pub renewal: u64,
    /// In a lock's flag, whether its holder has a [fence](super::epoch), and so can do no harm once it is revoked.
    #[serde(default)]
    pub fenced: bool,
}

/// What is known of the process that wrote a claim.
#[derive(PartialEq)]
enum Liveness {
    Alive,
    Dead,
    /// It is on another machine.
    Unknown,
}

impl Claim {
    /// A claim by this process.
    pub fn new(resumable: bool, made_folder: bool, shared: bool) -> Self {
        let process = std::process::id();
        let started = process_state(process).map(|(_, started)| started);
        Self {
            machine: machine(),
            process,
            started,
            resumable,
            made_folder,
            shared,
            renewal: 0,
            fenced: false,
        }
    }

    /// This process's flag in a [lock](super::lock), which dies with the process even if the job goes on.
    pub fn for_lock(fenced: bool) -> Self {
        Self { renewal: fastrand::u64(..), fenced, ..Self::new(false, false, true) }
    }

    pub async fn read(store: &Store, staging: &str) -> Result<Option<Self>> {
        let json = store.read_small(&path::join(staging, CLAIM_FILE), 4096).await?;
        Ok(json.and_then(|json| serde_json::from_slice(&json).ok()))
    }

    /// Notes that a job which is giving up this claim made the output folder, if it did.
    pub async fn note_release(&self, store: &Store, staging: &str) -> Result<()> {
        if self.made_folder {
            store.write(&path::join(staging, RELEASED_FILE), once("")).await?;
        }
        Ok(())
    }

    /// Whether the job with this staging folder made the output folder, and so removes it if it fails.
    pub async fn job_made_folder(store: &Store, staging: &str) -> Result<bool> {
        Ok(match Self::read(store, staging).await? {
            Some(claim) => claim.made_folder,
            None => store.stat(&path::join(staging, RELEASED_FILE)).await?.is_some(),
        })
    }

    pub fn to_json(&self) -> Vec<u8> {
        serde_json::to_vec(self).expect("a claim has only plain data")
    }

    /// Whether the claim's process is known to be running, and is not this one. A coordinator never lets its own
    /// unfinished jobs conflict, so a claim by this process is one that a finished job could not remove.
    pub fn is_alive_elsewhere(&self) -> bool {
        self.liveness() == Liveness::Alive && self.process != std::process::id()
    }

    /// Whether the claim's process is dead, and its job cannot be resumed.
    pub fn is_abandoned(&self) -> bool {
        !self.resumable && self.liveness() == Liveness::Dead
    }

    fn liveness(&self) -> Liveness {
        let pid = self.process.try_into().ok().and_then(Pid::from_raw);
        let Some(pid) = pid.filter(|_| self.machine == machine()) else { return Liveness::Unknown };
        let is_gone = match process_state(self.process) {
            Some((is_zombie, started)) => is_zombie || self.started.is_some_and(|ours| ours != started),
            None => rustix::process::test_kill_process(pid) == Err(rustix::io::Errno::SRCH),
        };
        if is_gone { Liveness::Dead } else { Liveness::Alive }
    }
}

fn machine() -> String {
    rustix::system::uname().nodename().to_string_lossy().into()
}

/// Whether a process is a zombie, and when it started: fields 3 and 22 of `/proc/PID/stat`.
fn process_state(process: u32) -> Option<(bool, u64)> {
    let stat = std::fs::read_to_string(format!("/proc/{process}/stat")).ok()?;
    // The second field is the program's name in brackets, which may hold anything.
    let mut fields = stat.rsplit_once(')')?.1.split_whitespace();
    Some((fields.next()? == "Z", fields.nth(18)?.parse().ok()?))
}
