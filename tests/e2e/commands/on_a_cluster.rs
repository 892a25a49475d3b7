use std::fs;
use std::net::TcpListener;

use serde_json::Value;
use shufflebox_protocol::api::{Access, FileEntry, JobState, JobStatus, Tenant, UsageRecord};
use shufflebox_tests::{Cluster, Cmd, Scratch, Server, Signal, files_under, job, root, shufflebox, wait_for};

use super::{HOSTILE, assert_spelled_out, on_a_terminal};

fn with_books(workers: usize) -> Cluster {
    let cluster = Cluster::start(workers);
    cluster.write("books/a.txt", "to be or\nnot to be\n");
    cluster
}

const COUNTS: &str = "be\t2\nnot\t1\nor\t1\nto\t2\n";

#[test]
fn the_readmes_curl_example_works() {
    let readme = fs::read_to_string(root().join("README.md")).unwrap();
    let mut blocks = readme.split("```").filter_map(|block| block.strip_prefix("sh\n"));
    let example = blocks.find(|block| block.contains("curl ")).unwrap();
    let cluster = with_books(1);
    cluster.scratch.write("target/jobs/wordcount.wasm", fs::read(job("wordcount")).unwrap());
    let shell = Cmd::program("bash").args(["-ec", example]).dir(cluster.scratch.path()).env("no_proxy", "*");
    let answer =
        shell.env("SHUFFLEBOX_URL", cluster.url()).env("SHUFFLEBOX_TOKEN", &cluster.admin_token).ok();
    cluster.wait(&answer.json::<JobStatus>().id.to_string());
    assert_eq!(cluster.output("counts").text(), COUNTS);
}

#[test]
fn a_coordinator_that_cannot_be_reached_or_refuses_is_named() {
    let mut cluster = with_books(0);
    cluster.command_as("wrong", ["jobs"]).fails("token");
    cluster.command(["status", "job-0123456789abcdef"]).fails("job-0123456789abcdef");
    cluster.coordinator.kill();
    let unreachable = format!("cannot reach the coordinator at {}", cluster.url());
    cluster.submit(job("wordcount"), "books", "out").fails(&unreachable);
    cluster.command(["wait", "job-0123456789abcdef", "--reconnect-for", "100ms"]).fails(&unreachable);
}

#[test]
fn a_server_that_cannot_listen_says_where() {
    let (scratch, taken) = (Scratch::new(), TcpListener::bind("127.0.0.1:0").unwrap());
    let address = taken.local_addr().unwrap().to_string();
    shufflebox(["coordinator", "--listen", &address, "--data-dir"]).arg(scratch.path()).fails(&address);
}

#[test]
fn a_worker_that_the_coordinator_refuses_exits_and_says_why() {
    let cluster = Cluster::start(0);
    let worker = shufflebox(["worker", "--coordinator", cluster.url(), "--data-dir"]);
    let worker =
        worker.arg(cluster.scratch.join("worker")).env("SHUFFLEBOX_JOIN_TOKEN", "not-the-join-token");
    worker.fails("the coordinator turned this worker away: the token is unknown");
}

#[test]
fn a_server_refuses_a_folder_of_other_files_and_takes_a_new_volume() {
    let (cluster, scratch) = (Cluster::start(0), Scratch::new());
    let coordinator = shufflebox(["coordinator", "--listen", "127.0.0.1:0"]);
    let worker = shufflebox(["worker", "--coordinator", cluster.url()]);
    let worker = worker.env("SHUFFLEBOX_JOIN_TOKEN", &cluster.join_token);
    for (name, server, file) in [("coordinator", coordinator, "tmp/keep"), ("worker", worker, "scratch/keep")]
    {
        let (folder, kept) = (scratch.join(name), scratch.write(format!("{name}/{file}"), "mine"));
        server.clone().arg("--data-dir").arg(&folder).fails(&format!("is not a {name}'s"));
        assert_eq!(files_under(&folder), [file]);

        fs::remove_file(kept).unwrap();
        scratch.write(format!("{name}/lost+found/1"), "");
        // As a first start leaves it, if it crashes at once.
        fs::create_dir(folder.join("journal")).unwrap();
        Server::start(server, folder).restart();
    }
}

#[test]
fn ctrl_c_detaches_and_says_how_to_go_on() {
    let cluster = with_books(0);
    let mut submit = cluster.submit(job("wordcount"), "books", "out").spawn();
    let id = wait_for("an id", || {
        Some(submit.stderr().split_once('\n')?.0.strip_prefix("Submitted ")?.to_owned())
    });
    submit.signal(Signal::INT);
    submit
        .wait()
        .exited_with(1)
        .saying(&format!("shufflebox wait {id}"))
        .saying(&format!("shufflebox cancel {id}"));
    assert!(cluster.command(["status", &id]).ok().stdout.contains("waiting for"));
    assert_eq!(cluster.command(["cancel", &id]).json::<JobStatus>().state, JobState::Cancelled);
    cluster.command(["wait", &id]).fails("cancelled");
}

#[test]
fn a_job_with_no_name_takes_its_files() {
    let cluster = with_books(0);
    let name = |file: &str, output: &str, flags: &[&str]| {
        let component = cluster.scratch.write(file, fs::read(job("wordcount")).unwrap());
        cluster.submit(component, "books", output).arg("--detach").args(flags).json::<JobStatus>().name
    };
    assert_eq!(name("words.wasm", "a", &[]).unwrap(), "words");
    assert_eq!(name("words.wasm", "b", &["--name", "chosen"]).unwrap(), "chosen");
    assert_eq!(name("two\n\"é\".wasm", "c", &[]).unwrap(), "two \"é\"");
}

#[test]
fn every_report_comes_as_text_and_as_json() {
    let cluster = Cluster::start(1);
    cluster.write("input", HOSTILE);
    let submit =
        cluster.submit(job("talker"), "input", "out").args(["--name", HOSTILE, "--label", "team=search"]);
    let id = submit.arg("--detach").ok().line();
    cluster.wait(&id);
    let worker = cluster.workers[0].url();
    for (command, shows) in [
        ("jobs --state succeeded", &*id),
        (&format!("status {id}"), "map_input_records"),
        (&format!("status {id} --attempts"), "s0-map-0"),
        (&format!("logs {id} s0-map-0"), "title"),
        ("workers", worker),
        ("shares", "default"),
        ("usage --since 2020-01-01", "search"),
        ("account", "default"),
        ("tenant list", "default"),
        ("fs ls out", "out/_SUCCESS"),
    ] {
        let command = cluster.command(command.split(' '));
        assert!(command.ok().stdout.contains(shows), "{command:?}");
        assert!(command.clone().json::<Value>().to_string().contains(shows), "{command:?}");
    }
    cluster.command(["logs", &id, "s0-map-9"]).fails("a task s0-map-9");
    for list in ["jobs", "usage"] {
        cluster.command([list, "--tenant", "nobody"]).fails("no tenant nobody");
    }
    for command in [&["jobs"][..], &["status", &id], &["logs", &id]] {
        assert_spelled_out(&cluster.command(command).ok().stdout);
    }
    assert_eq!(cluster.command(["fs", "cat", "input"]).ok().stdout, HOSTILE);
    assert_spelled_out(&on_a_terminal(cluster.command([""; 0]), "fs cat input").ok().stdout);
}

#[test]
fn logs_spell_states_and_kinds_as_the_api_does() {
    let as_json = |server: Cmd| server.args(["--log-format", "json"]);
    let cluster = Cluster::builder().coordinator(as_json).worker(as_json).start();
    cluster.write("input", "a line\n");
    cluster.submit(job("talker"), "input", "out").args(["--param", "then=panic"]).fails("input:0");
    assert!(cluster.coordinator.log().contains(r#""state":"failed""#));
    assert!(cluster.workers[0].log().contains(r#""kind":"guest""#));
}

#[test]
fn files_and_folders_go_up_and_come_back() {
    let (cluster, local) = (Cluster::start(0), Scratch::new());
    let names = [".hidden", "a b/50% é#1?.txt", "empty", "z"];
    for name in names {
        local.write(format!("up/{name}"), name.repeat(usize::from(name != "empty")));
    }
    let fs = |args: &[&str]| cluster.command(["fs"]).args(args).dir(local.path());
    fs(&["put", "up", "there"]).ok();
    fs(&["get", "there", "down"]).ok();
    assert_eq!(files_under(local.join("down")), names);
    assert_eq!(fs::read_to_string(local.join("down").join(names[1])).unwrap(), names[1]);
    assert_eq!(fs(&["cat", "there", "there/.hidden"]).ok().stdout, "z.hidden");

    for (target, lands) in [("renamed", "renamed"), ("new/", "new/z"), ("there/a b", "there/a b/z")] {
        fs(&["put", "up/z", target]).ok();
        assert_eq!(fs(&["cat", lands]).ok().stdout, "z");
    }
    fs(&["get", "renamed", "down"]).ok();
    assert!(local.join("down/renamed").is_file());

    fs(&["put", "nothing", "there"]).fails("nothing");
    fs(&["get", "nothing", "here"]).fails("nothing");
    fs(&["rm", "there"]).fails("with -r");
    fs(&["rm", "--recursive", "there", "new"]).ok();
    let left: Vec<FileEntry> = fs(&["ls"]).json();
    assert_eq!(Vec::from_iter(left.iter().map(|entry| &entry.path)), ["renamed"]);
}

#[test]
fn a_stored_component_runs_by_its_digest() {
    let cluster = with_books(1);
    let digest = cluster.command(["component", "add"]).arg(job("wordcount")).ok().line();
    assert!(cluster.command(["component", "list"]).ok().stdout.contains(&digest));
    cluster.submit(&digest, "books", "out").ok();
    assert_eq!(cluster.command(["fs", "cat", "out"]).ok().stdout, COUNTS);
    cluster.command(["component", "remove", &digest]).ok();
    cluster.submit(&digest, "books", "again").fails(&digest);
}

#[test]
fn an_admin_manages_tenants_stores_and_grants() {
    let (cluster, mount) = (Cluster::start(0), Scratch::new());
    mount.write("logs/a", "shared");
    let store = format!("file://{}", mount.path().display());
    let admin = |line: &str| cluster.command(line.split(' '));
    let read = |token: &str| cluster.command_as(token, ["fs", "cat", &format!("{store}/logs/a")]);

    let token = admin("tenant add ada --weight 2 --max-stored-bytes 1GiB").ok().line();
    admin("fs put --tenant ada").arg(mount.join("logs/a")).arg("hers").ok();
    assert_eq!(cluster.command_as(&token, ["fs", "cat", "hers"]).ok().stdout, "shared");
    admin("fs --tenant nobody ls").fails("no tenant nobody");
    admin("store add lake").arg(format!("{store}/missing")).fails("sees no folder");
    admin("store add lake").arg(&store).ok();
    assert!(admin("store list").ok().stdout.contains(&store));
    read(&token).outcome().exited_with(1);
    admin("tenant grant ada lake/logs/ --write").ok();
    admin("tenant grant ada lake/logs").ok();
    assert_eq!(read(&token).ok().stdout, "shared");
    admin("tenant set ada").outcome().exited_with(2).saying("nothing to set");
    admin("usage --tenant ada").ok();
    let Tenant { settings, .. } = admin("tenant set ada --max-share 0.5 --no-max-stored-bytes").json();
    assert_eq!(
        (settings.policy.weight, settings.policy.max_share, settings.max_stored_bytes),
        (2.0, 0.5, None)
    );
    assert_eq!(Vec::from_iter(settings.grants.iter().map(|grant| grant.access)), [Access::Read]);
    assert!(admin("tenant show ada").ok().stdout.contains("lake/logs"));

    let rotated = admin("tenant rotate ada").ok().line();
    read(&token).fails("token");
    read(&rotated).ok();
    admin("tenant ungrant ada lake").fails("no grant");
    admin("tenant ungrant ada lake/logs").ok();
    read(&rotated).outcome().exited_with(1);
    admin("tenant revoke ada").ok();
    read(&rotated).fails("token");
    admin("tenant remove ada").ok();
    admin("store remove lake").ok();
    admin("store add lake s3://bucket").outcome().exited_with(2).saying("AWS_ACCESS_KEY_ID");
    admin("store add lake --anonymous").arg(&store).outcome().exited_with(2).saying("for an s3:// store");
    admin("store add lake --setting a=b").arg(&store).outcome().exited_with(2).saying("for an hdfs:// store");
}

#[test]
fn a_backup_restores_tokens_tenants_and_usage() {
    let cluster = with_books(1);
    let token = cluster.add_tenant("ada");
    cluster.submit(job("wordcount"), "books", "out").ok();
    let subcommand =
        |line: &str| shufflebox(["coordinator"]).args(line.split(' ')).dir(cluster.scratch.path());
    let (backup, restore) =
        (subcommand("backup --data-dir coordinator saved"), subcommand("restore --data-dir restored saved"));
    backup.ok();
    restore.ok();
    restore.outcome().exited_with(1);

    let command = shufflebox(["coordinator", "--listen", "127.0.0.1:0", "--log-format", "json"]);
    let restored = Server::start(command, cluster.scratch.join("restored"));
    cluster.command_as(&token, ["account", "--url", restored.url()]).ok();
    let admin = cluster.command(["usage", "--url", restored.url(), "--token-file"]);
    assert_eq!(admin.arg(restored.data_dir().join("admin.token")).json::<Vec<UsageRecord>>().len(), 1);
    let first_event: Value = serde_json::from_str(restored.log().lines().next().unwrap()).unwrap();
    assert_eq!(first_event["level"], "INFO");
}
