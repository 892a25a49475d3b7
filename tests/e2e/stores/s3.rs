//! Jobs on SeaweedFS and on MinIO, directly and behind proxies.

mod minio_credentials;

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

use axum::http::Method;
use futures::future::join_all;
use shufflebox_protocol::failure::{FailureKind, Result};
use shufflebox_protocol::store::InputFile;
use shufflebox_protocol::units::Size;

use super::fencing::{Lease, Mode};
use super::proxy::{Request, Response, free_port, gateway, relay, reply};
use super::streaming::{Attempt, LARGE_MIB, content, in_runtime};
use super::*;

#[test]
fn seaweedfs() {
    let bucket = Bucket::new(S3Server::start());
    bucket.check_basics();
    bucket.check_refusals();
}

#[test]
fn minio() {
    let bucket = Bucket::new(S3Server::start_minio());
    bucket.check_basics();
    bucket.check_keys_with_two_slashes();
    bucket.check_ranged_replies();
    bucket.check_transient_errors();
    bucket.check_throttled_commit();
    in_runtime(|| {
        bucket.check_throttled_parts();
        bucket.check_held_part();
    });
    bucket.check_refusals();
}

#[test]
fn seaweedfs_is_not_changed_by_a_deposed_leader() {
    Bucket::new(S3Server::start()).check_deposed_leader(&[Mode::Overwrite]);
}

#[test]
fn minio_is_not_changed_by_a_deposed_leader() {
    let bucket = Bucket::new(S3Server::start_minio());
    bucket.check_deposed_leader(&[Mode::Partitions]);
    bucket.check_fenced_retry();
}

#[test]
#[ignore = "stress: waits two minutes for a request to time out"]
fn minio_stalls_on_a_part_and_only_that_part_is_sent_again() {
    let (bucket, parts) = (Bucket::new(S3Server::start_minio()), Arc::new(AtomicUsize::new(0)));
    let count = parts.clone();
    let endpoint = gateway(&bucket.server.client, move |request, forward| {
        let is_first_part = query(&request).contains("partNumber") && count.fetch_add(1, SeqCst) == 0;
        if is_first_part { Gate::default().hold() } else { forward(request) }
    });
    let input = bucket.place.scratch.write("large", content(LARGE_MIB));
    let copy = at(&endpoint)(run(job("grep"), input, "s3://lake/stalled")).args(["--param", "pattern=^"]);
    let outcome = copy.args(["--split-size=16MiB", "--memory=32MiB", "--limit", "stall_time=30s"]).ok();
    assert!(!outcome.stderr.contains("failed"), "{}", outcome.stderr);
    assert_eq!(parts.load(SeqCst), 1 + 3);
    assert!(bucket.place.output("stalled").bytes() == content(LARGE_MIB));
    assert_eq!(bucket.server.client.open_uploads("stalled/part-m-00000"), 0);
}

/// Picks the requests that a gateway meddles with.
type Matcher = fn(&Request) -> bool;

/// A server, and its bucket as a [`Place`].
struct Bucket {
    server: S3Server,
    place: Place,
}

impl Bucket {
    fn new(server: S3Server) -> Self {
        let place =
            Place::new(&format!("s3://{}", S3Server::BUCKET), S3Server::config(&server.client.endpoint));
        Self { server, place }
    }

    fn reach(&self) -> impl Fn(Cmd) -> Cmd + Copy {
        |command| self.server.reached_by(command)
    }

    /// What depends on the server's own ways.
    fn check_basics(&self) {
        let (place, client) = (&self.place, &self.server.client);
        place.check_run(self.reach());
        place.check_resumed_commit();
        place.check_shared_upload_name();
        place.check_shared_table(self.reach());
        place.check_incremental(self.reach());
        for key in ["commit-0/p%3Da/part-m-00000", "contested/p%3Da/part-m-00000"] {
            assert_eq!(client.open_uploads(key), 0, "{key}");
        }
        place.check_cluster(self.reach());
        self.assert_no_open_uploads("cluster/out");
        let cutting = relay(free_port(), client.endpoint.trim_start_matches("http://"), 3 << 20, |_| true);
        place.check_large_file(at(&format!("http://{cutting}")));
        place.check_streamed_output(self.reach(), |key| client.open_uploads(key));
        place.check_long_listing();
        self.check_folder_markers();
        self.check_emptied_folders();
        self.check_unreported_uploads();

        let (gate, endpoint) = self.holding(|request| is_completion(request) && is_part_five(request));
        place.check_killed_commit(&gate, place.run("run/input", "killed", at(&endpoint)), self.reach());
    }

    fn check_folder_markers(&self) {
        let (place, client) = (&self.place, &self.server.client);
        client.put("marked/in/day=1/log", &place.log);
        let in_input = ["in/", "in/day=1/", "in/day=2/", "in/day=1_$folder$", "in/day=3_$folder$"];
        for marker in in_input.into_iter().chain(["out/", "out/old/", "out/older_$folder$"]) {
            client.put(&format!("marked/{marker}"), "");
        }
        for input in ["marked/in", "marked/in/day=*"] {
            let files =
                block_on(list_input(&place.stores, &[place.given(input)], Default::default())).unwrap().files;
            assert_eq!(Vec::from_iter(files.iter().map(|file| &file.name)), ["day=1/log"]);
        }
        let children = block_on(fs::list(place.store(), "marked/in", false)).unwrap().unwrap();
        assert!(
            children.iter().all(|entry| entry.kind == shufflebox_storage::EntryKind::Folder),
            "{children:?}"
        );
        place.run("marked/in", "marked/out", self.reach()).ok();
        place.output("marked/out").assert_same_as(&place.expected);

        assert!(block_on(fs::remove(place.store(), "marked/in/day=3", true)).unwrap());
        assert_eq!(block_on(place.store().stat("marked/in/day=3")).unwrap(), None);
    }

    /// SeaweedFS keeps a folder for a while after its last file has gone, and that must hide nothing.
    fn check_emptied_folders(&self) {
        let client = &self.server.client;
        client.put("emptied/z/kept", "");
        for key in ["a", "b", "c", "d"].map(|name| format!("emptied/{name}/gone")) {
            client.put(&key, "");
            client.ask(Method::DELETE, &key, Vec::new()).unwrap();
        }
        assert!(block_on(self.place.store().stat("emptied")).unwrap().is_some());
        assert_eq!(block_on(self.place.store().stat("emptied/a")).unwrap(), None);
    }

    /// A run is killed with an upload that it never reported. The next run aborts that, and not a stranger's.
    fn check_unreported_uploads(&self) {
        let (place, client) = (&self.place, &self.server.client);
        client.ask(Method::POST, "swept/part-of-a-stranger?uploads=", Vec::new()).unwrap();
        let (gate, endpoint) =
            self.holding(|request| query(request).contains("partNumber") && is_part_five(request));
        let mut killed = place.run("run/input", "swept", at(&endpoint)).spawn();
        gate.wait_for_request(&mut killed);
        killed.kill();
        assert_eq!(client.open_uploads("swept/part-r-00005"), 1);

        place.run("run/input", "swept", self.reach()).ok();
        place.output("swept").assert_same_as(&place.expected);
        assert_eq!(client.open_uploads("swept/part-r-00005"), 0);
        assert_eq!(client.open_uploads("swept/part-of-a-stranger"), 1);
    }

    /// Amazon's S3 allows such keys, but neither server here does. So the gateway lists each `~~` as `//`.
    fn check_keys_with_two_slashes(&self) {
        let (place, client) = (&self.place, &self.server.client);
        let endpoint = gateway(client, |request, forward| {
            let is_listing = query(&request).contains("list-type");
            let rewrite = |body| String::from_utf8(body).unwrap().replace("~~", "//").into();
            forward(request).map(|body| if is_listing { rewrite(body) } else { body })
        });
        for key in ["in/log", "in/_logs/a~~b", "out/.trash/a~~b"] {
            client.put(&format!("slashes/{key}"), &place.log);
        }
        place.run("slashes/in", "slashes/out", at(&endpoint)).ok();
        client.ask(Method::DELETE, "slashes/out/.trash/a~~b", Vec::new()).unwrap();
        place.output("slashes/out").assert_same_as(&place.expected);

        client.put("slashes/in/a~~b", &place.log);
        place.run("slashes/in", "slashes/refused", at(&endpoint)).fails("slashes/in/a//b");
    }

    fn check_ranged_replies(&self) {
        let client = &self.server.client;
        client.put("ranged", "0123456789");
        let listed = block_on(self.place.store().stat("ranged")).unwrap().unwrap().to_input("", "ranged");
        let without = |header| {
            self.store_behind(move |mut request, forward| {
                request.headers_mut().remove(header);
                let mut reply = forward(request);
                reply.headers_mut().remove(header);
                reply
            })
        };
        let moving = self.store_behind(|mut request, forward| {
            request.headers_mut().insert("range", "bytes=0-2".parse().unwrap());
            forward(request)
        });
        let assert_fails = |store: &Store, kind, text: &str| {
            let failure = read(store, &listed, 2..5).unwrap_err();
            assert!(failure.kind == kind && failure.message.contains(text), "{failure:?}");
        };
        assert_fails(&without("range"), FailureKind::StoreRefused, "dropping the Range header");
        assert_fails(&moving, FailureKind::StoreRefused, "not the range that was asked for");
        assert_fails(&without("etag"), FailureKind::StoreRefused, "dropping the ETag header");
        assert_eq!(read(&without("range"), &listed, 0..10).unwrap(), b"0123456789");
        assert_eq!(read(&without("if-match"), &listed, 2..5).unwrap(), b"234");

        client.put("ranged", "abcdefghij");
        assert_fails(&without("if-match"), FailureKind::Input, "ranged changed");
        assert_fails(self.place.store(), FailureKind::Input, "ranged changed");
        client.ask(Method::DELETE, "ranged", Vec::new()).unwrap();
        assert_fails(self.place.store(), FailureKind::Input, "ranged was removed");
    }

    /// Each kind of request, against a store that always gives one error.
    fn check_transient_errors(&self) {
        use FailureKind::{StoreRefused, StoreUnavailable};
        let cases = [
            (503, error("SlowDownWrite"), StoreUnavailable),
            (507, error("XMinioStorageFull"), StoreUnavailable),
            (429, error("TooManyRequests"), StoreUnavailable),
            (404, "404 page not found".into(), StoreUnavailable),
            (403, error("AccessDenied"), StoreRefused),
            (301, String::new(), StoreRefused),
        ];
        let file = block_on(self.place.store().stat("warm")).unwrap().unwrap().to_input("", "warm");
        let mut checks = Vec::new();
        for (status, body, kind) in cases {
            let (store, file) = (self.store_behind(move |_, _| reply(status, &body)), &file);
            checks.push(async move {
                let (stat, write, read) = futures::join!(
                    store.stat("warm"),
                    store.write("warm", stream::empty().boxed()),
                    store.read(file, 0..1).try_collect::<Vec<_>>(),
                );
                for failure in [stat.unwrap_err(), write.unwrap_err(), read.unwrap_err()] {
                    assert_eq!(failure.kind, kind, "{status}: {failure}");
                }
            });
        }
        block_on(join_all(checks));

        let denying = self.store_behind(|request, forward| match is_deletion(&request) {
            true => reply(200, &key_error("AccessDenied")),
            false => forward(request),
        });
        assert_eq!(block_on(fs::remove(&denying, "warm", false)).unwrap_err().kind, StoreRefused);
    }

    /// Each kind of request in an `--overwrite` commit fails more often than one request is retried.
    fn check_throttled_commit(&self) {
        const FAILURES: usize = 5;
        let is_manifest = |it: &Request| it.method() == Method::PUT && it.uri().path().ends_with("/_SUCCESS");
        let faults: [(Matcher, u16, String); 4] = [
            (is_deletion, 200, key_error("SlowDownWrite")),
            (|it| is_completion(it) && is_part_five(it), 503, error("SlowDownWrite")),
            (|it| is_completion(it) && it.uri().path().ends_with("00007"), 200, error("XMinioBackendDown")),
            (is_manifest, 503, error("SlowDownWrite")),
        ];
        let seen = Arc::new([const { AtomicUsize::new(0) }; 4]);
        let (counts, is_committing) = (seen.clone(), Mutex::new(false));
        let endpoint = gateway(&self.server.client, move |request, forward| {
            *is_committing.lock().unwrap() |= request.uri().path().ends_with("/intent");
            for ((matches, status, body), count) in faults.iter().zip(&*counts) {
                if *is_committing.lock().unwrap()
                    && matches(&request)
                    && count.fetch_add(1, SeqCst) < FAILURES
                {
                    return reply(*status, body);
                }
            }
            forward(request)
        });
        self.place.run("run/input", "throttled", self.reach()).args(["--reducers", "14"]).ok();
        self.place.run("run/input", "throttled", at(&endpoint)).arg("--overwrite").ok();
        assert!(seen.iter().all(|count| count.load(SeqCst) > FAILURES), "{seen:?}");
        self.place.output("throttled").assert_same_as(&self.place.expected);
        self.assert_no_open_uploads("throttled");
    }

    /// Each part is throttled twice and sent again, and a part that always fails ends the upload.
    fn check_throttled_parts(&self) {
        let log = Arc::new(Mutex::new(Vec::new()));
        let seen = log.clone();
        let stores = self.stores_behind(move |request, forward| {
            let part = query(&request).split('&').find_map(|pair| pair.strip_prefix("partNumber="));
            let name = match part {
                _ if request.method() == Method::GET => return forward(request),
                Some(number) => number,
                None if request.uri().path().contains("/uploads/") => "note",
                None => request.method().as_str(),
            };
            seen.lock().unwrap().push(name.to_owned());
            let tries = seen.lock().unwrap().iter().filter(|it| *it == name).count();
            let is_throttled = part.is_some() && (tries % 3 != 0 || (name == "2" && tries > 3));
            if is_throttled { reply(503, &error("SlowDownWrite")) } else { forward(request) }
        });
        let requests = || log.lock().unwrap().join(" ");
        let (plan, output) = self.place.small_job("parts");
        let mut attempt = Attempt::open(&stores, &plan, true);
        attempt.write(LARGE_MIB).unwrap();
        let file = attempt.finish().unwrap();
        assert_eq!(requests(), "note POST 1 1 1 2 2 2 3 3 3");

        let failure = Attempt::open(&stores, &plan, true).write(LARGE_MIB).unwrap_err();
        assert_eq!(failure.kind, FailureKind::StoreUnavailable);
        assert!(requests().ends_with("3 note POST 1 1 1 2 2 2 2 DELETE"), "{}", requests());
        assert_eq!(self.server.client.open_uploads("parts/part-m-00000"), 1);

        // A small file that is not for the output takes one request.
        Attempt::open(&stores, &plan, false).finish().unwrap();
        assert!(requests().ends_with("DELETE PUT"), "{}", requests());
        block_on(output.publish(vec![file], Default::default())).unwrap();
        assert!(self.place.output("parts").bytes() == content(LARGE_MIB));
    }

    /// The store never answers for a part. The task goes on as far as its memory allows, and can then be stopped.
    fn check_held_part(&self) {
        let is_held = Arc::new(AtomicUsize::new(0));
        let (held, gate) = (is_held.clone(), Gate::default());
        let stores = self.stores_behind(move |request, forward| {
            if query(&request).contains("partNumber") {
                held.fetch_add(1, SeqCst);
                gate.hold()
            }
            forward(request)
        });
        let mut plan = Arc::into_inner(self.place.small_job("held").0).unwrap();
        plan.spec.memory = Size::mib(512);
        let mut attempt = Attempt::open(&stores, &Arc::new(plan), true);
        attempt.write(15).unwrap();
        wait_until("the first part", || is_held.load(SeqCst) == 1);

        attempt.stop.cancel();
        assert_eq!(attempt.write(2).unwrap_err().kind, FailureKind::Stopped);
        assert_eq!(self.server.client.open_uploads("held/part-m-00000"), 0);
    }

    fn stores_behind(
        &self,
        handle: impl Fn(Request, &dyn Fn(Request) -> Response) -> Response + Send + Sync + 'static,
    ) -> Stores {
        Stores::from_iter([(self.place.url.clone(), self.store_behind(handle))])
    }

    fn check_deposed_leader(&self, modes: &[Mode]) {
        self.place.check_deposed_leader(&S3Server::config(&self.server.client.endpoint), modes);
    }

    /// The lease is lost while the store throttles a request.
    fn check_fenced_retry(&self) {
        let (lease, requests) = (Lease::steady(1), Arc::new(AtomicUsize::new(0)));
        let (lost, count) = (lease.clone(), requests.clone());
        let store = self.store_behind(move |_, _| {
            lost.lose();
            count.fetch_add(1, SeqCst);
            reply(503, &error("SlowDownWrite"))
        });
        let failure = block_on(store.fenced(lease).write("retried", stream::empty().boxed())).unwrap_err();
        assert!(failure.message.contains("no longer leads"), "{failure}");
        assert_eq!(requests.load(SeqCst), 1);
    }

    /// Ends by killing the server.
    fn check_refusals(mut self) {
        let refused = self.place.run("run/input", "refused", self.reach());
        let wrong = refused.clone().env("AWS_SECRET_ACCESS_KEY", "wrong-secret");
        let said = wrong.fails("the credentials are wrong").stderr;
        assert!(!said.contains("wrong-secret") && !said.contains(S3Server::KEY_ID), "{said}");
        refused.clone().env("AWS_SKIP_SIGNATURE", "true").fails("access is denied");
        self.reach()(run(job("wordcount"), "s3://pond/input", self.place.scratch.join("out")))
            .fails("the bucket does not exist");
        self.server.kill();
        refused.fails("s3://lake/").saying("the store does not answer");
    }

    fn assert_no_open_uploads(&self, folder: &str) {
        for name in self.place.expected.files.keys() {
            assert_eq!(self.server.client.open_uploads(&format!("{folder}/{name}")), 0, "{name}");
        }
    }

    /// A gateway's endpoint, and the gate at which it holds the requests that match.
    fn holding(&self, matches: Matcher) -> (Gate, String) {
        let gate = Gate::default();
        let held = gate.clone();
        let hold = move |request, forward: &dyn Fn(Request) -> Response| {
            if matches(&request) { held.hold() } else { forward(request) }
        };
        (gate, gateway(&self.server.client, hold))
    }

    fn store_behind(
        &self,
        handle: impl Fn(Request, &dyn Fn(Request) -> Response) -> Response + Send + Sync + 'static,
    ) -> Store {
        Store::open(&S3Server::config(&gateway(&self.server.client, handle))).unwrap()
    }
}

/// Points a command at an endpoint.
fn at(endpoint: &str) -> impl Fn(Cmd) -> Cmd + Copy {
    |command| S3Server::reached_at(endpoint, command)
}

fn read(store: &Store, file: &InputFile, range: std::ops::Range<u64>) -> Result<Vec<u8>> {
    Ok(block_on(store.read(file, range).try_collect::<Vec<_>>())?.concat())
}

fn query(request: &Request) -> &str {
    request.uri().query().unwrap_or_default()
}

fn is_completion(request: &Request) -> bool {
    request.method() == Method::POST && query(request).contains("uploadId")
}

fn is_deletion(request: &Request) -> bool {
    request.method() == Method::POST && query(request).starts_with("delete")
}

fn is_part_five(request: &Request) -> bool {
    request.uri().path().ends_with("/part-r-00005")
}

fn error(code: &str) -> String {
    format!("<Error><Code>{code}</Code><Message>Not now.</Message></Error>")
}

/// A reply to DeleteObjects in which one key failed.
fn key_error(code: &str) -> String {
    format!(
        "<DeleteResult><Error><Key>warm</Key><Code>{code}</Code><Message>No.</Message></Error></DeleteResult>"
    )
}
