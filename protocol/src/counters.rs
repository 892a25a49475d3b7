//! Counters: the built-in ones, which count records and bytes as Hadoop's do, and those that a job keeps itself.

use std::collections::BTreeMap;

use serde::ser::SerializeMap;
use serde::{Deserialize, Serialize, Serializer};
use utoipa::ToSchema;

macro_rules! counters {
    ($($(#[$doc:meta])* $name:ident,)*) => {
        /// The counters of a task, a stage or a job. Totals add up winning attempts only.
        #[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
        #[serde(default)]
        pub struct Counters {
            $($(#[$doc])* pub $name: u64,)*
            /// The counters that the job's own code keeps, by name.
            pub user: BTreeMap<String, i64>,
        }

        impl Counters {
            /// The longest name of one of the job's own counters.
            pub const MAX_NAME_BYTES: usize = 256;

            /// Adds each of `other`'s counters to the counter of the same name.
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
    /// Bytes of the job's input files, as stored. An input that two stages read counts twice.
    input_bytes,
    /// The `name=value` folders that a filter ruled out. Only those that hold files are counted.
    skipped_folders,
    /// The files in the skipped folders. They do not count towards `input_bytes`.
    skipped_files,
    /// Row groups of Parquet that a filter ruled out, and that were not read.
    skipped_row_groups,
    /// Parquet pages of the wanted columns that were skipped within the row groups that were read.
    skipped_pages,
    /// Rows that were read and did not pass a filter. They are not among the records that mappers read.
    filtered_records,
    /// Bytes that stages read from earlier stages as records.
    intermediate_bytes,
    /// Records that mappers read, from the job's inputs and from earlier stages.
    map_input_records,
    /// The part of `map_input_records` that came from earlier stages.
    intermediate_records,
    /// Bad records that were skipped, within `skip_bad_records`.
    skipped_records,
    /// Blank rows of CSV that were passed over. They are not among the records.
    blank_rows,
    /// Pairs that mappers emitted for the shuffle, before any combining.
    map_output_records,
    /// The bytes of the pairs in `map_output_records`.
    map_output_bytes,
    /// Pairs that combiners took in.
    combine_input_records,
    /// Pairs that combiners gave out.
    combine_output_records,
    /// How often a full sort buffer went to disk.
    spills,
    /// Pairs that went to disk in spills.
    spilled_records,
    /// Map output that reducers read, as stored.
    shuffle_bytes,
    /// Distinct keys that reducers were given.
    reduce_input_groups,
    /// Values that reducers were given.
    reduce_input_records,
    /// Pairs that reducers emitted.
    reduce_output_records,
    /// Records written to the job's outputs, named ones included.
    output_records,
    /// Bytes of the job's output files, as stored.
    output_bytes,
}

impl Counters {
    /// Serializes only the counters that are not zero. A task uses few of them, and the journal has each task's.
    pub fn serialize_sparsely<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let (used, has_own) = (|| self.built_in().filter(|(_, count)| *count > 0), !self.user.is_empty());
        let mut map = serializer.serialize_map(Some(used().count() + usize::from(has_own)))?;
        used().try_for_each(|(name, count)| map.serialize_entry(name, &count))?;
        if has_own {
            map.serialize_entry("user", &self.user)?;
        }
        map.end()
    }

    /// The records that were read from the job's inputs, by any stage.
    pub fn input_records(&self) -> u64 {
        self.map_input_records.saturating_sub(self.intermediate_records)
    }
}
