//! Query 18: the hundred dearest of the orders for more than 300 units, with their customers.

use serde::{Deserialize, Serialize};
use shufflebox::{Dataset, Date, Decimal, Descending, IntoPlan, Plan, Result};

#[derive(Clone, Serialize, Deserialize)]
struct Customer {
    c_name: String,
    c_custkey: i64,
}

#[derive(Clone, Serialize, Deserialize)]
struct Order {
    o_orderkey: i64,
    o_custkey: i64,
    o_orderdate: Date,
    o_totalprice: Decimal<2>,
}

#[derive(Clone, Serialize, Deserialize)]
struct LineItem {
    l_orderkey: i64,
    l_quantity: Decimal<2>,
}

pub fn large_volume_customers() -> Result<Plan> {
    let large_orders = Dataset::<LineItem>::read("lineitem")
        .map(|item| (item.l_orderkey, item.l_quantity))
        .sum_by_key()
        .filter(|&(_, quantity)| quantity > Decimal::from(300));
    Dataset::<Order>::read("orders")
        .join(&large_orders, |order| order.o_orderkey, |&(order, _)| order)
        .join(&Dataset::<Customer>::read("customer"), |(order, _)| order.o_custkey, |it| it.c_custkey)
        .map(|((order, (_, quantity)), customer)| {
            (customer, order.o_orderkey, order.o_orderdate, order.o_totalprice, quantity)
        })
        .top(100, |&(_, _, date, price, _)| (Descending(price), date))
        .write("parquet")
        .columns(["c_name", "c_custkey", "o_orderkey", "o_orderdate", "o_totalprice", "sum_quantity"])
        .into_plan()
}
