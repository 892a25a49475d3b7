//! Write Shufflebox jobs in Rust.
//!
//! ```
//! use shufflebox::{Line, Stage};
//!
//! shufflebox::job!(|_params| {
//!     Stage::map(|line: &Line, out| line.words().for_each(|word| out.emit(word, 1u64)))
//!         .combine(|total, count| *total += count)
//!         .shuffle()
//! });
//!
//! # fn main() -> shufflebox::Result<()> {
//! let output = shufflebox::testing::Run::new(job).file("a.txt", "to be or not to be").finish()?;
//! assert_eq!(output.lines(), ["be\t2", "not\t1", "or\t1", "to\t2"]);
//! # Ok(()) }
//! ```
//!
//! Start at [`Dataset`] for joins, groups and rankings in a few lines, or at [`Stage`] to write mappers and reducers
//! yourself. Your functions see one record or one key at a time, with its own type. Batches, encodings and the combining
//! table stay out of sight. `docs/datasets.md` and `docs/writing-jobs.md` are the guides.

#[cfg(all(feature = "allocator", any(target_family = "wasm", test)))]
mod allocator;
mod bytes;
mod codec;
mod column;
mod dataset;
mod datum;
mod decimal;
mod description;
mod emit;
mod export;
mod failure;
mod host;
mod job;
mod map;
#[cfg(any(target_family = "wasm", test))]
mod multiply;
mod params;
mod record;
mod reduce;
mod scan;
mod side_file;
mod stage;
#[cfg(not(target_family = "wasm"))]
pub mod testing;
mod text;
mod time;
mod value;

pub use chrono;
pub use chrono::TimeDelta;

pub use self::dataset::{Aggregate, Aggregates, Collector, Data, Dataset, Grouped, Number, Write};
pub use self::datum::{Datum, Descending};
pub use self::decimal::{Decimal, DecimalError, Operand, Product, Rounding};
pub use self::emit::{Destination, Emitter, Ordered, Unordered};
pub use self::failure::{Error, Outcome, Result};
pub use self::job::{IntoPlan, Job, Output, Plan};
pub use self::map::Input;
pub use self::params::{Params, Task, TaskPosition};
pub use self::record::{Columns, File, KeyValue, Line, Pair, Place, Record, Row};
pub use self::reduce::{Groups, Values};
pub use self::side_file::SideFile;
pub use self::stage::Stage;
pub use self::text::{Fields, FromText, Text, TextBuf, Words};
pub use self::time::{Date, Days, Months, Span, Timestamp, Years};
pub use self::value::Value;

/// What the macros expand to.
#[doc(hidden)]
pub mod internal {
    pub use crate::export::{Component, Definition, log, plan};
    pub use crate::host::bindings;
}

/// Has `cargo test` compile and run the guide's code.
#[cfg(doctest)]
#[doc = include_str!("../../../docs/writing-jobs.md")]
struct Guide;

#[cfg(doctest)]
#[doc = include_str!("../../../docs/datasets.md")]
struct DatasetGuide;
