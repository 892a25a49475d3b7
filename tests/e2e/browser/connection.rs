//! What the pages do when the coordinator is away, a token stops working, or many tabs are open.

use shufflebox_tests::*;

use super::Web;
use super::relay::Relay;
use crate::api::waiting_job;

fn cancel(web: &Web) {
    web.click("button.danger");
    web.confirm();
}

#[test]
fn one_notice_tells_of_an_outage_and_clears_itself() {
    let mut cluster = Cluster::start(0);
    let ann = cluster.add_tenant("ann");
    let [first, second] = ["one", "two"].map(|output| waiting_job(&cluster, &ann, output));
    let web = Web::signed_in(cluster.url(), &ann);
    web.see_job(&first, "queued");

    cluster.coordinator.kill();
    web.sees(".away", "The coordinator is not answering");
    assert_eq!((web.count(".away"), web.count(".notice.failed")), (1, 0));
    cancel(&web);
    web.sees(".notice.failed", &format!("Cancelling {first} failed: the coordinator did not answer"));
    web.photograph("away");
    web.go(&format!("/job/{second}"));
    web.sees("main", "Loading");
    cluster.coordinator.restart();
    web.sees("main .badge", "queued");
    web.wait_until("!document.querySelector('.away, .notice.failed')");

    // A coordinator that hangs closes no connection.
    cluster.coordinator.freeze();
    web.sees(".away", "not answering");
    web.click("nav [href='#/submit']");
    cluster.coordinator.thaw();
    web.wait_until("!document.querySelector('.away')");
}

#[test]
fn a_late_failure_is_shown_and_a_revoked_token_leads_to_sign_in_and_back() {
    let cluster = Cluster::start(0);
    let ann = cluster.add_tenant("ann");
    let id = waiting_job(&cluster, &ann, "out");
    let relay = Relay::to(&cluster);
    let web = Web::signed_in(&relay.url, &ann);
    web.see_job(&id, "queued");
    relay.hold(Some("/cancel"));
    relay.lose(Some("/cancel"));
    cancel(&web);
    web.click("nav [href='#/submit']");
    web.fill("[name=output]", "typed");
    relay.hold(None);
    web.sees("#notices .failed", &format!("Cancelling {id} failed"));

    web.go("/jobs/cancelled");
    web.sees("tbody", &id);
    let renewed = cluster.command(["tenant", "rotate", "ann"]).ok().line();
    web.sees("h1", "Sign in");
    web.sees(".notice.warning", "revoked");
    web.sign_in(&renewed);
    web.sees(".tabs [aria-current=true]", "cancelled");
    web.navigate("back");
    assert_eq!(web.text("[name=output]"), "typed");
}

#[test]
fn eight_tabs_on_unfinished_jobs_leave_connections_to_cancel_one() {
    let cluster = Cluster::start(0);
    let web = Web::signed_in(cluster.url(), &cluster.admin_token);
    for tab in 0..8 {
        web.open_tab(&format!("{}/#token={}", cluster.url(), cluster.admin_token));
        web.see_job(&waiting_job(&cluster, &cluster.admin_token, &format!("out-{tab}")), "queued");
    }
    cancel(&web);
    web.sees("main .badge", "cancelled");
}
