//! The limit on requests with no valid token. All of them come from one address, as they would behind a proxy.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::{Duration, Instant};

use futures::future::join_all;
use shufflebox_tests::*;

#[test]
fn requests_past_the_limit_wait_and_are_refused_while_valid_tokens_and_probes_go_on() {
    let cluster = Cluster::builder().shared_cache().config("unauthenticated.per_address = 1").start();
    let (ann, wordcount) = (cluster.add_tenant("ann"), job("wordcount"));
    let (is_limited, is_done) = (AtomicBool::new(false), AtomicBool::new(false));
    let keep_asking = async |token: &str| {
        let request = cluster.request(token, "GET /v1/jobs");
        let started = Instant::now();
        while !is_done.load(SeqCst) && started.elapsed() < PATIENCE {
            let sent = Instant::now();
            let response = request.try_clone().unwrap().send().await.unwrap();
            if response.status() != 401 {
                assert!(response.status() == 429 && response.headers().contains_key("retry-after"));
                assert!(sent.elapsed() >= Duration::from_secs(1), "it was not held back");
                assert!(response.text().await.unwrap().contains("too many requests have no valid token"));
                is_limited.store(true, SeqCst);
            }
        }
    };
    std::thread::scope(|threads| {
        threads.spawn(|| block_on(join_all(["", "wrong"].repeat(10).into_iter().map(keep_asking))));
        wait_until("the limit", || is_limited.load(SeqCst));
        crate::api::put(&cluster, &ann, "in", "a b a\n");
        cluster.command_as(&ann, ["submit", "--input", "in", "--output", "out"]).arg(wordcount).ok();
        assert_eq!(["GET /healthz", "GET /"].map(|route| cluster.request("", route).ask().status), [200; 2]);
        is_done.store(true, SeqCst);
    });
    assert!(cluster.coordinator.log().contains("too many requests have no valid token"));
    wait_until("the limit to lift", || cluster.request("", "GET /v1/jobs").ask().status == 401);
}
