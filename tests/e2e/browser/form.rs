//! The form that submits a job.

use serde_json::{Value, json};
use shufflebox_tests::*;

use super::relay::Relay;
use super::{Web, list, run_job};

/// The spec of the admin's latest job.
fn latest_spec(cluster: &Cluster) -> Value {
    let id = list(cluster, &cluster.admin_token, "jobs")[0]["id"].take();
    cluster.request(&cluster.admin_token, &format!("GET /v1/jobs/{}/spec", id.as_str().unwrap())).ask().json()
}

#[test]
fn signing_out_stops_an_upload_and_leaves_nothing_to_the_next_tenant() {
    let cluster = Cluster::start(0);
    let [ann, bob] = ["ann", "bob"].map(|name| cluster.add_tenant(name));
    let relay = Relay::to(&cluster);
    let web = Web::signed_in(&relay.url, &ann);
    web.start_form("wordcount", "", "hers");
    web.choose("[name=uploads]", web.folder.write("first.txt", "a".repeat(3 << 20)));
    web.choose("[name=uploads]", web.folder.write("second.txt", "b\n"));
    relay.hold(Some("offset=1048576"));
    web.submit();
    web.sees("#progress", "Uploading first.txt: 33%");
    web.assert_in_sight("#progress");

    web.click("#account button");
    web.sign_in(&bob);
    web.sees("#account", "bob");
    relay.hold(None);
    relay.wait_for(1, "DELETE /v1/uploads/");
    relay.wait_for_redraw("GET /v1/jobs?");
    assert_eq!((relay.tokens("PUT /v1/files").len(), relay.tokens("POST").len()), (1, 0));
    assert!(relay.tokens("/v1/uploads/").iter().all(|token| token.ends_with(&ann)));
    for token in [&ann, &bob] {
        assert_eq!(
            (list(&cluster, token, "files?recursive=true"), list(&cluster, token, "jobs")),
            (vec![], vec![])
        );
    }
    web.click("nav [href='#/submit']");
    assert_eq!((web.text("[name=output]"), web.count("#notices *, .chooser li")), (String::new(), 0));
    assert!(!web.eval("JSON.stringify(sessionStorage)").to_string().contains("hers"));
}

#[test]
fn values_go_as_typed_and_errors_name_fields_in_sight() {
    let cluster = Cluster::start(1);
    cluster.write("log", "error one\nerrors two\n");
    let web = Web::signed_in(cluster.url(), &cluster.admin_token);
    web.start_form("grep", "log", "found");
    web.fill("#parameters input", "pattern");
    web.fill("#parameters textarea", "error ");

    web.resize(390, 600);
    let mistakes = [
        (
            "more",
            r#"{"params": {"pattern": "two"}}"#,
            "“More” sets params, and so does “Parameters”. Keep one of them.",
        ),
        ("more", "[1]", r#"“More” must be a JSON object, such as {"compress": "zstd"}."#),
        ("more", r#"{"colour": 1}"#, "colour under “More”: there is no such setting"),
        ("memory", "lots", r#"“Memory”: "lots" is not a size, such as 1000 or 64MiB"#),
        ("memory", "1MiB", "“Memory” is 1 MiB, and must be at least 32 MiB"),
        ("reducers", "two", "“Reducers” must be a whole number."),
        ("input", "", "The job needs an input: give a path, or upload a file."),
    ];
    for (name, mistake, error) in mistakes {
        let field = format!("[name={name}]");
        let before = web.text(&field);
        web.fill(&field, mistake);
        web.press_enter("[name=name]");
        web.sees("#action-bar .failed", error);
        assert_eq!(web.text("#action-bar .failed"), format!("Not submitted {error}"));
        web.assert_in_sight("#action-bar .failed");
        web.assert_in_sight(&format!("{field}[aria-invalid=true]:focus"));
        web.fill(&field, &before);
    }
    web.submit();
    web.sees("main .badge", "succeeded");
    assert_eq!(cluster.output("found").sorted_lines(), ["error one"]);
}

#[test]
fn refusals_store_nothing_twice_and_are_shown_on_any_page() {
    let cluster = Cluster::start(1);
    let quota = std::fs::metadata(job("wordcount")).unwrap().len() + (3 << 19);
    let ann = cluster.command(["tenant", "add", "ann", "--max-stored-bytes", &quota.to_string()]).ok().line();
    let relay = Relay::to(&cluster);
    let web = Web::signed_in(&relay.url, &ann);
    let text = "to be or not to\n".repeat(1 << 16);
    web.start_form("wordcount", "absent", "counts");
    web.choose("[name=uploads]", web.folder.write("draft.txt", &text));
    web.submit_in_vain("absent");
    assert_eq!(list(&cluster, &ann, "components"), [] as [Value; 0]);

    // The quota has room for only one of the two files.
    web.click("[aria-label='Remove draft.txt']");
    web.choose("[name=uploads]", web.folder.write("book.txt", &text));
    web.fill("[name=input]", "missing");
    relay.hold(Some("POST /v1/jobs"));
    web.submit();
    relay.wait_for(2, "POST /v1/jobs");
    web.click("nav [href='#/jobs']");
    web.sees("#notices", "Submitting");
    relay.hold(None);
    web.sees("#notices .failed", "missing");
    web.click("#notices a");
    web.sees("#action-bar .failed", "missing");

    // A reload loses the component, which was not stored, but not the upload.
    web.navigate("refresh");
    web.fill("[name=input]", "");
    web.submit_in_vain("Choose wordcount.wasm again");
    web.choose("[name=component]", job("wordcount"));
    web.submit();
    web.sees("main .badge", "succeeded");
    web.sees("#output .preview", "to\t131072");
    assert_eq!(relay.tokens("PUT /v1/files/content").len(), 2);
    assert_eq!(list(&cluster, &ann, "files?path=uploads&recursive=true").len(), 1);
}

#[test]
fn a_submission_whose_answer_was_lost_attaches_to_its_job() {
    let cluster = Cluster::start(0);
    let relay = Relay::to(&cluster);
    let web = Web::signed_in(&relay.url, &cluster.admin_token);
    web.start_form("wordcount", "", "counts");
    web.choose("[name=uploads]", web.folder.write("book [1].txt", "to be\n"));
    let length = format!("?length={}", "to be\n".len());
    relay.hold(Some("POST /v1/jobs"));
    web.submit();
    relay.wait_for(1, &length);
    relay.wait_for(1, "POST /v1/jobs");
    relay.lose(Some("?length="));
    relay.hold(None);
    web.sees("#action-bar .failed", "it will not run twice");

    relay.lose(None);
    web.submit();
    web.sees("main .badge", "queued");
    assert_eq!(list(&cluster, &cluster.admin_token, "jobs").len(), 1);
    web.click("nav [href='#/submit']");
    assert_eq!(web.text("[name=output]"), "");
}

#[test]
fn named_inputs_and_side_files_have_fields_and_a_job_can_be_edited_and_run_again() {
    let cluster = Cluster::start(1);
    cluster.write("orders", "1\t2026-01-01\tp1\t3\n");
    let web = Web::signed_in(cluster.url(), &cluster.admin_token);
    web.start_form("join-map", "", "joined");
    web.click("#named-inputs .add");
    web.fill("#named-inputs [name^=name]", "main");
    web.submit_in_vain(r#"The input "main" needs a path or an upload."#);
    web.fill("#named-inputs [name^=paths]", "orders");
    web.submit();
    web.sees("#failure", r#"the job needs the side file "products": give it with “Side files”"#);

    web.click("#again");
    assert_eq!(web.text("#named-inputs [name^=paths]"), "orders");
    assert_eq!(web.text("[name=more]"), "");
    web.click("#side-files .add");
    web.fill("#side-files [name^=name]", "products");
    web.choose("#side-files [type=file]", web.folder.write("products.tsv", "p1\ttea\tdrinks\t2\n"));
    web.submit();
    web.sees("#output .preview", "tea");

    // Every setting survives, with or without a field of its own.
    let flags =
        ["--seed", "18446744073709551615", "--limit", "cpu_time=90s", "--no-pack", "--label", "team=red"];
    let submit =
        cluster.submit(job("grep"), "orders", "found").args(flags).args(["--param", "pattern= p1|\n|p1 "]);
    web.see_job(&run_job(&cluster, submit.args(["--memory", "100MB", "--compress", "gzip"])), "succeeded");
    let mut spec = latest_spec(&cluster);
    web.click("#again");
    web.submit_in_vain("choose another, or give “Overwrite”");
    web.photograph("submit");
    web.click("[name=overwrite]");
    web.submit();
    web.sees("main .badge", "succeeded");
    (spec["name"], spec["overwrite"]) = (json!("grep"), json!(true));
    assert_eq!(latest_spec(&cluster), spec);
}
