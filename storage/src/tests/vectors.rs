//! The examples that the host and every SDK pass.

use serde_json::Value;

use super::*;
use crate::encoding::partition_hash;
use crate::encoding::text::Fields;
use crate::encoding::value::{NIL, Tokens};

pub fn vectors(kind: &str) -> Vec<(Vec<u8>, Value)> {
    let all: Value = serde_json::from_str(include_str!("../../../guest-sdk/vectors.json")).unwrap();
    let vectors = all[kind].as_array().unwrap().iter();
    vectors.map(|vector| (hex::decode(vector["hex"].as_str().unwrap()).unwrap(), vector.clone())).collect()
}

fn assert_fields(key: &[u8], value: &[u8], vector: &Value) {
    let mut line = Vec::new();
    Fields::new(b"|", LIMITS.expansion).write(key, value, &mut line).unwrap();
    if let Some(fields) = vector["fields"].as_array() {
        let fields: Vec<_> = fields.iter().map(|field| field.as_str().unwrap()).collect();
        assert_eq!(String::from_utf8(line).unwrap(), fields.join("|"), "{vector}");
    }
}

#[test]
fn keys_hash_and_print_as_the_vectors_say() {
    for (key, vector) in vectors("keys") {
        assert_eq!(format!("{:016x}", partition_hash(&key)), vector["hash"], "{vector}");
        assert_fields(&key, &[NIL], &vector);
    }
}

#[test]
fn values_print_and_encode_as_the_vectors_say() {
    for (value, vector) in vectors("values") {
        assert_fields(&[], &value, &vector);
        let (mut tokens, mut again) = (Tokens(&value), Vec::new());
        while !tokens.0.is_empty() {
            tokens.next().unwrap().write(&mut again);
        }
        assert_eq!(again, value, "{vector}");
    }
}

#[test]
fn nesting_stops_at_the_limit() {
    let print =
        |key: &[u8], value: &[u8]| Fields::new(b"", LIMITS.expansion).write(key, value, &mut Vec::new());
    let tuples = |depth| [vec![5; depth], vec![0; depth]].concat();
    let arrays = |depth| [vec![0x91; depth], vec![1]].concat();
    print(&tuples(MAX_NESTING), &arrays(MAX_NESTING)).unwrap();
    for depth in [MAX_NESTING + 1, 1_000_000] {
        assert_says(print(&tuples(depth), &[NIL]), "nested more than 64");
        assert_says(print(&[], &arrays(depth)), "nested more than 64");
    }
}
