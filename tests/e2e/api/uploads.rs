//! Chunked uploads, request by request.

use serde_json::json;
use shufflebox_protocol::api::UPLOAD_HEADER;
use shufflebox_tests::*;

struct Upload<'a> {
    cluster: &'a Cluster,
    token: &'a str,
    id: String,
}

impl<'a> Upload<'a> {
    fn start(cluster: &'a Cluster, token: &'a str, path: &str, length: &str) -> Self {
        let request = cluster.request(token, "PUT /v1/files/content").query(&[("path", path)]);
        let started = request.header(UPLOAD_HEADER, length).ask();
        assert_eq!(started.status, 202, "{started:?}");
        Self { cluster, token, id: started.json()["id"].as_str().unwrap().into() }
    }

    fn request(&self, method: &str, query: &str) -> reqwest::RequestBuilder {
        self.cluster.request(self.token, &format!("{method} /v1/uploads/{}?{query}", self.id))
    }

    fn chunk(&self, offset: u64, content: &str) -> Reply {
        self.request("PUT", &format!("offset={offset}")).body(content.to_owned()).ask()
    }

    fn finish(&self, length: u64) -> Reply {
        self.request("POST", &format!("length={length}")).ask()
    }
}

fn read(cluster: &Cluster, token: &str, path: &str) -> Reply {
    cluster.request(token, "GET /v1/files/content").query(&[("path", path)]).ask()
}

#[test]
fn chunks_may_overtake_and_repeat_and_the_file_appears_only_when_it_is_whole() {
    let cluster = Cluster::start(0);
    let token = &cluster.admin_token;
    let upload = Upload::start(&cluster, token, "f", "7");
    let second = upload.request("PUT", "offset=3").body("def");
    std::thread::scope(|threads| {
        let second = threads.spawn(|| second.ask().status);
        assert_eq!([upload.chunk(0, "abc").status, second.join().unwrap()], [204; 2]);
    });
    assert_eq!(upload.chunk(0, "abc").status, 204);
    upload.chunk(5, "fg").refused(409, "does not continue");
    upload.chunk(6, "gh").refused(400, "past the body's 7 bytes");
    upload.chunk(6, &"g".repeat((1 << 20) + 1)).refused(413, "1 MiB");
    upload.finish(6).refused(409, "has 6 bytes, and not 7");
    assert_eq!(upload.chunk(6, "g").status, 204);
    read(&cluster, token, "f").refused(404, "\"f\"");
    assert_eq!([upload.finish(7).status, upload.finish(7).status], [204; 2]);
    assert_eq!(read(&cluster, token, "f").text, "abcdefg");
}

#[test]
fn an_upload_is_its_tokens_alone_and_leaves_nothing_when_it_is_cut_off() {
    let cluster = Cluster::start(0);
    let [ann, bob] = ["ann", "bob"].map(|name| cluster.add_tenant(name));
    let home = cluster.coordinator.data_dir().join("homes/ann");
    let start = || {
        let upload = Upload::start(&cluster, &ann, "f", "unknown");
        assert_eq!(upload.chunk(0, "abc").status, 204);
        wait_until("the draft", || files_under(&home).len() == 1);
        upload
    };
    let upload = start();
    Upload { token: &bob, id: upload.id.clone(), ..upload }.finish(3).refused(410, "gone");
    assert_eq!(upload.request("DELETE", "").ask().status, 204);
    upload.finish(3).refused(410, "gone");
    wait_until("the draft to go", || files_under(&home).is_empty());

    let upload = start();
    cluster.request(&cluster.admin_token, "DELETE /v1/tenants/ann/token").ask();
    upload.finish(3).refused(401, "revoked");
    wait_until("the draft to go", || files_under(&home).is_empty());
}

#[test]
fn an_upload_meets_its_routes_limits_and_counts_as_one_request() {
    let cluster = Cluster::builder().workers(0).config("uploads.file_bytes = 100").start();
    let tenant = json!({"name": "ann", "settings": {"max_requests_per_second": 1}});
    let added = cluster.request(&cluster.admin_token, "POST /v1/tenants").json(&tenant).ask().json();
    let ann = added["token"].as_str().unwrap();
    let upload = Upload::start(&cluster, ann, "f", "unknown");
    (0..100).for_each(|offset| assert_eq!(upload.chunk(offset, "x").status, 204));
    assert_eq!(upload.finish(100).status, 204);

    let upload = Upload::start(&cluster, ann, "g", "101");
    let refusal = wait_for("the refusal", || Some(upload.chunk(0, "x")).filter(|reply| reply.status != 204));
    refusal.refused(413, "uploads.file_bytes");
    cluster.request(ann, "GET /v1/jobs").header(UPLOAD_HEADER, "0").ask().refused(400, "POST or a PUT");
    cluster.request(ann, "POST /v1/jobs").header(UPLOAD_HEADER, "long").ask().refused(400, "length in bytes");
}

#[test]
#[ignore = "stress: waits out the idle timeout"]
fn a_slow_body_is_kept_alive_while_an_abandoned_upload_is_removed() {
    use futures::{StreamExt, stream};
    let cluster = Cluster::start(0);
    let (token, home) = (&cluster.admin_token, cluster.coordinator.data_dir().join("homes/default"));
    let (resume, resumed) = tokio::sync::oneshot::channel();
    let content = stream::iter([Ok(vec![1; 1 << 20])]).chain(stream::once(resumed));
    let client = cluster.client();
    std::thread::scope(|threads| {
        let body = reqwest::Body::wrap_stream(content);
        let slow = threads.spawn(|| block_on(client.write_file("slow", body, (1 << 20) + 1)));
        wait_until("the slow upload's draft", || files_under(&home).len() == 1);
        Upload::start(&cluster, token, "abandoned/f", "unknown").chunk(0, "abc");
        wait_until("the other draft", || files_under(home.join("abandoned")).len() == 1);
        wait_until("it to go", || files_under(home.join("abandoned")).is_empty());
        resume.send(vec![2]).unwrap();
        slow.join().unwrap().unwrap();
    });
    assert_eq!(files_under(&home), ["slow"]);
}
