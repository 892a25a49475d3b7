//! Real S3 and HDFS servers on loopback. Dropping one kills it.

use std::collections::BTreeMap;
use std::time::Duration;

use object_store::aws::{AmazonS3, AmazonS3Builder};
use object_store::signer::{SignedUrlOptions, Signer};
use object_store::{ObjectStoreExt, path::Path};
use reqwest::Method;
use shufflebox_protocol::store::{S3Credentials, StoreConfig};

use crate::{Cmd, Running, Scratch, block_on, root, wait_for, wait_until};

/// Runs a program of `tests/java` from its source, tuned to start quickly.
pub fn java(class_path: &str, source: &str) -> Cmd {
    let flags =
        ["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-Xmx512m", "-XX:-UsePerfData", "-cp", class_path];
    Cmd::program("java").args(flags).arg(root().join("tests/java").join(source))
}

/// SeaweedFS, with one bucket and one pair of keys.
pub struct S3Server {
    pub endpoint: String,
    /// To look at the bucket with none of the code under test.
    pub client: AmazonS3,
    process: Running,
    _data: Scratch,
}

impl S3Server {
    pub const BUCKET: &str = "lake";
    pub const KEY_ID: &str = "test-key-id";
    const SECRET: &str = "test-secret-key";

    pub fn start() -> Self {
        let data = Scratch::new();
        let identity = serde_json::json!({
            "name": "test",
            "credentials": [{"accessKey": Self::KEY_ID, "secretKey": Self::SECRET}],
            "actions": ["Admin", "Read", "Write", "List"],
        });
        data.write("keys.json", serde_json::json!({"identities": [identity]}).to_string());
        // On an address of its own its ports are free. They differ from run to run because they name its Unix sockets.
        let ip = crate::own_loopback_ip();
        let port = fastrand::u16(10_000..20_000);
        let ports = ["s3", "master", "volume", "filer"].into_iter().zip(port..);
        let process = Cmd::program(xtask::servers::weed().unwrap())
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
            .arg("-master.volumeSizeLimitMB=64")
            .dir(data.path())
            .spawn();
        let endpoint = format!("http://{ip}:{port}");
        let builder =
            AmazonS3Builder::new().with_access_key_id(Self::KEY_ID).with_secret_access_key(Self::SECRET);
        let client =
            builder.with_endpoint(&endpoint).with_allow_http(true).with_bucket_name(Self::BUCKET).build();
        let mut server = Self { endpoint, client: client.unwrap(), process, _data: data };
        wait_until("SeaweedFS to make a bucket", || {
            assert!(server.process.is_running(), "{}", server.process.stderr());
            server.ask_bucket(Method::PUT, &[]).is_some() || server.ask_bucket(Method::HEAD, &[]).is_some()
        });
        // Its first volumes take a while to appear.
        wait_until("SeaweedFS to store data", || {
            block_on(server.client.put(&Path::from("warm"), vec![0; 1 << 20].into())).is_ok()
        });
        server
    }

    pub fn config(&self) -> StoreConfig {
        let (access_key_id, secret_access_key) = (Self::KEY_ID.into(), Self::SECRET.into());
        let credentials = S3Credentials::Keys { access_key_id, secret_access_key, session_token: None };
        StoreConfig::S3 {
            bucket: Self::BUCKET.into(),
            endpoint: Some(self.endpoint.clone()),
            region: None,
            credentials,
        }
    }

    /// Gives a command the server's address and keys.
    pub fn reached_by(&self, command: Cmd) -> Cmd {
        let command =
            command.env("AWS_ACCESS_KEY_ID", Self::KEY_ID).env("AWS_SECRET_ACCESS_KEY", Self::SECRET);
        command.env("AWS_ENDPOINT_URL", &self.endpoint)
    }

    pub fn open_uploads(&self) -> usize {
        self.ask_bucket(Method::GET, &[("uploads", "")]).unwrap().matches("<Upload>").count()
    }

    pub fn kill(&mut self) {
        self.process.kill();
    }

    fn ask_bucket(&self, method: Method, query: &[(&str, &str)]) -> Option<String> {
        block_on(async {
            let (options, lifetime) =
                (SignedUrlOptions::new().with_query(query.to_vec()), Duration::from_secs(600));
            let url = self
                .client
                .signed_url_opts(method.clone(), &Path::default(), lifetime, &options)
                .await
                .ok()?;
            let http = reqwest::Client::builder().no_proxy().tls_certs_only([]).build().ok()?;
            http.request(method, url).send().await.ok()?.error_for_status().ok()?.text().await.ok()
        })
    }
}

/// Hadoop's own NameNode and DataNode, with blocks of 1 MiB.
pub struct HdfsServer {
    pub url: String,
    process: Running,
    _data: Scratch,
}

impl HdfsServer {
    pub fn start() -> Self {
        let data = Scratch::new();
        let mut process =
            java(&xtask::servers::hdfs_class_path().unwrap(), "Hdfs.java").arg(data.path()).spawn();
        let url = wait_for("HDFS to start", || {
            assert!(process.is_running(), "{}{}", process.stdout(), process.stderr());
            let printed = process.stdout();
            printed.split_inclusive('\n').find_map(|line| {
                line.strip_suffix('\n').filter(|it| it.starts_with("hdfs://")).map(String::from)
            })
        });
        Self { url, process, _data: data }
    }

    pub fn config(&self) -> StoreConfig {
        StoreConfig::Hdfs { url: self.url.clone(), settings: BTreeMap::new() }
    }

    pub fn kill(&mut self) {
        self.process.kill();
    }
}
