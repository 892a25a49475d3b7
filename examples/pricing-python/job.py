"""Query 1 of the TPC-H benchmark as one stage, over exact decimals. `../tpch-python` has it as a dataset."""

from collections.abc import Iterator
from datetime import date, timedelta
from operator import add
from typing import Any

from shufflebox import Input, Job, Stage

Group = tuple[str, str]
Totals = tuple[Any, ...]

LAST_DAY = date(1998, 12, 1) - timedelta(90)
MONEY = "decimal(15,2)"
ITEM = {
    "l_quantity": MONEY,
    "l_extendedprice": MONEY,
    "l_discount": MONEY,
    "l_tax": MONEY,
    "l_returnflag": "text",
    "l_linestatus": "text",
    "l_shipdate": "date",
}
SUMMARY = {
    "l_returnflag": "text",
    "l_linestatus": "text",
    "sum_qty": "decimal(38,2)",
    "sum_base_price": "decimal(38,2)",
    "sum_disc_price": "decimal(38,4)",
    "sum_charge": "decimal(38,6)",
    "avg_qty": "float",
    "avg_price": "float",
    "avg_disc": "float",
    "count_order": "int",
}


def price(item: dict[str, Any]) -> Iterator[tuple[Group, Totals]]:
    if item["l_shipdate"] <= LAST_DAY:
        base, discount = item["l_extendedprice"], item["l_discount"]
        discounted = base * (1 - discount)
        charge = discounted * (1 + item["l_tax"])
        group = item["l_returnflag"], item["l_linestatus"]
        yield group, (item["l_quantity"], base, discounted, charge, discount, 1)


def add_up(one: Totals, other: Totals) -> Totals:
    return tuple(map(add, one, other))


def summarize(group: Group, values: Iterator[Totals]) -> Iterator[tuple[Group, Totals]]:
    quantity, base, discounted, charge, discount, count = next(values)
    means = (float(total / count) for total in (quantity, base, discount))
    yield group, (quantity, base, discounted, charge, *means, count)


job = Job(
    Stage(map={"lineitem": price}, combine=add_up, reduce=summarize, reducers=1, columns=SUMMARY),
    inputs={"lineitem": Input("parquet", ITEM)},
    output_format="parquet",
)
