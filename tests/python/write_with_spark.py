"""Writes files with Spark, Hadoop and Avro's Java library into the current folder, in one JVM.

It also reads `ours.avro` with that library, into `ours.json`.
`tests/e2e/hadoop/files.rs` says what each file must hold.
"""

import json
import os
import sys

import fastavro
from pyspark.sql import SparkSession

ROWS = 3000
CODECS = "org.apache.hadoop.io.compress."

os.environ.update(SPARK_LOCAL_IP="127.0.0.1", PYSPARK_PYTHON=sys.executable)
settings = {
    "spark.master": "local[1]",
    "spark.ui.enabled": "false",
    "spark.driver.host": "127.0.0.1",
    "spark.driver.extraJavaOptions": "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC -XX:-UsePerfData",
    # Small buffers give each file many blocks, and each long line several chunks.
    "spark.hadoop.io.compression.codec.snappy.buffersize": "4096",
    "spark.hadoop.io.compression.codec.lz4.buffersize": "4096",
    "spark.hadoop.io.seqfile.compress.blocksize": "20000",
}
spark = SparkSession.builder.config(map=settings).getOrCreate()
context, jvm = spark.sparkContext, spark._jvm
hadoop, avro = jvm.org.apache.hadoop, jvm.org.apache.avro


def write_text():
    lines = context.parallelize([f"line {n}" for n in range(ROWS)] + ["long" * 5000], 1)
    for codec in ["Gzip", "Default", "BZip2", "Snappy", "Lz4"]:
        # The second part is empty.
        lines.union(context.parallelize([], 1)).saveAsTextFile(f"text/{codec}", f"{CODECS}{codec}Codec")


def write_sequences():
    pairs = context.parallelize([(f"{n:0100}", n) for n in range(ROWS)], 1)
    pairs.saveAsSequenceFile("sequence/plain")
    codecs = ["Default", "Gzip", "BZip2", "Snappy", "Lz4"]
    for kind, codec in [("BLOCK", codec) for codec in codecs] + [("RECORD", "Default"), ("RECORD", "Snappy")]:
        prefix = "mapreduce.output.fileoutputformat.compress"
        pairs.saveAsNewAPIHadoopFile(
            f"sequence/{kind}-{codec}",
            "org.apache.hadoop.mapreduce.lib.output.SequenceFileOutputFormat",
            conf={prefix: "true", f"{prefix}.type": kind, f"{prefix}.codec": f"{CODECS}{codec}Codec"},
        )
    context.parallelize([(None, {"a": {1: 0.5}})], 1).saveAsSequenceFile("writables/Map")


def write_writables():
    """Each class as both key and value."""
    io, configuration = hadoop.io, context._jsc.hadoopConfiguration()
    files = hadoop.fs.FileSystem.getLocal(configuration)
    for name, values in {
        "Boolean": [True, False],
        "Int": [-(2**31), 255],
        "Long": [-(2**63), 2**40],
        "VInt": [-113, -112, 127, 128],
        "VLong": [-(2**63), 2**63 - 1],
        "Float": [-0.5],
        "Double": [1e300],
        "Bytes": [b"by\0tes"],
    }.items():
        writables = [getattr(io, f"{name}Writable")(value) for value in values]
        path, kind = hadoop.fs.Path(f"writables/{name}/part"), writables[0].getClass()
        writer = io.SequenceFile.createWriter(files, configuration, path, kind, kind)
        for writable in writables:
            writer.append(writable, writable)
        writer.close()


def open_avro(path):
    return avro.file.DataFileReader(jvm.java.io.File(path), avro.generic.GenericDatumReader())


def write_avro():
    schema = {
        "type": "record",
        "name": "R",
        "fields": [{"name": "s", "type": "string"}, {"name": "n", "type": "long"}],
    }
    os.mkdir("avro")
    for codec in ["null", "deflate", "bzip2", "xz"]:
        with open(f"avro/fastavro-{codec}", "wb") as file:
            fastavro.writer(file, schema, [{"s": f"{n:030}", "n": n} for n in range(ROWS)], codec=codec)
    for codec in ["deflate", "snappy", "zstandard", "bzip2", "xz"]:
        reader, writer = (
            open_avro("avro/fastavro-null"),
            avro.file.DataFileWriter(avro.generic.GenericDatumWriter()),
        )
        writer.setCodec(avro.file.CodecFactory.fromString(codec))
        writer.create(reader.getSchema(), jvm.java.io.File(f"avro/java-{codec}"))
        writer.appendAllFrom(reader, True)
        writer.close()


def read_our_avro():
    reader = open_avro("ours.avro")
    rows = iter(lambda: reader.next() if reader.hasNext() else None, None)
    with open("ours.json", "w") as file:
        json.dump([[row.get("id"), str(row.get("name"))] for row in rows], file)


write_text()
write_sequences()
write_writables()
write_avro()
read_our_avro()
spark.stop()
