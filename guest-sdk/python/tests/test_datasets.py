import re
from collections import Counter, defaultdict
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from random import Random
from typing import Annotated, NamedTuple

import pytest

from shufflebox import Descending, agg, lines, read, task
from shufflebox._dataset.schema import columns_of
from shufflebox._failure import problem
from shufflebox.testing import run


class Item(NamedTuple):
    key: int | None
    value: int


def item(key, value):
    return Item(key, value % 1000)


def paired(left, right):
    return item((left or right).key, 31 * (left.value if left else -1) + (right.value if right else -1))


def groups(items):
    found = defaultdict(list)
    for key, value in items:
        found[key].append(value)
    return found.items()


def unary(random, dataset, items):
    """A random step, and the records that it should give."""
    n = random.randrange(2, 6)

    def changed(it):
        return item(it.key and it.key // n, it.value + n)

    def copies(key, value):
        return [item(key, value + copy) for copy in range(value % 3)]

    def figures(key, of):
        return item(key, of[0] + 7 * of[1] + 13 * of[2])

    def ranked():
        return sorted(items, key=lambda it: (-it.value, -1 if it.key is None else it.key))[: 5 * n]

    aggregates = agg.count(), agg.min("value"), agg.max(lambda it: it.value)
    return random.choice([
        (dataset.map(changed), [changed(it) for it in items]),
        (dataset.filter(lambda it: it.value % n), [it for it in items if it.value % n]),
        (dataset.flat_map(copies), [copy for it in items for copy in copies(*it)]),
        (dataset.distinct(), list(dict.fromkeys(items))),
        (dataset.sort("value"), items),
        (dataset.top(5 * n, lambda key, value: (Descending(value), key)), ranked()),
        (dataset.sum_by_key().map(item), [item(key, sum(all)) for key, all in groups(items)]),
        (dataset.reduce_by_key(max).map(item), [item(key, max(all)) for key, all in groups(items)]),
        (
            dataset.group_by("key").map_groups(lambda key, all: item(key, sum(it.value // 2 for it in all))),
            [item(key, sum(it // 2 for it in all)) for key, all in groups(items)],
        ),
        (
            dataset.group_by("key").aggregate(*aggregates).map(figures),
            [figures(key, (len(all), min(all), max(all))) for key, all in groups(items)],
        ),
    ])  # fmt: skip


def binary(random, left, lefts, right, rights):
    def alone(side, other):
        return [it for it in side if it.key is None or all(it.key != key for key, _ in other)]

    pairs = [paired(a, b) for a in lefts for b in rights if a.key is not None and a.key == b.key]
    left_alone = [paired(it, None) for it in alone(lefts, rights)]
    right_alone = [paired(None, it) for it in alone(rights, lefts)]
    return random.choice([
        (left.join(right, "key").map(paired), pairs),
        (left.left_join(right, ["key"]).map(paired), pairs + left_alone),
        (left.full_join(right, "key").map(paired), pairs + left_alone + right_alone),
        (left.semi_join(right, "key"), list((Counter(lefts) - Counter(alone(lefts, rights))).elements())),
        (left.anti_join(right, "key", lambda it: it.key), alone(lefts, rights)),
        (left.union(right), lefts + rights),
    ])  # fmt: skip


def random_table(random):
    keys = random.choice([2, 10, 200])
    count = random.choice([0, 3, 20, 40])
    return [
        item(random.randrange(keys) if random.randrange(8) else None, random.randrange(1000))
        for _ in range(count)
    ]


def roles(output):
    return [re.sub(r" at test_datasets.py:\d+", "", name) for name in output.stages]


def test_random_graphs_give_what_a_plain_model_gives_whatever_the_memory():
    seen = set()
    for seed in range(150):
        random = Random(seed)
        tables = {name: random_table(random) for name in "ab"}
        known = [(read(name, Item), items) for name, items in tables.items()]
        for _ in range(random.randrange(1, 8)):
            first, second = random.choice(known[-2:]), random.choice(known)
            is_binary = len(first[1]) * len(second[1]) < 3000 and random.randrange(2)
            known.append(binary(random, *first, *second) if is_binary else unary(random, *first))
        (main, expected), (other, other_expected) = known[-1], random.choice(known)
        inputs = {name: [it._asdict() for it in items] for name, items in tables.items()}
        # Broadcasts only; filters and shuffles; and hot keys that spill.
        for memory in (1 << 28, 12_000, 1000):
            output = run([main.write(Item), other.write(Item, to="other")], inputs=inputs, memory=memory)
            assert Counter(output.records) == Counter(expected), (seed, memory)
            assert Counter(value for _, value in output.outputs["other"]) == Counter(other_expected), (
                seed,
                memory,
            )
            seen.update(roles(output))
    assert {"join", "join, left side", "join, right side", "join, filter of keys"} <= seen


def test_steps_fuse_and_the_small_side_is_broadcast():
    tables = {
        name: [{"key": key, "value": key} for key in range(count)]
        for name, count in [("few", 50), ("many", 500)]
    }
    pairs = read("few", Item).join(read("many", Item).filter(lambda it: it.value), "key")
    sums = pairs.map(lambda a, b: (a.value % 7, b.value)).sum_by_key().filter(lambda key, _: key)
    output = run(sums.top(2, by=lambda _, total: Descending(total)).write(), inputs=tables)
    assert roles(output) == ["join, left side", "sum_by_key", "top"]
    assert output.records == [(6, 189), (5, 182)]


def test_a_dataset_that_is_used_twice_is_computed_once():
    some = lines().sample(0.25).map(lambda line: task.count("sampled") or int(line))
    job = [
        some.write(folders={"odd": lambda number: number % 2}),
        some.aggregate(agg.count()).write(to="total"),
    ]
    output = run(job, [str(number) for number in range(1000)])
    count = len(output.outputs["odd=0"]) + len(output.outputs["odd=1"])
    assert 200 < count < 300
    assert (output.counters["sampled"], output.outputs["total"]) == (count, [((), count)])


def numbered(keys):
    return lines().map(int).map(lambda index: (keys[index], 1)), [str(index) for index in range(len(keys))]


@pytest.mark.parametrize("memory", [1 << 28, 1000])
def test_a_join_matches_keys_by_value(memory):
    ones, halves = [1, 1.0, True, Decimal("1.0")], [0.5, Decimal("0.5")]
    others = [(1,), Decimal("0.1"), 0.1, b"\xff", 1e300]
    pairs, indexes = numbered([*ones, *halves, "1", b"1", *others, None, (None, 1)])
    matches = pairs.join(pairs, lambda key, _: key).aggregate(agg.count())
    assert run(matches.write(), indexes, memory=memory).records == [4 * 4 + 2 * 2 + 2 * 2 + len(others)]


def test_groups_and_orders_refuse_keys_of_mixed_types():
    pairs, indexes = numbered([*range(1, 30), 0.5])
    for dataset in (pairs.sum_by_key(), pairs.distinct(), pairs.top(2, by=lambda key, _: key)):
        with pytest.raises(TypeError, match="mix int and float"):
            run(dataset.write(), indexes)


@dataclass
class Address:
    city: str


class Sale:
    day: date
    price: Decimal
    note: str | None
    shops: list[Address]


@dataclass
class Total:
    day: date
    revenue: Annotated[Decimal, "decimal(38,2)"]
    mean: float | None


def test_columns_come_from_annotated_classes():
    assert columns_of(Sale, for_output=False) == {
        "day": "date",
        "price": "any",
        "note": "text",
        "shops": "list<struct<city:text>>",
    }
    day = date(2026, 1, 2)
    rows = [
        {"day": day, "price": price, "note": None, "shops": [{"city": "Oslo"}]} for price in ("1.50", 2.25)
    ]
    sales = read("main", Sale).sort("price").filter(lambda sale: sale.shops[0].city == "Oslo")
    totals = sales.group_by("day").aggregate(agg.sum("price"), agg.mean(lambda sale: sale.note))
    assert run(totals.write(Total), rows).records == [(day, (Decimal("3.75"), None))]
    with pytest.raises(ValueError, match=r"the column 'day' is null, and Sale\.day cannot be None"):
        run(totals.write(Total), [{**rows[0], "day": None}])
    with pytest.raises(TypeError, match=r"Sale\.price: a decimal that is written needs its digits"):
        sales.write()


def test_a_failure_names_its_step_and_a_skipped_record_leaves_nothing():
    numbers = lines().flat_map(str.split).map(int)
    job = numbers.map(lambda number: 100 // number).top(2, Descending).write()
    with pytest.raises(ZeroDivisionError) as raised:
        run(job, "1 0")
    line = test_a_failure_names_its_step_and_a_skipped_record_leaves_nothing.__code__.co_firstlineno + 2
    assert problem(raised.value).message.startswith(f"map at test_datasets.py:{line}: ZeroDivisionError")
    assert run(job, "50\n1 x\n20 25", skip_bad_records=True).records == [5, 4]
