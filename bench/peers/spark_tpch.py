"""A TPC-H query on Spark SQL: `JOB INPUT OUTPUT CORES SCRATCH`, where the job is named as `tpch-q3`."""

import sys
from pathlib import Path

from pyspark.sql import SparkSession

job, folder, output = sys.argv[1:4]
query = (Path(__file__).parent / f"{job.replace('-', '/')}.sql").read_text()
spark = SparkSession.builder.getOrCreate()
for table in Path(folder).iterdir():
    if table.name in query:
        spark.read.parquet(str(table)).createTempView(table.name)
spark.sql(query).write.parquet(output)
