//! Tests of planning, from specs and descriptions written as JSON.

use std::sync::Arc;

use serde_json::{Value, json};
use shufflebox_protocol::store::{InputFile, Location};

use super::*;
use crate::engine::stage_start::start_stage;

fn location() -> Location {
    Location { store: "store".into(), path: "path".into() }
}

fn file(mib: u64) -> InputFile {
    let (shown, name, version) = Default::default();
    InputFile { location: location(), shown, name, size: mib << 20, version, block_size: None }
}

/// Each input is one file of so many MiB.
fn submission(spec: Value, inputs: &[(&str, u64)]) -> Submission {
    Submission {
        tenant: Default::default(),
        spec: Arc::new(serde_json::from_value::<JobSpec>(spec).unwrap()),
        upload_name: None,
        idempotency_key: None,
        shuffle_token: "".into(),
        output: location(),
        inputs: inputs
            .iter()
            .map(|(name, mib)| (name.to_string(), [file(*mib)].into_iter().collect()))
            .collect(),
        side_files: BTreeMap::new(),
        findings: Default::default(),
    }
}

fn plan(spec: Value, inputs: &[(&str, u64)], mut description: Value) -> Result<Plan> {
    let submission = submission(spec, inputs);
    description.as_object_mut().unwrap().entry("version").or_insert(CONTRACT_VERSION.into());
    plan_job(&submission, &serde_json::from_value(description).unwrap(), &SchedulerConfig::default())
}

#[test]
fn reducers_follow_the_stage_then_the_spec_then_the_size_of_what_the_stage_reads() {
    let stages = json!({"stages": [
        {"reduce": true},
        {"reduce": true, "reducers": 6},
        {"reducers": 9},
        {"reduce": true, "reads": [0, 2], "broadcasts": {"side": 1}},
    ]});
    let reducers = |spec: Value, mib| {
        let submission = submission(spec.clone(), &[("main", mib)]);
        let plan = plan(spec, &[("main", mib)], stages.clone()).unwrap();
        let earlier = (0..3).map(|stage| (stage, vec![file(150)])).collect();
        [0, 1, 2, 3].map(|stage| {
            let start = start_stage(&submission, &plan, stage, &earlier, &SchedulerConfig::default(), |_| {
                Default::default()
            })
            .unwrap();
            start.reducers.unwrap_or(plan.stages[stage as usize].reducers)
        })
    };
    assert_eq!(reducers(json!({"reducers": 4}), 1000), [4, 6, 0, 4]);
    for (mib, expected) in [(0, 1), (128, 1), (129, 2), (1 << 20, 1000)] {
        assert_eq!(reducers(json!({}), mib), [expected, 6, 0, 3]);
    }
}

#[test]
fn a_job_that_is_described_again_may_change_only_its_provisional_stages() {
    let plan = |provisional: u32, stages| {
        plan(json!({}), &[("main", 1)], json!({"provisional": provisional, "stages": stages})).unwrap()
    };
    let earlier = plan(1, json!([{}, {"id": 7}, {}]));
    let revised = revise(&earlier, plan(0, json!([{}, {"id": 7}, {"reduce": true}, {}]))).unwrap();
    assert_eq!((revised.stages.len(), revised.settled()), (4, 4));
    for (new, cause) in [
        (plan(2, json!([{}, {"id": 7}, {}, {}])), "settled no further stage"),
        (plan(0, json!([{}, {"id": 8}, {}])), "changed stage 1"),
        (plan(0, json!([{}, {"id": 7}, {"reads": [0]}])), "reads stage 0, whose output"),
    ] {
        let message = revise(&earlier, new).unwrap_err().message;
        assert!(message.contains(cause), "{message}");
    }
}

#[test]
fn the_first_stage_reads_what_no_other_names_and_the_spec_picks_formats() {
    let spec = json!({"input_format": "jsonl", "named_inputs": {"prices": {}, "more": {"format": "raw"}}});
    let description = json!({
        "stages": [{}, {"inputs": ["prices", "prices"]}, {}],
        "inputs": {"main": {"format": "pairs"}, "prices": {"format": "parquet"}},
    });
    let plan = plan(spec, &[("main", 1), ("prices", 1), ("more", 1)], description).unwrap();
    let inputs: Vec<_> = plan.stages.iter().map(|stage| stage.inputs.join(" ")).collect();
    assert_eq!(inputs, ["main more", "prices", ""]);
    let formats = ["main", "more", "prices", PREVIOUS_STAGE].map(|name| plan.inputs[name].format.to_string());
    assert_eq!(formats, ["jsonl", "raw", "parquet", "pairs"]);
}

#[test]
fn a_description_that_cannot_run_is_refused_with_the_cause() {
    for (description, cause) in [
        (json!({"version": 3, "stages": [{}]}), "version 3 of the contract"),
        (json!({"stages": [{}, {"filters": {"main": []}}]}), "stage 1 has a filter on the input (--input)"),
        (json!({"stages": []}), "no stages"),
        (json!({"stages": [{}], "provisional": 1}), "all of the job's stages are provisional"),
        (json!({"stages": [{}, {"reads": [1]}]}), "stage 1 reads stage 1, which does not come before"),
        (json!({"stages": [{"broadcasts": {"a": 9}}]}), "stage 0 reads stage 9"),
        (json!({"stages": [{}, {"reads": [0, 0]}]}), "reads a stage twice"),
        (json!({"stages": [{"output": ""}, {}]}), "reads stage 0, which writes an output"),
        (json!({"stages": [{"output": ""}, {"reads": []}]}), "writes the same output"),
        (json!({"stages": [{"output": "other"}]}), "does not declare"),
        (json!({"stages": vec![json!({}); 1001]}), "max_stages"),
        (json!({"stages": [{"name": "n".repeat(257)}]}), "longer than 256 bytes"),
        (
            json!({"stages": [{"reduce": true, "combine": true, "secondary_sort": true}]}),
            "cannot go together",
        ),
        (json!({"stages": [{"reduce": true, "reducers": 0}]}), "at least 1 reducer"),
        (json!({"stages": [{"reduce": true, "reducers": u32::MAX}]}), "max_reducers"),
        (json!({"stages": [{}], "side_files": ["products"]}), "--file products=PATH"),
        (json!({"stages": [{}, {"inputs": ["orders"]}]}), "reads the input \"orders\", but was given only"),
        (json!({"stages": [{"inputs": [""]}]}), "reads the input \"\""),
        (json!({"stages": [{"inputs": []}]}), "no stage reads the input (--input)"),
    ] {
        let message = plan(json!({}), &[("main", 1)], description).unwrap_err().message;
        assert!(message.contains(cause), "{message}");
    }
}

#[test]
fn an_output_that_needs_columns_takes_those_of_the_only_table_or_of_the_main_one() {
    let passing_on = |tables: &[&str]| {
        let inputs: BTreeMap<_, _> = tables.iter().map(|name| (name, json!({"rows": true}))).collect();
        let description = json!({
            "stages": [{}],
            "inputs": inputs,
            "output": {"format": "parquet"},
            "outputs": {"bad": {"format": "csv"}, "notes": {"format": "jsonl"}},
        });
        let plan = plan(json!({}), &[("main", 1), ("a", 1), ("b", 1)], description);
        plan.map(|plan| (plan.inspected_inputs, plan.output.passing_on.unwrap().outputs))
    };
    assert_eq!(passing_on(&["a"]).unwrap(), (vec!["a".into()], vec!["".into(), "bad".into()]));
    assert_eq!(passing_on(&["a", "main"]).unwrap().0, ["main"]);
    for tables in [&[][..], &["a", "b"]] {
        assert!(passing_on(tables).unwrap_err().message.contains("declare its output's columns"));
    }
}

#[test]
fn each_stage_that_reads_an_input_has_the_specs_filter_and_its_own() {
    let stage = |value: &str| json!({"inputs": ["t"], "filters": {"t": [{"column": "b", "operator": "<", "value": value}]}});
    let description =
        json!({"version": 2, "stages": [stage("2"), stage(" it's"), {}], "inputs": {"t": {"rows": true}}});
    let plan = plan(json!({"named_inputs": {"t": {"where": ["a>=1"]}}}), &[("t", 1)], description).unwrap();
    let filters: Vec<_> =
        plan.stages.iter().map(|stage| json!(stage.filters.get("t").map(|it| &it.comparisons))).collect();
    assert_eq!(filters, [json!(["a>=1", "b<2"]), json!(["a>=1", "b<' it''s'"]), json!(null)]);
}
