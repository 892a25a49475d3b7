//! Hadoop's record and byte counters, and a job's own.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

macro_rules! counters {
    ($($(#[$doc:meta])* $name:ident,)*) => {
        /// A job's counters add up its winning attempts only.
        #[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
        #[serde(default)]
        pub struct Counters {
            $($(#[$doc])* pub $name: u64,)*
            /// The job's own.
            pub user: BTreeMap<String, i64>,
        }

        impl Counters {
            pub fn add(&mut self, other: &Self) {
                $(self.$name = self.$name.saturating_add(other.$name);)*
                for (name, amount) in &other.user {
                    let total = self.user.entry(name.clone()).or_default();
                    *total = total.wrapping_add(*amount);
                }
            }

            /// The built-in counters by name, in the order that data flows.
            pub fn built_in(&self) -> impl Iterator<Item = (&'static str, u64)> + use<> {
                [$((stringify!($name), self.$name),)*].into_iter()
            }
        }
    };
}

counters! {
    /// Bytes of input files, as stored.
    input_bytes,
    map_input_records,
    skipped_records,
    /// Pairs that mappers emitted for the shuffle, before any combining.
    map_output_records,
    map_output_bytes,
    combine_input_records,
    combine_output_records,
    /// How often a full sort buffer went to disk.
    spills,
    spilled_records,
    /// Map output that reducers read, as stored.
    shuffle_bytes,
    reduce_input_groups,
    reduce_input_records,
    reduce_output_records,
    /// Records written to the job's outputs, named ones included.
    output_records,
    output_bytes,
}
