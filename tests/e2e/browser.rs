//! The web interface in headless Chromium. Screenshots of each page land in `target/screenshots`.

use std::fs;

use shufflebox_tests::handmade::{Handmade, call};
use shufflebox_tests::*;

use crate::datasets::Joins;

const MARKUP: &str = "<img src=x onerror=document.title=1><b id=injected>bold</b>";

fn sign_in(browser: &Browser, token: &str) {
    browser.fill("[name=token]", token);
    browser.click("main button");
}

/// Also asserts that the page fits the window, wide and narrow.
fn photograph(browser: &Browser, name: &str) {
    let folder = xtask::shell::target_dir().join("screenshots");
    fs::create_dir_all(&folder).unwrap();
    for (shape, width) in [("narrow", 390), ("wide", 1280)] {
        browser.resize(width, 720);
        browser.screenshot(&folder.join(format!("{name}-{shape}.png")));
        assert_eq!(browser.eval("document.documentElement.scrollWidth"), width, "{name} spills sideways");
    }
}

fn submit_through_the_form(browser: &Browser) {
    browser.folder.write("book.txt", "to be or not to be\n");
    browser.click("nav [href='#/submit']");
    browser.fill("[name=component]", job("wordcount").to_str().unwrap());
    browser.fill("[name=input]", "absent");
    browser.fill("[name=output]", "counts");
    browser.click("form button.primary");
    browser.sees(".notice.failed", "absent");
    photograph(browser, "submit");

    browser.fill("[name=input]", "");
    browser.fill("[name=uploads]", browser.folder.join("book.txt").to_str().unwrap());
    browser.click("form button.primary");
}

fn assert_markup_stayed_text(browser: &Browser) {
    assert_eq!(browser.eval("document.querySelectorAll('main img, #injected').length"), 0);
    assert_eq!(browser.eval("document.title"), "Shufflebox");
}

#[test]
fn chromium_signs_in_submits_watches_and_shows_a_jobs_markup_as_text() {
    let mut cluster = Cluster::start(0);
    let ann = cluster.add_tenant("ann");
    cluster.write("in", "a\n");
    let not_hers = cluster.submit(job("wordcount"), "in", "out").arg("--detach").ok().line();
    let browser = Browser::start();
    browser.open(cluster.url());
    sign_in(&browser, "a guess");
    browser.sees(".notice.failed", "unknown");
    photograph(&browser, "sign-in");
    sign_in(&browser, &ann);
    browser.sees("main", "No jobs");

    // Without a worker the job waits, so the page has to follow it to its end.
    submit_through_the_form(&browser);
    browser.sees(".notice.queued", "worker");
    cluster.add_worker(|command| command);
    browser.sees("main .badge", "succeeded");
    browser.sees("h1", "wordcount");
    browser.sees("#output pre", "be\t2\nnot\t1\nor\t1\nto\t2");
    browser.sees("#partition-sizes", "Stage 0");
    browser.click("#output tr:last-child td:last-child button");
    wait_until("the download", || {
        fs::read(browser.folder.join("part-r-00000")).is_ok_and(|part| part.starts_with(b"be\t2\n"))
    });
    photograph(&browser, "job");

    read_jobs_that_speak_in_markup(&browser, &cluster, &ann);

    browser.open(&format!("{}/#/job/{not_hers}", cluster.url()));
    browser.sees(".notice.failed", "there is no job");
    browser.click("#account button");
    browser.sees("h1", "Sign in");
    oversee_as_the_admin(&browser, &cluster);
    assert_eq!(browser.errors(), [] as [serde_json::Value; 0]);
}

fn read_jobs_that_speak_in_markup(browser: &Browser, cluster: &Cluster, token: &str) {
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

    browser.click("nav [href='#/jobs']");
    browser.sees("main tbody", MARKUP);
    assert_markup_stayed_text(browser);
    assert_eq!(browser.eval("document.querySelectorAll('tbody tr').length"), 3);
    photograph(browser, "jobs");
    browser.click("tbody tr:nth-child(2) a");
    for part in ["h1", "#counters", "#logs pre"] {
        browser.sees(part, MARKUP);
    }
    browser.sees("#stages", "Reused 0 of 1 map. The rest runs: no earlier run has left results");
    assert_markup_stayed_text(browser);

    browser.click("nav [href='#/jobs']");
    browser.click(".tabs [href='#/jobs/failed']");
    browser.sees(".tabs [aria-current=true]", "failed");
    browser.click("tbody a");
    browser.sees(
        "#failure",
        &format!("{MARKUP}\n\nWhere\ntask s0-map-0, lines:0\nRecord\n{MARKUP}\nStack\n{MARKUP}"),
    );
    browser.sees("#attempts-by-worker", "failed");
    assert_markup_stayed_text(browser);
    photograph(browser, "failure");
}

fn oversee_as_the_admin(browser: &Browser, cluster: &Cluster) {
    browser.open(&format!("{}/#token={}", cluster.url(), cluster.admin_token));
    browser.click("nav [href='#/cluster']");
    browser.sees("#workers", cluster.workers[0].url());
    browser.sees("#tenants", "ann");
    photograph(browser, "cluster");

    let too_large = cluster.submit(job("wordcount"), "in", "never").args(["--memory", "64GiB", "--detach"]);
    browser.open(&format!("{}/#/job/{}", cluster.url(), too_large.ok().line()));
    browser.click("button.danger");
    browser.confirm();
    browser.sees("main .badge", "cancelled");

    cluster.put(Joins::new(300, 40).scratch.join("input"), "input");
    let joins =
        Joins::flags(cluster.command(["submit", "--output", "joined", "--detach"]), "datasets", "joins");
    browser.open(&format!("{}/#/job/{}", cluster.url(), joins.ok().line()));
    browser.sees("main .badge", "succeeded");
    browser.sees("#stages", "broadcast · writes inner/");
    assert_eq!(browser.eval("document.querySelectorAll('.graph .broadcast').length"), 4);
    photograph(browser, "graph");
}
