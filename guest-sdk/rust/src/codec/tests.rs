use std::collections::BTreeMap;
use std::fmt::Debug;

use fastrand::Rng;
use serde::ser::{SerializeMap, Serializer};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::*;
use crate::testing::show;
use crate::{Decimal, Descending, Text, TextBuf};

fn encode<E: Encoding>(item: &impl Serialize) -> Vec<u8> {
    let mut bytes = Vec::new();
    E::write(item, &mut bytes).unwrap();
    bytes
}

fn unhex(hex: &Value) -> Vec<u8> {
    let pairs = hex.as_str().unwrap().as_bytes().chunks(2);
    pairs.map(|pair| u8::from_str_radix(str::from_utf8(pair).unwrap(), 16).unwrap()).collect()
}

/// An item in the notation of the vectors.
struct Item<'a>(&'a Value);

impl Serialize for Item<'_> {
    fn serialize<S: Serializer>(&self, to: S) -> std::result::Result<S::Ok, S::Error> {
        let (kind, content) = match self.0 {
            Value::Object(item) => item.iter().next().unwrap(),
            Value::Array(items) => return to.collect_seq(items.iter().map(Item)),
            _ => return to.serialize_none(),
        };
        let (text, number) =
            (|| content.as_str().unwrap(), |value: &Value| i128::from(value.as_i64().unwrap()));
        match kind.as_str() {
            "bool" => content.as_bool().unwrap().serialize(to),
            "int" => text().parse::<i128>().unwrap().serialize(to),
            "float" => text().parse::<f64>().unwrap().serialize(to),
            "text" => text().serialize(to),
            "bytes" => to.serialize_bytes(&unhex(content)),
            "tuple" => Item(content).serialize(to),
            "descending" => Descending(Item(content)).serialize(to),
            "date" => Date::from_days(number(content)).unwrap().serialize(to),
            "timestamp" => {
                let nanos = number(&content[0]) * NANOS_PER_SECOND + number(&content[1]);
                Timestamp::from_nanos(nanos).unwrap().serialize(to)
            }
            "decimal" => {
                let Exact { units, scale } = Exact::parse(Text::new(text())).unwrap();
                Special::Decimal(scale).serialize(units, to)
            }
            "map" => {
                let mut map = to.serialize_map(None)?;
                content
                    .as_array()
                    .unwrap()
                    .iter()
                    .try_for_each(|pair| map.serialize_entry(&pair[0], &Item(&pair[1])))?;
                map.end()
            }
            other => panic!("no such kind: {other}"),
        }
    }
}

fn check_vectors<E: Encoding>(name: &str, fields: fn(&[u8]) -> Vec<String>) {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../vectors.json");
    let vectors: Value = serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap();
    let vectors = vectors[format!("{name}s")].as_array().unwrap();
    assert!(vectors.len() > 100);
    for vector in vectors {
        let bytes = unhex(&vector["hex"]);
        assert_eq!(encode::<E>(&Item(&vector[name])), bytes, "{vector}");
        if let Some(expected) = vector["fields"].as_array() {
            assert_eq!(*expected, fields(&bytes), "{vector}");
        }
    }
}

#[test]
fn keys_pass_the_vectors() {
    check_vectors::<Keys>("key", show::key_fields);
}

#[test]
fn values_pass_the_vectors() {
    check_vectors::<Values>("value", show::value_fields);
}

#[test]
fn a_value_of_any_type_is_written_as_it_was_read() {
    use crate::Value::*;
    let time: crate::Timestamp = "1500-01-02T03:04:05.000000006Z".parse().unwrap();
    let scalars = vec![
        Null,
        Bool(true),
        Int(-1),
        Int(i128::MAX),
        Float(f64::NEG_INFINITY),
        Decimal { units: -1050, scale: 3 },
        Date(time.date()),
        Timestamp(time),
        Text("2026-01-02".into()),
        Bytes(b"text".into()),
    ];
    let value = Map(vec![("z".into(), List(scalars)), ("a".into(), Map(Vec::new()))]);
    assert_eq!(Values::read::<crate::Value>(&encode::<Values>(&value)).unwrap(), value);
    assert_eq!((value.get("a"), value.get("b")), (Some(&Map(Vec::new())), None));
}

/// Short, and made of the bytes that the encoding treats specially, so that ties and prefixes are common.
fn text(random: &mut Rng) -> TextBuf {
    TextBuf::from(
        &(0..random.usize(..4)).map(|_| b"\0\0\x01a\xfe\xff"[random.usize(..6)]).collect::<Vec<_>>(),
    )
}

fn integer(random: &mut Rng) -> i128 {
    if random.bool() { random.i128(-2..3) } else { random.i128(..) >> random.u32(..128) }
}

fn maybe<T>(random: &mut Rng, make: impl Fn(&mut Rng) -> T) -> Option<T> {
    (random.u8(..3) > 0).then(|| make(random))
}

fn list<T>(random: &mut Rng, make: impl Fn(&mut Rng) -> T) -> Vec<T> {
    (0..random.usize(..3)).map(|_| make(random)).collect()
}

fn keeps_order<T: Serialize + DeserializeOwned + PartialOrd + Debug>(make: impl Fn(&mut Rng) -> T) {
    let mut random = Rng::with_seed(4);
    for _ in 0..3000 {
        let (a, b) = (make(&mut random), make(&mut random));
        assert_eq!(encode::<Keys>(&a).partial_cmp(&encode::<Keys>(&b)), a.partial_cmp(&b), "{a:?} and {b:?}");
        assert_eq!(Keys::read::<T>(&encode::<Keys>(&a)).unwrap(), a);
        assert_eq!(Values::read::<T>(&encode::<Values>(&a)).unwrap(), a);
    }
}

#[test]
fn keys_sort_as_their_values_do_and_read_back() {
    #[derive(Debug, PartialEq, PartialOrd, Serialize, Deserialize)]
    enum Level {
        Low,
        High,
    }
    keeps_order(integer);
    keeps_order(|r| r.u128(..) >> r.u32(..128));
    keeps_order(|r| (r.f64() - 0.5) * 10f64.powi(r.i32(-300..300)));
    keeps_order(|r| (text(r), integer(r) as i64));
    keeps_order(|r| (text(r).to_string(), r.bool(), if r.bool() { Level::Low } else { Level::High }));
    keeps_order(|r| maybe(r, |r| (maybe(r, text), maybe(r, integer))));
    keeps_order(|r| list(r, |r| list(r, |r| maybe(r, text))));
    keeps_order(|r| Descending(text(r)));
    keeps_order(|r| (Descending(maybe(r, text)), Descending(integer(r)), text(r)));
    keeps_order(|r| (Descending(list(r, |r| maybe(r, text))), r.bool()));
    keeps_order(|r| Descending((Descending(text(r)), maybe(r, |r| Descending(integer(r))))));
    keeps_order(|r| list(r, |r| (Descending(maybe(r, text)), maybe(r, |r| Descending(text(r))))));
    keeps_order(|r| Decimal::<3>::from_units(integer(r) / 1000));
    keeps_order(|r| Descending(Timestamp::from_nanos(integer(r) % 10i128.pow(21)).unwrap()));
    keeps_order(|r| Date::from_days(integer(r) % 10_000_000).unwrap());
}

#[test]
fn both_zeros_are_one_key_and_a_stored_negative_zero_still_reads() {
    assert_eq!(encode::<Keys>(&(-0.0, Descending(-0.0f32))), encode::<Keys>(&(0.0, Descending(0.0f32))));
    let stored: f64 = Keys::read(b"\x21\x7f\xff\xff\xff\xff\xff\xff\xff").unwrap();
    assert_eq!(stored.to_bits(), (-0.0f64).to_bits());
}

#[test]
fn keys_are_those_of_foundationdb() {
    use foundationdb_tuple::{Bytes, pack};
    let mut random = Rng::with_seed(5);
    for _ in 0..3000 {
        let (bytes, number, float) = (text(&mut random), integer(&mut random) as i64, random.f64() - 0.5);
        let nested = (maybe(&mut random, |r| text(r).to_string()), (random.bool(), random.u64(..)));
        let theirs = pack(&(Bytes::from(bytes.as_bytes()), number, &nested, float));
        assert_eq!(encode::<Keys>(&(&bytes, number, &nested, float)), theirs);
    }
}

#[test]
fn enums_maps_and_structs_read_back_as_values() {
    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    enum Shape {
        Point,
        Circle(f32),
        Line(i8, i16),
        Box { sides: BTreeMap<String, char> },
    }
    let shapes = vec![
        Shape::Point,
        Shape::Circle(1.5),
        Shape::Line(-1, -300),
        Shape::Box { sides: [("a".into(), 'é')].into() },
    ];
    assert_eq!(Values::read::<Vec<Shape>>(&encode::<Values>(&shapes)).unwrap(), shapes);
    assert_eq!(Values::read::<Vec<Shape>>(&encode::<Maps>(&shapes)).unwrap(), shapes);
    assert!(Keys::write(&shapes[1], &mut Vec::new()).unwrap_err().to_string().contains("a key can't hold"));
}

#[test]
fn a_decimal_is_written_as_it_prints() {
    let mut random = Rng::with_seed(7);
    let edges = [0, 1, -1, 10, 99_999_999, -99_999_999, 100_000_000, i64::MAX.into(), i64::MIN.into()]
        .map(|units| (0..=38).map(move |scale| (units, scale)));
    let others = (0..20_000).map(|_| (integer(&mut random), random.u8(..=38)));
    let each_half = (0..10_000).map(|half| (half * 10_000 + 9999 - half, (half % 8) as u8));
    for (units, scale) in edges.into_iter().flatten().chain(others).chain(each_half) {
        let mut bytes = vec![9];
        Values::writer(&mut bytes).special(Special::Decimal(scale), units).unwrap();
        let text = Exact { units, scale }.to_string();
        let header = match text.len() {
            length @ (1 | 2 | 4 | 8 | 16) => vec![9, 0xd4 + length.ilog2() as u8, 2],
            length => vec![9, 0xc7, length as u8, 2],
        };
        assert_eq!(bytes, [header, text.into()].concat());
    }
}

#[test]
fn text_in_a_map_travels_as_text_if_it_is_utf8() {
    let (text, binary) = (TextBuf::from("é"), TextBuf::from(b"\xff"));
    let value = (BTreeMap::from([("a".to_string(), (text.clone(), binary))]), text);
    let bytes = encode::<Values>(&value);
    assert_eq!(bytes, b"\x92\x81\xa1a\x92\xa2\xc3\xa9\xc4\x01\xff\xc4\x02\xc3\xa9");
    assert_eq!(Values::read::<(BTreeMap<_, _>, _)>(&bytes).unwrap(), value);
}

#[test]
fn the_wrong_type_is_an_error_that_names_the_field() {
    #[derive(Debug, Deserialize)]
    struct Sale {
        #[serde(rename = "price")]
        _price: Decimal<2>,
    }
    let error = |price: Value| {
        Values::read::<Sale>(&encode::<Values>(&BTreeMap::from([("price", price)]))).unwrap_err()
    };
    assert_eq!(error("1.005".into()).to_string(), "price: 1.005 does not fit a Decimal<2>");
    assert_eq!(error("n/a".into()).to_string(), "price: \"n/a\" is not a decimal number");
    assert!(Keys::read::<(u8,)>(&encode::<Keys>(&(1, 2))).is_err());
    assert!(Values::read::<(u8,)>(&encode::<Values>(&(1, 2))).is_err());
}

#[test]
fn arbitrary_bytes_never_panic() {
    let mut random = Rng::with_seed(6);
    for _ in 0..100_000 {
        let byte = |_| {
            if random.bool() {
                random.u8(..)
            } else {
                b"\0\x05\x14\x15\x40\x41\x43\xbf\xff\x91"[random.usize(..10)]
            }
        };
        let bytes: Vec<u8> = (0..12).map(byte).collect();
        assert!(Keys::read::<Vec<Value>>(&bytes).map_or(true, |key| key.len() <= bytes.len()));
        assert!(Values::read::<Vec<Value>>(&bytes).map_or(true, |value| value.len() < bytes.len()));
    }
}

#[test]
fn column_types_follow_from_rust_types() {
    type Row = (Option<String>, Vec<Timestamp>, BTreeMap<String, Decimal<2>>, (Date, f32), Value);
    let expected =
        "struct<_0:text,_1:list<timestamp>,_2:map<decimal(38,2)>,_3:struct<_0:date,_1:float>,_4:any>";
    assert_eq!(trace::<Row>(false).unwrap().to_string(), expected);
}
