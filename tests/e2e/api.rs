//! The HTTP API as a caller without our client sees it.

mod access;
mod nginx;
mod schema;
mod uploads;

use reqwest::multipart::{Form, Part};
use serde_json::{Value, json};
use shufflebox_protocol::api::{JobState, JobStatus};
use shufflebox_protocol::ids::Digest;
use shufflebox_tests::*;

/// Enough for the coordinator, which never looks further. On a cluster without workers, its job just waits.
pub const EMPTY_MODULE: &[u8] = b"\0asm\x01\0\0\0";

pub fn submission(spec: Value, component: &[u8]) -> Form {
    Form::new().text("spec", spec.to_string()).part("component", Part::bytes(component.to_vec()))
}

pub fn put(cluster: &Cluster, token: &str, path: &str, content: impl Into<reqwest::Body>) -> Reply {
    cluster.request(token, "PUT /v1/files/content").query(&[("path", path)]).body(content).ask()
}

pub fn submit(cluster: &Cluster, token: &str, spec: Value) -> Reply {
    cluster.request(token, "POST /v1/jobs").multipart(submission(spec, EMPTY_MODULE)).ask()
}

/// Submits a job over the file `in`, which it writes first, and returns the job's id.
pub fn waiting_job(cluster: &Cluster, token: &str, output: &str) -> String {
    assert_eq!(put(cluster, token, "in", "a b a\n").status, 204);
    submit(cluster, token, json!({"input": ["in"], "output": output})).json()["id"].as_str().unwrap().into()
}

#[test]
fn a_job_can_be_followed_by_its_events_and_leaves_metrics_charts_and_usage() {
    let mut cluster = Cluster::start(0);
    let token = cluster.admin_token.clone();
    put(&cluster, &token, "in", "a b a\n");
    let spec = json!({"input": ["in"], "output": "out", "reducers": 2, "labels": {"team": "red"}});
    let form = submission(spec, &std::fs::read(job("wordcount")).unwrap());
    let accepted = cluster.request(&token, "POST /v1/jobs").multipart(form).ask();
    assert_eq!(accepted.status, 201);
    let path = accepted.headers["location"].to_str().unwrap();
    let metrics = |cluster: &Cluster| cluster.request(&cluster.join_token, "GET /metrics").ask().text;
    wait_until("demand", || {
        metrics(&cluster).contains("shufflebox_pending_containers{tenant=\"default\"} 1.0")
    });
    let early = cluster.request(&token, &format!("GET {path}?wait=1ms")).ask().json();
    assert!(early["finished_at"].is_null());

    let events = cluster.request(&token, &format!("GET {path}/events"));
    let mut events = block_on(async { events.send().await.unwrap() });
    let first = block_on(events.chunk()).unwrap().unwrap();
    cluster.add_worker(|command| command);
    let text = String::from_utf8([first, block_on(events.bytes()).unwrap()].concat()).unwrap();
    let data = text.lines().filter_map(|line| line.strip_prefix("data: "));
    let states: Vec<_> = data.map(|json| serde_json::from_str::<JobStatus>(json).unwrap().state).collect();
    assert!(text.starts_with("event: status\n") && !states[0].is_finished());
    assert_eq!(states.last(), Some(&JobState::Succeeded));

    assert!(metrics(&cluster).contains("shufflebox_jobs_succeeded_total 1\n"));
    let charts = cluster.request(&token, &format!("GET {path}/charts")).ask().json();
    assert_eq!(charts["workers"].as_array().unwrap().len(), 1);
    assert_eq!(charts["partitions"][0]["bars"].as_array().unwrap().len(), 2);
    let usage =
        |query| cluster.request(&token, &format!("GET /v1/usage{query}")).ask().json()["items"].clone();
    assert_eq!(usage("")[0]["labels"], json!({"team": "red"}));
    assert_eq!(usage("?since=2999-01-01T00:00:00Z"), json!([]));
    cluster.request(&token, &format!("POST {path}/cancel")).ask().refused(409, "");
}

#[test]
fn the_admin_replays_a_tenants_task_for_as_long_as_its_component_is_kept() {
    let cluster = Cluster::start(1);
    let ann = cluster.add_tenant("ann");
    put(&cluster, &ann, "in", "a\n");
    let submit =
        cluster.command_as(&ann, ["submit", "--input", "in", "--output", "out"]).arg(job("wordcount"));
    let replay = cluster.command(["replay", &submit.json::<JobStatus>().id.to_string(), "s0-map-0"]);
    replay.ok().saying("succeeded");

    let client = cluster.client_as(&ann);
    block_on(client.remove_component(block_on(client.components()).unwrap()[0].digest)).unwrap();
    replay.fails("was deleted");
}

#[test]
fn lists_come_in_pages_that_miss_and_repeat_nothing() {
    let cluster = Cluster::start(0);
    let token = &cluster.admin_token;
    let walk = |route: &str, field: &str| {
        let (mut seen, mut after) = (Vec::new(), None);
        loop {
            let page = cluster
                .request(token, route)
                .query(&[("limit", Some("2".into())), ("after", after)])
                .ask()
                .json();
            let items = page["items"].as_array().unwrap();
            assert!(items.len() <= 2);
            seen.extend(items.iter().map(|item| item[field].as_str().unwrap().to_owned()));
            after = page["next"].as_str().map(str::to_owned);
            if after.is_none() {
                return seen;
            }
        }
    };
    let mut jobs: Vec<_> =
        (0..5).map(|index| waiting_job(&cluster, token, &format!("out-{index}"))).collect();
    jobs.reverse();
    assert_eq!(walk("GET /v1/jobs", "id"), jobs);

    let paths = ["d/a b.txt", "d/a/b", "d/c#1", "d/e%20", "d/é+&?"];
    for path in paths {
        put(&cluster, token, path, path);
    }
    assert_eq!(walk("GET /v1/files?path=d&recursive=true", "path"), paths);
    assert_eq!(walk("GET /v1/files?path=d/", "name"), ["a", "a b.txt", "c#1", "e%20", "é+&?"]);
}

#[test]
fn a_file_is_read_whole_by_range_and_only_while_unchanged() {
    let cluster = Cluster::start(0);
    let token = &cluster.admin_token;
    let get = || cluster.request(token, "GET /v1/files/content?path=f");
    put(&cluster, token, "f", "<b>456789");
    let whole = get().ask();
    assert_eq!(
        (&*whole.text, &whole.headers["content-type"]),
        ("<b>456789", &"application/octet-stream".parse().unwrap())
    );
    let pinned = || get().header("range", "bytes=3-5").header("if-match", &whole.headers["etag"]).ask();
    assert_eq!((pinned().status, &*pinned().text), (206, "456"));
    get().header("range", "bytes=9-").ask().refused(416, "9 bytes");

    put(&cluster, token, "f", "");
    pinned().refused(412, "changed");
    assert_eq!(get().ask().text, "");
    cluster.request(token, "DELETE /v1/files?recursive=true").ask().refused(422, "home itself");
    assert_eq!(cluster.request(token, "DELETE /v1/files?path=f").ask().status, 204);
    get().ask().refused(404, "\"f\"");
}

#[test]
fn a_running_job_keeps_its_output_and_its_component() {
    let cluster = Cluster::start(0);
    let token = &cluster.admin_token;
    let id = waiting_job(&cluster, token, "results/today");
    let remove_component = format!("DELETE /v1/components/{}", Digest::of(EMPTY_MODULE));
    put(&cluster, token, "results/today/part-r-00000", "forged").refused(409, &id);
    cluster.request(token, "DELETE /v1/files?path=results&recursive=true").ask().refused(409, &id);
    cluster.request(token, &remove_component).ask().refused(409, "has not finished");
    assert_eq!(
        cluster.request(token, "GET /v1/files?path=&recursive=true").ask().json()["items"]
            .as_array()
            .unwrap()
            .len(),
        1
    );

    cluster.request(token, &format!("POST /v1/jobs/{id}/cancel")).ask().json();
    assert_eq!(cluster.wait(&id).state, JobState::Cancelled);
    assert_eq!(put(&cluster, token, "results/today/note", "free").status, 204);
    assert_eq!(cluster.request(token, &remove_component).ask().status, 204);
}

#[test]
fn a_stored_component_is_named_by_digest_and_a_key_finds_its_job() {
    let cluster = Cluster::start(0);
    let token = &cluster.admin_token;
    put(&cluster, token, "in", "a\n");
    let stored = cluster.request(token, "POST /v1/components").body(EMPTY_MODULE).ask().json();
    assert_eq!(stored["digest"], Digest::of(EMPTY_MODULE).to_string());
    // As Notepad saves it.
    let spec =
        format!("\u{feff}{:#}\r\n", json!({"component": stored["digest"], "input": ["in"], "output": "out"}));
    let submit = || {
        let form = Form::new().text("spec", spec.clone());
        cluster.request(token, "POST /v1/jobs").header("Idempotency-Key", "nightly").multipart(form).ask()
    };
    let (first, second) = (submit(), submit());
    assert_eq!((first.status, second.status), (201, 200));
    assert_eq!(first.json()["id"], second.json()["id"]);

    let command = cluster.submit(stored["digest"].as_str().unwrap(), "in", "other");
    let command = command.args(["--idempotency-key", "weekly", "--detach"]);
    let first = command.ok();
    assert!(!first.stderr.contains("attached"));
    assert_eq!(command.ok().saying("attached").stdout, first.stdout);
}

#[test]
fn every_refusal_is_a_problem_that_names_its_cause() {
    let cluster = Cluster::start(0);
    let token = &cluster.admin_token;
    let post = |form| cluster.request(token, "POST /v1/jobs").multipart(form).ask();
    let spec = || json!({"input": ["in"], "output": "out"});
    cluster.request(token, "GET /v1/nothing").ask().refused(404, "no such route");
    cluster.request(token, "PATCH /v1/jobs").ask().refused(405, "method");
    cluster.request(token, "GET /v1/jobs/17").ask().refused(400, "is not a job id");
    cluster.request(token, "GET /v1/jobs?limit=0").ask().refused(400, "limit");
    cluster.request(token, "GET /v1/jobs?state=done").ask().refused(400, "succeeded");
    cluster.request(token, "POST /v1/jobs").json(&spec()).ask().refused(415, "multipart");
    cluster
        .request(token, "POST /v1/tenants")
        .json(&json!({"name": "A/b"}))
        .ask()
        .refused(422, "tenant name");
    cluster.request(&cluster.join_token, "POST /v1/work/poll").ask().refused(400, "same release");
    post(submission(spec(), b"#!/bin/sh")).refused(422, "not WebAssembly");
    post(submission(spec(), b"")).refused(422, "not WebAssembly");
    post(submission(spec(), EMPTY_MODULE).text("componnet", "")).refused(400, "componnet");
    post(Form::new().text("spec", spec().to_string())).refused(422, "needs either a component");
    post(Form::new().text("spec", "output = 'x'")).refused(422, "JSON");
    submit(&cluster, token, json!({"limits": {"cpu_time": "soon"}})).refused(422, "limits.cpu_time");
    submit(&cluster, token, json!({"input": ["absent"], "output": "out"})).refused(422, "absent");
    assert_eq!(cluster.request(token, "GET /v1/jobs").ask().json()["items"], json!([]));
}

#[test]
fn a_body_past_its_limit_is_refused_by_name_and_leaves_nothing() {
    let limits = "[uploads]\nspec_bytes = '1KiB'\ncomponent_bytes = '1MiB'\nfile_bytes = '1MiB'\n[ceilings]\nmemory = '1GiB'";
    let cluster = Cluster::builder().workers(0).config(limits).start();
    let token = &cluster.admin_token;
    let large = [EMPTY_MODULE, &vec![0; 8 << 20]].concat();
    put(&cluster, token, "f", large.clone()).refused(413, "uploads.file_bytes");
    let unmeasured = reqwest::Body::from(tokio::fs::File::from_std(
        std::fs::File::open(cluster.scratch.write("large", &large)).unwrap(),
    ));
    put(&cluster, token, "f", unmeasured).refused(413, "uploads.file_bytes");
    cluster
        .request(token, "POST /v1/components")
        .body(large.clone())
        .ask()
        .refused(413, "uploads.component_bytes");
    cluster
        .request(token, "POST /v1/jobs")
        .multipart(submission(json!({}), &large))
        .ask()
        .refused(413, "uploads.component_bytes");
    cluster.request(token, "POST /v1/tenants").json(&" ".repeat(2 << 20)).ask().refused(413, "1 MiB");
    submit(&cluster, token, json!({"input": vec!["in"; 1000]})).refused(413, "uploads.spec_bytes");
    submit(&cluster, token, json!({"name": "n".repeat(257)})).refused(422, "256 bytes");
    submit(&cluster, token, json!({"start_time": "2026-01-01"})).refused(422, "RFC 3339");
    cluster.request(token, "GET /v1/usage?since=2026-01-01").ask().refused(400, "RFC 3339");
    submit(&cluster, token, json!({"memory": "2GiB"})).refused(422, "ceilings.memory");
    for folder in ["homes", "tmp", "components"].map(|name| cluster.coordinator.data_dir().join(name)) {
        assert!(walkdir::WalkDir::new(folder).into_iter().flatten().all(|entry| entry.file_type().is_dir()));
    }
}

#[test]
fn a_download_link_works_once_for_one_version_and_only_while_its_token_does() {
    let cluster = Cluster::start(0);
    let ann = cluster.add_tenant("ann");
    let name = "a \"b\"; é";
    put(&cluster, &ann, name, "first");
    let ask = |tag: &str| {
        cluster.request(&ann, "GET /v1/files/link").query(&[("path", name)]).header("if-match", tag).ask()
    };
    let link = |tag: &str| format!("GET /{}", ask(tag).json()["url"].as_str().unwrap());

    let once = link("*");
    let file = cluster.request("", &once).ask();
    assert!(file.text == "first" && !once.contains(&ann));
    assert_eq!(file.headers["content-disposition"], "attachment; filename*=UTF-8''a%20%22b%22%3B%20%C3%A9");
    cluster.request("", &once).ask().refused(410, "has been used");

    let tag = file.headers["etag"].to_str().unwrap();
    let (pinned, unpinned) = (link(tag), link("*"));
    put(&cluster, &ann, name, "the second");
    ask(tag).refused(412, "changed");
    cluster.request("", &pinned).ask().refused(412, "changed");
    cluster.request(&cluster.admin_token, "DELETE /v1/tenants/ann/token").ask();
    cluster.request("", &unpinned).ask().refused(401, "");
}

#[test]
fn a_jobs_output_lists_its_own_partitions_of_a_shared_table() {
    let cluster = Cluster::start(1);
    let write = |lines: &str| {
        cluster.write("in", lines);
        let submit = cluster.submit(job("model"), "in", "table").args([
            "--param",
            "mode=days",
            "--overwrite-partitions",
        ]);
        submit.json::<JobStatus>().id
    };
    let output = |job| cluster.request(&cluster.admin_token, &format!("GET /v1/jobs/{job}/output")).ask();
    let summary = |job| {
        let output = output(job).json();
        (output["state"].as_str().unwrap().to_owned(), output["items"].as_array().unwrap().len())
    };
    let first = write("1\ta\n2\tb\n");
    let second = write("3\tc\n");
    assert_eq!([summary(first), summary(second)], [("whole".into(), 2), ("whole".into(), 1)]);
    assert_eq!(output(first).json()["later_job"], json!(second));
    write("2\td\n3\te\n");
    assert_eq!([summary(first), summary(second)], [("partial".into(), 1), ("replaced".into(), 0)]);

    let plan = submit(&cluster, &cluster.admin_token, json!({"input": ["in"], "plan_only": true})).json();
    assert_eq!(plan["plan_only"], true);
    output(plan["id"].as_str().unwrap().parse().unwrap()).refused(409, "only a plan");
}
