"""Writes files with fastavro, warcio, pyarrow and Python's own modules into the current folder.

`tests/e2e/hadoop/files.rs` says what each must hold.
"""

import bz2
import datetime as dt
import gzip
import io
import lzma
import os
import tarfile
import uuid
import zlib
from decimal import Decimal

import fastavro
import pyarrow as pa
import pyarrow.feather
import pyarrow.orc
from warcio.statusandheaders import StatusAndHeaders
from warcio.warcwriter import WARCWriter

TEXT = "".join(f"line {n}\n" for n in range(3000)).encode() + b"long" * 5000 + b"\n"


def write(path, content):
    os.makedirs(os.path.dirname(path), exist_ok=True)
    with open(path, "wb") as file:
        file.write(content)


def write_text():
    for ending, compress in {
        "gz": gzip.compress,
        "deflate": zlib.compress,
        "bz2": bz2.compress,
        "xz": lzma.compress,
        "zst": lambda text: pa.compress(text, "zstd", asbytes=True),
        "lz4": lambda text: pa.compress(text, "lz4", asbytes=True),
    }.items():
        write(f"text/{ending}/a.{ending}", compress(TEXT[:999]) + compress(TEXT[999:]))


def write_foreign():
    table = pa.table({"a": list(range(1000))})
    write("foreign/LZMA", lzma.compress(TEXT, lzma.FORMAT_ALONE))
    pyarrow.feather.write_feather(table, "foreign/Arrow")
    pyarrow.orc.write_table(table, "foreign/ORC")
    pyarrow.orc.write_table(table, "foreign/ORC.zlib", compression="zlib")
    for name, mode in [("tar", "w"), ("tar.xz", "w:xz")]:
        with tarfile.open(f"foreign/{name}", mode) as archive:
            archive.add("foreign/LZMA")


def write_avro():
    def logical(kind, logical_type, **more):
        return {"type": kind, "logicalType": logical_type, **more}

    instant = dt.datetime(1969, 12, 31, 23, 59, 59, 999000, dt.UTC)
    node = {"type": "record", "name": "Node", "fields": [{"name": "next", "type": ["null", "Node"]}]}
    columns = {
        "bool": ("boolean", True),
        "int": ("int", -(2**31)),
        "float": ("float", 0.5),
        "enum": ({"type": "enum", "name": "E", "symbols": ["A", "B"]}, "B"),
        "again": ("some.space.E", "A"),
        "union": ({"type": "array", "items": ["null", "long", "string"]}, [None, 1, "a"]),
        "map": ({"type": "map", "values": "double"}, {"k": 1.5}),
        "recursive": (node, {"next": {"next": None}}),
        "date": (logical("int", "date"), dt.date(1, 1, 1)),
        "time": (logical("long", "time-micros"), dt.time(1, 2, 3, 4)),
        "millis": (logical("long", "timestamp-millis"), instant),
        "micros": (logical("long", "timestamp-micros"), dt.datetime(9999, 12, 31, tzinfo=dt.UTC)),
        "nanos": (logical("long", "timestamp-nanos"), -1),
        "local": (logical("long", "local-timestamp-millis"), instant.replace(tzinfo=None)),
        "decimal": (logical("bytes", "decimal", precision=9, scale=2), Decimal("-0.05")),
        "wide": (
            logical("fixed", "decimal", name="F", size=20, precision=45, scale=1),
            Decimal("9" * 44 + ".5"),
        ),
        "uuid": (logical("string", "uuid"), uuid.UUID(int=1)),
        "duration": (
            logical("fixed", "duration", name="D", size=12),
            bytes([1, 0, 0, 0, 2, 0, 0, 0, 3, 0, 0, 0]),
        ),
    }
    fields = [{"name": name, "type": kind} for name, (kind, _) in columns.items()]
    schema = {"type": "record", "name": "R", "namespace": "some.space", "fields": fields}
    with open("types.avro", "wb") as file:
        fastavro.writer(file, schema, [{name: value for name, (_, value) in columns.items()}])


def write_crawl(path, is_gzipped):
    file = io.BytesIO()
    writer = WARCWriter(file, gzip=is_gzipped)

    def add(uri, kind, payload, headers=None, **options):
        http = None if headers is None else StatusAndHeaders("200 OK", headers, protocol="HTTP/1.1")
        record = writer.create_warc_record(
            uri, kind, io.BytesIO(payload), len(payload), http_headers=http, **options
        )
        record.rec_headers.replace_header("WARC-Date", "2026-01-02T03:04:05Z")
        writer.write_record(record)

    zipped = gzip.compress(b"zipped")
    add("http://a/1", "response", b"<p>plain", [("Content-Type", "text/html")])
    chunked = b"%x\r\n%s\r\n0\r\n\r\n" % (len(zipped), zipped)
    add("http://a/2", "response", chunked, [("Content-Encoding", "gzip"), ("Transfer-Encoding", "chunked")])
    add(
        "http://a/3", "response", pa.compress(b"brotli", "brotli", asbytes=True), [("Content-Encoding", "br")]
    )
    add(
        "http://a/4",
        "conversion",
        "café".encode(),
        warc_headers_dict={"WARC-Identified-Content-Language": "fra"},
    )
    write(path, file.getvalue())


write_text()
write_foreign()
write_avro()
write_crawl("crawl/a.warc", is_gzipped=False)
write_crawl("crawl/b.warc.wet.gz", is_gzipped=True)
