//! The audit log.

use serde_json::json;
use shufflebox_protocol::api::AuditRecord;
use shufflebox_tests::*;

fn audit(cluster: &Cluster, flags: &[&str]) -> Vec<AuditRecord> {
    cluster.command(["audit"]).args(flags).json()
}

fn summary(record: &AuditRecord) -> String {
    let subject = record.tenant.as_ref().map(ToString::to_string).or(record.store.clone()).unwrap();
    format!("{} {:?} {subject}: {}", record.actor.token, record.action, record.detail)
}

#[test]
fn each_change_is_recorded_with_who_made_it_and_no_secret() {
    let mut cluster = Cluster::start(0);
    let dana = cluster.command(["tenant", "token", "add", "default", "dana", "--admin"]).ok().line();
    let by_dana = |cluster: &Cluster, words: &str| {
        S3Server::reached_at("http://127.0.0.1:9", cluster.command_as(&dana, words.split(' ')))
    };
    by_dana(&cluster, "store add lake s3://lake").ok();
    let ann = by_dana(&cluster, "tenant add ann --weight 2").ok().line();
    by_dana(&cluster, "tenant grant ann lake/logs").ok();
    by_dana(&cluster, "store remove lake").fails("has a grant");
    by_dana(&cluster, "tenant rotate ann --expires 2020-01-01").fails("expiry");
    cluster.coordinator.restart();
    for words in [
        "tenant grant ann lake/logs --write",
        "tenant set ann --weight 2",
        "tenant set ann --weight 3 --max-stored-bytes 1KiB",
        "tenant token add ann ci --read-only --expires 2099-01-01",
        "store add lake s3://lake --anonymous",
        "tenant remove ann",
        "store remove lake",
    ] {
        by_dana(&cluster, words).ok();
    }

    let records = audit(&cluster, &[]);
    assert_eq!(
        Vec::from_iter(records.iter().map(summary)),
        [
            "admin.token TokenIssued default: dana, admin",
            "dana StoreAdded lake: s3://lake at http://127.0.0.1:9, credentials: keys",
            "dana TenantAdded ann: weight 2.0 (was 1.0)",
            "dana TokenIssued ann: default",
            "dana GrantAdded ann: read lake/logs",
            "dana GrantRemoved ann: read lake/logs",
            "dana GrantAdded ann: write lake/logs",
            "dana TenantChanged ann: weight 3.0 (was 2.0), max_stored_bytes 1024 (was null)",
            "dana TokenIssued ann: ci, read-only, expires 2099-01-01T00:00:00Z",
            "dana StoreReplaced lake: s3://lake at http://127.0.0.1:9, credentials: none \
             (was s3://lake at http://127.0.0.1:9, credentials: keys)",
            "dana TokenRevoked ann: ci, read-only, expires 2099-01-01T00:00:00Z",
            "dana TokenRevoked ann: default",
            "dana GrantRemoved ann: write lake/logs",
            "dana TenantRemoved ann: ",
            "dana StoreRemoved lake: s3://lake at http://127.0.0.1:9, credentials: none",
        ]
    );
    assert!(
        records
            .iter()
            .zip(1..)
            .all(|(it, number)| it.number == number && it.actor.address.starts_with("127."))
    );
    assert_eq!(audit(&cluster, &["--tenant", "ann"]).len(), 11);
    assert_eq!(audit(&cluster, &["--since", &records[13].at.to_rfc3339()]), records[13..]);
    let page = cluster.request(&dana, "GET /v1/audit?after=4&limit=2").ask().json();
    assert_eq!(page, json!({"items": records[4..6], "next": "6"}));

    let log = cluster.coordinator.log();
    assert!(records.iter().all(|record| log.contains(&json!(record).to_string())));
    assert!([&ann, &dana, S3Server::KEY_ID].iter().all(|secret| !log.contains(secret)));
}

#[test]
fn the_end_of_what_proxies_say_of_the_sender_is_kept() {
    let cluster = Cluster::start(0);
    let request = cluster.request(&cluster.admin_token, "POST /v1/tenants").json(&json!({"name": "ann"}));
    request.header("x-forwarded-for", "x".repeat(1000)).header("x-forwarded-for", "192.0.2.7").ask().json();
    let forwarded_for = audit(&cluster, &[]).remove(0).actor.forwarded_for.unwrap();
    assert!(forwarded_for.ends_with("x, 192.0.2.7") && forwarded_for.len() == 256, "{forwarded_for}");
}
