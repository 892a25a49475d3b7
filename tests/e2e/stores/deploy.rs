//! What the deployment files promise about disks. Neither systemd nor Kubernetes runs here, so the files are only read.

use shufflebox_tests::root;

/// The lines of a file in `deploy/`, without its comments.
fn settings(name: &str) -> Vec<String> {
    let text = std::fs::read_to_string(root().join("deploy").join(name)).unwrap();
    text.lines().map(str::trim).filter(|line| !line.starts_with('#')).map(String::from).collect()
}

#[test]
fn systemd_units_leave_mounts_writable() {
    for server in ["coordinator", "worker"] {
        let unit = settings(&format!("systemd/shufflebox-{server}.service"));
        // `DynamicUser` implies `ProtectSystem=strict`.
        for read_only in ["ProtectSystem=strict", "DynamicUser=", "ReadOnlyPaths="] {
            assert!(!unit.iter().any(|line| line.starts_with(read_only)), "the {server} has {read_only}");
        }
    }
}

#[test]
fn kubernetes_workers_request_their_disk() {
    let workers = settings("kubernetes/workers.yaml");
    assert!(workers.iter().any(|line| line.starts_with("requests:") && line.contains("ephemeral-storage:")));
}
