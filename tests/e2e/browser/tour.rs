//! A walk through every page, with jobs that speak in markup.

use shufflebox_tests::handmade::{Handmade, call};
use shufflebox_tests::*;

use super::{Web, run_job};
use crate::datasets::Joins;

const MARKUP: &str = "<img src=x onerror=document.title=1><b id=injected>bold</b>";

fn assert_markup_stayed_text(web: &Web) {
    assert_eq!(web.count("main img, #injected"), 0);
    assert!(web.eval("document.title").as_str().unwrap().ends_with(" · Shufflebox"));
}

#[test]
fn chromium_signs_in_submits_watches_and_shows_a_jobs_markup_as_text() {
    let mut cluster = Cluster::start(0);
    let ann = cluster.add_tenant("ann");
    cluster.write("in", "a\n");
    let not_hers = cluster.submit(job("wordcount"), "in", "out").arg("--detach").ok().line();
    let web = Web::signed_out(Browser::start(), cluster.url());
    web.open(cluster.url());
    web.sign_in("a guess");
    web.sees(".notice.failed", "unknown");
    web.photograph("sign-in");
    web.sign_in(&ann);
    web.sees("main", "No jobs");

    // Without a worker the job waits, so the page has to follow it to its end.
    web.start_form("wordcount", "", "counts");
    web.choose("[name=uploads]", web.folder.write("book.txt", "to be or not to be\n"));
    web.submit();
    web.sees(".notice.queued", "worker");
    cluster.add_worker(|command| command);
    web.sees("main .badge", "succeeded");
    web.sees("h1", "wordcount");
    web.sees("#output .preview", "be\t2\nnot\t1\nor\t1\nto\t2");
    web.sees("#partition-sizes", "Stage 0");
    web.click("[aria-label='Download part-r-00000']");
    assert_eq!(web.downloaded("part-r-00000"), b"be\t2\nnot\t1\nor\t1\nto\t2\n");

    read_jobs_that_speak_in_markup(&web, &cluster, &ann);

    web.go(&format!("/job/{not_hers}"));
    web.sees(".notice.failed", "there is no job");
    web.click("#account button");
    web.sees("h1", "Sign in");
    follow_a_graph_as_the_admin(&web, &cluster);
}

fn read_jobs_that_speak_in_markup(web: &Web, cluster: &Cluster, token: &str) {
    crate::api::put(cluster, token, "lines", format!("{MARKUP}\n"));
    let length = MARKUP.len() as i32;
    let count = format!("(call $count (i32.const 512) (i32.const {length}) (i64.const 7))");
    let speak = format!("(call $read_records (i32.const 64)) {count} {}", call("$log", &[512, length]));
    let submit = |output: &str, ending: &str| {
        let text = format!(r#"(data (i32.const 512) "{MARKUP}")"#);
        let job = Handmade::mapping(format!("{speak} {ending}")).with(text).save(&cluster.scratch, output);
        cluster
            .command_as(token, ["submit", "--input", "lines", "--output", output, "--name", MARKUP])
            .arg(job)
    };
    submit("spoken", "(call $read_all)").arg("--incremental").ok();
    submit("failed", &call("$fail", &[1, 0, 512, length, 512, length])).fails("<img");

    web.click("nav [href='#/jobs']");
    web.sees("main tbody", MARKUP);
    assert_markup_stayed_text(web);
    assert_eq!(web.count("tbody tr"), 3);
    web.photograph("jobs");
    web.click("tbody tr:nth-child(2) a");
    for part in ["h1", "#counters", "#logs pre"] {
        web.sees(part, MARKUP);
    }
    web.sees("#stages", "Reused 0 of 1 map. The rest runs: no earlier run has left results");
    assert_markup_stayed_text(web);

    web.go("/files?path=lines");
    web.sees(".preview", MARKUP);
    assert_markup_stayed_text(web);

    web.click("nav [href='#/jobs']");
    web.click(".tabs [href='#/jobs/failed']");
    web.wait_until("document.querySelectorAll('tbody tr').length == 1");
    web.click("tbody a");
    web.sees(
        "#failure",
        &format!("{MARKUP}\n\nWhere\ntask s0-map-0, lines:0\nRecord\n{MARKUP}\nStack\n{MARKUP}"),
    );
    web.sees("#attempts-by-worker", "failed");
    assert_markup_stayed_text(web);
    web.photograph("failure");

    web.click("#failure a");
    web.sees("#logs [name=task]", "s0-map-0");
    web.sees("#logs pre", MARKUP);
    web.assert_in_sight("#logs pre");
}

fn follow_a_graph_as_the_admin(web: &Web, cluster: &Cluster) {
    web.go(&format!("token={}", cluster.admin_token));
    cluster.put(Joins::new(300, 40).scratch.join("input"), "input");
    let joins = Joins::flags(cluster.command(["submit", "--output", "joined"]), "datasets", "joins");
    web.see_job(&run_job(cluster, joins), "succeeded");
    web.sees("#stages", "broadcast · writes inner/");
    assert_eq!(web.count(".graph .broadcast"), 4);
    web.photograph("graph");
}
