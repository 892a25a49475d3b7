//! Small files in a served home, which tasks read in batches. The proxy's log counts the requests.

use super::*;

const BATCHES: &str = "POST /v1/work/home/batch";
const RANGES: &str = "GET /v1/work/home";

/// Fills the folder `in` of the admin's home with files of two words, and returns where it is on disk.
fn write_files(cluster: &Cluster, count: usize) -> PathBuf {
    let folder = cluster.coordinator.data_dir().join("homes/default/in");
    fs::create_dir_all(&folder).unwrap();
    for index in 0..count {
        fs::write(folder.join(format!("{index:04}")), format!("all\nfile{index}\n")).unwrap();
    }
    folder
}

#[test]
fn thousands_of_files_take_a_few_requests_and_give_the_output_of_run() {
    let mut cluster = Cluster::builder().workers(0).shared_cache().start();
    let nginx = Nginx::start(&cluster, "location / { proxy_pass UPSTREAM; proxy_cache cache; }");
    nginx.add_worker(&mut cluster);
    let folder = write_files(&cluster, 2500);
    fs::write(folder.join("0100-empty"), "").unwrap();
    fs::write(folder.join("0100-largest-small"), "abc\n".repeat(64 << 10)).unwrap();
    fs::write(folder.join("0100-smallest-large"), "abc\n".repeat(64 << 10) + "d").unwrap();

    cluster.submit(job("wordcount"), "in", "out").ok();
    run(job("wordcount"), &folder, cluster.scratch.join("expected")).ok();
    cluster.output("out").assert_same_as(&cluster.scratch.output("expected"));
    assert!(cluster.output("out").sorted_lines().contains(&"all\t2500".into()));
    // The first split weighs between two and three batches, and the second less than one.
    assert_eq!((nginx.count_answers(BATCHES, 200), nginx.count_answers(RANGES, 206)), (4, 1));
}

#[test]
fn a_file_that_changes_or_goes_is_named_among_the_others_of_its_batch() {
    let mut cluster = Cluster::builder().workers(0).shared_cache().start();
    let nginx = Nginx::start(&cluster, PLAIN);
    let folder = write_files(&cluster, 20);
    let submit = |glob, output| cluster.submit(job("wordcount"), glob, output).arg("--detach").ok().line();
    let (changed, removed) = (submit("in/000*", "changed"), submit("in/001*", "removed"));
    fs::write(folder.join("0005"), "any\nfile5\n").unwrap();
    fs::remove_file(folder.join("0015")).unwrap();

    nginx.add_worker(&mut cluster);
    cluster.command(["wait", &changed]).fails("in/0005 changed");
    cluster.command(["wait", &removed]).fails("in/0015 was removed");
    assert_eq!((nginx.count_answers(BATCHES, 200), nginx.count_answers(RANGES, 206)), (2, 0));
}

#[test]
fn a_cache_that_serves_another_batch_is_found_out() {
    let mut cluster = Cluster::builder().workers(0).shared_cache().start();
    let careless =
        "location /v1/work/home/batch { proxy_pass UPSTREAM; proxy_cache cache; proxy_cache_methods POST;
        proxy_cache_valid any 10m; proxy_ignore_headers Cache-Control; }";
    let nginx = Nginx::start(&cluster, &format!("{PLAIN} {careless}"));
    nginx.add_worker(&mut cluster);
    write_files(&cluster, 30);
    // The two inputs have as many files, and all of one size.
    cluster.submit(job("wordcount"), "in/001*", "first").ok();
    let id = cluster.submit(job("wordcount"), "in/002*", "second").arg("--detach").ok().line();
    let message = wait_for("an attempt to fail", || {
        assert_ne!(cluster.status(&id).state, JobState::Succeeded);
        attempts(&cluster, &id).into_iter().find_map(|attempt| attempt.failure_message)
    });
    assert!(message.contains("was answered with other files"), "{message}");
}
