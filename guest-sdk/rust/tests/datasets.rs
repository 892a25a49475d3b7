//! Datasets, run natively: random chains beside a plain model, and the stages that they become.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use shufflebox::testing::{Finished, Run};
use shufflebox::{Dataset, Decimal, Descending, IntoPlan, Params, Plan, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
struct Item {
    key: Option<i64>,
    value: i64,
}

fn item(key: Option<i64>, value: i64) -> Item {
    Item { key, value: value.rem_euclid(1000) }
}

fn paired(left: Option<Item>, right: Option<Item>) -> Item {
    let value = |side: Option<Item>| side.map_or(-1, |it| it.value);
    item(left.or(right).and_then(|it| it.key), 31 * value(left) + value(right))
}

/// A dataset, and the records that it should have.
type Both = (Dataset<Item>, Vec<Item>);

fn table(seed: u64, name: &str) -> Vec<Item> {
    let mut random = fastrand::Rng::with_seed(seed + u64::from(name.as_bytes()[0]));
    let (count, keys) = ([0, 3, 40, 90][random.usize(..4)], [2, 10, 200][random.usize(..3)]);
    (0..count)
        .map(|_| item((random.u8(..8) > 0).then(|| random.i64(..keys).rem_euclid(keys)), random.i64(0..1000)))
        .collect()
}

fn groups(items: &[Item]) -> BTreeMap<Option<i64>, Vec<i64>> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    items.iter().for_each(|it| groups.entry(it.key).or_default().push(it.value));
    groups
}

fn unary(random: &mut fastrand::Rng, (dataset, model): &Both) -> Both {
    let (n, items) = (random.i64(2..6), model.iter().copied());
    match random.u32(..9) {
        0 => {
            let map = move |it: Item| item(it.key.map(|key| key / n), it.value + n);
            (dataset.map(map), items.map(map).collect())
        }
        1 => (dataset.filter(move |it| it.value % n != 0), items.filter(|it| it.value % n != 0).collect()),
        2 => {
            let copies = |it: Item| (0..it.value % 3).map(move |copy| item(it.key, it.value + copy));
            (dataset.flat_map(copies), items.flat_map(copies).collect())
        }
        3 => (dataset.distinct(), BTreeSet::from_iter(items).into_iter().collect()),
        4 => (dataset.sort(|it| it.value), items.collect()),
        5 => {
            let mut sorted = Vec::from_iter(items);
            sorted.sort_by_key(|it| (Descending(it.value), it.key));
            sorted.truncate(5 * n as usize);
            (dataset.top(5 * n as usize, |it| (Descending(it.value), it.key)), sorted)
        }
        6 => (
            dataset.map(|it| (it.key, it.value)).sum_by_key().map(|(key, sum)| item(key, sum)),
            groups(model).into_iter().map(|(key, all)| item(key, all.iter().sum())).collect(),
        ),
        7 => (
            dataset.group_by(|it| it.key).map_groups(|key, all| item(key, all.map(|it| it.value / 2).sum())),
            groups(model)
                .into_iter()
                .map(|(key, all)| item(key, all.iter().map(|it| it / 2).sum()))
                .collect(),
        ),
        _ => {
            let figures =
                |key, (count, min, max): (u64, i64, i64)| item(key, count as i64 + 7 * min + 13 * max);
            let of =
                |all: Vec<i64>| (all.len() as u64, *all.iter().min().unwrap(), *all.iter().max().unwrap());
            let grouped = dataset.group_by(|it| it.key);
            let aggregated =
                grouped.aggregate(|all| (all.count(), all.min(|it| it.value), all.max(|it| it.value)));
            (
                aggregated.map(move |(key, all)| figures(key, all)),
                groups(model).into_iter().map(|(key, all)| figures(key, of(all))).collect(),
            )
        }
    }
}

fn binary(random: &mut fastrand::Rng, (left, lefts): &Both, (right, rights): &Both) -> Both {
    let key = |it: &Item| it.key;
    let matches = |a: &Item, b: &Item| a.key.is_some() && a.key == b.key;
    let alone = |side: &[Item], other: &[Item]| -> Vec<Item> {
        side.iter().filter(|a| !other.iter().any(|b| matches(a, b))).copied().collect()
    };
    let pairs = lefts
        .iter()
        .flat_map(|a| rights.iter().filter(|b| matches(a, b)).map(|b| paired(Some(*a), Some(*b))));
    let left_alone = alone(lefts, rights).into_iter().map(|it| paired(Some(it), None));
    let right_alone = alone(rights, lefts).into_iter().map(|it| paired(None, Some(it)));
    match random.u32(..6) {
        0 => (left.join(right, key, key).map(|(a, b)| paired(Some(a), Some(b))), pairs.collect()),
        1 => (
            left.left_join(right, key, key).map(|(a, b)| paired(Some(a), b)),
            pairs.chain(left_alone).collect(),
        ),
        2 => (
            left.full_join(right, key, key).map(|(a, b)| paired(a, b)),
            pairs.chain(left_alone).chain(right_alone).collect(),
        ),
        3 => {
            let has_match = |a: &&Item| rights.iter().any(|b| matches(a, b));
            (left.semi_join(right, key, key), lefts.iter().filter(has_match).copied().collect())
        }
        4 => (left.anti_join(right, key, key), alone(lefts, rights)),
        _ => (left.union(right), [&lefts[..], rights].concat()),
    }
}

/// Two datasets of a random graph of steps, in which any may be used any number of times.
fn random_graph(seed: u64) -> [Both; 2] {
    let mut random = fastrand::Rng::with_seed(seed);
    let mut all = Vec::from(["a", "b"].map(|name| (Dataset::read(name), table(seed, name))));
    for _ in 0..random.u32(1..9) {
        let (first, second) = (&all[all.len() - 1 - random.usize(..2)], &all[random.usize(..all.len())]);
        let is_small = first.1.len() * second.1.len() < 20_000;
        all.push(if is_small && random.bool() {
            binary(&mut random, first, second)
        } else {
            unary(&mut random, first)
        });
    }
    [all[all.len() - 1].clone(), all[random.usize(..all.len())].clone()]
}

fn random_job(params: &Params) -> Result<Plan> {
    let [(main, _), (other, _)] = random_graph(params.require("seed")?);
    main.write("jsonl").and(other.write("jsonl").to("other")).into_plan()
}

#[test]
fn random_graphs_give_what_a_plain_model_gives_whatever_the_memory() {
    let mut names = BTreeSet::new();
    for seed in 0..std::env::var("SEEDS").map_or(200, |seeds| seeds.parse().unwrap()) {
        // Broadcasts only; filters and shuffles; and hot keys that spill.
        for memory in [1 << 28, 3000, 200] {
            let mut run = Run::new(random_job).param("seed", seed).memory(memory);
            for name in ["a", "b"] {
                let (even, odd): (Vec<_>, Vec<_>) =
                    table(seed, name).into_iter().partition(|it| it.value % 2 == 0);
                run = run.input(name).rows("even", even).rows("odd", odd);
            }
            let output = run.finish().unwrap_or_else(|error| panic!("seed {seed}, memory {memory}: {error}"));
            for (folder, (_, mut expected)) in ["", "other"].into_iter().zip(random_graph(seed)) {
                let mut found: Vec<Item> = output.records_in(folder).unwrap();
                found.sort();
                expected.sort();
                assert!(found == expected, "seed {seed}, memory {memory}: {:?}", output.stages);
            }
            names.extend(roles(&output));
        }
    }
    for role in
        ["join", "join, left side", "join, right side", "join, filter of keys", "anti_join, filter of keys"]
    {
        assert!(names.contains(role), "no plan had the stage {role:?}");
    }
}

/// The stages' names, without their places in this file.
fn roles(output: &Finished) -> Vec<String> {
    let role = |name: &String| {
        let (method, rest) = name.split_once(" at datasets.rs:").unwrap();
        method.to_owned() + rest.trim_start_matches(|c: char| c.is_ascii_digit())
    };
    output.stages.iter().map(role).collect()
}

/// Runs a job on the inputs `few` and `many`, of 50 and 2,000 items with distinct keys.
fn on_tables(job: fn(&Params) -> Result<Plan>, memory: u64) -> Finished {
    let items = |count| (0..count).map(|key| item(Some(key), key));
    Run::new(job)
        .memory(memory)
        .input("few")
        .rows("a", items(50))
        .input("many")
        .rows("b", items(2000))
        .finish()
        .unwrap()
}

fn read(name: &str) -> Dataset<Item> {
    Dataset::read(name)
}

#[test]
fn steps_fuse_so_that_a_join_a_sum_and_a_ranking_take_three_stages() {
    let job = |_: &Params| {
        let pairs = read("many").filter(|it| it.value > 0).join(&read("few"), |it| it.key, |it| it.key);
        let sums = pairs.map(|(a, b)| (a.value % 7, b.value)).sum_by_key().filter(|(key, _)| *key > 0);
        sums.top(2, |(_, sum)| Descending(*sum)).map(|(key, _)| key).write("text").into_plan()
    };
    let output = on_tables(job, 1 << 28);
    assert_eq!(roles(&output), ["join, right side", "sum_by_key", "top"]);
    assert_eq!(output.lines(), ["6", "5"]);
}

#[test]
fn the_side_that_turns_out_small_is_broadcast() {
    let small_left =
        |_: &Params| read("few").join(&read("many"), |it| it.key, |it| it.key).write("text").into_plan();
    assert_eq!(roles(&on_tables(small_left, 1 << 28)), ["join, left side", "write"]);
    assert_eq!(roles(&on_tables(small_left, 4000)), ["join, left side", "join, filter of keys", "join"]);

    let filtered = |_: &Params| {
        let rare = read("many").filter(|it| it.value == 7);
        read("few").join(&rare, |it| it.key, |it| it.key).write("text").into_plan()
    };
    let output = on_tables(filtered, 4000);
    assert_eq!(roles(&output), ["join, left side", "join, filter of keys", "join, right side", "write"]);
    assert_eq!(output.lines(), ["7\t7\t7\t7"]);
}

#[test]
fn a_dataset_that_is_used_twice_is_computed_once() {
    let job = |_: &Params| {
        let some = read("many").sample(0.25).counted("sampled");
        let total = some.aggregate(|all| all.count()).write("text").to("total");
        some.write("jsonl").folder("even", |it| it.value % 2 == 0).and(total).into_plan()
    };
    let output = on_tables(job, 1 << 28);
    let count = output.lines_in("even=true").len() + output.lines_in("even=false").len();
    assert!((400..600).contains(&count), "{count}");
    assert_eq!(
        (output.counter("sampled"), output.lines_in("total")),
        (count as i64, vec![count.to_string()])
    );
}

#[test]
fn aggregates_compose_and_pass_over_nulls() {
    let job = |_: &Params| {
        let numbers = Dataset::lines("main").map(|line| line.parse::<Decimal<1>>().ok());
        let float = |number: &Option<Decimal<1>>| number.map_or(f64::NAN, Decimal::to_f64);
        let figures =
            numbers.aggregate(|all| (all.count(), all.sum(|it| *it), all.mean(|it| *it), all.min(float)));
        figures.write("csv").columns(["count", "sum", "mean", "least"]).into_plan()
    };
    assert_eq!(Run::new(job).file("a", "none\n1.5\n3").finish().unwrap().lines(), ["3\t4.5\t2.25\t1.5"]);
    assert_eq!(Run::new(job).file("a", "none").finish().unwrap().lines(), ["1\t\t\tNaN"]);
}

#[test]
fn a_failure_names_its_step_and_a_skipped_record_leaves_nothing() {
    const LINE: u32 = line!();
    let job = |_: &Params| {
        let words = Dataset::lines("main").flat_map(|line| Vec::from_iter(line.split(' ').map(String::from)));
        let numbers = words.counted("words").try_map(|word| Ok(word.parse::<i64>()?));
        numbers.map(|number| 100 / number).top(2, |number| Descending(*number)).write("text").into_plan()
    };
    let failure = |text: &str| Run::new(job).file("a", text).finish().unwrap_err().to_string();
    let at = |line| format!("at tests/datasets.rs:{}", LINE + line);
    assert_eq!(failure("1\nx"), format!("a:2: try_map {}: invalid digit found in string", at(3)));
    assert!(failure("0").starts_with(&format!("a:0: map {}: panicked", at(4))), "{}", failure("0"));

    let output = Run::new(job).skip_bad_records().file("a", "50\n1 x\n20 25").finish().unwrap();
    assert_eq!((output.lines(), output.counter("words")), (vec!["5".into(), "4".into()], 3));
}

#[test]
fn a_job_that_cannot_be_written_is_refused() {
    let refusal = |job| Run::new(job).finish().unwrap_err().to_string();
    let twice = |_: &Params| read("a").write("csv").and(read("a").write("csv")).into_plan();
    assert!(refusal(twice as fn(&Params) -> _).contains("give one of them a name with `to`"));
    assert!(refusal(|_| read("a").write("csv").columns(["key"]).into_plan()).contains("have 2 fields"));
    assert!(refusal(|_| read("a").sample(50.0).write("csv").into_plan()).contains("50 is not from 0 to 1"));
}
