//! Query 3: the ten orders of one market segment that have the most revenue still to ship.

use serde::{Deserialize, Serialize};
use shufflebox::{Dataset, Date, Decimal, Descending, IntoPlan, Plan, Result};

#[derive(Clone, Serialize, Deserialize)]
struct Customer {
    c_custkey: i64,
    c_mktsegment: String,
}

#[derive(Clone, Serialize, Deserialize)]
struct Order {
    o_orderkey: i64,
    o_custkey: i64,
    o_orderdate: Date,
    o_shippriority: i32,
}

#[derive(Clone, Serialize, Deserialize)]
struct LineItem {
    l_orderkey: i64,
    l_extendedprice: Decimal<2>,
    l_discount: Decimal<2>,
    l_shipdate: Date,
}

pub fn shipping_priority() -> Result<Plan> {
    let day = Date::new(1995, 3, 15)?;
    let customers = Dataset::<Customer>::read("customer").filter(|it| it.c_mktsegment == "BUILDING");
    let orders = Dataset::<Order>::read("orders").filter(move |order| order.o_orderdate < day).semi_join(
        &customers,
        |order| order.o_custkey,
        |customer| customer.c_custkey,
    );
    Dataset::<LineItem>::read("lineitem")
        .filter(move |item| item.l_shipdate > day)
        .join(&orders, |item| item.l_orderkey, |order| order.o_orderkey)
        .map(|(item, order)| {
            let revenue = item.l_extendedprice * (Decimal::ONE - item.l_discount);
            ((order.o_orderkey, order.o_orderdate, order.o_shippriority), revenue)
        })
        .sum_by_key()
        .map(|((order, date, priority), revenue)| (order, revenue, date, priority))
        .top(10, |&(_, revenue, date, _)| (Descending(revenue), date))
        .write("parquet")
        .columns(["l_orderkey", "revenue", "o_orderdate", "o_shippriority"])
        .into_plan()
}
