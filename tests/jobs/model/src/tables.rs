use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use shufflebox::{Date, Decimal, IntoPlan, Row, Stage, Timestamp};

#[derive(Clone, Serialize, Deserialize)]
struct Everything {
    id: i64,
    name: Option<String>,
    ok: Option<bool>,
    ratio: Option<f64>,
    price: Option<Decimal<2>>,
    day: Option<Date>,
    seen: Option<Timestamp>,
    tags: Option<Vec<Option<String>>>,
    sizes: Option<BTreeMap<String, i64>>,
    origin: Option<Origin>,
}

#[derive(Clone, Serialize, Deserialize)]
struct Origin {
    city: Option<String>,
    costs: Vec<Decimal<2>>,
}

/// Copies a table with a column of every type.
pub fn copy() -> impl IntoPlan {
    Stage::map(|row: &Row<Everything>, out| out.emit((), &**row))
        .map_only()
        .columns(["id", "name", "ok", "ratio", "price", "day", "seen", "tags", "sizes", "origin"])
}

#[derive(Deserialize)]
struct Id {
    id: i64,
}

/// Reads the input `t` in two stages, each through a filter of its own.
pub fn filters() -> impl IntoPlan {
    Stage::map_input("t", |row: &Row<Id>, out| out.emit(row.id, &String::from("early")))
        .filter("day", "<", "1970-01-03")
        .map_only()
        .then()
        .and_map("t", |row: &Row<Id>, out| out.emit(row.id, &String::from("late")))
        .filter("day", ">=", "1970-01-04")
        .filter("id", "!=", 6)
        .reducers(1)
        .shuffle()
}
