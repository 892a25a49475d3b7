//! Jobs that misbehave harm only themselves, and are told why they failed.

use std::net::TcpListener;

use shufflebox_protocol::description::{Partitioner, StageDescription};
use shufflebox_tests::handmade::{Handmade, call, data, emit_but};
use shufflebox_tests::*;

fn for_ever(body: &str) -> Handmade {
    Handmade::mapping(format!("(loop {body} (br 0))"))
}

/// Emits one pair whose value is these bytes.
fn emitting_value(value: &[u8]) -> Handmade {
    let length = value.len() as i32;
    Handmade::mapping(emit_but(&[(8, 8192), (9, length), (10, 512)])).with(format!(
        r#"(data (i32.const 512) "{}") (data (i32.const 8192) "{}")"#,
        data(&length.to_le_bytes()),
        data(value)
    ))
}

/// Each with a part of the message that it must fail with.
fn misbehaving() -> Vec<(&'static str, Handmade, &'static str)> {
    let sleep =
        format!("(i64.store (i32.const 536) (i64.const -1)) (drop {})", call("$poll", &[512, 600, 1, 700]));
    let sleep = format!("(i32.store (i32.const 528) (i32.const 1)) {sleep}");
    let new_counter = "(local.set $i (i32.add (local.get $i) (i32.const 1)))
        (i32.store8 (i32.const 512) (i32.and (local.get $i) (i32.const 127)))
        (i32.store8 (i32.const 513) (i32.shr_u (local.get $i) (i32.const 7)))
        (call $count (i32.const 512) (i32.const 2) (i64.const 1))";
    let grow_each: String = (1..=8).map(|n| format!("(drop (memory.grow {n} (i32.const 100)))")).collect();
    let own_partitioner = StageDescription { partitioner: Partitioner::Own, ..Default::default() };
    let text = [&[0xda, 0x03, 0xe8][..], &[b'x'; 1000]].concat();
    let without_end = |job: Handmade| Handmade { map: format!("(loop {} (br 0))", job.map), ..job };
    let slow_function = format!("(func (export \"NAME\") {})", "(loop)".repeat(1000));
    vec![
        ("loop", for_ever(""), "stall_time"),
        ("loop-at-start", Handmade::default().with("(func $spin (loop (br 0))) (start $spin)"), "stall_time"),
        ("sleep", for_ever(&sleep), "stall_time"),
        ("log", for_ever(&call("$log", &[0, 60_000])), "stall_time"),
        ("emit-nothing", for_ever(&call("$emit", &[0; 14])), "stall_time"),
        ("grow", for_ever("(drop (memory.grow (i32.const 16)))"), "--memory"),
        ("grow-many", Handmade::mapping(grow_each).with("(memory 0)".repeat(8)), "--memory"),
        ("many-memories", Handmade::default().with("(memory 0)".repeat(50)), "memory count too high"),
        (
            "grow-table",
            for_ever("(drop (table.grow $t (ref.null func) (i32.const 100000)))")
                .with("(table $t 0 funcref)"),
            "--memory",
        ),
        ("recurse", Handmade::mapping(call("$map", &[0, 0])), "overflowed its stack"),
        ("emit-to-shuffle", without_end(emitting_value(&text)).reducing(""), "scratch_bytes"),
        ("emit-to-output", without_end(emitting_value(&text)), "output_bytes"),
        ("counters", for_ever(new_counter), "--limit counters"),
        ("ends-past-data", Handmade::mapping(emit_but(&[(1, 2)])), "malformed batch"),
        ("keys-without-values", Handmade::mapping(emit_but(&[(9, 0), (11, 0)])), "1 keys and 0 values"),
        ("batch-outside-memory", Handmade::mapping(emit_but(&[(0, -8)])), "out of bounds"),
        (
            "bad-partition",
            Handmade {
                stage: own_partitioner,
                ..Handmade::mapping(emit_but(&[(12, 260), (13, 1)])).reducing("")
            },
            "chose partition 3",
        ),
        ("nested", emitting_value(&[&[0x91; 100_000][..], &[1]].concat()), "nest"),
        (
            "foreign-imports",
            Handmade::default().importing(r#"(import "env" "launch" (func)) (import "env" "land" (func))"#),
            "env.launch, env.land",
        ),
        (
            "slow-to-compile",
            Handmade::default()
                .with((0..2000).map(|n| slow_function.replace("NAME", &n.to_string())).collect::<String>()),
            "compiling the job took over",
        ),
    ]
}

#[test]
fn misbehaving_jobs_are_contained_beside_another_tenants_job() {
    let mut cluster =
        Cluster::builder().worker(|worker| worker.args(["--cores", "3", "--compile-time", "4s"])).start();
    let (scratch, token) = (Scratch::new(), cluster.add_tenant("stranger"));
    let stranger = |words: &[&str]| cluster.command_as(&token, words);
    stranger(&["fs", "put", scratch.write("in.txt", "a line\n").to_str().unwrap(), "in.txt"]).ok();
    let submitted: Vec<_> = (misbehaving().into_iter())
        .map(|(name, job, message)| {
            let submit =
                stranger(&["submit", "--detach", "--input", "in.txt", "--output", name, "--memory", "64MiB"])
                    .args([
                        "--limit",
                        "stall_time=300ms",
                        "--limit",
                        "scratch_bytes=8MiB",
                        "--limit",
                        "output_bytes=8MiB",
                    ]);
            (name, submit.arg(job.save(&scratch, name)).ok().line(), message)
        })
        .collect();

    Case::named("wordcount").submit(&job("wordcount"), &cluster);
    let unexplained: Vec<_> = (submitted.iter())
        .map(|(name, id, message)| (name, message, stranger(&["wait", id]).outcome()))
        .filter(|(_, message, outcome)| outcome.code != Some(1) || !outcome.stderr.contains(**message))
        .collect();
    assert!(unexplained.is_empty(), "{unexplained:#?}");

    let (_, logger, _) = submitted.iter().find(|(name, ..)| *name == "log").unwrap();
    let log = stranger(&["logs", logger]).ok().stdout;
    assert!(log.contains("bytes left out") && log.len() < 1 << 20);
    assert!(!stranger(&["fs", "ls", "--recursive"]).ok().stdout.contains("part-"));
    Case::named("wordcount").submit(&job("wordcount"), &cluster);
    assert!(cluster.workers[0].is_running());
    assert!(cluster.workers[0].peak_memory() < 500 << 20, "{}", cluster.workers[0].peak_memory());
}

#[test]
fn a_memory_that_cannot_grow_is_not_charged_for_trying() {
    let scratch = Scratch::new();
    scratch.write("input/a.txt", "a line\n");
    let job =
        Handmade::mapping("(drop (memory.grow 1 (i32.const 60000))) (call $emit_one)").with("(memory 0 1)");
    scratch.run(job.save(&scratch, "job"), "out").ok();
    assert_eq!(scratch.output("out").text(), "k\t1\n");
}

#[test]
fn a_job_that_keeps_making_progress_still_meets_its_cpu_time() {
    let scratch = Scratch::new();
    scratch.write("input/a.txt", "a line\n");
    let slowly = "(call $emit_one) (local.set $i (i32.const 100000))
        (loop (br_if 0 (local.tee $i (i32.sub (local.get $i) (i32.const 1)))))";
    let job = for_ever(slowly).save(&scratch, "job");
    scratch.run(job, "out").args(["--limit", "cpu_time=200ms"]).fails("--limit cpu_time");
}

#[test]
fn a_task_is_not_charged_for_the_tasks_that_ran_on_its_thread_before() {
    let scratch = Scratch::new();
    for index in 0..150 {
        scratch.write(format!("input/{index}.txt"), "a line\n");
    }
    let a_moment = "(local.set $i (i32.const 20000000))
        (loop (br_if 0 (local.tee $i (i32.sub (local.get $i) (i32.const 1)))))";
    let job = Handmade::mapping(a_moment).save(&scratch, "job");
    scratch.run(job, "out").args(["--no-pack", "--cores", "1", "--limit", "cpu_time=300ms"]).ok();
}

const SOCKETS: &str = "package test:extra;
    world extra {
        import wasi:sockets/instance-network@0.2.0;
        import wasi:sockets/tcp-create-socket@0.2.0;
    }
    package wasi:sockets@0.2.0 {
        interface network {
            resource network;
            enum ip-address-family { ipv4, ipv6 }
            enum error-code {
                unknown, access-denied, not-supported, invalid-argument, out-of-memory, timeout, concurrency-conflict,
                not-in-progress, would-block, invalid-state, new-socket-limit, address-not-bindable, address-in-use,
                remote-unreachable, connection-refused, connection-reset, connection-aborted, datagram-too-large,
                name-unresolvable, temporary-resolver-failure, permanent-resolver-failure
            }
            record v4 { port: u16, address: tuple<u8, u8, u8, u8> }
            record v6 { port: u16, flow-info: u32, address: tuple<u16, u16, u16, u16, u16, u16, u16, u16>, scope-id: u32 }
            variant ip-socket-address { ipv4(v4), ipv6(v6) }
        }
        interface instance-network {
            use network.{network};
            instance-network: func() -> network;
        }
        interface tcp {
            use network.{network, error-code, ip-socket-address};
            resource tcp-socket {
                start-connect: func(network: borrow<network>, remote-address: ip-socket-address) -> result<_, error-code>;
            }
        }
        interface tcp-create-socket {
            use network.{error-code, ip-address-family};
            use tcp.{tcp-socket};
            create-tcp-socket: func(address-family: ip-address-family) -> result<tcp-socket, error-code>;
        }
    }";

#[test]
fn a_job_finds_no_files_no_environment_and_no_network() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = [0, listener.local_addr().unwrap().port().into(), 127, 0, 0, 1, 0, 0, 0, 0, 0, 0, 520];
    let address: String = address.iter().map(|n: &i32| format!(" (i32.const {n})")).collect();
    let imports = format!(
        r#"(import "wasi_snapshot_preview1" "environ_sizes_get" (func $environment (param i32 i32) (result i32)))
        (import "wasi_snapshot_preview1" "fd_prestat_get" (func $folder (param i32 i32) (result i32)))
        (import "wasi:sockets/instance-network@0.2.0" "instance-network" (func $network (result i32)))
        (import "wasi:sockets/tcp-create-socket@0.2.0" "create-tcp-socket" (func $socket (param i32 i32)))
        (import "wasi:sockets/tcp@0.2.0" "[method]tcp-socket.start-connect" (func $connect (param {})))"#,
        "i32 ".repeat(15)
    );
    // It traps if anything is granted, and emits a pair once it has tried everything.
    let tries = format!(
        "(drop {}) (if (i32.load (i32.const 512)) (then unreachable))
        (if (i32.eqz {}) (then unreachable))
        {}
        (if (i32.eqz (i32.load8_u (i32.const 512))) (then
            (call $connect (i32.load (i32.const 516)) (call $network) {address})
            (if (i32.eqz (i32.load8_u (i32.const 520))) (then unreachable))))
        (call $emit_one)",
        call("$environment", &[512, 516]),
        call("$folder", &[3, 512]),
        call("$socket", &[0, 512]),
    );
    let cluster = Cluster::start(1);
    let prying = Handmade { wit: Some(SOCKETS.into()), ..Handmade::mapping(tries).importing(imports) };
    cluster.write("in.txt", "a line\n");
    cluster.submit(prying.save(&cluster.scratch, "prying"), "in.txt", "out").ok();
    assert_eq!(cluster.output("out").text(), "k\t1\n");
    listener.set_nonblocking(true).unwrap();
    assert_eq!(listener.accept().unwrap_err().kind(), std::io::ErrorKind::WouldBlock);
}

#[test]
fn a_component_is_compiled_once_and_kept_between_runs() {
    let scratch = Scratch::new();
    (0..6).for_each(|n| drop(scratch.write(format!("input/{n}.txt"), "a b\n")));
    let run = |output| {
        scratch.run(job("wordcount"), output).args(["--no-pack", "--workers", "3", "--cache-dir", "cache"])
    };
    run("first").ok();
    assert_eq!(files_under(scratch.join("cache")).len(), 1);
    // No compiler could finish in this time.
    run("second").args(["--compile-time", "1ms"]).ok();
    scratch.output("second").assert_same_as(&scratch.output("first"));
}

#[test]
fn a_worker_shows_its_metrics_only_for_the_join_token() {
    let cluster = Cluster::start(1);
    Case::named("wordcount").submit(&job("wordcount"), &cluster);
    let get = |path: &str, token: &str| {
        let request =
            cluster.client().http().get(format!("{}{path}", cluster.workers[0].url())).bearer_auth(token);
        block_on(async {
            let response = request.send().await.unwrap();
            (response.status().as_u16(), response.text().await.unwrap())
        })
    };
    assert_eq!(get("/healthz", "none").0, 200);
    assert_eq!(get("/metrics", &cluster.admin_token).0, 401);
    assert!(
        get("/metrics", &cluster.join_token)
            .1
            .contains("shufflebox_worker_attempts_total{outcome=\"succeeded\"}")
    );
}
