//! Jobs made of datasets, on the real engine: graphs of stages, joins of every kind and size, and the examples.

mod examples;

use std::collections::{BTreeSet, HashMap};
use std::fmt::Write;

use shufflebox_protocol::api::{JobStatus, StageStatus};
use shufflebox_tests::*;

type Item = (Option<i64>, i64);

/// A container in which neither of these tables can be broadcast.
const LITTLE_MEMORY: &str = "32MiB";

/// Rows with some null keys, and others that repeat. The keys that the two tables share are few.
fn table(rows: i64, first_key: i64) -> Vec<Item> {
    (0..rows).map(|row| ((row % 100 > 0).then_some(first_key + row / 2), row)).collect()
}

fn csv(items: &[Item]) -> String {
    items.iter().fold("key,value\n".into(), |mut text, (key, value)| {
        writeln!(text, "{},{value}", shown(*key)).unwrap();
        text
    })
}

fn shown(number: Option<i64>) -> String {
    number.map(|number| number.to_string()).unwrap_or_default()
}

/// The inputs `left` and `right`, and what each kind of join should make of them.
pub struct Joins {
    pub scratch: Scratch,
    expected: [(&'static str, Vec<String>); 5],
}

impl Joins {
    pub fn new(left_rows: i64, right_rows: i64) -> Self {
        let (left, right) = (table(left_rows, 0), table(right_rows, left_rows / 2 - 100));
        let scratch = Scratch::new();
        scratch.write("input/left.csv", csv(&left));
        scratch.write("input/right.csv", csv(&right));
        let by_key = |items: &[Item]| {
            let mut values = HashMap::<_, Vec<_>>::new();
            items
                .iter()
                .filter(|it| it.0.is_some())
                .for_each(|it| values.entry(it.0).or_default().push(it.1));
            values
        };
        let (lefts, rights) = (by_key(&left), by_key(&right));
        let (semi, anti): (Vec<Item>, Vec<Item>) = left.iter().partition(|it| rights.contains_key(&it.0));
        let inner = || semi.iter().flat_map(|(key, a)| rights[key].iter().map(move |b| format!("{a}\t{b}")));
        let outer = || inner().chain(anti.iter().map(|(_, a)| format!("{a}\t")));
        let right_alone = right.iter().filter(|it| !lefts.contains_key(&it.0)).map(|(_, b)| format!("\t{b}"));
        let rows =
            |items: &[Item]| items.iter().map(|(key, value)| format!("{},{value}", shown(*key))).collect();
        let expected = [
            ("inner/", inner().collect()),
            ("left/", outer().collect()),
            ("full/", outer().chain(right_alone).collect()),
            ("semi/", rows(&semi)),
            ("anti/", rows(&anti)),
        ];
        Self { scratch, expected }
    }

    pub fn flags(command: Cmd, name: &str, mode: &str) -> Cmd {
        let inputs = ["--named-input", "left=input/left.csv", "--named-input", "right=input/right.csv"];
        command.arg(job(name)).args(inputs).args(["--param", &format!("mode={mode}")])
    }

    fn run(&self, name: &str, output: &str) -> Cmd {
        Self::flags(shufflebox(["run", "--output", output]), name, "joins").dir(self.scratch.path())
    }

    #[track_caller]
    pub fn check(&self, output: &Output) {
        for (folder, expected) in &self.expected {
            let text = String::from_utf8(output.bytes_in(folder)).unwrap();
            let mut found: Vec<_> = text.lines().filter(|line| *line != "key,value").collect();
            let mut expected: Vec<_> = expected.iter().collect();
            found.sort();
            expected.sort();
            assert!(
                found == expected,
                "{folder} has {} lines, and should have {}",
                found.len(),
                expected.len()
            );
        }
        let keys: Vec<_> =
            output.text().lines().map(|it| it.split('\t').next()?.parse::<i64>().ok()).collect();
        assert!(keys.len() > 100 && keys.is_sorted_by(|a, b| a < b), "the sums are not in order");
    }
}

/// The stages whose names start and end like this.
fn stages<'a>(status: &'a JobStatus, start: &str, end: &str) -> Vec<&'a StageStatus> {
    let is_named =
        |name: &str| name.starts_with(start) && name.trim_end_matches(char::is_numeric).ends_with(end);
    status.stages.iter().filter(|stage| stage.name.as_deref().is_some_and(is_named)).collect()
}

fn small_sides_are_broadcast(name: &str) -> Output {
    let joins = Joins::new(3000, 400);
    let plan = joins.run(name, "out").arg("--plan").ok().stdout;
    assert!(plan.contains("broadcast; map only; writes inner/; may change"), "{plan}");
    assert!(plan.contains("input/left.csv:0+") && plan.contains("reads input right"), "{plan}");

    let status: JobStatus = joins.run(name, "out").args(["--split-size", "8KiB"]).json();
    let with_reducers = status.stages.iter().filter(|stage| stage.reducers > 0);
    let shuffled: BTreeSet<_> =
        with_reducers.map(|it| it.name.as_ref().unwrap().split(' ').next().unwrap()).collect();
    assert_eq!(shuffled, ["full_join", "sort", "sum_by_key"].into());
    assert!(status.stages.iter().all(|stage| !stage.provisional && !stage.reducers_follow_size));
    let output = joins.scratch.output("out");
    joins.check(&output);
    output
}

#[test]
fn every_kind_of_join_broadcasts_a_small_side_and_all_outputs_are_committed_together() {
    let output = small_sides_are_broadcast("datasets");
    assert!(output.files.keys().any(|name| name == "full/part-r-00000"), "{:?}", output.files.keys());
}

#[test]
fn python_joins_in_the_same_way() {
    small_sides_are_broadcast("datasets-python");
}

#[test]
fn sides_that_are_too_large_are_shuffled_and_the_smaller_ones_keys_filter_the_larger() {
    let joins = Joins::new(300_000, 150_000);
    let status: JobStatus = joins.run("datasets", "out").args(["--memory", LITTLE_MEMORY]).json();
    joins.check(&joins.scratch.output("out"));
    let [join] = stages(&status, "left_join at", ":")[..] else { panic!("{:#?}", status.stages) };
    assert!(join.reducers > 0);
    let filtered: Vec<_> = stages(&status, "join at", "");
    assert!(filtered.iter().any(|stage| stage.name.as_ref().unwrap().ends_with("filter of keys")));
    let passed = filtered.iter().filter(|stage| !stage.broadcasts.is_empty());
    let passed = passed.map(|it| it.counters.map_output_records + it.counters.output_records).sum::<u64>();
    assert!(passed < 170_000, "{passed} records passed the filter");
}

/// Each side has 64 lines of so many bytes under one key, which is more than the job's code has memory.
fn hot_key(name: &str, bytes: &str, memory: &str) {
    let scratch = Scratch::new();
    scratch.write("input/a", (1..=64).fold(String::new(), |text, number| text + &format!("{number}\n")));
    let flags = ["--param", "mode=hot-key", "--param", &format!("bytes={bytes}"), "--memory", memory];
    scratch.run(job(name), "out").args(flags).ok();
    assert_eq!(scratch.output("out").text(), format!("{}\t{}\n", 64 * 64, 2080 * 2080));
}

#[test]
fn a_key_that_is_hot_on_both_sides_needs_no_more_memory() {
    hot_key("datasets", "300000", LITTLE_MEMORY);
}

#[test]
fn python_needs_no_more_memory_for_a_hot_key_either() {
    hot_key("datasets-python", "1200000", "128MiB");
}

fn fails_with_its_step_and_replays(name: &str, step: &str) {
    let (cluster, joins) = (Cluster::start(2), Joins::new(3000, 400));
    cluster.put(joins.scratch.join("input"), "input");
    cluster.write("input/right.csv", "key,value\n7,0\n");
    let submit = Joins::flags(cluster.command(["submit", "--output", "out", "--detach"]), name, "divide");
    let id = submit.ok().line();
    let failure = cluster.wait(&id).failure.unwrap();
    assert!(failure.message.starts_with(step), "{failure}");
    assert_eq!(failure.record.as_deref(), Some(r#"{"key":7,"value":14}"#));

    let replay = cluster.command(["replay", &id, &failure.task.unwrap().to_string(), "--json"]);
    assert_eq!(
        replay.outcome().exited_with(1).json::<serde_json::Value>()["failure"],
        serde_json::json!(failure)
    );
    assert!(
        cluster.command(["status", &id]).ok().stdout.contains("reads input left, with stage 0 broadcast")
    );
}

#[test]
fn a_failure_names_its_step_and_a_map_is_replayed_with_its_broadcast() {
    fails_with_its_step_and_replays("datasets", "map at datasets/src/lib.rs:");
}

#[test]
fn a_python_failure_names_its_step_too() {
    fails_with_its_step_and_replays("datasets-python", "map at job.py:");
}
