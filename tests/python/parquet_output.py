"""Checks our Parquet output with pyarrow and DuckDB, in the current folder.

`write` makes `in.parquet`. Once a job has copied that to `out/`, the other commands check the copy.
"""

import datetime as dt
import math
import random
import sys
from decimal import Decimal
from pathlib import Path
from typing import Any

import duckdb
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

ROWS = 60_000
SCHEMA = pa.schema(
    {
        "id": pa.int64(),
        "name": pa.string(),
        "ok": pa.bool_(),
        "ratio": pa.float64(),
        "price": pa.decimal128(38, 2),
        "day": pa.date32(),
        "seen": pa.timestamp("us", "UTC"),
        "tags": pa.list_(pa.string()),
        "sizes": pa.map_(pa.string(), pa.int64()),
        "origin": pa.struct({"city": pa.string(), "costs": pa.list_(pa.decimal128(38, 2))}),
    }
)
FLAT_COLUMNS = SCHEMA.names[:7]


def make_row(number: int, chance: random.Random) -> dict[str, Any]:
    """Values rise with the row's number and pass through zero, so that each row group has its own range."""
    signed = number - ROWS // 2
    row = {
        "name": "AZaé€😀"[number * 6 // ROWS] + f"{chance.getrandbits(160):x}",
        "ok": signed > 0,
        "ratio": math.nan if number == 100 else signed / 8,
        "price": Decimal(signed**7).scaleb(-2),
        "day": dt.date(1970, 1, 1) + dt.timedelta(days=signed // 100),
        "seen": dt.datetime(1970, 1, 1, tzinfo=dt.UTC) + dt.timedelta(microseconds=signed * 1001),
        "tags": [f"tag {number % 3}"] * (number % 3),
        "sizes": [("k", number)],
        "origin": {"city": "Oslo", "costs": [Decimal(signed)]},
    }
    kept = {name: value for name, value in row.items() if number == 100 or chance.random() > 0.1}
    return {"id": signed, **kept}


def write() -> None:
    chance = random.Random(1)
    rows = [make_row(number, chance) for number in range(ROWS)]
    pq.write_table(pa.Table.from_pylist(rows, SCHEMA), "in.parquet")


def output() -> Path:
    [path] = Path("out").glob("part-*.parquet")
    return path


def statistics() -> None:
    """Each row group's statistics are those of its rows."""
    file = pq.ParquetFile(output())
    assert file.num_row_groups > 3
    # Floats are in IEEE 754's total order, which pyarrow does not know yet.
    float_ranges = duckdb.sql(
        f"SELECT stats_min_value::DOUBLE, stats_max_value::DOUBLE FROM parquet_metadata('{output()}') "
        "WHERE path_in_schema = 'ratio' ORDER BY row_group_id"
    ).fetchall()
    for index in range(file.num_row_groups):
        rows = file.read_row_group(index)
        for position, name in enumerate(FLAT_COLUMNS):
            found = file.metadata.row_group(index).column(position).statistics
            assert found.null_count == rows[name].null_count, (index, name)
            expected = pc.min_max(rows[name]).as_py()
            if name != "ratio":
                assert {"min": found.min, "max": found.max} == expected, (index, name)
            elif pc.any(pc.is_nan(rows[name])).as_py():
                assert float_ranges[index] == (None, None)
            else:
                assert float_ranges[index] == (expected["min"], expected["max"]), index


def filters() -> None:
    """Readers that skip by statistics find the rows that a scan of the input finds."""
    table = pq.read_table("in.parquet")
    connection = duckdb.connect(config={"autoinstall_known_extensions": False})
    connection.execute("CREATE TABLE input AS FROM 'in.parquet'")
    for name in FLAT_COLUMNS:
        values = table[name].drop_null()
        constants = [values[len(values) * fifth // 5] for fifth in range(5)] + [values[-1]]
        conditions = [pc.field(name).is_null(), *(pc.field(name) > it for it in constants)]
        for condition in [*conditions, *(pc.field(name) <= it for it in constants)]:
            found = pq.read_table(output(), columns=["id"], filters=condition)["id"]
            assert found.to_pylist() == table.filter(condition)["id"].to_pylist(), condition
        texts = [f"'{constant.cast(pa.string())}'" for constant in constants]
        for test in ["IS NULL", *(f"{operator} {text}" for operator in ["<", "=", ">"] for text in texts)]:
            ours, theirs = (
                connection.execute(f"SELECT count(*), sum(id) FROM {source} WHERE {name} {test}").fetchall()
                for source in [f"'{output()}'", "input"]
            )
            assert ours == theirs, (name, test, ours, theirs)


def checksums() -> None:
    """The file passes, and a flipped bit is caught at the end of each chunk and of each dictionary."""
    content = output().read_bytes()
    assert pq.read_table(output(), page_checksum_verification=True).num_rows == ROWS
    group = pq.read_metadata(output()).row_group(1)
    for chunk in map(group.column, range(group.num_columns)):
        start = chunk.dictionary_page_offset or chunk.data_page_offset
        for end in {start + chunk.total_compressed_size, chunk.data_page_offset} - {start}:
            # In a file: pyarrow aborts if one of its threads frees Python's bytes at exit.
            damaged = Path("damaged.parquet")
            damaged.write_bytes(content[: end - 1] + bytes([content[end - 1] ^ 1]) + content[end:])
            try:
                pq.ParquetFile(damaged, page_checksum_verification=True).read_row_group(1)
            except OSError as error:
                assert "CRC checksum verification failed" in str(error), error
            else:
                raise AssertionError(f"damage to {chunk.path_in_schema} went unnoticed")


for command in sys.argv[1:]:
    {"write": write, "statistics": statistics, "filters": filters, "checksums": checksums}[command]()
