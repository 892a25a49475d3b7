//! Query 1: what was shipped, billed and returned, for each return flag and line status.
//!
//! It is one pass over one table, which a stage makes without copying the rows. `tpch-python` has it as a dataset.

use serde::{Deserialize, Serialize};
use shufflebox::{Date, Days, Decimal, IntoPlan, Plan, Result, Row, Stage};

/// The columns of `lineitem` that the query reads.
#[derive(Deserialize)]
struct LineItem {
    l_quantity: Decimal<2>,
    l_extendedprice: Decimal<2>,
    l_discount: Decimal<2>,
    l_tax: Decimal<2>,
    l_returnflag: String,
    l_linestatus: String,
    l_shipdate: Date,
}

/// The sums over one group's items.
#[derive(Clone, Serialize, Deserialize)]
struct Totals {
    quantity: Decimal<2>,
    base_price: Decimal<2>,
    discounted_price: Decimal<4>,
    charge: Decimal<6>,
    discount: Decimal<2>,
    count: i64,
}

impl Totals {
    fn of(item: &LineItem) -> Self {
        let discounted_price = item.l_extendedprice * (Decimal::ONE - item.l_discount);
        Self {
            quantity: item.l_quantity,
            base_price: item.l_extendedprice,
            discounted_price,
            charge: discounted_price * (Decimal::ONE + item.l_tax),
            discount: item.l_discount,
            count: 1,
        }
    }

    fn add(&mut self, other: Self) {
        self.quantity += other.quantity;
        self.base_price += other.base_price;
        self.discounted_price += other.discounted_price;
        self.charge += other.charge;
        self.discount += other.discount;
        self.count += other.count;
    }
}

pub fn pricing_summary() -> Result<Plan> {
    let last_day = Date::new(1998, 12, 1)? - Days(90);
    Stage::map_input("lineitem", move |item: &Row<LineItem>, out| {
        if item.l_shipdate <= last_day {
            out.emit((&item.l_returnflag, &item.l_linestatus), &Totals::of(item));
        }
    })
    .combine(Totals::add)
    // There are only a few groups, and one reducer writes them in order.
    .reducers(1)
    .reduce(|group, totals, out| {
        for Totals { quantity, base_price, discounted_price, charge, discount, count } in totals {
            let mean = |sum: Decimal<2>| sum.to_f64() / count as f64;
            out.emit(
                group,
                &(
                    quantity,
                    base_price,
                    discounted_price,
                    charge,
                    mean(quantity),
                    mean(base_price),
                    mean(discount),
                    count,
                ),
            );
        }
    })
    .columns([
        "l_returnflag",
        "l_linestatus",
        "sum_qty",
        "sum_base_price",
        "sum_disc_price",
        "sum_charge",
        "avg_qty",
        "avg_price",
        "avg_disc",
        "count_order",
    ])
    .output_format("parquet")
    .into_plan()
}
