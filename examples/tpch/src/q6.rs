//! Query 6: the revenue that a year's small orders would have added, had they not been given a discount of about 6%.

use serde::{Deserialize, Serialize};
use shufflebox::{Dataset, Date, Decimal, IntoPlan, Plan, Result, Years};

#[derive(Clone, Serialize, Deserialize)]
struct LineItem {
    l_quantity: Decimal<2>,
    l_extendedprice: Decimal<2>,
    l_discount: Decimal<2>,
    l_shipdate: Date,
}

pub fn revenue_change() -> Result<Plan> {
    let first_day = Date::new(1994, 1, 1)?;
    let year = first_day..first_day + Years(1);
    let discounts = "0.05".parse::<Decimal<2>>()?..="0.07".parse()?;
    let large_quantity = Decimal::from(24);
    Dataset::<LineItem>::read("lineitem")
        .filter(move |item| {
            year.contains(&item.l_shipdate)
                && discounts.contains(&item.l_discount)
                && item.l_quantity < large_quantity
        })
        .aggregate(|all| all.sum(|item| item.l_extendedprice * item.l_discount))
        .write("parquet")
        .columns(["revenue"])
        .into_plan()
}
