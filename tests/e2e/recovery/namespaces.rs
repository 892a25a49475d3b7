//! Full disks and cut links, in mount and network namespaces that the tests make. They need root.

mod coordinator_disk;
mod worker_disk;

use std::fs;
use std::path::{Path, PathBuf};

use shufflebox_protocol::api::{AttemptState, JobState, JobStatus, WorkerStatus};
use shufflebox_tests::*;

use super::{CONFIG, Table, assert_undisturbed, dice_flags, input};

/// Gives the process a disk of its own at `folder`, which goes away with it.
fn with_small_disk(command: Cmd, folder: &Path) -> Cmd {
    let script = r#"mkdir -p "$0" && mount -t tmpfs -o size=16m tmpfs "$0" && exec "$@""#;
    command.under(["unshare", "--mount", "sh", "-c", script, folder.to_str().unwrap()])
}

/// Gives the file whose removal frees the disk again.
fn fill_disk(server: &Server, folder: &Path) -> PathBuf {
    let filler = PathBuf::from(format!("/proc/{}/root{}/filler", server.pid(), folder.display()));
    let error = fs::write(&filler, vec![1; 17 << 20]).unwrap_err();
    assert_eq!(error.kind(), std::io::ErrorKind::StorageFull);
    filler
}

#[test]
fn a_workers_full_disk_fails_attempts_and_not_the_worker() {
    let mut table = Table::new(0);
    let folder = table.cluster.scratch.join("worker-0");
    let filler = fill_disk(table.cluster.add_worker(|worker| with_small_disk(worker, &folder)), &folder);
    table.submit("alone").fails("No space left on device");
    assert_eq!(files_under(table.on_disk("alone")), [""; 0]);

    fs::remove_file(filler).unwrap();
    let mut throw = table.throw();
    table.check(&mut throw);

    fill_disk(&table.cluster.workers[0], &folder);
    table.cluster.add_worker(|worker| worker);
    let mut throw = table.throw();
    table.check(&mut throw);
    assert!(table.attempts(&throw).iter().any(|attempt| attempt.state == AttemptState::Failed));
    assert!(table.cluster.workers[0].is_running());
}

#[test]
fn a_full_disk_under_the_output_fails_the_job_and_leaves_nothing() {
    let mut cluster = Cluster::builder().shared_cache().start();
    let homes = cluster.coordinator.data_dir().join("homes");
    cluster.coordinator.restart_with(|coordinator| with_small_disk(coordinator, &homes));
    let table = Table::on(cluster);
    let filler = fill_disk(&table.cluster.coordinator, &homes);
    // First with no room at all, and then with room for some of the job's files.
    for freed in [0, 16 << 10] {
        let file = fs::File::options().write(true).open(&filler).unwrap();
        file.set_len(file.metadata().unwrap().len() - freed).unwrap();
        let said = table.submit("out").outcome().exited_with(1).stderr;
        assert!(said.contains("No space left on device") || said.contains("disk is too full"), "{said}");
        assert_eq!(files_under(filler.with_file_name("default").join("out")), [""; 0]);
    }
    fs::remove_file(filler).unwrap();
    table.submit("out").ok();
    assert_undisturbed(&table.cluster.output("out"));
}

#[test]
fn a_coordinator_whose_journal_is_full_accepts_nothing_and_says_why() {
    let mut cluster = Cluster::start(0);
    let journal = cluster.coordinator.data_dir().join("journal");
    cluster.coordinator.restart_with(|coordinator| with_small_disk(coordinator, &journal));
    let mut table = Table::on(cluster);
    fill_disk(&table.cluster.coordinator, &journal);
    // More than the rest of the journal's last page.
    let padding = format!("padding={}", "x".repeat(20_000));
    let submit = table.submit("out").args(["--detach", "--param", &padding]).spawn();
    table.cluster.coordinator.wait_for_exit().exited_with(1).saying("No space left on device");
    assert_eq!(submit.stdout(), "");
}

#[test]
fn a_coordinator_that_a_full_disk_stopped_starts_again_on_its_reserve() {
    let mut cluster = Cluster::start(0);
    // This process keeps the disk between the coordinator's lives.
    let data_dir = cluster.coordinator.data_dir().to_owned();
    let script = r#"mount -t tmpfs -o size=32m tmpfs "$0" && echo mounted && exec sleep 600"#;
    let holder = Cmd::program("unshare").args(["--mount", "sh", "-c", script]).arg(&data_dir).spawn();
    wait_until("the mount", || holder.stdout().contains("mounted"));
    let disk = PathBuf::from(format!("/proc/{}/root{}", holder.pid(), data_dir.display()));
    let namespace = format!("--mount=/proc/{}/ns/mnt", holder.pid());
    cluster.coordinator.restart_with(|coordinator| coordinator.under(["nsenter", &namespace]));

    let mut tenants = Vec::new();
    for round in 0..2 {
        let filler = disk.join("homes/default/filler");
        assert_eq!(
            fs::write(&filler, vec![1; 33 << 20]).unwrap_err().kind(),
            std::io::ErrorKind::StorageFull
        );
        // The journal's last page has room for a few more writes.
        let names = (0..).map(|number| format!("tenant-{round}-{number}"));
        tenants.extend(
            names.take_while(|name| cluster.command(["tenant", "add", name]).outcome().code == Some(0)),
        );
        cluster.coordinator.wait_for_exit().exited_with(1).saying("No space left on device");

        cluster.coordinator.restart();
        let listed = cluster.command(["tenant", "list"]).ok().stdout;
        assert!(tenants.iter().all(|name| listed.contains(name)), "{listed} lacks some of {tenants:?}");
        cluster.command(["fs", "rm", "filler"]).ok();
        let reserve = disk.join("journal/reserve");
        wait_until("a new reserve", || fs::metadata(&reserve).is_ok_and(|file| file.len() > 0));
    }
}

/// Hosts on a bridge, which is in the first. No link leads out.
struct Network(Vec<String>);

impl Network {
    fn new(hosts: usize) -> Self {
        let id = fastrand::u32(..);
        let network = Self((0..hosts).map(|host| format!("shufflebox-{id:x}-{host}")).collect());
        for (host, name) in network.0.iter().enumerate() {
            Cmd::program("ip").args(["netns", "add", name]).ok();
            if host == 0 {
                network.ip(0, "link add eth0 type bridge");
            } else {
                network.ip(0, &format!("link add port{host} type veth peer name eth0 netns {name}"));
                network.ip(0, &format!("link set port{host} master eth0 up"));
            }
            network.ip(host, &format!("address add {}/24 dev eth0", address(host)));
            network.ip(host, "link set eth0 up");
            network.ip(host, "link set lo up");
        }
        network
    }

    fn ip(&self, host: usize, command: &str) {
        Cmd::program("ip").args(["-netns", &self.0[host]]).args(command.split(' ')).ok();
    }

    fn shufflebox(&self, host: usize, args: &[&str]) -> Cmd {
        let command = shufflebox(args).env("SHUFFLEBOX_URL", format!("http://{}:7000", address(0)));
        let tokens = [("ADMIN_TOKEN", 'a'), ("TOKEN", 'a'), ("JOIN_TOKEN", 'j')];
        let with_token = |command: Cmd, (name, fill)| {
            command.env(format!("SHUFFLEBOX_{name}"), String::from(fill).repeat(64))
        };
        tokens.into_iter().fold(command, with_token).under(["ip", "netns", "exec", &self.0[host]])
    }

    fn server(&self, host: usize, args: &[&str], scratch: &Scratch) -> Server {
        let command =
            self.shufflebox(host, args).args(["--insecure", "--listen", &format!("{}:7000", address(host))]);
        Server::start(command, scratch.join(format!("host-{host}")))
    }
}

impl Drop for Network {
    fn drop(&mut self) {
        for name in &self.0 {
            Cmd::program("ip").args(["netns", "delete", name]).outcome();
        }
    }
}

fn address(host: usize) -> String {
    format!("192.0.2.{}", host + 1)
}

#[test]
fn jobs_go_around_cut_links() {
    let (network, scratch) = (Network::new(3), input());
    let config = scratch.write("config.toml", CONFIG);
    let coordinator = network.server(0, &["coordinator", "--config", config.to_str().unwrap()], &scratch);
    let worker = ["worker", "--coordinator", coordinator.url(), "--cores", "1", "--total-memory", "2GiB"];
    let _workers = [1, 2].map(|host| network.server(host, &worker, &scratch));
    let command = |args: &[&str]| network.shufflebox(0, args).dir(scratch.path());
    let workers = || command(&["workers"]).json::<Vec<WorkerStatus>>().len();
    let submit = |output: &str| {
        wait_until("both workers", || workers() == 2);
        let submit =
            command(&["submit", job("dice").to_str().unwrap(), "--input", "input", "--output", output]);
        dice_flags(submit).arg("--detach").ok().line()
    };
    let check = |id: &str, output: &str| {
        assert_eq!(command(&["wait", id]).json::<JobStatus>().state, JobState::Succeeded);
        assert_undisturbed(&Output::read(coordinator.data_dir().join("homes/default").join(output)));
    };
    command(&["fs", "put", "input", "input"]).ok();

    // The workers cannot reach each other, and the coordinator sees nothing wrong with either.
    network.ip(1, &format!("route add blackhole {}", address(2)));
    let mut outputs = (0..).map(|round| format!("apart-{round}"));
    wait_until("a fetch to fail", || {
        let output = outputs.next().unwrap();
        check(&submit(&output), &output);
        coordinator.log().contains("cannot fetch map output")
    });
    network.ip(1, &format!("route delete blackhole {}", address(2)));

    // One is cut off from everything in the middle of a job, and comes back.
    let id = submit("cut-off");
    network.ip(0, "link set port2 nomaster");
    wait_until("the worker to be lost", || workers() < 2);
    network.ip(0, "link set port2 master eth0");
    check(&id, "cut-off");
    check(&submit("mended"), "mended");
}
