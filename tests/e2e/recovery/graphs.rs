//! A graph of stages, planned in rounds, while workers and the coordinator die.

use shufflebox_protocol::api::AttemptState;
use shufflebox_tests::*;

use super::CONFIG;
use crate::datasets::Joins;

#[test]
fn a_graph_gives_the_same_bytes_when_workers_and_the_coordinator_are_killed() {
    let joins = Joins::new(200_000, 130_000);
    let flags = |command: Cmd| {
        let sizes = ["--memory", "32MiB", "--split-size", "512KiB", "--reducers", "3", "--output", "out"];
        Joins::flags(command, "datasets", "joins").args(sizes)
    };
    flags(shufflebox(["run"])).dir(joins.scratch.path()).ok();

    let mut cluster = Cluster::builder().workers(2).config(CONFIG).shared_cache().start();
    cluster.put(joins.scratch.join("input"), "input");
    let id = flags(cluster.command(["submit", "--detach"])).ok().line();
    let client = cluster.client();
    for (round, wins) in [5, 25, 45, 65, 85].into_iter().enumerate() {
        wait_until("more tasks to win", || {
            let attempts = block_on(client.attempts(id.parse().unwrap())).unwrap_or_default();
            attempts.iter().filter(|attempt| attempt.state == AttemptState::Won).count() >= wins
        });
        let server =
            if round % 2 == 0 { &mut cluster.workers[round / 2 % 2] } else { &mut cluster.coordinator };
        server.kill();
        server.restart();
    }
    assert_eq!(cluster.wait(&id).failure, None);
    let output = cluster.output("out");
    output.assert_same_as(&joins.scratch.output("out"));
    joins.check(&output);

    let home = cluster.coordinator.data_dir().join("homes/default/out");
    wait_until("the staged files to go", || files_under(&home).iter().all(|name| !name.contains("_staging")));
    for folder in
        cluster.workers.iter().flat_map(|it| ["shuffle", "scratch"].map(|name| it.data_dir().join(name)))
    {
        wait_until("a worker to clean up", || files_under(&folder).is_empty());
    }
}
