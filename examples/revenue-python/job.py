"""Joins purchases with a table of products, and writes each category's revenue into a folder for each day.

The purchases are gzipped JSON Lines under `dt=DATE/` folders, and the products are a Parquet file:

    shufflebox run examples/revenue-python --input purchases --named-input products=products.parquet \\
        --output revenue
"""

from collections.abc import Iterator
from decimal import Decimal
from typing import Any

from shufflebox import Input, Job, Stage, task

PRODUCT, PURCHASE = 0, 1


def product(row: dict[str, Any]) -> Iterator[tuple[str, int, tuple[str, Decimal]]]:
    yield row["id"], PRODUCT, (row["category"], row["price"])


def purchase(row: dict[str, Any]) -> Iterator[tuple[str, int, tuple[str, int]]]:
    yield row["product"], PURCHASE, (task.folders["dt"], row["quantity"])


def join(_product: str, rows: Iterator[tuple[int, Any]]) -> Iterator[tuple[tuple[str, str], Decimal]]:
    """The product sorts before its purchases, so none of them is held in memory."""
    category = price = None
    for side, row in rows:
        if side == PRODUCT:
            category, price = row
        elif category is None or price is None:
            task.count("purchases without a product")
        else:
            day, quantity = row
            yield (day, category), price * quantity


def write(key: tuple[str, str], amounts: Iterator[Decimal]) -> None:
    day, category = key
    task.emit_in({"dt": day}, category, sum(amounts))


job = Job(
    Stage(name="join", map={"main": purchase, "products": product}, secondary_sort=True, reduce=join),
    Stage(name="sum", reduce=write, columns={"category": "text", "revenue": "decimal(18,2)"}),
    inputs={
        "main": Input("jsonl", {"product": "text", "quantity": "int"}),
        "products": Input("parquet", {"id": "text", "category": "text", "price": "decimal(9,2)"}),
    },
    output_format="parquet",
)
