//! What a shuffle reads and sends, with many maps and after a loss.

use std::io::{self, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;

use shufflebox_protocol::api::{AttemptState, JobState, WorkerState};
use shufflebox_protocol::ids::Phase;
use shufflebox_tests::*;

const MAPS: usize = 48;

fn input(line: impl Fn(usize, usize) -> String) -> Scratch {
    let scratch = Scratch::new();
    for file in 0..MAPS {
        scratch.write(
            format!("input/{file}"),
            (0..500).map(|index| line(file, index) + "\n").collect::<String>(),
        );
    }
    scratch
}

/// One of the metrics of the worker at `url`.
fn metric(cluster: &Cluster, url: &str, name: &str) -> u64 {
    let text =
        cluster.client().http().get(format!("{url}/metrics")).bearer_auth(&cluster.join_token).ask().text;
    let name = format!("shufflebox_worker_{name} ");
    text.lines().find_map(|line| line.strip_prefix(&name)).unwrap().parse().unwrap()
}

#[test]
fn small_map_outputs_are_regrouped_and_give_the_same_output() {
    let cluster = Cluster::builder().workers(2).shared_cache().start();
    cluster.put(input(|file, index| format!("{:05}", index * MAPS + file)).join("input"), "input");
    cluster.submit(job("sort"), "input", "out").args(["--no-pack", "--reducers", "8"]).ok();
    let sorted: String = (0..500 * MAPS).map(|number| format!("{number:05}\n")).collect();
    assert!(cluster.output("out").bytes() == sorted.as_bytes());
    let regrouped = |worker: &Server| metric(&cluster, worker.url(), "shuffle_regrouped_bytes_total");
    assert!(cluster.workers.iter().map(regrouped).sum::<u64>() > 0);
    for worker in &cluster.workers {
        wait_until("a worker to clean up", || files_under(worker.data_dir().join("shuffle")).is_empty());
    }
}

/// Adds a worker that other workers reach only through the returned socket. Also returns its own address.
fn add_hidden_worker(cluster: &mut Cluster) -> (TcpListener, String) {
    let (front, address) = (TcpListener::bind("127.0.0.1:0").unwrap(), format!("{}:7071", own_loopback_ip()));
    let url = format!("http://{}", front.local_addr().unwrap());
    cluster.add_worker(|worker| worker.args(["--listen", &address, "--advertise", &url]));
    (front, address)
}

/// Passes connections on to `address`, and counts the bytes that come back. The count outlasts the worker there.
fn relay(front: TcpListener, address: String) -> Arc<AtomicU64> {
    let count = Arc::<AtomicU64>::default();
    let its_count = count.clone();
    thread::spawn(move || -> io::Result<()> {
        loop {
            let (mut client, mut server) = (front.accept()?.0, TcpStream::connect(&address)?);
            let (mut from, mut to, count) = (client.try_clone()?, server.try_clone()?, its_count.clone());
            thread::spawn(move || io::copy(&mut from, &mut to));
            thread::spawn(move || -> io::Result<()> {
                let mut buffer = [0; 4096];
                while let length @ 1.. = server.read(&mut buffer)? {
                    client.write_all(&buffer[..length])?;
                    count.fetch_add(length as u64, Relaxed);
                }
                Ok(())
            });
        }
    });
    count
}

#[test]
fn a_reducer_keeps_what_it_has_fetched_when_another_worker_is_lost() {
    let scratch = input(|_, _| "a line".into());
    let flags = ["--no-pack", "--reducers", "1", "--start-time", "2026-01-02T03:04:05Z"];
    scratch.run(job("dice"), "out").args(flags).ok();
    wait_until("the first two workers to leave some maps undone", || {
        let config = "scheduling.worker_timeout = '3s'";
        let mut cluster = Cluster::builder().workers(0).config(config).shared_cache().start();
        cluster.put(scratch.join("input"), "input");

        // Two workers run some maps and then drain, so that they only serve. The second never answers.
        let [(front, survivor), (_silent, victim)] = [(); 2].map(|()| add_hidden_worker(&mut cluster));
        let served = relay(front, survivor.clone());
        // If all workers drained, they would be let go. This one stays, and is too small for any task.
        cluster.add_worker(|worker| worker.args(["--total-memory", "128MiB"]));
        let submit = cluster.submit(job("dice"), "input", "out").args(flags);
        let id = submit.args(["--param", "spin=5000000", "--detach"]).ok().line();
        let held = |cluster: &Cluster, at| metric(cluster, &format!("http://{at}"), "map_output_bytes");
        let reducers = |cluster: &Cluster| {
            let attempts = block_on(cluster.client().attempts(id.parse().unwrap())).unwrap().into_iter();
            attempts.filter(|it| (it.task.stage, it.task.phase) == (0, Phase::Reduce)).collect::<Vec<_>>()
        };
        wait_until("both to hold map output", || {
            (held(&cluster, &survivor) > 0 && held(&cluster, &victim) > 0) || !reducers(&cluster).is_empty()
        });
        cluster.workers[..2].iter_mut().for_each(Server::terminate);
        wait_until("both to drain", || {
            cluster.worker_statuses().iter().filter(|it| it.state == WorkerState::Ready).count() == 1
        });
        if !reducers(&cluster).is_empty() {
            return false;
        }

        // A new one runs the other maps and the reducer, which gets the survivor's output and waits for the victim's.
        cluster.add_worker(|worker| worker);
        wait_until("the reducer to start", || !reducers(&cluster).is_empty());
        let output_bytes = held(&cluster, &survivor);
        wait_until("the survivor's output to be sent", || served.load(Relaxed) >= output_bytes);
        cluster.workers[1].kill();

        assert_eq!(cluster.wait(&id).state, JobState::Succeeded);
        assert!(cluster.output("out").bytes() == scratch.output("out").bytes());
        assert!(reducers(&cluster).iter().any(|it| it.state != AttemptState::Won));
        assert!(served.load(Relaxed) < 2 * output_bytes, "{served:?} bytes were sent for {output_bytes}");
        let folder = cluster.workers[3].data_dir().join("scratch");
        wait_until("the fetched runs to go", || files_under(&folder).is_empty());
        true
    });
}
