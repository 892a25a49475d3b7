"""Writes Parquet files with pyarrow, sound and damaged, into the current folder."""

import datetime
import decimal
import struct
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

ROWS = 3000
table = pa.table(
    {
        "n": pa.array([None if n % 7 == 0 else n for n in range(ROWS)], pa.uint16()),
        "name": [f"name {n % 50}" for n in range(ROWS)],
        "price": pa.array([decimal.Decimal(n) / 100 for n in range(ROWS)], pa.decimal128(9, 2)),
        "items": [[{"k": n}] * (n % 3) for n in range(ROWS)],
    }
)
SMALL_PAGES = {"row_group_size": 700, "data_page_size": 200, "write_batch_size": 50}
for codec in ["none", "snappy", "gzip", "brotli", "lz4", "zstd"]:
    pq.write_table(table, f"same-{codec}", compression=codec, write_page_checksum=True, **SMALL_PAGES)
pq.write_table(table, "same-v1", version="1.0", use_compliant_nested_type=False)
pq.write_table(table, "same-v2-pages", data_page_version="2.0", **SMALL_PAGES)
DELTAS = {"n": "DELTA_BINARY_PACKED", "name": "DELTA_BYTE_ARRAY", "price": "BYTE_STREAM_SPLIT"}
pq.write_table(table, "same-deltas", use_dictionary=False, column_encoding=DELTAS)
pq.write_table(table.slice(0, 0), "no-rows")

sound = Path("same-none").read_bytes()
Path("flipped").write_bytes(sound.replace(b"name 49", b"name 48", 1))
Path("cut").write_bytes(sound[:-100])

nanos = pa.array([1_700_000_000_123_456_789, -1], pa.timestamp("ns"))
far = pa.array([datetime.datetime(9999, 12, 31), datetime.datetime(1, 1, 1)], pa.timestamp("us"))
by_name = pa.MapArray.from_arrays([0, 1, 2], ["a", "b"], far)
pq.write_table(pa.table({"t": nanos, "m": by_name}), "int96", use_deprecated_int96_timestamps=True)


def field(step, number):
    """A 64-bit field in Thrift's compact form, `step` field ids after the one before."""
    encoded, number = bytes([step << 4 | 6]), number << 1
    while number >= 0x80:
        encoded, number = encoded + bytes([number & 0x7F | 0x80]), number >> 7
    return encoded + bytes([number])


def edit_footer(source, name, old, new):
    """Makes the mistakes of old writers, by replacing the first `old` in a footer."""
    content = Path(source).read_bytes()
    start = len(content) - 8 - struct.unpack("<I", content[-8:-4])[0]
    assert old in content[start:-8], name
    footer = content[start:-8].replace(old, new, 1)
    Path(name).write_bytes(content[:start] + footer + struct.pack("<I", len(footer)) + b"PAR1")


pq.write_table(table.select(["name"]), "names")
chunk = pq.read_metadata("names").row_group(0).column(0)
size, offset = chunk.total_compressed_size, chunk.data_page_offset
edit_footer("names", "old-zero-rows", field(1, ROWS) + b"\x19", field(1, 0) + b"\x19")
edit_footer("names", "old-short-chunk", field(1, size) + b"\x26", field(1, size - 14) + b"\x26")
edit_footer("names", "old-zero-offset", field(2, offset) + field(2, 4), field(2, 4) + field(2, 0))
# Dremio's own field 15, a list of one struct, goes after the last of the column's page counts.
pq.write_table(table.select(["name"]), "bare", write_statistics=False)
LAST_COUNT = b"\x15\x00\x15\x10\x15\x02\x00"
edit_footer("bare", "old-private-field", LAST_COUNT, LAST_COUNT + b"\x29\x1c\x16\x2c\x00")
edit_footer("names", "wrong-rows", field(1, ROWS) + field(2, 4), field(1, ROWS + 1) + field(2, 4))

# Both are tiny as stored. One has a large page in each column, and the other one large value in every row.
long = pa.array([f"{n:01000}" for n in range(200)])
pq.write_table(pa.table({f"c{n}": long for n in range(100)}), "wide", compression="zstd")
repeated = pa.DictionaryArray.from_arrays([0] * 300, ["x" * 500_000])
pq.write_table(pa.table({"t": repeated}), "repeated", compression="zstd")

# About 13 MB as stored, and 2.3 GB unpacked.
longer = pa.array([f"{n:01000}" for n in range(2300)])
pq.write_table(pa.table({f"c{n}": longer for n in range(1000)}), "1000-columns", compression="zstd")
