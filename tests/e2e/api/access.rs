//! Every route, under every kind of token.

use std::collections::BTreeSet;

use shufflebox_protocol::api::UPLOAD_HEADER;
use shufflebox_protocol::file_batch::{BatchRequest, WantedFile};
use shufflebox_protocol::ids::{Digest, WorkerId};
use shufflebox_protocol::units::Size;
use shufflebox_protocol::work::{Assignment, Poll, Resources, VERSION, VERSION_HEADER};
use shufflebox_tests::*;

use super::{EMPTY_MODULE, waiting_job};

#[derive(Clone, Copy, Debug, PartialEq)]
enum For {
    Anyone,
    Tenants,
    /// The tenant whose thing the request names. To any other, it does not exist.
    Owner,
    Admin,
    Operator,
    Workers,
    Attempts,
    /// The token, of any kind, that started the upload. To any other, it is gone.
    Uploader,
    /// Whoever has the secret in the URL. No token makes up for a wrong one.
    LinkHolder,
}

const ROUTES: &[(&str, For)] = &[
    ("GET /", For::Anyone),
    ("GET /assets/{name}", For::Anyone),
    ("GET /healthz", For::Anyone),
    ("GET /leader", For::Anyone),
    ("GET /metrics", For::Operator),
    ("GET /v1/openapi.json", For::Tenants),
    ("GET /v1/account", For::Tenants),
    ("GET /v1/account/token", For::Tenants),
    ("GET /v1/usage?tenant=ann", For::Owner),
    ("POST /v1/jobs", For::Tenants),
    ("GET /v1/jobs?tenant=ann", For::Owner),
    ("GET /v1/jobs/{id}", For::Owner),
    ("GET /v1/jobs/{id}/spec", For::Owner),
    ("GET /v1/jobs/{id}/events", For::Owner),
    ("GET /v1/jobs/{id}/charts", For::Owner),
    ("GET /v1/jobs/{id}/attempts", For::Owner),
    ("GET /v1/jobs/{id}/logs", For::Owner),
    ("GET /v1/jobs/{id}/splits", For::Owner),
    ("GET /v1/jobs/{id}/output", For::Owner),
    ("POST /v1/jobs/{id}/tasks/{task}/pack", For::Owner),
    ("POST /v1/jobs/{id}/cancel", For::Owner),
    ("GET /v1/files?tenant=ann&path=in", For::Owner),
    ("GET /v1/files/input?tenant=ann&path=in", For::Owner),
    ("GET /v1/files/checksum?tenant=ann&path=in", For::Owner),
    ("GET /v1/files/content?tenant=ann&path=in", For::Owner),
    ("PUT /v1/files/content?tenant=ann&path=in", For::Owner),
    ("DELETE /v1/files?tenant=ann&path=in", For::Owner),
    ("GET /v1/preview?tenant=ann&path=in", For::Owner),
    ("GET /v1/files/link?tenant=ann&path=in", For::Owner),
    ("GET /v1/downloads/{link}", For::LinkHolder),
    ("GET /v1/components", For::Tenants),
    ("POST /v1/components", For::Tenants),
    ("DELETE /v1/components/{digest}", For::Owner),
    ("PUT /v1/uploads/{upload}?offset=0", For::Uploader),
    ("POST /v1/uploads/{upload}?length=0", For::Uploader),
    ("DELETE /v1/uploads/{upload}", For::Uploader),
    ("GET /v1/workers", For::Admin),
    ("GET /v1/workers/departed", For::Admin),
    ("GET /v1/shares", For::Admin),
    ("GET /v1/tenants", For::Admin),
    ("POST /v1/tenants", For::Admin),
    ("GET /v1/tenants/{name}", For::Admin),
    ("DELETE /v1/tenants/{name}", For::Admin),
    ("PUT /v1/tenants/{name}/settings", For::Admin),
    ("POST /v1/tenants/{name}/token", For::Admin),
    ("DELETE /v1/tenants/{name}/token", For::Admin),
    ("GET /v1/tenants/{name}/tokens", For::Admin),
    ("POST /v1/tenants/{name}/tokens", For::Admin),
    ("DELETE /v1/tenants/{name}/tokens/{token}", For::Admin),
    ("GET /v1/audit", For::Admin),
    ("GET /v1/stores", For::Admin),
    ("PUT /v1/stores/{name}", For::Admin),
    ("DELETE /v1/stores/{name}", For::Admin),
    ("POST /v1/work/poll", For::Workers),
    ("GET /v1/work/plan", For::Attempts),
    ("GET /v1/work/boundaries", For::Attempts),
    ("GET /v1/work/sources", For::Attempts),
    ("GET /v1/work/components/{digest}", For::Attempts),
    ("GET /v1/work/home?path=in", For::Attempts),
    ("POST /v1/work/home/batch", For::Attempts),
    ("PUT /v1/work/home?path=in", For::Attempts),
];

/// Joins as a worker that never reports, and takes the first attempt.
fn take_attempt(cluster: &Cluster) -> Assignment {
    let mut poll = Poll {
        worker: WorkerId::random(),
        sequence: 0,
        url: cluster.url().parse().unwrap(),
        capacity: Resources { cores: 1, memory: Size::gib(1) },
        draining: false,
        confinement: Default::default(),
        bad_certificate: false,
        leaving: false,
        running: Vec::new(),
        finished: Vec::new(),
        epoch: Default::default(),
        claims: Vec::new(),
        holding: Vec::new(),
        evicted: Vec::new(),
    };
    wait_for("an attempt", || {
        poll.sequence += 1;
        let mut orders = block_on(cluster.client_as(&cluster.join_token).poll(&poll)).unwrap();
        poll.epoch = orders.epoch;
        orders.start.pop()
    })
}

fn patient_cluster() -> Cluster {
    Cluster::builder().workers(0).config("[scheduling]\nworker_timeout = '10m'").start()
}

fn as_worker(cluster: &Cluster, token: &str, route: &str) -> Reply {
    cluster.request(token, route).header(VERSION_HEADER, VERSION).ask()
}

/// The router and the document are built from the same declarations, so a new route fails this.
#[test]
fn the_table_covers_every_route() {
    let cluster = Cluster::start(0);
    let document = cluster.request(&cluster.admin_token, "GET /v1/openapi.json").ask().json();
    let served = document["paths"].as_object().unwrap().iter().flat_map(|(path, methods)| {
        methods.as_object().unwrap().keys().map(move |method| format!("{} {path}", method.to_uppercase()))
    });
    let covered = ROUTES.iter().map(|(route, _)| route.split('?').next().unwrap().to_owned());
    assert_eq!(served.collect::<BTreeSet<_>>(), covered.collect());
}

#[test]
fn each_route_turns_away_every_token_that_it_is_not_for() {
    let cluster = patient_cluster();
    let [ann, bob, revoked] = ["ann", "bob", "gone"].map(|name| cluster.add_tenant(name));
    assert_eq!(cluster.request(&cluster.admin_token, "DELETE /v1/tenants/gone/token").ask().status, 204);
    let [expired, reader, auditor] =
        ["ann old --expires 1ms", "ann reader --read-only", "default auditor --read-only --admin"]
            .map(|words| cluster.command(["tenant", "token", "add"]).args(words.split(' ')).ok().line());
    let id = waiting_job(&cluster, &ann, "out");
    let attempt = take_attempt(&cluster).token;
    let digest = Digest::of(EMPTY_MODULE).to_string();
    let upload = cluster.request(&ann, "PUT /v1/files/content?path=in").header(UPLOAD_HEADER, 0).ask().json();

    for &(route, audience) in ROUTES {
        let name = if audience == For::Anyone { "app.js" } else { "ann" };
        let route = route
            .replace("{id}", &id)
            .replace("{task}", "s0-map-0")
            .replace("{upload}", upload["id"].as_str().unwrap())
            .replace("{digest}", &digest)
            .replace("{token}", "default")
            .replace("{name}", name);
        let status = |token: &str| as_worker(&cluster, token, &route).status;
        if audience == For::Anyone {
            assert_eq!(status(""), 200, "{route}");
            continue;
        } else if audience == For::LinkHolder {
            assert_eq!([status(""), status(&ann), status(&cluster.admin_token)], [410; 3], "{route}");
            continue;
        }
        assert_eq!([status(""), status("guess"), status(&revoked), status(&expired)], [401; 4], "{route}");
        if !route.starts_with("GET ") {
            assert_eq!([status(&reader), status(&auditor)], [403; 2], "{route}");
        } else if audience == For::Admin {
            assert_eq!([status(&reader), status(&auditor)], [403, 200], "{route}");
        }
        let welcome: [(&str, &[For]); 4] = [
            (&bob, &[For::Tenants, For::Owner]),
            (&cluster.admin_token, &[For::Tenants, For::Owner, For::Admin, For::Operator]),
            (&cluster.join_token, &[For::Workers, For::Operator]),
            (attempt.expose(), &[For::Attempts]),
        ];
        for (token, _) in welcome.iter().filter(|(_, audiences)| !audiences.contains(&audience)) {
            assert_eq!(status(token), if audience == For::Uploader { 410 } else { 403 }, "{route}");
        }
        if audience == For::Owner {
            assert_eq!(status(&bob), 404, "{route}");
        }
    }

    // None of that changed anything, and the 404s were not for a mistake in the table.
    assert!(cluster.request(&ann, &format!("GET /v1/jobs/{id}")).ask().json()["finished_at"].is_null());
    assert_eq!(cluster.request(&ann, "GET /v1/files/content?tenant=ann&path=in").ask().text, "a b a\n");
    assert_eq!(cluster.request(&ann, "GET /v1/components").ask().json()["items"][0]["digest"], digest);
}

#[test]
fn an_attempts_token_opens_its_own_job_and_dies_with_it() {
    let cluster = patient_cluster();
    let [ann, bob] = ["ann", "bob"].map(|name| cluster.add_tenant(name));
    let id = waiting_job(&cluster, &ann, "out");
    super::put(&cluster, &bob, "secret", "bob's");
    let other =
        cluster.request(&ann, "POST /v1/components").body([EMPTY_MODULE, b"\0"].concat()).ask().json();
    let Assignment { token, attempt, .. } = take_attempt(&cluster);
    let ask = |route: &str| as_worker(&cluster, token.expose(), route);
    let whole = cluster.request(&ann, "GET /v1/files/content?path=in").ask();
    let version = whole.headers["etag"].to_str().unwrap().trim_matches('"');
    let read = |path: &str| ask(&format!("GET /v1/work/home?path={path}&start=2&end=5&version={version}"));

    assert_eq!(read("in").text, "b a");
    super::put(&cluster, &ann, "in", "another text\n");
    read("in").refused(412, "changed");
    assert_eq!(ask(&format!("GET /v1/work/components/{}", Digest::of(EMPTY_MODULE))).status, 200);
    assert_eq!(ask(&format!("PUT /v1/work/home?path=out/_staging-{id}/{attempt}/part")).status, 204);
    ask(&format!("GET /v1/work/components/{}", other["digest"].as_str().unwrap()))
        .refused(404, "in this job");
    read("secret").refused(404, "secret");
    read("../bob/secret").refused(422, "..");
    for path in ["in".into(), "out/part-r-00000".into(), format!("out/_staging-{id}/9-9/part")] {
        ask(&format!("PUT /v1/work/home?path={path}")).refused(403, "staging folder");
    }
    assert_eq!(
        cluster.request(&ann, "GET /v1/files?path=out&recursive=true").ask().json()["items"],
        serde_json::json!([])
    );

    cluster.request(&ann, &format!("POST /v1/jobs/{id}/cancel")).ask().json();
    read("in").refused(401, "unknown");
}

#[test]
fn a_batch_holds_only_current_files_of_the_attempts_own_home() {
    let cluster = patient_cluster();
    let [ann, bob] = ["ann", "bob"].map(|name| cluster.add_tenant(name));
    let id = waiting_job(&cluster, &ann, "out");
    super::put(&cluster, &bob, "secret", "bob's\n");
    let homes = cluster.coordinator.data_dir().join("homes");
    std::os::unix::fs::symlink(homes.join("bob"), homes.join("ann/link")).unwrap();
    let [own, bobs] = [(&ann, "in"), (&bob, "secret")].map(|(token, path)| {
        let whole = cluster.request(token, &format!("GET /v1/files/content?path={path}")).ask();
        whole.headers["etag"].to_str().unwrap().trim_matches('"').to_owned()
    });
    let client = cluster.client_as(take_attempt(&cluster).token.expose());
    let read = |files: &[(&str, &str, u64)]| {
        let wanted = |&(path, version, size): &(&str, &str, _)| WantedFile {
            path: path.into(),
            version: version.into(),
            size,
        };
        let batch = BatchRequest(files.iter().map(wanted).collect());
        block_on(client.read_home_batch(&batch, PATIENCE)).map_err(|error| error.to_string())
    };

    let files = [
        ("in", &*own, 6),
        ("in", &bobs, 6),
        ("in", &own, 7),
        ("secret", &bobs, 6),
        ("link/secret", &bobs, 6),
    ];
    assert_eq!(read(&files).unwrap(), [Some(b"a b a\n".to_vec().into()), None, None, None, None]);
    assert!(read(&[("../bob/secret", &bobs, 6)]).unwrap_err().contains(".."));
    assert!(read(&[("in", &*own, u64::MAX); 2]).unwrap_err().contains("a batch of files may have"));
    cluster.request(&ann, &format!("POST /v1/jobs/{id}/cancel")).ask().json();
    assert!(read(&files).unwrap_err().contains("unknown"));
}
