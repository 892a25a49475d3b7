//! Real S3 and HDFS servers on loopback. Dropping one kills it.

use std::collections::BTreeMap;

use axum::http::{Method, Request, Response};
use object_store::aws::{AwsAuthorizer, AwsCredential};
use object_store::client::HttpClient;
use shufflebox_protocol::store::{S3Credentials, StoreConfig};

use crate::{Cmd, Running, Scratch, block_on, files_under, root, wait_for, wait_until};

/// Runs a program of `tests/java` from its source, tuned to start quickly.
pub fn java(class_path: &str, source: &str) -> Cmd {
    let flags =
        ["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-Xmx512m", "-XX:-UsePerfData", "-cp", class_path];
    Cmd::program("java").args(flags).arg(root().join("tests/java").join(source))
}

/// An S3 server with one bucket and one pair of keys.
pub struct S3Server {
    /// Reaches the server's bucket directly, as another program would.
    pub client: S3Client,
    process: Running,
    _data: Scratch,
}

impl S3Server {
    /// The one bucket that the server has.
    pub const BUCKET: &str = "lake";
    /// The id of the keys that may use the bucket.
    pub const KEY_ID: &str = "test-key-id";
    /// The secret half of those keys.
    pub const SECRET: &str = "test-secret-key";

    /// Starts SeaweedFS.
    pub fn start() -> Self {
        let data = Scratch::new();
        let identity = serde_json::json!({
            "name": "test",
            "credentials": [{"accessKey": Self::KEY_ID, "secretKey": Self::SECRET}],
            "actions": ["Admin", "Read", "Write", "List"],
        });
        data.write("keys.json", serde_json::json!({"identities": [identity]}).to_string());
        // Every port is free on this address. They are still random, since SeaweedFS names its Unix sockets after them.
        let ip = crate::own_loopback_ip();
        let port = fastrand::u16(10_000..20_000);
        let ports = ["s3", "master", "volume", "filer"].into_iter().zip(port..);
        let command = Cmd::program(xtask::servers::weed().unwrap())
            .args([
                "server",
                "-dir=.",
                &format!("-ip={ip}"),
                &format!("-ip.bind={ip}"),
                "-master.telemetry=false",
            ])
            .args(ports.map(|(server, port)| format!("-{server}.port={port}")))
            .args(["-s3", "-s3.config=keys.json", "-s3.port.iceberg=0", "-s3.localSocket=s3.sock"])
            .args(["-filer.localSocket=filer.sock", "-volume.max=100", "-volume.minFreeSpace=0"])
            .arg("-master.volumeSizeLimitMB=64");
        Self::launch(command, &format!("{ip}:{port}"), data)
    }

    /// Starts MinIO on loopback, and makes the bucket.
    pub fn start_minio() -> Self {
        let address = format!("{}:9000", crate::own_loopback_ip());
        let command = Cmd::program(xtask::servers::minio().unwrap())
            .args(["server", "data", "--quiet", "--certs-dir=certs", "--address", &address])
            .env("MINIO_ROOT_USER", Self::KEY_ID)
            .env("MINIO_ROOT_PASSWORD", Self::SECRET)
            .env("MINIO_BROWSER", "off")
            .env("MINIO_UPDATE", "off");
        Self::launch(command, &address, Scratch::new())
    }

    fn launch(command: Cmd, address: &str, data: Scratch) -> Self {
        let (mut process, client) = (command.dir(data.path()).spawn(), S3Client::new(address));
        // SeaweedFS takes data only once its first volumes have appeared.
        wait_until("the S3 server to store data", || {
            assert!(process.is_running(), "{}{}", process.stdout(), process.stderr());
            client.ask(Method::PUT, "", Vec::new());
            client.ask(Method::PUT, "warm", vec![0; 1 << 20]).is_some()
        });
        Self { client, process, _data: data }
    }

    /// The bucket as a store, reached at `endpoint`, which is the server's or a proxy's.
    pub fn config(endpoint: &str) -> StoreConfig {
        let (access_key_id, secret_access_key) = (Self::KEY_ID.into(), Self::SECRET.into());
        let credentials = S3Credentials::Keys { access_key_id, secret_access_key, session_token: None };
        StoreConfig::S3 {
            bucket: Self::BUCKET.into(),
            endpoint: Some(endpoint.into()),
            region: None,
            credentials,
        }
    }

    /// Gives a command the server's address and keys.
    pub fn reached_by(&self, command: Cmd) -> Cmd {
        Self::reached_at(&self.client.endpoint, command)
    }

    /// Gives a command the server's keys and another endpoint, such as a proxy's.
    pub fn reached_at(endpoint: &str, command: Cmd) -> Cmd {
        let command =
            command.env("AWS_ACCESS_KEY_ID", Self::KEY_ID).env("AWS_SECRET_ACCESS_KEY", Self::SECRET);
        command.env("AWS_ENDPOINT_URL", endpoint)
    }

    /// Ends the server at once, as an outage.
    pub fn kill(&mut self) {
        self.process.kill();
    }
}

/// Signed requests to an [`S3Server`], with none of the code under test.
#[derive(Clone)]
pub struct S3Client {
    /// The server's URL.
    pub endpoint: String,
    http: HttpClient,
}

impl S3Client {
    fn new(address: &str) -> Self {
        shufflebox_protocol::tls::install_crypto_provider();
        let http = reqwest::Client::builder().no_proxy().tls_certs_only([]).build().unwrap();
        Self { endpoint: format!("http://{address}"), http: HttpClient::new(http) }
    }

    /// Signs a request, in place of any signature that it has, and sends it. Its URI is only a path and a query.
    pub fn send(&self, request: Request<Vec<u8>>) -> Option<Response<Vec<u8>>> {
        let mut request = request.map(Into::into);
        *request.uri_mut() = format!("{}{}", self.endpoint, request.uri()).parse().unwrap();
        request.headers_mut().remove("authorization");
        let (key_id, secret_key) = (S3Server::KEY_ID.into(), S3Server::SECRET.into());
        let credential = AwsCredential { key_id, secret_key, token: None };
        AwsAuthorizer::new(&credential, "s3", "us-east-1").try_authorize(&mut request, None).unwrap();
        block_on(async {
            let (head, body) = self.http.execute(request).await.ok()?.into_parts();
            Some(Response::from_parts(head, body.bytes().await.ok()?.into()))
        })
    }

    /// The body of a successful reply. `target` is a key, escaped for a URL, and any query.
    pub fn ask(&self, method: Method, target: &str, body: Vec<u8>) -> Option<String> {
        let request = Request::builder().method(method).uri(format!("/{}/{target}", S3Server::BUCKET));
        let reply = self.send(request.header("content-length", body.len()).body(body).unwrap())?;
        reply.status().is_success().then(|| String::from_utf8_lossy(reply.body()).into())
    }

    /// Writes an object under exactly this key.
    #[track_caller]
    pub fn put(&self, key: &str, content: &str) {
        self.ask(Method::PUT, &key.replace('=', "%3D").replace('$', "%24"), content.into()).unwrap();
    }

    /// How many multipart uploads to this key are open. MinIO lists uploads only for an exact key.
    pub fn open_uploads(&self, key: &str) -> usize {
        let listing = self.ask(Method::GET, &format!("?uploads=&prefix={key}"), Vec::new());
        listing.unwrap().matches("<Upload>").count()
    }
}

/// Hadoop's own NameNode and DataNodes, with blocks of 1 MiB that have one replica each.
pub struct HdfsServer {
    /// The NameNode's `hdfs://` URL.
    pub url: String,
    process: Running,
    data: Scratch,
}

impl HdfsServer {
    /// Starts a NameNode and a DataNode on loopback.
    pub fn start() -> Self {
        Self::with_datanodes(&["127.0.0.1".into()])
    }

    /// Starts a NameNode, and a DataNode on each of these loopback addresses.
    pub fn with_datanodes(hosts: &[String]) -> Self {
        let data = Scratch::new();
        let mut process = java(&xtask::servers::hdfs_class_path().unwrap(), "Hdfs.java")
            .arg(data.path())
            .args(hosts)
            .spawn();
        let url = wait_for("HDFS to start", || {
            assert!(process.is_running(), "{}{}", process.stdout(), process.stderr());
            let printed = process.stdout();
            printed.split_inclusive('\n').find_map(|line| {
                line.strip_suffix('\n').filter(|it| it.starts_with("hdfs://")).map(String::from)
            })
        });
        Self { url, process, data }
    }

    /// How many blocks lie on the disk of the DataNode at this address.
    pub fn blocks_on(&self, host: &str) -> usize {
        let files = files_under(self.data.join(host));
        files.iter().filter(|path| path.contains("/blk_") && !path.ends_with(".meta")).count()
    }

    /// How many connections its DataNodes are serving. Each has a thread.
    pub fn datanode_connections(&self) -> usize {
        let threads = std::fs::read_dir(format!("/proc/{}/task", self.process.pid())).unwrap();
        let names = threads.flatten().flat_map(|thread| std::fs::read_to_string(thread.path().join("comm")));
        names.filter(|name| name.starts_with("DataXceiver")).count()
    }

    /// The store as a coordinator would be given it.
    pub fn config(&self) -> StoreConfig {
        StoreConfig::Hdfs { url: self.url.clone(), settings: BTreeMap::new() }
    }

    /// Ends the servers at once, as an outage.
    pub fn kill(&mut self) {
        self.process.kill();
    }
}
