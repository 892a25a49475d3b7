use std::sync::Arc;

use serde_json::{Value, json};
use shufflebox_protocol::spec::JobSpec;
use shufflebox_protocol::store::{InputFile, Location};

use super::*;

/// Each input is one file of so many MiB.
fn plan(spec: Value, inputs: &[(&str, u64)], mut description: Value) -> Fallible<Outline> {
    let location = Location { store: "store".into(), path: "path".into() };
    let file = |mib: u64| {
        let (shown, name, version) = Default::default();
        InputFile { location: location.clone(), shown, name, size: mib << 20, version, block_size: None }
    };
    let submission = Submission {
        tenant: Default::default(),
        spec: Arc::new(serde_json::from_value::<JobSpec>(spec).unwrap()),
        upload_name: None,
        idempotency_key: None,
        shuffle_token: "".into(),
        output: location.clone(),
        inputs: inputs.iter().map(|(name, mib)| (name.to_string(), vec![file(*mib)])).collect(),
        side_files: BTreeMap::new(),
    };
    description.as_object_mut().unwrap().entry("version").or_insert(CONTRACT_VERSION.into());
    outline(&submission, &serde_json::from_value(description).unwrap(), &Settings::default())
}

#[test]
fn reducers_follow_the_stage_then_the_spec_then_the_size_of_the_input() {
    let stages = json!({"stages": [{"reduce": true}, {"reduce": true, "reducers": 6}, {"reducers": 9}]});
    let reducers = |spec, mib| -> Vec<_> {
        plan(spec, &[("main", mib)], stages.clone())
            .unwrap()
            .stages
            .iter()
            .map(|stage| stage.reducers)
            .collect()
    };
    assert_eq!(reducers(json!({"reducers": 3}), 1000), [3, 6, 0]);
    for (mib, expected) in [(0, 1), (128, 1), (129, 2), (1 << 30, 1000)] {
        assert_eq!(reducers(json!({}), mib), [expected, 6, 0]);
    }
}

#[test]
fn the_first_stage_reads_what_no_other_names_and_the_spec_picks_formats() {
    let spec = json!({"input_format": "jsonl", "named_inputs": {"prices": {}, "more": {"format": "raw"}}});
    let description = json!({
        "stages": [{}, {"inputs": ["prices", "prices"]}, {}],
        "inputs": {"main": {"format": "pairs"}, "prices": {"format": "parquet"}},
    });
    let outline = plan(spec, &[("main", 1), ("prices", 1), ("more", 1)], description).unwrap();
    let inputs: Vec<_> = outline.stages.iter().map(|stage| stage.inputs.join(" ")).collect();
    assert_eq!(inputs, ["main more", "prices", ""]);
    let formats =
        ["main", "more", "prices", PREVIOUS_STAGE].map(|name| outline.inputs[name].format.to_string());
    assert_eq!(formats, ["jsonl", "raw", "parquet", "pairs"]);
}

#[test]
fn a_description_that_cannot_run_is_refused_with_the_cause() {
    for (description, cause) in [
        (json!({"version": 2, "stages": [{}]}), "version 2 of the contract"),
        (json!({"stages": []}), "no stages"),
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
