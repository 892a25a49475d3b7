"""Holds the C in `native/` to its twins in Python, on seeded random values and on damaged bytes."""

import gc
import struct
import sys
from collections import namedtuple
from dataclasses import make_dataclass
from datetime import UTC, date, datetime
from decimal import Decimal
from enum import IntEnum
from operator import add
from random import Random

import pytest

from shufflebox import Descending, _host, _keys, _rows, _table, _values
from shufflebox._rows import Array, Layout

native = pytest.importorskip("_shufflebox")

Named, Data, Level = namedtuple("Named", "a b"), make_dataclass("Data", ["a"]), IntEnum("Level", "LOW")


def integer(random):
    return random.choice([-1, 1]) * (1 << random.randrange(70)) + random.randrange(-2, 3)


def text(random):
    return "".join(
        random.choices(random.choice(["ab", "a\0é中"]), k=random.choice([0, 1, 9, 10, 11, 31, 32, 300]))
    )


def scalar(random):
    return random.choice(
        [
            integer(random),
            text(random),
            text(random).encode(),
            random.choice([None, True, False, Level.LOW, bytearray(b"x"), "\ud800", {1}]),
            random.choice([0.0, -0.0, 1.5, -2e300, float("inf"), float("nan")]),
            Decimal(random.randrange(-999, 999) ** random.randrange(9)).scaleb(random.randrange(-9, 3)),
            date.fromordinal(random.randrange(1, 3_000_000)),
            datetime.fromtimestamp(random.uniform(-1e9, 2e10), UTC),
        ]
    )


def anything(random, depth=0):
    if depth > 2 or random.random() < 0.6:
        return scalar(random)
    items = [anything(random, depth + 1) for _ in range(random.choice([0, 1, 2, 3, 17 if depth else 2]))]
    one = anything(random, depth + 1)
    shapes = [tuple(items), items, dict(enumerate(items)), Named(one, None), Data(one), Descending(one)]
    return random.choice(shapes)


def outcome(function, *arguments):
    try:
        return repr(function(*arguments))
    except Exception as error:
        return type(error)


CODECS = [(_keys, "encode_key", "decode_key"), (_values, "encode_value", "decode_value")]


@pytest.mark.parametrize(("twin", "encode", "decode"), CODECS)
def test_the_codecs_agree(twin, encode, decode):
    random = Random(1)
    for _ in range(5000):
        value = anything(random)
        expected = outcome(getattr(twin, encode), value)
        assert outcome(getattr(native, encode), value) == expected, value
        if not isinstance(expected, str):
            continue
        data = getattr(twin, encode)(value)
        at = random.randrange(len(data) + 1)
        for given in (data, data[:at], data[:at] + random.randbytes(1) + data[at + 1 :]):
            found, expected = (outcome(getattr(module, decode), given) for module in (native, twin))
            # Which of two faults is found first may differ.
            assert found == expected or not (isinstance(found, str) or isinstance(expected, str)), given


def test_deep_nesting_is_an_error_and_no_crash():
    for decode, data in ((native.decode_key, b"\x05"), (native.decode_value, b"\x91")):
        with pytest.raises(RecursionError):
            decode(data * 100_000)


def drained(table):
    pairs = {}
    while (batch := table.drain(500))[0]:
        pairs.update(zip(*batch, strict=True))
    return pairs


@pytest.mark.parametrize("combine", [add, max])
def test_the_tables_agree(combine):
    random = Random(2)
    keys = [(text(random), random.randrange(40)) for _ in range(900)] + [text(random) for _ in range(100)]
    pairs = [(random.choice(keys), random.choice([1, 1, 1, 0.5, integer(random)])) for _ in range(9000)]
    tables = native.Table(combine, 1 << 30), _table.Table(combine, 1 << 30)
    for _ in range(2):
        assert [table.add(iter(pairs)) for table in tables] == [False, False]
        assert tables[0].counts() == tables[1].counts()
        assert drained(tables[0]) == drained(tables[1])


def test_rows_agree():
    random = Random(3)
    fixed = {
        Layout.BOOL: lambda: bytes([random.randrange(2)]),
        Layout.INT: lambda: random.randbytes(8),
        Layout.FLOAT: lambda: random.randbytes(8),
        Layout.DECIMAL: lambda: integer(random).to_bytes(16, "little", signed=True),
        Layout.DATE: lambda: struct.pack("<i", random.randrange(-730_000, 3_000_000)),
        Layout.TIMESTAMP: lambda: struct.pack("<qI", random.randrange(1 << 33), random.randrange(10**9)),
    }
    variable = {
        Layout.TEXT: lambda: text(random).encode(),
        Layout.BYTES: lambda: random.randbytes(3),
        Layout.ENCODED: lambda: _values.encode_value((integer(random), Decimal("1.50"))),
    }
    for scale in (0, 2, 19, 38):
        arrays = []
        for layout, make in (fixed | variable).items():
            column = _host.pack([make() for _ in range(200)])
            validity = random.choice([b"", random.randbytes(25)])
            arrays.append(Array(layout.name, layout, scale, validity, column.data, column.ends))
            assert native.unpack(column) == _host.unpack(column)
        for index in range(201):
            assert outcome(native.Rows(arrays).row, index) == outcome(_rows.Rows(arrays).row, index)


def test_nothing_leaks():
    def work():
        random = Random(4)
        table = native.Table(lambda _, latest: latest, 1 << 30)
        for _ in range(500):
            value = anything(random)
            outcome(lambda it: native.decode_key(native.encode_key(it)), value)
            outcome(lambda it: native.decode_values(native.encode_value(it)), value)
            outcome(table.add, native.Pairs([(pair for pair in [(1, value), [value, 1], value])], 2))
        drained(table)

    def blocks_after_work():
        work()
        gc.collect()
        sys._clear_type_cache()
        return sys.getallocatedblocks()

    blocks_after_work()
    before = blocks_after_work()
    assert blocks_after_work() - before < 20
