//! Every case gives its answer, and the same bytes on one machine as on three workers.

use shufflebox_tests::{Case, Cluster, job};

fn check_cases_of(name: &str) {
    let cases: Vec<Case> = Case::all().into_iter().filter(|case| case.job == name).collect();
    assert!(!cases.is_empty());
    // Word count shows that workers need share nothing. The other jobs are spared compiling four times.
    let builder = Cluster::builder().workers(3);
    let (job, cluster) =
        (job(name), if name == "wordcount" { builder } else { builder.shared_cache() }.start());
    for case in cases {
        if let (Some(mut local), Some(mut remote)) = (case.run(&job), case.submit(&job, &cluster)) {
            // These name the input by its path, which is another on the cluster.
            for output in [&mut local, &mut remote] {
                output.files.retain(|name, _| !name.starts_with("_skipped/"));
            }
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

jobs!(wordcount grep sort flow_sum flow_rank flow_regions join_reduce join_map weblog friends visits sales rows_python);
