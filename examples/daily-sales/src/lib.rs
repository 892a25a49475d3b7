//! Turns a table of sales into one of revenues, with a folder for each day. Run it every day with `--incremental`, and
//! only the days that are new or corrected are computed.

use serde::Deserialize;
use shufflebox::{Date, Decimal, Emitter, Row, Stage};

/// The columns that the job reads. `day` may be the name of the input's folders.
#[derive(Deserialize)]
struct Sale {
    day: Date,
    region: String,
    units: i64,
    price: Decimal<2>,
}

shufflebox::job!(|_params| {
    Stage::map(|sale: &Row<Sale>, out: &mut Emitter<String, Decimal<2>>| {
        out.folder("day", sale.day).emit(&sale.region, sale.price * sale.units);
    })
    .map_only()
    .columns(["region", "revenue"])
    .output_format("csv")
});
