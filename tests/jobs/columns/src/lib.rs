//! Copies a table that has a column in every layout: row by row, or with `by=batch`, a batch at a time. With
//! `by=value` it knows no columns, and with `by=field` it knows only some of their names.
//!
//! It returns an error at the row whose `id` is the parameter `error`, and panics at that of `panic`.

use serde::{Deserialize, Serialize};
use shufflebox::{Columns, Date, Decimal, IntoPlan, Result, Row, Stage, TextBuf, Timestamp, Value};

#[derive(Clone, Copy, Serialize, Deserialize)]
enum Size {
    Small,
    Large,
}

/// Defines `One` with these fields, and `Many` with a vector of each.
macro_rules! table {
    ($($name:ident: $type:ty),*) => {
        #[derive(Clone, Serialize, Deserialize)]
        struct One { $($name: $type),* }

        #[derive(Deserialize)]
        struct Many { $($name: Vec<$type>),* }

        impl Many {
            fn get(&self, row: usize) -> One {
                One { $($name: Clone::clone(&self.$name[row])),* }
            }
        }

        const NAMES: [&str; 11] = [$(stringify!($name)),*];
    };
}

table! {
    id: u32,
    ok: Option<bool>,
    wide: Option<i128>,
    ratio: Option<f64>,
    price: Option<Decimal<2>>,
    day: Option<Date>,
    seen: Option<Timestamp>,
    name: Option<String>,
    note: Option<TextBuf>,
    size: Option<Size>,
    tags: Option<Vec<u8>>
}

#[derive(Clone, Serialize, Deserialize)]
struct Untyped {
    price: Value,
    day: Value,
}

shufflebox::job!(|params| {
    let (error, panic): (Option<u32>, Option<u32>) = (params.get("error")?, params.get("panic")?);
    let check = move |id| -> Result<()> {
        assert!(Some(id) != panic, "as asked");
        if Some(id) == error { Err("as asked".into()) } else { Ok(()) }
    };
    let stage = match params.get::<String>("by")?.as_deref() {
        Some("value") => {
            return Stage::map(|row: &Row<Value>, out| out.emit((), &**row)).map_only().into_plan();
        }
        Some("field") => {
            let stage = Stage::map(|row: &Row<Untyped>, out| out.emit((), &**row));
            return stage.map_only().columns(["price", "day"]).into_plan();
        }
        Some("batch") => Stage::map(move |batch: &Columns<Many>, out| {
            (0..batch.rows()).try_for_each(|row| {
                out.emit((), &batch.get(row));
                check(batch.id[row])
            })
        }),
        _ => Stage::map(move |row: &Row<One>, out| {
            out.emit((), &**row);
            check(row.id)
        }),
    };
    stage.map_only().columns(NAMES).output_format("csv").into_plan()
});
