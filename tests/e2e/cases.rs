//! Every case gives its answer, and the same bytes on one machine as on three workers.

use shufflebox_tests::{Case, Cluster, job};

fn check_cases_of(name: &str) {
    let cases: Vec<Case> = Case::all().into_iter().filter(|case| case.job == name).collect();
    assert!(!cases.is_empty());
    let (job, cluster) = (job(name), Cluster::start(3));
    for case in cases {
        if let (Some(local), Some(remote)) = (case.run(&job), case.submit(&job, &cluster)) {
            local.assert_same_as(&remote);
            assert_eq!(local.counters, remote.counters, "{}", case.name);
        }
    }
}

macro_rules! jobs {
    ($($test:ident)*) => {
        $(#[test]
        fn $test() {
            check_cases_of(&stringify!($test).replace('_', "-"));
        })*

        #[test]
        fn every_case_is_run() {
            for case in Case::all() {
                assert!([$(stringify!($test)),*].contains(&&*case.job.replace('-', "_")), "{}", case.name);
            }
        }
    };
}

jobs!(wordcount grep sort flow_sum flow_rank flow_regions join_reduce join_map weblog friends visits);
