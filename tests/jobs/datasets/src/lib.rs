//! Jobs made of datasets, picked by `--param mode=NAME`. `../datasets-python` has their twins.

use serde::{Deserialize, Serialize};
use shufflebox::{Dataset, IntoPlan, Write};

#[derive(Clone, Serialize, Deserialize)]
struct Item {
    key: Option<i64>,
    value: i64,
}

shufflebox::job!(|params| match params.require::<String>("mode")?.as_str() {
    "joins" => joins().into_plan(),
    "hot-key" => hot_key(params.require("bytes")?).into_plan(),
    "divide" => divide().into_plan(),
    other => Err(format!("there is no mode {other}").into()),
});

fn key(item: &Item) -> Option<i64> {
    item.key
}

/// Every kind of join of the inputs `left` and `right`, each to an output of its own, and the left's sums by key.
fn joins() -> Write<(Option<i64>, i64)> {
    let (left, right) = (Dataset::<Item>::read("left").filter(|it| it.value >= 0), Dataset::read("right"));
    let value = |item: Option<Item>| item.map(|it| it.value);
    let inner = left.join(&right, key, key).map(|(a, b)| (a.value, b.value));
    let outer = left.left_join(&right, key, key).map(move |(a, b)| (a.value, value(b)));
    let full = left.full_join(&right, key, key).map(move |(a, b)| (value(a), value(b)));
    let sums = left.map(|it| (it.key, it.value)).sum_by_key().sort(|&(key, _)| key);
    (sums.write("text"))
        .and(inner.write("text").to("inner"))
        .and(outer.write("text").to("left"))
        .and(full.write("text").to("full"))
        .and(left.semi_join(&right, key, key).write("csv").to("semi"))
        .and(left.anti_join(&right, key, key).write("csv").to("anti"))
}

/// Joins the lines with themselves under one key, each made this large, and sums the products of their numbers.
fn hot_key(bytes: usize) -> Write<(u64, i64)> {
    let large =
        |input| Dataset::lines(input).try_map(move |line| Ok((line.parse::<i64>()?, "x".repeat(bytes))));
    let pairs = large("main").join(&large("main"), |_| 7, |_| 7);
    pairs.aggregate(|all| (all.count(), all.sum(|(a, b)| a.0 * b.0))).write("text")
}

/// Fails on a pair whose right value is 0, in a mapper that has a broadcast.
fn divide() -> Write<i64> {
    let pairs = Dataset::<Item>::read("left").join(&Dataset::read("right"), key, key);
    pairs.map(|(a, b)| a.value / b.value).write("text")
}
