"""Jobs made of datasets, picked by `--param mode=NAME`. `../datasets` has their twins."""

from dataclasses import dataclass

from shufflebox import agg, lines, read


@dataclass
class Item:
    key: int | None
    value: int


def values(a, b):
    return a and a.value, b and b.value


def joins(_params):
    left, right = read("left", Item).filter(lambda it: it.value >= 0), read("right", Item)
    return [
        left.map(lambda it: (it.key, it.value)).sum_by_key().sort(lambda key, _: key).write(),
        left.join(right, "key").map(values).write(to="inner"),
        left.left_join(right, "key").map(values).write(to="left"),
        left.full_join(right, "key").map(values).write(to="full"),
        left.semi_join(right, "key").write(format="csv", to="semi"),
        left.anti_join(right, "key").write(format="csv", to="anti"),
    ]


def hot_key(params):
    first, second = (lines().map(lambda line: (int(line), "x" * int(params["bytes"]))) for _ in range(2))
    pairs = first.join(second, lambda _: 7)
    return pairs.aggregate(agg.count(), agg.sum(lambda a, b: a[0] * b[0])).write()


def divide(_params):
    return read("left", Item).join(read("right", Item), "key").map(lambda a, b: a.value // b.value).write()


def job(params):
    return {"joins": joins, "hot-key": hot_key, "divide": divide}[params["mode"]](params)
