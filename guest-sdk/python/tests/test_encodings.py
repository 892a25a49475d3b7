import json
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta, timezone
from decimal import Decimal
from enum import IntEnum
from pathlib import Path
from typing import NamedTuple

import pytest

from shufflebox import Descending, Timestamp
from shufflebox._keys import decode_key, encode_key
from shufflebox._values import decode_value, encode_value

VECTORS = json.loads((Path(__file__).parents[2] / "vectors.json").read_text())


def timestamp(seconds, nanoseconds):
    time = Timestamp(1970, 1, 1, tzinfo=UTC) + timedelta(seconds=seconds, microseconds=nanoseconds // 1000)
    time.nanosecond = nanoseconds % 1000
    return time


def native(item):
    if item is None:
        return None
    [(kind, content)] = item.items()
    return {
        "bool": bool,
        "int": int,
        "float": float,
        "text": str,
        "bytes": bytes.fromhex,
        "decimal": Decimal,
        "date": lambda days: date(1970, 1, 1) + timedelta(days),
        "timestamp": lambda parts: timestamp(*parts),
        "tuple": lambda items: tuple(map(native, items)),
        "map": lambda entries: {name: native(value) for name, value in entries},
        "descending": lambda inner: Descending(native(inner)),
    }[kind](content)


def same(a, b):
    return a == b or repr(a) == repr(b)


def test_keys_match_the_vectors():
    for vector in VECTORS["keys"]:
        key, data = tuple(map(native, vector["key"])), bytes.fromhex(vector["hex"])
        decoded = decode_key(data)
        assert encode_key(key) == data == encode_key(decoded), vector
        assert same(decoded if type(decoded) is tuple else (decoded,), key), vector


def test_both_zeros_are_one_key_and_a_stored_negative_zero_still_reads():
    assert encode_key((-0.0, Descending(-0.0))) == encode_key((0.0, Descending(0.0)))
    assert repr(decode_key(bytes.fromhex("217fffffffffffffff"))) == "-0.0"


def test_values_match_the_vectors():
    for vector in VECTORS["values"]:
        value, data = native(vector["value"]), bytes.fromhex(vector["hex"])
        assert encode_value(value) == data == encode_value(decode_value(data)), vector
        assert same(decode_value(data), value), vector


@pytest.mark.parametrize("length", [255, 256, 65_535, 65_536])
def test_long_values_read_back(length):
    for value in ("x" * length, b"x" * length, (1,) * length, dict.fromkeys(range(length))):
        assert decode_value(encode_value(value)) == value


@pytest.mark.parametrize("encode", [encode_key, encode_value])
def test_richer_types_encode_as_their_plain_twins(encode):
    @dataclass
    class Data:
        a: int
        b: str

    class Named(NamedTuple):
        a: int
        b: str

    assert encode(Data(1, "x")) == encode(Named(1, "x")) == encode([1, "x"]) == encode((1, "x"))
    assert encode(IntEnum("Level", "LOW").LOW) == encode(1)
    utc = encode(datetime(2026, 1, 2, 3, tzinfo=UTC))
    assert utc == encode(datetime(2026, 1, 2, 3))
    assert utc == encode(datetime(2026, 1, 2, 5, tzinfo=timezone(timedelta(hours=2))))


@pytest.mark.parametrize("encode", [encode_key, encode_value])
def test_what_cannot_be_encoded_is_named(encode):
    with pytest.raises(TypeError, match="cannot hold a set"):
        encode(("a", {1}))
    cycle = []
    cycle.append(cycle)
    with pytest.raises(ValueError, match="at most 64 deep"):
        encode(cycle)
    with pytest.raises(ValueError, match="NaN"):
        encode(Decimal("NaN"))
