//! TLS under a private authority, for the API and between workers.

use std::ffi::OsString;
use std::path::PathBuf;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use shufflebox_tests::*;

/// Makes an authority and a certificate for 127.0.0.1. Returns the first's file, and a server's flags.
fn authority(scratch: &Scratch) -> (PathBuf, Vec<OsString>) {
    let mut params = CertificateParams::default();
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params.distinguished_name.push(DnType::CommonName, "A test's authority");
    let issuer = CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap();
    let key = KeyPair::generate().unwrap();
    let cert = CertificateParams::new(["127.0.0.1".into()]).unwrap().signed_by(&key, &issuer).unwrap();
    let (cert, key) = (scratch.write("cert.pem", cert.pem()), scratch.write("key.pem", key.serialize_pem()));
    let flags = [
        "--listen".into(),
        "127.0.0.1:0".into(),
        "--tls-cert".into(),
        cert.into(),
        "--tls-key".into(),
        key.into(),
    ];
    (scratch.write("ca.pem", issuer.pem()), flags.into())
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
    scratch.write("key.pem", key.serialize_pem());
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
    scratch.write("key.pem", "not a key");
    coordinator().args(flags).fails("key.pem");
}
