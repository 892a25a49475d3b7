//! The address holds the user's place, and a live list keeps out of the user's way.

use serde_json::json;
use shufflebox_tests::*;

use super::Web;
use super::relay::Relay;
use crate::api::{put, submit, waiting_job};

const FIRST_ROW: &str = "[aria-busy=false] tbody a";

/// A cluster whose admin has jobs named `job 0` and so on, which wait for a worker.
fn cluster_with_jobs(count: usize) -> Cluster {
    let cluster = Cluster::start(0);
    put(&cluster, &cluster.admin_token, "in", "a\n");
    for number in 0..count {
        let spec =
            json!({"name": format!("job {number}"), "input": ["in"], "output": format!("out/{number}/x")});
        submit(&cluster, &cluster.admin_token, spec).json();
    }
    cluster
}

#[test]
fn back_forward_and_reload_keep_the_page_the_scroll_position_and_the_form() {
    let cluster = cluster_with_jobs(110);
    let web = Web::signed_in(cluster.url(), &cluster.admin_token);
    web.resize(1280, 400);
    let is_at = |title: &str, scroll: u32| {
        web.wait_until(&format!(
            "document.title == '{title} · Shufflebox' && !document.querySelector('[aria-busy=true]')"
        ));
        web.wait_until(&format!("scrollY == {scroll}"));
    };
    // By its second click the next page is there, with a job's link or another pager under the pointer.
    web.double_click("[rel=next]", || {
        web.sees(FIRST_ROW, "job 59");
        is_at("Jobs", 0);
        web.eval("document.querySelector('[rel=next]').scrollIntoView({block: 'nearest'})");
    });
    web.double_click("[rel=prev]", || web.sees(FIRST_ROW, "job 109"));
    web.navigate("back");
    web.sees(FIRST_ROW, "job 59");

    web.eval("scrollTo(0, 1200)");
    web.eval("document.querySelector('tbody tr:nth-child(20) a').click()");
    is_at("job 40 · queued", 0);
    web.eval("scrollTo(0, 150)");
    web.navigate("back");
    is_at("Jobs", 1200);
    // On a busy machine, a page can shrink and grow again between two frames.
    let blink = "(async () => {
        const main = document.querySelector('main'), frame = () => new Promise(requestAnimationFrame);
        main.style.display = 'none';
        await scrollY;
        main.style.display = '';
        await frame().then(frame);
        return scrollY;
    })()";
    assert_eq!(web.eval(blink), 1200);
    web.navigate("refresh");
    is_at("Jobs", 1200);
    web.sees(FIRST_ROW, "job 59");
    web.navigate("forward");
    is_at("job 40 · queued", 150);

    web.start_form("wordcount", "half typed ", "somewhere");
    web.click("nav [href='#/cluster']");
    is_at("Cluster", 0);
    for button in ["back", "refresh"] {
        web.navigate(button);
        assert_eq!([web.text("[name=input]"), web.text("[name=output]")], ["half typed ", "somewhere"]);
        web.sees(".chooser li", "wordcount.wasm");
        assert_eq!(web.eval("document.title"), "Submit a job · Shufflebox");
    }
    web.click("#clear");
    web.confirm();
    web.wait_until("!document.querySelector('[name=output]').value");
}

#[test]
fn a_live_list_keeps_clicks_focus_and_selections_and_drops_a_slow_answer() {
    let cluster = cluster_with_jobs(3);
    let relay = Relay::to(&cluster);
    let web = Web::signed_in(&relay.url, &cluster.admin_token);
    web.sees(FIRST_ROW, "job 2");
    web.eval("document.querySelector('tbody a').focus()");
    web.eval("getSelection().selectAllChildren(document.querySelector('tbody small'))");
    let selected = web.eval("String(getSelection())");
    waiting_job(&cluster, &cluster.admin_token, "another");
    web.sees(FIRST_ROW, "Unnamed job");
    assert_eq!((web.text(":focus"), web.eval("String(getSelection())")), ("job 2".into(), selected));
    web.click_slowly("tbody tr:last-child a", || relay.wait_for_redraw("GET /v1/jobs?"));
    web.sees("h1", "job 0");

    web.navigate("back");
    relay.hold(Some("state=queued"));
    web.click(".tabs [href='#/jobs/queued']");
    relay.wait_for(1, "state=queued");
    web.click(".tabs [href='#/jobs/failed']");
    web.sees("main", "No failed jobs.");
    web.eval("new MutationObserver(() => window.hasChanged = true).observe(document.body, {subtree: true, childList: true})");
    relay.hold(None);
    relay.wait_for_redraw("state=failed");
    assert_eq!(web.eval("window.hasChanged ?? false"), false);
}

#[test]
fn jobs_are_found_by_name_id_output_and_tenant() {
    let cluster = cluster_with_jobs(60);
    let ann = cluster.add_tenant("ann");
    let hers = waiting_job(&cluster, &ann, "Reports/May");
    let web = Web::signed_in(cluster.url(), &cluster.admin_token);
    let finds_only = |text: &str| {
        web.wait_until("document.querySelectorAll('[aria-busy=false] tbody tr').length == 1");
        web.sees("[aria-busy=false] tbody", text);
    };
    for (search, found) in
        [("JOB 7", "job 7"), (&hers[4..], &hers), ("out/0/", "job 0"), ("reports/m", &hers)]
    {
        web.fill("[name=search]", search);
        finds_only(found);
    }
    web.navigate("refresh");
    assert_eq!(web.text("[name=search]"), "reports/m");
    finds_only(&hers);

    web.fill("[name=search]", "");
    web.click("[name=tenant] :nth-child(2)");
    finds_only(&hers);
    web.fill("[name=search]", "job 7");
    web.sees("main", "No jobs match “job 7”.");
    assert!(super::list(&cluster, &ann, "jobs?search=job+7").is_empty());
}
