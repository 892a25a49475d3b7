//! Many files, many reducers, many spills and large offsets. Each has a small form, and a slow one for stress.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::time::Duration;

use shufflebox_protocol::api::JobStatus;
use shufflebox_protocol::ids::Phase;
use shufflebox_tests::{Cluster, Cmd, Scratch, assert_counters_add_up, job};

fn with_open_files(command: Cmd, limit: u32) -> Cmd {
    let wrapper = ["sh", "-c", &format!("ulimit -n {limit} && exec \"$@\""), "sh"];
    command.args(["--cores", "2"]).under(wrapper).patience(Duration::from_secs(1800))
}

fn maps(status: &JobStatus) -> u32 {
    status.stages[0].phases.iter().find(|phase| phase.phase == Phase::Map).unwrap().tasks
}

/// Lines of 100 bytes, in no order.
fn random_lines(count: usize) -> Vec<String> {
    let mut random = fastrand::Rng::with_seed(1);
    (0..count).map(|_| format!("{:099x}\n", random.u128(..))).collect()
}

fn one_line_files(count: usize) {
    let scratch = Scratch::new();
    for index in 0..count {
        scratch.write(format!("input/{}/{index}", index % 100), format!("all only{index}\n"));
    }
    let status: JobStatus = with_open_files(scratch.run(job("wordcount"), "out"), 256).json();
    assert!(maps(&status) as usize <= count / 500, "{} maps", maps(&status));
    let mut expected: Vec<_> = (0..count).map(|index| format!("only{index}\t1")).collect();
    expected.push(format!("all\t{count}"));
    expected.sort();
    assert!(scratch.output("out").sorted_lines() == expected);
}

#[test]
fn two_thousand_files_take_few_tasks() {
    one_line_files(2000);
}

#[test]
#[ignore = "stress: makes 100,000 files"]
fn a_hundred_thousand_files_take_few_tasks() {
    one_line_files(100_000);
}

/// Sorts with few files open, and returns the number of spills and of part files.
fn sort(lines: usize, open_files: u32, args: &[&str]) -> (u64, usize) {
    let (scratch, mut lines) = (Scratch::new(), random_lines(lines));
    scratch.write("input/lines", lines.concat());
    with_open_files(scratch.run(job("sort"), "out").args(args), open_files).ok();
    let output = scratch.output("out");
    lines.sort();
    assert!(output.text() == lines.concat());
    assert_counters_add_up(&output.counters);
    (output.counters.spills, output.files.len())
}

#[test]
fn more_reducers_than_open_files() {
    assert_eq!(sort(5000, 128, &["--reducers", "200", "--split-size", "100KiB"]).1, 200);
}

#[test]
#[ignore = "stress: writes 2,000 part files"]
fn two_thousand_reducers_with_256_open_files() {
    assert_eq!(sort(200_000, 256, &["--reducers", "2000", "--split-size", "1MiB"]).1, 2000);
}

#[test]
fn parts_of_several_slices_reach_a_served_home_whole() {
    let (cluster, mut lines) = (Cluster::start(2), random_lines(200_000));
    cluster.write("lines", lines.concat());
    cluster.submit(job("sort"), "lines", "out").args(["--reducers", "2"]).ok();
    lines.sort();
    assert!(cluster.output("out").text() == lines.concat());
}

const ONE_MAP_THAT_SPILLS: [&str; 6] = ["--sort-buffer", "64KiB", "--split-size", "1GiB", "--reducers", "3"];

#[test]
fn more_spills_than_open_files() {
    let (spills, _) = sort(100_000, 128, &ONE_MAP_THAT_SPILLS);
    assert!(spills > 128, "{spills} spills");
}

#[test]
#[ignore = "stress: sorts 150 MB in 64 KiB"]
fn two_thousand_spills_with_256_open_files() {
    let (spills, _) = sort(1_500_000, 256, &ONE_MAP_THAT_SPILLS);
    assert!(spills >= 2000, "{spills} spills");
}

const PAST_4_GIB: u64 = (4 << 30) + (1 << 20);

/// A file of holes, with a line end in every MiB so that no record is too long, and then a last line.
fn sparse_file(scratch: &Scratch, last_line: &str) {
    let file = File::options().write(true).open(scratch.write("input/big", "")).unwrap();
    for end in (1..=PAST_4_GIB >> 20).map(|mib| mib << 20) {
        file.write_all_at(b"\n", end - 1).unwrap();
    }
    file.write_all_at(last_line.as_bytes(), PAST_4_GIB).unwrap();
}

#[test]
fn splits_start_past_4_gib() {
    let scratch = Scratch::new();
    File::create(scratch.write("input/big", "")).unwrap().set_len(6 << 30).unwrap();
    let plan = scratch.run(job("wordcount"), "out").args(["--split-size", "1GiB", "--plan"]).ok().stdout;
    assert!(plan.contains(&format!("s0-map-5  input/big:{}+{}", 5u64 << 30, 1 << 30)), "{plan}");
}

#[test]
#[ignore = "stress: reads a sparse file of 4 GiB, three times"]
fn records_past_4_gib_are_read_and_placed() {
    let scratch = Scratch::new();
    sparse_file(&scratch, "needle\n");
    for split_size in ["128MiB", "8GiB"] {
        let grep = scratch.run(job("grep"), split_size).args(["--param", "pattern=needle"]);
        grep.args(["--split-size", split_size]).ok();
        assert_eq!(scratch.output(split_size).text(), "needle\n");
    }
    // Every line is a bad record to this job, so each one's place is listed.
    scratch.run(job("flow-sum"), "out").args(["--skip-bad-records", "5000"]).ok();
    let listed = scratch.output("out").bytes_in("_skipped/");
    let listed = String::from_utf8_lossy(&listed);
    assert!(listed.lines().any(|line| line.contains("needle") && line.contains(&PAST_4_GIB.to_string())));
}

#[test]
fn a_line_of_20_mib_is_sorted_under_default_settings() {
    let (scratch, long) = (Scratch::new(), "b".repeat(20 << 20));
    scratch.write("input/a", format!("c\n{long}\na\n"));
    scratch.run(job("sort"), "out").ok();
    assert!(scratch.output("out").text() == format!("a\n{long}\nc\n"));
}

/// With `--memory 64MiB`, the sort buffer is 24 MiB, and 8 MiB once a decompressor has its share.
#[test]
fn a_long_window_takes_its_memory_from_the_sort_buffer() {
    let (scratch, lines) = (Scratch::new(), format!("{}\n", "x".repeat(9999)).repeat(1000));
    let sort = |window_log: u8, memory: &str| {
        // A zstd frame with that window, whose blocks are stored as they are.
        let blocks = lines
            .as_bytes()
            .chunks(100_000)
            .map(|block| [&(100_000u32 << 3).to_le_bytes()[..3], block].concat());
        let header = vec![0x28, 0xb5, 0x2f, 0xfd, 0, (window_log - 10) << 3];
        scratch.write("input/a.zst", [header, blocks.flatten().collect(), vec![1, 0, 0]].concat());
        scratch.run(job("sort"), "out").args(["--memory", memory, "--reducers", "1", "--overwrite"])
    };
    for (window_log, expected) in [(20, 0), (24, 2)] {
        sort(window_log, "64MiB").ok();
        assert!(scratch.output("out").text() == lines);
        assert_eq!(scratch.output("out").counters.spills, expected);
    }
    sort(25, "64MiB").fails("input/a.zst: its zstd window of 32").saying("--memory");
    sort(25, "128MiB").ok();
}
