//! A whole cluster behind Debian's nginx: every command and worker reaches the coordinator through it.

mod small_files;

use std::fs;
use std::net::{TcpListener, TcpStream};
use std::path::PathBuf;

use shufflebox_protocol::api::{AttemptState, AttemptStatus, JobState, JobStatus};
use shufflebox_tests::*;

/// It has nginx's defaults, but for where its files go, and for the switches that [`Nginx::intercept`] sets.
const CONFIG: &str = "
daemon off; master_process off; pid nginx.pid; error_log stderr;
events {}
http {
    access_log access.log;
    client_body_temp_path body; proxy_temp_path proxy;
    fastcgi_temp_path unused; uwsgi_temp_path unused; scgi_temp_path unused;
    proxy_cache_path cache keys_zone=cache:1m;
    server {
        listen ADDRESS;
        root .;
        if (-f $document_root/404/all) { return 404; }
        if (-f $document_root/200/all) { return 200 '<h1>Down for maintenance</h1>'; }
        if (-f $document_root/404/$request_method$uri) { return 404; }
        if (-f $document_root/502/$request_method$uri) { return 502; }
        LOCATIONS
    }
}";
const PLAIN: &str = "location / { proxy_pass UPSTREAM; }";

struct Nginx {
    _process: Running,
    folder: Scratch,
    url: String,
}

impl Nginx {
    fn start(cluster: &Cluster, locations: &str) -> Self {
        // The coordinator's loopback address is the test's own, so nothing else takes the port meanwhile.
        let (host, _) = cluster.url().trim_start_matches("http://").split_once(':').unwrap();
        let address = TcpListener::bind((host, 0)).unwrap().local_addr().unwrap();
        let config = CONFIG.replace("LOCATIONS", locations).replace("UPSTREAM", cluster.url());
        let folder = Scratch::new();
        let config = folder.write("nginx.conf", config.replace("ADDRESS", &address.to_string()));
        let nginx = Cmd::program(xtask::nginx::binary().unwrap());
        let mut process = nginx.arg("-p").arg(folder.path()).arg("-c").arg(config).spawn();
        wait_until("nginx to listen", || {
            assert!(process.is_running(), "{}", process.stderr());
            TcpStream::connect(address).is_ok()
        });
        Self { _process: process, folder, url: format!("http://{address}") }
    }

    fn add_worker(&self, cluster: &mut Cluster) {
        cluster.add_worker(|worker| worker.args(["--coordinator", &self.url]));
    }

    fn through(&self, command: Cmd) -> Cmd {
        command.env("SHUFFLEBOX_URL", &self.url)
    }

    /// Has nginx answer `all` requests itself, or those such as `GET/v1/jobs`, until the returned file is removed.
    fn intercept(&self, status: u16, requests: &str) -> PathBuf {
        self.folder.write(format!("{status}/{requests}"), "")
    }

    fn count_answers(&self, request: &str, status: u16) -> usize {
        let log = fs::read_to_string(self.folder.join("access.log")).unwrap();
        log.lines().filter(|line| line.contains(request) && line.contains(&format!("\" {status} "))).count()
    }
}

fn attempts(cluster: &Cluster, id: &str) -> Vec<AttemptStatus> {
    block_on(cluster.client().attempts(id.parse().unwrap())).unwrap()
}

/// A job's component, with 3 MiB more in a custom section.
fn padded(name: &str) -> Vec<u8> {
    let section_of_3_mib = [0, 0x80, 0x80, 0xc0, 0x01];
    [&fs::read(job(name)).unwrap()[..], &section_of_3_mib, b"\x01p", &vec![7; (3 << 20) - 2]].concat()
}

#[test]
fn large_files_components_outputs_reports_and_packs_pass_the_default_limits() {
    let mut cluster = Cluster::start(0);
    let nginx = Nginx::start(&cluster, PLAIN);
    let text: String = (0..20_000).map(|line| format!("{:0>200}\n", line % 900)).collect();
    let (input, component) =
        (cluster.scratch.write("in", &text), cluster.scratch.write("talker.wasm", padded("talker")));
    nginx.through(cluster.command(["fs", "put"])).arg(input).arg("in").ok();
    nginx.through(cluster.command(["component", "add"])).arg(&component).ok();
    let submit = nginx.through(cluster.submit(&component, "in", "out"));
    let id = submit.args(["--limit", "log_bytes=1MiB", "--detach"]).ok().line();

    // Without a worker the job cannot end, so this event was not held back until the stream's end.
    let events = cluster.client().http().get(format!("{}/v1/jobs/{id}/events", nginx.url));
    let mut events = block_on(async { events.bearer_auth(&cluster.admin_token).send().await.unwrap() });
    let first = block_on(async { tokio::time::timeout(PATIENCE, events.chunk()).await });
    assert!(first.unwrap().unwrap().unwrap().starts_with(b"event: status"));
    nginx.add_worker(&mut cluster);
    assert_eq!(nginx.through(cluster.command(["wait", &id])).json::<JobStatus>().state, JobState::Succeeded);
    assert!(block_on(events.text()).unwrap().contains(r#""state":"succeeded""#));

    assert!(nginx.through(cluster.command(["fs", "cat", "out"])).ok().stdout == text);
    // The log and the counters came in one report.
    assert!(nginx.through(cluster.command(["logs", &id])).ok().stdout.len() > 1_000_000);
    nginx.through(cluster.command(["replay", &id, "s0-map-0"])).ok().saying("succeeded");
    assert!(attempts(&cluster, &id).iter().all(|attempt| attempt.state != AttemptState::Failed));
    assert_eq!(nginx.count_answers("", 413), 0);
}

const WORDS: usize = 50_000;

fn count_words_in_splits(cluster: &mut Cluster, nginx: &Nginx) -> Cmd {
    nginx.add_worker(cluster);
    cluster.write("in", ["aa\n", "bb\n", "cc\n", "dd\n"].map(|word| word.repeat(WORDS)).concat());
    nginx.through(cluster.submit(job("wordcount"), "in", "out")).args(["--split-size", "150000"])
}

#[test]
fn a_cache_that_drops_range_and_if_match_does_not_change_the_answer() {
    let mut cluster = Cluster::start(0);
    let nginx = Nginx::start(&cluster, "location / { proxy_pass UPSTREAM; proxy_cache cache; }");
    count_words_in_splits(&mut cluster, &nginx).ok();
    let counts = ["aa", "bb", "cc", "dd"].map(|word| format!("{word}\t{WORDS}"));
    assert_eq!(cluster.output("out").sorted_lines(), counts);
}

#[test]
fn a_cache_that_serves_another_range_is_found_out() {
    let mut cluster = Cluster::start(0);
    let careless = "location /v1/work/home { proxy_pass UPSTREAM; proxy_cache cache; proxy_cache_key $uri;
        proxy_cache_valid any 10m; proxy_ignore_headers Cache-Control; }";
    let nginx = Nginx::start(&cluster, &format!("{PLAIN} {careless}"));
    let id = count_words_in_splits(&mut cluster, &nginx).arg("--detach").ok().line();
    let message = wait_for("an attempt to fail", || {
        assert_ne!(cluster.status(&id).state, JobState::Succeeded);
        attempts(&cluster, &id).into_iter().find_map(|attempt| attempt.failure_message)
    });
    assert!(message.contains("was answered with the range"), "{message}");
}

#[test]
fn the_proxys_own_answers_end_no_worker_attempt_or_command() {
    // The worker is not to be given up for lost while the proxy is in the way.
    let mut cluster = Cluster::builder().workers(0).config("scheduling.worker_timeout = '10m'").start();
    let nginx = Nginx::start(&cluster, PLAIN);
    nginx.add_worker(&mut cluster);
    cluster.write("in", "a b a\n");

    let maintenance = nginx.intercept(200, "all");
    let file = cluster.scratch.write("file", "lost?");
    nginx.through(cluster.command(["fs", "put"])).arg(file).arg("file").fails("200 OK came from a proxy");
    let outage = nginx.intercept(404, "all");
    fs::remove_file(maintenance).unwrap();
    let mut submit = nginx.through(cluster.submit(job("wordcount"), "in", "out")).arg("--json").spawn();
    let steps = [
        (nginx.intercept(502, "POST/v1/jobs"), "POST /v1/jobs", 502),
        (nginx.intercept(404, "GET/v1/work/plan"), "GET /v1/work/plan", 404),
        (nginx.intercept(404, "GET/v1/work/home"), "GET /v1/work/home", 404),
        (nginx.intercept(404, "PUT/v1/work/home"), "PUT /v1/work/home", 404),
    ];
    wait_until("the worker to be turned away", || nginx.count_answers("POST /v1/work/poll", 404) > 0);
    for (switch, request, status) in [(outage, "GET /v1/jobs", 404)].into_iter().chain(steps) {
        wait_until(request, || {
            assert!(submit.is_running() && cluster.workers[0].is_running(), "{}", submit.stderr());
            nginx.count_answers(request, status) > 5
        });
        fs::remove_file(switch).unwrap();
    }
    let id = submit.wait().exited_with(0).json::<JobStatus>().id.to_string();
    assert_eq!(cluster.output("out").sorted_lines(), ["a\t2", "b\t1"]);
    assert!(attempts(&cluster, &id).iter().all(|attempt| attempt.state != AttemptState::Failed));

    let outage = nginx.intercept(404, &format!("GET/v1/jobs/{id}"));
    let mut wait = nginx.through(cluster.command(["wait", &id])).spawn();
    wait_until("wait to try again", || wait.stderr().contains("trying again") || !wait.is_running());
    fs::remove_file(outage).unwrap();
    wait.wait().exited_with(0);
}
