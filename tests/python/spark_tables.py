"""Writes tables with Spark, in its own defaults and its legacy modes, into the folder that is given."""

import os
import sys

from pyspark.sql import SparkSession

os.chdir(sys.argv[1])
spark = (
    SparkSession.builder.master("local[1]")
    .config("spark.ui.enabled", "false")
    .config("spark.driver.host", "127.0.0.1")
    .config("spark.driver.bindAddress", "127.0.0.1")
    .config("spark.driver.extraJavaOptions", "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC")
    .config("spark.sql.session.timeZone", "UTC")
    .getOrCreate()
)


def write(query):
    return spark.sql(query).coalesce(1).write.mode("overwrite")


TABLE = r"""
SELECT * FROM VALUES
  (1, 'a\\"b, c\\', double('NaN'), 1.50, timestamp'9999-12-31 23:59:59.999', date'2026-01-02', 'x/y: z'),
  (2, 'l\nm', double('-Infinity'), -0.01, timestamp'0001-01-01 00:00:00', date'2026-01-02', NULL),
  (3, '', 1e300, NULL, NULL, NULL, 'w'),
  (4, NULL, NULL, NULL, timestamp'1969-12-31 23:59:59.5', NULL, 'w')
AS t(id, name, ratio, price, seen, day, place)
"""
write(TABLE).partitionBy("day", "place").parquet("table.parquet")
write(TABLE).partitionBy("day", "place").json("table.json")
write(TABLE).partitionBy("day", "place").csv("table.csv", header=True)
write(TABLE).partitionBy("day", "place").csv("headerless.csv")

spark.conf.set("spark.sql.parquet.writeLegacyFormat", "true")
write("""SELECT array(timestamp'2500-01-01 00:00:00.000001', NULL) AS times, map('k', 1.25) AS prices,
    named_struct('at', timestamp'1000-01-01 00:00:00', 'tags', array('a')) AS s""").parquet("nested")

# Each old date and time is written beside its own text. The step meets every day of the year.
OLD = """
SELECT d, t, string(d) AS d_text, string(t) AS t_text FROM (
  SELECT date_add(date'0001-01-01', int(id)) AS d, timestamp(d) + INTERVAL 90 MINUTES AS t
  FROM range(0, 700000, 97)
) WHERE d NOT BETWEEN date'1582-10-05' AND date'1582-10-14'
"""
spark.conf.set("spark.sql.parquet.datetimeRebaseModeInWrite", "LEGACY")
spark.conf.set("spark.sql.parquet.int96RebaseModeInWrite", "LEGACY")
write(OLD).parquet("legacy-int96")
spark.conf.set("spark.sql.parquet.outputTimestampType", "TIMESTAMP_MICROS")
write(OLD).parquet("legacy-micros")
spark.conf.set("spark.sql.session.timeZone", "America/Los_Angeles")
write(OLD).parquet("legacy-zoned")
