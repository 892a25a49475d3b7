"""Word count on PySpark's RDDs: `INPUT OUTPUT`."""

import sys
from operator import add

from pyspark import SparkContext

with SparkContext(appName="wordcount") as spark:
    words = spark.textFile(sys.argv[1]).flatMap(str.split)
    counts = words.map(lambda word: (word, 1)).reduceByKey(add)
    counts.map(lambda count: f"{count[0]}\t{count[1]}").saveAsTextFile(sys.argv[2])
