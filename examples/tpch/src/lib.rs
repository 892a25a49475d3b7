//! Queries of the TPC-H benchmark, with the specification's validation parameters. Each takes the tables that it reads
//! as named inputs.
//!
//! ```sh
//! tpchgen-cli parquet --scale-factor 1 --output-dir tables
//! shufflebox run examples/tpch --param query=1 --named-input lineitem=tables/lineitem.parquet --output q1
//! ```

mod q1;
mod q18;
mod q3;
mod q5;
mod q6;

shufflebox::job!(|params| {
    match params.require::<u32>("query")? {
        1 => q1::pricing_summary(),
        3 => q3::shipping_priority(),
        5 => q5::local_supplier_volume(),
        6 => q6::revenue_change(),
        18 => q18::large_volume_customers(),
        query => Err(format!("this example has the TPC-H queries 1, 3, 5, 6 and 18, but not {query}").into()),
    }
});
