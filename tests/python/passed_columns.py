"""A table with types that a job cannot declare, and the check that a copy of it has kept them."""

import sys
from datetime import date
from decimal import Decimal
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

TABLE = pa.table(
    {
        "small": pa.array([-5, None], pa.int16()),
        "unsigned": pa.array([2**64 - 1, 0], pa.uint64()),
        "ratio": pa.array([0.1, None], pa.float32()),
        "price": pa.array([Decimal("1.50"), None], pa.decimal128(9, 2)),
        "day": [date(2026, 1, 2), None],
        "precise": pa.array([1_000_000_001, None], pa.timestamp("ns", "UTC")),
        "coarse": pa.array([1001, None], pa.timestamp("ms")),
        "sizes": pa.array([[1, None], None], pa.list_(pa.int32())),
        "origin": pa.array([{"x": 0.5, "n": 1}, None], pa.struct({"x": pa.float32(), "n": pa.uint8()})),
    }
)
LATER = TABLE.append_column("note", pa.array(["new", None]))


def write():
    Path("input").mkdir()
    pq.write_table(TABLE, "input/a.parquet")
    pq.write_table(LATER, "input/b.parquet")


def write_conflict():
    pq.write_table(pa.table({"small": ["five"]}), "input/c.parquet")


def compare():
    expected, copy = pa.concat_tables([TABLE, LATER], promote_options="default"), pq.read_table("out")
    assert copy.equals(expected), f"{copy} is not {expected}"


globals()[sys.argv[1]]()
