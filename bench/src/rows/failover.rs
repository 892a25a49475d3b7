//! How long a cluster has no leader when it loses one.

use std::time::Instant;

use anyhow::Result;
use shufflebox_tests::{Cluster, PostgresServer, Server};

use crate::bench::Bench;
use crate::report::Figure;
use crate::report::Target::Times;

/// Times the gap from killing or freezing the leader until the new leader has completed a `tenant add`.
pub fn run(bench: &mut Bench) -> Result<()> {
    for (fault, strike) in [("killed", Server::kill as fn(&mut Server)), ("frozen", Server::freeze)] {
        let database = PostgresServer::start();
        let mut cluster = Cluster::builder().journal(database.url()).standbys(1).start();
        let started = Instant::now();
        strike(&mut cluster.coordinator);
        cluster.add_tenant("next");
        let (wait, title) =
            (Figure::Seconds(started.elapsed().as_secs_f64()), format!("Failover from a {fault} leader"));
        bench.report.compare(&title, wait, "The limit", Figure::Seconds(15.0), Times(1.0));
    }
    Ok(())
}
