//! JSON's syntax, its numbers, and the names of its members.

use fastrand::Rng;
use serde_json::{Value, json};

use super::*;

fn read(declared: &str, content: &str) -> String {
    Home::new().values(&input("jsonl", declared), "a", content).unwrap().concat()
}

#[test]
fn bare_nan_and_infinity_are_floats_and_nothing_else_is_infinite() {
    let row = r#"{"a":NaN,"b":[Infinity,-Infinity],"c":"NaN"}"#;
    assert_eq!(read("", row), r#"{"a":"NaN","b":["inf","-inf"],"c":"NaN"}"#);
    assert_eq!(read("a:float,b:list<float>", row), r#"{"a":"NaN","b":["inf","-inf"]}"#);
    assert!(read("a:int", row).contains(r#""NaN" is not of type int"#));
    for declared in ["", "a:float", "a:any"] {
        assert!(read(declared, r#"{"a":-1e400}"#).contains("-1e400 is too large for a float"));
    }
    assert!(read("a:float", &format!(r#"{{"a":1{}}}"#, "0".repeat(400))).contains("too large for a float"));
    assert_eq!(read("a:text", r#"{"a":1e400,"b":1e400}"#), r#"{"a":"1e400"}"#);
}

#[test]
fn names_that_differ_by_case_keep_their_own_values() {
    assert_eq!(
        read("id:int,Id:int", "{\"Id\":2,\"id\":1}\n{\"Id\":3}"),
        r#"{"id":1,"Id":2}{"id":null,"Id":3}"#
    );
    assert_eq!(read("s:struct<id:int,Id:int>", r#"{"s":{"Id":3}}"#), r#"{"s":{"id":null,"Id":3}}"#);
    assert_eq!(read("id:int", r#"{"ID":1,"id":2,"Id":3}"#), r#"{"id":2}"#);
    assert!(read("id:int", r#"{"ID":1,"Id":3}"#).contains("more than one member"));
    let csv = Home::new().values(&input("csv", "id:int,Id:int"), "a", "Id\n3\n");
    assert_says(csv, r#"it has no column "id""#);
}

#[test]
fn a_row_reads_the_same_whatever_rows_came_before() {
    let (home, plan) = (Home::new(), input("jsonl", "a:int,b:text,c:float"));
    let long_name = format!("\"{}\":1", "n".repeat(300));
    let members = [r#""a":1"#, r#" "a" : -20"#, r#""A":3"#, r#""b":"é""#, r#""\u0062":"\n""#, r#""b":null"#];
    let members = [&members[..], &[r#""c":2.50"#, r#""d":{"a":[4]}"#, r#""a":01"#, &long_name]].concat();
    let random = &mut Rng::with_seed(1);
    let mut content = b"{\"a\":0,\"b\":0,\"c\":0}\n".to_vec();
    for _ in 0..600 {
        for index in 0..random.usize(1..5) {
            let punctuation = if (index == 0) == (random.u8(..20) > 0) { "{" } else { "," };
            content.extend([punctuation, *random.choice(&members).unwrap()].concat().bytes());
        }
        content.extend(if random.u8(..30) == 0 { &b",\"e\":\"\xff\"}\n"[..] } else { b"}\n" });
    }
    // No line is as short as these splits, so each row has a reader to itself.
    let file = home.write("a", content);
    let alone = home.read(&plan, &file, 7, LIMITS).unwrap();
    assert_eq!(home.read(&plan, &file, 1 << 40, LIMITS).unwrap(), alone);
    let count = |text| alone.iter().filter(|row| String::from_utf8_lossy(&row.value).contains(text)).count();
    assert!(count("{\"a\":") > 200 && count("not valid JSON") > 50 && count("not UTF-8") > 5);
}

fn random_value(random: &mut Rng, depth_left: u8) -> Value {
    let text = |random: &mut Rng| -> String {
        (0..random.usize(..4))
            .map(|_| random.choice(['a', '"', '\\', '\n', 'é', '\u{1}', '😀']).unwrap())
            .collect()
    };
    // Long containers need a longer header.
    let length = if random.u8(..8) == 0 { 17 } else { random.usize(..3) };
    match random.u8(..if depth_left == 0 { 5 } else { 7 }) {
        0 => Value::Null,
        1 => random.bool().into(),
        2 => (random.i64(..) >> random.u8(..64)).into(),
        3 => json!((random.f64() - 0.5) * 10f64.powi(random.i32(-30..30))),
        4 => text(random).into(),
        5 => (0..length).map(|_| random_value(random, depth_left - 1)).collect(),
        _ => Value::Object(
            (0..length)
                .map(|at| (format!("{}{at}", text(random)), random_value(random, depth_left - 1)))
                .collect(),
        ),
    }
}

#[test]
fn the_scanner_agrees_with_serde_json() {
    for seed in 0..4000 {
        let random = &mut Rng::with_seed(seed);
        let original = random_value(random, 2);
        let text = if random.bool() { format!("{original:#}") } else { original.to_string() };
        let mut again = Vec::new();
        json::write(&mut Tokens(&value(&text)), &ColumnType::Any, MAX_NESTING, &mut again).unwrap();
        assert_eq!(serde_json::from_slice::<Value>(&again).unwrap(), original, "seed {seed}");

        let mut damaged: Vec<_> = text.chars().collect();
        let at = random.usize(..damaged.len());
        damaged.splice(
            at..at + random.usize(..2),
            random.choice(*b"\"\\,:[]{}0-+.eu \t").map(char::from).filter(|_| random.bool()),
        );
        let damaged = String::from_iter(damaged);
        let mut scanner = json::Scanner::new(&damaged);
        let is_valid = scanner.skip().and_then(|_| scanner.finish()).is_ok();
        assert_eq!(is_valid, serde_json::from_str::<serde::de::IgnoredAny>(&damaged).is_ok(), "{damaged}");
    }
}
