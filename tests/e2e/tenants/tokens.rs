//! Tokens that are named, expire, only read, or act as the admin. `api::access` tries each kind on every route.

use shufflebox_protocol::api::{IssuedToken, Tenant, TokenInfo};
use shufflebox_tests::*;

use crate::api::{put, waiting_job};

fn tenant(cluster: &Cluster, words: &str) -> Cmd {
    cluster.command(["tenant"]).args(words.split(' '))
}

fn works(cluster: &Cluster, token: &str) -> bool {
    cluster.request(token, "GET /v1/account").ask().status == 200
}

#[test]
fn each_token_is_revoked_or_replaced_without_the_others() {
    let mut cluster = Cluster::start(0);
    let first = cluster.add_tenant("ann");
    let [ci, laptop] =
        ["token add ann ci", "token add ann laptop"].map(|it| tenant(&cluster, it).ok().line());
    let id = waiting_job(&cluster, &ci, "out");
    tenant(&cluster, "token add ann ci").fails("has a token ci already");

    tenant(&cluster, "token revoke ann ci").ok();
    let second = tenant(&cluster, "rotate ann").ok().line();
    let working = |cluster: &Cluster| [&first, &second, &ci, &laptop].map(|token| works(cluster, token));
    assert_eq!(working(&cluster), [false, true, false, true]);
    cluster.coordinator.restart();
    assert_eq!(working(&cluster), [false, true, false, true]);
    cluster.command_as(&laptop, ["cancel", &id]).ok();
    let listed: Vec<TokenInfo> = tenant(&cluster, "token list ann").json();
    assert_eq!(Vec::from_iter(listed.iter().map(|token| &token.name)), ["default", "laptop"]);

    tenant(&cluster, "token revoke ann ci").fails("there is no token \"ci\"");
    tenant(&cluster, "token add ann No/Name").fails("a token's name is");
    tenant(&cluster, "token add bob ci").fails("there is no tenant bob");
    tenant(&cluster, "revoke ann").ok();
    assert_eq!(working(&cluster), [false; 4]);
}

#[test]
fn a_token_stops_at_its_expiry_and_says_so() {
    let mut cluster = Cluster::start(0);
    let brief = tenant(&cluster, "add ann --expires 1s").ok().line();
    wait_until("the token to expire", || !works(&cluster, &brief));
    cluster.coordinator.restart();
    cluster.command_as(&brief, ["jobs"]).fails("the token default expired at 20");
    assert!(tenant(&cluster, "token list ann").ok().stdout.contains("(expired)"));
    assert!(!tenant(&cluster, "show ann").json::<Tenant>().has_token);

    let IssuedToken { token, info, .. } = tenant(&cluster, "rotate ann --expires 90d").json();
    assert_eq!((info.expires_at.unwrap() - info.created_at.unwrap()).num_days(), 90);
    let dated: IssuedToken = tenant(&cluster, "token add ann dated --expires 2099-01-01").json();
    assert_eq!(dated.info.expires_at, "2099-01-01T00:00:00Z".parse().ok());

    // A refusal changes nothing.
    for words in ["rotate ann --expires 2020-01-01", "add bob --expires 0s", "add bob --expires 9999-01-01"] {
        tenant(&cluster, words).fails("must lie in the next 100 years");
    }
    tenant(&cluster, "add bob --expires soon").outcome().exited_with(2).saying("such as 90d");
    tenant(&cluster, "show bob").fails("there is no tenant");
    assert!(works(&cluster, token.expose()) && works(&cluster, dated.token.expose()));
}

#[test]
fn a_read_only_token_follows_jobs_and_downloads_and_stays_so_when_rotated() {
    let cluster = Cluster::start(0);
    let id = waiting_job(&cluster, &cluster.add_tenant("ann"), "out");
    tenant(&cluster, "revoke ann").ok();
    tenant(&cluster, "token add ann default --read-only").ok();
    let reader = tenant(&cluster, "rotate ann").ok().line();

    cluster.command_as(&reader, ["status", &id]).ok();
    assert_eq!(cluster.command_as(&reader, ["fs", "cat", "in"]).ok().stdout, "a b a\n");
    assert!(cluster.command_as(&reader, ["account"]).ok().stdout.contains("default (read-only)"));
    cluster.command_as(&reader, ["cancel", &id]).fails("is read-only");
    put(&cluster, &reader, "in", "other").refused(403, "is read-only");
    let large = cluster.scratch.write("large", vec![0; 3 << 20]);
    cluster.command_as(&reader, ["fs", "put"]).arg(large).arg("large").fails("is read-only");
}

#[test]
fn only_the_admins_own_tenant_can_have_more_admin_tokens() {
    let cluster = Cluster::start(0);
    let [dana, plain] = ["token add default dana --admin", "token add default plain"]
        .map(|it| tenant(&cluster, it).ok().line());
    cluster.command_as(&dana, ["tenant", "add", "ann"]).ok();
    cluster.command_as(&plain, ["tenant", "list"]).fails("needs the admin token");
    tenant(&cluster, "token add ann boss --admin").fails("only that can have an admin token");

    tenant(&cluster, "revoke default").ok();
    assert_eq!([&dana, &cluster.admin_token].map(|token| works(&cluster, token)), [false, true]);
}
