//! TLS under a private authority, for the API and between workers.

use std::ffi::OsString;
use std::path::PathBuf;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use shufflebox_protocol::api::WorkerState;
use shufflebox_tests::*;

/// An authority, and the certificate and key that servers are given, in one folder.
pub struct Authority<'a> {
    scratch: &'a Scratch,
    issuer: CertifiedIssuer<'static, KeyPair>,
}

impl<'a> Authority<'a> {
    /// Writes `ca.pem`.
    pub fn new(scratch: &'a Scratch) -> Self {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.distinguished_name.push(DnType::CommonName, "A test's authority");
        let issuer = CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap();
        scratch.write("ca.pem", issuer.pem());
        Self { scratch, issuer }
    }

    /// Writes `NAME.pem` and `NAME-key.pem` for this host, and returns the flags of a server that uses them.
    pub fn certify(&self, name: &str, host: &str) -> Vec<OsString> {
        let key = KeyPair::generate().unwrap();
        let cert = CertificateParams::new([host.into()]).unwrap().signed_by(&key, &self.issuer).unwrap();
        let cert = self.scratch.write(format!("{name}.pem"), cert.pem());
        let key = self.scratch.write(format!("{name}-key.pem"), key.serialize_pem());
        vec![
            "--listen".into(),
            "127.0.0.1:0".into(),
            "--tls-cert".into(),
            cert.into(),
            "--tls-key".into(),
            key.into(),
        ]
    }
}

/// Makes an authority and a certificate for 127.0.0.1. Returns the first's file, and a server's flags.
fn authority(scratch: &Scratch) -> (PathBuf, Vec<OsString>) {
    (scratch.join("ca.pem"), Authority::new(scratch).certify("cert", "127.0.0.1"))
}

#[test]
fn a_job_runs_with_every_link_encrypted_and_a_stranger_is_not_trusted() {
    let (ours, theirs) = (Scratch::new(), Scratch::new());
    let (ca, flags) = authority(&ours);
    let secured = move |command: Cmd| command.args(&flags);
    let cluster = Cluster::builder().workers(2).ca(ca).coordinator(secured.clone()).worker(secured).start();
    assert!(cluster.url().starts_with("https://"));
    assert!(cluster.worker_statuses().iter().all(|worker| worker.url.starts_with("https://")));

    cluster.write("in", "a b a\n".repeat(40));
    cluster.submit(job("wordcount"), "in", "out").args(["--split-size", "12", "--reducers", "4"]).ok();
    assert_eq!(cluster.output("out").sorted_lines(), ["a\t80", "b\t40"]);

    cluster.command(["jobs"]).env("SHUFFLEBOX_CA", authority(&theirs).0).fails("certificate").saying("--ca");
    cluster
        .command(["jobs"])
        .env("SHUFFLEBOX_CA", theirs.join("cert.pem"))
        .fails("UnknownIssuer")
        .saying("--ca");
    cluster
        .command(["jobs"])
        .env("SHUFFLEBOX_URL", cluster.url().replace("https", "http"))
        .fails("start its URL with https://");
}

#[test]
fn a_certificate_that_is_its_own_authority_is_explained() {
    let scratch = Scratch::new();
    let (_, flags) = authority(&scratch);
    let mut params = CertificateParams::new(["127.0.0.1".into()]).unwrap();
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    let key = KeyPair::generate().unwrap();
    let cert = scratch.write("cert.pem", params.self_signed(&key).unwrap().pem());
    scratch.write("cert-key.pem", key.serialize_pem());
    let cluster = Cluster::builder().workers(0).ca(cert).coordinator(move |it| it.args(&flags)).start();
    cluster.command(["jobs"]).fails("CA:FALSE");
}

#[test]
fn a_coordinator_does_not_start_unprotected_or_with_a_bad_certificate() {
    let scratch = Scratch::new();
    let coordinator = || shufflebox(["coordinator", "--data-dir", "data"]).dir(scratch.path());
    // In a network of its own, so that even a broken check would expose nothing.
    let everywhere =
        coordinator().args(["--listen", "0.0.0.0:0"]).under(["unshare", "--net", "--map-root-user"]);
    let refused = everywhere.outcome().saying("--insecure");
    assert_ne!(refused.code, Some(0));
    let local = scratch.run(job("wordcount"), "out").args(["--ui", "--listen", "0.0.0.0:0"]);
    local.under(["unshare", "--net", "--map-root-user"]).outcome().exited_with(2).saying("on loopback");

    let (_, flags) = authority(&scratch);
    scratch.write("cert-key.pem", "not a key");
    coordinator().args(flags).fails("key.pem");
}

#[test]
fn a_renewed_certificate_is_served_without_a_restart_and_a_half_written_one_is_not() {
    let (first, second) = (Scratch::new(), Scratch::new());
    let ((old_ca, flags), (new_ca, _)) = (authority(&first), authority(&second));
    let cluster = Cluster::builder().workers(0).ca(old_ca).coordinator(move |it| it.args(&flags)).start();
    let renew = |name| std::fs::rename(second.join(name), first.join(name)).unwrap();

    renew("cert.pem");
    wait_until("a warning", || cluster.coordinator.log().contains("the last good ones stay in use"));
    cluster.command(["jobs"]).ok();

    renew("cert-key.pem");
    wait_until("the reload", || cluster.coordinator.log().contains("reloaded the certificate"));
    cluster.command(["jobs"]).env("SHUFFLEBOX_CA", new_ca).ok();
    cluster.command(["jobs"]).fails("certificate");
}

#[test]
fn a_worker_is_ready_only_while_its_certificate_covers_its_host() {
    let scratch = Scratch::new();
    let authority = Authority::new(&scratch);
    let flags = authority.certify("worker", "elsewhere.example");
    let cluster = Cluster::builder()
        .shared_cache()
        .ca(scratch.join("ca.pem"))
        .worker(move |it| it.args(&flags))
        .start();
    let (worker, state) = (&cluster.workers[0], || cluster.worker_statuses()[0].state);
    assert_eq!(state(), WorkerState::BadCertificate);
    assert!(worker.log().contains("does not cover 127.0.0.1") && worker.log().contains("elsewhere.example"));
    // As Kubernetes probes.
    let client = reqwest::Client::builder().no_proxy().tls_danger_accept_invalid_certs(true);
    shufflebox_protocol::tls::install_crypto_provider();
    let probe = client.build().unwrap().get(format!("{}/healthz", worker.url()));
    assert_eq!(probe.try_clone().unwrap().ask().status, 503);

    cluster.write("in", "a b a\n");
    let id = cluster.submit(job("wordcount"), "in", "out").arg("--detach").ok().line();
    assert!(cluster.status(&id).waiting_for.unwrap().contains("certificate"));
    assert_eq!(block_on(cluster.client().attempts(id.parse().unwrap())).unwrap(), []);
    authority.certify("worker", "127.0.0.1");
    cluster.command(["wait", &id]).ok();
    assert_eq!((state(), probe.ask().status), (WorkerState::Ready, 200));

    authority.certify("worker", "127.0.0.2");
    wait_until("the worker to stand down", || state() == WorkerState::BadCertificate);
}
