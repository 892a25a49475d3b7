//! A local file that is replaced by one of the same size and mtime is another file.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use shufflebox_tests::*;

/// How a file gets new content.
#[derive(Clone, Copy, Debug)]
pub enum Replacement {
    InPlace,
    ByRename,
}

/// Gives a file new content, and leaves its size and mtime exactly as they were.
pub fn replace_unseen(path: &Path, content: &str, how: Replacement) {
    let before = fs::metadata(path).unwrap();
    assert_eq!(before.len(), content.len() as u64);
    let written = match how {
        Replacement::InPlace => path.to_owned(),
        Replacement::ByRename => path.with_extension("new"),
    };
    fs::write(&written, content).unwrap();
    File::open(&written).unwrap().set_modified(before.modified().unwrap()).unwrap();
    if written != path {
        fs::rename(written, path).unwrap();
    }
}

/// A folder in the admin's home and one in a mounted store, each as a job names it and as it lies on disk.
fn home_and_mount(cluster: &Cluster) -> [(String, PathBuf); 2] {
    let mount = cluster.scratch.join("mount");
    fs::create_dir(&mount).unwrap();
    let url = format!("file://{}", mount.display());
    cluster.command(["store", "add", "mount", &url]).ok();
    cluster.command(["tenant", "grant", "default", "mount/data"]).ok();
    let home = cluster.coordinator.data_dir().join("homes/default/data");
    let folders = [("data".into(), home), (format!("{url}/data"), mount.join("data"))];
    folders.iter().for_each(|(_, folder)| fs::create_dir(folder).unwrap());
    folders
}

#[test]
fn an_input_that_is_replaced_after_submission_fails_the_job_by_name() {
    let mut cluster = Cluster::builder().workers(0).shared_cache().start();
    let mut jobs = Vec::new();
    for (named, on_disk) in home_and_mount(&cluster) {
        for how in [Replacement::InPlace, Replacement::ByRename] {
            let (input, path) = (format!("{named}/{how:?}"), on_disk.join(format!("{how:?}")));
            fs::write(&path, "old words\n").unwrap();
            let submit = cluster.submit(job("wordcount"), &input, &format!("out-{}", jobs.len()));
            jobs.push((submit.arg("--detach").ok().line(), input));
            replace_unseen(&path, "new words\n", how);
        }
    }
    cluster.add_worker(|worker| worker);
    for (id, input) in jobs {
        cluster.command(["wait", &id]).fails(&format!("{input} changed"));
    }
}

#[test]
fn a_replaced_side_file_is_not_served_from_a_workers_cache() {
    let cluster = Cluster::builder().shared_cache().start();
    cluster.write("orders.tsv", "1000\t20260101\tP1\t7\n");
    for (named, on_disk) in home_and_mount(&cluster) {
        let path = on_disk.join("products.tsv");
        let product = |name| format!("P1\t{name}\tC1\t65\n");
        fs::write(&path, product("lamp")).unwrap();
        for (name, how) in
            [("lamp", None), ("desk", Some(Replacement::InPlace)), ("sofa", Some(Replacement::ByRename))]
        {
            how.inspect(|how| replace_unseen(&path, &product(name), *how));
            let submit = cluster.submit(job("join-map"), "orders.tsv", "out").arg("--overwrite");
            submit.args(["--file", &format!("products={named}/products.tsv")]).ok();
            assert!(cluster.output("out").text().contains(name), "{named} lacks {name}");
        }
    }
}
