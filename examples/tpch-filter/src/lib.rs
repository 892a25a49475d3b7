//! Copies TPC-H's `lineitem` table from Parquet to Parquet, without the tenth of its rows that are for 5 units or fewer.

use serde::{Deserialize, Serialize};
use shufflebox::{Date, Decimal, Row, Stage};

#[derive(Clone, Serialize, Deserialize)]
struct LineItem {
    l_orderkey: i64,
    l_partkey: i64,
    l_suppkey: i64,
    l_linenumber: i32,
    l_quantity: Decimal<2>,
    l_extendedprice: Decimal<2>,
    l_discount: Decimal<2>,
    l_tax: Decimal<2>,
    l_returnflag: String,
    l_linestatus: String,
    l_shipdate: Date,
    l_commitdate: Date,
    l_receiptdate: Date,
    l_shipinstruct: String,
    l_shipmode: String,
    l_comment: String,
}

const FIVE: Decimal<2> = Decimal::from_units(500);

shufflebox::job!(|_params| {
    Stage::map(|item: &Row<LineItem>, out| {
        if item.l_quantity > FIVE {
            out.emit((), &**item);
        }
    })
    .map_only()
    .output_format("parquet")
});
