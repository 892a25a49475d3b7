//! Tables as Spark, pyarrow and DuckDB write them, and as they change over time.

mod columns;
mod filters;
mod jobs;
mod plans;
mod readers;
mod writers;
