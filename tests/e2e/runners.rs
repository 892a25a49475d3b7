//! The second wall: what a runner can do once it has been taken over, and what its death costs.

use std::fs::{self, File};
use std::net::TcpListener;
use std::os::unix::fs::FileExt;

use rustix::process::{Pid, kill_process};
use shufflebox_protocol::api::{JobState, WorkerState};
use shufflebox_protocol::failure::FailureKind;
use shufflebox_protocol::work::Confinement;
use shufflebox_tests::handmade::Handmade;
use shufflebox_tests::*;

/// Whether the text is anywhere in a process's writable memory.
pub fn has_in_memory(pid: u32, text: &str) -> bool {
    let (memory, finder) =
        (File::open(format!("/proc/{pid}/mem")).unwrap(), memchr::memmem::Finder::new(text));
    let maps = fs::read_to_string(format!("/proc/{pid}/maps")).unwrap();
    let mut bytes = vec![0; (4 << 20) + text.len()];
    maps.lines().filter(|line| line.contains(" rw")).any(|line| {
        let (start, end) = line.split(' ').next().unwrap().split_once('-').unwrap();
        let [start, end] = [start, end].map(|address| u64::from_str_radix(address, 16).unwrap());
        // A mapping may go while it is read.
        (start..end).step_by(4 << 20).any(|at| {
            let length = memory.read_at(&mut bytes, at).unwrap_or(0);
            finder.find(&bytes[..length]).is_some()
        })
    })
}

fn add_rogue_worker(cluster: &mut Cluster, confinement: &str) -> u32 {
    let rogue = Cmd::program(env!("CARGO_BIN_EXE_rogue-worker")).args([cluster.url(), confinement]);
    let rogue = rogue.env("SHUFFLEBOX_JOIN_TOKEN", &cluster.join_token);
    cluster.add_worker(|_| rogue).pid()
}

fn rogue_job(cluster: &Cluster, how: &str) -> Cmd {
    let job = Handmade::mapping("(call $emit_one)").save(&cluster.scratch, "job");
    cluster.submit(job, "in.txt", how).args(["--memory", "64MiB", "--param", &format!("rogue={how}")])
}

/// Starts a job that runs until it is cancelled, and waits for its map to start.
fn start_endless(cluster: &Cluster, token: &str, output: &str) -> String {
    let input = cluster.scratch.write("in.txt", "a line\n");
    cluster.command_as(token, ["fs", "put"]).arg(input).arg("in.txt").ok();
    let job = Handmade::mapping("(loop (br 0))").save(&cluster.scratch, "endless");
    let submit = cluster.command_as(token, ["submit", "--detach", "--limit", "stall_time=1h"]).arg(job);
    let id = submit.args(["--input", "in.txt", "--output", output]).ok().line();
    wait_until("its map to start", || map_attempts(cluster, &id) > 0);
    id
}

fn map_attempts(cluster: &Cluster, id: &str) -> usize {
    let attempts = block_on(cluster.client().attempts(id.parse().unwrap())).unwrap();
    attempts.iter().filter(|attempt| attempt.task.to_string().contains("map")).count()
}

/// What a rogue job could do to things that the test has set up.
fn escapes(confinement: &str) -> (String, bool) {
    let mut cluster = Cluster::start(0);
    let worker = add_rogue_worker(&mut cluster, confinement);
    cluster.write("in.txt", "a line\n");
    let token = cluster.scratch.write("join.token", &cluster.join_token);
    let scratch = cluster.scratch.write("worker-0/scratch/of-another-tenant", "theirs");
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let params = [
        format!("worker={worker}"),
        format!("token={}", token.display()),
        format!("scratch={}", scratch.display()),
        format!("listener={}", listener.local_addr().unwrap()),
    ];
    let told = rogue_job(&cluster, "escape")
        .args(params.iter().flat_map(|it| ["--param", it]))
        .fails("got: [")
        .stderr;
    listener.set_nonblocking(true).unwrap();
    (told.split(['[', ']']).nth(1).unwrap().into(), listener.accept().is_ok())
}

#[test]
fn native_code_in_a_runner_finds_no_way_out() {
    assert_eq!(escapes("confined"), (String::new(), false));

    let (unconfined, connected) = escapes("unconfined");
    let all = "read the token, read the worker's environment, read another's scratch, see that it exists, \
               write a file, connect, start a program, signal";
    // Yama keeps a process from tracing its parent, unless it is root's.
    let may_trace = rustix::process::geteuid().is_root()
        || !fs::read_to_string("/proc/sys/kernel/yama/ptrace_scope").is_ok_and(|scope| scope.trim() != "0");
    assert_eq!((unconfined, connected), (format!("{all}{}", if may_trace { ", trace" } else { "" }), true));
}

#[test]
fn a_runner_that_crashes_hogs_or_lies_fails_only_the_job_at_fault() {
    let mut cluster = Cluster::start(0);
    add_rogue_worker(&mut cluster, "confined");
    let other_tenant = cluster.add_tenant("other");
    let others = start_endless(&cluster, &other_tenant, "out");
    let runner_of_other =
        wait_for("one runner", || <[u32; 1]>::try_from(cluster.workers[0].runners()).ok())[0];
    let bystander = start_endless(&cluster, &cluster.admin_token, "out");

    for (how, message) in [
        ("crash", "on purpose"),
        ("hog", "--memory"),
        ("blame-the-worker", "a lie"),
        ("ask-for-a-file", "a file that it was not given"),
        ("name-a-folder", "../../elsewhere"),
        ("overcount", "counted more than it could"),
    ] {
        let id = rogue_job(&cluster, how).arg("--detach").ok().line();
        let failure = cluster.wait(&id).failure.unwrap();
        assert!(failure.message.contains(message), "{how}: {failure}");
        assert_eq!(failure.kind == FailureKind::Runner, how != "hog", "{how}: {failure}");
    }
    for id in [&others, &bystander] {
        assert_eq!((cluster.status(id).state, map_attempts(&cluster, id)), (JobState::Running, 1));
    }
    assert!(cluster.workers[0].runners().contains(&runner_of_other));
    assert_eq!(cluster.worker_statuses()[0].state, WorkerState::Ready);
    Case::named("wordcount").submit(&job("wordcount"), &cluster);
}

#[test]
fn a_runner_that_hangs_is_replaced_and_an_idle_one_ends() {
    let cluster = Cluster::start(1);
    let case = Case::named("wordcount");
    case.submit(&job("wordcount"), &cluster);
    let frozen = wait_for("one runner", || <[u32; 1]>::try_from(cluster.workers[0].runners()).ok())[0];
    kill_process(Pid::from_raw(frozen as i32).unwrap(), Signal::STOP).unwrap();
    cluster.write("in.txt", "to be\n");
    cluster.submit(job("wordcount"), "in.txt", "out").args(["--limit", "stall_time=1s"]).ok();
    assert!(!cluster.workers[0].runners().contains(&frozen));
    wait_until("the idle runner to end", || cluster.workers[0].runners().is_empty());
}

#[test]
fn the_threads_of_stopped_tasks_serve_the_next_job_and_then_end() {
    let size = ["--cores", "24", "--total-memory", "64GiB"];
    let cluster = Cluster::builder().worker(move |worker| worker.args(size)).start();
    let case = Case::named("wordcount");
    case.submit(&job("wordcount"), &cluster);
    let runner = wait_for("one runner", || <[u32; 1]>::try_from(cluster.workers[0].runners()).ok())[0];
    let threads = || status_field(runner, "Threads:").expect("the runner is alive");

    cluster.write("in.txt", "a line\n".repeat(24));
    let endless = Handmade::mapping("(loop (br 0))").save(&cluster.scratch, "endless");
    let flags = ["--detach", "--no-pack", "--split-size", "7", "--limit", "stall_time=1h"];
    let id = cluster.submit(endless, "in.txt", "never").args(flags).ok().line();
    wait_until("a thread for each map", || threads() > 24);
    cluster.command(["cancel", &id]).ok();
    wait_until("the maps to stop", || cluster.worker_statuses()[0].used.cores == 0);

    let id = cluster.submit(job("wordcount"), "in.txt", "out").arg("--detach").ok().line();
    assert_eq!((cluster.wait(&id).state, map_attempts(&cluster, &id)), (JobState::Succeeded, 1));
    wait_until("the idle threads to end", || threads() < 8);
}

#[test]
fn a_runner_holds_no_secret_and_ends_with_its_worker() {
    let mut cluster =
        Cluster::builder().worker(|worker| worker.env("A_SECRET", "in-the-environment")).start();
    start_endless(&cluster, &cluster.admin_token, "out");
    let (worker, runner) = (cluster.workers[0].pid(), cluster.workers[0].runners()[0]);
    assert_eq!(fs::read(format!("/proc/{runner}/environ")).unwrap(), b"");
    for secret in ["in-the-environment", &cluster.join_token] {
        assert_eq!([worker, runner].map(|pid| has_in_memory(pid, secret)), [true, false], "{secret}");
    }
    cluster.workers[0].kill();
    wait_until("the runner to end", || status_field(runner, "VmRSS:").is_none());
}

#[test]
fn fifty_tenants_share_one_worker() {
    let cluster = Cluster::builder().worker(|worker| worker.args(["--cores", "4"])).start();
    let input = cluster.scratch.write("in.txt", "a line\n");
    let job = Handmade::mapping("(call $emit_one)").save(&cluster.scratch, "job");
    let submit = |number| {
        let token = cluster.add_tenant(&format!("tenant-{number}"));
        cluster.command_as(&token, ["fs", "put"]).arg(&input).arg("in.txt").ok();
        let submit = cluster.command_as(&token, ["submit", "--detach"]).arg(&job);
        submit.args(["--input", "in.txt", "--output", "out"]).ok().line()
    };
    let ids: Vec<_> = (0..50).map(submit).collect();
    assert!(ids.iter().all(|id| cluster.wait(id).state == JobState::Succeeded));
}

#[test]
fn what_is_in_force_is_shown_and_a_worker_that_cannot_confine_does_not_start() {
    let mut cluster = Cluster::start(1);
    let confinement = cluster.worker_statuses()[0].confinement;
    assert_ne!(confinement, Confinement::None);
    assert!(cluster.command(["workers"]).ok().stdout.contains(&confinement.to_string()));
    assert!(shufflebox(["doctor"]).ok().stdout.contains(&confinement.to_string()));

    let without_seccomp = [env!("CARGO_BIN_EXE_rogue-worker"), "--without-seccomp"];
    let worker = cluster
        .command_as(&cluster.join_token, ["worker", "--data-dir"])
        .arg(cluster.scratch.join("refused"));
    worker.under(without_seccomp).fails("cannot install a seccomp filter").saying("--unconfined");
    cluster.add_worker(|worker| worker.arg("--unconfined").under(without_seccomp));
    assert!(cluster.worker_statuses().iter().any(|worker| worker.confinement == Confinement::None));
}
