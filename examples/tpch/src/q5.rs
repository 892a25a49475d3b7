//! Query 5: a year's revenue in each nation of Asia, from items whose customer and supplier are both in that nation.

use serde::{Deserialize, Serialize};
use shufflebox::{Dataset, Date, Decimal, Descending, IntoPlan, Plan, Result, Years};

#[derive(Clone, Serialize, Deserialize)]
struct Region {
    r_regionkey: i64,
    r_name: String,
}

#[derive(Clone, Serialize, Deserialize)]
struct Nation {
    n_nationkey: i64,
    n_regionkey: i64,
    n_name: String,
}

#[derive(Clone, Serialize, Deserialize)]
struct Supplier {
    s_suppkey: i64,
    s_nationkey: i64,
}

#[derive(Clone, Serialize, Deserialize)]
struct Customer {
    c_custkey: i64,
    c_nationkey: i64,
}

#[derive(Clone, Serialize, Deserialize)]
struct Order {
    o_orderkey: i64,
    o_custkey: i64,
    o_orderdate: Date,
}

#[derive(Clone, Serialize, Deserialize)]
struct LineItem {
    l_orderkey: i64,
    l_suppkey: i64,
    l_extendedprice: Decimal<2>,
    l_discount: Decimal<2>,
}

pub fn local_supplier_volume() -> Result<Plan> {
    let first_day = Date::new(1994, 1, 1)?;
    let year = first_day..first_day + Years(1);
    let asia = Dataset::<Region>::read("region").filter(|region| region.r_name == "ASIA");
    let nations =
        Dataset::<Nation>::read("nation").semi_join(&asia, |it| it.n_regionkey, |it| it.r_regionkey);
    let suppliers =
        Dataset::<Supplier>::read("supplier").join(&nations, |it| it.s_nationkey, |it| it.n_nationkey);
    let customers =
        Dataset::<Customer>::read("customer").semi_join(&nations, |it| it.c_nationkey, |it| it.n_nationkey);
    let order_nations = Dataset::<Order>::read("orders")
        .filter(move |order| year.contains(&order.o_orderdate))
        .join(&customers, |order| order.o_custkey, |customer| customer.c_custkey)
        .map(|(order, customer)| (order.o_orderkey, customer.c_nationkey));
    Dataset::<LineItem>::read("lineitem")
        .join(&order_nations, |item| item.l_orderkey, |&(order, _)| order)
        .join(
            &suppliers,
            |(item, (_, nation))| (item.l_suppkey, *nation),
            |(supplier, _)| (supplier.s_suppkey, supplier.s_nationkey),
        )
        .map(|((item, _), (_, nation))| {
            (nation.n_name, item.l_extendedprice * (Decimal::ONE - item.l_discount))
        })
        .sum_by_key()
        .sort(|&(_, revenue)| Descending(revenue))
        .write("parquet")
        .columns(["n_name", "revenue"])
        .into_plan()
}
