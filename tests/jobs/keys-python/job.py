"""Jobs whose keys are the Python expressions on the lines of their input, one for each `--param mode`."""

from datetime import date
from decimal import Decimal
from operator import add

from shufflebox import Descending, Job, Stage, lines

NAMES = {"date": date, "Decimal": Decimal, "Descending": Descending}


def evaluate(line):
    return eval(line, NAMES)


def once(line):
    yield evaluate(line), 1


def total(key, counts):
    yield key, sum(counts)


def key_and_order(line):
    key, order = evaluate(line)
    yield key, order, 1


def count(key, pairs):
    yield key, sum(1 for _ in pairs)


def job(params):
    if params["mode"] == "dataset":
        return lines().map(lambda line: (evaluate(line), 1)).sum_by_key().write()
    stages = {
        "hash": Stage(map=once, reduce=total),
        "combine": Stage(map=once, combine=add),
        "total": Stage(map=once, reduce=total, total_order=True),
        "own": Stage(map=once, reduce=total, partition=lambda _key, reducers: reducers - 1),
        "secondary": Stage(map=key_and_order, reduce=count, secondary_sort=True),
        "map-only": Stage(map=once),
    }
    return Job(stages[params["mode"]])
