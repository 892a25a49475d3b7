//! Adds up a table of sales by region. It reads and writes CSV, or with `--input-format` and `--output-format`,
//! JSON Lines or Parquet.

use serde::{Deserialize, Serialize};
use shufflebox::{Date, Decimal, Row, Stage};

/// The columns that the job reads. The table may have others.
#[derive(Deserialize)]
struct Sale {
    region: String,
    day: Date,
    units: i64,
    price: Decimal<2>,
}

/// What the job adds up for each region.
#[derive(Clone, Serialize, Deserialize)]
struct Totals {
    units: i64,
    revenue: Decimal<2>,
    last_sale: Date,
}

impl Totals {
    fn add(&mut self, other: Self) {
        self.units += other.units;
        self.revenue += other.revenue;
        self.last_sale = self.last_sale.max(other.last_sale);
    }
}

shufflebox::job!(|_params| {
    Stage::map(|sale: &Row<Sale>, out| {
        out.emit(
            &sale.region,
            &Totals { units: sale.units, revenue: sale.price * sale.units, last_sale: sale.day },
        );
    })
    .combine(Totals::add)
    .shuffle()
    .columns(["region", "units", "revenue", "last_sale"])
    .output_format("csv")
});
