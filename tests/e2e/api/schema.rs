//! schemathesis makes requests from the OpenAPI document, and checks each reply against it.

use shufflebox_tests::*;

const CHECKS: &str =
    "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance";

/// `examples` is how many it makes for each route. `fixed` pins parameters to things that exist.
fn schemathesis(cluster: &Cluster, token: &str, filter: [&str; 2], examples: u32, fixed: &str) {
    let config = cluster.scratch.write("schemathesis.toml", format!("[parameters]\n{fixed}"));
    let outcome = Cmd::program(xtask::tools::schemathesis().unwrap())
        .dir(cluster.scratch.path())
        .arg("--config-file")
        .arg(config)
        .args(["run", &format!("{}/v1/openapi.json", cluster.url()), "--checks", CHECKS])
        .args(["--header", &format!("Authorization: Bearer {token}")])
        .args(["--seed", "1", "--max-examples", &examples.to_string(), "--generation-database", "none"])
        .args(["--phases", if examples > FEW { "coverage,fuzzing" } else { "fuzzing" }])
        .args(["--suppress-health-check", "all", "--request-timeout", "300"])
        .args(filter)
        .patience(10 * PATIENCE)
        .ok();
    assert!(outcome.stdout.contains(" passed"), "{}", outcome.stdout);
}

const FEW: u32 = 5;

/// The admin's routes get a coordinator of their own. Made-up stores then stay names in its journal, since no
/// route that would open one is called there, and a tenant cannot make one.
fn check_all_routes(examples: u32) {
    let cluster = Cluster::start(1);
    let token = cluster.add_tenant("ann");
    super::put(&cluster, &token, "in", "a b a\n");
    let submit =
        cluster.command_as(&token, ["submit", "--input", "in", "--output", "out"]).arg(job("wordcount"));
    let id = submit.json::<shufflebox_protocol::api::JobStatus>().id;
    schemathesis(
        &cluster,
        &token,
        ["--exclude-tag", "admin"],
        examples,
        &format!("id = '{id}'\ntask = 's0-map-0'"),
    );

    let cluster = Cluster::start(1);
    cluster.add_tenant("ann");
    schemathesis(&cluster, &cluster.admin_token, ["--include-tag", "admin"], examples, "");
}

#[test]
fn schemathesis_finds_no_server_error_and_no_undescribed_reply() {
    check_all_routes(FEW);
}

#[test]
#[ignore = "stress: thousands of requests"]
fn schemathesis_finds_none_in_a_long_run_either() {
    check_all_routes(100);
}
