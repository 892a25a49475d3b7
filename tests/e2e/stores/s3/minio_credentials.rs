//! Temporary credentials from AWS profiles. A script issues them, and a gateway in front of MinIO lets them expire.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use shufflebox_protocol::api::StoreInfo;

use super::*;

/// Prints a session token that is the number of its run, valid for the seconds in the file `life`.
const ISSUER: &str = r#"#!/bin/sh
cd "$(dirname "$0")"
echo "$AWS_EC2_METADATA_DISABLED $*" >> runs
printf '{"Version": 1, "AccessKeyId": "id", "SecretAccessKey": "key", "SessionToken": "%s", "Expiration": "%s"}' \
    "$(wc -l < runs)" "$(date -u -d "$(cat life) seconds" +%FT%TZ)"
"#;

/// The credentials of all profiles: a user's AWS files, and a gateway that checks session tokens.
struct Account {
    home: Scratch,
    endpoint: String,
    /// The session tokens that the gateway has taken.
    accepted: Arc<Mutex<BTreeSet<usize>>>,
}

impl Account {
    /// At the first request that each of `expiries` matches, all the tokens so far expire.
    fn new(bucket: &Bucket, life_seconds: i32, expiries: &[Matcher]) -> Self {
        let (home, accepted) = (Scratch::new(), Arc::<Mutex<BTreeSet<usize>>>::default());
        let issuer = home.write("bin/aws", ISSUER);
        fs::set_permissions(&issuer, fs::Permissions::from_mode(0o755)).unwrap();
        home.write("bin/life", life_seconds.to_string());
        let profiles = [
            ("process", format!("credential_process = {} --quoted 'two words'", issuer.display())),
            ("role", "role_arn = arn:aws:iam::1:role/reader".into()),
            ("file", String::new()),
            ("failing", "credential_process = sh -c 'echo sign in again >&2; exit 3'".into()),
            ("garbled", "credential_process = echo hunter2".into()),
        ];
        let sections =
            profiles.map(|(name, source)| format!("[profile {name}]\nregion = eu-north-1\n{source}\n"));
        home.write(".aws/config", sections.concat());
        let keys_file = home.write(".aws/credentials", keys_with_token(0));
        let state = Mutex::new((expiries.to_vec(), 0));
        let (runs, seen) = (home.write("bin/runs", ""), accepted.clone());
        let endpoint = gateway(&bucket.server.client, move |mut request, forward| {
            assert!(request.headers()["authorization"].to_str().unwrap().contains("/eu-north-1/"));
            let token = request.headers_mut().remove("x-amz-security-token").unwrap();
            let token: usize = token.to_str().unwrap().trim().parse().unwrap();
            let oldest_valid = {
                let (expiries, oldest_valid) = &mut *state.lock().unwrap();
                if expiries.extract_if(.., |matches| matches(&request)).count() > 0 {
                    *oldest_valid = token.max(line_count(&runs)) + 1;
                    fs::write(keys_file.with_extension("new"), keys_with_token(*oldest_valid)).unwrap();
                    fs::rename(keys_file.with_extension("new"), &keys_file).unwrap();
                }
                *oldest_valid
            };
            if token < oldest_valid {
                return reply(400, "<Error><Code>ExpiredToken</Code></Error>");
            }
            seen.lock().unwrap().insert(token);
            forward(request)
        });
        Self { home, endpoint, accepted }
    }

    /// Gives a command the account's files, and the script in place of the AWS command line.
    fn signed_in(&self) -> impl Fn(Cmd) -> Cmd + Clone + use<> {
        let (config, credentials) = (self.home.join(".aws/config"), self.home.join(".aws/credentials"));
        let path = format!("{}:/usr/bin:/bin", self.home.join("bin").display());
        move |command| {
            command
                .env("AWS_CONFIG_FILE", &config)
                .env("AWS_SHARED_CREDENTIALS_FILE", &credentials)
                .env("PATH", &path)
        }
    }

    fn run(&self, bucket: &Bucket, profile: &str, output: &str) -> Cmd {
        let run = bucket.place.run("input", output, self.signed_in());
        run.env("AWS_PROFILE", profile).env("AWS_ENDPOINT_URL", &self.endpoint)
    }

    /// A cluster whose admin may write to the bucket, through this profile.
    fn cluster(&self, profile: &str, workers: usize) -> Cluster {
        let builder = Cluster::builder().workers(workers).shared_cache();
        let cluster = builder.coordinator(self.signed_in()).worker(self.signed_in()).start();
        let add = cluster.command(["store", "add", "lake", "s3://lake"]);
        add.args(["--profile", profile, "--endpoint", &self.endpoint]).ok();
        cluster.command(["tenant", "grant", "default", "lake", "--write"]).ok();
        cluster
    }

    fn runs(&self) -> String {
        fs::read_to_string(self.home.join("bin/runs")).unwrap()
    }
}

fn keys_with_token(token: usize) -> String {
    format!("[file]\naws_access_key_id = id\naws_secret_access_key = key\naws_session_token = {token}\n")
}

fn line_count(file: &Path) -> usize {
    fs::read_to_string(file).unwrap().lines().count()
}

/// A map's read, and the commit.
const MID_JOB: [Matcher; 2] =
    [|it| it.method() == Method::GET && it.uri().path() == "/lake/input", is_completion];

#[test]
fn profiles() {
    let bucket = Bucket::new(S3Server::start_minio());
    bucket.server.client.put("input", &bucket.place.log);
    check_run_outlives_its_credentials(&bucket);
    check_cluster_outlives_its_credentials(&bucket);
    check_refresh_before_expiry(&bucket);
    check_failed_refresh(&bucket);
    check_failures(&bucket);
    check_jobs_write_no_keys_down(&bucket);
}

fn check_run_outlives_its_credentials(bucket: &Bucket) {
    for (profile, runs) in [
        ("process", "true --quoted two words\n".repeat(3)),
        ("role", "true configure export-credentials --format=process --profile=role\n".repeat(3)),
        ("file", String::new()),
    ] {
        let account = Account::new(bucket, 3600, &MID_JOB);
        account.run(bucket, profile, profile).ok();
        bucket.place.output(profile).assert_same_as(&bucket.place.expected);
        assert_eq!((account.accepted.lock().unwrap().len(), account.runs()), (3, runs));
    }
}

fn check_cluster_outlives_its_credentials(bucket: &Bucket) {
    let account = Account::new(bucket, 3600, &MID_JOB);
    let cluster = account.cluster("process", 1);
    cluster.submit(job("flow-rank"), "s3://lake/input", "s3://lake/cluster").args(FLAGS).ok();
    bucket.place.output("cluster").assert_same_as(&bucket.place.expected);
    assert_eq!(account.runs().lines().count(), 5);
}

/// The gateway refuses nothing here, so only the announced expiry can cause a refresh.
fn check_refresh_before_expiry(bucket: &Bucket) {
    let account = Account::new(bucket, 12, &[]);
    let cluster = account.cluster("process", 0);
    wait_until("a second token", || {
        list(&cluster);
        account.accepted.lock().unwrap().len() > 1
    });
}

fn check_failed_refresh(bucket: &Bucket) {
    let account = Account::new(bucket, 3600, &[]);
    let cluster = account.cluster("file", 0);
    list(&cluster);
    account.home.write(".aws/credentials", "");
    wait_until("a refresh to fail, while the old keys go on", || {
        list(&cluster);
        cluster.coordinator.log().contains("cannot get credentials")
    });
    account.home.write(".aws/credentials", keys_with_token(7));
    wait_until("the new keys", || {
        list(&cluster);
        account.accepted.lock().unwrap().contains(&7)
    });
}

fn list(cluster: &Cluster) {
    cluster.request(&cluster.admin_token, "GET /v1/files?path=s3://lake/input").ask().json();
}

fn check_failures(bucket: &Bucket) {
    let account = Account::new(bucket, -60, &[]);
    let run = |profile| account.run(bucket, profile, "failed");
    run("absent").fails("there is no AWS profile \"absent\"");
    run("process").fails("that its program prints expired at");
    run("failing").fails("sh ended with exit status: 3").saying("sign in again");
    assert!(!run("garbled").fails("did not print JSON").stderr.contains("hunter2"));

    // Nothing renews keys that are given as variables.
    let account = Account::new(bucket, 3600, &[|_| true]);
    let with_session = |command| {
        at(&account.endpoint)(command).env("AWS_SESSION_TOKEN", "1").env("AWS_REGION", "eu-north-1")
    };
    bucket.place.run("input", "failed", with_session).fails("the temporary credentials have expired");
    let cluster = account.cluster("process", 0);
    with_session(cluster.command(["store", "add", "session", "s3://lake"])).ok().saying("--profile");

    let add = |name| cluster.command(["store", "add", name, "s3://lake"]);
    add("absent").args(["--profile", "absent"]).fails("on the coordinator there is no AWS profile");
    account.home.write(".aws/config", format!("[profile own]\nendpoint_url = {}", account.endpoint));
    let own: StoreInfo = add("own").env("AWS_PROFILE", "own").json();
    assert_eq!((own.endpoint.as_ref(), own.credentials.as_str()), (Some(&account.endpoint), "profile own"));
}

/// Stored keys pass through plans and replay packs' orders, none of which may reach a disk.
fn check_jobs_write_no_keys_down(bucket: &Bucket) {
    let cluster = Cluster::builder().shared_cache().start();
    bucket.server.reached_by(cluster.command(["store", "add", "lake", "s3://lake"])).ok();
    cluster.command(["tenant", "set", "default", "--home", "lake/home"]).ok();
    cluster.write("in", "a b a\n");
    let id = cluster.submit(job("wordcount"), "in", "out").json::<JobStatus>().id;
    cluster.request(&cluster.admin_token, &format!("POST /v1/jobs/{id}/tasks/s0-map-0/pack")).ask().json();
    for file in walkdir::WalkDir::new(cluster.scratch.path()).into_iter().flatten() {
        let content = fs::read(file.path()).unwrap_or_default();
        assert_eq!(memchr::memmem::find(&content, S3Server::KEY_ID.as_bytes()), None, "{file:?}");
    }
}
