"""Queries 1 and 3 of the TPC-H benchmark, chosen by `--param query=N`. `../tpch` has their twins in Rust."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import date, timedelta
from decimal import Decimal
from typing import Annotated

from shufflebox import Descending, Write, agg, read


@dataclass
class PricedItem:
    l_quantity: Decimal
    l_extendedprice: Decimal
    l_discount: Decimal
    l_tax: Decimal
    l_returnflag: str
    l_linestatus: str


@dataclass
class Summary:
    l_returnflag: str
    l_linestatus: str
    sum_qty: Annotated[Decimal, "decimal(38,2)"]
    sum_base_price: Annotated[Decimal, "decimal(38,2)"]
    sum_disc_price: Annotated[Decimal, "decimal(38,4)"]
    sum_charge: Annotated[Decimal, "decimal(38,6)"]
    avg_qty: float
    avg_price: float
    avg_disc: float
    count_order: int


def pricing_summary() -> Write:
    """What was shipped, billed and returned, for each return flag and line status."""
    items = read("lineitem", PricedItem, where=[("l_shipdate", "<=", date(1998, 12, 1) - timedelta(90))])
    totals = items.group_by(["l_returnflag", "l_linestatus"]).aggregate(
        agg.sum("l_quantity"),
        agg.sum("l_extendedprice"),
        agg.sum(lambda i: i.l_extendedprice * (1 - i.l_discount)),
        agg.sum(lambda i: i.l_extendedprice * (1 - i.l_discount) * (1 + i.l_tax)),
        agg.mean("l_quantity"),
        agg.mean("l_extendedprice"),
        agg.mean("l_discount"),
        agg.count(),
    )
    return totals.sort(by=lambda group, _: group).write(Summary)


@dataclass
class Customer:
    c_custkey: int
    c_mktsegment: str


@dataclass
class Order:
    o_orderkey: int
    o_custkey: int
    o_orderdate: date
    o_shippriority: int


@dataclass
class Item:
    l_orderkey: int
    l_extendedprice: Decimal
    l_discount: Decimal
    l_shipdate: date


@dataclass
class Unshipped:
    l_orderkey: int
    revenue: Annotated[Decimal, "decimal(38,4)"]
    o_orderdate: date
    o_shippriority: int


def shipping_priority() -> Write:
    """The ten orders of one market segment that have the most revenue still to ship."""
    day = date(1995, 3, 15)
    customers = read("customer", Customer).filter(lambda c: c.c_mktsegment == "BUILDING")
    orders = read("orders", Order).filter(lambda o: o.o_orderdate < day)
    items = read("lineitem", Item).filter(lambda i: i.l_shipdate > day)
    return (
        items.join(orders.semi_join(customers, "o_custkey", "c_custkey"), "l_orderkey", "o_orderkey")
        .group_by(lambda _, o: (o.o_orderkey, o.o_orderdate, o.o_shippriority))
        .aggregate(agg.sum(lambda i, _: i.l_extendedprice * (1 - i.l_discount)))
        .map(lambda order, revenue: Unshipped(order[0], revenue, *order[1:]))
        .top(10, by=lambda it: (Descending(it.revenue), it.o_orderdate))
        .write(Unshipped)
    )


def job(params: Mapping[str, str]) -> Write:
    queries = {"1": pricing_summary, "3": shipping_priority}
    if params["query"] not in queries:
        raise ValueError(f"this example has the TPC-H queries 1 and 3, but not {params['query']}")
    return queries[params["query"]]()
