//! Tenants who share a cluster: their tokens, what they can reach, and their quotas.

mod audit;
mod tokens;
mod unauthenticated;

use std::fs;
use std::os::unix::fs::symlink;

use reqwest::multipart::Form;
use serde_json::{Value, json};
use shufflebox_protocol::ids::Digest;
use shufflebox_tests::*;

use crate::api::{EMPTY_MODULE, put, submit, waiting_job};

fn admin(cluster: &Cluster, route: &str) -> reqwest::RequestBuilder {
    cluster.request(&cluster.admin_token, route)
}

fn add(cluster: &Cluster, name: &str, settings: Value) -> String {
    let issued =
        admin(cluster, "POST /v1/tenants").json(&json!({"name": name, "settings": settings})).ask().json();
    issued["token"].as_str().unwrap().into()
}

fn items(cluster: &Cluster, token: &str, path: &str) -> Vec<Value> {
    cluster.request(token, &format!("GET {path}")).ask().json()["items"].as_array().unwrap().clone()
}

#[test]
fn tokens_are_rotated_and_revoked_for_good_and_never_written_down() {
    let mut cluster =
        Cluster::builder().workers(0).coordinator(|it| it.env("SHUFFLEBOX_LOG", "debug")).start();
    let first = add(&cluster, "ann", json!({"policy": {"weight": 3}}));
    let revoked = add(&cluster, "bob", json!({}));
    admin(&cluster, "POST /v1/tenants").json(&json!({"name": "ann"})).ask().refused(409, "already");
    let second =
        admin(&cluster, "POST /v1/tenants/ann/token").ask().json()["token"].as_str().unwrap().to_owned();
    admin(&cluster, "DELETE /v1/tenants/bob/token").ask();
    let statuses = |cluster: &Cluster| {
        [&first, &second, &revoked].map(|token| cluster.request(token, "GET /v1/account").ask().status)
    };
    assert_eq!(statuses(&cluster), [401, 200, 401]);
    let log = cluster.coordinator.log();

    cluster.coordinator.kill();
    cluster.coordinator.restart();
    assert_eq!(statuses(&cluster), [401, 200, 401]);
    assert_eq!(items(&cluster, &cluster.admin_token, "/v1/shares")[0]["policy"]["weight"], 3.0);

    let files = walkdir::WalkDir::new(cluster.coordinator.data_dir()).into_iter().flatten();
    let disk: Vec<u8> = files.flat_map(|entry| fs::read(entry.path()).unwrap_or_default()).collect();
    let written = log + &String::from_utf8_lossy(&disk);
    assert!(written.contains(&Digest::of(&second).to_string()) && written.contains("/v1/account"));
    for token in [&first, &second, &revoked, &cluster.admin_token, &cluster.join_token] {
        assert!(!written.contains(token));
    }
}

#[test]
fn knowing_another_tenants_ids_and_hashes_reveals_nothing() {
    let cluster = Cluster::start(0);
    let [ann, bob] = ["ann", "bob"].map(|name| cluster.add_tenant(name));
    let id = waiting_job(&cluster, &ann, "out");
    for list in ["/v1/jobs", "/v1/components", "/v1/files", "/v1/usage"] {
        assert_eq!(items(&cluster, &bob, list), [] as [Value; 0], "{list}");
    }
    let absent = "job-0000000000000000";
    let answer = |id: &str| cluster.request(&bob, &format!("GET /v1/jobs/{id}")).ask().text.replace(id, "ID");
    assert_eq!(answer(&id), answer(absent));

    put(&cluster, &bob, "in", "b\n");
    let spec = json!({"component": Digest::of(EMPTY_MODULE), "input": ["in"], "output": "out"});
    let by_hash =
        cluster.request(&bob, "POST /v1/jobs").multipart(Form::new().text("spec", spec.to_string()));
    by_hash.ask().refused(422, "there is no component");
    // Nor does her job's claim on `out` reach into his home.
    waiting_job(&cluster, &bob, "out");
    assert_eq!(items(&cluster, &cluster.admin_token, "/v1/jobs").len(), 2);
}

#[test]
fn no_path_glob_or_link_leads_out_of_a_home() {
    let cluster = Cluster::start(1);
    let [ann, bob] = ["ann", "bob"].map(|name| cluster.add_tenant(name));
    put(&cluster, &ann, "secret", "hers");
    put(&cluster, &bob, "in", "his");
    let homes = cluster.coordinator.data_dir().join("homes");
    symlink(homes.join("ann"), homes.join("bob/link")).unwrap();
    let absolute = homes.join("ann/secret").display().to_string();

    let paths = [
        "../ann/secret",
        "../*/secret",
        "{..,.}/ann/secret",
        "link/secret",
        "*/secret",
        &absolute,
        &format!("file://{absolute}"),
    ];
    for path in paths {
        let read = cluster.request(&bob, "GET /v1/files/content").query(&[("path", path)]).ask();
        let input = submit(&cluster, &bob, json!({"input": [path], "output": "out"}));
        let side_file =
            submit(&cluster, &bob, json!({"input": ["in"], "files": {"x": path}, "output": "out"}));
        for reply in [read, input, side_file] {
            assert!((400..500).contains(&reply.status), "{path}: {reply:?}");
        }
    }
    for path in ["../ann/new", "link/new"] {
        assert!(put(&cluster, &bob, path, "x").status >= 400, "{path}");
        let write = cluster.command_as(&bob, ["submit", "--input", "in", "--output", path]);
        write.arg(job("wordcount")).fails(path);
    }
    cluster.request(&bob, "DELETE /v1/files?path=link/secret").ask().refused(404, "");
    assert_eq!(fs::read_dir(homes.join("ann")).unwrap().count(), 1);
}

#[test]
fn a_removed_tenant_leaves_its_usage_to_the_admin_and_nothing_to_its_namesake() {
    let cluster = Cluster::start(0);
    let old = cluster.add_tenant("ann");
    let id = waiting_job(&cluster, &old, "out");
    admin(&cluster, "DELETE /v1/tenants/ann").ask().refused(409, "");
    cluster.request(&old, &format!("POST /v1/jobs/{id}/cancel")).ask().json();
    cluster.wait(&id);
    assert_eq!(items(&cluster, &old, "/v1/usage").len(), 1);
    assert_eq!(admin(&cluster, "DELETE /v1/tenants/ann").ask().status, 204);
    admin(&cluster, "DELETE /v1/tenants/ann").ask().refused(404, "ann");
    assert_eq!(items(&cluster, &cluster.admin_token, "/v1/usage?tenant=ann")[0]["job"], id);
    admin(&cluster, "DELETE /v1/tenants/default").ask().refused(409, "admin's own");

    let new = cluster.add_tenant("ann");
    assert_eq!(cluster.request(&old, "GET /v1/account").ask().status, 401);
    for list in ["/v1/jobs", "/v1/components", "/v1/files", "/v1/usage"] {
        assert_eq!(items(&cluster, &new, list), [] as [Value; 0], "{list}");
    }
    assert_eq!(items(&cluster, &cluster.admin_token, "/v1/usage?tenant=ann")[0]["job"], id);
}

#[test]
fn quotas_on_requests_and_queued_jobs_hold_only_their_tenant() {
    let cluster = Cluster::start(0);
    let hasty = add(&cluster, "hasty", json!({"max_requests_per_second": 1}));
    let mut replies = (0..1000).map(|_| cluster.request(&hasty, "GET /v1/jobs").ask());
    let refusal = replies.find(|reply| reply.status != 200).unwrap();
    refusal.refused(429, "max_requests_per_second");
    assert!(refusal.headers.contains_key("retry-after"));

    let busy = add(&cluster, "busy", json!({"policy": {"max_running_jobs": 1, "max_queued_jobs": 1}}));
    put(&cluster, &busy, "in", "a\n");
    let replies: Vec<_> = (0..3)
        .map(|n| submit(&cluster, &busy, json!({"input": ["in"], "output": format!("o{n}")})))
        .collect();
    assert_eq!(replies[0].status, 201);
    replies[2].refused(429, "queued");
    waiting_job(&cluster, &cluster.admin_token, "out");
}

#[test]
fn stored_bytes_count_files_components_and_a_jobs_output() {
    let cluster = Cluster::start(1);
    let wordcount = job("wordcount");
    let words: String = (0..1000).map(|n| format!("{n:09}\n")).collect();
    let quota = fs::metadata(&wordcount).unwrap().len() + 15_000;
    let ann = add(&cluster, "ann", json!({"max_stored_bytes": quota}));
    put(&cluster, &ann, "huge", vec![0; quota as usize + 1]).refused(413, "max_stored_bytes");
    assert_eq!(put(&cluster, &ann, "in", words).status, 204);

    cluster
        .command_as(&ann, ["submit", "--input", "in", "--output", "out"])
        .arg(wordcount)
        .fails("max_stored_bytes");
    assert_eq!(cluster.request(&ann, "GET /v1/account").ask().json()["stored_bytes"], quota - 5000);
    put(&cluster, &ann, "more", vec![0; 5001]).refused(413, "max_stored_bytes");
    let component = [EMPTY_MODULE, &[0; 5000]].concat();
    cluster.request(&ann, "POST /v1/components").body(component).ask().refused(413, "max_stored_bytes");
    cluster.request(&ann, "DELETE /v1/files?path=in").ask();
    assert_eq!(put(&cluster, &ann, "more", vec![0; 15_000]).status, 204);
}

#[test]
fn grants_and_homes_in_a_shared_mount_take_effect_without_a_restart() {
    let cluster = Cluster::start(1);
    let lake = Scratch::new();
    lake.write("books/a.txt", "a b a\n");
    lake.write("payroll/b.txt", "hidden\n");
    let url = |path: &str| format!("file://{}/{path}", lake.path().display());
    let ann = cluster.add_tenant("ann");
    let count = |input: &str, output: &str| {
        cluster.command_as(&ann, ["submit", "--input", input, "--output", output]).arg(job("wordcount"))
    };
    count(&url("books"), "out").fails("no grant to read");

    let settings = json!({
        "home": {"store": "lake", "folder": "homes/ann"},
        "grants": [{"store": "lake", "folder": "books", "access": "read"}],
    });
    admin(&cluster, "PUT /v1/tenants/ann/settings").json(&settings).ask().refused(422, "no store");
    admin(&cluster, "PUT /v1/stores/lake")
        .json(&json!({"type": "caller"}))
        .ask()
        .refused(422, "s3, hdfs or folder");
    admin(&cluster, "PUT /v1/stores/lake").json(&json!({"type": "folder", "root": lake.path()})).ask().json();
    admin(&cluster, "PUT /v1/tenants/ann/settings").json(&settings).ask().json();
    assert_eq!(items(&cluster, &ann, "/v1/files"), [] as [Value; 0]);
    count(&url("books/*.txt"), "out").ok();
    assert_eq!(lake.output("homes/ann/out").text(), "a\t2\nb\t1\n");
    count(&url("payroll"), "out2").fails("no grant to read");
    count("out", &url("books/counts")).fails("no grant to write");

    let nested = json!({"name": "bob", "settings": {"home": {"store": "lake", "folder": "homes"}}});
    admin(&cluster, "POST /v1/tenants").json(&nested).ask().refused(409, "overlaps the home of ann");
    admin(&cluster, "DELETE /v1/stores/lake").ask().refused(409, "ann");
    admin(&cluster, "PUT /v1/tenants/ann/settings").json(&json!({})).ask().json();
    assert_eq!(admin(&cluster, "DELETE /v1/stores/lake").ask().status, 204);
    count(&url("books"), "out3").fails("no grant to read");
}

#[test]
fn a_stores_credentials_never_come_back() {
    let cluster = Cluster::builder().workers(0).coordinator(|it| it.env("SHUFFLEBOX_LOG", "debug")).start();
    // The coordinator itself stands in for a store that refuses every request.
    let keys = json!({"keys": {"access_key_id": "key-id-123", "secret_access_key": "hunter2"}});
    let store = json!({"type": "s3", "bucket": "b", "endpoint": cluster.url(), "credentials": keys});
    let mut said = admin(&cluster, "PUT /v1/stores/s").json(&store).ask().text;
    let ann = add(&cluster, "ann", json!({"grants": [{"store": "s", "access": "write"}]}));
    let failed = put(&cluster, &ann, "s3://b/x", "x");
    assert!(failed.status >= 400);
    said += &(failed.text + &admin(&cluster, "GET /v1/stores").ask().text);
    said += &(cluster.request(&ann, "GET /v1/account").ask().text + &cluster.coordinator.log());
    assert!(said.contains("s3://b") && !said.contains("hunter2") && !said.contains("key-id-123"), "{said}");
}
