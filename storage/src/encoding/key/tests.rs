//! Seeded tests of strict keys, against a model that works on trees and compares every two keys.

use fastrand::Rng;

use super::literal::literal;
use super::*;

/// An element of a key. Floats and decimals are counted in quarters, so that equal values are easy to see.
#[derive(Clone, Debug, PartialEq)]
enum Item {
    Null,
    Bytes(&'static str),
    Text(&'static str),
    Int(i64),
    Bool(bool),
    Float(i64),
    Decimal(i64),
    Date(i64),
    Tuple(Vec<Item>),
    Descending(Box<Item>),
}

impl Item {
    /// Some of the contents are the bytes of type codes, plain or inverted.
    fn draw(random: &mut Rng, depth: u32) -> Self {
        let string =
            random.choice(["", "a", "a\0", "\x01", "\x02", "!", "C", "longer than sixteen bytes"]).unwrap();
        let whole = random.choice([-0x22, -1, 0, 1, 1, 2, 0x21, 0x42, 0x43, 0xde, 0xbc, 1 << 40]).unwrap();
        let quarters = 4 * whole + random.choice([0, 0, 1]).unwrap();
        match random.u32(..if depth == 0 { 8 } else { 11 }) {
            0 => Self::Null,
            1 => Self::Bytes(string),
            2 => Self::Text(string),
            3 => Self::Int(whole),
            4 => Self::Bool(random.bool()),
            5 => Self::Float(quarters),
            6 => Self::Decimal(quarters),
            7 => Self::Date(whole % 1000),
            8 => Self::Tuple((0..random.u32(..3)).map(|_| Self::draw(random, depth - 1)).collect()),
            _ => Self::Descending(Self::draw(random, depth - 1).into()),
        }
    }

    /// Draws this item, or a part of it, anew.
    fn change(&mut self, random: &mut Rng) {
        match self {
            Self::Descending(item) if random.u32(..5) > 0 => item.change(random),
            Self::Tuple(items) if !items.is_empty() && random.u32(..5) > 0 => {
                random.choice(items.iter_mut()).unwrap().change(random);
            }
            _ => *self = Self::draw(random, 1),
        }
    }

    fn write(&self, is_nested: bool, out: &mut Vec<u8>) {
        match self {
            Self::Null => out.extend(if is_nested { &[END, ESCAPE][..] } else { &[END] }),
            Self::Bytes(content) => write_string_key(content.as_bytes(), false, out),
            Self::Text(content) => write_string_key(content.as_bytes(), true, out),
            Self::Int(value) => write_int_key(*value, out),
            Self::Bool(value) => write_bool_key(*value, out),
            Self::Float(quarters) => write_float_key(*quarters as f64 / 4.0, out),
            Self::Decimal(quarters) => {
                out.extend(decimal_key((quarters >> 2).into(), (quarters & 3) as u128 * (DECIMAL_UNIT / 4)));
            }
            Self::Date(days) => {
                out.push(DATE);
                write_int_key(*days, out);
            }
            Self::Tuple(items) => {
                out.push(TUPLE);
                items.iter().for_each(|item| item.write(true, out));
                out.push(END);
            }
            Self::Descending(item) => {
                out.push(DESCENDING);
                out.extend(encode(&[*item.clone()]).iter().chain(&[END]).map(|byte| !byte));
            }
        }
    }

    /// The item that stands for all that Python holds equal to this one, with text and bytes counted as equal.
    fn value(&self) -> Self {
        match self {
            Self::Bytes(content) => Self::Text(content),
            Self::Int(value) => Self::Float(4 * value),
            Self::Bool(value) => Self::Float(4 * i64::from(*value)),
            Self::Decimal(quarters) => Self::Float(*quarters),
            Self::Tuple(items) => Self::Tuple(items.iter().map(Self::value).collect()),
            Self::Descending(item) => Self::Descending(item.value().into()),
            other => other.clone(),
        }
    }

    fn clashes_with(&self, other: &Self) -> bool {
        let kind = std::mem::discriminant::<Self>;
        match (self, other) {
            (Self::Tuple(a), Self::Tuple(b)) => clash(a, b),
            (Self::Descending(a), Self::Descending(b)) => a.clashes_with(b),
            _ => kind(self) != kind(other) && kind(&self.value()) == kind(&other.value()),
        }
    }
}

fn clash(a: &[Item], b: &[Item]) -> bool {
    a.iter().zip(b).find(|(a, b)| a != b).is_some_and(|(a, b)| a.clashes_with(b))
}

fn encode(key: &[Item]) -> Vec<u8> {
    let mut out = Vec::new();
    key.iter().for_each(|item| item.write(false, &mut out));
    out
}

fn decimal_key(floor: i128, remainder: u128) -> Vec<u8> {
    let mut out = vec![DECIMAL];
    write_integer(floor < 0, floor.unsigned_abs(), &mut out);
    write_integer(false, remainder, &mut out);
    out
}

/// A few keys that have much in common, in order, each with its encoding.
fn related_keys(random: &mut Rng) -> Vec<(Vec<u8>, Vec<Item>)> {
    let mut keys = vec![Vec::from_iter((0..random.u32(1..3)).map(|_| Item::draw(random, 2)))];
    for _ in 0..random.u32(1..6) {
        let mut key = random.choice(&keys).unwrap().clone();
        random.choice(key.iter_mut()).unwrap().change(random);
        key.extend((random.u32(..8) == 0).then(|| Item::draw(random, 1)));
        keys.push(key);
    }
    let mut keys = Vec::from_iter(keys.into_iter().map(|key| (encode(&key), key)));
    keys.sort_by(|a, b| a.0.cmp(&b.0));
    keys
}

/// What a stage in total order does: each range is checked alone, and then the edges of all.
fn clash_in_ranges(ranges: &[&[Vec<u8>]]) -> Option<Clash> {
    let (mut finder, mut edges) = (ClashFinder::default(), Vec::new());
    for range in ranges {
        finder.clear();
        if let Some(clash) = range.iter().find_map(|key| finder.push(key)) {
            return Some(clash);
        }
        edges.extend(finder.edge_keys());
    }
    Clash::among(edges)
}

#[test]
fn a_clash_is_found_exactly_if_two_keys_clash_however_they_are_cut_into_ranges() {
    let (mut clean, mut across_a_gap) = (0, 0);
    for seed in 0..10_000 {
        let random = &mut Rng::with_seed(seed);
        let (encoded, keys): (Vec<_>, Vec<_>) = related_keys(random).into_iter().unzip();
        let expected = keys.iter().any(|a| keys.iter().any(|b| clash(a, b)));
        clean += u32::from(!expected);
        across_a_gap += u32::from(expected && !keys.windows(2).any(|pair| clash(&pair[0], &pair[1])));

        let (before, rest) = encoded.split_at(random.usize(..=keys.len()));
        let (middle, after) = rest.split_at(random.usize(..=rest.len()));
        for found in [Clash::among(&encoded), clash_in_ranges(&[before, middle, after])] {
            assert_eq!(found.is_some(), expected, "seed {seed}: {keys:?}");
            if let Some(found) = found {
                let [a, b] = found.keys.map(|key| &keys[encoded.binary_search(&key).unwrap()]);
                assert!(clash(a, b), "seed {seed}: {a:?} and {b:?}");
            }
        }
    }
    assert!((2000..8000).contains(&clean) && across_a_gap > 50, "{clean} and {across_a_gap}");
}

#[test]
fn numbers_clash_across_a_gap_in_whichever_ranges_they_lie() {
    use Item::*;
    let items = [Null, Text("a"), Int(1), Date(1), Date(2), Decimal(4)];
    for wrap in [|item| item, |item| Descending(Box::new(item))] {
        let mut keys = items.clone().map(|item| encode(&[wrap(item)])).to_vec();
        keys.sort();
        for (start, end) in (0..=keys.len()).flat_map(|end| (0..=end).map(move |start| (start, end))) {
            assert!(clash_in_ranges(&[&keys[..start], &keys[start..end], &keys[end..]]).is_some());
        }
    }
}

#[test]
fn equal_keys_hash_alike_and_those_with_no_other_numbers_than_ints_hash_as_in_any_stage() {
    let mut equal = 0;
    for seed in 0..5000 {
        let keys = related_keys(&mut Rng::with_seed(seed));
        for ((a, a_items), (b, b_items)) in keys.iter().flat_map(|a| keys.iter().map(move |b| (a, b))) {
            let is_equal = a_items.iter().map(Item::value).eq(b_items.iter().map(Item::value));
            if is_equal && a != b {
                equal += 1;
                assert_eq!(strict_partition_hash(a), strict_partition_hash(b), "{a_items:?} and {b_items:?}");
                assert!(clash(a_items, b_items), "{a_items:?} and {b_items:?}");
            }
        }
        for (key, items) in &keys {
            if !["Float", "Bool", "Decimal"].iter().any(|name| format!("{items:?}").contains(name)) {
                assert_eq!(strict_partition_hash(key), partition_hash(key), "{items:?}");
            }
        }
    }
    assert!(equal > 100, "{equal}");
}

#[test]
fn numbers_at_the_limits_of_their_types_hash_by_their_exact_values() {
    let float = |value: f64| {
        let mut key = Vec::new();
        write_float_key(value, &mut key);
        strict_partition_hash(&key)
    };
    let integer = |negative, magnitude| {
        let mut key = Vec::new();
        write_integer(negative, magnitude, &mut key);
        strict_partition_hash(&key)
    };
    let decimal = |floor, remainder| strict_partition_hash(&decimal_key(floor, remainder));
    let (power, step) = (|exponent| 2f64.powi(exponent), DECIMAL_UNIT >> 38);
    assert_eq!(float(power(64)), integer(false, 1 << 64));
    assert_eq!(float(-1.5 * power(127)), integer(true, 3 << 126));
    assert_eq!(decimal(i128::MIN, 0), integer(true, 1 << 127));
    assert_eq!(float(power(-38)), decimal(0, step));
    assert_eq!(float(-power(-38)), decimal(-1, DECIMAL_UNIT - step));
    assert_ne!(float(power(53)), integer(false, (1 << 53) + 1));
    assert_ne!(float(power(128)), integer(false, u128::MAX));
    assert_ne!(float(0.1), decimal(0, DECIMAL_UNIT / 10));
    for value in [power(-39), -1e-300, f64::NAN, f64::INFINITY] {
        assert_ne!(float(value), integer(false, 0), "{value}");
    }
}

#[test]
fn keys_are_shown_with_their_types() {
    use Item::*;
    let nested = Tuple(vec![Null, Tuple(vec![Date(1)]), Tuple(vec![])]);
    for (key, shown) in [
        (vec![], "()"),
        (vec![Float(4)], "1.0"),
        (vec![Text("it's\n"), Bytes("é\0")], r"('it\'s\n', b'\xc3\xa9\x00')"),
        (vec![Descending(Decimal(-5).into()), Bool(true)], "(Descending(Decimal('-1.25')), True)"),
        (vec![nested], "(None, (1970-01-02,), ())"),
    ] {
        assert_eq!(literal(&encode(&key)), shown);
    }
}

#[test]
fn long_keys_clash_across_ranges_and_are_shown_by_their_starts() {
    let [bytes, text] = [false, true].map(|is_text| {
        let mut key = Vec::new();
        write_string_key(&[b'x'; 100_000], is_text, &mut key);
        [key]
    });
    let message = clash_in_ranges(&[&bytes, &text]).unwrap().failure(None).message;
    assert!(message.starts_with("the keys b'xxx") && message.contains("x… and 'xxx"), "{message}");
    assert!(message.contains("mix bytes and str") && message.len() < 600, "{message}");
}

#[test]
fn malformed_keys_are_hashed_checked_and_shown_without_a_panic() {
    for seed in 0..5000 {
        let random = &mut Rng::with_seed(seed);
        let mut keys = Vec::from_iter(related_keys(random).into_iter().map(|(key, _)| key));
        for key in &mut keys {
            *random.choice(key.iter_mut()).unwrap() = random.u8(..);
            key.truncate(random.usize(1..30));
            strict_partition_hash(key);
            assert!(literal(key).len() < 250);
        }
        keys.sort();
        if let Some(clash) = Clash::among(&keys) {
            assert!(clash.failure(None).message.contains(" mix "));
        }
    }
}
