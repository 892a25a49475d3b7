"""One job for each `--param mode`. `../modes-js` has their twins."""

import csv
import json
import random
import re
import sys
from collections import Counter
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import idna

from shufflebox import Input, Job, Stage, task


def number(text):
    return int(text)


def numbers(line):
    print("mapping", line)
    print("é", file=sys.stderr)
    task.count("lines")
    task.emit_to("seen", task.file, task.offset, {"size": len(line)})
    yield "sum", 100
    yield "sum", number(line)


def library(line):
    import textwrap

    time = datetime.strptime(line, "%d %b %Y %H:%M").replace(tzinfo=ZoneInfo("Europe/Berlin"))
    yield time, idna.encode("bücher")
    yield json.loads('["a"]'), re.findall(r"\d+", line)
    yield next(csv.reader(['"b,c",d'])), "中".encode("gbk").hex()
    yield Counter("aab").most_common(1), textwrap.shorten("a b", 5)


def chance(_line):
    yield random.random(), datetime.now(UTC)


class Sizes:
    def __init__(self):
        self.total = len(task.side_file("extra").read(1))

    def map(self, file):
        size = len(file.read())
        self.total += size
        yield task.file, size

    def finish(self):
        yield "total", self.total


class Largest:
    """It fails on an empty input."""

    def __init__(self):
        self.numbers = []

    def map(self, line):
        self.numbers.append(int(line))

    def finish(self):
        yield "largest", max(self.numbers)


PRODUCT = {"id": "text", "category": "text", "price": "decimal(9,2)"}

JOBS = {
    "numbers": Job(Stage(map=numbers, combine=lambda a, b: a + b)),
    "largest": Job(Stage(map=Largest, combine=max, reduce=lambda key, values: [(key, list(values))])),
    "bad-key": Job(Stage(reduce=lambda key, _: [(number(key), None)])),
    "library": Job(Stage(map=library)),
    "chance": Job(Stage(map=chance)),
    "spill": Job(Stage(map=lambda line: [(line, (1, line * 40))], combine=lambda a, b: (a[0] + b[0], a[1]))),
    "stream": Job(
        Stage(map=lambda line: [(0, line)], reduce=lambda _, lines: [((), sum(map(len, lines)))]),
    ),
    "pairs": Job(Stage(map=lambda key, value: [(key, value)]), inputs={"main": Input("pairs")}),
    "raw": Job(Stage(map=Sizes), inputs={"main": Input("raw")}),
    "table": Job(
        Stage(map=lambda row: [(row["id"], (row["category"], row["price"]))], columns=PRODUCT),
        inputs={"main": Input("csv", PRODUCT)},
    ),
    "filter": Job(
        Stage(
            map=lambda row: [(row["id"], None)],
            where=[
                ("price", ">", 1.5),
                ("seen", "<", datetime(2026, 1, 2, 3, 4, 5, 500_000, UTC)),
                ("category", "!=", "'a'"),
            ],
        ),
        inputs={"main": Input("csv", PRODUCT)},
    ),
}


def job(params):
    return JOBS[params["mode"]]
