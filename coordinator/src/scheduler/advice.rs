//! What a finished job's counters suggest changing. Small jobs get no advice: it would gain nothing.

use shufflebox_protocol::counters::Counters;
use shufflebox_protocol::plan::StagePlan;
use shufflebox_protocol::units::Size;

use super::job::Job;

/// A partition is skewed if it is this many times the others' average, and at least [`SKEW_FLOOR`].
const SKEW_FACTOR: u64 = 4;
const SKEW_FLOOR: Size = Size::mib(4);
const SPILLS_PER_MAP: u64 = 8;
/// A combiner is advised from this many values for each key, and [`SHUFFLED_RECORDS_FLOOR`] in all.
const VALUES_PER_KEY: u64 = 20;
const SHUFFLED_RECORDS_FLOOR: u64 = 1_000_000;

/// The advice for a job that has succeeded, as sentences for its summary.
pub fn advise(job: &Job) -> Vec<String> {
    let plans = job.plan.iter().flat_map(|plan| &plan.stages);
    let advice = plans.zip(&job.stages).flat_map(|(plan, (&index, stage))| {
        let advice = [
            skew(&job.partition_bytes(index).into_iter().map(Option::unwrap_or_default).collect::<Vec<_>>()),
            spills(&stage.counters, stage.maps.count()),
            missing_combiner(&stage.counters, plan),
        ];
        advice.into_iter().flatten().map(move |advice| format!("Stage {index}: {advice}"))
    });
    advice.collect()
}

fn skew(partition_bytes: &[u64]) -> Option<String> {
    let (index, &largest) = partition_bytes.iter().enumerate().max_by_key(|(_, bytes)| **bytes)?;
    let others =
        (partition_bytes.iter().sum::<u64>() - largest).checked_div(partition_bytes.len() as u64 - 1)?;
    (largest >= SKEW_FLOOR.0 && largest / SKEW_FACTOR > others).then(|| {
        format!(
            "reducer {index} read {}, and the others {} on average. Look for a very common key, and split it \
             or combine its values: more reducers will not help with one key.",
            Size(largest),
            Size(others)
        )
    })
}

fn spills(counters: &Counters, maps: u32) -> Option<String> {
    let per_map = counters.spills.checked_div(maps.into())?;
    (per_map >= SPILLS_PER_MAP).then(|| {
        format!("each map spilled to disk about {per_map} times. Raise --memory, or lower --split-size.")
    })
}

fn missing_combiner(counters: &Counters, plan: &StagePlan) -> Option<String> {
    let Counters { reduce_input_records: records, reduce_input_groups: keys, .. } = *counters;
    let per_key = records.checked_div(keys)?;
    // A reducer that writes more than one record per key is not aggregating.
    let sums_up = counters.reduce_output_records <= keys;
    let could_combine = !plan.combine && !plan.secondary_sort && sums_up;
    (could_combine && records >= SHUFFLED_RECORDS_FLOOR && per_key >= VALUES_PER_KEY).then(|| {
        format!("about {per_key} values were shuffled for each key. If two can be merged into one, add a combiner.")
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_large_partition_far_above_the_rest_is_skew() {
        let mib = |sizes: &[u64]| skew(&sizes.iter().map(|size| size << 20).collect::<Vec<_>>());
        assert!(mib(&[10, 100, 10]).unwrap().starts_with("reducer 1 read 100 MiB, and the others 10 MiB"));
        for even_or_small in [&[][..], &[100], &[100, 30, 30], &[3, 0, 0]] {
            assert_eq!(mib(even_or_small), None);
        }
    }

    #[test]
    fn spills_count_for_each_map() {
        let counters = Counters { spills: 100, ..Counters::default() };
        assert!(spills(&counters, 10).unwrap().contains("about 10 times"));
        assert_eq!((spills(&counters, 100), spills(&counters, 0)), (None, None));
    }

    #[test]
    fn a_combiner_is_advised_only_where_a_reducer_sums_up() {
        let sums = Counters {
            reduce_input_records: 5_000_000,
            reduce_input_groups: 1000,
            reduce_output_records: 1000,
            ..Counters::default()
        };
        let plan = StagePlan { reducers: 1, ..StagePlan::default() };
        assert!(missing_combiner(&sums, &plan).unwrap().contains("about 5000 values"));
        assert_eq!(missing_combiner(&sums, &StagePlan { combine: true, ..plan.clone() }), None);
        assert_eq!(missing_combiner(&Counters { reduce_output_records: 5_000_000, ..sums }, &plan), None);
    }
}
